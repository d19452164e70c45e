//! Generates the access paths and array sections that clauses list.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::definition::argument::{Argument, Percent};
use super::definition::production::{BoundSyntaxProduction, SectionProduction};
use super::sampler::Sampler;
use crate::ir::{AccessPath, BoundSyntax, Program, Section, Segment, Ty};

/// The most elements of an array whose pointees are listed individually.
const MAX_LISTED_ELEMENTS: u32 = 4;
/// The most elements of a strided section or an `iterator` modifier.
const MAX_STRIDED_ELEMENTS: u32 = 8;

/// Part number `index` of an array dimension that is divided into `count` equal parts.
#[derive(Clone, Copy)]
pub struct Partition {
    pub index: u32,
    pub count: u32,
}

/// Generates the list items of a manual deep copy, appending them to `items`.
pub struct DeepCopyGenerator<'s, 'g> {
    pub sampler: &'s mut Sampler<'g>,
    pub program: &'s Program,
    pub section: &'g Argument<SectionProduction>,
    /// The probability of omitting each member or pointee.
    pub omit_item: &'g Percent,
    /// The probability of an `iterator` modifier in place of one item for each array element.
    pub use_iterator: Option<&'g Percent>,
    pub items: Vec<AccessPath>,
}

impl Partition {
    /// Intersects the first subscript of `path` with this partition. Returns `None` if `path` has
    /// no subscript, the subscript is strided, or the intersection is empty.
    pub fn restrict_path(self, program: &Program, mut path: AccessPath) -> Option<AccessPath> {
        let position = path.segments.iter().position(|segment| segment.as_section().is_some())?;
        let Ty::Array { len, .. } = program.get_type(&path.get_prefix(position))? else {
            return None;
        };
        let section = path.segments[position].as_section().filter(|section| section.stride == 1)?;
        let start = section.start.max(len * self.index / self.count);
        let end = (section.start + section.len).min(len * (self.index + 1) / self.count);
        let length = end.checked_sub(start).filter(|&length| length > 0)?;
        path.segments[position] = Segment::Section(Section::new(start, length));
        Some(path)
    }
}

impl DeepCopyGenerator<'_, '_> {
    /// Adds items for the pointees reachable from `path`, which is itself mapped. Adds none where
    /// a mapper applies.
    pub fn add_reachable_pointees(&mut self, path: &AccessPath) -> Option<()> {
        let program = self.program;
        let ty = program.get_type(path)?;
        if !contains_pointer(program, ty) || program.compute_mapper_depth(ty, None) > 0 {
            return Some(());
        }
        if let Some((position, section)) = find_first_section(path) {
            let use_iterator =
                self.use_iterator.is_some_and(|probability| self.sampler.sample_bool(probability));
            let subscripts = if use_iterator {
                vec![Segment::Section(Section { bound_syntax: BoundSyntax::Iterator, ..section })]
            } else {
                let end = section.start + section.len.min(MAX_LISTED_ELEMENTS);
                (section.start..end).map(Segment::Index).collect()
            };
            return subscripts.into_iter().try_for_each(|subscript| {
                let mut element = path.clone();
                element.segments[position] = subscript;
                self.add_reachable_pointees(&element)
            });
        }
        match ty {
            Ty::Array { len, .. } => self.add_reachable_pointees(
                &path.append_segment(Segment::Section(Section::new(0, *len))),
            ),
            Ty::Indirect { is_allocatable: true, is_null: false, .. } => {
                self.add_reachable_pointees(&path.append_segment(Segment::Deref))
            }
            Ty::Indirect { is_allocatable: true, .. } => Some(()),
            Ty::Indirect { .. } if self.sampler.sample_bool(self.omit_item) => Some(()),
            Ty::Indirect { .. } => self.add_pointee(path),
            _ => program.get_members(ty).iter().try_for_each(|member| {
                self.add_reachable_pointees(&path.append_segment(Segment::Member(member.name)))
            }),
        }
    }

    /// Adds items for a random subset of the members of the struct at `path`, with their pointees.
    /// Returns `None` if `path` is not a struct.
    pub fn add_members(&mut self, path: &AccessPath) -> Option<()> {
        let program = self.program;
        let struct_type = program.get_type(path).filter(|ty| matches!(ty, Ty::Struct(_)))?;
        for member in program.get_members(struct_type) {
            if self.sampler.sample_bool(self.omit_item) {
                continue;
            }
            let member_path = path.append_segment(Segment::Member(member.name));
            match &member.ty {
                Ty::Indirect { .. } => {
                    let lists_pointer = !self.sampler.capabilities.maps_pointee_with_pointer
                        && self.sampler.rng.random();
                    self.items.extend(lists_pointer.then(|| member_path.clone()));
                    self.add_pointee(&member_path)?;
                }
                Ty::Struct(_) if self.sampler.rng.random() => self.add_members(&member_path)?,
                _ => {
                    let item = if self.sampler.rng.random() {
                        append_random_section(self.sampler, self.section, program, &member_path)?
                    } else {
                        member_path
                    };
                    self.items.push(item.clone());
                    self.add_reachable_pointees(&item)?;
                }
            }
        }
        Some(())
    }

    /// Adds an item for the target of the pointer or allocatable at `pointer`, and for the
    /// pointees reachable from that target.
    fn add_pointee(&mut self, pointer: &AccessPath) -> Option<()> {
        let maps_pointee_with_pointer = self.sampler.capabilities.maps_pointee_with_pointer;
        if matches!(self.program.get_type(pointer)?, Ty::Indirect { is_null: true, .. }) {
            self.items.extend(maps_pointee_with_pointer.then(|| pointer.clone()));
            return Some(());
        }
        let pointee = pointer.append_segment(Segment::Deref);
        // The pointers of several array elements cannot be listed, only sections of their targets.
        let is_in_array = pointer.segments.iter().any(|segment| segment.as_section().is_some());
        let item = if maps_pointee_with_pointer && !is_in_array && self.sampler.rng.random() {
            pointee
        } else {
            append_random_section(self.sampler, self.section, self.program, &pointee)?
        };
        self.items.push(item.clone());
        self.add_reachable_pointees(&item)
    }
}

/// Returns true if `ty` is a pointer or contains one at any depth.
fn contains_pointer(program: &Program, ty: &Ty) -> bool {
    contains_indirection(program, ty, false)
}

/// Returns true if `ty` is an allocatable or contains one at any depth, even in a pointee.
pub fn contains_allocatable(program: &Program, ty: &Ty) -> bool {
    contains_indirection(program, ty, true)
}

/// Searches `ty` recursively for an allocatable if `is_allocatable`, and otherwise for a pointer.
fn contains_indirection(program: &Program, ty: &Ty, is_allocatable: bool) -> bool {
    let is_match = |nested_type: &Ty| match nested_type {
        Ty::Indirect { is_allocatable: allocatable, .. } => *allocatable == is_allocatable,
        _ => false,
    };
    ty.iter_nested_types().any(is_match)
        || (program.get_members(ty).iter())
            .any(|member| contains_indirection(program, &member.ty, is_allocatable))
}

/// Returns the first array section in `path` that is not an iterator, with its segment index.
fn find_first_section(path: &AccessPath) -> Option<(usize, Section)> {
    path.segments.iter().enumerate().find_map(|(position, segment)| match segment {
        Segment::Section(section) if section.bound_syntax != BoundSyntax::Iterator => {
            Some((position, *section))
        }
        _ => None,
    })
}

/// Appends to `path` an array section sampled from `section`, or nothing if it is not an array.
pub fn append_random_section<'g>(
    sampler: &mut Sampler<'g>,
    section: &'g Argument<SectionProduction>,
    program: &Program,
    path: &AccessPath,
) -> Option<AccessPath> {
    let production = sampler.sample_production(section)?;
    let last_member =
        path.segments.iter().rposition(|segment| matches!(segment, Segment::Member(_)));
    let parent_type = last_member.and_then(|position| program.get_type(&path.get_prefix(position)));
    let ty = program.get_type(path)?;
    Some(path.append_segments(&generate_subscripts(sampler, production, program, parent_type, ty)?))
}

/// Generates a list item that is contained in `outer_item`: a subsection of its first array
/// section, or a random subobject if it has no section.
pub fn generate_subsection<'g>(
    sampler: &mut Sampler<'g>,
    section: &'g Argument<SectionProduction>,
    program: &Program,
    outer_item: &AccessPath,
) -> Option<AccessPath> {
    let Some((position, outer_section)) = find_first_section(outer_item) else {
        let subobject = generate_subobject_path(sampler.rng, program, outer_item.clone())?;
        return append_random_section(sampler, section, program, &subobject);
    };
    let production = sampler.sample_production(section)?;
    let mut subsection = generate_section_bounds(sampler, production, outer_section.len);
    subsection.start += outer_section.start;
    let item = outer_item.get_prefix(position).append_segment(Segment::Section(subsection));
    match production {
        SectionProduction::Strided { .. } => {
            append_random_section(sampler, section, program, &item)
        }
        SectionProduction::All { .. } | SectionProduction::Contiguous { .. } => Some(item),
    }
}

/// Generates one subscript for each array dimension of `ty`. `parent_type` is the struct that has
/// the array as a member, if any; its length members can supply a section length. Returns `None` if
/// sampling a bound syntax fails.
pub fn generate_subscripts<'g>(
    sampler: &mut Sampler<'g>,
    production: &'g SectionProduction,
    program: &Program,
    parent_type: Option<&Ty>,
    ty: &Ty,
) -> Option<Vec<Segment>> {
    let (bound_syntax, is_contiguous, mut selects_all) = match production {
        SectionProduction::All { bound_syntax } => (bound_syntax, false, true),
        SectionProduction::Contiguous { bound_syntax } => (bound_syntax, true, false),
        SectionProduction::Strided { bound_syntax, .. } => (bound_syntax, false, false),
    };
    let siblings = parent_type.map_or(&[][..], |parent_type| program.get_members(parent_type));
    let mut extents = (ty.iter_nested_types())
        .map_while(|nested_type| match nested_type {
            Ty::Array { len, .. } => Some(*len),
            _ => None,
        })
        .peekable();
    let mut subscripts = Vec::new();
    while let Some(extent) = extents.next() {
        // A contiguous section has single indices, then one partial dimension, then whole ones.
        let can_be_index = is_contiguous && !selects_all && extents.peek().is_some();
        if can_be_index && sampler.rng.random_ratio(1, 3) {
            subscripts.push(Segment::Index(sampler.rng.random_range(0..extent)));
            continue;
        }
        let mut section = if selects_all {
            Section::new(0, extent)
        } else {
            generate_section_bounds(sampler, production, extent)
        };
        section.bound_syntax = match sampler.sample_production(bound_syntax)? {
            BoundSyntaxProduction::Variable => BoundSyntax::Variable,
            BoundSyntaxProduction::Omitted => BoundSyntax::Open,
            BoundSyntaxProduction::Iterator if section.len <= MAX_STRIDED_ELEMENTS => {
                BoundSyntax::Iterator
            }
            BoundSyntaxProduction::Iterator | BoundSyntaxProduction::Literal => {
                BoundSyntax::Literal
            }
            BoundSyntaxProduction::LengthMember => {
                let length_member = siblings.iter().find_map(|member| match member.ty {
                    Ty::LengthField(length)
                        if length == extent || (length < extent && !selects_all) =>
                    {
                        Some((member.name, length))
                    }
                    _ => None,
                });
                length_member.map_or(BoundSyntax::Literal, |(name, length)| {
                    section = Section::new(sampler.rng.random_range(0..=extent - length), length);
                    BoundSyntax::Member(name)
                })
            }
        };
        subscripts.push(Segment::Section(section));
        selects_all |= is_contiguous;
    }
    Some(subscripts)
}

/// Generates a random non-empty section of a dimension that has `extent` elements. The stride is
/// 1 unless `production` is `strided`.
fn generate_section_bounds<'g>(
    sampler: &mut Sampler<'g>,
    production: &'g SectionProduction,
    extent: u32,
) -> Section {
    let (stride, length_limit) = match production {
        SectionProduction::Strided { stride, .. } => {
            (sampler.sample_count(stride).clamp(1, extent), MAX_STRIDED_ELEMENTS)
        }
        SectionProduction::All { .. } | SectionProduction::Contiguous { .. } => (1, u32::MAX),
    };
    let start = sampler.rng.random_range(0..extent.div_ceil(2).max(extent.min(2)));
    let max_length = (extent - start).div_ceil(stride).min(length_limit);
    let length = sampler.rng.random_range(max_length.div_ceil(2)..=max_length);
    Section { stride: if length > 1 { stride } else { 1 }, ..Section::new(start, length) }
}

/// Appends random members, indices and dereferences to `path` until it reaches a scalar or a null
/// pointer, or `should_stop` returns true. `should_stop` receives the current type and a flag,
/// true with probability 1/4, that it can use to stop early.
pub fn extend_path_randomly(
    rng: &mut impl Rng,
    program: &Program,
    mut path: AccessPath,
    should_stop: impl Fn(&Ty, bool) -> bool,
) -> Option<AccessPath> {
    loop {
        let ty = program.get_type(&path)?;
        if should_stop(ty, rng.random_ratio(1, 4)) {
            return Some(path);
        }
        path.segments.push(match ty {
            Ty::Array { len, .. } => Segment::Index(rng.random_range(0..*len)),
            Ty::Indirect { is_null: false, .. } => Segment::Deref,
            Ty::Struct(_) => Segment::Member(program.get_members(ty).choose(rng)?.name),
            _ => return Some(path),
        });
    }
}

/// Generates the path of a random member, element or pointee of `parent`, or `parent` itself.
/// It usually selects a scalar or an array of scalars.
pub fn generate_subobject_path(
    rng: &mut impl Rng,
    program: &Program,
    parent: AccessPath,
) -> Option<AccessPath> {
    let is_array_or_scalar = |ty: &Ty| matches!(ty, Ty::Array { .. } | Ty::Scalar(_));
    extend_path_randomly(rng, program, parent, |ty, stop_early| {
        !ty.is_indirect() && (stop_early || ty.iter_nested_types().all(is_array_or_scalar))
    })
}
