//! Probes the capabilities of a compiler, and caches the result.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::feature_probe;
use super::feature_probe::ProbeResults;
use super::flag_sets::BrokenFlags;
use crate::ir::Lang;
use crate::store;
use crate::sys::process::Termination;
use crate::toolchain::config::ToolchainSpec;
use crate::toolchain::run::canary;
use crate::toolchain::run::canary::{CanaryFailure, CanaryReport};
use crate::toolchain::run::command::{BuildOptions, Dialect, Phase};
use crate::toolchain::{Compiler, Error, FailedMode, Result, Toolchain, Variant, cache, support};

/// Part of each cache key. Increment it when a change to the probing could change its result.
const CACHE_FORMAT: &str = "3";
/// The variables that decide which libraries and headers a compiler and its programs get.
const SEARCH_PATHS: [&str; 3] = ["LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"];
const RUNTIME_NAMES: [&str; 7] =
    ["omp", "offload", "fortran", "flang", "libcuda", "libhsa", "libacc"];

/// The probed capabilities of one working compiler. They are valid while `files` do not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capabilities {
    pub compiler: Compiler,
    pub fast_flags: Vec<String>,
    /// A variant with which the canary passes.
    pub baseline: Variant,
    pub modes: Vec<String>,
    pub failed_modes: Vec<FailedMode>,
    pub broken_flags: Vec<BrokenFlags>,
    /// The value of [`Toolchain::get_flag_sets`].
    pub working_flag_sets: Vec<String>,
    probes: ProbeResults,
    /// Whether `--version` exited with status 0.
    has_banner: bool,
    /// The build time of the canary.
    pub build_seconds: f64,
    pub run_seconds: f64,
    files: Vec<String>,
}

/// Returns the first dotted number in a compiler's `--version`, outside parentheses.
pub fn parse_version(banner: &str) -> Option<&str> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\([^)]*\)|\s(\d+\.\d+(?:\.\d+)?)").expect("the pattern is valid")
    });
    VERSION.captures_iter(banner).find_map(|captures| Some(captures.get(1)?.as_str()))
}

impl Toolchain {
    /// Returns the cached capabilities of the compiler for `dialect` if they are still valid, and
    /// otherwise probes and caches them.
    pub(super) fn load_or_probe_capabilities(&self, dialect: Dialect) -> Result<Capabilities> {
        let command = self.spec.get_compiler(dialect.lang()).unwrap_or_default();
        let path = self.locate_command(command)?;
        let search_paths = SEARCH_PATHS.map(|name| self.launcher.get_variable(name));
        let settings = serde_json::json!([self.spec, dialect, self.arch, search_paths]).to_string();
        let sources = [
            feature_probe::PROBES,
            canary::get_batch_source(dialect.lang()),
            &support::compute_fingerprint(),
        ];
        let key = cache::compute_key(&[CACHE_FORMAT, &settings, &path, &sources.concat()]);
        let entry = cache::get_entry_path(&(key + ".json"));
        if let Some(capabilities) =
            entry.as_ref().and_then(|entry| store::read_json::<Capabilities>(entry).ok())
            && self.fingerprint_files(&capabilities.files)? == capabilities.compiler.identity
            && self.are_failures_current(dialect, &capabilities)?
        {
            return Ok(capabilities);
        }
        let capabilities = self.probe_capabilities(dialect, command, path)?;
        if let Some(entry) = entry {
            let _ = store::write_json(&entry, &capabilities);
        }
        Ok(capabilities)
    }

    /// Probes the memory modes, flag sets and features of the compiler `command`, which is at
    /// `path`.
    fn probe_capabilities(
        &self,
        dialect: Dialect,
        command: &str,
        path: String,
    ) -> Result<Capabilities> {
        let (variant, extra_flags, report) = self.find_working_build(dialect)?;
        let first_options = BuildOptions { dialect, variant: &variant, extra_flags };
        let (mut modes, mut failed_modes) = (Vec::new(), Vec::new());
        for mode in &self.spec.modes {
            let shares_heap = if mode.name == variant.mode {
                Ok(report.shares_heap)
            } else {
                let variant = Variant { mode: mode.name.clone(), ..variant.clone() };
                let options = BuildOptions { variant: &variant, ..first_options.clone() };
                self.attempt_canary_twice(&options, &first_options)?
                    .map(|report| report.shares_heap)
            };
            let reason = match shares_heap {
                Ok(shares_heap) if shares_heap == mode.shared => {
                    modes.push(mode.name.clone());
                    continue;
                }
                Ok(true) => "kernels share the host heap, but the mode has `shared = false`".into(),
                Ok(false) => {
                    "kernels do not share the host heap, but the mode has `shared = true`".into()
                }
                Err(failure) => failure.reason,
            };
            failed_modes.push(FailedMode { name: mode.name.clone(), reason });
        }
        let Some(mode) = modes.first() else {
            let reason = format!("its memory does not behave as the mode {} says", variant.mode);
            return Err(Error::Environment(reason));
        };
        let baseline = Variant { mode: mode.clone(), ..variant.clone() };
        let options = BuildOptions { variant: &baseline, ..first_options };
        let broken_flags = self.find_broken_flags(&options)?;
        let probe_variant = choose_probe_variant(&baseline, &broken_flags);
        let probes = self.probe_features(
            &BuildOptions { variant: &probe_variant, ..options.clone() },
            &options,
        )?;
        let (banner, has_banner) = match self.read_banner(command)? {
            (_, false) => self.read_banner(command)?,
            banner => banner,
        };
        let version = parse_version(&banner).unwrap_or("unknown");
        let unsupported = probes.rejected
            | self.spec.unsupported
            | self.get_documented_unsupported_features(version);

        let scratch = self.launcher.scratch.path();
        let is_persistent =
            |file: &&String| !Path::new(file).starts_with(scratch) && !file.contains("/tmpfile");
        let is_runtime = |file: &&String| {
            let name = file.rsplit('/').next().unwrap_or_default().to_lowercase();
            RUNTIME_NAMES.iter().any(|runtime| name.contains(runtime))
        };
        let libraries = report.run_files.iter().filter(is_persistent).filter(is_runtime);
        let libraries =
            libraries.map(|file| self.resolve_symlinks(file)).sorted().dedup().collect();
        let files =
            report.build_files.iter().chain(&report.run_files).filter(is_persistent).cloned();
        let files = files.chain([path]).sorted().dedup().collect_vec();
        let compiler = Compiler {
            command: command.to_owned(),
            version: version.to_owned(),
            banner,
            identity: self.fingerprint_files(&files)?,
            libraries,
            unsupported,
        };
        Ok(Capabilities {
            compiler,
            working_flag_sets: self.list_working_flag_sets(&options, &broken_flags),
            fast_flags: options.extra_flags,
            baseline,
            modes,
            failed_modes,
            broken_flags,
            probes,
            has_banner,
            build_seconds: report.build_seconds,
            run_seconds: report.run_seconds,
            files,
        })
    }

    /// The first line of `command --version`, and whether that exited with status 0.
    fn read_banner(&self, command: &str) -> Result<(String, bool)> {
        let process_output =
            self.launcher.run_utility_command(Phase::Build, &[command, "--version"])?;
        let output = process_output.stdout + &process_output.stderr;
        let banner = output.lines().map(str::trim).find(|line| !line.is_empty());
        Ok((
            banner.unwrap_or_default().to_owned(),
            process_output.termination == Termination::Exit(0),
        ))
    }

    /// Whether every failure in the cached `capabilities` recurs, as its cause may be transient or
    /// specific to a host. Probes that were rejected with an error in their source are not retried.
    fn are_failures_current(&self, dialect: Dialect, capabilities: &Capabilities) -> Result<bool> {
        let baseline = BuildOptions {
            dialect,
            variant: &capabilities.baseline,
            extra_flags: capabilities.fast_flags.clone(),
        };
        if !capabilities.has_banner && self.read_banner(&capabilities.compiler.command)?.1 {
            return Ok(false);
        }
        for mode in self.spec.modes.iter().filter(|mode| !capabilities.modes.contains(&mode.name)) {
            let variant = Variant { mode: mode.name.clone(), ..capabilities.baseline.clone() };
            let attempt =
                self.attempt_canary(&BuildOptions { variant: &variant, ..baseline.clone() })?;
            if attempt.is_ok_and(|report| report.shares_heap == mode.shared) {
                return Ok(false);
            }
        }
        for broken in &capabilities.broken_flags {
            if !self.is_still_broken(&baseline, broken)? {
                return Ok(false);
            }
        }
        let probe_variant =
            choose_probe_variant(&capabilities.baseline, &capabilities.broken_flags);
        self.are_probes_current(
            &BuildOptions { variant: &probe_variant, ..baseline },
            &capabilities.probes,
        )
    }

    /// Returns the default variant if the canary passes with it, or else one with another flag set;
    /// the `fast-flags` to use; and the canary's result.
    fn find_working_build(&self, dialect: Dialect) -> Result<(Variant, Vec<String>, CanaryReport)> {
        let default_variant = self.get_default_variant();
        let failure = match self.find_fast_flags(dialect, &default_variant)? {
            Ok((extra_flags, report)) => return Ok((default_variant, extra_flags, report)),
            Err(failure) => failure,
        };
        // Other flags do not fix a missing file or device.
        let other = self
            .spec
            .get_flag_sets(dialect.lang())
            .iter()
            .find(|set| **set != default_variant.flags);
        if let Some(flags) = other.filter(|_| failure.is_defect) {
            let variant = Variant { flags: flags.clone(), ..default_variant.clone() };
            if let Ok((extra_flags, report)) = self.find_fast_flags(dialect, &variant)? {
                let retry = BuildOptions {
                    dialect,
                    variant: &default_variant,
                    extra_flags: extra_flags.clone(),
                };
                return Ok(match self.attempt_canary(&retry)? {
                    Ok(report) => (default_variant, extra_flags, report),
                    Err(_) => (variant, extra_flags, report),
                });
            }
        }
        Err(Error::Environment(failure.reason))
    }

    /// Returns the first `fast-flags` with which the canary passes, or else no flags. Those that
    /// fail are retried once a later attempt has shown that the compiler works.
    fn find_fast_flags(
        &self,
        dialect: Dialect,
        variant: &Variant,
    ) -> Result<std::result::Result<(Vec<String>, CanaryReport), CanaryFailure>> {
        let attempt = |extra_flags: &[String]| -> Result<_> {
            let options = BuildOptions { dialect, variant, extra_flags: extra_flags.to_vec() };
            Ok(self.attempt_canary(&options)?.map(|report| (options.extra_flags, report)))
        };
        let mut failed = Vec::new();
        let mut alternatives = self.spec.fast_flags.iter();
        let passed = loop {
            let Some(flags) = alternatives.next() else { break attempt(&[])? };
            match attempt(&flags.0)? {
                Ok(passed) => break Ok(passed),
                Err(_) => failed.push(flags),
            }
        };
        for flags in failed.into_iter().filter(|_| passed.is_ok()) {
            if let Ok(faster) = attempt(&flags.0)? {
                return Ok(Ok(faster));
            }
        }
        Ok(passed)
    }

    /// Resolves the symbolic links in `file`, which can hide that a library is of another release.
    /// Returns `file` unchanged if runs use a launcher or it cannot be resolved.
    fn resolve_symlinks(&self, file: &str) -> String {
        let real = fs::canonicalize(file).ok().filter(|_| self.launcher.is_local(Phase::Run));
        real.map_or_else(|| file.to_owned(), |real| real.display().to_string())
    }

    /// Returns the dialects that `spec` has a compiler for.
    pub(super) fn list_dialects(spec: &ToolchainSpec) -> Vec<Dialect> {
        let langs = [Lang::C, Lang::Fortran].into_iter();
        let mut dialects =
            langs.filter(|lang| spec.get_compiler(*lang).is_some()).map_into().collect_vec();
        dialects.extend((spec.c.is_some() && spec.cxx_source.is_some()).then_some(Dialect::Cxx));
        dialects
    }
}

/// Probes are built with `-O0`, which is fastest, unless a flag set with it breaks the canary.
fn choose_probe_variant(baseline: &Variant, broken_flags: &[BrokenFlags]) -> Variant {
    let is_o0_broken =
        broken_flags.iter().any(|broken| broken.flags.split_whitespace().contains(&"-O0"));
    if is_o0_broken {
        baseline.clone()
    } else {
        Variant { flags: "-O0".into(), ..baseline.clone() }
    }
}
