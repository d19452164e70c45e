//! Helpers that read campaign logs, control child processes and inject faults through launchers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use walkdir::WalkDir;

use crate::support::{PROJECT_ROOT, TestWorkspace};

const STUB_LAUNCHER_PATH: &str = "src/bench/stand-in.sh";
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);

/// Options for programs that the toolchain of [`create_stub_workspace`] passes quickly.
pub const STUB_FUZZ_OPTIONS: &str =
    "--toolchain stand-in --lang c --family section-map --depth 1 --no-known --no-sweep";

/// A workspace with the toolchain `stand-in`: gcc, with `launcher` (a bash script that ends by
/// running its arguments) before each build.
pub fn create_launcher_workspace(launcher: &str) -> TestWorkspace {
    let workspace = TestWorkspace::new();
    let launcher = workspace.write_script("launcher", launcher);
    workspace.write_file("mapsmith.toml", &format_stub_config(&launcher.to_string_lossy()));
    workspace
}

fn format_stub_config(launcher: &str) -> String {
    let entry = "[toolchains.stand-in]\nextends = 'gcc-cpu'\nc = 'gcc'\nflag-sets = ['-O0']";
    format!("{entry}\nbuild-launcher = '\"{launcher}\"'\n")
}

/// Launcher text that builds empty kernels in place of a batch's programs.
pub fn format_stub_launcher() -> String {
    format!("exec '{PROJECT_ROOT}/{STUB_LAUNCHER_PATH}' \"$@\"")
}

/// A workspace whose `stand-in` uses the stub launcher. Its probes are cached across tests.
pub fn create_stub_workspace() -> TestWorkspace {
    TestWorkspace::with_config(&format_stub_config(&format!("{PROJECT_ROOT}/{STUB_LAUNCHER_PATH}")))
}

/// The files under `directory` that have `extension`.
pub fn find_files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = WalkDir::new(directory).into_iter().flatten().map(|entry| entry.into_path());
    paths.filter(|path| path.extension().is_some_and(|actual| actual == extension)).collect()
}

/// The index and id of each logged program, in order and with repeats. Every whole line must parse.
pub fn read_logged_programs(workspace: &TestWorkspace) -> Vec<(u64, String)> {
    let mut programs = Vec::new();
    for log in find_files(&workspace.path().join("runs/campaigns"), "jsonl") {
        let text = fs::read_to_string(log).unwrap();
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let record: Value = serde_json::from_str(line).unwrap();
            for program in record["block"]["programs"].as_array().into_iter().flatten() {
                let id = program["id"].as_str().unwrap().to_owned();
                programs.push((program["index"].as_u64().unwrap(), id));
            }
        }
    }
    programs.sort();
    programs
}

pub fn spawn_mapsmith(workspace: &TestWorkspace, arguments: &str) -> Child {
    workspace
        .build_command(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

pub fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Polls `condition` until it is true. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < WAIT_TIMEOUT, "the condition never held");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Launcher text for a compiler that drops every `target update`.
pub const DROP_UPDATES_LAUNCHER: &str = "[[ -e program.c ]] && grep -q 'got' program.c && sed -i '/omp target update/d' program.c\nexec \"$@\"";

/// Options for small programs that [`DROP_UPDATES_LAUNCHER`] breaks.
pub const UPDATE_PROGRAM_OPTIONS: &str = "--lang c --family section-map --depth 1 --require update \
    --exclude large-array,struct,multi-dimensional,open-bound,procedure,heap-object --no-seeds --seed 1 \
    --no-sweep";
