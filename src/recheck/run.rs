//! Runs the reproducer of a finding on another toolchain or variant.

use std::collections::HashMap;

use itertools::Itertools;
use rayon::prelude::*;

use crate::exec::repeat::stop_at_failure;
use crate::exec::result::RunResult;
use crate::exec::run::{BatchOptions, Runner, run_source_until};
use crate::finding::{DefectStatus, Finding, VariantResult};
use crate::model::TestCase;
use crate::sys::console;
use crate::sys::worker_pool::count_available_cpus;
use crate::toolchain::{Result, Toolchain, Variant};

/// How many runs of a race must pass before a toolchain counts as unaffected.
const MIN_RACE_RUN_COUNT: u32 = 50;

/// The name that identifies one recheck from run to run.
pub(crate) fn format_test_name(finding_id: &str, toolchain: &str, mode: &str) -> String {
    format!("{finding_id} on {toolchain} ({mode})")
}

/// A planned run of a finding's reproducer on one toolchain with one variant.
#[derive(Clone)]
pub(crate) struct ReproducerRun<'a> {
    pub finding: &'a Finding,
    pub case: &'a TestCase,
    pub toolchain: &'a Toolchain,
    pub variant: Variant,
}

impl<'a> ReproducerRun<'a> {
    /// Returns one run for each memory mode of `toolchain`, with the finding's original flags and
    /// dialect where `toolchain` supports them.
    pub fn list_for_each_mode(
        finding: &'a Finding,
        case: &'a TestCase,
        toolchain: &'a Toolchain,
    ) -> Vec<Self> {
        let origin = &finding.origin;
        let flag_sets = toolchain.get_flag_sets(case.program.lang);
        let supported_flags = flag_sets.iter().flat_map(|flags| flags.split_whitespace());
        let accepts_flags = toolchain.family() == origin.family
            || origin
                .variant
                .flags
                .split_whitespace()
                .all(|flag| supported_flags.clone().contains(&flag));
        let base_variant = Variant {
            flags: if accepts_flags {
                origin.variant.flags.clone()
            } else {
                toolchain.get_default_variant().flags
            },
            cxx: origin.variant.cxx && toolchain.has_cxx(),
            ..origin.variant.clone()
        };
        let variant = |mode: &str| Variant { mode: mode.to_owned(), ..base_variant.clone() };
        let run = |mode| ReproducerRun { finding, case, toolchain, variant: variant(mode) };
        toolchain.list_modes().into_iter().map(run).collect()
    }

    /// Whether the toolchain has the language and the features of the reproducer.
    pub fn is_supported(&self) -> bool {
        self.toolchain.supports(self.case.program.lang, self.case.analysis.features)
    }

    /// Returns `<finding id> on <toolchain> (<memory mode>)`, which identifies this recheck.
    pub fn get_test_name(&self) -> String {
        format_test_name(&self.finding.id, self.toolchain.name(), &self.variant.mode)
    }

    /// Returns the variants table entry of this run, with no outcome.
    pub fn create_empty_result(&self) -> VariantResult {
        VariantResult::new(self.toolchain, self.case.program.lang, &self.variant)
    }

    /// Converts `observed` into an entry of the finding's variants table. A pass of a race with
    /// fewer than two CPUs has the status `Unknown`.
    fn classify_result(&self, observed: &RunResult) -> VariantResult {
        let empty = self.create_empty_result();
        let is_same_failure = self.finding.is_reproduced_by(&empty, observed);
        let mut result = empty.with_outcome(observed.outcome, is_same_failure, &observed.message);
        if result.status == DefectStatus::Correct
            && self.finding.is_race()
            && count_available_cpus() < 2
        {
            result.status = DefectStatus::Unknown;
            result.message = "it passed, but a race needs two CPUs to reproduce".into();
        }
        result
    }

    /// Builds `text` standalone, and runs it until it fails or has passed often enough. Returns an
    /// empty result if the toolchain has no compiler for its language.
    pub fn run_source(&self, text: &str) -> Result<VariantResult> {
        if self.toolchain.get_compiler(self.case.program.lang).is_none() {
            return Ok(self.create_empty_result());
        }
        // A race that is frequent on one compiler may be rare on another.
        let min_run_count = if self.finding.is_race() { MIN_RACE_RUN_COUNT } else { 1 };
        let run_count = self.finding.confirmation.compute_required_passes().max(min_run_count);
        let mut is_done = stop_at_failure(run_count);
        Ok(self.classify_result(&run_source_until(
            self.toolchain,
            &self.variant,
            self.case,
            text,
            &mut is_done,
        )?))
    }

    /// Runs the finding's stored source standalone, if the toolchain has a compiler for its
    /// language.
    pub fn run_reproducer(&self) -> Result<VariantResult> {
        self.run_source(&self.finding.source)
    }

    /// Whether the batch result `batch_result` needs no standalone confirmation, because it is not a
    /// change.
    fn can_skip_standalone_run(&self, batch_result: &VariantResult) -> bool {
        let baseline = self.finding.find_baseline(batch_result);
        match batch_result.status {
            DefectStatus::Correct => {
                self.finding.confirmation.compute_required_passes() == 1
                    && baseline.map_or(!self.case.program.has_steps_in_main, |old| {
                        old.status == DefectStatus::Correct
                    })
            }
            verdict => baseline.is_some_and(|old| {
                (old.status, &old.toolchain, &old.version)
                    == (verdict, &batch_result.toolchain, &batch_result.version)
            }),
        }
    }
}

/// Returns the result of each of `runs`, in order. Screens them in batches, and runs standalone
/// those whose result changed.
pub(crate) fn run_reproducers(runs: &[ReproducerRun]) -> Vec<Result<VariantResult>> {
    let runnable = runs.iter().positions(ReproducerRun::is_supported);
    let groups = runnable.into_group_map_by(|&index| {
        let ReproducerRun { toolchain, case, variant, .. } = &runs[index];
        (toolchain.name(), case.program.lang, variant)
    });
    let run_batch = |indices: Vec<usize>| {
        let ReproducerRun { toolchain, variant, .. } = &runs[indices[0]];
        let cases = indices.iter().map(|&index| (runs[index].case, variant)).collect_vec();
        // An error of the batch recurs in the standalone runs below, which report it.
        let observed = toolchain.run_batched(&cases, BatchOptions::default()).unwrap_or_default();
        indices.into_iter().zip(observed).collect_vec()
    };
    let batches = groups.into_values().filter(|indices| indices.len() > 1).collect_vec();
    let batch_results: HashMap<usize, RunResult> =
        batches.into_par_iter().flat_map(run_batch).collect();
    let progress_bar = console::create_progress_bar(runs.len() as u64);
    let finish_run = |(index, run): (usize, &ReproducerRun)| {
        let result = batch_results.get(&index).map(|observed| run.classify_result(observed));
        let result = result
            .filter(|result| run.can_skip_standalone_run(result))
            .map_or_else(|| run.run_reproducer(), Ok);
        progress_bar.inc(1);
        result
    };
    let results = runs.par_iter().with_max_len(1).enumerate().map(finish_run).collect();
    progress_bar.finish_and_clear();
    results
}
