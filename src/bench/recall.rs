//! Recall: how many of the built-in defects a campaign finds and minimizes from an empty workspace.

use std::collections::HashMap;
use std::slice;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::context::{BenchmarkRunner, Measurement};
use crate::campaign::{Campaign, RunContext, Settings};
use crate::finding::{self, DefectStatus, Finding, FindingIndex, Resolution};
use crate::recheck::run_on_all_toolchains;
use crate::sys::console;
use crate::toolchain::Toolchain;
use crate::workflow::nightly::NightlyResult;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// Whether the reproducer of `finding` fails on `toolchain`. It is run only if the finding is from
/// the same compiler family and has no result for this version of the compiler.
fn fails_on_toolchain(finding: &Finding, toolchain: &Toolchain) -> Result<bool> {
    let Some(compiler) = toolchain.get_compiler(finding.program.lang) else { return Ok(false) };
    let mut results = (finding.iter_results())
        .filter(|result| result.toolchain == toolchain.name() && result.version == compiler.version)
        .cloned()
        .collect_vec();
    if results.is_empty() && finding.origin.family == toolchain.family() {
        results = run_on_all_toolchains(slice::from_ref(toolchain), finding)?;
    }
    Ok(results.iter().any(|result| result.status == DefectStatus::Incorrect))
}

/// Returns the id of the defect that `finding` shows: its own, unless it is marked as a duplicate.
fn get_defect_id(finding: &Finding) -> &str {
    match &finding.annotations.resolution {
        Some(Resolution::DuplicateOf(id)) => id,
        _ => &finding.id,
    }
}

/// Lists each whole minute before `time`, and `time` itself.
fn list_report_times(time: Duration) -> Vec<Duration> {
    let minutes = (1..).map(|minute| REPORT_INTERVAL * minute);
    minutes.take_while(|elapsed| *elapsed < time).chain([time]).collect()
}

/// The result of the fuzzing and minimizing rounds of one campaign.
struct RecallRun<'a> {
    /// When each built-in defect was first written to the workspace, by id.
    found_times: HashMap<&'a str, Duration>,
    result: NightlyResult,
}

/// Runs the rounds of `nightly` for `time`, and polls the workspace for the `built_in` findings.
fn run_rounds<'a>(
    campaign: &Campaign,
    context: RunContext,
    time: Duration,
    built_in: &'a [Finding],
) -> Result<RecallRun<'a>> {
    let (start_time, mut found_times) = (Instant::now(), HashMap::new());
    let result = thread::scope(|scope| {
        let rounds = scope.spawn(|| {
            context.run_with_timeout(time, |context| {
                NightlyResult::fuzz_and_minimize(campaign, context)
            })
        });
        let mut is_finished = false;
        while !is_finished {
            thread::sleep(POLL_INTERVAL);
            is_finished = rounds.is_finished();
            for finding in built_in {
                if finding.get_reproducer_path(context.workspace).exists() {
                    let elapsed = start_time.elapsed().min(time);
                    found_times.entry(get_defect_id(finding)).or_insert(elapsed);
                }
            }
        }
        rounds.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
    })?;
    Ok(RecallRun { found_times, result })
}

impl BenchmarkRunner<'_> {
    /// Measures the recall of each toolchain by each minute, without seeds or known findings.
    pub(super) fn measure_recall(&self) -> Result<Vec<Measurement>> {
        let (built_in, finding_index) = (finding::load_built_in(), FindingIndex::default());
        let runner = BenchmarkRunner {
            context: RunContext { finding_index: &finding_index, ..self.context },
            settings: Settings { use_seeds: false, use_known: false, ..self.settings.clone() },
            options: self.options,
        };
        let toolchains = self.context.toolchains.iter();
        let measurements =
            toolchains.map(|toolchain| runner.measure_toolchain_recall(toolchain, &built_in));
        measurements.flatten_ok().collect()
    }

    /// Fuzzes `toolchain`, and measures over time the percentage of its `built_in` defects found.
    fn measure_toolchain_recall(
        &self,
        toolchain: &Toolchain,
        built_in: &[Finding],
    ) -> Result<Vec<Measurement>> {
        let (name, time) = (toolchain.name(), self.options.recall_time);
        let mut expected_ids = Vec::new();
        for finding in built_in {
            if finding.is_defect()
                && self.settings.langs.contains(&finding.program.lang)
                && fails_on_toolchain(finding, toolchain)?
            {
                expected_ids.push(finding.id.as_str());
            }
        }
        if expected_ids.is_empty() {
            console::print_info(format_args!("Skipped: no built-in defect fails on {name}."));
            return Ok(Vec::new());
        }
        let RecallRun { found_times, result } = self
            .run_with_campaign(toolchain, |campaign, context| {
                run_rounds(campaign, context, time, built_in)
            })?;
        let stopped = &result.campaign.stopped;
        ensure!(stopped.is_empty(), "{name} stopped working: {}", stopped.values().format("; "));
        let is_found = |id: &str, elapsed| found_times.get(id).is_some_and(|time| *time <= elapsed);
        let measure_at = |elapsed: Duration| {
            let found_count = expected_ids.iter().filter(|id| is_found(id, elapsed)).count();
            let mut detail = format!("{found_count} of {} built-in defects", expected_ids.len());
            if elapsed == time {
                let unmatched = (result.new_findings.iter())
                    .filter(|new| built_in.iter().all(|finding| finding.id != new.id));
                detail += &format!(
                    "; {} findings match no built-in one; {} programs",
                    unmatched.count(),
                    result.campaign.programs
                );
                let missed_ids = expected_ids.iter().filter(|id| !is_found(id, time));
                detail.extend(missed_ids.map(|id| format!("\nmissed {id}")));
            }
            Measurement {
                measure: format!("{name}: recall after {} s", elapsed.as_secs()),
                value: 100.0 * found_count as f64 / expected_ids.len() as f64,
                unit: "%",
                target: if elapsed == time { "80%" } else { "" },
                detail,
            }
        };
        Ok(list_report_times(time).into_iter().map(measure_at).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recall_is_reported_at_each_minute_and_at_the_end() {
        let list_seconds = |seconds| {
            list_report_times(Duration::from_secs(seconds))
                .iter()
                .map(Duration::as_secs)
                .collect_vec()
        };
        assert_eq!(list_seconds(5), [5]);
        assert_eq!(list_seconds(120), [60, 120]);
        assert_eq!(list_seconds(150), [60, 120, 150]);
    }
}
