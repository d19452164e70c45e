//! Generates matching `target enter data` and `target exit data` directives.

use itertools::Itertools;
use rand::Rng;
use rand::seq::SliceRandom;

use super::{Scope, StepGenerator};
use crate::generate::definition::production::EnterExitArguments;
use crate::ir::{Clause, MapType, Modifier, Step};

impl<'g> StepGenerator<'_, 'g> {
    /// Appends `target enter data` directives, a sequence of steps, and the `target exit data`
    /// directives that return the reference counts to their previous values.
    pub(super) fn generate_enter_exit(
        &mut self,
        arguments: &'g EnterExitArguments,
        scope: &Scope,
    ) -> Option<()> {
        let directive = self.generate_data_directive(&arguments.clauses, scope)?;
        let clause_groups = if self.sampler.sample_bool(&arguments.split_directives) {
            split_clauses(self.sampler.rng, &directive.clauses)
        } else {
            vec![directive.clauses.clone()]
        };
        let mut exit_map_type = self.sampler.sample_map_type(&arguments.exit_map_type)?;
        // `delete` differs from `release` only if the reference count is above 1.
        let min_enter_count = if exit_map_type == MapType::Delete { 2 } else { 1 };
        let enter_count =
            self.sampler.sample_bounded_count(&arguments.enter_count).max(min_enter_count);
        for group in (0..enter_count).flat_map(|_| &clause_groups) {
            let enter = self.build_standalone_directive(&directive, group.clone(), scope);
            self.append_step(Step::Enter(enter))?;
        }
        let inner_scope = scope.with_enclosing_clauses(&directive);
        self.generate_sequence(&arguments.body, &inner_scope)?;
        for remaining_exits in (0..enter_count).rev() {
            let is_postponed =
                remaining_exits == 0 && self.sampler.sample_bool(&arguments.postpone_exit);
            for group in clause_groups.iter().rev() {
                let exit_clauses = group.iter().map(|clause| Clause {
                    map_type: exit_map_type,
                    modifiers: clause.modifiers & Modifier::Always,
                    ..clause.clone()
                });
                let exit =
                    self.build_standalone_directive(&directive, exit_clauses.collect(), scope);
                if is_postponed {
                    self.postponed_exits.push(Step::Exit(exit));
                } else {
                    self.append_step(Step::Exit(exit))?;
                }
            }
            if exit_map_type == MapType::Delete {
                let scope_after_delete = Scope { nesting_depth: 0, ..inner_scope };
                return self.generate_step(&arguments.after_delete.0, &scope_after_delete);
            }
            if remaining_exits > 0 && self.sampler.rng.random() {
                self.generate_step(&arguments.body.step, &inner_scope);
            }
            exit_map_type = self.sampler.sample_map_type(&arguments.exit_map_type)?;
        }
        Some(())
    }
}

/// Splits `clauses` into groups, one for each directive, with each pointee in a group of its own.
/// Entering the groups in order attaches every pointer.
fn split_clauses(rng: &mut impl Rng, clauses: &[Clause]) -> Vec<Vec<Clause>> {
    let (mut pointees, parents): (Vec<_>, Vec<_>) =
        clauses.iter().cloned().partition(|clause| clause.access_path.count_derefs() > 0);
    pointees.shuffle(rng);
    let mut groups = pointees.into_iter().map(|clause| vec![clause]).collect_vec();
    if rng.random_ratio(1, 4) {
        // Pointees first: listing them again with their newly mapped parents attaches them.
        groups.push(clauses.to_vec());
    } else {
        groups.sort_by_key(|group| group[0].access_path.count_derefs());
        groups.insert(0, parents);
    }
    groups.retain(|group| !group.is_empty());
    groups
}
