//! The steps from one failure to its finding, on a real toolchain.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::build_finding::{complete_finding, draft_finding, record_results};
use super::controls::list_optimization_levels;
use super::predicate::{Method, Platform};
use super::reduction::{ProgressCallback, Reduction, reduce_failure};
use super::reproduction::{Reproducer, reproduce_failure};
use super::stock::strengthen_reproducer;
use super::substitutions::{EvaluatedSubstitution, evaluate_substitutions};
use crate::exec::repeat::{MAX_RUN_COUNT, stop_at_failure};
use crate::exec::run::Runner;
use crate::exec::signature::Signature;
use crate::finding::matching::resolve_duplicate;
use crate::finding::{Finding, Reproducibility, VariantResult};
use crate::ir::Program;
use crate::model::TestCase;
use crate::toolchain::{Outcome, Toolchain, Variant};

/// The toolchain that a failure is reduced on, and all that its reproducer is run on.
#[derive(Clone, Copy)]
pub(super) struct Pipeline<'a> {
    pub toolchain: &'a Toolchain,
    pub all_toolchains: &'a [Toolchain],
}

/// A reduced failure that has not been compared with other findings.
pub(super) struct Draft<'a> {
    pub finding: Finding,
    reduction: Reduction<'a>,
    substitutions: Vec<EvaluatedSubstitution>,
}

impl<'a> Pipeline<'a> {
    /// Returns the pipeline for the one of `toolchains` that has `name`.
    pub fn new(toolchains: &'a [Toolchain], name: &str) -> Result<Pipeline<'a>> {
        let toolchain = toolchains.iter().find(|toolchain| toolchain.name() == name);
        let toolchain =
            toolchain.with_context(|| format!("the toolchain {name} is not available"))?;
        Ok(Pipeline { toolchain, all_toolchains: toolchains })
    }

    /// Runs `program` standalone. Returns `None` if it is not legal, or does not fail with
    /// `signature` or, without one, in any way.
    pub fn reproduce_program(
        self,
        program: &Program,
        variant: &Variant,
        signature: Option<&Signature>,
    ) -> Result<Option<Reproducer<'a>>> {
        let Ok(case) = TestCase::new(program.clone()) else { return Ok(None) };
        let (toolchain, default) = (self.toolchain, self.toolchain.get_default_variant());
        let lowest_level = list_optimization_levels(toolchain, program.lang).into_iter().next();
        let platform = Platform {
            runner: toolchain,
            batch_size: (!toolchain.breaks_canary(program.lang, variant))
                .then(|| toolchain.get_batch_size(program.lang)),
            simplest_variant: Variant { flags: lowest_level.unwrap_or(default.flags), ..default },
            has_expensive_crashes: toolchain.gpu_count() > 0,
        };
        Ok(reproduce_failure(&platform, variant, &case, signature)?)
    }

    /// Reduces `initial` and infers its trigger. Returns `None` if the failure stops reproducing,
    /// or needs mapsmith's instrumentation.
    pub fn reduce_to_draft(
        self,
        initial: &Reproducer<'a>,
        on_progress: ProgressCallback,
    ) -> Result<Option<Draft<'a>>> {
        let Some(reduction) = reduce_failure(initial, on_progress)? else { return Ok(None) };
        if self.depends_on_instrumentation(&reduction.reproducer)? {
            return Ok(None);
        }
        let substitutions = evaluate_substitutions(&reduction.reproducer, &reduction.method)?;
        let divergence = reduction.find_divergence()?;
        let mut trigger = reduction.infer_trigger(divergence.as_ref(), &substitutions);
        trigger.signatures.push(initial.predicate.signature.clone());
        let finding = draft_finding(
            self.toolchain,
            &reduction.reproducer,
            trigger,
            &substitutions,
            reduction.reproducer.result.as_ref(),
        )?;
        Ok(finding.map(|finding| {
            let finding = Finding { divergence, ..finding };
            Draft { finding, reduction, substitutions }
        }))
    }

    /// Whether `reproducer` fails only because of mapsmith's alignment checks, without failing one of
    /// them. No ordinary build has that failure.
    fn depends_on_instrumentation(self, reproducer: &Reproducer) -> Result<bool> {
        let Reproducer { case, predicate, .. } = reproducer;
        let variant = self.toolchain.disable_alignment_checks(&predicate.variant);
        let Some(variant) = variant.filter(|_| !predicate.signature.is_misaligned_access()) else {
            return Ok(false);
        };
        let max_runs = if reproducer.is_deterministic() { 3 } else { MAX_RUN_COUNT };
        let result = self.toolchain.screen_standalone_until(
            &variant,
            case,
            &mut stop_at_failure(max_runs),
        )?;
        Ok(result.outcome == Outcome::Pass)
    }

    /// Returns the one of `findings` that is the same defect as `draft`, with its result on this
    /// toolchain. A marked duplicate stands for its original, if that fails here too.
    pub fn find_duplicate(
        self,
        draft: &mut Finding,
        findings: &[Finding],
    ) -> Result<Option<Finding>> {
        let candidates = (findings.iter())
            .filter(|finding| {
                finding.confirmation.reproducibility != Reproducibility::NotReproduced
            })
            .filter_map(|finding| Some((finding.score_duplicate(draft)?, finding)))
            .sorted_by_key(|(score, _)| Reverse(*score));
        for (_, candidate) in candidates {
            // Results on other versions of the compiler may separate the two.
            let family = self.toolchain.family();
            record_results(
                draft,
                self.all_toolchains.iter().filter(|toolchain| toolchain.family() == family),
            )?;
            let Some(finding) = self.check_presence(candidate)? else { continue };
            if finding.score_duplicate(draft).is_some() {
                let original = resolve_duplicate(&finding, findings);
                let original =
                    if original.id == finding.id { None } else { self.check_presence(original)? };
                return Ok(original.or(Some(finding)));
            }
        }
        Ok(None)
    }

    /// Returns `finding` with its result on this toolchain, if its reproducer fails there.
    fn check_presence(self, finding: &Finding) -> Result<Option<Finding>> {
        let mut finding = finding.clone();
        if TestCase::new(finding.program.clone()).is_ok()
            && finding.origin.toolchain != self.toolchain.name()
        {
            record_results(&mut finding, [self.toolchain].into_iter())?;
        }
        Ok(finding.list_failing_toolchains().contains(&self.toolchain.name()).then_some(finding))
    }

    /// Confirms `draft` and turns it into a complete finding, with more checks in its reproducer if
    /// it needs them. Returns `None` if the failure stops reproducing.
    pub fn complete_draft(self, draft: Draft<'a>) -> Result<Option<Finding>> {
        let Draft { finding: original, reduction, substitutions } = draft;
        let Reduction { reproducer, method, .. } = &reduction;
        let cause = if let Method::Traced(target) = method { Some(&target.cause) } else { None };
        if let Some(strengthened) = strengthen_reproducer(self.toolchain, reproducer, cause)? {
            let substitutions = evaluate_substitutions(&strengthened, method)?;
            if let Some(finding) = self.build_finding(&strengthened, &substitutions, &original)? {
                return Ok(Some(finding));
            }
        }
        self.build_finding(reproducer, &substitutions, &original)
    }

    /// Confirms `reproducer`, and builds a complete finding with the trigger of `original`. Returns
    /// `None` if the failure stops reproducing.
    fn build_finding(
        self,
        reproducer: &Reproducer,
        substitutions: &[EvaluatedSubstitution],
        original: &Finding,
    ) -> Result<Option<Finding>> {
        let trigger = original.trigger.clone();
        let Some(mut finding) =
            draft_finding(self.toolchain, reproducer, trigger, substitutions, None)?
        else {
            return Ok(None);
        };
        complete_finding(
            &mut finding,
            self.toolchain,
            self.all_toolchains,
            reproducer,
            substitutions,
        )?;
        Ok(Some(finding))
    }

    /// Returns the built-in finding `original` with controls, commands and logs from this
    /// toolchain, on which it fails with `variant`. Its reproducer, title and history are kept. It
    /// is unchanged if it originates from this toolchain and version, or does not reproduce.
    pub fn localize_finding(self, original: Finding, variant: &Variant) -> Result<Finding> {
        let version =
            self.toolchain.get_compiler(original.program.lang).map(|compiler| &compiler.version);
        if original.origin.toolchain == self.toolchain.name()
            && Some(&original.origin.version) == version
        {
            return Ok(original);
        }
        let Some(reproducer) = self.reproduce_program(&original.program, variant, None)? else {
            return Ok(original);
        };
        let method = reproducer
            .find_fast_predicate(false, true)?
            .unwrap_or(reproducer.predicate.clone())
            .method;
        let substitutions = evaluate_substitutions(&reproducer, &method)?;
        let Some(mut finding) = self.build_finding(&reproducer, &substitutions, &original)? else {
            return Ok(original);
        };
        finding.inherit_results(&original, |_| true);
        let Finding { id, title, occurrences, annotations, .. } = original;
        Ok(Finding { id, title, occurrences, annotations, ..finding })
    }
}

impl Finding {
    /// Copies the results of `earlier` that `is_still_valid` accepts, for the toolchain versions on
    /// which this finding has none.
    pub(super) fn inherit_results(
        &mut self,
        earlier: &Finding,
        is_still_valid: impl Fn(&VariantResult) -> bool,
    ) {
        let is_superseded = |old: &VariantResult| {
            self.iter_results()
                .any(|new| (&new.toolchain, &new.version) == (&old.toolchain, &old.version))
        };
        let inherited = earlier
            .iter_results()
            .filter(|old| is_still_valid(old) && !is_superseded(old))
            .cloned()
            .collect_vec();
        self.results.splice(..0, inherited);
    }
}
