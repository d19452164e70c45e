//! The result of one run of one test case.

use itertools::Itertools;

use super::cause::Cause;
use super::signature::Signature;
use crate::diagnose::Divergence;
use crate::emit::{self, Mismatch};
use crate::model::{Check, CheckKind, TestCase};
use crate::toolchain::{Observation, Outcome, ProcessSignature};

/// One distinct way in which a run failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Symptom {
    /// Equal for equal failures of different programs.
    pub signature: Signature,
    /// For a wrong answer, the first failed check with this signature.
    pub mismatch: Option<Mismatch>,
}

/// The classified result of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct RunResult {
    /// The outcome.
    pub outcome: Outcome,
    /// The relevant lines of the compiler's or the program's output.
    pub message: String,
    /// The distinct symptoms, earliest first. Empty unless the outcome is a failure.
    pub symptoms: Vec<Symptom>,
    /// The divergence behind the first symptom. Only a traced run finds one.
    pub divergence: Option<Divergence>,
}

impl Symptom {
    /// Returns the check of `case` that failed, if this is a wrong answer.
    pub fn find_check<'a>(&self, case: &'a TestCase) -> Option<&'a Check> {
        case.analysis.checks.get(self.mismatch.as_ref()?.check_id.checked_sub(1)?)
    }
}

impl RunResult {
    /// Classifies an `observation` of `case`.
    pub fn new(case: &TestCase, observation: &Observation) -> RunResult {
        let outcome = observation.outcome;
        let mut symptoms = match outcome {
            Outcome::WrongAnswer => parse_failed_checks(&case.analysis.checks, &observation.stdout),
            _ => Vec::new(),
        };
        if outcome.is_failure() && symptoms.is_empty() {
            let signature = (observation.signature.clone())
                .unwrap_or_else(|| ProcessSignature::Message(outcome.to_string()));
            symptoms.push(Symptom { signature: Signature::Process(signature), mismatch: None });
        }
        RunResult { outcome, message: observation.message.clone(), symptoms, divergence: None }
    }

    /// Returns a result with no output, for an `outcome` that is not a failure.
    pub fn from_outcome(outcome: Outcome) -> RunResult {
        RunResult { outcome, message: String::new(), symptoms: Vec::new(), divergence: None }
    }

    /// The signature of the earliest symptom.
    pub fn signature(&self) -> Option<&Signature> {
        self.symptoms.first().map(|symptom| &symptom.signature)
    }

    /// Returns the cause of the earliest symptom, or `None` if the run did not fail.
    pub fn get_cause(&self) -> Option<Cause> {
        Some(Cause::new(self.signature()?, self.divergence.as_ref()))
    }

    /// Whether any data race could produce this result. A message of the offload runtime
    /// identifies a specific cause.
    pub fn could_be_any_race(&self) -> bool {
        self.outcome.fails_at_run_time()
            && !self.signature().is_some_and(Signature::is_runtime_message)
    }

    /// Iterates over the symptoms that generalize to the same signature as `signature`.
    pub fn iter_similar_symptoms<'a>(
        &'a self,
        signature: &Signature,
    ) -> impl Iterator<Item = &'a Symptom> + use<'a> {
        let generalized = signature.generalize();
        self.symptoms.iter().filter(move |symptom| symptom.signature.generalize() == generalized)
    }
}

/// Returns one symptom for each distinct signature of the failed checks in `stdout`. Mismatches on
/// an object after a failed presence check on it are consequences, and are omitted.
fn parse_failed_checks(checks: &[Check], stdout: &str) -> Vec<Symptom> {
    let mut tainted_objects = Vec::new();
    let symptoms = emit::parse_mismatches(stdout).into_iter().filter_map(|mismatch| {
        let check = checks.get(mismatch.check_id.checked_sub(1)?)?;
        if tainted_objects.contains(&check.access_path.root) {
            return None;
        }
        if check.kind == CheckKind::Presence {
            tainted_objects.push(check.access_path.root);
        }
        Some(Symptom {
            signature: Signature::from_mismatch(check, &mismatch),
            mismatch: Some(mismatch),
        })
    });
    symptoms.unique_by(|symptom| symptom.signature.clone()).collect()
}
