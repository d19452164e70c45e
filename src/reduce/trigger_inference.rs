//! Inference of the features that a defect requires, from programs that fail and pass.
//!
//! A trigger is a list of *alternatives*: a program matches if it has every feature of one of them.

use super::PredicateResult;
use super::edit::{MAX_SMALL_LENGTH, list_dimensions};
use crate::ir::feature_class::{
    COMMON_FEATURES, HARNESS_FEATURES, INTERCHANGEABLE_FEATURES, NON_DISCRIMINATING_FEATURES,
    PARALLEL_LOOP_FEATURES,
};
use crate::ir::{Feature, Features, Program};

/// The feature sets of a reproducer and of related programs that failed or passed.
#[derive(Clone, Debug)]
pub struct FeatureObservations {
    /// The features of every failing program, including those that `failing` does not list.
    failing_intersection: Features,
    /// The reproducer comes first.
    failing: Vec<Features>,
    passing: Vec<Features>,
}

impl FeatureObservations {
    /// Starts with the features of the `reproducer`. `failing_intersection` holds the features that
    /// every program that failed during reduction had.
    pub(super) fn new(reproducer: Features, failing_intersection: Features) -> FeatureObservations {
        FeatureObservations {
            failing_intersection: failing_intersection & reproducer,
            failing: vec![reproducer],
            passing: Vec::new(),
        }
    }

    /// Records that a program with `features` gave `result`. A program that passes must be one edit
    /// away from the reproducer. Ignores an `Inconclusive` or `Skipped` result.
    pub fn record_result(&mut self, features: Features, result: PredicateResult) {
        match result {
            PredicateResult::Fails => {
                self.failing_intersection &= features;
                self.failing.push(features);
            }
            PredicateResult::Passes => self.passing.push(features),
            PredicateResult::Inconclusive | PredicateResult::Skipped => {}
        }
    }

    /// Infers feature sets such that each failing program has all of one set, and no passing
    /// program does, as far as features distinguish it from the failing ones.
    pub fn infer_alternatives(&self) -> Vec<Features> {
        let mut inferred: Vec<Features> = Vec::new();
        for &failing in &self.failing {
            if !inferred.iter().any(|required| required.is_subset(failing)) {
                let required = self.infer_required_features(failing);
                inferred.retain(|other| !required.is_subset(*other));
                inferred.push(required);
            }
        }
        inferred
    }

    /// Infers the alternative for one program with the features `failing`. Starts from those that all
    /// failing programs share, without `COMMON_FEATURES` unless only `HARNESS_FEATURES` would remain,
    /// and greedily adds features of `failing` that exclude passing programs.
    fn infer_required_features(&self, failing: Features) -> Features {
        let mut required = self.failing_intersection;
        // If only harness features would remain, the trigger would match nearly every program.
        if !required.is_subset(COMMON_FEATURES | HARNESS_FEATURES) {
            required -= COMMON_FEATURES;
        }
        loop {
            let false_positives = self.passing.iter().filter(|other| required.is_subset(**other));
            let score_feature = |feature: Feature| {
                let excluded_count =
                    false_positives.clone().filter(|other| !other.contains(feature)).count();
                let failing_count =
                    self.failing.iter().filter(|other| other.contains(feature)).count();
                let is_interchangeable = INTERCHANGEABLE_FEATURES.contains(feature);
                let score = (failing_count, excluded_count, is_interchangeable, feature);
                (excluded_count > 0).then_some(score)
            };
            match (failing - required).iter().filter_map(score_feature).max() {
                Some((.., feature)) => required |= feature,
                None => return required,
            }
        }
    }
}

/// Whether an edit that changes a program's features from `before` to `after` adds one that another
/// defect may require. The minimizer rejects such edits so that it stays on the same defect.
pub(super) fn adds_discriminating_feature(before: Features, after: Features) -> bool {
    // Inlining the struct of an array adds these two, and changes no address.
    let allowed = NON_DISCRIMINATING_FEATURES | Feature::PointerArray | Feature::MultiDimensional;
    !(after - before).is_subset(allowed)
}

/// Returns the features that distinguish a defect with the trigger `alternatives` from other
/// defects. [`Feature::ParallelKernel`] stands for either form of parallel loop.
pub fn compute_discriminating_features(alternatives: &[Features]) -> Features {
    let mut features = intersect_alternatives(alternatives) - NON_DISCRIMINATING_FEATURES;
    if alternatives.iter().all(|required| !required.is_disjoint(PARALLEL_LOOP_FEATURES)) {
        features |= Feature::ParallelKernel;
    }
    features
}

/// Returns the features that all `alternatives` have; empty if there are no alternatives.
fn intersect_alternatives(alternatives: &[Features]) -> Features {
    alternatives.iter().copied().reduce(|left, right| left & right).unwrap_or_default()
}

/// Iterates over the array lengths in `reproducer` above [`MAX_SMALL_LENGTH`]. After a complete
/// reduction, each is the minimum length that fails.
pub fn iter_length_thresholds(reproducer: &Program) -> impl Iterator<Item = u32> {
    let lengths = list_dimensions(reproducer).into_iter().map(|(_, length)| length);
    lengths.filter(|&length| length > MAX_SMALL_LENGTH)
}
