//! The rules of OpenMP 5.2 that the model implements, and the ambiguities that it rejects.

use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumProperty, IntoStaticStr};

/// A set of rules.
pub type Rules = EnumSet<Rule>;

/// A rule of the specification. Its name and its position are stored in findings and coverage, and
/// its doc comment is the summary that reports print. A rule that can reject a program has a `fix`.
#[derive(
    EnumSetType,
    Debug,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    EnumProperty,
    IntoStaticStr,
)]
#[enumset(serialize_repr = "list")]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    /// Writing one copy of a location leaves the other copy undefined.
    #[strum(props(section = "1.4.2"))]
    #[strum(props(
        fix = "copy the latest value before this read, with `target update`, `always` or a map type that copies it"
    ))]
    WritePoisonsOtherCopy,
    /// New device storage has no value until it is written or copied into.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "write the storage or map it with `to` before it is read or copied back"))]
    FreshStorageUndefined,
    /// A kernel may access only storage that is mapped and reached through attached pointers.
    #[strum(props(section = "1.4.2"))]
    #[strum(props(fix = "map the accessed elements, and each pointer that leads to them"))]
    UnmappedAccess,
    /// A variable that a kernel uses and no clause lists gets an implicit attribute.
    #[strum(props(section = "5.8.1"))]
    ImplicitOrder,
    /// A scalar that is not a pointer, allocatable or target is implicitly firstprivate even when it is present.
    #[strum(props(section = "5.8.1"))]
    PresentScalarStillFirstprivate,
    /// An implicit map of a partly present item maps only the present part.
    #[strum(props(section = "5.8.3"))]
    ImplicitPresentPart,
    /// An implicit map of an absent item maps only the listed parts and their base pointers.
    #[strum(props(section = "5.8.3"))]
    ImplicitExplicitPart,
    /// A defaultmap clause sets the implicit attribute of one category of variables.
    #[strum(props(section = "5.8.7"))]
    #[strum(props(
        fix = "list the variable in a clause, and give at most one `defaultmap` for each category that the language has"
    ))]
    Defaultmap,
    /// Each construct accepts only some map types.
    #[strum(props(section = "13.5-13.8"))]
    #[strum(props(
        fix = "give at least one clause; use `release` and `delete` only on `exit`, no `from` on `enter`, no `to` or `alloc` on `exit`, and only `to`, `from` and `present` on `update`"
    ))]
    MapTypesAllowed,
    /// Items with one containing structure form one storage block; a pointee is a separate block.
    #[strum(props(section = "5.8.3"))]
    StorageBlocks,
    /// A storage block has one reference count, and data is copied only when that count is 1.
    #[strum(props(section = "5.8.3"))]
    RefcountPerBlock,
    /// A construct changes a block's reference count once, however many of its items are in the block.
    #[strum(props(section = "5.8.3"))]
    RefcountOncePerConstruct,
    /// An item that is listed twice gets the transfers of both clauses, in either order.
    #[strum(props(section = "5.8.3"))]
    ClauseOrderIrrelevant,
    /// Map entry creates absent blocks, increments reference counts and copies newly mapped to and tofrom items to the device.
    #[strum(props(section = "5.8.3"))]
    MapEntry,
    /// Map exit copies from and tofrom items to the host at reference count 1, decrements counts and removes blocks at 0.
    #[strum(props(section = "5.8.3"))]
    MapExit,
    /// Only the items of the construct that releases the last reference are copied back.
    #[strum(props(section = "5.8.3"))]
    LastExitDecides,
    /// delete sets the reference count to 0, release decrements it, and neither copies.
    #[strum(props(section = "5.8.3"))]
    DeleteNoCopy,
    /// always forces an item's transfers at any reference count.
    #[strum(props(section = "5.8.3"))]
    AlwaysModifier,
    /// close is a placement hint and changes no result.
    #[strum(props(section = "5.8.3"))]
    CloseModifier,
    /// An item with the present modifier must be present already.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "remove `present`, or map the item earlier and use no false `if` clause"))]
    PresentModifier,
    /// An iterator yields one item per value, each with its own base pointer.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "use an array section, or iterate over pointers and list their pointees"))]
    MapIterator,
    /// Items of one construct may overlap only if they are identical or one is the other's containing structure.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "remove one of the clauses, or make the items identical or disjoint"))]
    NoOverlapInConstruct,
    /// An item that is listed twice must use the same mapper.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "give both clauses the same `mapper` modifier"))]
    SameItemSameMapper,
    /// A mapped array section must be contiguous.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "remove the stride, and select the inner dimensions in full"))]
    MapContiguous,
    /// Items of one construct in the same array must name the same elements, unless all are present.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "list one section that covers both items, or map the array earlier"))]
    OneSectionPerArray,
    /// A list item must be entirely present or entirely absent.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "list only the part that is already mapped, or extend the earlier map"))]
    NoPartialPresence,
    /// Once a member is present, no further member of that structure can be mapped.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "add this member to the construct that first maps the structure"))]
    NoLateSibling,
    /// A named mapper must be declared for the item's type.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(
        fix = "remove the `mapper` modifier, or declare that mapper for the type of the item"
    ))]
    MappableItem,
    /// Storage must be unmapped before it is freed or leaves scope.
    #[strum(props(section = "7.9 of 6.0"))]
    #[strum(props(
        fix = "add one `exit` step for each `enter` step, or an `exit` step with `delete`"
    ))]
    UnmapBeforeLifetimeEnds,
    /// Mapping a C pointer copies its bits and not its pointee.
    #[strum(props(section = "1.2.6"))]
    PointerMapIsShallow,
    /// A base pointer with a device copy is attached when it or its pointee is newly mapped.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(
        fix = "list the pointee on the construct that maps the pointer, or map the pointer first"
    ))]
    AttachCondition,
    /// An attached device pointer reaches the pointee's device copy, with unchanged subscripts.
    #[strum(props(section = "5.8.3"))]
    AttachEffect,
    /// No transfer changes either copy of an attached pointer.
    #[strum(props(section = "5.9"))]
    AttachedSurvivesCopies,
    /// A pointer whose pointee was unmapped dangles until a new pointee is mapped through it.
    #[strum(props(section = "1.2.6"))]
    #[strum(props(fix = "map the pointee again before this access"))]
    NoDetach,
    /// A host pointer must not change while its pointee is mapped.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "unmap the pointee before reallocating it"))]
    AttachedHostFrozen,
    /// On target, a C pointer that is an item's base pointer reaches the device copy.
    #[strum(props(section = "5.1.1, 13.8"))]
    BasePointerFirstprivate,
    /// A C pointer that a kernel uses is translated if it points into mapped storage or its extended range.
    #[strum(props(section = "5.8.6"))]
    PointerLookup,
    /// Mapping an allocatable maps its data; an unallocated one appears unallocated.
    #[strum(props(section = "5.8.3, 13.8"))]
    FAllocatable,
    /// The host must not reallocate a variable while it is mapped.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "unmap the variable before reallocating it"))]
    FHostAllocationFrozen,
    /// Listing an associated Fortran pointer maps and attaches its target.
    #[strum(props(section = "5.8.3"))]
    FPointerMapsTarget,
    /// The predefined mapper deep-copies allocatable components.
    #[strum(props(section = "5.8.2"))]
    FAllocatableComponent,
    /// A pointer component that no clause lists has undefined association on the device.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(
        fix = "list the pointer component with `to` or `tofrom`, or do not access it or copy it back"
    ))]
    FPointerComponent,
    /// A kernel must not reference a whole array of which only a section is mapped.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(fix = "map the whole variable, or use a kernel `shape` other than `function`"))]
    FNoWholeArrayReference,
    /// A declare target enter variable is always present; only always and update copy it.
    #[strum(props(section = "5.8.4"))]
    EnterInfiniteCount,
    /// A declare target link variable is initially absent and has an ordinary reference count.
    #[strum(props(section = "5.8.5"))]
    LinkOrdinaryCount,
    /// A structure with no user mapper is mapped member by member, so that its members' mappers apply.
    #[strum(props(section = "5.8.2"))]
    PredefinedMapper,
    /// An item is mapped by the named mapper, or else by its type's default mapper.
    #[strum(props(section = "5.8.3"))]
    MapperSelection,
    /// An item is replaced by its mapper's clauses; members that they omit are not mapped.
    #[strum(props(section = "5.8.8"))]
    MapperExpansion,
    /// Items that a mapper generates invoke mappers in turn, except for the mapper's variable itself.
    #[strum(props(section = "5.8.8"))]
    MapperNesting,
    /// A map type inside a mapper keeps only the transfers that the invoking clause also specifies.
    #[strum(props(section = "5.8.8"))]
    MapperDecay,
    /// An array of a type with a mapper is mapped without transfer, then element by element.
    #[strum(props(section = "5.8.3"))]
    MapperArray,
    /// Elements of an array with no user mapper are mapped member by member (derived in 5.2, stated in 6.0).
    #[strum(props(section = "5.8.2"))]
    MapperArrayElements,
    /// A mapper must list its variable or a member, may list only storage reached from that variable, and has no release, delete or mapper modifier.
    #[strum(props(section = "5.8.8"))]
    #[strum(props(
        fix = "declare the struct, list `v` or a member of `v`, and remove other variables, `release`, `delete`, `mapper` modifiers and `variable` lengths"
    ))]
    MapperRestrictions,
    /// A mapper must not map another instance of its own type.
    #[strum(props(section = "5.8.8"))]
    #[strum(props(fix = "give the member a struct type that is declared earlier"))]
    MapperNoRecursion,
    /// target update copies present items, through their mappers, and changes no reference count or attachment.
    #[strum(props(section = "5.9"))]
    UpdateAlgorithm,
    /// target update may have strides and iterators, and does not modify skipped elements.
    #[strum(props(section = "5.9"))]
    UpdateStrides,
    /// target update must have at least one item, and must not name any storage twice.
    #[strum(props(section = "3.2.1, 13.9"))]
    #[strum(props(fix = "list each element in exactly one clause"))]
    UpdateUniqueItems,
    /// An array section must be within the bounds of its array, and only subscripts may follow it.
    #[strum(props(section = "3.2.5"))]
    #[strum(props(
        fix = "keep the last element within the array, and use an index or iterator before a member or dereference"
    ))]
    SectionSyntax,
    /// With a false if clause the host is the target device.
    #[strum(props(section = "13.5-13.9"))]
    IfFalse,
    /// A kernel that lists part of a variable must not reference another part, even as a base pointer.
    #[strum(props(section = "13.8"))]
    #[strum(props(fix = "also list the accessed part or the base pointer on this kernel"))]
    TargetListUsedMembers,
    /// A variable must not be both mapped and private on one construct.
    #[strum(props(section = "13.8"))]
    #[strum(props(
        fix = "list the variable in only one of `clauses`, `firstprivate`, `device_pointers` and `device_addresses`"
    ))]
    TargetNoMapAndPrivate,
    /// use_device_ptr yields the device address of a present pointee, for is_device_ptr.
    #[strum(props(section = "5.4.8"))]
    #[strum(props(
        fix = "use a C pointer to fully mapped scalars, on a kernel without `if`, `nowait` or `depend`"
    ))]
    UseDevicePtr,
    /// use_device_addr names the device copy of a present item, for has_device_addr.
    #[strum(props(section = "5.4.10"))]
    #[strum(props(
        fix = "use a fully mapped local variable of scalars that is not a pointer, on a kernel without `if`, `nowait` or `depend`"
    ))]
    UseDeviceAddr,
    /// omp_target_is_present is true exactly when the location has a device copy.
    #[strum(props(section = "18.8.3"))]
    #[strum(props(fix = "query one scalar element or one C pointer"))]
    IsPresent,
    /// omp_get_mapped_ptr returns the device pointer of a present location, which in GCC and LLVM is its device address.
    #[strum(props(section = "18.8.11"))]
    #[strum(props(
        fix = "`reach` one element that stays mapped after the kernel, with no task or thread running"
    ))]
    GetMappedPtr,
    /// A construct with nowait is a deferred task, and must be waited for.
    #[strum(props(section = "13.8"))]
    #[strum(props(
        fix = "add a `taskwait` before the procedure or program ends, and use no `nowait` or `depend` on a `data` step"
    ))]
    TargetTask,
    /// Dependences, taskwait and taskgroup order sibling tasks.
    #[strum(props(section = "15.4, 15.5, 15.9.5"))]
    DependOrdersSiblings,
    /// Each block's entry or exit is atomic, copies included.
    #[strum(props(section = "5.8.3"))]
    MapAtomicPerBlock,
    /// Unordered accesses and transfers to one location race if either writes.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(
        fix = "order the accesses with `depend` or `taskwait`, or make them disjoint; in a `teams` kernel, give each operation a section of a different member or variable"
    ))]
    TransferRaces,
    /// A program must be legal, with the same result, in every order of its unordered constructs.
    #[strum(props(section = "5.8.3"))]
    #[strum(props(
        fix = "map the variable in an enclosing `data` step, or wait for the running tasks and threads first"
    ))]
    AllInterleavings,
}

impl Rule {
    /// The stable id, such as `mapper-decay`.
    pub fn id(self) -> &'static str {
        self.into()
    }

    /// The section of OpenMP 5.2, such as `5.8.8`.
    pub fn section(self) -> &'static str {
        self.get_str("section").unwrap_or_default()
    }

    /// The rule in one sentence.
    pub fn summary(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }

    /// Returns the edit that most often resolves a rejection for this rule.
    pub(super) fn get_likely_fix(self) -> Option<&'static str> {
        self.get_str("fix")
    }
}

/// A case on which versions or interpretations of the specification disagree. Its doc comment is
/// the summary that rejections print.
#[derive(EnumSetType, Debug, Display, EnumMessage, EnumProperty)]
#[strum(serialize_all = "kebab-case", prefix = "grey-")]
pub enum Ambiguity {
    /// always, close or present on an item that a user mapper maps
    #[strum(props(fix = "remove the modifier"))]
    MapperModifiers,
    /// single elements or sub-sections of an array whose elements invoke mappers
    #[strum(props(fix = "list the same section of the array on every construct"))]
    MapperArrayCount,
    /// a mapper that lists its whole variable, but not a member that has a mapper or an allocatable
    #[strum(props(fix = "also list the whole member in the mapper"))]
    MapperBareVariable,
    /// an item listed together with another whose mapper or deep copy may cover it
    #[strum(props(fix = "remove the inner item"))]
    MapperOverlap,
    /// delete together with another map type in one storage block
    #[strum(props(fix = "use `delete` for all the items of the variable or for none"))]
    MixedDelete,
    /// a pointer chain in which a pointee is listed before its parent
    #[strum(props(fix = "list the items from the outermost to the innermost"))]
    AttachSameConstruct,
    /// a pointer that matches no mapped storage, may point one past the end of a mapped variable, or is subject to defaultmap
    #[strum(props(
        fix = "list the pointee in a map clause and remove `defaultmap` for pointers; keep pointers and mappers out of `declare target` variables"
    ))]
    PointerLookup,
    /// unmapped storage between or next to mapped members
    #[strum(props(fix = "map the whole variable"))]
    StructGap,
    /// an update of an item that is partly present
    #[strum(props(fix = "update only the part that is mapped"))]
    PartialUpdate,
    /// separate constructs that map different sections of one array at the same time
    #[strum(props(fix = "map one section that covers both in an enclosing `data` step"))]
    DisjointSections,
    /// an implicit map combined with listed or present parts, `defaultmap` or `if` in a way that the specification leaves open
    #[strum(props(fix = "list the whole variable, or remove the `defaultmap` or `if` clause"))]
    ImplicitPart,
    /// a Fortran component that is mapped or unmapped separately from its parent
    #[strum(props(fix = "map and unmap the component and its parent on the same constructs"))]
    FComponentCount,
    /// a Fortran pointer listed with members of its target, or updated without its present target
    #[strum(props(
        fix = "list either the pointer or members of its target, and update the target instead of its parent"
    ))]
    FPointerChain,
    /// a kernel that maps a section of a Fortran pointer or allocatable and writes to that variable
    #[strum(props(
        fix = "map the section in an enclosing `data` step instead, or list the whole variable"
    ))]
    FSectionVariable,
    /// a zero-length section, or a dereference of a null pointer or unallocated allocatable
    #[strum(props(fix = "select at least one element of allocated storage"))]
    ZeroLength,
}

impl Ambiguity {
    /// The ambiguous case, as a noun phrase.
    pub fn summary(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }

    /// Returns the edit that most often resolves a rejection for this ambiguity.
    pub(super) fn get_likely_fix(self) -> Option<&'static str> {
        self.get_str("fix")
    }
}
