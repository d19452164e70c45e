//! Results survive signals, `kill -9`, full disks and damaged files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::logs::{
    STUB_FUZZ_OPTIONS, create_stub_workspace, find_files, read_logged_programs, send_signal,
    spawn_mapsmith, wait_until,
};
use crate::ownership::{LEGACY_ID, create_legacy_workspace};
use crate::support::{CommandOutput, PROJECT_ROOT};

#[test]
fn ctrl_c_prints_the_summary_and_resume_tests_the_rest_once() {
    let workspace = create_stub_workspace();
    let child = spawn_mapsmith(
        &workspace,
        &format!("fuzz {STUB_FUZZ_OPTIONS} --count 100000 --jobs 1 --json"),
    );
    wait_until(|| !read_logged_programs(&workspace).is_empty());
    send_signal(&child, Signal::INT);
    let summary: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let logged_programs = read_logged_programs(&workspace);
    assert_eq!(
        (&summary["interrupted"], &summary["programs"]),
        (&true.into(), &logged_programs.len().into())
    );
    let count = logged_programs[logged_programs.len() - 1].0 + 20;
    let resumed = workspace
        .run_mapsmith(&format!("fuzz --resume --count {count} --json"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!((&resumed["seed"], &resumed["programs"]), (&summary["seed"], &count.into()));
    assert_eq!(
        read_logged_programs(&workspace).iter().map(|(index, _)| *index).collect_vec(),
        (0..count).collect_vec()
    );
}

#[test]
fn a_hundred_kills_among_four_processes_lose_and_corrupt_nothing() {
    let workspace = create_stub_workspace();
    let scratch = workspace.path().join("scratch");
    fs::create_dir(&scratch).unwrap();
    workspace.run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --count 0")).assert_exit_code(4);
    let options = |shard| {
        format!(
            "fuzz {STUB_FUZZ_OPTIONS} --seed 1 --no-guidance --shard {shard}/4 --resume --jobs 1"
        )
    };
    let start_shard = |shard| {
        let mut command = workspace.build_command(&format!("{} --time 1h", options(shard)));
        command.env("TMPDIR", &scratch).stderr(std::process::Stdio::null()).spawn().unwrap()
    };
    let mut children = (0..4).map(start_shard).collect_vec();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for kill_index in 0..100 {
        std::thread::sleep(Duration::from_millis(rng.random_range(0..200)));
        if kill_index % 25 == 24 {
            // However slow the machine, some kills must come after results.
            let logged_programs = read_logged_programs(&workspace).len();
            wait_until(|| read_logged_programs(&workspace).len() > logged_programs);
        }
        let shard = rng.random_range(0..4);
        assert!(children[shard].try_wait().unwrap().is_none(), "a process ended by itself");
        children[shard].kill().unwrap();
        children[shard].wait().unwrap();
        children[shard] = start_shard(shard);
    }
    for mut child in children {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let count = read_logged_programs(&workspace).last().unwrap().0 + 1;
    for shard in 0..4 {
        let output = workspace
            .run_mapsmith(&format!("{} --count {count}", options(shard)))
            .assert_exit_code(0);
        assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    }
    // A lost result would be missing, and one that was logged but unreadable would be there twice.
    assert_eq!(
        read_logged_programs(&workspace).iter().map(|(index, _)| *index).collect_vec(),
        (0..count).collect_vec()
    );
    for file in find_files(&workspace.path().join("corpus"), "toml") {
        let text = fs::read_to_string(&file).unwrap();
        let id = mapsmith::ir::Program::from_toml("corpus", &text).unwrap().compute_id();
        assert!(file.ends_with(format!("{id}.toml")));
    }
    wait_until(|| fs::read_dir(&scratch).unwrap().next().is_none());
}

#[test]
fn corrupt_foreign_and_newer_files_are_reported_and_left_unchanged() {
    let workspace = create_stub_workspace();
    let fuzz = format!("fuzz {STUB_FUZZ_OPTIONS} --seed 1 --json");
    let campaign = workspace
        .run_mapsmith(&format!("{fuzz} --count 10"))
        .assert_exit_code(0)
        .parse_json()["campaign"]
        .clone();
    let logs = format!("runs/campaigns/{}/shard-0-of-1", campaign.as_str().unwrap());
    let damaged = [
        ("corpus/truncated.toml".to_owned(), "format = 1\nfamily = \"sec"),
        ("corpus/newer.toml".to_owned(), "format = 99\n"),
        (format!("{logs}/foreign.jsonl"), "hello\n"),
        (format!("{logs}/newer.jsonl"), "{\"format\":99}\n"),
    ];
    damaged.iter().for_each(|(name, text)| drop(workspace.write_file(name, text)));
    let resumed =
        workspace.run_mapsmith(&format!("{fuzz} --count 20 --resume")).assert_exit_code(0);
    assert_eq!(resumed.parse_json()["programs"], 20);
    for (name, text) in damaged {
        assert!(resumed.stderr.contains(&name), "{name}: {}", resumed.stderr);
        assert_eq!(fs::read_to_string(workspace.path().join(name)).unwrap(), text);
    }
}

#[test]
fn unwritable_workspace_is_reported() {
    let workspace = create_stub_workspace();
    workspace.write_file("runs", "a file in the folder's place");
    let rejected = workspace.run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS}")).assert_exit_code(3);
    assert!(rejected.stderr.contains("cannot write") && rejected.stderr.contains("runs"));
}

/// A file size limit simulates a full disk, which only root could create.
#[test]
fn full_disk_is_reported_and_the_campaign_resumes() {
    let workspace = create_stub_workspace();
    let fuzz = format!("fuzz {STUB_FUZZ_OPTIONS} --seed 1 --no-seeds --no-guidance --batch 32");
    workspace.run_mapsmith(&format!("{fuzz} --count 1")).assert_exit_code(0);
    let limited = format!("ulimit -f 256; exec \"$0\" {fuzz} --resume --count 100000");
    let mut command = Command::new("bash");
    command.args(["-c", &limited, env!("CARGO_BIN_EXE_mapsmith")]).current_dir(workspace.path());
    let stopped = CommandOutput::from_command(&mut command).assert_exit_code(3);
    assert!(
        stopped.stderr.contains("cannot write") && stopped.stderr.contains(".jsonl"),
        "{}",
        stopped.stderr
    );
    let count = read_logged_programs(&workspace).last().unwrap().0 + 10;
    let resumed = workspace
        .run_mapsmith(&format!("{fuzz} --resume --count {count} --json"))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(resumed["programs"], count);
}

#[test]
fn findings_and_marks_are_synced_around_their_rename_and_generated_programs_are_not() {
    let (workspace, _) = create_legacy_workspace();
    let shim = workspace.path().join("sync-log.so");
    let source = format!("{PROJECT_ROOT}/tests/data/findings/sync-log.c");
    CommandOutput::from_command(
        Command::new("gcc").args(["-shared", "-fPIC", &source, "-o"]).arg(&shim),
    )
    .assert_exit_code(0);
    let trace_calls = |arguments: &str| {
        CommandOutput::from_command(workspace.build_command(arguments).env("LD_PRELOAD", &shim))
            .assert_exit_code(0)
            .stderr
    };
    let root = fs::canonicalize(workspace.path()).unwrap();
    let assert_synced = |log: &str, parent: &str, name: &str| {
        let directory = root.join(parent).join(LEGACY_ID);
        let inode = fs::metadata(directory.join(name)).unwrap().ino();
        let line = format!("{} after the rename of synced inode {inode}\n", directory.display());
        assert!(log.contains(&line), "{name}:\n{log}");
    };
    let log = trace_calls(&format!("findings mark {LEGACY_ID} --note checked"));
    assert_synced(&log, "findings", "marks.json");
    let log = trace_calls(&format!("findings export {LEGACY_ID} --out copies"));
    for name in ["finding.json", "report.md", "repro.c", "program.toml", "reproduce.sh"] {
        assert_synced(&log, "copies", name);
    }
    assert!(log.contains("/copies "), "the new directory's parent is not synced:\n{log}");
    let log = trace_calls("generate --out programs --count 2 --family section-map --depth 1");
    assert!(!log.contains("fsync "), "{log}");
}
