//! A workspace that mapsmith 0.1.0 wrote opens with no warning and with the same ids.
//!
//! Never regenerate `tests/data/format1-workspace`: it stands for the files that users have.

use std::fs;
use std::path::Path;
use std::process::Command;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::logs::{find_files, read_logged_programs};
use crate::support::{CommandOutput, PROJECT_ROOT, TestWorkspace};

/// The campaign of 6 programs on the toolchain `faulty`, all of which fail.
pub const CAMPAIGN_ID: &str = "28601894fb9ff311";
/// The options that selected the programs of that campaign, without the seed.
pub const PROGRAM_OPTIONS: &str = "--family short.toml --lang c --depth 1 --require update \
    --exclude large-array,struct,multi-dimensional,open-bound,procedure,heap-object --no-seeds \
    --no-sweep";
pub const BUILD_FINDING_ID: &str = "gcc-c-compiler-crash-ff8ddbfc";
pub const RUN_FINDING_ID: &str = "gcc-c-wrong-answer-050522e3";
/// The program that was reduced to the finding [`RUN_FINDING_ID`], which has a control.
pub const RUN_PROGRAM_ID: &str = "short-c-d1-47b1ff8299b36094";
/// The failing program whose reduction was interrupted after a checkpoint.
const CHECKPOINT_PROGRAM_ID: &str = "short-c-d1-3bad08a81ea6ef56";

/// Copies the fixture into a new workspace.
pub fn copy_fixture() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    let fixture = format!("{PROJECT_ROOT}/tests/data/format1-workspace/.");
    CommandOutput::from_command(Command::new("cp").arg("-r").arg(fixture).arg(workspace.path()))
        .assert_exit_code(0);
    // Under its real name, this file would hide the fixture's `runs/` from git.
    let runs = workspace.path().join("runs");
    fs::rename(runs.join("gitignore.txt"), runs.join(".gitignore")).unwrap();
    workspace
}

/// Removes the two stored failures that no finding explains, which `merge` would reduce.
pub fn remove_unreduced_failures(workspace: &TestWorkspace) {
    let unreduced_ids = [CHECKPOINT_PROGRAM_ID, "short-c-d1-df437caecd3565bc"];
    for path in find_files(&workspace.path().join("runs/failures"), "json") {
        if unreduced_ids.contains(&parse_program_id(&path)) {
            fs::remove_file(path).unwrap();
        }
    }
}

/// Builds `mapsmith <arguments> --json`, with the compiler of the toolchain `faulty` on `PATH`.
pub fn build_json_command(workspace: &TestWorkspace, arguments: &str) -> Command {
    let mut command = workspace.build_command(&format!("{arguments} --json"));
    command
        .env("PATH", format!("{PROJECT_ROOT}/tests/data/bin:{}", std::env::var("PATH").unwrap()));
    command
}

/// Runs a command, asserts exit status 0 and no warning, and returns its JSON output.
#[track_caller]
fn run_without_warning(workspace: &TestWorkspace, arguments: &str) -> Value {
    let output = CommandOutput::from_command(&mut build_json_command(workspace, arguments))
        .assert_exit_code(0);
    assert!(!output.stderr.contains("warning"), "{arguments}: {}", output.stderr);
    output.parse_json()
}

/// The value of `key` in each element of `array`.
fn collect_field(array: &Value, key: &str) -> Value {
    array.as_array().unwrap().iter().map(|element| element[key].clone()).collect()
}

/// The part of the file name before the first dot.
fn parse_program_id(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap()
}

#[test]
fn findings_keep_their_ids_marks_and_reproducers() {
    let workspace = copy_fixture();
    let listing = run_without_warning(&workspace, "findings");
    let ids = [BUILD_FINDING_ID, RUN_FINDING_ID];
    assert_eq!(collect_field(&listing["findings"], "id"), json!(ids));
    let expected_marks = json!([
        {"reported": "https://example.org/1", "note": "injected by a wrapper"},
        {"ruling": "valid", "reading": "The update is required.", "model_labelled": true},
    ]);
    assert_eq!(collect_field(&listing["findings"], "marks"), expected_marks);

    assert_eq!(run_without_warning(&workspace, "report")["findings"], 2);
    let read_file = |path: &str| fs::read_to_string(workspace.path().join(path)).unwrap();
    for id in ids {
        assert!(read_file("runs/report/index.html").contains(id));
        run_without_warning(&workspace, &format!("findings export {id} --out exported"));
        let [exported, stored] =
            ["exported", "findings"].map(|parent| read_file(&format!("{parent}/{id}/repro.c")));
        assert_eq!(exported, stored);
    }
    run_without_warning(
        &workspace,
        &format!("findings export {BUILD_FINDING_ID} --format dejagnu"),
    );
}

#[test]
fn programs_keep_their_ids_and_results() {
    let workspace = copy_fixture();
    for (directory, extension, file_count, result_count) in [
        ("corpus", "toml", 5, 1),
        ("runs/failures", "json", 6, 1),
        ("runs/generated", "toml", 2, 0),
    ] {
        let paths = find_files(&workspace.path().join(directory), extension);
        assert_eq!(paths.len(), file_count, "{directory}");
        for id in paths.iter().map(|path| parse_program_id(path)) {
            let program = run_without_warning(&workspace, &format!("show {id}"));
            assert_eq!(program["id"], id);
            let results = program["results"].as_array().unwrap().iter();
            let failure_count = results.filter(|result| result["failure"].is_object()).count();
            assert_eq!(failure_count, result_count, "{id}");
        }
    }
    let generate = format!("generate {PROGRAM_OPTIONS} --seed 2 --count 2 --out regenerated");
    let generated = run_without_warning(&workspace, &generate);
    let expected_ids = json!(["short-c-d1-882c512d4eb765e0", "short-c-d1-624f07578893a35a"]);
    assert_eq!(collect_field(&generated["programs"], "id"), expected_ids);
}

#[test]
fn recheck_compares_with_the_stored_results() {
    let workspace = copy_fixture();
    // Only `runs/recheck.json` records that this built-in finding fails on `faulty`.
    let ids = format!("gcc-c-wrong-answer-1fb02445 {BUILD_FINDING_ID} {RUN_FINDING_ID}");
    let recheck = run_without_warning(&workspace, &format!("recheck {ids} --toolchain faulty"));
    assert_eq!(collect_field(&recheck["results"], "change"), json!(vec!["still-failing"; 3]));
}

#[test]
fn the_campaign_merges_and_resumes() {
    let workspace = copy_fixture();
    remove_unreduced_failures(&workspace);
    let merged = run_without_warning(&workspace, &format!("merge {CAMPAIGN_ID}"));
    assert_eq!(merged["outcomes"], json!({"wrong-answer": 3, "compiler-crash": 3}));
    assert_eq!((&merged["problems"], &merged["unfinished"]), (&json!([]), &json!(false)));
    let listing = run_without_warning(&workspace, "findings");
    assert_eq!(
        collect_field(&listing["findings"], "id"),
        json!([BUILD_FINDING_ID, RUN_FINDING_ID])
    );

    let earlier_programs = read_logged_programs(&workspace);
    let resumed = run_without_warning(&workspace, "fuzz --resume --count 7");
    assert_eq!((&resumed["campaign"], &resumed["programs"]), (&json!(CAMPAIGN_ID), &json!(7)));
    let programs = read_logged_programs(&workspace);
    let (last, others) = programs.split_last().unwrap();
    assert_eq!((last.0, others.iter().collect_vec()), (6, earlier_programs.iter().collect_vec()));
}

#[test]
fn minimize_continues_in_the_stored_checkpoint() {
    let workspace = copy_fixture();
    let list_checkpoints = || {
        find_files(&workspace.path().join("runs/minimize"), "json")
            .into_iter()
            .sorted()
            .collect_vec()
    };
    let earlier_checkpoints = list_checkpoints();
    let minimize = format!("minimize {CHECKPOINT_PROGRAM_ID} --toolchain faulty");
    assert_eq!(run_without_warning(&workspace, &minimize)["verdict"], "confirmed");
    assert_eq!(list_checkpoints(), earlier_checkpoints);
}

#[test]
fn the_baseline_compares_with_its_toolchain() {
    let comparison =
        run_without_warning(&copy_fixture(), "compare baseline.json gcc-12-cpu --time 1h");
    assert_eq!(comparison["programs"], 3);
    for key in ["regressions", "fixes", "dropped"] {
        assert_eq!(comparison[key], json!([]), "{key}");
    }
}
