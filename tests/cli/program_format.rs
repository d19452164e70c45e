//! The examples in `docs/program-format.md` are legal programs that emit the source shown there.

use std::fs;

use crate::support::{PROJECT_ROOT, TestWorkspace};

/// Each TOML block of the page is a program, and the next code block is an excerpt of its source.
#[test]
fn documented_programs_emit_the_documented_source() {
    let page = fs::read_to_string(format!("{PROJECT_ROOT}/docs/program-format.md")).unwrap();
    let examples: Vec<&str> = page.split("```toml\n").skip(1).collect();
    assert!(!examples.is_empty());
    let workspace = TestWorkspace::new();
    for example in examples {
        let fragments: Vec<&str> = example.split("```").collect();
        let (program, (_language, excerpt)) =
            (fragments[0], fragments[2].split_once('\n').unwrap());
        workspace.write_file("program.toml", program);
        let source =
            workspace.run_mapsmith("show program.toml --source").assert_exit_code(0).stdout;
        for expected_line in excerpt.lines() {
            assert!(source.contains(expected_line), "`{expected_line}` is missing from:\n{source}");
        }
    }
}
