//! `compare`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::logs::{DROP_UPDATES_LAUNCHER, UPDATE_PROGRAM_OPTIONS, create_launcher_workspace};
use crate::support::{TestWorkspace, format_newest_compilers_config};

const LONG_TIMEOUT_ARGS: &str = "--time 1h --json";

#[test]
fn clang_23_fixes_the_mapper_leak_of_clang_22() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let programs = "--family mapper-chain --lang c --depth 1 --count 12 --seed 1 --no-seeds --no-sweep \
        --require enter-exit,presence-check --exclude map-delete,partial-mapper,update";
    let output = workspace
        .run_mapsmith(&format!("compare llvm-22-cpu llvm-23-cpu {programs} {LONG_TIMEOUT_ARGS}"));
    let comparison = output.assert_exit_code(0).parse_json();
    assert_eq!((&comparison["programs"], &comparison["regressions"]), (&json!(12), &json!([])));
    let fixes = comparison["fixes"].as_array().unwrap().iter();
    let fixes = fixes.map(|fix| json!([fix["outcome"], fix["signature"], fix["programs"]]));
    // One of the four shows a wrong value, and has the same divergence.
    let expected = json!([["wrong-answer", "presence: still present (embedded)", 4]]);
    assert_eq!(fixes.collect::<Value>(), expected);
}

#[test]
fn toolchain_compared_with_itself_has_no_differences() {
    let programs = "--family multithread --count 12 --seed 1";
    let output = TestWorkspace::new()
        .run_mapsmith(&format!("compare gcc-12-cpu gcc-12-cpu {programs} {LONG_TIMEOUT_ARGS}"));
    let comparison = output.assert_exit_code(0).parse_json();
    assert_eq!(comparison["programs"], 12);
    assert_eq!(
        (comparison["regressions"].to_string(), comparison["fixes"].to_string()),
        ("[]".into(), "[]".into())
    );
}

#[test]
fn regression_against_saved_baseline_is_minimized() {
    let workspace = create_launcher_workspace("exec \"$@\"");
    workspace
        .run_mapsmith(&format!(
            "compare stand-in --save old.json {UPDATE_PROGRAM_OPTIONS} --count 4 {LONG_TIMEOUT_ARGS}"
        ))
        .assert_exit_code(0);
    workspace.write_script("launcher", DROP_UPDATES_LAUNCHER);
    let comparison = workspace
        .run_mapsmith(&format!("compare old.json stand-in {LONG_TIMEOUT_ARGS}"))
        .assert_exit_code(1)
        .parse_json();
    let finding = Path::new(comparison["regressions"][0]["finding"].as_str().unwrap());
    assert!(finding.join("reproduce.sh").exists());
    assert_eq!(comparison["fixes"].to_string(), "[]");
}

/// Asserts that all 4 programs were dropped on the new side for `reason`, and that the
/// `passed_count` of them that pass on the old side are one regression.
#[track_caller]
fn assert_lost_support(comparison: &Value, lang: &str, reason: &str, passed_count: usize) {
    let dropped = json!([{"side": "new", "lang": lang, "reason": reason, "programs": 4}]);
    assert_eq!(comparison["dropped"], dropped);
    let [regression] = comparison["regressions"].as_array().unwrap().as_slice() else {
        panic!("{comparison}")
    };
    assert_eq!(
        (&regression["outcome"], &regression["programs"]),
        (&json!("unsupported"), &json!(passed_count))
    );
}

#[test]
fn lost_feature_or_language_is_a_regression() {
    // This compiler gives a syntax error on `close`, and has no Fortran front end.
    let workspace = create_launcher_workspace(
        "[[ -e program.c ]] && sed -i '/pragma omp/s/close/unknown_modifier/' program.c\nexec \"$@\"",
    );
    let programs = format!("{UPDATE_PROGRAM_OPTIONS} --count 4 {LONG_TIMEOUT_ARGS}");
    let with_close =
        programs.replace("--require update", "--require close").replace("section-map", "lifetime");
    for command in [
        format!("compare gcc-12-cpu stand-in --save old.json {with_close}"),
        format!("compare old.json stand-in {LONG_TIMEOUT_ARGS}"),
    ] {
        assert_lost_support(
            &workspace.run_mapsmith(&command).assert_exit_code(1).parse_json(),
            "c",
            "lacks the feature close",
            4,
        );
    }
    let stdout =
        workspace.run_mapsmith("compare old.json stand-in --time 1h").assert_exit_code(1).stdout;
    assert!(stdout.contains("Dropped: 4") && stdout.contains("Regressions: 1"), "{stdout}");

    let in_fortran = programs.replace("--lang c", "--lang fortran");
    let comparison = workspace.run_mapsmith(&format!("compare gcc-12-cpu stand-in {in_fortran}"));
    // Two of these programs crash gfortran 12.
    assert_lost_support(
        &comparison.assert_exit_code(1).parse_json(),
        "fortran",
        "no working fortran compiler",
        2,
    );
}

#[test]
fn comparison_of_no_programs_is_incomplete() {
    let workspace = TestWorkspace::new();
    let save = format!(
        "compare gcc-12-cpu --save old.json {UPDATE_PROGRAM_OPTIONS} --count 1 {LONG_TIMEOUT_ARGS}"
    );
    workspace.run_mapsmith(&save).assert_exit_code(0);
    let stdout =
        workspace.run_mapsmith("compare old.json gcc-12-cpu --count 0").assert_exit_code(4).stdout;
    assert!(stdout.contains("Regressions: unknown"), "{stdout}");
}

/// Saves a baseline of one program that passes, with the generator options `programs`. From then
/// on the compiler inserts a kernel and `statement` at the start of each generated program.
fn inject_after_baseline(programs: &str, settings: &str, statement: &str) -> TestWorkspace {
    let workspace = create_launcher_workspace(
        r#"file=${0%/*}/statement
        [[ -e $file && $* == *-rdynamic* ]] && grep -qs -e 'void case_' -e check=pass program.c &&
          sed -i -E "/(void case_|int main).*\{/r $file" program.c
        exec "$@""#,
    );
    let config = fs::read_to_string(workspace.path().join("mapsmith.toml")).unwrap();
    workspace.write_file("mapsmith.toml", &format!("{config}{settings}"));
    let save = format!("compare stand-in --save old.json {programs} --count 1 {LONG_TIMEOUT_ARGS}");
    workspace.run_mapsmith(&save).assert_exit_code(0);
    let statement = statement.replace("$WORKSPACE", workspace.path().to_str().unwrap());
    workspace.write_file("statement", &format!("_Pragma(\"omp target\") {{}}\n{statement}\n"));
    workspace
}

#[test]
fn new_infinite_loop_on_a_large_array_is_a_regression() {
    let programs = "--lang c --family section-map --depth 1 --seed 0 --require large-array";
    let workspace = inject_after_baseline(programs, "run-seconds = 1", "for (;;) {}");
    let output = workspace.run_mapsmith(&format!("compare old.json stand-in {LONG_TIMEOUT_ARGS}"));
    assert_eq!(output.assert_exit_code(1).parse_json()["regressions"][0]["outcome"], "slow");
}

#[test]
fn intermittent_failure_against_saved_baseline_is_incomplete() {
    // Each run creates the next directory, and only the eleventh run passes.
    let statement = r#"{ int mkdir(const char *, unsigned), index = 0;
        char path[] = "$WORKSPACE/run-A";
        while (mkdir(path, 0700) && index < 50) path[sizeof path - 2]++, index++;
        if (index != 10) __builtin_trap(); }"#;
    let workspace = inject_after_baseline(UPDATE_PROGRAM_OPTIONS, "", statement);
    let output = workspace.run_mapsmith(&format!("compare old.json stand-in {LONG_TIMEOUT_ARGS}"));
    let comparison = output.assert_exit_code(4).parse_json();
    assert_eq!(comparison["regressions_inconclusive"], 1);
    assert_eq!(comparison["regressions"], json!([]));
}

/// A workspace whose `stand-in` has the memory mode `second` and the flag set `-O0 -DSECOND`.
pub fn create_workspace_with_second_variants() -> TestWorkspace {
    let workspace = create_launcher_workspace(
        r#"[[ $* == *-DSECOND* && -e ${0%/*}/broken ]] && exec "$@" -include missing.h
        exec "$@""#,
    );
    let config = fs::read_to_string(workspace.path().join("mapsmith.toml")).unwrap();
    let config = config.replace("['-O0']", "['-O0', '-O0 -DSECOND']");
    let modes = "modes = [{ name = 'first' }, { name = 'second', flags = '-DSECOND' }]";
    workspace.write_file("mapsmith.toml", &format!("{config}{modes}\nfast-flags = []\n"));
    workspace
}

/// Breaks the second mode and flag set, and disables the feature `close`. The change of the
/// configuration invalidates the cached probes.
pub fn break_second_variants(workspace: &TestWorkspace) {
    workspace.write_file("broken", "");
    let config = fs::read_to_string(workspace.path().join("mapsmith.toml")).unwrap();
    workspace.write_file("mapsmith.toml", &format!("{config}unsupported = ['close']\n"));
}

#[test]
fn lost_memory_mode_or_flag_set_is_a_regression() {
    let workspace = create_workspace_with_second_variants();
    let save = format!("compare stand-in --save old.json {UPDATE_PROGRAM_OPTIONS} --count 1");
    workspace.run_mapsmith(&format!("{save} {LONG_TIMEOUT_ARGS}")).assert_exit_code(0);
    break_second_variants(&workspace);
    let output = workspace.run_mapsmith(&format!("compare old.json stand-in {LONG_TIMEOUT_ARGS}"));
    let comparison = output.assert_exit_code(1).parse_json();
    let regressions = comparison["regressions"].as_array().unwrap().iter();
    let expected = json!([
        "no longer supports the memory mode second",
        "no longer supports the flag set -O0 -DSECOND"
    ]);
    assert_eq!(
        regressions.map(|regression| regression["signature"].clone()).collect::<Value>(),
        expected
    );
}
