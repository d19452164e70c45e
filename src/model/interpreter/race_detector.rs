//! The happens-before order of threads and tasks, and the conflicts between unordered constructs.
//!
//! The interpreter executes everything in program order, which is one valid schedule. Every other
//! schedule gives the same result if each construct commutes with every task that is still running
//! and is not ordered before it.

use std::rc::Rc;

use super::has_task_clauses;
use crate::ir::{Directive, Name};
use crate::model::memory::interval_map::{IndexRange, ranges_overlap};
use crate::model::memory::layout::Layout;
use crate::model::memory::{FieldIndex, ObjectIndex};
use crate::model::rejection::{ModelResult, Origin, WithLocation, check_limit, reject_at, require};
use crate::model::rule::{Ambiguity, Rule, Rules};

/// A set of deferred tasks. Bit `n` is the task that was created `n`th.
type TaskMask = u64;

const MAX_TASKS: u64 = TaskMask::BITS as u64;

/// How a construct affects the mapping of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MappingEffect {
    /// It uses blocks that are already mapped, and leaves their reference counts unchanged.
    UsesExisting,
    /// It creates or removes one block of scalars, which is mapped for the duration of a region.
    Scoped {
        ranges: Vec<(FieldIndex, IndexRange)>,
        /// Whether every range is mapped `to`, without `always`.
        is_read_only: bool,
        is_kernel: bool,
    },
    /// Any other effect. It conflicts with every unordered effect on the object.
    Exclusive,
}

/// An access to elements. Host and device copies are not distinguished, as they may share storage.
#[derive(Clone, Debug)]
struct ElementAccess {
    field: FieldIndex,
    elements: IndexRange,
    is_write: bool,
}

impl ElementAccess {
    /// Returns true if this access and `other` overlap in one field and at least one is a write.
    fn conflicts_with(&self, other: &ElementAccess) -> bool {
        self.field == other.field
            && (self.is_write || other.is_write)
            && ranges_overlap(&self.elements, &other.elements)
    }
}

/// Everything that a construct, a task or a branch of a `parallel` step accesses.
#[derive(Clone, Debug, Default)]
struct AccessSet {
    accesses: Vec<ElementAccess>,
    mapping_effects: Vec<(ObjectIndex, MappingEffect)>,
}

impl AccessSet {
    /// Iterates over the recorded effects on the mapping of `object`.
    fn iter_mapping_effects(&self, object: ObjectIndex) -> impl Iterator<Item = &MappingEffect> {
        let entries = self.mapping_effects.iter().filter(move |(affected, _)| *affected == object);
        entries.map(|(_, effect)| effect)
    }
}

/// A deferred target task, or a completed branch of the current `parallel` step.
#[derive(Debug, Default)]
struct Task {
    /// The bit of this task; 0 for a branch, which nothing can depend on.
    mask: TaskMask,
    /// This task and all the tasks that it transitively depends on.
    dependency_closure: TaskMask,
    depend_in: Vec<Name>,
    depend_inout: Vec<Name>,
    access_set: AccessSet,
}

/// What a construct relies on to run concurrently with other tasks.
#[derive(Default)]
pub struct ConcurrencyInfo {
    pub rules: Rules,
    /// Whether it and another thread map disjoint sections of one array.
    pub maps_disjoint_sections: bool,
}

/// Tracks the running tasks, and checks each construct against those that it is unordered with.
#[derive(Clone, Debug, Default)]
pub struct RaceDetector {
    running_tasks: Vec<Rc<Task>>,
    created_task_count: u32,
    current_construct: AccessSet,
    /// The reads by which the encountering thread evaluates the clauses of the current construct.
    /// Dependences do not delay them.
    host_reads: AccessSet,
    /// The accesses of the current branch so far; `None` outside a `parallel` step.
    current_branch: Option<AccessSet>,
    /// The value of `created_task_count` at the start of each open taskgroup.
    taskgroup_starts: Vec<u32>,
}

impl RaceDetector {
    /// Returns true outside a `parallel` step when no task is running.
    pub fn is_sequential(&self) -> bool {
        self.running_tasks.is_empty() && self.current_branch.is_none()
    }

    /// Adds an access to `elements` of `field` to the current construct.
    pub fn record_access(&mut self, field: FieldIndex, elements: IndexRange, is_write: bool) {
        self.current_construct.accesses.push(ElementAccess { field, elements, is_write });
    }

    /// Adds a read of `elements` of `field` that the host performs when it encounters the current
    /// construct, before any dependence is satisfied.
    pub fn record_host_read(&mut self, field: FieldIndex, elements: IndexRange) {
        self.host_reads.accesses.push(ElementAccess {
            field,
            elements: elements.clone(),
            is_write: false,
        });
        self.record_access(field, elements, false);
    }

    /// Adds `effect` on the mapping of `object` to the current construct.
    pub fn record_mapping_effect(&mut self, object: ObjectIndex, effect: MappingEffect) {
        self.current_construct.mapping_effects.push((object, effect));
    }

    /// Starts the first branch of a `parallel` step. Fails if anything else is running.
    pub fn begin_parallel(&mut self) -> ModelResult {
        require(self.is_sequential(), Rule::AllInterleavings)?;
        self.current_branch = Some(AccessSet::default());
        Ok(())
    }

    /// Turns the current branch into a running task, so that later branches are checked against it.
    pub fn end_branch(&mut self) {
        let access_set = self.current_branch.replace(AccessSet::default()).unwrap_or_default();
        self.running_tasks.push(Rc::new(Task { access_set, ..Task::default() }));
    }

    /// Joins the branches of the current `parallel` step.
    pub fn end_parallel(&mut self) {
        self.current_branch = None;
        self.running_tasks.clear();
    }

    /// Completes every running task, as `taskwait` does. Fails inside a `parallel` step.
    pub fn wait_for_all_tasks(&mut self) -> ModelResult {
        require(
            self.current_branch.is_none(),
            "`taskwait` is not supported inside a `parallel` step",
        )?;
        self.running_tasks.clear();
        Ok(())
    }

    /// Opens a taskgroup for the tasks that are created from now on. Fails inside a `parallel`
    /// step.
    pub fn begin_taskgroup(&mut self) -> ModelResult {
        self.taskgroup_starts.push(self.created_task_count);
        require(
            self.current_branch.is_none(),
            "`taskgroup` is not supported inside a `parallel` step",
        )
    }

    /// Completes the tasks created in the innermost taskgroup, and the tasks that they depend on.
    pub fn end_taskgroup(&mut self) {
        let first_task = self.taskgroup_starts.pop().unwrap_or(0);
        self.complete_tasks(
            self.collect_dependencies(|task| task.mask.trailing_zeros() >= first_task),
        );
    }

    /// Returns the running tasks that satisfy `filter`, and all the tasks that they depend on.
    fn collect_dependencies(&self, filter: impl Fn(&Task) -> bool) -> TaskMask {
        let tasks = self.running_tasks.iter().filter(|task| filter(task));
        tasks.fold(0, |mask, task| mask | task.dependency_closure)
    }

    /// Removes the tasks whose bits are set in `completed` from the running tasks.
    fn complete_tasks(&mut self, completed: TaskMask) {
        self.running_tasks.retain(|task| task.mask & completed == 0);
    }

    /// Checks the current construct against the running tasks, and ends it. `task_directive` is its
    /// directive if it generates a target task; with `nowait`, that task keeps running.
    pub fn commit_construct(
        &mut self,
        layout: &Layout,
        task_directive: Option<&Directive>,
    ) -> ModelResult<ConcurrencyInfo> {
        let access_set = std::mem::take(&mut self.current_construct);
        let host_reads = std::mem::take(&mut self.host_reads);
        let empty_directive = Directive::default();
        let directive = task_directive.unwrap_or(&empty_directive);
        let Directive { nowait, depend_in, depend_inout, .. } = directive;
        require(
            self.current_branch.is_none() || !has_task_clauses(directive),
            "`nowait` and `depend` are not supported inside a `parallel` step",
        )?;
        if let Some(&name) = depend_in.iter().find(|name| depend_inout.contains(name)) {
            let message = "a variable cannot be in both `depend_in` and `depend_inout`";
            return reject_at(Origin::Variable(name), message);
        }
        let predecessors = self.collect_dependencies(|task| {
            depend_in.iter().chain(depend_inout).any(|name| task.depend_inout.contains(name))
                || depend_inout.iter().any(|name| task.depend_in.contains(name))
        });
        self.check_conflicts(layout, &host_reads, 0)?;
        let mut concurrency = self.check_conflicts(layout, &access_set, predecessors)?;
        if predecessors != 0 {
            concurrency.rules |= Rule::DependOrdersSiblings;
        }
        if let Some(branch) = &mut self.current_branch {
            branch.accesses.extend(access_set.accesses);
            branch.mapping_effects.extend(access_set.mapping_effects);
        } else if *nowait {
            check_limit(u64::from(self.created_task_count) + 1, MAX_TASKS, "deferred tasks")?;
            let mask = 1 << self.created_task_count;
            self.created_task_count += 1;
            self.running_tasks.push(Rc::new(Task {
                mask,
                dependency_closure: predecessors | mask,
                depend_in: depend_in.clone(),
                depend_inout: depend_inout.clone(),
                access_set,
            }));
            concurrency.rules |= Rule::TargetTask;
        } else {
            self.complete_tasks(predecessors);
        }
        Ok(concurrency)
    }

    /// Fails if `access_set` has a data race or a non-commuting mapping effect with a running task
    /// outside `predecessors`. Returns the rules that the concurrent execution relies on.
    fn check_conflicts(
        &self,
        layout: &Layout,
        access_set: &AccessSet,
        predecessors: TaskMask,
    ) -> ModelResult<ConcurrencyInfo> {
        let mut concurrency = ConcurrencyInfo::default();
        let iter_unordered = || {
            let tasks = self.running_tasks.iter().filter(|task| task.mask & predecessors == 0);
            tasks.map(|task| &task.access_set)
        };
        for other in iter_unordered() {
            concurrency.rules |= Rule::AllInterleavings | Rule::TransferRaces;
            for access in &access_set.accesses {
                if other.accesses.iter().any(|other_access| access.conflicts_with(other_access)) {
                    return reject_at(
                        layout.get_origin(layout.get_owner(access.field)),
                        Rule::TransferRaces,
                    );
                }
            }
        }
        for &(object, ref effect) in &access_set.mapping_effects {
            for other_effect in
                iter_unordered().flat_map(|other| other.iter_mapping_effects(object))
            {
                let origin = layout.get_origin(object);
                if check_effects_commute(effect, other_effect).with_origin(origin)? {
                    let mapping_task_count = iter_unordered()
                        .filter(|other| other.iter_mapping_effects(object).next().is_some())
                        .count();
                    require(
                        mapping_task_count == 1 && self.current_branch.is_some(),
                        Ambiguity::DisjointSections,
                    )
                    .with_origin(origin)?;
                    concurrency.maps_disjoint_sections = true;
                }
                concurrency.rules |= Rule::MapAtomicPerBlock;
            }
        }
        Ok(concurrency)
    }
}

/// Checks that `left` and `right`, unordered effects on one object, commute. Returns true if they
/// do so because they are kernels that map disjoint sections of one array.
fn check_effects_commute(left: &MappingEffect, right: &MappingEffect) -> ModelResult<bool> {
    use MappingEffect::{Scoped, UsesExisting};
    match (left, right) {
        (UsesExisting, UsesExisting) => Ok(false),
        (
            Scoped { ranges, is_read_only: true, .. },
            Scoped { ranges: other_ranges, is_read_only: true, .. },
        ) if ranges == other_ranges => Ok(false),
        (
            Scoped { ranges, is_kernel: true, .. },
            Scoped { ranges: other_ranges, is_kernel: true, .. },
        ) => match (&ranges[..], &other_ranges[..]) {
            ([(field, elements)], [(other_field, other_elements)])
                if field == other_field && !ranges_overlap(elements, other_elements) =>
            {
                Ok(true)
            }
            _ => Err(Rule::AllInterleavings.into()),
        },
        _ => Err(Rule::AllInterleavings.into()),
    }
}
