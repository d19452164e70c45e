//! Snapshots of the source that is emitted for each seed program.

use std::fs;

use mapsmith::ir::Program;
use mapsmith::{emit, model};

use crate::support::PROJECT_ROOT;

#[test]
fn seed_sources_match_their_snapshots() {
    let paths = fs::read_dir(format!("{PROJECT_ROOT}/seeds")).unwrap();
    for path in paths.map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let program = Program::from_toml(name, &fs::read_to_string(&path).unwrap()).unwrap();
        let analysis = model::analyse(&program).unwrap();
        let standalone = emit::emit_standalone(&program, &analysis);
        let batched = emit::emit_batch_fragment(&program, &analysis).source;
        let snapshot =
            format!("{}\n\n{standalone}\n--- batched ---\n\n{batched}", program.compute_id());
        insta::assert_snapshot!(name, snapshot);
    }
}
