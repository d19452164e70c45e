//! Builds and runs with the stock compiler and runtime, without mapsmith's support code.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use tempfile::TempDir;

use super::canary;
use super::command::{BuildOptions, PROGRAM, get_source_name};
use super::standalone::Expectations;
use crate::ir::{Features, Lang};
use crate::privacy::{self, quote_word};
use crate::toolchain::config::{Env, Support};
use crate::toolchain::{Observation, Outcome, Result, Source, Toolchain, Variant};

/// Preset flags that only suppress a compiler's or a runtime's own crash report.
const CRASH_REPORT_FLAGS: [&str; 2] = ["-fno-crash-diagnostics", "-fno-backtrace"];
/// The flags with which compilers enable OpenMP.
const OPENMP_FLAGS: [&str; 6] = ["-fopenmp", "-fiopenmp", "-qopenmp", "-homp", "-mp", "-mp=gpu"];
const VERSION_FLAG_PREFIX: &str = "-fopenmp-version=";
const DUMP_FILE: &str = "omplower.dump";

/// A command that needs nothing of mapsmith, and its result.
#[derive(Clone, Debug, PartialEq)]
pub struct StockRun {
    /// One line for `sh`. It has shell variables in place of private values.
    pub command: String,
    /// The result of the command.
    pub observation: Observation,
}

impl Toolchain {
    /// Saves `source` as `file_name`, builds it without support code and runs it until it does not
    /// pass, at most `max_runs` times.
    ///
    /// Returns `None` if there is no compiler for its language, or no stock device: GCC has none
    /// for the CPU, and a CPU target on which even the canary fails does not count as one.
    pub fn run_stock(
        &self,
        source: &Source,
        variant: &Variant,
        file_name: &str,
        max_runs: u32,
    ) -> Result<Option<StockRun>> {
        let options = self.create_stock_options(source.lang, variant);
        let needs_plugin = self.spec.support == Some(Support::Gcc) && options.offloads();
        if needs_plugin || self.get_compiler(source.lang).is_none() {
            return Ok(None);
        }
        let stock = self.to_stock();
        let observation = stock.build_and_run_file(source, &options, file_name, max_runs)?;
        if observation.outcome != Outcome::Pass {
            self.check_health(source.lang, variant)?;
            if self.spec.support.is_some() && !stock.passes_stock_canary(source.lang)? {
                return Ok(None);
            }
        }
        let executable_name = get_executable_name(file_name);
        let mut arguments = stock.list_stock_arguments(&options, file_name)?;
        arguments.extend(["-o", executable_name].map(String::from));
        let build = self.format_build_command(source.lang, &arguments, file_name);
        let mut env = stock.create_run_env(variant);
        let mode_env = &self.spec.get_mode(&variant.mode).env;
        env.retain(|name, value| {
            (privacy::is_runtime_setting(name) || mode_env.contains_key(name))
                && !value.contains("{scratch}")
        });
        let assignments = env.iter().map(|(name, value)| format!("{name}={}", quote_word(value)));
        let run = assignments.chain([quote_word(&format!("./{executable_name}"))]).join(" ");
        let run = privacy::redact_command(&run, None, &mut privacy::get_redactor());
        Ok(Some(StockRun { command: format!("{build} && {run}"), observation }))
    }

    /// Returns the simplest stock build command whose result satisfies `is_same_failure`, or else
    /// the last one tried. The order is: `-c` with only the OpenMP flag; with the version flag,
    /// the flags of `variant` or both; with the offload flags; and with linking.
    ///
    /// Returns `None` if there is no compiler for the language of `source`.
    pub fn compile_stock(
        &self,
        source: &Source,
        variant: &Variant,
        file_name: &str,
        is_same_failure: &dyn Fn(&Observation) -> bool,
    ) -> Result<Option<StockRun>> {
        if self.get_compiler(source.lang).is_none() {
            return Ok(None);
        }
        let stock = self.to_stock();
        let options = self.create_stock_options(source.lang, variant);
        let mut last_run = None;
        for arguments in stock.list_build_candidates(&options, file_name)? {
            let (_, failure) = stock.compile_file(source, file_name, arguments.clone())?;
            let observation =
                failure.unwrap_or_else(|| Observation::from_reason(Outcome::Pass, String::new()));
            let command = self.format_build_command(source.lang, &arguments, file_name);
            if is_same_failure(&last_run.insert(StockRun { command, observation }).observation) {
                break;
            }
        }
        if last_run.as_ref().is_some_and(|run| run.observation.outcome != Outcome::Pass) {
            self.check_health(source.lang, variant)?;
        }
        Ok(last_run)
    }

    /// Returns the `#pragma omp target` line of GCC's `omplower` dump for the directive that starts
    /// at the 1-based `line` of `source`. Returns `None` for other compiler families, and if the
    /// dump has no such line.
    pub fn dump_map_clauses(
        &self,
        source: &Source,
        variant: &Variant,
        line: usize,
    ) -> Result<Option<String>> {
        static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\[[^\[\]\s]+:(\d+):\d+(?: discrim \d+)?\] ?")
                .expect("the pattern is valid")
        });
        if self.family() != "gcc" || self.get_compiler(source.lang).is_none() {
            return Ok(None);
        }
        let (stock, file_name) = (self.to_stock(), get_source_name(source.lang));
        let options = self.create_stock_options(source.lang, variant);
        let mut arguments = stock.list_stock_arguments(&options, &file_name)?;
        arguments.extend(["-c".into(), format!("-fdump-tree-omplower-lineno={DUMP_FILE}")]);
        let (directory, _) = stock.compile_file(source, &file_name, arguments)?;
        let dump = fs::read(directory.path().join(DUMP_FILE)).unwrap_or_default();
        // gfortran may locate a directive at any of its continuation lines.
        let source_lines = source.text.lines().skip(line.saturating_sub(1));
        let continuation_count =
            source_lines.take_while(|text| text.trim_end().ends_with(['&', '\\'])).count();
        Ok(String::from_utf8_lossy(&dump).lines().find_map(|dump_line| {
            let (prefix, _) = dump_line.split_once("#pragma omp target")?;
            let line_number: usize = LOCATION.captures(prefix)?[1].parse().ok()?;
            (line..=line + continuation_count).contains(&line_number).then(|| {
                privacy::redact_values(
                    &LOCATION.replace_all(dump_line[prefix.len()..].trim_end(), ""),
                )
            })
        }))
    }

    /// Returns a clone without the support code and the runtime settings of the CPU device. It
    /// shares the health state of `self`, so health checks must use `self`.
    fn to_stock(&self) -> Toolchain {
        let mut stock = self.clone();
        if stock.spec.support.take().is_some() {
            stock.spec.env.retain(|name, _| !privacy::is_runtime_setting(name));
        }
        for flags in [&mut stock.spec.c_flags, &mut stock.spec.fortran_flags] {
            flags.0.retain(|flag| !CRASH_REPORT_FLAGS.contains(&flag.as_str()));
        }
        stock
    }

    /// Returns build options with the default linker and no sanitizers.
    pub(crate) fn create_stock_options<'a>(
        &self,
        lang: Lang,
        variant: &'a Variant,
    ) -> BuildOptions<'a> {
        BuildOptions {
            dialect: self.select_dialect(lang, variant),
            variant,
            extra_flags: Vec::new(),
        }
    }

    /// Returns the arguments, except `-o`, that build `file_name` for the device.
    fn list_stock_arguments(&self, options: &BuildOptions, file_name: &str) -> Result<Vec<String>> {
        self.list_build_arguments(options, file_name, |support_file| {
            self.get_or_build_object(support_file)
        })
    }

    /// Returns the argument lists that [`Toolchain::compile_stock`] tries, the simplest first.
    fn list_build_candidates(
        &self,
        options: &BuildOptions,
        file_name: &str,
    ) -> Result<Vec<Vec<String>>> {
        let offload_arguments = self.list_stock_arguments(options, file_name)?;
        let select_flags = |predicate: fn(&str) -> bool| {
            offload_arguments.iter().filter(|flag| predicate(flag)).cloned().collect_vec()
        };
        let openmp_flags = select_flags(|flag| OPENMP_FLAGS.contains(&flag));
        let version_flags = select_flags(|flag| flag.starts_with(VERSION_FLAG_PREFIX));
        let variant_flags =
            self.filter_variant_flags(options.dialect.lang(), &options.variant.flags);
        let inputs = self.list_source_arguments(options.dialect, file_name);
        let mut candidates = Vec::new();
        if !openmp_flags.is_empty() {
            for variant_flags in [&[], &variant_flags[..]] {
                for version_flags in [&[], &version_flags[..]] {
                    candidates
                        .push([&openmp_flags[..], version_flags, variant_flags, &inputs].concat());
                }
            }
        }
        candidates.push(offload_arguments.clone());
        for arguments in &mut candidates {
            let input_index = arguments.iter().position(|argument| argument == file_name);
            arguments.insert(input_index.unwrap_or(0), "-c".into());
        }
        let output_arguments = ["-o", get_executable_name(file_name)].map(String::from);
        candidates.push([&offload_arguments[..], &output_arguments].concat());
        Ok(candidates.into_iter().unique().collect())
    }

    /// Saves `source` as `file_name` in a new directory and runs the compiler with `arguments`.
    /// Returns the directory and the build failure, if any.
    fn compile_file(
        &self,
        source: &Source,
        file_name: &str,
        arguments: Vec<String>,
    ) -> Result<(TempDir, Option<Observation>)> {
        let directory = self.launcher.scratch.create_directory(&[(file_name, source.text)])?;
        let compiler = self.spec.get_compiler(source.lang).map(String::from);
        let arguments =
            compiler.into_iter().chain(arguments).chain(self.list_build_tree_flags()).collect();
        let failure =
            self.run_compiler(directory.path(), arguments, self.create_build_env(), 1)?.failure;
        Ok((directory, failure))
    }

    /// Builds `source` as `file_name` and runs it until it does not pass, at most `max_runs` times,
    /// without a health check.
    fn build_and_run_file(
        &self,
        source: &Source,
        options: &BuildOptions,
        file_name: &str,
        max_runs: u32,
    ) -> Result<Observation> {
        let mut arguments = self.list_stock_arguments(options, file_name)?;
        arguments.extend(["-o", PROGRAM].map(String::from));
        let (directory, failure) = self.compile_file(source, file_name, arguments)?;
        if let Some(failure) = failure {
            return Ok(failure);
        }
        let Source { offloads, prints_verdict, features, .. } = *source;
        let mut run_count = 0;
        loop {
            let stage_timeouts = vec![self.compute_run_timeout(options.dialect, false)];
            let process_output = self.run_executable(
                directory.path(),
                options.variant,
                &[],
                Env::new(),
                stage_timeouts,
            )?;
            let expectations = Expectations { offloads, prints_verdict, features };
            let observation = self.classify_run(&process_output, options.variant, expectations)?;
            run_count += 1;
            if observation.outcome != Outcome::Pass || run_count >= max_runs {
                return Ok(observation);
            }
        }
    }

    /// Whether the canary for `lang` computes the expected values in the default variant.
    fn passes_stock_canary(&self, lang: Lang) -> Result<bool> {
        let (text, variant) = (&canary::get_standalone_source(lang), self.get_default_variant());
        let source =
            Source { lang, text, features: Features::new(), offloads: true, prints_verdict: false };
        let options = self.create_stock_options(lang, &variant);
        Ok(canary::parse_output(&self.build_and_run_file(
            &source,
            &options,
            &get_source_name(lang),
            1,
        )?)
        .is_ok())
    }

    /// Returns the compiler's file name and `arguments` as a shell command without private values.
    fn format_build_command(&self, lang: Lang, arguments: &[String], file_name: &str) -> String {
        let command = self.spec.get_compiler(lang).unwrap_or_default();
        let compiler = command.rsplit('/').next().unwrap_or(command);
        let file_names = [file_name, get_executable_name(file_name)].map(String::from);
        let arguments = arguments.iter().map(|argument| quote_word(argument)).join(" ");
        let arguments =
            privacy::redact_command(&arguments, Some(&file_names), &mut privacy::get_redactor());
        format!("{} {arguments}", quote_word(compiler))
    }
}

/// Returns `file_name` without its extension.
fn get_executable_name(file_name: &str) -> &str {
    Path::new(file_name).file_stem().and_then(|stem| stem.to_str()).unwrap_or(PROGRAM)
}
