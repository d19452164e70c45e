//! Every program edit that the minimizer and the search for controls can apply.
//!
//! An edit may produce an illegal program: callers validate each result with the model.

mod clauses;
mod cleanup;
mod description;
mod kernels;
mod kind;
mod language;
mod mappers;
mod rewrite;
mod sizes;
mod steps;
mod structs;
mod types;

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::ir::{Name, Program, Step, iter_steps, visit_steps_mut};
pub(super) use cleanup::remove_dead_code;
use kind::ReductionKind;
pub use kind::{EditKind, TargetConstruct};
pub(super) use rewrite::{edit_step, replace_step};
pub(super) use sizes::{
    Dimension, MAX_SMALL_LENGTH, compress_indices, list_dimensions, resize_dimension,
};

/// Identifies an edit by its kind and the names that it affects, not by step index, so that the
/// same edit has the same key after other edits. Unique among the edits of one program.
pub(super) type EditKey = u64;

/// One change to one program, applied on demand.
pub(super) struct Edit<'a> {
    pub key: EditKey,
    pub kind: EditKind,
    /// The object, member or struct that a substitution changes, if it changes only one.
    pub subject: Option<Name>,
    /// False for an edit that is tried only as a control.
    pub is_used_by_minimizer: bool,
    transform: Box<dyn Fn(&mut Program) + 'a>,
    program: &'a Program,
}

impl Edit<'_> {
    /// Returns a copy of the program with this edit applied and dead code removed.
    pub fn build_program(&self) -> Program {
        let mut program = self.program.clone();
        (self.transform)(&mut program);
        remove_dead_code(&mut program);
        program
    }

    /// Returns the text that reports show for a substitution, or `None` for a reduction.
    pub fn format_description(&self) -> Option<String> {
        description::format_description(self.kind, self.subject, self.program.lang)
    }
}

/// Lists every edit of `program`, starting with those that usually remove the most code.
pub(super) fn list_edits(program: &Program) -> Vec<Edit<'_>> {
    let mut collector = EditCollector { program, edits: Vec::new(), used_keys: HashSet::new() };
    structs::add_declaration_removals(&mut collector);
    steps::add_step_removals(&mut collector);
    kernels::add_operation_removals(&mut collector);
    structs::add_nesting_reductions(&mut collector);
    mappers::add_mapper_edits(&mut collector);
    clauses::add_clause_edits(&mut collector);
    steps::add_construct_substitutions(&mut collector);
    steps::add_concurrency_edits(&mut collector);
    kernels::add_kernel_edits(&mut collector);
    types::add_type_edits(&mut collector);
    structs::add_declaration_substitutions(&mut collector);
    sizes::add_dimension_edits(&mut collector);
    steps::add_host_access_reductions(&mut collector);
    collector.edits
}

/// Collects the edits of `program` and gives each a unique key.
struct EditCollector<'a> {
    program: &'a Program,
    edits: Vec<Edit<'a>>,
    used_keys: HashSet<EditKey>,
}

impl<'a> EditCollector<'a> {
    /// Adds an edit that only makes the program smaller. `operand` distinguishes it from the other
    /// edits of the same `kind`, and must not depend on step indices.
    fn add_reduction(
        &mut self,
        kind: ReductionKind,
        operand: impl Hash,
        transform: impl Fn(&mut Program) + 'a,
    ) {
        self.push_edit(EditKind::Reduction(kind), None, operand, transform);
    }

    /// Adds an edit that expresses the same computation with other constructs. `subject` is the
    /// object, member or struct that it changes, or `None`.
    fn add_substitution(
        &mut self,
        kind: EditKind,
        subject: impl Into<Option<Name>>,
        transform: impl Fn(&mut Program) + 'a,
    ) {
        let subject = subject.into();
        self.push_edit(kind, subject, subject, transform);
    }

    /// Adds one substitution that applies `transform` to every step.
    fn add_global_substitution(&mut self, kind: EditKind, transform: impl Fn(&mut Step) + 'a) {
        self.add_substitution(kind, None, move |program| {
            visit_steps_mut(&mut program.steps, &mut |step| transform(step));
        });
    }

    /// Appends an edit whose key is the hash of `kind` and `operand`, incremented until unique.
    fn push_edit(
        &mut self,
        kind: EditKind,
        subject: Option<Name>,
        operand: impl Hash,
        transform: impl Fn(&mut Program) + 'a,
    ) {
        let mut hasher = DefaultHasher::new();
        (kind, operand).hash(&mut hasher);
        let mut key = hasher.finish();
        while !self.used_keys.insert(key) {
            key = key.wrapping_add(1);
        }
        let (transform, program) = (Box::new(transform), self.program);
        self.edits.push(Edit {
            key,
            kind,
            subject,
            is_used_by_minimizer: true,
            transform,
            program,
        });
    }

    /// Marks the most recently added edit, if any, as one that the minimizer skips. It is still
    /// tried as a control.
    fn exclude_last_from_minimizer(&mut self) {
        if let Some(edit) = self.edits.last_mut() {
            edit.is_used_by_minimizer = false;
        }
    }

    /// Lists all steps, nested ones included, with their pre-order indices.
    fn list_indexed_steps(&self) -> Vec<(usize, &'a Step)> {
        iter_steps(&self.program.steps).enumerate().collect()
    }
}
