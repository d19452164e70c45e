//! mapsmith replaces or deletes only the files that it wrote.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::findings::get_data_path;
use crate::logs::{STUB_FUZZ_OPTIONS, create_stub_workspace, find_files};
use crate::support::{CommandOutput, TestWorkspace};

/// The finding in `tests/data/findings/legacy`, which mapsmith 0.1.0 wrote with `private.toml`.
pub const LEGACY_ID: &str = "gcc-c-compiler-crash-5a6032e2";

/// A workspace with the finding and the site of mapsmith 0.1.0, and the finding's directory.
pub fn create_legacy_workspace() -> (TestWorkspace, PathBuf) {
    let workspace = TestWorkspace::new();
    CommandOutput::from_command(
        Command::new("cp").arg("-r").arg(get_data_path("legacy/.")).arg(workspace.path()),
    )
    .assert_exit_code(0);
    let directory = workspace.path().join("findings").join(LEGACY_ID);
    (workspace, directory)
}

#[track_caller]
pub fn read_text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Appends `addition` to the file at `path`, and returns its new text.
fn append_text(path: &Path, addition: &str) -> String {
    let text = read_text(path) + addition;
    fs::write(path, &text).unwrap();
    text
}

#[test]
fn pruning_keeps_foreign_files_and_the_gitignore() {
    let workspace = create_stub_workspace();
    let foreign_names = ["runs/.gitignore", "runs/failures/mine/a.txt", "runs/generated/b.toml"];
    let mut foreign = foreign_names.map(|name| workspace.write_file(name, "mine")).to_vec();
    let summary = workspace
        .run_mapsmith(&format!("fuzz {STUB_FUZZ_OPTIONS} --seed 1 --count 1 --json"))
        .assert_exit_code(0)
        .parse_json();
    let campaign = format!("runs/campaigns/{}", summary["campaign"].as_str().unwrap());
    foreign.push(workspace.write_file(&format!("{campaign}/notes.txt"), "mine"));
    workspace
        .run_mapsmith(&format!("nightly {STUB_FUZZ_OPTIONS} --seed 2 --time 8s --disk-budget 0"))
        .assert_exit_code(0);
    foreign.iter().for_each(|path| assert_eq!(read_text(path), "mine"));
    assert_eq!(fs::read_dir(workspace.path().join(campaign)).unwrap().count(), 1);
}

#[test]
fn report_replaces_and_removes_only_its_own_pages() {
    let (workspace, directory) = create_legacy_workspace();
    let index = workspace.write_file("web/index.html", "mine");
    assert!(
        workspace
            .run_mapsmith("report --out web")
            .assert_exit_code(2)
            .stderr
            .contains("web/index.html")
    );
    assert_eq!(read_text(index), "mine");

    let page = workspace.path().join(format!("site/findings/{LEGACY_ID}.html"));
    let copy = workspace.write_file("site/findings/copy.html", &read_text(&page));
    fs::remove_dir_all(directory).unwrap();
    workspace.run_mapsmith("report --out site").assert_exit_code(0);
    assert!(!page.exists() && copy.exists());
    workspace.run_mapsmith("report --out site").assert_exit_code(0);
    let index = workspace.path().join("site/index.html");
    let edited = read_text(&index).replace("<h1>", "<h1>Our ");
    fs::write(&index, &edited).unwrap();
    workspace.run_mapsmith("report --out site").assert_exit_code(2);
    assert_eq!(read_text(index), edited);
}

#[test]
fn export_generate_and_compare_keep_foreign_and_edited_files() {
    let (workspace, _) = create_legacy_workspace();
    let foreign = workspace.write_file(&format!("out/{LEGACY_ID}/report.md"), "mine");
    workspace.run_mapsmith(&format!("findings export {LEGACY_ID} --out out")).assert_exit_code(2);
    assert_eq!(read_text(foreign), "mine");

    let export = format!("findings export {LEGACY_ID} --format dejagnu --out suite");
    workspace.run_mapsmith(&export).assert_exit_code(0);
    let test =
        workspace.path().join(workspace.run_mapsmith(&export).assert_exit_code(0).stdout.trim());
    let edited = append_text(&test, "/* mine */\n");
    workspace.run_mapsmith(&export).assert_exit_code(2);
    assert_eq!(read_text(test), edited);

    let generate = "generate --out programs --seed 1 --count 1 --lang c --family section-map";
    workspace.run_mapsmith(generate).assert_exit_code(0);
    let source = find_files(&workspace.path().join("programs"), "c").remove(0);
    let edited = append_text(&source, "/* mine */\n");
    assert!(workspace.run_mapsmith(generate).assert_exit_code(0).stderr.contains("not replaced"));
    assert_eq!(read_text(source), edited);

    let foreign = workspace.write_file("package.json", "{}");
    workspace.run_mapsmith("compare gcc-12-cpu --save package.json --count 1").assert_exit_code(2);
    assert_eq!(read_text(foreign), "{}");
}

/// This fails if a change of wording makes lines of a 0.1.0 report look like a user's.
#[test]
fn an_unedited_legacy_finding_is_updated_in_full() {
    let (workspace, directory) = create_legacy_workspace();
    workspace
        .run_mapsmith(&format!("findings mark {LEGACY_ID} --note checked"))
        .assert_exit_code(0);
    workspace
        .run_mapsmith(&format!("findings export {LEGACY_ID} --out copies"))
        .assert_exit_code(0);
    for name in ["report.md", "reproduce.sh"] {
        let exported = workspace.path().join("copies").join(LEGACY_ID).join(name);
        assert_eq!(read_text(directory.join(name)), read_text(exported));
    }
    assert_eq!(find_files(&directory, "orig"), [] as [PathBuf; 0]);
    assert!(!directory.join("support.tar.gz").exists());
}

#[test]
fn edits_of_a_finding_survive_mark_and_recheck() {
    let (workspace, directory) = create_legacy_workspace();
    let (report, script) = (directory.join("report.md"), directory.join("reproduce.sh"));
    let analysis = "## Analysis\n\n```c\nint mine;\n```\n";
    fs::write(
        &report,
        read_text(&report).replace("## Variants", &format!("{analysis}\n## Variants")),
    )
    .unwrap();
    // The script of 0.1.0 holds private values, so it has to change.
    let legacy_script = append_text(&script, "# mine\n");
    workspace.run_mapsmith(&format!("findings mark {LEGACY_ID} --note first")).assert_exit_code(0);
    assert_eq!(read_text(directory.join("reproduce.sh.orig")), legacy_script);
    assert!(directory.join("support.tar.gz").exists(), "reproduce.sh.orig needs it");

    append_text(&report, "Sent to the vendor.\n");
    let edited = ["reproduce.sh", "program.toml"]
        .map(|name| (name, append_text(&directory.join(name), "# mine\n")));
    workspace.run_mapsmith(&format!("findings mark {LEGACY_ID} --note second")).assert_exit_code(0);
    workspace.write_file("mapsmith.toml", "[toolchains.other]\nextends = 'gcc-cpu'\nc = 'gcc-12'");
    workspace.run_mapsmith("recheck --no-known --toolchain other").assert_exit_code(0);
    let text = read_text(report);
    for part in [analysis, "Sent to the vendor.", "Note: second", "(other)"] {
        assert_eq!(text.matches(part).count(), 1, "{part}:\n{text}");
    }
    assert!(!text.contains("Note: first"), "{text}");
    edited.iter().for_each(|(name, text)| assert_eq!(read_text(directory.join(name)), *text));
}

#[test]
fn migration_keeps_edited_support_sources_and_a_working_script() {
    let (workspace, directory) = create_legacy_workspace();
    let repack = "mkdir new && tar -xzf support.tar.gz -C new && echo '/* mine */' >>new/gcc.c && \
                  tar -czf support.tar.gz -C new . && rm -r new";
    CommandOutput::from_command(Command::new("sh").args(["-c", repack]).current_dir(&directory))
        .assert_exit_code(0);
    // The compiler prints this only if it gets the edited source.
    let compiler =
        workspace.write_script("edited-cc", "grep -q mine gcc.c && echo 'found the edit'\nexit 4");
    workspace
        .run_mapsmith(&format!("findings mark {LEGACY_ID} --note migrated"))
        .assert_exit_code(0);
    assert!(directory.join("support.tar.gz").exists());
    fs::remove_file(directory.join("support.tar.gz")).unwrap();
    let mut script = Command::new("bash");
    script.arg(directory.join("reproduce.sh")).arg(&compiler);
    let variables = mapsmith::finding::Finding::load(&directory).unwrap().list_required_variables();
    let output = CommandOutput::from_command(script.envs(variables.iter().map(|name| (name, ""))));
    assert!(output.stdout.contains("found the edit"), "{output:?}");
}
