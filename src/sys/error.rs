//! The error of operations that start processes.

/// Why an operation produced no result. A compiler's or program's failure is never an `Error`.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A signal was received or the deadline passed.
    #[error("interrupted")]
    Interrupted,
    /// The configuration or a toolchain's name is wrong (exit status 2).
    #[error("{0}")]
    Usage(String),
    /// The machine or the toolchain is broken (exit status 3).
    #[error("{}", crate::privacy::redact_values(.0))]
    Environment(String),
}

/// The result of anything that may start a process.
pub type Result<T> = std::result::Result<T, Error>;
