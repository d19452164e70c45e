//! The confirmed differences between two toolchains on the same programs.

pub mod baseline;
mod candidates;
mod confirm;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::Serialize;

use crate::campaign::program_stream::ProgramStream;
use crate::campaign::schedule::ProgramKind;
use crate::campaign::{RunContext, SweepProgress};
use crate::finding::Finding;
use crate::ir::Lang;
use crate::model::TestCase;
use crate::sys::exit_status::ExitStatus;
use crate::sys::worker_pool::WorkerPool;
use crate::toolchain::{self, Outcome, Toolchain};
use crate::triage::{Conclusion, attribute_failure, minimize_regression};
use baseline::Baseline;
use candidates::list_candidates;
pub use confirm::{ComparisonInput, Difference};
use confirm::{ConfirmationResult, confirm_difference};

/// How many programs of each difference are generated again, to choose the smallest among them.
const MAX_CANDIDATE_PROGRAMS: usize = 16;

/// Programs that were not compared, because one side neither passed nor failed them.
#[derive(Clone, Debug, Serialize)]
pub struct DroppedPrograms {
    /// `old` or `new`.
    pub side: &'static str,
    /// Their language.
    pub lang: Lang,
    /// Why that side has no verdict.
    pub reason: String,
    /// The number of programs.
    pub programs: usize,
}

/// The result of comparing two toolchains.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    /// The old toolchain's name.
    pub old: String,
    /// The new toolchain's name.
    pub new: String,
    /// The seed of the programs.
    pub seed: u64,
    /// The number of programs that passed or failed on each toolchain.
    pub programs: usize,
    /// How much of the sweep is among those, if the campaign has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepProgress>,
    /// How many of those programs fail on both.
    pub failing_on_both: usize,
    /// The other programs, by reason.
    pub dropped: Vec<DroppedPrograms>,
    /// The confirmed failures of only the new toolchain, the most frequent first.
    pub regressions: Vec<Difference>,
    /// The confirmed failures of only the old toolchain.
    pub fixes: Vec<Difference>,
    /// The number of refuted differences and unconfirmed fixes.
    pub not_confirmed: usize,
    /// The number of differences whose confirmation was cancelled.
    pub not_tried: usize,
    /// How many of those are possible regressions.
    pub regressions_not_tried: usize,
    /// The number of possible regressions that standalone runs neither confirmed nor refuted.
    pub regressions_inconclusive: usize,
}

/// Counts the programs below index `count` that lack a verdict on one side.
fn count_dropped(old: &Baseline, new: &Baseline, count: Option<u64>) -> Vec<DroppedPrograms> {
    let dropped_on_old =
        (old.iter_inconclusive().filter(|(index, _)| !old.programs.contains_key(index)))
            .map(|(&index, run)| (index, ("old", run.lang, run.reason.as_str())));
    let dropped_on_new = old.programs.iter().filter(|(index, _)| !new.programs.contains_key(index));
    let dropped_on_new = dropped_on_new.map(|(&index, entry)| {
        let reason = new.get_inconclusive(index).map_or("not run in time", |run| &run.reason);
        (index, ("new", entry.lang, reason))
    });
    let selected = dropped_on_old
        .chain(dropped_on_new)
        .filter(|(index, _)| count.is_none_or(|end_index| *index < end_index));
    let counts = selected.map(|(_, key)| key).sorted().dedup_with_count();
    counts
        .map(|(programs, (side, lang, reason))| DroppedPrograms {
            side,
            lang,
            reason: reason.into(),
            programs,
        })
        .collect()
}

impl Comparison {
    /// Lists the differences between `old` and `new`, and confirms each standalone until `context`
    /// is cancelled. `count` is the value of `--count`.
    pub fn confirm_differences(
        old: ComparisonInput,
        new: ComparisonInput,
        context: &RunContext,
        count: Option<u64>,
    ) -> Result<Comparison> {
        let manifest = &old.results.manifest;
        let conclusive_ids = new.results.programs.iter().map(|(index, entry)| (index, &entry.id));
        let inconclusive_ids = new.results.iter_inconclusive().map(|(index, run)| (index, &run.id));
        for (index, id) in conclusive_ids.chain(inconclusive_ids) {
            ensure!(
                old.results.programs.get(index).is_some_and(|old_entry| old_entry.id == *id),
                "the baseline has different programs; use the version of mapsmith that saved it ({})",
                manifest.version
            );
        }
        let candidates = list_candidates(old.results, new.results);
        let runs = candidates
            .iter()
            .flat_map(|candidate| candidate.runs.iter().take(MAX_CANDIDATE_PROGRAMS));
        let indices = runs.map(|run| run.program_index).sorted().collect_vec();
        let end_index = indices.last().map_or(0, |last_index| last_index + 1);
        let cases: HashMap<u64, TestCase> = ProgramStream::new(
            manifest,
            end_index,
            |index| indices.contains(&index),
            context.cancellation,
        )?
        .map_ok(|indexed_case| (indexed_case.index, indexed_case.case))
        .try_collect()?;
        let (results, _) = WorkerPool::new(context.options.jobs).run_tasks(
            Instant::now(),
            &candidates,
            |candidate| {
                let (failing, passing) =
                    if candidate.is_regression { (new, old) } else { (old, new) };
                confirm_difference(candidate, &cases, failing, passing)
            },
        );
        let schedule = manifest.get_schedule();
        let swept_count = (new.results.programs.keys())
            .filter(|&&index| schedule.classify_index(index).0 == ProgramKind::Sweep)
            .count();
        let mut comparison = Comparison {
            old: old.results.toolchain.clone(),
            new: new.results.toolchain.clone(),
            seed: manifest.settings.seed,
            programs: new.results.programs.len(),
            sweep: SweepProgress::new(schedule.sweep_length, swept_count as u64, 0),
            failing_on_both: (new.results.programs.keys())
                .filter(|&&index| !new.results.has_passed(index) && !old.results.has_passed(index))
                .count(),
            dropped: count_dropped(old.results, new.results, count),
            regressions: new
                .toolchain
                .map(|toolchain| list_lost_variants(old.results, toolchain))
                .unwrap_or_default(),
            fixes: Vec::new(),
            not_confirmed: 0,
            not_tried: 0,
            regressions_not_tried: 0,
            regressions_inconclusive: 0,
        };
        for (candidate, result) in candidates.iter().zip(results) {
            match result {
                Ok(ConfirmationResult::Confirmed(difference)) if candidate.is_regression => {
                    comparison.regressions.push(*difference)
                }
                Ok(ConfirmationResult::Confirmed(difference)) => comparison.fixes.push(*difference),
                Ok(ConfirmationResult::Inconclusive) if candidate.is_regression => {
                    comparison.regressions_inconclusive += 1
                }
                Ok(ConfirmationResult::Inconclusive | ConfirmationResult::Refuted) => {
                    comparison.not_confirmed += 1
                }
                Err(toolchain::Error::Interrupted) => {
                    comparison.not_tried += 1;
                    comparison.regressions_not_tried += usize::from(candidate.is_regression);
                }
                Err(error) => return Err(error.into()),
            }
        }
        comparison.regressions.sort_by_key(|difference| Reverse(difference.programs));
        Ok(comparison)
    }

    /// Returns 1 for a confirmed regression, 0 if regressions are ruled out, and 4 otherwise.
    pub fn get_exit_status(&self) -> ExitStatus {
        let has_regressions = !self.regressions.is_empty();
        let undecided_count = self.regressions_not_tried + self.regressions_inconclusive;
        if !has_regressions && (self.programs == 0 || undecided_count > 0) {
            return ExitStatus::Incomplete;
        }
        ExitStatus::from_has_changes(has_regressions)
    }

    /// Returns the reason for the exit status [`Status::Incomplete`].
    pub fn describe_incompleteness(&self) -> String {
        match (self.regressions_not_tried, self.regressions_inconclusive) {
            (0, 0) => "no program was compared".to_owned(),
            (0, count) => format!(
                "{count} possible regressions fail intermittently, and were neither confirmed nor refuted"
            ),
            (count, _) => format!("{count} possible regressions were not tried"),
        }
    }

    /// Minimizes the regressions in order, until `context` is cancelled. The new toolchain must be
    /// the first of `context`.
    pub fn minimize_regressions(&mut self, context: &RunContext) -> Result<()> {
        let failures = self.regressions.iter().flat_map(|regression| &regression.failure);
        failures.into_iter().try_for_each(|failure| failure.save(context.workspace))?;
        // A program can pass on the old toolchain and still contain one of its defects. A saved
        // baseline may have the name of the new toolchain.
        let is_regression = |finding: &Finding| {
            self.old == self.new || !finding.list_failing_toolchains().contains(&self.old.as_str())
        };
        let mut findings = Vec::new();
        for regression in &mut self.regressions {
            let Some(failure) = &regression.failure else { continue };
            let RunContext { workspace, toolchains, .. } = *context;
            let known = attribute_failure(workspace, toolchains, failure)?;
            let finding = match known.filter(is_regression) {
                Some(finding) => finding,
                None => match minimize_regression(workspace, toolchains, failure, &findings)? {
                    Conclusion::Found { finding, .. } => *finding,
                    Conclusion::NotReproduced | Conclusion::Stopped { .. } => continue,
                },
            };
            if !is_regression(&finding) {
                regression.divergence = None;
                continue;
            }
            findings.push(finding.clone());
            regression.finding = Some(finding.get_directory(workspace));
            (regression.title, regression.divergence) = (Some(finding.title), finding.divergence);
        }
        Ok(())
    }
}

/// Returns one regression for each memory mode and flag set that worked in `old` and is broken in
/// `new`. The canary has already confirmed it, and no program runs with it.
fn list_lost_variants(old: &Baseline, new: &Toolchain) -> Vec<Difference> {
    let mut regressions = Vec::new();
    for (&lang, capabilities) in &old.capabilities {
        let entries = old.programs.values().filter(|entry| entry.lang == lang).collect_vec();
        let Some(first_entry) = new.get_compiler(lang).and(entries.first()) else { continue };
        let losses = capabilities.list_lost_variants(new, lang);
        regressions.extend(losses.into_iter().map(|loss| Difference {
            id: first_entry.id.clone(),
            lang,
            outcome: Outcome::Unsupported,
            signature: format!("no longer supports {loss}"),
            programs: entries.len(),
            finding: None,
            title: None,
            divergence: None,
            failure: None,
        }));
    }
    regressions
}
