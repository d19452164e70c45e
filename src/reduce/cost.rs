//! The size metric that reduction minimizes. It approximates the length of the emitted source and
//! breaks ties in favor of default forms, so that one defect usually reduces to one reproducer.

use super::edit::list_dimensions;
use crate::ir::{
    AccessPath, ArgumentPassing, BoundSyntax, Clause, Kernel, KernelForm, KernelOpKind, MapType,
    Program, Scalar, Section, Segment, Step, Storage, Ty, iter_steps,
};

/// The cost of one line of source. Smaller amounts break ties.
const LINE_COST: u64 = 20;

/// The size of a program. Costs are ordered by structure, then array lengths, then subscripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    structure: u64,
    array_length_sum: u64,
    subscript_sum: u64,
}

/// Computes the size of `program`, which must be well-formed but need not be legal.
pub fn compute_cost(program: &Program) -> Cost {
    Cost {
        structure: compute_structure_cost(program),
        array_length_sum: sum_array_lengths(program),
        subscript_sum: sum_subscripts(program),
    }
}

/// Sums the costs of the declarations, steps and non-default options of `program`.
fn compute_structure_cost(program: &Program) -> u64 {
    let structs =
        program.types.iter().map(|declaration| 2 * LINE_COST + u64::from(declaration.is_extension));
    let members =
        program.iter_members().map(|member| LINE_COST / 2 + compute_type_cost(&member.ty));
    let objects = program.objects.iter().map(|object| {
        let attributes = get_storage_cost(object.storage) + u64::from(object.has_target_attribute);
        LINE_COST + compute_type_cost(&object.ty) + attributes
    });
    let mappers = program.mappers.iter().map(|mapper| {
        3 * LINE_COST + u64::from(mapper.name.is_some()) + compute_clauses_cost(&mapper.clauses)
    });
    let steps = iter_steps(&program.steps).map(|step| compute_step_cost(program, step));
    let options = [
        program.uses_module,
        !program.has_steps_in_main,
        !program.omits_deallocation,
        program.repeat_count > 0,
    ];
    (structs.chain(members).chain(objects).chain(mappers).chain(steps))
        .chain(options.map(u64::from))
        .fold(0, u64::saturating_add)
}

/// Sums the lengths of all array dimensions that `program` declares.
pub(super) fn sum_array_lengths(program: &Program) -> u64 {
    list_dimensions(program).into_iter().map(|(_, length)| u64::from(length)).sum()
}

/// Sums the first and last index of every subscript in `program`.
fn sum_subscripts(program: &Program) -> u64 {
    let mapper_clauses = program.mappers.iter().flat_map(|mapper| &mapper.clauses);
    (iter_steps(&program.steps).flat_map(Step::iter_access_paths))
        .chain(mapper_clauses.map(|clause| &clause.access_path))
        .flat_map(|access_path| access_path.segments.iter().filter_map(Segment::as_section))
        .map(|section| u64::from(section.start) + section.get_last_index())
        .sum()
}

/// Returns the reduction cost of `storage`: 0 for the stack, and most for `declare target`.
fn get_storage_cost(storage: Storage) -> u64 {
    match storage {
        Storage::Stack => 0,
        Storage::Static => 1,
        Storage::Heap => LINE_COST,
        Storage::Pointer => LINE_COST + 1,
        Storage::DeclareTargetEnter | Storage::DeclareTargetLink => 2 * LINE_COST,
    }
}

/// Computes the cost of declaring an object or member of type `ty`, excluding its struct's members.
fn compute_type_cost(ty: &Ty) -> u64 {
    let layer_costs = ty.iter_nested_types().map(|layer| match *layer {
        Ty::Scalar(scalar) => u64::from(scalar != Scalar::Int),
        Ty::LengthField(_) => LINE_COST,
        Ty::Struct(_) => 0,
        Ty::Array { len, lower_bound: lower, .. } => {
            4 + u64::from(len == 1) + u64::from(lower.is_some())
        }
        Ty::Indirect { is_allocatable: allocatable, is_null: null, .. } => {
            LINE_COST + u64::from(!allocatable) + u64::from(null)
        }
    });
    layer_costs.sum()
}

/// Computes the cost of writing `access_path`: one for each segment, and more for each section.
fn compute_path_cost(access_path: &AccessPath) -> u64 {
    access_path.segments.len() as u64
        + access_path.iter_sections().map(compute_section_cost).sum::<u64>()
}

/// Returns the reduction cost of an array section. Non-literal bounds, a nonzero start, a stride
/// and a length of 1 each add to it.
fn compute_section_cost(section: &Section) -> u64 {
    let syntax = match section.bound_syntax {
        BoundSyntax::Literal => 0,
        BoundSyntax::Open => 1,
        _ => LINE_COST,
    };
    // A section of one element is legal, but looks like a mistake, above all with a stride.
    let stride = u64::from(section.stride > 1) * if section.len > 1 { 2 } else { LINE_COST };
    1 + syntax + u64::from(section.start > 0) + 2 * u64::from(section.len == 1) + stride
}

/// Sums the reduction cost of `clauses`: a base cost for each, plus costs for its map type,
/// modifiers, mapper and access path.
fn compute_clauses_cost(clauses: &[Clause]) -> u64 {
    let clause_costs = clauses.iter().map(|clause| {
        let map_type = match clause.map_type {
            MapType::Tofrom | MapType::Release => 0,
            MapType::To | MapType::From => 1,
            MapType::Alloc | MapType::Delete => 2,
        };
        let modifier_count = clause.modifiers.len() as u64 + u64::from(clause.mapper.is_some());
        LINE_COST / 4 + map_type + 2 * modifier_count + compute_path_cost(&clause.access_path)
    });
    clause_costs.sum()
}

/// Computes the cost of the loops and statements that access every scalar in a value of type `ty`.
fn compute_traversal_cost(program: &Program, ty: &Ty) -> u64 {
    let loop_count = ty.iter_nested_types().filter(|layer| layer.is_array()).count() as u64;
    let body = match ty.get_leaf_type() {
        Ty::Scalar(_) => LINE_COST,
        _ => (program.get_members(ty).iter())
            .map(|member| compute_traversal_cost(program, &member.ty))
            .fold(0, u64::saturating_add),
    };
    body.saturating_add(loop_count * LINE_COST)
}

/// Computes the cost of reading or writing every scalar at or below `access_path`.
fn compute_access_cost(program: &Program, access_path: &AccessPath) -> u64 {
    let traversal =
        program.get_type(access_path).map_or(0, |ty| compute_traversal_cost(program, ty));
    let loop_count = access_path.iter_sections().count() as u64;
    traversal.saturating_add(loop_count * LINE_COST + compute_path_cost(access_path))
}

/// Computes the cost of the body and data-sharing clauses of `kernel`, excluding its map clauses.
fn compute_kernel_cost(program: &Program, kernel: &Kernel) -> u64 {
    let form = match kernel.form {
        KernelForm::Serial => 0,
        KernelForm::Parallel => LINE_COST,
        KernelForm::Teams => LINE_COST + 1,
        KernelForm::Function => 4 * LINE_COST,
    };
    let operations = kernel.ops.iter().map(|operation| {
        let action = match operation.kind {
            KernelOpKind::Write => 0,
            KernelOpKind::Add => 1,
            KernelOpKind::Read | KernelOpKind::CheckAddress => 2 * LINE_COST,
        };
        action + compute_access_cost(program, &operation.access_path)
    });
    let clause_count = kernel.defaultmap.len()
        + kernel.firstprivate.len()
        + kernel.device_pointers.len()
        + kernel.device_addresses.len();
    LINE_COST + form + clause_count as u64 * LINE_COST / 2 + operations.sum::<u64>()
}

/// Computes the cost of `step` with its directive, excluding the steps nested in it.
fn compute_step_cost(program: &Program, step: &Step) -> u64 {
    let statements = match step {
        Step::Write(access_path) | Step::Check(access_path) => {
            compute_access_cost(program, access_path)
        }
        Step::Presence(access_path) | Step::Reallocate(access_path) => {
            2 * LINE_COST + compute_path_cost(access_path)
        }
        Step::Kernel(kernel) => compute_kernel_cost(program, kernel),
        Step::Call(call) => {
            4 * LINE_COST + u64::from(call.argument_passing != ArgumentPassing::Reference)
        }
        Step::Parallel(parallel) => {
            (2 + parallel.branches.len() as u64) * LINE_COST
                + u64::from(parallel.thread_count)
                + u64::from(parallel.uses_tasks)
        }
        Step::Data(_) => LINE_COST / 2,
        Step::Taskgroup(_) | Step::Taskwait => LINE_COST,
        Step::Enter(_) | Step::Exit(_) | Step::Update(_) => 0,
    };
    let directive = step.get_directive().map_or(0, |directive| {
        let other_clause_count = directive.depend_in.len()
            + directive.depend_inout.len()
            + usize::from(directive.nowait)
            + usize::from(directive.condition.is_some());
        LINE_COST + 2 * other_clause_count as u64 + compute_clauses_cost(&directive.clauses)
    });
    statements.saturating_add(directive).max(1)
}
