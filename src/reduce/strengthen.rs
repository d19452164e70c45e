//! Addition of checks to a reduced program.
//!
//! A strict device faults on a wrong access, so reduction removes every check from a program that
//! fails there. On a device whose kernels can access host memory, only a check detects the defect.

use itertools::Itertools;

use super::edit::{edit_step, replace_step};
use super::leak_check::list_scalar_paths;
use crate::ir::{
    AccessPath, Clause, DataRegion, Kernel, KernelOp, KernelOpKind, Lang, MapType, Name, Object,
    Program, Segment, Step, Storage, Ty, iter_steps,
};
use crate::model::TestCase;

/// Applies one kind of addition wherever the result is legal.
type Pass = fn(&mut TestCase);

/// The passes that build each strengthened case, in the order of application.
const PIPELINES: [&[Pass]; 12] = [
    &[add_final_checks],
    &[add_host_writes, add_final_checks],
    &[add_address_checks],
    &[add_presence_checks],
    &[add_value_checks],
    &[add_target_attributes, add_address_checks, add_presence_checks],
    &[add_data_regions, add_address_checks],
    &[add_target_attributes, add_data_regions, add_address_checks],
    &[add_updates, add_value_checks],
    &[add_padding_maps, add_host_writes, add_final_checks],
    &[add_data_regions, add_updates, add_value_checks],
    &[
        add_target_attributes,
        add_padding_maps,
        add_data_regions,
        add_updates,
        add_value_checks,
        add_address_checks,
        add_presence_checks,
    ],
];

/// Returns up to 12 distinct legal programs that have the directives of `case` and more checks.
///
/// Those that add no directive come first, and the last has every kind of check that is legal. An
/// added directive can hide the defect or trigger another, so the caller must test each result.
pub fn list_strengthened_cases(case: &TestCase) -> Vec<TestCase> {
    let strengthened_cases = PIPELINES.iter().map(|passes| {
        let mut strengthened = case.clone();
        passes.iter().for_each(|apply_pass| apply_pass(&mut strengthened));
        strengthened
    });
    strengthened_cases
        .filter(|strengthened| strengthened.analysis.checks.len() > case.analysis.checks.len())
        .unique_by(|strengthened| strengthened.program.clone())
        .collect()
}

/// Returns a copy of `case` with every legal host check and kernel read of its values, and with
/// host writes that define those values. Its declarations, device constructs and clauses are
/// unchanged.
pub fn add_all_checks(case: &TestCase) -> TestCase {
    let mut checked = case.clone();
    add_value_checks(&mut checked);
    remove_repeated_checks(&mut checked);
    checked
}

/// Removes each host check that a later one repeats, if only checks, calls and data constructs lie
/// between them and the result is legal.
fn remove_repeated_checks(case: &mut TestCase) {
    let mut later_paths = Vec::new();
    for (index, step) in list_steps_in_reverse(case) {
        match step {
            Step::Check(path) if later_paths.contains(&path) => {
                try_edit(case, |program| replace_step(program, index, |_| Vec::new()));
            }
            Step::Check(path) => later_paths.push(path),
            Step::Data(_) | Step::Enter(_) | Step::Exit(_) | Step::Update(_) | Step::Call(_) => {}
            _ => later_paths.clear(),
        }
    }
}

/// Adds the legal host writes, kernel reads, and intermediate and final host checks to `case`.
fn add_value_checks(case: &mut TestCase) {
    add_host_writes(case);
    add_kernel_reads(case);
    add_intermediate_checks(case);
    add_final_checks(case);
}

/// Inserts, where legal, a host write after each reallocation and of each object that is not yet
/// written at the start, so that a missing transfer leaves a known stale value.
fn add_host_writes(case: &mut TestCase) {
    for (step_index, step) in list_steps_in_reverse(case) {
        if let Step::Reallocate(access_path) = step {
            try_edit(case, |program| {
                insert_after(program, step_index, &[Step::Write(access_path)])
            });
        }
    }
    for access_path in list_object_paths(case).into_iter().rev() {
        let write = Step::Write(access_path);
        let steps = case.program.steps.iter();
        if !steps.take_while(|step| matches!(step, Step::Write(_))).contains(&write) {
            try_edit(case, |program| program.steps.insert(0, write));
        }
    }
}

/// Appends a host check of each object that the trailing checks lack, if it is legal and adds a
/// check.
fn add_final_checks(case: &mut TestCase) {
    for access_path in list_object_paths(case) {
        let check = Step::Check(access_path);
        let steps = case.program.steps.iter().rev();
        if !steps.take_while(|step| matches!(step, Step::Check(_))).contains(&check) {
            try_add_check(case, |program| program.steps.push(check));
        }
    }
}

/// Inserts after each step a host check of the objects of the device constructs in it, if that is
/// legal and adds a check.
fn add_intermediate_checks(case: &mut TestCase) {
    for (step_index, step) in list_steps_in_reverse(case) {
        for name in list_construct_objects(&step) {
            let check = Step::Check(AccessPath::new(name));
            try_add_check(case, |program| insert_after(program, step_index, &[check]));
        }
    }
}

/// Inserts after each step, where legal, presence checks of the first element of its operands and
/// of the scalars and pointers of its device constructs' objects.
fn add_presence_checks(case: &mut TestCase) {
    for (step_index, step) in list_steps_in_reverse(case) {
        let names = list_construct_objects(&step);
        let objects = case.program.objects.iter().filter(|object| names.contains(&object.name));
        let operands = step.iter_access_paths().map(select_first_element);
        let access_paths = operands.chain(list_scalar_paths(&case.program, objects));
        for access_path in access_paths.unique().collect_vec() {
            let check = Step::Presence(access_path);
            try_add_check(case, |program| insert_after(program, step_index, &[check]));
        }
    }
}

/// Prepends to each kernel, where legal, a read that checks the initial values of each operand.
fn add_kernel_reads(case: &mut TestCase) {
    prepend_operations(case, KernelOpKind::Read, AccessPath::clone);
}

/// Prepends to each kernel, where legal, an address check of the first element of each operand.
fn add_address_checks(case: &mut TestCase) {
    prepend_operations(case, KernelOpKind::CheckAddress, select_first_element);
}

/// Prepends to each kernel an operation of `kind` on `select_operand` of each existing operand.
/// Skips one that the kernel already has, is illegal or adds no check.
fn prepend_operations(
    case: &mut TestCase,
    kind: KernelOpKind,
    select_operand: fn(&AccessPath) -> AccessPath,
) {
    for (step_index, kernel) in list_kernels_in_reverse(case) {
        let operations = (kernel.ops.iter())
            .map(|operation| KernelOp { kind, access_path: select_operand(&operation.access_path) })
            .filter(|operation| !kernel.ops.contains(operation));
        for operation in operations.unique() {
            try_add_check(case, |program| {
                edit_step(program, step_index, |step| {
                    if let Step::Kernel(kernel) = step {
                        kernel.ops.insert(0, operation.clone());
                    }
                });
            });
        }
    }
}

/// Inserts after each kernel, where legal, a `target update from` and a host check of each operand
/// that it writes.
fn add_updates(case: &mut TestCase) {
    for (step_index, kernel) in list_kernels_in_reverse(case) {
        let written_paths = (kernel.ops.into_iter())
            .filter(|operation| matches!(operation.kind, KernelOpKind::Write | KernelOpKind::Add))
            .map(|operation| operation.access_path);
        for access_path in written_paths.unique() {
            let clause = Clause::new(MapType::From, access_path.clone());
            let steps = [Step::Update(vec![clause].into()), Step::Check(access_path)];
            try_add_check(case, |program| insert_after(program, step_index, &steps));
        }
    }
}

/// Encloses each kernel, where legal, in a `target data` region with its map clauses and `tofrom`
/// for its other objects. An address check or update needs its element present after the kernel.
fn add_data_regions(case: &mut TestCase) {
    for (step_index, kernel) in list_kernels_in_reverse(case) {
        let mut clauses = kernel.directive.clauses.clone();
        for name in kernel.ops.iter().map(|operation| operation.access_path.root) {
            if clauses.iter().all(|clause| clause.access_path.root != name) {
                clauses.push(Clause::new(MapType::Tofrom, AccessPath::new(name)));
            }
        }
        let region = DataRegion { directive: clauses.into(), body: vec![Step::Kernel(kernel)] };
        try_edit(case, |program| {
            replace_step(program, step_index, |_| vec![Step::Data(region.clone())]);
        });
    }
}

/// Maps a new object of the same size after each construct that unmaps a pointee, if another kernel
/// follows. Otherwise the device allocator reuses the block, and a dangling device pointer is valid.
fn add_padding_maps(case: &mut TestCase) {
    let Some(&(last_kernel_index, _)) = list_kernels_in_reverse(case).first() else { return };
    for (step_index, step) in list_steps_in_reverse(case) {
        let (Step::Kernel(Kernel { directive, .. })
        | Step::Data(DataRegion { directive, .. })
        | Step::Exit(directive)) = &step
        else {
            continue;
        };
        if step_index + iter_steps(std::slice::from_ref(&step)).count() > last_kernel_index {
            continue;
        }
        let items = directive.clauses.iter().map(|clause| &clause.access_path);
        for item in items.filter(|item| item.count_derefs() > 0) {
            let Some(object) = build_padding_object(&case.program, item) else { continue };
            let access_path = AccessPath::new(object.name);
            let build_directive =
                |map_type| vec![Clause::new(map_type, access_path.clone())].into();
            try_edit(case, |program| {
                program.objects.push(object);
                insert_after(program, step_index, &[Step::Enter(build_directive(MapType::Alloc))]);
                program.steps.push(Step::Exit(build_directive(MapType::Release)));
            });
        }
    }
}

/// Returns an object with an unused name and with the type and extents of the list item `item`.
fn build_padding_object(program: &Program, item: &AccessPath) -> Option<Object> {
    let mut names = (0..).map_while(|number| format!("pad{number}").parse::<Name>().ok());
    let name = names.find(|name| !program.iter_declared_names().contains(name))?;
    let lengths = item.iter_sections().map(|section| section.len);
    let ty = lengths.fold(program.get_type(item)?.clone(), Ty::into_array);
    Some(Object { name, ty, storage: Storage::Static, has_target_attribute: false })
}

/// Gives each Fortran object, where legal, the `TARGET` attribute that presence and address checks
/// require. Does nothing in C.
fn add_target_attributes(case: &mut TestCase) {
    if case.program.lang == Lang::Fortran {
        for object_index in 0..case.program.objects.len() {
            try_edit(case, |program| program.objects[object_index].has_target_attribute = true);
        }
    }
}

/// Applies `edit` to `case` if the result is legal.
fn try_edit(case: &mut TestCase, edit: impl FnOnce(&mut Program)) {
    if let Some(edited) = build_edited_case(case, edit) {
        *case = edited;
    }
}

/// Applies `edit` to `case` if the result is legal and has more checks.
fn try_add_check(case: &mut TestCase, edit: impl FnOnce(&mut Program)) {
    if let Some(edited) = build_edited_case(case, edit)
        && edited.analysis.checks.len() > case.analysis.checks.len()
    {
        *case = edited;
    }
}

/// Applies `edit` to a copy of the program of `case`; returns `None` if the result is illegal.
fn build_edited_case(case: &TestCase, edit: impl FnOnce(&mut Program)) -> Option<TestCase> {
    let mut program = case.program.clone();
    edit(&mut program);
    TestCase::new(program).ok()
}

/// Inserts `new_steps` after the step with the preorder index `step_index`, in the same step list.
fn insert_after(program: &mut Program, step_index: usize, new_steps: &[Step]) {
    replace_step(program, step_index, |step| [&[step], new_steps].concat());
}

/// Returns the steps with their preorder indices, last first, so that an insertion after one step
/// does not change the indices of the remaining steps.
fn list_steps_in_reverse(case: &TestCase) -> Vec<(usize, Step)> {
    let mut steps = iter_steps(&case.program.steps).cloned().enumerate().collect_vec();
    steps.reverse();
    steps
}

/// Like [`list_steps_in_reverse`], for kernels only.
fn list_kernels_in_reverse(case: &TestCase) -> Vec<(usize, Kernel)> {
    let kernels = list_steps_in_reverse(case).into_iter().filter_map(|(index, step)| match step {
        Step::Kernel(kernel) => Some((index, kernel)),
        _ => None,
    });
    kernels.collect()
}

/// Lists the access path of each whole object of `case`, in declaration order.
fn list_object_paths(case: &TestCase) -> Vec<AccessPath> {
    case.program.objects.iter().map(|object| AccessPath::new(object.name)).collect()
}

/// Returns the objects that the device constructs in `step` and its nested steps reference.
fn list_construct_objects(step: &Step) -> Vec<Name> {
    let constructs =
        iter_steps(std::slice::from_ref(step)).filter(|nested| nested.get_directive().is_some());
    constructs.flat_map(Step::iter_object_names).unique().collect()
}

/// Returns `access_path` with each section replaced by its first index.
fn select_first_element(access_path: &AccessPath) -> AccessPath {
    let segments = access_path.segments.iter().map(|&segment| {
        segment.as_section().map_or(segment, |section| Segment::Index(section.start))
    });
    AccessPath { root: access_path.root, segments: segments.collect() }
}
