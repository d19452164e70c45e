//! Records the interpreter's state at construct boundaries, and samples it for an [`ExpectedTrace`].

use std::collections::BTreeSet;
use std::rc::Rc;

use index_vec::IndexVec;
use itertools::Itertools;

use super::Interpreter;
use super::map_expansion::{MapSource, MappedRange, RangeKind};
use crate::ir::{Modifier, Scalar, Section, Ty};
use crate::model::construct::Construct;
use crate::model::memory::FieldIndex;
use crate::model::memory::interval_map::{AbstractValue, ElementStateMap};
use crate::model::memory::layout::{Allocation, Layout, LeafKind};
use crate::model::memory::mapping_table::MappingTable;
use crate::model::trace::{
    Boundary, DataOperation, ElementMapping, ExpectedContent, ExpectedState, ExpectedTrace, Phase,
    Position, Probe, ProbeKind,
};

/// Each probe costs one statement in the traced program.
const MAX_PROBES: usize = 384;
const MAX_PROBES_PER_FIELD: usize = 32;
/// The first elements of a field are always sampled, because a wrong stride or offset affects
/// elements that no clause names.
const LEADING_PROBE_COUNT: u32 = 8;

/// The complete state at each boundary, and the ranges of each operation.
#[derive(Clone, Default)]
pub struct TraceRecorder {
    snapshots: Vec<Snapshot>,
    operations: Vec<RecordedOperation>,
    /// Whether the current step has a boundary before it and is not a deferred task.
    is_step_sequential: bool,
}

#[derive(Clone)]
struct Snapshot {
    step_index: usize,
    position: Position,
    field_states: IndexVec<FieldIndex, Rc<ElementStateMap>>,
    blocks: MappingTable,
    operation_count: usize,
}

#[derive(Clone)]
struct RecordedOperation {
    /// Has no mappings yet, because the probes are chosen last.
    operation: DataOperation,
    ranges: Vec<MappedRange>,
    blocks_before: MappingTable,
}

/// One element of a field.
type Element = (FieldIndex, u32);

impl<'a> Interpreter<'a> {
    /// Like [`Interpreter::new`], but also records what [`Self::into_trace`] needs.
    pub(in crate::model) fn with_trace(layout: &'a Layout<'a>) -> Interpreter<'a> {
        Interpreter { trace_recorder: Some(Box::default()), ..Interpreter::new(layout) }
    }

    /// If tracing, marks the current step as sequential when no task or thread is running and
    /// `is_deferred` (it has `nowait`) is false.
    pub(super) fn trace_step_order(&mut self, is_deferred: bool) {
        let is_sequential = self.is_sequential();
        if let Some(recorder) = &mut self.trace_recorder {
            recorder.is_step_sequential = is_sequential && !is_deferred;
        }
    }

    /// If tracing, takes a snapshot of the state at `position`, unless a task or thread may change
    /// it. `After` is recorded only if a data operation has occurred since the last snapshot.
    pub(super) fn trace_boundary(&mut self, position: Position) {
        let is_sequential = self.is_sequential();
        let Some(recorder) = &mut self.trace_recorder else { return };
        let operation_count = recorder.operations.len();
        let is_observable = match position {
            Position::KernelStart | Position::KernelEnd => recorder.is_step_sequential,
            Position::After => {
                recorder.snapshots.last().is_some_and(|last| last.operation_count < operation_count)
            }
            Position::Before | Position::BodyStart | Position::BodyEnd => true,
        };
        if is_sequential && is_observable {
            recorder.snapshots.push(Snapshot {
                step_index: self.step_index,
                position,
                field_states: self.field_states.clone(),
                blocks: self.blocks.clone(),
                operation_count,
            });
        }
    }

    /// If tracing, records that `construct` is about to apply `phase` to `ranges`.
    pub(super) fn trace_operation(
        &mut self,
        construct: Construct,
        phase: Phase,
        ranges: &[MappedRange],
    ) {
        let Some(recorder) = &mut self.trace_recorder else { return };
        let operation = DataOperation {
            step_index: self.step_index,
            construct,
            phase,
            is_concurrent: !recorder.is_step_sequential,
            in_procedure: self.in_procedure,
            mappings: Vec::new(),
        };
        let (ranges, blocks_before) = (ranges.to_vec(), self.blocks.clone());
        recorder.operations.push(RecordedOperation { operation, ranges, blocks_before });
    }

    /// Selects the probes, and returns their expected state at each recorded boundary and their
    /// mapping in each recorded operation.
    pub(in crate::model) fn into_trace(self) -> ExpectedTrace {
        let (layout, recorder) = (self.layout, self.trace_recorder.unwrap_or_default());
        let elements = recorder.select_elements(layout);
        let mut first_operation = 0;
        let boundaries = recorder.snapshots.iter().map(|snapshot| Boundary {
            step_index: snapshot.step_index,
            position: snapshot.position,
            states: elements.iter().map(|&element| snapshot.sample(layout, element)).collect(),
            operations: std::mem::replace(&mut first_operation, snapshot.operation_count)
                ..snapshot.operation_count,
        });
        let operations = recorder.operations.iter().map(|recorded| DataOperation {
            mappings: elements.iter().map(|&it| recorded.find_mapping(layout, it)).collect(),
            ..recorded.operation.clone()
        });
        ExpectedTrace {
            probes: elements.iter().map(|&element| build_probe(layout, element)).collect(),
            boundaries: boundaries.collect(),
            operations: operations.collect(),
        }
    }
}

impl TraceRecorder {
    /// Chooses the elements to sample: those on both sides of each index at which the state or the
    /// treatment of a field ever changes, thinned evenly to the limits.
    fn select_elements(&self, layout: &Layout) -> Vec<Element> {
        let limit = (MAX_PROBES / layout.fields.len().max(1)).clamp(1, MAX_PROBES_PER_FIELD);
        let mut elements = Vec::new();
        for (field_index, field) in layout.fields.iter_enumerated() {
            // Fortran gives no way to find the descriptor of a disassociated component.
            if field.is_null() && layout.language.has_descriptors {
                continue;
            }
            let count = field.element_count;
            let runs = (self.snapshots.iter())
                .flat_map(|snapshot| snapshot.field_states[field_index].iter_runs(0..count))
                .map(|(run, _)| run);
            let listed = (self.operations.iter().flat_map(|recorded| &recorded.ranges))
                .filter(|range| range.field == field_index)
                .map(|range| range.elements.clone());
            let mut indices: BTreeSet<u32> = (0..count.min(LEADING_PROBE_COUNT)).collect();
            for range in runs.chain(listed) {
                let edges = [range.start.saturating_sub(1), range.start, range.end - 1, range.end];
                indices.extend(edges.into_iter().filter(|&index| index < count));
            }
            let indices = indices.into_iter().collect_vec();
            let sample_count = indices.len().min(limit);
            let spread = |rank: usize| rank * (indices.len() - 1) / (sample_count - 1).max(1);
            elements.extend((0..sample_count).map(|rank| (field_index, indices[spread(rank)])));
        }
        elements
    }
}

impl Snapshot {
    /// Returns the expected host content, device content and allocation presence of the element
    /// `element_index` of `field_index` in this snapshot.
    fn sample(&self, layout: &Layout, (field_index, element_index): Element) -> ExpectedState {
        let field = &layout.fields[field_index];
        let convert = |value: AbstractValue| match (value, field.kind) {
            (AbstractValue::Defined(base_value), LeafKind::Scalar(scalar)) => {
                let number = base_value + i64::from(element_index);
                ExpectedContent::Number(
                    scalar.get_modulus().map_or(number, |modulus| number % modulus),
                )
            }
            (AbstractValue::Defined(_), LeafKind::Length) => {
                match layout.program.get_type(&field.access_path) {
                    Some(Ty::LengthField(length)) => ExpectedContent::Number((*length).into()),
                    _ => ExpectedContent::Undefined,
                }
            }
            (AbstractValue::Defined(_), _) => ExpectedContent::HostPointer,
            (AbstractValue::Attached, _) => ExpectedContent::AttachedPointer,
            _ => ExpectedContent::Undefined,
        };
        let state = self.field_states[field_index].get_state(element_index);
        let allocation = layout.find_allocation(field_index, element_index);
        ExpectedState {
            host: convert(state.host),
            device: state.device.map(convert),
            is_allocation_mapped: self.blocks[layout.get_allocation_index(allocation)].is_mapped(),
        }
    }
}

impl RecordedOperation {
    /// Summarizes how this operation maps the element `index` of `field`: its clause, map type,
    /// reference count and required copies. Returns `None` if no range covers the element.
    fn find_mapping(&self, layout: &Layout, (field, index): Element) -> Option<ElementMapping> {
        let allocation = layout.find_allocation(field, index);
        let in_allocation = self.ranges.iter().filter(|range| range.allocation == allocation);
        let covering = (in_allocation.clone())
            .filter(|range| range.field == field && range.elements.contains(&index))
            .collect_vec();
        let ref_count = self.blocks_before[layout.get_allocation_index(allocation)].ref_count;
        // Whether `range` is copied to the device, and whether it is copied to the host.
        let list_copies = |range: &MappedRange| {
            let (map_type, is_always) =
                (range.attributes.map_type, range.has_modifier(Modifier::Always));
            let (may_copy_in, may_copy_out) = match self.operation.phase {
                Phase::Entry => (ref_count == 0 || is_always, false),
                Phase::Exit => (false, ref_count == 1 || (is_always && ref_count > 0)),
                Phase::Update | Phase::Kernel => (ref_count > 0, ref_count > 0),
            };
            [may_copy_in && map_type.copies_in(), may_copy_out && map_type.copies_out()]
                .map(|is_copied| is_copied && range.kind == RangeKind::Data)
        };
        // The range that copies, or else the one from the innermost mapper, describes the element.
        let main = covering
            .iter()
            .max_by_key(|range| (list_copies(range), range.attributes.mapper_depth))?;
        let source = main.attributes.source;
        let is_other_item = |range: &MappedRange| range.attributes.source != source;
        Some(ElementMapping {
            clause_index: match source {
                MapSource::Clause(clause_index) => Some(clause_index),
                MapSource::Implicit(_) => None,
            },
            map_type: main.attributes.map_type,
            modifiers: covering.iter().map(|range| range.attributes.modifiers).sum(),
            mapper_depth: main.attributes.mapper_depth,
            in_mapper_array: covering.iter().any(|range| range.attributes.in_mapper_array),
            is_repeated: covering.iter().any(|range| is_other_item(range)),
            has_sibling_item: in_allocation.into_iter().any(is_other_item),
            is_optional: covering.iter().all(|range| range.kind == RangeKind::BasePointer),
            ref_count,
            copies_to_device: covering.iter().any(|range| list_copies(range)[0]),
            copies_to_host: covering.iter().any(|range| list_copies(range)[1]),
        })
    }
}

/// Builds the probe of the row-major `element_index` of `field_index`: its subscripted access path,
/// its type, and the indices of its allocation and of any pointee.
fn build_probe(layout: &Layout, (field_index, element_index): Element) -> Probe {
    let field = &layout.fields[field_index];
    let mut remainder = element_index;
    let mut subscripts = Vec::new();
    for extent in field.list_dimensions().into_iter().rev() {
        subscripts.insert(0, Section::new(remainder % extent, 1));
        remainder /= extent;
    }
    let pointee =
        layout.sites.iter_enumerated().find(|(_, site)| site.base_pointer == Some(field_index));
    let get_index = |allocation| layout.get_allocation_index(allocation).index();
    let kind = match field.kind {
        LeafKind::Scalar(scalar) => ProbeKind::Number(scalar),
        LeafKind::Length => ProbeKind::Number(Scalar::Int),
        LeafKind::Pointer { .. } | LeafKind::Allocatable { .. } => ProbeKind::Pointer {
            pointee_index: pointee
                .map(|(site, _)| get_index(Allocation { site, instance: element_index })),
            is_array_descriptor: layout.language.has_descriptors
                && pointee.is_some_and(|(_, site)| layout.nodes[site.node].ty.is_array()),
        },
    };
    Probe {
        access_path: field.build_access_path(&subscripts),
        kind,
        field_index: field_index.index(),
        allocation_index: get_index(layout.find_allocation(field_index, element_index)),
    }
}
