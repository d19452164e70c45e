//! Generates host threads, tasks and deferred target tasks.

use itertools::Itertools;
use rand::Rng;
use rand::seq::SliceRandom;

use super::{Scope, StepGenerator};
use crate::generate::definition::production::{DeferredArguments, ThreadArguments};
use crate::generate::list_items::Partition;
use crate::ir::{Directive, KernelOp, KernelOpKind, MapType, Name, Parallel, Step};

/// How the threads of a parallel region divide the data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataDistribution {
    /// Each thread uses a different object.
    SeparateObjects,
    /// All threads use the whole current object.
    SharedObject,
    /// Each thread uses one partition of the current object.
    PartitionedObject,
}

impl<'g> StepGenerator<'_, 'g> {
    /// Appends a host parallel region in which each thread or task runs its own sequence of steps
    /// on the data that `distribution` assigns to it. Returns `None` for fewer than two threads.
    pub(super) fn generate_threads(
        &mut self,
        arguments: &'g ThreadArguments,
        distribution: DataDistribution,
        scope: &Scope,
    ) -> Option<()> {
        let mut thread_count = self.sampler.sample_bounded_count(&arguments.thread_count);
        let mut shuffled_objects = scope.objects.clone();
        shuffled_objects.shuffle(self.sampler.rng);
        if distribution == DataDistribution::SeparateObjects {
            thread_count = thread_count.min(shuffled_objects.len() as u32);
        }
        let uses_tasks = self.sampler.sample_bool(&arguments.use_tasks);
        if thread_count < 2 {
            return None;
        }
        let region = Step::Parallel(Parallel {
            thread_count,
            uses_tasks,
            branches: vec![Vec::new(); thread_count as usize],
        });
        self.append_compound_step(region, |generator, thread_index| {
            let (current_object, partition) = match distribution {
                DataDistribution::SeparateObjects => (shuffled_objects[thread_index], None),
                DataDistribution::SharedObject => (scope.current_object, None),
                DataDistribution::PartitionedObject => {
                    let partition = Partition { index: thread_index as u32, count: thread_count };
                    (scope.current_object, Some(partition))
                }
            };
            let thread_scope =
                Scope { objects: vec![current_object], current_object, partition, ..scope.clone() };
            generator.generate_sequence(&arguments.body, &thread_scope)?;
            generator.interpreter.end_branch();
            Some(())
        })
    }

    /// Appends steps whose constructs may have `nowait` and `depend` clauses, either inside a
    /// `taskgroup` or followed by a `taskwait`.
    pub(super) fn generate_deferred_steps(
        &mut self,
        arguments: &'g DeferredArguments,
        scope: &Scope,
    ) -> Option<()> {
        let nowait_percentage = Some(self.sampler.sample_percentage(&arguments.use_nowait));
        let scope = Scope { nowait_percentage, ..scope.clone() };
        if self.sampler.sample_bool(&arguments.use_taskgroup) {
            return self.append_compound_step(Step::Taskgroup(Vec::new()), |generator, _| {
                generator.generate_sequence(&arguments.body, &scope)
            });
        }
        self.generate_sequence(&arguments.body, &scope)?;
        self.append_step(Step::Taskwait)
    }

    /// If `scope` is inside a `deferred` production, adds `nowait` to `directive` at random and,
    /// with probability 4/5, a dependence on each object in its clauses and `kernel_objects`. One
    /// is `in` only for a kernel whose clauses are all `to` and whose `kernel_ops` do not modify
    /// the object; otherwise it is `inout`.
    pub(super) fn add_task_clauses(
        &mut self,
        directive: &mut Directive,
        kernel_objects: &[Name],
        kernel_ops: &[KernelOp],
        scope: &Scope,
    ) {
        let Some(nowait_percentage) = scope.nowait_percentage else { return };
        directive.nowait = self.sampler.rng.random_ratio(nowait_percentage, 100);
        // Sometimes omit the dependences. The model rejects the construct if that causes a race.
        if self.sampler.rng.random_ratio(1, 5) {
            return;
        }
        let listed_objects = directive.clauses.iter().map(|clause| clause.access_path.root);
        for object in listed_objects.chain(kernel_objects.iter().copied()).unique().collect_vec() {
            let is_read_only = !kernel_ops.is_empty()
                && kernel_ops
                    .iter()
                    .all(|op| op.access_path.root != object || op.kind == KernelOpKind::Read)
                && directive.clauses.iter().all(|clause| clause.map_type == MapType::To);
            if is_read_only {
                directive.depend_in.push(object);
            } else {
                directive.depend_inout.push(object);
            }
        }
    }
}
