//! Edits of array lengths and subscripts.

use itertools::Itertools;

use super::EditCollector;
use super::kind::{EditKind, ReductionKind};
use super::rewrite::{edit_type_layer, find_layer_segment, iter_typed_names};
use crate::ir::{AccessPath, Name, Program, Section, Segment, Step, Ty, iter_steps};

/// The minimizer finds the exact length of longer arrays by bisection.
pub const MAX_SMALL_LENGTH: u32 = 8;
const SMALL_LENGTHS: [u32; 4] = [1, 2, 4, MAX_SMALL_LENGTH];

/// One array dimension of one object or member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dimension {
    /// The object or member.
    name: Name,
    /// The number of dimensions and indirections around this one in the declared type.
    layer: usize,
}

/// Lists every array dimension that `program` declares, with its length.
pub fn list_dimensions(program: &Program) -> Vec<(Dimension, u32)> {
    let mut dimensions = Vec::new();
    for (name, ty) in iter_typed_names(program) {
        for (layer, ty) in ty.iter_nested_types().enumerate() {
            if let Ty::Array { len, .. } = ty {
                dimensions.push((Dimension { name, layer }, *len));
            }
        }
    }
    dimensions
}

/// Adds, for each array dimension, the edits of its length and of its subscripts.
pub(super) fn add_dimension_edits(collector: &mut EditCollector) {
    for (dimension, length) in list_dimensions(collector.program) {
        add_length_edits(collector, dimension, length);
        add_subscript_edits(collector, dimension, length);
    }
}

/// Adds the edits that make `dimension` shorter than `length`, its current length.
fn add_length_edits(collector: &mut EditCollector, dimension: Dimension, length: u32) {
    for shorter in SMALL_LENGTHS.into_iter().filter(|&shorter| shorter + 1 < length) {
        collector.add_reduction(
            ReductionKind::ResizeDimension,
            (dimension, shorter),
            move |edited| {
                resize_dimension(edited, dimension, shorter);
            },
        );
    }
    if length > MAX_SMALL_LENGTH {
        collector.add_reduction(ReductionKind::CompressIndices, dimension, move |edited| {
            compress_indices(edited, dimension, length);
        });
    }
    if length > 1 {
        let to = length - 1;
        collector.add_substitution(EditKind::ShortenArray { to }, dimension.name, move |edited| {
            resize_dimension(edited, dimension, to);
        });
        if to > MAX_SMALL_LENGTH {
            collector.exclude_last_from_minimizer();
        }
    }
}

/// Adds the edits that shift all subscripts of `dimension` or simplify one of them. `length` is the
/// length of the dimension.
fn add_subscript_edits(collector: &mut EditCollector, dimension: Dimension, length: u32) {
    let subscripts = list_subscripts(collector.program, dimension);
    let offset = subscripts.iter().map(|section| section.start).min().unwrap_or(0);
    if offset > 0 {
        collector.add_substitution(
            EditKind::ShiftSubscriptsToStart,
            dimension.name,
            move |edited| {
                edit_subscripts(edited, dimension, |section| section.start -= offset);
            },
        );
    }
    for subscript in subscripts {
        let bounds = get_bounds(&subscript);
        for (kind, simpler) in list_simpler_sections(subscript, length) {
            collector.add_reduction(kind, (dimension, bounds), move |edited| {
                edit_subscripts(edited, dimension, |section| {
                    if get_bounds(section) == bounds {
                        *section = Section { bound_syntax: section.bound_syntax, ..simpler };
                    }
                });
            });
        }
    }
}

/// Returns the start, length and stride of `section`, which determine the elements that it selects.
fn get_bounds(section: &Section) -> (u32, u32, u32) {
    (section.start, section.len, section.stride)
}

/// Lists the replacements for `section` in a dimension of `array_length`: the whole dimension, and
/// sections with a lower start, stride or length.
fn list_simpler_sections(section: Section, array_length: u32) -> Vec<(ReductionKind, Section)> {
    let mut simpler = Vec::new();
    let whole = Section::new(0, array_length);
    if section.len > 1 && section != whole {
        simpler.push((ReductionKind::SelectAllElements, whole));
    }
    for to in [0, 1].into_iter().filter(|&to| to < section.start) {
        simpler.push((ReductionKind::SetSectionStart { to }, Section { start: to, ..section }));
    }
    for to in [1, 2].into_iter().filter(|&to| to < section.stride) {
        simpler.push((ReductionKind::SetSectionStride { to }, Section { stride: to, ..section }));
    }
    for to in [2, 1].into_iter().filter(|&to| to < section.len) {
        simpler.push((ReductionKind::SetSectionLength { to }, Section { len: to, ..section }));
    }
    simpler
}

/// Lists the distinct subscripts of `dimension` in `program`. An index is a section of length 1.
fn list_subscripts(program: &Program, dimension: Dimension) -> Vec<Section> {
    let mapper_clauses = program.mappers.iter().flat_map(|mapper| &mapper.clauses);
    (iter_steps(&program.steps).flat_map(Step::iter_access_paths))
        .chain(mapper_clauses.map(|clause| &clause.access_path))
        .filter_map(|access_path| {
            access_path.segments.get(find_layer_segment(
                access_path,
                dimension.name,
                dimension.layer,
            )?)
        })
        .filter_map(Segment::as_section)
        .unique_by(get_bounds)
        .collect()
}

/// Applies `edit` to every subscript of `dimension`. An index is passed as a section of length 1,
/// and takes the new start.
fn edit_subscripts(program: &mut Program, dimension: Dimension, edit: impl Fn(&mut Section)) {
    program.edit_access_paths(|access_path| {
        let position = find_layer_segment(access_path, dimension.name, dimension.layer);
        match position.and_then(|position| access_path.segments.get_mut(position)) {
            Some(Segment::Section(section)) => edit(section),
            Some(Segment::Index(index)) => {
                let mut section = Section::new(*index, 1);
                edit(&mut section);
                *index = section.start;
            }
            _ => {}
        }
    });
}

/// Declares `dimension` with `new_length`, changing no subscript, and returns the previous length.
fn replace_length(program: &mut Program, dimension: Dimension, new_length: u32) -> u32 {
    let mut previous_length = new_length;
    edit_type_layer(program, dimension.name, dimension.layer, |ty| {
        if let Ty::Array { len, .. } = ty {
            previous_length = std::mem::replace(len, new_length);
        }
    });
    previous_length
}

/// Shortens `dimension` from `length` so that at most two elements lie between consecutive section
/// bounds, except inside strided sections. Unlike [`resize_dimension`], this keeps distinct bounds
/// distinct, so no short section is lost.
pub fn compress_indices(program: &mut Program, dimension: Dimension, length: u32) {
    let to_range = |section: &Section| u64::from(section.start)..section.get_last_index() + 1;
    let sections = list_subscripts(program, dimension);
    let strided = sections.iter().filter(|section| section.stride > 1).map(to_range).collect_vec();
    let bounds = sections.iter().map(to_range).flat_map(|range| [range.start, range.end]);
    let bounds = bounds.chain([0, length.into()]).sorted().dedup().collect_vec();
    let compress_bound = |bound: u64| {
        let intervals = bounds.iter().tuple_windows().take_while(|(_, end)| **end <= bound);
        let widths = intervals.map(|(start, end)| {
            let is_strided = strided.iter().any(|range| range.contains(start));
            if is_strided { end - start } else { (end - start).min(2) }
        });
        u32::try_from(widths.sum::<u64>()).unwrap_or(length)
    };
    replace_length(program, dimension, compress_bound(length.into()));
    edit_subscripts(program, dimension, |section| {
        let end = compress_bound(section.get_last_index() + 1);
        section.start = compress_bound(section.start.into());
        section.len = (end - section.start).div_ceil(section.stride.max(1));
    });
}

/// Shortens `dimension` to `new_length` and scales its subscripts in proportion, so that sections
/// that were adjacent, nested or covered the array remain so.
pub fn resize_dimension(program: &mut Program, dimension: Dimension, new_length: u32) {
    let previous_length = replace_length(program, dimension, new_length);
    let scale_bound = |bound: u64| {
        let scaled = (bound * u64::from(new_length)).div_ceil(u64::from(previous_length));
        u32::try_from(scaled).unwrap_or(new_length)
    };
    edit_subscripts(program, dimension, |section| {
        let end = scale_bound(section.get_last_index() + 1);
        section.start = scale_bound(section.start.into()).min(new_length - 1);
        let max_length = end.saturating_sub(section.start).div_ceil(section.stride.max(1));
        section.len = section.len.min(max_length).max(1);
    });
}

/// Extends `access_path`, whose type is `ty`, with a dereference for each indirection and a full
/// section for each dimension, so that it ends at scalars or structs.
pub(super) fn extend_to_elements(access_path: &AccessPath, ty: &Ty) -> AccessPath {
    let segments = ty.iter_nested_types().filter_map(|layer| match layer {
        Ty::Array { len, .. } => Some(Segment::Section(Section::new(0, *len))),
        Ty::Indirect { .. } => Some(Segment::Deref),
        _ => None,
    });
    access_path.append_segments(&segments.collect_vec())
}

/// Lists access paths that select part of `access_path`: each member, and the first and last
/// element of each section.
pub(super) fn list_narrower_paths(program: &Program, access_path: &AccessPath) -> Vec<AccessPath> {
    let Some(ty) = program.get_type(access_path) else { return Vec::new() };
    let elements = extend_to_elements(access_path, ty);
    let mut narrower_paths = (program.get_members(ty).iter())
        .filter(|member| !matches!(member.ty, Ty::LengthField(_)))
        .map(|member| elements.append_segment(Segment::Member(member.name)))
        .collect_vec();
    for (position, segment) in elements.segments.iter().enumerate() {
        let Segment::Section(section) = segment else { continue };
        let last = u32::try_from(section.get_last_index()).unwrap_or(section.start);
        for index in [section.start, last].into_iter().dedup() {
            let mut element = elements.clone();
            element.segments[position] = Segment::Index(index);
            narrower_paths.push(element);
        }
    }
    narrower_paths
}
