//! Map entry and exit: block creation and removal, reference counts and pointer attachment.
//!
//! A `group` is the ranges that one construct maps in one allocation. It is never empty.

use itertools::Itertools;

use super::Interpreter;
use super::clauses::reject_present_modifier;
use super::map_expansion::{MappedRange, RangeKind, group_by_allocation};
use super::transfer::Direction;
use crate::ir::{Directive, Feature, MapType, Modifier};
use crate::model::construct::Construct;
use crate::model::memory::interval_map::{AbstractValue, contains_range, merge_ranges};
use crate::model::memory::layout::Allocation;
use crate::model::memory::mapping_table::{INFINITE_REF_COUNT, MappedBlock};
use crate::model::rejection::{ModelResult, WithLocation, reject_at, require};
use crate::model::rule::{Ambiguity, Rule};
use crate::model::trace::Phase;

impl Interpreter<'_> {
    /// Executes `directive` as `target enter data`, `target exit data` or one end of `target data`.
    /// Maps and unmaps nothing if its `if` clause is false.
    pub(super) fn run_data_directive(
        &mut self,
        directive: &Directive,
        construct: Construct,
    ) -> ModelResult {
        require(!directive.clauses.is_empty(), Rule::MapTypesAllowed)?;
        let expansion = self.expand_map_clauses(&directive.clauses, construct)?;
        if expansion.rules.contains(Rule::MapperExpansion) {
            self.features |= Feature::MapperOnData;
        }
        let ranges = self.finish_expansion(expansion);
        match construct {
            _ if directive.condition == Some(false) => self.run_host_fallback(&ranges),
            Construct::Enter | Construct::DataBegin => self.run_map_entry(&ranges, construct),
            _ => self.run_map_exit(&ranges, construct),
        }
    }

    /// Maps `ranges` on entry to `construct`: creates absent blocks, increments the reference
    /// counts of present ones, copies to the device and attaches pointers.
    pub(super) fn run_map_entry(
        &mut self,
        ranges: &[MappedRange],
        construct: Construct,
    ) -> ModelResult {
        self.trace_operation(construct, Phase::Entry, ranges);
        self.applied_rules |= Rule::MapEntry;
        let mut created_allocations = Vec::new();
        for group in group_by_allocation(ranges) {
            let allocation = group[0].allocation;
            let block = self.get_block(allocation);
            self.record_coverage(group, construct, block.ref_count);
            let is_new = !block.is_mapped();
            if is_new {
                if block.was_unmapped {
                    self.features |= Feature::Remap;
                }
                self.create_block(group).with_origin(group[0].attributes.source)?;
                created_allocations.push(allocation);
            } else {
                self.check_fully_present(group)?;
                self.applied_rules |= Rule::RefcountPerBlock;
                self.features |= Feature::CountAboveOne;
                let is_descriptor_only = is_descriptor_only_reference(group, block);
                let block = self.get_block_mut(allocation);
                let ref_count = if is_descriptor_only {
                    &mut block.descriptor_ref_count
                } else {
                    &mut block.ref_count
                };
                *ref_count = ref_count.saturating_add(1);
            }
            let copied_ranges = group.iter().filter(|range| {
                range.attributes.map_type.copies_in()
                    && (is_new || range.has_modifier(Modifier::Always))
            });
            self.transfer_ranges(copied_ranges, Direction::ToDevice, !is_new)?;
        }
        for group in group_by_allocation(ranges) {
            self.attach_base_pointer(group[0].allocation, &created_allocations)?;
        }
        self.record_mapping_effects(ranges, construct, &created_allocations);
        self.check_allocatables_match_parents()
    }

    /// Creates the block of an absent allocation, with device storage for the ranges in `group`.
    fn create_block(&mut self, group: &[MappedRange]) -> ModelResult {
        let layout = self.layout;
        reject_present_modifier(group)?;
        for range in group.iter().filter(|range| range.kind != RangeKind::BasePointer) {
            let field = &layout.fields[range.field];
            let is_null_descriptor = field.is_null() && range.kind == RangeKind::Descriptor;
            if is_null_descriptor && field.is_pointer() && !range.attributes.map_type.copies_in() {
                return reject_at(range.attributes.source, Rule::FPointerComponent);
            }
            self.update_elements(range.field, range.elements.clone(), |state| {
                state.device = if is_null_descriptor {
                    Some(AbstractValue::Defined(0))
                } else {
                    state.device.or(Some(AbstractValue::Uninitialized))
                };
            })?;
        }
        for range in group.iter().filter(|range| range.kind == RangeKind::BasePointer) {
            require(
                self.is_present(range.field, range.elements.clone()),
                Ambiguity::FComponentCount,
            )
            .with_origin(range.attributes.source)?;
        }
        // The specification does not say whether a Fortran allocatable or pointer is usable on the
        // device when only some members of its target are mapped.
        let site = &layout.sites[group[0].allocation.site];
        let is_descriptor_target = layout.language.has_descriptors
            && (site.base_pointer.is_some()
                || (layout.get_object(site.object).storage.is_allocated() && !self.in_procedure));
        require(
            !is_descriptor_target
                || self.maps_every_field(group)
                || group.iter().all(MappedRange::is_from_user_mapper),
            Ambiguity::FComponentCount,
        )?;
        if group.iter().any(|range| range.attributes.map_type == MapType::From)
            || group.iter().all(|range| range.attributes.map_type == MapType::Alloc)
        {
            self.applied_rules |= Rule::FreshStorageUndefined;
        }
        let is_single_item = group.iter().map(|range| range.attributes.source).all_equal();
        if !is_single_item {
            self.applied_rules |= Rule::StorageBlocks | Rule::RefcountOncePerConstruct;
        }
        let has_only_descriptors = group.iter().all(|range| range.kind == RangeKind::Descriptor);
        *self.get_block_mut(group[0].allocation) = MappedBlock {
            ref_count: 1,
            creating_descriptor_count: if has_only_descriptors { group.len() } else { 0 },
            is_contiguous: is_single_item && !group[0].is_from_user_mapper(),
            ..MappedBlock::default()
        };
        Ok(())
    }

    /// Returns true if `group` has a range in each field of its allocation.
    fn maps_every_field(&self, group: &[MappedRange]) -> bool {
        let fields = &self.layout.sites[group[0].allocation.site].fields;
        fields.iter().all(|&field| group.iter().any(|range| range.field == field))
    }

    /// Checks that the existing block of `group` contains all its ranges, and that a range of an
    /// array with mappers covers all the mapped elements of that array.
    fn check_fully_present(&mut self, group: &[MappedRange]) -> ModelResult {
        let layout = self.layout;
        let is_present = |range: &MappedRange| self.is_present(range.field, range.elements.clone());
        if let Some(missing) = group.iter().find(|range| !is_present(range)) {
            let source = missing.attributes.source;
            let is_item_partly_present = (group.iter())
                .filter(|range| range.attributes.source == source)
                .flat_map(|range| self.field_states[range.field].iter_runs(range.elements.clone()))
                .any(|(_, state)| state.device.is_some());
            return if is_item_partly_present {
                reject_at(source, Rule::NoPartialPresence)
            } else if layout.nodes[layout.get_field_site(missing.field).node].ty.is_array() {
                reject_at(source, Ambiguity::DisjointSections)
            } else {
                reject_at(source, Rule::NoLateSibling)
            };
        }
        for range in group.iter().filter(|range| range.attributes.in_mapper_array) {
            let same_field = group.iter().filter(|other| other.field == range.field);
            let listed = merge_ranges(same_field.map(|other| other.elements.clone()).collect());
            let covers_mapped_elements = self.field_states[range.field]
                .iter_runs(layout.get_allocation_range(range.field, range.allocation.instance))
                .all(|(run, state)| state.device.is_none() || contains_range(&listed, &run));
            require(covers_mapped_elements, Ambiguity::MapperArrayCount)
                .with_origin(range.attributes.source)?;
        }
        self.applied_rules |= Rule::NoPartialPresence;
        if !self.maps_every_field(group) {
            self.applied_rules |= Rule::NoLateSibling;
        }
        Ok(())
    }

    /// Attaches the base pointer of `pointee` if the pointer is present and the block of either is
    /// among `created_allocations`, those that the current construct has mapped.
    fn attach_base_pointer(
        &mut self,
        pointee: Allocation,
        created_allocations: &[Allocation],
    ) -> ModelResult {
        let Some(pointer) = self.layout.sites[pointee.site].base_pointer else { return Ok(()) };
        let Some(device_pointer) = self.field_states[pointer].get_state(pointee.instance).device
        else {
            self.features |= Feature::LonePointee;
            return Ok(());
        };
        let is_pointee_new = created_allocations.contains(&pointee);
        let is_pointer_new =
            created_allocations.contains(&self.layout.find_allocation(pointer, pointee.instance));
        if is_pointee_new != is_pointer_new {
            self.features |= Feature::LateAttach;
        }
        if is_pointee_new || is_pointer_new {
            self.applied_rules |= Rule::AttachCondition;
            if device_pointer == AbstractValue::Dangling {
                self.applied_rules |= Rule::NoDetach;
            }
            self.features |= Feature::Attach;
            self.update_elements(pointer, pointee.get_base_pointer_range(), |state| {
                state.device = Some(AbstractValue::Attached);
            })?;
        }
        Ok(())
    }

    /// Unmaps `ranges` on exit from `construct`: copies to the host, decrements reference counts
    /// and removes the blocks whose count reaches zero.
    pub(super) fn run_map_exit(
        &mut self,
        ranges: &[MappedRange],
        construct: Construct,
    ) -> ModelResult {
        self.trace_operation(construct, Phase::Exit, ranges);
        self.applied_rules |= Rule::MapExit;
        let mut removed_allocations = Vec::new();
        for group in group_by_allocation(ranges) {
            let (allocation, source) = (group[0].allocation, group[0].attributes.source);
            let block = self.get_block(allocation);
            self.record_coverage(group, construct, block.ref_count);
            if !block.is_mapped() {
                if construct == Construct::Exit {
                    reject_present_modifier(group)?;
                }
                continue;
            }
            self.check_fully_present(group)?;
            let iter_map_types = || group.iter().map(|range| range.attributes.map_type);
            let Ok(is_delete) =
                iter_map_types().map(|map_type| map_type == MapType::Delete).all_equal_value()
            else {
                return reject_at(
                    self.layout.get_origin(self.layout.get_owner(group[0].field)),
                    Ambiguity::MixedDelete,
                );
            };
            if is_delete || iter_map_types().contains(&MapType::Release) {
                self.applied_rules |= Rule::DeleteNoCopy;
            }
            if is_descriptor_only_reference(group, block) {
                require(!is_delete && block.descriptor_ref_count > 0, Ambiguity::FComponentCount)
                    .with_origin(source)?;
                self.get_block_mut(allocation).descriptor_ref_count -= 1;
                continue;
            }
            let is_last_reference = block.ref_count == 1;
            require(
                !is_last_reference || is_delete || block.descriptor_ref_count == 0,
                Ambiguity::FComponentCount,
            )
            .with_origin(source)?;
            if is_last_reference && construct == Construct::Exit {
                self.applied_rules |= Rule::LastExitDecides;
            }
            let copied_ranges = group.iter().filter(|range| {
                range.attributes.map_type.copies_out()
                    && (is_last_reference || range.has_modifier(Modifier::Always))
            });
            self.transfer_ranges(copied_ranges, Direction::ToHost, true)?;
            match block.ref_count {
                INFINITE_REF_COUNT => {}
                _ if is_last_reference || is_delete => removed_allocations.push(allocation),
                _ => self.get_block_mut(allocation).ref_count -= 1,
            }
        }
        removed_allocations.iter().try_for_each(|&allocation| self.remove_block(allocation))?;
        self.record_mapping_effects(ranges, construct, &removed_allocations);
        self.check_allocatables_match_parents()
    }

    /// Discards the device copy of `allocation`, and marks a pointer attached to it as dangling.
    fn remove_block(&mut self, allocation: Allocation) -> ModelResult {
        let layout = self.layout;
        let site = &layout.sites[allocation.site];
        *self.get_block_mut(allocation) =
            MappedBlock { was_unmapped: true, ..MappedBlock::default() };
        for &field in &site.fields {
            let elements = layout.get_allocation_range(field, allocation.instance);
            self.update_elements(field, elements, |state| state.device = None)?;
        }
        let Some(pointer) = site.base_pointer else { return Ok(()) };
        self.update_elements(pointer, allocation.get_base_pointer_range(), |state| {
            if state.device == Some(AbstractValue::Attached) {
                state.device = Some(AbstractValue::Dangling);
            }
        })
    }

    /// Checks that the data of each allocatable component is mapped if and only if its descriptor
    /// is. OpenMP 5.2 puts the data in the parent's block and 6.0 does not; they agree only then.
    fn check_allocatables_match_parents(&self) -> ModelResult {
        for (site_index, site) in self.layout.sites.iter_enumerated() {
            let Some(descriptor) = site.base_pointer else { continue };
            let matches_parent = |instance| {
                let is_descriptor_present =
                    self.field_states[descriptor].get_state(instance).device.is_some();
                is_descriptor_present
                    == self.get_block(Allocation { site: site_index, instance }).is_mapped()
            };
            if self.layout.fields[descriptor].is_allocatable()
                && !(0..site.instance_count).all(matches_parent)
            {
                return reject_at(self.layout.get_origin(site.object), Ambiguity::FComponentCount);
            }
        }
        Ok(())
    }
}

/// Returns true if `group` refers to the existing `block` only through Fortran descriptors, unless
/// the same number of descriptors, and nothing else, created the block.
fn is_descriptor_only_reference(group: &[MappedRange], block: MappedBlock) -> bool {
    let has_only_descriptors = group
        .iter()
        .all(|range| matches!(range.kind, RangeKind::Descriptor | RangeKind::BasePointer));
    let matches_creating_group = group.len() == block.creating_descriptor_count
        && group.iter().all(|range| range.kind == RangeKind::Descriptor);
    has_only_descriptors && !matches_creating_group
}
