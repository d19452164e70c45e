//! One page that tells application teams what to avoid on one toolchain.

use std::path::{Path, PathBuf};

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::highlight::{build_diff_rows, highlight_source};
use super::page::write_page;
use crate::finding::{Control, DefectStatus, Finding, Summary, VariantResult, split_code_spans};
use crate::ir::{Features, Lang};
use crate::privacy::{mask_flags, redact_text};
use crate::toolchain::{Outcome, Variant};
use crate::util::text::to_slug;

/// The results of the known defects on one toolchain.
#[derive(Template)]
#[template(path = "site/advisory.html")]
pub struct Advisory<'a> {
    /// The toolchain's name.
    pub toolchain: &'a str,
    /// For each language, its compiler's banner and the features that it lacks, if it has one.
    pub compilers: Vec<(Lang, Option<(&'a str, Features)>)>,
    /// One entry for every known defect.
    pub entries: Vec<AdvisoryEntry<'a>>,
}

/// One known defect on the toolchain.
pub struct AdvisoryEntry<'a> {
    /// The defect.
    pub finding: &'a Finding,
    /// The result of its reproducer with each variant.
    pub results: Vec<VariantResult>,
    /// A control that passed wherever the reproducer fails.
    pub workaround: Option<&'a Control>,
}

/// The section of the page for one defect that fails.
struct FailureSection<'a> {
    summary: Summary<'a>,
    worst_result: &'a VariantResult,
    is_same_failure: bool,
    results: Vec<(DefectStatus, &'a VariantResult)>,
    workaround: Option<&'a Control>,
}

impl AdvisoryEntry<'_> {
    /// Returns its most severe result.
    pub fn find_worst_result(&self) -> Option<&VariantResult> {
        self.results.iter().min_by_key(|result| (result.status, result.outcome))
    }

    /// Returns the status of its most severe result, or `Unknown` if it has no results.
    pub fn get_status(&self) -> DefectStatus {
        self.find_worst_result().map_or(DefectStatus::Unknown, |result| result.status)
    }
}

/// Formats `variant` with the private values of its flags masked.
fn format_variant(variant: &Variant) -> String {
    Variant { flags: mask_flags(&variant.flags), ..variant.clone() }.to_string()
}

/// Returns a phrase for the failure `outcome`; the fallback is "The program crashes".
fn describe_outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::WrongAnswer => "Silent wrong answer",
        Outcome::Hang => "The program hangs",
        Outcome::CompilerCrash => "The compiler crashes",
        Outcome::Rejected => "The compiler rejects legal code",
        _ => "The program crashes",
    }
}

impl<'a> Advisory<'a> {
    /// Lists the entries that fail, wrong answers first, each with its most severe result.
    pub fn list_failing_entries(&self) -> Vec<(&AdvisoryEntry<'a>, &VariantResult)> {
        let worst =
            self.entries.iter().filter_map(|entry| Some((entry, entry.find_worst_result()?)));
        let failing = worst.filter(|(_, result)| result.outcome.is_failure());
        failing
            .sorted_by_key(|(entry, result)| (result.outcome, entry.finding.symptom.kind))
            .collect()
    }

    /// Lists the page's sections, one for each entry that fails.
    fn list_sections(&self) -> Vec<FailureSection<'_>> {
        (self.list_failing_entries().into_iter())
            .map(|(entry, worst)| FailureSection {
                summary: Summary::new(entry.finding),
                worst_result: worst,
                is_same_failure: worst.status == DefectStatus::Incorrect,
                results: entry.results.iter().map(|result| (result.status, result)).collect(),
                workaround: entry.workaround,
            })
            .collect()
    }

    fn count_entries(&self) -> usize {
        self.entries.len()
    }

    /// Groups the defects that did not fail by the reason.
    fn group_other_defects(&self) -> Vec<(&str, Vec<Summary<'_>>)> {
        let reasons = [
            (DefectStatus::Correct, "Known defects that did not show"),
            (DefectStatus::Unsupported, "Not tested: the compiler lacks a feature that they need"),
            (DefectStatus::Unknown, "Not tested: the reproducer did not offload"),
            (DefectStatus::NotApplicable, "Not tested: no compiler for their language"),
        ];
        let build_group = |(status, reason)| {
            let entries = self.entries.iter().filter(|entry| entry.get_status() == status);
            (reason, entries.map(|entry| Summary::new(entry.finding)).collect_vec())
        };
        reasons.into_iter().map(build_group).filter(|(_, findings)| !findings.is_empty()).collect()
    }

    /// Joins the distinct variants of all results with `; `, sorted and with private flags masked.
    fn format_tested_variants(&self) -> String {
        let results = self.entries.iter().flat_map(|entry| &entry.results);
        results.map(|result| &result.variant).sorted().dedup().map(format_variant).join("; ")
    }
}

/// Writes the page into `directory`, and returns its path.
pub fn write_advisory(directory: &Path, advisory: &Advisory) -> Result<PathBuf> {
    let path = directory.join(format!("advisory-{}.html", to_slug(advisory.toolchain)));
    write_page(&path, &advisory.render()?)?;
    Ok(path)
}
