//! Programs per second: batched against one by one, and in a whole campaign.

use std::slice;
use std::time::Instant;

use anyhow::Result;
use itertools::{Itertools, iproduct};

use super::context::{BenchmarkKind, BenchmarkRunner, Measurement};
use crate::campaign::chunk::Chunk;
use crate::campaign::program_stream::{IndexedCase, ProgramStream};
use crate::campaign::schedule::ProgramKind;
use crate::campaign::{ExecutionOptions, Limit, Manifest, RunContext, Settings, ShardRunOptions};
use crate::emit;
use crate::exec::run::create_source;
use crate::finding::FindingIndex;
use crate::ir::Lang;
use crate::sys::cancel::CancellationToken;
use crate::sys::worker_pool::WorkerPool;
use crate::toolchain::{Outcome, PhaseTimes, Toolchain};

/// Returns the speedup of batching that mapsmith aims for with this compiler.
fn get_target_speedup(toolchain: &Toolchain, lang: Lang) -> &'static str {
    match (toolchain.gpu_count(), toolchain.family()) {
        (1.., _) => "20x",
        (0, "llvm") => match lang {
            Lang::C => "20x",
            Lang::Fortran => "4x",
        },
        (0, _) => "5x",
    }
}

/// This process's own CPU time and that of the children it has waited for, in clock ticks.
fn read_cpu_ticks() -> Result<(f64, f64)> {
    let stat = procfs::process::Process::myself()?.stat()?;
    Ok(((stat.utime + stat.stime) as f64, (stat.cutime + stat.cstime) as f64))
}

impl BenchmarkRunner<'_> {
    /// Measures the throughput and the agreement of each compiler, if they are in `kinds`, on the
    /// programs that pass in batches.
    pub(super) fn measure_compilers(&self, kinds: &[BenchmarkKind]) -> Result<Vec<Measurement>> {
        let mut measurements = Vec::new();
        for (toolchain, &lang) in iproduct!(self.context.toolchains, &self.settings.langs) {
            if toolchain.get_compiler(lang).is_none() {
                continue;
            }
            let programs = self.generate_programs(toolchain, lang)?;
            let mut chunk =
                Chunk::new(&programs, &[toolchain], self.settings.seed, self.context.finding_index);
            self.run_batched(&mut chunk)?;
            let has_passed = |indexed_case: &&IndexedCase| {
                let mut results =
                    chunk.get_program_executions(indexed_case).iter().map(|run| run.result());
                results.all(|result| result.is_some_and(|verdict| verdict.outcome == Outcome::Pass))
            };
            let passing = programs.iter().filter(has_passed).cloned().collect_vec();
            for kind in kinds.iter().filter(|_| !passing.is_empty()) {
                let measurement = match kind {
                    BenchmarkKind::Throughput => self.measure_throughput(toolchain, &passing)?,
                    BenchmarkKind::Agreement => self.measure_agreement(toolchain, &passing)?,
                    _ => continue,
                };
                let (name, passed_count) = (toolchain.name(), passing.len());
                measurements.push(Measurement {
                    measure: format!("{name} {lang}: {}", measurement.measure),
                    detail: format!(
                        "{passed_count} of {} pass; {}",
                        programs.len(),
                        measurement.detail
                    ),
                    ..measurement
                });
            }
        }
        Ok(measurements)
    }

    /// Generates the programs of a campaign that uses only this compiler.
    fn generate_programs(&self, toolchain: &Toolchain, lang: Lang) -> Result<Vec<IndexedCase>> {
        let settings = Settings { langs: vec![lang], ..self.settings.clone() };
        let RunContext { workspace, finding_index, .. } = self.context;
        let manifest = Manifest::from_settings(
            settings,
            workspace,
            slice::from_ref(toolchain),
            finding_index,
        )?;
        ProgramStream::new(
            &manifest,
            self.options.program_count,
            |_| true,
            CancellationToken::default(),
        )?
        .collect()
    }

    /// Schedules `programs` on `toolchain`, without skipping known failures.
    fn create_chunk<'a>(&self, programs: &'a [IndexedCase], toolchain: &'a Toolchain) -> Chunk<'a> {
        Chunk::new(programs, &[toolchain], self.settings.seed, &FindingIndex::default())
    }

    /// Runs `chunk` in batches. Returns the seconds that it took.
    fn run_batched(&self, chunk: &mut Chunk) -> Result<f64> {
        let ExecutionOptions { jobs, batch, .. } = self.context.options;
        // A short benchmark must keep every worker busy, as a campaign's unbounded stream does.
        let programs_per_worker = chunk.programs.len().div_ceil(jobs);
        let size = |toolchain: &Toolchain, lang, kind: ProgramKind| {
            batch.unwrap_or(kind.get_batch_size(toolchain, lang).min(programs_per_worker))
        };
        let (batches, started) = (chunk.partition_into_batches(size), Instant::now());
        let (results, _) =
            WorkerPool::new(jobs).run_tasks(started, &batches, |batch| chunk.run_batch(batch));
        let seconds = started.elapsed().as_secs_f64();
        for (batch, results) in batches.iter().zip(results) {
            batch.iter().zip(results?).for_each(|(&index, result)| {
                chunk.executions[index].set_result(result, &FindingIndex::default())
            });
        }
        Ok(seconds)
    }

    /// Measures the speedup of batches over one build for each program of `passing`.
    fn measure_throughput(
        &self,
        toolchain: &Toolchain,
        passing: &[IndexedCase],
    ) -> Result<Measurement> {
        toolchain.take_phase_times();
        let batched_seconds = self.run_batched(&mut self.create_chunk(passing, toolchain))?;
        let PhaseTimes {
            build_seconds: building,
            run_seconds: running,
            program_seconds: in_programs,
        } = toolchain.take_phase_times();
        let [building, running, in_programs] =
            [building, running, in_programs].map(|seconds| 1e3 * seconds / passing.len() as f64);
        let step = passing.len().div_ceil(self.options.max_unbatched_count.max(1));
        let sample = passing.iter().step_by(step).cloned().collect_vec();
        let builds = self.create_chunk(&sample, toolchain);
        let (workers, started) = (WorkerPool::new(self.context.options.jobs), Instant::now());
        let (unbatched_results, _) =
            workers.run_tasks(started, &builds.partition_into_batches(|_, _, _| 1), |indices| {
                let case = builds.executions[indices[0]].case();
                let variants =
                    indices.iter().map(|&index| &builds.executions[index].variant).collect_vec();
                let text = emit::emit_standalone(&case.program, &case.analysis);
                toolchain.run_benchmark_baseline(&create_source(case, &text), &variants)
            });
        let unbatched_rate = sample.len() as f64 / started.elapsed().as_secs_f64();
        unbatched_results.into_iter().try_for_each(|observations| observations.map(drop))?;
        let batched_rate = passing.len() as f64 / batched_seconds;
        Ok(Measurement {
            measure: "batched against one by one".into(),
            value: batched_rate / unbatched_rate,
            unit: "x",
            target: get_target_speedup(toolchain, passing[0].case.program.lang),
            detail: format!(
                "{batched_rate:.1} programs/s, against {unbatched_rate:.1} on {} of them\n\
                 a batched program takes {building:.0} ms to build and {running:.0} ms to run, \
                 {in_programs:.0} ms of that in its own code",
                sample.len()
            ),
        })
    }

    /// Reruns standalone the programs in `passing`, which passed in a batch, and reports how many
    /// of those runs fail.
    fn measure_agreement(
        &self,
        toolchain: &Toolchain,
        passing: &[IndexedCase],
    ) -> Result<Measurement> {
        let (chunk, workers) =
            (self.create_chunk(passing, toolchain), WorkerPool::new(self.context.options.jobs));
        let (standalone_results, _) = workers.run_tasks(chunk.started, &chunk.executions, |run| {
            let verdict = run.run_standalone()?;
            let (id, variant) = (run.case().id(), &run.variant);
            anyhow::Ok(
                verdict.signature().map(|signature| format!("\n{id} ({variant}): {signature}")),
            )
        });
        let standalone_failures: Vec<String> =
            standalone_results.into_iter().flatten_ok().try_collect()?;
        Ok(Measurement {
            measure: "pass in a batch, fail standalone".into(),
            value: standalone_failures.len() as f64,
            unit: "runs",
            target: "0",
            detail: format!(
                "{} standalone runs{}",
                chunk.executions.len(),
                standalone_failures.concat()
            ),
        })
    }

    /// Measures the programs per second of a campaign, and mapsmith's fraction of its CPU time.
    pub(super) fn measure_campaigns(&self) -> Result<Vec<Measurement>> {
        let measure_campaign = |toolchain: &Toolchain| {
            let before = read_cpu_ticks()?;
            let shard_run =
                ShardRunOptions::from_limit(Limit::from_duration(self.options.campaign_time));
            let summary = self.run_with_campaign(toolchain, |campaign, context| {
                campaign.run_shard(context, shard_run)
            })?;
            let after = read_cpu_ticks()?;
            let (own_ticks, child_ticks) = (after.0 - before.0, after.1 - before.1);
            let speed = Measurement {
                measure: format!("{}: a default campaign, end to end", toolchain.name()),
                value: summary.programs as f64 / summary.seconds,
                unit: "programs/s",
                target: "",
                detail: summary.format_totals()[..2].join(" "),
            };
            let cpu_fraction = Measurement {
                measure: format!("{}: mapsmith's share of the CPU time", toolchain.name()),
                value: 100.0 * own_ticks / (own_ticks + child_ticks),
                unit: "%",
                target: "under 5%",
                detail: String::new(),
            };
            anyhow::Ok([speed, cpu_fraction])
        };
        self.context.toolchains.iter().map(measure_campaign).flatten_ok().collect()
    }
}
