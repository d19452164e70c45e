//! `mapsmith generate`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::global_options::GlobalOptions;
use super::options::ProgramOptions;
use crate::campaign::{Settings, SweepMode};
use crate::sys::exit_status::ExitStatus;
use crate::workflow::generate;

/// Write standalone programs to a directory, without running them.
#[derive(Args)]
pub struct GenerateArgs {
    /// The output directory for the <id>.c and <id>.f90 files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The number of programs
    #[arg(long, value_name = "N", default_value_t = 10)]
    count: u64,
    /// Write the first programs of the sweep, not full-size programs
    #[arg(long, conflicts_with = "no_sweep")]
    sweep: bool,
    #[command(flatten)]
    programs: ProgramOptions,
}

/// Runs `mapsmith generate`: writes `args.count` programs to `args.out` without building them, and
/// prints the seed and the number of coverage triples.
pub fn run_command(args: &GenerateArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let sweep = if args.sweep { SweepMode::Only } else { SweepMode::Off };
    let settings = Settings { sweep, ..args.programs.build_settings()? };
    let generated =
        generate::generate_sources(settings, args.count, &globals.open_workspace()?, &args.out)?;
    globals.print_result(&generated, || {
        let (seed, count, triples) = (generated.seed, generated.programs.len(), generated.triples);
        format!(
            "Seed {seed}: {count} programs in {}, with {triples} coverage triples.",
            args.out.display()
        )
    })?;
    Ok(ExitStatus::Success)
}
