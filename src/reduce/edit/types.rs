//! Edits of the type of an object or member: storage class, indirections, rank and element type.

use itertools::Itertools;

use super::EditCollector;
use super::kind::{EditKind, ReductionKind};
use super::language::{has_allocatables, list_host_storage_classes};
use super::rewrite::{edit_type_layer, find_layer_segment, iter_typed_names, iter_typed_names_mut};
use crate::ir::{Name, Object, Program, Scalar, Segment, Storage, Ty};

/// Adds the edits of each object's storage class, of the type of each object and member, and of all
/// element types at once.
pub(super) fn add_type_edits(collector: &mut EditCollector) {
    let program = collector.program;
    for (index, object) in program.objects.iter().enumerate() {
        add_storage_substitutions(collector, index, object);
    }
    for (name, ty) in iter_typed_names(program) {
        for (layer, ty) in ty.iter_nested_types().enumerate() {
            add_type_layer_edits(collector, name, layer, ty);
        }
        if !ty.iter_nested_types().any(Ty::is_array) && !matches!(ty, Ty::LengthField(_)) {
            let innermost_layer = ty.iter_nested_types().count() - 1;
            collector.add_substitution(EditKind::WrapInArray, name, move |edited| {
                wrap_in_array(edited, name, innermost_layer);
            });
        }
    }
    let has_non_integer = iter_typed_names(program)
        .any(|(_, ty)| matches!(ty.get_leaf_type(), Ty::Scalar(scalar) if *scalar != Scalar::Int));
    let (kind, new_scalar) = match has_non_integer {
        true => (EditKind::ElementsToIntegers, Scalar::Int),
        false => (EditKind::IntegersToDoubles, Scalar::Double),
    };
    collector.add_substitution(kind, None, move |edited| {
        for (_, ty) in iter_typed_names_mut(edited) {
            if let Ty::Scalar(scalar) = ty.get_leaf_type_mut() {
                *scalar = new_scalar;
            }
        }
    });
}

/// Adds the edits that change the storage class of `object`, the object at `index`, or remove its
/// `TARGET` attribute.
fn add_storage_substitutions(collector: &mut EditCollector, index: usize, object: &Object) {
    let storage_classes = list_host_storage_classes(collector.program.lang);
    for &to in storage_classes.iter().filter(|&&to| to != object.storage) {
        // An object that was a pointer may need the TARGET attribute for its address to be taken.
        let was_pointer = object.storage == Storage::Pointer;
        for is_target in [object.has_target_attribute, object.has_target_attribute || was_pointer]
            .into_iter()
            .dedup()
        {
            collector.add_substitution(
                EditKind::ChangeStorage { to },
                object.name,
                move |edited| {
                    edited.objects[index].storage = to;
                    edited.objects[index].has_target_attribute =
                        is_target && to != Storage::Pointer;
                },
            );
        }
    }
    if object.has_target_attribute {
        collector.add_substitution(EditKind::RemoveTargetAttribute, object.name, move |edited| {
            edited.objects[index].has_target_attribute = false;
        });
    }
}

/// Adds the edits that remove or replace `ty`, which is at `layer` of the type of the object or
/// member `name`.
fn add_type_layer_edits(collector: &mut EditCollector, name: Name, layer: usize, ty: &Ty) {
    let replace_with = move |replacement: Ty| {
        move |edited: &mut Program| {
            edit_type_layer(edited, name, layer, |ty| ty.clone_from(&replacement));
        }
    };
    let remove_layer = move |edited: &mut Program| remove_type_layer(edited, name, layer);
    match ty.clone() {
        Ty::Indirect { is_allocatable: allocatable, is_null: null, pointee } => {
            let (embed_kind, convert_kind) = match allocatable {
                true => (EditKind::EmbedAllocatable, EditKind::AllocatableToPointer),
                false => (EditKind::EmbedPointee, EditKind::PointerToAllocatable),
            };
            collector.add_substitution(embed_kind, name, remove_layer);
            if has_allocatables(collector.program.lang) {
                let converted = Ty::Indirect {
                    is_allocatable: !allocatable,
                    is_null: null,
                    pointee: pointee.clone(),
                };
                collector.add_substitution(convert_kind, name, replace_with(converted));
                // The predefined mapper copies allocatables, so this edit could make a user-defined
                // mapper redundant and lead the reduction to a defect of the predefined one.
                if !collector.program.mappers.is_empty() {
                    collector.exclude_last_from_minimizer();
                }
            }
            if null {
                let allocated = pointee.into_indirect(allocatable);
                collector.add_substitution(EditKind::AllocateNull, name, replace_with(allocated));
            }
        }
        Ty::Array { len, lower_bound: lower, element } => {
            if len == 1 {
                collector.add_substitution(EditKind::UnwrapArray, name, remove_layer);
            } else {
                collector.add_reduction(
                    ReductionKind::RemoveDimension,
                    (name, layer),
                    remove_layer,
                );
            }
            if lower.is_some() {
                let array = element.into_array(len);
                collector.add_substitution(EditKind::RemoveLowerBound, name, replace_with(array));
            }
        }
        Ty::Scalar(_) | Ty::LengthField(_) if *ty != Ty::INT => {
            collector.add_reduction(ReductionKind::ElementToInteger, name, replace_with(Ty::INT));
        }
        _ => {}
    }
}

/// Inserts a dimension of length 1 at `layer` of the type of the object or member `name`, and the
/// index 0 into the access paths that reach that layer.
fn wrap_in_array(program: &mut Program, name: Name, layer: usize) {
    edit_type_layer(program, name, layer, |ty| *ty = ty.clone().into_array(1));
    program.edit_access_paths(|access_path| {
        if let Some(position) = find_layer_segment(access_path, name, layer)
            && position <= access_path.segments.len()
        {
            access_path.segments.insert(position, Segment::Index(0));
        }
    });
}

/// Removes the dimension or indirection at `layer` of the type of the object or member `name`, and
/// the corresponding segment of each access path.
fn remove_type_layer(program: &mut Program, name: Name, layer: usize) {
    edit_type_layer(program, name, layer, |ty| *ty = ty.get_inner_type().unwrap_or(ty).clone());
    program.edit_access_paths(|access_path| {
        if let Some(position) = find_layer_segment(access_path, name, layer)
            && position < access_path.segments.len()
        {
            access_path.segments.remove(position);
        }
    });
}
