//! Classes of features, by how well they distinguish one defect from another.

use enumset::{enum_set, enum_set_union};

use super::feature::{Feature::*, Features};

/// The map types other than `delete`, which has defects of its own.
pub const MAP_TYPE_FEATURES: Features =
    enum_set!(MapTo | MapFrom | MapTofrom | MapAlloc | MapRelease);

/// The forms of a parallel loop in a `target` region.
pub const PARALLEL_LOOP_FEATURES: Features = enum_set!(ParallelKernel | TeamsKernel);

const STORAGE_FEATURES: Features =
    enum_set!(StackObject | StaticObject | HeapObject | PointerObject);

/// The ways in which a struct holds the data of a member.
const MEMBER_KIND_FEATURES: Features = enum_set!(
    EmbeddedStruct
        | EmbeddedArray
        | ArrayMember
        | PointerToOne
        | PointerToMany
        | AllocatableScalar
        | AllocatableArray
);

const CONSTRUCT_FEATURES: Features = enum_set!(Kernel | DataRegion | EnterExit);

/// Nearly every program has these or an equivalent, so a trigger includes one only if a program
/// without it passes.
pub const COMMON_FEATURES: Features =
    enum_set_union!(MAP_TYPE_FEATURES, CONSTRUCT_FEATURES, StackObject);

/// A substitution can replace each of these by another, so a defect may need any one of several.
pub const INTERCHANGEABLE_FEATURES: Features = enum_set_union!(
    MAP_TYPE_FEATURES,
    STORAGE_FEATURES,
    MEMBER_KIND_FEATURES,
    PARALLEL_LOOP_FEATURES,
    CONSTRUCT_FEATURES
);

/// The features that a test needs in order to observe a defect, whatever its cause.
pub const HARNESS_FEATURES: Features =
    enum_set_union!(CONSTRUCT_FEATURES, Struct, BareMapper, PresenceCheck, ReachCheck, Remap);

/// These describe where or how a defect was observed, and do not distinguish it from others.
pub const NON_DISCRIMINATING_FEATURES: Features = enum_set_union!(
    INTERCHANGEABLE_FEATURES,
    HARNESS_FEATURES,
    TargetAttribute,
    Module,
    Section,
    MemberItem,
    MemberUpdate,
    ComponentCopy,
    ElementItem,
    Update,
    CountAboveOne,
    Attach,
    PointerBeforeSection,
    ImplicitMap
);

/// In each pair, any feature of the first set implies all features of the second.
const IMPLICATIONS: [(Features, Features); 15] = [
    (
        enum_set!(
            NamedMapper
                | NestedMapper
                | MapperlessLevel
                | PartialMapper
                | MapperOnArray
                | MapperPointee
                | MapperUpdate
                | MapperMapType
                | MapperLinkedMember
                | MapperOnData
        ),
        enum_set!(Mapper),
    ),
    (enum_set!(NestedMapper | MapperlessLevel), enum_set!(EmbeddedStruct)),
    (enum_set!(MapperLinkedMember), enum_set!(MapperPointee)),
    (enum_set!(MapperOnArray | EmbeddedArray), enum_set!(ArrayOfStructs)),
    (enum_set!(MapperPointee | LateAttach), enum_set!(Attach | Section)),
    (
        enum_set!(SectionOffset | OpenBound | RuntimeBound | MemberBound | StridedUpdate),
        enum_set!(Section),
    ),
    (
        enum_set!(StridedUpdate | UpdateIterator | MapperUpdate | SeveralMotionItems),
        enum_set!(Update),
    ),
    (enum_set!(StructWithMember | SeveralMotionItems), enum_set!(MemberItem)),
    (enum_set!(ContainedMember), enum_set!(StructWithMember)),
    (enum_set!(MemberUpdate), enum_set!(MemberItem | Update)),
    (enum_set!(DisjointSections), enum_set!(Section | SectionOffset)),
    (enum_set!(HostThreads | HostTask), enum_set!(ParallelRegion)),
    (enum_set!(LinkedMember | ElementItem | SeveralParts | LonePointee), enum_set!(MemberItem)),
    (enum_set!(DefaultmapPresent), enum_set!(Defaultmap)),
    (enum_set!(Defaultmap), enum_set!(ImplicitMap)),
];

/// Returns `features` without those that another of them implies, as a named mapper implies a
/// mapper.
pub fn remove_implied_features(features: Features) -> Features {
    let applicable = IMPLICATIONS.iter().filter(|(premises, _)| !features.is_disjoint(*premises));
    applicable.fold(features, |remaining, (_, implied)| remaining - *implied)
}

/// Returns true if `required` has a discriminating feature, or three that are neither common nor
/// harness features. A campaign can skip such programs and lose little coverage.
pub fn is_specific_trigger(required: Features) -> bool {
    !(required - NON_DISCRIMINATING_FEATURES).is_empty()
        || (required - COMMON_FEATURES - HARNESS_FEATURES).len() >= 3
}
