//! A broken compiler never gives a pass, and a broken environment never gives a finding.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestWorkspace};

/// Options of `fuzz` for small C programs that gcc 12 passes.
const SMALL_PROGRAMS: &str =
    "--toolchain t --lang c --family section-map --depth 1 --no-known --no-sweep --seed 0 --json";
/// gcc 12 lacks these features. Listing them skips their probe builds in each test.
const GCC_12_UNSUPPORTED: &str = "unsupported = ['mapper', 'named-mapper', 'nested-mapper', \
    'mapper-on-array', 'strided-update', 'map-iterator', 'update-iterator', 'repeated-item', \
    'standalone-tofrom', 'present', 'defaultmap-present', 'reach-check', 'declare-target-enter', \
    'declare-target-link']";
/// A shell condition that holds in the build of a generated program, batched or standalone.
const IS_GENERATED: &str = "grep -qs -e 'void case_' -e 'check=pass' program.c";
const ONE_KERNEL: &str =
    "int main(void) { int x = 1;\n#pragma omp target map(x)\nx = 0;\nreturn x; }";
const ONE_KERNEL_PROGRAM: &str = r#"format = 1
family = "section-map"
lang = "c"
objects = [{ name = "a", type = "[4]int", storage = "heap" }]
steps = [
  { write = "a" },
  { kernel = { directive = { clauses = ["tofrom: a[0:4]"] }, ops = ["add a[0:4]"] } },
  { check = "a" },
]"#;
const ONE_FLAG_SET: &str = "flag-sets = ['-O0']";

/// A workspace whose toolchain `t` is gcc 12 behind a script that first runs `prelude`. There
/// `$state` is the workspace. `settings` are more lines of its entry in mapsmith.toml.
fn create_wrapper_workspace(prelude: &str, settings: &str) -> TestWorkspace {
    let workspace = TestWorkspace::new();
    let compiler =
        workspace.write_script("cc", &format!("state=${{0%/*}}\n{prelude}\nexec gcc-12 \"$@\""));
    let entry = format!("extends = 'gcc-cpu'\nc = '{}'\n{GCC_12_UNSUPPORTED}", compiler.display());
    workspace.write_file("mapsmith.toml", &format!("[toolchains.t]\n{entry}\n{settings}"));
    workspace.write_file("a.c", ONE_KERNEL);
    workspace
}

/// A workspace in which each generated program launches a kernel, and then runs the statement in
/// the file `statement`. The host-only run is unchanged.
fn create_injecting_workspace(settings: &str) -> TestWorkspace {
    let inject = r#"sed -i -E "/(void case_|int main).*\{/a _Pragma(\"omp target\") {} $(<"$state/statement")" program.c"#;
    create_wrapper_workspace(
        &format!("[[ $* == *-rdynamic* ]] && {IS_GENERATED} && {inject}"),
        settings,
    )
}

fn replay_file(workspace: &TestWorkspace, text: &str) -> Value {
    workspace.write_file("a.c", text);
    let output = workspace.run_mapsmith("replay a.c --toolchain t --json");
    output.parse_json()["cells"][0]["outcome"].clone()
}

fn describe_toolchain(workspace: &TestWorkspace) -> Value {
    workspace.run_mapsmith("toolchains --toolchain t --json").assert_exit_code(0).parse_json()["toolchains"][0].clone()
}

fn count_files(directory: &Path) -> usize {
    let entries = walkdir::WalkDir::new(directory).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).count()
}

#[test]
fn crash_or_unknown_symbol_is_not_unsupported() {
    let message =
        "program.c:1:1: internal compiler error: tree code is not supported in LTO streams";
    let crash = format!("grep -qs CRASH program.c && echo '{message}' >&2 && exit 1");
    let workspace = create_wrapper_workspace(&crash, ONE_FLAG_SET);
    assert_eq!(replay_file(&workspace, "/* CRASH */"), "compiler-crash");
    for (routine, outcome) in
        [("omp_get_maped_ptr", "rejected"), ("omp_get_mapped_ptr", "unsupported")]
    {
        let text = format!("int {routine}(); int main(void) {{ return {routine}(); }}");
        assert_eq!(replay_file(&workspace, &text), outcome, "{routine}");
    }
}

#[test]
fn generated_program_must_print_its_verdict() {
    let workspace = create_injecting_workspace(ONE_FLAG_SET);
    workspace.write_file("statement", "__builtin_exit(0);");
    let summary = workspace.run_mapsmith(&format!("fuzz {SMALL_PROGRAMS} --count 2")).parse_json();
    assert_eq!(summary["outcomes"], json!({ "crash": 2 }));
    let failure = &summary["failures"][0];
    assert_eq!(failure["signature"], "exit status 0 without check=pass");
    workspace
        .run_mapsmith(&format!("replay {} --toolchain t", failure["id"].as_str().unwrap()))
        .assert_exit_code(1);
    assert_eq!(replay_file(&workspace, ONE_KERNEL), "pass");
}

#[test]
fn idle_program_hangs_and_computing_program_is_slow() {
    let workspace = create_injecting_workspace(&format!("{ONE_FLAG_SET}\nrun-seconds = 1"));
    let command = format!("fuzz {SMALL_PROGRAMS} --count 1 --require large-array");
    for (statement, outcome, failure_count) in
        [("for (;;) {}", "slow", 0), ("int pause(void); pause();", "hang", 1)]
    {
        workspace.write_file("statement", statement);
        let summary = workspace.run_mapsmith(&command).parse_json();
        assert_eq!(summary["outcomes"], json!({ outcome: 1 }));
        assert_eq!(summary["failures"].as_array().unwrap().len(), failure_count);
    }
}

#[test]
fn transient_errors_do_not_disable_anything() {
    // The first build of each kind fails. So does the probe of `close`, while `outage` exists.
    let faults = r#"
        fail() { echo 'error: the server did not answer' >&2; exit 1; }
        fail_once() { mkdir "$state/failed-$1" 2>/dev/null && fail; }
        [[ $* == *c++* ]] && dialect=cxx
        [[ $* == *-DSECOND_MODE* ]] && fail_once "mode-$dialect"
        [[ $dialect ]] && fail_once cxx
        [[ $* == --version ]] && fail_once version
        [[ -e $state/outage ]] && grep -qs 'map(close' program.c && fail"#;
    let modes = "modes = [{ name = 'first' }, { name = 'second', flags = '-DSECOND_MODE' }]";
    let workspace =
        create_wrapper_workspace(faults, &format!("{ONE_FLAG_SET}\n{modes}\nfast-flags = []"));
    let outage = workspace.write_file("outage", "");
    let toolchain = describe_toolchain(&workspace);
    assert_eq!(
        (&toolchain["modes"], &toolchain["cxx"]),
        (&json!(["first", "second"]), &json!(true))
    );
    assert!(toolchain["compilers"]["c"]["version"].as_str().unwrap().starts_with("12."));

    fs::remove_file(outage).unwrap();
    let supported = &describe_toolchain(&workspace)["compilers"]["c"]["supported"];
    assert!(supported.as_array().unwrap().contains(&json!("close")), "{supported}");
}

#[test]
fn flag_that_breaks_the_canary_becomes_a_finding() {
    let message = "ptxas a.o, line 5; error   : Illegal operand type to instruction 'ld'";
    let fault = format!("[[ $* == *-fstack-protector* ]] && echo \"{message}\" >&2 && exit 1");
    let workspace =
        create_wrapper_workspace(&fault, "flag-sets = ['-O0', '-O2 -fstack-protector-strong']");
    let summary = workspace.run_mapsmith(&format!("fuzz {SMALL_PROGRAMS} --count 2")).parse_json();
    assert_eq!(summary["outcomes"], json!({ "pass": 2, "rejected": 2 }));

    let output = workspace.run_mapsmith("minimize --all --toolchain t --json").assert_exit_code(0);
    let result = &output.parse_json()["results"][0];
    assert_eq!(result["verdict"], "confirmed");
    let changes: Vec<_> =
        result["controls"].as_array().unwrap().iter().map(|control| &control["change"]).collect();
    assert_eq!(changes, ["built without -fstack-protector-strong"]);
    assert!(result["title"].as_str().unwrap().ends_with("built with -fstack-protector-strong"));
}

#[test]
fn default_flags_that_break_the_canary_are_tested_too() {
    let fault =
        "[[ $* == *program.c* && $* == *-O2* ]] && echo 'internal compiler error: a' && exit 1";
    let workspace = create_wrapper_workspace(fault, "flag-sets = ['-O0', '-O2']");
    let summary = workspace.run_mapsmith(&format!("fuzz {SMALL_PROGRAMS} --count 1")).parse_json();
    assert_eq!(summary["outcomes"], json!({ "pass": 1, "compiler-crash": 1 }));
}

#[test]
fn compiler_that_breaks_after_probing_gives_no_failure() {
    let fault = "[[ -e $state/expired && $* == *program.c* ]] && echo 'error: unable to obtain a license' >&2 && exit 1";
    let workspace = create_wrapper_workspace(fault, ONE_FLAG_SET);
    workspace.write_file("program.toml", ONE_KERNEL_PROGRAM);
    describe_toolchain(&workspace);
    workspace.write_file("expired", "");
    for command in [
        &format!("fuzz {SMALL_PROGRAMS} --count 4"),
        &format!("fuzz {SMALL_PROGRAMS} --count 2 --batch 1"),
        "replay a.c --toolchain t",
        "minimize program.toml --toolchain t",
        "recheck --toolchain t",
        "compare gcc-12-cpu t --lang c --family section-map --depth 1 --count 2 --no-sweep --seed 1",
    ] {
        let output = workspace.run_mapsmith(command).assert_exit_code(3);
        let text = format!("{}{}", output.stdout, output.stderr);
        assert!(text.contains("t has stopped working"), "{command}: {output:?}");
    }
    assert_eq!(count_files(&workspace.path().join("runs/failures")), 0);
    assert_eq!(count_files(&workspace.path().join("findings")), 0);
}

#[test]
fn tmpdir_may_contain_a_comma() {
    let workspace = TestWorkspace::new();
    workspace.write_file("a.c", ONE_KERNEL);
    let tmpdir = workspace.path().join("a,b");
    fs::create_dir(&tmpdir).unwrap();
    CommandOutput::from_command(
        workspace.build_command("replay a.c --toolchain llvm-22-cpu").env("TMPDIR", tmpdir),
    )
    .assert_exit_code(0);
}

#[test]
fn unusable_tmpdir_gets_its_own_advice() {
    let workspace = TestWorkspace::new();
    workspace.write_file("a.c", ONE_KERNEL);
    fs::create_dir(workspace.path().join("mount")).unwrap();
    let script = r#"mount -t tmpfs -o "$1" tmpfs mount &&
        TMPDIR=$PWD/mount exec "$2" replay a.c --toolchain gcc-12-cpu"#;
    for (options, reason) in [("noexec", "is mounted noexec"), ("size=1m", "has less than 32 MiB")]
    {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script, "sh", options]);
        command.arg(env!("CARGO_BIN_EXE_mapsmith")).current_dir(workspace.path());
        let output = CommandOutput::from_command(&mut command).assert_exit_code(3);
        assert!(
            output.stderr.contains(reason) && output.stderr.contains("fix: set TMPDIR"),
            "{output:?}"
        );
    }
}

#[test]
fn missing_support_compiler_gets_its_own_advice() {
    let entry = "[toolchains.t]\nextends = 'gcc-cpu'\nfortran = '/usr/bin/gfortran-12'";
    let workspace = TestWorkspace::with_config(entry);
    std::os::unix::fs::symlink("/bin/sh", workspace.path().join("sh")).unwrap();
    let output = CommandOutput::from_command(
        workspace.build_command("toolchains --toolchain t").env("PATH", workspace.path()),
    );
    assert!(
        output
            .assert_exit_code(3)
            .stdout
            .contains("fix: mapsmith's support code needs a C compiler")
    );
}

#[test]
fn launcher_gets_no_variable_on_its_command_line() {
    let workspace = TestWorkspace::new();
    let launcher = workspace
        .write_script("launcher", r#"echo "$*" >> "$0.log"; exec env -i PATH="$PATH" "$@""#);
    let compiler =
        workspace.write_script("cc", r#"[[ $FROM_SETUP ]] && is_loaded && exec gcc-12 "$@""#);
    let (launcher, compiler) = (launcher.display(), compiler.display());
    let shared = format!(
        "c = '{compiler}'\nlauncher = '{launcher}'\n{ONE_FLAG_SET}\n{GCC_12_UNSUPPORTED}\n\
         setup = 'export FROM_SETUP=secret-1; is_loaded() {{ true; }}; export -f is_loaded'\n\
         env = {{ FROM_ENV = \"secret-2 '$x\\n\" }}"
    );
    workspace.write_file(
        "mapsmith.toml",
        &format!("[toolchains.t]\nextends = 'gcc-cpu'\n{shared}\n[toolchains.gpu]\ndevice = 'amd'\n{shared}"),
    );
    let text = "#include <stdlib.h>\n#include <string.h>\n\
                int main(void) { return strcmp(getenv(\"FROM_ENV\"), \"secret-2 '$x\\n\") != 0; }";
    assert_eq!(replay_file(&workspace, text), "pass");
    workspace.run_mapsmith("toolchains --toolchain gpu").assert_exit_code(3);
    let log = fs::read_to_string(workspace.path().join("launcher.log")).unwrap();
    assert!(log.contains("/output amd") && !log.contains("secret"), "{log}");
}

#[test]
fn runtime_settings_are_not_inherited() {
    let names = [
        "OMPX_APU_MAPS",
        "LIBOMP_USE_HIDDEN_HELPER_TASK",
        "CRAY_ACC_DEBUG",
        "NVCOMPILER_ACC_NOTIFY",
    ];
    let lookups = names.map(|name| format!("getenv(\"{name}\")")).join(" || ");
    let workspace = TestWorkspace::new();
    workspace
        .write_file("a.c", &format!("#include <stdlib.h>\nint main(void) {{ return {lookups}; }}"));
    let mut command = workspace.build_command("replay a.c --toolchain gcc-12-cpu");
    CommandOutput::from_command(command.envs(names.map(|name| (name, "1")))).assert_exit_code(0);
}
