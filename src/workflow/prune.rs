//! Keeping `runs/` within a disk budget. Findings and the corpus lie outside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::Regex;
use serde::Serialize;
use walkdir::WalkDir;

use crate::campaign::directory::{list_campaign_directories, list_log_files};
use crate::campaign::lookup::get_generated_directory;
use crate::exec::failure;
use crate::finding::{self, Finding};
use crate::ir::Program;
use crate::store::{self, Workspace};
use crate::triage::is_concluded;

/// The paths, relative to `runs/`, that mapsmith writes and may prune.
static PRUNABLE_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let program_id = r"[^/.]+-d\d+-[0-9a-f]{16}";
    let job_file = r"(fuzz|merge|confirm)(\.sh|-\d+(_\d+)?\.out)|grammar-\d+\.toml";
    let state_file = r"(manifest|shard-\d+-of-\d+|screened-[0-9a-f]{16})\.json";
    let campaign_file = format!(r"{state_file}|[^/]+/[^/]+\.jsonl|{job_file}");
    let patterns = [
        format!(r"campaigns/[0-9a-f]{{16}}(-[0-9a-f]{{16}})?/({campaign_file})"),
        format!(r"failures/{program_id}\.[0-9a-f]{{16}}\.json"),
        format!(r"generated/{program_id}\.toml"),
    ];
    Regex::new(&format!("^({})$", patterns.join("|"))).expect("the pattern is valid")
});

/// The result of [`prune_runs`].
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PruneStats {
    /// The bytes removed.
    #[serde(rename = "removed")]
    pub removed_bytes: u64,
    /// The bytes left in `runs/`.
    #[serde(rename = "left")]
    pub remaining_bytes: u64,
}

/// Returns the total size and the latest modification time of the files under `path`. Symbolic
/// links are not followed.
fn measure_disk_usage(path: &Path) -> (u64, Option<SystemTime>) {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    let files =
        entries.filter_map(|entry| entry.metadata().ok()).filter(|metadata| !metadata.is_dir());
    files.fold((0, None), |(bytes, latest_time), file| {
        (bytes + file.len(), latest_time.max(file.modified().ok()))
    })
}

/// The files of a campaign or stored program at `path` that mapsmith wrote. A manifest comes last,
/// so that an interrupted removal leaves a campaign that the next one finds.
fn list_prunable_files(workspace: &Workspace, path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() && !path.is_symlink() {
        files = list_log_files(path)?;
        let entries = store::list_directory(path)?.into_iter();
        files.extend(entries.sorted_by_key(|file| store::parse_file_id(file) == "manifest"));
    }
    files.retain(|file| {
        let relative_path = file.strip_prefix(workspace.get_runs_directory()).unwrap_or(file);
        PRUNABLE_PATH.is_match(&relative_path.to_string_lossy())
            && file.symlink_metadata().is_ok_and(|metadata| metadata.is_file())
    });
    Ok(files)
}

/// Whether the stored program at `path` is as `generate` wrote it.
fn is_unedited_program(path: &Path) -> bool {
    store::is_replaceable(path, |text| {
        Program::from_toml("", text).is_ok_and(|program| {
            program.compute_id() == store::parse_file_id(path) && program.to_toml() == text
        })
    })
}

/// Whether `path` is a stored failure that is not a known defect and has not been minimized.
fn is_failure_without_finding(workspace: &Workspace, findings: &[Finding], path: &Path) -> bool {
    path.starts_with(failure::get_directory(workspace))
        && failure::load_failure(path).is_ok_and(|failure| {
            failure.known.is_none() && !is_concluded(workspace, findings, &failure)
        })
}

/// Removes campaigns and stored programs until `runs/` holds at most `budget` bytes: the oldest
/// first, and failures that have no finding last. Keeps the files that mapsmith did not write, and
/// those modified since `keep_since`, whose writer may still be running.
pub fn prune_runs(
    workspace: &Workspace,
    budget: u64,
    keep_since: SystemTime,
) -> Result<PruneStats> {
    let mut stats = PruneStats {
        removed_bytes: 0,
        remaining_bytes: measure_disk_usage(&workspace.get_runs_directory()).0,
    };
    let mut paths: Vec<PathBuf> = list_campaign_directories(workspace)?;
    paths.extend(store::list_directory(&failure::get_directory(workspace))?);
    paths.extend(store::list_directory(&get_generated_directory(workspace))?);
    if stats.remaining_bytes <= budget {
        return Ok(stats);
    }
    let findings = finding::load_from_workspace(workspace)?;
    let get_sort_key = |path: &PathBuf| {
        (is_failure_without_finding(workspace, &findings, path), measure_disk_usage(path).1)
    };
    for ((_, modified_time), path) in
        paths.into_iter().map(|path| (get_sort_key(&path), path)).sorted()
    {
        if stats.remaining_bytes <= budget {
            break;
        }
        if modified_time >= Some(keep_since)
            || (path.starts_with(get_generated_directory(workspace)) && !is_unedited_program(&path))
        {
            continue;
        }
        for file in store::ok_or_warn(list_prunable_files(workspace, &path)).unwrap_or_default() {
            let byte_count = measure_disk_usage(&file).0;
            let result = fs::remove_file(&file);
            let result = result.with_context(|| format!("cannot remove {}", file.display()));
            if store::ok_or_warn(result).is_some() {
                stats.removed_bytes += byte_count;
                stats.remaining_bytes = stats.remaining_bytes.saturating_sub(byte_count);
            }
            // This fails for a directory that still has entries.
            let directories =
                file.ancestors().skip(1).take_while(|directory| directory.starts_with(&path));
            directories.for_each(|directory| _ = fs::remove_dir(directory));
        }
    }
    Ok(stats)
}
