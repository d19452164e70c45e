//! `mapsmith submit`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use serde_json::json;

use super::global_options::{GlobalOptions, parse_duration};
use super::options::{CampaignOptions, ExecutionArgs};
use crate::sys::exit_status::ExitStatus;
use crate::workflow::slurm::SubmissionRequest;
use crate::workflow::slurm::sbatch::SiteOptions;

/// Submit a campaign as a Slurm job array, with a dependent job that merges and minimizes.
#[derive(Args)]
pub struct SubmitArgs {
    /// The number of tasks
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=100_000))]
    shards: u32,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    throttle: Option<u32>,
    /// The time limit of each task
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    time: Duration,
    /// Test this many programs in total; a task that reaches its time limit is requeued
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// The time limit for minimization, after the last task
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    merge_time: Duration,
    /// The Slurm partition
    #[arg(long)]
    partition: Option<String>,
    /// The account to charge
    #[arg(long)]
    account: Option<String>,
    /// The GPUs of each task: 1, or a100:2
    #[arg(long)]
    gpus: Option<String>,
    /// The CPUs of each task; threaded programs need two
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    cpus: u32,
    /// Print the scripts and the sbatch commands, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Additional options for sbatch
    #[arg(last = true, value_name = "SBATCH_OPTION")]
    site_options: Vec<String>,
    #[command(flatten)]
    campaign: CampaignOptions,
    #[command(flatten)]
    execution_options: ExecutionArgs,
}

impl SubmitArgs {
    /// Lists `--nodes=1`, the CPU count, any partition, account and GPUs, then `site_options`.
    fn build_sbatch_options(&self) -> Vec<String> {
        let named =
            [("partition", &self.partition), ("account", &self.account), ("gpus", &self.gpus)];
        let named = named
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        let resources = ["--nodes=1".to_owned(), format!("--cpus-per-task={}", self.cpus)];
        resources.into_iter().chain(named).chain(self.site_options.iter().cloned()).collect()
    }
}

/// Runs `mapsmith submit`: submits a Slurm array job of fuzzing shards and a dependent merge job,
/// and prints their ids. With `--dry-run`, it only prints the jobs.
pub fn run_command(args: &SubmitArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let workspace = globals.open_workspace()?;
    let submission = SubmissionRequest {
        workspace: &workspace,
        mapsmith_command: globals.build_absolute_invocation()?,
        settings: args.campaign.build_settings()?,
        shards: args.shards,
        throttle: args.throttle,
        count: args.count,
        time: args.time,
        merge_time: args.merge_time,
        fuzz_options: args.execution_options.to_arguments(),
        site_options: SiteOptions::from_arguments(args.build_sbatch_options())?,
    };
    let jobs = submission.build_jobs()?;
    if args.dry_run {
        let listing = jobs.format_dry_run()?;
        globals.print_result(&jobs, || listing)?;
        return Ok(ExitStatus::Success);
    }
    submission.site_options.check_array_limits(args.shards)?;
    workspace.create_runs_directory()?;
    let (array, merge) = jobs.submit_jobs()?;
    let (campaign, seed) = (&jobs.campaign, jobs.seed);
    let value = json!({"campaign": campaign, "seed": seed, "array_job": array, "merge_job": merge});
    globals.print_result(&value, || {
        let logs = jobs.fuzz.file.with_file_name("*.out");
        format!(
            "Seed {seed}, campaign {campaign}: array job {array}, then merge job {merge}.\nLogs: {}",
            logs.display()
        )
    })?;
    Ok(ExitStatus::Success)
}
