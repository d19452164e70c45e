//! Program features: the unit of generation constraints, compiler capabilities and bug triggers.

use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString, VariantNames};

/// A set of features.
pub type Features = EnumSet<Feature>;

/// A construct or behavior that a program can have.
///
/// The doc comment of each variant is user-visible: it is the noun phrase in finding titles,
/// reports and the manual. Variant names are stored in findings and accepted on the command line,
/// and their order breaks ties, so neither may change.
#[derive(
    EnumSetType,
    Debug,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    EnumMessage,
    VariantNames,
)]
#[enumset(serialize_repr = "list")]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Feature {
    /// a struct or derived type
    Struct,
    /// a struct as a member of another
    EmbeddedStruct,
    /// a fixed-size array of structs as a member
    EmbeddedArray,
    /// a fixed-size array of scalars as a member
    ArrayMember,
    /// a pointer member that points to one element
    PointerToOne,
    /// a pointer member that points to an array
    PointerToMany,
    /// an allocatable scalar component
    AllocatableScalar,
    /// an allocatable array component
    AllocatableArray,
    /// an allocatable component mapped with its parent
    ComponentCopy,
    /// an array of pointers
    PointerArray,
    /// a null pointer or unallocated component
    NullLink,
    /// an extended derived type
    TypeExtension,
    /// an array of structs
    ArrayOfStructs,
    /// an array of rank two or more
    MultiDimensional,
    /// a non-default lower bound
    LowerBound,
    /// a large array
    LargeArray,
    /// character elements
    Character,
    /// complex elements
    Complex,
    /// a local variable
    StackObject,
    /// a variable in static storage
    StaticObject,
    /// a heap or allocatable variable
    HeapObject,
    /// a Fortran pointer variable
    PointerObject,
    /// a declare target variable
    DeclareTargetEnter,
    /// a declare target link variable
    DeclareTargetLink,
    /// the TARGET attribute
    TargetAttribute,
    /// a user-defined mapper
    Mapper,
    /// a named mapper
    NamedMapper,
    /// a mapper that invokes another mapper
    NestedMapper,
    /// a struct without a mapper whose member has one
    MapperlessLevel,
    /// a mapper that maps members but not the whole struct
    PartialMapper,
    /// a mapper applied to an array
    MapperOnArray,
    /// a mapper that maps the target of a pointer or allocatable
    MapperPointee,
    /// a mapper that maps a member of a pointee (v.p->x)
    MapperLinkedMember,
    /// a mapper that maps the whole struct (map(v))
    BareMapper,
    /// a map type other than tofrom inside a mapper
    MapperMapType,
    /// target update through a mapper
    MapperUpdate,
    /// a mapper invoked by a data-mapping directive
    MapperOnData,
    /// map(tofrom) on target enter data or exit data
    StandaloneTofrom,
    /// map(to)
    MapTo,
    /// map(from)
    MapFrom,
    /// map(tofrom)
    MapTofrom,
    /// map(alloc)
    MapAlloc,
    /// map(release)
    MapRelease,
    /// map(delete)
    MapDelete,
    /// the always modifier
    Always,
    /// the close modifier
    Close,
    /// the present modifier
    Present,
    /// an array section
    Section,
    /// an array section that starts after the first element
    SectionOffset,
    /// an array section with an omitted bound
    OpenBound,
    /// a struct and its member or pointee mapped on one construct
    StructWithMember,
    /// a struct and its own member mapped on one construct (map(s, s.x))
    ContainedMember,
    /// several parts of one variable in one target update
    SeveralMotionItems,
    /// several parts of one variable mapped on one construct
    SeveralParts,
    /// an array element or a part of one as a list item
    ElementItem,
    /// a member of a pointee as a list item (s.p->x)
    LinkedMember,
    /// a struct member as a list item (s.x)
    MemberItem,
    /// a struct member in target update (to(s.x))
    MemberUpdate,
    /// a section length read from a member
    MemberBound,
    /// a section length read from a variable
    RuntimeBound,
    /// the same list item in several map clauses
    RepeatedItem,
    /// an iterator in a map clause
    MapIterator,
    /// an iterator in target update
    UpdateIterator,
    /// a non-contiguous array section in target update
    StridedUpdate,
    /// an implicit map
    ImplicitMap,
    /// defaultmap
    Defaultmap,
    /// defaultmap(present)
    DefaultmapPresent,
    /// firstprivate on target
    Firstprivate,
    /// a scalar that is firstprivate by default
    PrivateScalar,
    /// an if clause
    IfClause,
    /// use_device_ptr with is_device_ptr
    DevicePointer,
    /// use_device_addr with has_device_addr
    DeviceAddress,
    /// a target region
    Kernel,
    /// a target data region
    DataRegion,
    /// target enter data and exit data
    EnterExit,
    /// target update
    Update,
    /// a parallel loop in a target region
    ParallelKernel,
    /// a teams loop in a target region
    TeamsKernel,
    /// a procedure called in a target region
    DeviceFunction,
    /// directives inside a procedure
    Procedure,
    /// an assumed-shape dummy argument
    AssumedShape,
    /// an explicit-shape dummy argument
    ExplicitShape,
    /// an optional dummy argument
    OptionalDummy,
    /// types and mappers from a module
    Module,
    /// storage that is reallocated between mappings
    Reallocate,
    /// a device construct inside a host parallel region
    ParallelRegion,
    /// host threads that offload concurrently
    HostThreads,
    /// a target construct inside a task
    HostTask,
    /// nowait
    Nowait,
    /// depend
    Depend,
    /// nowait or depend on target enter data, exit data or update
    DeferredData,
    /// a taskgroup
    Taskgroup,
    /// disjoint sections of one array mapped concurrently
    DisjointSections,
    /// a reference count above one
    CountAboveOne,
    /// storage that is unmapped and mapped again
    Remap,
    /// pointer attachment
    Attach,
    /// a pointer and its pointee mapped by different constructs
    LateAttach,
    /// a pointee mapped without its pointer
    LonePointee,
    /// a pointer that points before the mapped section of its array
    PointerBeforeSection,
    /// an implicit map of a partially mapped variable
    PartlyPresent,
    /// omp_target_is_present
    PresenceCheck,
    /// omp_get_mapped_ptr
    ReachCheck,
}

impl Feature {
    /// Returns the user-visible noun phrase for the feature, which is its doc comment.
    pub fn get_description(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}
