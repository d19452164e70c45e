//! Tells the compiler from the runtime, by whether the map list was already wrong.

use super::compare::{Difference, get_alignment};
use super::divergence::{DivergenceKind, Layer};
use super::log::ActualState;
use super::map_list::{DataEntry, MapEntry, MapList};
use crate::ir::{MapType, Modifier, Segment};
use crate::model::{DataOperation, ElementMapping, ExpectedTrace, Phase, ProbeKind};

/// A map list, and what it should have asked for.
pub struct ListCheck<'a> {
    pub trace: &'a ExpectedTrace,
    pub operation: &'a DataOperation,
    pub map_list: &'a MapList,
    /// The state of each probe before the operation.
    pub states: &'a [Option<ActualState>],
}

impl ListCheck<'_> {
    /// Attributes `difference` to the compiler if the map list is wrong, or to the runtime if it is
    /// correct, with a reason. The layer is `Unknown` if the logged entries are inconclusive.
    pub fn find_layer(&self, difference: &Difference) -> (Layer, String) {
        let verdict = match self.has_excess_dimensions(difference.probe_index) {
            Some(true) => Some(Err("gives a wrong dimension count")),
            Some(false) => {
                return (Layer::Unknown, "the bounds of a strided entry are not decoded".into());
            }
            None => self.states[difference.probe_index]
                .and_then(|state| self.check_entries(difference, &state)),
        };
        match verdict {
            _ if !self.map_list.is_logged => {
                (Layer::Unknown, "the map list is not available".into())
            }
            None => (Layer::Unknown, "the map list has no visible error".into()),
            Some(Ok(_)) if self.has_concurrent_mapping(difference.probe_index) => {
                (Layer::Unknown, "several constructs run concurrently".into())
            }
            Some(Ok(reason)) => (Layer::Runtime, format!("the map list {reason}")),
            Some(Err(_)) if self.map_list.has_unknown_entries => {
                (Layer::Unknown, "the map list has entries that mapsmith does not decode".into())
            }
            Some(Err(reason)) => (Layer::Compiler, format!("the map list {reason}")),
        }
    }

    /// Returns true if another concurrent construct lists the probe too. Its entries cannot be told
    /// from those of this operation.
    fn has_concurrent_mapping(&self, probe_index: usize) -> bool {
        self.operation.is_concurrent
            && self.trace.operations.iter().any(|other| {
                other.is_concurrent
                    && other.step_index != self.operation.step_index
                    && other.mappings[probe_index].is_some()
            })
    }

    /// Iterates over the host addresses of all probes in the variable of `probe_index`.
    fn iter_variable_addresses(&self, probe_index: usize) -> impl Iterator<Item = u64> {
        let root = self.trace.probes[probe_index].access_path.root;
        (self.trace.probes.iter().zip(self.states))
            .filter(move |(probe, _)| probe.access_path.root == root)
            .filter_map(|(_, state)| Some(state.as_ref()?.host_address))
    }

    /// Returns true if the list passes a mapper for a part of the variable of `probe_index`.
    pub fn has_mapper(&self, probe_index: usize) -> bool {
        self.map_list.mapper_items.iter().any(|item| {
            self.iter_variable_addresses(probe_index).any(|address| item.contains(&address))
        })
    }

    /// Returns the dimension count of the strided entry for the variable of `probe_index`, if any.
    pub fn find_dimension_count(&self, probe_index: usize) -> Option<u64> {
        self.map_list.entries.iter().find_map(|entry| match *entry {
            MapEntry::Strided { base_address, dimension_count } => {
                (self.iter_variable_addresses(probe_index).any(|address| address == base_address))
                    .then_some(dimension_count)
            }
            _ => None,
        })
    }

    /// Returns whether the strided entry for the variable of `probe_index` has more dimensions than
    /// any element of that variable, or `None` if there is no such entry.
    fn has_excess_dimensions(&self, probe_index: usize) -> Option<bool> {
        let dimension_count = self.find_dimension_count(probe_index)?;
        let root = self.trace.probes[probe_index].access_path.root;
        let paths = self.trace.probes.iter().map(|probe| &probe.access_path);
        let ranks = paths.filter(|path| path.root == root).map(|path| {
            path.segments.iter().filter(|segment| !matches!(segment, Segment::Member(_))).count()
        });
        Some(dimension_count > ranks.max()? as u64 + 1)
    }

    /// Classifies the map list after an abort: `Ok` on exit or update; otherwise `Err` if `message`
    /// reports an unmapped pointer or a growing entry that the list has, else `None`.
    fn check_abort(&self, message: &str) -> Option<Result<&'static str, &'static str>> {
        match self.operation.phase {
            // Only the entries of a map entry depend on each other and on their order.
            Phase::Exit | Phase::Update => Some(Ok("is as written")),
            _ if message.contains("always pointer") && self.map_list.has_unlisted_pointer() => {
                Some(Err("sets a pointer that it does not map"))
            }
            _ if message.contains("is already mapped") && self.map_list.has_growing_entry() => {
                Some(Err("maps a part of an item before the whole"))
            }
            _ => None,
        }
    }

    /// Checks the map entries for the allocation, extent, release, alignment, attachment, copy or
    /// abort in `difference`: `Ok(reason)` if correct, `Err(reason)` if wrong, `None` if unknown.
    fn check_entries(
        &self,
        difference: &Difference,
        state: &ActualState,
    ) -> Option<Result<&'static str, &'static str>> {
        let probe = &self.trace.probes[difference.probe_index];
        let mapping = self.operation.mappings[difference.probe_index];
        let entries =
            || self.map_list.iter_covering_entries(state.host_address).map(|(_, entry)| entry);
        let is_covered = entries().next().is_some();
        let needs_always = mapping.is_some_and(|mapping| self.is_copy_conditional(&mapping));
        let asks_for_copy = |has_direction: fn(&DataEntry) -> bool| {
            entries().any(|entry| has_direction(entry) && (entry.is_always || !needs_always))
        };
        let check_missing_copy =
            |has_direction: fn(&DataEntry) -> bool| match asks_for_copy(has_direction) {
                true if needs_always => Ok("has the always bit"),
                true => Ok("asks for the copy"),
                false if !is_covered => Err("has no entry for it"),
                false if entries().any(has_direction) => Err("lacks the always bit"),
                false => Err("has the wrong map type"),
            };
        let check_unexpected_copy = |has_direction, is_expected: fn(MapType) -> bool| {
            let is_expected = mapping.is_some_and(|mapping| {
                is_expected(mapping.map_type)
                    && (!needs_always || mapping.modifiers.contains(Modifier::Always))
            });
            match asks_for_copy(has_direction) {
                true if !is_expected => Err("asks for the copy"),
                true => Ok("is as written"),
                false => Ok("does not ask for the copy"),
            }
        };
        Some(match difference.kind {
            DivergenceKind::WrongExtent
                if is_covered
                    && self.operation.phase == Phase::Entry
                    && entries().all(|entry| entry.is_member)
                    && !self.has_mapper(difference.probe_index) =>
            {
                Err("has a combined entry that does not contain it")
            }
            DivergenceKind::WrongExtent
            | DivergenceKind::MissingAllocation
            | DivergenceKind::UnexpectedAllocation => match (mapping.is_some(), is_covered) {
                (true, true) => Ok("has an entry for it"),
                (true, false) => Err("has no entry for it"),
                (false, true) => Err("has an entry that contains it"),
                (false, false) => Ok("has no entry that contains it"),
            },
            DivergenceKind::MissingRelease | DivergenceKind::EarlyRelease => {
                return self.check_release(difference);
            }
            DivergenceKind::MisalignedAllocation => {
                let ProbeKind::Number(scalar) = probe.kind else { return None };
                match entries().filter_map(|entry| entry.alignment).max()? < get_alignment(scalar) {
                    true => Err("gives too small an alignment"),
                    false => Ok("gives the right alignment"),
                }
            }
            DivergenceKind::MissingAttach => {
                match self.map_list.find_attachment(state.host_address) {
                    None => Err("has no entry that attaches it"),
                    Some(_) if self.is_attached_early(state) => {
                        Err("attaches it before it maps the pointer itself")
                    }
                    Some(_) => self
                        .find_attachment_error(state)
                        .map_or(Ok("has an entry that attaches it"), Err),
                }
            }
            DivergenceKind::WrongAttach => Err(self.find_attachment_error(state)?),
            DivergenceKind::MissingCopyToDevice => {
                check_missing_copy(|entry| entry.copies_to_device)
            }
            DivergenceKind::MissingCopyToHost => check_missing_copy(|entry| entry.copies_to_host),
            DivergenceKind::UnexpectedCopyToDevice => {
                check_unexpected_copy(|entry| entry.copies_to_device, MapType::copies_in)
            }
            DivergenceKind::UnexpectedCopyToHost => {
                check_unexpected_copy(|entry| entry.copies_to_host, MapType::copies_out)
            }
            DivergenceKind::RuntimeAbort => return self.check_abort(&difference.actual),
            DivergenceKind::WrongKernelArgument
            | DivergenceKind::KernelFailure
            | DivergenceKind::RuntimeHang => return None,
        })
    }

    /// Returns true if the reference count of `mapping` allows a copy only with `always`.
    fn is_copy_conditional(&self, mapping: &ElementMapping) -> bool {
        match self.operation.phase {
            Phase::Entry => mapping.ref_count > 0,
            Phase::Exit => mapping.ref_count > 1,
            Phase::Kernel | Phase::Update => false,
        }
    }

    /// Returns `Ok(reason)` if the existence and delete bits of the map entries for the allocation
    /// of `difference` match the model's mappings, else `Err(reason)`. Never returns `None`.
    fn check_release(&self, difference: &Difference) -> Option<Result<&'static str, &'static str>> {
        let allocation_index = self.trace.probes[difference.probe_index].allocation_index;
        let indices = (0..self.states.len())
            .filter(|&index| self.trace.probes[index].allocation_index == allocation_index);
        let mut mappings =
            indices.clone().filter_map(|index| self.operation.mappings[index]).peekable();
        let entries: Vec<&DataEntry> = (indices.filter_map(|index| self.states[index]))
            .flat_map(|state| {
                self.map_list.iter_covering_entries(state.host_address).map(|(_, entry)| entry)
            })
            .collect();
        let is_listed = mappings.peek().is_some();
        let is_delete = mappings.any(|mapping| mapping.map_type == MapType::Delete);
        Some(match (is_listed, entries.is_empty(), entries.iter().any(|entry| entry.is_delete)) {
            (true, true, _) => Err("has no entry for it"),
            (false, false, _) => Err("has an entry that contains it"),
            (_, _, false) if is_delete => Err("lacks the delete bit"),
            (_, _, true) if !is_delete => Err("has the delete bit"),
            (true, ..) => Ok("has an entry for it"),
            (false, ..) => Ok("has no entry for it"),
        })
    }

    /// Returns true if libgomp's entry that attaches the pointer with `state` precedes the entry
    /// that gives that pointer a device copy.
    fn is_attached_early(&self, state: &ActualState) -> bool {
        let attachment = self.map_list.find_attachment(state.host_address);
        let storage = self.map_list.iter_covering_entries(state.host_address).next();
        state.device.is_none()
            && matches!((attachment, storage), (Some((attach_index, Some(_))), Some((data_index, _)))
                if attach_index < data_index)
    }

    /// Returns the error in libgomp's attach entry for the pointer with `state`: a wrong bias, or a
    /// position before the pointee's entry. `None` if it is correct or there is no such entry.
    fn find_attachment_error(&self, state: &ActualState) -> Option<&'static str> {
        let (attach_index, bias) = self.map_list.find_attachment(state.host_address)?;
        let target = state.initial_host.get_word(0).wrapping_add(bias?);
        match self.map_list.iter_covering_entries(target).next() {
            None => Some("attaches it with a wrong bias"),
            Some((data_index, _)) if data_index > attach_index => {
                Some("attaches it before it maps the pointee")
            }
            Some(_) => None,
        }
    }

    /// Returns true if a data entry contains the probe `probe_index`.
    fn is_covered(&self, probe_index: usize) -> bool {
        self.states[probe_index].is_some_and(|state| {
            self.map_list.iter_covering_entries(state.host_address).next().is_some()
        })
    }

    /// Returns true if a probe in the same field and allocation as `probe_index`, itself included,
    /// is both mapped by the operation in the model and contained in a logged data entry.
    fn has_covered_neighbor(&self, probe_index: usize) -> bool {
        let probe = &self.trace.probes[probe_index];
        self.trace.probes.iter().enumerate().any(|(index, other)| {
            (other.field_index, other.allocation_index)
                == (probe.field_index, probe.allocation_index)
                && self.operation.mappings[index].is_some()
                && self.is_covered(index)
        })
    }

    /// Returns the difference that results if the operation omits the allocation or copy that the
    /// model requires for `probe_index`, or `None` if there is none to omit.
    pub fn build_missing_copy(&self, probe_index: usize) -> Option<Difference> {
        let mapping = self.operation.mappings[probe_index]?;
        let is_unmapped = self.operation.phase == Phase::Entry
            && mapping.ref_count == 0
            && !self.is_covered(probe_index);
        let (kind, expected) = match (is_unmapped, mapping.copies_to_device, mapping.copies_to_host)
        {
            (true, ..) if self.has_covered_neighbor(probe_index) => {
                (DivergenceKind::WrongExtent, "{item} is mapped")
            }
            (true, ..) => (DivergenceKind::MissingAllocation, "{item} is mapped"),
            (_, true, _) => (DivergenceKind::MissingCopyToDevice, "{item} is copied to the device"),
            (_, _, true) => (DivergenceKind::MissingCopyToHost, "{item} is copied to the host"),
            _ => return None,
        };
        let (expected, actual) = (expected.into(), "the runtime is not asked to".into());
        Some(Difference { kind, probe_index, expected, actual, is_permitted: false })
    }

    /// Lists the extent, allocation and attachment errors in the map list of an aborted construct,
    /// as differences sorted by kind. Empty if the list is not logged or has unknown entries.
    pub fn list_errors(&self) -> Vec<Difference> {
        if !self.map_list.is_logged || self.map_list.has_unknown_entries {
            return Vec::new();
        }
        let find_error = |(probe_index, state): (usize, &Option<ActualState>)| {
            let (state, probe) = ((*state)?, &self.trace.probes[probe_index]);
            let mapping = self.operation.mappings[probe_index];
            let is_pointee_covered = |pointee_index: usize| {
                (self.trace.probes.iter().enumerate()).any(|(index, other)| {
                    other.allocation_index == pointee_index && self.is_covered(index)
                })
            };
            let is_new = mapping.is_some_and(|mapping| {
                mapping.ref_count == 0 && self.operation.phase == Phase::Entry
            });
            let (kind, expected) = match probe.kind {
                // The runtime may have aborted before it called the mapper.
                _ if self.has_mapper(probe_index) => return None,
                _ if mapping.is_some() && self.has_excess_dimensions(probe_index) == Some(true) => {
                    (DivergenceKind::WrongExtent, "only the listed elements are copied")
                }
                ProbeKind::Pointer { .. }
                    if self.operation.phase == Phase::Entry && self.is_attached_early(&state) =>
                {
                    (DivergenceKind::MissingAttach, "{item} is mapped, and then attached")
                }
                ProbeKind::Pointer { pointee_index: Some(pointee_index), .. }
                    if self.operation.phase == Phase::Entry
                        && is_pointee_covered(pointee_index)
                        && self.find_attachment_error(&state).is_some() =>
                {
                    (DivergenceKind::WrongAttach, "{item} is attached to its pointee's device copy")
                }
                ProbeKind::Number(_) if is_new && !self.is_covered(probe_index) => {
                    match self.has_covered_neighbor(probe_index) {
                        true => (DivergenceKind::WrongExtent, "{item} is mapped"),
                        false => (DivergenceKind::MissingAllocation, "{item} is mapped"),
                    }
                }
                ProbeKind::Number(_)
                    if mapping.is_none()
                        && state.device.is_none()
                        && self.is_covered(probe_index)
                        && self.has_covered_neighbor(probe_index) =>
                {
                    (DivergenceKind::WrongExtent, "{item} is not part of the list item")
                }
                _ => return None,
            };
            Some(Difference {
                kind,
                probe_index,
                expected: expected.into(),
                actual: String::new(),
                is_permitted: false,
            })
        };
        let mut errors: Vec<Difference> =
            self.states.iter().enumerate().filter_map(find_error).collect();
        errors.sort_by_key(|error| error.kind);
        errors
    }
}
