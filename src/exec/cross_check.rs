//! Checks that can show a failure to be the fault of the program or the model.

use itertools::Itertools;

use super::result::RunResult;
use super::run::Runner;
use crate::model::TestCase;
use crate::toolchain::{Outcome, Result, Variant};

/// Runs `case` without offloading if `outcome` is a run-time failure. Returns the reason to suspect
/// the program if that run fails too.
pub fn check_host_run(
    runner: &dyn Runner,
    case: &TestCase,
    outcome: Outcome,
) -> Result<Option<String>> {
    if !outcome.fails_at_run_time() {
        return Ok(None);
    }
    let result = runner.run_standalone(&Variant::host(), case)?;
    let signature = result.signature().filter(|_| result.outcome.fails_at_run_time());
    Ok(signature.map(|signature| format!("the host-only run fails too: {signature}")))
}

/// Returns the reason to suspect the check `check_id` if at least two compiler families evaluated
/// it and none passed it. Each of `evaluations` is the family of a run, and whether it failed.
pub fn check_unanimous_failure<'a>(
    check_id: usize,
    evaluations: impl IntoIterator<Item = (&'a str, bool)>,
) -> Option<String> {
    let (families, failed): (Vec<&str>, Vec<bool>) = evaluations.into_iter().unzip();
    (!families.iter().all_equal() && !failed.contains(&false))
        .then(|| format!("every compiler family fails check {check_id}"))
}

/// Applies [`check_unanimous_failure`] to the first failed check of `result`. `all_results` are the
/// results of the same program, each with its compiler family.
pub fn check_other_families(
    result: &RunResult,
    all_results: &[(&str, &RunResult)],
) -> Option<String> {
    let list_failed_checks = |result: &RunResult| {
        result
            .symptoms
            .iter()
            .filter_map(|symptom| Some(symptom.mismatch.as_ref()?.check_id))
            .collect_vec()
    };
    let check_id = *list_failed_checks(result).first()?;
    let evaluations = (all_results.iter())
        .filter(|(_, other)| matches!(other.outcome, Outcome::Pass | Outcome::WrongAnswer))
        .map(|(family, other)| (*family, list_failed_checks(other).contains(&check_id)));
    check_unanimous_failure(check_id, evaluations)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::emit::Mismatch;
    use crate::exec::result::Symptom;
    use crate::exec::signature::{CheckFailure, Signature};

    fn create_wrong_answer(check_id: usize) -> RunResult {
        let symptom = Symptom {
            signature: Signature::Check(CheckFailure::NotPresent, None),
            mismatch: Some(Mismatch { check_id, actual: 0.0, expected: 1.0 }),
        };
        RunResult { symptoms: vec![symptom], ..RunResult::from_outcome(Outcome::WrongAnswer) }
    }

    #[test]
    fn a_check_is_suspect_only_if_two_families_evaluate_it_and_all_fail() {
        let (wrong, other_wrong) = (create_wrong_answer(2), create_wrong_answer(3));
        let [pass, unsupported] =
            [Outcome::Pass, Outcome::Unsupported].map(RunResult::from_outcome);
        let is_suspect =
            |results: &[(&str, &RunResult)]| check_other_families(&wrong, results).is_some();
        assert!(is_suspect(&[("llvm", &wrong), ("gcc", &wrong)]));
        assert!(!is_suspect(&[("llvm", &wrong), ("llvm", &wrong), ("gcc", &unsupported)]));
        assert!(!is_suspect(&[("llvm", &wrong), ("gcc", &wrong), ("gcc", &pass)]));
        assert!(!is_suspect(&[("llvm", &wrong), ("gcc", &other_wrong)]));
    }
}
