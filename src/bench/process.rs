//! Measures the wall time and the peak memory of a child process.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};

use crate::sys::cancel;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The resources that a process used.
pub(super) struct ResourceUsage {
    /// The wall time.
    pub seconds: f64,
    /// The peak resident set size.
    pub peak_mib: f64,
}

/// Runs `command` until it exits, and sends it `SIGTERM` if this process receives a signal.
pub(super) fn measure_command(command: &mut Command) -> Result<ResourceUsage> {
    let start_time = Instant::now();
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
    let pid = Pid::from_child(&child);
    let mut peak_kib = 0;
    while child.try_wait()?.is_none() {
        let status = Process::new(pid.as_raw_nonzero().get()).and_then(|process| process.status());
        peak_kib = status.ok().and_then(|status| status.vmhwm).unwrap_or(peak_kib);
        if cancel::is_signalled() {
            kill_process(pid, Signal::TERM)?;
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(ResourceUsage {
        seconds: start_time.elapsed().as_secs_f64(),
        peak_mib: peak_kib as f64 / 1024.0,
    })
}
