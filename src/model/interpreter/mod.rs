//! The abstract interpreter: its state, and the dispatch of steps to the submodules.

mod clauses;
mod data_attributes;
mod host;
mod kernel;
mod kernel_launch;
mod map;
mod map_expansion;
mod race_detector;
mod trace_recorder;
mod transfer;
mod update;

use std::rc::Rc;

use index_vec::{IndexVec, index_vec};

pub use kernel_launch::AccessibleRange;
use race_detector::RaceDetector;
use trace_recorder::TraceRecorder;

use super::analysis::{Access, Analysis, Check, StepEffect};
use super::construct::Construct;
use super::coverage::CoverageCollector;
use super::features::{extract_declaration_features, extract_step_features};
use super::memory::interval_map::{AbstractValue, ElementState, ElementStateMap, IndexRange};
use super::memory::layout::{Allocation, Layout};
use super::memory::mapping_table::{INFINITE_REF_COUNT, MappedBlock, MappingTable};
use super::memory::{FieldIndex, ObjectIndex};
use super::rejection::{
    ModelResult, Origin, Scope, Violation, WithLocation, check_limit, reject_at, require,
};
use super::rule::{Rule, Rules};
use super::trace::Position;
use crate::ir::{
    ArgumentPassing, Call, Directive, Feature, Features, Name, Step, Storage, iter_steps,
};

const MAX_RUNS_PER_FIELD: u64 = 4096;
const MAX_REGION_DEPTH: u64 = 16;
const MAX_THREADS: u64 = 64;
/// The difference between the base values of consecutive writes.
const BASE_VALUE_INCREMENT: i64 = 100;

/// The state of a partly executed program. Cloning is cheap, so the generator can try a step on a
/// copy. After a method returns an error, the state is unspecified.
#[derive(Clone)]
pub struct Interpreter<'a> {
    layout: &'a Layout<'a>,
    /// The element states of each field, shared between clones until written.
    field_states: IndexVec<FieldIndex, Rc<ElementStateMap>>,
    blocks: MappingTable,
    race_detector: RaceDetector,
    in_procedure: bool,
    /// If true, `add` on an undefined value yields an undefined value, as on hardware, instead of
    /// a violation. Fault injection sets it.
    pub(super) allows_undefined_add: bool,
    /// If true, `Ambiguity::FSectionVariable` is not a violation.
    pub allows_modified_section_variable: bool,
    /// The rules that the current construct relies on.
    applied_rules: Rules,
    features: Features,
    last_base_value: i64,
    /// The preorder index of the current step.
    step_index: usize,
    next_step_index: usize,
    /// The indices of the steps that have begun and not ended, outermost first.
    open_steps: Vec<usize>,
    /// `None` if only legality is checked.
    analysis_builder: Option<Box<AnalysisBuilder>>,
    /// `None` unless an expected trace is computed.
    trace_recorder: Option<Box<TraceRecorder>>,
}

/// The results that are collected only for a full [`Analysis`].
#[derive(Clone, Default)]
struct AnalysisBuilder {
    analysis: Analysis,
    coverage: CoverageCollector,
    /// Every base value that has been written, with its field.
    value_history: Vec<(FieldIndex, i64)>,
    /// The number of checks that have been assigned to a step's effect.
    assigned_check_count: usize,
}

impl<'a> Interpreter<'a> {
    /// Creates the state before the first step, for checking legality only.
    pub fn new(layout: &'a Layout<'a>) -> Interpreter<'a> {
        let is_always_mapped =
            |object| layout.get_object(object).storage == Storage::DeclareTargetEnter;
        let field_states = layout.fields.iter().map(|field| {
            let host = match field.as_scalar() {
                Some(_) => AbstractValue::Uninitialized,
                None => AbstractValue::Defined(0),
            };
            let device = is_always_mapped(layout.sites[field.site].object)
                .then_some(AbstractValue::Uninitialized);
            Rc::new(ElementStateMap::new(field.element_count, ElementState { host, device }))
        });
        let mut blocks = index_vec![MappedBlock::default(); layout.count_allocations()];
        for object in layout.root_nodes.indices().filter(|&object| is_always_mapped(object)) {
            blocks[layout.get_allocation_index(layout.get_root_allocation(object))] = MappedBlock {
                ref_count: INFINITE_REF_COUNT,
                is_contiguous: true,
                ..MappedBlock::default()
            };
        }
        Interpreter {
            layout,
            field_states: field_states.collect(),
            blocks,
            race_detector: RaceDetector::default(),
            in_procedure: false,
            allows_undefined_add: false,
            allows_modified_section_variable: false,
            applied_rules: Rules::empty(),
            features: extract_declaration_features(layout.program),
            last_base_value: 0,
            step_index: 0,
            next_step_index: 0,
            open_steps: Vec::new(),
            analysis_builder: None,
            trace_recorder: None,
        }
    }

    /// Like [`Interpreter::new`], but also collects the results for [`Self::into_analysis`].
    pub(super) fn with_analysis(layout: &'a Layout<'a>) -> Interpreter<'a> {
        Interpreter { analysis_builder: Some(Box::default()), ..Interpreter::new(layout) }
    }

    /// The features of the declarations and of the steps executed so far.
    pub fn features(&self) -> Features {
        self.features
    }

    /// The pre-order index of the current step.
    pub(super) fn step_index(&self) -> usize {
        self.step_index
    }

    /// Executes `steps` in order, and stops at the first violation.
    pub(super) fn run_steps(&mut self, steps: &[Step]) -> ModelResult {
        steps.iter().try_for_each(|step| self.run_step(step))
    }

    /// Executes `step` and the steps nested in it.
    pub fn run_step(&mut self, step: &Step) -> Result<(), Violation> {
        self.begin_step(step)?;
        for body in step.get_bodies() {
            self.run_steps(body)?;
            if matches!(step, Step::Parallel(_)) {
                self.end_branch();
            }
        }
        self.end_step(step)
    }

    /// Executes the part of `step` that precedes its body. [`Self::end_step`] must follow.
    pub fn begin_step(&mut self, step: &Step) -> Result<(), Violation> {
        self.step_index = self.next_step_index;
        self.next_step_index += 1;
        self.trace_step_order(step.get_directive().is_some_and(|directive| directive.nowait));
        if step.get_directive().is_some() || matches!(step, Step::Parallel(_) | Step::Taskgroup(_))
        {
            self.trace_boundary(Position::Before);
        }
        self.dispatch_step(step).with_scope(Scope::Step(self.step_index))?;
        if matches!(step, Step::Data(_)) {
            self.trace_boundary(Position::BodyStart);
        }
        Ok(())
    }

    /// Pushes `step` on `open_steps`, records its features, executes it up to its nested steps, and
    /// checks it for races.
    fn dispatch_step(&mut self, step: &Step) -> ModelResult {
        check_limit(self.open_steps.len() as u64, MAX_REGION_DEPTH, "nested regions")?;
        self.open_steps.push(self.step_index);
        if let Some(builder) = &mut self.analysis_builder {
            builder.analysis.step_effects.push(StepEffect::default());
        }
        self.features |= extract_step_features(self.layout.program, step);
        match step {
            Step::Write(access_path) => self.run_host_write(access_path),
            Step::Check(access_path) => self.run_host_check(access_path),
            Step::Presence(access_path) => self.run_presence_check(access_path),
            Step::Reallocate(access_path) => self.run_reallocation(access_path),
            Step::Enter(directive) => self.run_data_directive(directive, Construct::Enter),
            Step::Exit(directive) => self.run_data_directive(directive, Construct::Exit),
            Step::Update(directive) => self.run_update(directive),
            Step::Data(region) => {
                require(!has_task_clauses(&region.directive), Rule::TargetTask)?;
                self.run_data_directive(&region.directive, Construct::DataBegin)
            }
            Step::Kernel(kernel) => self.run_kernel(kernel),
            Step::Call(call) => self.begin_call(call),
            Step::Parallel(parallel) => {
                check_limit(parallel.thread_count.into(), MAX_THREADS, "threads")?;
                require(
                    parallel.thread_count > 0 && !parallel.branches.is_empty(),
                    "`threads` must be positive and `lanes` must not be empty",
                )?;
                self.race_detector.begin_parallel()
            }
            Step::Taskgroup(_) => self.race_detector.begin_taskgroup(),
            Step::Taskwait => {
                self.applied_rules |= Rule::DependOrdersSiblings;
                self.race_detector.wait_for_all_tasks()
            }
        }?;
        self.commit_construct(step.get_directive().filter(|_| !matches!(step, Step::Data(_))))
    }

    /// Ends the current branch of a `parallel` step. Later steps run concurrently with it.
    pub fn end_branch(&mut self) {
        self.race_detector.end_branch();
    }

    /// Executes the part of `step`, the innermost open step, that follows its body.
    pub fn end_step(&mut self, step: &Step) -> Result<(), Violation> {
        self.step_index = self.open_steps.pop().ok_or("`end_step` has no matching `begin_step`")?;
        let scope = Scope::StepEnd(self.step_index);
        match step {
            Step::Data(region) => {
                self.trace_step_order(false);
                self.trace_boundary(Position::BodyEnd);
                self.run_data_directive(&region.directive, Construct::DataEnd).with_scope(scope)?;
                self.commit_construct(None).with_scope(scope)?;
            }
            Step::Call(_) => {
                require(self.is_sequential(), Rule::TargetTask).with_scope(scope)?;
                self.in_procedure = false;
            }
            Step::Parallel(_) => self.race_detector.end_parallel(),
            Step::Taskgroup(_) => self.race_detector.end_taskgroup(),
            Step::Write(_)
            | Step::Check(_)
            | Step::Presence(_)
            | Step::Reallocate(_)
            | Step::Enter(_)
            | Step::Exit(_)
            | Step::Update(_)
            | Step::Kernel(_)
            | Step::Taskwait => {}
        }
        self.trace_boundary(Position::After);
        // The host can check the results of kernel reads only after all tasks have finished.
        if self.is_sequential()
            && let Some(builder) = &mut self.analysis_builder
        {
            let check_count = builder.analysis.checks.len();
            let unassigned = builder.assigned_check_count..check_count;
            builder.analysis.step_effects[self.step_index].check_indices.extend(unassigned);
            builder.assigned_check_count = check_count;
        }
        Ok(())
    }

    /// Checks that no task is running and that only `declare target enter` variables are mapped.
    pub(super) fn check_program_end(&self) -> ModelResult {
        require(self.is_sequential(), Rule::TargetTask).with_scope(Scope::ProgramEnd)?;
        for (site_index, site) in self.layout.sites.iter_enumerated() {
            let has_leak = (0..site.instance_count).any(|instance| {
                let block = self.get_block(Allocation { site: site_index, instance });
                !matches!(block.ref_count, 0 | INFINITE_REF_COUNT)
            });
            if has_leak {
                return reject_at(
                    self.layout.get_origin(site.object),
                    Rule::UnmapBeforeLifetimeEnds,
                )
                .with_scope(Scope::ProgramEnd);
            }
        }
        Ok(())
    }

    /// Returns true if no task or thread can run concurrently with the current step.
    fn is_sequential(&self) -> bool {
        self.race_detector.is_sequential()
    }

    /// Enters the procedure of `call`, after checking that its arguments are passed by reference.
    fn begin_call(&mut self, call: &Call) -> ModelResult {
        require(
            !self.in_procedure && self.is_sequential(),
            "a `call` cannot be inside a `call` or `parallel` step, or follow an unfinished task",
        )?;
        self.in_procedure = true;
        require(
            self.layout.language.has_dummy_arguments
                || call.argument_passing == ArgumentPassing::Reference,
            "a `passing` other than `reference` requires Fortran",
        )?;
        // A pointer is not simply contiguous, so an explicit-shape dummy may be a temporary copy.
        let is_pointer = |&name: &Name| {
            self.layout
                .program
                .find_object(name)
                .is_some_and(|object| object.storage == Storage::Pointer)
        };
        if call.argument_passing == ArgumentPassing::ExplicitShape
            && let Some(name) =
                iter_steps(&call.body).flat_map(Step::iter_object_names).find(is_pointer)
        {
            let message = "a pointer cannot be passed with `passing = \"explicit-shape\"`";
            return reject_at(Origin::Variable(name), message);
        }
        Ok(())
    }

    /// Checks the accesses of the current construct against the running tasks, and records its
    /// rules and coverage. `task_directive` is its directive if it generates a target task.
    fn commit_construct(&mut self, task_directive: Option<&Directive>) -> ModelResult {
        if let Some(directive) = task_directive {
            for &name in directive.depend_in.iter().chain(&directive.depend_inout) {
                self.layout.find_object(name)?;
            }
        }
        let concurrency = self.race_detector.commit_construct(self.layout, task_directive)?;
        if concurrency.maps_disjoint_sections {
            self.features |= Feature::DisjointSections;
        }
        let rules = std::mem::take(&mut self.applied_rules) | concurrency.rules;
        if let Some(builder) = &mut self.analysis_builder {
            builder.analysis.rules |= rules;
            builder.coverage.end_construct(rules);
        }
        Ok(())
    }

    /// Applies `update` to the state of `elements` of `field`.
    fn update_elements(
        &mut self,
        field: FieldIndex,
        elements: IndexRange,
        update: impl FnMut(&mut ElementState),
    ) -> ModelResult {
        let states = Rc::make_mut(&mut self.field_states[field]);
        states.update_range(elements, update);
        check_limit(states.count_runs() as u64, MAX_RUNS_PER_FIELD, "runs of values in one array")
    }

    /// Writes the host copy of `ranges` of `field` if `on_host`, else the device copy, and
    /// invalidates the other copy. `compute_base_value` maps the old value to the new base value,
    /// or to `None` if the result is undefined.
    fn store_values(
        &mut self,
        field: FieldIndex,
        ranges: &[IndexRange],
        on_host: bool,
        compute_base_value: impl Fn(AbstractValue) -> Option<i64>,
    ) -> ModelResult {
        if ranges.iter().any(|range| self.is_present(field, range.clone())) {
            self.applied_rules |= Rule::WritePoisonsOtherCopy;
        }
        let store_value = |state: &mut ElementState| {
            let value = compute_base_value(state.get_copy(on_host))
                .map_or(AbstractValue::Uninitialized, AbstractValue::Defined);
            *state = if on_host {
                ElementState {
                    host: value,
                    device: state.device.map(|_| AbstractValue::Invalidated),
                }
            } else {
                ElementState { host: AbstractValue::Invalidated, device: Some(value) }
            };
        };
        ranges.iter().try_for_each(|range| self.update_elements(field, range.clone(), store_value))
    }

    /// Returns a copy of the mapping state of `allocation`; its count is 0 if it is unmapped.
    fn get_block(&self, allocation: Allocation) -> MappedBlock {
        self.blocks[self.layout.get_allocation_index(allocation)]
    }

    /// Returns the mutable mapping state of `allocation`, whether or not it is mapped.
    fn get_block_mut(&mut self, allocation: Allocation) -> &mut MappedBlock {
        &mut self.blocks[self.layout.get_allocation_index(allocation)]
    }

    /// Returns true if all `elements` of `field` have a device copy.
    fn is_present(&self, field: FieldIndex, elements: IndexRange) -> bool {
        self.field_states[field].iter_runs(elements).all(|(_, state)| state.device.is_some())
    }

    /// Returns true if every element of `object`, excluding its pointees, has a device copy.
    fn is_object_present(&self, object: ObjectIndex) -> bool {
        let layout = self.layout;
        let fields = &layout.sites[layout.get_root_node(object).site].fields;
        fields.iter().all(|&field| self.is_present(field, layout.get_allocation_range(field, 0)))
    }

    /// Returns true if the current scope accesses `object` through a C pointer variable.
    fn is_behind_pointer_variable(&self, object: ObjectIndex) -> bool {
        let storage = self.layout.get_object(object).storage;
        self.layout.language.has_pointer_variables
            && (storage == Storage::Heap || (self.in_procedure && !storage.is_declare_target()))
    }

    /// Returns true if another mapped variable may end at the address where `object` starts, so
    /// that the runtime may take that address for a one-past-the-end pointer. Heap allocations are
    /// never adjacent.
    fn may_follow_mapped_variable(&self, object: ObjectIndex) -> bool {
        let layout = self.layout;
        let is_on_heap = |object| layout.get_object(object).storage.is_allocated();
        let is_mapped = |object| self.get_block(layout.get_root_allocation(object)).is_mapped();
        let mut other_objects = layout.root_nodes.indices().filter(|&other| other != object);
        !is_on_heap(object) && other_objects.any(|other| !is_on_heap(other) && is_mapped(other))
    }

    /// Reports to the race detector an access to `elements` of `field`, and a read of each pointer
    /// that leads to them.
    fn record_access(&mut self, field: FieldIndex, elements: &IndexRange, is_write: bool) {
        self.race_detector.record_access(field, elements.clone(), is_write);
        for (pointer, pointer_elements) in self.layout.iter_base_pointers(field, elements.clone()) {
            self.race_detector.record_access(pointer, pointer_elements, false);
        }
    }

    /// Returns a base value that no earlier write has used, and records it for `field`.
    fn allocate_base_value(&mut self, field: FieldIndex) -> i64 {
        self.last_base_value += BASE_VALUE_INCREMENT;
        self.record_base_value(field, self.last_base_value);
        self.last_base_value
    }

    /// Records that `field` has held `base_value`, so that later checks can recognize stale values.
    /// Does nothing unless an analysis is collected.
    fn record_base_value(&mut self, field: FieldIndex, base_value: i64) {
        if let Some(builder) = &mut self.analysis_builder {
            builder.value_history.push((field, base_value));
        }
    }

    /// Adds the result of `build_access` to the current step's effect, if an analysis is collected.
    fn add_step_access(&mut self, build_access: impl FnOnce() -> Access) {
        if let Some(builder) = &mut self.analysis_builder {
            builder.analysis.step_effects[self.step_index].accesses.push(build_access());
        }
    }

    /// Adds `check` to the analysis and returns its index, or `None` if no analysis is collected.
    fn add_check(&mut self, mut check: Check) -> Option<usize> {
        let builder = self.analysis_builder.as_mut()?;
        let history = builder.value_history.iter().filter(|(field, _)| *field == check.field);
        check.previous_base_values = history.map(|&(_, base_value)| base_value).collect();
        builder.analysis.checks.push(check);
        Some(builder.analysis.checks.len() - 1)
    }

    /// Returns the features, rules, checks and coverage of the executed steps. Only the features
    /// are collected unless the interpreter was created by [`Self::with_analysis`].
    pub(super) fn into_analysis(self) -> Analysis {
        let builder = self.analysis_builder.unwrap_or_default();
        Analysis {
            features: self.features,
            legal_in_6: !self.features.contains(Feature::DisjointSections),
            coverage: builder.coverage.into_triples(),
            ..builder.analysis
        }
    }
}

/// Returns true if `directive` has a `nowait` or `depend` clause.
fn has_task_clauses(directive: &Directive) -> bool {
    directive.nowait || !directive.depend_in.is_empty() || !directive.depend_inout.is_empty()
}
