//! `fuzz`, `generate` and `show`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use itertools::Itertools;
use serde_json::Value;

use crate::logs::{
    STUB_FUZZ_OPTIONS, UPDATE_PROGRAM_OPTIONS, create_launcher_workspace, create_stub_workspace,
    find_files, format_stub_launcher, read_logged_programs,
};
use crate::support::{CommandOutput, TestWorkspace};

fn collect_ids(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap()).collect()
}

#[test]
fn fuzz_finds_failures_that_reproduce_from_the_shown_source() {
    let workspace = TestWorkspace::new();
    let options = "--family mapper-chain --depth 3 --toolchain llvm-22-cpu --no-known --no-sweep";
    let summary = workspace
        .run_mapsmith(&format!("fuzz {options} --count 12 --seed 1 --json"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(summary["programs"], 12);
    let outcomes = summary["outcomes"].as_object().unwrap().values();
    assert_eq!(summary["cells"], outcomes.flat_map(Value::as_u64).sum::<u64>());
    for (lang, file) in [("c", "shown.c"), ("fortran", "shown.f90")] {
        let failures = summary["failures"].as_array().unwrap();
        let failure = failures.iter().find(|failure| failure["lang"] == lang).unwrap();
        let id = failure["id"].as_str().unwrap();
        assert!(id.starts_with(&format!("mapper-chain-{lang}-d3-")), "{id}");
        let shown = workspace
            .run_mapsmith(&format!("show {} --json", &id[id.len() - 16..][..8]))
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(shown["results"][0]["failure"]["standing"], "verified");
        workspace.write_file(file, shown["source"].as_str().unwrap());
        workspace
            .run_mapsmith(&format!("replay {file} --toolchain llvm-22-cpu --all-flags"))
            .assert_exit_code(1);
    }
}

#[test]
fn programs_depend_on_the_seed_and_not_on_jobs_batches_or_shards() {
    let run = |options: &[&str]| {
        let workspace = create_stub_workspace();
        for option in options {
            workspace
                .run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --count 80 {option}"))
                .assert_exit_code(0);
        }
        read_logged_programs(&workspace)
    };
    let baseline_programs = run(&["--seed 5 --jobs 1"]);
    assert_eq!(baseline_programs.iter().map(|(_, id)| id).unique().count(), 80);
    assert_eq!(run(&["--seed 5 --jobs 3 --batch 7"]), baseline_programs);
    assert_eq!(run(&["--seed 5 --shard 2/2", "--seed 5 --shard 1/2"]), baseline_programs);
    assert_ne!(run(&["--seed 6"]), baseline_programs);
}

/// A change here changes what every recorded seed means.
#[test]
fn a_seed_gives_the_pinned_ids() {
    let command = "generate --family mapper-chain --depth 3 --seed 1 --count 12 --out out --json";
    let generated = TestWorkspace::new().run_mapsmith(command).assert_exit_code(0).parse_json();
    let ids = collect_ids(&generated["programs"]);
    assert_eq!(
        [ids[0], ids[11]],
        ["mapper-chain-c-d3-88c8b500de87e873", "mapper-chain-fortran-d3-029ce7a4121e10f5"]
    );
}

#[test]
fn a_program_that_was_not_stored_is_generated_again() {
    let workspace = create_stub_workspace();
    workspace
        .run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --count 40 --seed 1"))
        .assert_exit_code(0);
    assert!(!find_files(&workspace.path().join("corpus"), "toml").is_empty());
    fs::remove_dir_all(workspace.path().join("corpus")).unwrap();
    let (_, id) = read_logged_programs(&workspace).pop().unwrap();
    let shown =
        workspace.run_mapsmith(&format!("show {id} --json")).assert_exit_code(0).parse_json();
    assert_eq!((&shown["id"], &shown["results"][0]["outcome"]), (&id.into(), &"pass".into()));
}

#[test]
fn a_failure_that_needs_a_batch_is_counted_and_not_reported() {
    let fail_in_batches = r#"[[ -e program.c ]] && sed -i '/void case_.*{/a __builtin_trap();' program.c
        exec "$@""#;
    let workspace = create_launcher_workspace(fail_in_batches);
    let command =
        format!("fuzz --toolchain stand-in {UPDATE_PROGRAM_OPTIONS} --count 4 --verify-all --json");
    let summary = workspace.run_mapsmith(&command).assert_exit_code(0).parse_json();
    assert_eq!((&summary["batch_only"], &summary["outcomes"]["pass"]), (&4.into(), &4.into()));
    assert!(collect_ids(&summary["failures"]).is_empty());
}

#[test]
fn a_failure_that_the_host_run_shares_is_suspect() {
    let always_fail = r#"grep -qs -e 'void case_' -e 'check %d: got' program.c &&
        sed -i -E '/(void case_|int main).*\{/a __builtin_trap();' program.c
        exec "$@""#;
    let workspace = create_launcher_workspace(always_fail);
    let summary = workspace
        .run_mapsmith(&format!(
            "fuzz --toolchain stand-in {UPDATE_PROGRAM_OPTIONS} --count 4 --json"
        ))
        .assert_exit_code(0)
        .parse_json();
    assert!(collect_ids(&summary["failures"]).is_empty());
    let shown = workspace
        .run_mapsmith(&format!("show {}", collect_ids(&summary["suspects"])[0]))
        .assert_exit_code(0);
    assert!(shown.stdout.contains("Suspect: the host-only run fails too"), "{}", shown.stdout);
}

#[test]
fn a_toolchain_that_breaks_is_stopped_and_yields_no_failure() {
    let workspace = create_launcher_workspace(&format!(
        "grep -qs 'void case_' program.c && exit 1\n{}",
        format_stub_launcher()
    ));
    let summary = workspace
        .run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --count 100 --json"))
        .assert_exit_code(3)
        .parse_json();
    assert!(summary["stopped"]["stand-in"].is_string());
    assert_eq!((&summary["programs"], collect_ids(&summary["failures"]).len()), (&0.into(), 0));
}

#[test]
fn a_campaign_that_tested_nothing_does_not_report_no_failures() {
    let workspace = create_stub_workspace();
    for (count, status, expected, unexpected) in
        [(0, 4, "Nothing was tested", "No failures"), (1, 0, "No failures.", "Nothing was tested")]
    {
        let stdout = workspace
            .run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --count {count}"))
            .assert_exit_code(status)
            .stdout;
        assert!(stdout.contains(expected) && !stdout.contains(unexpected), "{stdout}");
    }
}

#[test]
fn threaded_runs_on_one_cpu_are_counted_as_weakly_tested() {
    let workspace = create_stub_workspace();
    let options = "--toolchain stand-in --lang c --family multithread --require host-threads";
    let mut command =
        workspace.build_command(&format!("fuzz {options} --no-known --count 3 --json"));
    let summary = CommandOutput::from_command(command.env("SLURM_CPUS_PER_TASK", "1"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!((&summary["cells"], &summary["weakly_tested"]), (&6.into(), &6.into()));
}

#[test]
fn fuzz_with_only_gcc_12_lists_unsupported_features() {
    let workspace = TestWorkspace::new();
    let output = workspace
        .run_mapsmith("fuzz --toolchain gcc-12-cpu --count 8 --seed 1 --json")
        .assert_exit_code(0);
    assert!(output.parse_json()["outcomes"]["pass"].as_u64() > Some(0));
    assert!(
        output.stderr.contains("need a newer compiler") && output.stderr.contains("nested-mapper"),
        "{}",
        output.stderr
    );
    let rejected = workspace
        .run_mapsmith("fuzz --toolchain gcc-12-cpu --family mapper-chain")
        .assert_exit_code(3);
    assert!(rejected.stderr.contains("nested-mapper") && rejected.stderr.contains("install"));
}

#[test]
fn generate_obeys_require_and_exclude() {
    let workspace = TestWorkspace::new();
    let options = "--require update --exclude map-delete,heap-object --lang Fortran --count 6";
    let generated = workspace
        .run_mapsmith(&format!("generate {options} --seed 1 --out out --json"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(find_files(&workspace.path().join("out"), "f90").len(), 6);
    for id in collect_ids(&generated["programs"]) {
        let shown =
            workspace.run_mapsmith(&format!("show {id} --json")).assert_exit_code(0).parse_json();
        let features: BTreeSet<String> = serde_json::from_value(shown["features"].clone()).unwrap();
        assert!(features.contains("update"));
        assert!(!features.contains("map-delete") && !features.contains("heap-object"));
        let file = fs::read_to_string(workspace.path().join(format!("out/{id}.f90"))).unwrap();
        assert_eq!(shown["source"], file);
    }
}

#[test]
fn guidance_reaches_more_triples_in_as_many_programs() {
    let triples = |option: &str| {
        let command = format!("generate --count 60 --seed 1 --no-seeds --out out --json {option}");
        TestWorkspace::new().run_mapsmith(&command).assert_exit_code(0).parse_json()["triples"]
            .as_f64()
            .unwrap()
    };
    let ratio = triples("") / triples("--no-guidance");
    assert!(ratio > 1.15, "{ratio}");
}

#[test]
fn invalid_options_are_rejected_with_the_cause() {
    let workspace = TestWorkspace::new();
    for (arguments, cause) in [
        ("fuzz --family maper-chain", "mapper-chain"),
        ("fuzz --family missing.toml", "missing.toml"),
        ("fuzz --require nowiat", "did you mean `nowait`"),
        ("fuzz --require update --exclude update", "both required and excluded"),
        ("fuzz --depth 99", "from 1 to 8"),
        ("fuzz --time soon", "such as 90s"),
        ("fuzz --shard 1/2", "needs --seed"),
        ("fuzz --resume", "nothing to resume"),
        (
            "generate --out out --family mixed --depth 1 --lang c --require allocatable-array",
            "no program that fits",
        ),
        ("show ../../etc/passwd", "no program"),
    ] {
        let rejected = workspace.run_mapsmith(arguments).assert_exit_code(2);
        assert!(rejected.stderr.contains(cause), "{arguments}: {}", rejected.stderr);
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = CommandOutput::from_command(
        TestWorkspace::new().build_command("man").stdout(Stdio::from(writer)),
    )
    .assert_exit_code(0);
    assert_eq!(output.stderr, "");
}

#[test]
fn man_page_and_completions_include_subcommand_options() {
    for command in ["man", "completions bash"] {
        let text = TestWorkspace::new()
            .run_mapsmith(command)
            .assert_exit_code(0)
            .stdout
            .replace("\\-", "-");
        assert!(text.contains("--disk-budget") && text.contains("--verify-all"), "{command}");
    }
}
