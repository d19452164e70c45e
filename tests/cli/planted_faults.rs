//! The diagnosis of known faults that are injected between GCC 12 and libgomp.

use itertools::Itertools;
use mapsmith::diagnose::{DivergenceKind as Kind, Layer};
use mapsmith::exec::repeat::diagnose_batch;
use mapsmith::ir::Program;
use mapsmith::model::TestCase;
use mapsmith::toolchain::Variant;

use crate::support::{PROJECT_ROOT, TestWorkspace, discover_toolchain};

/// Each fault of `shim.c`, and the divergence that it causes.
const FAULTS: [(&str, Kind); 14] = [
    ("TO_AS_ALLOC", Kind::MissingCopyToDevice),
    ("FROM_AS_ALLOC", Kind::MissingCopyToHost),
    ("TOFROM_AS_TO", Kind::MissingCopyToHost),
    ("TO_AS_TOFROM", Kind::UnexpectedCopyToHost),
    ("RELEASE_AS_FROM", Kind::UnexpectedCopyToHost),
    ("ALWAYS_DROPPED", Kind::MissingCopyToDevice),
    ("ALWAYS_ADDED", Kind::UnexpectedCopyToDevice),
    ("DELETE_AS_RELEASE", Kind::MissingRelease),
    ("RELEASE_AS_DELETE", Kind::EarlyRelease),
    ("SIZE_HALVED", Kind::WrongExtent),
    ("BIAS_CHANGED", Kind::WrongAttach),
    ("ATTACH_DROPPED", Kind::MissingAttach),
    ("ENTER_ITEMS_DROPPED", Kind::MissingAllocation),
    ("UPDATE_ITEMS_DROPPED", Kind::MissingCopyToDevice),
];

const DECLARATIONS: &str = r#"
format = 1
family = "mixed"
lang = "c"
types = [{ name = "t1", members = [{ name = "x", type = "int" }, { name = "p", type = "*[4]int" }] }]
objects = [{ name = "a", type = "[4]int" }, { name = "b", type = "t1" }]
"#;

/// The steps of each program. Together the programs expose every fault.
const PROGRAM_STEPS: [&str; 7] = [
    r#"{ kernel = { directive = { clauses = ["tofrom: a"] }, ops = ["add a[0:4]"] } }, { check = "a" }"#,
    r#"{ data = { directive = { clauses = ["to: a"] }, body = [{ write = "a" }, { kernel = { ops = ["read b.x"] } }] } },
       { check = "a" }"#,
    r#"{ kernel = { directive = { clauses = ["from: a"] }, ops = ["write a[0:4]"] } }, { check = "a" }"#,
    r#"{ kernel = { directive = { clauses = ["tofrom: b", "tofrom: b.p^[0:4]"] }, ops = ["add b.p^[0:4]"] } },
       { check = "b" }"#,
    r#"{ enter = { clauses = ["to: a"] } }, { kernel = { ops = ["add a[0:4]"] } },
       { kernel = { directive = { clauses = ["to: a"] }, ops = ["read a[0:4]"] } }, { write = "a" },
       { kernel = { directive = { clauses = ["always to: a"] }, ops = ["read a[0:4]"] } }, { write = "a" },
       { exit = { clauses = ["release: a"] } }, { check = "a" }"#,
    r#"{ enter = { clauses = ["to: a"] } }, { enter = { clauses = ["alloc: a"] } },
       { enter = { clauses = ["alloc: a"] } }, { exit = { clauses = ["release: a"] } }, { presence = "a[0]" },
       { exit = { clauses = ["delete: a"] } }, { presence = "a[0]" }"#,
    r#"{ data = { directive = { clauses = ["alloc: a"] }, body = [
         { update = { clauses = ["to: a"] } }, { kernel = { ops = ["read a[0:4]"] } },
       ] } }"#,
];

fn build_case(steps: &str) -> TestCase {
    let text = format!("{DECLARATIONS}steps = [{{ write = 'a' }}, {{ write = 'b' }}, {steps}]");
    TestCase::new(Program::from_toml("planted.toml", &text).unwrap()).unwrap()
}

#[test]
fn each_injected_fault_has_one_divergence_kind_in_the_compiler_layer() {
    let workspace = TestWorkspace::new();
    let inject_fault = |fault: &str| {
        let launcher = format!("{PROJECT_ROOT}/tests/data/planted-fault/launcher");
        workspace
            .write_script("launcher", &format!("PLANTED_FAULT={fault} exec '{launcher}' \"$@\""))
    };
    let launcher = inject_fault(FAULTS[0].0);
    let entry = "[toolchains.planted]\nextends = 'gcc-cpu'\nc = 'gcc-12'";
    workspace.write_file("mapsmith.toml", &format!("{entry}\nbuild-launcher = '{launcher:?}'\n"));
    let toolchain = discover_toolchain(&workspace, "planted");
    let variant = Variant { flags: "-O0".into(), ..toolchain.get_default_variant() };
    let cases = PROGRAM_STEPS.map(build_case);
    let actual = FAULTS.map(|(fault, _)| {
        inject_fault(fault);
        let results = diagnose_batch(
            &toolchain,
            &cases.iter().map(|case| (case, &variant)).collect::<Vec<_>>(),
        )
        .unwrap();
        let classes = (results.into_iter())
            .filter(|result| result.outcome.fails_at_run_time())
            .map(|result| {
                result.divergence.map(|divergence| (divergence.key.kind, divergence.key.layer))
            });
        (fault, classes.unique().collect_vec())
    });
    assert_eq!(actual, FAULTS.map(|(fault, kind)| (fault, vec![Some((kind, Layer::Compiler))])));
}

/// A workspace whose toolchain `planted` is GCC 12 with `fault`.
fn create_planted_workspace(fault: &str) -> TestWorkspace {
    let launcher =
        format!("env PLANTED_FAULT={fault} {PROJECT_ROOT}/tests/data/planted-fault/launcher");
    let entry = "[toolchains.planted]\nextends = 'gcc-cpu'\nc = 'gcc-12'";
    TestWorkspace::with_config(&format!("{entry}\nbuild-launcher = '{launcher}'\n"))
}

#[test]
fn lost_result_is_not_attributed_to_an_unused_pointer() {
    // GCC 12 does not attach `a[0].p`, which the kernel never uses.
    let text = r#"
format = 1
family = "deep-copy"
lang = "c"
types = [{ name = "t1", members = [{ name = "p", type = "*int" }, { name = "q", type = "null *int" }] }]
objects = [{ name = "a", type = "[2]t1" }]
steps = [{ data = { directive = { clauses = ["tofrom: a", "tofrom: a[0].p^"] }, body = [
  { kernel = { ops = ["read a[0:2].q"] } },
] } }]"#;
    let case = TestCase::new(Program::from_toml("planted.toml", text).unwrap()).unwrap();
    let workspace = create_planted_workspace("FROM_AS_ALLOC");
    let toolchain = discover_toolchain(&workspace, "planted");
    let variant = Variant { flags: "-O0".into(), ..toolchain.get_default_variant() };
    let result = diagnose_batch(&toolchain, &[(&case, &variant)]).unwrap().remove(0);
    assert_eq!(result.divergence.unwrap().key.kind, Kind::MissingCopyToHost);
}

#[test]
fn compare_reports_a_planted_fault_as_one_finding_with_its_divergence() {
    let workspace = create_planted_workspace("TO_AS_ALLOC");
    let options = "--family section-map --lang c --count 12 --seed 1 --no-sweep --time 1h --json";
    let output = workspace.run_mapsmith(&format!("compare gcc-12-cpu planted {options}"));
    let comparison = output.assert_exit_code(1).parse_json();
    let regressions = comparison["regressions"].as_array().unwrap();
    assert_eq!(
        regressions.iter().map(|entry| entry["finding"].as_str().unwrap()).unique().count(),
        1
    );
    assert_eq!(regressions[0]["divergence"]["kind"], "missing-copy-to-device");
}
