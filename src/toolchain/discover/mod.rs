//! Selects among the configured and the installed toolchains, and probes the selected ones.

pub(super) mod capabilities;
mod feature_probe;
mod flag_sets;
mod installation;
mod search;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::search::Specs;
use super::config::{Config, ToolchainSpec};
use super::run::command::{Dialect, Phase};
use super::run::launcher::Launcher;
use super::{Error, Result, Toolchain};
use crate::ir::Lang;
use crate::sys::cancel::CancellationToken;
use crate::sys::console;
use crate::sys::scratch::Scratch;
use crate::util::suggest::format_suggestion;

const INSTALL_HINT: &str = "install clang or flang 19 or later with libomptarget, or GCC 12 or \
    later; or describe a compiler in mapsmith.toml";
const SCRATCH_FIX: &str = "set TMPDIR, or `scratch` in mapsmith.toml, to a writable directory that \
    has free space and allows executables";
const SUPPORT_COMPILER_FIX: &str = "mapsmith's support code needs a C compiler: install one as `cc` \
    (Debian: gcc), or name one with `c` in mapsmith.toml";

/// A compiler that was found and cannot be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnusableCompiler {
    /// The toolchain's name.
    pub name: String,
    /// The compiler's language. The toolchain may still work for another.
    pub lang: Lang,
    /// Why the compiler cannot be used.
    pub reason: String,
    /// The suggested remedy.
    pub fix: String,
}

/// The toolchains of this machine.
#[derive(Debug, Default)]
pub struct DiscoveredToolchains {
    /// The toolchains with at least one working compiler, sorted by name.
    pub working: Vec<Toolchain>,
    /// The compilers that failed a canary.
    pub unusable: Vec<UnusableCompiler>,
    /// The names of the toolchains that the configuration file describes.
    pub configured: Vec<String>,
}

impl DiscoveredToolchains {
    /// Finds and probes the toolchains on `PATH` and in the file `config`, which must exist if
    /// given. `selectors` are the `--toolchain` arguments: names, parts of names or paths. If there
    /// are none, all toolchains are selected.
    pub fn discover(
        config: Option<&Path>,
        selectors: &[String],
        cancellation: CancellationToken,
    ) -> Result<DiscoveredToolchains> {
        let config = Config::load(config).map_err(|error| Error::Usage(format!("{error:#}")))?;
        let scratch = Arc::new(Scratch::create(None)?);
        let configured = config.entries.keys().cloned().collect();
        let specs = select_specs(
            config,
            selectors,
            &Launcher::open(&ToolchainSpec::default(), Arc::clone(&scratch), cancellation)?,
        )?;
        let results = specs
            .into_par_iter()
            .map(|(name, spec)| probe_toolchain(&name, spec, &scratch, cancellation));
        let mut discovered = DiscoveredToolchains { configured, ..DiscoveredToolchains::default() };
        for result in results.collect::<Result<Vec<_>>>()? {
            discovered.working.extend(result.working);
            discovered.unusable.extend(result.unusable);
        }
        Ok(discovered)
    }

    /// The working toolchains, or an [`Error::Environment`] that says why there is none.
    /// Each toolchain that has a problem gets one warning.
    pub fn into_working(self) -> Result<Vec<Toolchain>> {
        let problems = self.unusable.iter().chunk_by(|unusable| &unusable.name);
        let problems = problems.into_iter().filter_map(|(name, group)| {
            let group = group.collect_vec();
            let langs = group.iter().map(|unusable| unusable.lang).join(" and ");
            let UnusableCompiler { reason, fix, .. } = group.first()?;
            Some(format!("{name} cannot be used for {langs}: {reason}\n  fix: {fix}"))
        });
        let problems = problems.collect_vec();
        if !self.working.is_empty() {
            problems.iter().for_each(console::print_warning);
            self.working.iter().flat_map(Toolchain::list_warnings).for_each(console::print_warning);
            return Ok(self.working);
        }
        let reason = if problems.is_empty() { INSTALL_HINT.into() } else { problems.join("\n") };
        Err(Error::Environment(format!("no working toolchain: {reason}")))
    }
}

/// Returns the specifications that `selectors` name, or all if `selectors` is empty.
fn select_specs(config: Config, selectors: &[String], launcher: &Launcher) -> Result<Specs> {
    let mut available = search::find_on_path(&config.presets, launcher)?;
    // A preset for a GPU that is not here is tried only when it is asked for by its full name.
    available.retain(|name, spec| search::is_present(spec.device) || selectors.contains(name));
    available.extend(config.entries);
    if selectors.is_empty() {
        return Ok(available);
    }
    let mut selected = Specs::new();
    for selector in selectors {
        let is_selected = |(name, spec): &(&String, &ToolchainSpec)| match available
            .contains_key(selector)
        {
            true => *name == selector,
            false => {
                let compilers = [&spec.c, &spec.fortran];
                format!("-{name}-").contains(&format!("-{selector}-"))
                    || compilers.into_iter().flatten().contains(selector) && !selector.contains('/')
            }
        };
        let matching: Specs =
            available.iter().filter(is_selected).map(|(n, s)| (n.clone(), s.clone())).collect();
        if !matching.is_empty() {
            selected.extend(matching);
        } else if selector.contains('/') || Path::new(selector).exists() {
            selected.extend(search::find_at_path(selector, &config.presets, launcher)?);
        } else {
            let hint = format_suggestion(selector, available.keys().map(String::as_str));
            return Err(Error::Usage(format!("no toolchain is called `{selector}`{hint}")));
        }
    }
    Ok(selected)
}

/// An error, and its remedy if that is not the toolchain's `fix`.
type ErrorWithFix = (Error, Option<&'static str>);

/// Runs `setup`, and locates the support compiler, the installation root and the GPUs.
fn open_toolchain(
    name: &str,
    spec: ToolchainSpec,
    shared_scratch: &Arc<Scratch>,
    cancellation: CancellationToken,
) -> std::result::Result<Toolchain, ErrorWithFix> {
    let with_fix = |fix| move |error| (error, fix);
    let scratch = match &spec.scratch {
        Some(parent) => {
            Arc::new(Scratch::create(Some(parent)).map_err(with_fix(Some(SCRATCH_FIX)))?)
        }
        None => Arc::clone(shared_scratch),
    };
    scratch.check_free_space().map_err(with_fix(Some(SCRATCH_FIX)))?;
    let launcher = Launcher::open(&spec, scratch, cancellation).map_err(with_fix(None))?;
    // Behind a launcher the directory may be mounted with other options.
    if launcher.is_local(Phase::Run) {
        launcher.scratch.check_executable().map_err(with_fix(Some(SCRATCH_FIX)))?;
    }
    let support_fix = spec.c.is_none().then_some(SUPPORT_COMPILER_FIX);
    let mut toolchain = Toolchain::new(name, spec, launcher);
    if let Err(error) = toolchain.find_support_compiler() {
        let launcher_works =
            toolchain.launcher.run_utility_command(Phase::Build, &["sh", "-c", ":"]).is_ok();
        return Err((error, support_fix.filter(|_| launcher_works)));
    }
    toolchain.find_installation_and_gpus().map_err(|error| explain_error(&toolchain, error))?;
    Ok(toolchain)
}

/// Replaces `error` by its cause if the scratch directory is mounted `noexec`.
fn explain_error(toolchain: &Toolchain, error: Error) -> ErrorWithFix {
    match toolchain.launcher.scratch.check_executable() {
        Err(cause) if matches!(error, Error::Environment(_)) => (cause, Some(SCRATCH_FIX)),
        _ => (error, None),
    }
}

/// Probes each compiler of `spec`. Returns the toolchain if any works, and the unusable compilers.
fn probe_toolchain(
    name: &str,
    spec: ToolchainSpec,
    shared_scratch: &Arc<Scratch>,
    cancellation: CancellationToken,
) -> Result<DiscoveredToolchains> {
    let dialects = Toolchain::list_dialects(&spec);
    let default_fix = spec.fix.clone().unwrap_or_else(|| "check its entry in mapsmith.toml".into());
    let mut discovered = DiscoveredToolchains::default();
    let mut record_failure = |dialect: Dialect, (error, fix): &ErrorWithFix| match error {
        // Without C++ a toolchain loses only a variant.
        Error::Environment(_) if dialect == Dialect::Cxx => Ok(()),
        Error::Environment(_) => {
            let fix = fix.unwrap_or(&default_fix).to_owned();
            let (name, reason) = (name.to_owned(), error.to_string());
            discovered.unusable.push(UnusableCompiler { name, lang: dialect.lang(), reason, fix });
            Ok(())
        }
        other => Err(other.clone()),
    };
    match open_toolchain(name, spec, shared_scratch, cancellation) {
        Err(failure) => {
            dialects.iter().try_for_each(|dialect| record_failure(*dialect, &failure))?
        }
        Ok(mut toolchain) => {
            let results = dialects
                .par_iter()
                .map(|dialect| (*dialect, toolchain.load_or_probe_capabilities(*dialect)));
            let mut results: BTreeMap<_, _> = results.collect();
            if !matches!(results.get(&Dialect::C), Some(Ok(_))) {
                results.remove(&Dialect::Cxx);
            } else if let Some(result @ Err(Error::Environment(_))) = results.get_mut(&Dialect::Cxx)
            {
                // C++ is left out without a message, so one transient error must not decide that.
                *result = toolchain.load_or_probe_capabilities(Dialect::Cxx);
            }
            for (dialect, result) in results {
                match result {
                    Ok(capabilities) => drop(toolchain.capabilities.insert(dialect, capabilities)),
                    Err(error) => record_failure(dialect, &explain_error(&toolchain, error))?,
                }
            }
            discovered.working.extend((!toolchain.capabilities.is_empty()).then_some(toolchain));
        }
    }
    Ok(discovered)
}
