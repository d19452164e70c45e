//! The manual's examples work.

use std::fs;

use crate::support::{PROJECT_ROOT, TestWorkspace};

/// The contents of a page's code blocks in one language.
fn read_code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{PROJECT_ROOT}/{page}")).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

/// Runs the page's `mapsmith` commands, and returns their count.
fn run_commands(workspace: &TestWorkspace, page: &str) -> usize {
    let text = read_code_blocks(page, "sh").concat();
    let commands = text.lines().filter_map(|line| line.strip_prefix("mapsmith "));
    commands
        .map(|arguments| workspace.run_mapsmith(arguments).assert_exit_code(0))
        .collect::<Vec<_>>()
        .len()
}

fn count_programs(workspace: &TestWorkspace) -> usize {
    fs::read_dir(workspace.path().join("programs")).unwrap().count()
}

#[test]
fn the_readmes_commands_run() {
    let workspace = TestWorkspace::new();
    assert_eq!((run_commands(&workspace, "README.md"), count_programs(&workspace)), (5, 3));
}

#[test]
fn the_readmes_finding_is_a_real_one() {
    let read = |file| {
        fs::read_to_string(format!("{PROJECT_ROOT}/findings/gcc-c-crash-47c248bc/{file}")).unwrap()
    };
    assert!(read("repro.c").contains(&read_code_blocks("README.md", "c")[0]));
    let report = read("report.md");
    assert!(read_code_blocks("README.md", "diff")[0].lines().all(|line| report.contains(line)));
}

#[test]
fn the_example_grammar_generates() {
    let workspace = TestWorkspace::new();
    workspace.write_file("wide-updates.toml", &read_code_blocks("docs/grammar.md", "toml")[0]);
    assert_eq!((run_commands(&workspace, "docs/grammar.md"), count_programs(&workspace)), (1, 5));
}

#[test]
fn the_table_of_defects_is_up_to_date() {
    let table = TestWorkspace::new()
        .run_mapsmith("findings --known --markdown ../findings")
        .assert_exit_code(0)
        .stdout;
    let page = fs::read_to_string(format!("{PROJECT_ROOT}/docs/defects.md")).unwrap();
    assert!(table.contains("gcc-c-crash-47c248bc") && page.contains(table.trim()));
}
