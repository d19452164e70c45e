//! The divergences of built-in findings.

use std::fs;

use itertools::Itertools;
use mapsmith::diagnose::Property;
use mapsmith::diagnose::{Divergence, format_summary};
use mapsmith::exec::diagnosis::find_divergences;
use mapsmith::exec::repeat::diagnose_batch;
use mapsmith::ir::Program;
use mapsmith::model::TestCase;
use mapsmith::toolchain::Variant;

use crate::support::{
    PROJECT_ROOT, TestWorkspace, discover_toolchain, format_newest_compilers_config,
};

/// Asserts the kind, the layer and the item of each finding in `expected` on `toolchain_name`, and
/// returns the divergences. The findings share a language.
#[track_caller]
fn assert_divergences(toolchain_name: &str, expected: &[(&str, &str)]) -> Vec<Divergence> {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let toolchain = discover_toolchain(&workspace, toolchain_name);
    let load_case = |(id, _): &(&str, &str)| {
        let text =
            fs::read_to_string(format!("{PROJECT_ROOT}/findings/{id}/program.toml")).unwrap();
        TestCase::new(Program::from_toml(id, &text).unwrap()).unwrap()
    };
    let cases = expected.iter().map(load_case).collect_vec();
    let variant = Variant { flags: "-O0".into(), ..toolchain.get_default_variant() };
    let results =
        diagnose_batch(&toolchain, &cases.iter().map(|case| (case, &variant)).collect::<Vec<_>>());
    let divergences =
        results.unwrap().into_iter().map(|result| result.divergence.unwrap()).collect_vec();
    let actual = (divergences.iter())
        .map(|Divergence { key, item, .. }| format!("{} {} {item}", key.kind, key.layer));
    assert_eq!(actual.collect_vec(), expected.iter().map(|(_, text)| *text).collect_vec());
    divergences
}

#[test]
fn clang_22_findings_have_their_known_causes() {
    let divergences = assert_divergences(
        "llvm-22-cpu",
        &[
            ("llvm-c-wrong-answer-2b12bec2", "missing-copy-to-device runtime a.x"),
            ("llvm-c-wrong-answer-131c9a89", "missing-release runtime a.x"),
            ("llvm-c-crash-42bb9bfa", "wrong-extent compiler a.s.y"),
            ("llvm-c-crash-f63b3931", "missing-attach compiler a.p"),
        ],
    );
    assert_eq!(
        format_summary(&divergences[0], divergences[0].key.properties, 90),
        "map(always, tofrom: a) skips the copy of a.x if it holds an attached pointer"
    );
}

#[test]
fn gfortran_16_findings_have_their_known_causes() {
    assert_divergences(
        "gcc-16-cpu",
        &[
            ("gcc-fortran-crash-22798d41", "misaligned-allocation compiler a%q"),
            ("gcc-fortran-crash-30381f3f", "missing-attach compiler a%q(1)%p"),
            ("gcc-fortran-wrong-answer-81006483", "missing-release compiler a%p"),
        ],
    );
}

#[test]
fn a_threaded_program_gets_the_divergence_of_its_sequential_form() {
    let text = "format = 1\nfamily = 'test'\nlang = 'c'
        types = [{ name = 't1', members = [{ name = 'p', type = '*[2][2]int' }] }]
        objects = [{ name = 'a', type = 't1' }]
        steps = [
          { write = 'a' },
          { taskgroup = [{ kernel = { directive = { clauses = ['tofrom: a.p^[0:2][0:2]'], nowait = true }, ops = ['add a.p^[0][0]'] } }] },
          { check = 'a' },
        ]";
    let case = TestCase::new(Program::from_toml("test", text).unwrap()).unwrap();
    let toolchain = discover_toolchain(&TestWorkspace::new(), "llvm-22-cpu");
    let variant = Variant { flags: "-O0".into(), ..toolchain.get_default_variant() };
    let divergence = find_divergences(&toolchain, &[(&case, &variant)]).unwrap().remove(0).unwrap();
    assert_eq!(divergence.key.kind.to_string(), "missing-attach");
    assert!(!divergence.key.properties.contains(Property::Concurrent));
    let source = mapsmith::emit::emit_standalone(&case.program, &case.analysis);
    assert_eq!(source.lines().nth(divergence.line - 1).unwrap().trim(), divergence.construct);
    assert!(divergence.construct.ends_with("nowait"), "{divergence:?}");
}
