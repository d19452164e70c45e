//! The known findings of a campaign: they steer generation and label failures.

use anyhow::Result;
use itertools::Itertools;

use super::catalog::load_all;
use super::matching::{FailureFacts, find_matching_finding};
use super::{DefectStatus, Finding, Resolution, VariantResult};
use crate::exec::result::RunResult;
use crate::ir::{Features, Lang};
use crate::model::TestCase;
use crate::reduce::is_specific_trigger;
use crate::store::Workspace;
use crate::toolchain::{Toolchain, Variant};

/// The findings that steer a campaign and label its failures.
#[derive(Debug, Default)]
pub struct FindingIndex {
    findings: Vec<Finding>,
}

impl FindingIndex {
    /// Loads the workspace's findings and the built-in ones, or nothing unless `is_enabled`.
    pub fn load(workspace: &Workspace, is_enabled: bool) -> Result<FindingIndex> {
        Ok(FindingIndex::new(if is_enabled { load_all(workspace, true)? } else { Vec::new() }))
    }

    /// Indexes those of `findings` that are defects, disputed, or duplicates.
    pub fn new(mut findings: Vec<Finding>) -> FindingIndex {
        findings.retain(|finding| {
            finding.is_defect()
                || finding.is_disputed()
                || matches!(finding.annotations.resolution, Some(Resolution::DuplicateOf(_)))
        });
        FindingIndex { findings }
    }

    /// Iterates over the findings for `lang` that this version of the compiler is known to have.
    fn iter_present(&self, toolchain: &Toolchain, lang: Lang) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| {
            finding.applies_to_language(lang)
                && get_status(finding, toolchain) == Some(DefectStatus::Incorrect)
        })
    }

    /// Lists the feature sets that generation for this compiler should avoid. A defect of only one
    /// build or memory mode is not avoided.
    pub fn list_triggers(&self, toolchain: &Toolchain, lang: Lang) -> Vec<Features> {
        self.iter_present(toolchain, lang)
            .filter(|finding| !has_passing_variant(finding, toolchain))
            .flat_map(|finding| finding.trigger.alternatives.iter().copied())
            .filter(|trigger| is_specific_trigger(*trigger))
            .unique()
            .collect()
    }

    /// Whether a finding predicts that `case` fails on `toolchain` with `variant`.
    pub fn predicts_failure(
        &self,
        case: &TestCase,
        toolchain: &Toolchain,
        variant: &Variant,
    ) -> bool {
        let fails_with_variant = |result: &VariantResult| {
            result.status == DefectStatus::Incorrect && result.variant == *variant
        };
        self.iter_present(toolchain, case.program.lang).any(|finding| {
            finding.trigger.matches_specifically(case.analysis.features)
                && (!has_passing_variant(finding, toolchain)
                    || iter_results(finding, toolchain).any(fails_with_variant))
        })
    }

    /// Returns the id of the finding that matches `result`, a failure of `case`. A finding whose
    /// reproducer has run on this compiler version without failing is excluded.
    pub fn match_failure(
        &self,
        case: &TestCase,
        toolchain: &Toolchain,
        variant: &Variant,
        result: &RunResult,
    ) -> Option<String> {
        let facts = FailureFacts {
            family: toolchain.family(),
            lang: case.program.lang,
            variant,
            features: case.analysis.features,
            signature: result.signature()?,
            divergence: result.divergence.as_ref(),
        };
        let candidates = self.findings.iter().filter(|finding| {
            get_status(finding, toolchain).is_none_or(|status| status == DefectStatus::Incorrect)
        });
        find_matching_finding(candidates, &facts).map(|finding| finding.id.clone())
    }

    /// Returns the address of the upstream report of the finding `id`.
    pub fn get_upstream_link(&self, id: &str) -> Option<String> {
        self.findings.iter().find(|finding| finding.id == id)?.annotations.reported.clone()
    }
}

/// Iterates over the results of `finding` on `toolchain` in its present version.
fn iter_results<'a>(
    finding: &'a Finding,
    toolchain: &Toolchain,
) -> impl Iterator<Item = &'a VariantResult> {
    let version = toolchain.get_compiler(finding.program.lang).map(|compiler| &compiler.version);
    finding.iter_results().filter(move |result| {
        result.toolchain == toolchain.name() && Some(&result.version) == version
    })
}

/// Returns the worst status of `finding` on `toolchain`, or `None` if it has no result there.
fn get_status(finding: &Finding, toolchain: &Toolchain) -> Option<DefectStatus> {
    iter_results(finding, toolchain).map(|result| result.status).min()
}

/// Whether the reproducer passes on `toolchain` with other flags or in another memory mode.
fn has_passing_variant(finding: &Finding, toolchain: &Toolchain) -> bool {
    iter_results(finding, toolchain).any(|result| result.status == DefectStatus::Correct)
        || finding.controls.iter().any(|control| control.source == finding.source)
}
