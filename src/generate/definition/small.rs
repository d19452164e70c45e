//! Derives from any grammar the grammar of its small programs.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::argument::Parameter;
use super::parse::build_alternative;
use super::production::{NumberProduction, Production, StepProduction};
use super::validate::{iter_required_indices, list_reachable_indices};
use super::{Alternative, Binding, Grammar};
use crate::ir::Lang;

/// The largest value of each count in a small program, by the key of its parameter.
const MAX_COUNTS: [(&str, i64); 6] =
    [("objects", 2), ("steps", 1), ("operations", 2), ("times", 2), ("fields", 2), ("length", 6)];

/// The keys of the counts that multiply the size of a program.
const REPETITION_KEYS: [&str; 2] = ["objects", "times"];

impl Grammar {
    /// Returns the grammar of the small programs in `lang` and its number of choices, or `None` if
    /// every program has threads or tasks.
    ///
    /// Counts are clamped to [`MAX_COUNTS`], swarm testing is off, and each weight is replaced by
    /// its square root, so that rare choices are combined early.
    pub(in crate::generate) fn restrict_to_small(&self, lang: Lang) -> Option<(Grammar, usize)> {
        let is_productive = self.find_productive_nonterminals(lang);
        if !is_productive[self.start_index] {
            return None;
        }
        let mut small = self.clone();
        for (restricted, original) in small.nonterminals.iter_mut().zip(&self.nonterminals) {
            restricted.alternatives = (original.iter_alternatives(lang))
                .filter(|alternative| is_sequential(alternative, &is_productive))
                .flat_map(|alternative| {
                    split_on_repetition(self.restrict_alternative(alternative, lang))
                })
                .collect();
        }
        let mut choice_count = 0;
        for index in list_reachable_indices(&small.nonterminals, small.start_index, lang) {
            let alternatives = &mut small.nonterminals[index].alternatives;
            if alternatives.len() > 1 {
                for alternative in alternatives {
                    alternative.choice_index = Some(choice_count);
                    choice_count += 1;
                }
            }
        }
        Some((small, choice_count))
    }

    /// Returns, for each nonterminal, whether it has a finite expansion without threads or tasks.
    fn find_productive_nonterminals(&self, lang: Lang) -> Vec<bool> {
        let mut is_productive = vec![false; self.nonterminals.len()];
        while let Some(index) = (0..is_productive.len()).find(|&index| {
            !is_productive[index]
                && (self.nonterminals[index].iter_alternatives(lang))
                    .any(|alternative| is_sequential(alternative, &is_productive))
        }) {
            is_productive[index] = true;
        }
        is_productive
    }

    /// Returns an always-enabled copy of `alternative`, with its counts clamped to [`MAX_COUNTS`]
    /// and the weight `sqrt(16 * weight)`.
    fn restrict_alternative(&self, alternative: &Alternative, lang: Lang) -> Alternative {
        let clamp_count = |(parameter, binding): &(Parameter, Binding)| {
            let binding = match MAX_COUNTS.iter().find(|(key, _)| *key == parameter.key) {
                Some(&(_, max_count)) => {
                    let (low, high) = self.compute_bounds(binding, lang).into_inner();
                    Binding::Range(low.min(max_count)..=high.min(max_count))
                }
                None => binding.clone(),
            };
            (*parameter, binding)
        };
        let bindings = alternative.bindings.iter().map(clamp_count).collect();
        Alternative {
            weight: (16 * alternative.weight).isqrt(),
            is_always_enabled: true,
            ..build_alternative(alternative.spec, bindings)
        }
    }

    /// Returns the least and the greatest value of the number `binding`. A `near-power-of-two`
    /// counts as greater than any other number.
    fn compute_bounds(&self, binding: &Binding, lang: Lang) -> RangeInclusive<i64> {
        let mut is_visited = vec![false; self.nonterminals.len()];
        let (mut pending, mut values) = (vec![binding], Vec::new());
        while let Some(binding) = pending.pop() {
            match binding {
                Binding::Range(range) => values.extend([*range.start(), *range.end()]),
                Binding::Nonterminal(index) if !is_visited[*index] => {
                    is_visited[*index] = true;
                    for alternative in self.nonterminals[*index].iter_alternatives(lang) {
                        match &alternative.production {
                            Production::NumberProduction(number) => match &**number {
                                NumberProduction::Value { value } => pending.push(&value.binding),
                                NumberProduction::NearPowerOfTwo { .. } => values.push(i64::MAX),
                            },
                            _ => unreachable!("the parser checks every sort"),
                        }
                    }
                }
                Binding::Nonterminal(_) | Binding::Constant(_) => {}
            }
        }
        let (low, high) = values.into_iter().minmax().into_option().unwrap_or((1, 1));
        low..=high
    }
}

/// If `alternative` has a range for one of [`REPETITION_KEYS`], returns an alternative for each of
/// its bounds. The lower bound gets three quarters of the weight.
fn split_on_repetition(alternative: Alternative) -> Vec<Alternative> {
    for (position, (parameter, binding)) in alternative.bindings.iter().enumerate() {
        if let Binding::Range(range) = binding
            && REPETITION_KEYS.contains(&parameter.key)
            && range.start() < range.end()
        {
            let bind_count = |(count, quarters): (i64, u32)| {
                let mut bindings = alternative.bindings.clone();
                bindings[position].1 = Binding::Range(count..=count);
                Alternative {
                    weight: alternative.weight * quarters / 4,
                    is_always_enabled: true,
                    ..build_alternative(alternative.spec, bindings)
                }
            };
            return [(*range.start(), 3), (*range.end(), 1)].map(bind_count).into();
        }
    }
    vec![alternative]
}

/// Whether `alternative` creates no threads or tasks, and needs only productive nonterminals.
fn is_sequential(alternative: &Alternative, is_productive: &[bool]) -> bool {
    let is_concurrent = matches!(&alternative.production, Production::StepProduction(step) if matches!(
        **step,
        StepProduction::ThreadsWithSeparateObjects { .. }
            | StepProduction::ThreadsWithSharedObject { .. }
            | StepProduction::ThreadsWithPartitionedObject { .. }
            | StepProduction::Deferred { .. }
    ));
    !is_concurrent && iter_required_indices(alternative).all(|index| is_productive[index])
}
