//! Reduces a failure to the smallest program and the fewest flags that reproduce it.

use anyhow::Result;
use itertools::Itertools;

use super::predicate::{Method, Predicate};
use super::reproduction::{Reproducer, reproduce_failure};
use crate::exec::repeat::{MAX_RUN_COUNT, THREADED_RUN_COUNT, get_run_count};
use crate::exec::signature::{CheckFailure, Signature};
use crate::ir::{Lang, Program};
use crate::model::TestCase;
use crate::reduce::{Minimizer, insert_presence_checks};
use crate::toolchain::Variant;
use crate::util::text::join_shell_words;

/// The signature of storage that stays mapped.
pub(super) const LEAK_SIGNATURE: Signature = Signature::Check(CheckFailure::StillPresent, None);

/// Receives the best program before each round, and the number of candidates tested so far.
pub(super) type ProgressCallback<'a> = &'a dyn Fn(&TestCase, usize) -> Result<()>;

/// A finished reduction.
pub(super) struct Reduction<'a> {
    /// The result. It has canonical names.
    pub reproducer: Reproducer<'a>,
    /// The method that evaluated the candidates.
    pub method: Method,
    pub minimizer: Minimizer,
}

/// Reduces `initial`. Returns `None` if the failure stops reproducing.
pub(super) fn reduce_failure<'a>(
    initial: &Reproducer<'a>,
    on_progress: ProgressCallback,
) -> Result<Option<Reduction<'a>>> {
    let Some(mut reduction) = reduce_once(initial, false, on_progress)? else { return Ok(None) };
    // A program that could not be diagnosed may have become one that can.
    let Reduction { reproducer, method, .. } = &reduction;
    if matches!(method, Method::Batched(_))
        && reproducer.run_traced(&reproducer.predicate.variant)?.divergence.is_some()
        && let Some(restart) = reproduce_failure(
            &initial.predicate.platform,
            &reproducer.predicate.variant,
            &reproducer.case,
            None,
        )?
        && restart.is_deterministic()
    {
        reduction = reduce_once(&restart, true, on_progress)?.unwrap_or(reduction);
    }
    let Some(leak) = find_earlier_leak(&reduction.reproducer)? else { return Ok(Some(reduction)) };
    Ok(reduce_once(&leak, true, on_progress)?.or(Some(reduction)))
}

/// Minimizes `initial` with the fastest predicate, and verifies the result standalone.
fn reduce_once<'a>(
    initial: &Reproducer<'a>,
    may_trace_concurrent: bool,
    on_progress: ProgressCallback,
) -> Result<Option<Reduction<'a>>> {
    // If the result of a batched reduction does not fail standalone, a standalone one follows.
    for predicate in initial
        .find_fast_predicate(true, may_trace_concurrent)?
        .into_iter()
        .chain([initial.predicate.clone()])
    {
        let mut minimizer = Minimizer::new(
            initial.case.clone(),
            predicate.check_selector,
            predicate.compute_round_size(),
        );
        let mut tested_count = 0;
        loop {
            on_progress(minimizer.best(), tested_count)?;
            let has_tested = minimizer.run_round(|cases| {
                tested_count += cases.len();
                predicate.evaluate_round(cases)
            })?;
            if !has_tested {
                break;
            }
        }
        if let Some(mut reproducer) = verify_standalone(&predicate, minimizer.best())? {
            remove_unneeded_flags(&mut reproducer)?;
            return Ok(Some(Reduction { reproducer, method: predicate.method, minimizer }));
        }
    }
    Ok(None)
}

/// Returns a failing presence check before the point where `reproducer` maps storage again. A
/// minimal reproducer needs all its steps, so its own failure then follows from that leak.
fn find_earlier_leak<'a>(reproducer: &Reproducer<'a>) -> Result<Option<Reproducer<'a>>> {
    let Predicate { platform, variant, signature, outcome, .. } = &reproducer.predicate;
    match insert_presence_checks(&reproducer.case) {
        Some(case) if outcome.fails_at_run_time() && *signature != LEAK_SIGNATURE => {
            let leak = reproduce_failure(platform, variant, &case, Some(&LEAK_SIGNATURE))?;
            Ok(leak.filter(|leak| leak.predicate.signature == LEAK_SIGNATURE))
        }
        _ => Ok(None),
    }
}

/// Returns `best` with canonical names if it fails standalone. Where the failure allows it, the
/// steps move into the main program and are not repeated, which a batch cannot test.
fn verify_standalone<'a>(
    predicate: &Predicate<'a>,
    best: &TestCase,
) -> Result<Option<Reproducer<'a>>> {
    let canonical = best.program.to_canonical();
    let check_selector = predicate.check_selector.translate_names(&best.program, &canonical);
    let max_runs = predicate.method.get_max_runs();
    let standalone =
        Predicate { check_selector, ..predicate.with_method(Method::Standalone(max_runs)) };
    let has_steps_in_main = match canonical.lang {
        Lang::C => canonical.has_steps_in_main,
        Lang::Fortran => true,
    };
    let in_main = Program { has_steps_in_main, ..canonical.clone() };
    let repeat_count = if max_runs == 1 { 0 } else { canonical.repeat_count };
    let forms = [Program { repeat_count, ..in_main.clone() }, in_main, canonical];
    for case in forms.into_iter().dedup().flat_map(TestCase::new) {
        let Predicate { platform, variant, signature, outcome, method, .. } = predicate;
        let reproducer = match method {
            // The divergence was preserved, and the symptom may have changed.
            Method::Traced(_) => {
                reproduce_failure(platform, variant, &case, None)?.filter(|found| {
                    found.is_deterministic() && found.predicate.outcome.fails_at_run_time()
                })
            }
            _ if !outcome.fails_at_run_time() && max_runs == 1 => {
                reproduce_failure(platform, variant, &case, Some(signature))?
                    .filter(|found| found.predicate.signature == *signature)
            }
            _ => {
                let run_count = if max_runs > 1 { MAX_RUN_COUNT } else { get_run_count(&case) };
                let fails =
                    standalone.with_method(Method::Standalone(run_count)).is_satisfied_by(&case)?;
                fails.then(|| Reproducer { case, predicate: standalone.clone(), result: None })
            }
        };
        let Some(Reproducer { case, predicate, .. }) = &reproducer else { continue };
        let needs_repetition = case.program.repeat_count < best.program.repeat_count
            && !predicate.measure_rate(case, THREADED_RUN_COUNT)?.is_deterministic();
        if !needs_repetition {
            return Ok(reproducer);
        }
    }
    Ok(None)
}

/// Removes the flags that the failure does not need. The first, by convention the optimization
/// level, stays.
fn remove_unneeded_flags(Reproducer { case, predicate, .. }: &mut Reproducer) -> Result<()> {
    let mut flags = shlex::split(&predicate.variant.flags).unwrap_or_default();
    for index in (1..flags.len()).rev() {
        let remaining = [&flags[..index], &flags[index + 1..]].concat();
        let variant = Variant { flags: join_shell_words(&remaining), ..predicate.variant.clone() };
        let candidate = Predicate { variant, ..predicate.clone() };
        if candidate.is_satisfied_by(case)? {
            (flags, *predicate) = (remaining, candidate);
        }
    }
    Ok(())
}
