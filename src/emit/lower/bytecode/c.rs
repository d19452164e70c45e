//! Interpreter calls in C. The layout of C types is known, so the interpreter follows a whole
//! access path from the address of its root object.

use itertools::Itertools;

use super::{
    ArrayOrder, BatchLowering, encode_buffer_check, encode_check, encode_path, encode_store,
};
use crate::emit::lower::host::{HostOperation, get_owner_path, lower_to_source};
use crate::emit::lower::scope::{LoopNest, Scope};
use crate::emit::syntax::C;
use crate::emit::unit::ResultBuffer;
use crate::ir::AccessPath;
use crate::model::{CheckKind, ExecutionSide};

/// The arguments of one call of `mapsmith_host`.
struct InterpreterCall {
    base_address: String,
    bytecode: String,
}

enum LoweredOperation {
    Interpreted(InterpreterCall),
    Compiled(LoopNest),
}

impl BatchLowering for C {
    /// Lowers `operations` to `mapsmith_host` calls, or to plain source where they have no
    /// bytecode. Consecutive operations with the same base address share one call.
    fn lower_to_interpreter_calls(
        &self,
        scope: Scope,
        operations: &[HostOperation],
    ) -> Vec<LoopNest> {
        use LoweredOperation::{Compiled, Interpreted};
        (operations.iter())
            .map(|operation| match encode_operation(scope, operation) {
                Some(call) => Interpreted(call),
                None => Compiled(lower_to_source(scope, operation)),
            })
            .coalesce(|previous, next| match (previous, next) {
                (Interpreted(mut call), Interpreted(next_call))
                    if call.base_address == next_call.base_address =>
                {
                    call.bytecode += &next_call.bytecode;
                    Ok(Interpreted(call))
                }
                unmerged => Err(unmerged),
            })
            .map(|lowered| match lowered {
                Interpreted(InterpreterCall { base_address, bytecode }) => {
                    LoopNest::from_statement(format!(
                        "mapsmith_host({base_address}, \"{bytecode}\")"
                    ))
                }
                Compiled(nest) => nest,
            })
            .collect()
    }
}

/// Encodes `operation` as one instruction. Returns `None` for those that the interpreter cannot
/// run: allocating or freeing a whole object, and checks that call the OpenMP runtime.
fn encode_operation(scope: Scope, operation: &HostOperation) -> Option<InterpreterCall> {
    let build_call = |path: &AccessPath, coefficients: &[i64], opcode_and_operands: &str| {
        let root_type = &scope.get_object(path.root).ty;
        InterpreterCall {
            base_address: scope.format_object_argument(path.root),
            bytecode: encode_path(scope.program, root_type, &path.segments, coefficients)
                + opcode_and_operands,
        }
    };
    Some(match operation {
        HostOperation::Allocate(path) => {
            let byte_size = scope.program.compute_byte_size(scope.get_path_type(path));
            build_call(&get_owner_path(path)?, &[], &format!("A{byte_size};"))
        }
        HostOperation::Free(path) => build_call(&get_owner_path(path)?, &[], "F;"),
        HostOperation::Nullify(path) => build_call(path, &[], "N;"),
        HostOperation::Store { path, scalar, values } => {
            build_call(path, &values.coefficients, &encode_store(*scalar, values.constant))
        }
        HostOperation::Check { path, check_index, check } => match (check.kind, check.side) {
            (CheckKind::Value, ExecutionSide::Host) => {
                let opcode_and_operands =
                    encode_check(check, *check_index, check.scalar, check.expected.constant);
                build_call(path, &check.expected.coefficients, &opcode_and_operands)
            }
            (CheckKind::Value, ExecutionSide::Device) => {
                let buffer = ResultBuffer::new(*check_index, scope.list_loops(path), false);
                InterpreterCall {
                    base_address: format!("&{}", buffer.name),
                    bytecode: encode_buffer_check(
                        check,
                        *check_index,
                        &buffer,
                        ArrayOrder::RowMajor,
                    ),
                }
            }
            (CheckKind::Presence | CheckKind::Address, _) => return None,
        },
    })
}
