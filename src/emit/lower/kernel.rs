//! `target` regions.

use itertools::Itertools;

use super::Emitter;
use super::scope::LoopNest;
use crate::emit::syntax::{ClauseKind, format_object_clause};
use crate::emit::unit::{ProcedureKind, ResultBuffer};
use crate::ir::{Kernel, KernelForm, KernelOp, KernelOpKind, Ty};
use crate::model::{ADDEND, Access};

/// A kernel operation, with the values and the check that the model assigned to it.
struct AnalyzedOp<'a> {
    op: &'a KernelOp,
    access: &'a Access,
    /// The buffer that receives the result of a read or an address check.
    buffer: Option<ResultBuffer>,
}

impl Emitter<'_> {
    /// Emits the `target` construct of `kernel`. `accesses` has one entry for each of its
    /// operations.
    pub(super) fn emit_kernel(&mut self, kernel: &Kernel, accesses: &[Access]) {
        let ops = kernel.ops.iter().zip(accesses).map(|(op, access)| {
            let buffer = access.check_index.map(|check_index| {
                let loops = self.get_scope().list_loops(&op.access_path);
                ResultBuffer::new(check_index, loops, op.kind == KernelOpKind::CheckAddress)
            });
            AnalyzedOp { op, access, buffer }
        });
        let ops = ops.collect_vec();
        let buffers = ops.iter().filter_map(|analyzed| analyzed.buffer.clone()).collect_vec();
        let clauses = self.lower_target_clauses(kernel, &buffers);
        let use_device_clauses =
            format_object_clause("use_device_ptr", "", &kernel.device_pointers)
                .into_iter()
                .chain(format_object_clause("use_device_addr", "", &kernel.device_addresses))
                .collect_vec();
        if !use_device_clauses.is_empty() {
            self.emit_directive("target data", &use_device_clauses);
        }
        let parallel_loop = self.syntax.get_parallel_loop_directive();
        match kernel.form {
            KernelForm::Serial => self.emit_inline_region("target", None, &clauses, &ops),
            KernelForm::Parallel => {
                self.emit_inline_region("target", Some(parallel_loop), &clauses, &ops);
            }
            KernelForm::Teams => {
                let distribute_loop = format!("distribute {parallel_loop}");
                self.emit_inline_region("target teams", Some(&distribute_loop), &clauses, &ops);
            }
            KernelForm::Function => self.emit_outlined_region(&clauses, &ops, &buffers),
        }
        if !use_device_clauses.is_empty() {
            self.emit_end_directive("target data");
        }
        self.procedure.local_buffers.extend(buffers);
    }

    /// Returns the clauses of the `target` directive of `kernel`, including one that maps
    /// `buffers`.
    fn lower_target_clauses(&mut self, kernel: &Kernel, buffers: &[ResultBuffer]) -> Vec<String> {
        let mut clauses = self.lower_clauses("target", &kernel.directive, ClauseKind::Map);
        if !buffers.is_empty() {
            let buffer_names = buffers.iter().map(|buffer| &buffer.name).format(", ");
            clauses.push(format!("map(from: {buffer_names})"));
        }
        for defaultmap in &kernel.defaultmap {
            clauses.push(format!("defaultmap({}: {})", defaultmap.behavior, defaultmap.category));
        }
        clauses.extend(format_object_clause("firstprivate", "", &kernel.firstprivate));
        clauses.extend(format_object_clause("is_device_ptr", "", &kernel.device_pointers));
        clauses.extend(format_object_clause("has_device_addr", "", &kernel.device_addresses));
        clauses
    }

    /// Emits a device procedure that runs `ops` and fills `buffers`, and a `target` construct with
    /// `clauses` that calls it.
    fn emit_outlined_region(
        &mut self,
        clauses: &[String],
        ops: &[AnalyzedOp],
        buffers: &[ResultBuffer],
    ) {
        let object_names = ops.iter().map(|analyzed| analyzed.op.access_path.root);
        let call = self.define_procedure(ProcedureKind::Device, object_names, buffers, |emitter| {
            ops.iter().for_each(|analyzed| emitter.emit_kernel_op(analyzed));
        });
        self.emit_directive("target", clauses);
        self.emit_statement(&call);
        self.emit_end_directive("target");
    }

    /// Emits the construct `name` with `clauses` and the body `ops`. `loop_directive`, if any,
    /// applies to each operation that has a loop, and is combined with `name` if that is the only
    /// operation.
    fn emit_inline_region(
        &mut self,
        name: &str,
        loop_directive: Option<&str>,
        clauses: &[String],
        ops: &[AnalyzedOp],
    ) {
        let get_loop_directive = |analyzed: &AnalyzedOp| {
            loop_directive.filter(|_| analyzed.op.access_path.iter_sections().next().is_some())
        };
        if let [analyzed] = ops {
            if let Some(loop_directive) = get_loop_directive(analyzed) {
                self.emit_directive(&format!("{name} {loop_directive}"), clauses);
                self.emit_kernel_op(analyzed);
            } else {
                self.emit_directive(name, clauses);
                self.emit_kernel_op(analyzed);
                self.emit_end_directive(name);
            }
            return;
        }
        self.emit_construct(name, clauses, |emitter| {
            for analyzed in ops {
                if let Some(loop_directive) = get_loop_directive(analyzed) {
                    emitter.emit_directive(loop_directive, &[]);
                }
                emitter.emit_kernel_op(analyzed);
            }
        });
    }

    /// Emits the loop nest that applies one kernel operation to every element of its operand.
    fn emit_kernel_op(&mut self, AnalyzedOp { op, access, buffer }: &AnalyzedOp) {
        let (scope, syntax, scalar) = (self.get_scope(), self.syntax, access.scalar);
        let loops = scope.list_loops(&op.access_path);
        let element = scope.format_element(&op.access_path);
        let result = match buffer {
            Some(buffer) if scope.procedure_kind == ProcedureKind::Device && loops.is_empty() => {
                syntax.format_reference_parameter(&buffer.name)
            }
            Some(buffer) => syntax.format_buffer_element(buffer),
            None => String::new(),
        };
        let statement = match (op.kind, scope.get_path_type(&op.access_path)) {
            (KernelOpKind::Write, _) => {
                let value = syntax.format_affine_value(scalar, &access.values, &loops);
                syntax.format_store(scalar, &element, &value)
            }
            (KernelOpKind::Add, _) => syntax.format_increment(scalar, &element, ADDEND),
            (KernelOpKind::Read, Ty::Indirect { is_allocatable, .. }) => {
                format!("{result} = {}", syntax.format_null_test(&element, *is_allocatable))
            }
            (KernelOpKind::Read, _) => {
                format!("{result} = {}", syntax.format_load(scalar, &element))
            }
            (KernelOpKind::CheckAddress, _) => {
                format!("{result} = {}", syntax.format_address(&element))
            }
        };
        self.emit_loop_nest(&LoopNest { loops, statement });
    }
}
