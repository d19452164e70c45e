//! Builds and runs test cases, standalone or in batches.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;

use super::result::RunResult;
use super::traced::TracedCase;
use crate::emit;
use crate::model::TestCase;
use crate::toolchain::{Batch, BatchMember, Observation, Result, Source, Toolchain, Variant};

/// How the test cases of a batch are built and run.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchOptions {
    /// Whether run-time failures get a [`RunResult::divergence`].
    pub is_traced: bool,
    /// On a CPU device, the processor time after which a program counts as a hang.
    pub cpu_time: Option<Duration>,
}

/// Builds and runs test cases. Tests of triage implement it without a compiler.
pub trait Runner: Sync {
    /// Builds the standalone source of `case`, runs it until `is_done` returns true, and returns
    /// the last result. A build failure is the result of every run.
    fn run_standalone_until(
        &self,
        variant: &Variant,
        case: &TestCase,
        is_done: &mut dyn FnMut(&RunResult) -> bool,
    ) -> Result<RunResult>;

    /// Like [`Runner::run_standalone_until`], for results that are not reported, so an
    /// implementation may skip the health check after a failure. The default only calls that
    /// method.
    fn screen_standalone_until(
        &self,
        variant: &Variant,
        case: &TestCase,
        is_done: &mut dyn FnMut(&RunResult) -> bool,
    ) -> Result<RunResult> {
        self.run_standalone_until(variant, case, is_done)
    }

    /// Builds `runs` as one executable, and repeats each until `is_done` returns true for its index
    /// and result. Returns the last result of each. All must have the same language and
    /// [`Toolchain::get_build_key`]. A failure in a batch counts only once it reproduces
    /// standalone.
    fn run_batched_until(
        &self,
        runs: &[(&TestCase, &Variant)],
        options: BatchOptions,
        is_done: &mut dyn FnMut(usize, &RunResult) -> bool,
    ) -> Result<Vec<RunResult>>;

    /// Compiles the standalone source of `case` without linking it.
    fn compile_standalone(&self, variant: &Variant, case: &TestCase) -> Result<RunResult>;

    /// Builds the standalone source of `case`, and runs it once.
    fn run_standalone(&self, variant: &Variant, case: &TestCase) -> Result<RunResult> {
        self.run_standalone_until(variant, case, &mut |_| true)
    }

    /// Builds `runs` as one executable, and runs each once.
    fn run_batched(
        &self,
        runs: &[(&TestCase, &Variant)],
        options: BatchOptions,
    ) -> Result<Vec<RunResult>> {
        self.run_batched_until(runs, options, &mut |_, _| true)
    }
}

/// Describes `text`, the standalone source of `case`, for a toolchain.
pub fn create_source<'a>(case: &TestCase, text: &'a str) -> Source<'a> {
    let (lang, features) = (case.program.lang, case.analysis.features);
    Source { lang, text, features, offloads: case.launches_kernel(), prints_verdict: true }
}

impl Runner for Toolchain {
    /// Builds `case` standalone, runs it until `is_done` accepts a result, and returns that.
    fn run_standalone_until(
        &self,
        variant: &Variant,
        case: &TestCase,
        is_done: &mut dyn FnMut(&RunResult) -> bool,
    ) -> Result<RunResult> {
        let text = emit::emit_standalone(&case.program, &case.analysis);
        run_source_until(self, variant, case, &text, is_done)
    }

    /// Like `run_standalone_until`, but without a new canary build after each distinct failure.
    fn screen_standalone_until(
        &self,
        variant: &Variant,
        case: &TestCase,
        is_done: &mut dyn FnMut(&RunResult) -> bool,
    ) -> Result<RunResult> {
        let text = emit::emit_standalone(&case.program, &case.analysis);
        let executable = self.build(&create_source(case, &text), variant)?;
        repeat_until(case, || executable.run_candidate(), is_done)
    }

    /// Runs `runs` in a batch, each until `is_done` accepts its result. Returns each last result.
    fn run_batched_until(
        &self,
        runs: &[(&TestCase, &Variant)],
        options: BatchOptions,
        is_done: &mut dyn FnMut(usize, &RunResult) -> bool,
    ) -> Result<Vec<RunResult>> {
        let Some(lang) = runs.first().map(|(case, _)| case.program.lang) else {
            return Ok(Vec::new());
        };
        let emit_case = |case: &TestCase| match options.is_traced.then(|| TracedCase::new(case)) {
            Some(traced) => (traced.emit_fragment(), Some(traced)),
            None => (emit::emit_batch_fragment(&case.program, &case.analysis), None),
        };
        let cases = runs.iter().map(|(case, _)| *case).unique_by(|case| case.id());
        let emitted: HashMap<&str, _> = cases.map(|case| (case.id(), emit_case(case))).collect();
        let members = (runs.iter())
            .map(|(case, variant)| BatchMember {
                entry: &emitted[case.id()].0.entry_name,
                text: &emitted[case.id()].0.source,
                features: case.analysis.features,
                offloads: case.launches_kernel(),
                starts_in_threads: case.starts_in_threads(),
                variant,
            })
            .collect_vec();
        let batch = Batch {
            lang,
            prelude: emit::get_batch_prelude(lang),
            helper: emit::BATCH_INTERPRETER,
            members: &members,
            cpu_time: options.cpu_time,
            is_traced: options.is_traced,
        };
        let classify = |index: usize, observation: &Observation| {
            let case = runs[index].0;
            match &emitted[case.id()].1 {
                Some(traced) => {
                    traced.diagnose_observation(case, observation, self.observes_kernels())
                }
                None => RunResult::new(case, observation),
            }
        };
        let observations = self.run_batch_until(&batch, &mut |index, observation| {
            is_done(index, &classify(index, observation))
        })?;
        Ok(observations.iter().enumerate().map(|(index, last)| classify(index, last)).collect())
    }

    /// Compiles the standalone source of `case` in `variant`, without linking or running it.
    fn compile_standalone(&self, variant: &Variant, case: &TestCase) -> Result<RunResult> {
        let text = emit::emit_standalone(&case.program, &case.analysis);
        Ok(RunResult::new(case, &self.compile_only(&create_source(case, &text), variant)?))
    }
}

/// Like [`Runner::run_standalone_until`], for `text`, a source of `case` that was emitted earlier.
pub fn run_source_until(
    toolchain: &Toolchain,
    variant: &Variant,
    case: &TestCase,
    text: &str,
    is_done: &mut dyn FnMut(&RunResult) -> bool,
) -> Result<RunResult> {
    let executable = toolchain.build(&create_source(case, text), variant)?;
    repeat_until(case, || executable.run(), is_done)
}

/// Calls `run_once` until `is_done` accepts its result for `case`, and returns that result.
fn repeat_until(
    case: &TestCase,
    run_once: impl Fn() -> Result<Observation>,
    is_done: &mut dyn FnMut(&RunResult) -> bool,
) -> Result<RunResult> {
    loop {
        let result = RunResult::new(case, &run_once()?);
        if is_done(&result) {
            return Ok(result);
        }
    }
}
