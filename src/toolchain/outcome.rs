//! The result of building and running a program.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use super::ProcessSignature;

/// The classification of one run of one program.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Outcome {
    /// Every check passed, on the device.
    Pass,
    /// The program ran to its end and a check failed.
    WrongAnswer,
    /// The program was killed, exceeded its memory or output limit, or exited without its `check=`
    /// line.
    Crash,
    /// The program exceeded its timeout.
    Hang,
    /// The compiler crashed or exceeded a limit.
    CompilerCrash,
    /// The compiler or linker gave an error.
    Rejected,
    /// The compiler says, or a probe showed, that it lacks something the program needs.
    Unsupported,
    /// The checks passed, but no kernel ran on the device.
    NotOffloaded,
    /// A program with a large array was still computing at its timeout.
    Slow,
}

impl Outcome {
    /// Whether the program was built, and then failed.
    pub fn fails_at_run_time(self) -> bool {
        matches!(self, Outcome::WrongAnswer | Outcome::Crash | Outcome::Hang)
    }

    /// Whether this outcome of a legal program indicates a defect.
    pub fn is_failure(self) -> bool {
        self.fails_at_run_time() || matches!(self, Outcome::CompilerCrash | Outcome::Rejected)
    }
}

/// The outcome and output of one run of one program.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    /// The classification of the run.
    pub outcome: Outcome,
    /// The diagnostic lines of the compiler's or program's output, without scratch paths.
    pub message: String,
    /// One line with no addresses, numbers, paths or program names, equal for equal failures.
    /// `None` for a pass and for a wrong answer, whose signature comes from its failed checks.
    pub signature: Option<ProcessSignature>,
    /// The program's standard output, also if it crashed afterwards.
    pub stdout: String,
    /// The wall time of the run, without the build.
    pub seconds: f64,
    /// The records that a traced program logged, one on each line.
    pub trace: String,
}

impl Observation {
    /// Creates an observation without a run. `reason` is both its message and its signature.
    pub(super) fn from_reason(outcome: Outcome, reason: String) -> Observation {
        let (message, stdout) = (reason.clone(), String::new());
        Observation {
            outcome,
            message,
            signature: (!reason.is_empty()).then_some(ProcessSignature::Message(reason)),
            stdout,
            seconds: 0.0,
            trace: String::new(),
        }
    }
}
