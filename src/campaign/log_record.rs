//! The lines of a campaign's logs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::Limit;
use super::sweep::SweepStatus;
use crate::diagnose::Divergence;
use crate::exec::signature::Signature;
use crate::ir::Lang;
use crate::toolchain::{Outcome, Variant};

/// One line of a log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LogRecord {
    /// A process began. Unless it resumed, the shard's earlier logs no longer count.
    Start {
        /// The limit that the user gave.
        limit: Limit,
        /// Whether the process resumed from the earlier logs.
        resumed: bool,
    },
    /// Some programs were tested.
    #[serde(rename = "block")]
    Chunk(ChunkRecord),
    /// The process reached its limit.
    End,
}

/// The results of the programs that were scheduled together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChunkRecord {
    /// When they were done.
    pub time: Timestamp,
    /// The wall time since the line before.
    pub seconds: f64,
    /// The triples that this process had not covered before.
    pub triples: Vec<String>,
    /// The coverage pairs that the shard had not covered before.
    pub pairs: Vec<String>,
    /// How many of the programs joined the corpus.
    #[serde(rename = "kept")]
    pub corpus_added_count: u64,
    /// How many threaded executions ran with fewer than two CPUs.
    #[serde(rename = "weakly_tested")]
    pub single_cpu_count: u64,
    /// The results.
    pub programs: Vec<ProgramRecord>,
}

/// The results of one program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramRecord {
    /// The program's index in the campaign.
    pub index: u64,
    /// The id.
    pub id: String,
    /// The language.
    pub lang: Lang,
    /// The executions.
    #[serde(rename = "cells")]
    pub executions: Vec<ExecutionRecord>,
    /// How many executions were not run, because a known finding predicts that they fail.
    #[serde(default)]
    pub skipped: u64,
    /// What it contributes to the sweep, if it is part of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepStatus>,
}

/// The result of one program on one toolchain with one variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutionRecord {
    /// The toolchain's name.
    pub toolchain: String,
    /// The flags and mode.
    pub variant: Variant,
    /// The outcome: standalone if it ran so, else in its batch.
    pub outcome: Outcome,
    /// How it failed, standalone or in its batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<FailureRecord>,
}

/// The signature and verification status of a failed execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureRecord {
    /// The signature of its earliest symptom.
    pub signature: Signature,
    /// The divergence behind that symptom, if one was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
    /// The id of the known finding that explains it.
    pub known: Option<String>,
    /// Whether the failure was reproduced standalone.
    #[serde(rename = "standing")]
    pub verification_status: VerificationStatus,
}

/// Whether a failure was reproduced standalone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum VerificationStatus {
    /// It failed in a batch, and was not run standalone.
    Screened,
    /// It failed in a batch, and not standalone.
    BatchOnly,
    /// It failed standalone, with no sign of a false positive.
    Verified,
    /// It failed standalone, but so did the host run or every compiler family.
    Suspect,
}
