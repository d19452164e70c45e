//! Interpreter calls in Fortran. Only the compiler knows the layout of a derived type, so the
//! interpreter runs only the loops over an array of scalars, from the address of its first element.

use itertools::Itertools;

use super::{
    ArrayOrder, BatchLowering, encode_buffer_check, encode_check, encode_path, encode_store,
};
use crate::emit::lower::host::{HostOperation, lower_to_source};
use crate::emit::lower::scope::{LoopNest, Scope};
use crate::emit::syntax::Fortran;
use crate::emit::unit::ResultBuffer;
use crate::ir::{AccessPath, Scalar, Segment};
use crate::model::{AffineExpr, Check, CheckKind, ExecutionSide};

/// The maximum rank of an interpreted array. A bytecode string cannot be wrapped, and that of a
/// higher rank could exceed the line length limit.
const MAX_INTERPRETED_RANK: usize = 3;

impl BatchLowering for Fortran {
    /// Lowers each of `operations` to an interpreter call if it writes or checks the values of an
    /// array section of at most [`MAX_INTERPRETED_RANK`] dimensions, else to plain source.
    fn lower_to_interpreter_calls(
        &self,
        scope: Scope,
        operations: &[HostOperation],
    ) -> Vec<LoopNest> {
        let nests = operations.iter().map(|operation| {
            build_operation_call(scope, operation)
                .unwrap_or_else(|| lower_to_source(scope, operation))
        });
        nests.collect()
    }
}

/// Returns the interpreter call for `operation`, or `None` unless it writes or checks the values of
/// an array.
fn build_operation_call(scope: Scope, operation: &HostOperation) -> Option<LoopNest> {
    match operation {
        HostOperation::Allocate(_) | HostOperation::Free(_) | HostOperation::Nullify(_) => None,
        HostOperation::Store { path, scalar, values } => {
            build_array_call(scope, path, *scalar, values, &encode_store(*scalar, values.constant))
        }
        HostOperation::Check { path, check_index, check } => match (check.kind, check.side) {
            (CheckKind::Value, ExecutionSide::Host) => {
                let opcode_and_operands =
                    encode_check(check, *check_index, check.scalar, check.expected.constant);
                build_array_call(scope, path, check.scalar, &check.expected, &opcode_and_operands)
            }
            (CheckKind::Value, ExecutionSide::Device) => {
                build_buffer_call(scope, path, *check_index, check)
            }
            (CheckKind::Presence | CheckKind::Address, _) => None,
        },
    }
}

/// Returns a call that applies `opcode_and_operands` to the array of `scalar` elements at the end
/// of `path`, inside compiled loops over the other sections of `path`. `values` gives the value of
/// each element. Returns `None` if that array has no section, or too high a rank.
fn build_array_call(
    scope: Scope,
    path: &AccessPath,
    scalar: Scalar,
    values: &AffineExpr,
    opcode_and_operands: &str,
) -> Option<LoopNest> {
    let rank =
        path.segments.iter().rev().take_while(|segment| segment.as_section().is_some()).count();
    let array_path = path.get_prefix(path.segments.len() - rank);
    let outer_loops = scope.list_loops(&array_path);
    if rank > MAX_INTERPRETED_RANK || outer_loops.len() == path.iter_sections().count() {
        return None;
    }
    let (outer_coefficients, inner_coefficients) = values.coefficients.split_at(outer_loops.len());
    let subscripts = &path.segments[array_path.segments.len()..];
    let array_type = scope.get_path_type(&array_path);
    let bytecode = encode_path(scope.program, array_type, subscripts, inner_coefficients)
        + opcode_and_operands;
    let outer_terms = AffineExpr { constant: 0, coefficients: outer_coefficients.to_vec() };
    let addend = scope.syntax.format_affine_value(Scalar::Int, &outer_terms, &outer_loops);
    let first_element =
        scope.format_element(&array_path.append_segments(&vec![Segment::Index(0); rank]));
    let statement = format_interpreter_call(scalar, &first_element, &bytecode, &addend);
    Some(LoopNest { loops: outer_loops, statement })
}

/// Returns a call that evaluates `check` on the buffer into which a kernel read `path`. Returns
/// `None` if the buffer is a scalar, or has too high a rank.
fn build_buffer_call(
    scope: Scope,
    path: &AccessPath,
    check_index: usize,
    check: &Check,
) -> Option<LoopNest> {
    let buffer = ResultBuffer::new(check_index, scope.list_loops(path), false);
    if !(1..=MAX_INTERPRETED_RANK).contains(&buffer.loops.len()) {
        return None;
    }
    let lower_bounds = buffer.loops.iter().map(|range| range.first).join(", ");
    let first_element = format!("{}({lower_bounds})", buffer.name);
    let bytecode = encode_buffer_check(check, check_index, &buffer, ArrayOrder::ColumnMajor);
    let statement = format_interpreter_call(Scalar::Int, &first_element, &bytecode, "0");
    Some(LoopNest::from_statement(statement))
}

/// Formats a call that runs `bytecode` on the array of `scalar` elements that starts at
/// `first_element`, and adds `addend` to every value. A Fortran string has no terminating NUL, so
/// the bytecode ends with a period.
fn format_interpreter_call(
    scalar: Scalar,
    first_element: &str,
    bytecode: &str,
    addend: &str,
) -> String {
    format!("call host_{scalar}({first_element}, '{bytecode}.', {addend})")
}
