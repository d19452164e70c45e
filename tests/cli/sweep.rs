//! The sweep of small programs, and the recall benchmark.

use serde_json::json;

use crate::logs::read_logged_programs;
use crate::support::TestWorkspace;

/// One kernel on one array, with few enough choices for the shortest sweep.
const KERNEL_GRAMMAR: &str = r#"format = 1
name = "kernel"
extends = "common"

[rules.program]
sort = "program"
choices = [{ make = "program", objects = 1, steps = 3 }]

[rules.object]
sort = "object"
choices = [{ make = "object", shape = "values", type = "int" }]

[rules.step]
sort = "step"
choices = [{ make = "kernel", item = "whole", loops = "serial" }]
"#;

#[test]
fn sweep_of_a_user_grammar_resumes_and_ends_at_100_percent() {
    let workspace = TestWorkspace::new();
    workspace.write_file("kernel.toml", KERNEL_GRAMMAR);
    let programs = "--sweep --family kernel.toml --lang c --depth 1";
    let fuzz = format!("fuzz {programs} --toolchain gcc-12-cpu --no-known --seed 1");
    let partial = workspace.run_mapsmith(&format!("{fuzz} --count 4")).assert_exit_code(0).stdout;
    assert!(partial.contains("Sweep: 25% covered (4 of 16 small programs)."), "{partial}");
    let resumed = workspace.run_mapsmith(&format!("{fuzz} --resume --time 1h --json"));
    assert_eq!(
        resumed.assert_exit_code(0).parse_json()["sweep"],
        json!({"programs": 16, "covered": 16, "skipped": 0, "percent": 100.0})
    );

    let logged = read_logged_programs(&workspace);
    let shown = workspace.run_mapsmith(&format!("show {} --json", logged[15].1));
    assert_eq!(shown.assert_exit_code(0).parse_json()["results"][0]["variant"]["flags"], "-O0");
    let generate = format!("generate {programs} --count 99 --seed 2 --out programs --json");
    let generated = workspace.run_mapsmith(&generate).assert_exit_code(0).parse_json();
    let generated_ids = generated["programs"].as_array().unwrap().iter().map(|file| &file["id"]);
    assert!(generated_ids.eq(logged.iter().map(|(_, id)| id)));
}

#[test]
fn recall_lists_the_built_in_defects_that_a_campaign_missed() {
    let workspace = TestWorkspace::new();
    workspace.write_file("kernel.toml", KERNEL_GRAMMAR);
    let options = "--family kernel.toml --lang c --depth 1 --toolchain gcc-12-cpu --json";
    let output = workspace.run_mapsmith(&format!("bench --only recall --recall-time 1s {options}"));
    let row = &output.assert_exit_code(0).parse_json()["rows"][0];
    assert_eq!(row["measure"], "gcc-12-cpu: recall after 1 s");
    assert!(row["detail"].as_str().unwrap().contains("\nmissed gcc-c-"), "{row}");
}
