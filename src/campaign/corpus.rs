//! `corpus/`: the programs that added coverage, as editable IR.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::ir::{Lang, Program};
use crate::model::CoverageTriple;
use crate::model::TestCase;
use crate::store;
use crate::store::Workspace;
use crate::store::read_text;

/// A corpus that grew by coverage stays far below this size; of a larger one we read a sample.
pub(crate) const MAX_LOADED_PROGRAMS: usize = 4096;

/// Reads the program TOML at `path` and validates it with the model.
pub fn read_case(path: &Path) -> Result<TestCase> {
    let name = path.display().to_string();
    let program = Program::from_toml(&name, &read_text(path)?)?;
    TestCase::new(program).map_err(|rejection| anyhow!("{name}: {rejection}"))
}

/// Lists the sorted paths of the `.toml` files in `directory`.
pub(crate) fn list_program_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = store::list_directory(directory)?;
    files.retain(|file| {
        file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    });
    Ok(files)
}

/// Loads at most `count` corpus programs whose ids satisfy `is_selected`, chosen by `seed`.
pub(crate) fn sample_cases(
    workspace: &Workspace,
    count: usize,
    seed: u64,
    is_selected: impl Fn(&str) -> bool,
) -> Result<Vec<TestCase>> {
    let mut files = list_program_files(&workspace.get_corpus_directory())?;
    files.retain(|file| is_selected(store::parse_file_id(file)));
    let (chosen, _) = files.partial_shuffle(&mut ChaCha8Rng::seed_from_u64(seed), count);
    Ok(chosen.iter().filter_map(|file| store::ok_or_warn(read_case(file))).collect())
}

/// Adds to the corpus each program that covers something new in its language.
pub(crate) struct CorpusWriter {
    directory: PathBuf,
    covered: HashSet<(Lang, CoverageTriple)>,
}

impl CorpusWriter {
    /// Creates a writer with the coverage of the first `MAX_LOADED_PROGRAMS` corpus programs.
    pub fn from_workspace(workspace: &Workspace) -> Result<CorpusWriter> {
        let mut corpus_writer =
            CorpusWriter { directory: workspace.get_corpus_directory(), covered: HashSet::new() };
        for file in list_program_files(&corpus_writer.directory)?.iter().take(MAX_LOADED_PROGRAMS) {
            store::ok_or_warn(read_case(file)).map(|case| corpus_writer.add_coverage(&case));
        }
        Ok(corpus_writer)
    }

    /// Adds the triples of `case` to `covered`. Returns whether any is new in its language.
    fn add_coverage(&mut self, case: &TestCase) -> bool {
        let before = self.covered.len();
        self.covered
            .extend(case.analysis.coverage.iter().map(|&triple| (case.program.lang, triple)));
        self.covered.len() > before
    }

    /// Records the coverage of `case`, and stores it if it covers a new triple in its language,
    /// unless an edited file has its name. Returns whether it was stored.
    pub fn add_if_new_coverage(&mut self, case: &TestCase) -> Result<bool> {
        Ok(self.add_coverage(case) && write_program(&self.directory, case.id(), &case.program)?)
    }
}

/// Stores `program` as `<id>.toml` in `directory`, unless an edited file has that name. Returns
/// whether the file holds the program.
pub(crate) fn write_program(directory: &Path, id: &str, program: &Program) -> Result<bool> {
    write_unless_edited(&directory.join(format!("{id}.toml")), &program.to_toml())
}

/// Writes `text` to `path`, unless a file with other text is there. Returns whether it wrote.
pub(crate) fn write_unless_edited(path: &Path, text: &str) -> Result<bool> {
    let is_replaceable = store::is_replaceable(path, |existing| existing == text);
    if is_replaceable {
        store::write_file(path, text)?;
    }
    Ok(is_replaceable)
}
