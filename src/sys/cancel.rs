//! Cancellation by a signal or a deadline.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

static IS_SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes SIGINT, SIGTERM and SIGHUP cancel every token. A second SIGINT terminates the process.
pub fn install_signal_handlers() -> io::Result<()> {
    signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&IS_SIGNALLED))?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&IS_SIGNALLED))?;
    }
    // With a handler, a write beyond the file size limit returns an error that can be reported.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(())
}

/// Whether the process has received SIGINT, SIGTERM or SIGHUP.
pub fn is_signalled() -> bool {
    IS_SIGNALLED.load(Ordering::Relaxed)
}

/// Tells an operation when to stop: at its deadline, or when the process receives a signal. The
/// default token has no deadline.
#[derive(Clone, Copy, Debug, Default)]
pub struct CancellationToken {
    deadline: Option<Instant>,
}

impl CancellationToken {
    /// Returns a token that is cancelled with this one, or `timeout` from now if that is earlier.
    pub fn with_timeout(self, timeout: impl Into<Option<Duration>>) -> CancellationToken {
        let deadline = timeout.into().and_then(|timeout| Instant::now().checked_add(timeout));
        CancellationToken { deadline: deadline.into_iter().chain(self.deadline).min() }
    }

    /// The deadline, if there is one.
    pub fn deadline(self) -> Option<Instant> {
        self.deadline
    }

    /// Returns the time until the deadline, or [`Duration::MAX`] without one.
    pub fn get_remaining_time(self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// Whether the deadline has passed or the process has received a signal.
    pub fn is_cancelled(self) -> bool {
        is_signalled() || self.get_remaining_time().is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_token_keeps_the_earlier_deadline_and_leaves_its_parent_unchanged() {
        let parent = CancellationToken::default().with_timeout(Duration::from_secs(3600));
        let expired = parent.with_timeout(Duration::ZERO);
        assert!(expired.is_cancelled() && !parent.is_cancelled());
        assert!(expired.with_timeout(Duration::from_secs(60)).is_cancelled());
        assert_eq!(parent.with_timeout(None).deadline(), parent.deadline());
    }
}
