//! Looks up a program and its logged results by id prefix.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;

use super::corpus;
use super::directory::{Campaign, list_campaign_directories, read_chunks};
use super::log_record::ExecutionRecord;
use super::program_stream::ProgramStream;
use crate::exec::failure;
use crate::ir::Program;
use crate::model::{Rejection, TestCase};
use crate::store;
use crate::store::Workspace;
use crate::sys::cancel::CancellationToken;
use crate::{finding, generate};

/// A prefix that names this many logged programs is ambiguous, whatever the other logs hold.
const MAX_MATCHES: usize = 100;

/// A location from which a program can be loaded.
enum ProgramSource {
    Failure(PathBuf),
    File(PathBuf),
    Loaded(Box<Program>),
    /// A program that passed is not stored: its campaign generates it again.
    Campaign(PathBuf, u64),
}

/// The directory in which `generate` keeps the IR of what it wrote.
pub(crate) fn get_generated_directory(workspace: &Workspace) -> PathBuf {
    workspace.get_runs_directory().join("generated")
}

/// The program that `name` names: a prefix of its id or hash, a finding's id, or an IR file.
pub fn find_case(workspace: &Workspace, name: &str) -> Result<TestCase> {
    find_case_with(workspace, name, TestCase::new)
}

/// Like [`find_case`], but analyses a program that is named by id with [`TestCase::new_for_display`].
pub fn find_case_for_display(workspace: &Workspace, name: &str) -> Result<TestCase> {
    find_case_with(workspace, name, TestCase::new_for_display)
}

type CaseConstructor = fn(Program) -> Result<TestCase, Rejection>;

/// Loads the program that `name` identifies, as a `.toml` path or a unique id prefix, from the
/// first source that works. `build_case` converts a stored program that is found by id.
fn find_case_with(
    workspace: &Workspace,
    name: &str,
    build_case: CaseConstructor,
) -> Result<TestCase> {
    if name.to_lowercase().ends_with(".toml") {
        return corpus::read_case(Path::new(name));
    }
    let sources = find_sources(workspace, name)?;
    let Some(id) = store::find_unique_id(name, sources.keys().map(String::as_str))? else {
        bail!("no program in {} has the id `{name}`", workspace.root().display());
    };
    let attempts = sources[id].iter().map(|source| load_case(id, source, build_case));
    attempts.into_iter().find_or_first(Result::is_ok).expect("an id comes with its origin")
}

/// Maps up to `MAX_MATCHES` program ids that match `prefix` to their sources: stored failures,
/// corpus and generated files, findings, seeds and campaign logs.
fn find_sources(
    workspace: &Workspace,
    prefix: &str,
) -> Result<BTreeMap<String, Vec<ProgramSource>>> {
    let prefix = prefix.trim().to_lowercase();
    let mut sources: BTreeMap<String, Vec<ProgramSource>> = BTreeMap::new();
    let mut add_source = |id: &str, source: &dyn Fn() -> ProgramSource| {
        if store::matches_id_prefix(id, &prefix) && sources.len() < MAX_MATCHES {
            sources.entry(id.to_owned()).or_default().push(source());
        }
    };
    for file in store::list_directory(&failure::get_directory(workspace))? {
        add_source(store::parse_file_id(&file), &|| ProgramSource::Failure(file.clone()));
    }
    for directory in [workspace.get_corpus_directory(), get_generated_directory(workspace)] {
        for file in corpus::list_program_files(&directory)? {
            add_source(store::parse_file_id(&file), &|| ProgramSource::File(file.clone()));
        }
    }
    let loaded = |program: &Program| ProgramSource::Loaded(Box::new(program.clone()));
    for finding in finding::load_all(workspace, true)? {
        add_source(&finding.id, &|| loaded(&finding.program));
        add_source(&finding.program.compute_id(), &|| loaded(&finding.program));
    }
    generate::load_seeds().iter().for_each(|seed| add_source(&seed.compute_id(), &|| loaded(seed)));
    for directory in list_campaign_directories(workspace)? {
        read_chunks(&directory, &prefix, |chunk| {
            for program in chunk.programs {
                add_source(&program.id, &|| {
                    ProgramSource::Campaign(directory.clone(), program.index)
                });
            }
        })?;
    }
    Ok(sources)
}

/// Reads the program `id` from `source` and converts it with `build_case`. A campaign's program is
/// regenerated instead, and it is an error if its id then differs.
fn load_case(id: &str, source: &ProgramSource, build_case: CaseConstructor) -> Result<TestCase> {
    let program = match source {
        ProgramSource::File(file) => {
            Program::from_toml(&file.display().to_string(), &store::read_text(file)?)?
        }
        ProgramSource::Failure(file) => failure::load_failure(file)?.program,
        ProgramSource::Loaded(program) => Program::clone(program),
        ProgramSource::Campaign(directory, index) => {
            let manifest = Campaign::from_directory(directory)?.manifest;
            let mut stream = ProgramStream::new(
                &manifest,
                index.saturating_add(1),
                |candidate| candidate == *index,
                CancellationToken::default(),
            )?;
            let case = stream.next().transpose()?.map(|indexed_case| indexed_case.case);
            return case.filter(|case| case.id() == id).with_context(|| {
                format!("{id} is not stored, and only mapsmith {} generates it", manifest.version)
            });
        }
    };
    build_case(program).map_err(|rejection| anyhow!("{id}: {rejection}"))
}

/// The latest logged result of each execution of the program with this id.
pub fn read_latest_results(workspace: &Workspace, id: &str) -> Result<Vec<ExecutionRecord>> {
    let mut executions = BTreeMap::new();
    for directory in list_campaign_directories(workspace)? {
        read_chunks(&directory, id, |chunk| {
            let records = chunk.programs.into_iter().filter(|program| program.id == id);
            for execution in records.flat_map(|program| program.executions) {
                executions
                    .insert((execution.toolchain.clone(), execution.variant.clone()), execution);
            }
        })?;
    }
    Ok(executions.into_values().collect())
}
