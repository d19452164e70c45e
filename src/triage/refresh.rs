//! Reduces and diagnoses a stored finding again, under its present id.

use anyhow::Result;
use itertools::Itertools;

use super::pipeline::Pipeline;
use super::{Conclusion, is_interruption};
use crate::finding::{DefectStatus, Finding};
use crate::store::Workspace;
use crate::toolchain::{Toolchain, Variant};

/// Regenerates the reproducer, title, divergence, controls and results of `original`, and saves it.
/// Its id, hits and marks are kept. It runs on the finding's own toolchain or, if that is not among
/// `toolchains`, on the last one of the same compiler family that is known to have the defect.
pub fn refresh_finding(
    workspace: &Workspace,
    toolchains: &[Toolchain],
    original: &Finding,
) -> Result<Conclusion> {
    let failing_names = original.list_failing_toolchains();
    let candidates = (toolchains.iter().rev())
        .filter(|toolchain| {
            toolchain.family() == original.origin.family
                && failing_names.contains(&toolchain.name())
        })
        .sorted_by_key(|toolchain| toolchain.name() != original.origin.toolchain);
    for toolchain in candidates {
        match regenerate_finding(Pipeline { toolchain, all_toolchains: toolchains }, original) {
            Ok(Some(finding)) => {
                finding.save(workspace)?;
                return Ok(Conclusion::Found { finding: Box::new(finding), is_new: false });
            }
            Ok(None) => {}
            Err(error) if is_interruption(&error) => return Ok(Conclusion::Stopped { best: None }),
            Err(error) => return Err(error),
        }
    }
    Ok(Conclusion::NotReproduced)
}

/// Reduces `original` again, keeping its id, hits and marks. `None` if it does not reproduce.
fn regenerate_finding(pipeline: Pipeline, original: &Finding) -> Result<Option<Finding>> {
    let mut variant = original.origin.variant.clone();
    if !pipeline.toolchain.list_modes().contains(&variant.mode.as_str()) {
        variant = Variant { mode: pipeline.toolchain.get_default_variant().mode, ..variant };
    }
    let Some(initial) = pipeline.reproduce_program(
        &original.program,
        &variant,
        Some(&original.symptom.signature),
    )?
    else {
        return Ok(None);
    };
    let Some(draft) = pipeline.reduce_to_draft(&initial, &|_, _| Ok(()))? else { return Ok(None) };
    let Some(mut finding) = pipeline.complete_draft(draft)? else { return Ok(None) };
    // Other checks can make a passing compiler fail, and other directives can change any result.
    let is_unchanged = finding.program.compute_hash() == original.program.compute_hash();
    let has_same_directives = list_directive_lines(&finding) == list_directive_lines(original);
    finding.inherit_results(original, |result| {
        is_unchanged || has_same_directives && result.status != DefectStatus::Correct
    });
    finding.trigger.merge_from(original.trigger.clone());
    let Finding { id, occurrences, annotations, .. } = original.clone();
    Ok(Some(Finding { id, occurrences, annotations, ..finding }))
}

/// Lists the trimmed lines of the finding's source that start with `#pragma omp` or `!$omp`.
fn list_directive_lines(finding: &Finding) -> Vec<&str> {
    let lines = finding.source.lines().map(str::trim);
    lines.filter(|line| line.starts_with("#pragma omp") || line.starts_with("!$omp")).collect()
}
