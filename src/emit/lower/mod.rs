//! Lowering of a program's steps to the procedure bodies of a [`TranslationUnit`].

mod bytecode;
mod host;
mod kernel;
mod scope;
mod trace;

use std::collections::BTreeSet;

use itertools::Itertools;

pub use self::bytecode::BatchLowering;
use self::host::HostOperation;
use self::scope::{LoopNest, Scope};
pub use self::trace::{Instrumentation, STEP_LABEL};
use super::syntax::{ClauseKind, Syntax, format_data_clause, format_object_clause};
use super::unit::{
    CONDITION_VARIABLE, Procedure, ProcedureKind, ResultBuffer, StorageClass, TranslationUnit,
};
use crate::ir::{
    AccessPath, BoundSyntax, Call, Directive, Name, Parallel, Program, Step, format_loop_variable,
    iter_steps,
};
use crate::model::{Access, Analysis, CheckKind, Position};

/// Lowers `program` with the values and checks of its `analysis`, and gives it canonical names.
/// `batch_lowering` is `None` for a standalone program, which does not use the batch interpreter.
pub fn lower_program(
    program: &Program,
    analysis: &Analysis,
    syntax: &dyn Syntax,
    batch_lowering: Option<&dyn BatchLowering>,
    instrumentation: Instrumentation,
) -> TranslationUnit {
    let canonical_renaming = program.build_canonical_renaming();
    let mut program = program.clone();
    program.rename_identifiers(&canonical_renaming);
    let mut emitter = Emitter {
        program: &program,
        analysis,
        canonical_renaming: &canonical_renaming,
        syntax,
        batch_lowering,
        instrumentation,
        procedure: Procedure::new("run".to_owned(), ProcedureKind::Main, Vec::new()),
        callees: Vec::new(),
        next_step_index: 0,
    };
    let setup_operations = host::list_setup_operations(&program);
    emitter.emit_host_operations(&setup_operations);
    let guarded_classes = emitter.emit_storage_probes();
    emitter.emit_trace_start();
    emitter.emit_steps(&program.steps);
    if !program.omits_deallocation || program.repeat_count > 0 {
        emitter.emit_host_operations(&host::list_cleanup_operations(&setup_operations));
    }
    TranslationUnit {
        callees: emitter.callees,
        main_procedure: emitter.procedure,
        guarded_classes,
        has_checks: !analysis.checks.is_empty(),
        program,
    }
}

/// The state of the traversal of the steps. Each `emit_*` method appends to `procedure.body`.
struct Emitter<'a> {
    /// The program, with canonical names.
    program: &'a Program,
    /// The analysis, whose access paths have the original names.
    analysis: &'a Analysis,
    canonical_renaming: &'a dyn Fn(Name) -> Name,
    syntax: &'a dyn Syntax,
    batch_lowering: Option<&'a dyn BatchLowering>,
    instrumentation: Instrumentation<'a>,
    /// The procedure that is being emitted.
    procedure: Procedure,
    /// The completed procedures.
    callees: Vec<Procedure>,
    /// The pre-order index of the next step, which is its index in the analysis.
    next_step_index: usize,
}

impl<'a> Emitter<'a> {
    /// Returns the context for formatting objects in the procedure that is being emitted.
    fn get_scope(&self) -> Scope<'a> {
        Scope { program: self.program, syntax: self.syntax, procedure_kind: self.procedure.kind }
    }

    /// Returns `analysis_path` with the canonical names that the emitted source uses.
    fn canonicalize_path(&self, analysis_path: &AccessPath) -> AccessPath {
        let mut path = analysis_path.clone();
        path.rename_identifiers(self.canonical_renaming);
        path
    }

    fn emit_steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.emit_step(step));
    }

    /// Emits `step`, followed by the checks that the model assigned to it.
    fn emit_step(&mut self, step: &Step) {
        let step_index = self.next_step_index;
        let effect = &self.analysis.step_effects[step_index];
        self.next_step_index += 1;
        self.emit_boundary(step_index, Position::Before);
        match step {
            Step::Write(_) => self.emit_host_stores(&effect.accesses),
            Step::Check(_) | Step::Presence(_) => {}
            Step::Reallocate(path) => {
                self.emit_host_operations(&[
                    HostOperation::Free(path.clone()),
                    HostOperation::Allocate(path.clone()),
                ]);
                self.emit_probe_registrations(Some(path));
            }
            Step::Enter(directive) => {
                self.emit_data_directive("target enter data", directive, ClauseKind::Map);
            }
            Step::Exit(directive) => {
                self.emit_data_directive("target exit data", directive, ClauseKind::Map);
            }
            Step::Update(directive) => {
                self.emit_data_directive("target update", directive, ClauseKind::Motion);
            }
            Step::Data(region) => {
                let clauses = self.lower_clauses("target data", &region.directive, ClauseKind::Map);
                self.emit_construct("target data", &clauses, |emitter| {
                    emitter.emit_boundary(step_index, Position::BodyStart);
                    emitter.emit_steps(&region.body);
                    emitter.emit_boundary(step_index, Position::BodyEnd);
                });
            }
            Step::Kernel(kernel) => self.emit_kernel(kernel, &effect.accesses),
            Step::Call(call) => self.emit_host_call(call),
            Step::Parallel(parallel) => self.emit_parallel_region(parallel),
            Step::Taskgroup(body) => {
                self.emit_construct("taskgroup", &[], |emitter| emitter.emit_steps(body));
            }
            Step::Taskwait => self.emit_directive("taskwait", &[]),
        }
        self.emit_boundary(step_index, Position::After);
        self.emit_checks(&effect.check_indices);
    }

    /// Emits the stand-alone directive `name` with the clauses of `directive`.
    fn emit_data_directive(&mut self, name: &str, directive: &Directive, kind: ClauseKind) {
        let clauses = self.lower_clauses(name, directive, kind);
        self.emit_directive(name, &clauses);
    }

    /// Formats the clauses of `directive` for the construct `name`, and records in the current
    /// procedure the length and condition variables that they use.
    fn lower_clauses(
        &mut self,
        name: &str,
        directive: &Directive,
        kind: ClauseKind,
    ) -> Vec<String> {
        let run_time_lengths = (directive.clauses.iter())
            .flat_map(|clause| clause.access_path.iter_sections())
            .filter(|section| section.bound_syntax == BoundSyntax::Variable)
            .map(|section| section.len);
        self.procedure.run_time_lengths.extend(run_time_lengths);
        self.procedure.has_if_clause |= directive.condition.is_some();
        let data_clauses = directive.clauses.iter().map(|clause| {
            let root = self.get_scope().get_root_declaration(clause.access_path.root);
            format_data_clause(self.syntax, self.program, clause, root, kind)
        });
        let if_clause = directive.condition.map(|is_true| match is_true {
            true => format!("if({name}: {CONDITION_VARIABLE})"),
            false => format!("if({name}: {})", self.syntax.format_negation(CONDITION_VARIABLE)),
        });
        data_clauses
            .chain(if_clause)
            .chain(directive.nowait.then(|| "nowait".to_owned()))
            .chain(format_object_clause("depend", "in: ", &directive.depend_in))
            .chain(format_object_clause("depend", "inout: ", &directive.depend_inout))
            .collect()
    }

    /// Defines a host procedure with the body of `call`, and emits a call of it.
    fn emit_host_call(&mut self, call: &Call) {
        let object_names = iter_steps(&call.body).flat_map(Step::iter_object_names);
        let kind = ProcedureKind::Host(call.argument_passing);
        let statement = self
            .define_procedure(kind, object_names, &[], |emitter| emitter.emit_steps(&call.body));
        self.emit_statement(&statement);
    }

    /// Adds a procedure to `callees`, and returns the statement that calls it. `emit_body` emits
    /// its statements. Its parameters are the objects in `object_names` that are not `declare
    /// target`, followed by `buffers`.
    fn define_procedure(
        &mut self,
        kind: ProcedureKind,
        object_names: impl Iterator<Item = Name>,
        buffers: &[ResultBuffer],
        emit_body: impl FnOnce(&mut Self),
    ) -> String {
        let caller_scope = self.get_scope();
        let objects = object_names.sorted().dedup().map(|name| caller_scope.get_object(name));
        let parameters =
            objects.filter(|object| !object.storage.is_declare_target()).cloned().collect_vec();
        let object_arguments =
            parameters.iter().map(|object| caller_scope.format_object_argument(object.name));
        let buffer_arguments = buffers.iter().map(|buffer| match buffer.loops[..] {
            [] => self.syntax.format_reference_argument(&buffer.name),
            _ => buffer.name.clone(),
        });
        let arguments = object_arguments.chain(buffer_arguments).collect_vec();

        let callee = Procedure::new(String::new(), kind, parameters);
        let caller = std::mem::replace(&mut self.procedure, callee);
        emit_body(self);
        let mut callee = std::mem::replace(&mut self.procedure, caller);
        // Procedures are numbered in order of completion, so the name is known only now.
        let name_prefix = if kind == ProcedureKind::Device { "compute" } else { "work" };
        callee.name = format!("{name_prefix}{}", self.callees.len() + 1);
        callee.buffer_parameters = buffers.to_vec();
        let statement = self.syntax.format_call(&callee.name, &arguments);
        self.callees.push(callee);
        statement
    }

    /// Emits a host `parallel` construct with one `task` or `section` for each branch.
    fn emit_parallel_region(&mut self, parallel: &Parallel) {
        let clauses = [format!("num_threads({})", parallel.thread_count)];
        if parallel.uses_tasks {
            self.emit_directive("parallel", &clauses);
            self.emit_construct("single", &[], |emitter| {
                for branch in &parallel.branches {
                    emitter.emit_construct("task", &[], |emitter| emitter.emit_steps(branch));
                }
            });
            self.emit_end_directive("parallel");
        } else {
            self.emit_construct("parallel sections", &clauses, |emitter| {
                parallel.branches.iter().for_each(|branch| emitter.emit_section(branch));
            });
        }
    }

    /// Emits one `section` of a `sections` construct, with the body `steps`.
    fn emit_section(&mut self, steps: &[Step]) {
        self.emit_directive("section", &[]);
        if self.syntax.requires_section_block() {
            self.emit_block(|emitter| emitter.emit_steps(steps));
        } else {
            self.emit_steps(steps);
        }
    }

    /// Emits the assignments of a `write` step, one loop nest for each of `accesses`.
    fn emit_host_stores(&mut self, accesses: &[Access]) {
        let stores = accesses.iter().map(|access| HostOperation::Store {
            path: self.canonicalize_path(&access.access_path),
            scalar: access.scalar,
            values: access.values.clone(),
        });
        self.emit_host_operations(&stores.collect_vec());
    }

    /// Emits the checks at `check_indices` in the analysis.
    fn emit_checks(&mut self, check_indices: &[usize]) {
        let checks = check_indices.iter().map(|&check_index| {
            let check = &self.analysis.checks[check_index];
            HostOperation::Check {
                path: self.canonicalize_path(&check.access_path),
                check_index,
                check,
            }
        });
        self.emit_host_operations(&checks.collect_vec());
    }

    /// Emits `operations`: as plain source in a standalone program, and as interpreter calls where
    /// possible in a batch.
    fn emit_host_operations(&mut self, operations: &[HostOperation]) {
        let scope = self.get_scope();
        let nests = match self.batch_lowering {
            Some(lowering) => lowering.lower_to_interpreter_calls(scope, operations),
            None => {
                operations.iter().map(|operation| host::lower_to_source(scope, operation)).collect()
            }
        };
        nests.iter().for_each(|nest| self.emit_loop_nest(nest));
    }

    /// Emits the statements that set the guard variable of each storage class that a presence or
    /// address check refers to, and returns those classes.
    fn emit_storage_probes(&mut self) -> BTreeSet<StorageClass> {
        let scope = self.get_scope();
        let mut classes = BTreeSet::new();
        for check in self.analysis.checks.iter().filter(|check| check.kind != CheckKind::Value) {
            let path = self.canonicalize_path(&check.access_path);
            let class = scope.get_storage_class(&path);
            if classes.insert(class) {
                let sample_element = scope.format_element(&path);
                self.syntax.write_storage_probe(&mut self.procedure.body, class, &sample_element);
            }
        }
        classes
    }

    /// Emits the directive `name` with `clauses`, a block that `emit_body` fills, and the matching
    /// `end` directive.
    fn emit_construct(
        &mut self,
        name: &str,
        clauses: &[String],
        emit_body: impl FnOnce(&mut Self),
    ) {
        self.emit_directive(name, clauses);
        self.emit_block(emit_body);
        self.emit_end_directive(name);
    }

    /// Emits an indented structured block that `emit_body` fills.
    fn emit_block(&mut self, emit_body: impl FnOnce(&mut Self)) {
        let (header, footer) = self.syntax.get_block_delimiters();
        self.procedure.body.open_block(header);
        emit_body(self);
        self.procedure.body.close_block(footer);
    }

    /// Emits `statement` inside `loops`, outermost first, and updates the procedure's
    /// `max_loop_depth`.
    fn emit_loop_nest(&mut self, LoopNest { loops, statement }: &LoopNest) {
        self.procedure.max_loop_depth = self.procedure.max_loop_depth.max(loops.len());
        for (depth, range) in loops.iter().enumerate() {
            let header = self.syntax.format_loop_header(&format_loop_variable(depth), range);
            self.procedure.body.open_block(&header);
        }
        self.emit_statement(statement);
        for _ in loops {
            self.procedure.body.close_block(self.syntax.get_loop_footer());
        }
    }

    /// Appends `statement` to the body of the current procedure.
    fn emit_statement(&mut self, statement: &str) {
        self.syntax.write_statement(&mut self.procedure.body, statement);
    }

    /// Appends the OpenMP directive `name` with `clauses` to the body of the current procedure.
    fn emit_directive(&mut self, name: &str, clauses: &[String]) {
        self.syntax.write_directive(&mut self.procedure.body, name, clauses);
    }

    /// Emits the `end` directive of the construct `name` in Fortran; nothing in C.
    fn emit_end_directive(&mut self, name: &str) {
        self.syntax.write_end_directive(&mut self.procedure.body, name);
    }
}
