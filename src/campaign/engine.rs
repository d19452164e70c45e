//! The fuzzing loop. Several chunks of programs run concurrently, so that the workers build one
//! chunk's batches while another's are run, verified and logged.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use super::chunk::{Chunk, Execution, ExecutionState};
use super::chunk_sizer::{ChunkSizer, MIN_SMALL_CHUNK_SIZE};
use super::log_record::VerificationStatus;
use super::program_stream::IndexedCase;
use super::recorder::Recorder;
use super::stats::BucketKey;
use super::verification_budget::VerificationBudget;
use crate::exec::cross_check::{check_host_run, check_other_families};
use crate::exec::failure::Failure;
use crate::exec::repeat::run_until_failure;
use crate::exec::result::RunResult;
use crate::finding::FindingIndex;
use crate::store::Workspace;
use crate::sys::cancel::CancellationToken;
use crate::sys::worker_pool::{WorkerPool, count_available_cpus};
use crate::sys::{cancel, console};
use crate::toolchain::{self, Toolchain};

/// How many programs are generated ahead of the workers.
const PROGRAM_QUEUE_CAPACITY: usize = 32;

/// How to run programs. Nothing here changes which programs there are.
#[derive(Clone, Copy, Debug)]
pub struct ExecutionOptions {
    /// The number of workers.
    pub jobs: usize,
    /// The most programs in one build; by default the toolchain's choice. 1 turns batching off.
    pub batch: Option<usize>,
    /// Run every failure of a batch standalone, not only a few of each bucket.
    pub verify_all: bool,
}

impl Default for ExecutionOptions {
    fn default() -> ExecutionOptions {
        ExecutionOptions { jobs: count_available_cpus(), batch: None, verify_all: false }
    }
}

/// The workspace, toolchains and options with which programs are tested.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    /// The workspace that stores the results.
    pub workspace: &'a Workspace,
    /// The toolchains under test.
    pub toolchains: &'a [Toolchain],
    /// The findings that explain and predict failures.
    pub finding_index: &'a FindingIndex,
    /// The parallelism, batching and verification options.
    pub options: ExecutionOptions,
    /// Stops the work. `toolchains` use the same token.
    pub cancellation: CancellationToken,
}

impl<'a> RunContext<'a> {
    /// A context with no deadline.
    pub fn new(
        workspace: &'a Workspace,
        toolchains: &'a [Toolchain],
        finding_index: &'a FindingIndex,
        options: ExecutionOptions,
    ) -> RunContext<'a> {
        RunContext {
            workspace,
            toolchains,
            finding_index,
            options,
            cancellation: CancellationToken::default(),
        }
    }

    /// Calls `operation` with a context that is cancelled after `timeout` at the latest.
    pub fn run_with_timeout<T>(
        self,
        timeout: impl Into<Option<Duration>>,
        operation: impl FnOnce(RunContext) -> T,
    ) -> T {
        let cancellation = self.cancellation.with_timeout(timeout);
        let toolchains = toolchain::bind_cancellation(self.toolchains, cancellation);
        operation(RunContext { toolchains: &toolchains, cancellation, ..self })
    }
}

struct Engine<'a> {
    context: RunContext<'a>,
    seed: u64,
    workers: WorkerPool,
    recorder: &'a Mutex<Recorder>,
    chunk_sizer: Mutex<ChunkSizer>,
    budget: Mutex<VerificationBudget>,
    stopped: Mutex<BTreeMap<String, String>>,
    /// The generated programs. `None` once a worker loop has ended, which stops the others.
    queue: Mutex<Option<Receiver<Result<IndexedCase>>>>,
}

/// An execution's index, its standalone result, and the reason to suspect a false positive.
type VerificationResult = (usize, RunResult, Option<String>);

/// Tests `programs` until the iterator ends or `context` is cancelled. Returns the error of each
/// toolchain that stopped working, by name.
pub(crate) fn run_programs(
    context: RunContext,
    seed: u64,
    programs: impl Iterator<Item = Result<IndexedCase>> + Send,
    recorder: &Mutex<Recorder>,
) -> Result<BTreeMap<String, String>> {
    let jobs = context.options.jobs;
    let concurrent_chunks = 2 + jobs / 4;
    let workers_per_chunk = jobs as f64 / concurrent_chunks as f64;
    let (sender, receiver) = mpsc::sync_channel(PROGRAM_QUEUE_CAPACITY);
    let engine = Engine {
        context,
        seed,
        workers: WorkerPool::new(jobs),
        recorder,
        chunk_sizer: Mutex::new(ChunkSizer::new(
            Instant::now(),
            context.cancellation.deadline(),
            workers_per_chunk,
        )),
        budget: Mutex::default(),
        stopped: Mutex::default(),
        queue: Mutex::new(Some(receiver)),
    };
    let generator_pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).build()?;
    thread::scope(|scope| {
        scope.spawn(move || {
            generator_pool
                .install(|| programs.into_iter().try_for_each(|next| sender.send(next).ok()))
        });
        let loop_threads =
            (0..concurrent_chunks).map(|_| scope.spawn(|| engine.run_worker_loop())).collect_vec();
        let results = loop_threads.into_iter().map(|handle| handle.join()).collect_vec();
        engine.queue.lock().take();
        results.into_iter().try_for_each(|result| {
            result.unwrap_or_else(|payload| std::panic::resume_unwind(payload))
        })
    })?;
    Ok(std::mem::take(&mut engine.stopped.lock()))
}

impl<'a> Engine<'a> {
    /// Runs chunks until none can run or an error occurs, then drops the shared program queue.
    fn run_worker_loop(&self) -> Result<()> {
        loop {
            let has_run = self.take_next_programs().and_then(|programs| self.run_chunk(&programs));
            if !matches!(has_run, Ok(true)) {
                self.queue.lock().take();
                return has_run.map(drop);
            }
        }
    }

    /// Dequeues the next chunk's programs (none if cancelled); more of them if any is small.
    fn take_next_programs(&self) -> Result<Vec<IndexedCase>> {
        let queue = self.queue.lock();
        let size = if self.context.cancellation.is_cancelled() {
            0
        } else {
            self.chunk_sizer.lock().compute_chunk_size(Instant::now())
        };
        let mut programs: Vec<IndexedCase> = queue.iter().flatten().take(size).try_collect()?;
        if programs.iter().any(|indexed_case| indexed_case.kind.is_small()) {
            for indexed_case in
                queue.iter().flatten().take(MIN_SMALL_CHUNK_SIZE.saturating_sub(size))
            {
                programs.push(indexed_case?);
            }
        }
        Ok(programs)
    }

    /// Runs, verifies and records `programs`. Returns false if it is empty or no toolchain works.
    fn run_chunk(&self, programs: &[IndexedCase]) -> Result<bool> {
        let is_healthy =
            |toolchain: &&Toolchain| !self.stopped.lock().contains_key(toolchain.name());
        let toolchains = self.context.toolchains.iter().filter(is_healthy).collect_vec();
        if programs.is_empty() || toolchains.is_empty() {
            return Ok(false);
        }
        let mut chunk = Chunk::new(programs, &toolchains, self.seed, self.context.finding_index);
        let worker_time = self.run_batches(&mut chunk);
        self.budget.lock().batch_time += worker_time;
        let (claimed_buckets, searches) = self.select_for_verification(&chunk);
        let is_new = |key| !self.recorder.lock().stats().buckets.contains_key(key);
        let has_new_buckets = claimed_buckets.iter().any(is_new);
        self.chunk_sizer.lock().record_chunk_time(programs.len(), worker_time, has_new_buckets);
        self.verify_failures(&mut chunk, &searches)?;
        self.recorder.lock().record_chunk(&chunk)?;
        self.budget.lock().claimed.retain(|key| !claimed_buckets.contains(key));
        Ok(true)
    }

    /// Whether batching is enabled, which it is unless `--batch` is 1.
    fn is_batched(&self) -> bool {
        self.context.options.batch != Some(1)
    }

    /// Whether `execution` runs in a batch: batching is on and its flags do not break the canary.
    fn is_in_batch(&self, execution: &Execution) -> bool {
        self.is_batched() && !execution.breaks_canary()
    }

    /// Partitions the executions of `chunk` into batches, runs them on the worker pool and stores
    /// the results in `chunk`. Returns the worker time used.
    fn run_batches(&self, chunk: &mut Chunk) -> Duration {
        let batches = chunk.partition_into_batches(|toolchain, lang, kind| {
            let compute_batch_size = || {
                self.chunk_sizer.lock().compute_batch_size(toolchain, lang, kind, Instant::now())
            };
            self.context.options.batch.unwrap_or_else(compute_batch_size)
        });
        let (results, worker_time) = self.workers.run_tasks(chunk.started, &batches, |batch| {
            let first = &chunk.executions[batch[0]];
            let started = Instant::now();
            let mut results =
                self.run_if_healthy(first.toolchain, || match self.is_in_batch(first) {
                    true => chunk.run_batch(batch),
                    false => batch
                        .iter()
                        .map(|&index| chunk.executions[index].run_standalone())
                        .collect(),
                });
            results.iter_mut().for_each(|results| chunk.diagnose_failures(batch, results));
            let lang = first.case().program.lang;
            if let Some(results) = results.as_ref().filter(|_| !first.breaks_canary()) {
                let elapsed = started.elapsed();
                self.chunk_sizer.lock().record_batch(
                    first.toolchain,
                    lang,
                    first.indexed_case.kind,
                    &results.iter().map(|result| result.outcome).collect_vec(),
                    elapsed,
                );
            }
            results
        });
        for (batch, results) in batches.iter().zip(results) {
            for (&index, result) in batch.iter().zip(results.into_iter().flatten()) {
                chunk.executions[index].set_result(result, self.context.finding_index);
            }
        }
        worker_time
    }

    /// Returns the claimed buckets, and lists of execution indices. Each list is rerun standalone
    /// up to its first failure.
    fn select_for_verification(&self, chunk: &Chunk) -> (Vec<BucketKey>, Vec<Vec<usize>>) {
        if self.context.options.verify_all || !self.is_batched() {
            let failed =
                chunk.executions.iter().positions(|execution| execution.get_bucket_key().is_some());
            return (Vec::new(), failed.map(|index| vec![index]).collect());
        }
        self.budget
            .lock()
            .select_for_verification(chunk, self.recorder.lock().stats())
            .into_iter()
            .unzip()
    }

    /// Runs `find_standalone_failure` in parallel on each list of execution indices in `searches`,
    /// charges the time to the verification budget and records the results.
    fn verify_failures(&self, chunk: &mut Chunk, searches: &[Vec<usize>]) -> Result<()> {
        let (results, worker_time) = self.workers.run_tasks(chunk.started, searches, |indices| {
            self.find_standalone_failure(chunk, indices)
        });
        {
            let mut budget = self.budget.lock();
            budget.verification_time += worker_time;
            budget.searches += searches.len() as u32;
        }
        for (indices, results) in searches.iter().zip(results) {
            if results.is_empty() && cancel::is_signalled() {
                // Left out of the log, the program runs again on `--resume`.
                chunk.executions[indices[0]].state = ExecutionState::Pending;
            }
            results.into_iter().try_for_each(|result| self.record_verification(chunk, result))?;
        }
        Ok(())
    }

    /// Runs the executions at `indices` standalone, in order, until one fails. Returns the result
    /// of each that ran, with the reason to suspect the program itself, if any.
    fn find_standalone_failure(&self, chunk: &Chunk, indices: &[usize]) -> Vec<VerificationResult> {
        let results = indices.iter().map_while(|&index| {
            let execution = &chunk.executions[index];
            self.run_if_healthy(execution.toolchain, || {
                let Execution { toolchain, variant, indexed_case, .. } = execution;
                let mut result = match execution.result().filter(|_| !self.is_batched()) {
                    Some(standalone) => standalone.clone(),
                    None => run_until_failure(*toolchain, variant, execution.case())?,
                };
                let batched = execution.result().filter(|_| result.outcome.fails_at_run_time());
                result.divergence = batched.and_then(|batched| batched.divergence.clone());
                let all_results = (chunk.get_program_executions(indexed_case).iter())
                    .filter_map(|other| Some((other.toolchain.family(), other.result()?)));
                let suspicion = match check_other_families(&result, &all_results.collect_vec()) {
                    None => check_host_run(*toolchain, execution.case(), result.outcome)?,
                    suspicion => suspicion,
                };
                Ok((index, result, suspicion))
            })
        });
        results.take_while_inclusive(|(_, result, _)| !result.outcome.is_failure()).collect()
    }

    /// Marks the execution at `index` as verified or suspect and saves its failure in the
    /// workspace, or marks it as batch-only if the standalone `result` is not a failure.
    fn record_verification(
        &self,
        chunk: &mut Chunk,
        (index, result, suspect): VerificationResult,
    ) -> Result<()> {
        let execution = &mut chunk.executions[index];
        let outcome = result.outcome;
        let Some(failure) =
            Failure::new(execution.case(), execution.toolchain.name(), &execution.variant, &result)
        else {
            execution.set_verification_status(outcome, VerificationStatus::BatchOnly);
            return Ok(());
        };
        execution.set_result(result, self.context.finding_index);
        execution.set_verification_status(
            outcome,
            if suspect.is_some() {
                VerificationStatus::Suspect
            } else {
                VerificationStatus::Verified
            },
        );
        let Some(key) = execution.get_bucket_key() else { return Ok(()) };
        Failure { known: key.known, suspect, ..failure }.save(self.context.workspace)
    }

    /// Calls `operation` unless the run is cancelled or `toolchain` is stopped. An error other than
    /// an interrupt stops `toolchain`.
    fn run_if_healthy<T>(
        &self,
        toolchain: &Toolchain,
        operation: impl FnOnce() -> toolchain::Result<T>,
    ) -> Option<T> {
        let name = toolchain.name();
        if self.context.cancellation.is_cancelled() || self.stopped.lock().contains_key(name) {
            return None;
        }
        match operation() {
            Ok(result) => return Some(result),
            Err(toolchain::Error::Interrupted) => {}
            Err(error) => {
                if self.stopped.lock().insert(name.to_owned(), error.to_string()).is_none() {
                    console::print_warning(format_args!("stopping {name}: {error}"));
                }
            }
        }
        None
    }
}
