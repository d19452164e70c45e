//! Edits of user-defined mappers: removal, inlining, and equivalent declarations.

use itertools::Itertools;

use super::EditCollector;
use super::clauses::{make_bounds_literal, merge_clauses, union_map_types, unroll_sections};
use super::kernels::add_explicit_maps;
use super::kind::{EditKind, ReductionKind};
use super::language::maps_pointee_with_pointer;
use super::rewrite::{edit_construct_clauses, get_leaf_name};
use super::sizes::extend_to_elements;
use crate::ir::{
    AccessPath, BoundSyntax, Clause, MapType, Mapper, Name, Program, Segment, Step, Struct, Ty,
    visit_steps_mut,
};

/// Adds the edits that inline all mappers, those of each mapper, and those that add a mapper to a
/// struct with no default mapper.
pub(super) fn add_mapper_edits(collector: &mut EditCollector) {
    let program = collector.program;
    if !program.mappers.is_empty() {
        for (kind, lists_whole_structs) in [
            (EditKind::InlineMappers, false),
            // The fallback for programs in which listing the members is illegal.
            (EditKind::InlineMappers, true),
            (EditKind::InlineMappersAsWholeStructs, true),
        ] {
            collector.add_substitution(kind, None, move |edited| {
                inline_mappers(program, edited, lists_whole_structs);
            });
        }
    }
    for (index, mapper) in program.mappers.iter().enumerate() {
        add_mapper_reductions(collector, index, mapper);
        add_mapper_clause_substitutions(collector, index, mapper);
        add_mapper_invocation_substitution(collector, index, mapper);
    }
    for declaration in &program.types {
        let struct_name = declaration.name;
        if program.find_mapper(struct_name, None).is_none() {
            collector.add_substitution(EditKind::AddMapper, struct_name, move |edited| {
                let clauses = build_member_clauses(declaration, MapType::Tofrom);
                edited.mappers.push(Mapper { struct_name, name: None, clauses });
            });
        }
    }
}

/// Adds the edits that remove `mapper`, the mapper at `index`, or remove or simplify one of its
/// clauses.
fn add_mapper_reductions(collector: &mut EditCollector, index: usize, mapper: &Mapper) {
    let mapper_key = (mapper.struct_name, mapper.name);
    collector.add_reduction(ReductionKind::RemoveMapper, mapper_key, move |edited| {
        edited.mappers.remove(index);
    });
    for (position, clause) in mapper.clauses.iter().enumerate() {
        let operand = (mapper_key, get_leaf_name(&clause.access_path));
        collector.add_reduction(ReductionKind::RemoveMapperClause, operand, move |edited| {
            edited.mappers[index].clauses.remove(position);
        });
        collector.add_reduction(ReductionKind::MapperClauseToTofrom, operand, move |edited| {
            edited.mappers[index].clauses[position].map_type = MapType::Tofrom;
        });
    }
}

/// Returns one mapper clause with `map_type` for each member of `declaration`.
fn build_member_clauses(declaration: &Struct, map_type: MapType) -> Vec<Clause> {
    let variable = AccessPath::new(Name::MAPPER_VARIABLE);
    (declaration.members.iter())
        .map(|member| Clause::new(map_type, variable.append_segment(Segment::Member(member.name))))
        .collect()
}

/// Adds the edits that replace the whole clause list of `mapper`, the mapper at `index`.
fn add_mapper_clause_substitutions(collector: &mut EditCollector, index: usize, mapper: &Mapper) {
    let (program, struct_name) = (collector.program, mapper.struct_name);
    let mut add_replacement = |kind, mut clauses: Vec<Clause>| {
        merge_clauses(&mut clauses);
        collector.add_substitution(kind, struct_name, move |edited| {
            edited.mappers[index].clauses.clone_from(&clauses);
        });
    };
    let (variable_clauses, mut member_clauses): (Vec<Clause>, Vec<Clause>) =
        mapper.clauses.iter().cloned().partition(|clause| clause.access_path.segments.is_empty());
    if let Some(variable_clause) = variable_clauses.first()
        && let Some(declaration) = program.find_struct(struct_name)
    {
        let all_members = build_member_clauses(declaration, variable_clause.map_type);
        add_replacement(EditKind::MapperVariableToMembers, [all_members, member_clauses].concat());
    } else {
        member_clauses
            .retain(|clause| !is_embedded_scalar_data(program, struct_name, &clause.access_path));
        member_clauses
            .insert(0, Clause::new(MapType::Tofrom, AccessPath::new(Name::MAPPER_VARIABLE)));
        add_replacement(EditKind::MapperMembersToVariable, member_clauses);
    }
    add_replacement(EditKind::ReverseMapperClauses, mapper.clauses.iter().rev().cloned().collect());
    let to_tofrom = |clause: &Clause| Clause { map_type: MapType::Tofrom, ..clause.clone() };
    add_replacement(EditKind::MapperToTofrom, mapper.clauses.iter().map(to_tofrom).collect());
}

/// Adds the edit that changes how `mapper`, the mapper at `index`, is invoked. A named mapper
/// becomes the default one. A default mapper is inlined into other mappers if its struct is the
/// type of a member, and gets a name otherwise.
fn add_mapper_invocation_substitution(
    collector: &mut EditCollector,
    index: usize,
    mapper: &Mapper,
) {
    let (program, struct_name) = (collector.program, mapper.struct_name);
    if mapper.name.is_some() {
        collector.add_substitution(EditKind::NamedToDefaultMapper, struct_name, move |edited| {
            edited.mappers[index].name = None;
            let mut indices = 0..;
            edited.mappers.retain(|other| {
                indices.next() == Some(index)
                    || (other.struct_name, other.name) != (struct_name, None)
            });
        });
    } else if program.iter_members().any(|member| member.ty.get_struct_name() == Some(struct_name))
    {
        collector.add_substitution(EditKind::InlineNestedMapper, struct_name, move |edited| {
            inline_nested_mapper(program, edited, index);
        });
    } else {
        collector.add_substitution(EditKind::DefaultToNamedMapper, struct_name, move |edited| {
            let name = Some(program.generate_unique_name('m'));
            edited.mappers[index].name = name;
            make_implicit_maps_explicit(edited);
            edit_construct_clauses(edited, |clauses| {
                for clause in clauses.iter_mut().filter(|clause| clause.mapper.is_none()) {
                    if program.get_type(&clause.access_path).and_then(Ty::get_struct_name)
                        == Some(struct_name)
                    {
                        clause.mapper = name;
                    }
                }
            });
        });
    }
}

/// Whether `item`, a list item in a mapper of `struct_name`, maps only storage inside that struct
/// and does not have a struct as its leaf type.
fn is_embedded_scalar_data(program: &Program, struct_name: Name, item: &AccessPath) -> bool {
    let maps_pointee = |ty: &Ty| ty.is_indirect() && maps_pointee_with_pointer(program.lang);
    !item.segments.contains(&Segment::Deref)
        && (program.resolve_path_type(&Ty::Struct(struct_name), &item.segments))
            .is_some_and(|ty| !maps_pointee(ty) && ty.get_struct_name().is_none())
}

/// Adds `map(tofrom:)` to every kernel for each object that it maps implicitly.
fn make_implicit_maps_explicit(program: &mut Program) {
    visit_steps_mut(&mut program.steps, &mut |step| {
        if let Step::Kernel(kernel) = step {
            add_explicit_maps(kernel, MapType::Tofrom);
        }
    });
}

/// Removes the mapper at `index` from `edited`, a copy of `original`, and expands each clause of
/// another mapper that invoked it.
fn inline_nested_mapper(original: &Program, edited: &mut Program, index: usize) {
    let inner = edited.mappers.remove(index);
    for outer in &mut edited.mappers {
        let root_type = &Ty::Struct(outer.struct_name);
        let expander = MapperExpander { program: original, root_type, lists_whole_structs: false };
        let expand_clause = |clause: &Clause| match expander.get_item_type(&clause.access_path) {
            Some(ty) if ty.get_struct_name() == Some(inner.struct_name) => {
                expander.expand_one_level(clause)
            }
            _ => vec![(clause.clone(), false)],
        };
        let expanded = outer.clauses.iter().flat_map(expand_clause);
        outer.clauses = expanded.map(|(clause, _)| clause).collect();
        merge_clauses(&mut outer.clauses);
    }
}

/// Removes every mapper from `edited`, a copy of `original`, and replaces each clause by the
/// clauses that its mappers expand to. With `lists_whole_structs`, those list structs instead of
/// members.
fn inline_mappers(original: &Program, edited: &mut Program, lists_whole_structs: bool) {
    edited.mappers.clear();
    make_implicit_maps_explicit(edited);
    let expand_clause = |clause: &Clause| match original.find_object(clause.access_path.root) {
        Some(object) => {
            MapperExpander { program: original, root_type: &object.ty, lists_whole_structs }
                .expand_recursively(clause)
        }
        None => Vec::new(),
    };
    visit_steps_mut(&mut edited.steps, &mut |step| {
        let (is_exit, is_update) = (matches!(step, Step::Exit(_)), matches!(step, Step::Update(_)));
        let Some(directive) = step.get_directive_mut() else { return };
        directive.clauses = directive.clauses.iter().flat_map(expand_clause).unique().collect();
        if is_update {
            directive.clauses.retain(|clause| clause.map_type != MapType::Alloc);
            return;
        }
        for clause in &mut directive.clauses {
            if is_exit && clause.map_type == MapType::Alloc {
                clause.map_type = MapType::Release;
            }
        }
        merge_clauses(&mut directive.clauses);
    });
}

/// Expands the mappers that the clauses of one variable invoke.
struct MapperExpander<'a> {
    program: &'a Program,
    /// The type of the variable.
    root_type: &'a Ty,
    /// List each struct instead of its members. An array of structs is always listed whole.
    lists_whole_structs: bool,
}

impl MapperExpander<'_> {
    /// Returns clauses that map the same storage as `clause` and invoke no mapper.
    fn expand_recursively(&self, clause: &Clause) -> Vec<Clause> {
        let expand_nested = |(expanded, can_invoke_mapper): (Clause, bool)| {
            if can_invoke_mapper { self.expand_recursively(&expanded) } else { vec![expanded] }
        };
        let expanded = self.expand_one_level(clause).into_iter().flat_map(expand_nested);
        let elements = self.build_element_path(clause);
        if !self.lists_whole_structs && elements.iter_sections().next().is_none() {
            return expanded.collect();
        }
        let maps_pointee = |inner: &Clause| {
            let is_indirection =
                self.get_item_type(&inner.access_path).is_some_and(Ty::is_indirect);
            inner
                .access_path
                .segments
                .iter()
                .skip(elements.segments.len())
                .contains(&Segment::Deref)
                || (is_indirection
                    && maps_pointee_with_pointer(self.program.lang)
                    && inner.access_path != clause.access_path)
        };
        let (pointees, embedded): (Vec<Clause>, Vec<Clause>) = expanded.partition(maps_pointee);
        let map_type = embedded.iter().map(|inner| inner.map_type).reduce(union_map_types);
        let whole = Clause {
            map_type: map_type.unwrap_or(clause.map_type),
            mapper: None,
            ..clause.clone()
        };
        [vec![whole], pointees].concat()
    }

    /// Returns the clauses that the outermost mapper of `clause` expands to, each with whether it
    /// can invoke a further mapper.
    fn expand_one_level(&self, clause: &Clause) -> Vec<(Clause, bool)> {
        let elements =
            Clause { access_path: self.build_element_path(clause), mapper: None, ..clause.clone() };
        let element_type = self.get_item_type(&elements.access_path);
        let Some(mapper_clauses) =
            element_type.and_then(|ty| self.list_mapper_clauses(ty, clause.mapper))
        else {
            return vec![(Clause { mapper: None, ..clause.clone() }, false)];
        };
        let instances = unroll_sections(&elements, |_, _| true);
        let instantiate = |(instance, mapper_clause): (&Clause, &Clause)| {
            let mut item =
                instance.access_path.append_segments(&mapper_clause.access_path.segments);
            make_bounds_literal(&mut item, |syntax| matches!(syntax, BoundSyntax::Member(_)));
            let expanded = Clause {
                map_type: mapper_clause.map_type.apply_decay(clause.map_type),
                access_path: item,
                mapper: None,
                modifiers: clause.modifiers | mapper_clause.modifiers,
            };
            (expanded, !mapper_clause.access_path.segments.is_empty())
        };
        instances.iter().cartesian_product(&mapper_clauses).map(instantiate).collect()
    }

    /// Returns the clauses of the mapper `mapper_name` of `ty`. For a struct that has no such
    /// mapper but contains one that has, returns a clause for each member. Otherwise returns
    /// `None`.
    fn list_mapper_clauses(&self, ty: &Ty, mapper_name: Option<Name>) -> Option<Vec<Clause>> {
        let Ty::Struct(struct_name) = *ty else { return None };
        if let Some(mapper) = self.program.find_mapper(struct_name, mapper_name) {
            return Some(mapper.clauses.clone());
        }
        if self.program.compute_mapper_depth(ty, None) == 0 {
            return None;
        }
        let mut clauses =
            build_member_clauses(self.program.find_struct(struct_name)?, MapType::Tofrom);
        // Mapping the struct does not map the pointees of its pointer members.
        if maps_pointee_with_pointer(self.program.lang) {
            clauses.retain(|clause| {
                let member_type = self.program.resolve_path_type(ty, &clause.access_path.segments);
                !matches!(member_type, Some(Ty::Indirect { is_allocatable: false, .. }))
            });
        }
        Some(clauses)
    }

    /// Returns the list item of `clause`, extended to the structs or scalars that it maps.
    fn build_element_path(&self, clause: &Clause) -> AccessPath {
        match self.get_item_type(&clause.access_path) {
            Some(ty)
                if !self.program.get_mapped_type(ty).iter_nested_types().any(Ty::is_indirect) =>
            {
                extend_to_elements(&clause.access_path, ty)
            }
            _ => clause.access_path.clone(),
        }
    }

    /// Returns the type that the segments of `item` select from `root_type`, or `None` if invalid.
    fn get_item_type(&self, item: &AccessPath) -> Option<&Ty> {
        self.program.resolve_path_type(self.root_type, &item.segments)
    }
}
