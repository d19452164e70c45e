//! The symptom of a failure, without the ids and values that differ between programs.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::emit::Mismatch;
use crate::ir::IndirectionKind;
use crate::model::{Check, CheckKind, ExecutionSide, ValueClass};
use crate::toolchain::ProcessSignature;

/// What `toolchain/support/fence.c` prints when a kernel accesses host memory.
const HOST_ACCESS_MESSAGE: &str = "the kernel touched host memory";
/// What `toolchain/support/gcc.c` prints when an alignment check fails in a kernel.
const MISALIGNED_ACCESS_MESSAGE: &str = "the kernel used a misaligned address";

/// How a run failed. It is stored as its display text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Signature {
    /// A check failed. The second field is how the checked member is reached from its struct;
    /// [`Signature::generalize`] removes it.
    Check(CheckFailure, Option<IndirectionKind>),
    /// The compiler or the program ended abnormally.
    Process(ProcessSignature),
}

/// The ways in which a check can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CheckFailure {
    /// Storage is present after its last reference was released.
    StillPresent,
    /// Storage that must be mapped is not present.
    NotPresent,
    /// A device pointer does not point to its pointee's device copy.
    NotAttached,
    /// A defined value is wrong.
    WrongValue(ValueClass, ExecutionSide),
}

impl CheckFailure {
    /// Iterates over every check failure, with one `WrongValue` per value class and side.
    fn iter_all() -> impl Iterator<Item = CheckFailure> {
        itertools::iproduct!(ValueClass::VARIANTS, ExecutionSide::VARIANTS)
            .map(|(class, side)| CheckFailure::WrongValue(*class, *side))
            .chain([
                CheckFailure::StillPresent,
                CheckFailure::NotPresent,
                CheckFailure::NotAttached,
            ])
    }
}

impl Signature {
    /// Returns the signature of `check` failing with `mismatch`.
    pub fn from_mismatch(check: &Check, mismatch: &Mismatch) -> Signature {
        let failure = match check.kind {
            CheckKind::Presence if mismatch.expected == 0.0 => CheckFailure::StillPresent,
            CheckKind::Presence => CheckFailure::NotPresent,
            CheckKind::Address => CheckFailure::NotAttached,
            CheckKind::Value => {
                let class = check.classify_mismatch(mismatch.actual, mismatch.expected);
                CheckFailure::WrongValue(class, check.side)
            }
        };
        Signature::Check(failure, Some(check.indirection))
    }

    /// Removes what reduction or timing may change: the indirection kind of a failed check, and
    /// whether a program that does not terminate first exceeds its time or its memory limit.
    #[must_use]
    pub fn generalize(&self) -> Signature {
        match self {
            Signature::Check(failure, _) => Signature::Check(*failure, None),
            Signature::Process(ProcessSignature::MemoryLimit) => {
                Signature::Process(ProcessSignature::Timeout)
            }
            Signature::Process(_) => self.clone(),
        }
    }

    /// Whether the process exceeded its time or memory limit.
    pub fn is_nonterminating(&self) -> bool {
        self.generalize() == Signature::Process(ProcessSignature::Timeout)
    }

    /// Whether the strict CPU device stopped a kernel that accessed host memory.
    pub fn is_host_access(&self) -> bool {
        matches!(self, Signature::Process(ProcessSignature::Message(text)) if text == HOST_ACCESS_MESSAGE)
    }

    /// Whether an alignment check of the strict CPU device stopped a kernel.
    pub fn is_misaligned_access(&self) -> bool {
        matches!(self, Signature::Process(ProcessSignature::Message(text)) if text == MISALIGNED_ACCESS_MESSAGE)
    }

    /// Whether this is a message of the offload runtime, which C and Fortran share.
    pub fn is_runtime_message(&self) -> bool {
        matches!(self, Signature::Process(ProcessSignature::RuntimeMessage(_)))
    }
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            CheckFailure::StillPresent => formatter.write_str("presence: still present"),
            CheckFailure::NotPresent => formatter.write_str("presence: not present"),
            CheckFailure::NotAttached => formatter.write_str("reach: the pointer is not attached"),
            CheckFailure::WrongValue(class, side) => {
                write!(formatter, "value: {class} on the {side}")
            }
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Signature::Check(failure, Some(kind)) => write!(formatter, "{failure} ({kind})"),
            Signature::Check(failure, None) => failure.fmt(formatter),
            Signature::Process(signature) => signature.fmt(formatter),
        }
    }
}

impl From<Signature> for String {
    fn from(signature: Signature) -> String {
        signature.to_string()
    }
}

impl From<String> for Signature {
    fn from(text: String) -> Signature {
        let failure =
            CheckFailure::iter_all().find(|failure| text.starts_with(&failure.to_string()));
        let indirections = IndirectionKind::VARIANTS.iter().copied().map(Some).chain([None]);
        indirections
            .filter_map(|indirection| Some(Signature::Check(failure?, indirection)))
            .find(|signature| signature.to_string() == text)
            .unwrap_or_else(|| Signature::Process(ProcessSignature::from_stored(&text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_text_round_trips() {
        let stale = CheckFailure::WrongValue(ValueClass::Stale, ExecutionSide::Host);
        let kind = Some(IndirectionKind::PointerToMany);
        let message = "libgomp: Trying to map into device #";
        for (text, expected) in [
            ("value: stale on the host (pointer-to-many)", Signature::Check(stale, kind)),
            ("presence: still present", Signature::Check(CheckFailure::StillPresent, None)),
            ("passed the limit on memory", Signature::Process(ProcessSignature::MemoryLimit)),
            (message, Signature::Process(ProcessSignature::RuntimeMessage(message.into()))),
        ] {
            assert_eq!(Signature::from(text.to_owned()), expected);
            assert_eq!(expected.to_string(), text);
        }
    }
}
