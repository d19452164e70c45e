//! Known findings steer a campaign away from their triggers, and do not hide new defects.

use serde_json::Value;

use crate::logs::{DROP_UPDATES_LAUNCHER, UPDATE_PROGRAM_OPTIONS};
use crate::support::TestWorkspace;

fn get_number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_campaign_on_clang_22_avoids_its_known_defects_and_keeps_its_coverage() {
    let programs = "--lang c --count 200 --seed 7 --no-sweep --json";
    let steered =
        TestWorkspace::new().run_mapsmith(&format!("fuzz --toolchain llvm-22-cpu {programs}"));
    let steered = steered.assert_exit_code(0).parse_json();
    let buckets = steered["buckets"].as_array().unwrap().iter();
    let known_buckets = buckets.filter(|bucket| bucket["known"].is_string());
    let count_runs = |bucket: &Value| {
        bucket["verified"].as_array().unwrap().len() as f64 + get_number(&bucket["screened"])
    };
    let known_fraction = known_buckets.map(count_runs).sum::<f64>() / get_number(&steered["cells"]);
    assert!(
        known_fraction > 0.0 && known_fraction <= 0.05,
        "{known_fraction} of the cells fail from known findings"
    );
    assert!(
        get_number(&steered["outcomes"]["pass"]) >= 0.9 * get_number(&steered["cells"]),
        "{steered}"
    );

    // A trigger names repeated items with `to` or `from`, which is nearly all of them.
    let unsteered = format!("generate --out out --exclude repeated-item {programs}");
    let unsteered = TestWorkspace::new().run_mapsmith(&unsteered).assert_exit_code(0).parse_json();
    let coverage_ratio =
        get_number(&steered["coverage"]["triples"]) / get_number(&unsteered["triples"]);
    assert!(coverage_ratio >= 0.9, "{coverage_ratio} of the triples are kept");
}

#[test]
fn fault_injected_into_clang_22_is_a_new_finding() {
    let workspace = TestWorkspace::new();
    let launcher = workspace.write_script("launcher", DROP_UPDATES_LAUNCHER);
    let entry = "[toolchains.llvm-22-cpu]\nextends = 'llvm-cpu'\nc = 'clang-22'";
    workspace.write_file("mapsmith.toml", &format!("{entry}\nbuild-launcher = {launcher:?}\n"));
    let options =
        format!("{UPDATE_PROGRAM_OPTIONS} --exclude strided-update,update-iterator,repeated-item");
    workspace
        .run_mapsmith(&format!("fuzz --toolchain llvm-22-cpu {options} --count 4"))
        .assert_exit_code(0);
    let report = workspace
        .run_mapsmith("minimize --all --toolchain llvm-22-cpu --json")
        .assert_exit_code(0)
        .parse_json();
    let results = report["results"].as_array().unwrap();
    assert!(results.iter().any(|result| result["new"] == true), "{report}");
}
