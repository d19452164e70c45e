//! Generates `target` regions that operate on the storage that the model reports as accessible.

use std::cmp::Reverse;

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::{Scope, StepGenerator};
use crate::generate::definition::argument::Argument;
use crate::generate::definition::production::{ActionProduction, KernelArguments, LoopsProduction};
use crate::ir::{AccessPath, KernelForm, KernelOp, KernelOpKind, Segment, Step, Ty};
use crate::model::AccessibleRange;

/// The most elements of one dimension that a `read` operation returns to the host.
const MAX_READ_LENGTH: u32 = 6;

impl<'g> StepGenerator<'_, 'g> {
    /// Appends a `target` region with random clauses, and operations on the ranges that those
    /// clauses and the enclosing constructs make accessible on the device.
    pub(super) fn generate_kernel(
        &mut self,
        arguments: &'g KernelArguments,
        scope: &Scope,
    ) -> Option<()> {
        let (mut kernel, objects) = self.generate_clauses(&arguments.clauses, scope)?;
        kernel.form = match self.sampler.sample_production(&arguments.loops)? {
            LoopsProduction::Serial => KernelForm::Serial,
            LoopsProduction::Parallel => KernelForm::Parallel,
            LoopsProduction::Teams => KernelForm::Teams,
            LoopsProduction::Function => KernelForm::Function,
        };
        let mut ranges = self.interpreter.list_accessible_ranges(&kernel, &objects).ok()?;
        if let Some(partition) = scope.partition {
            let restricted_ranges = ranges.into_iter().filter_map(|mut range| {
                range.access_path = partition.restrict_path(self.program, range.access_path)?;
                Some(range)
            });
            ranges = restricted_ranges.collect();
        }
        ranges.shuffle(self.sampler.rng);
        if self.sampler.rng.random() {
            // Prefer the deepest members: they depend on every pointer and mapper above them.
            ranges.sort_by_key(|range| Reverse(range.access_path.iter_members().count()));
        }
        if kernel.form == KernelForm::Teams {
            ranges.retain(|range| range.access_path.iter_sections().next().is_some());
        }
        let operation_count = self.sampler.sample_bounded_count(&arguments.operation_count).max(1);
        for range in ranges.into_iter().take(operation_count as usize) {
            let op = self.generate_kernel_op(&arguments.action, range, &kernel.ops)?;
            kernel.ops.push(op);
        }
        self.add_task_clauses(&mut kernel.directive, &objects, &kernel.ops, scope);
        self.append_step(Step::Kernel(kernel))
    }

    /// Generates an operation on `range`. The sampled `action` is replaced by a read for a null
    /// pointer, and by a write for undefined values. A kernel gets at most one address check, so
    /// one is generated only if `earlier_ops` has none.
    fn generate_kernel_op(
        &mut self,
        action: &'g Argument<ActionProduction>,
        range: AccessibleRange,
        earlier_ops: &[KernelOp],
    ) -> Option<KernelOp> {
        let AccessibleRange { access_path: mut path, is_defined } = range;
        let is_null_pointer = self.program.get_type(&path).is_some_and(Ty::is_indirect);
        let has_address_check = earlier_ops.iter().any(|op| op.kind == KernelOpKind::CheckAddress);
        let kind = match self.sampler.sample_production(action)? {
            _ if is_null_pointer => KernelOpKind::Read,
            ActionProduction::CheckAddress if !has_address_check => KernelOpKind::CheckAddress,
            _ if !is_defined => KernelOpKind::Write,
            ActionProduction::Store => KernelOpKind::Write,
            ActionProduction::Add => KernelOpKind::Add,
            ActionProduction::Read | ActionProduction::CheckAddress => KernelOpKind::Read,
        };
        shrink_sections(self.sampler.rng, &mut path, kind)?;
        Some(KernelOp { kind, access_path: path })
    }
}

/// Shrinks each section of `path` to one random element if `kind` is an address check, and to at
/// most [`MAX_READ_LENGTH`] elements if it is a read.
fn shrink_sections(rng: &mut impl Rng, path: &mut AccessPath, kind: KernelOpKind) -> Option<()> {
    for segment in &mut path.segments {
        let Segment::Section(section) = segment else { continue };
        match kind {
            KernelOpKind::CheckAddress => {
                let offset = rng.random_range(0..section.len) * section.stride;
                *segment = Segment::Index(section.start + offset);
            }
            KernelOpKind::Read if section.len > MAX_READ_LENGTH => {
                // Keep the first or the last elements, where errors in section bounds show.
                section.start += [0, section.len - MAX_READ_LENGTH].choose(rng)? * section.stride;
                section.len = MAX_READ_LENGTH;
            }
            KernelOpKind::Read | KernelOpKind::Write | KernelOpKind::Add => {}
        }
    }
    Some(())
}
