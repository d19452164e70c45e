//! The state of the device data environment that the model requires at each construct boundary,
//! sampled at a bounded number of elements.

use std::ops::Range;

use enumset::EnumSet;

use super::construct::Construct;
use crate::ir::{AccessPath, MapType, Modifier, Scalar};

/// What a correct implementation shows when a program is traced.
#[derive(Clone, Debug, Default)]
pub struct ExpectedTrace {
    /// The sampled elements, in declaration order.
    pub probes: Vec<Probe>,
    /// The points at which the state is compared, in execution order. No task or thread runs
    /// concurrently with any of them.
    pub boundaries: Vec<Boundary>,
    /// Every map entry, map exit and update, in the model's execution order.
    pub operations: Vec<DataOperation>,
}

/// One sampled scalar, length member, pointer or allocatable.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Selects the element. It has no sections.
    pub access_path: AccessPath,
    /// The element's type.
    pub kind: ProbeKind,
    /// Equal for probes that differ only in their subscripts.
    pub field_index: usize,
    /// Equal for probes in one variable or in one pointee.
    pub allocation_index: usize,
}

/// The type of a [`Probe`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    /// A scalar or a length member.
    Number(Scalar),
    /// A pointer or allocatable.
    Pointer {
        /// The [`Probe::allocation_index`] of its pointee; `None` for a null pointer.
        pointee_index: Option<usize>,
        /// Whether it is the address of an array in a Fortran descriptor. The probe then includes
        /// the descriptor's second word.
        is_array_descriptor: bool,
    },
}

impl ProbeKind {
    /// Returns the number of bytes that the probe covers.
    pub fn get_byte_size(self) -> u64 {
        match self {
            ProbeKind::Number(scalar) => scalar.get_byte_size(),
            ProbeKind::Pointer { is_array_descriptor: true, .. } => 16,
            ProbeKind::Pointer { .. } => 8,
        }
    }
}

/// The content that one copy of a probe must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedContent {
    /// Any content is correct.
    Undefined,
    /// This number.
    Number(i64),
    /// The pointer value that the host program assigned.
    HostPointer,
    /// The address of the pointee's device copy.
    AttachedPointer,
}

/// The required state of one probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpectedState {
    /// The host copy.
    pub host: ExpectedContent,
    /// The device copy; `None` if the element is not mapped.
    pub device: Option<ExpectedContent>,
    /// Whether any part of its allocation is mapped.
    pub is_allocation_mapped: bool,
}

/// Where in a step a [`Boundary`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Before the step.
    Before,
    /// At the start of the body of `target data`.
    BodyStart,
    /// At the end of the body of `target data`.
    BodyEnd,
    /// After the map entry of `target`. Only the CPU devices can observe it.
    KernelStart,
    /// Before the map exit of `target`. Only the CPU devices can observe it.
    KernelEnd,
    /// After the step.
    After,
}

/// A point in the execution, with the state required there.
#[derive(Clone, Debug)]
pub struct Boundary {
    /// The preorder index of the step.
    pub step_index: usize,
    /// The point within that step.
    pub position: Position,
    /// The state of each of [`ExpectedTrace::probes`].
    pub states: Vec<ExpectedState>,
    /// The indices of the operations since the previous boundary.
    pub operations: Range<usize>,
}

/// What a construct does at one point.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    /// It maps its list items.
    Entry,
    /// Its kernel runs.
    Kernel,
    /// It unmaps its list items.
    Exit,
    /// It copies the list items of `target update`.
    Update,
}

/// The map entry, the map exit or the update of one construct.
#[derive(Clone, Debug)]
pub struct DataOperation {
    /// The preorder index of the construct's step.
    pub step_index: usize,
    /// The construct.
    pub construct: Construct,
    /// Any phase but [`Phase::Kernel`].
    pub phase: Phase,
    /// Whether it may run concurrently with the host or with another construct.
    pub is_concurrent: bool,
    /// Whether the construct is in a procedure, where the objects are parameters.
    pub in_procedure: bool,
    /// How it treats each of [`ExpectedTrace::probes`]; `None` if no list item covers the probe.
    pub mappings: Vec<Option<ElementMapping>>,
}

/// How the list items of one [`DataOperation`] cover one element.
#[derive(Clone, Copy, Debug)]
pub struct ElementMapping {
    /// The index of the clause that covers it; `None` for an implicit map.
    pub clause_index: Option<usize>,
    /// The map type, after decay through mappers.
    pub map_type: MapType,
    /// The modifiers of all the clauses that cover it.
    pub modifiers: EnumSet<Modifier>,
    /// The number of nested user mappers that lead to it.
    pub mapper_depth: u32,
    /// Whether it lies in an array whose elements invoke user mappers.
    pub in_mapper_array: bool,
    /// Whether several clauses cover this element.
    pub is_repeated: bool,
    /// Whether another clause covers a part of the same allocation.
    pub has_sibling_item: bool,
    /// Whether only a Fortran pointer that the specification does not map is meant.
    pub is_optional: bool,
    /// The reference count of its block before the operation.
    pub ref_count: u32,
    /// Whether the operation must copy it to the device.
    pub copies_to_device: bool,
    /// Whether the operation must copy it to the host.
    pub copies_to_host: bool,
}
