//! `minimize` on defects that the installed compilers really have.

use std::fs;
use std::path::Path;

use itertools::{Itertools, iproduct};
use mapsmith::exec::failure::Failure;
use mapsmith::exec::run::Runner;
use mapsmith::ir::Program;
use mapsmith::model::TestCase;
use mapsmith::store::Workspace;
use mapsmith::toolchain::DiscoveredToolchains;
use rustix::process::Signal;
use serde_json::Value;

use crate::logs::{
    DROP_UPDATES_LAUNCHER, UPDATE_PROGRAM_OPTIONS, create_launcher_workspace, find_files,
    send_signal, spawn_mapsmith, wait_until,
};
use crate::support::{TestWorkspace, format_newest_compilers_config};

const HEADER: &str = "format = 1\nfamily = 'test'\nlang = 'c'\n";

/// GCC 16 does not map the pointee that a mapper lists. Returns such a program, with `depth` nested
/// mappers.
fn format_mapper_pointee_program(
    depth: usize,
    storage: &str,
    is_partial: bool,
    in_teams: bool,
) -> String {
    let (pointee, elements) =
        if is_partial { ("[6]double", "[1:4]") } else { ("[3]long", "[0:3]") };
    let mut types = vec![format!(
        "{{ name = 't1', members = [{{ name = 'x1', type = 'int' }}, \
         {{ name = 'p', type = '*{pointee}' }}] }}"
    )];
    let mut mappers =
        vec![format!("{{ of = 't1', clauses = ['tofrom: v', 'tofrom: v.p^{elements}'] }}")];
    let mut path = format!(".p^{elements}");
    for (inner, level) in (1..=depth).tuple_windows() {
        types.push(format!(
            "{{ name = 't{level}', members = [{{ name = 'x{level}', type = 'int' }}, \
             {{ name = 's{level}', type = 't{inner}' }}] }}"
        ));
        mappers.push(format!(
            "{{ of = 't{level}', clauses = ['tofrom: v.x{level}', 'tofrom: v.s{level}'] }}"
        ));
        path = format!(".s{level}{path}");
    }
    let maps = "directive = { clauses = ['tofrom: a'] }";
    let shape = if in_teams { "teams" } else { "parallel" };
    let step = format!("{{ kernel = {{ {maps}, shape = '{shape}', ops = ['add a{path}'] }} }}");
    format!(
        "{HEADER}types = [{}]\nmappers = [{}]\n\
         objects = [{{ name = 'a', type = 't{depth}', storage = '{storage}' }}]\n\
         steps = [{{ write = 'a' }}, {step}, {{ check = 'a' }}]\n",
        types.join(", "),
        mappers.join(", "),
    )
}

/// clang 22 runs no mapper on an array inside a struct that has none.
const MAPPERLESS_LEVEL: &str = "
types = [
  { name = 't1', members = [{ name = 'p', type = '*[4]int' }] },
  { name = 't2', members = [{ name = 'x', type = 'int' }, { name = 's', type = '[2]t1' }] },
]
mappers = [{ of = 't1', clauses = ['tofrom: v.p', 'tofrom: v.p^[0:4]'] }]
objects = [{ name = 'a', type = 't2' }]
steps = [{ write = 'a' }, { kernel = { ops = ['add a.s[0:2].p^[0:4]'] } }, { check = 'a' }]";

/// clang 22 maps only the first item of an iterator.
const ITERATOR: &str = "
objects = [{ name = 'a', type = '[3]*[4]int' }]
steps = [
  { write = 'a' },
  { kernel = { directive.clauses = ['to: a', 'tofrom: a[0:3 iterator]^[0:4]'], ops = ['add a[0:3]^[0:4]'] } },
  { check = 'a' },
]";

/// clang 22 leaves `a[0]` present after the region, and what the kernel writes is never copied back.
const STALE_AFTER_LEAK: &str = "
types = [{ name = 't1', members = [{ name = 'x', type = 'int' }] }]
mappers = [{ of = 't1', clauses = ['tofrom: v'] }]
objects = [{ name = 'a', type = '[2]t1' }]
steps = [
  { write = 'a' },
  { data = { directive.clauses = ['tofrom: a[0:1]'], body = [] } },
  { kernel = { directive.clauses = ['tofrom: a'], ops = ['write a[1].x'] } },
  { check = 'a' },
]";

/// Stores the failure of `text` on `toolchain` as a campaign would, and returns its signature.
fn store_failure(workspace: &TestWorkspace, toolchain: &str, text: &str) -> String {
    let discovered =
        DiscoveredToolchains::discover(None, &[toolchain.to_owned()], Default::default()).unwrap();
    let toolchain = &discovered.working[0];
    let case =
        TestCase::new(Program::from_toml("test", &format!("{HEADER}{text}")).unwrap()).unwrap();
    let variant = toolchain.get_default_variant();
    let result = toolchain.run_standalone(&variant, &case).unwrap();
    assert!(result.outcome.is_failure(), "{result:?}");
    let failure = Failure::new(&case, toolchain.name(), &variant, &result).unwrap();
    failure.save(&Workspace::open(workspace.path()).unwrap()).unwrap();
    failure.signature.to_string()
}

fn read_findings(workspace: &TestWorkspace) -> Vec<Value> {
    let directories = mapsmith::store::list_directory(&workspace.path().join("findings")).unwrap();
    let data =
        directories.iter().map(|directory| fs::read(directory.join("finding.json")).unwrap());
    data.map(|bytes| serde_json::from_slice(&bytes).unwrap()).collect()
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[test]
fn eight_programs_with_one_cause_end_as_one_finding_with_a_control() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    let shapes = iproduct!(["stack", "heap", "static"], [false, true], 1..=2, [false, true]);
    let mut last_result = Value::Null;
    for (storage, in_teams, depth, is_partial) in shapes.step_by(3) {
        workspace.write_file(
            "program.toml",
            &format_mapper_pointee_program(depth, storage, is_partial, in_teams),
        );
        last_result = workspace
            .run_mapsmith("minimize program.toml --toolchain gcc-16-cpu --json")
            .assert_exit_code(0)
            .parse_json();
    }
    let findings = read_findings(&workspace);
    assert_eq!(findings.iter().map(|finding| &finding["hits"]["count"]).collect_vec(), [8]);

    let lines = fs::read_to_string(get_string(&last_result["reproducer"])).unwrap().lines().count();
    assert!(lines <= 25, "{lines} lines");
    let mut controls = last_result["controls"].as_array().unwrap().iter();
    let control =
        controls.find(|control| get_string(&control["change"]).starts_with("no mapper, the same"));
    let replay = |file: &Value| {
        workspace.run_mapsmith(&format!("replay {} --toolchain gcc-16-cpu", get_string(file)))
    };
    replay(&control.unwrap()["source"]).assert_exit_code(0);
    replay(&last_result["reproducer"]).assert_exit_code(1);
}

#[test]
fn two_causes_with_one_message_end_as_two_findings() {
    let workspace = TestWorkspace::new();
    let signatures = [MAPPERLESS_LEVEL, ITERATOR]
        .map(|program_text| store_failure(&workspace, "llvm-22-cpu", program_text));
    assert_eq!(signatures[0], signatures[1]);
    workspace.run_mapsmith("minimize --all").assert_exit_code(0);
    let titles = read_findings(&workspace)
        .iter()
        .map(|findings| get_string(&findings["title"]).to_owned())
        .collect_vec();
    let count_titles = |word| titles.iter().filter(|title| title.contains(word)).count();
    assert_eq!(
        (titles.len(), count_titles("mapper"), count_titles("iterator")),
        (2, 1, 1),
        "{titles:?}"
    );
    assert!(
        workspace
            .run_mapsmith("minimize --all")
            .assert_exit_code(0)
            .stdout
            .starts_with("Nothing to minimize")
    );
}

#[test]
fn compiler_crashes_with_one_trigger_and_two_signatures_are_two_findings() {
    let workspace = TestWorkspace::new();
    let program = |storage: &str, clauses: &str| {
        format!(
            "types = [
               {{ name = 't1', members = [{{ name = 'x', type = 'int' }}] }},
               {{ name = 't2', members = [{{ name = 's', type = 't1' }}] }},
             ]
             mappers = [{{ of = 't1', clauses = ['tofrom: v'] }}]
             objects = [{{ name = 'a', type = 't2', storage = '{storage}' }}]
             steps = [{{ kernel = {{ directive.clauses = [{clauses}], ops = ['write a.s.x'] }} }}]"
        )
    };
    let programs = [program("stack", ""), program("heap", "'tofrom: a'")];
    let stored =
        programs.map(|program_text| store_failure(&workspace, "llvm-19-cpu", &program_text));
    workspace.run_mapsmith("minimize --all --toolchain llvm-19-cpu").assert_exit_code(0);
    let findings = read_findings(&workspace);
    let signatures = findings.iter().map(|finding| get_string(&finding["symptom"]["signature"]));
    assert_eq!(signatures.sorted().collect_vec(), stored.iter().sorted().collect_vec());
    assert_eq!(findings[0]["trigger"]["cause"], findings[1]["trigger"]["cause"]);
}

#[test]
fn a_stale_value_is_traced_to_the_leak_before_it() {
    let workspace = TestWorkspace::new();
    let signature = store_failure(&workspace, "llvm-22-cpu", STALE_AFTER_LEAK);
    assert!(signature.starts_with("value: stale"), "{signature}");
    let findings =
        workspace.run_mapsmith("minimize test-c --json").assert_exit_code(0).parse_json();
    assert_eq!(findings["divergence"]["kind"], "missing-release", "{findings}");
    assert_eq!(findings["new"], false);
}

#[test]
fn a_reduction_never_replaces_the_reproducer_or_title_of_a_finding() {
    let redundant_map_program = "
        types = [{ name = 't1', members = [{ name = 'p', type = '*int' }] }]
        mappers = [{ of = 't1', clauses = ['tofrom: v', 'tofrom: v.p^'] }]
        objects = [{ name = 'a', type = 't1' }]
        steps = [
          { write = 'a' },
          { kernel = { directive.clauses = ['tofrom: a', 'tofrom: a'], ops = ['write a.p^'] } },
          { check = 'a' },
        ]";
    let workspace = TestWorkspace::new();
    store_failure(&workspace, "llvm-22-cpu", redundant_map_program);
    let report = workspace
        .run_mapsmith("minimize --all --toolchain llvm-22-cpu --json")
        .assert_exit_code(0)
        .parse_json();
    let first = &report["results"][0];
    let original_source = fs::read_to_string(get_string(&first["reproducer"])).unwrap();
    workspace.write_file("simpler.toml", &format!("{HEADER}{STALE_AFTER_LEAK}"));
    let second = workspace
        .run_mapsmith("minimize simpler.toml --toolchain llvm-22-cpu --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!((&second["id"], &second["title"]), (&first["id"], &first["title"]));
    assert_eq!(fs::read_to_string(get_string(&second["reproducer"])).unwrap(), original_source);
    assert_eq!(read_findings(&workspace).into_iter().exactly_one().unwrap()["hits"]["count"], 2);

    let refreshed = workspace
        .run_mapsmith(&format!("minimize --refresh {} --json", get_string(&first["id"])))
        .assert_exit_code(0)
        .parse_json();
    assert_eq!((&refreshed["id"], get_string(&refreshed["verdict"])), (&first["id"], "confirmed"));
    assert_eq!(read_findings(&workspace).into_iter().exactly_one().unwrap()["hits"]["count"], 2);
}

#[test]
fn timed_out_reduction_is_reported_and_resumed() {
    let workspace = TestWorkspace::new();
    store_failure(&workspace, "llvm-22-cpu", ITERATOR);
    let stopped = workspace
        .run_mapsmith("minimize test-c --time 0.01 --json")
        .assert_exit_code(4)
        .parse_json();
    assert_eq!((get_string(&stopped["verdict"]), &stopped["finding"]), ("stopped", &Value::Null));
    let finished =
        workspace.run_mapsmith("minimize test-c --json").assert_exit_code(0).parse_json();
    assert_eq!(get_string(&finished["verdict"]), "confirmed");
    assert!(Path::new(get_string(&finished["finding"])).join("reproduce.sh").exists());
}

#[test]
fn passing_program_is_rejected_and_creates_no_finding() {
    let workspace = TestWorkspace::new();
    let steps = "steps = [{ kernel = { ops = ['write a[0:4]'] } }, { check = 'a' }]";
    workspace.write_file(
        "fine.toml",
        &format!("{HEADER}objects = [{{ name = 'a', type = '[4]int' }}]\n{steps}"),
    );
    let output =
        workspace.run_mapsmith("minimize fine.toml --toolchain gcc-12-cpu").assert_exit_code(2);
    assert!(output.stderr.contains("does not fail on gcc-12-cpu"), "{}", output.stderr);
    assert!(!workspace.path().join("findings").exists());
}

#[test]
fn minimize_all_reduces_unverified_failures_and_lists_those_without_a_toolchain() {
    let workspace = create_launcher_workspace(DROP_UPDATES_LAUNCHER);
    workspace
        .run_mapsmith(&format!("fuzz {UPDATE_PROGRAM_OPTIONS} --toolchain stand-in --count 1"))
        .assert_exit_code(0);
    let assert_listed_without_toolchain = || {
        workspace.write_file("empty.toml", "");
        let stdout =
            workspace.run_mapsmith("minimize --all --config empty.toml").assert_exit_code(3).stdout;
        assert!(stdout.contains("on stand-in") && stdout.contains("not available"), "{stdout}");
    };
    assert_listed_without_toolchain();

    // This is the state that a campaign leaves if its time expires before the standalone run.
    fs::remove_dir_all(workspace.path().join("runs/failures")).unwrap();
    for log in find_files(&workspace.path().join("runs/campaigns"), "jsonl") {
        let records = fs::read_to_string(&log).unwrap();
        fs::write(&log, records.replace("\"verified\"", "\"screened\"")).unwrap();
    }
    assert_listed_without_toolchain();
    let report = workspace
        .run_mapsmith("minimize --all --toolchain stand-in --json")
        .assert_exit_code(0)
        .parse_json();
    assert_eq!(report["results"][0]["verdict"], "confirmed", "{report}");
    let stdout =
        workspace.run_mapsmith("minimize --all --config empty.toml").assert_exit_code(0).stdout;
    assert!(stdout.starts_with("Nothing to minimize"), "{stdout}");
}

#[test]
fn an_interrupted_command_exits_as_incomplete_and_fuzz_as_done() {
    let workspace = create_launcher_workspace("touch \"${0%/*}/blocked\"; sleep 600");
    let marker = workspace.path().join("blocked");
    for (command, expected_status) in [
        ("minimize --all --toolchain stand-in", 4),
        ("recheck --toolchain stand-in", 4),
        ("compare stand-in stand-in", 4),
        ("fuzz --toolchain stand-in", 0),
    ] {
        let child = spawn_mapsmith(&workspace, command);
        wait_until(|| marker.exists());
        send_signal(&child, Signal::INT);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(expected_status), "{command}: {output:?}");
        fs::remove_file(&marker).unwrap();
    }
}

#[test]
fn a_failure_that_only_the_alignment_sanitizer_causes_gives_no_finding() {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    workspace.write_file("program.toml", include_str!("../data/sanitizer-only.toml"));
    let output = workspace.run_mapsmith("minimize program.toml --toolchain gcc-16-cpu --json");
    assert_eq!(output.assert_exit_code(0).parse_json()["verdict"], "not-reproduced");
}
