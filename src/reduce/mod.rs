//! Program edits and their uses: the minimizer, added checks, substitutions for controls, and
//! trigger inference.
//!
//! Nothing here runs a compiler. The caller evaluates the candidates, all of which are legal.

mod check_selector;
mod cost;
mod edit;
mod leak_check;
mod minimize;
mod strengthen;
mod substitution;
#[cfg(test)]
mod tests;
mod trigger_inference;

pub use crate::ir::feature_class::is_specific_trigger;
pub use check_selector::CheckSelector;
pub use cost::{Cost, compute_cost};
pub use edit::{EditKind, TargetConstruct};
pub use leak_check::{insert_presence_checks, replace_presence_with_remap};
pub use minimize::Minimizer;
pub use strengthen::{add_all_checks, list_strengthened_cases};
pub use substitution::{Substitution, list_substitutions};
pub use trigger_inference::{
    FeatureObservations, compute_discriminating_features, iter_length_thresholds,
};

/// The result of testing one candidate for the failure that is being reduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PredicateResult {
    /// The candidate reproduces the failure.
    Fails,
    /// The candidate runs correctly.
    Passes,
    /// The candidate has a different failure, or cannot be run.
    Inconclusive,
    /// The candidate was not run, because one of lower cost in the same round reproduces the
    /// failure.
    Skipped,
}
