//! Copies between host and device, for map entry, map exit and `target update`.

use super::Interpreter;
use super::map_expansion::{MappedRange, RangeKind};
use crate::model::memory::interval_map::AbstractValue;
use crate::model::rejection::{ModelResult, WithLocation, require};
use crate::model::rule::Rule;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
}

impl Interpreter<'_> {
    /// Copies `ranges` of one block in `direction`. `is_destination_shared` is false for the copy
    /// into a new block, which no other task can access yet, so that the copy counts as a read.
    pub(super) fn transfer_ranges<'r>(
        &mut self,
        ranges: impl Iterator<Item = &'r MappedRange> + Clone,
        direction: Direction,
        is_destination_shared: bool,
    ) -> ModelResult {
        // Definite copies go first: an optional copy has no effect once both sides are equal.
        for kind in [RangeKind::Data, RangeKind::MaybeCopied] {
            for range in ranges.clone().filter(|range| range.kind == kind) {
                self.copy_range(range, direction).with_origin(range.attributes.source)?;
                self.race_detector.record_access(
                    range.field,
                    range.elements.clone(),
                    is_destination_shared,
                );
            }
        }
        Ok(())
    }

    /// Copies the present elements of `range` in `direction`, except for allocatable descriptors
    /// and attached pointers. Fails if that leaves a host pointer or length member undefined.
    fn copy_range(&mut self, range: &MappedRange, direction: Direction) -> ModelResult {
        let field = &self.layout.fields[range.field];
        if field.is_allocatable() {
            return Ok(());
        }
        let is_pointer_descriptor = field.is_pointer() && self.layout.language.has_descriptors;
        let (mut skipped_attached, mut has_copied, mut is_host_undefined) = (false, false, false);
        self.update_elements(range.field, range.elements.clone(), |state| {
            let Some(device) = &mut state.device else { return };
            if device.is_attached() {
                skipped_attached = true;
                return;
            }
            let (source, destination) = match direction {
                // The association status of the device copy stays undefined.
                Direction::ToDevice if is_pointer_descriptor => return,
                Direction::ToDevice => (state.host, device),
                Direction::ToHost => (*device, &mut state.host),
            };
            has_copied = true;
            let is_indeterminate = range.kind == RangeKind::MaybeCopied && source != *destination;
            *destination = if is_indeterminate { AbstractValue::Uninitialized } else { source };
            is_host_undefined |= state.host.as_base_value().is_none();
        })?;
        if skipped_attached {
            self.applied_rules |= Rule::AttachedSurvivesCopies;
        } else if is_pointer_descriptor {
            self.applied_rules |= Rule::FPointerComponent;
        } else if has_copied && field.is_pointer() {
            self.applied_rules |= Rule::PointerMapIsShallow;
        }
        // The host reads pointers and length members again, if only to free storage.
        let rule = if is_pointer_descriptor {
            Rule::FPointerComponent
        } else {
            Rule::FreshStorageUndefined
        };
        require(field.as_scalar().is_some() || !is_host_undefined, rule)
    }
}
