//! Runs a toolchain's commands with its launchers, environment and scratch directory.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};

use super::command::{PROGRAM, Phase};
use crate::sys::cancel::CancellationToken;
use crate::sys::process::{self, Limits, ProcessOutput, STAGE_MARKER, Termination};
use crate::sys::scratch::{OWNER_VARIABLE, Scratch};
use crate::toolchain::config::{Env, ToolchainSpec};
use crate::toolchain::output_parser::has_fatal_error;
use crate::toolchain::{Error, Result};

/// Inherited settings with these prefixes would make results differ from user to user.
const RUNTIME_SETTINGS: &[&str] = &[
    // The OpenMP and OpenACC specifications, and their common extensions.
    "OMP_",
    "OMPX_",
    "ACC_",
    // LLVM and Intel.
    "KMP_",
    "LIBOMP_",
    "LIBOMPTARGET_",
    "OFFLOAD_",
    "FORT_",
    // GCC.
    "GOMP_",
    "GOACC_",
    "GCN_",
    "GFORTRAN_",
    // CCE and NVHPC.
    "CRAY_ACC_",
    "CRAY_OMP_",
    "NVCOMPILER_",
    "NV_ACC_",
    "PGI_ACC_",
    // GPU drivers: the memory mode, and whether launches are asynchronous.
    "HSA_XNACK",
    "CUDA_LAUNCH_BLOCKING",
    // glibc's allocator, the sanitizers and the support code.
    "MALLOC_",
    "ASAN_OPTIONS",
    "LSAN_OPTIONS",
    "UBSAN_OPTIONS",
    "MAPSMITH_FENCE",
    "MAPSMITH_CPU",
];
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const UTILITY_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_MEMORY_MIB: u64 = 4096;

/// The seconds spent in a toolchain's commands, summed over all workers.
#[derive(Clone, Copy, Debug, Default)]
pub struct PhaseTimes {
    /// The time in builds.
    pub build_seconds: f64,
    /// The time in runs, from the start of each process to its exit.
    pub run_seconds: f64,
    /// The part of `run_seconds` spent inside batched programs.
    pub program_seconds: f64,
}

/// A command, with its working directory, environment and timeouts.
pub struct CommandSpec<'a> {
    pub phase: Phase,
    pub directory: &'a Path,
    pub arguments: Vec<String>,
    pub env: Env,
    /// As in [`Limits`].
    pub stage_timeouts: Vec<Duration>,
}

/// The execution context of a toolchain's commands.
#[derive(Clone, Debug)]
pub struct Launcher {
    pub cancellation: CancellationToken,
    pub scratch: Arc<Scratch>,
    /// What `setup` changed.
    pub env: Env,
    build_launcher: Vec<String>,
    run_launcher: Vec<String>,
    memory_bytes: u64,
    phase_times: Arc<Mutex<PhaseTimes>>,
}

impl Launcher {
    /// Creates the launcher for `spec`, and runs its `setup`.
    pub fn open(
        spec: &ToolchainSpec,
        scratch: Arc<Scratch>,
        cancellation: CancellationToken,
    ) -> Result<Launcher> {
        let memory_mib = spec.memory_mib.map_or(DEFAULT_MEMORY_MIB, |mib| mib.get().into());
        let mut launcher = Launcher {
            scratch,
            env: Env::new(),
            build_launcher: spec.build_launcher.as_ref().unwrap_or(&spec.launcher).0.clone(),
            run_launcher: spec.run_launcher.as_ref().unwrap_or(&spec.launcher).0.clone(),
            memory_bytes: memory_mib << 20,
            phase_times: Arc::default(),
            cancellation,
        };
        spec.register_private_values();
        if let Some(setup) = &spec.setup {
            launcher.env = launcher.capture_setup_environment(setup)?;
            crate::privacy::register_private_values(|redactor| {
                redactor.add_setup_results(&launcher.env)
            });
        }
        Ok(launcher)
    }

    /// Runs `setup` and returns the variables that it sets. `module load` takes a second, so it
    /// runs only once.
    fn capture_setup_environment(&self, setup: &str) -> Result<Env> {
        let script = r#"printf '\0\0'; env -0; printf '\0'; set -e; eval "$(<"$1")" >&2; env -0"#;
        // `setup` may hold a token, and any user can read a command line.
        let file = self.scratch.write_private_file(setup)?;
        let path = file.display().to_string();
        let process_output =
            self.run_utility_command(Phase::Build, &["bash", "-lc", script, "setup", &path])?;
        let listings = process_output.stdout.rsplit("\0\0").next_tuple();
        let Some((after, before)) =
            listings.filter(|_| process_output.termination == Termination::Exit(0))
        else {
            return Err(Error::Environment(format!(
                "`setup` failed: {}",
                process_output.stderr.trim()
            )));
        };
        let changed = after.split('\0').filter(|entry| !before.split('\0').contains(entry));
        let pairs = changed.filter_map(|entry| entry.split_once('='));
        Ok(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Returns the command prefix for `phase`.
    fn get_prefix(&self, phase: Phase) -> &[String] {
        if phase == Phase::Build { &self.build_launcher } else { &self.run_launcher }
    }

    /// Whether the commands of `phase` run without a prefix, and so see this process's file system.
    pub fn is_local(&self, phase: Phase) -> bool {
        self.get_prefix(phase).is_empty()
    }

    /// Returns the value of the environment variable `name` after `setup`.
    pub fn get_variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    /// Runs a short command in the scratch directory.
    pub fn run_utility_command(&self, phase: Phase, arguments: &[&str]) -> Result<ProcessOutput> {
        self.run_utility_with_env(phase, arguments, Env::new())
    }

    /// Like [`Launcher::run_utility_command`], with the variables `env` added.
    pub fn run_utility_with_env(
        &self,
        phase: Phase,
        arguments: &[&str],
        env: Env,
    ) -> Result<ProcessOutput> {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let (directory, stage_timeouts) = (self.scratch.path(), vec![UTILITY_TIMEOUT]);
        self.run_command(CommandSpec { phase, directory, arguments, env, stage_timeouts })
    }

    pub fn lock_phase_times(&self) -> MutexGuard<'_, PhaseTimes> {
        self.phase_times.lock()
    }

    /// Runs `command_spec`, and adds its duration to the phase times.
    pub fn run_command(&self, command_spec: CommandSpec) -> Result<ProcessOutput> {
        let (phase, started) = (command_spec.phase, Instant::now());
        let process_output = self.launch_command(command_spec);
        match phase {
            Phase::Build => {
                self.lock_phase_times().build_seconds += started.elapsed().as_secs_f64()
            }
            Phase::Run => self.lock_phase_times().run_seconds += started.elapsed().as_secs_f64(),
        }
        process_output
    }

    /// Runs `command_spec`, through the command prefix of its phase if there is one.
    fn launch_command(&self, command_spec: CommandSpec) -> Result<ProcessOutput> {
        let directory = command_spec.directory.display().to_string();
        // clang passes temporary files to its tools in comma-separated lists.
        let tmpdir = if directory.contains(',') { "/proc/self/cwd" } else { &directory };
        let mut env = Env::from([("LC_ALL".into(), "C".into()), ("TMPDIR".into(), tmpdir.into())]);
        env.extend(self.env.clone().into_iter().chain(command_spec.env));
        let prefix = self.get_prefix(command_spec.phase);
        let mut limits = Limits {
            stage_timeouts: command_spec.stage_timeouts,
            memory_bytes: self.memory_bytes,
            has_fatal_error,
            cancellation: self.cancellation,
            launched_name: (command_spec.phase == Phase::Run && !prefix.is_empty())
                .then_some(PROGRAM),
        };
        if prefix.is_empty() {
            return process::run_command(
                self.create_command(&command_spec.arguments, command_spec.directory).envs(env),
                &limits,
            );
        }
        // Launchers may clear the environment, and any user can read a command line.
        let (shell, exports) = format_exports(&env, command_spec.phase);
        let env_file = self.scratch.write_private_file(&exports)?;
        let env_path = env_file.display().to_string();
        // The timeout starts at the marker, so that time in a scheduler's queue is not a hang.
        let script = r#"cd "$1" && . "$2" && printf %s "$3" && shift 3 && exec "$@""#;
        let mut arguments = prefix.to_vec();
        arguments.extend(
            [shell, "-c", script, "sh", &directory, &env_path, STAGE_MARKER].map(String::from),
        );
        arguments.extend(command_spec.arguments);
        limits.stage_timeouts.insert(0, LAUNCHER_TIMEOUT);
        let mut process_output = process::run_command(
            &mut self.create_command(&arguments, command_spec.directory),
            &limits,
        )?;
        let Some((_, stdout)) = process_output.stdout.split_once(STAGE_MARKER) else {
            let (name, stderr) = (&prefix[0], process_output.stderr.trim());
            return Err(Error::Environment(format!(
                "the launcher {name} started nothing: {stderr}"
            )));
        };
        process_output.stdout = stdout.to_owned();
        // Like a shell, most launchers turn a signal into an exit status.
        if let Termination::Exit(status @ 129..=159) = process_output.termination {
            process_output.termination = Termination::Signal(status - 128);
        }
        Ok(process_output)
    }

    /// Creates the command `arguments`, without the inherited [`RUNTIME_SETTINGS`].
    fn create_command(&self, arguments: &[String], directory: &Path) -> Command {
        let mut command = Command::new(&arguments[0]);
        command
            .args(&arguments[1..])
            .current_dir(directory)
            .env(OWNER_VARIABLE, self.scratch.path());
        for (name, _) in std::env::vars_os() {
            if RUNTIME_SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command
    }
}

/// Returns the shell to use and a script for it that exports `env`. Functions that `setup` exported
/// are kept for builds, whose launcher is known to have bash.
fn format_exports(env: &Env, phase: Phase) -> (&'static str, String) {
    let (mut shell, mut script) = ("sh", String::new());
    for (name, value) in env {
        let function = name.strip_prefix("BASH_FUNC_").and_then(|name| name.strip_suffix("%%"));
        let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        match function {
            Some(function) if phase == Phase::Build => {
                shell = "bash";
                let definition = quote(&format!("{function} {value}"));
                script += &format!("eval {definition} && export -f {}\n", quote(function));
            }
            Some(_) => {}
            // With `command`, a read-only or invalid name does not end the shell.
            None => {
                let assignment = quote(&format!("{name}={value}"));
                script += &format!("command export {assignment} 2>/dev/null\n");
            }
        }
    }
    (shell, script + "true\n")
}
