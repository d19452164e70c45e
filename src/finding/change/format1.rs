//! The kinds of the changes in format-1 findings that store only descriptions.
//!
//! The strings here are stored data. They must not follow the wording of today's reports.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::{BuildChange, ChangeKind};
use crate::ir::{ArgumentPassing, KernelForm, MapType, Storage};
use crate::reduce::EditKind;

/// Returns the kind of the change that format 1 stores as `description`.
pub(super) fn parse_format1_description(description: &str) -> ChangeKind {
    static QUOTED_NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"'\w+'").expect("the pattern is valid"));
    let template = QUOTED_NAME.replace_all(description, "'_'");
    (find_fixed_edit(&template).or_else(|| parse_parameterized_edit(&template)))
        .map(ChangeKind::Edit)
        .or_else(|| parse_build_change(description).map(ChangeKind::Build))
        .unwrap_or_else(|| ChangeKind::Unrecognized(template.into_owned()))
}

/// Looks up an edit whose description has no variable part. `template` has `'_'` for each name.
fn find_fixed_edit(template: &str) -> Option<EditKind> {
    use EditKind::*;

    Some(match template {
        "the procedure's body in place of its call" => InlineCall,
        "the same steps in order, with no parallel region" => RemoveParallelRegion,
        "a target data region in place of enter and exit data" => EnterExitToDataRegion,
        "enter and exit data in place of the target data region" => DataRegionToEnterExit,
        "an empty target region in place of target data" => DataRegionToKernel,
        "the data region's maps on the kernels in it" => MoveMapsToKernels,
        "the kernel's items mapped by enter and exit data around it" => WrapKernelInEnterExit,
        "one map(release) for each reference in place of map(delete)" => DeleteToReleases,
        "the same elements moved by contiguous updates" => SplitNonContiguousUpdate,
        "plain assumed-shape dummy arguments" => {
            ChangeArgumentPassing { to: ArgumentPassing::Reference }
        }
        "explicit-shape dummy arguments" => {
            ChangeArgumentPassing { to: ArgumentPassing::ExplicitShape }
        }
        "one thread instead of two" => LimitThreads { from: 2, to: 1 },
        "sections in place of tasks" => TasksToSections,
        "tasks in place of sections" => SectionsToTasks,
        "no nowait: each construct waits" => RemoveNowait,
        "no depend clauses" => RemoveDepend,
        "no if(true) clause" => RemoveTrueIf,
        "a plain serial kernel" => ChangeKernelForm { to: KernelForm::Serial },
        "a parallel loop in place of the teams loop" => {
            ChangeKernelForm { to: KernelForm::Parallel }
        }
        "a teams loop in place of the parallel loop" => ChangeKernelForm { to: KernelForm::Teams },
        "no defaultmap clause" => RemoveDefaultmap,
        "map(to) in place of firstprivate" => FirstprivateToMap,
        "the mapped variable itself in place of its device address" => RemoveDeviceAddresses,
        "implicit maps in place of the map clauses on target" => MapImplicitly,
        "an explicit map in place of the implicit one" => MapExplicitly,
        "all of array '_' in place of a section" => SectionToArray,
        "array '_' written as a section of its full length" => ArrayToSection,
        "the whole struct in place of its member '_'" => MemberToStruct,
        "'_' mapped in the same directive as its pointee" => MapBaseWithPointee,
        "the members of '_' listed one by one" => StructToMembers,
        "the clauses in the opposite order" => ReverseClauses,
        "one clause for an item in place of several" => MergeClauses,
        "constant section bounds" => MakeBoundsLiteral,
        "a plain section in place of the iterator" => IteratorToSection,
        "the iterator's items written out" => UnrollIterator,
        "no mapper, the same items mapped explicitly" => InlineMappers,
        "no mapper, each struct mapped whole beside its pointees" => InlineMappersAsWholeStructs,
        "a mapper for '_' that lists its members" => AddMapper,
        "the mapper of '_' lists the members in place of the whole variable" => {
            MapperVariableToMembers
        }
        "the mapper of '_' lists the whole variable in place of its members" => {
            MapperMembersToVariable
        }
        "the mapper of '_' has its clauses in the opposite order" => ReverseMapperClauses,
        "the mapper of '_' maps every item tofrom" => MapperToTofrom,
        "a default mapper for '_' in place of the named one" => NamedToDefaultMapper,
        "a named mapper for '_' in place of the default one" => DefaultToNamedMapper,
        "no mapper for '_', its items listed by the mapper around it" => InlineNestedMapper,
        "'_' as an array of one element" => WrapInArray,
        "double-precision elements in place of integers" => IntegersToDoubles,
        "default integer elements" => ElementsToIntegers,
        "'_' as a local variable" | "'_' as a local variable of fixed size" => {
            ChangeStorage { to: Storage::Stack }
        }
        "'_' in static storage" | "'_' as a saved variable of fixed size" => {
            ChangeStorage { to: Storage::Static }
        }
        "'_' on the heap" | "'_' as an allocatable" => ChangeStorage { to: Storage::Heap },
        "'_' as a pointer" => ChangeStorage { to: Storage::Pointer },
        "'_' without the TARGET attribute" => RemoveTargetAttribute,
        "the data of '_' stored in place, not behind a pointer" => EmbedPointee,
        "the data of '_' stored in place, not allocatable" => EmbedAllocatable,
        "'_' as a pointer component" => AllocatableToPointer,
        "'_' as an allocatable component" => PointerToAllocatable,
        "'_' allocated, not left empty" => AllocateNull,
        "a single element in place of array '_'" => UnwrapArray,
        "the default lower bound for '_'" => RemoveLowerBound,
        "'_' holds its parent as a component and extends nothing" => RemoveTypeExtension,
        "the members of '_' declared in the opposite order" => ReverseMembers,
        "no module" => RemoveEmptyModule,
        "the types declared where they are used, not in a module" => MoveTypesOutOfModule,
        "the types declared in a module" => MoveTypesIntoModule,
        "the same subscripts of '_' moved to its start" => ShiftSubscriptsToStart,
        _ => return None,
    })
}

/// Parses an edit whose description includes a number, map type, modifier or construct. `template`
/// has `'_'` for each name.
fn parse_parameterized_edit(template: &str) -> Option<EditKind> {
    let parse_map_type =
        |word: &str| word.strip_prefix("map(")?.strip_suffix(')')?.parse::<MapType>().ok();
    Some(match template.split(' ').collect_vec()[..] {
        ["one", ref construct @ .., "for", "each", "item"] => {
            EditKind::SplitDirective { construct: construct.join(" ").parse().ok()? }
        }
        ["one", "thread", "instead", "of", from] => {
            EditKind::LimitThreads { from: from.parse().ok()?, to: 1 }
        }
        ["two", "threads", "instead", "of", from] => {
            EditKind::LimitThreads { from: from.parse().ok()?, to: 2 }
        }
        ["no", modifier, "modifier"] => {
            EditKind::RemoveModifier { modifier: modifier.parse().ok()? }
        }
        ["length", to, "instead", "of", _, "for", "'_'"] => {
            EditKind::ShortenArray { to: to.parse().ok()? }
        }
        [to, "in", "place", "of", from, "for", "'_'", "on", ref construct @ ..] => {
            EditKind::ChangeMapType {
                from: parse_map_type(from)?,
                to: parse_map_type(to)?,
                construct: construct.join(" ").parse().ok()?,
            }
        }
        _ => return None,
    })
}

/// Parses the `description` of a change to the build or run options.
fn parse_build_change(description: &str) -> Option<BuildChange> {
    if let Some(flag) = description.strip_prefix("built without ") {
        Some(BuildChange::RemoveFlag { flag: flag.into() })
    } else if let Some(levels) = description.strip_prefix("built with ") {
        let (to, from) = levels.split_once(" instead of ")?;
        Some(BuildChange::ChangeOptimizationLevel { from: from.into(), to: to.into() })
    } else if let Some((to, from)) = description.split_once(" memory instead of ") {
        Some(BuildChange::ChangeMemoryMode { from: from.into(), to: to.into() })
    } else {
        match description {
            "built as C instead of C++" => Some(BuildChange::CompileAsC),
            "run without OMP_TARGET_OFFLOAD=mandatory" => Some(BuildChange::MakeOffloadOptional),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::load_built_in;
    use crate::model::TestCase;
    use crate::reduce::{CheckSelector, TargetConstruct, list_substitutions};

    #[test]
    fn every_built_in_change_has_a_kind_that_applies_to_its_reproducer() {
        for finding in load_built_in() {
            let reproducer = TestCase::new_for_display(finding.program.clone()).unwrap();
            if !finding.is_defect() {
                continue;
            }
            let applicable = list_substitutions(&reproducer, &CheckSelector::default());
            for kind in [finding.list_control_kinds(), finding.list_ineffective_kinds()].concat() {
                let is_valid = match &kind {
                    ChangeKind::Edit(edit) => applicable.iter().any(|other| other.kind == *edit),
                    ChangeKind::Build(_) => true,
                    ChangeKind::Unrecognized(_) => false,
                };
                assert!(is_valid, "{}: {kind:?}", finding.id);
            }
        }
    }

    #[test]
    fn edit_parameters_are_parsed() {
        let construct = TargetConstruct::TargetExitData;
        for (description, expected) in [
            ("one target exit data for each item", EditKind::SplitDirective { construct }),
            ("one thread instead of 4", EditKind::LimitThreads { from: 4, to: 1 }),
            ("two threads instead of 8", EditKind::LimitThreads { from: 8, to: 2 }),
            ("length 2 instead of 3 for 'x4'", EditKind::ShortenArray { to: 2 }),
            (
                "map(from) in place of map(delete) for 'p' on target exit data",
                EditKind::ChangeMapType { from: MapType::Delete, to: MapType::From, construct },
            ),
        ] {
            assert_eq!(parse_format1_description(description), ChangeKind::Edit(expected));
        }
    }

    #[test]
    fn build_changes_are_parsed() {
        for (description, expected) in [
            ("built without -g", BuildChange::RemoveFlag { flag: "-g".into() }),
            (
                "built with -O2 instead of -O0",
                BuildChange::ChangeOptimizationLevel { from: "-O0".into(), to: "-O2".into() },
            ),
            (
                "unified memory instead of separate",
                BuildChange::ChangeMemoryMode { from: "separate".into(), to: "unified".into() },
            ),
            ("built as C instead of C++", BuildChange::CompileAsC),
            ("run without OMP_TARGET_OFFLOAD=mandatory", BuildChange::MakeOffloadOptional),
        ] {
            assert_eq!(parse_format1_description(description), ChangeKind::Build(expected));
        }
    }

    #[test]
    fn unrecognized_descriptions_are_equal_if_only_names_differ() {
        let [first, renamed, other] =
            ["'a' aligned", "'b' aligned", "'a' padded"].map(parse_format1_description);
        assert_eq!(first, renamed);
        assert_ne!(first, other);
    }
}
