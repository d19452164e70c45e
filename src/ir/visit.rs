//! Traversal of the steps, access paths and object names of a program.

use super::{AccessPath, Name, Program, Step};

/// Iterates over `steps` and all nested steps in pre-order. A step's position in this order is its
/// step index.
pub fn iter_steps(steps: &[Step]) -> impl Iterator<Item = &Step> {
    let mut pending: Vec<&Step> = steps.iter().rev().collect();
    std::iter::from_fn(move || {
        let step = pending.pop()?;
        pending.extend(step.get_bodies().iter().flatten().rev());
        Some(step)
    })
}

/// Calls `visit` on each of `steps` and all nested steps, in pre-order.
pub fn visit_steps_mut(steps: &mut [Step], visit: &mut impl FnMut(&mut Step)) {
    for step in steps {
        visit(step);
        step.get_bodies_mut().iter_mut().for_each(|body| visit_steps_mut(body, visit));
    }
}

impl Step {
    /// Iterates over the access paths in the clauses and operands of this step, excluding nested
    /// steps.
    pub fn iter_access_paths(&self) -> impl Iterator<Item = &AccessPath> {
        let (operand, ops) = match self {
            Step::Write(path)
            | Step::Check(path)
            | Step::Presence(path)
            | Step::Reallocate(path) => (Some(path), &[][..]),
            Step::Kernel(kernel) => (None, &kernel.ops[..]),
            _ => (None, &[][..]),
        };
        let clauses = self.get_directive().into_iter().flat_map(|directive| &directive.clauses);
        clauses
            .map(|clause| &clause.access_path)
            .chain(operand)
            .chain(ops.iter().map(|op| &op.access_path))
    }

    /// Calls `edit` on each access path of [`Step::iter_access_paths`].
    pub fn edit_access_paths(&mut self, edit: &mut impl FnMut(&mut AccessPath)) {
        if let Some(directive) = self.get_directive_mut() {
            directive.clauses.iter_mut().for_each(|clause| edit(&mut clause.access_path));
        }
        match self {
            Step::Write(path)
            | Step::Check(path)
            | Step::Presence(path)
            | Step::Reallocate(path) => edit(path),
            Step::Kernel(kernel) => kernel.ops.iter_mut().for_each(|op| edit(&mut op.access_path)),
            _ => {}
        }
    }

    /// Iterates over the objects that this step references, with duplicates and excluding nested
    /// steps.
    pub fn iter_object_names(&self) -> impl Iterator<Item = Name> {
        let depend_lists =
            self.get_directive().map(|directive| [&directive.depend_in, &directive.depend_inout]);
        let kernel_lists = match self {
            Step::Kernel(kernel) => {
                Some([&kernel.firstprivate, &kernel.device_pointers, &kernel.device_addresses])
            }
            _ => None,
        };
        let lists = depend_lists.into_iter().flatten().chain(kernel_lists.into_iter().flatten());
        self.iter_access_paths().map(|path| path.root).chain(lists.flatten().copied())
    }

    /// Calls `edit` on each clause list of this step that holds object names instead of access
    /// paths: `depend`, `firstprivate`, `is_device_ptr` and `has_device_addr`.
    pub fn edit_object_lists(&mut self, edit: &mut impl FnMut(&mut Vec<Name>)) {
        if let Some(directive) = self.get_directive_mut() {
            edit(&mut directive.depend_in);
            edit(&mut directive.depend_inout);
        }
        if let Step::Kernel(kernel) = self {
            edit(&mut kernel.firstprivate);
            edit(&mut kernel.device_pointers);
            edit(&mut kernel.device_addresses);
        }
    }
}

impl Program {
    /// Calls `edit` on every access path in the mappers and steps.
    pub fn edit_access_paths(&mut self, mut edit: impl FnMut(&mut AccessPath)) {
        let clauses = self.mappers.iter_mut().flat_map(|mapper| &mut mapper.clauses);
        clauses.for_each(|clause| edit(&mut clause.access_path));
        visit_steps_mut(&mut self.steps, &mut |step| step.edit_access_paths(&mut edit));
    }
}
