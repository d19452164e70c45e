//! Damaged findings and manifests are reported, stay listed, and are never overwritten.

use std::fs;

use itertools::Itertools;

use crate::logs::{STUB_FUZZ_OPTIONS, create_stub_workspace, find_files, read_logged_programs};
use crate::ownership::{LEGACY_ID, create_legacy_workspace, read_text};
use crate::privacy::{fuzz_faulty_compiler, run_with_faulty_compiler};

fn format_conflict(ours: &str, theirs: &str) -> String {
    format!("<<<<<<< HEAD\n{ours}=======\n{theirs}>>>>>>> other\n")
}

#[test]
fn a_finding_with_a_merge_conflict_stays_listed_and_untouched() {
    for name in ["marks.json", "finding.json", "program.toml", "repro.c"] {
        let (workspace, directory) = create_legacy_workspace();
        workspace.run_mapsmith(&format!("findings mark {LEGACY_ID} --invalid")).assert_exit_code(0);
        let path = directory.join(name);
        let conflict = format_conflict(&read_text(&path), &read_text(&path));
        fs::write(&path, &conflict).unwrap();
        let listed = workspace.run_mapsmith("findings --json").assert_exit_code(0);
        assert_eq!(listed.parse_json()["findings"][0]["status"], "invalid");
        let cause = format!("{LEGACY_ID}/{name}: line 1 is a merge-conflict marker");
        assert!(listed.stderr.contains(&cause), "{listed:?}");
        let expected_status = if name == "marks.json" { 2 } else { 0 };
        workspace
            .run_mapsmith(&format!("findings mark {LEGACY_ID} --clear"))
            .assert_exit_code(expected_status);
        assert_eq!(read_text(path), conflict);
    }
}

#[test]
fn a_damaged_finding_does_not_make_its_defect_new() {
    let (workspace, directory) = create_legacy_workspace();
    fuzz_faulty_compiler(&workspace);
    let data = read_text(directory.join("finding.json"));
    fs::write(directory.join("finding.json"), &data[..99]).unwrap();
    let minimize = "minimize --all --toolchain faulty";
    for command in [minimize, "recheck --no-known --toolchain faulty"] {
        let rejected = run_with_faulty_compiler(&workspace, command).assert_exit_code(2);
        assert!(rejected.stderr.contains(&format!("{LEGACY_ID}/finding.json")), "{rejected:?}");
    }
    assert_eq!(read_text(directory.join("finding.json")), data[..99]);
    assert!(workspace.run_mapsmith("findings").assert_exit_code(0).stdout.contains(LEGACY_ID));

    fs::write(directory.join("finding.json"), data).unwrap();
    fs::write(directory.join("marks.json"), "<<<<<<< HEAD\n{").unwrap();
    let merged =
        run_with_faulty_compiler(&workspace, "merge --json").assert_exit_code(0).parse_json();
    assert_eq!(merged["new_findings"].as_array().unwrap().len(), 0);
    run_with_faulty_compiler(&workspace, minimize).assert_exit_code(0);
    assert_eq!(
        mapsmith::store::list_directory(&workspace.path().join("findings")).unwrap().len(),
        1
    );
    assert_eq!(read_text(directory.join("marks.json")), "<<<<<<< HEAD\n{");
}

#[test]
fn a_lost_manifest_restarts_its_campaign_without_the_earlier_logs() {
    let workspace = create_stub_workspace();
    let fuzz = format!("fuzz {STUB_FUZZ_OPTIONS} --seed 1 --resume --json --count");
    workspace.run_mapsmith(&format!("{fuzz} 6")).assert_exit_code(0);
    let json_paths = find_files(&workspace.path().join("runs/campaigns"), "json");
    let manifest = json_paths.iter().find(|path| path.ends_with("manifest.json")).unwrap();
    for (archived_count, is_truncated) in [(1, true), (2, false)] {
        match is_truncated {
            true => fs::write(manifest, &read_text(manifest)[..99]).unwrap(),
            false => fs::remove_file(manifest).unwrap(),
        }
        let restarted = workspace.run_mapsmith(&format!("{fuzz} 4")).assert_exit_code(0);
        assert!(restarted.stderr.contains("manifest.json"), "{restarted:?}");
        assert_eq!(
            read_logged_programs(&workspace).iter().map(|(index, _)| *index).collect_vec(),
            [0, 1, 2, 3]
        );
        assert_eq!(
            find_files(&workspace.path().join("runs/damaged"), "jsonl").len(),
            archived_count
        );
    }
}
