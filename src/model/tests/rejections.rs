//! Ambiguities, size limits, special cases of the rules, and the text of rejections.

use enumset::EnumSet;

use super::*;
use crate::ir::Storage;
use crate::model::{Ambiguity, Rule, TestCase};

#[test]
fn each_ambiguity_is_rejected_with_a_location_and_a_fix() {
    let lists_only_variable = edit_program(build_c_program([]), |program| {
        program.mappers[2].clauses = parse_list("tofrom: v")
    });
    let cases = [
        (Ambiguity::MapperModifiers, build_c_program([build_data_region("always to: m", [])])),
        (
            Ambiguity::MapperArrayCount,
            build_c_program([build_data_region("to: ms", [build_data_region("to: ms[0:1]", [])])]),
        ),
        (Ambiguity::MapperBareVariable, lists_only_variable),
        (
            Ambiguity::MapperOverlap,
            build_c_program([build_data_region("to: m; to: m.data^[0:2]", [])]),
        ),
        (
            Ambiguity::MixedDelete,
            build_c_program([enter_data("to: t"), exit_data("delete: t.x; from: t.y")]),
        ),
        (
            Ambiguity::AttachSameConstruct,
            build_c_program([build_data_region("to: n.next^.p^; to: n.next^; to: n", [])]),
        ),
        (Ambiguity::PointerLookup, build_c_program([build_kernel("", "read h[0]")])),
        (
            Ambiguity::StructGap,
            build_c_program([build_data_region("to: t.x; to: t.z", [check_presence("t.y")])]),
        ),
        (
            Ambiguity::PartialUpdate,
            build_c_program([build_data_region("to: a[0:4]", [update_data("to: a")])]),
        ),
        (
            Ambiguity::DisjointSections,
            build_c_program([build_data_region(
                "to: a[0:2]",
                [build_data_region("to: a[4:2]", [])],
            )]),
        ),
        (Ambiguity::ImplicitPart, build_c_program([build_kernel("to: m.id", "read m.id")])),
        (
            Ambiguity::FComponentCount,
            build_fortran_program([
                enter_data("to: d"),
                exit_data("from: d.al"),
                exit_data("from: d"),
            ]),
        ),
        (
            Ambiguity::FPointerChain,
            build_fortran_program([build_data_region("to: c.next; to: c.next^.pt", [])]),
        ),
        (
            Ambiguity::FSectionVariable,
            build_fortran_program([build_kernel("tofrom: a[0:2]", "write a[0]")]),
        ),
        (Ambiguity::ZeroLength, build_c_program([build_data_region("to: h[0:0]", [])])),
    ];
    for (ambiguity, program) in &cases {
        let rejection = analyse(program).unwrap_err();
        assert_eq!(rejection.reason, (*ambiguity).into());
        let message = rejection.to_string();
        assert!(message.contains("`: ambiguous") && message.contains("Likely fix: "), "{message}");
    }
    assert_eq!(
        cases.iter().map(|(ambiguity, _)| *ambiguity).collect::<EnumSet<_>>(),
        EnumSet::all()
    );
}

#[test]
fn rejection_message_has_location_rule_and_fix() {
    let program = build_fortran_program([build_data_region(
        "to: a[0:4]",
        [build_data_region("to: d; to: a[2:4]", [])],
    )]);
    assert_eq!(
        analyse(&program).unwrap_err().to_string(),
        "step 6 (`data`), clause `to: a[2:4]`, variable `a`: illegal by no-partial-presence \
         (OpenMP 5.2, section 5.8.3): A list item must be entirely present or entirely absent. \
         Likely fix: list only the part that is already mapped, or extend the earlier map."
    );
}

#[test]
fn rejection_locates_each_kind_of_origin() {
    // The first four steps of a Fortran test program write its objects.
    let add_to_array = || build_kernel("tofrom: a", "add a[0:8]");
    let cases = [
        (
            build_fortran_program([build_kernel("to: a[0:4]", "read a[0]; read a[4]")]),
            "step 5 (`kernel`), operation `read a[4]`, variable `a`: illegal by unmapped-access",
        ),
        (
            build_fortran_program([build_data_region("to: a; to: d; to: a[0:2]", [])]),
            "step 5 (`data`), clauses `to: a` and `to: a[0:2]`, variable `a`: illegal by",
        ),
        (
            build_fortran_program([build_data_region("to: a; tofrom: e", [write_on_host("a")])]),
            "end of step 5 (`data`), clause `tofrom: e`, variable `e`: illegal by",
        ),
        (
            build_fortran_program([build_parallel([add_to_array(), add_to_array()])]),
            "step 7 (`kernel`), clause `tofrom: a`, variable `a`: illegal by transfer-races",
        ),
        (
            build_fortran_program([write_on_host("a[0:2 open]")]),
            "step 5 (`write`), access path `a[0:2 open]`, variable `a`: malformed: a section must",
        ),
        (
            build_fortran_program([update_data("to: missing")]),
            "step 5 (`update`), clause `to: missing`, variable `missing`: malformed: the variable",
        ),
        (
            build_fortran_program([enter_data("to: d")]),
            "end of the program, variable `d`: illegal by",
        ),
        (
            edit_program(build_c_program([]), |program| {
                program.mappers[1].clauses = parse_list("to: v.id; delete: v.spare")
            }),
            "mapper `out` of `buf`, clause `delete: v.spare`, variable `v`: illegal by",
        ),
        (
            edit_program(build_c_program([]), |program| {
                program.types[0].members[0].ty = "complex".parse().unwrap()
            }),
            "struct `vec`, member `k`: malformed: type `complex` cannot be expressed",
        ),
        (
            edit_program(build_c_program([]), |program| {
                program.objects[1].has_target_attribute = true
            }),
            "variable `b`: malformed: `target = true`",
        ),
        (
            edit_program(build_c_program([]), |program| program.uses_module = true),
            "malformed: `module` and `in_main`",
        ),
    ];
    for (program, expected_prefix) in cases {
        let message = analyse(&program).unwrap_err().to_string();
        assert!(message.starts_with(expected_prefix), "{message}");
    }
}

#[test]
fn kernel_that_lists_a_member_must_list_the_pointers_it_dereferences() {
    let run_c =
        |clauses| find_rejection_reason(&build_c_program([build_kernel(clauses, "read w.p^[0]")]));
    let run_fortran = |clauses| {
        find_rejection_reason(&build_fortran_program([build_data_region(
            "to: e",
            [build_kernel(clauses, "read e.pt^[0]")],
        )]))
    };
    assert_eq!(run_c("to: w.p^[0:4]"), None);
    assert_eq!(run_c("to: w.k; to: w.p; to: w.p^[0:4]"), None);
    assert_eq!(run_fortran("to: e.id; to: e.pt"), None);
    for reason in [run_c("to: w.k; to: w.p^[0:4]"), run_fortran("to: e.id; to: e.pt^[0:4]")] {
        assert_eq!(reason, Some(Rule::TargetListUsedMembers.into()));
    }
}

#[test]
fn concurrent_disjoint_sections_are_legal_only_for_two_threads_in_5_2() {
    let write_section =
        |start: u32| build_kernel(&format!("from: a[{start}:2]"), &format!("write a[{start}:2]"));
    assert!(
        !analyse(&build_c_program([build_parallel([0, 2].map(write_section))])).unwrap().legal_in_6
    );
    assert!(analyse(&build_c_program([0, 2].map(write_section))).unwrap().legal_in_6);
    let three_threads = build_c_program([build_parallel([0, 2, 4].map(write_section))]);
    assert_eq!(find_rejection_reason(&three_threads), Some(Ambiguity::DisjointSections.into()));
}

#[test]
fn kernel_may_not_write_to_an_allocatable_or_pointer_whose_section_it_maps() {
    let write_section = || build_kernel("tofrom: a[0:2]", "add a[0:2]");
    let refused_steps = [write_section(), build_kernel("tofrom: d.al^[0:2]", "write d.al^[0]")];
    for program in refused_steps.map(|step| build_fortran_program([step])) {
        assert_eq!(find_rejection_reason(&program), Some(Ambiguity::FSectionVariable.into()));
        assert!(!TestCase::new_for_display(program).unwrap().analysis.checks.is_empty());
    }
    let legal_steps = [
        build_kernel("to: a[0:2]", "read a[0:2]"),
        build_kernel("tofrom: a", "write a[0]"),
        build_data_region("tofrom: a[0:2]", [build_kernel("", "write a[0]")]),
        build_call([write_section()]),
    ];
    for step in legal_steps {
        assert_eq!(find_rejection_reason(&build_fortran_program([step])), None);
    }
}

#[test]
fn oversized_programs_are_rejected() {
    for ty in ["[4000000000]int", "[4000][4000]int", "[1000000]int", "[4000]vec"] {
        let program = edit_program(build_c_program([]), |program| {
            program.objects[0].ty = ty.parse().unwrap()
        });
        assert!(
            matches!(find_rejection_reason(&program), Some(RejectionReason::TooLarge { .. })),
            "{ty}"
        );
    }
}

#[test]
fn dependences_do_not_delay_host_evaluation_of_clauses() {
    let race = Some(Rule::TransferRaces.into());
    let add_to_pointee = |clauses| build_nowait_kernel(clauses, "add w.p^[0]", "w");
    let run_twice = |clauses| {
        find_rejection_reason(&build_c_program([
            add_to_pointee(clauses),
            add_to_pointee(clauses),
            Step::Taskwait,
        ]))
    };
    assert_eq!(run_twice("tofrom: w; tofrom: w.p^[0:4]"), race);
    assert_eq!(run_twice("to: w; tofrom: w.p^[0:4]"), None);
    let captures_scalar = build_c_program([
        build_nowait_kernel("tofrom: s", "add s", "s"),
        build_nowait_kernel("", "read s", "s"),
        Step::Taskwait,
    ]);
    assert_eq!(find_rejection_reason(&captures_scalar), race);
}

#[test]
fn fortran_items_are_checked_in_their_emitted_form() {
    let is_legal = |ty: &str, storage, clauses| {
        let program =
            edit_program(build_fortran_program([build_data_region(clauses, [])]), |program| {
                program.objects[2].ty = ty.parse().unwrap();
                program.objects[2].storage = storage;
            });
        analyse(&program).is_ok()
    };
    assert!(!is_legal("[2]view", Storage::Stack, "to: e; to: e[0].pt^"));
    assert!(is_legal("[2]view", Storage::Stack, "to: e; to: e[0].pt^[0:4]"));
    assert!(!is_legal("view", Storage::Pointer, "to: e; to: e.id"));
    assert!(is_legal("view", Storage::Stack, "to: e; to: e.id"));
}

#[test]
fn mapper_that_lists_only_pointees_is_rejected() {
    let program = edit_program(build_c_program([]), |program| {
        program.mappers[0].clauses = parse_list("to: v.data^[0:4]")
    });
    assert_eq!(find_rejection_reason(&program), Some(Rule::MapperRestrictions.into()));
}
