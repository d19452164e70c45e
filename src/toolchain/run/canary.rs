//! Builds and runs the canary, a trivial program that checks that a compiler offloads correctly.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::command::{BuildOptions, Dialect, get_source_name};
use super::standalone::Expectations;
use crate::ir::Lang;
use crate::sys::process::ProcessOutput;
use crate::toolchain::config::Env;
use crate::toolchain::{Error, Observation, Outcome, Result, Toolchain, Variant, output_parser};

pub const ENTRY: &str = "mapsmith_canary";
const LOADER_LOG: &str = "loader";
const HOST_FALLBACK_REASON: &str = "its kernels run on the host";

/// Returns the canary as a batch member, without a main program.
pub fn get_batch_source(lang: Lang) -> &'static str {
    match lang {
        Lang::C => include_str!("../support/canary.c"),
        Lang::Fortran => include_str!("../support/canary.f90"),
    }
}

/// Returns the canary as a complete program.
pub fn get_standalone_source(lang: Lang) -> String {
    let main = match lang {
        Lang::C => "int main(void) { mapsmith_canary(); return 0; }\n",
        Lang::Fortran => {
            "program canary\n interface\n  subroutine mapsmith_canary() bind(c)\n  end subroutine\n \
             end interface\n call mapsmith_canary()\nend program\n"
        }
    };
    format!("{}{main}", get_batch_source(lang))
}

/// The device properties that the canary printed.
pub struct CanaryOutput {
    on_host: bool,
    shares_heap: bool,
}

/// Parses the output of a canary run. The error says why the canary failed.
pub fn parse_output(observation: &Observation) -> std::result::Result<CanaryOutput, String> {
    match observation.outcome {
        Outcome::Pass => {}
        Outcome::NotOffloaded => {
            return Err(format!("{HOST_FALLBACK_REASON}: {}", observation.message));
        }
        outcome => {
            return Err(format!("a trivial program gives {outcome}: {}", observation.message));
        }
    }
    let line = observation.stdout.lines().find_map(|line| line.strip_prefix("canary "));
    match line.and_then(|line| line.split_whitespace().collect_tuple()) {
        Some(("2", "140", on_host, shared)) => {
            Ok(CanaryOutput { on_host: on_host != "0", shares_heap: shared != "0" })
        }
        _ => Err("it miscompiles a trivial kernel".into()),
    }
}

/// Returns the failure of the canary that ran in a GPU batch, or `None` if it passed on the device.
pub fn find_failure(run: &ProcessOutput) -> Result<Option<Observation>> {
    let observation = output_parser::classify_run_output(run)?;
    Ok(match parse_output(&observation) {
        Ok(CanaryOutput { on_host: false, .. }) => None,
        Ok(_) => Some(Observation::from_reason(Outcome::NotOffloaded, HOST_FALLBACK_REASON.into())),
        Err(reason) if observation.outcome == Outcome::Pass => {
            Some(Observation::from_reason(Outcome::Crash, reason))
        }
        Err(_) => Some(observation),
    })
}

/// The measurements of a canary that passed.
pub struct CanaryReport {
    pub shares_heap: bool,
    pub build_seconds: f64,
    pub run_seconds: f64,
    /// The programs and libraries that the build used, and the libraries that the run loaded.
    pub build_files: Vec<String>,
    pub run_files: Vec<String>,
}

/// Why a canary did not pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CanaryFailure {
    pub reason: String,
    /// Whether the compiler or its runtime is at fault, rather than a missing file or option.
    pub is_defect: bool,
}

/// A failed canary, or an error that aborted it.
pub enum CanaryError {
    Failed(CanaryFailure),
    Aborted(Error),
}

impl CanaryError {
    /// The error for a canary that ended with `outcome` and printed `output`.
    fn from_outcome(reason: String, outcome: Outcome, output: &str) -> CanaryError {
        let is_defect = match outcome {
            Outcome::Rejected | Outcome::Crash => !output_parser::names_missing_component(output),
            // A canary that exits with status 0 fails only by its values.
            Outcome::Pass => true,
            outcome => outcome.is_failure(),
        };
        CanaryError::Failed(CanaryFailure { reason, is_defect })
    }
}

impl From<Error> for CanaryError {
    fn from(error: Error) -> CanaryError {
        match error {
            Error::Environment(reason) => {
                CanaryError::Failed(CanaryFailure { reason, is_defect: false })
            }
            error => CanaryError::Aborted(error),
        }
    }
}

impl From<CanaryError> for Error {
    fn from(error: CanaryError) -> Error {
        match error {
            CanaryError::Failed(failure) => Error::Environment(failure.reason),
            CanaryError::Aborted(error) => error,
        }
    }
}

type CanaryResult<T> = std::result::Result<T, CanaryError>;

/// The result of a canary that was not aborted.
pub type Attempt = std::result::Result<CanaryReport, CanaryFailure>;

impl Toolchain {
    /// Builds and runs the canary. Its failure is a value; only an abort is an error.
    pub(crate) fn attempt_canary(&self, options: &BuildOptions) -> Result<Attempt> {
        match self.build_and_run_canary(options) {
            Ok(report) => Ok(Ok(report)),
            Err(CanaryError::Failed(failure)) => Ok(Err(failure)),
            Err(CanaryError::Aborted(error)) => Err(error),
        }
    }

    /// Like [`Toolchain::attempt_canary`], but a failure counts only if it recurs after the canary
    /// has passed with `baseline`. A failure with `baseline` is an error.
    pub(crate) fn attempt_canary_twice(
        &self,
        options: &BuildOptions,
        baseline: &BuildOptions,
    ) -> Result<Attempt> {
        if let Ok(report) = self.attempt_canary(options)? {
            return Ok(Ok(report));
        }
        self.build_and_run_canary(baseline)?;
        self.attempt_canary(options)
    }

    /// Builds the canary with `options` and runs it once. Reports the duration and the loaded files
    /// of both phases, and whether the device shares the host's heap.
    pub(crate) fn build_and_run_canary(
        &self,
        options: &BuildOptions,
    ) -> CanaryResult<CanaryReport> {
        let (directory, build_files, build_seconds) = self.build_canary(options)?;
        let (output, run_seconds) =
            self.run_canary(directory.path(), options, create_loader_env(directory.path()))?;
        let run_files = take_loader_logs(directory.path());
        Ok(CanaryReport {
            shares_heap: output.shares_heap,
            build_seconds,
            run_seconds,
            build_files,
            run_files,
        })
    }

    /// Builds the canary. Returns its directory, the files that the build used and the build time.
    pub(crate) fn build_canary(
        &self,
        options: &BuildOptions,
    ) -> CanaryResult<(TempDir, Vec<String>, f64)> {
        let lang = options.dialect.lang();
        let directory = self
            .launcher
            .scratch
            .create_directory(&[(&get_source_name(lang), &get_standalone_source(lang))])?;
        let list_inputs = vec!["-Wl,--trace".into()];
        let compiled = self.compile_and_link(
            directory.path(),
            options,
            list_inputs,
            create_loader_env(directory.path()),
            1,
        )?;
        if let Some(failure) = compiled.failure {
            let reason = format!("a trivial program does not build: {}", failure.message);
            return Err(CanaryError::from_outcome(reason, failure.outcome, &compiled.output));
        }
        let linked_files = compiled.output.lines().filter_map(|line| line.split('(').next());
        let mut files = take_loader_logs(directory.path());
        files.extend(linked_files.filter(|path| path.starts_with('/')).map(String::from));
        Ok((directory, files, compiled.seconds))
    }

    /// Runs the canary in `directory`. Returns its parsed output and its run time.
    pub(crate) fn run_canary(
        &self,
        directory: &Path,
        options: &BuildOptions,
        env: Env,
    ) -> CanaryResult<(CanaryOutput, f64)> {
        let stage_timeouts = vec![self.compute_run_timeout(options.dialect, false)];
        let process_output =
            self.run_executable(directory, options.variant, &[], env, stage_timeouts)?;
        let expected = Expectations { offloads: true, ..Expectations::default() };
        let observation = self.classify_run(&process_output, options.variant, expected)?;
        let output = parse_output(&observation).map_err(|reason| {
            CanaryError::from_outcome(reason, observation.outcome, &process_output.stderr)
        })?;
        // The CPU device reports launches itself, and `omp_is_initial_device()` may be true on it.
        if output.on_host && options.offloads() && self.spec.support.is_none() {
            return Err(Error::Environment(HOST_FALLBACK_REASON.into()).into());
        }
        Ok((output, observation.seconds))
    }

    /// Returns the `sanitizer-flags` if the canary passes with them, and otherwise no flags. Later
    /// calls return the cached result.
    pub(crate) fn probe_sanitizer_flags(&self, host_options: &BuildOptions) -> Result<Vec<String>> {
        let mut cached_flags = self.sanitizers.lock();
        if cached_flags.is_none() {
            let flags = self.spec.sanitizer_flags.0.clone();
            let extra_flags = [host_options.extra_flags.clone(), flags.clone()].concat();
            let options =
                BuildOptions { dialect: Dialect::C, variant: &Variant::host(), extra_flags };
            let variant = self.get_default_variant();
            let attempt = self
                .attempt_canary_twice(&options, &self.create_build_options(Lang::C, &variant)?)?;
            *cached_flags = Some(if attempt.is_ok() { flags } else { Vec::new() });
        }
        Ok(cached_flags.clone().unwrap_or_default())
    }
}

/// Returns the variables that make glibc's loader log each program and library to `directory`.
fn create_loader_env(directory: &Path) -> Env {
    let log = directory.join(LOADER_LOG).display().to_string();
    Env::from([("LD_DEBUG".into(), "files".into()), ("LD_DEBUG_OUTPUT".into(), log)])
}

/// Returns the files named in the loader logs in `directory`, and deletes the logs.
fn take_loader_logs(directory: &Path) -> Vec<String> {
    let mut files = Vec::new();
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    for log in paths.filter(|path| path.file_stem().is_some_and(|stem| stem == LOADER_LOG)) {
        for line in fs::read_to_string(&log).unwrap_or_default().lines() {
            let log_entry =
                line.split_once("calling init: ").or(line.split_once("initialize program: "));
            files.extend(
                log_entry.map(|(_, path)| path.to_owned()).filter(|path| path.starts_with('/')),
            );
        }
        let _ = fs::remove_file(log);
    }
    files
}
