//! Benchmarks `minimize`, alone and against C-Vise on the same failures.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::context::{BenchmarkRunner, Measurement};
use super::process::measure_command;
use crate::campaign::{Limit, RunContext, ShardRunOptions};
use crate::emit;
use crate::exec::failure::{self, Failure};
use crate::exec::run::{Runner, create_source};
use crate::ir::Lang;
use crate::model::TestCase;
use crate::store::{self, Workspace};
use crate::sys::exit_status::EnvironmentError;
use crate::toolchain::{Outcome, Toolchain, Variant};
use crate::triage::{Conclusion, minimize_failure};

/// Enough programs for a compiler with defects to fail in several ways.
const CAMPAIGN_PROGRAM_COUNT: u64 = 96;
const CVISE_FAILURE_COUNT: usize = 2;

/// Whether C-Vise has reduction passes for `lang`.
fn is_supported_by_cvise(lang: Lang) -> bool {
    match lang {
        Lang::C => true,
        Lang::Fortran => false,
    }
}

/// Returns the time of `minimize` that mapsmith aims for with this compiler, if there is one.
fn get_target_time(toolchain: &Toolchain, lang: Lang) -> &'static str {
    match lang {
        Lang::C if toolchain.family() == "llvm" => "under 20",
        Lang::C | Lang::Fortran => "",
    }
}

/// Counts the non-blank lines of `source`, including comment lines.
fn count_code_lines(source: &str) -> usize {
    source.lines().filter(|line| !line.trim().is_empty()).count()
}

impl BenchmarkRunner<'_> {
    /// One failure from each bucket of a short campaign.
    fn collect_failures(&self, toolchain: &Toolchain) -> Result<Vec<Failure>> {
        self.run_with_campaign(toolchain, |campaign, context| {
            campaign.run_shard(
                context,
                ShardRunOptions::from_limit(Limit {
                    count: Some(CAMPAIGN_PROGRAM_COUNT),
                    seconds: None,
                }),
            )?;
            let failures = failure::load_failures(context.workspace, None)?.into_iter();
            let failures = failures.sorted_by_key(|failure| failure.program.count_parts());
            Ok(failures.unique_by(|failure| (failure.program.lang, failure.get_cause())).collect())
        })
    }

    /// Minimizes `failure` in an empty workspace. Returns the seconds and the reproducer's
    /// non-blank line count, or `None` if no finding results.
    fn time_reduction(
        &self,
        toolchain: &Toolchain,
        failure: &Failure,
    ) -> Result<Option<(f64, usize)>> {
        let RunContext { workspace, .. } = self.context;
        let directory = tempfile::tempdir_in(workspace.root())?;
        let (workspace, started) = (Workspace::open(directory.path())?, Instant::now());
        Ok(match minimize_failure(&workspace, std::slice::from_ref(toolchain), failure)? {
            Conclusion::Found { finding, .. } => {
                Some((started.elapsed().as_secs_f64(), count_code_lines(&finding.source)))
            }
            _ => None,
        })
    }

    /// Measures the median time of `minimize` for each compiler.
    pub(super) fn measure_minimize_time(&self) -> Result<Vec<Measurement>> {
        let mut measurements = Vec::new();
        for toolchain in self.context.toolchains {
            let failures = self.collect_failures(toolchain)?;
            for lang in &self.settings.langs {
                let selected = failures
                    .iter()
                    .filter(|failure| failure.program.lang == *lang)
                    .take(self.options.failure_count);
                let timings =
                    selected.map(|failure| self.time_reduction(toolchain, failure)).flatten_ok();
                let mut times: Vec<f64> = timings.map_ok(|(seconds, _)| seconds).try_collect()?;
                times.sort_by(f64::total_cmp);
                measurements.extend(times.get(times.len() / 2).map(|&value| Measurement {
                    measure: format!("{} {lang}: minimize with controls, median", toolchain.name()),
                    value,
                    unit: "s",
                    target: get_target_time(toolchain, *lang),
                    detail: format!("of {:.0}", times.iter().format(", ")),
                }));
            }
        }
        Ok(measurements)
    }

    /// Measures the speedup of `minimize` over C-Vise on wrong answers.
    pub(super) fn compare_with_cvise(&self) -> Result<Vec<Measurement>> {
        let version = Command::new("cvise").arg("--version").stdout(Stdio::null()).status();
        version.context(EnvironmentError("cannot run cvise; install it".into()))?;
        let mut measurements = Vec::new();
        for toolchain in self.context.toolchains {
            let mut failures = self.collect_failures(toolchain)?;
            failures.retain(|failure| {
                is_supported_by_cvise(failure.program.lang)
                    && failure.outcome == Outcome::WrongAnswer
            });
            for failure in failures.iter().take(CVISE_FAILURE_COUNT - measurements.len()) {
                let Some((seconds, lines)) = self.time_reduction(toolchain, failure)? else {
                    continue;
                };
                let (cvise_seconds, result) = self.run_cvise(toolchain, failure)?;
                let case = TestCase::new(failure.program.clone())?;
                let host_outcome =
                    toolchain.run(&create_source(&case, &result), &Variant::host())?.outcome;
                measurements.push(Measurement {
                    measure: format!("minimize against C-Vise, on {}", failure.id),
                    value: cvise_seconds / seconds,
                    unit: "x",
                    target: "20x",
                    detail: format!(
                        "{seconds:.0} s to {lines} lines, against {cvise_seconds:.0} s to {} lines; \
                         C-Vise's result on the host, under sanitizers: {host_outcome}",
                        count_code_lines(&result)
                    ),
                });
            }
        }
        Ok(measurements)
    }

    /// Reduces `failure` with C-Vise, preserving its first failed check. Returns the seconds and
    /// the reduced source.
    fn run_cvise(&self, toolchain: &Toolchain, failure: &Failure) -> Result<(f64, String)> {
        let case = TestCase::new(failure.program.clone())?;
        let text = emit::emit_standalone(&case.program, &case.analysis);
        let results = [toolchain.run_standalone(&failure.variant, &case)?];
        let mismatch =
            results.iter().flat_map(|result| &result.symptoms).find_map(|symptom| symptom.mismatch);
        let check_id = mismatch.context("the failure did not recur")?.check_id;
        let recipe = toolchain.create_reproduction_commands(
            &create_source(&case, &text),
            &failure.variant,
            "program.c",
        );
        let recipe = recipe.context("the toolchain has no C compiler")?;
        let directory = tempfile::tempdir_in(self.context.workspace.root())?;
        let support = directory.path().join("support");
        store::create_directory(&support)?;
        recipe
            .files
            .iter()
            .try_for_each(|(name, text)| store::write_file(&support.join(name), text))?;
        // The support code is built once, and the shell's state after that is kept for each test.
        let setup = format!("set -e\n{}\ndeclare -p >../state", recipe.setup.join("\n"));
        measure_command(
            Command::new("bash")
                .args(["-c", &setup])
                .env("COMPILER", &recipe.compiler)
                .current_dir(&support),
        )?;
        let interestingness_test = format!(
            "#!/bin/bash\nhere=$PWD\n. \"$WORK_DIRECTORY/state\" 2>/dev/null\ncd \"$here\" || exit\n\
             cp -r \"$WORK_DIRECTORY\"/support/. . && {} && {{ {}; }} | grep -q '^check {check_id}: got'\n",
            recipe.build, recipe.run
        );
        store::write_script(&directory.path().join("test.sh"), interestingness_test)?;
        store::write_file(&directory.path().join("program.c"), text)?;
        let (timeout, jobs) = (
            self.options.cvise_timeout.as_secs().to_string(),
            self.context.options.jobs.to_string(),
        );
        let cvise_script = "timeout -s INT -k 20 \"$1\" cvise --n \"$2\" --timeout 30 test.sh program.c; \
                      status=$?; ((status == 0 || status == 124 || status == 137))";
        let mut command = Command::new("bash");
        command
            .args(["-c", cvise_script, "bash", &timeout, &jobs])
            .current_dir(directory.path())
            .stderr(Stdio::null());
        command.env("WORK_DIRECTORY", directory.path()).env("TMPDIR", directory.path());
        let seconds = measure_command(&mut command)?.seconds;
        Ok((seconds, std::fs::read_to_string(directory.path().join("program.c"))?))
    }
}
