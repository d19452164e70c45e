//! Runs the members of a built batch, and restarts the process after a member terminates it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use itertools::Itertools;

use super::batch_build::ObservationsByEntry;
use super::canary;
use super::command::BuildOptions;
use super::standalone::Expectations;
use crate::sys::process::{ProcessOutput, STAGE_MARKER};
use crate::toolchain::config::Env;
use crate::toolchain::trace::take_trace_records;
use crate::toolchain::{BatchMember, Observation, Result, Toolchain, output_parser};

const END_MARKER: &str = "\n@mapsmith end ";
/// Makes the driver wait until no other batch runs programs on its GPU. Kernels of several
/// processes are time-sliced, which makes each launch ten times slower. Device initialization comes
/// before the lock, and is concurrent.
const ACQUIRE_GPU_LOCK_ARGUMENT: &str = "--";

impl Toolchain {
    /// Whether all members share one process with the canary, as on a GPU. The canary then shows
    /// that this process offloads, and that the GPU has recovered from the last fault.
    pub(crate) fn shares_process(&self, options: &BuildOptions) -> bool {
        self.spec.is_gpu() && options.offloads()
    }

    /// Runs all members. Returns the failure of an executable that does not even start, which any
    /// member may be the cause of.
    ///
    /// Only the first program of a shared process starts the device, and runtimes have defects
    /// when a host thread does so. So members that start in threads go before the canary, one to
    /// a process, until one of them survives.
    pub(crate) fn run_members<'a>(
        &self,
        directory: &Path,
        options: &BuildOptions,
        members: &[BatchMember<'a>],
        cpu_time: Option<Duration>,
        observations: &mut ObservationsByEntry<'a>,
    ) -> Result<Option<Observation>> {
        let to_cpu_limit =
            |time: Duration| ("MAPSMITH_CPU_MICROSECONDS".into(), time.as_micros().to_string());
        let env = Env::from_iter(cpu_time.map(to_cpu_limit));
        let canary_entry = self.shares_process(options).then_some(canary::ENTRY);
        let startup_timeout =
            self.compute_run_timeout(options.dialect, false) * (members.len() as u32 + 31) / 32;
        let members =
            members.iter().sorted_by_key(|member| !member.starts_in_threads).collect_vec();
        // The runs that are recorded once a canary has passed.
        let mut unconfirmed_runs = Vec::new();
        let mut remaining = &members[..];
        while !remaining.is_empty() || !unconfirmed_runs.is_empty() {
            let leader_count =
                usize::from(remaining.first().is_some_and(|first| first.starts_in_threads));
            let mut entries = remaining.iter().map(|member| member.entry).collect_vec();
            let program_count = entries.len() + canary_entry.iter().len();
            let lock_argument = canary_entry
                .filter(|_| remaining.len() > leader_count)
                .map(|_| ACQUIRE_GPU_LOCK_ARGUMENT);
            entries
                .splice(leader_count..leader_count, canary_entry.into_iter().chain(lock_argument));
            let mut stage_timeouts =
                vec![startup_timeout; 1 + canary_entry.map_or(0, |_| leader_count + 1)];
            stage_timeouts
                .resize(1 + program_count, self.compute_run_timeout(options.dialect, true));
            let process_output = self.run_executable(
                directory,
                options.variant,
                &entries,
                env.clone(),
                stage_timeouts,
            )?;
            let mut runs = split_runs(&process_output);
            if runs.is_empty() {
                return output_parser::classify_checked_run(&process_output).map(Some);
            }
            let canary_run = canary_entry
                .filter(|_| runs.len() > leader_count)
                .map(|_| runs.remove(leader_count));
            if let Some(failure) =
                canary_run.as_ref().map(canary::find_failure).transpose()?.flatten()
            {
                return Ok(Some(failure));
            }
            let (started, rest) = remaining.split_at(runs.len().min(remaining.len()));
            unconfirmed_runs.extend(started.iter().zip(runs));
            remaining = rest;
            if canary_run.is_some() == canary_entry.is_some() {
                for (member, mut run) in unconfirmed_runs.drain(..) {
                    self.launcher.lock_phase_times().program_seconds += run.seconds;
                    let BatchMember { entry, offloads, features, .. } = **member;
                    let expected = Expectations { offloads, prints_verdict: true, features };
                    let trace = take_trace_records(&mut run.stderr);
                    observations.insert(
                        entry,
                        Observation {
                            trace,
                            ..self.classify_run(&run, options.variant, expected)?
                        },
                    );
                }
            }
        }
        Ok(None)
    }
}

/// Splits the output of `process` into the run of each member that started. A member without an end
/// marker gets the termination of the process.
fn split_runs(process: &ProcessOutput) -> Vec<ProcessOutput> {
    let mut errors = process.stderr.split(STAGE_MARKER).skip(1);
    let outputs = process.stdout.split(STAGE_MARKER).skip(1);
    let runs = outputs.map(|output| {
        let (stdout, trailer) = output.split_once(END_MARKER).unwrap_or((output, ""));
        let numbers = trailer.split_whitespace().flat_map(str::parse::<i32>).next_tuple();
        let (termination, seconds) = numbers
            .map_or((process.termination, process.seconds), |(status, micros)| {
                (ExitStatus::from_raw(status).into(), f64::from(micros) / 1e6)
            });
        let stderr = errors.next().unwrap_or_default().to_owned();
        ProcessOutput { termination, stdout: stdout.to_owned(), stderr, seconds }
    });
    runs.collect()
}
