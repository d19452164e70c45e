//! The results of one toolchain on the programs of a campaign, as one side of a comparison.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::campaign::log_record::{ExecutionRecord, LogRecord, ProgramRecord};
use crate::campaign::program_stream::{IndexedCase, ProgramStream};
use crate::campaign::shard::RunSpec;
use crate::campaign::stats::has_verdict;
use crate::campaign::{Campaign, Manifest, RunContext};
use crate::ir::Lang;
use crate::model::TestCase;
use crate::store;
use crate::sys::exit_status::{EnvironmentError, IncompleteError};
use crate::toolchain::{Outcome, Toolchain, Variant};
use crate::workflow::capabilities::Capabilities;

/// Keeps a saved baseline below the size limit of JSON files.
const MAX_PROGRAMS: u64 = 50_000;

/// The results of one toolchain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    /// The toolchain's name.
    pub toolchain: String,
    /// The manifest from which the programs are generated.
    pub manifest: Manifest,
    /// The programs that it passed or failed, by index.
    pub programs: BTreeMap<u64, BaselineEntry>,
    /// The programs with a run that neither passed nor failed, by index. One that passed in
    /// another run is also in `programs`. `None` in a baseline that does not record them.
    #[serde(default)]
    inconclusive: Option<BTreeMap<u64, InconclusiveRun>>,
    /// What the compiler for each language supported. Empty in a baseline that does not record it.
    #[serde(default)]
    pub(super) capabilities: BTreeMap<Lang, Capabilities>,
}

/// A run that neither passed nor failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InconclusiveRun {
    /// The program's id.
    pub id: String,
    /// The program's language.
    pub lang: Lang,
    /// The flags and mode.
    pub variant: Variant,
    /// The outcome.
    pub outcome: Outcome,
    /// The language or feature that the toolchain lacks, or else the name of the outcome.
    pub reason: String,
}

/// The language or the first feature of `case` that the probes of `toolchain` found missing.
fn describe_missing_support(toolchain: &Toolchain, case: &TestCase) -> Option<String> {
    let lang = case.program.lang;
    let Some(compiler) = toolchain.get_compiler(lang) else {
        return Some(format!("no working {lang} compiler"));
    };
    let feature = (compiler.unsupported & case.analysis.features).iter().next()?;
    Some(format!("lacks the feature {feature}"))
}

impl InconclusiveRun {
    /// `None` if every run of `program` passed or failed. With no compiler for its language, a
    /// program has no runs and counts as unsupported.
    fn from_record(
        program: &ProgramRecord,
        toolchain: &Toolchain,
        missing_support: Option<String>,
    ) -> Option<InconclusiveRun> {
        let runs = program.executions.iter().filter(|run| !has_verdict(run.outcome));
        // A slow run is the most expensive to confirm, so any other is preferred.
        let (outcome, variant) = match runs.min_by_key(|run| run.outcome == Outcome::Slow) {
            Some(run) => (run.outcome, run.variant.clone()),
            None if program.executions.is_empty() => {
                (Outcome::Unsupported, toolchain.get_default_variant())
            }
            None => return None,
        };
        let reason = missing_support.unwrap_or_else(|| outcome.to_string());
        Some(InconclusiveRun {
            id: program.id.clone(),
            lang: program.lang,
            variant,
            outcome,
            reason,
        })
    }
}

/// One program's result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineEntry {
    /// The program's id.
    pub id: String,
    /// The program's language.
    pub lang: Lang,
    /// The first run that failed, or `None` if no run failed.
    #[serde(rename = "failed", default, skip_serializing_if = "Option::is_none")]
    pub first_failure: Option<ExecutionRecord>,
}

impl BaselineEntry {
    /// Returns `None` if no run of `program` passed or failed.
    fn from_record(program: ProgramRecord) -> Option<BaselineEntry> {
        let has_passed = program.executions.iter().any(|run| run.outcome == Outcome::Pass);
        let first_failure = program.executions.into_iter().find(|run| run.outcome.is_failure());
        (has_passed || first_failure.is_some()).then_some(BaselineEntry {
            id: program.id,
            lang: program.lang,
            first_failure,
        })
    }
}

impl Baseline {
    /// Each program with a run that neither passed nor failed, with its index.
    pub fn iter_inconclusive(&self) -> impl Iterator<Item = (&u64, &InconclusiveRun)> {
        self.inconclusive.iter().flatten()
    }

    /// The run of the program at `index` that neither passed nor failed.
    pub fn get_inconclusive(&self, index: u64) -> Option<&InconclusiveRun> {
        self.inconclusive.as_ref()?.get(&index)
    }

    /// Whether the program at `index` passed in one run and failed in none.
    pub fn has_passed(&self, index: u64) -> bool {
        self.programs.get(&index).is_some_and(|entry| entry.first_failure.is_none())
    }

    /// Whether the program at `index` is known to have passed in every run.
    pub fn has_passed_every_run(&self, index: u64) -> bool {
        self.has_passed(index)
            && self.inconclusive.as_ref().is_some_and(|runs| !runs.contains_key(&index))
    }

    /// Runs the first `count` programs on the only toolchain of `context`, for at most `timeout`.
    /// With a `reference`, runs only the programs that passed or failed in that baseline.
    pub fn run_programs(
        campaign: &Campaign,
        context: RunContext,
        timeout: Duration,
        count: Option<u64>,
        reference: Option<&Baseline>,
    ) -> Result<Baseline> {
        let reference_end = reference
            .map(|baseline| baseline.programs.keys().last().map_or(0, |last_index| last_index + 1));
        let end_index = count.into_iter().chain(reference_end).fold(MAX_PROGRAMS, u64::min);
        let is_selected =
            |index| reference.is_none_or(|baseline| baseline.programs.contains_key(&index));
        let log_name = format!("compare-{:08x}", rand::random::<u32>());
        let pass = RunSpec::with_timeout(&log_name, end_index as usize, timeout);
        let toolchain = &context.toolchains[0];
        let mut missing_support = BTreeMap::new();
        let summary = campaign.run_programs(
            context,
            |cancellation| {
                Ok(ProgramStream::new(&campaign.manifest, end_index, is_selected, cancellation)?
                    .inspect(|indexed_case| {
                        if let Ok(IndexedCase { index, case, .. }) = indexed_case {
                            missing_support.extend(
                                describe_missing_support(toolchain, case)
                                    .map(|reason| (*index, reason)),
                            );
                        }
                    }))
            },
            pass,
        )?;
        if let Some((toolchain, reason)) = summary.stopped.first_key_value() {
            anyhow::bail!(EnvironmentError(format!("{toolchain} stopped working: {reason}")));
        }
        let (mut programs, mut inconclusive) = (BTreeMap::new(), BTreeMap::new());
        store::read_logs(&campaign.directory.join(log_name), |record| {
            let LogRecord::Chunk(chunk) = record else { return };
            for program in chunk.programs {
                let index = program.index;
                let run = InconclusiveRun::from_record(
                    &program,
                    toolchain,
                    missing_support.remove(&index),
                );
                inconclusive.extend(run.map(|run| (index, run)));
                programs.extend(BaselineEntry::from_record(program).map(|entry| (index, entry)));
            }
        })?;
        let capabilities = (Lang::VARIANTS.iter())
            .filter_map(|&lang| Some((lang, Capabilities::from_toolchain(toolchain, lang)?)))
            .collect();
        let toolchain = toolchain.name().to_owned();
        ensure!(
            reference.is_some() || !programs.is_empty(),
            IncompleteError(format!(
                "no program passed or failed on {toolchain}; increase --time or --count"
            ))
        );
        let manifest = campaign.manifest.clone();
        Ok(Baseline {
            toolchain,
            manifest,
            programs,
            inconclusive: Some(inconclusive),
            capabilities,
        })
    }
}
