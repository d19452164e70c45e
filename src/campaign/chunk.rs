//! A chunk: programs scheduled together, with one execution per toolchain and variant.

use std::cmp::Reverse;
use std::time::Instant;

use itertools::Itertools;

use super::log_record::{ExecutionRecord, FailureRecord, ProgramRecord, VerificationStatus};
use super::program_stream::IndexedCase;
use super::schedule::ProgramKind;
use super::stats::{BucketKey, has_verdict};
use super::sweep::SweepStatus;
use crate::exec::diagnosis::find_divergences;
use crate::exec::result::RunResult;
use crate::exec::run::{BatchOptions, Runner};
use crate::finding::FindingIndex;
use crate::ir::Lang;
use crate::model::TestCase;
use crate::toolchain;
use crate::toolchain::{Outcome, Toolchain, Variant};

/// The programs below this index, and those whose index is a power of two, are also built with
/// each flag set that breaks the canary. Nearly all fail there, so a few are enough for a finding.
const DEFECTIVE_FLAGS_SAMPLE: u64 = 16;

pub(crate) struct Chunk<'a> {
    pub started: Instant,
    pub programs: &'a [IndexedCase],
    /// The executions, ordered by program.
    pub executions: Vec<Execution<'a>>,
}

pub(crate) struct Execution<'a> {
    pub indexed_case: &'a IndexedCase,
    pub toolchain: &'a Toolchain,
    pub variant: Variant,
    pub state: ExecutionState,
}

pub(crate) enum ExecutionState {
    /// It has yet to run, or its run was cut short.
    Pending,
    /// A known finding predicts that it fails.
    Skipped,
    Done {
        result: Box<RunResult>,
        record: Box<ExecutionRecord>,
    },
}

impl<'a> Chunk<'a> {
    /// Plans an execution for each program, toolchain and variant, and runs none. Each is pending,
    /// skipped (`finding_index` predicts a failure) or unsupported (a feature is missing).
    pub fn new(
        programs: &'a [IndexedCase],
        toolchains: &[&'a Toolchain],
        seed: u64,
        finding_index: &FindingIndex,
    ) -> Chunk<'a> {
        let mut executions = Vec::new();
        for (indexed_case, &toolchain) in programs.iter().cartesian_product(toolchains) {
            let TestCase { program, analysis, .. } = &indexed_case.case;
            let execution = |variant| Execution {
                indexed_case,
                toolchain,
                variant,
                state: ExecutionState::Pending,
            };
            if toolchain.supports(program.lang, analysis.features) {
                let mut variants =
                    indexed_case.kind.list_variants(toolchain, program, indexed_case.index, seed);
                if indexed_case.index < DEFECTIVE_FLAGS_SAMPLE
                    || indexed_case.index.is_power_of_two()
                {
                    variants.extend(toolchain.list_defective_variants(program.lang));
                }
                for variant in variants {
                    let mut execution = execution(variant);
                    if !indexed_case.ignores_known_findings
                        && finding_index.predicts_failure(
                            &indexed_case.case,
                            toolchain,
                            &execution.variant,
                        )
                    {
                        execution.state = ExecutionState::Skipped;
                    }
                    executions.push(execution);
                }
            } else if toolchain.get_compiler(program.lang).is_some() {
                let mut execution = execution(toolchain.get_default_variant());
                let outcome = Outcome::Unsupported;
                execution.set_result(RunResult::from_outcome(outcome), finding_index);
                executions.push(execution);
            }
        }
        Chunk { started: Instant::now(), programs, executions }
    }

    /// The pending executions, as indices, in batches that can share a build, the largest first so
    /// that the workers end together. `batch_size` counts programs.
    pub fn partition_into_batches(
        &self,
        batch_size: impl Fn(&Toolchain, Lang, ProgramKind) -> usize,
    ) -> Vec<Vec<usize>> {
        let key = |&position: &usize| {
            let Execution { indexed_case, toolchain, variant, .. } = &self.executions[position];
            (
                indexed_case.case.program.lang,
                indexed_case.kind.is_small(),
                toolchain.name(),
                toolchain.get_build_key(variant),
            )
        };
        let program = |&position: &usize| self.executions[position].indexed_case.index;
        let pending = self
            .executions
            .iter()
            .positions(|execution| matches!(execution.state, ExecutionState::Pending));
        let pending = pending.sorted_by_key(key).collect_vec();
        let groups = pending.chunk_by(|left, right| key(left) == key(right));
        let batches = groups.flat_map(|group| {
            let first = &self.executions[group[0]];
            let limit = match first.breaks_canary() {
                true => 1,
                false => {
                    batch_size(first.toolchain, first.case().program.lang, first.indexed_case.kind)
                        .max(1)
                }
            };
            let programs = group.chunk_by(|left, right| program(left) == program(right));
            let programs = programs.collect_vec();
            let balanced_size = programs.len().div_ceil(programs.len().div_ceil(limit));
            programs.chunks(balanced_size).map(<[_]>::concat).collect_vec()
        });
        batches.sorted_by_key(|batch| Reverse(batch.len())).collect()
    }

    /// Builds and runs `batch`, an element of [`Chunk::partition_into_batches`].
    pub fn run_batch(&self, batch: &[usize]) -> toolchain::Result<Vec<RunResult>> {
        let executions = batch
            .iter()
            .map(|&index| (self.executions[index].case(), &self.executions[index].variant));
        self.executions[batch[0]]
            .toolchain
            .run_batched(&executions.collect_vec(), BatchOptions::default())
    }

    /// Adds a divergence to the run-time failures among `results`, those of `batch`, by running
    /// them again in a traced batch. If that batch is cancelled or breaks, they stay undiagnosed.
    pub fn diagnose_failures(&self, batch: &[usize], results: &mut [RunResult]) {
        let (runs, failures): (Vec<_>, Vec<_>) =
            (batch.iter().map(|&index| &self.executions[index]).zip(results))
                .filter(|(execution, result)| {
                    result.outcome.fails_at_run_time() && !execution.breaks_canary()
                })
                .map(|(execution, result)| ((execution.case(), &execution.variant), result))
                .unzip();
        let divergences =
            find_divergences(self.executions[batch[0]].toolchain, &runs).unwrap_or_default();
        for (failure, divergence) in failures.into_iter().zip(divergences) {
            failure.divergence = divergence;
        }
    }

    /// The executions of one program.
    pub fn get_program_executions(&self, indexed_case: &IndexedCase) -> &[Execution<'a>] {
        let start = self
            .executions
            .partition_point(|execution| execution.indexed_case.index < indexed_case.index);
        let end = self
            .executions
            .partition_point(|execution| execution.indexed_case.index <= indexed_case.index);
        &self.executions[start..end]
    }

    /// Returns the log record of one program, or `None` if it must run again: an execution is
    /// pending, and either none ran or `require_complete` is set.
    pub fn build_program_record(
        &self,
        indexed_case: &IndexedCase,
        require_complete: bool,
    ) -> Option<ProgramRecord> {
        let executions = self.get_program_executions(indexed_case);
        let records = executions.iter().filter_map(Execution::record).cloned().collect_vec();
        let has_run = records.iter().any(|execution| execution.outcome != Outcome::Unsupported);
        let pending =
            executions.iter().any(|execution| matches!(execution.state, ExecutionState::Pending));
        let skipped_count = (executions.iter())
            .filter(|execution| matches!(execution.state, ExecutionState::Skipped))
            .count();
        let is_conclusive = (records.iter())
            .all(|record| has_verdict(record.outcome) || record.outcome == Outcome::Unsupported);
        let sweep_status = match skipped_count {
            0 if has_run && is_conclusive && !pending => SweepStatus::Covered,
            0 => SweepStatus::Inconclusive,
            _ => SweepStatus::Skipped,
        };
        (!pending || (has_run && !require_complete)).then(|| ProgramRecord {
            index: indexed_case.index,
            id: indexed_case.case.id().to_owned(),
            lang: indexed_case.case.program.lang,
            executions: records,
            skipped: skipped_count as u64,
            sweep: (indexed_case.kind == ProgramKind::Sweep).then_some(sweep_status),
        })
    }
}

impl<'a> Execution<'a> {
    pub fn case(&self) -> &'a TestCase {
        &self.indexed_case.case
    }

    /// Whether its flags break the canary, so that it cannot be part of a batch.
    pub fn breaks_canary(&self) -> bool {
        self.toolchain.breaks_canary(self.case().program.lang, &self.variant)
    }

    /// Builds the program standalone, and runs it once.
    pub fn run_standalone(&self) -> toolchain::Result<RunResult> {
        self.toolchain.run_standalone(&self.variant, self.case())
    }

    /// The run result, or `None` unless the execution is done.
    pub fn result(&self) -> Option<&RunResult> {
        match &self.state {
            ExecutionState::Done { result, .. } => Some(result),
            _ => None,
        }
    }

    /// The log record, or `None` unless the execution is done.
    pub fn record(&self) -> Option<&ExecutionRecord> {
        match &self.state {
            ExecutionState::Done { record, .. } => Some(record),
            _ => None,
        }
    }

    /// Returns the key of its failure bucket, or `None` if it is not done or did not fail.
    pub fn get_bucket_key(&self) -> Option<BucketKey> {
        BucketKey::from_record(self.case().program.lang, self.record()?)
    }

    /// Stores `result`, and matches it with the `finding_index` findings if it is a failure.
    pub fn set_result(&mut self, result: RunResult, finding_index: &FindingIndex) {
        let failure = result.signature().map(|signature| FailureRecord {
            signature: signature.clone(),
            divergence: result.divergence.clone(),
            known: finding_index.match_failure(self.case(), self.toolchain, &self.variant, &result),
            verification_status: VerificationStatus::Screened,
        });
        let record = ExecutionRecord {
            toolchain: self.toolchain.name().to_owned(),
            variant: self.variant.clone(),
            outcome: result.outcome,
            failure,
        };
        self.state = ExecutionState::Done { result: Box::new(result), record: Box::new(record) };
    }

    /// Stores the `outcome` and verification status of a failed execution's standalone run. Does
    /// nothing unless the execution is done.
    pub fn set_verification_status(&mut self, outcome: Outcome, standing: VerificationStatus) {
        if let ExecutionState::Done { record, .. } = &mut self.state {
            record.outcome = outcome;
            record.failure.iter_mut().for_each(|failure| failure.verification_status = standing);
        }
    }
}
