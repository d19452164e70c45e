//! Runs one program or source file on each toolchain, flag set and memory mode.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;
use regex::Regex;
use serde::Serialize;

use super::problem::{Problem, get_exit_status};
use crate::ir::{Features, Lang};
use crate::store::{Workspace, read_text};
use crate::sys::exit_status::{EnvironmentError, ExitStatus};
use crate::toolchain::{self, Observation, Outcome, Source, Toolchain, Variant};
use crate::{campaign, emit};

/// How to build, run and check a [`ReplayInput`].
pub struct ReplayOptions<'a> {
    /// Text that the standard output must contain, ignoring whitespace.
    pub expected_output: Option<&'a str>,
    /// The number of runs of each build.
    pub run_count: NonZeroU32,
    /// Whether to build with every flag set of a toolchain, and not only with its default.
    pub uses_all_flag_sets: bool,
}

/// A generated program or a user's source file.
pub struct ReplayInput {
    lang: Lang,
    source_text: String,
    /// `None` for a user's file.
    features: Option<Features>,
    has_kernel: bool,
    is_threaded: bool,
    is_cxx: bool,
    /// The toolchain name and variant of each recorded failure of the program.
    failed_variants: Vec<(String, Variant)>,
}

/// The result of all runs on one toolchain in one variant.
#[derive(Serialize)]
pub struct ReplayResult<'a> {
    /// The toolchain's name.
    pub toolchain: &'a str,
    /// The compiler's version.
    #[serde(rename = "compiler")]
    pub compiler_version: &'a str,
    /// The offload device.
    pub device: &'a str,
    /// The flags and the memory mode.
    pub variant: Variant,
    /// The outcome of the first run that failed, or else of the first that did not pass.
    pub outcome: Outcome,
    /// The number of runs.
    #[serde(rename = "runs")]
    pub run_count: u32,
    /// The number of runs that failed.
    #[serde(rename = "failed")]
    pub failure_count: usize,
    /// One message for each distinct signature.
    pub messages: Vec<String>,
}

impl ReplayInput {
    /// Loads `argument` as a source file if it has a dot or a slash and is not a `.toml` program.
    /// Otherwise it is the id or TOML file of a program.
    pub fn from_argument(argument: &str, workspace: &Workspace) -> Result<ReplayInput> {
        if argument.contains(['.', '/']) && !argument.to_lowercase().ends_with(".toml") {
            return ReplayInput::read_source_file(Path::new(argument));
        }
        let case = campaign::find_case(workspace, argument)?;
        let results = campaign::read_latest_results(workspace, case.id())?.into_iter();
        let failures = results.filter(|result| result.outcome.is_failure());
        Ok(ReplayInput {
            lang: case.program.lang,
            source_text: emit::emit_standalone(&case.program, &case.analysis),
            features: Some(case.analysis.features),
            has_kernel: case.launches_kernel(),
            is_threaded: case.program.is_threaded(),
            is_cxx: false,
            failed_variants: failures.map(|result| (result.toolchain, result.variant)).collect(),
        })
    }

    /// Reads a user's source file. The extension of `path` determines the language.
    fn read_source_file(path: &Path) -> Result<ReplayInput> {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let dialect = match (&*extension, &*extension.to_lowercase()) {
            ("C", _) | (_, "cc" | "cpp" | "cxx" | "c++") => Some((Lang::C, true)),
            (_, "c") => Some((Lang::C, false)),
            (_, "f90" | "f95" | "f03" | "f08") => Some((Lang::Fortran, false)),
            _ => None,
        };
        let (lang, is_cxx) = dialect.with_context(|| {
            format!("{} is not a .c, .cpp or free-form .f90 file", path.display())
        })?;
        let source_text = read_text(path)?;
        Ok(ReplayInput {
            lang,
            has_kernel: has_target_region(&source_text),
            source_text,
            features: None,
            is_threaded: false,
            is_cxx,
            failed_variants: Vec::new(),
        })
    }

    /// The base language.
    pub fn lang(&self) -> Lang {
        self.lang
    }

    /// Runs the input on each of `toolchains` that has a compiler for it. Fails if none has.
    pub fn run_on_toolchains<'a>(
        &self,
        toolchains: &'a [Toolchain],
        options: &ReplayOptions,
    ) -> Result<Vec<ReplayResult<'a>>> {
        let can_compile = |toolchain: &&Toolchain| {
            toolchain.get_compiler(self.lang).is_some() && (!self.is_cxx || toolchain.has_cxx())
        };
        let mut builds = Vec::new();
        for toolchain in toolchains.iter().filter(can_compile) {
            let variants = self.list_variants(toolchain, options.uses_all_flag_sets);
            builds.extend(variants.into_iter().map(|variant| (toolchain, variant)));
        }
        if builds.is_empty() {
            let lang = if self.is_cxx { "c++".into() } else { self.lang.to_string() };
            let message = format!("no working toolchain has a {lang} compiler");
            return Err(EnvironmentError(message).into());
        }
        // Repeated runs look for a race, which needs idle CPUs, so those builds run sequentially.
        let min_split_length = if options.run_count.get() > 1 { builds.len() } else { 1 };
        let results = (builds.into_par_iter().with_min_len(min_split_length))
            .map(|(toolchain, variant)| self.run_variant(toolchain, variant, options));
        Ok(results.collect::<toolchain::Result<_>>()?)
    }

    /// Lists the variants of `toolchain` to run, including those in which the program has failed.
    fn list_variants(&self, toolchain: &Toolchain, uses_all_flag_sets: bool) -> Vec<Variant> {
        let default_flags = toolchain.get_default_variant().flags;
        let flag_set_count =
            if uses_all_flag_sets { toolchain.flag_sets().len() as u64 } else { 1 };
        let variants = (0..flag_set_count)
            .flat_map(|index| toolchain.list_variants(self.lang, self.is_threaded, index))
            .map(|variant| Variant {
                flags: if uses_all_flag_sets { variant.flags } else { default_flags.clone() },
                cxx: self.is_cxx,
                ..variant
            });
        let failed = self.failed_variants.iter().filter(|(name, _)| name == toolchain.name());
        variants.chain(failed.map(|(_, variant)| variant.clone())).unique().collect()
    }

    /// Builds the input once in `variant`, and runs it `options.run_count` times.
    fn run_variant<'a>(
        &self,
        toolchain: &'a Toolchain,
        variant: Variant,
        options: &ReplayOptions,
    ) -> toolchain::Result<ReplayResult<'a>> {
        let is_generated = self.features.is_some();
        let source = Source {
            lang: self.lang,
            text: &self.source_text,
            features: self.features.unwrap_or_default(),
            offloads: self.has_kernel,
            prints_verdict: is_generated,
        };
        let run_count = options.run_count.get();
        let observations: Vec<Observation> = if is_generated {
            let executable = toolchain.build(&source, &variant)?;
            (0..run_count).map(|_| executable.run()).try_collect()?
        } else {
            let executable = toolchain.build_user_program(&source, &variant)?;
            (0..run_count).map(|_| executable.run()).try_collect()?
        };
        let not_passed = (observations.into_iter())
            .map(|observation| check_expected_output(observation, options.expected_output))
            .filter(|observation| observation.outcome != Outcome::Pass)
            .collect_vec();
        let outcomes = not_passed.iter().map(|observation| observation.outcome);
        let distinct = not_passed.iter().unique_by(|observation| &observation.signature);
        let compiler = toolchain.get_compiler(self.lang);
        Ok(ReplayResult {
            toolchain: toolchain.name(),
            compiler_version: compiler.map_or("", |compiler| &compiler.version),
            device: toolchain.device(),
            variant,
            failure_count: outcomes.clone().filter(|outcome| outcome.is_failure()).count(),
            outcome: outcomes
                .find_or_first(|outcome| outcome.is_failure())
                .unwrap_or(Outcome::Pass),
            run_count,
            messages: distinct.map(|observation| observation.message.clone()).collect(),
        })
    }
}

/// Returns the exit status of a replay, and adds a problem to `problems` if none of `results`
/// passed or failed. A program that was not offloaded counts as failed.
pub fn compute_exit_status(results: &[ReplayResult], problems: &mut Vec<Problem>) -> ExitStatus {
    let mut outcomes = results.iter().map(|result| result.outcome);
    let has_failure =
        outcomes.clone().any(|outcome| outcome.is_failure() || outcome == Outcome::NotOffloaded);
    if !has_failure && !outcomes.contains(&Outcome::Pass) {
        problems
            .push(Problem::from_early_end("replay", "nothing was tested: no run passed or failed"));
    }
    get_exit_status(problems, has_failure)
}

/// Whether `source_text` has a `target` region, as opposed to directives that only move data.
fn has_target_region(source_text: &str) -> bool {
    static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)omp\s+target[ \t]*(data|enter|exit|update)?")
            .expect("the pattern is valid")
    });
    DIRECTIVE.captures_iter(source_text).any(|captures| captures.get(1).is_none())
}

/// Turns a pass into a wrong answer if its output lacks `expected_output`, ignoring whitespace.
fn check_expected_output(
    mut observation: Observation,
    expected_output: Option<&str>,
) -> Observation {
    let remove_whitespace = |text: &str| text.split_whitespace().collect::<String>();
    if let Some(expected) = expected_output
        && observation.outcome == Outcome::Pass
        && !remove_whitespace(&observation.stdout).contains(&remove_whitespace(expected))
    {
        let last_lines = observation.stdout.lines().tail(3).map(str::trim).join("\n");
        observation.outcome = Outcome::WrongAnswer;
        observation.message = format!("printed: {last_lines}");
    }
    observation
}
