//! The kinds of changes that a finding records as controls or as having no effect.

mod format1;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Control, Finding};
use crate::reduce::EditKind;
use format1::parse_format1_description;

/// What a change to a reproducer or its build does, independent of the variable or type that it is
/// applied to. Findings are compared by these, never by descriptions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ChangeKind {
    /// An edit of the program.
    Edit(EditKind),
    /// A change to how the program is built or run.
    Build(BuildChange),
    /// A stored description that format 1 does not define, with its quoted names blanked.
    Unrecognized(String),
}

/// One change to the build or run options. It is displayed as the text for reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum BuildChange {
    /// Omits one compiler flag.
    RemoveFlag {
        /// The flag that is omitted.
        flag: String,
    },
    /// Replaces the `-O` flag.
    ChangeOptimizationLevel {
        /// The previous flag.
        from: String,
        /// The new flag.
        to: String,
    },
    /// Uses another memory mode of the toolchain.
    ChangeMemoryMode {
        /// The name of the previous mode.
        from: String,
        /// The name of the new mode.
        to: String,
    },
    /// Compiles a C source as C instead of C++.
    CompileAsC,
    /// Leaves `OMP_TARGET_OFFLOAD` unset instead of `mandatory`.
    MakeOffloadOptional,
}

impl fmt::Display for BuildChange {
    /// Describes the change as a phrase, such as `built with -O0 instead of -O2`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            BuildChange::RemoveFlag { flag } => write!(f, "built without {flag}"),
            BuildChange::ChangeOptimizationLevel { from, to } => {
                write!(f, "built with {to} instead of {from}")
            }
            BuildChange::ChangeMemoryMode { from, to } => {
                write!(f, "{to} memory instead of {from}")
            }
            BuildChange::CompileAsC => f.write_str("built as C instead of C++"),
            BuildChange::MakeOffloadOptional => {
                f.write_str("run without OMP_TARGET_OFFLOAD=mandatory")
            }
        }
    }
}

impl Finding {
    /// Lists the kind of each control: the changes after which the reproducer passes.
    pub(super) fn list_control_kinds(&self) -> Vec<ChangeKind> {
        let resolve_kind = |control: &Control| {
            control.kind.clone().unwrap_or_else(|| parse_format1_description(&control.change))
        };
        self.controls.iter().map(resolve_kind).collect()
    }

    /// Lists the kind of each change after which the reproducer still fails.
    pub(super) fn list_ineffective_kinds(&self) -> Vec<ChangeKind> {
        if !self.ineffective_kinds.is_empty() {
            return self.ineffective_kinds.clone();
        }
        self.ineffective_changes
            .iter()
            .map(|description| parse_format1_description(description))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::finding::tests::create_sample_finding;
    use crate::ir::MapType;
    use crate::reduce::TargetConstruct;

    #[test]
    fn stored_kinds_round_trip_and_override_descriptions() {
        let (from, to, construct) = (MapType::To, MapType::Alloc, TargetConstruct::TargetEnterData);
        let edit = ChangeKind::Edit(EditKind::ChangeMapType { from, to, construct });
        let build = ChangeKind::Build(BuildChange::RemoveFlag { flag: "-g".into() });
        let mut finding = create_sample_finding();
        finding.controls[0].kind = Some(edit.clone());
        finding.ineffective_kinds = vec![build.clone()];

        let stored = serde_json::to_value(&finding).unwrap();
        let expected_edit = json!({
            "type": "change-map-type", "from": "to", "to": "alloc", "construct": "target-enter-data"
        });
        assert_eq!(stored["controls"][0]["kind"], expected_edit);
        assert_eq!(stored["irrelevant_kinds"], json!([{ "type": "remove-flag", "flag": "-g" }]));

        let loaded: Finding = serde_json::from_value(stored).unwrap();
        assert_eq!(loaded.list_control_kinds()[0], edit);
        assert_eq!(loaded.list_ineffective_kinds(), [build]);
    }
}
