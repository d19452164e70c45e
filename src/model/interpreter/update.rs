//! The `target update` construct.

use itertools::Itertools;

use super::Interpreter;
use super::clauses::reject_present_modifier;
use super::map_expansion::{MapExpansion, MappedRange, RangeKind, group_by_allocation};
use super::transfer::Direction;
use crate::ir::{BoundSyntax, Clause, Directive, Feature, Modifier, Segment};
use crate::model::construct::Construct;
use crate::model::memory::interval_map::{merge_ranges, ranges_overlap};
use crate::model::memory::layout::Allocation;
use crate::model::rejection::{ModelResult, Origin, WithLocation, reject_at, require};
use crate::model::rule::{Ambiguity, Rule};
use crate::model::trace::Phase;
use crate::model::validate::list_items::ClauseList;

impl Interpreter<'_> {
    /// Executes `directive` as `target update`: copies its present items and skips absent ones.
    /// Copies nothing if its `if` clause is false.
    pub(super) fn run_update(&mut self, directive: &Directive) -> ModelResult {
        let (program, clauses) = (self.layout.program, &directive.clauses[..]);
        ClauseList { program, clauses, mapper_variable_type: None }.check_motion_clauses()?;
        for (index, clause) in clauses.iter().enumerate() {
            self.check_motion_clause(clause).with_origin(Origin::Clause(index))?;
        }
        let expansion = MapExpansion::from_clauses(self.layout, clauses)?;
        let mut ranges = self.finish_expansion(expansion);
        ranges.retain(|range| matches!(range.kind, RangeKind::Data | RangeKind::MaybeCopied));
        if directive.condition == Some(false) {
            return self.run_host_fallback(&ranges);
        }
        if self.layout.language.has_descriptors {
            self.check_pointer_targets_listed(&ranges)?;
        }
        self.trace_operation(Construct::Update, Phase::Update, &ranges);
        self.applied_rules |= Rule::UpdateAlgorithm;
        if clauses.len() > 1 {
            self.applied_rules |= Rule::UpdateUniqueItems;
        }
        if ranges.iter().any(MappedRange::is_from_user_mapper) {
            self.features |= Feature::MapperUpdate;
        }
        group_by_allocation(&ranges).try_for_each(|group| self.update_block(group))?;
        self.record_mapping_effects(&ranges, Construct::Update, &[]);
        Ok(())
    }

    /// Checks the direction and modifiers of `clause`, and records its rules and whether it is strided.
    fn check_motion_clause(&mut self, clause: &Clause) -> ModelResult {
        require(Construct::Update.allows_map_type(clause.map_type), Rule::MapTypesAllowed)?;
        require(clause.modifiers.is_subset(Modifier::Present.into()), Rule::MapTypesAllowed)?;
        self.record_clause_rules(clause, Rule::UpdateStrides);
        // An iterator yields separate items of equal shape, so only the first is tested.
        let mut first_item = clause.access_path.clone();
        for segment in &mut first_item.segments {
            if let Segment::Section(section) = *segment
                && section.bound_syntax == BoundSyntax::Iterator
            {
                *segment = Segment::Index(section.start);
            }
        }
        let (_, ranges) = self.layout.resolve_path(&first_item)?;
        if merge_ranges(ranges).len() > 1 {
            self.applied_rules |= Rule::UpdateStrides;
            self.features |= Feature::StridedUpdate;
        }
        Ok(())
    }

    /// Copies `group`, the ranges of an update that lie in one allocation, if its block is mapped.
    /// Fails if two clauses overlap, a range is partly present, or an absent one has the `present`
    /// modifier.
    fn update_block(&mut self, group: &[MappedRange]) -> ModelResult {
        let block = self.get_block(group[0].allocation);
        self.record_coverage(group, Construct::Update, block.ref_count);
        if !block.is_mapped() {
            return reject_present_modifier(group);
        }
        // The clauses of an update are unordered, so no two may copy the same element.
        let is_conflict = |[left, right]: &[&MappedRange; 2]| {
            left.attributes.source != right.attributes.source
                && left.field == right.field
                && ranges_overlap(&left.elements, &right.elements)
        };
        if !group.iter().map(|range| range.attributes.source).all_equal()
            && let Some([_, later]) = group.iter().array_combinations().find(is_conflict)
        {
            return reject_at(later.attributes.source, Rule::UpdateUniqueItems);
        }
        for range in group {
            require(self.is_present(range.field, range.elements.clone()), Ambiguity::PartialUpdate)
                .with_origin(range.attributes.source)?;
        }
        let to_device = group.iter().filter(|range| range.attributes.map_type.copies_in());
        self.transfer_ranges(to_device, Direction::ToDevice, true)?;
        let to_host = group.iter().filter(|range| range.attributes.map_type.copies_out());
        self.transfer_ranges(to_host, Direction::ToHost, true)
    }

    /// Checks that the target of each Fortran pointer component in `ranges` is absent, or listed by
    /// a mapper of the same clause. Otherwise the update may or may not copy that target.
    fn check_pointer_targets_listed(&self, ranges: &[MappedRange]) -> ModelResult {
        for (site_index, site) in self.layout.sites.iter_enumerated() {
            let pointers = ranges.iter().filter(|range| {
                site.base_pointer == Some(range.field)
                    && self.layout.fields[range.field].is_pointer()
            });
            for pointer in pointers {
                let source = pointer.attributes.source;
                let is_target_listed = (ranges.iter()).any(|range| {
                    range.allocation.site == site_index && range.attributes.source == source
                });
                let is_target_mapped = (pointer.elements.clone()).any(|instance| {
                    self.get_block(Allocation { site: site_index, instance }).is_mapped()
                });
                if is_target_mapped && !(is_target_listed && pointer.is_from_user_mapper()) {
                    return reject_at(source, Ambiguity::FPointerChain);
                }
            }
        }
        Ok(())
    }
}
