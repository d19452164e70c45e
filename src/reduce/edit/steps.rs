//! Edits of whole steps: removal, unwrapping, and replacement by equivalent constructs.

use itertools::Itertools;

use super::EditCollector;
use super::clauses::split_into_contiguous;
use super::kind::{EditKind, ReductionKind, TargetConstruct};
use super::language::has_shaped_dummy_arguments;
use super::rewrite::{compute_step_key, edit_step, get_leaf_name, replace_step, rewrite_steps};
use super::sizes::list_narrower_paths;
use crate::ir::{
    ArgumentPassing, Clause, DataRegion, Directive, Kernel, MapType, Program, Step, iter_steps,
};

/// The most `map(release:)` directives that are tried as a replacement for one `map(delete:)`.
const MAX_RELEASE_COUNT: usize = 4;

/// Adds the edits that remove a step, an `enter data` and `exit data` pair or a parallel branch, or
/// that replace a step by its body.
pub(super) fn add_step_removals(collector: &mut EditCollector) {
    let steps = collector.list_indexed_steps();
    // A prefix of a failing program often fails too, so the last steps are removed first.
    for &(index, step) in steps.iter().rev() {
        collector.add_reduction(
            ReductionKind::RemoveStep,
            compute_step_key(step),
            move |program| {
                replace_step(program, index, |_| Vec::new());
            },
        );
    }
    for (enter_index, exit_index) in list_enter_exit_pairs(&steps) {
        let step_key = compute_step_key(steps[enter_index].1);
        collector.add_reduction(ReductionKind::RemoveEnterExitPair, step_key, move |program| {
            rewrite_steps(program, |index, step| {
                if index == enter_index || index == exit_index { Vec::new() } else { vec![step] }
            });
        });
    }
    for &(index, step) in &steps {
        let inline_body = move |program: &mut Program| {
            replace_step(program, index, |step| step.get_bodies().concat());
        };
        match step {
            Step::Data(_) | Step::Taskgroup(_) => {
                let step_key = compute_step_key(step);
                collector.add_reduction(ReductionKind::UnwrapRegion, step_key, inline_body);
            }
            Step::Call(_) => collector.add_substitution(EditKind::InlineCall, None, inline_body),
            Step::Parallel(parallel) => {
                collector.add_substitution(EditKind::RemoveParallelRegion, None, inline_body);
                for branch in 0..parallel.branches.len() {
                    collector.add_reduction(ReductionKind::RemoveBranch, (), move |program| {
                        edit_step(program, index, |step| step.get_bodies_mut()[branch].clear());
                    });
                }
            }
            _ => {}
        }
    }
}

/// Lists the index of each `enter data` in `steps` with that of each later `exit data` that names
/// one of the same objects.
fn list_enter_exit_pairs(steps: &[(usize, &Step)]) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for &(enter_index, enter) in steps.iter().filter(|(_, step)| matches!(step, Step::Enter(_))) {
        let exits = steps[enter_index..].iter().filter(|(_, step)| {
            matches!(step, Step::Exit(_))
                && step.iter_object_names().any(|name| enter.iter_object_names().contains(&name))
        });
        pairs.extend(exits.map(|&(exit_index, _)| (enter_index, exit_index)));
    }
    pairs
}

/// Adds the edits that make the same transfers with other constructs, or that declare a procedure's
/// arguments in another form.
pub(super) fn add_construct_substitutions(collector: &mut EditCollector) {
    let steps = collector.list_indexed_steps();
    for (enter_index, exit_index) in list_enter_exit_pairs(&steps) {
        collector.add_substitution(EditKind::EnterExitToDataRegion, None, move |program| {
            convert_to_data_region(&mut program.steps, &mut 0, enter_index, exit_index);
        });
    }
    for (index, step) in steps {
        match step {
            Step::Data(region) => add_data_region_substitutions(collector, index, region),
            Step::Kernel(kernel) if !kernel.directive.clauses.is_empty() => {
                collector.add_substitution(EditKind::WrapKernelInEnterExit, None, move |program| {
                    replace_step(program, index, |step| {
                        wrap_in_enter_exit(&kernel.directive, vec![step])
                    });
                });
            }
            Step::Enter(directive) | Step::Exit(directive) | Step::Update(directive) => {
                add_directive_splits(collector, index, step, directive);
            }
            Step::Call(_) if has_shaped_dummy_arguments(collector.program.lang) => {
                add_argument_passing_substitutions(collector, index);
            }
            _ => {}
        }
    }
}

/// Adds the edits that replace `region`, the `target data` step at `index`, by other constructs.
fn add_data_region_substitutions<'a>(
    collector: &mut EditCollector<'a>,
    index: usize,
    region: &'a DataRegion,
) {
    let mut add_replacement = |kind, build_steps: fn(&DataRegion) -> Vec<Step>| {
        collector.add_substitution(kind, None, move |program| {
            replace_step(program, index, |_| build_steps(region));
        });
    };
    add_replacement(EditKind::DataRegionToEnterExit, |region| {
        wrap_in_enter_exit(&region.directive, region.body.clone())
    });
    if region.body.is_empty() {
        add_replacement(EditKind::DataRegionToKernel, |region| {
            vec![Step::Kernel(Kernel { directive: region.directive.clone(), ..Kernel::default() })]
        });
    }
    let mut constructs =
        iter_steps(&region.body).filter(|step| step.get_directive().is_some()).peekable();
    if constructs.peek().is_some() && constructs.all(|step| matches!(step, Step::Kernel(_))) {
        add_replacement(EditKind::MoveMapsToKernels, move_maps_to_kernels);
    }
}

/// Adds the edits that replace `step`, the standalone `directive` at `index`, by several directives
/// of the same construct.
fn add_directive_splits(
    collector: &mut EditCollector,
    index: usize,
    step: &Step,
    directive: &Directive,
) {
    let mut add_split = |kind, clause_lists: Vec<Vec<Clause>>| {
        collector.add_substitution(kind, None, move |program| {
            replace_step(program, index, |step| {
                clause_lists.iter().map(|clauses| clone_with_clauses(&step, clauses)).collect()
            });
        });
    };
    if directive.clauses.len() > 1 {
        let clause_lists = directive.clauses.iter().map(|clause| vec![clause.clone()]).collect();
        let construct = TargetConstruct::from_step(step);
        add_split(EditKind::SplitDirective { construct }, clause_lists);
    }
    let releases = (directive.clauses.iter())
        .filter(|clause| clause.map_type == MapType::Delete)
        .map(|clause| Clause { map_type: MapType::Release, ..clause.clone() })
        .collect_vec();
    if !releases.is_empty() {
        for count in 1..=MAX_RELEASE_COUNT {
            add_split(EditKind::DeleteToReleases, vec![releases.clone(); count]);
        }
    }
    if matches!(step, Step::Update(_)) {
        let contiguous = directive.clauses.iter().flat_map(split_into_contiguous);
        let clause_lists = contiguous.map(|clause| vec![clause]).collect_vec();
        if clause_lists.len() > directive.clauses.len() {
            add_split(EditKind::SplitNonContiguousUpdate, clause_lists);
        }
    }
}

/// Returns a copy of `step` whose map or motion clauses are `clauses`.
fn clone_with_clauses(step: &Step, clauses: &[Clause]) -> Step {
    let mut step = step.clone();
    if let Some(directive) = step.get_directive_mut() {
        directive.clauses = clauses.to_vec();
    }
    step
}

/// Returns `body` between an `enter data` and an `exit data` that make the transfers of the
/// `target` or `target data` construct with `directive`.
fn wrap_in_enter_exit(directive: &Directive, body: Vec<Step>) -> Vec<Step> {
    let build_directive = |convert_map_type: fn(MapType) -> MapType| Directive {
        clauses: (directive.clauses.iter())
            .map(|clause| Clause { map_type: convert_map_type(clause.map_type), ..clause.clone() })
            .collect(),
        condition: directive.condition,
        ..Directive::default()
    };
    let enter = build_directive(|map_type| MapType::from_transfers(map_type.copies_in(), false));
    let exit =
        build_directive(
            |map_type| {
                if map_type.copies_out() { MapType::From } else { MapType::Release }
            },
        );
    [vec![Step::Enter(enter)], body, vec![Step::Exit(exit)]].concat()
}

/// Returns the body of `region`, in which the region's clauses replace the map clauses of each
/// kernel that is directly in it.
fn move_maps_to_kernels(region: &DataRegion) -> Vec<Step> {
    let mut body = region.body.clone();
    for step in &mut body {
        if let Step::Kernel(kernel) = step {
            kernel.directive.clauses.clone_from(&region.directive.clauses);
        }
    }
    body
}

/// Replaces the `enter data` at `enter_index`, the `exit data` at `exit_index` and the steps
/// between them by a `target data` region, if both are in the same body. `next_index` is the
/// pre-order index of the first of `steps`, and is advanced past them.
fn convert_to_data_region(
    steps: &mut Vec<Step>,
    next_index: &mut usize,
    enter_index: usize,
    exit_index: usize,
) {
    let mut indices = Vec::new();
    for step in steps.iter_mut() {
        indices.push(*next_index);
        *next_index += 1;
        for body in step.get_bodies_mut() {
            convert_to_data_region(body, next_index, enter_index, exit_index);
        }
    }
    let (Ok(first), Ok(last)) =
        (indices.binary_search(&enter_index), indices.binary_search(&exit_index))
    else {
        return;
    };
    let [Step::Enter(enter), body @ .., Step::Exit(exit)] = &steps[first..=last] else { return };
    let mut directive = Directive::from(enter.clauses.clone());
    for clause in &mut directive.clauses {
        let copies_out = (exit.clauses.iter()).any(|exit_clause| {
            exit_clause.access_path == clause.access_path && exit_clause.map_type.copies_out()
        });
        clause.map_type = MapType::from_transfers(clause.map_type.copies_in(), copies_out);
    }
    let region = Step::Data(DataRegion { directive, body: body.to_vec() });
    steps.splice(first..=last, [region]);
}

/// Adds the edits that give the call at `index` assumed-shape or explicit-shape dummy arguments.
fn add_argument_passing_substitutions(collector: &mut EditCollector, index: usize) {
    for to in [ArgumentPassing::Reference, ArgumentPassing::ExplicitShape] {
        collector.add_substitution(EditKind::ChangeArgumentPassing { to }, None, move |program| {
            edit_step(program, index, |step| {
                if let Step::Call(call) = step {
                    call.argument_passing = to;
                }
            });
        });
    }
}

/// Adds the edits of host parallel regions, of the program's repeat count, and of `nowait`,
/// `depend` and `if` clauses.
pub(super) fn add_concurrency_edits(collector: &mut EditCollector) {
    if collector.program.is_threaded() {
        add_parallel_region_substitutions(collector);
    } else {
        collector
            .add_reduction(ReductionKind::RemoveRepetition, (), |program| program.repeat_count = 0);
    }
    let mut add_directive_edit = |kind, edit: fn(&mut Directive)| {
        collector.add_global_substitution(kind, move |step| {
            step.get_directive_mut().into_iter().for_each(edit);
        });
    };
    add_directive_edit(EditKind::RemoveNowait, |directive| directive.nowait = false);
    add_directive_edit(EditKind::RemoveDepend, |directive| {
        directive.depend_in.clear();
        directive.depend_inout.clear();
    });
    add_directive_edit(EditKind::RemoveTrueIf, |directive| {
        directive.condition = directive.condition.filter(|&value| !value);
    });
    for (index, step) in collector.list_indexed_steps() {
        if step
            .get_directive()
            .is_some_and(|directive| *directive != directive.clauses.clone().into())
        {
            let step_key = compute_step_key(step);
            collector.add_reduction(ReductionKind::RemoveNonMapClauses, step_key, move |program| {
                edit_step(program, index, |step| {
                    if let Some(directive) = step.get_directive_mut() {
                        *directive = std::mem::take(&mut directive.clauses).into();
                    }
                });
            });
        }
    }
}

/// Adds the edits that limit every host parallel region to one or two threads, or that switch
/// between `section` and `task`.
fn add_parallel_region_substitutions(collector: &mut EditCollector) {
    for to in [1, 2] {
        let previous_count = iter_steps(&collector.program.steps).find_map(|step| match step {
            Step::Parallel(parallel) if parallel.thread_count > to => Some(parallel.thread_count),
            _ => None,
        });
        let Some(from) = previous_count else { continue };
        collector.add_global_substitution(EditKind::LimitThreads { from, to }, move |step| {
            if let Step::Parallel(parallel) = step {
                parallel.thread_count = parallel.thread_count.min(to);
            }
        });
    }
    for (kind, uses_tasks) in
        [(EditKind::TasksToSections, false), (EditKind::SectionsToTasks, true)]
    {
        collector.add_global_substitution(kind, move |step| {
            if let Step::Parallel(parallel) = step {
                parallel.uses_tasks = uses_tasks;
            }
        });
    }
}

/// Adds the edits that restrict a host write or check to one member or element, and the edit that
/// omits the deallocations at the end of the program.
pub(super) fn add_host_access_reductions(collector: &mut EditCollector) {
    for (index, step) in collector.list_indexed_steps() {
        let (Step::Write(access_path) | Step::Check(access_path)) = step else { continue };
        let narrower_paths = list_narrower_paths(collector.program, access_path);
        for (choice, narrower) in narrower_paths.into_iter().enumerate() {
            let operand = (compute_step_key(step), get_leaf_name(&narrower), choice);
            collector.add_reduction(ReductionKind::NarrowHostAccess, operand, move |program| {
                edit_step(program, index, |step| {
                    step.edit_access_paths(&mut |access_path| access_path.clone_from(&narrower));
                });
            });
        }
    }
    collector.add_reduction(ReductionKind::RemoveDeallocation, (), |program| {
        program.omits_deallocation = true
    });
}
