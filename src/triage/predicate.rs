//! The interestingness test: decides whether a candidate program reproduces a failure.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::diagnose::{Divergence, Properties};
use crate::exec::cause::Cause;
use crate::exec::repeat::{FailureSample, measure_failure_rate};
use crate::exec::result::{RunResult, Symptom};
use crate::exec::run::{BatchOptions, Runner};
use crate::exec::signature::{CheckFailure, Signature};
use crate::finding::matching::is_valid_reduction;
use crate::ir::Feature;
use crate::model::{TestCase, ValueClass};
use crate::reduce::{CheckSelector, PredicateResult, compute_cost};
use crate::toolchain::{Outcome, Result, Variant};

/// The most candidates of an expensive failure that run at once.
const MAX_WAVE_SIZE: usize = 8;
/// During the reduction of a hang, a candidate that computes for this long counts as a hang.
const HANG_CPU_TIME: Duration = Duration::from_millis(300);

/// The toolchain on which a failure is reduced.
#[derive(Clone)]
pub(super) struct Platform<'a> {
    pub runner: &'a dyn Runner,
    /// The number of programs in one build, or `None` if the failure's flags break every batch.
    pub batch_size: Option<usize>,
    /// The lowest optimization level, with no other flag.
    pub simplest_variant: Variant,
    /// Whether a crash takes seconds to recover from, as on a GPU.
    pub has_expensive_crashes: bool,
}

/// Recognizes one failure in the results of other programs.
#[derive(Clone)]
pub(super) struct Predicate<'a> {
    pub platform: Platform<'a>,
    pub variant: Variant,
    /// The generalized signature of the failure.
    pub signature: Signature,
    pub outcome: Outcome,
    pub check_selector: CheckSelector,
    /// Whether it is a race between host threads, any of whose symptoms counts.
    pub is_race: bool,
    pub method: Method,
}

/// How candidates are built, run and compared with the failure.
#[derive(Clone)]
pub(super) enum Method {
    /// In traced batches, compared by divergence.
    Traced(DivergenceTarget),
    /// In batches, each up to this many times, compared by symptom.
    Batched(u32),
    /// Standalone, each up to this many times, compared by symptom.
    Standalone(u32),
    /// Compiled without linking, compared by symptom.
    CompileOnly,
}

/// The divergence that a candidate must have.
#[derive(Clone)]
pub(super) struct DivergenceTarget {
    pub cause: Cause,
    /// During reduction, the properties of the original failure. A candidate must then gain no
    /// discriminating property and no less reliable symptom.
    pub original_properties: Option<Properties>,
    /// The divergence of each candidate that has reproduced the failure, by program hash.
    pub observed: Arc<Mutex<HashMap<String, Divergence>>>,
}

/// Ranks a symptom by how reliably it shows on other machines; the most reliable has rank 0.
pub(super) fn rank_symptom(signature: &Signature) -> u8 {
    match signature {
        // Either class may be an uninitialized read.
        Signature::Check(
            CheckFailure::WrongValue(ValueClass::Poison | ValueClass::Other, _),
            _,
        ) => 1,
        Signature::Check(..) => 0,
        _ if signature.is_nonterminating() => 3,
        Signature::Process(_) => 2,
    }
}

impl Method {
    /// Returns the most runs of one candidate.
    pub fn get_max_runs(&self) -> u32 {
        match self {
            Method::Batched(max_runs) | Method::Standalone(max_runs) => *max_runs,
            Method::Traced(_) | Method::CompileOnly => 1,
        }
    }
}

/// The runs of one candidate so far.
#[derive(Clone, Default)]
struct RunCounter {
    run_count: u32,
    failure_count: u32,
    decision: Option<PredicateResult>,
}

impl RunCounter {
    /// Records one of at most `max_runs` runs, and returns whether the candidate is decided. An
    /// intermittent failure must occur twice, or reduction would drift to programs that rarely fail.
    fn record_run(&mut self, result: PredicateResult, max_runs: u32) -> bool {
        self.run_count += 1;
        self.failure_count += u32::from(result == PredicateResult::Fails);
        self.decision = match result {
            PredicateResult::Inconclusive | PredicateResult::Skipped => Some(result),
            _ if self.failure_count == max_runs.min(2) => Some(PredicateResult::Fails),
            _ if self.run_count < max_runs => None,
            _ if self.failure_count == 0 => Some(PredicateResult::Passes),
            _ => Some(PredicateResult::Inconclusive),
        };
        self.decision.is_some()
    }
}

impl<'a> Predicate<'a> {
    /// Returns this predicate with another method.
    pub fn with_method(&self, method: Method) -> Predicate<'a> {
        Predicate { method, ..self.clone() }
    }

    /// Returns the symptom of `result`, a run of `case`, that is this failure.
    pub fn find_symptom<'r>(&self, case: &TestCase, result: &'r RunResult) -> Option<&'r Symptom> {
        let has_selected_check = |symptom: &&Symptom| {
            (symptom.find_check(case))
                .is_none_or(|check| self.check_selector.matches_check(&case.program, check))
        };
        let is_same_race = self.is_race
            && result.could_be_any_race()
            && case.analysis.features.contains(Feature::HostThreads);
        (result.iter_similar_symptoms(&self.signature).find(has_selected_check))
            .or(result.symptoms.first().filter(|_| is_same_race))
    }

    /// Whether `result` has the divergence of `target`. If so, that divergence is recorded.
    fn check_divergence(
        &self,
        target: &DivergenceTarget,
        case: &TestCase,
        result: &RunResult,
    ) -> bool {
        let Some((divergence, signature)) = result.divergence.as_ref().zip(result.signature())
        else {
            return false;
        };
        let is_same = Cause::new(signature, Some(divergence)) == target.cause
            && target.original_properties.is_none_or(|original| {
                is_valid_reduction(original, divergence.key.properties)
                    && rank_symptom(signature) <= rank_symptom(&self.signature)
            });
        if is_same {
            target.observed.lock().insert(case.program.compute_hash(), divergence.clone());
        }
        is_same
    }

    /// Returns `Fails` if `result` shows this failure, `Passes` for a pass, else `Inconclusive`.
    fn classify_result(&self, case: &TestCase, result: &RunResult) -> PredicateResult {
        let reproduces = match &self.method {
            Method::Traced(target) => self.check_divergence(target, case, result),
            _ => self.find_symptom(case, result).is_some(),
        };
        match result.outcome {
            _ if reproduces => PredicateResult::Fails,
            Outcome::Pass => PredicateResult::Passes,
            _ => PredicateResult::Inconclusive,
        }
    }

    /// Whether the failure is a deterministic hang.
    fn is_hang(&self) -> bool {
        self.signature.is_nonterminating() && self.outcome.fails_at_run_time() && !self.is_race
    }

    /// Whether each occurrence of the failure takes seconds.
    fn is_expensive(&self) -> bool {
        self.is_hang() || self.outcome == Outcome::Crash && self.platform.has_expensive_crashes
    }

    /// Returns how many candidates one round of reduction should have.
    pub fn compute_round_size(&self) -> usize {
        let per_thread = match self.method {
            Method::Traced(_) | Method::Batched(_) => {
                self.platform.batch_size.unwrap_or(1).clamp(8, 24)
            }
            Method::Standalone(_) if self.is_expensive() => 8,
            Method::Standalone(_) | Method::CompileOnly => 3,
        };
        per_thread * rayon::current_num_threads().min(if self.is_expensive() { 2 } else { 4 })
    }

    /// Evaluates one round of reduction. If the failure is expensive, the cheapest candidates run
    /// first, and the rest are skipped once one fails.
    pub fn evaluate_round(&self, cases: &[&TestCase]) -> Result<Vec<PredicateResult>> {
        if !self.is_expensive() {
            return self.evaluate_all(cases);
        }
        let order = (0..cases.len())
            .sorted_by_cached_key(|&index| compute_cost(&cases[index].program))
            .collect_vec();
        let (first_wave, rest) = order.split_at(order.len().min(MAX_WAVE_SIZE / 2));
        let mut results = vec![PredicateResult::Skipped; cases.len()];
        for wave in [first_wave].into_iter().chain(rest.chunks(MAX_WAVE_SIZE)) {
            let wave_results =
                self.evaluate_all(&wave.iter().map(|&index| cases[index]).collect_vec())?;
            wave.iter().zip(&wave_results).for_each(|(&index, result)| results[index] = *result);
            if wave_results.contains(&PredicateResult::Fails) {
                break;
            }
        }
        Ok(results)
    }

    /// Evaluates all `cases` in parallel.
    pub fn evaluate_all(&self, cases: &[&TestCase]) -> Result<Vec<PredicateResult>> {
        if matches!(self.method, Method::Standalone(_) | Method::CompileOnly) {
            return cases.par_iter().map(|case| self.evaluate_standalone(case)).collect();
        }
        // Round-robin assignment gives each batch an equal share of the large programs.
        let batch_count = rayon::current_num_threads().min(cases.len().div_ceil(4));
        let batches = (0..batch_count).into_par_iter().map(|first| {
            self.evaluate_batch(
                &cases.iter().copied().skip(first).step_by(batch_count).collect_vec(),
            )
        });
        let batches = batches.collect::<Result<Vec<_>>>()?;
        Ok((0..cases.len())
            .map(|index| batches[index % batch_count][index / batch_count])
            .collect())
    }

    /// Whether `case` reproduces the failure.
    pub fn is_satisfied_by(&self, case: &TestCase) -> Result<bool> {
        Ok(self.evaluate_all(&[case])? == [PredicateResult::Fails])
    }

    /// Runs `cases` in one batch, each until it is decided, and returns the results in order.
    fn evaluate_batch(&self, cases: &[&TestCase]) -> Result<Vec<PredicateResult>> {
        let runs = cases.iter().map(|&case| (case, &self.variant)).collect_vec();
        let options = BatchOptions {
            is_traced: matches!(self.method, Method::Traced(_)),
            cpu_time: self.is_hang().then_some(HANG_CPU_TIME),
        };
        let mut counters = vec![RunCounter::default(); cases.len()];
        let results =
            self.platform.runner.run_batched_until(&runs, options, &mut |index, result| {
                counters[index].record_run(
                    self.classify_result(cases[index], result),
                    self.method.get_max_runs(),
                )
            })?;
        // A program that fails to build never reaches its counter.
        Ok(itertools::izip!(cases, counters, results)
            .map(|(case, counter, result)| {
                counter.decision.unwrap_or_else(|| self.classify_result(case, &result))
            })
            .collect())
    }

    /// Runs `case` standalone until its result is decided; with `CompileOnly`, only compiles it.
    fn evaluate_standalone(&self, case: &TestCase) -> Result<PredicateResult> {
        let runner = self.platform.runner;
        if matches!(self.method, Method::CompileOnly) {
            return Ok(self.classify_result(case, &runner.compile_standalone(&self.variant, case)?));
        }
        let mut counter = RunCounter::default();
        runner.screen_standalone_until(&self.variant, case, &mut |result| {
            counter.record_run(self.classify_result(case, result), self.method.get_max_runs())
        })?;
        Ok(counter.decision.unwrap_or(PredicateResult::Inconclusive))
    }

    /// Runs `case` standalone at least `min_runs` times, and counts the occurrences of the failure.
    pub fn measure_rate(&self, case: &TestCase, min_runs: u32) -> Result<FailureSample> {
        let is_same_failure = |result: &RunResult| self.find_symptom(case, result).is_some();
        measure_failure_rate(self.platform.runner, &self.variant, case, min_runs, is_same_failure)
    }
}
