//! The execution of a `target` region and of its operations.

use itertools::Itertools;

use super::Interpreter;
use super::host::check_literal_bounds;
use super::kernel_launch::KernelLaunch;
use crate::ir::{
    AccessPath, Feature, Kernel, KernelForm, KernelOp, KernelOpKind, Name, Scalar, Segment,
};
use crate::model::analysis::{ADDEND, Access, AffineExpr, CheckKind, ExecutionSide};
use crate::model::construct::Construct;
use crate::model::memory::FieldIndex;
use crate::model::memory::interval_map::{AbstractValue, IndexRange};
use crate::model::rejection::{ModelResult, Origin, WithLocation, check_limit, require};
use crate::model::rule::{Ambiguity, Rule};
use crate::model::trace::Position;

const MAX_READ_ELEMENTS: u64 = 256;
const MAX_OPERATIONS: u64 = 128;

impl Interpreter<'_> {
    /// Executes `kernel`: map entry, its operations in order, and map exit. If its `if` clause is
    /// false, the operations use the host copies and nothing is mapped.
    pub(super) fn run_kernel(&mut self, kernel: &Kernel) -> ModelResult {
        check_limit(kernel.ops.len() as u64, MAX_OPERATIONS, "operations in one kernel")?;
        require(!kernel.ops.is_empty(), "a kernel must have at least one operation in `ops`")?;
        let used_variables: Vec<Name> =
            kernel.ops.iter().map(|operation| operation.access_path.root).unique().collect();
        let launch = self.launch_kernel(kernel, &used_variables)?;
        self.check_section_variables_unmodified(kernel)?;
        if launch.is_offloaded {
            self.trace_boundary(Position::KernelStart);
        }
        // Operations on a firstprivate object modify its host state, which is restored afterwards.
        let saved_states: Vec<_> = (launch.private_objects.iter())
            .flat_map(|&object| self.layout.get_root_node(object).iter_fields())
            .map(|field| (field, self.field_states[field].clone()))
            .collect();
        let mut accessed_fields = Vec::new();
        for (index, operation) in kernel.ops.iter().enumerate() {
            accessed_fields.push(
                self.run_operation(operation, &launch).with_origin(Origin::Operation(index))?,
            );
        }
        if kernel.form == KernelForm::Teams {
            // Teams cannot synchronize, and each team would repeat an operation that has no loop.
            for (index, operation) in kernel.ops.iter().enumerate() {
                let has_loop = operation.access_path.iter_sections().next().is_some();
                let is_first_access = !accessed_fields[..index].contains(&accessed_fields[index]);
                require(has_loop && is_first_access, Rule::TransferRaces)
                    .with_origin(Origin::Operation(index))?;
            }
        }
        for (field, states) in saved_states {
            self.field_states[field] = states;
        }
        if launch.is_offloaded {
            self.trace_boundary(Position::KernelEnd);
            self.run_map_exit(&launch.ranges, Construct::Kernel)?;
            if let Some(builder) = &mut self.analysis_builder {
                builder.analysis.kernel_launch_count += 1;
            }
        }
        // The host calls `omp_get_mapped_ptr` after the kernel, so the element must still be present.
        for (index, operation) in kernel.ops.iter().enumerate() {
            if operation.kind == KernelOpKind::CheckAddress {
                let (_, ranges) = self.layout.resolve_path(&operation.access_path)?;
                let is_present = self.is_present(accessed_fields[index], ranges[0].clone());
                require(
                    is_present && self.is_sequential() && !kernel.directive.nowait,
                    Rule::GetMappedPtr,
                )
                .with_origin(Origin::Operation(index))?;
            }
        }
        Ok(())
    }

    /// Checks that `kernel` does not write to a Fortran pointer or allocatable of which one of its
    /// map clauses lists an array section (OpenMP 5.2, section 13.8). Always passes if
    /// `allows_modified_section_variable` is set.
    fn check_section_variables_unmodified(&self, kernel: &Kernel) -> ModelResult {
        if !self.layout.language.has_descriptors || self.allows_modified_section_variable {
            return Ok(());
        }
        for (index, clause) in kernel.directive.clauses.iter().enumerate() {
            let Some(variable) = self.find_section_variable(&clause.access_path) else { continue };
            let writes_variable = |operation: &KernelOp| {
                let written = &operation.access_path;
                matches!(operation.kind, KernelOpKind::Write | KernelOpKind::Add)
                    && written.root == variable.root
                    && variable
                        .iter_members()
                        .zip(written.iter_members())
                        .all(|(left, right)| left == right)
            };
            require(!kernel.ops.iter().any(writes_variable), Ambiguity::FSectionVariable)
                .with_origin(Origin::Clause(index))?;
        }
        Ok(())
    }

    /// Returns the innermost pointer or allocatable from which the Fortran list item `item` is
    /// derived, or `None` if there is none or `item` is not an array section.
    fn find_section_variable(&self, item: &AccessPath) -> Option<AccessPath> {
        let program = self.layout.program;
        // Subscripts for only some dimensions are emitted as a section, such as `a(:, 2)`.
        let is_partly_subscripted = matches!(item.segments.last(), Some(Segment::Index(_)))
            && program.get_type(item)?.is_array();
        if !is_partly_subscripted && item.iter_sections().next().is_none() {
            return None;
        }
        // A dummy argument has neither attribute.
        let is_root_allocated =
            program.find_object(item.root)?.storage.is_allocated() && !self.in_procedure;
        let last_deref = item.segments.iter().rposition(|segment| *segment == Segment::Deref);
        last_deref.or(is_root_allocated.then_some(0)).map(|length| item.get_prefix(length))
    }

    /// Executes `operation` in the kernel of `launch`, and returns the field that it accesses.
    fn run_operation(
        &mut self,
        operation: &KernelOp,
        launch: &KernelLaunch,
    ) -> ModelResult<FieldIndex> {
        let access_path = &operation.access_path;
        let (node, ranges) = self.layout.resolve_path(access_path)?;
        let field_index = self.layout.nodes[node].fields.start;
        let field = &self.layout.fields[field_index];
        let is_leaf = field.access_path.segments.len() == access_path.segments.len();
        let is_null_test = operation.kind == KernelOpKind::Read && field.is_null();
        require(
            is_leaf && (field.as_scalar().is_some() || is_null_test),
            "an operation must select scalars, or `read` a null pointer or allocatable",
        )?;
        check_literal_bounds(access_path)?;
        let on_host = launch.uses_host_copy(self.layout.get_owner(field_index));
        for range in &ranges {
            if !on_host {
                self.check_device_access(field_index, range, launch)?;
            }
            self.record_access(
                field_index,
                range,
                matches!(operation.kind, KernelOpKind::Write | KernelOpKind::Add),
            );
        }
        if !on_host {
            self.record_device_access_rules(field_index, launch);
        }
        let (base_value, check_index) = match operation.kind {
            KernelOpKind::Write => {
                let base_value = self.allocate_base_value(field_index);
                self.store_values(field_index, &ranges, on_host, |_| Some(base_value))?;
                (base_value, None)
            }
            KernelOpKind::Add => {
                let old_values = match self.list_base_values(field_index, &ranges, on_host) {
                    Err(_) if self.allows_undefined_add => Vec::new(),
                    result => result?,
                };
                for old_value in old_values {
                    self.record_base_value(field_index, old_value + ADDEND);
                }
                self.store_values(field_index, &ranges, on_host, |old| {
                    Some(old.as_base_value()? + ADDEND)
                })?;
                (0, None)
            }
            KernelOpKind::Read => {
                let extents = access_path
                    .iter_sections()
                    .map(|section| section.get_last_index() + 1 - u64::from(section.start));
                check_limit(extents.product(), MAX_READ_ELEMENTS, "elements spanned by one read")?;
                let [base_value] = self.list_base_values(field_index, &ranges, on_host)?[..] else {
                    return Err(
                        "the elements of one `read` must come from the same writes; split it"
                            .into(),
                    );
                };
                let mut check = self.build_value_check(
                    field_index,
                    access_path,
                    ranges,
                    base_value,
                    ExecutionSide::Device,
                );
                if is_null_test {
                    check = check.into_boolean_check(CheckKind::Value, true);
                }
                (base_value, self.add_check(check))
            }
            KernelOpKind::CheckAddress => {
                require(
                    !on_host && access_path.iter_sections().next().is_none(),
                    Rule::GetMappedPtr,
                )?;
                self.check_addressable(field_index)?;
                require(field.as_scalar() != Some(Scalar::Character), Ambiguity::PointerLookup)?;
                self.applied_rules |= Rule::GetMappedPtr;
                self.features |= Feature::ReachCheck;
                let check = self.build_value_check(
                    field_index,
                    access_path,
                    ranges,
                    0,
                    ExecutionSide::Device,
                );
                (0, self.add_check(check.into_boolean_check(CheckKind::Address, true)))
            }
        };
        self.add_step_access(|| Access {
            access_path: access_path.clone(),
            scalar: field.as_scalar().unwrap_or(Scalar::Int),
            values: AffineExpr::from_field(field, access_path, base_value),
            check_index,
        });
        Ok(field_index)
    }

    /// Records the rules that an access to the device copy of `field` relies on.
    fn record_device_access_rules(&mut self, field: FieldIndex, launch: &KernelLaunch) {
        let site = self.layout.get_field_site(field);
        self.applied_rules |= Rule::UnmappedAccess;
        if site.base_pointer.is_some() {
            self.applied_rules |= Rule::AttachEffect;
        }
        if self.layout.get_object(site.object).ty.get_struct_name().is_some()
            && launch.listed_objects.contains(&site.object)
            && !self.is_object_present(site.object)
        {
            self.applied_rules |= Rule::TargetListUsedMembers;
        }
    }

    /// Returns the distinct base values in `ranges` of `field`, in the host copy if `on_host`, else
    /// in the device copy. Fails if an element is undefined.
    fn list_base_values(
        &self,
        field: FieldIndex,
        ranges: &[IndexRange],
        on_host: bool,
    ) -> ModelResult<Vec<i64>> {
        let runs =
            ranges.iter().flat_map(|range| self.field_states[field].iter_runs(range.clone()));
        let base_values = runs.map(|(_, state)| match state.get_copy(on_host) {
            AbstractValue::Defined(base_value) => Ok(base_value),
            AbstractValue::Invalidated => Err(Rule::WritePoisonsOtherCopy),
            _ => Err(Rule::FreshStorageUndefined),
        });
        Ok(base_values.process_results(|values| values.unique().collect())?)
    }
}
