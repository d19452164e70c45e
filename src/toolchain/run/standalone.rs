//! Building one source into one executable, and running it.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::command::{BuildOptions, Dialect, PROGRAM, Phase, get_source_name};
use super::health::{MaxAge, Scope};
use super::launcher::CommandSpec;
use crate::ir::{Feature, Features, Lang};
use crate::sys::process::{ProcessOutput, Termination};
use crate::toolchain::config::Env;
use crate::toolchain::output_parser::{self, OFFLOADED_MESSAGE};
use crate::toolchain::{
    Observation, Offload, Outcome, ProcessSignature, Result, Source, Toolchain, Variant,
};

const MAX_TRACE_LINES: usize = 200;

/// A compiler's output, and the classification of its failure if it failed.
pub struct CompileOutput {
    pub output: String,
    pub failure: Option<Observation>,
    pub seconds: f64,
}

/// The properties of a program that the classification of its run depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expectations {
    /// As in [`Source`].
    pub offloads: bool,
    /// As in [`Source`].
    pub prints_verdict: bool,
    /// As in [`Source`].
    pub features: Features,
}

/// A built program, or its build failure. Dropping it removes its directory.
#[derive(Debug)]
pub struct Executable<'a> {
    toolchain: &'a Toolchain,
    built: std::result::Result<TempDir, Observation>,
    dialect: Dialect,
    variant: Variant,
    expected: Expectations,
    /// Whether it was classified as unsupported without a build.
    is_unsupported: bool,
    /// The outcomes and signatures after which a health check has passed.
    checked_failures: Mutex<HashSet<(Outcome, Option<ProcessSignature>)>>,
}

impl Toolchain {
    /// Builds `source` standalone, in a new directory, and runs it once.
    pub fn run(&self, source: &Source, variant: &Variant) -> Result<Observation> {
        self.build(source, variant)?.run()
    }

    /// Builds `source` standalone, in a new directory, for any number of runs.
    pub fn build(&self, source: &Source, variant: &Variant) -> Result<Executable<'_>> {
        self.build_supported(source, &self.create_build_options(source.lang, variant)?)
    }

    /// Compiles `source` without linking or running it; the outcome is `pass` if it compiles. A
    /// failure is confirmed only when [`Toolchain::run`] reproduces it.
    pub fn compile_only(&self, source: &Source, variant: &Variant) -> Result<Observation> {
        let options = BuildOptions {
            extra_flags: vec!["-c".into()],
            ..self.create_build_options(source.lang, variant)?
        };
        let executable = self.build_supported(source, &options)?;
        executable.check_health_periodically(None)?;
        let failure = executable.built.err();
        Ok(failure.unwrap_or_else(|| Observation::from_reason(Outcome::Pass, String::new())))
    }

    /// Builds `source` once with the default linker, and runs it without the fence in each of
    /// `variants`, which must have the same [`Toolchain::get_build_key`].
    pub fn run_benchmark_baseline(
        &self,
        source: &Source,
        variants: &[&Variant],
    ) -> Result<Vec<Observation>> {
        let options = BuildOptions {
            extra_flags: Vec::new(),
            ..self.create_build_options(source.lang, variants[0])?
        };
        let mut executable = self.build_supported(source, &options)?;
        let run = |&variant: &&Variant| {
            executable.variant = variant.clone();
            Ok(executable.run_with_env(Env::from([("MAPSMITH_FENCE".into(), "0".into())]))?.0)
        };
        variants.iter().map(run).collect()
    }

    /// Builds `source` with `-g`, runs it once and returns the runtime's mapping log. Returns
    /// `None` if the toolchain has no `trace-env` or the log is empty.
    pub fn capture_runtime_log(
        &self,
        source: &Source,
        variant: &Variant,
    ) -> Result<Option<String>> {
        if self.spec.trace_env.is_empty() {
            return Ok(None);
        }
        let mut options = self.create_build_options(source.lang, variant)?;
        // libomptarget takes variable names and source locations from the debug information.
        options.extra_flags.push("-g".into());
        let (_, stderr) =
            self.build_supported(source, &options)?.run_with_env(self.spec.trace_env.clone())?;
        Ok(Some(output_parser::format_excerpt(&stderr, MAX_TRACE_LINES))
            .filter(|trace| !trace.is_empty()))
    }

    /// Returns the dialect in which `variant` builds a source in `lang`.
    pub(crate) fn select_dialect(&self, lang: Lang, variant: &Variant) -> Dialect {
        match lang {
            Lang::C if variant.cxx && self.has_cxx() => Dialect::Cxx,
            Lang::C | Lang::Fortran => lang.into(),
        }
    }

    /// Returns the build options for `variant`, with the working `fast-flags` and, for a host-only
    /// C build, the sanitizers.
    pub(crate) fn create_build_options<'a>(
        &self,
        lang: Lang,
        variant: &'a Variant,
    ) -> Result<BuildOptions<'a>> {
        let dialect = self.select_dialect(lang, variant);
        let capabilities = self.capabilities.get(&dialect);
        let extra_flags =
            capabilities.map(|capabilities| capabilities.fast_flags.clone()).unwrap_or_default();
        let mut options = BuildOptions { dialect, variant, extra_flags };
        let uses_sanitizers = match dialect {
            Dialect::C => !options.offloads(),
            Dialect::Cxx | Dialect::Fortran => false,
        };
        if uses_sanitizers && capabilities.is_some() {
            options.extra_flags.extend(self.probe_sanitizer_flags(&options)?);
        }
        Ok(options)
    }

    /// Returns an `unsupported` observation if there is no compiler for `options`, its flags are
    /// unusable, or it lacks one of `features`.
    pub(crate) fn check_supported(
        &self,
        options: &BuildOptions,
        features: Features,
    ) -> Option<Observation> {
        let Some(capabilities) = self.capabilities.get(&options.dialect) else {
            let message = format!("no working {} compiler", options.dialect.lang());
            return Some(Observation::from_reason(Outcome::Unsupported, message));
        };
        let mut unusable =
            capabilities.broken_flags.iter().filter(|broken| !broken.failure.is_defect);
        if let Some(broken) =
            unusable.find(|broken| options.offloads() && broken.is_used_by(options.variant))
        {
            let reason = format!("the canary fails with {}", broken.flags);
            return Some(Observation::from_reason(Outcome::Unsupported, reason));
        }
        let missing_feature = (capabilities.compiler.unsupported & features).iter().next()?;
        Some(Observation::from_reason(
            Outcome::Unsupported,
            format!("lacks the feature {missing_feature}"),
        ))
    }

    /// Builds `source` with `options`, unless it is unsupported.
    fn build_supported(&self, source: &Source, options: &BuildOptions) -> Result<Executable<'_>> {
        let Source { lang, text, features, offloads, prints_verdict } = *source;
        let unsupported = self.check_supported(options, features);
        let is_unsupported = unsupported.is_some();
        let built = match unsupported {
            Some(unsupported) => Err(unsupported),
            None => {
                let directory =
                    self.launcher.scratch.create_directory(&[(&get_source_name(lang), text)])?;
                let compiled =
                    self.compile_and_link(directory.path(), options, Vec::new(), Env::new(), 1)?;
                compiled.failure.map_or(Ok(directory), Err)
            }
        };
        Ok(Executable {
            toolchain: self,
            built,
            dialect: options.dialect,
            variant: options.variant.clone(),
            expected: Expectations { offloads, prints_verdict, features },
            is_unsupported,
            checked_failures: Mutex::default(),
        })
    }

    /// Compiles the source in `directory`, which holds `program_count` programs, and links it with
    /// the support code.
    pub(crate) fn compile_and_link(
        &self,
        directory: &Path,
        options: &BuildOptions,
        extra_arguments: Vec<String>,
        extra_env: Env,
        program_count: usize,
    ) -> Result<CompileOutput> {
        let lang = options.dialect.lang();
        let mut arguments = Vec::from_iter(self.spec.get_compiler(lang).map(String::from));
        arguments.extend(self.list_build_arguments(
            options,
            &get_source_name(lang),
            |support_file| self.get_or_build_object(support_file),
        )?);
        arguments.extend(["-o", PROGRAM].map(String::from));
        arguments.extend(self.list_build_tree_flags().into_iter().chain(extra_arguments));
        self.run_compiler(
            directory,
            arguments,
            self.create_build_env().into_iter().chain(extra_env).collect(),
            program_count,
        )
    }

    /// Runs the compiler command `arguments` in `directory`, with the timeout for `program_count`
    /// programs, and classifies its result.
    pub(crate) fn run_compiler(
        &self,
        directory: &Path,
        arguments: Vec<String>,
        env: Env,
        program_count: usize,
    ) -> Result<CompileOutput> {
        let stage_timeouts = vec![self.compute_build_timeout(program_count)];
        let process_output = self.launcher.run_command(CommandSpec {
            phase: Phase::Build,
            directory,
            arguments,
            env,
            stage_timeouts,
        })?;
        let failure = output_parser::classify_build(&process_output)?;
        Ok(CompileOutput {
            output: process_output.stderr + "\n" + &process_output.stdout,
            failure,
            seconds: process_output.seconds,
        })
    }

    /// Runs the executable in `directory` with the arguments `entries`. If `variant` offloads and
    /// there are GPUs, it first waits for one to have capacity.
    pub(crate) fn run_executable(
        &self,
        directory: &Path,
        variant: &Variant,
        entries: &[&str],
        extra_env: Env,
        stage_timeouts: Vec<Duration>,
    ) -> Result<ProcessOutput> {
        let lease =
            if variant.offload == Offload::Disabled { None } else { self.gpus.acquire_lease() };
        let mut env = self.localize_env(self.create_run_env(variant), Phase::Run);
        env.extend(lease.iter().flat_map(|lease| lease.get_env()).chain(extra_env));
        let mut arguments = vec![directory.join(PROGRAM).display().to_string()];
        arguments.extend(entries.iter().map(ToString::to_string));
        self.launcher.run_command(CommandSpec {
            phase: Phase::Run,
            directory,
            arguments,
            env,
            stage_timeouts,
        })
    }

    /// Classifies a run. A pass on the CPU device is `not-offloaded` unless the device reported a
    /// kernel launch.
    pub(crate) fn classify_run(
        &self,
        process_output: &ProcessOutput,
        variant: &Variant,
        expected: Expectations,
    ) -> Result<Observation> {
        let Expectations { offloads, prints_verdict, features } = expected;
        let mut observation = match prints_verdict {
            true => output_parser::classify_checked_run(process_output)?,
            false => output_parser::classify_run_output(process_output)?,
        };
        // Some runtimes take time quadratic in the number of mapped elements: libomptarget 23
        // needs most of a minute for 20,000 Fortran records.
        if observation.outcome == Outcome::Hang
            && process_output.termination == Termination::BusyTimeout
            && features.contains(Feature::LargeArray)
        {
            let reason = "still computing on a large array at the time limit".to_owned();
            observation.signature = Some(ProcessSignature::Message(reason.clone()));
            observation.message = reason;
            observation.outcome = Outcome::Slow;
        }
        let must_report_offload =
            offloads && self.spec.support.is_some() && variant.offload != Offload::Disabled;
        if observation.outcome == Outcome::Pass
            && must_report_offload
            && !process_output.stderr.contains(OFFLOADED_MESSAGE)
        {
            let reason = "no kernel ran on the device".to_owned();
            observation.signature = Some(ProcessSignature::Message(reason.clone()));
            observation.message = reason;
            observation.outcome = Outcome::NotOffloaded;
        }
        Ok(observation)
    }
}

impl Executable<'_> {
    /// Runs the executable once, on the least busy GPU. After a failed build, returns that failure.
    /// Each distinct failure is followed by a new health check. If that fails, the result is
    /// [`Error::Environment`](crate::toolchain::Error::Environment).
    pub fn run(&self) -> Result<Observation> {
        Ok(self.run_checked(Env::new())?.0)
    }

    /// Like [`Executable::run`], with the additional variables `env`. Also returns standard error.
    pub(crate) fn run_checked(&self, env: Env) -> Result<(Observation, String)> {
        let (observation, stderr) = self.run_with_env(env)?;
        let failure = (observation.outcome, observation.signature.clone());
        if observation.outcome == Outcome::Pass
            || self.is_unsupported
            || self.checked_failures.lock().contains(&failure)
        {
            self.check_health_periodically(Some(observation.outcome))?;
        } else {
            // A program that launched a kernel on the CPU device shows that the compiler works.
            let build_age = if stderr.contains(OFFLOADED_MESSAGE) {
                MaxAge::CheckInterval
            } else {
                MaxAge::Zero
            };
            for (scope, max_age) in [(Scope::BuildAndRun, build_age), (Scope::Run, MaxAge::Zero)] {
                self.toolchain.ensure_healthy(self.dialect, &self.variant, scope, max_age)?;
            }
            self.checked_failures.lock().insert(failure);
        }
        Ok((observation, stderr))
    }

    /// Like [`Executable::run`], without a new canary build for each failure. It is for reduction
    /// candidates, whose failures are not reported.
    pub fn run_candidate(&self) -> Result<Observation> {
        let (observation, _) = self.run_with_env(Env::new())?;
        self.check_health_periodically(Some(observation.outcome))?;
        Ok(observation)
    }

    /// Runs the rate-limited health checks. `outcome` is that of the run, or `None` without a run.
    fn check_health_periodically(&self, outcome: Option<Outcome>) -> Result<()> {
        // After a GPU failure every program crashes or silently runs on the host.
        let device_may_fail =
            self.toolchain.spec.support.is_none() && self.variant.offload != Offload::Disabled;
        let (scope, max_age) = match (&self.built, outcome) {
            (Err(_), _) if !self.is_unsupported => (Scope::BuildAndRun, MaxAge::CheckInterval),
            (Ok(_), Some(Outcome::Pass | Outcome::WrongAnswer)) if device_may_fail => {
                (Scope::Run, MaxAge::CheckInterval)
            }
            (Ok(_), Some(_)) if device_may_fail => (Scope::Run, MaxAge::Zero),
            _ => return Ok(()),
        };
        self.toolchain.ensure_healthy(self.dialect, &self.variant, scope, max_age)
    }

    /// Runs the executable with the additional variables `env` and no health check. Returns the
    /// observation and the standard error.
    pub(crate) fn run_with_env(&self, env: Env) -> Result<(Observation, String)> {
        let Executable { toolchain, variant, .. } = self;
        let directory = match &self.built {
            Ok(directory) => directory.path(),
            Err(failure) => return Ok((failure.clone(), String::new())),
        };
        let stage_timeouts = vec![toolchain.compute_run_timeout(self.dialect, false)];
        let process_output =
            toolchain.run_executable(directory, variant, &[], env, stage_timeouts)?;
        Ok((
            toolchain.classify_run(&process_output, variant, self.expected)?,
            process_output.stderr,
        ))
    }
}
