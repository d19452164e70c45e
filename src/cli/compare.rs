//! `mapsmith compare`.

use std::path::{Path, PathBuf};
use std::slice;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::global_options::{GlobalOptions, parse_duration};
use super::options::{ExecutionArgs, ProgramOptions};
use crate::campaign::{Campaign, RunContext, Settings};
use crate::finding::FindingIndex;
use crate::store;
use crate::sys::cancel::CancellationToken;
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::toolchain::Toolchain;
use crate::workflow::compare::baseline::Baseline;
use crate::workflow::compare::{Comparison, ComparisonInput, Difference, DroppedPrograms};

/// The fractions of `--time` for running programs on the old and the new toolchain. The new one may
/// be slower on the same programs. The remainder is for confirming and minimizing.
const OLD_TIME_FRACTION: f64 = 0.2;
const NEW_TIME_FRACTION: f64 = 0.3;

/// Run the same programs on two toolchains, and list the confirmed regressions and fixes.
#[derive(Args)]
pub struct CompareArgs {
    /// A toolchain's name or path, or a baseline that --save wrote
    old: String,
    /// A toolchain's name or path
    #[arg(required_unless_present = "save")]
    new: Option<String>,
    /// Save OLD's results in this .json file, to compare with after a rebuild
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// The total time limit, including minimization
    #[arg(long, default_value = "3m", value_parser = parse_duration)]
    time: Duration,
    /// Run at most this many programs
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    programs: ProgramOptions,
    #[command(flatten)]
    execution_options: ExecutionArgs,
}

/// Finds the working toolchain that `name` selects, and fails unless it selects exactly one.
fn find_single_toolchain(name: &String, globals: &GlobalOptions) -> Result<Toolchain> {
    globals.find_working_toolchains(slice::from_ref(name))?.into_iter().exactly_one().map_err(
        |matches| {
            let names = matches.map(|toolchain| toolchain.name().to_owned()).join(", ");
            anyhow::anyhow!("`{name}` matches several toolchains ({names}); use a full name")
        },
    )
}

/// Whether `argument` ends in `.json` or is a non-executable file, and so names a saved baseline.
/// The path of a compiler is executable.
fn is_baseline(argument: &str) -> bool {
    let is_executable = rustix::fs::access(argument, rustix::fs::Access::EXEC_OK).is_ok();
    argument.to_lowercase().ends_with(".json") || (Path::new(argument).is_file() && !is_executable)
}

/// Runs `mapsmith compare`: tests the same programs on the old toolchain (or loads its baseline)
/// and the new one, confirms differences and minimizes regressions. Can also just save a baseline.
pub fn run_command(args: &CompareArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let workspace = globals.open_workspace()?;
    let saved = is_baseline(&args.old).then(|| store::read_json::<Baseline>(Path::new(&args.old)));
    let saved = saved.transpose()?;
    let has_options = args.programs != ProgramOptions::default() || args.save.is_some();
    ensure!(
        saved.is_none() || !has_options,
        "a saved baseline determines the programs; remove --save and the program options"
    );
    args.save.as_deref().map(store::check_replaceable_json::<Baseline>).transpose()?;
    let settings =
        Settings { toolchains: vec![args.old.clone()], ..args.programs.build_settings()? };
    // The new toolchain comes first, so that a lookup by name finds it if both have the same name.
    let names = args.new.iter().chain(saved.is_none().then_some(&args.old));
    let toolchains: Vec<Toolchain> =
        names.map(|name| find_single_toolchain(name, globals)).try_collect()?;
    let cancellation = CancellationToken::default().with_timeout(args.time);
    let toolchains = crate::toolchain::bind_cancellation(&toolchains, cancellation);
    let (new, old) = toolchains.split_at(usize::from(args.new.is_some()));
    let (finding_index, execution_options) =
        (FindingIndex::default(), args.execution_options.to_execution_options());
    let build_context = |toolchains| RunContext {
        workspace: &workspace,
        toolchains,
        finding_index: &finding_index,
        options: execution_options,
        cancellation,
    };
    let (campaign, before) = match saved {
        Some(saved) => (Campaign::from_manifest(saved.manifest.clone(), &workspace)?, saved),
        None => {
            let campaign = Campaign::open_or_create(settings, &build_context(old))?;
            super::fuzz::print_campaign_header(&campaign, &build_context(old));
            let time = args.time.mul_f64(if new.is_empty() { 1.0 } else { OLD_TIME_FRACTION });
            let before =
                Baseline::run_programs(&campaign, build_context(old), time, args.count, None)?;
            args.save.iter().try_for_each(|file| store::write_json(file, &before))?;
            (campaign, before)
        }
    };
    if new.is_empty() {
        return print_saved_baseline(&before, args, globals);
    }
    console::print_info(format_args!("Running the same programs on {}.", new[0].name()));
    let time =
        args.time.mul_f64(NEW_TIME_FRACTION + if old.is_empty() { OLD_TIME_FRACTION } else { 0.0 });
    let after =
        Baseline::run_programs(&campaign, build_context(new), time, args.count, Some(&before))?;
    let old = ComparisonInput { results: &before, toolchain: old.first() };
    let new = ComparisonInput { results: &after, toolchain: new.first() };
    let mut comparison =
        Comparison::confirm_differences(old, new, &build_context(&toolchains), args.count)?;
    // The confirmed differences are printed even if minimizing fails.
    let minimized = comparison.minimize_regressions(&build_context(&toolchains));
    globals.print_result(&comparison, || {
        format_comparison(&globals.format_command_prefix(), &comparison)
    })?;
    minimized.map(|()| comparison.get_exit_status())
}

/// Prints the program count and toolchain of the already saved `baseline`, and returns success.
fn print_saved_baseline(
    baseline: &Baseline,
    args: &CompareArgs,
    globals: &GlobalOptions,
) -> Result<ExitStatus> {
    let (toolchain, programs) = (&baseline.toolchain, baseline.programs.len());
    let value = json!({"baseline": args.save, "old": toolchain, "programs": programs});
    globals.print_result(&value, || {
        format!("Saved the results of {programs} programs on {toolchain}.")
    })?;
    Ok(ExitStatus::Success)
}

/// Formats the counts, the regressions and the fixes. `command_prefix` starts each suggested command.
fn format_comparison(command_prefix: &str, comparison: &Comparison) -> String {
    let Comparison { old, new, seed, programs, regressions, fixes, .. } = comparison;
    let format_section = |title: &str, differences: &[Difference], subcommand: &str| {
        let format_entry = |Difference {
                                id,
                                lang,
                                outcome,
                                signature,
                                programs,
                                finding,
                                title,
                                ..
                            }: &Difference| {
            let subcommand = if outcome.is_failure() { subcommand } else { "show" };
            let minimized = title.as_ref().zip(finding.as_ref());
            let details = minimized
                .map_or(format!("{command_prefix} {subcommand} {id}"), |(title, directory)| {
                    format!("{title}\n    {}", directory.display())
                });
            format!("  {lang}, {programs} programs, {outcome}: {signature}\n    {details}\n")
        };
        format!(
            "\n{title}: {}\n{}",
            differences.len(),
            differences.iter().map(format_entry).join("")
        )
    };
    let mut text = format!("Seed {seed}: {programs} programs on {old} (old) and {new} (new).\n");
    text.extend(comparison.sweep.map(|progress| format!("{progress}\n")));
    let Comparison { failing_on_both, dropped, not_confirmed, not_tried, .. } = comparison;
    let dropped_count: usize = dropped.iter().map(|group| group.programs).sum();
    text += &format!("Failing on both: {failing_on_both}\nDropped: {dropped_count}\n");
    for DroppedPrograms { side, lang, reason, programs } in dropped {
        text += &format!("  {lang}, {programs} programs, on {side}: {reason}\n");
    }
    if comparison.get_exit_status() == ExitStatus::Incomplete {
        let reason = comparison.describe_incompleteness();
        text += &format!("\nRegressions: unknown, because {reason}\n");
    } else {
        text += &format_section("Regressions", regressions, "minimize");
    }
    text += &format_section("Fixes", fixes, "show");
    if *not_confirmed > 0 {
        text += &format!("\n{not_confirmed} more differences were not confirmed standalone.");
    }
    if *not_tried > 0 {
        text += &format!("\n{not_tried} more differences were not tried before the run ended.");
    }
    text
}
