//! The reasons why a run tested less than it was configured to test.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sys::exit_status::ExitStatus;
use crate::toolchain::UnusableCompiler;

/// The class of a [`Problem`], the most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    /// A toolchain or a step of the run failed.
    Error,
    /// The run ended before it had a result.
    Incomplete,
}

/// One reason why the absence of findings does not show that the toolchains work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    /// Its class, which determines the exit status.
    pub kind: ProblemKind,
    /// The toolchain, shard or step that it concerns.
    pub subject: String,
    /// The description for the user.
    pub message: String,
}

impl Problem {
    /// A failure of `subject`.
    pub fn from_error(subject: impl fmt::Display, error: impl fmt::Display) -> Problem {
        let (subject, message) = (subject.to_string(), format!("{error:#}"));
        Problem { kind: ProblemKind::Error, subject, message }
    }

    /// An early end of `subject`.
    pub fn from_early_end(subject: impl fmt::Display, message: impl fmt::Display) -> Problem {
        Problem { kind: ProblemKind::Incomplete, ..Problem::from_error(subject, message) }
    }

    /// A toolchain that cannot be used for one language.
    pub fn from_unusable(
        UnusableCompiler { name, lang, reason, fix, .. }: &UnusableCompiler,
    ) -> Problem {
        Problem::from_error(format!("{name} ({lang})"), format!("unusable: {reason}; fix: {fix}"))
    }

    /// A toolchain that stopped working during the run.
    pub fn from_stopped((name, reason): (&String, &String)) -> Problem {
        Problem::from_error(name, format!("stopped: {reason}"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.message)
    }
}

/// The exit status of a run. Any of `problems` takes precedence over `has_changes`.
pub fn get_exit_status(problems: &[Problem], has_changes: bool) -> ExitStatus {
    match problems.iter().map(|problem| problem.kind).min() {
        Some(ProblemKind::Error) => ExitStatus::EnvironmentError,
        Some(ProblemKind::Incomplete) => ExitStatus::Incomplete,
        None => ExitStatus::from_has_changes(has_changes),
    }
}
