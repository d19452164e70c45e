//! How each shard of a campaign ended, stored so that `merge` can report it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::problem::Problem;
use crate::campaign::directory::list_log_directories;
use crate::campaign::{Campaign, Shard};
use crate::store;

/// The most missing shards that a message names.
const MAX_LISTED_SHARDS: usize = 20;

#[derive(Serialize, Deserialize)]
struct ShardStatus {
    problems: Vec<Problem>,
}

/// Returns the path of a shard's status file: `log_directory` with the extension `.json`.
fn get_status_path(log_directory: &Path) -> PathBuf {
    log_directory.with_extension("json")
}

/// The index and the shard count in the name of a shard's log directory.
fn parse_shard_name(log_directory: &Path) -> Option<(u64, u64)> {
    let (index, count) =
        store::parse_file_id(log_directory).strip_prefix("shard-")?.split_once("-of-")?;
    format!("{index}/{count}").parse::<Shard>().ok()?;
    index.parse().ok().zip(count.parse().ok())
}

impl Campaign {
    /// Replaces the stored problems of `shard`.
    pub fn save_shard_problems(&self, shard: Shard, problems: Vec<Problem>) -> Result<()> {
        let path = get_status_path(&self.directory.join(shard.format_directory_name()));
        store::write_json(&path, &ShardStatus { problems })
    }

    /// The stored problems of all shards, and one for the shards that have no log.
    pub(crate) fn collect_shard_problems(&self) -> Result<Vec<Problem>> {
        let (mut problems, mut started) = (Vec::new(), BTreeSet::new());
        for log_directory in list_log_directories(&self.directory)? {
            let Some((index, count)) = parse_shard_name(&log_directory) else { continue };
            started.insert((index, count));
            let (name, path) = (format!("shard {index}/{count}"), get_status_path(&log_directory));
            match path.exists().then(|| store::read_json::<ShardStatus>(&path)) {
                Some(Ok(status)) => problems.extend(status.problems.into_iter().map(|problem| {
                    Problem { subject: format!("{name}: {}", problem.subject), ..problem }
                })),
                Some(Err(error)) => problems.push(Problem::from_error(name, error)),
                None => {}
            }
        }
        for count in started.iter().map(|&(_, count)| count).unique() {
            let missing = (0..count).filter(|&index| !started.contains(&(index, count)));
            let names = missing.clone().map(|index| format!("{index}/{count}"));
            let names = names.take(MAX_LISTED_SHARDS).join(", ");
            if !names.is_empty() {
                let message = format!("{} of {count} never started: {names}", missing.count());
                problems.push(Problem::from_early_end("shards", message));
            }
        }
        Ok(problems)
    }
}
