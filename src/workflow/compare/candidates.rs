//! Lists the differences between the batch results of two toolchains, before confirmation.

use std::collections::BTreeMap;

use super::baseline::Baseline;
use crate::campaign::log_record::FailureRecord;
use crate::exec::cause::Cause;
use crate::ir::Lang;
use crate::toolchain::{Outcome, Variant};

/// A batch run that did not pass, of a program that passed on the other toolchain.
pub(super) struct DifferingRun<'a> {
    pub program_index: u64,
    pub lang: Lang,
    pub variant: &'a Variant,
    pub outcome: Outcome,
    pub failure: Option<&'a FailureRecord>,
    /// For a run that neither passed nor failed, the reason.
    pub reason: &'a str,
}

impl DifferingRun<'_> {
    /// Returns the signature of the failure, or the reason if the run did not fail.
    pub fn format_signature(&self) -> String {
        self.failure.map_or(self.reason.to_owned(), |failure| failure.signature.to_string())
    }
}

/// The differing runs that share a language and a cause.
pub(super) struct UnconfirmedDifference<'a> {
    /// Whether the runs are those of the new toolchain.
    pub is_regression: bool,
    pub runs: Vec<DifferingRun<'a>>,
}

/// Returns the possible regressions from `old` to `new`, then the possible fixes.
pub(super) fn list_candidates<'a>(
    old: &'a Baseline,
    new: &'a Baseline,
) -> Vec<UnconfirmedDifference<'a>> {
    let mut candidates = group_runs(list_inconclusive_runs(new, old), true);
    candidates.extend(group_runs(list_failed_runs(new, old), true));
    candidates.extend(group_runs(list_failed_runs(old, new), false));
    candidates
}

/// Returns the first failed run of each program that fails in `failing` and passes in `passing`.
fn list_failed_runs<'a>(failing: &'a Baseline, passing: &Baseline) -> Vec<DifferingRun<'a>> {
    let entries = failing.programs.iter().filter(|(index, _)| passing.has_passed(**index));
    let runs = entries.filter_map(|(&program_index, entry)| {
        let run = entry.first_failure.as_ref()?;
        Some(DifferingRun {
            program_index,
            lang: entry.lang,
            variant: &run.variant,
            outcome: run.outcome,
            failure: run.failure.as_ref(),
            reason: "",
        })
    });
    runs.collect()
}

/// Returns the unsupported, not offloaded and slow runs in `new` of programs that pass in `old`.
fn list_inconclusive_runs<'a>(new: &'a Baseline, old: &Baseline) -> Vec<DifferingRun<'a>> {
    let runs =
        new.iter_inconclusive().filter(|&(&index, _)| match new.programs.contains_key(&index) {
            true => new.has_passed(index) && old.has_passed_every_run(index),
            false => old.has_passed(index),
        });
    let runs = runs.map(|(&program_index, run)| DifferingRun {
        program_index,
        lang: run.lang,
        variant: &run.variant,
        outcome: run.outcome,
        failure: None,
        reason: &run.reason,
    });
    runs.collect()
}

/// Groups `runs` by language and cause.
fn group_runs(runs: Vec<DifferingRun>, is_regression: bool) -> Vec<UnconfirmedDifference> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in runs {
        let cause =
            run.failure.map(|failure| Cause::new(&failure.signature, failure.divergence.as_ref()));
        groups.entry((run.lang, cause, run.reason)).or_default().push(run);
    }
    groups.into_values().map(|runs| UnconfirmedDifference { is_regression, runs }).collect()
}
