//! Evaluates the substitutions of a reproducer, and infers its trigger from them.

use std::collections::HashMap;

use itertools::Itertools;

use super::predicate::{DivergenceTarget, Method, Predicate};
use super::reduction::{LEAK_SIGNATURE, Reduction};
use super::reproduction::Reproducer;
use crate::diagnose::{Divergence, DivergenceKey};
use crate::exec::cause::Cause;
use crate::finding::matching::infer_necessary_properties;
use crate::finding::{DivergencePattern, Trigger};
use crate::ir::{Features, Program};
use crate::reduce::{self, PredicateResult, Substitution};
use crate::toolchain::Result;

/// A substitution, and whether it reproduces the failure.
pub(super) type EvaluatedSubstitution = (Substitution, PredicateResult);

/// Evaluates every substitution of `reproducer` with `method`.
pub(super) fn evaluate_substitutions(
    reproducer: &Reproducer,
    method: &Method,
) -> Result<Vec<EvaluatedSubstitution>> {
    let Reproducer { case, predicate, .. } = reproducer;
    let predicate = predicate.with_method(match method {
        Method::Traced(target) => {
            Method::Traced(DivergenceTarget { original_properties: None, ..target.clone() })
        }
        method => method.clone(),
    });
    let substitutions = reduce::list_substitutions(case, &predicate.check_selector);
    let cases = substitutions.iter().map(|substitution| &substitution.candidate).collect_vec();
    let results = predicate.evaluate_all(&cases)?;
    Ok(substitutions.into_iter().zip(results).collect())
}

impl Reduction<'_> {
    /// Returns the divergence that the reduction preserved or, if it was not traced, that of a traced
    /// run of its result. A race has no stable divergence.
    pub fn find_divergence(&self) -> Result<Option<Divergence>> {
        let predicate = &self.reproducer.predicate;
        Ok(match &self.method {
            Method::Traced(target) => {
                target.observed.lock().get(&self.minimizer.best().program.compute_hash()).cloned()
            }
            _ if predicate.is_race => None,
            _ => self.reproducer.run_traced(&predicate.variant)?.divergence,
        })
    }

    /// Infers what a program needs in order to trigger the defect.
    pub fn infer_trigger(
        &self,
        divergence: Option<&Divergence>,
        substitutions: &[EvaluatedSubstitution],
    ) -> Trigger {
        let Predicate { signature, is_race, .. } = &self.reproducer.predicate;
        let mut observations = self.minimizer.collect_observations();
        for (substitution, result) in substitutions {
            observations.record_result(substitution.candidate.analysis.features, *result);
        }
        let mut alternatives = observations.infer_alternatives();
        if *signature == LEAK_SIGNATURE {
            let remapping =
                alternatives.iter().copied().map(reduce::replace_presence_with_remap).collect_vec();
            alternatives = alternatives.into_iter().chain(remapping).unique().collect();
        }
        let discriminating_features = reduce::compute_discriminating_features(&alternatives);
        // The length at which a race became too rare to observe is not a threshold.
        let thresholds =
            reduce::iter_length_thresholds(&self.reproducer.case.program).filter(|_| !is_race);
        Trigger {
            alternatives,
            discriminating_features,
            signatures: vec![signature.clone()],
            divergences: divergence
                .map(|divergence| {
                    self.infer_pattern(divergence, substitutions, discriminating_features)
                })
                .into_iter()
                .collect(),
            is_language_independent: false,
            conditions: thresholds.map(|length| format!("{length} elements or more")).collect(),
        }
    }

    /// Builds the pattern of `divergence` and `features`, keeping only the necessary properties.
    fn infer_pattern(
        &self,
        divergence: &Divergence,
        substitutions: &[EvaluatedSubstitution],
        features: Features,
    ) -> DivergencePattern {
        let key = divergence.key;
        let (cause, observed) = match &self.method {
            Method::Traced(target) => (target.cause.clone(), target.observed.lock().clone()),
            _ => {
                (Cause::new(&self.reproducer.predicate.signature, Some(divergence)), HashMap::new())
            }
        };
        let abort_message = match cause {
            Cause::Divergence { abort_message, .. } => abort_message,
            Cause::Symptom(_) => None,
        };
        let get_properties =
            |program: &Program| Some(observed.get(&program.compute_hash())?.key.properties);
        let properties = infer_necessary_properties(
            key.properties,
            substitutions
                .iter()
                .filter_map(|(substitution, _)| get_properties(&substitution.candidate.program)),
            observed.values().map(|divergence| divergence.key.properties),
            substitutions.iter().any(|(substitution, result)| {
                *result == PredicateResult::Passes && substitution.kind.changes_construct()
            }),
        );
        DivergencePattern { key: DivergenceKey { properties, ..key }, abort_message, features }
    }
}
