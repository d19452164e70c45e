//! `mapsmith fuzz`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;

use super::global_options::{GlobalOptions, parse_duration, print_problems};
use super::options::{CampaignOptions, ExecutionArgs};
use crate::campaign::{Campaign, Limit, RunContext, Settings, Shard, ShardRunOptions, SweepMode};
use crate::finding::{self, FindingIndex};
use crate::store::Workspace;
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::workflow::CompilerHistory;
use crate::workflow::problem::{Problem, get_exit_status};

/// Generate programs, run them on the toolchains, and list the distinct failures.
#[derive(Args)]
pub struct FuzzArgs {
    /// Stop after this many programs, counted over all shards
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop after this time [default without --count or --sweep: 1m]
    #[arg(long, value_parser = parse_duration)]
    time: Option<Duration>,
    /// Test only every Nth program, starting with the Ith; needs --seed
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Resume the latest campaign that has these options; without options, the latest of all
    #[arg(long)]
    resume: bool,
    /// Run only the sweep of small programs, to its end
    #[arg(long, conflicts_with = "no_sweep")]
    sweep: bool,
    #[command(flatten)]
    campaign: CampaignOptions,
    #[command(flatten)]
    execution_options: ExecutionArgs,
}

impl FuzzArgs {
    /// Builds the shard, the limits and the resume flag of this invocation.
    fn build_run_options(&self) -> ShardRunOptions {
        let limit = Limit { count: self.count, seconds: self.time.map(|time| time.as_secs_f64()) };
        ShardRunOptions {
            shard: self.shard.unwrap_or(Shard::WHOLE),
            limit: (limit != Limit::default()).then_some(limit),
            resume: self.resume,
        }
    }

    /// Finds the campaign that `--resume` continues when `--seed` is absent.
    fn find_latest_campaign(&self, workspace: &Workspace, settings: &Settings) -> Result<Campaign> {
        let accepts_any_settings = self.campaign == CampaignOptions::default() && !self.sweep;
        let is_match = |campaign: &Campaign| {
            let stored = &campaign.manifest.settings;
            campaign.has_started(self.build_run_options().shard)
                && (accepts_any_settings
                    || *stored == Settings { seed: stored.seed, ..settings.clone() })
        };
        Campaign::find_latest(workspace, is_match).context("there is nothing to resume")
    }
}

/// Runs `mapsmith fuzz`: creates or resumes a campaign, runs one shard and prints its summary. The
/// exit status reflects problems of the run, not failing programs.
pub fn run_command(args: &FuzzArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let has_seed = args.campaign.programs.seed.is_some();
    ensure!(
        args.shard.is_none() || has_seed || args.resume,
        "--shard needs --seed, so that all shards share one campaign"
    );
    let workspace = globals.open_workspace()?;
    let mut settings = args.campaign.build_settings()?;
    if args.sweep {
        settings.sweep = SweepMode::Only;
    }
    let resumed =
        (args.resume && !has_seed).then(|| args.find_latest_campaign(&workspace, &settings));
    let resumed = resumed.transpose()?;
    let settings = resumed.as_ref().map_or(settings, |campaign| campaign.manifest.settings.clone());
    workspace.create_runs_directory()?;
    let discovery = globals.discover_toolchains(&settings.toolchains, Default::default())?;
    let mut problems = discovery.list_problems(&settings.langs, &CompilerHistory::default());
    let toolchains = discovery.working;
    let finding_index = FindingIndex::load(&workspace, settings.use_known)?;
    let unreadable =
        if settings.use_known { finding::list_unreadable(&workspace)? } else { Vec::new() };
    let execution_options = args.execution_options.to_execution_options();
    let context = RunContext::new(&workspace, &toolchains, &finding_index, execution_options);
    let campaign = resumed.map_or_else(|| Campaign::open_or_create(settings, &context), Ok)?;
    print_campaign_header(&campaign, &context);
    let run_options = args.build_run_options();
    let unfinished = Problem::from_early_end("fuzz", "interrupted, failed or still running");
    campaign.save_shard_problems(run_options.shard, vec![unfinished.clone()])?;
    let mut summary = campaign.run_shard(context, run_options)?;
    summary.command_prefix = globals.format_command_prefix();
    problems.extend(summary.stopped.iter().map(Problem::from_stopped));
    problems.extend(summary.interrupted.then(|| unfinished.clone()));
    campaign.save_shard_problems(run_options.shard, problems.clone())?;
    globals.print_result(&summary, || summary.to_string())?;
    for finding in unreadable {
        console::print_warning(format_args!(
            "the finding {} is unreadable, so \"known\" labels may be missing and its failures may \
             be listed as new: {}",
            finding.id, finding.cause
        ));
    }
    // This problem is not stored with the shard: `merge` checks the totals of all shards.
    if !summary.has_verdicts() {
        problems.push(Problem::from_early_end("fuzz", "no program passed or failed"));
    }
    // A signal is a normal way to end a campaign.
    problems.retain(|problem| *problem != unfinished);
    print_problems(&problems);
    Ok(get_exit_status(&problems, false))
}

/// Prints the seed, the campaign id, the toolchains, and the features that no compiler supports.
pub fn print_campaign_header(campaign: &Campaign, context: &RunContext) {
    let Settings { seed, langs, .. } = &campaign.manifest.settings;
    let names = context.toolchains.iter().map(|toolchain| toolchain.name()).join(", ");
    console::print_info(format_args!("Seed {seed}, campaign {}, on {names}.", campaign.get_id()));
    for &lang in langs {
        let compilers =
            context.toolchains.iter().filter_map(|toolchain| toolchain.get_compiler(lang));
        let unsupported =
            compilers.map(|compiler| compiler.unsupported).reduce(|left, right| left & right);
        match unsupported.map(|features| features.iter().join(", ")) {
            None => console::print_info(format_args!("No {lang} compiler is in use.")),
            Some(features) if features.is_empty() => {}
            Some(features) => {
                console::print_info(format_args!(
                    "Not tested in {lang}, because they need a newer compiler: {features}."
                ));
            }
        }
    }
}
