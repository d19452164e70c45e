//! Private configuration values and user names stay out of everything that is meant to be published.

use std::fs;
use std::process::Command;

use walkdir::WalkDir;

use crate::findings::get_data_path;
use crate::logs::UPDATE_PROGRAM_OPTIONS;
use crate::ownership::{LEGACY_ID, create_legacy_workspace, read_text};
use crate::support::{CommandOutput, TestWorkspace};

const USER_NAME: &str = "marguerite";
/// A word from each private value of `private.toml`, and the user name.
const PRIVATE_WORDS: [&str; 7] =
    ["kestrel", "swordfish", "osprey", "heron", "pelican", "albatross", USER_NAME];

fn set_environment(command: &mut Command) -> &mut Command {
    let path = format!("{}:{}", get_data_path("").display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env("USER", USER_NAME)
}

/// Runs mapsmith with `faulty-gcc` on its `PATH`.
pub fn run_with_faulty_compiler(workspace: &TestWorkspace, arguments: &str) -> CommandOutput {
    CommandOutput::from_command(set_environment(&mut workspace.build_command(arguments)))
}

/// Configures the toolchain `faulty`, and stores a failure of it.
pub fn fuzz_faulty_compiler(workspace: &TestWorkspace) {
    workspace.write_file("mapsmith.toml", &read_text(get_data_path("private.toml")));
    let fuzz = format!("fuzz {UPDATE_PROGRAM_OPTIONS} --toolchain faulty --no-known --count 1");
    run_with_faulty_compiler(workspace, &fuzz).assert_exit_code(0);
}

/// Exports the finding `id` in every form, and checks that output and `other_directories`.
fn assert_no_private_words(workspace: &TestWorkspace, id: &str, other_directories: &[&str]) {
    for format in ["", "--format lit", "--format dejagnu"] {
        let export = format!("findings export {id} --out public {format}");
        run_with_faulty_compiler(workspace, &export).assert_exit_code(0);
    }
    run_with_faulty_compiler(workspace, "report --out site").assert_exit_code(0);
    for directory in ["public", "site"].iter().chain(other_directories) {
        for entry in WalkDir::new(workspace.path().join(directory)) {
            let path = entry.unwrap().into_path();
            let contents = if path.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
            let text = format!("{}\n{}", path.display(), String::from_utf8_lossy(&contents));
            PRIVATE_WORDS.iter().for_each(|word| assert!(!text.contains(word), "{word}: {text}"));
        }
    }
}

/// Checks that the exported script names each missing variable, and shows the failure with all set.
fn assert_script_reproduces(workspace: &TestWorkspace, id: &str) {
    let script = workspace.path().join("public").join(id).join("reproduce.sh");
    let mut command = Command::new(&script);
    set_environment(&mut command).env("USER", "another");
    let variables = [
        ("API_TOKEN", "a"),
        ("MAPSMITH_SETUP", ""),
        ("BUILD_KEY", "b"),
        ("LICENSE_FILE", "c"),
        ("MAPSMITH_FLAG_1", "kestrel"),
        ("MAPSMITH_FLAG_2", "d"),
        ("MAPSMITH_FLAG_3", "/e"),
    ];
    command.envs(variables);
    for (name, value) in variables {
        let output = CommandOutput::from_command(command.env_remove(name)).assert_exit_code(125);
        assert!(output.stderr.contains(&format!("set {name}")), "{name}: {output:?}");
        command.env(name, value);
    }
    CommandOutput::from_command(&mut command).assert_exit_code(1);
    let text = read_text(&script);
    assert!(text.contains("OMP_STACKSIZE=8M") && text.contains("-fno-common"), "{text}");
}

#[test]
fn a_new_finding_names_private_values_and_still_reproduces() {
    let workspace = TestWorkspace::new();
    fuzz_faulty_compiler(&workspace);
    let merged =
        run_with_faulty_compiler(&workspace, "merge --json").assert_exit_code(1).parse_json();
    let id = merged["new_findings"][0]["id"].as_str().unwrap();
    run_with_faulty_compiler(&workspace, "report --advisory --no-known --toolchain faulty")
        .assert_exit_code(0);
    assert_no_private_words(&workspace, id, &["findings", "runs/report"]);
    assert_script_reproduces(&workspace, id);
    let recheck =
        run_with_faulty_compiler(&workspace, "recheck --no-known --toolchain faulty --json");
    assert_eq!(recheck.assert_exit_code(0).parse_json()["results"][0]["change"], "still-failing");
}

#[test]
fn a_legacy_finding_is_published_without_its_private_values() {
    let (workspace, _) = create_legacy_workspace();
    assert_no_private_words(&workspace, LEGACY_ID, &[]);
    assert_script_reproduces(&workspace, LEGACY_ID);
}
