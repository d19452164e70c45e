//! The key by which failures are bucketed before reduction.

use std::fmt;

use super::signature::Signature;
use crate::diagnose::{Divergence, DivergenceKey, DivergenceKind, Layer, Properties};

/// What all failures of one defect on one toolchain have in common. Different defects can have the
/// same cause; `finding::matching` tells those apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// A failure with a divergence.
    Divergence {
        /// The divergence's key without its properties.
        class: DivergenceKey,
        /// The message, if the program aborted inside the runtime.
        abort_message: Option<Signature>,
    },
    /// The generalized signature of a build failure, or of a failure with no divergence.
    Symptom(Signature),
}

impl Cause {
    /// Returns the cause of a failure with `signature` and `divergence`.
    pub fn new(signature: &Signature, divergence: Option<&Divergence>) -> Cause {
        match divergence {
            Some(Divergence { key, .. }) => Cause::Divergence {
                class: DivergenceKey { properties: Properties::empty(), ..*key },
                abort_message: (key.kind == DivergenceKind::RuntimeAbort)
                    .then(|| signature.generalize()),
            },
            None => Cause::Symptom(signature.generalize()),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (DivergenceKey { kind, phase, layer, .. }, abort_message) = match self {
            Cause::Divergence { class, abort_message } => (class, abort_message),
            Cause::Symptom(signature) => return signature.fmt(formatter),
        };
        write!(formatter, "{kind} ({phase}")?;
        if *layer != Layer::Unknown {
            write!(formatter, ", {layer}")?;
        }
        formatter.write_str(")")?;
        abort_message.iter().try_for_each(|message| write!(formatter, ": {message}"))
    }
}
