//! Compilers and devices: discovery, capability probing, and running source text. The input is
//! source text and the output is an [`Observation`]. All calls block and are thread-safe; a
//! toolchain schedules its own GPUs.

mod cache;
mod config;
mod discover;
mod omp_routines;
mod outcome;
mod output_parser;
mod recipe;
mod run;
mod signature;
mod support;
mod trace;
mod variant;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use discover::{DiscoveredToolchains, UnusableCompiler};
pub use outcome::{Observation, Outcome};
pub use output_parser::build_signature_pattern;
pub use recipe::ReproductionCommands;
pub use run::launcher::PhaseTimes;
pub use run::standalone::Executable;
pub use run::stock::StockRun;
pub use signature::ProcessSignature;
pub use variant::{Offload, Variant};

use self::discover::capabilities::Capabilities;
use self::run::command::Dialect;
use self::run::gpu_pool::GpuPool;
use self::run::health::Health;
use self::run::launcher::Launcher;
use crate::ir::{Features, Lang};
use crate::sys::cancel::CancellationToken;
pub use crate::sys::error::{Error, Result};

/// The flags of the canary and of a replay, unless the canary fails with them.
const DEFAULT_FLAGS: &str = "-O2";

/// A complete program.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    /// The source language.
    pub lang: Lang,
    /// The source text.
    pub text: &'a str,
    /// The features that the program uses. If the compiler lacks one, the outcome is `unsupported`
    /// without a build.
    pub features: Features,
    /// Whether any kernel is meant to run on the device.
    pub offloads: bool,
    /// Whether it ends by printing `check=pass` or `check=fail`, as generated programs do. Exit
    /// status 0 without that line is then a crash.
    pub prints_verdict: bool,
}

/// Programs that share one build: their variants have the same [`Toolchain::get_build_key`].
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    /// Their language.
    pub lang: Lang,
    /// The text at the start of the source file.
    pub prelude: &'a str,
    /// C source that is linked in. It defines `int mapsmith_failed`.
    pub helper: &'a str,
    /// The programs. Each is built once, and run once in each of its variants.
    pub members: &'a [BatchMember<'a>],
    /// On a CPU device, the processor time after which a program counts as a hang.
    pub cpu_time: Option<std::time::Duration>,
    /// Whether the programs log their device data environment, in [`Observation::trace`].
    pub is_traced: bool,
}

/// One program of a batch, in one variant.
#[derive(Clone, Copy, Debug)]
pub struct BatchMember<'a> {
    /// The name of its `void entry(void)`, which has C linkage.
    pub entry: &'a str,
    /// Its text.
    pub text: &'a str,
    /// As in [`Source`].
    pub features: Features,
    /// As in [`Source`].
    pub offloads: bool,
    /// Whether its first device construct lies in a host parallel region.
    pub starts_in_threads: bool,
    /// How it is built and run.
    pub variant: &'a Variant,
}

/// The probed properties of one compiler of a toolchain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compiler {
    /// The command that runs it.
    pub command: String,
    /// The first line of its `--version`.
    pub banner: String,
    /// The dotted version number in the banner: `22.1.8`.
    pub version: String,
    /// A hash over the compiler proper and the runtime libraries. A rebuild changes it.
    pub identity: String,
    /// The OpenMP and Fortran runtime libraries that the canary loaded.
    pub libraries: Vec<String>,
    /// The features that it lacks. Generation should avoid them.
    pub unsupported: Features,
}

/// A configured memory mode that is not tested, because the canary fails in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedMode {
    /// The name of the mode: `unified`.
    pub name: String,
    /// Why the canary failed. It may have several lines.
    pub reason: String,
}

/// A C and a Fortran compiler, or one of them, on one device. Clones share GPU leases, caches and
/// health state.
#[derive(Clone, Debug)]
pub struct Toolchain {
    name: String,
    spec: config::ToolchainSpec,
    launcher: Launcher,
    arch: String,
    /// The prefix or build tree of its compilers, whose runtimes come before the system's.
    root: Option<PathBuf>,
    gpus: Arc<GpuPool>,
    capabilities: BTreeMap<Dialect, Capabilities>,
    /// A fingerprint of the compiler of the support code; part of each object's cache key.
    support_identity: String,
    /// The file names of the support objects in the scratch directory.
    objects: Arc<Mutex<HashSet<String>>>,
    /// The sanitizer flags that work, once they have been probed.
    sanitizers: Arc<Mutex<Option<Vec<String>>>>,
    health: Arc<Health>,
}

/// Returns clones of `toolchains` that use `cancellation`.
pub fn bind_cancellation(
    toolchains: &[Toolchain],
    cancellation: CancellationToken,
) -> Vec<Toolchain> {
    toolchains.iter().map(|toolchain| toolchain.with_cancellation(cancellation)).collect()
}

impl Toolchain {
    /// Returns a clone whose processes are killed once `cancellation` is cancelled. Its calls then
    /// return [`Error::Interrupted`].
    pub fn with_cancellation(&self, cancellation: CancellationToken) -> Toolchain {
        let mut toolchain = self.clone();
        toolchain.launcher.cancellation = cancellation;
        toolchain
    }

    /// The token that stops its processes.
    pub fn cancellation(&self) -> CancellationToken {
        self.launcher.cancellation
    }

    /// The toolchain's name, such as `llvm-22-cpu`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The compiler family, for cross-checks: `llvm`, `gcc`, `cce` or `nvhpc`.
    pub fn family(&self) -> &str {
        &self.spec.family
    }

    /// `cpu`, or the GPU's architecture.
    pub fn device(&self) -> &str {
        &self.arch
    }

    /// The number of GPUs that it schedules runs on; 0 for a CPU device.
    pub fn gpu_count(&self) -> usize {
        self.gpus.count()
    }

    /// Returns the compiler for `lang`, if it passed the canary.
    pub fn get_compiler(&self, lang: Lang) -> Option<&Compiler> {
        self.capabilities.get(&lang.into()).map(|capabilities| &capabilities.compiler)
    }

    /// Whether it has a compiler for `lang` that lacks none of `features`.
    pub fn supports(&self, lang: Lang, features: Features) -> bool {
        self.get_compiler(lang).is_some_and(|compiler| compiler.unsupported.is_disjoint(features))
    }

    /// Returns the time spent in builds and runs since the last call, and resets it.
    pub fn take_phase_times(&self) -> PhaseTimes {
        std::mem::take(&mut self.launcher.lock_phase_times())
    }

    /// Whether C sources can be built as C++.
    pub fn has_cxx(&self) -> bool {
        self.capabilities.contains_key(&Dialect::Cxx)
    }

    /// Returns the names of the memory modes that work with every compiler, the default first.
    pub fn list_modes(&self) -> Vec<&str> {
        let is_working = |name: &&String| {
            self.capabilities.values().all(|capabilities| capabilities.modes.contains(name))
        };
        self.spec
            .modes
            .iter()
            .map(|mode| &mode.name)
            .filter(is_working)
            .map(String::as_str)
            .collect()
    }

    /// Whether the memory mode `name` is configured, and the canary fails in it.
    pub fn is_mode_broken(&self, name: &str) -> bool {
        self.list_failed_modes().iter().any(|mode| mode.name == name)
    }

    /// Returns the configured memory modes in which the canary of any compiler fails.
    pub fn list_failed_modes(&self) -> Vec<&FailedMode> {
        let failed_modes =
            self.capabilities.values().flat_map(|capabilities| &capabilities.failed_modes);
        failed_modes.unique_by(|mode| &mode.name).collect()
    }

    /// Returns the variant with `-O2` (or the flags that replace it if the canary fails with it),
    /// the first working memory mode and mandatory offload.
    pub fn get_default_variant(&self) -> Variant {
        let mode = self.spec.get_mode(self.list_modes().first().unwrap_or(&"")).name.clone();
        let mut baselines =
            self.capabilities.values().map(|capabilities| capabilities.baseline.flags.as_str());
        let flags = baselines.find(|flags| *flags != DEFAULT_FLAGS).unwrap_or(DEFAULT_FLAGS);
        Variant { flags: flags.into(), mode, cxx: false, offload: Offload::Mandatory }
    }

    /// Returns a key that is equal for variants that differ only in the run-time environment.
    pub fn get_build_key<'a>(&'a self, variant: &'a Variant) -> impl Ord + use<'a> {
        let on_host = variant.offload == Offload::Disabled;
        (&variant.flags, variant.cxx, on_host, &self.spec.get_mode(&variant.mode).flags.0)
    }
}
