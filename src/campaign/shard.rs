//! Running one shard of a campaign, from its start or from where it stopped.

use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::corpus;
use super::directory::Campaign;
use super::directory::ShardState;
use super::engine::{self, RunContext};
use super::log_record::LogRecord;
use super::program_stream::{IndexedCase, ProgramStream};
use super::recorder::Recorder;
use super::schedule::ProgramKind;
use super::settings::{Limit, Shard};
use super::stats::CampaignStats;
use super::summary::Summary;
use crate::store::Log;
use crate::sys::cancel;
use crate::sys::cancel::CancellationToken;

/// How long a campaign runs if nothing says otherwise.
const DEFAULT_LIMIT: Limit = Limit { count: None, seconds: Some(60.0) };

/// Which part of a campaign to run.
#[derive(Clone, Copy, Debug)]
pub struct ShardRunOptions {
    /// The shard to run.
    pub shard: Shard,
    /// When to end. By default at the last process's limit if resuming, and otherwise after a
    /// minute or, if the campaign is only the sweep, at its end.
    pub limit: Option<Limit>,
    /// Whether to keep the shard's results so far and skip their programs.
    pub resume: bool,
}

/// The log directory, limit and initial state of one process's run.
pub(crate) struct RunSpec {
    /// The name of its directory of logs.
    pub name: String,
    pub limit: Limit,
    /// How many programs there are in all, if that is known.
    pub target_count: Option<u64>,
    /// The statistics and elapsed seconds to resume from.
    pub resumed: Option<(CampaignStats, f64)>,
}

impl RunSpec {
    /// A new run of `programs` programs with the timeout `time`.
    pub fn with_timeout(name: &str, programs: usize, time: Duration) -> RunSpec {
        let (name, target_count) = (name.to_owned(), Some(programs as u64));
        RunSpec { name, limit: Limit::from_duration(time), target_count, resumed: None }
    }
}

impl ShardRunOptions {
    /// The whole campaign, from its start.
    pub fn from_limit(limit: Limit) -> ShardRunOptions {
        ShardRunOptions { shard: Shard::WHOLE, limit: Some(limit), resume: false }
    }
}

impl Campaign {
    /// Whether this shard has been started.
    pub fn has_started(&self, shard: Shard) -> bool {
        self.directory.join(shard.format_directory_name()).exists()
    }

    /// Tests programs until the limit, a signal or an earlier deadline.
    pub fn run_shard(&self, context: RunContext, options: ShardRunOptions) -> Result<Summary> {
        let ShardRunOptions { shard, resume, .. } = options;
        let name = shard.format_directory_name();
        let ShardState { stats, completed_indices, limit: last_limit, elapsed_seconds } =
            match resume {
                true => Campaign::read_shard_state(
                    &self.directory.join(&name),
                    &CampaignStats::default(),
                )?,
                false => ShardState::default(),
            };
        let program_count = self.manifest.get_schedule().get_program_count();
        let mut limit = options.limit.or(last_limit).unwrap_or(match program_count {
            Some(_) => Limit::default(),
            None => DEFAULT_LIMIT,
        });
        limit.count = limit.count.into_iter().chain(program_count).min();
        let elapsed_seconds = if Some(limit) == last_limit { elapsed_seconds } else { 0.0 };
        let is_selected =
            |index| shard.contains_index(index) && !completed_indices.contains(&index);
        let create_stream = |cancellation| {
            ProgramStream::new(
                &self.manifest,
                limit.count.unwrap_or(u64::MAX),
                is_selected,
                cancellation,
            )
        };
        let target_count = limit.count.map(|count| shard.count_programs(count));
        self.run_programs(
            context,
            create_stream,
            RunSpec {
                name,
                limit,
                target_count,
                resumed: resume.then_some((stats, elapsed_seconds)),
            },
        )
    }

    /// Runs the corpus again, for at most `time`.
    pub fn replay_corpus(&self, context: RunContext, time: Duration) -> Result<Summary> {
        let seed = self.manifest.settings.seed;
        let cases =
            corpus::sample_cases(context.workspace, corpus::MAX_LOADED_PROGRAMS, seed, |_| true)?;
        let spec = RunSpec::with_timeout("corpus", cases.len(), time);
        let indexed_case = |(index, case)| {
            Ok(IndexedCase {
                index,
                case,
                kind: ProgramKind::FullSize,
                ignores_known_findings: false,
            })
        };
        let summary =
            self.run_programs(context, |_| Ok((0..).zip(cases).map(indexed_case)), spec)?;
        Ok(Summary { sweep: None, ..summary })
    }

    /// Tests the programs of `create_programs` within the remaining time of `spec`, logs the
    /// results under `spec.name`, and returns a summary that includes any resumed totals.
    pub(crate) fn run_programs<P: Iterator<Item = Result<IndexedCase>> + Send>(
        &self,
        context: RunContext,
        create_programs: impl FnOnce(CancellationToken) -> Result<P>,
        spec: RunSpec,
    ) -> Result<Summary> {
        let RunSpec { name, limit, target_count, resumed } = spec;
        let mut log = Log::create(&self.directory.join(name))?;
        log.append(&LogRecord::Start { limit, resumed: resumed.is_some() })?;
        let (stats, elapsed_seconds) = resumed.unwrap_or_default();
        let remaining_time = |seconds: f64| {
            Duration::try_from_secs_f64(seconds - elapsed_seconds).unwrap_or_default()
        };
        let (stopped, recorder) =
            context.run_with_timeout(limit.seconds.map(remaining_time), |context| {
                let deadline = context.cancellation.deadline();
                let recorder = Mutex::new(Recorder::new(
                    context.workspace,
                    log,
                    stats,
                    target_count,
                    deadline,
                ));
                let programs = create_programs(context.cancellation)?;
                anyhow::Ok((
                    engine::run_programs(
                        context,
                        self.manifest.settings.seed,
                        programs,
                        &recorder,
                    )?,
                    recorder,
                ))
            })?;
        let stats = recorder.into_inner().finish_recording()?;
        let names = context.toolchains.iter().map(|toolchain| toolchain.name().to_owned());
        let untested_toolchains =
            names.filter(|name| !stats.tested_toolchains.contains(name)).collect();
        let summary = Summary::new(self.get_id(), &self.manifest, stats, context.finding_index);
        Ok(Summary { stopped, untested_toolchains, interrupted: cancel::is_signalled(), ..summary })
    }
}
