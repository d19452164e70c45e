//! Turns failures into findings: matching, reduction, deduplication and evidence.
//!
//! Work stops when the toolchains' cancellation token is cancelled, and resumes from a checkpoint.

mod build_finding;
mod checkpoint;
mod conclusion;
mod controls;
mod pipeline;
mod predicate;
mod queue;
mod reduction;
mod refresh;
mod reproduction;
mod stock;
mod substitutions;
#[cfg(test)]
mod tests;
mod title;

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::exec::diagnosis::find_divergences;
use crate::exec::failure::{Failure, load_failures};
use crate::exec::repeat::run_until_failure;
use crate::finding::matching::{FailureFacts, find_matching_finding};
use crate::finding::{self, Finding};
use crate::model::TestCase;
use crate::store::Workspace;
use crate::sys::console;
use crate::toolchain::{self, Toolchain};
use crate::{campaign, emit};
use checkpoint::Checkpoint;
pub use conclusion::Conclusion;
use pipeline::Pipeline;
pub use refresh::refresh_finding;

/// Held from loading a workspace's findings to saving one, so that no thread loses another's update.
static FINDINGS_LOCK: Mutex<()> = Mutex::new(());

/// Returns a stored failure of `case` on one of `toolchains`, preferring one that matches no
/// finding, and then the later toolchain. If none is stored, runs `case` until it fails.
pub fn find_failure(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    case: &TestCase,
) -> Result<Failure> {
    let find_index = |name: &str| toolchains.iter().position(|toolchain| toolchain.name() == name);
    let stored = (load_failures(workspace, Some(case.id()))?.into_iter())
        .filter(|failure| find_index(&failure.toolchain).is_some())
        .max_by_key(|failure| {
            (failure.suspect.is_none(), failure.known.is_none(), find_index(&failure.toolchain))
        });
    if let Some(failure) = stored {
        return Ok(failure);
    }
    let (lang, is_threaded) = (case.program.lang, case.program.is_threaded());
    let supporting = toolchains
        .iter()
        .filter(|toolchain| toolchain.supports(lang, case.analysis.features))
        .collect_vec();
    ensure!(!supporting.is_empty(), "none of the toolchains supports what {} needs", case.id());
    let logged_runs = campaign::read_latest_results(workspace, case.id())?;
    for toolchain in supporting.iter().rev().copied() {
        let variants = (logged_runs.iter())
            .filter(|run| run.toolchain == toolchain.name() && run.outcome.is_failure())
            .map(|run| run.variant.clone())
            .chain(
                (0..toolchain.get_flag_sets(lang).len() as u64)
                    .flat_map(|index| toolchain.list_variants(lang, is_threaded, index)),
            )
            .chain(toolchain.list_defective_variants(lang));
        for variant in variants.unique() {
            let result = run_until_failure(toolchain, &variant, case)?;
            if let Some(failure) = Failure::new(case, toolchain.name(), &variant, &result) {
                failure.save(workspace)?;
                return Ok(failure);
            }
        }
    }
    let names = supporting.iter().map(|toolchain| toolchain.name()).join(", ");
    bail!("{} does not fail on {names}, so there is nothing to minimize", case.id())
}

/// Reduces `failure` on its toolchain, which must be among `toolchains`. Writes a new finding, or
/// adds a hit to the finding of the same defect.
pub fn minimize_failure(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    failure: &Failure,
) -> Result<Conclusion> {
    minimize_regression(workspace, toolchains, failure, &[])
}

/// Like [`minimize_failure`], for a regression in a comparison that has produced `earlier_findings`.
/// A comparison reports each cause once, so a result with the cause of one of those is its hit.
pub fn minimize_regression(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    failure: &Failure,
    earlier_findings: &[Finding],
) -> Result<Conclusion> {
    let checkpoint = Checkpoint::new(workspace, failure);
    let progress_bar = console::create_progress_bar(3);
    let result = derive_finding(
        workspace,
        Pipeline::new(toolchains, &failure.toolchain)?,
        failure,
        earlier_findings,
        &checkpoint,
        &progress_bar,
    );
    progress_bar.finish_and_clear();
    match result {
        Ok(Some((finding, is_new))) => Ok(Conclusion::Found { finding: Box::new(finding), is_new }),
        Ok(None) => {
            checkpoint.update_state(|state| state.is_not_reproduced = true)?;
            Ok(Conclusion::NotReproduced)
        }
        Err(error) if is_interruption(&error) => {
            Ok(Conclusion::Stopped { best: checkpoint.find_best_source() })
        }
        Err(error) => Err(error),
    }
}

/// Reduces `failure`, and saves its finding. Returns that finding and whether it is new, or `None`
/// if the failure does not reproduce.
fn derive_finding(
    workspace: &Workspace,
    pipeline: Pipeline,
    failure: &Failure,
    earlier_findings: &[Finding],
    checkpoint: &Checkpoint,
    progress_bar: &ProgressBar,
) -> Result<Option<(Finding, bool)>> {
    let on_progress = |best: &TestCase, tested_count: usize| {
        let line_count = emit::emit_standalone(&best.program, &best.analysis).lines().count();
        progress_bar
            .set_message(format!("reducing: {line_count} lines after {tested_count} candidates"));
        checkpoint.save_best(best)
    };
    progress_bar.set_message("reproducing");
    // A saved program has the failure's divergence, but may have another symptom.
    let saved = checkpoint.load_state().best.map(|program| (program, None));
    for (program, signature) in
        saved.into_iter().chain([(failure.program.clone(), Some(&failure.signature))])
    {
        let Some(initial) = pipeline.reproduce_program(&program, &failure.variant, signature)?
        else {
            continue;
        };
        let Some(mut draft) = pipeline.reduce_to_draft(&initial, &on_progress)? else { continue };
        progress_bar.inc(1);
        progress_bar.set_message("comparing with known findings");
        let findings = finding::load_all(workspace, true)?;
        let earlier = findings.iter().find(|finding| {
            earlier_findings.iter().any(|earlier| earlier.id == finding.id)
                && finding.has_same_cause(&draft.finding)
        });
        let duplicate = match earlier {
            Some(earlier) => Some(earlier.clone()),
            None => pipeline.find_duplicate(&mut draft.finding, &findings)?,
        };
        progress_bar.inc(1);
        progress_bar.set_message("running controls");
        let (mut reduced, mut duplicate) = match duplicate {
            None => match pipeline.complete_draft(draft)? {
                Some(finding) => (finding, None),
                None => continue,
            },
            Some(existing) if existing.get_reproducer_path(workspace).exists() => {
                (draft.finding, Some(existing))
            }
            Some(built_in) => {
                let localized =
                    pipeline.localize_finding(built_in, &draft.finding.origin.variant)?;
                let occurrences = draft.finding.occurrences.clone();
                (draft.finding, Some(Finding { occurrences, ..localized }))
            }
        };
        // A concurrent reduction may have saved the same defect in the meantime.
        let _guard = FINDINGS_LOCK.lock();
        let mut saved = finding::load_from_workspace(workspace)?;
        saved.retain(|finding| !findings.contains(finding));
        duplicate = match duplicate {
            Some(existing) => {
                saved.into_iter().find(|finding| finding.id == existing.id).or(Some(existing))
            }
            None => pipeline.find_duplicate(&mut reduced, &saved)?,
        };
        let is_new = duplicate.is_none();
        let mut finding = match duplicate {
            Some(mut existing) => {
                existing.trigger.merge_from(reduced.trigger);
                existing.trigger.is_language_independent |=
                    existing.program.lang != failure.program.lang;
                existing
            }
            None => reduced,
        };
        record_hit(workspace, &mut finding, failure)?;
        return Ok(Some((finding, is_new)));
    }
    // This result is final, so it must not come from a broken toolchain.
    pipeline.toolchain.check_health(failure.program.lang, &failure.variant)?;
    Ok(None)
}

/// Whether `error` is `toolchain::Error::Interrupted`, which cancellation causes.
fn is_interruption(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(toolchain::Error::Interrupted))
}

/// Saves `finding` with `failure` among its hits. Repeated calls count the hit once.
fn record_hit(workspace: &Workspace, finding: &mut Finding, failure: &Failure) -> Result<()> {
    let checkpoint = Checkpoint::new(workspace, failure);
    if checkpoint.load_state().finding_id.as_ref() != Some(&finding.id)
        || finding.occurrences.count == 0
    {
        finding.occurrences.add_program(&failure.id, failure.time);
    }
    finding.save(workspace)?;
    checkpoint.update_state(|state| state.finding_id = Some(finding.id.clone()))
}

/// Whether `failure` is a hit of one of `findings`, or did not reproduce.
pub fn is_concluded(workspace: &Workspace, findings: &[Finding], failure: &Failure) -> bool {
    let state = Checkpoint::new(workspace, failure).load_state();
    state.is_not_reproduced
        || findings.iter().any(|finding| Some(&finding.id) == state.finding_id.as_ref())
}

/// Counts `failure` as a hit of the workspace finding that it matches, and returns that finding.
/// Only a finding whose reproducer fails on the failure's toolchain can match.
pub fn attribute_failure(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    failure: &Failure,
) -> Result<Option<Finding>> {
    let facts = FailureFacts {
        family: Pipeline::new(toolchains, &failure.toolchain)?.toolchain.family(),
        lang: failure.program.lang,
        variant: &failure.variant,
        features: TestCase::new(failure.program.clone())?.analysis.features,
        signature: &failure.signature,
        divergence: failure.divergence.as_ref(),
    };
    let _guard = FINDINGS_LOCK.lock();
    let findings = finding::load_from_workspace(workspace)?;
    let present = findings
        .iter()
        .filter(|finding| finding.list_failing_toolchains().contains(&failure.toolchain.as_str()));
    let mut matched = find_matching_finding(present, &facts).cloned();
    matched.iter_mut().try_for_each(|finding| record_hit(workspace, finding, failure))?;
    Ok(matched)
}

/// Diagnoses the run-time failures among `failures` that have no divergence. Those whose batch is
/// cancelled or breaks stay as they are.
pub fn diagnose_failures(toolchains: &[Toolchain], failures: &mut [Failure]) {
    let undiagnosed = failures
        .iter_mut()
        .filter(|failure| failure.divergence.is_none() && failure.outcome.fails_at_run_time());
    let groups = undiagnosed.into_group_map_by(|failure| {
        (failure.toolchain.clone(), failure.program.lang, failure.variant.clone())
    });
    groups.into_par_iter().for_each(|((name, lang, variant), mut group)| {
        let Ok(Pipeline { toolchain, .. }) = Pipeline::new(toolchains, &name) else { return };
        for batch in group
            .chunks_mut(toolchain.get_batch_size(lang))
            .filter(|_| !toolchain.breaks_canary(lang, &variant))
        {
            let cases = batch
                .iter()
                .flat_map(|failure| TestCase::new(failure.program.clone()))
                .collect_vec();
            let runs = cases.iter().map(|case| (case, &variant)).collect_vec();
            for (case, divergence) in
                cases.iter().zip(find_divergences(toolchain, &runs).unwrap_or_default())
            {
                (batch.iter_mut().filter(|failure| failure.id == case.id()))
                    .for_each(|failure| failure.divergence = divergence.clone());
            }
        }
    });
}

/// Triages the stored failures that `is_selected` accepts and that are not concluded. One that
/// matches a workspace finding is counted as its hit. Every other is reduced, and returned with its
/// conclusion. Failures on toolchains that are not among `toolchains` are left alone.
pub fn minimize_all(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    is_selected: impl Fn(&Failure) -> bool,
) -> Result<Vec<(Failure, Conclusion)>> {
    let findings = finding::load_from_workspace(workspace)?;
    let mut failures = load_failures(workspace, None)?;
    failures.retain(|failure| {
        let warn_illegal = |rejection: &_| {
            console::print_warning(format_args!("{} is skipped: {rejection}", failure.id))
        };
        toolchains.iter().any(|toolchain| toolchain.name() == failure.toolchain)
            && is_selected(failure)
            && !is_concluded(workspace, &findings, failure)
            && TestCase::new(failure.program.clone()).inspect_err(warn_illegal).is_ok()
    });
    diagnose_failures(toolchains, &mut failures);
    let triage_failure = |failure: &Failure| {
        if attribute_failure(workspace, toolchains, failure)?.is_some() {
            return Ok(None);
        }
        console::print_info(format_args!(
            "{} on {}: {}",
            failure.id,
            failure.toolchain,
            failure.get_cause()
        ));
        minimize_failure(workspace, toolchains, failure).map(Some)
    };
    // One reduction keeps fewer than two cores busy.
    let thread_count = (2 * rayon::current_num_threads()).div_ceil(3);
    queue::triage_in_parallel(queue::sort_by_priority(failures), thread_count, triage_failure)
}
