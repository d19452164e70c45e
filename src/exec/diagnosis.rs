//! Finds the divergences of programs that have failed at run time.

use itertools::Itertools;

use super::repeat::diagnose_batch;
use super::run::Runner;
use crate::diagnose::Divergence;
use crate::emit;
use crate::ir::iter_steps;
use crate::model::TestCase;
use crate::toolchain::{Result, Variant};

/// Runs `runs` in one traced batch, and returns the divergence of each that fails there. Concurrent
/// constructs cannot be observed singly, so a threaded program gets the divergence of its
/// sequential form if that fails too.
pub fn find_divergences(
    runner: &dyn Runner,
    runs: &[(&TestCase, &Variant)],
) -> Result<Vec<Option<Divergence>>> {
    let threaded = runs.iter().enumerate().filter(|(_, (case, _))| case.program.is_threaded());
    let sequential_cases = threaded
        .filter_map(|(index, (case, _))| {
            Some((index, TestCase::new(case.program.to_sequential()).ok()?))
        })
        .collect_vec();
    let sequential_runs = sequential_cases.iter().map(|(index, case)| (case, runs[*index].1));
    let results =
        diagnose_batch(runner, &runs.iter().copied().chain(sequential_runs).collect_vec())?;
    let mut divergences = results.into_iter().map(|result| result.divergence).collect_vec();
    let sequential_divergences = divergences.split_off(runs.len());
    for ((index, sequential), divergence) in sequential_cases.iter().zip(sequential_divergences) {
        let relocated = divergence
            .and_then(|divergence| relocate_divergence(divergence, sequential, runs[*index].0));
        divergences[*index] = relocated.or(divergences[*index].take());
    }
    Ok(divergences)
}

/// Moves `divergence` from a directive of `sequential` to the same directive of `original`.
fn relocate_divergence(
    divergence: Divergence,
    sequential: &TestCase,
    original: &TestCase,
) -> Option<Divergence> {
    let list_directive_indices = |case: &TestCase| {
        iter_steps(&case.program.steps)
            .positions(|step| step.get_directive().is_some())
            .collect_vec()
    };
    let ordinal = list_directive_indices(sequential).binary_search(&divergence.step_index).ok()?;
    let step_index = *list_directive_indices(original).get(ordinal)?;
    let directive = emit::locate_directive(&original.program, &original.analysis, step_index)?;
    Some(Divergence {
        step_index,
        line: directive.line_number,
        construct: directive.text,
        ..divergence
    })
}
