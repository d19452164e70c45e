//! The paths in a workspace, and lookup by id prefix.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::write_file_once;

/// The directory that contains a user's corpus, findings and runs.
#[derive(Clone, Debug)]
pub struct Workspace {
    root: PathBuf,
}

impl Workspace {
    /// Opens the workspace at `root`, which need not exist yet.
    pub fn open(root: &Path) -> Result<Workspace> {
        let root = std::path::absolute(root)
            .with_context(|| format!("cannot use {} as the workspace", root.display()))?;
        ensure!(
            !root.exists() || root.is_dir(),
            "the workspace {} is not a directory",
            root.display()
        );
        Ok(Workspace { root })
    }

    /// The absolute path of the workspace directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the directory of the programs that added coverage.
    pub fn get_corpus_directory(&self) -> PathBuf {
        self.root.join("corpus")
    }

    /// Returns the directory that has one subdirectory for each finding.
    pub fn get_findings_directory(&self) -> PathBuf {
        self.root.join("findings")
    }

    /// Returns the directory of logs, failing programs and caches.
    pub fn get_runs_directory(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// Returns the directory that has one subdirectory for each campaign.
    pub fn get_campaigns_directory(&self) -> PathBuf {
        self.get_runs_directory().join("campaigns")
    }

    /// Returns the directory that archives campaigns whose manifest is corrupt or missing.
    pub fn get_damaged_directory(&self) -> PathBuf {
        self.get_runs_directory().join("damaged")
    }

    /// Returns the directory of failures that were reproduced standalone.
    pub fn get_failures_directory(&self) -> PathBuf {
        self.get_runs_directory().join("failures")
    }

    /// Returns the directory of the programs that `generate` wrote.
    pub fn get_generated_directory(&self) -> PathBuf {
        self.get_runs_directory().join("generated")
    }

    /// Returns the directory of the minimizer's checkpoints.
    pub fn get_checkpoints_directory(&self) -> PathBuf {
        self.get_runs_directory().join("minimize")
    }

    /// Returns the directory of changes that no summary has reported yet.
    pub fn get_pending_directory(&self) -> PathBuf {
        self.get_runs_directory().join("pending")
    }

    /// Returns the default output directory of `report`.
    pub fn get_report_directory(&self) -> PathBuf {
        self.get_runs_directory().join("report")
    }

    /// Returns the default output directory of `findings export`.
    pub fn get_export_directory(&self) -> PathBuf {
        self.get_runs_directory().join("export")
    }

    /// Returns the file with the recheck rotation and the results of built-in findings.
    pub fn get_recheck_state_path(&self) -> PathBuf {
        self.get_runs_directory().join("recheck.json")
    }

    /// Returns the file that lists the compilers that unattended runs have used.
    pub fn get_compiler_history_path(&self) -> PathBuf {
        self.get_runs_directory().join("compilers.json")
    }

    /// Creates `runs/` with a `.gitignore` that ignores all of it. An existing `.gitignore` is kept.
    /// Fails if the workspace is not writable.
    pub fn create_runs_directory(&self) -> Result<()> {
        write_file_once(&self.get_runs_directory().join(".gitignore"), "*\n").map(drop)
    }
}

/// Returns the id in the file name of `path`: everything before the first dot.
pub fn parse_file_id(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.split_once('.').map_or(name, |(id, _)| id)
}

/// Whether `id`, or the hash that ends it, starts with the lowercase `prefix`.
pub fn matches_id_prefix(id: &str, prefix: &str) -> bool {
    id.starts_with(prefix) || id.rsplit_once('-').is_some_and(|(_, hash)| hash.starts_with(prefix))
}

/// Finds the id among `ids` that matches `prefix`. Fails if `prefix` is empty, or is ambiguous and
/// not a whole id. Only listed ids can match, so `prefix` cannot select a path outside the
/// workspace.
pub fn find_unique_id<'a>(
    prefix: &str,
    ids: impl IntoIterator<Item = &'a str>,
) -> Result<Option<&'a str>> {
    let prefix = prefix.trim().to_lowercase();
    ensure!(!prefix.is_empty(), "the id is empty");
    let is_match = |id: &&str| matches_id_prefix(id, &prefix);
    let matches: Vec<&str> = ids.into_iter().filter(is_match).sorted().dedup().collect();
    match matches.as_slice() {
        [] => Ok(None),
        [first, ..] if matches.len() == 1 || *first == prefix => Ok(Some(first)),
        _ => bail!(
            "`{prefix}` matches several ids, including {}; use a longer prefix",
            matches.iter().take(3).join(", ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefix_matches_the_id_or_its_hash() {
        let ids = ["mixed-c-d1-ab12", "mixed-c-d2-ab34", "mixed-c-d2-ab34"];
        assert_eq!(find_unique_id("mixed-c-d2", ids).unwrap(), Some(ids[1]));
        assert_eq!(find_unique_id("AB1", ids).unwrap(), Some(ids[0]));
        assert_eq!(find_unique_id("../ab12", ids).unwrap(), None);
        assert!(find_unique_id("ab", ids).unwrap_err().to_string().contains("several ids"));
    }
}
