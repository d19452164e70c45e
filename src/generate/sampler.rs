//! Weighted random sampling of a grammar's alternatives and arguments.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::capabilities::Capabilities;
use super::definition::argument::{Argument, Percent};
use super::definition::production::{
    FromProduction, MapProduction, Number, NumberProduction, ProgramArguments, ProgramProduction,
};
use super::definition::{Alternative, Binding, Grammar};
use crate::ir::{AccessPath, Lang, MapType};

/// The probability that an alternative is disabled for one program (swarm testing). A program
/// without some features exercises the others more, and one bug does not affect every program.
const SWARM_OMIT_PROBABILITY: f64 = 0.3;
/// The most nonterminals that one sampler expands, which guarantees termination.
const MAX_EXPANSIONS: u32 = 5000;
/// The most objects, fields, steps, operations or threads that one argument can request.
const MAX_COUNT: u32 = 64;

/// The random state of one attempt to generate a program. Its methods return `None` once
/// [`MAX_EXPANSIONS`] is reached.
pub struct Sampler<'g> {
    pub rng: &'g mut ChaCha8Rng,
    pub capabilities: Capabilities,
    /// The alternatives sampled so far, without those of rejected steps.
    pub used_alternatives: Vec<&'g Alternative>,
    grammar: &'g Grammar,
    lang: Lang,
    /// For each nonterminal, the alternatives enabled in this program; chosen on first use.
    enabled_alternatives: Vec<Option<Vec<&'g Alternative>>>,
    remaining_expansions: u32,
}

impl<'g> Sampler<'g> {
    /// Creates a sampler of `grammar` for `lang`, with a budget of [`MAX_EXPANSIONS`] expansions.
    pub fn new(grammar: &'g Grammar, lang: Lang, rng: &'g mut ChaCha8Rng) -> Sampler<'g> {
        Sampler {
            rng,
            capabilities: Capabilities::from_lang(lang),
            used_alternatives: Vec::new(),
            grammar,
            lang,
            enabled_alternatives: vec![None; grammar.nonterminals.len()],
            remaining_expansions: MAX_EXPANSIONS,
        }
    }

    /// Samples an alternative of the start symbol; `None` if it has none for the language.
    pub fn sample_start_production(&mut self) -> Option<&'g ProgramArguments> {
        let alternative = self.sample_alternative(self.grammar.start_index)?;
        let ProgramProduction::Program { arguments } = self.record_production(alternative);
        Some(arguments)
    }

    /// Expands `argument` to one production of its sort.
    pub fn sample_production<S: FromProduction>(
        &mut self,
        argument: &'g Argument<S>,
    ) -> Option<&'g S> {
        self.expand_binding(&argument.binding)
    }

    /// Expands `argument` to a map type; `None` if the expansion fails.
    pub fn sample_map_type(&mut self, argument: &'g Argument<MapProduction>) -> Option<MapType> {
        Some(match self.sample_production(argument)? {
            MapProduction::To => MapType::To,
            MapProduction::From => MapType::From,
            MapProduction::Tofrom => MapType::Tofrom,
            MapProduction::Alloc => MapType::Alloc,
            MapProduction::Release => MapType::Release,
            MapProduction::Delete => MapType::Delete,
        })
    }

    /// Samples an integer from the range or the nonterminal that `argument` is bound to.
    pub fn sample_number(&mut self, argument: &'g Number) -> i64 {
        self.evaluate_number(&argument.binding)
    }

    /// Samples `argument`, replacing a negative number with 0.
    pub fn sample_count(&mut self, argument: &'g Number) -> u32 {
        self.sample_number(argument).max(0) as u32
    }

    /// Samples `argument`, clamped to the range from 0 to [`MAX_COUNT`].
    pub fn sample_bounded_count(&mut self, argument: &'g Number) -> u32 {
        self.sample_count(argument).min(MAX_COUNT)
    }

    /// Samples a percentage, from 0 to 100, from the range that `argument` gives.
    pub fn sample_percentage(&mut self, argument: &'g Percent) -> u32 {
        self.evaluate_number(&argument.0) as u32
    }

    /// Returns true with a percentage probability that is sampled from the range `probability`.
    pub fn sample_bool(&mut self, probability: &'g Percent) -> bool {
        let percentage = self.sample_percentage(probability);
        self.rng.random_ratio(percentage, 100)
    }

    /// Shuffles `items` with probability 1/2. If any access path has more than one dereference,
    /// then sorts them by dereference count, because the model rejects other orders as ambiguous.
    pub fn shuffle_list_items<T>(&mut self, items: &mut [T], get_path: impl Fn(&T) -> &AccessPath) {
        if self.rng.random() {
            items.shuffle(self.rng);
        }
        if items.iter().any(|item| get_path(item).count_derefs() > 1) {
            items.sort_by_key(|item| get_path(item).count_derefs());
        }
    }

    /// Samples by weight one of the enabled alternatives of the nonterminal at `index`. Chooses the
    /// enabled subset at random on first use. Returns `None` if the expansion budget is exhausted
    /// or no alternative supports the language.
    fn sample_alternative(&mut self, index: usize) -> Option<&'g Alternative> {
        self.remaining_expansions = self.remaining_expansions.checked_sub(1)?;
        let (nonterminal, lang) = (&self.grammar.nonterminals[index], self.lang);
        let enabled = self.enabled_alternatives[index].get_or_insert_with(|| {
            let subset: Vec<_> = (nonterminal.iter_alternatives(lang))
                .filter(|alternative| {
                    alternative.is_always_enabled || !self.rng.random_bool(SWARM_OMIT_PROBABILITY)
                })
                .collect();
            if subset.is_empty() { nonterminal.iter_alternatives(lang).collect() } else { subset }
        });
        enabled.choose_weighted(self.rng, |alternative| alternative.weight).ok().copied()
    }

    /// Returns the production that `binding` names or expands to; `None` for a range.
    fn expand_binding<S: FromProduction>(&mut self, binding: &'g Binding) -> Option<&'g S> {
        let alternative = match binding {
            Binding::Nonterminal(index) => self.sample_alternative(*index)?,
            Binding::Constant(alternative) => alternative,
            Binding::Range(_) => return None,
        };
        Some(self.record_production(alternative))
    }

    /// Adds `alternative` to `used_alternatives`, and returns its production as the sort `S`.
    fn record_production<S: FromProduction>(&mut self, alternative: &'g Alternative) -> &'g S {
        self.used_alternatives.push(alternative);
        S::from_production(&alternative.production).expect("the parser checks every sort")
    }

    /// Expands `binding` down to a range, samples the range, and applies each enclosing
    /// `near-power-of-two` production. Uses 1 for the range if the expansion limit is reached.
    fn evaluate_number(&mut self, mut binding: &'g Binding) -> i64 {
        let mut power_count = 0;
        let number = loop {
            if let Binding::Range(range) = binding {
                break self.rng.random_range(range.clone());
            }
            binding = match self.expand_binding(binding) {
                Some(NumberProduction::Value { value }) => &value.binding,
                Some(NumberProduction::NearPowerOfTwo { exponent }) => {
                    power_count += 1;
                    &exponent.binding
                }
                None => break 1,
            };
        };
        (0..power_count).fold(number, |exponent, _| {
            (1 << exponent.clamp(2, 22)) + self.rng.random_range(-2..=2)
        })
    }
}
