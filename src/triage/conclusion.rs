//! The result of triage.

use std::path::PathBuf;

use crate::finding::Finding;

/// The result of the triage of one failure.
#[derive(Clone, Debug)]
pub enum Conclusion {
    /// It is a hit of a finding in the workspace.
    Found {
        /// The finding, as saved.
        finding: Box<Finding>,
        /// Whether the defect was neither in the workspace nor built in.
        is_new: bool,
    },
    /// It did not reproduce.
    NotReproduced,
    /// It was cancelled. Another call resumes it.
    Stopped {
        /// The source of the smallest failing program so far.
        best: Option<PathBuf>,
    },
}
