//! Snapshots of the key paths in the `--json` output of every command.
//!
//! Scripts depend on these keys: a snapshot may gain lines, but must not lose any.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use itertools::Itertools;
use rustix::process::Signal;
use serde_json::Value;

use crate::format1_workspace::{
    BUILD_FINDING_ID, CAMPAIGN_ID, PROGRAM_OPTIONS, RUN_FINDING_ID, RUN_PROGRAM_ID,
    build_json_command, copy_fixture, remove_unreduced_failures,
};
use crate::logs::send_signal;
use crate::support::{CommandOutput, TestWorkspace};

/// The objects whose keys are data, such as outcome names. Their keys are omitted.
const MAP_KEYS: [&str; 2] = ["outcomes", "stopped"];

/// Adds the path of each key below `value` to `paths`. `[]` stands for any array index.
fn collect_key_paths(value: &Value, prefix: &str, paths: &mut BTreeSet<String>) {
    match value {
        Value::Array(elements) => {
            let prefix = format!("{prefix}[]");
            elements.iter().for_each(|element| collect_key_paths(element, &prefix, paths));
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let path = format!("{prefix}.{key}");
                if !MAP_KEYS.contains(&key.as_str()) {
                    collect_key_paths(field, &path, paths);
                }
                paths.insert(path);
            }
        }
        _ => {}
    }
}

/// A copy of the fixture workspace, and the key paths of the commands that ran in it.
struct KeyRecorder {
    workspace: TestWorkspace,
    paths: BTreeSet<String>,
}

impl KeyRecorder {
    /// The configuration also has the toolchain `missing`, whose compiler does not exist.
    fn new() -> KeyRecorder {
        let workspace = copy_fixture();
        let config = fs::read_to_string(workspace.path().join("mapsmith.toml")).unwrap();
        let entry = "[toolchains.missing]\nextends = 'gcc-cpu'\nc = 'no-such-compiler'\n";
        workspace.write_file("mapsmith.toml", &format!("{config}{entry}"));
        KeyRecorder { workspace, paths: BTreeSet::new() }
    }

    /// Runs `command` with `arguments`, and records its key paths under `command`. Several calls
    /// for one command give the union of the paths.
    #[track_caller]
    fn record_command(&mut self, command: &str, arguments: &str) {
        let output = CommandOutput::from_command(&mut build_json_command(
            &self.workspace,
            &format!("{command} {arguments}"),
        ));
        collect_key_paths(&output.parse_json(), &format!("{command}: "), &mut self.paths);
    }

    /// Runs `nightly`, and interrupts it at the first progress line that starts with
    /// `line_prefix`. Returns its JSON output.
    fn interrupt_nightly(&self, arguments: &str, line_prefix: &str) -> Value {
        let arguments = format!("nightly {PROGRAM_OPTIONS} --toolchain faulty {arguments}");
        let mut command = build_json_command(&self.workspace, &arguments);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().starts_with(line_prefix)));
        send_signal(&child, Signal::TERM);
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
    }

    /// Leaves [`RUN_PROGRAM_ID`] as the only stored failure that has no finding.
    fn remove_run_finding(&self) {
        remove_unreduced_failures(&self.workspace);
        fs::remove_dir_all(self.workspace.path().join("findings").join(RUN_FINDING_ID)).unwrap();
    }

    fn format_paths(&self) -> String {
        self.paths.iter().join("\n")
    }
}

#[test]
fn program_commands_keep_their_keys() {
    let mut recorder = KeyRecorder::new();
    let programs = format!("{PROGRAM_OPTIONS} --seed 1 --count 2");
    recorder.record_command("show", RUN_PROGRAM_ID);
    recorder.record_command("replay", &format!("{RUN_PROGRAM_ID} --toolchain faulty"));
    recorder.record_command("generate", &format!("{programs} --out generated"));
    recorder
        .record_command("fuzz", &format!("{programs} --toolchain faulty --no-known --verify-all"));
    recorder
        .record_command("bench", &format!("{programs} --toolchain gcc-12-cpu --only agreement"));
    recorder.record_command("submit --dry-run", &programs);
    recorder.record_command("toolchains", "--toolchain gcc-12-cpu --toolchain missing");
    recorder.record_command("completions", "bash");
    recorder.record_command("man", "");
    insta::assert_snapshot!("program_commands", recorder.format_paths());
}

#[test]
fn finding_commands_keep_their_keys() {
    let mut recorder = KeyRecorder::new();
    recorder.record_command("report", "");
    recorder.record_command("report --advisory", "--no-known --toolchain faulty");
    recorder.record_command("recheck", "--no-known --toolchain faulty --toolchain missing");
    recorder.record_command("findings export", RUN_FINDING_ID);
    recorder.record_command("findings export --format", &format!("lit {RUN_FINDING_ID}"));
    let marks = format!("--duplicate-of {RUN_FINDING_ID} --reading text --model-labelled");
    recorder.record_command("findings mark", &format!("{BUILD_FINDING_ID} {marks}"));
    recorder.workspace.write_file("findings/gcc-c-crash-00000000/finding.json", "{");
    recorder.record_command("findings", "");
    insta::assert_snapshot!("finding_commands", recorder.format_paths());
}

#[test]
fn minimize_keeps_its_keys() {
    let mut recorder = KeyRecorder::new();
    // The stored failures are on `faulty`, so this run skips them.
    recorder.record_command("minimize --all", "--toolchain gcc-12-cpu");
    recorder.remove_run_finding();
    recorder.record_command("minimize --all", "--toolchain faulty");
    recorder.record_command("minimize", &format!("{RUN_PROGRAM_ID} --toolchain faulty"));
    insta::assert_snapshot!("minimize", recorder.format_paths());
}

#[test]
fn compare_keeps_its_keys() {
    let mut recorder = KeyRecorder::new();
    let options = format!("{PROGRAM_OPTIONS} --seed 1 --count 1 --time 1h");
    recorder.record_command("compare --save", &format!("saved.json gcc-12-cpu {options}"));
    // These give a regression, a fix and a dropped program, in that order.
    recorder.record_command("compare", &format!("gcc-12-cpu faulty {options}"));
    recorder.record_command("compare", &format!("faulty gcc-12-cpu {options}"));
    let fortran_options = options.replace("--lang c", "--lang fortran");
    recorder.record_command("compare", &format!("gcc-12-cpu faulty {fortran_options}"));
    insta::assert_snapshot!("compare", recorder.format_paths());
}

#[test]
fn merge_keeps_its_keys() {
    let mut recorder = KeyRecorder::new();
    // This campaign lacks a shard, and its toolchain is not that of the stored failures.
    let fuzz =
        format!("fuzz {PROGRAM_OPTIONS} --seed 1 --count 1 --shard 0/2 --toolchain gcc-12-cpu");
    let summary = recorder
        .workspace
        .run_mapsmith(&format!("{fuzz} --no-known --json"))
        .assert_exit_code(0)
        .parse_json();
    recorder.record_command("merge", summary["campaign"].as_str().unwrap());
    recorder.remove_run_finding();
    recorder.record_command("merge", CAMPAIGN_ID);
    insta::assert_snapshot!("merge", recorder.format_paths());
}

#[test]
fn nightly_keeps_its_keys() {
    let mut recorder = KeyRecorder::new();
    let mut nightly_result = recorder.interrupt_nightly("--no-known --verify-all", "Fuzzing");
    // The elements of these arrays depend on when the signal arrives. `merge` has the same ones.
    for key in ["failures", "suspects", "buckets", "new_findings", "skipped_failures"] {
        nightly_result.get_mut(key).map(Value::take);
    }
    // The signal arrives long before all the built-in findings are rechecked.
    nightly_result["skipped_rechecks"] =
        recorder.interrupt_nightly("", "Rechecking")["skipped_rechecks"].take();
    collect_key_paths(&nightly_result, "nightly: ", &mut recorder.paths);
    insta::assert_snapshot!("nightly", recorder.format_paths());
}
