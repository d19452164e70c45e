//! All findings: the workspace's own, and those built into the binary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;

use super::Finding;
use super::storage::{DATA_FILE, StoredFinding, warn_once};
use crate::store::{self, Workspace};
use crate::util::suggest::format_suggestion;

/// The path below `findings/` and the contents of each file that `build.rs` selects.
const EMBEDDED_FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/findings.rs"));

static BUILT_IN_FINDINGS: LazyLock<Vec<Finding>> = LazyLock::new(|| {
    let files: BTreeMap<&str, &[u8]> = EMBEDDED_FILES.iter().copied().collect();
    let parse_finding = |id: &str| {
        let read_file = |name: &str| {
            let path = name.strip_prefix("../").map_or_else(|| format!("{id}/{name}"), Into::into);
            Ok(files.get(path.as_str()).map(|contents| contents.to_vec()))
        };
        StoredFinding::parse_files(Path::new(id), read_file).map(|stored| stored.finding)
    };
    let ids = files.keys().filter_map(|path| path.strip_suffix(DATA_FILE)?.strip_suffix('/'));
    ids.filter_map(|id| store::ok_or_warn(parse_finding(id))).collect()
});

/// Returns the findings that ship with mapsmith, sorted by id.
pub fn load_built_in() -> Vec<Finding> {
    BUILT_IN_FINDINGS.clone()
}

/// A finding whose data, program or reproducer cannot be read.
#[derive(Debug)]
pub struct UnreadableFinding {
    /// The name of its directory.
    pub id: String,
    /// The path of the file, and what is wrong with it.
    pub cause: String,
}

/// Loads each finding directory of `workspace` that has a `DATA_FILE`. Returns the findings that
/// loaded and, separately, the id and error of each that did not.
fn load_directories(workspace: &Workspace) -> Result<(Vec<Finding>, Vec<UnreadableFinding>)> {
    let directories = store::list_directory(&workspace.get_findings_directory())?;
    let complete = directories.iter().filter(|directory| directory.join(DATA_FILE).exists());
    let load_finding = |directory: &PathBuf| {
        let id = store::parse_file_id(directory).to_owned();
        Finding::load(directory)
            .map_err(|error| UnreadableFinding { id, cause: format!("{error:#}") })
    };
    Ok(complete.map(load_finding).partition_result())
}

/// Loads the findings in `workspace`, sorted by id. An unreadable one is skipped with a warning.
pub fn load_from_workspace(workspace: &Workspace) -> Result<Vec<Finding>> {
    let (findings, unreadable) = load_directories(workspace)?;
    unreadable.iter().for_each(|entry| warn_once(format!("{}; skipped", entry.cause)));
    Ok(findings)
}

/// Lists the findings that [`load_from_workspace`] skips.
pub fn list_unreadable(workspace: &Workspace) -> Result<Vec<UnreadableFinding>> {
    Ok(load_directories(workspace)?.1)
}

/// Fails if a finding whose id starts with `id_prefix` is unreadable. A verdict that depends on
/// all findings would be wrong without it.
pub fn check_readable(workspace: &Workspace, id_prefix: &str) -> Result<()> {
    match list_unreadable(workspace)?.iter().find(|entry| entry.id.starts_with(id_prefix)) {
        Some(entry) => {
            bail!("{}; restore the file, or remove the finding's directory", entry.cause)
        }
        None => Ok(()),
    }
}

/// Loads the workspace's findings and, if `with_built_in`, the built-in ones with other ids.
pub fn load_all(workspace: &Workspace, with_built_in: bool) -> Result<Vec<Finding>> {
    let built_in_findings = if with_built_in { load_built_in() } else { Vec::new() };
    let findings = load_from_workspace(workspace)?.into_iter().chain(built_in_findings);
    Ok(findings.unique_by(|finding| finding.id.clone()).collect())
}

/// Finds the finding whose id matches `prefix`, or else the one with a matching program id.
pub fn find_by_prefix<'a>(findings: &'a [Finding], prefix: &str) -> Result<Option<&'a Finding>> {
    if let Some(id) =
        store::find_unique_id(prefix, findings.iter().map(|finding| finding.id.as_str()))?
    {
        return Ok(findings.iter().find(|finding| finding.id == id));
    }
    let mut programs = Vec::new();
    for finding in findings {
        let ids = finding.occurrences.ids.iter().cloned().chain([finding.program.compute_id()]);
        programs.extend(ids.map(|id| (id, finding)));
    }
    let program_id = store::find_unique_id(prefix, programs.iter().map(|(id, _)| id.as_str()))?;
    let owners = programs.iter().filter(|(id, _)| Some(id.as_str()) == program_id);
    let owners = owners.map(|(_, finding)| *finding).unique_by(|finding| &finding.id);
    owners.at_most_one().map_err(|owners| {
        let ids = owners.map(|finding| &finding.id).join(", ");
        anyhow!("the program `{prefix}` belongs to several findings; name one of {ids}")
    })
}

/// Like [`find_by_prefix`], with an error if there is none.
pub fn get_by_prefix<'a>(findings: &'a [Finding], prefix: &str) -> Result<&'a Finding> {
    find_by_prefix(findings, prefix)?.with_context(|| {
        let hint = format_suggestion(prefix, findings.iter().map(|finding| finding.id.as_str()));
        format!("no finding is named {prefix:?} (`mapsmith findings --known` lists them){hint}")
    })
}
