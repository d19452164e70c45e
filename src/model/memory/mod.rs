//! The model's memory: the storage layout, the state of each element and the mapped blocks.

pub mod interval_map;
pub mod layout;
pub mod mapping_table;
pub mod rectangles;

use index_vec::define_index_type;

define_index_type! {
    /// An index into `Program::objects`.
    pub struct ObjectIndex = u32;
}

define_index_type! {
    /// Identifies a [`layout::LayoutNode`].
    pub struct NodeIndex = u32;
}

define_index_type! {
    /// Identifies a [`layout::LeafField`].
    pub struct FieldIndex = u32;
}

define_index_type! {
    /// Identifies a [`layout::AllocationSite`].
    pub struct SiteIndex = u32;
}

define_index_type! {
    /// Numbers the allocations of all sites consecutively.
    pub struct AllocationIndex = u32;
}
