//! Confirms or refutes a difference between two toolchains with repeated standalone runs.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use super::baseline::Baseline;
use super::candidates::{DifferingRun, UnconfirmedDifference};
use crate::campaign::log_record::VerificationStatus;
use crate::diagnose::Divergence;
use crate::exec::failure::Failure;
use crate::exec::repeat::{collect_runs, stop_at_failure};
use crate::exec::run::Runner;
use crate::finding::{Confirmation, Reproducibility};
use crate::ir::Lang;
use crate::model::TestCase;
use crate::toolchain::{self, Outcome, Toolchain};
use crate::util::text::to_single_line;

/// How many programs of one difference run standalone, the smallest first.
const MAX_CONFIRMATION_ATTEMPTS: usize = 3;
/// How often a program runs on the failing side.
const RUN_COUNT: usize = 20;
/// How many of [`RUN_COUNT`] runs must fail to confirm a difference.
const MIN_FAILURE_COUNT: usize = 4;
/// The passing side runs this many times as often as p < 0.01 requires, because the failure rate
/// is only an estimate and a comparison makes many such tests.
const PASS_RUN_MULTIPLIER: u32 = 8;

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct ComparisonInput<'a> {
    /// The results of the batch runs.
    pub results: &'a Baseline,
    /// The toolchain, or `None` for a saved baseline.
    pub toolchain: Option<&'a Toolchain>,
}

/// Programs that pass on one side and fail with one signature class on the other. On the new side,
/// an unsupported, not offloaded or slow run counts as a failure.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The id of the program on which the difference was confirmed.
    pub id: String,
    /// The language of the programs.
    pub lang: Lang,
    /// The outcome on the failing side.
    pub outcome: Outcome,
    /// The signature of its failure.
    pub signature: String,
    /// The number of programs that had this difference in their batch runs.
    pub programs: usize,
    /// The directory of the finding, for a regression that was minimized.
    pub finding: Option<PathBuf>,
    /// That finding's title.
    pub title: Option<String>,
    /// The divergence of that finding, or else of the program `id`.
    pub divergence: Option<Divergence>,
    #[serde(skip)]
    pub(super) failure: Option<Failure>,
}

/// The conclusion from the standalone runs of a difference.
pub(super) enum ConfirmationResult {
    Confirmed(Box<Difference>),
    /// The failure did not recur standalone, or the other side does not pass either.
    Refuted,
    /// The failure may be real, but the runs do not show that only one side has it.
    Inconclusive,
}

/// Runs the smallest programs of `candidate` on both sides until one confirms it. It is refuted
/// only if each of them refutes it. `cases` holds the programs by index.
pub(super) fn confirm_difference(
    candidate: &UnconfirmedDifference,
    cases: &HashMap<u64, TestCase>,
    failing: ComparisonInput,
    passing: ComparisonInput,
) -> toolchain::Result<ConfirmationResult> {
    let programs = (candidate.runs.iter())
        .filter_map(|run| Some((cases.get(&run.program_index)?, run)))
        .sorted_by_key(|(case, _)| (case.program.is_threaded(), case.program.count_parts()));
    let mut is_refuted = programs.len() > 0;
    for (case, run) in programs.take(MAX_CONFIRMATION_ATTEMPTS) {
        match confirm_program(candidate, case, run, failing, passing)? {
            confirmed @ ConfirmationResult::Confirmed(_) => return Ok(confirmed),
            ConfirmationResult::Inconclusive => is_refuted = false,
            ConfirmationResult::Refuted => {}
        }
    }
    let toolchain = failing.toolchain.or(passing.toolchain);
    if toolchain.is_some_and(|toolchain| toolchain.cancellation().is_cancelled()) {
        return Err(toolchain::Error::Interrupted);
    }
    Ok(if is_refuted { ConfirmationResult::Refuted } else { ConfirmationResult::Inconclusive })
}

/// Measures how often `case`, the program of `run`, fails on `failing`, and then checks that it
/// passes on `passing` often enough to exclude that failure rate.
fn confirm_program(
    candidate: &UnconfirmedDifference,
    case: &TestCase,
    run: &DifferingRun,
    failing: ComparisonInput,
    passing: ComparisonInput,
) -> toolchain::Result<ConfirmationResult> {
    let mut difference = Difference {
        id: case.id().to_owned(),
        lang: case.program.lang,
        outcome: run.outcome,
        signature: run.format_signature(),
        programs: candidate.runs.len(),
        finding: None,
        title: None,
        divergence: None,
        failure: None,
    };
    let divergence = run.failure.and_then(|failure| failure.divergence.clone());
    let failure_count = match failing.toolchain {
        Some(toolchain) => {
            let reaches_timeout = matches!(run.outcome, Outcome::Hang | Outcome::Slow);
            let run_count = if reaches_timeout { MIN_FAILURE_COUNT } else { RUN_COUNT };
            let mut results = collect_runs(toolchain, run.variant, case, run_count)?;
            results.retain(|result| {
                result.outcome.is_failure()
                    || (candidate.is_regression && result.outcome != Outcome::Pass)
            });
            let Some(result) = results.first() else { return Ok(ConfirmationResult::Refuted) };
            difference.outcome = result.outcome;
            difference.divergence = divergence.filter(|_| result.outcome.fails_at_run_time());
            difference.failure = Failure::new(case, toolchain.name(), run.variant, result)
                .map(|failure| Failure { divergence: difference.divergence.clone(), ..failure });
            difference.signature = result
                .signature()
                .map_or_else(|| to_single_line(&result.message), ToString::to_string);
            results.len() * RUN_COUNT / run_count
        }
        // One saved run gives no failure rate for a race.
        None if case.program.is_threaded() || !has_verified_failure(failing.results, run) => {
            return Ok(ConfirmationResult::Inconclusive);
        }
        None => RUN_COUNT,
    };
    let min_failure_count = match passing.toolchain {
        Some(toolchain) => {
            let mut is_done = stop_at_failure(compute_required_passes(failure_count));
            if toolchain.run_standalone_until(run.variant, case, &mut is_done)?.outcome
                != Outcome::Pass
            {
                return Ok(ConfirmationResult::Refuted);
            }
            MIN_FAILURE_COUNT
        }
        // One saved pass excludes only a failure that occurs in every run.
        None => RUN_COUNT,
    };
    Ok(match failure_count >= min_failure_count {
        true => ConfirmationResult::Confirmed(Box::new(difference)),
        false => ConfirmationResult::Inconclusive,
    })
}

/// Returns how many consecutive passes exclude a rate of `failure_count` in [`RUN_COUNT`] runs.
fn compute_required_passes(failure_count: usize) -> u32 {
    let failure_rate = Confirmation {
        reproducibility: Reproducibility::Intermittent,
        failures: failure_count as u32,
        runs: RUN_COUNT as u32,
        environments: Vec::new(),
    };
    PASS_RUN_MULTIPLIER * failure_rate.compute_required_passes()
}

/// Whether a program of `baseline` failed standalone with the signature class of `run`.
fn has_verified_failure(baseline: &Baseline, run: &DifferingRun) -> bool {
    let records = baseline.programs.values().filter_map(|entry| entry.first_failure.as_ref());
    records.filter_map(|record| record.failure.as_ref()).any(|failure| {
        failure.verification_status == VerificationStatus::Verified
            && Some(failure.signature.generalize())
                == run.failure.map(|own| own.signature.generalize())
    })
}
