//! For each rule, a legal program that relies on it and a similar one that it makes illegal.

mod concurrency;
mod data_environment;
mod mappers;
mod pointers;

use super::*;
use crate::model::{Rule, Rules};

/// The rule, the legal program, the illegal program, and the rule that rejects the illegal one.
type RuleCase = (Rule, Program, Program, Rule);

/// Builds a case in which `rule` itself rejects `illegal`.
fn expect_violation(rule: Rule, legal: Program, illegal: Program) -> RuleCase {
    (rule, legal, illegal, rule)
}

/// Builds a case in which `illegal` reads storage that `rule` leaves uninitialized.
fn expect_uninitialized_read(rule: Rule, legal: Program, illegal: Program) -> RuleCase {
    (rule, legal, illegal, Rule::FreshStorageUndefined)
}

/// Builds a case in which `illegal` reads a copy that `rule` does not update.
fn expect_stale_read(rule: Rule, legal: Program, illegal: Program) -> RuleCase {
    (rule, legal, illegal, Rule::WritePoisonsOtherCopy)
}

/// Builds a case in which `illegal` accesses storage that `rule` leaves unmapped.
fn expect_unmapped_access(rule: Rule, legal: Program, illegal: Program) -> RuleCase {
    (rule, legal, illegal, Rule::UnmappedAccess)
}

/// Builds a case that maps `a` twice, exits once and requires `a` to be present. By `rule`, an exit
/// with `legal_clauses` leaves it mapped and an exit with `illegal_clauses` does not.
fn expect_absent_after_exit(rule: Rule, legal_clauses: &str, illegal_clauses: &str) -> RuleCase {
    let build_with_exit = |clauses| {
        build_c_program([
            enter_data("to: a"),
            enter_data("to: a"),
            exit_data(clauses),
            build_kernel("present to: a", "read a[0]"),
            exit_data("delete: a"),
        ])
    };
    (rule, build_with_exit(legal_clauses), build_with_exit(illegal_clauses), Rule::PresentModifier)
}

/// Builds a C program with one kernel, which has `clauses` and reads `access_path`.
fn build_read_program(clauses: &str, access_path: &str) -> Program {
    build_c_program([build_kernel(clauses, &format!("read {access_path}"))])
}

#[test]
fn each_rule_has_a_legal_and_an_illegal_program() {
    let cases = [
        data_environment::list_value_cases(),
        data_environment::list_ref_count_cases(),
        pointers::list_pointer_cases(),
        pointers::list_fortran_cases(),
        mappers::list_mapper_cases(),
        concurrency::list_concurrency_cases(),
    ]
    .concat();
    for (rule, legal, illegal, rejecting_rule) in &cases {
        let analysis = analyse(legal).unwrap_or_else(|rejection| panic!("{rule}: {rejection}"));
        assert!(analysis.rules.contains(*rule), "the legal program does not rely on {rule}");
        let rejection = analyse(illegal).err().unwrap_or_else(|| panic!("{rule}: not rejected"));
        assert_eq!(rejection.reason, (*rejecting_rule).into(), "{rule}");
        let message = rejection.to_string();
        assert!(
            message.contains("`: illegal by") || message.contains("`): illegal by"),
            "{message}"
        );
        assert!(message.contains("Likely fix: "), "{message}");
    }
    assert_eq!(cases.iter().map(|(rule, ..)| *rule).collect::<Rules>(), Rules::all());
}
