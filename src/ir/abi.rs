//! The sizes and member offsets of C types on an LP64 system.

use super::{Name, Program, Ty};

const POINTER_BYTE_SIZE: u64 = 8;

impl Program {
    /// Returns `sizeof(ty)`.
    pub(crate) fn compute_byte_size(&self, ty: &Ty) -> u64 {
        self.compute_size_and_alignment(ty).0
    }

    /// Returns `offsetof(struct_type, member_name)`.
    pub(crate) fn compute_member_offset(&self, struct_type: &Ty, member_name: Name) -> u64 {
        let mut offset = 0u64;
        for member in self.get_members(struct_type) {
            let (size, alignment) = self.compute_size_and_alignment(&member.ty);
            offset = offset.next_multiple_of(alignment);
            if member.name == member_name {
                break;
            }
            offset += size;
        }
        offset
    }

    /// Returns the size and the alignment of `ty` in bytes, with C's layout and padding.
    fn compute_size_and_alignment(&self, ty: &Ty) -> (u64, u64) {
        match ty {
            Ty::Scalar(scalar) => (scalar.get_byte_size(), scalar.get_byte_size()),
            Ty::LengthField(_) => self.compute_size_and_alignment(&Ty::INT),
            Ty::Indirect { .. } => (POINTER_BYTE_SIZE, POINTER_BYTE_SIZE),
            Ty::Array { len, element: element_type, .. } => {
                let (element_size, alignment) = self.compute_size_and_alignment(element_type);
                (element_size * u64::from(*len), alignment)
            }
            Ty::Struct(_) => {
                let (mut end_offset, mut max_alignment) = (0u64, 1);
                for member in self.get_members(ty) {
                    let (size, alignment) = self.compute_size_and_alignment(&member.ty);
                    end_offset = end_offset.next_multiple_of(alignment) + size;
                    max_alignment = max_alignment.max(alignment);
                }
                (end_offset.next_multiple_of(max_alignment), max_alignment)
            }
        }
    }
}
