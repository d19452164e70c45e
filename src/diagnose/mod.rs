//! Diagnosis: finds the first divergence of a traced run from the model.
//!
//! A divergence explains a failure and never makes one. Differences that no legal program can
//! observe, such as an unused variable that is not mapped, are reported only if they lead to a
//! later difference in the same element.

mod compare;
mod describe;
mod divergence;
mod layer;
mod log;
mod map_list;
mod property;
mod rule;
mod search;
mod summary;

pub use divergence::{Divergence, DivergenceKey, DivergenceKind, Layer};
pub use property::{Properties, Property};
pub use search::{RunEnd, TracedRun};
pub use summary::format_summary;
