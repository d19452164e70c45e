//! Builds an advisory: the known defects that a toolchain has, and a workaround for each.

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use strum::VariantArray;

use crate::finding::{Control, DefectStatus, Finding};
use crate::ir::Lang;
use crate::recheck::build_test_cases;
use crate::recheck::run::{ReproducerRun, run_reproducers};
use crate::report::{Advisory, AdvisoryEntry};
use crate::toolchain::{self, Toolchain, Variant};

/// Runs every defect among `findings` with each of the toolchain's flag sets and memory modes.
pub fn build_advisory<'a>(
    toolchain: &'a Toolchain,
    findings: &'a [Finding],
) -> Result<Advisory<'a>> {
    let cases = build_test_cases(
        findings.iter().filter(|finding| finding.is_defect() || finding.is_disputed()),
    );
    let default_runs = cases
        .iter()
        .flat_map(|(finding, case)| ReproducerRun::list_for_each_mode(finding, case, toolchain));
    let runs = default_runs.flat_map(expand_flag_sets).collect_vec();
    let results: Vec<_> = run_reproducers(&runs).into_iter().try_collect()?;
    let advice = cases.par_iter().map(|&(finding, _)| {
        let finding_runs =
            runs.iter().zip(&results).filter(|(run, _)| run.finding.id == finding.id);
        let failing = finding_runs.clone().filter(|(_, result)| result.outcome.is_failure());
        let workaround = find_workaround(finding, &failing.map(|(run, _)| run).collect_vec())?;
        Ok(AdvisoryEntry {
            finding,
            results: finding_runs.map(|(_, result)| result.clone()).collect(),
            workaround,
        })
    });
    let compiler = |&lang| {
        (
            lang,
            toolchain
                .get_compiler(lang)
                .map(|compiler| (compiler.banner.as_str(), compiler.unsupported)),
        )
    };
    Ok(Advisory {
        toolchain: toolchain.name(),
        compilers: Lang::VARIANTS.iter().map(compiler).collect(),
        entries: advice.collect::<toolchain::Result<_>>()?,
    })
}

/// Returns a copy of `run` for its own flags and for each flag set of its toolchain.
fn expand_flag_sets(run: ReproducerRun) -> Vec<ReproducerRun> {
    let flag_sets = run.toolchain.get_flag_sets(run.case.program.lang);
    let flag_sets = flag_sets.iter().chain([&run.variant.flags]).unique();
    let variant = |flags: &String| Variant { flags: flags.clone(), ..run.variant.clone() };
    flag_sets.map(|flags| ReproducerRun { variant: variant(flags), ..run.clone() }).collect()
}

/// Returns the first control of `finding` that passes in place of each of the `failing` runs.
/// Returns `None` if there is none or `failing` is empty.
fn find_workaround<'a>(
    finding: &'a Finding,
    failing: &[&ReproducerRun],
) -> toolchain::Result<Option<&'a Control>> {
    'controls: for control in finding.controls.iter().filter(|_| !failing.is_empty()) {
        let changed = failing.iter().map(|&run| ReproducerRun {
            variant: apply_variant_change(&run.variant, &finding.origin.variant, &control.variant),
            ..run.clone()
        });
        for run in changed.unique_by(|run| run.variant.clone()) {
            let has_mode = run.toolchain.list_modes().contains(&run.variant.mode.as_str());
            if !has_mode || run.run_source(&control.source)?.status != DefectStatus::Correct {
                continue 'controls;
            }
        }
        return Ok(Some(control));
    }
    Ok(None)
}

/// Returns `variant` with each field that differs between `before` and `after` taken from `after`.
fn apply_variant_change(variant: &Variant, before: &Variant, after: &Variant) -> Variant {
    /// Returns `after` if it differs from `before`, and otherwise `current`.
    fn select_value<T: PartialEq + Clone>(current: &T, before: &T, after: &T) -> T {
        if before == after { current } else { after }.clone()
    }
    Variant {
        flags: select_value(&variant.flags, &before.flags, &after.flags),
        mode: select_value(&variant.mode, &before.mode, &after.mode),
        cxx: select_value(&variant.cxx, &before.cxx, &after.cxx),
        offload: select_value(&variant.offload, &before.offload, &after.offload),
    }
}
