//! The processing of map and motion clauses that all device constructs share: validation,
//! expansion, and the recording of rules, coverage and mapping effects.

use itertools::Itertools;

use super::Interpreter;
use super::map_expansion::{MapExpansion, MapSource, MappedRange, group_by_allocation};
use super::race_detector::MappingEffect;
use crate::ir::{BoundSyntax, Clause, Feature, MapType, Modifier, Storage};
use crate::model::construct::Construct;
use crate::model::coverage::CoverageEvent;
use crate::model::memory::layout::{Allocation, LeafKind};
use crate::model::rejection::{ModelResult, Origin, WithLocation, reject_at, require};
use crate::model::rule::{Ambiguity, Rule};
use crate::model::validate::list_items::{ClauseList, selects_mapper_array_element};

impl<'a> Interpreter<'a> {
    /// Checks the map `clauses` of `construct` and expands them into ranges.
    pub(super) fn expand_map_clauses(
        &mut self,
        clauses: &[Clause],
        construct: Construct,
    ) -> ModelResult<MapExpansion<'a>> {
        let program = self.layout.program;
        if let Some(index) =
            clauses.iter().position(|clause| !construct.allows_map_type(clause.map_type))
        {
            return reject_at(Origin::Clause(index), Rule::MapTypesAllowed);
        }
        let must_be_present =
            ClauseList { program, clauses, mapper_variable_type: None }.check_map_clauses()?;
        for (index, clause) in clauses.iter().enumerate() {
            require(!selects_mapper_array_element(program, clause), Ambiguity::MapperArrayCount)
                .with_origin(Origin::Clause(index))?;
            // Through a C pointer the whole object is a section, which is not a containing structure.
            let object = self.layout.find_object(clause.access_path.root)?;
            let is_subobject = |other: &Clause| {
                other.access_path.root == clause.access_path.root
                    && !other.access_path.segments.is_empty()
                    && other.access_path.count_derefs() == 0
            };
            if clause.access_path.segments.is_empty()
                && self.is_behind_pointer_variable(object)
                && let Some(other_index) = clauses.iter().position(is_subobject)
            {
                return reject_at(
                    Origin::ClausePair(index, other_index),
                    Rule::NoOverlapInConstruct,
                );
            }
            self.record_clause_rules(clause, Rule::MapIterator);
            if clause.access_path.iter_sections().next().is_some() {
                self.applied_rules |= Rule::MapContiguous;
            }
        }
        if construct.is_unstructured() {
            self.applied_rules |= Rule::MapTypesAllowed;
        }
        if !clauses.iter().map(|clause| clause.access_path.root).all_unique() {
            self.applied_rules |= Rule::NoOverlapInConstruct;
        }
        if !clauses.iter().map(|clause| &clause.access_path).all_unique() {
            self.applied_rules |= Rule::ClauseOrderIrrelevant;
            if clauses.iter().any(|clause| program.compute_clause_mapper_depth(clause) > 0) {
                self.applied_rules |= Rule::SameItemSameMapper;
            }
            self.features |= Feature::RepeatedItem;
        }
        let expansion = MapExpansion::from_clauses(self.layout, clauses)?;
        for range in &expansion.ranges {
            let source = range.attributes.source;
            if matches!(source, MapSource::Clause(index) if must_be_present.contains(&index)) {
                require(
                    self.is_present(range.field, range.elements.clone()),
                    Rule::OneSectionPerArray,
                )
                .with_origin(source)?;
                self.applied_rules |= Rule::OneSectionPerArray;
            }
        }
        Ok(expansion)
    }

    /// Records the rules that govern the mapper, modifiers, sections and variable of `clause`.
    /// `iterator_rule` is the rule for iterators on the current construct.
    pub(super) fn record_clause_rules(&mut self, clause: &Clause, iterator_rule: Rule) {
        if clause.mapper.is_some() {
            self.applied_rules |= Rule::MappableItem;
        }
        for modifier in clause.modifiers {
            self.applied_rules |= match modifier {
                Modifier::Always => Rule::AlwaysModifier,
                Modifier::Close => Rule::CloseModifier,
                Modifier::Present => Rule::PresentModifier,
            };
        }
        for section in clause.access_path.iter_sections() {
            self.applied_rules |= Rule::SectionSyntax;
            if section.bound_syntax == BoundSyntax::Iterator {
                self.applied_rules |= iterator_rule;
            }
        }
        match self.layout.program.find_object(clause.access_path.root).map(|object| object.storage)
        {
            Some(Storage::DeclareTargetEnter) => self.applied_rules |= Rule::EnterInfiniteCount,
            Some(Storage::DeclareTargetLink) => self.applied_rules |= Rule::LinkOrdinaryCount,
            _ => {}
        }
    }

    /// Records the rules and features of `expansion`, and the host's reads of the pointers and
    /// length members that evaluate its list items. Returns its ranges, sorted by allocation.
    pub(super) fn finish_expansion(&mut self, expansion: MapExpansion) -> Vec<MappedRange> {
        self.applied_rules |= expansion.rules;
        self.features |= expansion.features;
        let mut ranges = expansion.ranges;
        ranges.sort_by_key(|range| range.allocation);
        let layout = self.layout;
        for group in group_by_allocation(&ranges) {
            let first_range = &group[0];
            for (pointer, elements) in
                layout.iter_base_pointers(first_range.field, first_range.elements.clone())
            {
                self.race_detector.record_host_read(pointer, elements);
            }
        }
        for object in ranges.iter().map(|range| layout.get_owner(range.field)).dedup() {
            for field in layout.get_root_node(object).iter_fields() {
                if layout.fields[field].kind == LeafKind::Length {
                    self.race_detector
                        .record_host_read(field, 0..layout.fields[field].element_count);
                }
            }
        }
        ranges
    }

    /// Records [`Rule::IfFalse`] for a construct whose `if` clause is false. Maps and copies
    /// nothing, and fails if any of `ranges` has the `present` modifier.
    pub(super) fn run_host_fallback(&mut self, ranges: &[MappedRange]) -> ModelResult {
        self.applied_rules |= Rule::IfFalse;
        reject_present_modifier(ranges)
    }

    /// Reports to the race detector how `construct` affected the mapping of each object in `ranges`.
    /// `changed_allocations` are those whose blocks it created or removed.
    pub(super) fn record_mapping_effects(
        &mut self,
        ranges: &[MappedRange],
        construct: Construct,
        changed_allocations: &[Allocation],
    ) {
        let layout = self.layout;
        let get_owner = |allocation: Allocation| layout.sites[allocation.site].object;
        for group in
            ranges.chunk_by(|left, right| get_owner(left.allocation) == get_owner(right.allocation))
        {
            let object = get_owner(group[0].allocation);
            let is_pointer = layout.get_object(object).storage == Storage::Pointer;
            let effect = if construct.is_unstructured() || is_pointer {
                MappingEffect::Exclusive
            } else if changed_allocations.iter().all(|&allocation| get_owner(allocation) != object)
            {
                MappingEffect::UsesExisting
            } else if !layout.has_only_scalars(layout.root_nodes[object]) {
                MappingEffect::Exclusive
            } else {
                MappingEffect::Scoped {
                    ranges: group
                        .iter()
                        .map(|range| (range.field, range.elements.clone()))
                        .collect(),
                    is_read_only: group.iter().all(|range| {
                        range.attributes.map_type == MapType::To
                            && !range.has_modifier(Modifier::Always)
                    }),
                    is_kernel: construct == Construct::Kernel,
                }
            };
            self.race_detector.record_mapping_effect(object, effect);
        }
    }

    /// Adds a coverage event for each of `ranges`, whose block had `ref_count` before `construct`.
    /// Does nothing unless an analysis is collected.
    pub(super) fn record_coverage(
        &mut self,
        ranges: &[MappedRange],
        construct: Construct,
        ref_count: u32,
    ) {
        let Some(builder) = &mut self.analysis_builder else { return };
        for range in ranges {
            let indirection = self.layout.fields[range.field].indirection;
            let map_type = range.attributes.map_type;
            builder.coverage.add_event(CoverageEvent {
                indirection,
                construct,
                map_type,
                ref_count,
            });
        }
    }
}

/// Fails if any of `absent_ranges`, which have no device copy, has the `present` modifier.
pub fn reject_present_modifier(absent_ranges: &[MappedRange]) -> ModelResult {
    match absent_ranges.iter().find(|range| range.has_modifier(Modifier::Present)) {
        Some(range) => reject_at(range.attributes.source, Rule::PresentModifier),
        None => Ok(()),
    }
}
