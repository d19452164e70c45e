//! Reproduces a failure standalone, and derives the predicates that recognize it.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::predicate::{DivergenceTarget, Method, Platform, Predicate};
use crate::diagnose::{DivergenceKind, Property};
use crate::exec::repeat::{FailureSample, MAX_RUN_COUNT, THREADED_RUN_COUNT, diagnose_batch};
use crate::exec::result::RunResult;
use crate::exec::signature::Signature;
use crate::finding::{Confirmation, Reproducibility};
use crate::ir::{Feature, Program};
use crate::model::TestCase;
use crate::reduce::CheckSelector;
use crate::toolchain::{Outcome, Result, Variant};

/// In-process repetitions that make a rare race more frequent.
const RACE_REPEAT_COUNT: u32 = 200;

/// A program that has failed standalone, and the standalone predicate for that failure.
#[derive(Clone)]
pub(super) struct Reproducer<'a> {
    pub case: TestCase,
    pub predicate: Predicate<'a>,
    /// The result of one failing run, if every run has failed.
    pub result: Option<RunResult>,
}

/// Returns the counts of `sample`, and the reliability that they indicate.
pub(super) fn summarize_sample(sample: &FailureSample) -> Confirmation {
    let reproducibility = match sample.failures.len() {
        0 => Reproducibility::NotReproduced,
        _ if sample.is_deterministic() => Reproducibility::Confirmed,
        _ => Reproducibility::Intermittent,
    };
    let failures = sample.failures.len() as u32;
    Confirmation { reproducibility, failures, runs: sample.run_count, environments: Vec::new() }
}

/// Runs `case` standalone until it fails with `signature` or, if that is `None`, in any way.
/// Returns `None` if it does not. For an intermittent failure, the returned program may repeat
/// itself more often than `case`.
pub(super) fn reproduce_failure<'a>(
    platform: &Platform<'a>,
    variant: &Variant,
    case: &TestCase,
    signature: Option<&Signature>,
) -> Result<Option<Reproducer<'a>>> {
    let (min_runs, max_runs) =
        if case.program.is_threaded() { (THREADED_RUN_COUNT / 4, MAX_RUN_COUNT) } else { (1, 3) };
    let find_symptom = |result: &RunResult, signature: Option<&Signature>| {
        result.iter_similar_symptoms(signature.or(result.signature())?).next().cloned()
    };
    let mut results = Vec::new();
    platform.runner.screen_standalone_until(variant, case, &mut |result| {
        results.push(result.clone());
        let has_failed = results.iter().any(|result| find_symptom(result, signature).is_some());
        results.len() as u32 >= if has_failed { min_runs } else { max_runs }
    })?;
    let has_threads = case.analysis.features.contains(Feature::HostThreads);
    // A race may show another of its symptoms.
    let found = [signature].into_iter().chain(has_threads.then_some(None)).find_map(|signature| {
        results.iter().find_map(|result| Some((result.outcome, find_symptom(result, signature)?)))
    });
    let Some((outcome, symptom)) = found else { return Ok(None) };
    let is_deterministic =
        results.iter().all(|result| find_symptom(result, Some(&symptom.signature)).is_some());
    let predicate = Predicate {
        platform: platform.clone(),
        variant: variant.clone(),
        signature: symptom.signature.generalize(),
        outcome,
        check_selector: symptom.find_check(case).map(CheckSelector::from_check).unwrap_or_default(),
        is_race: !is_deterministic && has_threads && outcome.fails_at_run_time(),
        method: Method::Standalone(1),
    };
    let result = results.pop().filter(|_| is_deterministic);
    let reproducer = Reproducer { case: case.clone(), predicate, result };
    if is_deterministic { Ok(Some(reproducer)) } else { calibrate_intermittent(reproducer) }
}

/// Selects the repetition count with the highest failure rate, and enough runs to observe it.
fn calibrate_intermittent(
    Reproducer { case, predicate, .. }: Reproducer,
) -> Result<Option<Reproducer>> {
    let can_repeat_more =
        case.program.is_threaded() && case.program.repeat_count < RACE_REPEAT_COUNT;
    let repeated =
        TestCase::new(Program { repeat_count: RACE_REPEAT_COUNT, ..case.program.clone() });
    let mut measured = Vec::new();
    for case in repeated.ok().filter(|_| can_repeat_more).into_iter().chain([case]) {
        let confirmation = summarize_sample(&predicate.measure_rate(&case, THREADED_RUN_COUNT)?);
        if confirmation.reproducibility != Reproducibility::NotReproduced {
            measured.push((confirmation.compute_required_passes(), case));
        }
    }
    Ok(measured.into_iter().min_by_key(|(run_count, _)| *run_count).map(|(run_count, case)| {
        let method = Method::Standalone((2 * run_count).clamp(4, MAX_RUN_COUNT));
        Reproducer { case, predicate: predicate.with_method(method), result: None }
    }))
}

impl<'a> Reproducer<'a> {
    /// Whether every run has reproduced the failure.
    pub fn is_deterministic(&self) -> bool {
        self.predicate.method.get_max_runs() == 1
    }

    /// Runs the program in a traced batch with `variant`. The result has no divergence if the
    /// program does not fail at run time there, or cannot be batched.
    pub fn run_traced(&self, variant: &Variant) -> Result<RunResult> {
        let Predicate { platform, outcome, .. } = &self.predicate;
        match platform.batch_size.is_some() && outcome.fails_at_run_time() {
            true => Ok(diagnose_batch(platform.runner, &[(&self.case, variant)])?.remove(0)),
            false => Ok(RunResult::from_outcome(Outcome::Unsupported)),
        }
    }

    /// Returns the fastest predicate that the program satisfies: by divergence if it has one, else
    /// by symptom. With `may_simplify_build`, it uses the simplest variant if that fails too.
    /// A divergence in a concurrent construct counts only with `may_trace_concurrent`.
    /// Returns `None` if only the standalone predicate works.
    pub fn find_fast_predicate(
        &self,
        may_simplify_build: bool,
        may_trace_concurrent: bool,
    ) -> Result<Option<Predicate<'a>>> {
        let Predicate { platform, variant, outcome, method, .. } = &self.predicate;
        // The rate of an intermittent failure was measured for its own variant only.
        let simplest =
            (may_simplify_build && self.is_deterministic()).then_some(&platform.simplest_variant);
        let variants = simplest.into_iter().chain([variant]).dedup().collect_vec();
        if self.is_deterministic()
            && let Some(predicate) =
                self.create_traced_predicate(&variants, may_trace_concurrent)?
        {
            return Ok(Some(predicate));
        }
        let method = match outcome.fails_at_run_time() {
            true if platform.batch_size.is_some() => Method::Batched(method.get_max_runs()),
            false if self.is_deterministic() => Method::CompileOnly,
            _ => return Ok(None),
        };
        let check_variant = |variant: &Variant| {
            let predicate = Predicate {
                variant: variant.clone(),
                ..self.predicate.with_method(method.clone())
            };
            Ok(predicate.is_satisfied_by(&self.case)?.then_some(predicate))
        };
        let predicates: Vec<_> =
            variants.into_par_iter().map(check_variant).collect::<Result<_>>()?;
        Ok(predicates.into_iter().flatten().next())
    }

    /// Returns a traced predicate for the first of `variants` that has the same cause as the last,
    /// which is the failure's own.
    fn create_traced_predicate(
        &self,
        variants: &[&Variant],
        may_trace_concurrent: bool,
    ) -> Result<Option<Predicate<'a>>> {
        let results: Vec<_> =
            variants.par_iter().map(|variant| self.run_traced(variant)).collect::<Result<_>>()?;
        let own_cause = results.last().and_then(RunResult::get_cause);
        Ok(variants.iter().zip(results).find_map(|(variant, result)| {
            let cause = result.get_cause().filter(|cause| Some(cause) == own_cause.as_ref())?;
            let (signature, divergence) = (result.signature()?.generalize(), result.divergence?);
            // Concurrent constructs are not observed singly, so their class may stand for another.
            let is_usable =
                may_trace_concurrent && divergence.key.kind != DivergenceKind::KernelFailure;
            if !is_usable && divergence.key.properties.contains(Property::Concurrent) {
                return None;
            }
            let target = DivergenceTarget {
                cause,
                original_properties: Some(divergence.key.properties),
                observed: Arc::default(),
            };
            target.observed.lock().insert(self.case.program.compute_hash(), divergence);
            let (variant, outcome) = ((*variant).clone(), result.outcome);
            Some(Predicate {
                variant,
                signature,
                outcome,
                ..self.predicate.with_method(Method::Traced(target))
            })
        }))
    }
}
