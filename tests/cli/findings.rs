//! Finding directories, marks, rechecks, the site and advisories, on two real defects.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{CommandOutput, PROJECT_ROOT, TestWorkspace, format_newest_compilers_config};

/// A finding as `minimize` wrote it, kept in memory so that each test can have a copy.
pub struct MinimizedFinding {
    pub id: String,
    files: Vec<u8>,
}

/// clang 22 leaves a struct present. clang 23 does not.
pub static LEAK: LazyLock<MinimizedFinding> =
    LazyLock::new(|| MinimizedFinding::new("leak", "llvm-22-cpu"));
/// GCC 16 does not map a mapper's pointee. clang does.
pub static POINTEE: LazyLock<MinimizedFinding> =
    LazyLock::new(|| MinimizedFinding::new("pointee", "gcc-16-cpu"));

pub fn get_data_path(name: &str) -> PathBuf {
    Path::new(PROJECT_ROOT).join("tests/data/findings").join(name)
}

impl MinimizedFinding {
    fn new(name: &str, toolchain: &str) -> MinimizedFinding {
        let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
        let mut minimize =
            workspace.build_command(&format!("minimize --json --toolchain {toolchain}"));
        let result =
            CommandOutput::from_command(minimize.arg(get_data_path(&format!("{name}.toml"))))
                .assert_exit_code(0)
                .parse_json();
        let mut archive = tar::Builder::new(Vec::new());
        archive.append_dir_all(".", workspace.path().join("findings")).unwrap();
        MinimizedFinding {
            id: result["id"].as_str().unwrap().into(),
            files: archive.into_inner().unwrap(),
        }
    }

    /// Copies it and its support sources into `workspace`, and returns its directory.
    pub fn copy_to(&self, workspace: &TestWorkspace) -> PathBuf {
        let findings = workspace.path().join("findings");
        tar::Archive::new(self.files.as_slice()).unpack(&findings).unwrap();
        findings.join(&self.id)
    }
}

fn create_workspace_with_both_findings() -> TestWorkspace {
    let workspace = TestWorkspace::with_config(&format_newest_compilers_config());
    LEAK.copy_to(&workspace);
    POINTEE.copy_to(&workspace);
    workspace
}

#[test]
fn finding_is_small_and_complete_and_has_no_private_values() {
    let workspace = TestWorkspace::new();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let home = std::env::var("HOME").unwrap();
    for finding in [&LEAK, &POINTEE] {
        let directory = finding.copy_to(&workspace);
        let mut bytes = 0;
        for name in ["report.md", "finding.json", "reproduce.sh", "repro.c", "program.toml"] {
            let text = fs::read_to_string(directory.join(name)).unwrap();
            bytes += text.len();
            for private in
                [PROJECT_ROOT, "in-tree", "/tmp/", &format!("{home}/"), &format!(" {host} ")]
            {
                assert!(!text.contains(private), "{name} holds {private}");
            }
        }
        assert!(bytes < 40_000, "{bytes}");
        CommandOutput::from_command(Command::new("shellcheck").arg(directory.join("reproduce.sh")))
            .assert_exit_code(0);
    }
    let report = workspace.path().join("findings").join(&LEAK.id).join("report.md");
    let report = fs::read_to_string(report).unwrap();
    for part in ["correct in 23.", "Evidence: presence", "```diff", "§5.8.3", "## Mapping trace"] {
        assert!(report.contains(part), "{part} is not in\n{report}");
    }
}

#[test]
fn marks_are_checked_and_survive_a_later_run() {
    let workspace = create_workspace_with_both_findings();
    let (leak, pointee) = (&LEAK.id, &POINTEE.id);
    let mark = |arguments: &str| {
        let arguments = arguments.replace("LEAK", leak).replace("POINTEE", pointee);
        workspace.run_mapsmith(&format!("findings mark {arguments}"))
    };
    mark("LEAK --reported https://example.org/1 --reading legal --model-labelled")
        .assert_exit_code(0);
    mark(&format!("POINTEE --duplicate-of {leak}")).assert_exit_code(0);
    for (arguments, cause) in [
        ("LEAK --reported javascript:x", "http or https"),
        ("LEAK --duplicate-of LEAK", "of itself"),
        ("LEAK --duplicate-of POINTEE", "itself marked"),
        ("LEAK --valid --invalid", "cannot be used with"),
        ("../findings --invalid", "no finding is named"),
        ("LEAK", "required"),
    ] {
        let output = mark(arguments).assert_exit_code(2);
        assert!(output.stderr.contains(cause), "{output:?}");
    }
    let program = format!("findings/{leak}/program.toml");
    workspace
        .run_mapsmith(&format!("minimize {program} --toolchain llvm-22-cpu"))
        .assert_exit_code(0);

    let listed = workspace.run_mapsmith("findings --json").assert_exit_code(0).parse_json();
    let [gcc, llvm] = listed["findings"].as_array().unwrap().as_slice() else { panic!("{listed}") };
    assert_eq!(gcc["status"], format!("duplicate of {leak}"));
    assert_eq!(llvm["toolchains"], json!(["llvm-19-cpu", "llvm-19-nvptx", "llvm-22-cpu"]));
    let reproducer = Path::new(llvm["reproducer"].as_str().unwrap());
    let report = fs::read_to_string(reproducer.with_file_name("report.md")).unwrap();
    assert!(report.contains("Analysis (model-labelled): legal"), "{report}");
    let table = workspace.run_mapsmith("findings --markdown").assert_exit_code(0).stdout;
    assert!(table.contains("<https://example.org/1>") && !table.contains(pointee), "{table}");
    assert_eq!(
        mark("LEAK --disputed --json").assert_exit_code(0).parse_json()["status"],
        "disputed"
    );
    let table = workspace.run_mapsmith("findings --markdown").assert_exit_code(0).stdout;
    assert!(table.starts_with("## Disputed") && !table.contains("## clang"), "{table}");
    workspace.run_mapsmith("report --out site").assert_exit_code(0);
    let index = fs::read_to_string(workspace.path().join("site/index.html")).unwrap();
    assert!(index.contains("<b>0</b> defects") && index.contains("<b>1</b> disputed"), "{index}");
    mark("LEAK --invalid").assert_exit_code(0);
    assert_eq!(
        mark("POINTEE --note again --json").assert_exit_code(0).parse_json()["status"],
        "confirmed"
    );
    assert_eq!(mark("LEAK --clear --json").assert_exit_code(0).parse_json()["status"], "confirmed");
}

#[test]
fn damaged_finding_is_reported_and_others_are_listed() {
    let workspace = create_workspace_with_both_findings();
    workspace.write_file(&format!("findings/{}/finding.json", LEAK.id), "{\"format\": 99}");
    let listed = workspace.run_mapsmith("findings").assert_exit_code(0);
    assert!(listed.stderr.contains(&LEAK.id) && listed.stderr.contains("upgrade"), "{listed:?}");
    assert!(listed.stdout.contains(&POINTEE.id), "{listed:?}");
}

#[test]
fn recheck_reports_each_change_once() {
    let workspace = create_workspace_with_both_findings();
    // The site's compiler is upgraded from clang 22 to 23, and then rolled back.
    let upgraded = format_newest_compilers_config().replace("llvm-23-cpu", "site");
    let original = "[toolchains.site]\nextends = 'llvm-cpu'\nc = 'clang-22'\n";
    for (config, change, status) in [
        (original, "still-failing", 0),
        (&upgraded, "fixed", 1),
        (&upgraded, "passing", 0),
        (original, "regressed", 1),
    ] {
        workspace.write_file("mapsmith.toml", config);
        let results = workspace
            .run_mapsmith("recheck --no-known --json --toolchain site")
            .assert_exit_code(status)
            .parse_json();
        let get_change = |id: &str| {
            let mut results = results["results"].as_array().unwrap().iter();
            results.find(|result| result["finding"] == id).unwrap()["change"].clone()
        };
        assert_eq!([get_change(&LEAK.id), get_change(&POINTEE.id)], [change, "passing"]);
    }
}

#[test]
fn an_advisory_gives_a_workaround_that_passed_and_says_what_was_not_tested() {
    let workspace = create_workspace_with_both_findings();
    let run_advisory = |toolchain: &str| {
        let command = format!("report --advisory --no-known --json --toolchain {toolchain}");
        let advisory =
            workspace.run_mapsmith(&command).assert_exit_code(0).parse_json()["advisories"][0]
                .take();
        (fs::read_to_string(advisory["page"].as_str().unwrap()).unwrap(), advisory)
    };
    let (page, advisory) = run_advisory("llvm-19-cpu");
    let [pattern] = advisory["patterns"].as_array().unwrap().as_slice() else { panic!("{page}") };
    assert_eq!(pattern["finding"], LEAK.id);
    let workaround = pattern["workaround"].as_str().unwrap();
    for part in [workaround, "Silent wrong answer", "-O3, separate: wrong-answer", "did not show"] {
        assert!(page.contains(part), "{part} is not in\n{page}");
    }
    let (page, advisory) = run_advisory("gcc-12-cpu");
    assert_eq!(advisory["patterns"], json!([]));
    assert!(page.contains("lacks a feature") && page.contains("<li>a user-defined mapper</li>"));
}

#[test]
fn the_site_works_from_disk_in_chromium() {
    let workspace = create_workspace_with_both_findings();
    let markup = "<img src=x><script>document.body.remove()</script>";
    workspace
        .run_mapsmith(&format!("findings mark {} --note '{markup}'", LEAK.id))
        .assert_exit_code(0);
    workspace.run_mapsmith("report --out site").assert_exit_code(0);
    let probe = workspace
        .write_file("site/probe.html", &fs::read_to_string(get_data_path("probe.html")).unwrap());
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .args(["--virtual-time-budget=20000", "--dump-dom"])
        .arg(format!("--user-data-dir={}", workspace.path().join("profile").display()))
        .arg(format!("file://{}", probe.display()));
    let page = CommandOutput::from_command(&mut chromium).assert_exit_code(0).stdout;
    let title = page.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
    let observed: Value = serde_json::from_str(title.expect(&page).0).unwrap();

    assert_eq!(observed["plot"], json!([true, true]));
    assert_eq!(observed["shown"], json!([2, 1, 0, 2, 0, 1]));
    assert_eq!(observed["address"], "#compiler=clang+22");
    let get_color = |verdict: &str| observed["colours"][verdict].as_str().unwrap();
    assert_ne!(get_color("correct"), get_color("behaves incorrectly"));
    let source = workspace.path().join("findings").join(&LEAK.id).join("repro.c");
    let source = fs::read_to_string(source).unwrap();
    assert_eq!(observed["source"], source.trim_end());
    assert_eq!(observed["directives"], source.matches("#pragma").count());
    assert_eq!((&observed["sideBySide"], &observed["fitsPhone"]), (&json!(true), &json!(true)));
    assert_eq!((&observed["injected"], &observed["note"]), (&json!(0), &json!(markup)));
}
