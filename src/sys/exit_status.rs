//! Process exit statuses, and the error types that select them.

/// The exit status of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// The command completed.
    Success = 0,
    /// A replay failed, or there is a new finding, a regression or another changed result.
    ChangesFound = 1,
    /// Invalid arguments or input.
    UsageError = 2,
    /// No working toolchain, or a broken environment.
    EnvironmentError = 3,
    /// The command has no complete result: it was interrupted, timed out or tested nothing.
    Incomplete = 4,
}

/// An error that the environment caused, as opposed to the user's input. It selects exit status 3,
/// also as the context of another error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct EnvironmentError(pub String);

/// The error of a command that was interrupted or timed out. It selects exit status 4.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IncompleteError(pub String);

impl ExitStatus {
    /// Returns `ChangesFound` if `has_changes`, otherwise `Success`.
    pub fn from_has_changes(has_changes: bool) -> ExitStatus {
        if has_changes { ExitStatus::ChangesFound } else { ExitStatus::Success }
    }

    /// Returns the exit status of a command that ended with `error`.
    pub fn from_error(error: &anyhow::Error) -> ExitStatus {
        if error.is::<EnvironmentError>() {
            ExitStatus::EnvironmentError
        } else if error.is::<IncompleteError>() {
            ExitStatus::Incomplete
        } else {
            ExitStatus::UsageError
        }
    }
}
