//! Host operations of a batched program, encoded as bytecode strings for the batch interpreter.
//! `batch_interpreter.c` defines the format.

mod c;
mod fortran;

use super::host::HostOperation;
use super::scope::{LoopNest, Scope};
use crate::emit::unit::{Loop, ResultBuffer};
use crate::ir::{Program, Scalar, Section, Segment, Ty};
use crate::model::Check;

/// How the batched programs of one language call the interpreter.
pub trait BatchLowering {
    /// Lowers `operations`, in order, to interpreter calls where the language allows that, and
    /// otherwise to plain source code.
    fn lower_to_interpreter_calls(
        &self,
        scope: Scope,
        operations: &[HostOperation],
    ) -> Vec<LoopNest>;
}

/// The storage order of a multi-dimensional result buffer.
#[derive(Clone, Copy)]
enum ArrayOrder {
    /// The dimension of the innermost loop is contiguous.
    RowMajor,
    /// The dimension of the outermost loop is contiguous.
    ColumnMajor,
}

/// Encodes the address computation that applies `segments` to a value of `root_type`, with C's
/// layout. `coefficients` holds, for each section, the value increment per array index; a missing
/// one is 0.
fn encode_path(
    program: &Program,
    root_type: &Ty,
    segments: &[Segment],
    coefficients: &[i64],
) -> String {
    let mut bytecode = String::new();
    let mut coefficients = coefficients.iter();
    let mut parent_type = root_type;
    for segment in segments {
        let child_type = (program.get_child_type(parent_type, segment))
            .expect("the model has validated every access path");
        bytecode += &match *segment {
            Segment::Member(name) => {
                format!("+{}", program.compute_member_offset(parent_type, name))
            }
            Segment::Deref => "*".to_owned(),
            Segment::Index(index) => {
                format!("+{}", program.compute_byte_size(child_type) * u64::from(index))
            }
            Segment::Section(Section { start, len, stride, .. }) => {
                let element_size = program.compute_byte_size(child_type);
                let coefficient = coefficients.next().unwrap_or(&0);
                format!("[{start},{len},{stride},{element_size},{coefficient}")
            }
        };
        parent_type = child_type;
    }
    bytecode
}

/// Encodes the opcode and operands that write elements of type `scalar`. `base_value` is the value
/// at index 0 of every loop.
fn encode_store(scalar: Scalar, base_value: i64) -> String {
    format!("W{}{base_value},{},0;", get_type_code(scalar), scalar.get_modulus().unwrap_or(0))
}

/// Encodes the opcode and operands that evaluate `check` on elements of `stored_type`. `base_value`
/// is the expected value at index 0 of every loop.
fn encode_check(check: &Check, check_index: usize, stored_type: Scalar, base_value: i64) -> String {
    let modulus = check.scalar.get_modulus().unwrap_or(0);
    format!("C{}{base_value},{modulus},{};", get_type_code(stored_type), check_index + 1)
}

/// Encodes the instruction that evaluates `check` on the `int` values that a kernel stored in
/// `buffer`. The base address must be the buffer's first element.
fn encode_buffer_check(
    check: &Check,
    check_index: usize,
    buffer: &ResultBuffer,
    order: ArrayOrder,
) -> String {
    let mut bytecode = String::new();
    let mut base_value = check.expected.constant;
    for (depth, (range, coefficient)) in
        buffer.loops.iter().zip(&check.expected.coefficients).enumerate()
    {
        let minor_dimensions = match order {
            ArrayOrder::RowMajor => &buffer.loops[depth + 1..],
            ArrayOrder::ColumnMajor => &buffer.loops[..depth],
        };
        let elements_per_index: i64 = minor_dimensions.iter().map(Loop::compute_extent).product();
        let bytes_per_index = elements_per_index * Scalar::Int.get_byte_size() as i64;
        let iteration_count = (range.last - range.first) / i64::from(range.stride) + 1;
        bytecode +=
            &format!("[0,{iteration_count},{},{bytes_per_index},{coefficient}", range.stride);
        // Index 0 of the buffer holds the first element of the section, not of the array.
        base_value += coefficient * (range.first - range.array_lower_bound);
    }
    bytecode + &encode_check(check, check_index, Scalar::Int, base_value)
}

/// Returns the character that identifies `scalar` in bytecode.
fn get_type_code(scalar: Scalar) -> char {
    match scalar {
        Scalar::Byte => 'b',
        Scalar::Character => 'c',
        Scalar::Short => 's',
        Scalar::Int => 'i',
        Scalar::Long => 'l',
        Scalar::Float => 'f',
        Scalar::Double => 'd',
        Scalar::Complex => 'z',
    }
}
