//! Queries over a finding's results on all toolchains and variants.

use itertools::Itertools;

use super::{DefectStatus, Finding, VariantResult};
use crate::toolchain::Variant;

/// The results as a table: one row per compiler and device, one column per variant.
#[derive(Debug, PartialEq)]
pub struct ResultTable {
    /// The column headings.
    pub columns: Vec<String>,
    /// The heading of each row, and its status in each column.
    pub rows: Vec<(String, Vec<DefectStatus>)>,
}

/// One distinct message, with the toolchains that printed it.
#[derive(Debug, PartialEq)]
pub struct MessageGroup<'a> {
    /// The status of the results with this message.
    pub status: DefectStatus,
    /// The names of the toolchains, separated by commas.
    pub toolchains: String,
    /// The message.
    pub text: &'a str,
}

/// Returns the numbers of the compiler's version, so that `9.1` sorts before `12.2`.
fn parse_version(result: &VariantResult) -> Vec<u64> {
    let numbers = result.version.split(|character: char| !character.is_ascii_digit());
    numbers.filter_map(|number| number.parse().ok()).collect()
}

/// Whether both results have the same toolchain name and compiler version.
fn has_same_compiler(left: &VariantResult, right: &VariantResult) -> bool {
    left.toolchain == right.toolchain && left.version == right.version
}

/// Whether both results have the same toolchain name, compiler version and variant.
fn has_same_configuration(left: &VariantResult, right: &VariantResult) -> bool {
    has_same_compiler(left, right) && left.variant == right.variant
}

impl Finding {
    /// Iterates over the latest result of each toolchain, version and variant, oldest first.
    pub fn iter_results(&self) -> impl DoubleEndedIterator<Item = &VariantResult> {
        let is_current = |origin: &&VariantResult| {
            !self.results.iter().any(|later| has_same_configuration(later, origin))
        };
        Some(&self.origin).filter(is_current).into_iter().chain(&self.results)
    }

    /// Adds `result` in place of an earlier one. Returns false if its status was known already.
    pub fn record_result(&mut self, result: VariantResult) -> bool {
        let is_known = |old: &VariantResult| {
            has_same_configuration(old, &result) && old.status == result.status
        };
        if self.find_baseline(&result).is_some_and(is_known) {
            return false;
        }
        self.results.retain(|old| !has_same_configuration(old, &result));
        self.results.push(result);
        true
    }

    /// Finds the result to compare `result` with: the latest on its toolchain, or else that of the
    /// newest compiler of its family that is no newer than its own.
    pub fn find_baseline(&self, result: &VariantResult) -> Option<&VariantResult> {
        let iter_same_variant = || self.iter_results().filter(|old| old.variant == result.variant);
        let is_predecessor = |old: &&VariantResult| {
            old.status.has_run()
                && (&old.family, &old.device) == (&result.family, &result.device)
                && parse_version(old) <= parse_version(result)
        };
        iter_same_variant().rfind(|old| old.toolchain == result.toolchain).or_else(|| {
            iter_same_variant().filter(is_predecessor).max_by_key(|old| parse_version(old))
        })
    }

    /// Iterates over the latest result of each toolchain and variant, if its status is `Incorrect`.
    fn iter_failing_results(&self) -> impl Iterator<Item = &VariantResult> {
        let latest =
            self.iter_results().rev().unique_by(|result| (&result.toolchain, &result.variant));
        latest.filter(|result| result.status == DefectStatus::Incorrect)
    }

    /// Lists the names of the toolchains whose latest result shows the defect.
    pub fn list_failing_toolchains(&self) -> Vec<&str> {
        let names = self.iter_failing_results().map(|result| result.toolchain.as_str());
        names.sorted().dedup().collect()
    }

    /// Lists the compilers of those toolchains, each with its major version: `clang 22`.
    pub fn list_failing_compilers(&self) -> Vec<String> {
        let results = self.iter_failing_results();
        results.map(|result| result.format_release(self.program.lang)).sorted().dedup().collect()
    }

    /// Builds a table of this finding's defect statuses, with a row for each compiler, sorted by
    /// family and version, and a column for each applicable variant.
    pub fn build_result_table(&self) -> ResultTable {
        let is_applicable = |result: &&VariantResult| result.status != DefectStatus::NotApplicable;
        let variants: Vec<&Variant> = self
            .iter_results()
            .filter(is_applicable)
            .map(|result| &result.variant)
            .unique()
            .collect();
        let build_row = |first: &VariantResult| {
            let default = if is_applicable(&first) { DefectStatus::Unknown } else { first.status };
            let find_status = |variant: &&Variant| {
                let mut row = self.iter_results().filter(|result| has_same_compiler(result, first));
                row.find(|result| result.variant == **variant)
                    .map_or(default, |result| result.status)
            };
            let name = format!("{} {}", first.get_compiler_name(self.program.lang), first.version);
            let heading = format!("{} ({})", name.trim_end(), first.toolchain);
            (heading, variants.iter().map(find_status).collect())
        };
        let compilers = self
            .iter_results()
            .sorted_by_key(|result| (&result.family, parse_version(result), &result.toolchain))
            .dedup_by(|left, right| has_same_compiler(left, right));
        ResultTable {
            rows: compilers.map(build_row).collect(),
            columns: variants.iter().map(ToString::to_string).collect(),
        }
    }

    /// Groups its results by status and message, this defect's first.
    pub fn group_messages(&self) -> Vec<MessageGroup<'_>> {
        let results = self.iter_results().filter(|result| !result.message.is_empty());
        let groups = results.into_group_map_by(|result| (result.status, result.message.as_str()));
        (groups.into_iter().sorted_by_key(|(key, _)| *key))
            .map(|((status, text), results)| MessageGroup {
                status,
                text,
                toolchains: results.iter().map(|result| &result.toolchain).unique().join(", "),
            })
            .collect()
    }

    /// Returns the last good, first bad, last bad and first fixed results among those on the
    /// origin's device, or `None` if none has the defect.
    fn find_version_bounds(
        &self,
    ) -> Option<(Option<&VariantResult>, &VariantResult, &VariantResult, Option<&VariantResult>)>
    {
        let origin = &self.origin;
        let is_comparable = |result: &&VariantResult| {
            result.family == origin.family && result.device == origin.device
        };
        let results =
            self.iter_results().filter(is_comparable).sorted_by_key(|result| parse_version(result));
        let (failing, mut passing): (Vec<&VariantResult>, Vec<&VariantResult>) =
            results.partition(|result| result.status == DefectStatus::Incorrect);
        let (first, last) = (*failing.first()?, *failing.last()?);
        // A pass with other flags says nothing about the version.
        passing.retain(|result| {
            result.status == DefectStatus::Correct && result.variant == origin.variant
        });
        let last_good = passing.iter().rfind(|result| parse_version(result) < parse_version(first));
        let fixed = passing.iter().find(|result| parse_version(result) > parse_version(last));
        Some((last_good.copied(), first, last, fixed.copied()))
    }

    /// Returns the last good and the first bad version if the defect is a regression. Each is the
    /// major version alone where those differ.
    pub fn find_regression_range(&self) -> Option<(&str, &str)> {
        let (last_good, first_bad, ..) = self.find_version_bounds()?;
        let versions = [last_good?.version.as_str(), first_bad.version.as_str()];
        let majors = versions.map(|version| version.split('.').next().unwrap_or(version));
        Some(if majors[0] == majors[1] { versions } else { majors }.into())
    }

    /// Describes the last good, first bad and fixed versions. The text is empty if no version on
    /// the origin's device has the defect.
    pub fn format_version_range(&self) -> String {
        let Some((last_good, first, last, fixed)) = self.find_version_bounds() else {
            return String::new();
        };
        let parts = [
            Some(last_good.map_or("no earlier good version known".into(), |result| {
                format!("last good {}", result.version)
            })),
            Some(format!("first bad {}", first.version)),
            (first.version != last.version).then(|| format!("last bad {}", last.version)),
            fixed.map(|result| format!("correct in {}", result.version)),
        ];
        parts.into_iter().flatten().join("; ")
    }
}
