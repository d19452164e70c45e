//! An executable model of the OpenMP device data environment. It alone decides whether a program
//! is legal and which values a legal program must compute.
//!
//! The model keeps a host copy and a device copy of each element, and tracks whether each is
//! defined. A defined read always returns the latest write, so the expected values also hold when
//! host and device share memory. The model is sound but not complete: it rejects a program whose
//! legality it cannot establish.

mod analysis;
mod construct;
mod coverage;
mod fault_injection;
mod features;
mod interpreter;
mod language;
mod memory;
mod rejection;
mod rule;
mod test_case;
#[cfg(test)]
mod tests;
mod trace;
mod validate;

pub use analysis::{
    ADDEND, Access, AffineExpr, Analysis, Check, CheckKind, ExecutionSide, StepEffect, ValueClass,
};
pub use construct::Construct;
pub use coverage::{CoveragePair, CoverageTriple};
pub use fault_injection::InjectedFault;
pub use features::LARGE_ARRAY_LENGTH;
pub use interpreter::{AccessibleRange, Interpreter};
pub use memory::layout::Layout;
pub use rejection::{Rejection, RejectionReason, Violation};
pub use rule::{Ambiguity, Rule, Rules};
pub use test_case::TestCase;
pub use trace::{
    Boundary, DataOperation, ElementMapping, ExpectedContent, ExpectedState, ExpectedTrace, Phase,
    Position, Probe, ProbeKind,
};

use crate::ir::Program;

/// Interprets `program` and returns its expected values and the rules that they rely on, or the
/// reason and location of its rejection.
pub fn analyse(program: &Program) -> Result<Analysis, Rejection> {
    interpret_program(program, false).map_err(|violation| Rejection::new(violation, program))
}

/// Returns the state that the legal `program` must have at each construct boundary.
pub fn compute_expected_trace(program: &Program) -> Result<ExpectedTrace, Violation> {
    let layout = Layout::new(program)?;
    let mut interpreter = Interpreter::with_trace(&layout);
    interpreter.run_steps(&program.steps)?;
    Ok(interpreter.into_trace())
}

/// Like [`analyse`], without locating a violation. `allows_modified_section_variable` disables
/// `grey-f-section-variable`.
pub fn interpret_program(
    program: &Program,
    allows_modified_section_variable: bool,
) -> Result<Analysis, Violation> {
    let layout = Layout::new(program)?;
    let mut interpreter = Interpreter::with_analysis(&layout);
    interpreter.allows_modified_section_variable = allows_modified_section_variable;
    interpreter.run_steps(&program.steps)?;
    interpreter.check_program_end()?;
    Ok(interpreter.into_analysis())
}
