//! Extraction of static features. The interpreter adds the features that depend on run-time state.

use itertools::Itertools;

use super::language::LanguageSemantics;
use crate::ir::{
    AccessPath, ArgumentPassing, BoundSyntax, Clause, DefaultmapBehavior, Directive, Feature,
    Features, IndirectionKind, Kernel, KernelForm, MapType, Modifier, Program, Scalar, Segment,
    Step, Storage, Ty,
};

/// The minimum length of an array that has [`Feature::LargeArray`].
pub const LARGE_ARRAY_LENGTH: u32 = 1000;

/// Returns the set of `feature` if `condition` is true, else the empty set.
fn select_if(condition: bool, feature: Feature) -> Features {
    if condition { feature.into() } else { Features::empty() }
}

/// Returns the features of the options, types, mappers and objects of `program`.
pub fn extract_declaration_features(program: &Program) -> Features {
    let mut features = select_if(program.uses_module && !program.types.is_empty(), Feature::Module)
        | select_if(!program.types.is_empty(), Feature::Struct)
        | select_if(program.repeat_count > 0, Feature::Remap)
        | select_if(program.types.iter().any(|ty| ty.is_extension), Feature::TypeExtension);
    for member in program.iter_members() {
        let has_struct_type = member.ty.get_struct_name().is_some();
        features |= extract_type_features(&member.ty);
        features |= match member.ty.get_indirection_kind() {
            IndirectionKind::Root | IndirectionKind::Embedded => {
                select_if(has_struct_type, Feature::EmbeddedStruct)
            }
            IndirectionKind::EmbeddedArray if has_struct_type => Feature::EmbeddedArray.into(),
            IndirectionKind::EmbeddedArray => Feature::ArrayMember.into(),
            IndirectionKind::PointerToOne => Feature::PointerToOne.into(),
            IndirectionKind::PointerToMany => Feature::PointerToMany.into(),
            IndirectionKind::AllocatableScalar => Feature::AllocatableScalar.into(),
            IndirectionKind::AllocatableArray => Feature::AllocatableArray.into(),
        };
    }
    for mapper in &program.mappers {
        features |= select_if(mapper.name.is_some(), Feature::NamedMapper) | Feature::Mapper;
        let section_features = mapper
            .clauses
            .iter()
            .map(|clause| extract_section_features(&clause.access_path, Feature::MapIterator));
        features |= section_features.sum::<Features>();
        let lists_pointee_member =
            mapper.clauses.iter().any(|clause| has_member_behind_pointer(&clause.access_path));
        features |= select_if(lists_pointee_member, Feature::MapperLinkedMember);
    }
    for object in &program.objects {
        features |= extract_type_features(&object.ty)
            | select_if(object.has_target_attribute, Feature::TargetAttribute);
        features |= match object.storage {
            Storage::Stack => Feature::StackObject,
            Storage::Static => Feature::StaticObject,
            Storage::Heap => Feature::HeapObject,
            Storage::Pointer => Feature::PointerObject,
            Storage::DeclareTargetEnter => Feature::DeclareTargetEnter,
            Storage::DeclareTargetLink => Feature::DeclareTargetLink,
        };
    }
    features
}

/// Returns the features of the arrays, null pointers and scalar type at every level of `ty`,
/// without entering struct members.
fn extract_type_features(ty: &Ty) -> Features {
    let extract_level_features = |nested_type: &Ty| match nested_type {
        Ty::Scalar(Scalar::Character) => Feature::Character.into(),
        Ty::Scalar(Scalar::Complex) => Feature::Complex.into(),
        Ty::Indirect { is_null: null, .. } => select_if(*null, Feature::NullLink),
        Ty::Array { len, lower_bound: lower, element: element_type } => {
            select_if(*len >= LARGE_ARRAY_LENGTH, Feature::LargeArray)
                | select_if(lower.is_some(), Feature::LowerBound)
                | select_if(element_type.is_array(), Feature::MultiDimensional)
                | select_if(element_type.is_indirect(), Feature::PointerArray)
                | select_if(matches!(**element_type, Ty::Struct(_)), Feature::ArrayOfStructs)
        }
        _ => Features::empty(),
    };
    ty.iter_nested_types().map(extract_level_features).sum()
}

/// Returns the features of the sections in `access_path`. An iterator yields `iterator_feature`.
fn extract_section_features(access_path: &AccessPath, iterator_feature: Feature) -> Features {
    let sections = access_path.iter_sections().map(|section| match section.bound_syntax {
        BoundSyntax::Iterator => iterator_feature.into(),
        syntax => {
            select_if(section.start > 0, Feature::SectionOffset)
                | select_if(syntax == BoundSyntax::Open, Feature::OpenBound)
                | select_if(syntax == BoundSyntax::Variable, Feature::RuntimeBound)
                | select_if(matches!(syntax, BoundSyntax::Member(_)), Feature::MemberBound)
                | select_if(section.stride > 1, Feature::StridedUpdate)
                | Feature::Section
        }
    });
    sections.sum()
}

/// Returns true if `access_path` selects a member after a dereference, as `s.p^.x` does.
fn has_member_behind_pointer(access_path: &AccessPath) -> bool {
    let mut pointee_segments =
        access_path.segments.iter().skip_while(|segment| **segment != Segment::Deref);
    pointee_segments.any(|segment| matches!(segment, Segment::Member(_)))
}

/// Returns the features of `clause`, which is a motion clause if `is_update`, else a map clause.
fn extract_clause_features(clause: &Clause, is_update: bool) -> Features {
    let modifiers = clause.modifiers.iter().map(|modifier| match modifier {
        Modifier::Always => Feature::Always,
        Modifier::Close => Feature::Close,
        Modifier::Present => Feature::Present,
    });
    let map_feature = match clause.map_type {
        MapType::Tofrom => Feature::MapTofrom,
        MapType::To => Feature::MapTo,
        MapType::From => Feature::MapFrom,
        MapType::Alloc => Feature::MapAlloc,
        MapType::Release => Feature::MapRelease,
        MapType::Delete => Feature::MapDelete,
    };
    let iterator_feature = if is_update { Feature::UpdateIterator } else { Feature::MapIterator };
    let (path, is_member) =
        (&clause.access_path.segments, clause.access_path.iter_members().next().is_some());
    modifiers.collect::<Features>()
        | select_if(!is_update, map_feature)
        | select_if(is_member, Feature::MemberItem)
        | select_if(is_member && is_update, Feature::MemberUpdate)
        | select_if(
            path.iter().any(|segment| matches!(segment, Segment::Index(_))),
            Feature::ElementItem,
        )
        | select_if(has_member_behind_pointer(&clause.access_path), Feature::LinkedMember)
        | extract_section_features(&clause.access_path, iterator_feature)
}

/// Returns the features of the clauses of `directive`, which is `target update` if `is_update`.
fn extract_directive_features(directive: &Directive, is_update: bool) -> Features {
    let has_depend = !directive.depend_in.is_empty() || !directive.depend_inout.is_empty();
    let iter_paths = || directive.clauses.iter().map(|clause| &clause.access_path);
    let partial_item_roots = iter_paths()
        .filter(|access_path| !access_path.segments.is_empty())
        .unique()
        .map(|access_path| access_path.root);
    let roots = iter_paths().map(|access_path| access_path.root);
    // For each item whose access path extends that of another item, the additional segments.
    let iter_nested_suffixes = || {
        let pairs = iter_paths().cartesian_product(iter_paths());
        let pairs = pairs.filter(|(outer, inner)| !is_update && outer.root == inner.root);
        let suffixes =
            pairs.filter_map(|(outer, inner)| inner.segments.strip_prefix(&outer.segments[..]));
        suffixes.filter(|suffix| !suffix.is_empty())
    };
    directive
        .clauses
        .iter()
        .map(|clause| extract_clause_features(clause, is_update))
        .sum::<Features>()
        | select_if(directive.condition.is_some(), Feature::IfClause)
        | select_if(directive.nowait, Feature::Nowait)
        | select_if(has_depend, Feature::Depend)
        | select_if(
            !is_update && !partial_item_roots.into_iter().all_unique(),
            Feature::SeveralParts,
        )
        | select_if(is_update && !roots.into_iter().all_unique(), Feature::SeveralMotionItems)
        | select_if(iter_nested_suffixes().next().is_some(), Feature::StructWithMember)
        | select_if(
            iter_nested_suffixes().any(|suffix| !suffix.contains(&Segment::Deref)),
            Feature::ContainedMember,
        )
}

/// Returns the features of the form of `kernel` and of the clauses that only `target` has.
fn extract_kernel_features(kernel: &Kernel) -> Features {
    let has_defaultmap =
        |behavior| kernel.defaultmap.iter().any(|clause| clause.behavior == behavior);
    let has_firstprivate =
        !kernel.firstprivate.is_empty() || has_defaultmap(DefaultmapBehavior::Firstprivate);
    select_if(kernel.form == KernelForm::Parallel, Feature::ParallelKernel)
        | select_if(kernel.form == KernelForm::Teams, Feature::TeamsKernel)
        | select_if(kernel.form == KernelForm::Function, Feature::DeviceFunction)
        | select_if(!kernel.defaultmap.is_empty(), Feature::Defaultmap)
        | select_if(has_defaultmap(DefaultmapBehavior::Present), Feature::DefaultmapPresent)
        | select_if(has_firstprivate, Feature::Firstprivate)
        | select_if(!kernel.device_pointers.is_empty(), Feature::DevicePointer)
        | select_if(!kernel.device_addresses.is_empty(), Feature::DeviceAddress)
        | Feature::Kernel
}

/// Returns the features of `step` itself, excluding the steps nested in it.
pub fn extract_step_features(program: &Program, step: &Step) -> Features {
    let kind_features = match step {
        Step::Write(_) | Step::Check(_) | Step::Taskwait => Features::empty(),
        Step::Presence(_) => Feature::PresenceCheck.into(),
        Step::Reallocate(_) => Feature::Reallocate.into(),
        Step::Enter(directive) | Step::Exit(directive) => {
            let has_tofrom =
                directive.clauses.iter().any(|clause| clause.map_type == MapType::Tofrom);
            select_if(has_tofrom, Feature::StandaloneTofrom) | Feature::EnterExit
        }
        Step::Update(_) => Feature::Update.into(),
        Step::Data(_) => Feature::DataRegion.into(),
        Step::Kernel(kernel) => extract_kernel_features(kernel),
        Step::Call(call) => {
            let dummy_features = match call.argument_passing {
                ArgumentPassing::Reference => Feature::AssumedShape.into(),
                ArgumentPassing::ExplicitShape => Feature::ExplicitShape.into(),
                ArgumentPassing::Optional => Feature::AssumedShape | Feature::OptionalDummy,
            };
            let has_dummies = LanguageSemantics::from(program.lang).has_dummy_arguments;
            Feature::Procedure | if has_dummies { dummy_features } else { Features::empty() }
        }
        Step::Parallel(parallel) => {
            Feature::ParallelRegion
                | select_if(parallel.uses_tasks, Feature::HostTask)
                | select_if(parallel.thread_count > 1, Feature::HostThreads)
        }
        Step::Taskgroup(_) => Feature::Taskgroup.into(),
    };
    let is_update = matches!(step, Step::Update(_));
    let directive_features = step
        .get_directive()
        .map(|directive| extract_directive_features(directive, is_update))
        .unwrap_or_default();
    let has_task_clauses = !directive_features.is_disjoint(Feature::Nowait | Feature::Depend);
    kind_features
        | directive_features
        | select_if(has_task_clauses && !matches!(step, Step::Kernel(_)), Feature::DeferredData)
}
