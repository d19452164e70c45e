//! The kinds of edits. Findings store these, so their serialized names must not change.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};
use strum::{Display, EnumString};

use crate::ir::{ArgumentPassing, KernelForm, MapType, Modifier, Step, Storage};

/// What an edit does, independent of the object, member or struct that it is applied to.
///
/// Every variant but [`EditKind::Reduction`] is a substitution: it expresses the same computation
/// with other constructs, and is reported as a control if the result passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum EditKind {
    /// Replaces a procedure call by the procedure's body.
    InlineCall,
    /// Runs the branches of a host parallel region one after another, with no region.
    RemoveParallelRegion,
    /// Replaces `target enter data` and `target exit data` by `target data`.
    EnterExitToDataRegion,
    /// Replaces `target data` by `target enter data` and `target exit data`.
    DataRegionToEnterExit,
    /// Replaces an empty `target data` region by an empty `target` region.
    DataRegionToKernel,
    /// Moves the clauses of `target data` to the `target` regions in it.
    MoveMapsToKernels,
    /// Maps the list items of `target` beforehand, with `target enter data` and `target exit data`.
    WrapKernelInEnterExit,
    /// Replaces a standalone directive by one directive for each list item.
    SplitDirective {
        /// The directive that is split.
        construct: TargetConstruct,
    },
    /// Replaces `map(delete:)` by as many `map(release:)` as the reference count.
    DeleteToReleases,
    /// Replaces a non-contiguous `target update` by contiguous ones.
    SplitNonContiguousUpdate,
    /// Changes how a procedure declares its dummy arguments.
    ChangeArgumentPassing {
        /// The new form.
        to: ArgumentPassing,
    },
    /// Lowers `num_threads`.
    LimitThreads {
        /// The previous count of the first region that exceeds `to`.
        from: u32,
        /// The new maximum.
        to: u32,
    },
    /// Replaces `task` by `section` in host parallel regions.
    TasksToSections,
    /// Replaces `section` by `task` in host parallel regions.
    SectionsToTasks,
    /// Removes every `nowait` clause.
    RemoveNowait,
    /// Removes every `depend` clause.
    RemoveDepend,
    /// Removes every `if` clause whose condition is true.
    RemoveTrueIf,
    /// Changes how the loops of every `target` region are parallelized.
    ChangeKernelForm {
        /// The new form.
        to: KernelForm,
    },
    /// Removes every `defaultmap` clause.
    RemoveDefaultmap,
    /// Replaces `firstprivate` by `map(to:)`.
    FirstprivateToMap,
    /// Removes `is_device_ptr` and `has_device_addr`.
    RemoveDeviceAddresses,
    /// Removes from `target` the `map` clauses of the variables that its body uses.
    MapImplicitly,
    /// Adds a `map` clause for each variable that `target` maps implicitly.
    MapExplicitly,
    /// Replaces an array section by the whole array.
    SectionToArray,
    /// Replaces a whole array by a section of its full length.
    ArrayToSection,
    /// Replaces a member, as a list item, by its struct.
    MemberToStruct,
    /// Adds the base variable of a pointee to each directive that lists the pointee.
    MapBaseWithPointee,
    /// Replaces a struct, as a list item, by its members.
    StructToMembers,
    /// Changes the map type of one clause.
    ChangeMapType {
        /// The previous map type.
        from: MapType,
        /// The new map type.
        to: MapType,
        /// The construct that has the clause.
        construct: TargetConstruct,
    },
    /// Removes a map-type modifier from every clause.
    RemoveModifier {
        /// The modifier that is removed.
        #[serde(with = "As::<DisplayFromStr>")]
        modifier: Modifier,
    },
    /// Reverses the clause order of every construct.
    ReverseClauses,
    /// Merges the clauses of a construct that have the same list item.
    MergeClauses,
    /// Writes the bounds of every array section as literals.
    MakeBoundsLiteral,
    /// Replaces each `iterator` modifier by an array section.
    IteratorToSection,
    /// Replaces each `iterator` modifier by one list item for each iteration.
    UnrollIterator,
    /// Replaces every mapper by the list items that it maps.
    InlineMappers,
    /// Replaces every mapper by the whole struct and the pointees that it maps.
    InlineMappersAsWholeStructs,
    /// Adds a default mapper that lists each member of a struct.
    AddMapper,
    /// Makes a mapper list the members instead of its variable.
    MapperVariableToMembers,
    /// Makes a mapper list its variable instead of the members.
    MapperMembersToVariable,
    /// Reverses the clause order of a mapper.
    ReverseMapperClauses,
    /// Sets every map type in a mapper to `tofrom`.
    MapperToTofrom,
    /// Turns a named mapper into the default mapper.
    NamedToDefaultMapper,
    /// Turns a default mapper into a named mapper.
    DefaultToNamedMapper,
    /// Moves the list items of a mapper into the mappers that invoke it.
    InlineNestedMapper,
    /// Turns a scalar or struct into an array of one element.
    WrapInArray,
    /// Changes every element type from the default integer to double precision.
    IntegersToDoubles,
    /// Changes every element type to the default integer.
    ElementsToIntegers,
    /// Changes the storage class of an object.
    ChangeStorage {
        /// The new storage class.
        to: Storage,
    },
    /// Removes Fortran's `TARGET` attribute from an object.
    RemoveTargetAttribute,
    /// Replaces a pointer member by a member of the pointee's type.
    EmbedPointee,
    /// Replaces an allocatable component by one of fixed size.
    EmbedAllocatable,
    /// Turns an allocatable component into a pointer component.
    AllocatableToPointer,
    /// Turns a pointer component into an allocatable component.
    PointerToAllocatable,
    /// Allocates a null pointer or an unallocated component.
    AllocateNull,
    /// Replaces an array of one element by the element.
    UnwrapArray,
    /// Gives a Fortran array the lower bound 1.
    RemoveLowerBound,
    /// Replaces Fortran type extension by a component of the parent type.
    RemoveTypeExtension,
    /// Reverses the declaration order of a struct's members.
    ReverseMembers,
    /// Removes a Fortran module that declares no type.
    RemoveEmptyModule,
    /// Declares the Fortran types in the procedure that uses them.
    MoveTypesOutOfModule,
    /// Declares the Fortran types in a module.
    MoveTypesIntoModule,
    /// Shortens an array dimension by one element.
    ShortenArray {
        /// The new length.
        to: u32,
    },
    /// Subtracts the lowest subscript of an array dimension from all its subscripts.
    ShiftSubscriptsToStart,
    /// An edit that only makes the program smaller. It is never reported.
    #[serde(untagged)]
    Reduction(ReductionKind),
}

/// The edits that only make a program smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum ReductionKind {
    RemoveObject,
    RemoveMember,
    HoistMember,
    InlineStruct,
    RemoveStep,
    RemoveEnterExitPair,
    UnwrapRegion,
    RemoveBranch,
    RemoveRepetition,
    RemoveNonMapClauses,
    NarrowHostAccess,
    RemoveDeallocation,
    RemoveOperation,
    SerializeKernel,
    RemoveDefaultmapClause,
    OperationToWrite,
    NarrowOperation,
    RemoveMapper,
    RemoveMapperClause,
    MapperClauseToTofrom,
    RemoveListItem,
    RemoveClause,
    RemoveClauseModifiers,
    RemoveDimension,
    ElementToInteger,
    ResizeDimension,
    CompressIndices,
    SelectAllElements,
    SetSectionStart { to: u32 },
    SetSectionStride { to: u32 },
    SetSectionLength { to: u32 },
}

/// An OpenMP construct that has map or motion clauses. It is displayed in OpenMP syntax.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "kebab-case")]
pub enum TargetConstruct {
    /// `target`
    #[strum(serialize = "target")]
    Target,
    /// `target data`
    #[strum(serialize = "target data")]
    TargetData,
    /// `target enter data`
    #[strum(serialize = "target enter data")]
    TargetEnterData,
    /// `target exit data`
    #[strum(serialize = "target exit data")]
    TargetExitData,
    /// `target update`
    #[strum(serialize = "target update")]
    TargetUpdate,
}

impl TargetConstruct {
    /// Returns the construct of `step`, which must have a directive.
    pub(super) fn from_step(step: &Step) -> TargetConstruct {
        match step {
            Step::Enter(_) => TargetConstruct::TargetEnterData,
            Step::Exit(_) => TargetConstruct::TargetExitData,
            Step::Update(_) => TargetConstruct::TargetUpdate,
            Step::Data(_) => TargetConstruct::TargetData,
            _ => TargetConstruct::Target,
        }
    }
}

impl EditKind {
    /// Whether the edit moves list items to another kind of device construct.
    pub fn changes_construct(self) -> bool {
        use EditKind::*;
        matches!(
            self,
            EnterExitToDataRegion
                | DataRegionToEnterExit
                | DataRegionToKernel
                | MoveMapsToKernels
                | WrapKernelInEnterExit
        )
    }
}
