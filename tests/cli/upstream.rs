//! A finding's script and exported tests under the real `git bisect`, lit and DejaGnu.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::findings::{LEAK, MinimizedFinding, POINTEE, get_data_path};
use crate::support::{CommandOutput, TestWorkspace, format_newest_tree_launcher};

/// Runs a shell command in `workspace`. With `uses_newest_tree`, it can use GCC 16 and LLVM 23.
fn run_shell(workspace: &TestWorkspace, uses_newest_tree: bool, command: &str) -> CommandOutput {
    let launcher = if uses_newest_tree { format_newest_tree_launcher() } else { String::new() };
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("{launcher} {command}")]).current_dir(workspace.path());
    CommandOutput::from_command(bash.env("GIT_CONFIG_GLOBAL", "/dev/null").env_remove("GIT_DIR"))
}

#[test]
fn each_script_shows_its_failure_and_passes_with_a_control() {
    let workspace = TestWorkspace::new();
    for (finding, uses_newest_tree) in [(&LEAK, false), (&POINTEE, true)] {
        finding.copy_to(&workspace);
        workspace
            .run_mapsmith(&format!("findings export {} --out copies", finding.id))
            .assert_exit_code(0);
        let directory = workspace.path().join("copies").join(&finding.id);
        let control = fs::read_dir(directory.join("controls")).unwrap().next().unwrap().unwrap();
        let script = directory.join("reproduce.sh").display().to_string();
        run_shell(&workspace, uses_newest_tree, &script).assert_exit_code(1);
        let control = format!("env SOURCE={} {script}", control.path().display());
        run_shell(&workspace, uses_newest_tree, &control).assert_exit_code(0);
    }
    // GCC 12 rejects mappers, which is neither good nor this failure.
    run_shell(&workspace, false, &format!("findings/{}/reproduce.sh gcc-12", POINTEE.id))
        .assert_exit_code(125);
}

#[test]
fn git_bisect_skips_a_broken_commit_and_names_the_first_bad_one() {
    let workspace = TestWorkspace::new();
    let script = LEAK.copy_to(&workspace).join("reproduce.sh").display().to_string();
    let git = |arguments: &str| {
        let identity = "-c user.name=test -c user.email=test@example.org";
        run_shell(&workspace, false, &format!("git {identity} {arguments}"))
            .assert_exit_code(0)
            .stdout
    };
    git("init -q");
    // Each commit selects a compiler. The broken one is the first that bisection tries.
    let good = format!("{} {script} clang-23", format_newest_tree_launcher());
    let [bad, older_bad, broken] =
        ["clang-22", "clang-19", "false"].map(|cc| format!("{script} {cc}"));
    let commits = [&good, &good, &good, &broken, &good, &bad, &older_bad, &bad];
    for (number, command) in commits.iter().enumerate() {
        workspace.write_script("check", &format!("# Commit {number}\n{command}"));
        git("add check");
        git(&format!("commit -qm 'commit {number}'"));
    }
    git("bisect start HEAD HEAD~7");
    git("bisect run ./check");
    assert_eq!(git("log -1 --format=%s refs/bisect/bad").trim(), "commit 5");
    assert!(git("bisect log").contains("# skip"), "the broken commit was never tried");
}

fn export_test(
    workspace: &TestWorkspace,
    finding: &MinimizedFinding,
    format: &str,
    directory: &str,
) -> PathBuf {
    finding.copy_to(workspace);
    // The link ends up in a comment, where it must not act as a directive.
    let link = "https://example.org/*/RUN:false/CHECK:x/{dg-do}/END.";
    workspace
        .run_mapsmith(&format!("findings mark {} --reported '{link}'", finding.id))
        .assert_exit_code(0);
    let command = format!("findings export {} --format {format} --out {directory}", finding.id);
    Path::new(workspace.run_mapsmith(&command).assert_exit_code(0).stdout.trim()).to_owned()
}

#[test]
fn an_exported_test_fails_under_lit_only_with_the_defect() {
    let workspace = TestWorkspace::new();
    let test = export_test(&workspace, &LEAK, "lit", "suite");
    let config = fs::read_to_string(get_data_path("lit.cfg")).unwrap();
    workspace.write_file("suite/lit.cfg", &config);
    let lit = |launcher: &str, clang: &str| {
        let mut lit = Command::new("lit-22");
        lit.arg("-v").arg(format!("-Dlauncher={launcher}")).arg(format!("-Dclang={clang}"));
        CommandOutput::from_command(lit.arg(&test).current_dir(workspace.path()))
    };
    let failed = lit("", "clang-22").assert_exit_code(1).stdout;
    assert!(failed.contains("FAIL: offload") && failed.contains("check=fail"), "{failed}");
    assert!(
        lit(&format_newest_tree_launcher(), "clang-23")
            .assert_exit_code(0)
            .stdout
            .contains("PASS: offload")
    );
}

#[test]
fn an_exported_test_fails_under_dejagnu_only_with_the_defect() {
    let workspace = TestWorkspace::new();
    let test = export_test(&workspace, &POINTEE, "dejagnu", "suite/libgomp.c");
    workspace.write_file(
        "suite/libgomp.c/c.exp",
        &fs::read_to_string(get_data_path("libgomp.exp")).unwrap(),
    );
    let runtest = |launcher: &str, build: &str| {
        let mut runtest = Command::new("runtest");
        runtest.args(["--all", "--tool", "libgomp", "--srcdir", "suite"]);
        runtest
            .env("BUILD", format!("{launcher} {build}"))
            .env("RUN", launcher)
            .env("USER", "test");
        CommandOutput::from_command(runtest.current_dir(workspace.path()))
    };
    let run = format!("{} execution test", test.file_name().unwrap().display());

    // GCC gets the CPU device in place of the GPU that its own suite would use.
    let directory = workspace.path().join("findings").join(&POINTEE.id);
    let recipe = mapsmith::finding::Finding::load(&directory).unwrap().recipe;
    recipe.files.iter().for_each(|(name, text)| _ = workspace.write_file(name, text));
    let build = recipe.build.replace(" repro.c", "").replace(" -o program", "");
    let lines = format!("COMPILER=gcc-16\n{}\n{build} \"$@\"", recipe.setup.join("\n"));
    workspace.write_script("gcc", &lines);
    let failed = runtest(&format_newest_tree_launcher(), "./gcc").assert_exit_code(1).stdout;
    assert!(failed.contains(&format!("FAIL: libgomp.c/{run}")), "{failed}");
    assert_eq!(failed.matches("FAIL:").count(), 1, "{failed}");

    let passed =
        runtest("", "clang-22 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu").assert_exit_code(0);
    assert!(passed.stdout.contains(&format!("PASS: libgomp.c/{run}")), "{passed:?}");
}
