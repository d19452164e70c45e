//! Benchmarks of mapsmith on this machine, against unbatched builds and C-Vise.

mod context;
mod process;
mod recall;
mod reduction;
mod scale;
mod throughput;

use anyhow::Result;

use crate::sys::{cancel, console};
pub use context::{BenchmarkKind, BenchmarkOptions, BenchmarkRunner, Measurement};

impl BenchmarkRunner<'_> {
    /// Runs the benchmarks of `kinds` in order. After a signal, returns the measurements that
    /// finished.
    pub fn run_benchmarks(&self, kinds: &[BenchmarkKind]) -> Result<Vec<Measurement>> {
        let mut measurements = Vec::new();
        for kind in kinds {
            console::print_info(format_args!("Measuring: {kind:?}."));
            let result = match kind {
                BenchmarkKind::Agreement if kinds.contains(&BenchmarkKind::Throughput) => continue,
                BenchmarkKind::Throughput | BenchmarkKind::Agreement => {
                    self.measure_compilers(kinds)
                }
                BenchmarkKind::Recall => self.measure_recall(),
                BenchmarkKind::Campaign => self.measure_campaigns(),
                BenchmarkKind::Minimize => self.measure_minimize_time(),
                BenchmarkKind::Cvise => self.compare_with_cvise(),
                BenchmarkKind::Memory => self.measure_peak_memory(),
                BenchmarkKind::Workspace => self.measure_large_workspace(),
            };
            if cancel::is_signalled() {
                break;
            }
            measurements.extend(result?);
        }
        Ok(measurements)
    }
}
