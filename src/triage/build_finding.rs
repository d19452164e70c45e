//! Collects the evidence for a reproducer: confirmation, controls, and results on other toolchains.

use std::slice;

use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::Timestamp;
use rayon::prelude::*;

use super::controls::{record_substitutions, verify_controls};
use super::reproduction::{Reproducer, summarize_sample};
use super::stock::run_stock;
use super::substitutions::EvaluatedSubstitution;
use super::title::format_title;
use crate::exec::cross_check::{check_host_run, check_unanimous_failure};
use crate::exec::repeat::{FailureSample, get_run_count};
use crate::exec::result::RunResult;
use crate::exec::run::{Runner, create_source};
use crate::finding::{
    Annotations, Confirmation, CrossCheck, DefectStatus, FailureKind, Finding, Occurrences,
    Reproducibility, RuleReference, Symptom, Trigger, VariantResult,
};
use crate::model::{CheckKind, Rule, TestCase};
use crate::sys::console;
use crate::toolchain::{self, Outcome, Toolchain, Variant};
use crate::{emit, recheck};

/// The fewest runs of each build in a confirmation.
const MIN_CONFIRMATION_RUNS: u32 = 3;

/// Returns a finding for `reproducer` on `toolchain` with all that deduplication needs. Its
/// confirmation is `known_result` alone or, without one, comes from new builds and runs.
/// It has no title, hits or divergence, and its controls have not run standalone. Returns `None` if
/// the reproducer no longer fails.
pub(super) fn draft_finding(
    toolchain: &Toolchain,
    reproducer: &Reproducer,
    trigger: Trigger,
    substitutions: &[EvaluatedSubstitution],
    known_result: Option<&RunResult>,
) -> Result<Option<Finding>> {
    let Reproducer { case, predicate, .. } = reproducer;
    let (confirmation, sample) = match known_result {
        Some(result) => {
            let sample = FailureSample { run_count: 1, failures: vec![result.clone()] };
            (summarize_sample(&sample), sample)
        }
        None => confirm_failure(toolchain, reproducer)?,
    };
    let symptoms = (sample.failures.iter())
        .filter_map(|result| Some((result, predicate.find_symptom(case, result)?)))
        .collect_vec();
    let signatures =
        symptoms.iter().map(|(_, symptom)| symptom.signature.generalize()).collect_vec();
    // A race has several symptoms; the one that was reduced is reported.
    let index = signatures.iter().position(|signature| *signature == predicate.signature);
    let Some(&(result, symptom)) = symptoms.get(index.unwrap_or(0)) else { return Ok(None) };
    let signatures = trigger.signatures.iter().cloned().chain(signatures).unique().collect();

    let check = symptom.find_check(case);
    let source = emit::emit_standalone(&case.program, &case.analysis);
    let recipe = toolchain.create_reproduction_commands(
        &create_source(case, &source),
        &predicate.variant,
        &Finding::format_source_name(&case.program),
    );
    let origin = VariantResult::new(toolchain, case.program.lang, &predicate.variant).with_outcome(
        result.outcome,
        true,
        &result.message,
    );
    let now = Timestamp::now();
    let mut finding = Finding {
        id: Finding::compute_id(&origin, &case.program, &symptom.signature.to_string()),
        title: String::new(),
        program: case.program.clone(),
        origin,
        symptom: Symptom {
            signature: symptom.signature.clone(),
            kind: match check.map(|check| check.kind) {
                None => FailureKind::Fault,
                Some(CheckKind::Value) => FailureKind::Value,
                Some(CheckKind::Presence) => FailureKind::Presence,
                Some(CheckKind::Address) => FailureKind::Reach,
            },
            check: symptom.mismatch.as_ref().map(|mismatch| mismatch.check_id),
            expected: check.map_or_else(
                || "the program builds, runs to its end and prints check=pass".to_owned(),
                |check| check.format_description(&case.program),
            ),
        },
        divergence: None,
        stock: None,
        map_dump: None,
        trigger: Trigger { signatures, ..trigger },
        confirmation,
        cross_check: CrossCheck::SingleFamily,
        controls: Vec::new(),
        ineffective_changes: Vec::new(),
        ineffective_kinds: Vec::new(),
        results: Vec::new(),
        rules: case.analysis.rules.iter().map(cite_rule).collect(),
        legal_in_6: case.analysis.legal_in_6,
        trace: None,
        recipe: recipe.context("the toolchain has no compiler for the reproducer's language")?,
        occurrences: Occurrences {
            ids: Vec::new(),
            count: 0,
            first_seen: now,
            last_seen: Timestamp::UNIX_EPOCH,
        },
        annotations: Annotations::default(),
        source,
    };
    record_substitutions(&mut finding, substitutions);
    Ok(Some(finding))
}

/// Completes a draft of `reproducer` and `substitutions`: verifies its controls, runs it on all
/// `toolchains`, with the stock compiler and on the host, and adds its divergence and title.
pub(super) fn complete_finding(
    finding: &mut Finding,
    toolchain: &Toolchain,
    toolchains: &[Toolchain],
    reproducer: &Reproducer,
    substitutions: &[EvaluatedSubstitution],
) -> Result<()> {
    let Reproducer { case, predicate, .. } = reproducer;
    let text = finding.source.clone();
    let (source, variant) = (create_source(case, &text), &predicate.variant);
    let ((traced, stock), (host_suspicion, log)) = rayon::join(
        || {
            rayon::join(
                || reproducer.run_traced(variant),
                || run_stock(toolchain, reproducer, case),
            )
        },
        || {
            rayon::join(
                || check_host_run(toolchain, case, predicate.outcome),
                || toolchain.capture_runtime_log(&source, variant),
            )
        },
    );
    (finding.divergence, finding.stock, finding.trace) = (traced?.divergence, stock?, log?);
    if let Some(divergence) = &finding.divergence {
        finding.map_dump = toolchain.dump_map_clauses(&source, variant, divergence.line)?;
    }
    verify_controls(finding, toolchain, reproducer, substitutions)?;
    record_results(finding, toolchains.iter())?;
    finding.cross_check = match host_suspicion? {
        Some(reason) if !passes_on_other_host(finding, toolchains, case)? => {
            CrossCheck::Suspect(reason)
        }
        _ => cross_check_families(finding),
    };
    finding.title = format_title(finding, case);
    Ok(())
}

/// Whether a toolchain of another compiler family, which runs `case` correctly on its device, does
/// so on the host too. A host failure with the finding's own compiler is then wrong code.
fn passes_on_other_host(
    finding: &Finding,
    toolchains: &[Toolchain],
    case: &TestCase,
) -> Result<bool> {
    let is_correct = |toolchain: &&Toolchain| {
        toolchain.family() != finding.origin.family
            && finding.iter_results().any(|result| {
                result.toolchain == toolchain.name() && result.status == DefectStatus::Correct
            })
    };
    let Some(toolchain) = toolchains.iter().rfind(is_correct) else { return Ok(false) };
    Ok(toolchain.run_standalone(&Variant::host(), case)?.outcome == Outcome::Pass)
}

/// Runs the reproducer of `finding` on those of `toolchains` that have no result for it, and
/// records the results. A broken toolchain is skipped with a warning, unless it is the origin.
pub(super) fn record_results<'a>(
    finding: &mut Finding,
    toolchains: impl Iterator<Item = &'a Toolchain>,
) -> Result<()> {
    let has_result = |toolchain: &Toolchain| {
        let version =
            toolchain.get_compiler(finding.program.lang).map(|compiler| &compiler.version);
        finding
            .results
            .iter()
            .any(|result| result.toolchain == toolchain.name() && Some(&result.version) == version)
    };
    let run_toolchain = |toolchain: &Toolchain| {
        recheck::run_on_all_toolchains(slice::from_ref(toolchain), finding).or_else(|error| {
            let is_broken = matches!(error.downcast_ref(), Some(toolchain::Error::Environment(_)));
            if !is_broken || toolchain.name() == finding.origin.toolchain {
                return Err(error);
            }
            console::print_warning(format_args!(
                "{} is omitted from the results table: {error}",
                toolchain.name()
            ));
            Ok(Vec::new())
        })
    };
    let untested = toolchains.filter(|toolchain| !has_result(toolchain)).collect_vec();
    for result in untested.into_par_iter().map(run_toolchain).collect::<Result<Vec<_>>>()?.concat()
    {
        finding.record_result(result);
    }
    Ok(())
}

/// Runs two separate builds of `reproducer`, on every GPU in turn, and then a new canary.
fn confirm_failure(
    toolchain: &Toolchain,
    reproducer: &Reproducer,
) -> Result<(Confirmation, FailureSample)> {
    let Reproducer { case, predicate, .. } = reproducer;
    let gpu_count = toolchain.gpu_count() as u32;
    let measure_build = || {
        predicate.measure_rate(case, get_run_count(case).max(MIN_CONFIRMATION_RUNS).max(gpu_count))
    };
    // A race needs all cores.
    let (first, second) = match case.program.is_threaded() {
        true => (measure_build(), measure_build()),
        false => rayon::join(measure_build, measure_build),
    };
    let (mut combined, second) = (first?, second?);
    toolchain.check_health(case.program.lang, &predicate.variant)?;
    let reliabilities = [&combined, &second].map(|sample| summarize_sample(sample).reproducibility);
    combined.run_count += second.run_count;
    combined.failures.extend(second.failures);
    let mut confirmation = summarize_sample(&combined);
    if reliabilities.contains(&Reproducibility::Confirmed)
        && reliabilities.contains(&Reproducibility::NotReproduced)
    {
        confirmation.reproducibility = Reproducibility::EnvironmentDependent;
    }
    confirmation.environments.push("a rebuild in another directory".into());
    confirmation.environments.extend((gpu_count > 1).then(|| format!("{gpu_count} GPUs in turn")));
    Ok((confirmation, combined))
}

/// Derives from the results of `finding` whether another compiler family confirms its reproducer.
fn cross_check_families(finding: &Finding) -> CrossCheck {
    let evaluations = (finding.iter_results())
        .filter(|result| matches!(result.status, DefectStatus::Incorrect | DefectStatus::Correct))
        .map(|result| (result.family.as_str(), result.status == DefectStatus::Incorrect))
        .collect_vec();
    let is_confirmed =
        evaluations.iter().any(|(family, fails)| !fails && *family != finding.origin.family);
    match finding.symptom.check.and_then(|check_id| check_unanimous_failure(check_id, evaluations))
    {
        Some(reason) => CrossCheck::Suspect(reason),
        None if is_confirmed => CrossCheck::OtherFamily,
        None => CrossCheck::SingleFamily,
    }
}

/// Returns the id, specification section and summary of `rule` as a `RuleReference`.
fn cite_rule(rule: Rule) -> RuleReference {
    RuleReference {
        id: rule.id().to_string(),
        section: rule.section().to_string(),
        summary: rule.summary().to_string(),
    }
}
