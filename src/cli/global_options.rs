//! The options that every command takes, and the command's output.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use itertools::Itertools;
use jiff::{Span, SpanRelativeTo};
use serde::Serialize;

use crate::ir::Lang;
use crate::privacy::quote_word;
use crate::store::Workspace;
use crate::sys::cancel::CancellationToken;
use crate::sys::console;
use crate::sys::exit_status::EnvironmentError;
use crate::toolchain::{DiscoveredToolchains, Toolchain, UnusableCompiler};
use crate::workflow::{CompilerHistory, problem::Problem};

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// The options that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The directory that contains corpus/, findings/ and runs/
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// The configuration file [default: mapsmith.toml in the workspace]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
}

/// The toolchains that a command selected.
pub struct Discovery {
    /// The toolchains with at least one working compiler. Never empty.
    pub working: Vec<Toolchain>,
    /// The unusable compilers that the configuration file or `--toolchain` names.
    unusable_configured: Vec<UnusableCompiler>,
    /// The unusable compilers that were only detected on `PATH`.
    unusable_detected: Vec<UnusableCompiler>,
}

impl Discovery {
    /// Lists one problem for each unusable compiler of `langs` that is configured or is in `history`.
    pub fn list_problems(&self, langs: &[Lang], history: &CompilerHistory) -> Vec<Problem> {
        let regressed =
            self.unusable_detected.iter().filter(|unusable| history.has_worked(unusable));
        let unusable = self.unusable_configured.iter().chain(regressed);
        unusable
            .filter(|unusable| langs.contains(&unusable.lang))
            .map(Problem::from_unusable)
            .collect()
    }

    /// Whether the toolchain `name` was selected, even if none of its compilers works.
    pub fn contains_toolchain(&self, name: &str) -> bool {
        let unusable = self.unusable_configured.iter().chain(&self.unusable_detected);
        let unusable_names = unusable.map(|unusable| unusable.name.as_str());
        self.working.iter().map(Toolchain::name).chain(unusable_names).any(|other| other == name)
    }
}

impl GlobalOptions {
    /// Opens the workspace. Nothing is created until something is written.
    pub fn open_workspace(&self) -> Result<Workspace> {
        Workspace::open(&self.workspace)
    }

    /// Returns `--config`, or else the workspace's `mapsmith.toml` if it exists.
    pub fn find_config_file(&self) -> Option<PathBuf> {
        let default = || Some(self.workspace.join("mapsmith.toml")).filter(|file| file.exists());
        self.config.clone().or_else(default)
    }

    /// Finds the working toolchains that match `names`, or all of them if `names` is empty.
    pub fn find_working_toolchains(&self, names: &[String]) -> Result<Vec<Toolchain>> {
        Ok(self.discover_toolchains(names, CancellationToken::default())?.working)
    }

    /// Like [`GlobalOptions::find_working_toolchains`], but also returns the unusable compilers.
    pub fn discover_toolchains(
        &self,
        names: &[String],
        cancellation: CancellationToken,
    ) -> Result<Discovery> {
        let inventory = DiscoveredToolchains::discover(
            self.find_config_file().as_deref(),
            names,
            cancellation,
        )?;
        let (unusable_configured, unusable_detected) = (inventory.unusable.iter().cloned())
            .partition(|unusable| {
                !names.is_empty() || inventory.configured.contains(&unusable.name)
            });
        Ok(Discovery { working: inventory.into_working()?, unusable_configured, unusable_detected })
    }

    /// Lists the global options that select this workspace and configuration, with their paths.
    fn list_path_options(&self) -> impl Iterator<Item = (&str, &Path)> {
        let config = self.config.as_deref().map(|path| ("--config", path));
        [("--workspace", self.workspace.as_path())].into_iter().chain(config)
    }

    /// Builds the command line that starts this executable with the same workspace and
    /// configuration, from any working directory.
    pub fn build_absolute_invocation(&self) -> Result<Vec<String>> {
        let to_absolute = |path: &Path| {
            let absolute = std::path::absolute(path)?.into_os_string().into_string();
            absolute.ok().with_context(|| format!("{} is not UTF-8", path.display()))
        };
        let mut arguments = vec![to_absolute(&std::env::current_exe()?)?];
        for (option, path) in self.list_path_options() {
            arguments.push(format!("{option}={}", to_absolute(path)?));
        }
        Ok(arguments)
    }

    /// Formats the start of a command that the user can paste into the same shell: the executable,
    /// the workspace and the configuration, as they were given on the command line.
    pub fn format_command_prefix(&self) -> String {
        let executable = std::env::args_os().next().unwrap_or_else(|| "mapsmith".into());
        let options = (self.list_path_options())
            .filter(|(_, path)| *path != Path::new("."))
            .map(|(option, path)| format!("{option}={}", quote_word(&path.to_string_lossy())));
        [quote_word(&executable.to_string_lossy())].into_iter().chain(options).join(" ")
    }

    /// Prints the command's result: `value` under `--json`, otherwise the text from `format_text`.
    /// A broken pipe is not an error.
    pub fn print_result(
        &self,
        value: &impl Serialize,
        format_text: impl FnOnce() -> String,
    ) -> Result<()> {
        let output = if self.json { serde_json::to_string_pretty(value)? } else { format_text() };
        match writeln!(io::stdout(), "{}", output.trim_end()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.context(EnvironmentError("cannot write to standard output".into())),
        }
    }
}

/// Prints each of `problems` as an error on standard error.
pub fn print_problems(problems: &[Problem]) {
    problems.iter().for_each(|problem| console::print_info(format_args!("error: {problem}")));
}

/// Parses a `--time` argument: `90s`, `10m`, `1h30m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (text.trim().to_lowercase().parse::<Span>().ok())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|signed| Duration::try_from(signed).ok()),
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
        .context("expected a duration such as 90s, 10m or 8h, above zero and at most a year")
}
