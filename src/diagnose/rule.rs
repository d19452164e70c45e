//! The rule of the specification that a divergence violates.

use super::divergence::{DivergenceKey, DivergenceKind};
use super::property::Property;
use crate::model::{Phase, ProbeKind, Rule};

/// Returns the OpenMP rule that a divergence violates, from the kind, phase and properties of `key`
/// and the element type `probe_kind`. Defaults to the general rule of the phase.
pub fn select_rule(key: &DivergenceKey, probe_kind: ProbeKind) -> Rule {
    use DivergenceKind as Kind;
    let is_pointer = matches!(probe_kind, ProbeKind::Pointer { .. });
    let is_descriptor = matches!(probe_kind, ProbeKind::Pointer { is_array_descriptor: true, .. });
    let candidates: &[(Property, Rule)] = match (key.kind, key.phase) {
        (Kind::MissingAttach, _) => return Rule::AttachCondition,
        (Kind::WrongAttach, _) => return Rule::AttachEffect,
        (Kind::UnexpectedCopyToHost | Kind::UnexpectedCopyToDevice, _) if is_pointer => {
            return Rule::AttachedSurvivesCopies;
        }
        (Kind::MissingCopyToDevice, _) if is_descriptor => return Rule::FPointerMapsTarget,
        (Kind::EarlyRelease, _) => return Rule::RefcountOncePerConstruct,
        (_, Phase::Update) => &[
            (Property::NonContiguous, Rule::UpdateStrides),
            (Property::Iterator, Rule::UpdateStrides),
        ],
        (_, Phase::Kernel) => &[
            (Property::DeviceAddress, Rule::UseDeviceAddr),
            (Property::Pointee, Rule::AttachEffect),
            (Property::PartlyPresent, Rule::ImplicitPresentPart),
            (Property::IndirectVariable, Rule::BasePointerFirstprivate),
        ],
        (Kind::MissingRelease, _) => &[(Property::Delete, Rule::DeleteNoCopy)],
        (Kind::MissingCopyToDevice | Kind::MissingCopyToHost, _) => &[
            (Property::Always, Rule::AlwaysModifier),
            (Property::RepeatedItem, Rule::ClauseOrderIrrelevant),
            (Property::Mapper, Rule::MapperDecay),
        ],
        (Kind::UnexpectedCopyToDevice | Kind::UnexpectedCopyToHost, _) => &[
            (Property::Delete, Rule::DeleteNoCopy),
            (Property::AlreadyPresent, Rule::RefcountPerBlock),
            (Property::Mapper, Rule::MapperDecay),
        ],
        _ => &[
            (Property::DeclareTarget, Rule::LinkOrdinaryCount),
            (Property::PartlyPresent, Rule::ImplicitPresentPart),
            (Property::NestedMapper, Rule::MapperNesting),
            (Property::MapperOnMember, Rule::PredefinedMapper),
            (Property::MapperOnArray, Rule::MapperArray),
            (Property::Mapper, Rule::MapperExpansion),
            (Property::Iterator, Rule::MapIterator),
            (Property::AllocatableComponent, Rule::FAllocatableComponent),
            (Property::Implicit, Rule::ImplicitOrder),
        ],
    };
    let default_rule = match key.phase {
        Phase::Entry | Phase::Kernel => Rule::MapEntry,
        Phase::Exit => Rule::MapExit,
        Phase::Update => Rule::UpdateAlgorithm,
    };
    let specific = candidates.iter().find(|(property, _)| key.properties.contains(*property));
    specific.map_or(default_rule, |(_, rule)| *rule)
}
