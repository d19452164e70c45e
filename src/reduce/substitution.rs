//! Single edits of a reproducer that express the same computation with other constructs.

use std::collections::HashSet;

use super::check_selector::CheckSelector;
use super::edit::{EditKind, list_edits};
use crate::model::TestCase;

/// A reproducer with one substitution applied. If it passes, it is a control.
#[derive(Clone, Debug)]
pub struct Substitution {
    /// What the edit does. Compare this, never the description.
    pub kind: EditKind,
    /// The text for reports: "no mapper, the same items mapped explicitly".
    pub description: String,
    /// The edited program.
    pub candidate: TestCase,
}

/// Lists the distinct substitutions of `reproducer` that are legal, launch at least as many kernels
/// and keep the check that `selector` selects. Of several edits with the same kind and subject,
/// only the first that qualifies is listed.
pub fn list_substitutions(reproducer: &TestCase, selector: &CheckSelector) -> Vec<Substitution> {
    let mut program_hashes = HashSet::from([reproducer.program.compute_hash()]);
    let mut listed_edits = HashSet::new();
    let mut results = Vec::new();
    for edit in list_edits(&reproducer.program) {
        if !listed_edits.contains(&(edit.kind, edit.subject))
            && let Some(description) = edit.format_description()
            && let Some(candidate) = selector.validate_candidate(edit.build_program())
            && candidate.analysis.kernel_launch_count >= reproducer.analysis.kernel_launch_count
            && program_hashes.insert(candidate.program.compute_hash())
        {
            listed_edits.insert((edit.kind, edit.subject));
            results.push(Substitution { kind: edit.kind, description, candidate });
        }
    }
    results
}
