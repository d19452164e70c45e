//! The rewrite primitives that edits are built from. A step index is a pre-order position.

use std::mem;

use crate::ir::{AccessPath, Clause, Name, Program, Segment, Step, Ty, visit_steps_mut};

/// Replaces each step by the steps that `rewrite` returns for its index and value. Nested steps are
/// rewritten before their parent.
pub(super) fn rewrite_steps(
    program: &mut Program,
    mut rewrite: impl FnMut(usize, Step) -> Vec<Step>,
) {
    /// Replaces each of `steps` with what `rewrite` returns for it, nested steps first. `rewrite`
    /// also receives the step's preorder index, counted by `next_index`.
    fn rewrite_body(
        steps: &mut Vec<Step>,
        next_index: &mut usize,
        rewrite: &mut impl FnMut(usize, Step) -> Vec<Step>,
    ) {
        for mut step in mem::take(steps) {
            let index = *next_index;
            *next_index += 1;
            step.get_bodies_mut()
                .iter_mut()
                .for_each(|body| rewrite_body(body, next_index, rewrite));
            steps.extend(rewrite(index, step));
        }
    }
    rewrite_body(&mut program.steps, &mut 0, &mut rewrite);
}

/// Replaces the step at `index` by the steps that `replace` returns for it.
pub(in crate::reduce) fn replace_step(
    program: &mut Program,
    index: usize,
    replace: impl Fn(Step) -> Vec<Step>,
) {
    rewrite_steps(
        program,
        |current, step| if current == index { replace(step) } else { vec![step] },
    );
}

/// Applies `edit` to the step at `index`.
pub(in crate::reduce) fn edit_step(program: &mut Program, index: usize, edit: impl Fn(&mut Step)) {
    replace_step(program, index, |mut step| {
        edit(&mut step);
        vec![step]
    });
}

/// Applies `edit` to the map or motion clauses of each construct, but not to those of mappers.
pub(super) fn edit_construct_clauses(
    program: &mut Program,
    mut edit: impl FnMut(&mut Vec<Clause>),
) {
    visit_steps_mut(&mut program.steps, &mut |step| {
        if let Some(directive) = step.get_directive_mut() {
            edit(&mut directive.clauses);
        }
    });
}

/// Applies `edit` to the clauses of each mapper and each construct.
pub(super) fn edit_all_clauses(program: &mut Program, mut edit: impl FnMut(&mut Vec<Clause>)) {
    program.mappers.iter_mut().for_each(|mapper| edit(&mut mapper.clauses));
    edit_construct_clauses(program, edit);
}

/// Removes each clause, kernel operation and host step whose access path fails `predicate`.
pub(super) fn retain_access_paths(program: &mut Program, predicate: impl Fn(&AccessPath) -> bool) {
    edit_all_clauses(program, |clauses| clauses.retain(|clause| predicate(&clause.access_path)));
    rewrite_steps(program, |_, mut step| {
        if let Step::Kernel(kernel) = &mut step {
            kernel.ops.retain(|operation| predicate(&operation.access_path));
        }
        if step.iter_access_paths().all(&predicate) { vec![step] } else { Vec::new() }
    });
}

/// Iterates over the name and type of every object and then of every struct member.
pub(super) fn iter_typed_names(program: &Program) -> impl Iterator<Item = (Name, &Ty)> {
    let members = program.iter_members().map(|member| (member.name, &member.ty));
    program.objects.iter().map(|object| (object.name, &object.ty)).chain(members)
}

/// Iterates over the name and mutable type of every object and then of every struct member.
pub(super) fn iter_typed_names_mut(program: &mut Program) -> impl Iterator<Item = (Name, &mut Ty)> {
    let members = program.types.iter_mut().flat_map(|declaration| &mut declaration.members);
    let members = members.map(|member| (member.name, &mut member.ty));
    program.objects.iter_mut().map(|object| (object.name, &mut object.ty)).chain(members)
}

/// Applies `edit` to the type of the object or member `name`, after descending through `layer`
/// array dimensions and indirections.
pub(super) fn edit_type_layer(
    program: &mut Program,
    name: Name,
    layer: usize,
    edit: impl FnOnce(&mut Ty),
) {
    let declaration = iter_typed_names_mut(program).find(|(declared, _)| *declared == name);
    if let Some(ty) =
        (0..layer).fold(declaration.map(|(_, ty)| ty), |ty, _| ty?.get_inner_type_mut())
    {
        edit(ty);
    }
}

/// Returns the index of the segment of `access_path` that selects from `layer` of the type of the
/// object or member `name`, or `None` if the path does not go through `name`. The index is out of
/// range if the path ends before that layer.
pub(super) fn find_layer_segment(
    access_path: &AccessPath,
    name: Name,
    layer: usize,
) -> Option<usize> {
    let member = access_path.segments.iter().position(|segment| *segment == Segment::Member(name));
    let first = member.map(|index| index + 1).or((access_path.root == name).then_some(0))?;
    Some(first + layer)
}

/// Returns the last member of `access_path`, or its object if it has no member. Edits of the
/// enclosing structs do not change this name.
pub(super) fn get_leaf_name(access_path: &AccessPath) -> Name {
    access_path.iter_members().next_back().unwrap_or(access_path.root)
}

/// Returns the variant and the first object of `step`. These identify it in edit keys, because
/// they rarely change when other steps or its later clauses are removed.
pub(super) fn compute_step_key(step: &Step) -> (mem::Discriminant<Step>, Option<Name>) {
    (mem::discriminant(step), step.iter_access_paths().next().map(|access_path| access_path.root))
}
