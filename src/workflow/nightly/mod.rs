//! The `nightly` job, and the `merge` job that follows a job array.

pub mod render;
mod result;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::Timestamp;

use super::backlog::{BacklogResult, BacklogScope, SkipReason};
use super::coverage_history;
use super::problem::Problem;
use super::prune::prune_runs;
use crate::campaign::{Campaign, Limit, RunContext, ShardRunOptions, Summary};
use crate::finding;
use crate::finding::FindingIndex;
use crate::recheck::pending::{PendingChanges, PendingFindings};
use crate::recheck::recheck_findings;
use crate::report;
use crate::sys::{cancel, console};
use crate::triage::Conclusion;
pub use result::{NewFinding, NightlyResult};

/// The fraction of the time that is the budget of the rechecks, and also of the corpus replay.
const REPLAY_FRACTION: f64 = 0.12;
/// A recheck that has started is cancelled only after this fraction of the time.
const RECHECK_TIMEOUT_FRACTION: f64 = 0.5;
/// Each round fuzzes for this fraction of the remaining time, and then minimizes its failures.
const FUZZ_FRACTION: f64 = 0.35;
/// Minimizing stops after this fraction of the remaining time if another round fits. The last
/// failures in the queue are mostly duplicates, and the next round skips the known defects.
const MINIMIZE_FRACTION: f64 = 0.55;
/// The most frequent failures appear at once, so the first round is short. Each round doubles it.
const FIRST_FUZZ_TIME: Duration = Duration::from_secs(90);
/// Limits how long a round repeats the same failures before they become known findings.
const MAX_FUZZ_TIME: Duration = Duration::from_secs(30 * 60);
/// With less time left than this, another round could not minimize what it finds.
const MIN_ROUND_TIME: Duration = Duration::from_secs(60);

/// Returns `time` minus the time that is reserved for writing the reports.
pub fn subtract_report_time(time: Duration) -> Duration {
    time - (time / 20).min(Duration::from_secs(60))
}

impl NightlyResult {
    /// Creates a result that holds only `problems` and the output paths, and stores a snapshot of
    /// the current findings, from which the new ones are determined later.
    fn new(
        campaign: &Campaign,
        context: &RunContext,
        problems: Vec<Problem>,
    ) -> Result<NightlyResult> {
        let findings = finding::load_all(context.workspace, campaign.manifest.settings.use_known)?;
        let (summary, junit) = render::get_paths(context.workspace);
        Ok(NightlyResult {
            campaign: Summary::new(
                campaign.get_id(),
                &campaign.manifest,
                Default::default(),
                context.finding_index,
            ),
            start_time: Timestamp::now(),
            problems,
            corpus: None,
            rechecks: Vec::new(),
            skipped_rechecks: Vec::new(),
            skipped_failures: Vec::new(),
            new_findings: Vec::new(),
            has_unfinished_reductions: false,
            summary,
            junit,
            site: report::get_site_directory(context.workspace),
            pruned: None,
            pending_changes: PendingChanges::from_workspace(context.workspace, "nightly"),
            pending_findings: PendingFindings::create_snapshot(
                context.workspace,
                &findings,
                context.cancellation.get_remaining_time(),
            )?,
        })
    }

    /// Rechecks, replays, fuzzes and minimizes until the deadline, then reports and prunes
    /// `runs/` to `disk_budget` bytes. `problems` are those of the toolchain discovery.
    pub fn run_nightly(
        campaign: &Campaign,
        context: RunContext,
        disk_budget: u64,
        problems: Vec<Problem>,
    ) -> Result<NightlyResult> {
        let start_time = SystemTime::now();
        let mut result = NightlyResult::new(campaign, &context, problems)?;
        let replay_time = context.cancellation.get_remaining_time().mul_f64(REPLAY_FRACTION);
        result
            .run_step("recheck", |result| result.recheck_findings(campaign, &context, replay_time));
        result.run_step("corpus", |result| result.replay_corpus(campaign, context, replay_time));
        result.run_step("fuzz", |result| result.run_rounds(campaign, context));
        result.run_step("site", |result| result.write_site(&context));
        result.run_step("prune", |result| {
            result.pruned = Some(prune_runs(context.workspace, disk_budget, start_time)?);
            Ok(())
        });
        result.write_summary(&context)
    }

    /// Runs only the rounds of fuzzing and minimizing, until the deadline. Writes no report.
    pub fn fuzz_and_minimize(campaign: &Campaign, context: RunContext) -> Result<NightlyResult> {
        let mut result = NightlyResult::new(campaign, &context, Vec::new())?;
        result.run_rounds(campaign, context)?;
        Ok(result)
    }

    /// Merges the shards of `campaign`, minimizes until the deadline, and writes the reports.
    pub fn merge_campaign(
        campaign: &Campaign,
        context: RunContext,
        problems: Vec<Problem>,
    ) -> Result<NightlyResult> {
        let mut result = NightlyResult::new(campaign, &context, problems)?;
        result.campaign = campaign.merge_shards(context.finding_index)?;
        result.problems.extend(campaign.collect_shard_problems()?);
        result.run_step("minimize", |result| result.minimize_backlog(campaign, &context));
        result.run_step("site", |result| result.write_site(&context));
        result.write_summary(&context)
    }

    /// Records an error of `step` as a problem, so that the summary still reports the other steps.
    fn run_step(&mut self, name: &str, step: impl FnOnce(&mut NightlyResult) -> Result<()>) {
        if let Err(error) = step(self) {
            console::print_warning(format_args!("{name}: {error:#}"));
            self.problems.push(Problem::from_error(name, error));
        }
    }

    /// Reruns the reproducers of defects and disputed findings within the time `budget`, and stores
    /// the results, the skipped rechecks and the stopped toolchains in `self`.
    fn recheck_findings(
        &mut self,
        campaign: &Campaign,
        context: &RunContext,
        budget: Duration,
    ) -> Result<()> {
        let mut findings =
            finding::load_all(context.workspace, campaign.manifest.settings.use_known)?;
        findings.retain(|finding| finding.is_defect() || finding.is_disputed());
        let (count, seconds) = (findings.len(), budget.as_secs());
        console::print_info(format_args!("Rechecking up to {count} findings for {seconds} s."));
        let report = context.run_with_timeout(
            context.cancellation.get_remaining_time().mul_f64(RECHECK_TIMEOUT_FRACTION),
            |context| {
                recheck_findings(
                    context.workspace,
                    context.toolchains,
                    &findings,
                    &self.pending_changes,
                    Some(budget),
                )
            },
        )?;
        self.problems.extend(report.stopped.iter().map(Problem::from_stopped));
        (self.rechecks, self.skipped_rechecks) = (report.results, report.skipped);
        Ok(())
    }

    /// Reruns corpus programs for at most `time` with a reloaded finding index. Stores the summary
    /// in `self.corpus`, and adds a problem for each stopped toolchain.
    fn replay_corpus(
        &mut self,
        campaign: &Campaign,
        context: RunContext,
        time: Duration,
    ) -> Result<()> {
        console::print_info("Replaying the corpus.");
        let finding_index =
            FindingIndex::load(context.workspace, campaign.manifest.settings.use_known)?;
        let corpus = campaign
            .replay_corpus(RunContext { finding_index: &finding_index, ..context }, time)?;
        self.problems.extend(corpus.stopped.iter().map(Problem::from_stopped));
        self.corpus = Some(corpus);
        Ok(())
    }

    /// Alternates between fuzzing and minimizing until the deadline.
    fn run_rounds(&mut self, campaign: &Campaign, context: RunContext) -> Result<()> {
        let use_known = campaign.manifest.settings.use_known;
        for round in 0.. {
            let round_limit = FIRST_FUZZ_TIME.saturating_mul(2u32.saturating_pow(round));
            // If the first round was too short for one result, the second may take all the time.
            let fraction =
                if round == 1 && !self.campaign.has_verdicts() { 1.0 } else { FUZZ_FRACTION };
            let time = context
                .cancellation
                .get_remaining_time()
                .mul_f64(fraction)
                .min(round_limit)
                .min(MAX_FUZZ_TIME);
            console::print_info(format_args!("Fuzzing for {} s.", time.as_secs()));
            let mut findings = finding::load_all(context.workspace, use_known)?;
            // With `--no-known`, the findings of this run still count as known.
            findings.retain(|finding| {
                use_known || self.new_findings.iter().any(|new| new.id == finding.id)
            });
            let finding_index = FindingIndex::new(findings);
            let shard_run = ShardRunOptions {
                resume: round > 0,
                ..ShardRunOptions::from_limit(Limit::from_duration(time))
            };
            self.campaign = campaign
                .run_shard(RunContext { finding_index: &finding_index, ..context }, shard_run)?;
            self.problems.extend(self.campaign.stopped.iter().map(Problem::from_stopped));
            if self.campaign.stopped.len() == context.toolchains.len() {
                break;
            }
            let remaining_time = context.cancellation.get_remaining_time();
            let timeout = Some(remaining_time.mul_f64(MINIMIZE_FRACTION))
                .filter(|&timeout| remaining_time.saturating_sub(timeout) >= 3 * MIN_ROUND_TIME);
            context.run_with_timeout(timeout, |context| {
                self.run_step("minimize", |result| result.minimize_backlog(campaign, &context))
            });
            let needs_retry = round == 0 && !self.campaign.has_verdicts();
            let program_count = campaign.manifest.get_schedule().get_program_count();
            if context.cancellation.is_cancelled()
                || (program_count == Some(self.campaign.programs)
                    && !self.has_unfinished_reductions)
                || (context.cancellation.get_remaining_time() < MIN_ROUND_TIME && !needs_retry)
            {
                break;
            }
        }
        Ok(())
    }

    /// Runs the unverified failures of `campaign` standalone, then minimizes the workspace's stored
    /// failures, until `context` is cancelled. Skips known failures and stopped toolchains.
    fn minimize_backlog(&mut self, campaign: &Campaign, context: &RunContext) -> Result<()> {
        self.has_unfinished_reductions = true;
        let scope = BacklogScope {
            workspace: context.workspace,
            toolchains: context.toolchains,
            is_selected: &|name| !self.campaign.stopped.contains_key(name),
            campaign: Some(campaign),
            includes_known: false,
            cancellation: context.cancellation,
        };
        let BacklogResult { conclusions, skipped } = scope.minimize_failures()?;
        self.has_unfinished_reductions = conclusions
            .iter()
            .any(|(_, conclusion)| matches!(conclusion, Conclusion::Stopped { .. }))
            || skipped.iter().any(|failure| failure.reason == SkipReason::Interrupted);
        self.skipped_failures = skipped;
        self.update_new_findings(context)
    }

    /// Updates `new_findings` with the defects and suspect findings that no summary has reported.
    fn update_new_findings(&mut self, context: &RunContext) -> Result<()> {
        let mut findings = finding::load_from_workspace(context.workspace)?;
        findings.retain(|finding| {
            (finding.is_defect() || finding.is_suspect()) && self.pending_findings.is_new(finding)
        });
        let new_findings = findings.into_iter().map(|finding| NewFinding {
            directory: finding.get_directory(context.workspace),
            is_suspect: finding.is_suspect(),
            toolchain: finding.origin.toolchain,
            title: finding.title,
            id: finding.id,
        });
        self.new_findings = new_findings.collect();
        Ok(())
    }

    /// Collects everything that is pending, and writes `summary.md` and `junit.xml`.
    fn write_summary(mut self, context: &RunContext) -> Result<NightlyResult> {
        self.update_new_findings(context)?;
        self.pending_changes.merge_changes(&mut self.rechecks)?;
        for unreadable in finding::list_unreadable(context.workspace)? {
            let message = format!(
                "{}; restore the file, or remove the finding's directory",
                unreadable.cause
            );
            self.problems.push(Problem::from_error(format!("finding {}", unreadable.id), message));
        }
        self.campaign.interrupted = cancel::is_signalled();
        if self.campaign.interrupted {
            self.problems.push(Problem::from_early_end("run", "interrupted by a signal"));
        } else if !self.campaign.has_verdicts() {
            self.problems.push(Problem::from_early_end("campaign", "no program passed or failed"));
        }
        self.problems.sort();
        self.problems.dedup();
        render::write_reports(&self)?;
        Ok(self)
    }

    /// Writes the HTML site of the workspace's findings and coverage history, and updates `site`.
    fn write_site(&mut self, context: &RunContext) -> Result<()> {
        let findings = finding::load_from_workspace(context.workspace)?;
        self.site = report::write_site(
            &self.site,
            &findings,
            &coverage_history::load_coverage_history(context.workspace)?,
        )?;
        Ok(())
    }
}
