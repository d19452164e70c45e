//! Removal of the code that an edit leaves empty, unused or dangling.

use std::collections::{HashMap, HashSet};

use super::rewrite::{
    edit_all_clauses, iter_typed_names, iter_typed_names_mut, retain_access_paths, rewrite_steps,
};
use crate::ir::{BoundSyntax, Name, Program, Segment, Step, Ty, iter_steps, visit_steps_mut};

/// Removes from `program` empty structs and steps, uses of undeclared names, and unused
/// declarations, and updates the members that hold section lengths.
pub fn remove_dead_code(program: &mut Program) {
    remove_empty_structs(program);
    let declared: HashSet<Name> =
        iter_typed_names(program).map(|(name, _)| name).chain([Name::MAPPER_VARIABLE]).collect();
    retain_access_paths(program, |access_path| {
        declared.contains(&access_path.root)
            && access_path.iter_members().all(|name| declared.contains(&name))
    });
    visit_steps_mut(&mut program.steps, &mut |step| {
        step.edit_object_lists(&mut |names| names.retain(|name| declared.contains(name)));
    });
    rewrite_steps(program, |_, step| prune_empty_step(step));
    remove_unused_declarations(program);
    update_length_members(program);
}

/// Removes each struct with no members, and the members and objects of its type. A struct is
/// declared before its uses, so one pass also removes the structs that this leaves empty.
fn remove_empty_structs(program: &mut Program) {
    let mut removed = HashSet::new();
    let is_declared = |ty: &Ty, removed: &HashSet<Name>| {
        ty.get_struct_name().is_none_or(|name| !removed.contains(&name))
    };
    program.types.retain_mut(|declaration| {
        declaration.members.retain(|member| is_declared(&member.ty, &removed));
        let first_type = declaration.members.first().map(|member| &member.ty);
        declaration.is_extension &= matches!(first_type, Some(Ty::Struct(_)));
        if first_type.is_none() {
            removed.insert(declaration.name);
        }
        first_type.is_some()
    });
    program.objects.retain(|object| is_declared(&object.ty, &removed));
}

/// Returns the steps that replace `step`: none if it has no clauses, operations or nested steps to
/// run, its body if it is a data region with no clauses, and otherwise `step` without its empty
/// branches.
fn prune_empty_step(mut step: Step) -> Vec<Step> {
    if let Step::Parallel(parallel) = &mut step {
        parallel.branches.retain(|branch| !branch.is_empty());
    }
    let has_no_clauses = step.get_directive().is_some_and(|directive| directive.clauses.is_empty());
    match step {
        Step::Enter(_) | Step::Exit(_) | Step::Update(_) if has_no_clauses => Vec::new(),
        Step::Kernel(kernel) if has_no_clauses && kernel.ops.is_empty() => Vec::new(),
        Step::Data(region) if has_no_clauses => region.body,
        Step::Call(_) | Step::Parallel(_) | Step::Taskgroup(_)
            if step.get_bodies().iter().all(Vec::is_empty) =>
        {
            Vec::new()
        }
        _ => vec![step],
    }
}

/// Removes the objects, structs and mappers that no step uses, and the `mapper` modifiers that name
/// a removed mapper.
fn remove_unused_declarations(program: &mut Program) {
    let mut used: HashSet<Name> =
        iter_steps(&program.steps).flat_map(Step::iter_object_names).collect();
    program.objects.retain(|object| used.contains(&object.name));
    used.extend(program.objects.iter().filter_map(|object| object.ty.get_struct_name()));
    for declaration in program.types.iter().rev() {
        if used.contains(&declaration.name) {
            used.extend(
                declaration.members.iter().filter_map(|member| member.ty.get_struct_name()),
            );
        }
    }
    program.types.retain(|declaration| used.contains(&declaration.name));
    let directives = iter_steps(&program.steps).filter_map(Step::get_directive);
    let clauses = directives.flat_map(|directive| &directive.clauses);
    used.extend(clauses.filter_map(|clause| clause.mapper));
    program.mappers.retain(|mapper| {
        !mapper.clauses.is_empty()
            && used.contains(&mapper.struct_name)
            && mapper.name.is_none_or(|name| used.contains(&name))
    });
    let mapper_names: Vec<Name> = program.mappers.iter().filter_map(|mapper| mapper.name).collect();
    edit_all_clauses(program, |clauses| {
        for clause in clauses {
            clause.mapper = clause.mapper.filter(|name| mapper_names.contains(name));
        }
    });
}

/// Sets each `size` member to the length of the first section that reads it. A section of another
/// length, or one whose `size` member was removed, gets literal bounds.
fn update_length_members(program: &mut Program) {
    let length_members =
        iter_typed_names(program).filter(|(_, ty)| matches!(ty, Ty::LengthField(_)));
    let declared: HashSet<Name> = length_members.map(|(name, _)| name).collect();
    let mut lengths = HashMap::new();
    program.edit_access_paths(|access_path| {
        for segment in &mut access_path.segments {
            if let Segment::Section(section) = segment
                && let BoundSyntax::Member(name) = section.bound_syntax
                && (!declared.contains(&name)
                    || *lengths.entry(name).or_insert(section.len) != section.len)
            {
                section.bound_syntax = BoundSyntax::Literal;
            }
        }
    });
    for (name, ty) in iter_typed_names_mut(program) {
        if let Some(&length) = lengths.get(&name) {
            *ty = Ty::LengthField(length);
        }
    }
}
