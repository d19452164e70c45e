//! Edits of map and motion clauses.

use enumset::EnumSet;
use itertools::Itertools;

use super::EditCollector;
use super::kind::{EditKind, ReductionKind, TargetConstruct};
use super::rewrite::{
    compute_step_key, edit_all_clauses, edit_construct_clauses, edit_step, get_leaf_name,
};
use crate::ir::{
    AccessPath, BoundSyntax, Clause, MapType, Modifier, Program, Section, Segment, Step, Ty,
};

/// The most clauses that one clause is unrolled into.
const MAX_UNROLLED_CLAUSES: usize = 16;

/// Adds the edits of each distinct list item, of each clause, and of all clauses at once.
pub(super) fn add_clause_edits(collector: &mut EditCollector) {
    let steps = collector.list_indexed_steps();
    let directives = steps.iter().filter_map(|(_, step)| step.get_directive());
    let clauses = directives.flat_map(|directive| &directive.clauses);
    for item in clauses.map(|clause| &clause.access_path).unique() {
        add_list_item_edits(collector, item);
    }
    for (index, step) in steps {
        let Some(directive) = step.get_directive() else { continue };
        for (position, clause) in directive.clauses.iter().enumerate() {
            add_single_clause_edits(collector, index, step, position, clause);
        }
    }
    add_global_clause_substitutions(collector);
}

/// Adds the edits that remove or replace the list item `item`. Each applies to all constructs,
/// because `enter data` and `exit data` must list the same items.
fn add_list_item_edits<'a>(collector: &mut EditCollector<'a>, item: &'a AccessPath) {
    let program = collector.program;
    let leaf_name = get_leaf_name(item);
    collector.add_reduction(ReductionKind::RemoveListItem, leaf_name, move |edited| {
        replace_list_item(edited, item, &[]);
    });
    let mut add_replacement = |kind, subject, replacements: Vec<AccessPath>| {
        collector.add_substitution(kind, subject, move |edited| {
            replace_list_item(edited, item, &replacements);
        });
    };
    let subscript_count =
        item.segments.iter().rev().take_while(|segment| segment.as_section().is_some()).count();
    if subscript_count > 0 {
        let array = item.get_prefix(item.segments.len() - subscript_count);
        add_replacement(EditKind::SectionToArray, leaf_name, vec![array]);
    } else if let Some(Ty::Array { len, .. }) = program.get_type(item) {
        let section = item.append_segment(Segment::Section(Section::new(0, *len)));
        add_replacement(EditKind::ArrayToSection, leaf_name, vec![section]);
    }
    if let Some(last_member) =
        item.segments.iter().rposition(|segment| matches!(segment, Segment::Member(_)))
        && !item.segments[last_member..].contains(&Segment::Deref)
    {
        add_replacement(EditKind::MemberToStruct, leaf_name, vec![item.get_prefix(last_member)]);
    }
    if item.segments.contains(&Segment::Deref) {
        let base_and_pointee = vec![AccessPath::new(item.root), item.clone()];
        add_replacement(EditKind::MapBaseWithPointee, item.root, base_and_pointee);
    }
    if let Some(ty @ Ty::Struct(_)) = program.get_type(item)
        && item.iter_sections().next().is_none()
    {
        let members = program.get_members(ty).iter();
        let member_items =
            members.map(|member| item.append_segment(Segment::Member(member.name))).collect();
        add_replacement(EditKind::StructToMembers, leaf_name, member_items);
    }
}

/// Replaces, on every construct, each clause that lists `item` by one clause for each of
/// `replacements`, and removes duplicate clauses.
fn replace_list_item(program: &mut Program, item: &AccessPath, replacements: &[AccessPath]) {
    let replace_clause = |clause: &Clause| {
        if clause.access_path != *item {
            return vec![clause.clone()];
        }
        (replacements.iter())
            .map(|replacement| Clause { access_path: replacement.clone(), ..clause.clone() })
            .collect()
    };
    edit_construct_clauses(program, |clauses| {
        *clauses = clauses.iter().flat_map(replace_clause).unique().collect();
    });
}

/// Returns a function that applies `edit` to the clauses of the step at `index` of a program.
fn build_clause_transform(index: usize, edit: impl Fn(&mut Vec<Clause>)) -> impl Fn(&mut Program) {
    move |program| {
        edit_step(program, index, |step| {
            step.get_directive_mut().into_iter().for_each(|directive| edit(&mut directive.clauses));
        });
    }
}

/// Adds the edits that remove `clause`, remove its modifiers or change its map type. It is at
/// `position` among the clauses of `step`, the step at `index`.
fn add_single_clause_edits(
    collector: &mut EditCollector,
    index: usize,
    step: &Step,
    position: usize,
    clause: &Clause,
) {
    let leaf_name = get_leaf_name(&clause.access_path);
    let operand = (compute_step_key(step), clause.map_type, leaf_name);
    let remove = build_clause_transform(index, move |clauses| drop(clauses.remove(position)));
    collector.add_reduction(ReductionKind::RemoveClause, operand, remove);
    if !clause.modifiers.is_empty() {
        let clear_modifiers =
            build_clause_transform(index, move |clauses| clauses[position].modifiers.clear());
        collector.add_reduction(ReductionKind::RemoveClauseModifiers, operand, clear_modifiers);
    }
    let map_types: &[MapType] = match (step, clause.map_type) {
        (Step::Update(_), _) => &[],
        (Step::Enter(_), _) => &[MapType::To, MapType::Alloc],
        (Step::Exit(_), _) => &[MapType::Release, MapType::From],
        (_, MapType::Tofrom) => &[MapType::To, MapType::From],
        _ => &[MapType::Tofrom],
    };
    let (from, construct) = (clause.map_type, TargetConstruct::from_step(step));
    for &to in map_types.iter().filter(|&&to| to != from) {
        let set_map_type =
            build_clause_transform(index, move |clauses| clauses[position].map_type = to);
        let kind = EditKind::ChangeMapType { from, to, construct };
        collector.add_substitution(kind, leaf_name, set_map_type);
    }
}

/// Adds the edits that change the modifiers, order or section syntax of all clauses at once.
fn add_global_clause_substitutions(collector: &mut EditCollector) {
    for modifier in EnumSet::<Modifier>::all() {
        collector.add_substitution(EditKind::RemoveModifier { modifier }, None, move |program| {
            edit_all_clauses(program, |clauses| {
                clauses.iter_mut().for_each(|clause| clause.modifiers -= modifier);
            });
        });
    }
    collector.add_substitution(EditKind::ReverseClauses, None, |program| {
        edit_construct_clauses(program, |clauses| clauses.reverse());
    });
    collector.add_global_substitution(EditKind::MergeClauses, |step| {
        if !matches!(step, Step::Update(_))
            && let Some(directive) = step.get_directive_mut()
        {
            merge_clauses(&mut directive.clauses);
        }
    });
    collector.add_substitution(EditKind::MakeBoundsLiteral, None, |program| {
        program.edit_access_paths(|item| {
            make_bounds_literal(item, |syntax| syntax != BoundSyntax::Iterator)
        });
    });
    collector.add_substitution(EditKind::IteratorToSection, None, |program| {
        program.edit_access_paths(|item| {
            make_bounds_literal(item, |syntax| syntax == BoundSyntax::Iterator)
        });
    });
    collector.add_substitution(EditKind::UnrollIterator, None, |program| {
        let unroll_iterators = |clause: &Clause| {
            unroll_sections(clause, |_, section| section.bound_syntax == BoundSyntax::Iterator)
        };
        edit_all_clauses(program, |clauses| {
            *clauses = clauses.iter().flat_map(unroll_iterators).collect();
        });
    });
}

/// Gives literal bounds to each section of `access_path` whose syntax satisfies `filter`.
pub(super) fn make_bounds_literal(
    access_path: &mut AccessPath,
    filter: impl Fn(BoundSyntax) -> bool,
) {
    for segment in &mut access_path.segments {
        if let Segment::Section(section) = segment
            && filter(section.bound_syntax)
        {
            section.bound_syntax = BoundSyntax::Literal;
        }
    }
}

/// Merges the `clauses` that have the same list item into one with all their transfers and
/// modifiers.
pub(super) fn merge_clauses(clauses: &mut Vec<Clause>) {
    let mut merged: Vec<Clause> = Vec::new();
    for clause in clauses.drain(..) {
        match merged.iter_mut().find(|earlier| earlier.access_path == clause.access_path) {
            Some(earlier) => {
                earlier.map_type = union_map_types(earlier.map_type, clause.map_type);
                earlier.modifiers |= clause.modifiers;
            }
            None => merged.push(clause),
        }
    }
    *clauses = merged;
}

/// Returns the map type that makes the transfers of both `first` and `second`. If neither copies,
/// `delete` takes precedence over `release`, and `release` over `alloc`.
pub(super) fn union_map_types(first: MapType, second: MapType) -> MapType {
    let copies_in = first.copies_in() || second.copies_in();
    match MapType::from_transfers(copies_in, first.copies_out() || second.copies_out()) {
        MapType::Alloc => first.max(second),
        copying => copying,
    }
}

/// Splits `clause` into clauses whose list items are contiguous, unless that gives more than
/// [`MAX_UNROLLED_CLAUSES`].
pub(super) fn split_into_contiguous(clause: &Clause) -> Vec<Clause> {
    let last_position = clause.access_path.segments.len().saturating_sub(1);
    unroll_sections(clause, |position, section| position < last_position || section.stride > 1)
}

/// Returns one copy of `clause` for each element of the sections that `filter` selects, given their
/// position in the access path. Returns `clause` alone if that would give more than
/// [`MAX_UNROLLED_CLAUSES`].
pub(super) fn unroll_sections(
    clause: &Clause,
    filter: impl Fn(usize, &Section) -> bool,
) -> Vec<Clause> {
    let mut unrolled = vec![clause.clone()];
    for (position, segment) in clause.access_path.segments.iter().enumerate() {
        let Segment::Section(section) = segment else { continue };
        if !filter(position, section) {
            continue;
        }
        if unrolled.len().saturating_mul(section.len as usize) > MAX_UNROLLED_CLAUSES {
            return vec![clause.clone()];
        }
        let indices = (0..section.len).map(|element| section.start + element * section.stride);
        unrolled = (unrolled.into_iter().cartesian_product(indices))
            .map(|(mut element_clause, index)| {
                element_clause.access_path.segments[position] = Segment::Index(index);
                element_clause
            })
            .collect();
    }
    unrolled
}
