//! New findings and changed results that no summary has reported yet.
//!
//! Each entry under `runs/pending/` is written before the change that it describes and removed
//! after the summary, so a process that is killed at any point leaves the change to the next run.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::result::RecheckResult;
use crate::finding::Finding;
use crate::store::{self, Workspace};
use crate::sys::exit_status::EnvironmentError;
use crate::util::hash::compute_digest;

/// How long after its deadline a run may still save a finding.
const EXPIRY_MARGIN: Duration = Duration::from_secs(600);

/// Reads each JSON file in `directory`, with its path. Skips an unreadable one with a warning.
fn read_entries<T: DeserializeOwned>(directory: &Path) -> Result<Vec<(PathBuf, T)>> {
    let read_entry = |path: PathBuf| {
        let entry = store::ok_or_warn(store::read_json(&path))?;
        Some((path, entry))
    };
    Ok(store::list_directory(directory)?.into_iter().filter_map(read_entry).collect())
}

/// Deletes the file `path`. A missing file is not an error.
fn remove_entry(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        // A concurrent run has reported the same entry.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.context(EnvironmentError(format!("cannot remove {}", path.display()))),
    }
}

/// The changed recheck results that one command has yet to report.
#[derive(Debug)]
pub struct PendingChanges {
    directory: PathBuf,
    reported_paths: Vec<PathBuf>,
}

impl PendingChanges {
    /// Opens the entries of `command`. Commands do not consume each other's entries.
    pub fn from_workspace(workspace: &Workspace, command: &str) -> PendingChanges {
        let directory = workspace.get_runs_directory().join("pending").join(command);
        PendingChanges { directory, reported_paths: Vec::new() }
    }

    /// Stores `result` as a pending JSON entry, replacing one with the same test name and change.
    pub(crate) fn save_change(&self, result: &RecheckResult) -> Result<()> {
        let name = compute_digest(format!("{} {}", result.get_test_name(), result.change));
        store::write_json(&self.directory.join(format!("{name}.json")), result)
    }

    /// Adds every pending change to `results`, in place of an unchanged result of the same test.
    pub fn merge_changes(&mut self, results: &mut Vec<RecheckResult>) -> Result<()> {
        for (path, pending) in read_entries::<RecheckResult>(&self.directory)? {
            let test_name = pending.get_test_name();
            results.retain(|result| {
                (result.change.is_changed() && result.change != pending.change)
                    || result.get_test_name() != test_name
            });
            results.push(pending);
            self.reported_paths.push(path);
        }
        results.sort_by_cached_key(|result| (result.change, result.get_test_name()));
        Ok(())
    }

    /// Removes the entries that [`PendingChanges::merge_changes`] read.
    pub fn mark_reported(self) -> Result<()> {
        self.reported_paths.iter().try_for_each(|path| remove_entry(path))
    }
}

/// The findings that were known when a run started. Any other finding is new.
#[derive(Debug, Serialize, Deserialize)]
struct Snapshot {
    finding_ids: BTreeSet<String>,
    /// The time after which that run cannot be running.
    expires: Timestamp,
}

/// The snapshots of this run and of the earlier runs that wrote no summary.
#[derive(Debug)]
pub(crate) struct PendingFindings {
    started: Timestamp,
    own_path: PathBuf,
    snapshots: Vec<(PathBuf, Snapshot)>,
}

impl PendingFindings {
    /// Stores a snapshot of `findings` for a run that ends within `time_limit`.
    pub fn create_snapshot(
        workspace: &Workspace,
        findings: &[Finding],
        time_limit: Duration,
    ) -> Result<Self> {
        let directory = workspace.get_runs_directory().join("pending").join("findings");
        let mut snapshots = read_entries(&directory)?;
        let started = Timestamp::now();
        let expires = started.checked_add(time_limit.saturating_add(EXPIRY_MARGIN));
        let snapshot = Snapshot {
            finding_ids: findings.iter().map(|finding| finding.id.clone()).collect(),
            expires: expires.unwrap_or(Timestamp::MAX),
        };
        let own_path = directory.join(format!("{:016x}.json", rand::random::<u64>()));
        store::write_json(&own_path, &snapshot)?;
        snapshots.push((own_path.clone(), snapshot));
        Ok(PendingFindings { started, own_path, snapshots })
    }

    /// Whether `finding` was saved after the start of a run that has not reported it.
    pub fn is_new(&self, finding: &Finding) -> bool {
        self.snapshots.iter().any(|(_, snapshot)| !snapshot.finding_ids.contains(&finding.id))
    }

    /// Records that a summary has reported `finding_ids`. The snapshot of a run that may still be
    /// running stays, because that run can save more findings.
    pub fn mark_reported(self, finding_ids: &[String]) -> Result<()> {
        for (path, mut snapshot) in self.snapshots {
            if path == self.own_path || snapshot.expires < self.started {
                remove_entry(&path)?;
            } else if path.exists() {
                snapshot.finding_ids.extend(finding_ids.iter().cloned());
                store::write_json(&path, &snapshot)?;
            }
        }
        Ok(())
    }
}
