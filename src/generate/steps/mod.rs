//! Generates steps. The model executes each step as it is generated, and a step that the model
//! rejects is rolled back.

mod clauses;
mod concurrency;
mod enter_exit;
mod kernel;

use itertools::Itertools;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::Constraints;
use super::definition::argument::Argument;
use super::definition::production::{BodyArguments, PassingProduction, StepProduction};
use super::list_items::{Partition, extend_path_randomly, generate_subobject_path};
use super::sampler::Sampler;
use crate::ir::{
    AccessPath, ArgumentPassing, Call, Clause, DataRegion, Directive, Name, Program, Segment, Step,
    iter_steps,
};
use crate::model::{Interpreter, Layout};
use concurrency::DataDistribution;

const MAX_ATTEMPTS_PER_STEP: u32 = 6;
const MAX_ATTEMPTS_PER_PROGRAM: u32 = 150;
const MAX_NESTING_DEPTH: u32 = 9;
/// The most `target update` directives that one `update` production generates.
const MAX_UPDATE_DIRECTIVES: usize = 3;
/// More allocations than this make a program slow to build and no better at finding bugs.
const MAX_ALLOCATIONS: usize = 64;

/// The context that a step inherits from the steps that enclose it.
#[derive(Clone)]
struct Scope {
    /// The objects that the step may use.
    objects: Vec<Name>,
    /// The object that the step operates on.
    current_object: Name,
    /// For each object, the clauses of the innermost enclosing construct that lists it.
    enclosing_clauses: Vec<Clause>,
    /// Inside `split-data`, the elements that belong to the current thread.
    partition: Option<Partition>,
    /// Inside `deferred`, the probability of a `nowait` clause.
    nowait_percentage: Option<u32>,
    nesting_depth: u32,
}

/// Generates the steps of a program whose declarations are complete.
///
/// A method returns `None` if the model or the constraints reject a step, or a limit is reached.
/// It may leave partial output, which [`StepGenerator::generate_step`] rolls back.
pub struct StepGenerator<'s, 'g> {
    sampler: &'s mut Sampler<'g>,
    program: &'s Program,
    constraints: &'s Constraints,
    /// The state of the model after `steps`.
    interpreter: Interpreter<'s>,
    steps: Vec<Step>,
    /// `target exit data` steps to append at the end of the enclosing sequence.
    postponed_exits: Vec<Step>,
    remaining_attempts: u32,
}

impl Scope {
    /// Returns the scope inside a construct that has `directive`. Its clauses replace the
    /// enclosing clauses of the same objects.
    fn with_enclosing_clauses(&self, directive: &Directive) -> Scope {
        let inherited = self.enclosing_clauses.iter().filter(|enclosing| {
            directive
                .clauses
                .iter()
                .all(|clause| clause.access_path.root != enclosing.access_path.root)
        });
        let enclosing_clauses = inherited.chain(&directive.clauses).cloned().collect();
        Scope { enclosing_clauses, ..self.clone() }
    }
}

impl<'s, 'g> StepGenerator<'s, 'g> {
    /// Returns `None` if the declarations of `program` need more than [`MAX_ALLOCATIONS`], or
    /// have features that `constraints` exclude.
    pub fn new(
        sampler: &'s mut Sampler<'g>,
        program: &'s Program,
        layout: &'s Layout<'s>,
        constraints: &'s Constraints,
    ) -> Option<StepGenerator<'s, 'g>> {
        let mut interpreter = Interpreter::new(layout);
        interpreter.allows_modified_section_variable = constraints.allows_section_writes;
        let is_usable = layout.count_allocations() <= MAX_ALLOCATIONS
            && constraints.allows_features(interpreter.features());
        is_usable.then_some(StepGenerator {
            sampler,
            program,
            constraints,
            interpreter,
            steps: Vec::new(),
            postponed_exits: Vec::new(),
            remaining_attempts: MAX_ATTEMPTS_PER_PROGRAM,
        })
    }

    /// Generates all the steps of a program from `body`, writing each object whenever its host
    /// copy is undefined. Returns `None` unless every object is used by a device construct.
    pub fn generate_program_steps(&mut self, body: &'g BodyArguments) -> Option<Vec<Step>> {
        let mut undefined_objects = self.list_object_names();
        for _ in 0..self.sampler.sample_bounded_count(&body.step_count).max(1) {
            for &object in &undefined_objects {
                self.append_step(Step::Write(AccessPath::new(object)))?;
            }
            undefined_objects = self.generate_top_level_step(&body.step)?;
            undefined_objects.retain(|&object| !self.interpreter.is_defined_on_host(object));
        }
        self.append_postponed_exits(0)?;
        let mut steps = std::mem::take(&mut self.steps);
        // Postponed exits need a check after them, and a write before a rejected step is unused.
        let trailing_steps =
            steps.iter().rev().take_while(|step| matches!(step, Step::Exit(_) | Step::Write(_)));
        let final_checks = iter_construct_objects(trailing_steps.clone())
            .unique()
            .map(|object| Step::Check(AccessPath::new(object)))
            .collect_vec();
        let unused_write_count =
            trailing_steps.take_while(|step| step.get_directive().is_none()).count();
        steps.truncate(steps.len() - unused_write_count);
        let used_object_count = iter_construct_objects(iter_steps(&steps)).unique().count();
        (used_object_count == self.program.objects.len()).then(|| [steps, final_checks].concat())
    }

    /// Returns `prefix` followed by one new top-level step, sampled from `step`, and its checks.
    pub fn extend_steps(
        &mut self,
        prefix: &[Step],
        step: &'g Argument<StepProduction>,
    ) -> Option<Vec<Step>> {
        prefix.iter().try_for_each(|existing_step| self.append_step(existing_step.clone()))?;
        self.generate_top_level_step(step)?;
        self.append_postponed_exits(0)?;
        Some(std::mem::take(&mut self.steps))
    }

    fn list_object_names(&self) -> Vec<Name> {
        self.program.objects.iter().map(|object| object.name).collect()
    }

    /// Generates one step, preferably on an object that no device construct has used yet, then a
    /// check of each object that the step uses. Returns those objects.
    fn generate_top_level_step(&mut self, step: &'g Argument<StepProduction>) -> Option<Vec<Name>> {
        let objects = self.list_object_names();
        let mapped_objects = iter_construct_objects(iter_steps(&self.steps)).collect_vec();
        let unused_object = objects.iter().find(|object| !mapped_objects.contains(object));
        let current_object = *unused_object.or(objects.choose(self.sampler.rng))?;
        let scope = Scope {
            objects,
            current_object,
            enclosing_clauses: Vec::new(),
            partition: None,
            nowait_percentage: None,
            nesting_depth: 0,
        };
        let start_index = self.steps.len();
        self.generate_step(step, &scope);
        let used_objects = iter_steps(&self.steps[start_index..])
            .flat_map(Step::iter_object_names)
            .unique()
            .collect_vec();
        for &object in &used_objects {
            self.append_step(Step::Check(AccessPath::new(object)))?;
        }
        Some(used_objects)
    }

    /// Executes `step` in the model and appends it. Returns `None` if the model rejects it or,
    /// after appending it, if the program has an excluded feature.
    fn append_step(&mut self, step: Step) -> Option<()> {
        self.interpreter.run_step(&step).ok()?;
        self.steps.push(step);
        self.constraints.allows_features(self.interpreter.features()).then_some(())
    }

    /// Appends `step`, whose bodies are empty, after filling each body with the steps that
    /// `generate_body` appends. `generate_body` receives the index of the body.
    fn append_compound_step(
        &mut self,
        mut step: Step,
        mut generate_body: impl FnMut(&mut Self, usize) -> Option<()>,
    ) -> Option<()> {
        self.interpreter.begin_step(&step).ok()?;
        if !self.constraints.allows_features(self.interpreter.features()) {
            return None;
        }
        for (body_index, body) in step.get_bodies_mut().iter_mut().enumerate() {
            let start_index = self.steps.len();
            generate_body(self, body_index)?;
            *body = self.steps.split_off(start_index);
        }
        self.interpreter.end_step(&step).ok()?;
        self.steps.push(step);
        Some(())
    }

    /// Moves the postponed exits from `start_index` onward to the end of the steps.
    fn append_postponed_exits(&mut self, start_index: usize) -> Option<()> {
        let exits = self.postponed_exits.split_off(start_index);
        exits.into_iter().try_for_each(|exit| self.append_step(exit))
    }

    /// Appends the steps of `body` and the exits that they postpone; `None` if none succeeds.
    fn generate_sequence(&mut self, body: &'g BodyArguments, scope: &Scope) -> Option<()> {
        let (start_index, outer_exit_count) = (self.steps.len(), self.postponed_exits.len());
        for _ in 0..self.sampler.sample_bounded_count(&body.step_count) {
            let mut step_scope = scope.clone();
            if self.sampler.rng.random_ratio(1, 6) {
                step_scope.current_object = *scope.objects.choose(self.sampler.rng)?;
            }
            self.generate_step(&body.step, &step_scope);
        }
        self.append_postponed_exits(outer_exit_count)?;
        (self.steps.len() > start_index).then_some(())
    }

    /// Samples a production from `step` and appends its steps. If they are rejected, restores the
    /// previous state and retries, for up to [`MAX_ATTEMPTS_PER_STEP`] attempts.
    fn generate_step(&mut self, step: &'g Argument<StepProduction>, scope: &Scope) -> Option<()> {
        let scope = Scope { nesting_depth: scope.nesting_depth + 1, ..scope.clone() };
        if scope.nesting_depth > MAX_NESTING_DEPTH {
            return None;
        }
        for _ in 0..MAX_ATTEMPTS_PER_STEP {
            self.remaining_attempts = self.remaining_attempts.checked_sub(1)?;
            let saved_interpreter = self.interpreter.clone();
            let (step_count, exit_count) = (self.steps.len(), self.postponed_exits.len());
            let alternative_count = self.sampler.used_alternatives.len();
            if let Some(production) = self.sampler.sample_production(step)
                && self.expand_step_production(production, &scope).is_some()
            {
                return Some(());
            }
            self.interpreter = saved_interpreter;
            self.steps.truncate(step_count);
            self.postponed_exits.truncate(exit_count);
            self.sampler.used_alternatives.truncate(alternative_count);
        }
        None
    }

    /// Appends the steps that `production` generates for the current object of `scope`.
    fn expand_step_production(
        &mut self,
        production: &'g StepProduction,
        scope: &Scope,
    ) -> Option<()> {
        let (program, mut path) = (self.program, AccessPath::new(scope.current_object));
        match production {
            StepProduction::Write { use_subobject } => {
                if self.sampler.sample_bool(use_subobject) {
                    path = generate_subobject_path(self.sampler.rng, program, path)?;
                }
                self.append_step(Step::Write(path))
            }
            StepProduction::Check => self.append_step(Step::Check(path)),
            StepProduction::Presence => {
                path = extend_path_randomly(self.sampler.rng, program, path, |ty, stop_early| {
                    stop_early && ty.is_indirect()
                })?;
                self.append_step(Step::Presence(path))
            }
            StepProduction::Reallocate => {
                // Select the allocation that contains a random scalar.
                path = extend_path_randomly(self.sampler.rng, program, path, |_, _| false)?;
                let last_deref =
                    path.segments.iter().rposition(|segment| *segment == Segment::Deref);
                path.segments.truncate(last_deref.map_or(0, |position| position + 1));
                self.append_step(Step::Reallocate(path.clone()))?;
                self.append_step(Step::Write(path))
            }
            StepProduction::Kernel { arguments } => self.generate_kernel(arguments, scope),
            StepProduction::DataRegion { clauses, body } => {
                let directive = self.generate_data_directive(clauses, scope)?;
                let inner_scope = scope.with_enclosing_clauses(&directive);
                let region = Step::Data(DataRegion { directive, body: Vec::new() });
                // Reject a region whose exit is illegal before spending attempts on its body.
                self.interpreter.clone().run_step(&region).ok()?;
                self.append_compound_step(region, |generator, _| {
                    generator.generate_sequence(body, &inner_scope)
                })
            }
            StepProduction::EnterExit { arguments } => self.generate_enter_exit(arguments, scope),
            StepProduction::Update { clauses, use_one_directive } => {
                let directive = self.generate_data_directive(clauses, scope)?;
                let use_one_directive = self.sampler.sample_bool(use_one_directive);
                let group_size = if use_one_directive { directive.clauses.len() } else { 1 };
                for group in directive.clauses.chunks(group_size).take(MAX_UPDATE_DIRECTIVES) {
                    let update = self.build_standalone_directive(&directive, group.to_vec(), scope);
                    self.append_step(Step::Update(update))?;
                }
                Some(())
            }
            StepProduction::Sequence { first, second } => {
                self.generate_step(first, scope)?;
                self.generate_step(second, scope)
            }
            StepProduction::Call { passing, body } => {
                let argument_passing = match self.sampler.sample_production(passing)? {
                    PassingProduction::Reference => ArgumentPassing::Reference,
                    PassingProduction::ExplicitShape => ArgumentPassing::ExplicitShape,
                    PassingProduction::Optional => ArgumentPassing::Optional,
                };
                let call = Step::Call(Call { argument_passing, body: Vec::new() });
                self.append_compound_step(call, |generator, _| {
                    generator.generate_sequence(body, scope)
                })
            }
            StepProduction::ThreadsWithSeparateObjects { arguments } => {
                self.generate_threads(arguments, DataDistribution::SeparateObjects, scope)
            }
            StepProduction::ThreadsWithSharedObject { arguments } => {
                self.generate_threads(arguments, DataDistribution::SharedObject, scope)
            }
            StepProduction::ThreadsWithPartitionedObject { arguments } => {
                self.generate_threads(arguments, DataDistribution::PartitionedObject, scope)
            }
            StepProduction::Deferred { arguments } => {
                self.generate_deferred_steps(arguments, scope)
            }
        }
    }

    /// Builds an enter, exit or update directive from `clauses`, the `if` clause of `template`,
    /// and any `nowait` and `depend` clauses that `scope` calls for.
    fn build_standalone_directive(
        &mut self,
        template: &Directive,
        clauses: Vec<Clause>,
        scope: &Scope,
    ) -> Directive {
        let mut directive = Directive { clauses, ..template.clone() };
        self.add_task_clauses(&mut directive, &[], &[], scope);
        directive
    }
}

/// Iterates over the objects that the device constructs among `steps` name, with duplicates.
fn iter_construct_objects<'a>(steps: impl Iterator<Item = &'a Step>) -> impl Iterator<Item = Name> {
    steps.filter(|step| step.get_directive().is_some()).flat_map(Step::iter_object_names)
}
