//! Finds the single changes to a reproducer or its build that make it pass.

use itertools::Itertools;
use rayon::prelude::*;

use super::predicate::Predicate;
use super::reproduction::Reproducer;
use super::substitutions::EvaluatedSubstitution;
use crate::emit;
use crate::exec::repeat::{get_run_count, stop_at_failure};
use crate::finding::{BuildChange, ChangeKind, Control, Finding};
use crate::ir::Lang;
use crate::model::TestCase;
use crate::reduce::PredicateResult;
use crate::toolchain::{Offload, Outcome, Result, Toolchain, Variant};
use crate::util::text::join_shell_words;

/// Records in `finding` the substitutions that still fail as ineffective, and those that passed as
/// controls that have yet to run standalone.
pub(super) fn record_substitutions(finding: &mut Finding, substitutions: &[EvaluatedSubstitution]) {
    for (substitution, result) in substitutions {
        let kind = ChangeKind::Edit(substitution.kind);
        let description = substitution.description.clone();
        if *result == PredicateResult::Fails {
            finding.ineffective_changes.push(description);
            finding.ineffective_kinds.push(kind);
        } else if *result == PredicateResult::Passes {
            finding.controls.push(create_control(
                description,
                kind,
                &substitution.candidate,
                &finding.origin.variant,
            ));
        }
    }
}

/// Creates a control with the standalone source of `case`, the outcome `Pass` and 0 runs.
fn create_control(change: String, kind: ChangeKind, case: &TestCase, variant: &Variant) -> Control {
    let source = emit::emit_standalone(&case.program, &case.analysis);
    Control {
        change,
        kind: Some(kind),
        source,
        variant: variant.clone(),
        outcome: Outcome::Pass,
        runs: 0,
    }
}

/// Runs standalone the controls that [`record_substitutions`] made from `substitutions`, and each
/// change to the build. Keeps as controls of `finding` those that pass often enough.
pub(super) fn verify_controls(
    finding: &mut Finding,
    toolchain: &Toolchain,
    reproducer: &Reproducer,
    substitutions: &[EvaluatedSubstitution],
) -> Result<()> {
    let Reproducer { case, predicate, .. } = reproducer;
    let run_count = finding.confirmation.compute_required_passes().max(get_run_count(case));
    let passing = substitutions.iter().filter(|(_, result)| *result == PredicateResult::Passes);
    let edits =
        finding.controls.drain(..).zip_eq(passing.map(|(substitution, _)| &substitution.candidate));
    let builds =
        list_build_changes(toolchain, predicate, case).into_iter().map(|(change, variant)| {
            (create_control(change.to_string(), ChangeKind::Build(change), case, &variant), case)
        });
    let results = edits.chain(builds).collect_vec().into_par_iter().map(|(control, case)| {
        let runner = predicate.platform.runner;
        let result = runner.screen_standalone_until(
            &control.variant,
            case,
            &mut stop_at_failure(run_count),
        )?;
        let still_fails = predicate.find_symptom(case, &result).is_some();
        Ok((Control { outcome: result.outcome, runs: run_count, ..control }, still_fails))
    });
    for (control, still_fails) in results.collect::<Result<Vec<_>>>()? {
        if control.outcome == Outcome::Pass {
            finding.controls.push(control);
        } else if still_fails {
            finding.ineffective_changes.push(control.change);
            finding.ineffective_kinds.extend(control.kind);
        }
    }
    Ok(())
}

/// Lists the optimization levels with which the flag sets of `toolchain` begin, the lowest first.
pub(super) fn list_optimization_levels(toolchain: &Toolchain, lang: Lang) -> Vec<String> {
    let defective = toolchain.list_defective_variants(lang);
    (toolchain.get_flag_sets(lang).iter())
        .chain(defective.iter().map(|variant| &variant.flags))
        .filter_map(|flags| shlex::split(flags)?.into_iter().next())
        .filter(|flag| flag.starts_with("-O"))
        .unique()
        .collect()
}

/// Lists each variant that differs from that of `predicate` in one respect.
fn list_build_changes(
    toolchain: &Toolchain,
    predicate: &Predicate,
    case: &TestCase,
) -> Vec<(BuildChange, Variant)> {
    let variant = &predicate.variant;
    let with_flags =
        |flags: Vec<String>| Variant { flags: join_shell_words(&flags), ..variant.clone() };
    let mut changes = Vec::new();
    let flags = shlex::split(&variant.flags).unwrap_or_default();
    let level_count = usize::from(flags.first().is_some_and(|first| first.starts_with("-O")));
    for (index, flag) in flags.iter().enumerate().skip(level_count) {
        let remaining = [&flags[..index], &flags[index + 1..]].concat();
        changes.push((BuildChange::RemoveFlag { flag: flag.clone() }, with_flags(remaining)));
    }
    let levels = list_optimization_levels(toolchain, case.program.lang);
    if let Some((level, rest)) = flags.split_first().filter(|(first, _)| levels.contains(first)) {
        for other in levels.iter().filter(|other| *other != level) {
            let change =
                BuildChange::ChangeOptimizationLevel { from: level.clone(), to: other.clone() };
            changes.push((change, with_flags([std::slice::from_ref(other), rest].concat())));
        }
    }
    for mode in toolchain.list_modes().into_iter().filter(|mode| *mode != variant.mode) {
        let change =
            BuildChange::ChangeMemoryMode { from: variant.mode.clone(), to: mode.to_owned() };
        changes.push((change, Variant { mode: mode.to_owned(), ..variant.clone() }));
    }
    if variant.cxx {
        changes.push((BuildChange::CompileAsC, Variant { cxx: false, ..variant.clone() }));
    }
    if case.program.is_threaded() && variant.offload == Offload::Mandatory {
        changes.push((
            BuildChange::MakeOffloadOptional,
            Variant { offload: Offload::Optional, ..variant.clone() },
        ));
    }
    changes
}
