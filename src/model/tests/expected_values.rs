//! The checks that the model derives for legal programs.

use super::*;
use crate::model::{CheckKind, ValueClass};

/// Formats each check on `variable` in `program` as its access path and its expected base value.
fn format_checks(program: &Program, variable: &str) -> Vec<String> {
    let analysis = analyse(program).unwrap();
    let checks = analysis.checks.iter().filter(|check| check.access_path.root.as_str() == variable);
    checks.map(|check| format!("{} = {}", check.access_path, check.expected.constant)).collect()
}

#[test]
fn device_writes_are_checked_only_if_copied_back() {
    let add_on_device = |clauses| build_c_program([build_kernel(clauses, "add a[2:3]")]);
    assert_eq!(format_checks(&add_on_device("to: a"), "a"), ["a[0:2] = 100", "a[5:3] = 100"]);
    assert_eq!(
        format_checks(&add_on_device("tofrom: a"), "a"),
        ["a[2:3] = 107", "a[0:2] = 100", "a[5:3] = 100"]
    );
}

#[test]
fn host_write_in_a_region_is_checked_only_if_exit_does_not_copy() {
    let write_in_region =
        |clauses| build_c_program([build_data_region(clauses, [write_on_host("s")])]);
    assert_eq!(format_checks(&write_in_region("to: s"), "s").len(), 1);
    assert!(format_checks(&write_in_region("tofrom: s"), "s").is_empty());
}

#[test]
fn strided_update_yields_a_strided_check() {
    let program = build_c_program([build_data_region(
        "to: a",
        [build_kernel("", "add a[0:8]"), update_data("from: a[1:3:3]")],
    )]);
    assert_eq!(format_checks(&program, "a"), ["a[1:3:3] = 107"]);
}

#[test]
fn large_array_has_one_check_per_run_of_values() {
    let checks =
        format_checks(&build_c_program([build_kernel("tofrom: big", "add big[5:1000000]")]), "big");
    assert_eq!(checks.len(), 3);
}

#[test]
fn expected_presence_follows_the_reference_count() {
    let program = build_c_program([
        enter_data("to: h"),
        enter_data("to: h"),
        exit_data("release: h"),
        check_presence("h[0]"),
        exit_data("release: h"),
        check_presence("h[0]"),
    ]);
    let analysis = analyse(&program).unwrap();
    let expected_presence: Vec<bool> =
        analysis.checks.iter().filter_map(|check| check.get_expected_presence()).collect();
    assert_eq!(expected_presence, [true, false]);
}

#[test]
fn mismatches_are_classified_as_stale_poison_or_other() {
    let analysis = analyse(&build_c_program([build_kernel("tofrom: a", "add a[0:8]")])).unwrap();
    let check = &analysis.checks[0];
    assert_eq!(check.kind, CheckKind::Value);
    assert_eq!(check.classify_mismatch(103.0, 110.0), ValueClass::Stale);
    assert_eq!(check.classify_mismatch(-1515870811.0, 110.0), ValueClass::Poison);
    assert_eq!(check.classify_mismatch(5.0, 110.0), ValueClass::Other);
}
