//! The conditions under which a program triggers a defect.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::diagnose::DivergenceKey;
use crate::exec::signature::Signature;
use crate::ir::{Feature, Features};
use crate::reduce::is_specific_trigger;

/// What a program needs in order to trigger a defect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    /// A program has every feature of one of these sets. Campaigns steer away from them.
    pub alternatives: Vec<Features>,
    /// The features that distinguish this defect from others with the same cause.
    #[serde(rename = "cause")]
    pub discriminating_features: Features,
    /// The generalized signatures under which the defect has appeared. A race has several.
    #[serde(rename = "kinds", default)]
    pub signatures: Vec<Signature>,
    /// The divergences under which it has appeared, that of the reproducer first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub divergences: Vec<DivergencePattern>,
    /// Whether programs in other languages than the reproducer's have triggered it.
    #[serde(rename = "in_both_languages", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_language_independent: bool,
    /// Further conditions, as noun phrases: "13108 elements or more".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
}

/// What the divergence of every failure of a defect has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DivergencePattern {
    /// The kind, phase and layer, with the properties that no failing substitution removes.
    #[serde(flatten)]
    pub key: DivergenceKey,
    /// The message, if the program aborts inside the runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abort_message: Option<Signature>,
    /// The discriminating features of the program.
    pub features: Features,
}

impl DivergencePattern {
    /// Whether every failure that matches `other` matches this pattern too.
    fn generalizes(&self, other: &DivergencePattern) -> bool {
        self.key.generalizes(&other.key)
            && self.abort_message == other.abort_message
            && self.features.is_subset(other.features)
    }
}

impl Trigger {
    /// Whether `features` include all features of an alternative.
    pub fn matches_features(&self, features: Features) -> bool {
        self.alternatives.iter().any(|required| required.is_subset(features))
    }

    /// Like [`Trigger::matches_features`], but only for alternatives that few programs match.
    pub fn matches_specifically(&self, features: Features) -> bool {
        (self.alternatives.iter())
            .any(|required| is_specific_trigger(*required) && required.is_subset(features))
    }

    /// Widens this trigger by `other`, that of another reproducer of the same defect.
    pub fn merge_from(&mut self, other: Trigger) {
        self.is_language_independent |= other.is_language_independent;
        let shared_features = self.discriminating_features & other.discriminating_features;
        if !shared_features.is_empty() {
            self.discriminating_features = shared_features;
        }
        for required in other.alternatives {
            if !self.matches_features(required) {
                self.alternatives.retain(|narrower| !required.is_subset(*narrower));
                self.alternatives.push(required);
            }
        }
        self.signatures = self.signatures.drain(..).chain(other.signatures).unique().collect();
        for pattern in other.divergences {
            if !self.divergences.iter().any(|own| own.generalizes(&pattern)) {
                self.divergences.push(pattern);
            }
        }
    }

    /// Describes what every program that triggers the defect has, as noun phrases. The checks that
    /// only detect it are omitted.
    pub fn list_phrases(&self) -> Vec<String> {
        let shared = self.alternatives.iter().copied().reduce(|left, right| left & right);
        let features = shared.unwrap_or_default() - Feature::PresenceCheck - Feature::ReachCheck;
        let descriptions = features.iter().map(|feature| feature.get_description().to_owned());
        descriptions.chain(self.conditions.iter().cloned()).collect()
    }
}
