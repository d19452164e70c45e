//! Mapped storage blocks and their reference counts.

use index_vec::IndexVec;

use super::AllocationIndex;

/// The reference count of a `declare target enter` variable, which is never unmapped.
pub const INFINITE_REF_COUNT: u32 = u32::MAX;

/// The mapped block of each allocation.
pub type MappingTable = IndexVec<AllocationIndex, MappedBlock>;

/// The device storage of one allocation. The default is a block that has never been mapped.
#[derive(Clone, Copy, Debug, Default)]
pub struct MappedBlock {
    /// The reference count; 0 while the block is absent.
    pub ref_count: u32,
    /// The references from constructs that list only descriptors in this block. Interpretations of
    /// the specification differ on whether these count, so they are not in `ref_count`.
    pub descriptor_ref_count: u32,
    /// The number of descriptor ranges that created the block, or 0 if other ranges took part.
    pub creating_descriptor_count: usize,
    /// Whether one list item without a user mapper created the block, so that it has no gaps.
    pub is_contiguous: bool,
    /// Whether the block is absent and was mapped earlier.
    pub was_unmapped: bool,
}

impl MappedBlock {
    /// Returns true if the reference count is positive.
    pub fn is_mapped(&self) -> bool {
        self.ref_count > 0
    }
}
