//! Cases for the rules on values, data attributes and reference counts.

use super::*;
use crate::ir;
use crate::ir::{DefaultmapBehavior, VariableCategory};

pub fn list_value_cases() -> Vec<RuleCase> {
    use Rule::*;
    let read_after_write = |next_step: Step| {
        build_c_program([build_data_region(
            "to: a",
            [write_on_host("a"), next_step, build_kernel("", "read a[0:8]")],
        )])
    };
    let read_scalar = |clauses| {
        build_c_program([build_data_region(
            "to: s",
            [write_on_host("s"), build_kernel(clauses, "read s")],
        )])
    };
    let read_with_defaultmap = |behaviour| {
        build_c_program([build_kernel_with("", "read a[0]", |kernel| {
            kernel.defaultmap =
                vec![ir::Defaultmap { behavior: behaviour, category: VariableCategory::Aggregate }]
        })])
    };
    let read_with_if = |condition| {
        build_c_program([build_kernel_with("alloc: a", "read a[0]", |kernel| {
            kernel.directive.condition = Some(condition)
        })])
    };
    let read_firstprivate = |clauses| {
        build_c_program([build_kernel_with(clauses, "read a[0]", |kernel| {
            kernel.firstprivate = parse_list("a")
        })])
    };
    vec![
        expect_violation(
            WritePoisonsOtherCopy,
            read_after_write(update_data("to: a")),
            read_after_write(Step::Taskwait),
        ),
        expect_violation(
            FreshStorageUndefined,
            build_c_program([build_kernel("alloc: a", "write a[0]; read a[0]")]),
            build_read_program("alloc: a", "a[0]"),
        ),
        expect_violation(
            UnmappedAccess,
            build_read_program("to: a[0:4]", "a[3]"),
            build_read_program("to: a[0:4]", "a[4]"),
        ),
        expect_stale_read(
            ImplicitOrder,
            build_read_program("", "a[0]"),
            read_after_write(Step::Taskwait),
        ),
        expect_stale_read(PresentScalarStillFirstprivate, read_scalar(""), read_scalar("to: s")),
        expect_unmapped_access(
            ImplicitPresentPart,
            build_c_program([build_data_region("to: a[2:2]", [build_kernel("", "read a[2:2]")])]),
            build_c_program([build_data_region("to: a[2:2]", [build_kernel("", "read a[0]")])]),
        ),
        expect_unmapped_access(
            ImplicitExplicitPart,
            build_read_program("to: w.p^[0:4]", "w.p^[0]"),
            build_read_program("to: w.p^[0:4]", "w.k"),
        ),
        expect_violation(
            Rule::Defaultmap,
            read_with_defaultmap(DefaultmapBehavior::To),
            read_with_defaultmap(DefaultmapBehavior::None),
        ),
        expect_uninitialized_read(IfFalse, read_with_if(false), read_with_if(true)),
        expect_violation(
            TargetNoMapAndPrivate,
            read_firstprivate("to: b"),
            read_firstprivate("to: a"),
        ),
        expect_violation(
            TargetListUsedMembers,
            build_read_program("to: t.x", "t.x"),
            build_c_program([build_data_region("to: t", [build_kernel("to: t.x", "read t.y")])]),
        ),
        expect_stale_read(
            UpdateAlgorithm,
            read_after_write(update_data("to: a[0:8]")),
            read_after_write(update_data("to: b")),
        ),
        expect_stale_read(
            UpdateStrides,
            build_c_program([build_data_region(
                "to: a",
                [write_on_host("a"), update_data("to: a[0:4:2]"), build_kernel("", "read a[2]")],
            )]),
            read_after_write(update_data("to: a[0:4:2]")),
        ),
        expect_violation(
            UpdateUniqueItems,
            build_c_program([update_data("to: a; from: b")]),
            build_c_program([update_data("to: a; from: a")]),
        ),
        expect_stale_read(
            AlwaysModifier,
            read_after_write(build_data_region("always to: a", [])),
            read_after_write(build_data_region("to: a", [])),
        ),
        expect_stale_read(
            CloseModifier,
            build_read_program("close to: a", "a[0]"),
            read_after_write(build_data_region("close to: a", [])),
        ),
        expect_stale_read(
            EnterInfiniteCount,
            build_read_program("always to: g", "g[0]"),
            build_read_program("to: g", "g[0]"),
        ),
        expect_uninitialized_read(
            LinkOrdinaryCount,
            build_read_program("to: l", "l[0]"),
            build_read_program("alloc: l", "l[0]"),
        ),
    ]
}

pub fn list_ref_count_cases() -> Vec<RuleCase> {
    use Rule::*;
    let nest_regions =
        |outer, inner| build_c_program([build_data_region(outer, [build_data_region(inner, [])])]);
    let read_after_exit = |clauses| {
        build_c_program([
            enter_data("tofrom: a"),
            build_kernel("", "add a[0:8]"),
            exit_data(clauses),
            build_kernel("", "read a[0:8]"),
        ])
    };
    let release_one_member = |next_step| {
        build_c_program([enter_data("to: t.x; to: t.y"), exit_data("release: t.x"), next_step])
    };
    let require_sibling = || build_kernel("present to: t.y", "read t.y");
    vec![
        expect_violation(
            MapTypesAllowed,
            build_c_program([enter_data("to: a"), exit_data("release: a")]),
            build_c_program([enter_data("from: a"), exit_data("release: a")]),
        ),
        (
            StorageBlocks,
            release_one_member(Step::Taskwait),
            release_one_member(require_sibling()),
            PresentModifier,
        ),
        (
            RefcountOncePerConstruct,
            release_one_member(Step::Taskwait),
            release_one_member(require_sibling()),
            PresentModifier,
        ),
        expect_absent_after_exit(RefcountPerBlock, "release: a[0:2]", "delete: a[0:2]"),
        expect_absent_after_exit(DeleteNoCopy, "release: a", "delete: a"),
        expect_uninitialized_read(
            ClauseOrderIrrelevant,
            build_read_program("from: a; to: a", "a[0]"),
            build_read_program("from: a; alloc: a", "a[0]"),
        ),
        expect_uninitialized_read(
            MapEntry,
            build_read_program("to: a", "a[0]"),
            build_read_program("from: a", "a[0]"),
        ),
        expect_stale_read(MapExit, read_after_exit("from: a"), read_after_exit("release: a")),
        expect_stale_read(
            LastExitDecides,
            read_after_exit("from: a[0:8]"),
            read_after_exit("from: a[2:2]"),
        ),
        expect_violation(
            PresentModifier,
            nest_regions("to: a", "present to: a"),
            nest_regions("to: b", "present to: a"),
        ),
        expect_violation(
            MapIterator,
            build_read_program("to: pp; to: pp[0:2 iterator]^[0:4]", "pp[1]^[0]"),
            build_read_program("to: a[0:2 iterator]", "a[0]"),
        ),
        expect_violation(
            NoOverlapInConstruct,
            build_read_program("to: t; to: t.x", "t.x"),
            build_read_program("to: a; to: a[0:2]", "a[0]"),
        ),
        expect_violation(
            MapContiguous,
            build_read_program("to: a[0:4]", "a[0]"),
            build_read_program("to: a[0:4:2]", "a[0]"),
        ),
        expect_violation(
            OneSectionPerArray,
            nest_regions("to: a", "to: a[0:2]; to: a[4:2]"),
            nest_regions("to: b", "to: a[0:2]; to: a[4:2]"),
        ),
        expect_violation(
            NoPartialPresence,
            nest_regions("to: a[0:4]", "to: a[1:3]"),
            nest_regions("to: a[0:4]", "to: a[1:4]"),
        ),
        expect_violation(
            NoLateSibling,
            nest_regions("to: t.x; to: t.y", "to: t.y"),
            nest_regions("to: t.x", "to: t.y"),
        ),
        expect_violation(
            UnmapBeforeLifetimeEnds,
            build_c_program([enter_data("to: h"), exit_data("from: h"), reallocate_storage("h")]),
            build_c_program([enter_data("to: h")]),
        ),
        expect_violation(
            SectionSyntax,
            build_read_program("to: a[4:4]", "a[4]"),
            build_read_program("to: a[4:5]", "a[4]"),
        ),
        expect_violation(
            IsPresent,
            build_c_program([check_presence("a[1]")]),
            build_c_program([check_presence("a[0:2]")]),
        ),
        expect_violation(
            GetMappedPtr,
            build_c_program([build_data_region("to: a", [build_kernel("", "reach a[1]")])]),
            build_c_program([build_kernel("", "reach a[1]")]),
        ),
    ]
}
