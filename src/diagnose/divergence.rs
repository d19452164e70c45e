//! The result of a diagnosis.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::property::Properties;
use crate::model::{Phase, Rule};

/// The first difference between a run and the model that can explain the run's failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    /// The part that is equal for all programs that show one defect.
    #[serde(flatten)]
    pub key: DivergenceKey,
    /// The directive as written.
    pub construct: String,
    /// The line of that directive in the standalone source.
    pub line: usize,
    /// The clause that maps `item`, as written; `None` for an implicit map.
    pub clause: Option<String>,
    /// The storage concerned, in source syntax.
    pub item: String,
    /// What the specification requires.
    pub expected: String,
    /// What happened.
    pub actual: String,
    /// The rule that is violated.
    pub rule: Rule,
    /// The evidence for [`DivergenceKey::layer`].
    pub layer_reason: String,
    /// The storage that a faulting access touched, if its address belongs to a variable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// The preorder index of the construct's step.
    pub step_index: usize,
}

/// What identifies a divergence across programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DivergenceKey {
    /// What differs.
    pub kind: DivergenceKind,
    /// When it arises.
    pub phase: Phase,
    /// Which component is at fault.
    pub layer: Layer,
    /// How the item came to be mapped.
    pub properties: Properties,
}

impl DivergenceKey {
    /// Returns true if both have the same kind, phase and layer.
    pub fn has_same_class(&self, other: &DivergenceKey) -> bool {
        (self.kind, self.phase, self.layer) == (other.kind, other.phase, other.layer)
    }

    /// Returns true if `other` has this class and at least these properties.
    pub fn generalizes(&self, other: &DivergenceKey) -> bool {
        self.has_same_class(other) && self.properties.is_subset(other.properties)
    }
}

/// The kinds of divergence. Where several arise at one boundary, the earliest variant explains the
/// others.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum DivergenceKind {
    /// Only a part of an item is mapped, or more than the item.
    WrongExtent,
    /// An item gets no device storage.
    MissingAllocation,
    /// Storage that nothing maps gets a device copy.
    UnexpectedAllocation,
    /// An item is unmapped while its reference count is positive.
    EarlyRelease,
    /// An item stays mapped after its reference count has reached zero.
    MissingRelease,
    /// A device copy is not aligned for its type.
    MisalignedAllocation,
    /// A device pointer is not set to its pointee's device copy.
    MissingAttach,
    /// A device pointer is set to a wrong device address.
    WrongAttach,
    /// A value does not reach the device.
    MissingCopyToDevice,
    /// A value does not reach the host.
    MissingCopyToHost,
    /// A device value is overwritten.
    UnexpectedCopyToDevice,
    /// A host value is overwritten.
    UnexpectedCopyToHost,
    /// The data environment is correct, and the kernel accesses other storage.
    WrongKernelArgument,
    /// A kernel faults or leaves a wrong value, on a device whose kernels cannot be observed.
    KernelFailure,
    /// The program ends inside the runtime.
    RuntimeAbort,
    /// The runtime does not return.
    RuntimeHang,
}

/// The component at fault.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Layer {
    /// The map list that reached the runtime was already wrong.
    Compiler,
    /// The map list asked for the right action.
    Runtime,
    /// The map list does not tell.
    Unknown,
}
