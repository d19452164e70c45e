//! Expands list items, through mappers and deep copy, into ranges of field elements.

use enumset::EnumSet;

use crate::ir::{Clause, Feature, Features, MapType, Mapper, Modifier, Name, Segment, Ty};
use crate::model::memory::interval_map::IndexRange;
use crate::model::memory::layout::{Allocation, Layout};
use crate::model::memory::{FieldIndex, NodeIndex};
use crate::model::rejection::{ModelResult, Origin, WithLocation, check_limit};
use crate::model::rule::{Rule, Rules};
use crate::model::validate::list_items::{is_array_section, is_subscript};

const MAX_MAPPED_RANGES: u64 = 4096;

/// How a construct treats a [`MappedRange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeKind {
    /// It is mapped and copied.
    Data,
    /// It is mapped, and may or may not be copied: a member with a mapper of its own, reached
    /// through a mapper clause that lists the whole variable.
    MaybeCopied,
    /// A listed Fortran pointer or allocatable. It is mapped, and set by attachment, not copied.
    Descriptor,
    /// A Fortran pointer with a listed section of its target. Compilers map the pointer, but the
    /// specification does not.
    BasePointer,
}

/// The list item that a [`MappedRange`] was expanded from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapSource {
    /// The clause with this index on the directive.
    Clause(usize),
    /// The implicit map of this variable.
    Implicit(Name),
}

impl From<MapSource> for Origin {
    fn from(source: MapSource) -> Origin {
        match source {
            MapSource::Clause(index) => Origin::Clause(index),
            MapSource::Implicit(name) => Origin::Variable(name),
        }
    }
}

/// The properties that a range inherits from its list item and from the mappers applied to it.
#[derive(Clone, Copy, Debug)]
pub struct MapAttributes {
    pub map_type: MapType,
    pub modifiers: EnumSet<Modifier>,
    pub source: MapSource,
    /// The number of nested user mappers that produced the range.
    pub mapper_depth: u32,
    /// Whether the item is, or lies in, an array whose elements invoke user mappers.
    pub in_mapper_array: bool,
}

impl MapAttributes {
    /// Returns the attributes of a mapper clause with `inner_type`, invoked with these attributes.
    fn apply_decay(self, inner_type: MapType) -> MapAttributes {
        MapAttributes { map_type: inner_type.apply_decay(self.map_type), ..self }
    }
}

/// Consecutive elements of one field, within one allocation, that a construct maps or updates.
#[derive(Clone, Debug)]
pub struct MappedRange {
    pub field: FieldIndex,
    pub allocation: Allocation,
    pub elements: IndexRange,
    pub kind: RangeKind,
    pub attributes: MapAttributes,
}

impl MappedRange {
    pub fn has_modifier(&self, modifier: Modifier) -> bool {
        self.attributes.modifiers.contains(modifier)
    }

    /// Returns true if the range was expanded through at least one user-defined mapper.
    pub fn is_from_user_mapper(&self) -> bool {
        self.attributes.mapper_depth > 0
    }
}

/// Splits `ranges`, which are sorted by allocation, into one slice for each allocation.
pub fn group_by_allocation(ranges: &[MappedRange]) -> impl Iterator<Item = &[MappedRange]> {
    ranges.chunk_by(|left, right| left.allocation == right.allocation)
}

/// The ranges that one construct maps, with the rules and features involved in expanding them.
pub struct MapExpansion<'a> {
    layout: &'a Layout<'a>,
    pub ranges: Vec<MappedRange>,
    pub rules: Rules,
    pub features: Features,
}

impl<'a> MapExpansion<'a> {
    /// Expands the explicit `clauses` of a directive.
    pub fn from_clauses(layout: &'a Layout<'a>, clauses: &[Clause]) -> ModelResult<Self> {
        let (rules, features) = (Rules::empty(), Features::empty());
        let mut expansion = MapExpansion { layout, ranges: Vec::new(), rules, features };
        for (index, clause) in clauses.iter().enumerate() {
            expansion.add_clause(clause, MapSource::Clause(index))?;
        }
        Ok(expansion)
    }

    /// Appends the ranges that `clause` maps, through mappers and deep copy, each marked with
    /// `source`. The root of `clause` must be an object.
    pub fn add_clause(&mut self, clause: &Clause, source: MapSource) -> ModelResult {
        let root = self.layout.root_nodes[self.layout.find_object(clause.access_path.root)?];
        let attributes = MapAttributes {
            map_type: clause.map_type,
            modifiers: clause.modifiers,
            source,
            mapper_depth: 0,
            in_mapper_array: false,
        };
        self.expand_clause(root, 0..1, clause, attributes).with_origin(source)
    }

    /// Adds `elements` of `field`, as one range for each allocation that stores some of them.
    pub fn add_range(
        &mut self,
        field: FieldIndex,
        elements: IndexRange,
        kind: RangeKind,
        attributes: MapAttributes,
    ) {
        for (allocation, elements) in self.layout.split_by_allocation(field, elements) {
            self.ranges.push(MappedRange { field, allocation, elements, kind, attributes });
        }
    }

    /// Appends the ranges that `clause` maps from `instances` of the node `root`, including a
    /// Fortran descriptor that it dereferences last. Fails above [`MAX_MAPPED_RANGES`].
    fn expand_clause(
        &mut self,
        root: NodeIndex,
        instances: IndexRange,
        clause: &Clause,
        attributes: MapAttributes,
    ) -> ModelResult {
        let (layout, segments) = (self.layout, &clause.access_path.segments[..]);
        let subscript_count = segments.iter().rev().take_while(|last| is_subscript(last)).count();
        let (prefix, subscripts) = segments.split_at(segments.len() - subscript_count);
        if layout.language.has_descriptors
            && let [descriptor_path @ .., Segment::Deref] = prefix
        {
            let (node, ranges) =
                layout.resolve_relative_path(root, instances.clone(), descriptor_path)?;
            let field = layout.nodes[node].fields.start;
            let is_base_pointer = layout.fields[field].is_pointer() && !subscripts.is_empty();
            let kind = if is_base_pointer { RangeKind::BasePointer } else { RangeKind::Descriptor };
            ranges
                .into_iter()
                .for_each(|range| self.add_descriptor(field, range, kind, attributes));
        }
        let in_array = subscripts.iter().any(is_array_section);
        let (node, ranges) = layout.resolve_relative_path(root, instances, segments)?;
        for range in ranges {
            if layout.language.has_descriptors && layout.nodes[node].ty.is_indirect() {
                self.expand_descriptor_and_target(node, range, clause.mapper, attributes)?;
            } else {
                self.expand_item(node, range, clause.mapper, in_array, attributes)?;
            }
        }
        check_limit(self.ranges.len() as u64, MAX_MAPPED_RANGES, "ranges mapped by one construct")
    }

    /// Like [`Self::add_range`] for a Fortran pointer or allocatable `field`; also records its rule.
    fn add_descriptor(
        &mut self,
        field: FieldIndex,
        elements: IndexRange,
        kind: RangeKind,
        attributes: MapAttributes,
    ) {
        let is_pointer = self.layout.fields[field].is_pointer();
        self.rules |= if is_pointer { Rule::FPointerMapsTarget } else { Rule::FAllocatable };
        self.add_range(field, elements, kind, attributes);
    }

    /// Expands `instances` of the Fortran pointer or allocatable `node` and, unless it is null,
    /// their targets. `mapper_name` selects the mapper of the targets.
    fn expand_descriptor_and_target(
        &mut self,
        node: NodeIndex,
        instances: IndexRange,
        mapper_name: Option<Name>,
        attributes: MapAttributes,
    ) -> ModelResult {
        let descriptor = &self.layout.nodes[node];
        self.add_descriptor(
            descriptor.fields.start,
            instances.clone(),
            RangeKind::Descriptor,
            attributes,
        );
        let Some(&target) = descriptor.children.first() else { return Ok(()) };
        self.expand_item(target, instances, mapper_name, false, attributes)
    }

    /// Appends the ranges that map `instances` of `node`, through arrays, mappers and allocatables.
    /// `mapper_name` selects a struct's mapper; `in_array` is true for an array or section.
    fn expand_item(
        &mut self,
        node: NodeIndex,
        instances: IndexRange,
        mapper_name: Option<Name>,
        in_array: bool,
        attributes: MapAttributes,
    ) -> ModelResult {
        let layout = self.layout;
        match layout.nodes[node].ty {
            Ty::Array { len, .. } => {
                let elements = instances.start * len..instances.end * len;
                self.expand_item(
                    layout.nodes[node].children[0],
                    elements,
                    mapper_name,
                    true,
                    attributes,
                )
            }
            Ty::Struct(struct_name) => {
                match layout.program.find_mapper(*struct_name, mapper_name) {
                    Some(mapper) => {
                        self.apply_user_mapper(node, instances, mapper, in_array, attributes)
                    }
                    None => self.apply_predefined_mapper(node, instances, in_array, attributes),
                }
            }
            Ty::Indirect { is_allocatable: true, .. } => {
                self.rules |= Rule::FAllocatableComponent;
                self.features |= Feature::ComponentCopy;
                self.expand_descriptor_and_target(node, instances, None, attributes)
            }
            Ty::Scalar(_) | Ty::LengthField(_) | Ty::Indirect { is_allocatable: false, .. } => {
                self.add_range(
                    layout.nodes[node].fields.start,
                    instances,
                    RangeKind::Data,
                    attributes,
                );
                Ok(())
            }
        }
    }

    /// Expands `instances` of the struct `node`, which has no user mapper, member by member.
    fn apply_predefined_mapper(
        &mut self,
        node: NodeIndex,
        instances: IndexRange,
        in_array: bool,
        attributes: MapAttributes,
    ) -> ModelResult {
        let layout = self.layout;
        let struct_node = &layout.nodes[node];
        let invokes_mapper = struct_node.invokes_mapper;
        self.rules |= Rule::PredefinedMapper;
        let attributes =
            MapAttributes { in_mapper_array: in_array && invokes_mapper, ..attributes };
        if invokes_mapper {
            self.features |= Feature::MapperlessLevel;
        }
        if in_array && (invokes_mapper || layout.program.has_allocatables(struct_node.ty)) {
            self.rules |= Rule::MapperArrayElements;
        }
        if invokes_mapper || (layout.language.has_descriptors && !layout.has_only_scalars(node)) {
            let alloc_attributes = attributes.apply_decay(MapType::Alloc);
            self.expand_shallow(node, &instances, RangeKind::Data, alloc_attributes);
        }
        (struct_node.children.iter()).try_for_each(|&member| {
            self.expand_item(member, instances.clone(), None, false, attributes)
        })
    }

    /// Expands `instances` of the struct `node` into the clauses of `mapper`.
    fn apply_user_mapper(
        &mut self,
        node: NodeIndex,
        instances: IndexRange,
        mapper: &Mapper,
        in_array: bool,
        attributes: MapAttributes,
    ) -> ModelResult {
        let layout = self.layout;
        let mapper_depth = attributes.mapper_depth + 1;
        let attributes = MapAttributes { mapper_depth, in_mapper_array: in_array, ..attributes };
        self.rules |= Rule::MapperSelection | Rule::MapperExpansion | Rule::MapperRestrictions;
        if mapper_depth > 1 {
            self.rules |= Rule::MapperNesting | Rule::MapperNoRecursion;
            self.features |= Feature::NestedMapper;
        }
        if in_array {
            self.rules |= Rule::MapperArray;
            self.features |= Feature::MapperOnArray;
            let alloc_attributes = attributes.apply_decay(MapType::Alloc);
            self.expand_shallow(node, &instances, RangeKind::Data, alloc_attributes);
        }
        let lists_variable =
            mapper.clauses.iter().any(|clause| clause.access_path.segments.is_empty());
        self.features |= if lists_variable { Feature::BareMapper } else { Feature::PartialMapper };
        if mapper.clauses.iter().any(|clause| clause.map_type != MapType::Tofrom) {
            self.features |= Feature::MapperMapType;
        }
        let first_new_range = self.ranges.len();
        for clause in &mapper.clauses {
            let clause_attributes = attributes.apply_decay(clause.map_type);
            if clause.map_type != attributes.map_type {
                self.rules |= Rule::MapperDecay;
            }
            if clause.access_path.segments.is_empty() {
                for &member in &layout.nodes[node].children {
                    let has_mapper = layout.nodes[member].invokes_mapper;
                    let kind = if has_mapper { RangeKind::MaybeCopied } else { RangeKind::Data };
                    self.expand_shallow(member, &instances, kind, clause_attributes);
                }
            } else {
                self.expand_clause(node, instances.clone(), clause, clause_attributes)?;
            }
        }
        let new_ranges = &self.ranges[first_new_range..];
        if new_ranges.iter().any(|range| range.allocation.site != layout.nodes[node].site) {
            self.features |= Feature::MapperPointee;
        }
        Ok(())
    }

    /// Adds the storage of `instances` of `node` itself, without applying mappers or following
    /// pointers and allocatables.
    fn expand_shallow(
        &mut self,
        node: NodeIndex,
        instances: &IndexRange,
        kind: RangeKind,
        attributes: MapAttributes,
    ) {
        let layout = self.layout;
        for field in layout.nodes[node].iter_fields() {
            if layout.fields[field].site == layout.nodes[node].site {
                self.add_range(
                    field,
                    layout.get_element_range(node, instances, field),
                    kind,
                    attributes,
                );
            }
        }
    }
}
