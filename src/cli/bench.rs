//! `mapsmith bench`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use strum::VariantArray;

use super::global_options::{GlobalOptions, parse_duration};
use super::options::{CampaignOptions, ExecutionArgs};
use crate::bench::{BenchmarkKind, BenchmarkOptions, BenchmarkRunner, Measurement};
use crate::campaign::RunContext;
use crate::finding::FindingIndex;
use crate::store::Workspace;
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::sys::worker_pool::count_available_cpus;

/// Measure speed and memory on this machine, in a temporary workspace. A full run takes hours.
#[derive(Args)]
pub struct BenchArgs {
    /// Run only these measurements; repeatable [default: all but cvise]
    #[arg(long, value_name = "MEASURE", value_delimiter = ',', ignore_case = true)]
    only: Vec<BenchmarkKind>,
    /// The number of programs per compiler, for throughput and agreement
    #[arg(long, value_name = "N", default_value_t = 512)]
    count: u64,
    /// Time the baseline on an evenly spaced sample of at most N programs [default: all]
    #[arg(long, value_name = "N")]
    baseline: Option<usize>,
    /// The duration of each toolchain's campaign
    #[arg(long, default_value = "1m", value_parser = parse_duration)]
    time: Duration,
    /// The time for fuzzing and minimizing on each toolchain, for recall
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    recall_time: Duration,
    /// The number of failures to minimize for each compiler
    #[arg(long, value_name = "N", default_value_t = 5)]
    failures: usize,
    /// The timeout of C-Vise for one failure
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse_duration)]
    cvise_time: Duration,
    /// The number of programs in the long campaign; the short one has 1% of them
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    long_campaign: u64,
    /// The number of programs stored in the large workspace
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..))]
    stored: u64,
    #[command(flatten)]
    campaign: CampaignOptions,
    #[command(flatten)]
    execution_options: ExecutionArgs,
}

/// Runs `mapsmith bench`: runs the selected benchmarks in a temporary workspace and prints each
/// measurement with its target. The C-Vise benchmark runs only if `--only` names it.
pub fn run_command(args: &BenchArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let settings = args.campaign.build_settings()?;
    let toolchains = globals.find_working_toolchains(&settings.toolchains)?;
    let temp_directory = tempfile::tempdir()?;
    let workspace = Workspace::open(temp_directory.path())?;
    let (finding_index, execution_options) = (
        FindingIndex::load(&workspace, settings.use_known)?,
        args.execution_options.to_execution_options(),
    );
    let context = RunContext::new(&workspace, &toolchains, &finding_index, execution_options);
    let BenchArgs { count, time, failures, cvise_time, long_campaign, stored, .. } = *args;
    let scale = BenchmarkOptions {
        program_count: count,
        max_unbatched_count: args.baseline.unwrap_or(usize::MAX),
        campaign_time: time,
        recall_time: args.recall_time,
        failure_count: failures,
        cvise_timeout: cvise_time,
        long_campaign_count: long_campaign,
        stored_count: stored,
    };
    let mut measures = BenchmarkKind::VARIANTS.to_vec();
    measures.retain(|measure| {
        args.only.contains(measure) || (args.only.is_empty() && *measure != BenchmarkKind::Cvise)
    });
    let (seed, cpu_count) = (settings.seed, count_available_cpus());
    let rows = BenchmarkRunner { context, settings, options: scale }.run_benchmarks(&measures)?;
    globals.print_result(&json!({"seed": seed, "cpus": cpu_count, "rows": rows}), || {
        let mut table = console::create_table(["measure", "result", "target", "detail"]);
        for Measurement { measure, value, unit, target, detail } in &rows {
            let decimals = if value.fract() == 0.0 { 0 } else { 1 + usize::from(*value < 1.0) };
            table.add_row([measure, &format!("{value:.decimals$} {unit}"), *target, detail]);
        }
        format!("Seed {seed}, {cpu_count} CPUs.\n{}", table.trim_fmt())
    })?;
    Ok(ExitStatus::Success)
}
