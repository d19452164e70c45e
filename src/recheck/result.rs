//! The result of a recheck, and its classification against the previous result.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::run::format_test_name;
use crate::finding::{DefectStatus, Finding, VariantResult};
use crate::toolchain::Outcome;

/// How a result differs from the previous one, the most severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Change {
    /// It passed, and now fails, is slow, or is no longer supported or offloaded.
    Regressed,
    /// It fails, and there is no earlier result to compare with.
    Affected,
    /// It failed, and now fails differently or can no longer be built or offloaded.
    Changed,
    /// It failed and now passes.
    Fixed,
    /// It fails as before.
    StillFailing,
    /// It passes, and has not failed before.
    Passing,
    /// The toolchain cannot run it.
    NotTested,
}

impl Change {
    /// Classifies the transition from the previous status `old` to `new`, such as fixed or
    /// regressed. An `old` status for which the reproducer did not run counts as `None`.
    fn from_verdicts(old: Option<DefectStatus>, new: DefectStatus) -> Change {
        match (old.filter(|old| old.has_run()), new) {
            (None | Some(DefectStatus::Correct), DefectStatus::Correct) => Change::Passing,
            (None | Some(DefectStatus::Correct), _) if !new.has_run() => Change::NotTested,
            (_, DefectStatus::NotApplicable) => Change::NotTested,
            (None, _) => Change::Affected,
            (Some(DefectStatus::Correct), _) => Change::Regressed,
            (Some(_), DefectStatus::Correct) => Change::Fixed,
            (Some(old), _) if old == new => Change::StillFailing,
            (Some(_), _) => Change::Changed,
        }
    }

    /// Whether something that worked has stopped working.
    pub fn is_regression(self) -> bool {
        self == Change::Regressed
    }

    /// Whether the result is new or differs from the previous one, and so must be reported.
    pub fn is_changed(self) -> bool {
        self < Change::StillFailing
    }
}

/// One finding on one toolchain, in one memory mode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecheckResult {
    /// The finding's id.
    pub finding: String,
    /// The finding's title.
    pub title: String,
    /// How the result compares with the earlier one.
    pub change: Change,
    /// The compiler version that gave the earlier one.
    pub compared_with: Option<String>,
    /// The result.
    #[serde(flatten)]
    pub run_result: VariantResult,
}

impl RecheckResult {
    /// Compares `run_result` with the previous result in `finding`.
    pub(super) fn new(finding: &Finding, run_result: VariantResult) -> RecheckResult {
        // An earlier pass of a race on the same compiler version may have been chance.
        let is_unreliable_pass = |old: &&VariantResult| {
            finding.is_race()
                && old.version == run_result.version
                && (old.status, run_result.status)
                    == (DefectStatus::Correct, DefectStatus::Incorrect)
        };
        let baseline = finding.find_baseline(&run_result).filter(|old| !is_unreliable_pass(old));
        let previous_pass = baseline.filter(|old| old.status == DefectStatus::Correct);
        let has_stopped_passing = previous_pass.is_some_and(|old| match run_result.outcome {
            Outcome::Slow => true,
            // Another toolchain of the family may never have had the feature or the device.
            Outcome::Unsupported | Outcome::NotOffloaded => {
                run_result.status != DefectStatus::NotApplicable
                    && old.toolchain == run_result.toolchain
            }
            _ => false,
        });
        RecheckResult {
            finding: finding.id.clone(),
            title: finding.title.clone(),
            change: match has_stopped_passing {
                true => Change::Regressed,
                false => Change::from_verdicts(baseline.map(|old| old.status), run_result.status),
            },
            compared_with: baseline.map(|old| old.version.clone()),
            run_result,
        }
    }

    /// The finding, toolchain and memory mode, as one name.
    pub fn get_test_name(&self) -> String {
        format_test_name(&self.finding, &self.run_result.toolchain, &self.run_result.variant.mode)
    }
}

/// A recheck that has no result, because of the time limit, a signal or a stopped toolchain.
#[derive(Clone, Debug, Serialize)]
pub struct SkippedRecheck {
    /// The finding's id.
    pub finding: String,
    /// The toolchain's name.
    pub toolchain: String,
    /// The memory mode.
    pub mode: String,
}

/// The result of [`super::recheck_findings`].
#[derive(Debug, Default)]
pub struct RecheckReport {
    /// The rechecks that finished.
    pub results: Vec<RecheckResult>,
    /// Those that did not.
    pub skipped: Vec<SkippedRecheck>,
    /// The toolchains that stopped working, each with the reason.
    pub stopped: BTreeMap<String, String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_run_is_a_regression_only_after_a_pass() {
        let mut finding = crate::finding::load_built_in().remove(0);
        let slow_run = finding.origin.clone().with_outcome(Outcome::Slow, false, "");
        for (previous_outcome, expected) in
            [(Outcome::Pass, Change::Regressed), (Outcome::Slow, Change::NotTested)]
        {
            finding.record_result(finding.origin.clone().with_outcome(previous_outcome, false, ""));
            assert_eq!(RecheckResult::new(&finding, slow_run.clone()).change, expected);
        }
    }

    #[test]
    fn change_is_classified_from_old_and_new_verdict() {
        use DefectStatus::{Correct, FailsOtherwise, Incorrect, NotApplicable, Unsupported};
        for (old, new, change) in [
            (Some(Correct), Incorrect, Change::Regressed),
            (Some(Correct), FailsOtherwise, Change::Regressed),
            (Some(Unsupported), Incorrect, Change::Affected),
            (Some(Incorrect), FailsOtherwise, Change::Changed),
            (Some(Incorrect), Unsupported, Change::Changed),
            (Some(Incorrect), Correct, Change::Fixed),
            (Some(FailsOtherwise), FailsOtherwise, Change::StillFailing),
            (None, Correct, Change::Passing),
            (None, Unsupported, Change::NotTested),
            (Some(Incorrect), NotApplicable, Change::NotTested),
        ] {
            assert_eq!(Change::from_verdicts(old, new), change, "{old:?} to {new:?}");
        }
    }
}
