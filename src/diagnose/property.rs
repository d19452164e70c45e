//! How an element came to be mapped.

use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage};

use crate::ir::{
    AccessPath, BoundSyntax, Clause, DefaultmapBehavior, Kernel, KernelForm, MapType, Modifier,
    Program, Section, Segment, Step, Storage, Ty,
};
use crate::model::{Construct, DataOperation, ElementMapping, LARGE_ARRAY_LENGTH};

/// A set of properties.
pub type Properties = EnumSet<Property>;

/// One fact about a divergent element, the list item that covers it, or its construct. The doc
/// comment of each variant is the condition that titles and reports print. Earlier variants tell
/// more about a cause.
#[derive(EnumSetType, Debug, Hash, Serialize, Deserialize, Display, EnumMessage)]
#[enumset(serialize_repr = "list")]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Property {
    /// with nested mappers
    NestedMapper,
    /// if only a member has a mapper
    MapperOnMember,
    /// for an array with a mapper
    MapperOnArray,
    /// with a mapper
    Mapper,
    /// on a combined construct
    CombinedConstruct,
    /// in a large array
    LargeArray,
    /// with nowait or host threads
    Concurrent,
    /// for a declare target variable
    DeclareTarget,
    /// with defaultmap
    Defaultmap,
    /// with firstprivate
    Firstprivate,
    /// with use_device_ptr or use_device_addr
    DeviceAddress,
    /// if it is listed twice
    RepeatedItem,
    /// beside a sibling item
    SiblingItem,
    /// if it holds an attached pointer
    AttachedSibling,
    /// for an allocatable component
    AllocatableComponent,
    /// if it is partly present
    PartlyPresent,
    /// for a procedure argument
    Parameter,
    /// in a declare target procedure
    DeviceProcedure,
    /// behind two pointers
    PointerChain,
    /// if it is already present
    AlreadyPresent,
    /// for a pointee
    Pointee,
    /// for heap data
    IndirectVariable,
    /// for a scalar variable
    ScalarVariable,
    /// with an implicit map
    Implicit,
    /// with always
    Always,
    /// with present
    Present,
    /// with delete
    Delete,
    /// with an iterator
    Iterator,
    /// with a run-time length
    RunTimeLength,
    /// for a non-contiguous section
    NonContiguous,
    /// with several subscripts
    SeveralSubscripts,
    /// with a subscript above the lower bound
    Offset,
    /// for an array section
    Section,
    /// for a member of a pointee
    MemberOfPointee,
    /// for a member
    Member,
    /// on target
    Target,
    /// on target data
    TargetData,
    /// on target enter data or exit data
    UnstructuredData,
}

impl Property {
    /// Returns the property as a condition that can end a sentence.
    pub fn get_condition(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

/// Returns the properties of `candidates` whose flag is true.
pub fn select_properties<const N: usize>(candidates: [(Property, bool); N]) -> Properties {
    candidates.into_iter().filter(|(_, holds)| *holds).map(|(property, _)| property).collect()
}

/// Returns the properties of the construct `step` that performs `operation`.
pub fn list_construct_properties(step: &Step, operation: &DataOperation) -> Properties {
    let is_region = matches!(operation.construct, Construct::DataBegin | Construct::DataEnd);
    let kernel_properties = match step {
        Step::Kernel(kernel) => list_kernel_properties(kernel),
        _ => Properties::empty(),
    };
    kernel_properties
        | select_properties([
            (Property::TargetData, is_region),
            (Property::UnstructuredData, operation.construct.is_unstructured()),
            (Property::Concurrent, operation.is_concurrent),
            (Property::Parameter, operation.in_procedure),
        ])
}

/// Returns `Target`, plus the properties of the form of `kernel` and of its `defaultmap` and device
/// address clauses.
fn list_kernel_properties(kernel: &Kernel) -> Properties {
    let is_one_loop =
        matches!(&kernel.ops[..], [only] if only.access_path.iter_sections().next().is_some());
    let has_addresses = !kernel.device_pointers.is_empty() || !kernel.device_addresses.is_empty();
    let has_defaultmap =
        kernel.defaultmap.iter().any(|it| it.behavior != DefaultmapBehavior::Default);
    select_properties([
        (Property::Target, true),
        (
            Property::CombinedConstruct,
            kernel.form == KernelForm::Teams || kernel.form == KernelForm::Parallel && is_one_loop,
        ),
        (Property::DeviceProcedure, kernel.form == KernelForm::Function),
        (Property::DeviceAddress, has_addresses),
        (Property::Defaultmap, has_defaultmap),
    ])
}

/// Returns the properties of the element at `path` that follow from its declaration.
pub fn list_element_properties(program: &Program, path: &AccessPath) -> Properties {
    let Some(object) = program.find_object(path.root) else { return Properties::empty() };
    let types =
        (0..=path.segments.len()).filter_map(|length| program.get_type(&path.get_prefix(length)));
    let is_large = |ty: &Ty| matches!(ty, Ty::Array { len, .. } if *len >= LARGE_ARRAY_LENGTH);
    let is_allocatable = |ty: &Ty| matches!(ty, Ty::Indirect { is_allocatable: true, .. });
    select_properties([
        (Property::DeclareTarget, object.storage.is_declare_target()),
        (Property::IndirectVariable, matches!(object.storage, Storage::Heap | Storage::Pointer)),
        (Property::ScalarVariable, matches!(object.ty, Ty::Scalar(_))),
        (Property::LargeArray, types.clone().any(is_large)),
        (Property::AllocatableComponent, types.clone().any(is_allocatable)),
        (Property::Pointee, path.count_derefs() > 0),
        (Property::PointerChain, path.count_derefs() > 1),
    ])
}

/// Returns the properties of `mapping`, which covers an element of the object at `root` through
/// `clause` or, if that is `None`, through an implicit map.
pub fn list_mapping_properties(
    program: &Program,
    root: &AccessPath,
    mapping: &ElementMapping,
    clause: Option<&Clause>,
) -> Properties {
    let item_type = program.get_type(clause.map_or(root, |clause| &clause.access_path));
    let mapper_name = clause.and_then(|clause| clause.mapper);
    let has_own_mapper = (item_type.and_then(Ty::get_struct_name))
        .is_some_and(|name| program.find_mapper(name, mapper_name).is_some());
    let has_mapper = mapping.mapper_depth > 0;
    clause.map_or(Property::Implicit.into(), |clause| list_item_properties(&clause.access_path))
        | select_properties([
            (Property::Mapper, has_mapper),
            (Property::NestedMapper, mapping.mapper_depth > 1),
            (Property::MapperOnMember, has_mapper && !has_own_mapper),
            (Property::MapperOnArray, mapping.in_mapper_array),
            (Property::Always, mapping.modifiers.contains(Modifier::Always)),
            (Property::Present, mapping.modifiers.contains(Modifier::Present)),
            (Property::Delete, mapping.map_type == MapType::Delete),
            (Property::RepeatedItem, mapping.is_repeated),
            (Property::SiblingItem, mapping.has_sibling_item),
        ])
}

/// Returns the properties of the list item `item` as it is written.
fn list_item_properties(item: &AccessPath) -> Properties {
    let subscripts: Vec<Section> = item.segments.iter().filter_map(Segment::as_section).collect();
    let is_iterator = |section: &Section| section.bound_syntax == BoundSyntax::Iterator;
    let sections: Vec<_> = item.iter_sections().filter(|section| !is_iterator(section)).collect();
    let pointee_path = item.segments.iter().skip_while(|segment| **segment != Segment::Deref);
    let is_strided = sections.iter().any(|section| section.stride > 1);
    let has_inner_subscript =
        subscripts.iter().rev().skip(1).any(|it| it.len > 1 && !is_iterator(it));
    select_properties([
        (Property::Iterator, subscripts.iter().any(is_iterator)),
        (
            Property::RunTimeLength,
            sections.iter().any(|section| {
                matches!(section.bound_syntax, BoundSyntax::Variable | BoundSyntax::Member(_))
            }),
        ),
        (Property::NonContiguous, is_strided || has_inner_subscript),
        (Property::SeveralSubscripts, subscripts.len() > 1),
        (Property::Offset, subscripts.iter().any(|section| section.start > 0)),
        (Property::Section, !sections.is_empty()),
        (Property::Member, item.iter_members().next().is_some()),
        (
            Property::MemberOfPointee,
            pointee_path.into_iter().any(|it| matches!(it, Segment::Member(_))),
        ),
    ])
}
