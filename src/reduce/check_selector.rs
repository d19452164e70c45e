//! Identification of the failing check across edits, which change check numbers.

use crate::ir::{Name, Program, iter_steps};
use crate::model::TestCase;
use crate::model::{Check, CheckKind, ExecutionSide};

/// Selects the checks that correspond to the failing check of the original program. The default
/// value is for a failure with no failing check, such as a crash, and matches no check.
#[derive(Clone, Copy, Debug, Default)]
pub struct CheckSelector(Option<CheckKey>);

/// The properties of a check that edits preserve. Edits never rename an object or member.
#[derive(Clone, Copy, Debug)]
struct CheckKey {
    kind: CheckKind,
    side: ExecutionSide,
    /// The expected result of a presence check.
    expected_presence: Option<bool>,
    object: Name,
    /// The last member in the check's access path.
    member: Option<Name>,
}

impl CheckSelector {
    /// Returns the selector that matches `check` and its counterparts in edited programs.
    pub fn from_check(check: &Check) -> CheckSelector {
        CheckSelector(Some(CheckKey {
            kind: check.kind,
            side: check.side,
            expected_presence: check.get_expected_presence(),
            object: check.access_path.root,
            member: check.access_path.iter_members().next_back(),
        }))
    }

    /// Converts a selector for `original` into one for `renamed`, which must differ from `original`
    /// only in its names.
    pub fn translate_names(self, original: &Program, renamed: &Program) -> CheckSelector {
        let find_new_name = |name| {
            let mut name_pairs = original.iter_declared_names().zip(renamed.iter_declared_names());
            name_pairs.find_map(|(old_name, new_name)| (old_name == name).then_some(new_name))
        };
        CheckSelector(self.0.map(|key| CheckKey {
            object: find_new_name(key.object).unwrap_or(key.object),
            member: key.member.and_then(find_new_name),
            ..key
        }))
    }

    /// Whether `check`, a check of `program`, corresponds to the selected check. The member is
    /// ignored if `program` no longer declares it.
    pub fn matches_check(&self, program: &Program, check: &Check) -> bool {
        self.0.is_some_and(|key| {
            let declared_member =
                key.member.filter(|&name| program.iter_members().any(|member| member.name == name));
            (check.kind, check.side, check.get_expected_presence(), check.access_path.root)
                == (key.kind, key.side, key.expected_presence, key.object)
                && declared_member
                    .is_none_or(|name| check.access_path.iter_members().any(|used| used == name))
        })
    }

    /// Returns `program` as a candidate if it is legal, has a device construct, and still has the
    /// selected check, if there is one.
    pub(super) fn validate_candidate(&self, program: Program) -> Option<TestCase> {
        iter_steps(&program.steps).find(|step| step.get_directive().is_some())?;
        let candidate = TestCase::new(program).ok()?;
        let mut checks = candidate.analysis.checks.iter();
        (self.0.is_none() || checks.any(|check| self.matches_check(&candidate.program, check)))
            .then_some(candidate)
    }
}
