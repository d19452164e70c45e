//! How often a test case is run before it counts as passing or failing.

use super::result::RunResult;
use super::run::{BatchOptions, Runner};
use crate::model::TestCase;
use crate::toolchain::{Outcome, Result, Variant};

/// How many runs a threaded program must pass before it counts as passing.
pub const THREADED_RUN_COUNT: u32 = 20;
/// The most runs in one measurement of a failure rate.
pub const MAX_RUN_COUNT: u32 = 200;
/// A measurement of an intermittent failure ends after this many failures.
const SUFFICIENT_FAILURE_COUNT: usize = 10;

/// Returns how many runs `case` must pass before it counts as passing.
pub fn get_run_count(case: &TestCase) -> u32 {
    if case.program.is_threaded() { THREADED_RUN_COUNT } else { 1 }
}

/// Returns a stop condition that holds at the first run that does not pass, or after `max_runs`.
pub fn stop_at_failure(max_runs: u32) -> impl FnMut(&RunResult) -> bool {
    let mut run_count = 0;
    move |result| {
        run_count += 1;
        result.outcome != Outcome::Pass || run_count >= max_runs
    }
}

/// Runs `case` standalone until it does not pass, at most [`get_run_count`] times, and returns the
/// last result.
pub fn run_until_failure(
    runner: &dyn Runner,
    variant: &Variant,
    case: &TestCase,
) -> Result<RunResult> {
    runner.run_standalone_until(variant, case, &mut stop_at_failure(get_run_count(case)))
}

/// Runs `runs` in one traced batch, each until it does not pass, at most [`get_run_count`] times.
pub fn diagnose_batch(
    runner: &dyn Runner,
    runs: &[(&TestCase, &Variant)],
) -> Result<Vec<RunResult>> {
    let mut conditions: Vec<_> =
        runs.iter().map(|(case, _)| stop_at_failure(get_run_count(case))).collect();
    let options = BatchOptions { is_traced: true, cpu_time: None };
    runner.run_batched_until(runs, options, &mut |index, result| conditions[index](result))
}

/// Runs `case` standalone `run_count` times, and returns every result.
pub fn collect_runs(
    runner: &dyn Runner,
    variant: &Variant,
    case: &TestCase,
    run_count: usize,
) -> Result<Vec<RunResult>> {
    let mut results = Vec::new();
    runner.run_standalone_until(variant, case, &mut |result| {
        results.push(result.clone());
        results.len() >= run_count
    })?;
    Ok(results)
}

/// The runs of one executable.
#[derive(Debug, Default)]
pub struct FailureSample {
    /// The number of runs.
    pub run_count: u32,
    /// The results of the runs that reproduced the failure.
    pub failures: Vec<RunResult>,
}

impl FailureSample {
    /// Whether every run reproduced the failure.
    pub fn is_deterministic(&self) -> bool {
        self.failures.len() == self.run_count as usize
    }
}

/// Runs `case` standalone at least `min_runs` times, and keeps the results for which
/// `is_same_failure` holds. Unless every run fails, it continues until the rate can be estimated.
pub fn measure_failure_rate(
    runner: &dyn Runner,
    variant: &Variant,
    case: &TestCase,
    min_runs: u32,
    is_same_failure: impl Fn(&RunResult) -> bool,
) -> Result<FailureSample> {
    let max_runs = if case.program.is_threaded() { MAX_RUN_COUNT } else { MAX_RUN_COUNT / 10 };
    let mut sample = FailureSample::default();
    runner.run_standalone_until(variant, case, &mut |result| {
        sample.run_count += 1;
        sample.failures.extend(is_same_failure(result).then(|| result.clone()));
        // A hang takes its whole timeout, and a failed build has nothing to run.
        let is_repeated_hang = sample.run_count > 1
            && result.signature().is_some_and(|signature| signature.is_nonterminating());
        let has_run = result.outcome == Outcome::Pass || result.outcome.fails_at_run_time();
        let has_enough_runs = sample.run_count >= min_runs;
        sample.run_count >= max_runs
            || sample.is_deterministic() && (has_enough_runs || is_repeated_hang || !has_run)
            || has_enough_runs && sample.failures.len() >= SUFFICIENT_FAILURE_COUNT
    })?;
    Ok(sample)
}
