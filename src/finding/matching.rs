//! Every decision on whether two failures are the same defect.
//!
//! A wrong merge hides a defect, and a duplicate costs only one reduction, so each condition here
//! can only keep failures apart.

use enumset::{enum_set, enum_set_union};

use super::{DefectStatus, DivergencePattern, Finding, Resolution, VariantResult};
use crate::diagnose::{Divergence, DivergenceKey, DivergenceKind, Layer, Properties, Property};
use crate::exec::cause::Cause;
use crate::exec::result::RunResult;
use crate::exec::signature::Signature;
use crate::ir::{Features, Lang};
use crate::model::{Phase, TestCase};
use crate::reduce::compute_discriminating_features;
use crate::toolchain::{Outcome, Variant};

/// The properties that ordinary reduction edits add and remove without changing the defect.
const INCIDENTAL_PROPERTIES: Properties = enum_set_union!(
    Property::AlreadyPresent,
    Property::Pointee,
    Property::IndirectVariable,
    Property::ScalarVariable,
    Property::Implicit,
    Property::SeveralSubscripts,
    Property::Offset,
    Property::Section,
    Property::MemberOfPointee,
    Property::Member,
    CONSTRUCT_PROPERTIES
);

/// The kinds of construct.
const CONSTRUCT_PROPERTIES: Properties =
    enum_set!(Property::Target | Property::TargetData | Property::UnstructuredData);

/// The properties that do not show in the map list of an item, and the kind of construct.
const SOURCE_PROPERTIES: Properties = enum_set_union!(
    Property::IndirectVariable,
    Property::ScalarVariable,
    Property::Implicit,
    Property::Parameter,
    CONSTRUCT_PROPERTIES
);

/// Whether a reduction candidate whose divergence has the properties `candidate` can still be the
/// defect that was observed with `original`: it has gained none that another defect may require.
pub fn is_valid_reduction(original: Properties, candidate: Properties) -> bool {
    (candidate - INCIDENTAL_PROPERTIES).is_subset(original)
}

/// Returns the properties of `reproducer` that its defect needs. `substitutions` are the properties
/// of its single edits that still fail. `candidates` are those of all failing programs during
/// reduction; these may have had a second defect, so they rule out only incidental properties.
/// Few programs can use another construct, so the construct counts only if `has_construct_control`:
/// the reproducer passes with another.
pub fn infer_necessary_properties(
    reproducer: Properties,
    substitutions: impl IntoIterator<Item = Properties>,
    candidates: impl IntoIterator<Item = Properties>,
    has_construct_control: bool,
) -> Properties {
    let candidates = candidates.into_iter().map(|properties| properties | !INCIDENTAL_PROPERTIES);
    substitutions.into_iter().chain(candidates).fold(
        if has_construct_control { reproducer } else { reproducer - CONSTRUCT_PROPERTIES },
        |necessary, other| necessary & other,
    )
}

/// What matching knows about a failure.
#[derive(Clone, Copy, Debug)]
pub struct FailureFacts<'a> {
    /// The compiler family.
    pub family: &'a str,
    /// The program's language.
    pub lang: Lang,
    /// The flags and memory mode.
    pub variant: &'a Variant,
    /// The program's features.
    pub features: Features,
    /// The signature of the earliest symptom.
    pub signature: &'a Signature,
    /// The divergence behind it.
    pub divergence: Option<&'a Divergence>,
}

/// Returns the most specific of `findings` that matches the failure or, if that is marked as a
/// duplicate of another of them, its original.
pub fn find_matching_finding<'a>(
    findings: impl Iterator<Item = &'a Finding> + Clone,
    failure: &FailureFacts,
) -> Option<&'a Finding> {
    let matches =
        findings.clone().filter_map(|finding| Some((finding, finding.score_match(failure)?)));
    matches
        .min_by_key(|(finding, score)| (std::cmp::Reverse(*score), !finding.is_defect()))
        .map(|(finding, _)| resolve_duplicate(finding, findings))
}

/// Returns the one of `findings` that `finding` is marked as a duplicate of, or else `finding`.
pub fn resolve_duplicate<'a>(
    finding: &'a Finding,
    findings: impl IntoIterator<Item = &'a Finding>,
) -> &'a Finding {
    let Some(Resolution::DuplicateOf(id)) = &finding.annotations.resolution else { return finding };
    findings.into_iter().find(|original| original.id == *id).unwrap_or(finding)
}

/// Returns `divergence` for the opposite direction of copy, if it is an error in the map list that
/// can omit either: a lost `always` modifier, or a lost item of `target update`.
fn reverse_copy_direction(divergence: &Divergence) -> Option<Divergence> {
    let key = divergence.key;
    let kind = match key.kind {
        DivergenceKind::MissingCopyToDevice => DivergenceKind::MissingCopyToHost,
        DivergenceKind::MissingCopyToHost => DivergenceKind::MissingCopyToDevice,
        _ => return None,
    };
    let needs_always = key.properties.is_superset(Property::Always | Property::AlreadyPresent);
    let phase = match key.phase {
        Phase::Update => Phase::Update,
        Phase::Entry if needs_always => Phase::Exit,
        Phase::Exit if needs_always => Phase::Entry,
        _ => return None,
    };
    (key.layer == Layer::Compiler)
        .then(|| Divergence { key: DivergenceKey { kind, phase, ..key }, ..divergence.clone() })
}

/// Whether a program with `features` has all of the `discriminating` features.
fn has_discriminating_features(features: Features, discriminating: Features) -> bool {
    discriminating.is_subset(features | compute_discriminating_features(&[features]))
}

impl DivergencePattern {
    /// Whether the pattern has neither a discriminating property nor a feature, and so fits most
    /// failures of its cause.
    fn is_generic(&self) -> bool {
        self.key.properties.is_subset(INCIDENTAL_PROPERTIES)
            && self.features.is_empty()
            && self.abort_message.is_none()
    }

    /// Whether this pattern covers `divergence`, and the abort message and features of `failure`.
    fn matches_failure(&self, failure: &FailureFacts, divergence: &Divergence) -> bool {
        let Cause::Divergence { abort_message, .. } =
            Cause::new(failure.signature, Some(divergence))
        else {
            return false;
        };
        // The runtime sees only map lists, whatever source code they come from. Program features
        // count only if no property is discriminating.
        let (ignored_properties, features) = match self.key.layer {
            Layer::Runtime
                if self.key.properties.is_subset(INCIDENTAL_PROPERTIES | SOURCE_PROPERTIES) =>
            {
                (SOURCE_PROPERTIES, self.features)
            }
            Layer::Runtime => (SOURCE_PROPERTIES, Features::empty()),
            Layer::Compiler | Layer::Unknown => (Properties::empty(), self.features),
        };
        DivergenceKey { properties: self.key.properties - ignored_properties, ..self.key }
            .generalizes(&divergence.key)
            && self.abort_message == abort_message
            && has_discriminating_features(failure.features, features)
    }
}

impl Finding {
    /// Whether programs in `lang` can trigger this defect. All languages share the runtime.
    pub fn applies_to_language(&self, lang: Lang) -> bool {
        self.program.lang == lang
            || self.trigger.is_language_independent
            || self
                .divergence
                .as_ref()
                .is_some_and(|divergence| divergence.key.layer == Layer::Runtime)
    }

    /// Returns the number of conditions of this finding if `failure` meets them all. Where both have
    /// a divergence, that decides; otherwise, and also for a generic pattern, the signature and the
    /// program's features do.
    fn score_match(&self, failure: &FailureFacts) -> Option<usize> {
        let trigger = &self.trigger;
        if self.origin.family != failure.family
            || !self.applies_to_language(failure.lang)
            || !self.is_possible_in(failure.variant)
        {
            return None;
        }
        // `KernelFailure` says only that the kernel could not be observed.
        let divergence = failure
            .divergence
            .filter(|divergence| divergence.key.kind != DivergenceKind::KernelFailure);
        let has_signature = trigger.signatures.contains(&failure.signature.generalize());
        if let Some(divergence) = divergence.filter(|_| !trigger.divergences.is_empty()) {
            let has_trigger = has_signature && trigger.matches_features(failure.features);
            let patterns = trigger.divergences.iter().filter(|pattern| {
                pattern.matches_failure(failure, divergence)
                    && (has_trigger || !pattern.is_generic())
            });
            return patterns
                .map(|pattern| 1 + pattern.key.properties.len() + pattern.features.len())
                .max();
        }
        // A crash location or a diagnostic identifies more than a run-time symptom does.
        let has_features = trigger.matches_features(failure.features)
            || self.fails_to_build()
                && !trigger.discriminating_features.is_empty()
                && has_discriminating_features(failure.features, trigger.discriminating_features);
        (has_features && has_signature).then(|| trigger.discriminating_features.len())
    }

    /// Returns the score with which this finding matches the reproducer of `other`.
    fn score_reproducer(&self, other: &Finding) -> Option<usize> {
        let facts = FailureFacts {
            family: &other.origin.family,
            lang: other.program.lang,
            variant: &other.origin.variant,
            features: TestCase::new(other.program.clone()).ok()?.analysis.features,
            signature: &other.symptom.signature,
            divergence: other.divergence.as_ref(),
        };
        self.score_match(&facts).or_else(|| {
            let reversed = reverse_copy_direction(facts.divergence?)?;
            self.score_match(&FailureFacts { divergence: Some(&reversed), ..facts })
        })
    }

    /// Whether both findings have divergences with one [`Cause`], apart from a direction of copy
    /// that [`reverse_copy_direction`] ignores. Different defects can have the same cause.
    pub fn has_same_cause(&self, other: &Finding) -> bool {
        let (Some(own), Some(divergence)) = (&self.divergence, &other.divergence) else {
            return false;
        };
        let own_cause = Cause::new(&self.symptom.signature, Some(own));
        let reversed = reverse_copy_direction(divergence);
        self.applies_to_language(other.program.lang)
            && [divergence].into_iter().chain(&reversed).any(|divergence| {
                Cause::new(&other.symptom.signature, Some(divergence)) == own_cause
            })
    }

    /// Returns a score, higher for a closer match, if `other` is the same defect as this finding:
    /// this one matches its reproducer, or is matched by it and needs nothing that it lacks; no
    /// toolchain has only one of them; and no kind of change fixes only one of them.
    pub fn score_duplicate(&self, other: &Finding) -> Option<usize> {
        if self.origin.family != other.origin.family
            || self.fails_to_build() != other.fails_to_build()
        {
            return None;
        }
        let are_separated = |left: &Finding, right: &Finding| {
            left.passes_where_other_fails(right)
                || left.has_comparable_controls(right) && left.survives_control_of(right)
        };
        if self.program.compute_hash() == other.program.compute_hash()
            && self.symptom.signature == other.symptom.signature
        {
            return Some(usize::MAX);
        }
        let score = match (self.score_reproducer(other), other.score_reproducer(self)) {
            (None, None) => return None,
            (None, Some(_)) if !self.has_conditions_in(other) => return None,
            (forward, backward) => forward.unwrap_or(0) + backward.unwrap_or(0),
        };
        (!are_separated(self, other) && !are_separated(other, self)).then_some(score)
    }

    /// Whether the reproducer of `other` has the discriminating properties and features of this
    /// finding. If it fails without them, it is not this defect, however general its own trigger is.
    fn has_conditions_in(&self, other: &Finding) -> bool {
        let properties = self
            .trigger
            .divergences
            .first()
            .map_or(Properties::empty(), |pattern| pattern.key.properties);
        let other_properties = other
            .divergence
            .as_ref()
            .map_or(Properties::empty(), |divergence| divergence.key.properties);
        (properties - INCIDENTAL_PROPERTIES).is_subset(other_properties)
            && TestCase::new(other.program.clone()).is_ok_and(|case| {
                has_discriminating_features(
                    case.analysis.features,
                    self.trigger.discriminating_features,
                )
            })
    }

    /// Whether a toolchain of this compiler family passes this reproducer with every variant, and
    /// fails that of `other`.
    fn passes_where_other_fails(&self, other: &Finding) -> bool {
        let (own_failing, other_failing) =
            (self.list_failing_toolchains(), other.list_failing_toolchains());
        self.iter_results()
            .filter(|result| {
                result.status == DefectStatus::Correct && result.family == self.origin.family
            })
            .map(|result| result.toolchain.as_str())
            .any(|name| other_failing.contains(&name) && !own_failing.contains(&name))
    }

    /// Whether the controls of the two findings can tell their defects apart. An edit means something
    /// else in another language, and a runtime that diverges under the same conditions does so
    /// whichever edits of the source expose or hide that.
    fn has_comparable_controls(&self, other: &Finding) -> bool {
        let get_runtime_conditions = |finding: &Finding| {
            let key = finding.trigger.divergences.first()?.key;
            let properties = key.properties - INCIDENTAL_PROPERTIES;
            (key.layer == Layer::Runtime && !properties.is_empty()).then_some(properties)
        };
        let conditions = get_runtime_conditions(self);
        self.program.lang == other.program.lang
            && (conditions.is_none() || conditions != get_runtime_conditions(other))
    }

    /// Whether some kind of change that makes `other` pass was applied to this reproducer, and
    /// never made it pass, whichever variable or type it was applied to.
    fn survives_control_of(&self, other: &Finding) -> bool {
        let (ineffective, effective) = (self.list_ineffective_kinds(), self.list_control_kinds());
        (other.list_control_kinds().iter())
            .any(|kind| ineffective.contains(kind) && !effective.contains(kind))
    }

    /// Whether `result`, a run of this reproducer in the configuration `run`, is this defect. A race
    /// has several symptoms, and each kind of device reports an invalid access differently.
    pub fn is_reproduced_by(&self, run: &VariantResult, result: &RunResult) -> bool {
        let origin = &self.origin;
        let is_same_crash_on_other_device = [result.outcome, origin.outcome] == [Outcome::Crash; 2]
            && run.device != origin.device
            && run.version == origin.version;
        result.symptoms.iter().any(|symptom| symptom.signature == self.symptom.signature)
            || run.family == origin.family
                && (is_same_crash_on_other_device || self.is_race() && result.could_be_any_race())
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::finding::load_built_in;

    fn get_original_id(finding: &Finding) -> &str {
        match &finding.annotations.resolution {
            Some(Resolution::DuplicateOf(id)) => id,
            _ => &finding.id,
        }
    }

    #[test]
    fn shipped_findings_are_merged_only_with_their_marked_duplicates() {
        let findings = load_built_in();
        let merged = (findings.iter().array_combinations())
            .flat_map(|[left, right]| [[left, right], [right, left]])
            .filter(|[left, right]| left.score_duplicate(right).is_some())
            .collect_vec();
        let wrongly_merged = (merged.iter())
            .filter(|[left, right]| get_original_id(left) != get_original_id(right))
            .map(|[left, right]| format!("{} {}", left.id, right.id));
        assert_eq!(wrongly_merged.collect_vec(), [""; 0]);
        let has_match =
            |id: &&str| merged.iter().flatten().any(|finding| finding.id.ends_with(*id));
        assert!(["aa1f2419", "aae62acb", "c9c5ae32", "32a92f9a", "24f401a6"].iter().all(has_match));
    }

    #[test]
    fn a_failure_without_the_conditions_of_a_finding_does_not_join_it() {
        let findings = load_built_in();
        let find = |hash| findings.iter().find(|finding| finding.id.ends_with(hash)).unwrap();
        // The first needs an iterator. The second has its cause and no iterator.
        let (specific, mut general) = (find("ab19eccf"), find("47c248bc").clone());
        general.controls.clear();
        general.ineffective_kinds.clear();
        general.ineffective_changes.clear();
        general.trigger = specific.trigger.clone();
        general.trigger.divergences.truncate(1);
        general.trigger.divergences[0].key.properties = Property::Pointee.into();
        general.trigger.divergences[0].features = Features::empty();
        general.trigger.alternatives = vec![Features::empty()];
        general.trigger.signatures = vec![specific.symptom.signature.generalize()];
        assert!(general.score_reproducer(specific).is_some());
        assert_eq!(specific.score_duplicate(&general), None);
    }
}
