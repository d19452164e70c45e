//! Running totals of a campaign. Memory grows with the failure buckets, not the program count.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{Hash, Hasher};

use serde::Serialize;

use super::log_record::{ChunkRecord, ExecutionRecord, VerificationStatus};
use super::sweep::SweepStatus;
use crate::diagnose::Divergence;
use crate::exec::cause::Cause;
use crate::exec::signature::Signature;
use crate::ir::Lang;
use crate::toolchain::Outcome;

/// Whether a run with `outcome` tested the toolchain: it passed or it failed.
pub(crate) fn has_verdict(outcome: Outcome) -> bool {
    outcome == Outcome::Pass || outcome.is_failure()
}

/// The identity of a failure bucket. Keys are compared by the [`Cause`] of `signature` and
/// `divergence`, which are those of one failure in the bucket.
#[derive(Clone, Debug, Serialize)]
pub struct BucketKey {
    /// The toolchain's name.
    pub toolchain: String,
    /// The language.
    pub lang: Lang,
    /// The signature.
    pub signature: Signature,
    /// The divergence.
    pub divergence: Option<Divergence>,
    /// The id of the known finding that explains them.
    pub known: Option<String>,
}

impl PartialEq for BucketKey {
    fn eq(&self, other: &BucketKey) -> bool {
        self.get_identity() == other.get_identity()
    }
}

impl Eq for BucketKey {}

impl Ord for BucketKey {
    fn cmp(&self, other: &BucketKey) -> Ordering {
        self.get_identity().cmp(&other.get_identity())
    }
}

impl PartialOrd for BucketKey {
    fn partial_cmp(&self, other: &BucketKey) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for BucketKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.get_identity().hash(hasher);
    }
}

impl BucketKey {
    /// Returns what all failures in the bucket have in common.
    pub fn get_cause(&self) -> Cause {
        Cause::new(&self.signature, self.divergence.as_ref())
    }

    /// Returns what identifies the bucket: toolchain, language, known finding id and cause.
    fn get_identity(&self) -> (&str, Lang, Option<&str>, Cause) {
        (&self.toolchain, self.lang, self.known.as_deref(), self.get_cause())
    }

    /// The bucket of an execution, if it failed.
    pub fn from_record(lang: Lang, execution: &ExecutionRecord) -> Option<BucketKey> {
        let failure = execution.failure.as_ref()?;
        Some(BucketKey {
            toolchain: execution.toolchain.clone(),
            lang,
            signature: failure.signature.clone(),
            divergence: failure.divergence.clone(),
            known: failure.known.clone(),
        })
    }
}

/// The failures of one bucket.
#[derive(Clone, Debug, Default, Serialize)]
pub struct BucketStats {
    /// How they failed.
    pub outcome: Option<Outcome>,
    /// The programs that failed standalone.
    pub verified: Vec<String>,
    /// The programs that failed standalone but may be false positives.
    pub suspects: Vec<String>,
    /// How many executions failed in a batch and were not run standalone.
    #[serde(rename = "screened")]
    pub unverified_count: u64,
    /// The first of those programs.
    #[serde(rename = "first_screened")]
    pub first_unverified: Option<String>,
    /// How many executions failed in a batch and passed standalone.
    pub batch_only: u64,
    /// The key of each program in `verified` and `suspects`, with its own signature and divergence.
    #[serde(skip)]
    pub keys_by_program: HashMap<String, BucketKey>,
}

impl BucketStats {
    /// How many of its executions count as failed.
    pub fn count_executions(&self) -> u64 {
        (self.verified.len() + self.suspects.len()) as u64 + self.unverified_count
    }
}

/// The totals over some chunks.
#[derive(Clone, Debug, Default)]
pub struct CampaignStats {
    /// The programs tested.
    pub programs: u64,
    /// The wall time, summed over processes.
    pub seconds: f64,
    /// The executions by outcome.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// The executions skipped because a known finding predicts their failure.
    pub skipped: u64,
    /// The sweep programs that are [`SweepStatus::Covered`].
    pub sweep_covered_count: u64,
    /// The sweep programs that are [`SweepStatus::Skipped`].
    pub sweep_skipped_count: u64,
    /// The threaded executions that ran with fewer than two CPUs.
    pub single_cpu_count: u64,
    /// The programs that joined the corpus.
    pub corpus_added_count: u64,
    /// The names of the toolchains on which a program passed or failed.
    pub tested_toolchains: HashSet<String>,
    /// The triples covered.
    pub triples: HashSet<String>,
    /// The pairs covered.
    pub pairs: HashSet<String>,
    /// The failures.
    pub buckets: BTreeMap<BucketKey, BucketStats>,
}

impl CampaignStats {
    /// The number of executions with an outcome.
    pub fn count_executions(&self) -> u64 {
        self.outcomes.values().sum()
    }

    /// Adds the results in `chunk` to the totals.
    pub fn add_chunk(&mut self, chunk: &ChunkRecord) {
        self.programs += chunk.programs.len() as u64;
        self.seconds += chunk.seconds;
        self.corpus_added_count += chunk.corpus_added_count;
        self.single_cpu_count += chunk.single_cpu_count;
        self.triples.extend(chunk.triples.iter().cloned());
        self.pairs.extend(chunk.pairs.iter().cloned());
        for program in &chunk.programs {
            self.skipped += program.skipped;
            self.sweep_covered_count += u64::from(program.sweep == Some(SweepStatus::Covered));
            self.sweep_skipped_count += u64::from(program.sweep == Some(SweepStatus::Skipped));
            program
                .executions
                .iter()
                .for_each(|execution| self.add_execution(&program.id, program.lang, execution));
        }
    }

    /// Counts the outcome of `execution`, and marks its toolchain as tested if it has a verdict.
    /// Adds a failure of the program `id` to its bucket, by verification status.
    fn add_execution(&mut self, id: &str, lang: Lang, execution: &ExecutionRecord) {
        *self.outcomes.entry(execution.outcome).or_default() += 1;
        if has_verdict(execution.outcome) && !self.tested_toolchains.contains(&execution.toolchain)
        {
            self.tested_toolchains.insert(execution.toolchain.clone());
        }
        let Some((key, failure)) =
            BucketKey::from_record(lang, execution).zip(execution.failure.as_ref())
        else {
            return;
        };
        let bucket = self.buckets.entry(key.clone()).or_default();
        if matches!(
            failure.verification_status,
            VerificationStatus::Verified | VerificationStatus::Suspect
        ) {
            bucket.keys_by_program.insert(id.to_owned(), key);
        }
        if execution.outcome.is_failure() {
            bucket.outcome = Some(execution.outcome);
        }
        match failure.verification_status {
            VerificationStatus::Screened => {
                bucket.unverified_count += 1;
                bucket.first_unverified.get_or_insert_with(|| id.to_owned());
            }
            VerificationStatus::BatchOnly => bucket.batch_only += 1,
            VerificationStatus::Verified => bucket.verified.push(id.to_owned()),
            VerificationStatus::Suspect => bucket.suspects.push(id.to_owned()),
        }
    }
}
