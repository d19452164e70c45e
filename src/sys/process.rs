//! Running one child in a process group of its own, under time, memory and output limits.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self as sys, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

use crate::sys::cancel::CancellationToken;
use crate::sys::error::{Error, Result};

/// The line that starts the next stage of a child's work, with limits of its own.
pub const STAGE_MARKER: &str = "\n@mapsmith begin\n";

const MAX_OUTPUT_BYTES: usize = 1 << 20;
const MAX_FILE_BYTES: u64 = 2 << 30;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const SAMPLE_PERIOD: Duration = Duration::from_millis(250);
/// How many of the latest samples decide whether a process is computing.
const ACTIVITY_SAMPLES: usize = 5;
/// The least share of one processor that counts as computing. A polling loop uses less.
const MIN_CPU_SHARE: f64 = 0.1;
/// The maximum factor by which a timeout is extended for a process that waits for a processor.
const MAX_TIMEOUT_MULTIPLIER: u32 = 10;

/// The resource limits of a child process and its descendants.
pub struct Limits {
    /// The time allowed before the first [`STAGE_MARKER`] on standard output, and after each.
    pub stage_timeouts: Vec<Duration>,
    pub memory_bytes: u64,
    /// Whether the given standard error shows a fatal error, after which the child is killed.
    pub has_fatal_error: fn(&str) -> bool,
    /// The name of the process that a launcher starts. If no descendant has this name, it runs
    /// on another host or under a daemon, and cannot be shown to be idle.
    pub launched_name: Option<&'static str>,
    pub cancellation: CancellationToken,
}

/// How a process terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    Exit(i32),
    Signal(i32),
    /// It was idle at its timeout.
    IdleTimeout,
    /// It was still computing at its timeout.
    BusyTimeout,
    MemoryLimit,
    OutputLimit,
}

impl From<ExitStatus> for Termination {
    fn from(status: ExitStatus) -> Termination {
        match status.signal() {
            Some(signal) if signal == Signal::PROF.as_raw() => Termination::BusyTimeout,
            Some(signal) => Termination::Signal(signal),
            None => Termination::Exit(status.code().unwrap_or(-1)),
        }
    }
}

/// The termination and the output of a process.
#[derive(Clone, Debug)]
pub struct ProcessOutput {
    pub termination: Termination,
    pub stdout: String,
    pub stderr: String,
    /// The wall time of the last stage.
    pub seconds: f64,
}

/// Runs `command` in a new process group until it exits or exceeds `limits`, and kills the group.
pub fn run_command(command: &mut Command, limits: &Limits) -> Result<ProcessOutput> {
    if limits.cancellation.is_cancelled() {
        return Err(Error::Interrupted);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = command.spawn().map_err(|error| {
        Error::Environment(format!("cannot run {}: {error}", command.get_program().display()))
    })?;
    let mut process = ChildProcess::new(child);
    let exceeded_limit = process.wait_within_limits(limits);
    let seconds = process.stage.started.elapsed().as_secs_f64();
    let termination = process.kill_and_reap()?;
    // A scheduler signals the whole job, and the child may get the signal before this process.
    if matches!(termination, Termination::Signal(1 | 2 | 15)) && exceeded_limit.is_none() {
        sleep(4 * POLL_INTERVAL);
    }
    if termination != Termination::Exit(0) && limits.cancellation.is_cancelled() {
        return Err(Error::Interrupted);
    }
    let [stdout, stderr] = process.output.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(ProcessOutput {
        termination: exceeded_limit.unwrap_or(termination),
        stdout,
        stderr,
        seconds,
    })
}

struct ChildProcess {
    child: Child,
    /// Standard output and standard error, until each ends.
    pipes: [Option<File>; 2],
    output: [Vec<u8>; 2],
    stage: Stage,
}

/// The part of a child's execution between two [`STAGE_MARKER`]s.
struct Stage {
    index: usize,
    started: Instant,
    /// How much of standard output has been searched for marks.
    scanned_bytes: usize,
    /// The output size at the start of the stage.
    bytes_before: usize,
    sampled_at: Instant,
    /// The processor time of the first sample.
    cpu_before: Option<Duration>,
    last_runnable: Instant,
    /// The latest samples, oldest first.
    samples: VecDeque<(Instant, ResourceUsage)>,
}

impl Stage {
    /// Starts the stage `index` at the current time, with no CPU samples yet.
    fn new(index: usize, scanned_bytes: usize, bytes_before: usize) -> Stage {
        let now = Instant::now();
        let (started, sampled_at, last_runnable) = (now, now, now);
        let (cpu_before, samples) = (None, VecDeque::new());
        Stage {
            index,
            started,
            scanned_bytes,
            bytes_before,
            sampled_at,
            cpu_before,
            last_runnable,
            samples,
        }
    }

    /// Whether the process used a processor, or waited for one, during the latest samples.
    fn is_computing(&self) -> bool {
        let uses_cpu =
            self.samples.front().zip(self.samples.back()).is_some_and(|(first, last)| {
                last.1.cpu.saturating_sub(first.1.cpu) > (last.0 - first.0).mul_f64(MIN_CPU_SHARE)
            });
        uses_cpu || self.samples.iter().all(|(_, usage)| usage.runnable)
    }
}

impl ChildProcess {
    /// Disables core dumps for the running `child`, limits its file size to `MAX_FILE_BYTES`, takes
    /// its stdout and stderr pipes, and starts stage 0.
    fn new(mut child: Child) -> ChildProcess {
        for (resource, bytes) in [(Resource::Core, 0), (Resource::Fsize, MAX_FILE_BYTES)] {
            let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
            // This fails only if the child has ended or the limit is already lower.
            let _ = sys::prlimit(Some(Pid::from_child(&child)), resource, limit);
        }
        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(Into::into)];
        let pipes = pipes.map(|pipe| pipe.map(File::from));
        ChildProcess { child, pipes, output: Default::default(), stage: Stage::new(0, 0, 0) }
    }

    /// Returns the size of the output so far, in both streams.
    fn count_output_bytes(&self) -> usize {
        self.output.iter().map(Vec::len).sum()
    }

    /// Whether the child has exited. It is left unreaped, so that its group id cannot be reused.
    fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(sys::waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(None))
    }

    /// Collects output until the child exits, is cancelled or exceeds a limit. Returns that limit.
    fn wait_within_limits(&mut self, limits: &Limits) -> Option<Termination> {
        let mut sleep_duration = Duration::from_micros(100);
        while !self.has_exited() && !limits.cancellation.is_cancelled() {
            if self.pipes.iter().any(Option::is_some) {
                self.read_output(POLL_INTERVAL);
            } else {
                sleep(sleep_duration);
                sleep_duration = POLL_INTERVAL.min(sleep_duration * 2);
            }
            self.advance_stage(limits.stage_timeouts.len());
            if let Some(termination) = self.find_exceeded_limit(limits) {
                return Some(termination);
            }
        }
        None
    }

    /// Reads the output that becomes available within `timeout`. Returns whether any pipe was
    /// ready.
    fn read_output(&mut self, timeout: Duration) -> bool {
        let mut polled: Vec<_> =
            self.pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        // An interrupted poll reports no event, and the caller polls again.
        let _ = poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        let ready: Vec<bool> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
        let open = self.pipes.iter_mut().zip(&mut self.output).filter(|(pipe, _)| pipe.is_some());
        for ((pipe, output), _) in open.zip(&ready).filter(|(_, ready)| **ready) {
            let mut buffer = [0; 1 << 14];
            match pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
                Some(Ok(count @ 1..)) => output.extend_from_slice(&buffer[..count]),
                _ => *pipe = None,
            }
        }
        ready.contains(&true)
    }

    /// Starts a new stage for each new [`STAGE_MARKER`] on standard output, up to `stage_count`
    /// stages.
    fn advance_stage(&mut self, stage_count: usize) {
        let mark = STAGE_MARKER.as_bytes();
        while self.stage.index + 1 < stage_count {
            let unscanned = &self.output[0][self.stage.scanned_bytes..];
            let Some(offset) = unscanned.windows(mark.len()).position(|bytes| bytes == mark) else {
                self.stage.scanned_bytes += unscanned.len().saturating_sub(mark.len());
                return;
            };
            let scanned_bytes = self.stage.scanned_bytes + offset + mark.len();
            self.stage = Stage::new(self.stage.index + 1, scanned_bytes, self.count_output_bytes());
        }
    }

    /// Samples the child's resource usage, and returns the limit that it has exceeded, if any.
    fn find_exceeded_limit(&mut self, limits: &Limits) -> Option<Termination> {
        if self.count_output_bytes() - self.stage.bytes_before > MAX_OUTPUT_BYTES {
            return Some(Termination::OutputLimit);
        }
        let stage = &mut self.stage;
        if stage.sampled_at.elapsed() < SAMPLE_PERIOD {
            return None;
        }
        stage.sampled_at = Instant::now();
        let stderr = String::from_utf8_lossy(&self.output[1]);
        if (limits.has_fatal_error)(stderr.rsplit(STAGE_MARKER).next().unwrap_or_default()) {
            return Some(Termination::IdleTimeout);
        }
        let mut usage = ResourceUsage::default();
        usage.add_process_tree(self.child.id());
        if usage.resident_bytes > limits.memory_bytes {
            return Some(Termination::MemoryLimit);
        }
        if usage.runnable {
            stage.last_runnable = stage.sampled_at;
        }
        // A child that is only waiting for a processor has not hung.
        let cpu = usage.cpu.saturating_sub(*stage.cpu_before.get_or_insert(usage.cpu));
        let (limit, wall) = (limits.stage_timeouts[stage.index], stage.started.elapsed());
        let is_starved = cpu + 2 * SAMPLE_PERIOD < limit
            && stage.last_runnable.elapsed() < 3 * SAMPLE_PERIOD
            && wall < limit * MAX_TIMEOUT_MULTIPLIER;
        let is_remote = limits
            .launched_name
            .is_some_and(|name| !usage.names.iter().any(|process_name| process_name == name));
        if stage.samples.len() == ACTIVITY_SAMPLES {
            stage.samples.pop_front();
        }
        stage.samples.push_back((stage.sampled_at, usage));
        let termination = if is_remote || stage.is_computing() {
            Termination::BusyTimeout
        } else {
            Termination::IdleTimeout
        };
        (wall > limit && !is_starved).then_some(termination)
    }

    /// Kills the process group, drains the pipes and reaps the child. A running child first gets
    /// SIGTERM and 500 ms to exit.
    fn kill_and_reap(&mut self) -> Result<Termination> {
        let group = Pid::from_child(&self.child);
        if !self.has_exited() {
            // A launcher needs time to forward the signal.
            let _ = sys::kill_process_group(group, Signal::TERM);
            let signaled_at = Instant::now();
            while !self.has_exited() && signaled_at.elapsed() < Duration::from_millis(500) {
                sleep(Duration::from_millis(2));
            }
        }
        let _ = sys::kill_process_group(group, Signal::KILL);
        let max_bytes = self.count_output_bytes() + MAX_OUTPUT_BYTES;
        while self.count_output_bytes() < max_bytes && self.read_output(Duration::ZERO) {}
        // LLVM's libomp registers each process here, and a crash leaves the file behind.
        let (id, user) = (self.child.id(), sys::getuid().as_raw());
        let _ = fs::remove_file(format!("/dev/shm/__KMP_REGISTERED_LIB_{id}_{user}"));
        let status = self.child.wait();
        Ok(status
            .map_err(|error| {
                Error::Environment(format!("cannot wait for a child process: {error}"))
            })?
            .into())
    }
}

/// The resource usage of a process and its descendants.
#[derive(Default)]
struct ResourceUsage {
    resident_bytes: u64,
    cpu: Duration,
    runnable: bool,
    names: Vec<String>,
}

impl ResourceUsage {
    /// Adds the usage of the process `pid` and of its descendants. One that has exited adds none.
    fn add_process_tree(&mut self, pid: u32) {
        let Ok(process) = procfs::process::Process::new(pid.cast_signed()) else { return };
        if let Ok(stat) = process.stat() {
            let reaped_child_ticks = (stat.cutime + stat.cstime).unsigned_abs();
            let ticks = stat.utime + stat.stime + reaped_child_ticks;
            self.cpu += Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
            self.resident_bytes += stat.rss * procfs::page_size();
            self.names.push(stat.comm);
        }
        for task in process.tasks().into_iter().flatten().flatten() {
            self.runnable |= task.stat().is_ok_and(|stat| matches!(stat.state, 'R' | 'D'));
            for child_pid in task.children().unwrap_or_default() {
                self.add_process_tree(child_pid);
            }
        }
    }
}
