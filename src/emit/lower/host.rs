//! Host statements: allocation, initialization, writes and checks.

use super::scope::{LoopNest, Scope};
use crate::emit::unit::ResultBuffer;
use crate::ir::{AccessPath, Program, Scalar, Section, Segment, Ty};
use crate::model::{AffineExpr, Check, CheckKind, ExecutionSide};

/// An operation of the host on every element that an access path selects. Paths have canonical
/// names.
pub enum HostOperation<'a> {
    /// Allocates the data at the path, which is an object or ends in a dereference.
    Allocate(AccessPath),
    /// Frees the data at the path, which is an object or ends in a dereference.
    Free(AccessPath),
    /// Sets the pointer at the path to null.
    Nullify(AccessPath),
    /// Assigns `values` to the elements of `path`, which have type `scalar`.
    Store { path: AccessPath, scalar: Scalar, values: AffineExpr },
    /// Evaluates `check`, which is at `check_index` in the analysis and observes `path`.
    Check { path: AccessPath, check_index: usize, check: &'a Check },
}

/// Returns the operations that precede the first step of `program`: they allocate or nullify every
/// pointer and allocatable, and set every length field. An allocation precedes those that it holds.
pub fn list_setup_operations(program: &Program) -> Vec<HostOperation<'static>> {
    let mut operations = Vec::new();
    for object in &program.objects {
        if object.storage.is_allocated() {
            operations.push(HostOperation::Allocate(AccessPath::new(object.name)));
        }
        append_setup_operations(program, AccessPath::new(object.name), &object.ty, &mut operations);
    }
    operations
}

/// Appends to `operations` the setup of everything reachable from `path`, which has type `ty`.
fn append_setup_operations(
    program: &Program,
    path: AccessPath,
    ty: &Ty,
    operations: &mut Vec<HostOperation>,
) {
    match ty {
        Ty::Scalar(_) | Ty::Indirect { is_null: true, is_allocatable: true, .. } => {}
        Ty::LengthField(length) => {
            let loop_count = path.iter_sections().count();
            let values =
                AffineExpr { constant: i64::from(*length), coefficients: vec![0; loop_count] };
            operations.push(HostOperation::Store { path, scalar: Scalar::Int, values });
        }
        Ty::Struct(_) => {
            for member in program.get_members(ty) {
                let member_path = path.append_segment(Segment::Member(member.name));
                append_setup_operations(program, member_path, &member.ty, operations);
            }
        }
        Ty::Array { len, element: element_type, .. } => {
            let all_elements = match *len {
                1 => Segment::Index(0),
                len => Segment::Section(Section::new(0, len)),
            };
            append_setup_operations(
                program,
                path.append_segment(all_elements),
                element_type,
                operations,
            );
        }
        Ty::Indirect { is_null: true, .. } => operations.push(HostOperation::Nullify(path)),
        Ty::Indirect { pointee: pointee_type, .. } => {
            operations.push(HostOperation::Allocate(path.append_segment(Segment::Deref)));
            append_setup_operations(
                program,
                path.append_segment(Segment::Deref),
                pointee_type,
                operations,
            );
        }
    }
}

/// Returns the operations that free the allocations of `setup_operations`, in reverse order.
pub fn list_cleanup_operations(setup_operations: &[HostOperation]) -> Vec<HostOperation<'static>> {
    let deallocations = setup_operations.iter().rev().filter_map(|operation| match operation {
        HostOperation::Allocate(path) => Some(HostOperation::Free(path.clone())),
        _ => None,
    });
    deallocations.collect()
}

/// Returns the path of the pointer or allocatable member that owns the allocation at `data_path`,
/// or `None` if `data_path` is a whole object.
pub fn get_owner_path(data_path: &AccessPath) -> Option<AccessPath> {
    Some(data_path.get_prefix(data_path.segments.len().checked_sub(1)?))
}

/// Lowers `operation` to plain source code, which does not use the batch interpreter.
pub fn lower_to_source(scope: Scope, operation: &HostOperation) -> LoopNest {
    let syntax = scope.syntax;
    let (path, statement) = match operation {
        HostOperation::Allocate(path) => {
            (path, syntax.format_allocation(&format_owner(scope, path), scope.get_path_type(path)))
        }
        HostOperation::Free(path) => (path, syntax.format_deallocation(&format_owner(scope, path))),
        HostOperation::Nullify(path) => {
            (path, syntax.format_nullification(&scope.format_element(path)))
        }
        HostOperation::Store { path, scalar, values } => {
            let value = syntax.format_affine_value(*scalar, values, &scope.list_loops(path));
            (path, syntax.format_store(*scalar, &scope.format_element(path), &value))
        }
        HostOperation::Check { path, check_index, check } => {
            return lower_check(scope, path, *check_index, check);
        }
    };
    LoopNest { loops: scope.list_loops(path), statement }
}

/// Formats the pointer or allocatable that owns the allocation at `data_path`.
fn format_owner(scope: Scope, data_path: &AccessPath) -> String {
    match get_owner_path(data_path) {
        Some(owner_path) => scope.format_element(&owner_path),
        None => data_path.root.to_string(),
    }
}

/// Lowers `check`, which observes `path`, to calls of `check(id, actual, expected)`.
fn lower_check(scope: Scope, path: &AccessPath, check_index: usize, check: &Check) -> LoopNest {
    let syntax = scope.syntax;
    let loops = scope.list_loops(path);
    let element = scope.format_element(path);
    let buffer = ResultBuffer::new(check_index, loops.clone(), check.kind == CheckKind::Address);
    let format_runtime_query = |routine: &str| {
        format!("{routine}({}, omp_get_default_device())", syntax.format_address(&element))
    };
    let actual = match (check.kind, check.side) {
        (CheckKind::Value, ExecutionSide::Host) => syntax.format_load(check.scalar, &element),
        (CheckKind::Value, ExecutionSide::Device) => syntax.format_buffer_element(&buffer),
        (CheckKind::Presence, _) => {
            syntax.format_nonzero_test(&format_runtime_query("omp_target_is_present"))
        }
        (CheckKind::Address, _) => syntax.format_address_comparison(
            &syntax.format_buffer_element(&buffer),
            &format_runtime_query("omp_get_mapped_ptr"),
        ),
    };
    let expected = syntax.format_affine_value(check.scalar, &check.expected, &loops);
    let statement = syntax.format_call("check", &[(check_index + 1).to_string(), actual, expected]);
    match check.kind {
        CheckKind::Value => LoopNest { loops, statement },
        CheckKind::Presence | CheckKind::Address => {
            let guard = scope.get_storage_class(path).format_guard_variable();
            LoopNest::from_statement(format!("if ({guard}) {statement}"))
        }
    }
}
