//! Static checks of the list items of one directive or mapper, before mappers are expanded.

use itertools::Itertools;

use crate::ir::{BoundSyntax, Clause, Program, Section, Segment, Storage, Ty};
use crate::model::language::LanguageSemantics;
use crate::model::rejection::{ModelResult, Origin, WithLocation, check_limit, reject_at, require};
use crate::model::rule::{Ambiguity, Rule};

const MAX_CLAUSES: u64 = 128;

/// The map or motion clauses of one directive or mapper.
pub struct ClauseList<'a> {
    pub program: &'a Program,
    pub clauses: &'a [Clause],
    /// The type of the mapper's variable; `None` for the clauses of a directive.
    pub mapper_variable_type: Option<&'a Ty>,
}

/// A clause whose access path has been type-checked.
struct ListItem<'a> {
    clause: &'a Clause,
    segments: &'a [Segment],
    /// The type before each segment, followed by the type after the last.
    types: Vec<&'a Ty>,
    invokes_mapper: bool,
    /// Whether the path ends in a dereference of a descriptor, and so is emitted as the descriptor.
    names_descriptor: bool,
}

impl ListItem<'_> {
    /// Counts the pointers that the emitted item dereferences from the segment `start_index` on.
    /// Allocatables are not counted.
    fn count_pointer_derefs(&self, start_index: usize) -> usize {
        let emitted_length = self.segments.len() - usize::from(self.names_descriptor);
        self.types[..emitted_length].iter().skip(start_index).filter(|ty| is_pointer(ty)).count()
    }

    /// Returns the type that the whole access path selects; for a section, the element type.
    fn get_result_type(&self) -> &Ty {
        self.types[self.segments.len()]
    }

    /// Iterates over the subscripts and sections, each with its segment index and array extent.
    fn iter_subscripts(&self) -> impl Iterator<Item = (usize, Section, u32)> {
        let typed_segments = self.segments.iter().zip(&self.types).enumerate();
        typed_segments.filter_map(|(index, (segment, ty))| match ty {
            Ty::Array { len, .. } => Some((index, segment.as_section()?, *len)),
            _ => None,
        })
    }
}

impl<'a> ClauseList<'a> {
    /// Checks the types, contiguity, order and overlap of the clauses as `map` items. Returns, in
    /// pairs, the indices of those that name different parts of one array and so must be present.
    pub fn check_map_clauses(&self) -> ModelResult<Vec<usize>> {
        let items = self.resolve_items()?;
        for (index, item) in items.iter().enumerate() {
            check_contiguous(item).with_origin(Origin::Clause(index))?;
        }
        let mut must_be_present = Vec::new();
        for [(first_index, first), (second_index, second)] in
            items.iter().enumerate().array_combinations()
        {
            let variable = first.clause.access_path.root;
            if variable != second.clause.access_path.root {
                continue;
            }
            let origin = Origin::ClausePair(first_index, second_index);
            let has_pointer_chain = items.iter().any(|item| {
                item.clause.access_path.root == variable && item.count_pointer_derefs(0) > 1
            });
            if has_pointer_chain && first.count_pointer_derefs(0) > second.count_pointer_derefs(0) {
                return reject_at(origin, Ambiguity::AttachSameConstruct);
            }
            if self.check_item_pair(first, second).with_origin(origin)? {
                must_be_present.extend([first_index, second_index]);
            }
        }
        Ok(must_be_present)
    }

    /// Checks that the `target update` has at least one clause, that each list item type-checks,
    /// and that no two have the same access path.
    pub fn check_motion_clauses(&self) -> ModelResult {
        require(!self.resolve_items()?.is_empty(), Rule::UpdateUniqueItems)?;
        for [(first_index, first), (second_index, second)] in
            self.clauses.iter().enumerate().array_combinations()
        {
            require(first.access_path != second.access_path, Rule::UpdateUniqueItems)
                .with_origin(Origin::ClausePair(first_index, second_index))?;
        }
        Ok(())
    }

    /// Returns true if the language represents pointers and allocatables as descriptors (Fortran).
    fn has_descriptors(&self) -> bool {
        LanguageSemantics::from(self.program.lang).has_descriptors
    }

    /// Type-checks every clause and returns its list item. Fails above [`MAX_CLAUSES`] clauses.
    fn resolve_items(&self) -> ModelResult<Vec<ListItem<'a>>> {
        check_limit(self.clauses.len() as u64, MAX_CLAUSES, "clauses on one directive")?;
        (self.clauses.iter().enumerate())
            .map(|(index, clause)| self.resolve_item(clause).with_origin(Origin::Clause(index)))
            .collect()
    }

    /// Type-checks the access path of `clause`, and checks its mapper, modifiers and subscripts.
    fn resolve_item(&self, clause: &'a Clause) -> ModelResult<ListItem<'a>> {
        let (program, segments) = (self.program, &clause.access_path.segments[..]);
        let object_type = program.find_object(clause.access_path.root).map(|object| &object.ty);
        let root_type = self.mapper_variable_type.or(object_type);
        let mut types = vec![root_type.ok_or("the variable is not declared in `objects`")?];
        for segment in segments {
            let child_type = program.get_child_type(types[types.len() - 1], segment);
            types.push(child_type.ok_or("the list item must match the variable's type")?);
        }
        let mapped_type = program.get_mapped_type(types[segments.len()]);
        if clause.mapper.is_some() {
            let has_indirection = mapped_type.iter_nested_types().any(Ty::is_indirect);
            let mapper = mapped_type
                .get_struct_name()
                .and_then(|name| program.find_mapper(name, clause.mapper));
            require(!has_indirection && mapper.is_some(), Rule::MappableItem)?;
        }
        let is_mapper_variable = self.mapper_variable_type.is_some() && segments.is_empty();
        let invokes_mapper =
            !is_mapper_variable && program.compute_mapper_depth(mapped_type, clause.mapper) > 0;
        require(!invokes_mapper || clause.modifiers.is_empty(), Ambiguity::MapperModifiers)?;
        let names_descriptor = self.has_descriptors() && segments.last() == Some(&Segment::Deref);
        let item = ListItem { clause, segments, types, invokes_mapper, names_descriptor };
        self.check_subscripts(&item)?;
        Ok(item)
    }

    /// Checks that each subscript of `item` is in bounds, that only subscripts follow an array
    /// section, and that each non-literal length is available where the clause is written.
    fn check_subscripts(&self, item: &ListItem) -> ModelResult {
        for (index, section, extent) in item.iter_subscripts() {
            check_section_bounds(&section, extent)?;
            let is_trailing = item.segments[index..].iter().all(is_subscript);
            require(is_trailing || !is_array_section(&item.segments[index]), Rule::SectionSyntax)?;
            match section.bound_syntax {
                BoundSyntax::Member(name) => {
                    let owner = item.types[..index].iter().rfind(|ty| matches!(ty, Ty::Struct(_)));
                    let member_type = owner
                        .and_then(|ty| self.program.get_child_type(ty, &Segment::Member(name)));
                    let length = section.len;
                    if member_type != Some(&Ty::LengthField(length)) {
                        return Err(format!(
                            "length member `{name}` must have type `size {length}`"
                        )
                        .into());
                    }
                }
                BoundSyntax::Variable => {
                    require(self.mapper_variable_type.is_none(), Rule::MapperRestrictions)?;
                }
                BoundSyntax::Literal | BoundSyntax::Open | BoundSyntax::Iterator => {}
            }
        }
        Ok(())
    }

    /// Checks that `first` and `second`, items of one variable, may appear on the same construct.
    /// Returns true if they may only when both are already present.
    fn check_item_pair(&self, first: &ListItem, second: &ListItem) -> ModelResult<bool> {
        let get_bounds = |section: Section| (section.start, section.len, section.stride);
        let selects_same =
            |(left, right): &(&Segment, &Segment)| match (left.as_section(), right.as_section()) {
                (Some(left), Some(right)) => get_bounds(left) == get_bounds(right),
                _ => left == right,
            };
        let prefix_length =
            first.segments.iter().zip(second.segments).take_while(selects_same).count();
        let (shorter, longer) = if first.segments.len() <= second.segments.len() {
            (first, second)
        } else {
            (second, first)
        };
        match (shorter.segments.get(prefix_length), longer.segments.get(prefix_length)) {
            (None, None) => {
                require(first.segments == second.segments, Rule::NoOverlapInConstruct)?;
                require(first.clause.mapper == second.clause.mapper, Rule::SameItemSameMapper)?;
            }
            (None, Some(_)) => self.check_nested_items(shorter, longer)?,
            (Some(left), Some(right)) => {
                let (Some(left), Some(right)) = (left.as_section(), right.as_section()) else {
                    return Ok(false);
                };
                let overlaps = u64::from(left.start) <= right.get_last_index()
                    && u64::from(right.start) <= left.get_last_index();
                let deref_counts =
                    [first, second].map(|item| item.count_pointer_derefs(prefix_length));
                if deref_counts == [0, 0] {
                    require(!overlaps, Rule::NoOverlapInConstruct)?;
                    return Ok(true);
                }
                // Overlapping subscripts name distinct storage only if one item is the array
                // elements, the other is a pointee of theirs, and neither is deep-copied.
                let is_deep_copied = |item: &ListItem| {
                    item.invokes_mapper
                        || self.program.has_allocatables(item.get_result_type())
                        || (self.has_descriptors() && item.get_result_type().is_indirect())
                };
                let is_distinct = !overlaps
                    || (deref_counts.contains(&0)
                        && !is_deep_copied(first)
                        && !is_deep_copied(second));
                require(is_distinct, Ambiguity::MapperOverlap)?;
            }
            (Some(_), None) => unreachable!("`longer` has at least as many segments as `shorter`"),
        }
        Ok(false)
    }

    /// Checks that `inner`, whose access path extends that of `outer`, may be mapped with it: it is
    /// a pointee or a struct member of `outer`, and no mapper or deep copy makes that ambiguous.
    fn check_nested_items(&self, outer: &ListItem, inner: &ListItem) -> ModelResult {
        let depth = outer.segments.len();
        require(!outer.invokes_mapper, Ambiguity::MapperOverlap)?;
        let outer_type = outer.get_result_type();
        if self.has_descriptors() && outer_type.is_indirect() {
            let ambiguity = if is_pointer(outer_type) {
                Ambiguity::FPointerChain
            } else {
                Ambiguity::MapperOverlap
            };
            return Err(ambiguity.into());
        }
        require(
            !(outer.names_descriptor && is_pointer(outer.types[depth - 1])),
            Ambiguity::FPointerChain,
        )?;
        if inner.count_pointer_derefs(depth) > 0 {
            return Ok(());
        }
        let storage =
            self.program.find_object(outer.clause.access_path.root).map(|object| object.storage);
        require(depth > 0 || storage != Some(Storage::Pointer), Ambiguity::FPointerChain)?;
        // Neither an array nor a section is a containing structure, and C emits `p^` as a section.
        let is_single_element = match outer.segments.last() {
            Some(Segment::Section(_)) => false,
            Some(Segment::Deref) => outer.names_descriptor,
            Some(Segment::Member(_) | Segment::Index(_)) | None => true,
        };
        let is_containing_structure =
            is_single_element && matches!(inner.segments[depth], Segment::Member(_));
        require(is_containing_structure, Rule::NoOverlapInConstruct)?;
        let is_mapper_variable = self.mapper_variable_type.is_some() && depth == 0;
        require(is_mapper_variable || inner.clause.mapper.is_none(), Ambiguity::MapperOverlap)?;
        // `outer` deep-copies its allocatables, so `inner` must not name just a part of one.
        let allocatable_index =
            (depth..inner.segments.len()).find(|&index| inner.types[index].is_indirect());
        let is_whole = allocatable_index
            .is_none_or(|index| inner.types[index].is_fully_selected_by(&inner.segments[index..]));
        require(is_whole, Ambiguity::MapperOverlap)
    }
}

/// Returns true if `ty` is a pointer; false for an allocatable.
fn is_pointer(ty: &Ty) -> bool {
    matches!(ty, Ty::Indirect { is_allocatable: false, .. })
}

/// Returns true if `segment` is an index, an array section or an iterator.
pub fn is_subscript(segment: &Segment) -> bool {
    segment.as_section().is_some()
}

/// Returns true if `segment` is emitted as an array section, not as an index or an iterator.
pub fn is_array_section(segment: &Segment) -> bool {
    matches!(segment, Segment::Section(section) if section.bound_syntax != BoundSyntax::Iterator)
}

/// Checks that `section` is not empty and lies within an array of length `extent`.
pub fn check_section_bounds(section: &Section, extent: u32) -> ModelResult {
    require(section.len > 0, Ambiguity::ZeroLength)?;
    require(section.stride > 0 && section.get_last_index() < u64::from(extent), Rule::SectionSyntax)
}

/// Checks that `item` is contiguous storage. An iterator must instead yield separate pointees.
fn check_contiguous(item: &ListItem) -> ModelResult {
    let mut spans_several_rows = false;
    for (index, section, extent) in item.iter_subscripts() {
        if section.bound_syntax == BoundSyntax::Iterator {
            require(item.count_pointer_derefs(index) > 0, Rule::MapIterator)?;
        } else {
            let is_contiguous =
                section.stride == 1 && (!spans_several_rows || section.len == extent);
            require(is_contiguous, Rule::MapContiguous)?;
            spans_several_rows |= section.len > 1;
        }
    }
    Ok(())
}

/// Returns true if `clause`, on a directive, selects individual elements of an array whose elements
/// invoke user mappers. The specification is ambiguous about the reference counts in that case.
pub fn selects_mapper_array_element(program: &Program, clause: &Clause) -> bool {
    let segments = &clause.access_path.segments;
    segments.iter().enumerate().any(|(index, segment)| {
        let suffix = &segments[index..];
        let ends_in_section =
            suffix.iter().any(is_array_section) && suffix.iter().all(is_subscript);
        is_subscript(segment)
            && !ends_in_section
            && (program.get_type(&clause.access_path.get_prefix(index + 1))).is_some_and(
                |element_type| program.compute_mapper_depth(element_type, clause.mapper) > 0,
            )
    })
}
