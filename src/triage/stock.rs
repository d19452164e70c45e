//! Makes a reproducer check its own result, so that it fails without mapsmith's support files.

use itertools::Itertools;
use rayon::prelude::*;

use super::predicate::rank_symptom;
use super::reduction::LEAK_SIGNATURE;
use super::reproduction::{Reproducer, reproduce_failure};
use crate::emit;
use crate::exec::cause::Cause;
use crate::exec::repeat::{MAX_RUN_COUNT, get_run_count};
use crate::exec::result::RunResult;
use crate::exec::run::create_source;
use crate::finding::{Finding, StockResult};
use crate::model::{CheckKind, TestCase};
use crate::reduce::{add_all_checks, list_strengthened_cases};
use crate::toolchain::{Observation, Outcome, Result, Toolchain};

/// The most forms with value checks that are tried where no form fails with the stock compiler.
const MAX_VALUE_CHECK_FORMS: usize = 3;

/// Runs `case`, a form of `reproducer`, with the stock compiler and runtime. Returns `None` if the
/// toolchain has no stock device.
pub(super) fn run_stock(
    toolchain: &Toolchain,
    reproducer: &Reproducer,
    case: &TestCase,
) -> Result<Option<StockResult>> {
    let predicate = &reproducer.predicate;
    let text = emit::emit_standalone(&case.program, &case.analysis);
    let (source, file_name) =
        (create_source(case, &text), Finding::format_source_name(&case.program));
    let reproduces = |observation: &Observation| match predicate.outcome.fails_at_run_time() {
        // A leak that an added presence check shows is another defect.
        true => RunResult::new(case, observation).signature().is_some_and(|signature| {
            observation.outcome.fails_at_run_time()
                && (signature.generalize() != LEAK_SIGNATURE
                    || predicate.signature == LEAK_SIGNATURE)
        }),
        false => predicate.find_symptom(case, &RunResult::new(case, observation)).is_some(),
    };
    let max_runs = if reproducer.is_deterministic() { get_run_count(case) } else { MAX_RUN_COUNT };
    let run = match predicate.outcome.fails_at_run_time() {
        true => toolchain.run_stock(&source, &predicate.variant, &file_name, max_runs)?,
        false => toolchain.compile_stock(&source, &predicate.variant, &file_name, &reproduces)?,
    };
    Ok(run.map(|run| StockResult {
        reproduces: reproduces(&run.observation),
        command: run.command,
        output: run.observation.message,
    }))
}

/// Returns a form of `reproducer` with more checks, unless it needs none. The form fails with the
/// stock compiler if any does, and otherwise checks every value, so that a control which passes has
/// computed the right result. It has the same `cause`, if that is given.
pub(super) fn strengthen_reproducer<'a>(
    toolchain: &Toolchain,
    reproducer: &Reproducer<'a>,
    cause: Option<&Cause>,
) -> Result<Option<Reproducer<'a>>> {
    let Reproducer { case, predicate, .. } = reproducer;
    if !predicate.outcome.fails_at_run_time() || !reproducer.is_deterministic() {
        return Ok(None);
    }
    let verify_form = |form: &TestCase| -> Result<Option<Reproducer<'a>>> {
        let Ok(form) = TestCase::new(form.program.to_canonical()) else { return Ok(None) };
        // Without a divergence, only the symptom identifies the defect.
        let signature = cause.is_none().then_some(&predicate.signature);
        let Some(found) =
            reproduce_failure(&predicate.platform, &predicate.variant, &form, signature)?
        else {
            return Ok(None);
        };
        let is_same = found.is_deterministic()
            && (cause.is_none()
                || found.run_traced(&predicate.variant)?.get_cause().as_ref() == cause);
        Ok(is_same.then_some(found))
    };
    if run_stock(toolchain, reproducer, case)?.is_some_and(|stock| !stock.reproduces) {
        for forms in list_strengthened_cases(case).chunks(rayon::current_num_threads()) {
            let results: Vec<_> = forms
                .par_iter()
                .map(|form| run_stock(toolchain, reproducer, form))
                .collect::<Result<_>>()?;
            for index in results
                .iter()
                .positions(|stock| stock.as_ref().is_some_and(|stock| stock.reproduces))
            {
                if let Some(strengthened) = verify_form(&forms[index])? {
                    return Ok(Some(strengthened));
                }
            }
        }
    }
    if predicate.outcome == Outcome::WrongAnswer {
        // Initial writes can turn an uninitialized read into a stale value.
        let improved = if rank_symptom(&predicate.signature) > 0 {
            verify_form(&add_all_checks(case))?
        } else {
            None
        };
        return Ok(improved.filter(|improved| rank_symptom(&improved.predicate.signature) == 0));
    }
    // Checks inside a kernel can hide the defect, so forms with fewer checks follow.
    let has_value_check =
        |form: &TestCase| form.analysis.checks.iter().any(|check| check.kind == CheckKind::Value);
    let fewer_checks = list_strengthened_cases(case).into_iter().filter(|_| !has_value_check(case));
    let forms = [add_all_checks(case)].into_iter().chain(fewer_checks);
    for form in forms
        .filter(|form| has_value_check(form) && form.program != case.program)
        .take(MAX_VALUE_CHECK_FORMS)
    {
        if let Some(strengthened) = verify_form(&form)? {
            return Ok(Some(strengthened));
        }
    }
    Ok(None)
}
