//! The command line: argument parsing and output, with one module for each command.

mod bench;
mod compare;
mod findings;
mod fuzz;
mod generate;
mod global_options;
mod manual;
mod minimize;
mod nightly;
mod options;
mod recheck;
mod replay;
mod report;
mod show;
mod submit;
mod toolchains;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::sys::exit_status::{EnvironmentError, ExitStatus, IncompleteError};
use crate::sys::{cancel, console};
use crate::toolchain;
use global_options::GlobalOptions;

const EXIT_STATUS_HELP: &str = "Exit status: 0 success; 1 a failure, new finding or changed result; \
    2 invalid arguments or input; 3 an unusable toolchain or a broken environment; \
    4 interrupted, timed out, or nothing tested.";

/// Finds, reduces and explains data-mapping bugs in OpenMP offload compilers.
#[derive(Parser)]
#[command(name = "mapsmith", version, after_help = EXIT_STATUS_HELP)]
struct Cli {
    #[command(flatten)]
    globals: GlobalOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Fuzz(fuzz::FuzzArgs),
    Minimize(minimize::MinimizeArgs),
    Generate(generate::GenerateArgs),
    Show(show::ShowArgs),
    Replay(replay::ReplayArgs),
    Toolchains(toolchains::ToolchainsArgs),
    Findings(findings::FindingsArgs),
    Recheck(recheck::RecheckArgs),
    Report(report::ReportArgs),
    Compare(compare::CompareArgs),
    Nightly(nightly::NightlyArgs),
    Submit(submit::SubmitArgs),
    Merge(nightly::MergeArgs),
    Bench(bench::BenchArgs),
    Completions(manual::CompletionsArgs),
    /// Print the man page.
    Man,
}

impl Command {
    /// Dispatches to the subcommand's handler and returns its exit status.
    fn run_command(self, globals: &GlobalOptions) -> Result<ExitStatus> {
        match self {
            Command::Fuzz(args) => fuzz::run_command(&args, globals),
            Command::Minimize(args) => minimize::run_command(&args, globals),
            Command::Generate(args) => generate::run_command(&args, globals),
            Command::Show(args) => show::run_command(&args, globals),
            Command::Compare(args) => compare::run_command(&args, globals),
            Command::Nightly(args) => nightly::run_command(&args, globals),
            Command::Bench(args) => bench::run_command(&args, globals),
            Command::Merge(args) => nightly::run_merge(&args, globals),
            Command::Submit(args) => submit::run_command(&args, globals),
            Command::Replay(args) => replay::run_command(&args, globals),
            Command::Toolchains(args) => toolchains::run_command(&args, globals),
            Command::Findings(args) => findings::run_command(&args, globals),
            Command::Recheck(args) => recheck::run_command(&args, globals),
            Command::Report(args) => report::run_command(&args, globals),
            Command::Completions(args) => manual::print_completions(&args, globals),
            Command::Man => manual::print_man_page(globals),
        }
    }
}

/// Converts a toolchain environment error or interruption, or any other error after a signal, into
/// the error type that selects its exit status. Returns the rest unchanged.
fn classify_error(error: anyhow::Error) -> anyhow::Error {
    let message = match error.downcast_ref() {
        Some(toolchain::Error::Environment(_)) => {
            return EnvironmentError(format!("{error:#}")).into();
        }
        _ if error.is::<EnvironmentError>() => return error,
        _ if cancel::is_signalled() => "interrupted by a signal",
        Some(toolchain::Error::Interrupted) => "--time expired before there was a result",
        _ => return error,
    };
    IncompleteError(message.into()).into()
}

/// Parses the command line, runs the command and returns its exit code.
pub fn main() -> ExitCode {
    let Cli { globals, command } = Cli::parse();
    // A signal is a normal way to end a campaign.
    let status_after_signal = if matches!(command, Command::Fuzz(_)) {
        ExitStatus::Success
    } else {
        ExitStatus::Incomplete
    };
    let result = cancel::install_signal_handlers()
        .map_err(Into::into)
        .and_then(|()| command.run_command(&globals));
    let status = result.map_err(classify_error).unwrap_or_else(|error| {
        console::print_info(format_args!("error: {error:#}"));
        ExitStatus::from_error(&error)
    });
    let is_interrupted = cancel::is_signalled() && status != ExitStatus::EnvironmentError;
    ExitCode::from(if is_interrupted { status_after_signal } else { status } as u8)
}
