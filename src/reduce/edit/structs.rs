//! Edits of objects and struct declarations: their members and nesting.

use itertools::Itertools;

use super::EditCollector;
use super::kind::{EditKind, ReductionKind};
use super::language::{get_pointee_storage, has_modules};
use super::rewrite::{
    edit_construct_clauses, find_layer_segment, iter_typed_names_mut, retain_access_paths,
};
use crate::ir::{AccessPath, Member, Name, Program, Segment, Storage, Ty};

/// Adds, for each object and each struct member, the edit that removes it with all its uses.
pub(super) fn add_declaration_removals(collector: &mut EditCollector) {
    let program = collector.program;
    for name in program.objects.iter().map(|object| object.name) {
        collector.add_reduction(ReductionKind::RemoveObject, name, move |edited| {
            edited.objects.retain(|object| object.name != name);
        });
    }
    let members = program.types.iter().rev().flat_map(|declaration| &declaration.members);
    for name in members.map(|member| member.name) {
        collector.add_reduction(ReductionKind::RemoveMember, name, move |edited| {
            for declaration in &mut edited.types {
                declaration.members.retain(|member| member.name != name);
            }
        });
    }
}

/// Adds the edits that remove one level of struct nesting, from one object or from every use of a
/// struct.
pub(super) fn add_nesting_reductions(collector: &mut EditCollector) {
    let program = collector.program;
    for object in &program.objects {
        let members = program.get_members(&object.ty).iter();
        for member in members.filter(|member| !matches!(member.ty, Ty::LengthField(_))) {
            let operand = (object.name, member.name);
            collector.add_reduction(ReductionKind::HoistMember, operand, move |edited| {
                hoist_member(edited, object.name, member);
            });
        }
    }
    for declaration in &program.types {
        let members = &declaration.members;
        let only_member = members.iter().exactly_one().ok();
        let struct_members = members.iter().filter(|member| member.ty.get_struct_name().is_some());
        for member in only_member.into_iter().chain(struct_members).take(2) {
            collector.add_reduction(ReductionKind::InlineStruct, member.name, move |edited| {
                inline_struct(edited, declaration.name, member);
            });
        }
    }
}

/// Gives the object `object_name` the type of its `member`, and removes the uses of its other
/// members.
fn hoist_member(program: &mut Program, object_name: Name, member: &Member) {
    let is_in_object = |access_path: &AccessPath| access_path.root == object_name;
    retain_access_paths(program, |access_path| {
        !is_in_object(access_path)
            || access_path.iter_members().next().is_none_or(|first| first == member.name)
    });
    edit_construct_clauses(program, |clauses| {
        for clause in clauses.iter_mut().filter(|clause| is_in_object(&clause.access_path)) {
            clause.mapper = None;
        }
    });
    program.edit_access_paths(|access_path| {
        if is_in_object(access_path) {
            let prefix_length = find_layer_segment(access_path, member.name, 0)
                .unwrap_or(access_path.segments.len());
            access_path.segments.drain(..prefix_length);
        }
    });
    for object in program.objects.iter_mut().filter(|object| object.name == object_name) {
        object.ty = member.ty.clone();
    }
    convert_indirections_to_storage(program);
}

/// Replaces every use of the struct `struct_name` by the type of its `member`, and removes its
/// mappers and the uses of its other members.
fn inline_struct(program: &mut Program, struct_name: Name, member: &Member) {
    let siblings = (program.get_members(&Ty::Struct(struct_name)).iter())
        .map(|sibling| sibling.name)
        .filter(|&sibling| sibling != member.name)
        .collect_vec();
    program.mappers.retain(|mapper| mapper.struct_name != struct_name);
    retain_access_paths(program, |access_path| {
        access_path.iter_members().all(|name| !siblings.contains(&name))
    });
    program.edit_access_paths(|access_path| {
        access_path.segments.retain(|segment| *segment != Segment::Member(member.name));
    });
    for (_, ty) in iter_typed_names_mut(program) {
        if ty.get_struct_name() == Some(struct_name) {
            *ty.get_leaf_type_mut() = member.ty.clone();
        }
    }
    convert_indirections_to_storage(program);
}

/// Gives each object of pointer or allocatable type the type of its pointee and the equivalent
/// storage class, because the IR expresses an object's indirection only as a storage class.
fn convert_indirections_to_storage(program: &mut Program) {
    let mut converted = Vec::new();
    for object in &mut program.objects {
        if let Ty::Indirect { is_allocatable: allocatable, pointee, .. } = object.ty.clone() {
            object.storage =
                if allocatable { Storage::Heap } else { get_pointee_storage(program.lang) };
            object.has_target_attribute &= object.storage != Storage::Pointer;
            object.ty = *pointee;
            converted.push(object.name);
        }
    }
    program.edit_access_paths(|access_path| {
        if converted.contains(&access_path.root)
            && access_path.segments.first() == Some(&Segment::Deref)
        {
            access_path.segments.remove(0);
        }
    });
}

/// Adds the edits that change how structs are declared: type extension, member order, and whether
/// they are in a module.
pub(super) fn add_declaration_substitutions(collector: &mut EditCollector) {
    let program = collector.program;
    for (index, declaration) in program.types.iter().enumerate() {
        let name = declaration.name;
        if declaration.is_extension {
            collector.add_substitution(EditKind::RemoveTypeExtension, name, move |edited| {
                edited.types[index].is_extension = false;
            });
        } else if declaration.members.len() > 1 {
            collector.add_substitution(EditKind::ReverseMembers, name, move |edited| {
                edited.types[index].members.reverse();
            });
        }
    }
    let has_types = !program.types.is_empty();
    if has_modules(program.lang) && (has_types || program.uses_module) {
        let kind = match program.uses_module {
            true if !has_types => EditKind::RemoveEmptyModule,
            true => EditKind::MoveTypesOutOfModule,
            false => EditKind::MoveTypesIntoModule,
        };
        collector.add_substitution(kind, None, |edited| edited.uses_module = !edited.uses_module);
    }
}
