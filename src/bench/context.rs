//! The inputs that all benchmarks share, and the type of their results.

use std::slice;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use strum::VariantArray;

use crate::campaign::{Campaign, RunContext, Settings};
use crate::store::Workspace;
use crate::toolchain::Toolchain;

/// One group of measurements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, VariantArray)]
pub enum BenchmarkKind {
    /// The built-in defects that are found and minimized from an empty workspace, by minute
    Recall,
    /// Programs per second, batched and one by one
    Throughput,
    /// The programs that pass in a batch and fail standalone
    Agreement,
    /// A default campaign's programs per second, and mapsmith's share of its CPU time
    Campaign,
    /// The time that `minimize` takes
    Minimize,
    /// `minimize` against C-Vise, which must be installed; only on request
    Cvise,
    /// Peak memory of a short and a long campaign, with a stub compiler
    Memory,
    /// The time to start in a workspace with many stored programs
    Workspace,
}

/// The sizes of the benchmarks.
#[derive(Clone, Copy, Debug)]
pub struct BenchmarkOptions {
    /// The programs for each compiler's throughput and agreement.
    pub program_count: u64,
    /// The maximum number of those programs that are also built and run one by one.
    pub max_unbatched_count: usize,
    /// The length of each toolchain's campaign.
    pub campaign_time: Duration,
    /// The time for fuzzing and minimizing on each toolchain, for recall.
    pub recall_time: Duration,
    /// How many failures to minimize on each toolchain.
    pub failure_count: usize,
    /// The timeout of C-Vise for one failure.
    pub cvise_timeout: Duration,
    /// The programs of the long campaign; the short one has a hundredth.
    pub long_campaign_count: u64,
    /// The programs stored in the large workspace.
    pub stored_count: u64,
}

/// One result of a benchmark.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// What was measured.
    pub measure: String,
    /// The measured value.
    pub value: f64,
    /// The unit of `value`.
    pub unit: &'static str,
    /// The target value, or an empty string if there is none.
    pub target: &'static str,
    /// The raw numbers from which `value` is computed.
    pub detail: String,
}

/// Runs benchmarks in a temporary workspace.
pub struct BenchmarkRunner<'a> {
    /// The toolchains and the temporary workspace.
    pub context: RunContext<'a>,
    /// The settings of the generator.
    pub settings: Settings,
    /// The sizes of the benchmarks.
    pub options: BenchmarkOptions,
}

impl BenchmarkRunner<'_> {
    /// Calls `callback` with a new campaign on only `toolchain`, in a temporary workspace.
    pub(super) fn run_with_campaign<T>(
        &self,
        toolchain: &Toolchain,
        callback: impl FnOnce(&Campaign, RunContext) -> Result<T>,
    ) -> Result<T> {
        let directory = tempfile::tempdir_in(self.context.workspace.root())?;
        let workspace = Workspace::open(directory.path())?;
        let context = RunContext {
            workspace: &workspace,
            toolchains: slice::from_ref(toolchain),
            ..self.context
        };
        callback(&Campaign::open_or_create(self.settings.clone(), &context)?, context)
    }
}
