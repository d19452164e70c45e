//! The storage layout of a program's objects.
//!
//! Extents are static and pointers never alias, so each object is a tree of *nodes*: one for each
//! array dimension, pointer, struct and scalar in its type. A node has one *instance* for each
//! combination of the subscripts above it, numbered in row-major order. The instances of a scalar,
//! length member, pointer or allocatable are the *elements* of a *field*. An *allocation site* is
//! an object or a pointee; each of its instances is an allocation with at most one mapped block.

use std::ops::Range;

use index_vec::IndexVec;

use super::interval_map::IndexRange;
use super::{AllocationIndex, FieldIndex, NodeIndex, ObjectIndex, SiteIndex};
use crate::ir::{
    AccessPath, IndirectionKind, Name, Object, Program, Scalar, Section, Segment, Storage, Ty,
};
use crate::model::language::LanguageSemantics;
use crate::model::rejection::{
    ModelResult, Origin, Violation, WithLocation, check_limit, reject_at, require,
};
use crate::model::rule::Ambiguity;
use crate::model::validate::declarations::check_declarations;
use crate::model::validate::list_items::check_section_bounds;

const MAX_NODES: u64 = 1024;
const MAX_FIELD_ELEMENTS: u64 = 1 << 22;
const MAX_ALLOCATIONS: u64 = 512;
const MAX_STACK_BYTES: u64 = 1 << 18;
const MAX_TOTAL_BYTES: u64 = 1 << 26;
const MAX_RANGES_PER_PATH: u64 = 1024;

/// The storage layout of the objects of a program whose declarations are valid.
#[derive(Debug)]
pub struct Layout<'a> {
    pub(in crate::model) program: &'a Program,
    pub(in crate::model) language: LanguageSemantics,
    pub(in crate::model) nodes: IndexVec<NodeIndex, LayoutNode<'a>>,
    pub(in crate::model) fields: IndexVec<FieldIndex, LeafField>,
    pub(in crate::model) sites: IndexVec<SiteIndex, AllocationSite>,
    pub(in crate::model) root_nodes: IndexVec<ObjectIndex, NodeIndex>,
    allocation_count: usize,
}

/// One level of the type of an object.
#[derive(Debug)]
pub struct LayoutNode<'a> {
    pub ty: &'a Ty,
    instance_count: u32,
    /// The site whose allocations contain the instances.
    pub site: SiteIndex,
    /// The members of a struct, the element of an array, or the pointee of a non-null pointer.
    pub children: Vec<NodeIndex>,
    /// The node's own field, if it has one, followed by the fields of its descendants.
    pub fields: Range<FieldIndex>,
    /// Whether mapping the node without a `mapper` modifier invokes a user mapper.
    pub invokes_mapper: bool,
}

impl LayoutNode<'_> {
    /// Iterates over the fields of this node and its descendants, including those of pointees.
    pub fn iter_fields(&self) -> impl Iterator<Item = FieldIndex> + use<> {
        (self.fields.start.raw()..self.fields.end.raw()).map(FieldIndex::from_raw)
    }
}

/// The type of the elements of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeafKind {
    Scalar(Scalar),
    /// A constant member that clauses use as the length of a section.
    Length,
    Pointer {
        is_null: bool,
    },
    Allocatable {
        is_null: bool,
    },
}

/// All instances of one scalar, length member, pointer or allocatable, such as `a[0:4].p^[0:8]`.
#[derive(Debug)]
pub struct LeafField {
    pub kind: LeafKind,
    pub element_count: u32,
    pub site: SiteIndex,
    /// The access path that selects every element.
    pub access_path: AccessPath,
    /// How the innermost member of `access_path` is reached from its struct.
    pub indirection: IndirectionKind,
}

impl LeafField {
    pub fn as_scalar(&self) -> Option<Scalar> {
        if let LeafKind::Scalar(scalar) = self.kind { Some(scalar) } else { None }
    }

    /// Returns true for a pointer field, null or not; false for an allocatable.
    pub fn is_pointer(&self) -> bool {
        matches!(self.kind, LeafKind::Pointer { .. })
    }

    pub fn is_allocatable(&self) -> bool {
        matches!(self.kind, LeafKind::Allocatable { .. })
    }

    /// Returns true for a null pointer or an unallocated allocatable.
    pub fn is_null(&self) -> bool {
        matches!(
            self.kind,
            LeafKind::Pointer { is_null: true } | LeafKind::Allocatable { is_null: true }
        )
    }

    /// Returns the access path that selects `sections`, one for each dimension of the field.
    /// A section of length 1 becomes a subscript.
    pub fn build_access_path(&self, sections: &[Section]) -> AccessPath {
        let mut access_path = self.access_path.clone();
        let dimensions = access_path
            .segments
            .iter_mut()
            .filter(|segment| matches!(segment, Segment::Section(_)));
        for (segment, section) in dimensions.zip(sections) {
            *segment = match section.len {
                1 => Segment::Index(section.start),
                _ => Segment::Section(*section),
            };
        }
        access_path
    }

    /// Returns the extents of the arrays that enclose the field, outermost first.
    pub fn list_dimensions(&self) -> Vec<u32> {
        self.access_path.iter_sections().map(|section| section.len).collect()
    }
}

/// An object, or the pointees of all the elements of one pointer or allocatable field.
#[derive(Debug)]
pub struct AllocationSite {
    pub object: ObjectIndex,
    /// The node of the allocated type.
    pub node: NodeIndex,
    pub instance_count: u32,
    /// The field whose element `i` points to instance `i` of this site; `None` for an object.
    pub base_pointer: Option<FieldIndex>,
    first_allocation: AllocationIndex,
    /// The fields stored in the allocations themselves, excluding those of pointees.
    pub fields: Vec<FieldIndex>,
}

/// One instance of an allocation site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Allocation {
    pub site: SiteIndex,
    pub instance: u32,
}

impl Allocation {
    /// Returns the element of the site's base pointer field that points to this allocation.
    pub fn get_base_pointer_range(self) -> IndexRange {
        self.instance..self.instance + 1
    }
}

impl<'a> Layout<'a> {
    /// Validates the types, mappers and objects of `program`, and computes their layout.
    pub fn new(program: &'a Program) -> Result<Layout<'a>, Violation> {
        check_declarations(program)?;
        let mut layout = Layout {
            program,
            language: program.lang.into(),
            nodes: IndexVec::new(),
            fields: IndexVec::new(),
            sites: IndexVec::new(),
            root_nodes: IndexVec::new(),
            allocation_count: 0,
        };
        for object in &program.objects {
            layout.add_object(object).with_origin(Origin::Variable(object.name))?;
        }
        let stack_bytes = layout.count_bytes(|site| {
            site.base_pointer.is_none() && layout.get_object(site.object).storage == Storage::Stack
        });
        check_limit(stack_bytes, MAX_STACK_BYTES, "bytes on the stack")?;
        check_limit(layout.count_bytes(|_| true), MAX_TOTAL_BYTES, "bytes of data")?;
        Ok(layout)
    }

    /// Returns the number of allocations, including the objects themselves.
    pub fn count_allocations(&self) -> usize {
        self.allocation_count
    }

    /// Returns the total size of the sites that satisfy `filter`, without padding.
    fn count_bytes(&self, filter: impl Fn(&AllocationSite) -> bool) -> u64 {
        let count_field_bytes = |field: &LeafField| {
            u64::from(field.element_count) * field.as_scalar().map_or(8, Scalar::get_byte_size)
        };
        self.fields
            .iter()
            .filter(|field| filter(&self.sites[field.site]))
            .map(count_field_bytes)
            .sum()
    }

    /// Adds the allocation sites, nodes and fields of `object`, and registers its root node. Fails
    /// if a size limit is exceeded.
    fn add_object(&mut self, object: &'a Object) -> ModelResult {
        let site = self.add_site(self.root_nodes.next_idx(), 1, None)?;
        let root = self.add_node(
            &object.ty,
            1,
            site,
            AccessPath::new(object.name),
            IndirectionKind::Root,
        )?;
        self.root_nodes.push(root);
        Ok(())
    }

    /// Adds a site of `instance_count` allocations. The next node that is added is its type.
    fn add_site(
        &mut self,
        object: ObjectIndex,
        instance_count: u32,
        base_pointer: Option<FieldIndex>,
    ) -> ModelResult<SiteIndex> {
        let first_allocation = AllocationIndex::new(self.allocation_count);
        self.allocation_count += instance_count as usize;
        check_limit(self.allocation_count as u64, MAX_ALLOCATIONS, "allocations")?;
        Ok(self.sites.push(AllocationSite {
            object,
            node: self.nodes.next_idx(),
            instance_count,
            base_pointer,
            first_allocation,
            fields: Vec::new(),
        }))
    }

    /// Adds a node for the `instance_count` values of type `ty` at `access_path` in `site`, and
    /// recursively the nodes, fields and sites below it.
    fn add_node(
        &mut self,
        ty: &'a Ty,
        instance_count: u32,
        site: SiteIndex,
        access_path: AccessPath,
        indirection: IndirectionKind,
    ) -> ModelResult<NodeIndex> {
        check_limit(self.nodes.len() as u64, MAX_NODES, "members, counted along every path")?;
        let first_field = self.fields.next_idx();
        let node = self.nodes.push(LayoutNode {
            ty,
            instance_count,
            site,
            children: Vec::new(),
            fields: first_field..first_field,
            invokes_mapper: self.program.compute_mapper_depth(ty, None) > 0,
        });
        let leaf_kind = match *ty {
            Ty::Scalar(scalar) => Some(LeafKind::Scalar(scalar)),
            Ty::LengthField(_) => Some(LeafKind::Length),
            Ty::Indirect { is_allocatable: true, is_null: null, .. } => {
                Some(LeafKind::Allocatable { is_null: null })
            }
            Ty::Indirect { is_null: null, .. } => Some(LeafKind::Pointer { is_null: null }),
            Ty::Array { .. } | Ty::Struct(_) => None,
        };
        if let Some(kind) = leaf_kind {
            self.sites[site].fields.push(first_field);
            let (element_count, access_path) = (instance_count, access_path.clone());
            self.fields.push(LeafField { kind, element_count, site, access_path, indirection });
        }
        let mut children = Vec::new();
        match ty {
            Ty::Array { len, element: element_type, .. } => {
                let count = u64::from(instance_count) * u64::from(*len);
                check_limit(count, MAX_FIELD_ELEMENTS, "elements in one array")?;
                let path = access_path.append_segment(Segment::Section(Section::new(0, *len)));
                children.push(self.add_node(
                    element_type,
                    count as u32,
                    site,
                    path,
                    indirection,
                )?);
            }
            Ty::Indirect { is_null: false, pointee: pointee_type, .. } => {
                let site =
                    self.add_site(self.sites[site].object, instance_count, Some(first_field))?;
                let path = access_path.append_segment(Segment::Deref);
                children.push(self.add_node(
                    pointee_type,
                    instance_count,
                    site,
                    path,
                    indirection,
                )?);
            }
            Ty::Struct(_) => {
                for member in self.program.get_members(ty) {
                    // A scalar member inherits the indirection that leads to its struct.
                    let inherits = matches!(member.ty, Ty::Scalar(_) | Ty::LengthField(_))
                        && indirection != IndirectionKind::Root;
                    let kind =
                        if inherits { indirection } else { member.ty.get_indirection_kind() };
                    let path = access_path.append_segment(Segment::Member(member.name));
                    children.push(self.add_node(&member.ty, instance_count, site, path, kind)?);
                }
            }
            Ty::Scalar(_) | Ty::LengthField(_) | Ty::Indirect { is_null: true, .. } => {}
        }
        self.nodes[node].children = children;
        self.nodes[node].fields.end = self.fields.next_idx();
        Ok(node)
    }

    /// Returns the index of the object called `name`, or fails if there is none.
    pub(in crate::model) fn find_object(&self, name: Name) -> ModelResult<ObjectIndex> {
        match self.program.objects.iter().position(|object| object.name == name) {
            Some(index) => Ok(ObjectIndex::new(index)),
            None => reject_at(Origin::Variable(name), "the variable is not declared in `objects`"),
        }
    }

    pub(in crate::model) fn get_object(&self, object: ObjectIndex) -> &'a Object {
        &self.program.objects[object.index()]
    }

    /// Returns the object that contains `field`, directly or through pointers.
    pub(in crate::model) fn get_owner(&self, field: FieldIndex) -> ObjectIndex {
        self.get_field_site(field).object
    }

    /// Returns the error location that names `object`.
    pub(in crate::model) fn get_origin(&self, object: ObjectIndex) -> Origin {
        Origin::Variable(self.get_object(object).name)
    }

    pub(in crate::model) fn get_root_node(&self, object: ObjectIndex) -> &LayoutNode<'a> {
        &self.nodes[self.root_nodes[object]]
    }

    /// Returns the allocation of `object` itself, as opposed to those of its pointees.
    pub(in crate::model) fn get_root_allocation(&self, object: ObjectIndex) -> Allocation {
        Allocation { site: self.get_root_node(object).site, instance: 0 }
    }

    pub(in crate::model) fn get_field_site(&self, field: FieldIndex) -> &AllocationSite {
        &self.sites[self.fields[field].site]
    }

    /// Returns the index of `allocation` among the allocations of all sites.
    pub(in crate::model) fn get_allocation_index(&self, allocation: Allocation) -> AllocationIndex {
        self.sites[allocation.site].first_allocation + allocation.instance as usize
    }

    /// Returns the node and the ranges of its instances that `access_path` selects.
    pub(in crate::model) fn resolve_path(
        &self,
        access_path: &AccessPath,
    ) -> ModelResult<(NodeIndex, Vec<IndexRange>)> {
        let root = self.root_nodes[self.find_object(access_path.root)?];
        self.resolve_relative_path(root, 0..1, &access_path.segments)
    }

    /// Returns the node and the ranges of its instances that `segments` select, starting from
    /// `instances` of `node`.
    pub(in crate::model) fn resolve_relative_path(
        &self,
        mut node: NodeIndex,
        instances: IndexRange,
        segments: &[Segment],
    ) -> ModelResult<(NodeIndex, Vec<IndexRange>)> {
        let mut ranges = vec![instances];
        for segment in segments {
            let LayoutNode { ty, children, .. } = &self.nodes[node];
            let child_index = match (ty, segment, segment.as_section()) {
                (Ty::Array { len, .. }, _, Some(section)) => {
                    ranges = select_section(&ranges, *len, &section)?;
                    Some(0)
                }
                (Ty::Indirect { is_null: null, .. }, Segment::Deref, _) => {
                    require(!null, Ambiguity::ZeroLength)?;
                    Some(0)
                }
                (Ty::Struct(_), Segment::Member(name), _) => {
                    self.program.get_members(ty).iter().position(|member| member.name == *name)
                }
                _ => None,
            };
            node = children[child_index.ok_or("the access path must match the variable's type")?];
        }
        Ok((node, ranges))
    }

    /// Returns the elements of `field` that lie under `instances` of its ancestor `node`.
    pub(in crate::model) fn get_element_range(
        &self,
        node: NodeIndex,
        instances: &IndexRange,
        field: FieldIndex,
    ) -> IndexRange {
        let per_instance = self.fields[field].element_count / self.nodes[node].instance_count;
        instances.start * per_instance..instances.end * per_instance
    }

    /// Returns the elements of `field` that are stored in the allocation `instance` of its site.
    pub(in crate::model) fn get_allocation_range(
        &self,
        field: FieldIndex,
        instance: u32,
    ) -> IndexRange {
        self.get_element_range(self.get_field_site(field).node, &(instance..instance + 1), field)
    }

    /// Returns the allocation that stores the element `element_index` of `field`.
    pub(in crate::model) fn find_allocation(
        &self,
        field: FieldIndex,
        element_index: u32,
    ) -> Allocation {
        let instance = element_index / self.get_allocation_range(field, 0).end;
        Allocation { site: self.fields[field].site, instance }
    }

    /// Splits `elements` of `field` into one range for each allocation that stores some of them.
    pub(in crate::model) fn split_by_allocation(
        &self,
        field: FieldIndex,
        elements: IndexRange,
    ) -> impl Iterator<Item = (Allocation, IndexRange)> + use<> {
        let (site, length) = (self.fields[field].site, self.get_allocation_range(field, 0).end);
        (elements.start / length..elements.end.div_ceil(length)).map(move |instance| {
            let start = elements.start.max(instance * length);
            (Allocation { site, instance }, start..elements.end.min((instance + 1) * length))
        })
    }

    /// Iterates over the pointers and allocatables that are dereferenced to access `elements` of
    /// `field`, innermost first.
    pub(in crate::model) fn iter_base_pointers(
        &self,
        field: FieldIndex,
        elements: IndexRange,
    ) -> impl Iterator<Item = (FieldIndex, IndexRange)> {
        let find_base_pointer = |(field, elements): &(FieldIndex, IndexRange)| {
            let base_pointer = self.get_field_site(*field).base_pointer?;
            let length = self.get_allocation_range(*field, 0).end;
            Some((base_pointer, elements.start / length..elements.end.div_ceil(length)))
        };
        std::iter::successors(Some((field, elements)), find_base_pointer).skip(1)
    }

    /// Returns true if `node` contains no pointer, allocatable or length member.
    pub(in crate::model) fn has_only_scalars(&self, node: NodeIndex) -> bool {
        self.nodes[node].iter_fields().all(|field| self.fields[field].as_scalar().is_some())
    }

    /// Returns true if `object` contains only scalars and invokes no user mapper.
    pub(in crate::model) fn is_plain_data(&self, object: ObjectIndex) -> bool {
        self.has_only_scalars(self.root_nodes[object]) && !self.get_root_node(object).invokes_mapper
    }
}

/// Returns the row-major indices of the elements that `section` selects in each of the `arrays`,
/// which are instances of an array node of length `extent`.
fn select_section(
    arrays: &[IndexRange],
    extent: u32,
    section: &Section,
) -> ModelResult<Vec<IndexRange>> {
    check_section_bounds(section, extent)?;
    if section.len == extent {
        return Ok(arrays.iter().map(|range| range.start * extent..range.end * extent).collect());
    }
    let (ranges_per_array, range_length) =
        if section.stride == 1 { (1, section.len) } else { (section.len, 1) };
    let array_count: u64 = arrays.iter().map(|range| range.len() as u64).sum();
    let range_count = array_count * u64::from(ranges_per_array);
    check_limit(range_count, MAX_RANGES_PER_PATH, "noncontiguous ranges in one access path")?;
    let starts = arrays.iter().cloned().flatten().flat_map(|array| {
        (0..ranges_per_array)
            .map(move |index| array * extent + section.start + index * section.stride)
    });
    Ok(starts.map(|start| start..start + range_length).collect())
}
