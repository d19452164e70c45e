//! `mapsmith nightly` and `mapsmith merge`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use super::classify_error;
use super::fuzz::print_campaign_header;
use super::global_options::{GlobalOptions, parse_duration};
use super::options::{CampaignOptions, ExecutionArgs};
use crate::campaign::{Campaign, ExecutionOptions, Manifest, RunContext, Settings};
use crate::finding::FindingIndex;
use crate::store::{self, Workspace};
use crate::sys::cancel::CancellationToken;
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::toolchain::Toolchain;
use crate::workflow::CompilerHistory;
use crate::workflow::nightly::render;
use crate::workflow::nightly::{NightlyResult, subtract_report_time};
use crate::workflow::problem::Problem;

/// Recheck, replay the corpus, fuzz, minimize and report, unattended. Exits 1 on a new finding or regression.
#[derive(Args)]
pub struct NightlyArgs {
    /// The total time limit
    #[arg(long, default_value = "8h", value_parser = parse_duration)]
    time: Duration,
    /// Prune old runs until runs/ uses at most this many MiB
    #[arg(long, value_name = "MIB", default_value_t = 2048)]
    disk_budget: u32,
    /// Test the programs of this manifest.json, from an earlier campaign
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ProgramOptions", "toolchain", "no_known"])]
    manifest: Option<PathBuf>,
    #[command(flatten)]
    campaign: CampaignOptions,
    #[command(flatten)]
    execution_options: ExecutionArgs,
}

/// Merge a campaign's shards, minimize their failures, and report. Exits 1 on a new finding or regression.
#[derive(Args)]
pub struct MergeArgs {
    /// A prefix of the campaign's id [default: the latest campaign]
    campaign: Option<String>,
    /// The time limit for minimization
    #[arg(long, default_value = "30m", value_parser = parse_duration)]
    time: Duration,
}

/// Runs `mapsmith nightly`: rechecks findings, replays the corpus, fuzzes and minimizes within
/// `args.time`, and reports a summary. `args.manifest` supplies a stored campaign.
pub fn run_command(args: &NightlyArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let start_time = Instant::now();
    run_with_summary(globals, |workspace| {
        let stored_manifest: Option<Manifest> =
            args.manifest.as_deref().map(store::read_json).transpose()?;
        let settings = stored_manifest.as_ref().map_or_else(
            || args.campaign.build_settings(),
            |manifest| Ok(manifest.settings.clone()),
        )?;
        let (toolchains, problems) = check_toolchains(globals, workspace, &settings, args.time)?;
        let finding_index = FindingIndex::load(workspace, settings.use_known)?;
        let execution_options = args.execution_options.to_execution_options();
        let context = RunContext::new(workspace, &toolchains, &finding_index, execution_options);
        let campaign = match stored_manifest {
            Some(manifest) => Campaign::from_manifest(manifest, workspace)?,
            None => Campaign::open_or_create(settings, &context)?,
        };
        print_campaign_header(&campaign, &context);
        let time = subtract_report_time(args.time).saturating_sub(start_time.elapsed());
        let disk_budget_bytes = u64::from(args.disk_budget) << 20;
        context.run_with_timeout(time, |context| {
            NightlyResult::run_nightly(&campaign, context, disk_budget_bytes, problems)
        })
    })
}

/// Runs `mapsmith merge`: merges the shards of `args.campaign`, or of the latest campaign, within
/// `args.time`, and reports a summary as `nightly` does.
pub fn run_merge(args: &MergeArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    run_with_summary(globals, |workspace| {
        let campaign = match &args.campaign {
            Some(prefix) => Campaign::find_by_prefix(workspace, prefix)?,
            None => Campaign::find_latest(workspace, |_| true)?,
        };
        let settings = &campaign.manifest.settings;
        let (toolchains, problems) = check_toolchains(globals, workspace, settings, args.time)?;
        let finding_index = FindingIndex::load(workspace, settings.use_known)?;
        let execution_options = ExecutionOptions::default();
        let context = RunContext::new(workspace, &toolchains, &finding_index, execution_options);
        context.run_with_timeout(subtract_report_time(args.time), |context| {
            NightlyResult::merge_campaign(&campaign, context, problems)
        })
    })
}

/// Returns the working toolchains of `settings`, and a problem for each unusable compiler that is
/// configured or has worked before.
fn check_toolchains(
    globals: &GlobalOptions,
    workspace: &Workspace,
    settings: &Settings,
    timeout: Duration,
) -> Result<(Vec<Toolchain>, Vec<Problem>)> {
    let discovery = globals.discover_toolchains(
        &settings.toolchains,
        CancellationToken::default().with_timeout(timeout),
    )?;
    let history = CompilerHistory::record_toolchains(workspace, &discovery.working)?;
    let mut problems = discovery.list_problems(&settings.langs, &history);
    problems.extend(history.list_losses(&discovery.working, &settings.langs));
    Ok((discovery.working, problems))
}

/// Runs `job` and prints its report. A placeholder summary is written first, so that the summary
/// files describe this run even if the process is killed.
fn run_with_summary(
    globals: &GlobalOptions,
    job: impl FnOnce(&Workspace) -> Result<NightlyResult>,
) -> Result<ExitStatus> {
    let (workspace, start_time) = (globals.open_workspace()?, Timestamp::now());
    workspace.create_runs_directory()?;
    let unfinished = Problem::from_early_end("run", "it was killed or is still running");
    render::write_without_result(&workspace, start_time, &unfinished)?;
    let report = job(&workspace).map_err(classify_error).inspect_err(|error| {
        let problem = Problem::from_error("run", error);
        if let Err(error) = render::write_without_result(&workspace, start_time, &problem) {
            console::print_warning(format_args!("{error:#}"));
        }
    })?;
    globals.print_result(&report, || {
        let files =
            [&report.site, &report.summary, &report.junit].map(|file| file.display().to_string());
        format!("{report}\nWritten:\n{}", files.join("\n"))
    })?;
    report.mark_reported()
}
