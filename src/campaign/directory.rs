//! A campaign's directory: its manifest, and the logs of its shards.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::engine::RunContext;
use super::log_record::{ChunkRecord, LogRecord};
use super::manifest::Manifest;
use super::settings::{Limit, Settings};
use super::stats::CampaignStats;
use super::summary::Summary;
use crate::finding::FindingIndex;
use crate::store;
use crate::store::Workspace;
use crate::sys::console;
use crate::util::hash::compute_digest;

const MANIFEST_FILE: &str = "manifest.json";

/// A campaign in a workspace.
#[derive(Clone, Debug)]
pub struct Campaign {
    /// The directory.
    pub directory: PathBuf,
    /// What decides its programs.
    pub manifest: Manifest,
}

/// The state of one shard, reconstructed from its logs.
#[derive(Default)]
pub(crate) struct ShardState {
    pub stats: CampaignStats,
    pub completed_indices: BTreeSet<u64>,
    /// The limit of the last process.
    pub limit: Option<Limit>,
    /// How much of that limit's time is used up, if the limit was not reached.
    pub elapsed_seconds: f64,
}

/// The directory that the campaign with this id has, or will have.
pub fn get_campaign_directory(workspace: &Workspace, id: &str) -> PathBuf {
    workspace.get_runs_directory().join("campaigns").join(id)
}

/// The directories of the workspace's campaigns, the one started or resumed last at the end.
pub(crate) fn list_campaign_directories(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    let mut directories = store::list_directory(&get_campaign_directory(workspace, ""))?;
    directories.retain(|directory| directory.join(MANIFEST_FILE).exists());
    directories.sort_by_cached_key(|directory| get_last_start_time(directory));
    Ok(directories)
}

/// Returns the latest modification time of the log directories in the campaign `directory`.
fn get_last_start_time(directory: &Path) -> Option<SystemTime> {
    let log_directories = list_log_directories(directory).unwrap_or_default();
    log_directories
        .iter()
        .filter_map(|log_directory| fs::metadata(log_directory).ok()?.modified().ok())
        .max()
}

/// The directories of logs in a campaign's directory.
pub(crate) fn list_log_directories(directory: &Path) -> Result<Vec<PathBuf>> {
    Ok(store::list_directory(directory)?.into_iter().filter(|entry| entry.is_dir()).collect())
}

/// The log files of the campaign in `directory`.
pub(crate) fn list_log_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for log_directory in list_log_directories(directory)?.iter().filter(|path| !path.is_symlink()) {
        files.extend(
            store::list_directory(log_directory)?
                .into_iter()
                .filter(|path| store::is_log_file(path)),
        );
    }
    Ok(files)
}

/// Reads the campaign in `directory`. If its manifest is missing or damaged, `build_manifest` gives
/// a new one. That may yield other programs, so the earlier logs move to `runs/damaged/`.
fn open_or_create(
    workspace: &Workspace,
    directory: &Path,
    build_manifest: impl FnOnce() -> Result<Manifest>,
) -> Result<Campaign> {
    if let Ok(campaign) = Campaign::from_directory(directory) {
        return Ok(campaign);
    }
    // Another shard may be doing the same. It starts a log only after it has written a manifest, so
    // the logs that are listed before a failed read all belong to the lost manifest.
    let stale_logs = list_log_files(directory)?;
    let path = directory.join(MANIFEST_FILE);
    let modified = fs::metadata(&path).and_then(|metadata| metadata.modified()).ok();
    let damaged_bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        result => Some(result.with_context(|| format!("cannot read {}", path.display()))?),
    };
    let text = store::decode_text(damaged_bytes.as_deref().unwrap_or_default());
    if store::parse_json::<Manifest>(&text).is_ok() || store::has_newer_format(&text) {
        return Campaign::from_directory(directory);
    }
    let manifest = build_manifest()?;
    let archive_key = compute_digest(format!("{modified:?} {text}"));
    let archive_name = format!("{}-{archive_key}", store::parse_file_id(directory));
    let archive = workspace.get_runs_directory().join("damaged").join(archive_name);
    if damaged_bytes.is_some() || !stale_logs.is_empty() {
        console::print_warning(format_args!(
            "{} is damaged or missing; the campaign restarts, and its earlier logs move to {}",
            path.display(),
            archive.display()
        ));
    }
    for log in stale_logs {
        let destination = archive.join(log.strip_prefix(directory)?);
        store::create_directory(destination.parent().unwrap_or(&archive))?;
        match fs::rename(&log, &destination) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot move {}", log.display()))?,
        }
    }
    if let Some(bytes) = damaged_bytes {
        store::write_synced(&archive.join(MANIFEST_FILE), bytes, 0o666)?;
        // Every shard that saw the damage installs the replacement that the first one wrote.
        let replacement = archive.join("replacement.json");
        store::write_json_once(&replacement, &manifest)?;
        store::write_json(&path, &store::read_json::<Manifest>(&replacement)?)?;
    } else {
        store::write_json_once(&path, &manifest)?;
    }
    Campaign::from_directory(directory)
}

/// Visits the chunks in a campaign's directory whose lines hold `text`, whichever run they are from.
pub(crate) fn read_chunks(
    directory: &Path,
    text: &str,
    mut visit: impl FnMut(ChunkRecord),
) -> Result<()> {
    list_log_directories(directory)?.iter().try_for_each(|log_directory| {
        store::search_logs(log_directory, text, |record| {
            if let LogRecord::Chunk(chunk) = record {
                visit(chunk);
            }
        })
    })
}

impl Campaign {
    /// Opens or creates the campaign with `settings`. The first process writes the manifest; later
    /// shards and reruns read it.
    pub fn open_or_create(settings: Settings, context: &RunContext) -> Result<Campaign> {
        context.workspace.create_runs_directory()?;
        let directory = get_campaign_directory(context.workspace, &settings.compute_id());
        open_or_create(context.workspace, &directory, || {
            Manifest::from_settings(
                settings,
                context.workspace,
                context.toolchains,
                context.finding_index,
            )
        })
    }

    /// The campaign of a manifest that was fixed elsewhere. If the workspace has another manifest
    /// with the same settings, this one gets an id of its own, so that their logs stay apart.
    pub fn from_manifest(manifest: Manifest, workspace: &Workspace) -> Result<Campaign> {
        workspace.create_runs_directory()?;
        let open_with_id = |id: &str| {
            open_or_create(workspace, &get_campaign_directory(workspace, id), || {
                Ok(manifest.clone())
            })
        };
        let (id, serialized) = (manifest.settings.compute_id(), serde_json::to_vec(&manifest)?);
        let campaign = open_with_id(&id)?;
        if serde_json::to_vec(&campaign.manifest)? == serialized {
            return Ok(campaign);
        }
        open_with_id(&format!("{id}-{}", compute_digest(serialized)))
    }

    /// Reads the campaign in `directory`.
    pub fn from_directory(directory: &Path) -> Result<Campaign> {
        let manifest = store::read_json(&directory.join(MANIFEST_FILE))?;
        Ok(Campaign { directory: directory.to_owned(), manifest })
    }

    /// The campaign that a prefix of its id names.
    pub fn find_by_prefix(workspace: &Workspace, prefix: &str) -> Result<Campaign> {
        let directories = list_campaign_directories(workspace)?;
        let id = store::find_unique_id(
            prefix,
            directories.iter().map(|directory| store::parse_file_id(directory)),
        )?;
        let id = id.with_context(|| format!("the workspace has no campaign `{prefix}`"))?;
        Campaign::from_directory(&get_campaign_directory(workspace, id))
    }

    /// Returns the most recently started campaign that satisfies `is_selected`.
    pub fn find_latest(
        workspace: &Workspace,
        is_selected: impl Fn(&Campaign) -> bool,
    ) -> Result<Campaign> {
        let directories = list_campaign_directories(workspace)?;
        let campaigns = directories
            .iter()
            .rev()
            .filter_map(|path| store::ok_or_warn(Campaign::from_directory(path)));
        campaigns.into_iter().find(is_selected).with_context(|| {
            format!("{} holds no campaign with these options", workspace.root().display())
        })
    }

    /// Returns the id, which is the name of the campaign directory.
    pub fn get_id(&self) -> String {
        store::parse_file_id(&self.directory).to_owned()
    }

    /// Reads the logs in `log_directory` since the shard's last restart, adding to `base_stats`.
    pub(crate) fn read_shard_state(
        log_directory: &Path,
        base_stats: &CampaignStats,
    ) -> Result<ShardState> {
        let initial_state = || ShardState { stats: base_stats.clone(), ..ShardState::default() };
        let mut state = initial_state();
        store::read_logs(log_directory, |record| match record {
            LogRecord::Start { limit, resumed } => {
                if !resumed {
                    state = initial_state();
                }
                if state.limit.replace(limit) != Some(limit) {
                    state.elapsed_seconds = 0.0;
                }
            }
            LogRecord::End => state.elapsed_seconds = 0.0,
            LogRecord::Chunk(mut chunk) => {
                // A requeued task can overlap with the last moments of its predecessor.
                chunk.programs.retain(|program| state.completed_indices.insert(program.index));
                state.stats.add_chunk(&chunk);
                state.elapsed_seconds += chunk.seconds;
            }
        })?;
        Ok(state)
    }

    /// Reads the log of every shard and sums their statistics into one summary. Writes nothing.
    pub fn merge_shards(&self, finding_index: &FindingIndex) -> Result<Summary> {
        let shards = list_log_directories(&self.directory)?;
        let mut shards = shards
            .iter()
            .filter(|log_directory| store::parse_file_id(log_directory).starts_with("shard-"));
        let stats = shards.try_fold(CampaignStats::default(), |stats, log_directory| {
            Campaign::read_shard_state(log_directory, &stats).map(|state| state.stats)
        })?;
        Ok(Summary::new(self.get_id(), &self.manifest, stats, finding_index))
    }
}
