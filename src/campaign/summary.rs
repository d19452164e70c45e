//! The summary of a campaign, as JSON and as text.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::manifest::Manifest;
use super::stats::{BucketKey, BucketStats, CampaignStats, has_verdict};
use super::sweep::SweepProgress;
use crate::finding::FindingIndex;
use crate::sys::console;
use crate::toolchain::Outcome;

/// The totals and distinct failures of a campaign, or of one shard of it.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The campaign's id.
    pub campaign: String,
    /// The seed.
    pub seed: u64,
    /// The programs tested.
    pub programs: u64,
    /// The executions with an outcome.
    #[serde(rename = "cells")]
    pub execution_count: u64,
    /// The wall time, summed over processes.
    pub seconds: f64,
    /// The executions by outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The executions that failed standalone.
    pub failures: Vec<VerifiedFailure>,
    /// The executions that failed standalone but may be false positives.
    pub suspects: Vec<VerifiedFailure>,
    /// The distinct failures.
    pub buckets: Vec<BucketSummary>,
    /// The executions that failed in a batch and were not run standalone.
    #[serde(rename = "screened")]
    pub unverified_count: u64,
    /// The executions that failed in a batch and passed standalone.
    pub batch_only: u64,
    /// The executions not run because a known finding predicts that they fail.
    pub skipped: u64,
    /// The threaded executions that ran with fewer than two CPUs.
    #[serde(rename = "weakly_tested")]
    pub single_cpu_count: u64,
    /// The coverage that the model computed.
    pub coverage: Coverage,
    /// How much of the sweep has run, if the campaign has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepProgress>,
    /// The toolchains that stopped working, each with the reason.
    pub stopped: BTreeMap<String, String>,
    /// The toolchains on which no program passed or failed.
    pub untested_toolchains: Vec<String>,
    /// Whether a signal ended the run.
    pub interrupted: bool,
    /// The executable and global options that start each suggested command.
    #[serde(skip)]
    pub command_prefix: String,
}

/// One execution that failed standalone.
#[derive(Clone, Debug, Serialize)]
pub struct VerifiedFailure {
    /// The program's id.
    pub id: String,
    /// How it failed.
    pub outcome: Option<Outcome>,
    /// The bucket.
    #[serde(flatten)]
    pub key: BucketKey,
}

/// One distinct failure.
#[derive(Clone, Debug, Serialize)]
pub struct BucketSummary {
    /// What its executions share.
    #[serde(flatten)]
    pub key: BucketKey,
    /// The executions.
    #[serde(flatten)]
    pub stats: BucketStats,
    /// Where the known finding was reported.
    pub upstream: Option<String>,
}

/// The coverage reached.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Coverage {
    /// The distinct pairs.
    pub pairs: usize,
    /// The distinct triples.
    pub triples: usize,
    /// The programs that joined the corpus.
    pub kept: u64,
}

impl Summary {
    /// Summarizes `stats`, with each known bucket's upstream link from `finding_index`. The caller
    /// sets `stopped`, `untested_toolchains` and `interrupted`.
    pub(crate) fn new(
        campaign_id: String,
        manifest: &Manifest,
        stats: CampaignStats,
        finding_index: &FindingIndex,
    ) -> Summary {
        let list_failures = |ids: fn(&BucketStats) -> &Vec<String>| {
            let list_bucket_failures = |(key, bucket): (&BucketKey, &BucketStats)| {
                let to_failure = |id: &String| VerifiedFailure {
                    id: id.clone(),
                    outcome: bucket.outcome,
                    key: bucket.keys_by_program.get(id).unwrap_or(key).clone(),
                };
                ids(bucket).iter().map(to_failure).collect_vec()
            };
            stats.buckets.iter().flat_map(list_bucket_failures).collect()
        };
        let buckets = stats.buckets.iter().map(|(key, bucket)| BucketSummary {
            key: key.clone(),
            stats: bucket.clone(),
            upstream: key.known.as_deref().and_then(|id| finding_index.get_upstream_link(id)),
        });
        Summary {
            campaign: campaign_id,
            seed: manifest.settings.seed,
            programs: stats.programs,
            execution_count: stats.count_executions(),
            seconds: stats.seconds,
            failures: list_failures(|bucket| &bucket.verified),
            suspects: list_failures(|bucket| &bucket.suspects),
            buckets: buckets.collect(),
            unverified_count: stats.buckets.values().map(|bucket| bucket.unverified_count).sum(),
            batch_only: stats.buckets.values().map(|bucket| bucket.batch_only).sum(),
            skipped: stats.skipped,
            single_cpu_count: stats.single_cpu_count,
            coverage: Coverage {
                pairs: stats.pairs.len(),
                triples: stats.triples.len(),
                kept: stats.corpus_added_count,
            },
            sweep: SweepProgress::new(
                manifest.get_schedule().sweep_length,
                stats.sweep_covered_count,
                stats.sweep_skipped_count,
            ),
            outcomes: stats.outcomes,
            stopped: BTreeMap::new(),
            untested_toolchains: Vec::new(),
            interrupted: false,
            command_prefix: "mapsmith".into(),
        }
    }

    /// Whether any program passed or failed.
    pub fn has_verdicts(&self) -> bool {
        self.outcomes.keys().copied().any(has_verdict)
    }

    /// The totals, one sentence a line.
    pub fn format_totals(&self) -> Vec<String> {
        let Summary { seed, programs, execution_count, seconds, .. } = self;
        let Coverage { pairs, triples, kept } = self.coverage;
        let outcomes = self.outcomes.iter().map(|(name, count)| format!("{count} {name}"));
        let counts = [
            (self.unverified_count, "failed in a batch and were not verified standalone"),
            (self.batch_only, "failed only in a batch, and count with their standalone outcome"),
            (self.skipped, "were skipped, as a known finding predicts that they fail"),
            (self.single_cpu_count, "have threads but ran on one CPU: weakly tested"),
        ];
        let mut lines = vec![format!(
            "Seed {seed}: {programs} programs, {execution_count} runs, {seconds:.0} s."
        )];
        lines.extend(
            (*execution_count > 0).then(|| format!("Outcomes: {}.", outcomes.format(", "))),
        );
        lines.push(format!(
            "Coverage: {pairs} pairs, {triples} triples; {kept} programs added to the corpus."
        ));
        lines.extend(self.sweep.map(|progress| progress.to_string()));
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        lines.extend(counts.map(|(count, description)| format!("{count} runs {description}.")));
        lines.extend(
            self.stopped.iter().map(|(name, reason)| format!("{name} was stopped: {reason}")),
        );
        if !self.has_verdicts() {
            lines.push("Nothing was tested: no program passed or failed.".into());
        } else if !self.untested_toolchains.is_empty() {
            lines.push(format!("Nothing was tested on {}.", self.untested_toolchains.join(", ")));
        }
        lines
    }
}

/// Writes `title` and a table with the compiler, run count and failure of each bucket in `rows`,
/// followed by the row's detail text. Writes nothing if `rows` is empty.
fn write_table<'a>(
    f: &mut fmt::Formatter,
    title: &str,
    rows: impl Iterator<Item = (&'a BucketSummary, String)>,
) -> fmt::Result {
    let mut table = console::create_table(["compiler", "runs", "failure"]);
    // A command that is wrapped cannot be pasted.
    table.set_content_arrangement(comfy_table::ContentArrangement::Disabled);
    for (BucketSummary { key, stats, .. }, details) in rows {
        let outcome = stats.outcome.iter().join("");
        let failure = format!("{outcome}: {}\n{details}", key.get_cause()).trim_end().to_owned();
        table.add_row([
            format!("{} {}", key.toolchain, key.lang),
            stats.count_executions().to_string(),
            failure,
        ]);
    }
    if table.is_empty() { Ok(()) } else { writeln!(f, "\n{title}\n{}", table.trim_fmt()) }
}

impl BucketSummary {
    /// Formats an indented `<prefix> minimize` command for program `id` on this bucket's toolchain.
    fn format_minimize_command(&self, prefix: &str, id: &str) -> String {
        let hash = id.rsplit('-').next().unwrap_or(id);
        let toolchain = shlex::try_quote(&self.key.toolchain).unwrap_or_default();
        format!("  {prefix} minimize {hash:.10} --toolchain {toolchain}")
    }
}

impl fmt::Display for Summary {
    /// Writes the totals, then tables of new, known, suspect and unverified failures with their
    /// `minimize` commands, and how to resume an interrupted campaign.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.format_totals().join("\n"))?;
        let prefix = &self.command_prefix;
        let verified = self.buckets.iter().filter_map(|bucket| {
            Some((bucket, bucket.format_minimize_command(prefix, bucket.stats.verified.first()?)))
        });
        write_table(
            f,
            "Failures that match no known finding yet:",
            verified.clone().filter(|(bucket, _)| bucket.key.known.is_none()),
        )?;
        let known_rows = verified.filter_map(|(bucket, command)| {
            let labels = [bucket.key.known.as_ref()?].into_iter().chain(&bucket.upstream);
            Some((bucket, format!("{command}\n  known as {}", labels.format(", "))))
        });
        write_table(f, "Known failures:", known_rows)?;
        let unverified = self.buckets.iter().filter(|bucket| bucket.stats.verified.is_empty());
        let suspects = unverified.clone().filter_map(|bucket| {
            Some((bucket, bucket.format_minimize_command(prefix, bucket.stats.suspects.first()?)))
        });
        write_table(
            f,
            "Suspect (the host run fails too, or every compiler family does):",
            suspects,
        )?;
        let unverified_rows =
            unverified.filter(|bucket| bucket.stats.suspects.is_empty()).filter_map(|bucket| {
                Some((
                    bucket,
                    bucket.format_minimize_command(prefix, bucket.stats.first_unverified.as_ref()?),
                ))
            });
        write_table(
            f,
            "Failed in a batch, not verified standalone (`minimize` verifies first):",
            unverified_rows,
        )?;
        if self.has_verdicts()
            && self.buckets.iter().all(|bucket| bucket.stats.count_executions() == 0)
        {
            let is_complete = self.stopped.is_empty() && self.untested_toolchains.is_empty();
            let qualifier = if is_complete { "" } else { " among the programs that ran" };
            writeln!(f, "\nNo failures{qualifier}.")?;
        }
        if self.interrupted {
            writeln!(f, "\nInterrupted. `{prefix} fuzz --resume` continues.")?;
        }
        Ok(())
    }
}
