//! `nightly` and `merge`, on a compiler with an injected fault.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Output, Stdio};
use std::time::SystemTime;

use itertools::Itertools;
use mapsmith::store::Workspace;
use mapsmith::workflow::prune::prune_runs;
use regex::Regex;
use rustix::process::Signal;
use serde_json::Value;

use crate::compare::{break_second_variants, create_workspace_with_second_variants};
use crate::logs::{
    DROP_UPDATES_LAUNCHER, STUB_FUZZ_OPTIONS, UPDATE_PROGRAM_OPTIONS, create_launcher_workspace,
    create_stub_workspace, find_files, format_stub_launcher, send_signal,
};
use crate::support::TestWorkspace;

/// A configured toolchain whose compiler does not exist.
const UNUSABLE_ENTRY: &str = "[toolchains.missing]\nextends = 'gcc-cpu'\nc = 'no-such-compiler'\n";

/// The contents of `summary.md` and `junit.xml`.
fn read_reports(workspace: &TestWorkspace) -> [String; 2] {
    ["summary.md", "junit.xml"]
        .map(|name| fs::read_to_string(workspace.path().join("runs/report").join(name)).unwrap())
}

/// Asserts that both reports contain `expected`, and that JUnit has an error.
#[track_caller]
fn assert_problem_reported(workspace: &TestWorkspace, expected: &str) {
    let [summary, junit] = read_reports(workspace);
    assert!(summary.contains(expected), "{summary}");
    assert!(junit.contains(expected) && junit.contains("<error"), "{junit}");
}

/// Runs `nightly` with two workers, and sends it `signal` once its recheck has finished.
fn signal_after_recheck(workspace: &TestWorkspace, options: &str, signal: Signal) -> Output {
    let mut command = workspace.build_command(&format!("nightly {options} --json"));
    command.env("SLURM_CPUS_PER_TASK", "2").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "Replaying the corpus."));
    send_signal(&child, signal);
    child.wait_with_output().unwrap()
}

#[test]
fn finding_is_reported_once_and_survives_pruning() {
    let workspace = create_launcher_workspace(DROP_UPDATES_LAUNCHER);
    let options = format!("{UPDATE_PROGRAM_OPTIONS} --toolchain stand-in");
    for shard in 1..=2 {
        workspace
            .run_mapsmith(&format!("fuzz {options} --count 6 --shard {shard}/2"))
            .assert_exit_code(0);
    }
    let first = workspace.run_mapsmith("merge --json").assert_exit_code(1).parse_json();
    assert_eq!(first["programs"], 6);
    let id = first["new_findings"][0]["id"].as_str().unwrap();
    let read_report = |key: &str| fs::read_to_string(first[key].as_str().unwrap()).unwrap();
    assert!(read_report("site").contains(id) && read_report("summary").contains(id));
    assert!(read_report("junit").contains(id) && read_report("junit").contains("<failure"));

    let second_merge = workspace.run_mapsmith("merge --json").assert_exit_code(0).parse_json();
    assert_eq!(second_merge["new_findings"].as_array().unwrap().len(), 0);

    // The finding now labels its failures.
    let later = workspace
        .run_mapsmith(&format!("fuzz {options} --count 6 --json"))
        .assert_exit_code(0)
        .parse_json();
    let mut failures = later["failures"].as_array().unwrap().iter();
    assert!(failures.any(|failure| failure["known"].is_string()), "{later}");

    // Another fault is still new.
    let wider_options = options.replace("--require update", "");
    workspace.write_script(
        "launcher",
        &DROP_UPDATES_LAUNCHER.replace("/omp target update/d", "s/map(tofrom:/map(to:/"),
    );
    let other = workspace
        .run_mapsmith(&format!("fuzz {wider_options} --exclude update --count 32 --json"))
        .assert_exit_code(0)
        .parse_json();
    let is_new_wrong_answer =
        |failure: &Value| failure["known"].is_null() && failure["outcome"] == "wrong-answer";
    assert!(other["failures"].as_array().unwrap().iter().any(is_new_wrong_answer), "{other}");

    // With every batch passing, the run has no new finding, however far it gets.
    workspace.write_script("launcher", &format_stub_launcher());
    fs::remove_dir_all(workspace.path().join("runs/failures")).unwrap();
    let options = wider_options.replace("--seed 1", "");
    let result = workspace
        .run_mapsmith(&format!("nightly {options} --seed 2 --time 8s --disk-budget 0 --json"));
    // On a slow machine no program may finish in time, which makes the run incomplete.
    let expected_status = if result.parse_json()["outcomes"]["pass"].is_null() { 4 } else { 0 };
    let result = result.assert_exit_code(expected_status).parse_json();
    assert!(result["pruned"]["removed"].as_u64() > Some(0));
    assert_eq!(find_files(&workspace.path().join("runs/campaigns"), "json").len(), 1);
    assert!(workspace.path().join("findings").join(id).join("reproduce.sh").exists());
    assert!(!read_report("junit").contains("<failure"));
}

#[test]
fn unusable_configured_toolchain_is_an_error_in_status_and_reports() {
    let workspace = create_stub_workspace();
    let config = fs::read_to_string(workspace.path().join("mapsmith.toml")).unwrap();
    workspace.write_file("mapsmith.toml", &format!("{config}{UNUSABLE_ENTRY}"));
    let options = format!("{STUB_FUZZ_OPTIONS} --toolchain missing");
    workspace.run_mapsmith(&format!("fuzz {options} --count 1")).assert_exit_code(3);
    for command in ["merge".to_owned(), format!("nightly {options} --time 3s")] {
        workspace.run_mapsmith(&command).assert_exit_code(3);
        assert_problem_reported(&workspace, "no-such-compiler");
    }
    workspace.run_mapsmith("nightly --toolchain missing").assert_exit_code(3);
    assert_problem_reported(&workspace, "no working toolchain");
    workspace.run_mapsmith("nightly --family no-such-family").assert_exit_code(2);
    assert_problem_reported(&workspace, "no-such-family");
}

#[test]
fn interrupted_or_killed_run_replaces_the_previous_summary() {
    let workspace = create_stub_workspace();
    assert_eq!(
        signal_after_recheck(&workspace, STUB_FUZZ_OPTIONS, Signal::TERM).status.code(),
        Some(4)
    );
    assert_problem_reported(&workspace, "interrupted");
    signal_after_recheck(&workspace, STUB_FUZZ_OPTIONS, Signal::KILL);
    assert_problem_reported(&workspace, "killed");
}

#[test]
fn merge_reports_missing_shards_and_toolchains_that_stopped_in_a_shard() {
    let workspace = create_launcher_workspace(&format_stub_launcher());
    let get_command =
        |shard| format!("fuzz {STUB_FUZZ_OPTIONS} --seed 1 --count 8 --shard {shard}/2");
    workspace.run_mapsmith(&get_command(0)).assert_exit_code(0);
    workspace.run_mapsmith("merge").assert_exit_code(4);
    assert_problem_reported(&workspace, "never started: 1/2");

    workspace.write_script("launcher", "grep -qs 'void case_' program.c && exit 1\nexec \"$@\"");
    workspace.run_mapsmith(&get_command(1)).assert_exit_code(3);
    workspace.write_script("launcher", &format_stub_launcher());
    workspace.run_mapsmith("merge").assert_exit_code(3);
    assert_problem_reported(&workspace, "shard 1/2: stand-in");
}

#[test]
fn rechecks_rotate_and_those_not_run_are_reported_as_skipped() {
    // The delay keeps the built-in findings from fitting into the budget of one run.
    let workspace = create_launcher_workspace("grep -qs got program.c && sleep 1\nexec \"$@\"");
    let options = "--toolchain stand-in --lang c --family section-map --depth 1 --no-sweep";
    workspace.run_mapsmith(&format!("fuzz {options} --count 0")).assert_exit_code(4);
    let run_nightly = || {
        let output =
            signal_after_recheck(&workspace, &format!("{options} --time 30s"), Signal::TERM);
        let result: Value = serde_json::from_slice(&output.stdout).unwrap();
        let rechecks = result["rechecks"].as_array().unwrap().iter();
        let built = rechecks.filter(|recheck| recheck["change"] != "not-tested");
        let names = built.map(|entry| format!("{} {}", entry["finding"], entry["variant"]["mode"]));
        (names.collect::<BTreeSet<_>>(), result)
    };
    let (first_names, result) = run_nightly();
    assert!(first_names.iter().any(|name| name.starts_with("\"gcc-")), "{first_names:?}");

    let [summary, junit] = read_reports(&workspace);
    let skipped = result["skipped_rechecks"].as_array().unwrap();
    let (_, skipped_section) = summary.split_once("## Skipped rechecks").unwrap();
    assert!(
        skipped.iter().all(|entry| skipped_section.contains(entry["finding"].as_str().unwrap()))
    );
    let rechecks = result["rechecks"].as_array().unwrap();
    let not_tested_count = rechecks.len() - first_names.len();
    assert!(not_tested_count > 0);
    let get_count = |message| junit.matches(&format!("<skipped message=\"{message}")).count();
    assert_eq!(get_count("the toolchain cannot run it"), not_tested_count);
    assert_eq!(get_count("not rechecked"), skipped.len());
    let pattern = Regex::new("<testcase name=\"[^\"]*").unwrap();
    let test_names = pattern.find_iter(&junit).map(|name| name.as_str()).collect_vec();
    assert!(test_names.len() > rechecks.len() && test_names.iter().all_unique(), "{junit}");

    let (second_names, _) = run_nightly();
    assert!(!second_names.is_empty() && second_names.is_disjoint(&first_names), "{second_names:?}");
}

#[test]
fn finding_or_regression_saved_by_an_aborted_run_is_reported_by_the_next() {
    let workspace = create_launcher_workspace(DROP_UPDATES_LAUNCHER);
    let options = format!("{UPDATE_PROGRAM_OPTIONS} --toolchain stand-in --no-known");
    let fuzz_output = workspace
        .run_mapsmith(&format!("fuzz {options} --count 3 --verify-all --json"))
        .assert_exit_code(0);
    let merge = format!("merge {} --json", fuzz_output.parse_json()["campaign"].as_str().unwrap());
    // The run saves its findings, and then aborts because its summary's path is a directory.
    let block_summary = r#"summary=${0%/*}/runs/report/summary.md
        rm -f "$summary" 2>/dev/null; mkdir -p "$summary/subdirectory" 2>/dev/null"#;
    workspace.write_script("launcher", &format!("{block_summary}\n{DROP_UPDATES_LAUNCHER}"));
    workspace.run_mapsmith(&merge).assert_exit_code(3);
    workspace.write_script("launcher", DROP_UPDATES_LAUNCHER);
    fs::remove_dir_all(workspace.path().join("runs/report/summary.md")).unwrap();
    let id = workspace.run_mapsmith("findings --json").assert_exit_code(0).parse_json()["findings"]
        [0]["id"]
        .clone();
    let has_finding = |entries: &Value, key: &str| {
        entries.as_array().unwrap().iter().any(|entry| entry[key] == id)
    };
    assert!(has_finding(
        &workspace.run_mapsmith(&merge).assert_exit_code(1).parse_json()["new_findings"],
        "id"
    ));
    workspace.run_mapsmith(&merge).assert_exit_code(0);

    // The compiler is fixed, and then breaks again.
    workspace.write_script("launcher", "exec \"$@\"");
    workspace.run_mapsmith("recheck --toolchain stand-in --no-known").assert_exit_code(1);
    workspace.write_script("launcher", DROP_UPDATES_LAUNCHER);
    signal_after_recheck(&workspace, &options.replace("--seed 1", "--seed 2"), Signal::KILL);
    let rechecks =
        workspace.run_mapsmith(&merge).assert_exit_code(1).parse_json()["rechecks"].take();
    assert!(
        has_finding(&rechecks, "finding") && rechecks[0]["change"] == "regressed",
        "{rechecks}"
    );
    workspace.run_mapsmith(&merge).assert_exit_code(0);
}

#[test]
fn lost_feature_mode_or_flag_set_is_a_problem_until_the_history_is_removed() {
    let workspace = create_workspace_with_second_variants();
    workspace
        .run_mapsmith(&format!(
            "fuzz {UPDATE_PROGRAM_OPTIONS} --toolchain stand-in --no-known --count 1"
        ))
        .assert_exit_code(0);
    // A history without capabilities must load, and keep its entries.
    let history = workspace
        .write_file("runs/compilers.json", r#"{"format": 1, "compilers": [["old", "c"]]}"#);
    workspace.run_mapsmith("merge").assert_exit_code(0);
    assert!(fs::read_to_string(&history).unwrap().contains("\"old\""));
    break_second_variants(&workspace);
    for _ in 0..2 {
        workspace.run_mapsmith("merge").assert_exit_code(3);
        for loss in ["the feature close", "the memory mode second", "the flag set -O0 -DSECOND"] {
            assert_problem_reported(&workspace, loss);
        }
    }
    fs::remove_file(history).unwrap();
    workspace.run_mapsmith("merge").assert_exit_code(0);
}

#[test]
fn unreadable_finding_is_a_problem_in_status_and_reports() {
    let workspace = create_stub_workspace();
    workspace
        .run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --seed 1 --count 1"))
        .assert_exit_code(0);
    workspace.write_file("findings/truncated/finding.json", "{");
    workspace.run_mapsmith("merge").assert_exit_code(3);
    assert_problem_reported(&workspace, "finding truncated");
}

#[test]
fn failures_without_a_finding_are_pruned_last() {
    let workspace = create_launcher_workspace(DROP_UPDATES_LAUNCHER);
    workspace
        .run_mapsmith(&format!(
            "fuzz {UPDATE_PROGRAM_OPTIONS} --toolchain stand-in --no-known --count 3"
        ))
        .assert_exit_code(0);
    let list_files =
        |directory: &str| find_files(&workspace.path().join("runs").join(directory), "json");
    let failures = list_files("failures");
    assert!(!failures.is_empty());
    for path in &failures {
        fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    let store = Workspace::open(workspace.path()).unwrap();
    let prune_to = |budget| prune_runs(&store, budget, SystemTime::now()).unwrap();
    prune_to(prune_to(u64::MAX).remaining_bytes - 1);
    assert_eq!((list_files("failures").len(), list_files("campaigns").len()), (failures.len(), 0));
    prune_to(0);
    assert!(list_files("failures").is_empty());
}
