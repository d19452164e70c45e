//! Host steps: writes, value checks, presence checks and reallocation.

use super::Interpreter;
use crate::ir::{AccessPath, BoundSyntax, Name, Scalar, Segment, Storage};
use crate::model::analysis::{Access, AffineExpr, Check, CheckKind, ExecutionSide};
use crate::model::memory::FieldIndex;
use crate::model::memory::interval_map::{AbstractValue, IndexRange, group_ranges_by_key};
use crate::model::memory::layout::Allocation;
use crate::model::memory::rectangles::compute_rectangles;
use crate::model::rejection::{ModelResult, require};
use crate::model::rule::{Ambiguity, Rule};

/// Omitting checks is sound, and keeps the emitted source short.
const MAX_CHECKS_PER_FIELD: usize = 6;

impl Interpreter<'_> {
    /// Returns the scalar fields at or below `access_path`, each with the elements that it selects.
    fn list_scalar_fields(
        &self,
        access_path: &AccessPath,
    ) -> ModelResult<Vec<(FieldIndex, Vec<IndexRange>)>> {
        check_literal_bounds(access_path)?;
        let layout = self.layout;
        let (node, instances) = layout.resolve_path(access_path)?;
        let list_elements = |field| {
            instances.iter().map(|range| layout.get_element_range(node, range, field)).collect()
        };
        Ok((layout.nodes[node].iter_fields())
            .filter(|&field| layout.fields[field].as_scalar().is_some())
            .map(|field| (field, list_elements(field)))
            .collect())
    }

    /// Returns true if the host copy of every scalar in the object `name` is defined.
    pub fn is_defined_on_host(&self, name: Name) -> bool {
        let fields = self.list_scalar_fields(&AccessPath::new(name)).unwrap_or_default();
        fields.into_iter().all(|(field, ranges)| {
            let mut runs =
                ranges.into_iter().flat_map(|range| self.field_states[field].iter_runs(range));
            runs.all(|(_, state)| state.host.as_base_value().is_some())
        })
    }

    /// Stores new values in the host copy of every scalar at or below `access_path`.
    pub(super) fn run_host_write(&mut self, access_path: &AccessPath) -> ModelResult {
        for (field_index, ranges) in self.list_scalar_fields(access_path)? {
            let base_value = self.allocate_base_value(field_index);
            self.store_values(field_index, &ranges, true, |_| Some(base_value))?;
            ranges.iter().for_each(|range| self.record_access(field_index, range, true));
            let field = &self.layout.fields[field_index];
            self.add_step_access(|| {
                let full_path = access_path
                    .append_segments(&field.access_path.segments[access_path.segments.len()..]);
                let sections: Vec<_> =
                    full_path.segments.iter().filter_map(Segment::as_section).collect();
                let leaf_path = field.build_access_path(&sections);
                Access {
                    values: AffineExpr::from_field(field, &leaf_path, base_value),
                    access_path: leaf_path,
                    scalar: field.as_scalar().expect("only scalar fields are listed"),
                    check_index: None,
                }
            });
        }
        Ok(())
    }

    /// Adds value checks, at most [`MAX_CHECKS_PER_FIELD`] for each field, for the scalars at or
    /// below `access_path` whose host copy is defined. Fails if a task or thread is running.
    pub(super) fn run_host_check(&mut self, access_path: &AccessPath) -> ModelResult {
        require(self.is_sequential(), Rule::TransferRaces)?;
        let fields = self.list_scalar_fields(access_path)?;
        if self.analysis_builder.is_none() {
            return Ok(());
        }
        for (field_index, ranges) in fields {
            let field = &self.layout.fields[field_index];
            let runs = ranges
                .into_iter()
                .flat_map(|range| self.field_states[field_index].iter_runs(range));
            let ranges_by_value = group_ranges_by_key(
                runs.filter_map(|(run, state)| Some((state.host.as_base_value()?, run))),
            );
            // The latest values come first, because they are the ones that depend on transfers.
            let checked_paths = ranges_by_value.iter().rev().flat_map(|(base_value, ranges)| {
                let rectangles = compute_rectangles(&field.list_dimensions(), ranges).into_iter();
                rectangles.map(move |sections| (*base_value, field.build_access_path(&sections)))
            });
            for (base_value, checked_path) in checked_paths.take(MAX_CHECKS_PER_FIELD) {
                let (_, elements) = self.layout.resolve_path(&checked_path)?;
                self.add_check(self.build_value_check(
                    field_index,
                    &checked_path,
                    elements,
                    base_value,
                    ExecutionSide::Host,
                ));
            }
        }
        Ok(())
    }

    /// Builds a check, read on `side` in the current step, that each of `elements` of the field
    /// `field_index` holds `base_value` plus its index. `access_path` selects those elements.
    pub(super) fn build_value_check(
        &self,
        field_index: FieldIndex,
        access_path: &AccessPath,
        elements: Vec<IndexRange>,
        base_value: i64,
        side: ExecutionSide,
    ) -> Check {
        let field = &self.layout.fields[field_index];
        Check {
            step_index: self.step_index,
            access_path: access_path.clone(),
            scalar: field.as_scalar().unwrap_or(Scalar::Int),
            expected: AffineExpr::from_field(field, access_path, base_value),
            kind: CheckKind::Value,
            side,
            indirection: field.indirection,
            field: field_index,
            elements,
            base_value,
            previous_base_values: Vec::new(),
        }
    }

    /// Checks that the program can pass the address of an element of `field` to an OpenMP routine.
    pub(super) fn check_addressable(&self, field: FieldIndex) -> ModelResult {
        let layout = self.layout;
        let object = layout.get_object(layout.get_owner(field));
        // Such checks are guarded by a run-time probe of the variable's storage class.
        require(
            !object.storage.is_declare_target(),
            "`presence` and `reach` are not supported on a `declare target` variable",
        )?;
        let is_target = object.has_target_attribute
            || object.storage == Storage::Pointer
            || layout
                .iter_base_pointers(field, 0..1)
                .any(|(base, _)| layout.fields[base].is_pointer());
        require(
            is_target || !layout.language.has_target_attribute,
            "`presence` and `reach` call `c_loc`, so the variable must have `target = true`",
        )
    }

    /// Adds a check of `omp_target_is_present` on the single element at `access_path`.
    pub(super) fn run_presence_check(&mut self, access_path: &AccessPath) -> ModelResult {
        require(self.is_sequential(), Rule::AllInterleavings)?;
        let layout = self.layout;
        let (node, ranges) = layout.resolve_path(access_path)?;
        let field_index = layout.nodes[node].fields.start;
        let field = &layout.fields[field_index];
        let is_single_element = field.access_path.segments.len() == access_path.segments.len()
            && access_path.iter_sections().count() == 0;
        let is_descriptor =
            layout.language.has_descriptors && (field.is_pointer() || field.is_allocatable());
        require(is_single_element && !is_descriptor, Rule::IsPresent)?;
        self.check_addressable(field_index)?;
        let element_index = ranges[0].start;
        let is_present = self.is_present(field_index, ranges[0].clone());
        if !is_present {
            let block = self.get_block(layout.find_allocation(field_index, element_index));
            require(!block.is_mapped(), Ambiguity::StructGap)?;
            let site = &layout.sites[field.site];
            let is_object_start =
                site.base_pointer.is_none() && element_index == 0 && site.fields[0] == field_index;
            require(
                !(is_object_start && self.may_follow_mapped_variable(site.object)),
                Ambiguity::PointerLookup,
            )?;
        }
        self.applied_rules |= Rule::IsPresent;
        let check =
            self.build_value_check(field_index, access_path, ranges, 0, ExecutionSide::Host);
        self.add_check(check.into_boolean_check(CheckKind::Presence, is_present));
        Ok(())
    }

    /// Frees the unmapped heap allocation at `access_path` and allocates it again, uninitialized.
    pub(super) fn run_reallocation(&mut self, access_path: &AccessPath) -> ModelResult {
        let layout = self.layout;
        let (node, ranges) = layout.resolve_path(access_path)?;
        let allocation = Allocation { site: layout.nodes[node].site, instance: ranges[0].start };
        let site = &layout.sites[allocation.site];
        let is_on_heap = site.base_pointer.is_some()
            || (layout.get_object(site.object).storage.is_allocated() && !self.in_procedure);
        let is_whole_allocation = site.node == node && access_path.iter_sections().count() == 0;
        require(
            is_on_heap && is_whole_allocation && layout.has_only_scalars(node),
            "`reallocate` requires one whole pointee, or a heap object outside a `call`, \
             that contains only scalars",
        )?;
        require(self.is_sequential(), Rule::TransferRaces)?;
        let has_descriptors = layout.language.has_descriptors;
        let rule = match site.base_pointer {
            _ if has_descriptors => Rule::FHostAllocationFrozen,
            Some(_) => Rule::AttachedHostFrozen,
            None => Rule::UnmapBeforeLifetimeEnds,
        };
        require(!self.get_block(allocation).is_mapped(), rule)?;
        self.applied_rules |= rule;
        if let Some(pointer) = site.base_pointer {
            require(!(has_descriptors && self.is_present(pointer, ranges[0].clone())), rule)?;
            self.update_elements(pointer, ranges[0].clone(), |state| {
                state.device = state.device.map(|_| AbstractValue::Invalidated);
            })?;
        }
        site.fields.iter().try_for_each(|&field| {
            let elements = layout.get_allocation_range(field, allocation.instance);
            self.update_elements(field, elements, |state| state.host = AbstractValue::Uninitialized)
        })
    }
}

/// Checks that the sections of `access_path`, which are emitted as loops, have literal bounds.
pub fn check_literal_bounds(access_path: &AccessPath) -> ModelResult {
    require(
        access_path.iter_sections().all(|section| section.bound_syntax == BoundSyntax::Literal),
        "a section must have literal bounds in a write, check or kernel operation",
    )
}
