//! Cases for the rules on C pointers, Fortran pointers and allocatables.

use super::*;
use crate::ir::KernelForm;

pub fn list_pointer_cases() -> Vec<RuleCase> {
    use Rule::*;
    let read_pointee = || build_kernel("", "read w.p^[0]");
    let map_pointee_first = |inner| {
        build_c_program([build_data_region(
            "to: w.p^[0:4]",
            [build_data_region(inner, [read_pointee()])],
        )])
    };
    let update_parent = |clauses| {
        build_c_program([build_data_region(clauses, [update_data("to: w"), read_pointee()])])
    };
    let unmap_pointee = |next_step| {
        build_c_program([build_data_region(
            "to: w",
            [build_data_region("to: w.p^[0:4]", []), next_step],
        )])
    };
    let use_device_ptr = |outer| {
        build_c_program([build_data_region(
            outer,
            [build_kernel_with("", "read h[0]", |kernel| kernel.device_pointers = parse_list("h"))],
        )])
    };
    let use_device_addr = |outer| {
        build_c_program([build_data_region(
            outer,
            [build_kernel_with("", "read a[0]", |kernel| {
                kernel.device_addresses = parse_list("a")
            })],
        )])
    };
    let access_section = |operation| {
        build_c_program([build_data_region("to: h[4:4]", [build_kernel("", operation)])])
    };
    vec![
        expect_unmapped_access(
            PointerMapIsShallow,
            build_read_program("tofrom: w", "w.k"),
            build_read_program("tofrom: w", "w.p^[0]"),
        ),
        expect_violation(
            AttachCondition,
            map_pointee_first("to: w; to: w.p^[0:4]"),
            map_pointee_first("to: w"),
        ),
        expect_unmapped_access(
            AttachEffect,
            build_read_program("to: w; to: w.p^[2:2]", "w.p^[2]"),
            build_read_program("to: w; to: w.p^[2:2]", "w.p^[0]"),
        ),
        expect_unmapped_access(
            AttachedSurvivesCopies,
            update_parent("to: w; to: w.p^[0:4]"),
            update_parent("to: w"),
        ),
        expect_unmapped_access(
            NoDetach,
            unmap_pointee(build_data_region("to: w.p^[0:4]", [read_pointee()])),
            unmap_pointee(read_pointee()),
        ),
        expect_violation(
            AttachedHostFrozen,
            unmap_pointee(reallocate_storage("w.p^")),
            build_c_program([build_data_region("to: w; to: w.p^", [reallocate_storage("w.p^")])]),
        ),
        expect_unmapped_access(
            BasePointerFirstprivate,
            build_read_program("to: h[4:4]", "h[4]"),
            build_read_program("to: h[4:4]", "h[0]"),
        ),
        expect_unmapped_access(
            PointerLookup,
            access_section("read h[4]"),
            access_section("read h[0]"),
        ),
        expect_violation(UseDevicePtr, use_device_ptr("to: h"), use_device_ptr("to: a")),
        expect_violation(UseDeviceAddr, use_device_addr("to: a"), use_device_addr("to: h")),
    ]
}

pub fn list_fortran_cases() -> Vec<RuleCase> {
    use Rule::*;
    let build_read_program = |clauses, access_path: &str| {
        build_fortran_program([build_kernel(clauses, &format!("read {access_path}"))])
    };
    let pass_array = |clauses| {
        build_fortran_program([build_kernel_with(clauses, "read a[0]", |kernel| {
            kernel.form = KernelForm::Function
        })])
    };
    vec![
        expect_uninitialized_read(
            FAllocatable,
            build_read_program("to: d.al", "d.al^[0]"),
            build_read_program("alloc: d.al", "d.al^[0]"),
        ),
        expect_uninitialized_read(
            FAllocatableComponent,
            build_read_program("to: d", "d.al^[0]"),
            build_read_program("from: d", "d.al^[0]"),
        ),
        expect_violation(
            FHostAllocationFrozen,
            build_fortran_program([reallocate_storage("a")]),
            build_fortran_program([build_data_region("to: a", [reallocate_storage("a")])]),
        ),
        expect_unmapped_access(
            FPointerMapsTarget,
            build_read_program("to: e; to: e.pt", "e.pt^[0]"),
            build_read_program("to: e", "e.pt^[0]"),
        ),
        expect_violation(
            FPointerComponent,
            build_read_program("to: e", "e.id"),
            build_read_program("tofrom: e", "e.id"),
        ),
        expect_violation(FNoWholeArrayReference, pass_array("to: a"), pass_array("to: a[0:4]")),
    ]
}
