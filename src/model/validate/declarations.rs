//! Static checks of a program's options, types, mappers and objects.

use itertools::Itertools;

use super::list_items::ClauseList;
use crate::ir::{
    Clause, Lang, MAX_STRUCT_DEPTH, MapType, Mapper, Name, Object, Program, Scalar, Segment,
    Storage, Struct, Ty, iter_steps,
};
use crate::model::language::LanguageSemantics;
use crate::model::rejection::{
    ModelResult, Origin, Scope, WithLocation, check_limit, reject_at, require,
};
use crate::model::rule::{Ambiguity, Rule};

const MAX_DECLARATIONS: u64 = 256;
const MAX_STEPS: u64 = 512;
const MAX_REPEAT_COUNT: u64 = 100_000;
const MAX_LOWER_BOUND: u64 = 1 << 24;
const MAX_DIMENSIONS: u64 = 4;
const LENGTH_MEMBER_LIMIT: u32 = 1 << 24;

/// Checks the size limits, name uniqueness, options, structs, mappers and objects of `program`.
/// Does not check the contents of its steps.
pub fn check_declarations(program: &Program) -> ModelResult {
    let declaration_count = program.iter_declared_names().count() + program.mappers.len();
    check_limit(declaration_count as u64, MAX_DECLARATIONS, "declarations")?;
    check_limit(iter_steps(&program.steps).count() as u64, MAX_STEPS, "steps")?;
    check_limit(program.repeat_count.into(), MAX_REPEAT_COUNT, "repeats")?;
    if let Some(name) =
        program.iter_declared_names().chain([Name::MAPPER_VARIABLE]).duplicates().next()
    {
        let problem =
            if name == Name::MAPPER_VARIABLE { "reserved for mappers" } else { "declared twice" };
        return Err(format!("the name `{name}` is {problem}").into());
    }
    require(
        LanguageSemantics::from(program.lang).has_program_units
            || !(program.uses_module || program.has_steps_in_main),
        "`module` and `in_main` require Fortran",
    )?;
    require(
        !program.has_steps_in_main || program.repeat_count == 0,
        "`in_main` cannot be combined with `repeat`",
    )?;
    for (index, declaration) in program.types.iter().enumerate() {
        check_struct(program, declaration, &program.types[..index])
            .with_scope(Scope::Struct(declaration.name))?;
    }
    check_limit(program.compute_struct_depth().into(), MAX_STRUCT_DEPTH.into(), "nested structs")?;
    let mapper_keys = program.mappers.iter().map(|mapper| (mapper.struct_name, mapper.name));
    if let Some((struct_name, _)) = mapper_keys.duplicates().next() {
        return Err(format!("struct `{struct_name}` has two default mappers").into());
    }
    for (index, mapper) in program.mappers.iter().enumerate() {
        check_mapper(program, mapper).with_scope(Scope::Mapper(index))?;
    }
    program.objects.iter().try_for_each(|object| {
        check_object(program, object).with_origin(Origin::Variable(object.name))
    })
}

/// Checks that `declaration` has members, that their types are valid and use only
/// `earlier_structs`, and that any `extends` is Fortran with a parent struct without mappers.
fn check_struct(
    program: &Program,
    declaration: &Struct,
    earlier_structs: &[Struct],
) -> ModelResult {
    require(!declaration.members.is_empty(), "a struct must have at least one member")?;
    let has_mapper = program.mappers.iter().any(|mapper| mapper.struct_name == declaration.name);
    for member in &declaration.members {
        let origin = Origin::Member(member.name);
        if has_mapper && member.ty.get_struct_name() == Some(declaration.name) {
            return reject_at(origin, Rule::MapperNoRecursion);
        }
        check_type(program.lang, &member.ty, earlier_structs).with_origin(origin)?;
    }
    let parent_type = &declaration.members[0].ty;
    let can_extend = LanguageSemantics::from(program.lang).has_type_extension
        && matches!(parent_type, Ty::Struct(_))
        && program.compute_mapper_depth(parent_type, None) == 0;
    require(
        !declaration.is_extension || can_extend,
        "`extends` requires Fortran, and a first member that is a struct without mappers",
    )
}

/// Checks that `lang` can express `ty`, and that any struct in it is one of `declared_structs`.
fn check_type(lang: Lang, ty: &Ty, declared_structs: &[Struct]) -> ModelResult {
    if let Some(name) = ty.get_struct_name()
        && declared_structs.iter().all(|declaration| declaration.name != name)
    {
        return Err(format!("struct `{name}` must be declared before its use").into());
    }
    let language = LanguageSemantics::from(lang);
    for (depth, nested_type) in ty.iter_nested_types().enumerate() {
        let is_expressible = match nested_type {
            Ty::Scalar(Scalar::Character | Scalar::Complex) => language.has_character_and_complex,
            Ty::LengthField(value) => depth == 0 && *value < LENGTH_MEMBER_LIMIT,
            Ty::Array { len, lower_bound: lower, .. } => {
                let magnitude = lower.unwrap_or(0).unsigned_abs();
                check_limit(
                    magnitude.into(),
                    MAX_LOWER_BOUND,
                    "as the magnitude of a lower bound",
                )?;
                *len > 0 && (language.has_lower_bounds || lower.is_none())
            }
            Ty::Indirect { is_allocatable: allocatable, .. } => {
                (depth == 0 || language.has_nested_pointers)
                    && (!allocatable || language.has_allocatables)
            }
            Ty::Scalar(_) | Ty::Struct(_) => true,
        };
        if !is_expressible {
            return Err(format!("type `{ty}` cannot be expressed with `lang = \"{lang}\"`").into());
        }
    }
    let dimension_count =
        ty.iter_nested_types().filter(|nested_type| nested_type.is_array()).count();
    check_limit(dimension_count as u64, MAX_DIMENSIONS, "dimensions")
}

/// Checks the type of `object`, and that its storage and attributes are compatible with it.
fn check_object(program: &Program, object: &Object) -> ModelResult {
    check_type(program.lang, &object.ty, &program.types)?;
    let is_member_only_type = |ty: &Ty| matches!(ty, Ty::Indirect { .. } | Ty::LengthField(_));
    require(
        !is_member_only_type(&object.ty),
        "an object cannot have a pointer, allocatable or `size` type; \
         give the type of its data and set `storage`",
    )?;
    let is_pointer = object.storage == Storage::Pointer;
    require(
        LanguageSemantics::from(program.lang).has_target_attribute
            || !(object.has_target_attribute || is_pointer),
        "`target = true` and `storage = \"pointer\"` require Fortran",
    )?;
    require(
        !(object.has_target_attribute && is_pointer),
        "an object cannot have both `storage = \"pointer\"` and `target = true`",
    )?;
    let is_plain_data = || {
        !program.contains_type(&object.ty, is_member_only_type)
            && program.compute_mapper_depth(&object.ty, None) == 0
    };
    require(!object.storage.is_declare_target() || is_plain_data(), Ambiguity::PointerLookup)
}

/// Checks the restrictions of `declare mapper` on the clauses of `mapper`.
fn check_mapper(program: &Program, mapper: &Mapper) -> ModelResult {
    let declaration = program.find_struct(mapper.struct_name).ok_or(Rule::MapperRestrictions)?;
    let clauses = &mapper.clauses;
    let is_forbidden = |clause: &Clause| {
        clause.access_path.root != Name::MAPPER_VARIABLE
            || clause.mapper.is_some()
            || matches!(clause.map_type, MapType::Release | MapType::Delete)
    };
    if let Some(index) = clauses.iter().position(is_forbidden) {
        return reject_at(Origin::Clause(index), Rule::MapperRestrictions);
    }
    // With descriptors, `v.p^` is emitted as the member `v%p`.
    let has_descriptors = LanguageSemantics::from(program.lang).has_descriptors;
    let maps_variable_or_member = |clause: &Clause| {
        clause.access_path.count_derefs() == 0
            || (has_descriptors
                && matches!(clause.access_path.segments[..], [_] | [_, Segment::Deref]))
    };
    require(clauses.iter().any(maps_variable_or_member), Rule::MapperRestrictions)?;
    if let Some(index) = clauses.iter().position(|clause| !clause.modifiers.is_empty()) {
        return reject_at(Origin::Clause(index), Ambiguity::MapperModifiers);
    }
    let variable_type = Ty::Struct(mapper.struct_name);
    let clause_list = ClauseList { program, clauses, mapper_variable_type: Some(&variable_type) };
    if let [first, second, ..] = clause_list.check_map_clauses()?[..] {
        return reject_at(Origin::ClausePair(first, second), Rule::OneSectionPerArray);
    }
    if clauses.iter().any(|clause| clause.access_path.segments.is_empty()) {
        for member in &declaration.members {
            let needs_deep_copy = program.compute_mapper_depth(&member.ty, None) > 0
                || program.has_allocatables(&member.ty);
            let is_listed = clauses.iter().any(|clause| {
                matches!(clause.access_path.segments.split_first(), Some((Segment::Member(name), rest))
                    if *name == member.name && member.ty.is_fully_selected_by(rest))
            });
            if needs_deep_copy && !is_listed {
                return reject_at(Origin::Member(member.name), Ambiguity::MapperBareVariable);
            }
        }
    }
    Ok(())
}
