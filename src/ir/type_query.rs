//! Predicates on the structure of types.

use super::{Program, Segment, Ty};

impl Program {
    /// Returns true if `predicate` holds for `ty` or for a type nested in it. The search enters
    /// arrays, structs and allocatables, but does not follow pointers.
    pub fn contains_type(&self, ty: &Ty, predicate: impl Fn(&Ty) -> bool) -> bool {
        let mut pending = vec![ty];
        let mut visited_structs = Vec::new();
        while let Some(ty) = pending.pop() {
            match ty {
                _ if predicate(ty) => return true,
                Ty::Indirect { is_allocatable: false, .. } => {}
                Ty::Struct(name) if !visited_structs.contains(name) => {
                    visited_structs.push(*name);
                    pending.extend(self.get_members(ty).iter().map(|member| &member.ty));
                }
                _ => pending.extend(ty.get_inner_type()),
            }
        }
        false
    }

    /// Returns true if `ty` is an allocatable, or contains one that is not behind a pointer.
    pub fn has_allocatables(&self, ty: &Ty) -> bool {
        self.contains_type(ty, |nested| matches!(nested, Ty::Indirect { is_allocatable: true, .. }))
    }
}

impl Ty {
    /// Returns true if `segments` select all the data of this type: they are only dereferences and
    /// full-length sections. Segments below the innermost scalar or struct are ignored.
    pub fn is_fully_selected_by(&self, segments: &[Segment]) -> bool {
        self.iter_nested_types().zip(segments).all(|(ty, segment)| match (ty, segment) {
            (Ty::Array { len, .. }, Segment::Section(section)) => section.len == *len,
            _ => *segment == Segment::Deref,
        })
    }
}
