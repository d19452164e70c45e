//! Small programs, and the sweep: a covering array of them, built greedily one program at a time.
//!
//! The factors are the grammar's choices and the model's features. Each program is the candidate
//! with the most uncovered tuples for its size: pairs of factors, triples of features, and the
//! model's coverage triples.

use std::collections::HashSet;

use enumset::enum_set;
use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::{Constraints, Derivation, Grammar, UnsatisfiableConstraints, derive_program};
use crate::ir::{Feature, Features, Lang, Program, iter_steps};
use crate::model::{Analysis, CoverageTriple, TestCase};

/// The features that no small program has.
const LARGE_FEATURES: Features = enum_set!(
    Feature::LargeArray
        | Feature::ParallelRegion
        | Feature::HostThreads
        | Feature::HostTask
        | Feature::Nowait
        | Feature::Depend
        | Feature::DeferredData
        | Feature::Taskgroup
);
/// The most device constructs in a small program.
const MAX_CONSTRUCTS: usize = 8;
/// The most programs that are derived to find one within [`MAX_CONSTRUCTS`].
const MAX_SIZE_ATTEMPTS: u32 = 8;
/// A program of a sweep below each ordinal is the best of that many. Choosing pays most early on.
const CANDIDATE_COUNTS: [(usize, usize); 2] = [(64, 4), (usize::MAX, 2)];
/// The most sets of candidates for one program. The last result is kept even if it is a duplicate.
const MAX_DUPLICATE_ATTEMPTS: u32 = 4;
/// The most sets of candidates for one program while none satisfies the constraints.
const MAX_GENERATION_ATTEMPTS: u32 = 64;
/// A sweep has one program for this many pairs of choices.
const PAIRS_PER_PROGRAM: usize = 8;
const MIN_SWEEP_LENGTH: usize = 16;
const MAX_SWEEP_LENGTH: usize = 4096;
/// Bounds the memory for a grammar with over a thousand choices, whose pairs then share entries.
const MAX_PAIR_TABLE_SIZE: usize = 1 << 20;

/// The small programs of one grammar in one language: one or two objects, one top-level step, one
/// or two operations in each kernel, short arrays, and no threads or tasks.
#[derive(Clone, Debug)]
pub struct SmallGrammar {
    grammar: Grammar,
    choice_count: usize,
}

impl SmallGrammar {
    /// Returns `None` if every program of `grammar` in `lang` has threads or tasks.
    pub fn new(grammar: &Grammar, lang: Lang) -> Option<SmallGrammar> {
        let (grammar, choice_count) = grammar.restrict_to_small(lang)?;
        Some(SmallGrammar { grammar, choice_count })
    }

    /// Returns the number of programs in the sweep: proportional to the pairs of choices, and
    /// clamped between [`MIN_SWEEP_LENGTH`] and [`MAX_SWEEP_LENGTH`].
    pub fn compute_sweep_length(&self) -> u16 {
        let pair_count = self.choice_count * self.choice_count.saturating_sub(1) / 2;
        (pair_count / PAIRS_PER_PROGRAM).clamp(MIN_SWEEP_LENGTH, MAX_SWEEP_LENGTH) as u16
    }

    /// Like [`super::generate_program`], for a small program.
    pub fn generate_program(
        &self,
        constraints: &Constraints,
        rng: &mut ChaCha8Rng,
    ) -> Result<(Program, Analysis), UnsatisfiableConstraints> {
        let derivation = self.derive_program(constraints, rng).ok_or(UnsatisfiableConstraints)?;
        Ok((derivation.program, derivation.analysis))
    }

    /// Derives a program with at most [`MAX_CONSTRUCTS`] device constructs and no
    /// [`LARGE_FEATURES`] that satisfies `constraints`. Returns `None` if no attempt gives one.
    fn derive_program(
        &self,
        constraints: &Constraints,
        rng: &mut ChaCha8Rng,
    ) -> Option<Derivation> {
        if !constraints.required_features.is_disjoint(LARGE_FEATURES) {
            return None;
        }
        (0..MAX_SIZE_ATTEMPTS)
            .map_while(|_| derive_program(&self.grammar, constraints, rng).ok())
            .find(|derivation| {
                let steps = iter_steps(&derivation.program.steps);
                steps.filter(|step| step.get_directive().is_some()).count() <= MAX_CONSTRUCTS
                    && derivation.analysis.features.is_disjoint(LARGE_FEATURES)
            })
    }
}

/// Samples one of the first 8 entries of `by_depth`, each with half the weight of the previous.
/// Returns `None` if it is empty.
pub fn sample_shallow<'a, T>(by_depth: &'a [T], rng: &mut ChaCha8Rng) -> Option<&'a T> {
    let weighted = by_depth.iter().zip((0..u8::BITS).rev()).collect_vec();
    weighted.choose_weighted(rng, |(_, exponent)| 1u32 << exponent).ok().map(|(item, _)| *item)
}

/// The tuples that the programs so far have covered.
struct CoveredTuples {
    choice_count: usize,
    /// Indexed by [`list_pair_indices`].
    pairs: Vec<bool>,
    /// For each pair of features, the features that occurred with both.
    feature_triples: Vec<Features>,
    model_triples: HashSet<CoverageTriple>,
}

const FEATURE_COUNT: usize = Features::variant_count() as usize;

/// The table indices of the tuples of one program.
struct ProgramTuples {
    pairs: Vec<usize>,
    feature_pairs: Vec<usize>,
}

/// Lists the index of each pair of `values` in a square table with `width` columns, modulo
/// [`MAX_PAIR_TABLE_SIZE`].
fn list_pair_indices(values: &[usize], width: usize) -> Vec<usize> {
    let mut indices = Vec::with_capacity(values.len() * values.len() / 2);
    for (position, first) in values.iter().enumerate() {
        for second in &values[position + 1..] {
            indices.push((first * width + second) % MAX_PAIR_TABLE_SIZE);
        }
    }
    indices
}

impl CoveredTuples {
    /// Creates empty coverage tables for a grammar with `choice_count` choices.
    fn new(choice_count: usize) -> CoveredTuples {
        CoveredTuples {
            choice_count,
            pairs: vec![false; (choice_count + FEATURE_COUNT).pow(2).min(MAX_PAIR_TABLE_SIZE)],
            feature_triples: vec![Features::empty(); FEATURE_COUNT.pow(2)],
            model_triples: HashSet::new(),
        }
    }

    /// Returns the table indices of `derivation`'s feature-or-choice pairs and feature pairs.
    fn list_tuples(&self, derivation: &Derivation) -> ProgramTuples {
        let features = derivation.analysis.features.iter().map(|feature| feature as usize);
        let features = features.collect_vec();
        let choices = derivation.choice_indices.iter().map(|index| FEATURE_COUNT + index);
        let factors = features.iter().copied().chain(choices.sorted().dedup()).collect_vec();
        ProgramTuples {
            pairs: list_pair_indices(&factors, self.choice_count + FEATURE_COUNT),
            feature_pairs: list_pair_indices(&features, FEATURE_COUNT),
        }
    }

    /// Counts the pairs, feature triples and model triples of `derivation` not yet covered.
    fn count_uncovered(&self, derivation: &Derivation) -> usize {
        let Analysis { features, coverage, .. } = &derivation.analysis;
        let ProgramTuples { pairs, feature_pairs } = self.list_tuples(derivation);
        let pair_count = pairs.iter().filter(|&&index| !self.pairs[index]).count();
        // Each triple of features is counted once for each of its three pairs.
        let feature_triples =
            feature_pairs.iter().map(|&index| (*features - self.feature_triples[index]).len());
        let model_triples = coverage.iter().filter(|triple| !self.model_triples.contains(triple));
        pair_count + feature_triples.sum::<usize>() / 3 + model_triples.count()
    }

    /// Marks the pairs, feature triples and model triples of `derivation` as covered.
    fn add_program(&mut self, derivation: &Derivation) {
        let ProgramTuples { pairs, feature_pairs } = self.list_tuples(derivation);
        pairs.into_iter().for_each(|index| self.pairs[index] = true);
        for index in feature_pairs {
            self.feature_triples[index] |= derivation.analysis.features;
        }
        self.model_triples.extend(&derivation.analysis.coverage);
    }
}

/// Generates the sweep of one grammar in one language. The order depends only on the arguments of
/// [`Sweep::new`].
pub struct Sweep {
    grammar: SmallGrammar,
    constraints: Vec<Vec<Constraints>>,
    covered: CoveredTuples,
    ids: HashSet<String>,
    program_count: usize,
    rng: ChaCha8Rng,
}

impl Sweep {
    /// `constraints` has one list for each compiler, ordered by depth. The programs rotate through
    /// the compilers.
    pub fn new(grammar: SmallGrammar, constraints: Vec<Vec<Constraints>>) -> Sweep {
        Sweep {
            covered: CoveredTuples::new(grammar.choice_count),
            grammar,
            constraints,
            ids: HashSet::new(),
            program_count: 0,
            rng: ChaCha8Rng::seed_from_u64(0),
        }
    }

    /// Returns the number of programs generated so far.
    pub fn program_count(&self) -> usize {
        self.program_count
    }

    /// Generates the next program. It repeats an earlier one only if no other is found.
    pub fn generate_next(&mut self) -> Result<TestCase, UnsatisfiableConstraints> {
        let mut generated = None;
        for attempt in 1..=MAX_GENERATION_ATTEMPTS {
            if let Some(derivation) = self.select_best_candidate() {
                self.covered.add_program(&derivation);
                let case = TestCase::from((derivation.program, derivation.analysis));
                let is_new = self.ids.insert(case.id().to_owned());
                generated = Some(case);
                if is_new || attempt >= MAX_DUPLICATE_ATTEMPTS {
                    break;
                }
            }
        }
        self.program_count += 1;
        generated.ok_or(UnsatisfiableConstraints)
    }

    /// Derives candidates for the next compiler at a sampled depth, and returns the one with the
    /// most uncovered tuples relative to its squared size; `None` if none can be derived.
    fn select_best_candidate(&mut self) -> Option<Derivation> {
        let by_depth = &self.constraints[self.program_count.checked_rem(self.constraints.len())?];
        let constraints = sample_shallow(by_depth, &mut self.rng)?;
        let (_, candidate_count) =
            CANDIDATE_COUNTS.into_iter().find(|(end, _)| self.program_count < *end)?;
        (0..candidate_count)
            .map_while(|_| self.grammar.derive_program(constraints, &mut self.rng))
            .max_by_key(|derivation| {
                // The number of tuples grows with the square of the size.
                let size = (derivation.program.count_parts() as u64).pow(2);
                ((1 + self.covered.count_uncovered(derivation) as u64) << 24) / size
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::analyse;

    fn load_small_grammar(family: &str, lang: Lang) -> Option<SmallGrammar> {
        SmallGrammar::new(&Grammar::load_builtin(family).unwrap(), lang)
    }

    fn generate_cases(grammar: &SmallGrammar, lang: Lang, count: usize) -> Vec<TestCase> {
        let constraints = (1..=2).map(|depth| Constraints::new(lang, depth)).collect();
        let mut sweep = Sweep::new(grammar.clone(), vec![constraints]);
        (0..count).map(|_| sweep.generate_next().unwrap()).collect()
    }

    #[test]
    fn sweep_programs_are_legal_small_and_distinct() {
        for (family, lang) in [("mixed", Lang::C), ("section-map", Lang::Fortran)] {
            let cases = generate_cases(&load_small_grammar(family, lang).unwrap(), lang, 60);
            assert!(cases.iter().map(TestCase::id).all_unique());
            for TestCase { program, analysis, .. } in &cases {
                assert!(analyse(program).is_ok() && !program.is_threaded());
                assert!(program.objects.len() <= 2);
                assert!(!analysis.features.contains(Feature::LargeArray));
            }
        }
    }

    #[test]
    fn sweep_covers_more_feature_triples_than_random_small_programs() {
        let grammar = load_small_grammar("mixed", Lang::C).unwrap();
        let count_triples = |programs: Vec<Features>| {
            let triples = programs.iter().flat_map(|set| set.iter().array_combinations::<3>());
            triples.unique().count()
        };
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let random = (0..60).map(|index| {
            let constraints = Constraints::new(Lang::C, 1 + u32::from(index % 3 == 0));
            grammar.generate_program(&constraints, &mut rng).unwrap().1.features
        });
        let swept = generate_cases(&grammar, Lang::C, 60);
        let swept = swept.iter().map(|case| case.analysis.features);
        assert!(count_triples(swept.collect()) > count_triples(random.collect()));
    }

    #[test]
    fn grammar_with_only_concurrent_steps_has_no_small_programs() {
        assert!(load_small_grammar("multithread", Lang::C).is_none());
    }

    #[test]
    fn sweep_of_a_user_grammar_has_only_its_choices_and_is_shorter() {
        let text = "format = 1\nname = 'own'\nextends = 'section-map'\n\
            [rules.program]\nsort = 'program'\n\
            choices = [{ make = 'program', objects = 1, steps = 9 }]\n\
            [rules.step]\nsort = 'step'\nchoices = [{ make = 'kernel', item = 'whole' }]\n";
        let grammar = Grammar::from_toml("own.toml", text).unwrap();
        let grammar = SmallGrammar::new(&grammar, Lang::C).unwrap();
        let inherited = load_small_grammar("section-map", Lang::C).unwrap();
        assert!(grammar.compute_sweep_length() < inherited.compute_sweep_length());
        for case in generate_cases(&grammar, Lang::C, 20) {
            assert_eq!(case.analysis.kernel_launch_count, 1);
            assert!(!case.analysis.features.contains(Feature::DataRegion));
        }
    }
}
