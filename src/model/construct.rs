//! The kinds of device construct and the map types that each allows.

use strum::VariantNames;

use crate::ir::MapType;

/// A device construct, with the two ends of `target data` distinguished. The names and the order
/// of the variants are part of the stored coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Construct {
    /// `target`
    Kernel,
    /// The start of `target data`.
    DataBegin,
    /// The end of `target data`.
    DataEnd,
    /// `target enter data`
    Enter,
    /// `target exit data`
    Exit,
    /// `target update`
    Update,
}

impl Construct {
    /// Returns true if OpenMP 5.2 allows `map_type` on this construct.
    pub fn allows_map_type(self, map_type: MapType) -> bool {
        match (self, map_type) {
            (Construct::Update, _) => matches!(map_type, MapType::To | MapType::From),
            (Construct::Exit, _) => !matches!(map_type, MapType::To | MapType::Alloc),
            (Construct::Enter, MapType::From) => false,
            _ => !matches!(map_type, MapType::Release | MapType::Delete),
        }
    }

    /// Returns true for `target enter data` and `target exit data`.
    pub fn is_unstructured(self) -> bool {
        matches!(self, Construct::Enter | Construct::Exit)
    }
}
