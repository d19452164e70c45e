//! A command that tested less than it was asked to does not exit 0, and suggested commands work.

use std::process::Command;

use crate::logs::{
    DROP_UPDATES_LAUNCHER, STUB_FUZZ_OPTIONS, UPDATE_PROGRAM_OPTIONS, create_launcher_workspace,
    create_stub_workspace, format_stub_launcher,
};
use crate::support::{CommandOutput, TestWorkspace};

#[test]
fn one_unusable_toolchain_of_several_is_an_environment_error() {
    let workspace = create_launcher_workspace("exit 1");
    workspace.write_file("a.c", "int main(void) { return 0; }");
    let replay = workspace
        .run_mapsmith("replay a.c --toolchain gcc-12-cpu --toolchain stand-in")
        .assert_exit_code(3);
    assert!(replay.stdout.contains("pass"), "{replay:?}");
    let fuzz = workspace.run_mapsmith(&format!(
        "fuzz {STUB_FUZZ_OPTIONS} --toolchain gcc-12-cpu --seed 1 --count 1"
    ));
    for output in [replay, fuzz.assert_exit_code(3)] {
        assert!(output.stderr.contains("error: stand-in (c): unusable"), "{output:?}");
    }
}

#[test]
fn fuzz_with_one_stopped_toolchain_of_several_is_an_environment_error() {
    let launcher = format!("grep -qs 'void case_' program.c && exit 1\n{}", format_stub_launcher());
    let fuzz = format!("fuzz {STUB_FUZZ_OPTIONS} --toolchain gcc-12-cpu --seed 1 --count 8 --json");
    let summary =
        create_launcher_workspace(&launcher).run_mapsmith(&fuzz).assert_exit_code(3).parse_json();
    assert_eq!(summary["stopped"].as_object().unwrap().len(), 1, "{summary}");
    assert!(summary["outcomes"]["pass"].as_u64() > Some(0), "{summary}");
}

#[test]
fn recheck_with_only_untested_findings_is_incomplete() {
    // The reproducer has a `declare mapper` directive, which GCC 12 lacks.
    let recheck = "recheck gcc-c-crash-47c248bc --toolchain gcc-12-cpu --json";
    let report = TestWorkspace::new().run_mapsmith(recheck).assert_exit_code(4).parse_json();
    assert_eq!(report["results"][0]["change"], "not-tested");
}

#[test]
fn fuzz_warns_that_an_unreadable_finding_gives_no_labels() {
    let workspace = create_stub_workspace();
    workspace.write_file("findings/truncated/finding.json", "{");
    let options = STUB_FUZZ_OPTIONS.replace("--no-known", "--seed 1 --count 1");
    let output = workspace.run_mapsmith(&format!("fuzz {options}")).assert_exit_code(0);
    assert!(output.stderr.contains("labels may be missing"), "{output:?}");
}

#[test]
fn minimize_command_from_fuzz_keeps_the_executable_workspace_and_config() {
    let workspace = create_launcher_workspace(DROP_UPDATES_LAUNCHER);
    let globals = "--workspace 'my workspace' --config mapsmith.toml";
    let fuzz = format!(
        "fuzz {UPDATE_PROGRAM_OPTIONS} --toolchain stand-in --no-known --count 1 {globals}"
    );
    let stdout = workspace.run_mapsmith(&fuzz).assert_exit_code(0).stdout;
    let command = stdout.lines().find(|line| line.contains(" minimize ")).unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("{command} --time 0.01 --json")).current_dir(workspace.path());
    assert_eq!(
        CommandOutput::from_command(&mut shell).assert_exit_code(4).parse_json()["verdict"],
        "stopped"
    );
    assert!(!workspace.path().join("runs").exists());
}
