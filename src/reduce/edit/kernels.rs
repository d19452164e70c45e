//! Edits inside `target` regions.

use itertools::Itertools;

use super::EditCollector;
use super::kind::{EditKind, ReductionKind};
use super::rewrite::{edit_step, get_leaf_name};
use super::sizes::list_narrower_paths;
use crate::ir::{AccessPath, Clause, Kernel, KernelForm, KernelOpKind, MapType, Program, Step};

/// Lists each `target` region with its step index.
fn list_kernels<'a>(collector: &EditCollector<'a>) -> Vec<(usize, &'a Kernel)> {
    let kernels =
        collector.list_indexed_steps().into_iter().filter_map(|(index, step)| match step {
            Step::Kernel(kernel) => Some((index, kernel)),
            _ => None,
        });
    kernels.collect()
}

/// Returns a function that applies `edit` to the kernel at step `index` of a program.
fn build_kernel_transform(index: usize, edit: impl Fn(&mut Kernel)) -> impl Fn(&mut Program) {
    move |program| edit_step(program, index, restrict_to_kernels(&edit))
}

/// Returns a function that applies `edit` to a step if it is a kernel.
fn restrict_to_kernels(edit: impl Fn(&mut Kernel)) -> impl Fn(&mut Step) {
    move |step| {
        if let Step::Kernel(kernel) = step {
            edit(kernel);
        }
    }
}

/// Adds, for each operation in each kernel, the edit that removes it.
pub(super) fn add_operation_removals(collector: &mut EditCollector) {
    for (index, kernel) in list_kernels(collector) {
        for (position, operation) in kernel.ops.iter().enumerate() {
            let operand = (operation.kind, get_leaf_name(&operation.access_path));
            let remove =
                build_kernel_transform(index, move |kernel| drop(kernel.ops.remove(position)));
            collector.add_reduction(ReductionKind::RemoveOperation, operand, remove);
        }
    }
}

/// Adds the edits that change the loop form or data-sharing clauses of all kernels at once, and
/// then those that simplify one kernel.
pub(super) fn add_kernel_edits(collector: &mut EditCollector) {
    let kernels = list_kernels(collector);
    if kernels.is_empty() {
        return;
    }
    for to in [KernelForm::Serial, KernelForm::Parallel, KernelForm::Teams] {
        add_kernel_substitution(collector, EditKind::ChangeKernelForm { to }, move |kernel| {
            if to == KernelForm::Serial
                || matches!(kernel.form, KernelForm::Parallel | KernelForm::Teams)
            {
                kernel.form = to;
            }
        });
    }
    add_kernel_substitution(collector, EditKind::RemoveDefaultmap, |kernel| {
        kernel.defaultmap.clear();
    });
    add_kernel_substitution(collector, EditKind::FirstprivateToMap, |kernel| {
        let names = kernel.firstprivate.drain(..);
        let clauses = names.map(|name| Clause::new(MapType::To, AccessPath::new(name)));
        kernel.directive.clauses.extend(clauses);
    });
    add_kernel_substitution(collector, EditKind::RemoveDeviceAddresses, |kernel| {
        kernel.device_pointers.clear();
        kernel.device_addresses.clear();
    });
    add_kernel_substitution(collector, EditKind::MapImplicitly, |kernel| {
        let is_used =
            |object| kernel.ops.iter().any(|operation| operation.access_path.root == object);
        kernel.directive.clauses.retain(|clause| !is_used(clause.access_path.root));
    });
    for map_type in [MapType::Tofrom, MapType::To, MapType::Alloc] {
        add_kernel_substitution(collector, EditKind::MapExplicitly, move |kernel| {
            add_explicit_maps(kernel, map_type);
        });
    }
    for (index, kernel) in kernels {
        add_kernel_reductions(collector, index, kernel);
    }
}

/// Adds one substitution of `kind` that applies `edit` to every kernel.
fn add_kernel_substitution<'a>(
    collector: &mut EditCollector<'a>,
    kind: EditKind,
    edit: impl Fn(&mut Kernel) + 'a,
) {
    collector.add_global_substitution(kind, restrict_to_kernels(edit));
}

/// Adds a clause with `map_type` for each object that `kernel` maps implicitly, and removes its
/// `defaultmap` clauses.
pub(super) fn add_explicit_maps(kernel: &mut Kernel, map_type: MapType) {
    let explicit = (kernel.directive.clauses.iter().map(|clause| clause.access_path.root))
        .chain(kernel.firstprivate.iter().copied())
        .chain(kernel.device_pointers.iter().chain(&kernel.device_addresses).copied())
        .collect_vec();
    let used = kernel.ops.iter().map(|operation| operation.access_path.root);
    let implicit = used.filter(|name| !explicit.contains(name)).unique();
    kernel
        .directive
        .clauses
        .extend(implicit.map(|name| Clause::new(map_type, AccessPath::new(name))));
    kernel.defaultmap.clear();
}

/// Adds the edits that simplify the loop form, a `defaultmap` clause or an operation of `kernel`,
/// the step at `index`.
fn add_kernel_reductions(collector: &mut EditCollector, index: usize, kernel: &Kernel) {
    if kernel.form != KernelForm::Serial {
        let serialize = build_kernel_transform(index, |kernel| kernel.form = KernelForm::Serial);
        collector.add_reduction(ReductionKind::SerializeKernel, (), serialize);
    }
    for (position, defaultmap) in kernel.defaultmap.iter().enumerate() {
        let remove = build_kernel_transform(index, move |kernel| {
            kernel.defaultmap.remove(position);
        });
        collector.add_reduction(ReductionKind::RemoveDefaultmapClause, defaultmap, remove);
    }
    for (position, operation) in kernel.ops.iter().enumerate() {
        let operand = (operation.kind, get_leaf_name(&operation.access_path));
        if operation.kind != KernelOpKind::Write {
            let convert_to_write = build_kernel_transform(index, move |kernel| {
                kernel.ops[position].kind = KernelOpKind::Write;
            });
            collector.add_reduction(ReductionKind::OperationToWrite, operand, convert_to_write);
        }
        let narrower_paths = list_narrower_paths(collector.program, &operation.access_path);
        for (choice, narrower) in narrower_paths.into_iter().enumerate() {
            let narrow = build_kernel_transform(index, move |kernel| {
                kernel.ops[position].access_path.clone_from(&narrower);
            });
            collector.add_reduction(ReductionKind::NarrowOperation, (operand, choice), narrow);
        }
    }
}
