//! Cases for the rules on tasks and threads.

use super::*;

pub fn list_concurrency_cases() -> Vec<RuleCase> {
    use Rule::*;
    let add_deferred = |depend| build_nowait_kernel("tofrom: a", "add a[0:8]", depend);
    let run_twice_in_parallel = |clauses, operations| {
        build_c_program([build_parallel([
            build_kernel(clauses, operations),
            build_kernel(clauses, operations),
        ])])
    };
    let access_in_parallel = |second| {
        build_c_program([build_data_region(
            "tofrom: a",
            [build_parallel([build_kernel("", "add a[0:4]"), build_kernel("", second)])],
        )])
    };
    let write_members_in_parallel = |first, second| {
        build_c_program([build_parallel([
            build_kernel(first, "write t.x"),
            build_kernel(second, "write t.z"),
        ])])
    };
    vec![
        expect_violation(
            TargetTask,
            build_c_program([add_deferred(""), Step::Taskwait]),
            build_c_program([build_call([add_deferred("")]), Step::Taskwait]),
        ),
        (
            DependOrdersSiblings,
            build_c_program([add_deferred("a"), add_deferred("a"), Step::Taskwait]),
            build_c_program([add_deferred("a"), add_deferred("b"), Step::Taskwait]),
            TransferRaces,
        ),
        (
            MapAtomicPerBlock,
            run_twice_in_parallel("to: a", "read a[0]"),
            run_twice_in_parallel("tofrom: a", "read a[0]"),
            TransferRaces,
        ),
        expect_violation(
            TransferRaces,
            access_in_parallel("add a[4:4]"),
            access_in_parallel("read a[3]"),
        ),
        expect_violation(
            AllInterleavings,
            access_in_parallel("read a[4]"),
            write_members_in_parallel("alloc: t", "alloc: t"),
        ),
    ]
}
