//! Runs stored findings on the current toolchains, and reports the results that changed.

pub mod pending;
mod result;
mod rotation;
pub(crate) mod run;

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::finding::{DefectStatus, Finding, Reproducibility, Resolution, VariantResult};
use crate::model::TestCase;
use crate::store::{self, Workspace};
use crate::sys::cancel;
use crate::toolchain::{self, Toolchain};
use pending::PendingChanges;
pub use result::{Change, RecheckReport, RecheckResult, SkippedRecheck};
use rotation::{Rotation, get_step_size};
use run::{ReproducerRun, run_reproducers};

/// The contents of `runs/recheck.json`.
#[derive(Default, Serialize, Deserialize)]
struct RecheckCache {
    /// The latest results for built-in findings, which have no directory to keep them in.
    #[serde(rename = "cells")]
    built_in_results: BTreeMap<String, Vec<VariantResult>>,
    #[serde(default)]
    last_run: Rotation,
}

/// Pairs each finding with its test case. Skips, with a warning, a program that the model rejects.
pub(crate) fn build_test_cases<'a>(
    findings: impl Iterator<Item = &'a Finding>,
) -> Vec<(&'a Finding, TestCase)> {
    let build_case = |finding: &'a Finding| {
        let case = TestCase::new(finding.program.clone());
        let case = case.with_context(|| format!("the model rejects the finding {}", finding.id));
        Some((finding, store::ok_or_warn(case)?))
    };
    findings.filter_map(build_case).collect()
}

/// Runs the reproducer of `finding` on each toolchain in each memory mode, except for the run in
/// which it was found.
pub fn run_on_all_toolchains(
    toolchains: &[Toolchain],
    finding: &Finding,
) -> Result<Vec<VariantResult>> {
    let case = TestCase::new(finding.program.clone())?;
    let is_origin = |run: &ReproducerRun| {
        let VariantResult { toolchain, version, variant, .. } = &finding.origin;
        let result = run.create_empty_result();
        (toolchain, version, variant) == (&result.toolchain, &result.version, &result.variant)
    };
    let runs = toolchains
        .iter()
        .flat_map(|toolchain| ReproducerRun::list_for_each_mode(finding, &case, toolchain));
    let runs = runs.filter(|run| !is_origin(run)).collect_vec();
    Ok(runs.par_iter().map(ReproducerRun::run_reproducer).collect::<toolchain::Result<_>>()?)
}

/// Runs `findings` on `toolchains` and records the results, so that each change is reported once.
/// Each change is first saved in `pending`. Findings marked invalid or duplicate are left out.
/// With a `budget`, only the rechecks that are expected to fit it start, and those run to their end.
pub fn recheck_findings(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    findings: &[Finding],
    pending: &PendingChanges,
    budget: Option<Duration>,
) -> Result<RecheckReport> {
    let (start_instant, start_time) = (Instant::now(), Timestamp::now());
    workspace.create_runs_directory()?;
    let cache_path = workspace.get_runs_directory().join("recheck.json");
    let stored = cache_path.exists().then(|| store::ok_or_warn(store::read_json(&cache_path)));
    let mut cache: RecheckCache = stored.flatten().unwrap_or_default();
    let is_stored = |finding: &Finding| finding.get_reproducer_path(workspace).exists();
    let is_active = |finding: &&Finding| {
        matches!(
            finding.annotations.resolution,
            None | Some(Resolution::Valid | Resolution::Disputed)
        ) && finding.confirmation.reproducibility != Reproducibility::NotReproduced
    };
    let mut findings = findings.iter().filter(is_active).cloned().collect_vec();
    for finding in findings.iter_mut().filter(|finding| !is_stored(finding)) {
        if let Some(cached) = cache.built_in_results.get(&finding.id) {
            cached.iter().for_each(|result| _ = finding.record_result(result.clone()));
        }
    }
    let cases = build_test_cases(findings.iter());
    let runs =
        (cases.iter().cartesian_product(toolchains)).flat_map(|((finding, case), toolchain)| {
            ReproducerRun::list_for_each_mode(finding, case, toolchain)
        });
    let runs = cache.last_run.sort_runs(runs.collect());
    // Results are compared with `findings` as they were at the start, and recorded in this copy.
    let mut updated_findings = findings.clone();
    let mut report = RecheckReport::default();
    let unsupported_count = runs.partition_point(|run| !run.is_supported());
    let (mut step, mut remaining) = runs.split_at(unsupported_count);
    let mut built_count = 0;
    loop {
        let results = run_step(step, &mut report.stopped)?;
        let mut changes = results.iter().filter(|result| result.change.is_changed());
        changes.try_for_each(|result| pending.save_change(result))?;
        for finding in &mut updated_findings {
            record_results(workspace, finding, &results, &mut cache)?;
        }
        // A run that exceeds the deadline also moves to the back, or it would block the others.
        if !cancel::is_signalled() {
            step.iter().for_each(|run| cache.last_run.record_run(run, start_time));
        }
        store::write_json(&cache_path, &cache)?;
        report.results.extend(results);
        let size = budget.map_or(usize::MAX, |budget| {
            get_step_size(budget, start_instant.elapsed(), built_count)
        });
        (step, remaining) = remaining.split_at(size.min(remaining.len()));
        built_count += step.len();
        if step.is_empty()
            || toolchains.iter().any(|toolchain| toolchain.cancellation().is_cancelled())
        {
            break;
        }
    }
    let finished: HashSet<String> =
        report.results.iter().map(RecheckResult::get_test_name).collect();
    let skipped = runs.iter().filter(|run| !finished.contains(&run.get_test_name()));
    report.skipped.extend(skipped.map(|run| SkippedRecheck {
        finding: run.finding.id.clone(),
        toolchain: run.toolchain.name().to_owned(),
        mode: run.variant.mode.clone(),
    }));
    Ok(report)
}

/// Executes the `runs` whose toolchain is not in `stopped`, and adds any toolchain that breaks.
fn run_step(
    runs: &[ReproducerRun],
    stopped: &mut BTreeMap<String, String>,
) -> Result<Vec<RecheckResult>> {
    let runs = runs.iter().filter(|run| !stopped.contains_key(run.toolchain.name()));
    let runs = runs.cloned().collect_vec();
    let mut results = Vec::new();
    for (run, result) in runs.iter().zip(run_reproducers(&runs)) {
        match result {
            Ok(result) => results.push(RecheckResult::new(run.finding, result)),
            Err(toolchain::Error::Interrupted) => {}
            Err(toolchain::Error::Environment(reason)) => {
                stopped.insert(run.toolchain.name().to_owned(), reason);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(results)
}

/// Enters the applicable `results` of `finding` in its variants table. If that changes, saves the
/// finding, or stores its results in `cache` if it is not in `workspace`.
fn record_results(
    workspace: &Workspace,
    finding: &mut Finding,
    results: &[RecheckResult],
    cache: &mut RecheckCache,
) -> Result<()> {
    let mut has_changed = false;
    for RecheckResult { finding: id, run_result, .. } in results {
        if *id == finding.id && run_result.status != DefectStatus::NotApplicable {
            has_changed |= finding.record_result(run_result.clone());
        }
    }
    if has_changed && finding.get_reproducer_path(workspace).exists() {
        finding.save(workspace)?;
    } else if has_changed {
        cache.built_in_results.insert(finding.id.clone(), finding.results.clone());
    }
    Ok(())
}
