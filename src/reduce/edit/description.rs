//! The text that reports show for each substitution. No decision depends on this wording.

use super::kind::EditKind;
use crate::ir::{ArgumentPassing, KernelForm, Lang, Name, Storage};

/// Describes the program after an edit of `kind` to `subject`, as a noun phrase in the terms of
/// `lang`. Returns `None` if `kind` is a reduction.
pub(super) fn format_description(
    kind: EditKind,
    subject: Option<Name>,
    lang: Lang,
) -> Option<String> {
    use EditKind::*;

    let name = subject.map(|name| format!("`{name}`")).unwrap_or_default();
    let (aggregate, member, integer, double) = match lang {
        Lang::C => ("struct", "member", "`int`", "`double`"),
        Lang::Fortran => ("derived type", "component", "`integer`", "double-precision"),
    };
    Some(match kind {
        Reduction(_) => return None,
        InlineCall => "the procedure inlined at its call".into(),
        RemoveParallelRegion => "the same steps in sequence, without `parallel` on the host".into(),
        EnterExitToDataRegion => {
            "`target data` instead of `target enter data` and `target exit data`".into()
        }
        DataRegionToEnterExit => {
            "`target enter data` and `target exit data` instead of `target data`".into()
        }
        DataRegionToKernel => "an empty `target` region instead of `target data`".into(),
        MoveMapsToKernels => {
            "the `map` clauses of `target data` moved to the `target` regions in it".into()
        }
        WrapKernelInEnterExit => {
            "`target enter data` and `target exit data` for the same items around `target`".into()
        }
        SplitDirective { construct } => format!("one `{construct}` for each list item"),
        DeleteToReleases => {
            "one `map(release:)` for each reference instead of `map(delete:)`".into()
        }
        SplitNonContiguousUpdate => "one `target update` for each contiguous section".into(),
        ChangeArgumentPassing { to } => match to {
            ArgumentPassing::Reference => "non-optional assumed-shape dummy arguments".into(),
            ArgumentPassing::ExplicitShape => "explicit-shape dummy arguments".into(),
            ArgumentPassing::Optional => "optional assumed-shape dummy arguments".into(),
        },
        LimitThreads { from, to } => {
            format!("`num_threads({to})` instead of `num_threads({from})`")
        }
        TasksToSections => "`section` instead of `task`".into(),
        SectionsToTasks => "`task` instead of `section`".into(),
        RemoveNowait => "no `nowait` clause".into(),
        RemoveDepend => "no `depend` clause".into(),
        RemoveTrueIf => "no `if` clause where its condition is true".into(),
        ChangeKernelForm { to } => match to {
            KernelForm::Serial => {
                "a `target` region with no parallel loop or procedure call".into()
            }
            KernelForm::Parallel => {
                "a `parallel` loop instead of the `teams distribute` loop".into()
            }
            KernelForm::Teams => "a `teams distribute` loop instead of the `parallel` loop".into(),
            KernelForm::Function => "the body of `target` in a `declare target` procedure".into(),
        },
        RemoveDefaultmap => "no `defaultmap` clause".into(),
        FirstprivateToMap => "`map(to:)` instead of `firstprivate`".into(),
        RemoveDeviceAddresses => "no `is_device_ptr` or `has_device_addr` clause".into(),
        MapImplicitly => "implicit mapping instead of the `map` clauses on `target`".into(),
        MapExplicitly => "a `map` clause on `target` instead of implicit mapping".into(),
        SectionToArray => format!("the whole array {name} instead of an array section"),
        ArrayToSection => format!("a full-length array section instead of the array {name}"),
        MemberToStruct => format!("the whole {aggregate} listed instead of its {member} {name}"),
        MapBaseWithPointee => format!("{name} listed on the same directive as its pointee"),
        StructToMembers => format!("each {member} of {name} listed instead of {name}"),
        ChangeMapType { from, to, construct } => {
            format!("`map({to}:)` instead of `map({from}:)` for {name} on `{construct}`")
        }
        RemoveModifier { modifier } => format!("no `{modifier}` modifier"),
        ReverseClauses => "the list items of each directive in reverse order".into(),
        MergeClauses => "one `map` clause for a list item instead of several".into(),
        MakeBoundsLiteral => "constant bounds in every array section".into(),
        IteratorToSection => "an array section instead of the `iterator` modifier".into(),
        UnrollIterator => {
            "one list item for each element instead of the `iterator` modifier".into()
        }
        InlineMappers => "no mapper, the same items mapped explicitly".into(),
        InlineMappersAsWholeStructs => {
            format!("no mapper, each whole {aggregate} and its pointees mapped explicitly")
        }
        AddMapper => format!("a `declare mapper` for {name} that lists each {member}"),
        MapperVariableToMembers => {
            format!("the mapper of {name} listing each {member} instead of the whole variable")
        }
        MapperMembersToVariable => {
            format!("the mapper of {name} listing the whole variable instead of its {member}s")
        }
        ReverseMapperClauses => format!("the list items of the mapper of {name} in reverse order"),
        MapperToTofrom => format!("`map(tofrom:)` for every list item of the mapper of {name}"),
        NamedToDefaultMapper => format!("a default mapper for {name} instead of the named one"),
        DefaultToNamedMapper => format!("a named mapper for {name} instead of the default one"),
        InlineNestedMapper => {
            format!("no mapper for {name}, its list items moved to the mapper that invoked it")
        }
        WrapInArray => format!("{name} as an array of one element"),
        IntegersToDoubles => format!("{double} elements instead of {integer}"),
        ElementsToIntegers => format!("{integer} elements throughout"),
        ChangeStorage { to } => format!("{name} {}", get_storage_phrase(to, lang)),
        RemoveTargetAttribute => format!("{name} without the `target` attribute"),
        EmbedPointee => format!("{name} as a {member} of fixed size instead of a pointer"),
        EmbedAllocatable => format!("{name} as a {member} of fixed size instead of `allocatable`"),
        AllocatableToPointer => format!("{name} declared `pointer` instead of `allocatable`"),
        PointerToAllocatable => format!("{name} declared `allocatable` instead of `pointer`"),
        AllocateNull => format!("{name} allocated instead of null or unallocated"),
        UnwrapArray => format!("a single element instead of the one-element array {name}"),
        RemoveLowerBound => format!("the default lower bound for {name}"),
        RemoveTypeExtension => {
            format!("{name} with a {member} of its parent type instead of `extends`")
        }
        ReverseMembers => format!("the {member}s of {name} declared in reverse order"),
        RemoveEmptyModule => "no `module`".into(),
        MoveTypesOutOfModule => "the types declared locally instead of in a `module`".into(),
        MoveTypesIntoModule => "the types declared in a `module`".into(),
        ShortenArray { to } => format!("length {to} instead of {} for {name}", to + 1),
        ShiftSubscriptsToStart => format!("the subscripts of {name} shifted to its first element"),
    })
}

/// Returns the words that follow a variable's name to say that it has `storage` in `lang`.
fn get_storage_phrase(storage: Storage, lang: Lang) -> &'static str {
    match (storage, lang) {
        (Storage::Stack, Lang::C) => "as a local variable",
        (Storage::Stack, Lang::Fortran) => "as a local variable of fixed size",
        (Storage::Static, Lang::C) => "declared `static`",
        (Storage::Static, Lang::Fortran) => "declared `save`, with a fixed size",
        (Storage::Heap, Lang::C) => "on the heap",
        (Storage::Heap, Lang::Fortran) => "declared `allocatable`",
        (Storage::Pointer, _) => "declared `pointer`",
        (Storage::DeclareTargetEnter, _) => "in `declare target enter`",
        (Storage::DeclareTargetLink, _) => "in `declare target link`",
    }
}
