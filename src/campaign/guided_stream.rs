//! The full-size programs of a campaign, in order, guided by the model's coverage.
//!
//! Guidance learns in fixed epochs from the first programs only. It needs no compiler, so every
//! shard recomputes it, at a cost that does not grow with the campaign.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Context, Result};
use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::manifest::{GenerationTarget, Manifest};
use super::schedule::{IndexedCase, ProgramKind};
use crate::generate;
use crate::generate::{Constraints, Grammar};
use crate::ir::{Feature, Program};
use crate::model::TestCase;
use crate::model::{Analysis, CoverageTriple, analyse, interpret_program};
use crate::sys::cancel::CancellationToken;

/// Programs per epoch. What one epoch covered guides the next.
const EPOCH_SIZE: u64 = 8;
/// Guidance learns from the programs before this index.
const LEARNING_PROGRAMS: u64 = 2048;
/// A guided program below each index is the best of that many. Choosing pays most early on.
const CANDIDATE_COUNTS: [(u64, usize); 3] = [(256, 10), (LEARNING_PROGRAMS, 4), (u64::MAX, 2)];
/// How many programs are generated side by side once guidance has stopped learning.
const POST_LEARNING_EPOCH_SIZE: u64 = 64;
/// The share of programs that ignore guidance, so that common shapes are not starved.
const UNGUIDED_PROBABILITY: f64 = 0.125;
/// The share of candidates that are mutants, where there are parents.
const MUTATION_PROBABILITY: f64 = 0.25;
/// The first programs ignore known findings, so that even a short campaign confirms them.
pub(super) const INITIAL_UNFILTERED_COUNT: u64 = 16;
/// The share of later programs that ignore known findings.
pub(super) const UNFILTERED_PROBABILITY: f64 = 0.025;
/// The maximum number of attempts to generate a program that is not a duplicate.
pub(super) const MAX_GENERATION_ATTEMPTS: u32 = 64;
pub(super) const NO_PROGRAM_MESSAGE: &str = "the grammars yield no program that fits the options";

/// Yields the selected full-size programs of a manifest. Its indices count only those.
pub(super) struct GuidedStream<'a> {
    manifest: &'a Manifest,
    grammars: Vec<Grammar>,
    /// The targets of each family that has any.
    targets: Vec<Vec<&'a GenerationTarget>>,
    is_selected: Box<dyn Fn(u64) -> bool + Send + Sync + 'a>,
    next_index: u64,
    end: u64,
    ready: VecDeque<IndexedCase>,
    hits: HashMap<CoverageTriple, u32>,
    /// Triples say nothing of sizes, storage or threads. Pairs of features do.
    pair_hits: HashMap<[Feature; 2], u32>,
    ids: HashSet<String>,
    parents: Vec<Program>,
    cancellation: CancellationToken,
}

impl<'a> GuidedStream<'a> {
    /// Creates a stream of the programs whose index is below `end` and satisfies `is_selected`.
    pub fn new(
        manifest: &'a Manifest,
        end: u64,
        is_selected: impl Fn(u64) -> bool + Send + Sync + 'a,
        cancellation: CancellationToken,
    ) -> Result<GuidedStream<'a>> {
        let families = &manifest.settings.families;
        let list_family_targets =
            |family| manifest.targets.iter().filter(|target| target.family == family).collect_vec();
        Ok(GuidedStream {
            manifest,
            grammars: families.iter().map(|family| family.parse_grammar()).try_collect()?,
            targets: (0..families.len())
                .map(list_family_targets)
                .filter(|targets| !targets.is_empty())
                .collect(),
            is_selected: Box::new(is_selected),
            next_index: 0,
            end,
            ready: VecDeque::new(),
            hits: HashMap::new(),
            pair_hits: HashMap::new(),
            ids: HashSet::new(),
            cancellation,
            parents: manifest
                .parents
                .iter()
                .filter(|parent| {
                    interpret_program(parent, !manifest.refuses_section_writes).is_ok()
                })
                .cloned()
                .collect(),
        })
    }

    /// Generates the next group of programs in parallel and queues the selected ones in `ready`.
    /// Below `LEARNING_PROGRAMS`, it also retries duplicates once and records coverage.
    fn generate_epoch(&mut self) -> Result<()> {
        let learning = self.next_index < LEARNING_PROGRAMS;
        let indices = (self.next_index..self.end)
            .filter(|&index| learning || (self.is_selected)(index))
            .take(if learning { EPOCH_SIZE } else { POST_LEARNING_EPOCH_SIZE } as usize)
            .collect_vec();
        self.next_index = indices.last().map_or(self.end, |last| last + 1);
        let mut epoch: Vec<IndexedCase> = indices
            .into_par_iter()
            .map(|index| self.generate_program(index))
            .collect::<Result<_>>()?;
        if learning {
            for indexed_case in &mut epoch {
                if self.ids.contains(indexed_case.case.id()) {
                    *indexed_case = self.generate_program(indexed_case.index)?;
                }
                self.ids.insert(indexed_case.case.id().to_owned());
            }
            epoch.iter().for_each(|indexed_case| self.record_coverage(&indexed_case.case));
        }
        epoch.retain(|IndexedCase { index, case, .. }| {
            (self.is_selected)(*index)
                && (self.manifest.refuses_section_writes || analyse(&case.program).is_ok())
        });
        self.ready.extend(epoch);
        Ok(())
    }

    /// Counts the coverage triples and feature pairs of `case`. In a guided campaign that uses
    /// seeds, a program with a new triple also becomes a mutation parent.
    fn record_coverage(&mut self, case: &TestCase) {
        let covered = self.hits.len();
        for triple in &case.analysis.coverage {
            *self.hits.entry(*triple).or_default() += 1;
        }
        for pair in iter_feature_pairs(&case.analysis) {
            *self.pair_hits.entry(pair).or_default() += 1;
        }
        let settings = &self.manifest.settings;
        if settings.guided && settings.use_seeds && self.hits.len() > covered {
            self.parents.push(case.program.clone());
        }
    }

    /// Generates program `index`, avoiding those of the learning epochs if the grammar has others.
    fn generate_program(&self, index: u64) -> Result<IndexedCase> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.manifest.settings.seed);
        rng.set_stream(index);
        let mut sampled =
            index < INITIAL_UNFILTERED_COUNT || rng.random_bool(UNFILTERED_PROBABILITY);
        let mut generated = None;
        for attempt in 0..MAX_GENERATION_ATTEMPTS {
            // Some requests cannot be met without a known trigger.
            sampled |= attempt == MAX_GENERATION_ATTEMPTS / 2;
            generated = self.select_best_candidate(index, sampled, &mut rng).or(generated);
            if generated.as_ref().is_some_and(|case| !self.ids.contains(case.id())) {
                break;
            }
        }
        let case = generated.context(NO_PROGRAM_MESSAGE)?;
        Ok(IndexedCase {
            index,
            case,
            kind: ProgramKind::FullSize,
            ignores_known_findings: sampled,
        })
    }

    /// Generates candidates for a random target and depth, and returns the one with the highest
    /// novelty score. Without coverage guidance, it generates only one.
    fn select_best_candidate(
        &self,
        index: u64,
        sampled: bool,
        rng: &mut ChaCha8Rng,
    ) -> Option<TestCase> {
        let settings = &self.manifest.settings;
        let target = self.targets.choose(rng)?.choose(rng)?;
        let constraints = Constraints {
            allows_section_writes: !self.manifest.refuses_section_writes,
            ..target.build_constraints(settings, *target.depths.choose(rng)?, !sampled)
        };
        let guided =
            settings.guided && !self.hits.is_empty() && !rng.random_bool(UNGUIDED_PROBABILITY);
        let (_, candidates) = CANDIDATE_COUNTS.into_iter().find(|(end, _)| index < *end)?;
        (0..if guided { candidates } else { 1 })
            .map_while(|_| self.generate_candidate(target, &constraints, rng))
            .max_by_key(|(_, analysis)| self.compute_novelty_score(analysis))
            .map(TestCase::from)
    }

    /// Mutates a parent with probability `MUTATION_PROBABILITY`. Otherwise, or if the mutation
    /// fails, generates a new program from the grammar of `target`.
    fn generate_candidate(
        &self,
        target: &GenerationTarget,
        constraints: &Constraints,
        rng: &mut ChaCha8Rng,
    ) -> Option<(Program, Analysis)> {
        let grammar = &self.grammars[target.family];
        let mutate_parent = rng
            .random_bool(MUTATION_PROBABILITY)
            .then(|| self.mutate_parent(grammar, constraints, rng));
        mutate_parent
            .flatten()
            .or_else(|| generate::generate_program(grammar, constraints, rng).ok())
    }

    /// Mutates a random parent of the language of `constraints` and the family of `grammar`, half
    /// of the time with a second parent as donor. Returns `None` if none fits or mutation fails.
    fn mutate_parent(
        &self,
        grammar: &Grammar,
        constraints: &Constraints,
        rng: &mut ChaCha8Rng,
    ) -> Option<(Program, Analysis)> {
        let compatible_parents = (self.parents.iter())
            .filter(|parent| parent.lang == constraints.lang && parent.family == grammar.name())
            .collect_vec();
        let parent = *compatible_parents.choose(rng)?;
        let donor = compatible_parents.choose(rng).copied().filter(|_| rng.random());
        let depths = self.manifest.settings.depths.to_range();
        let depth = parent.compute_depth().clamp(*depths.start(), *depths.end());
        generate::mutate_program(parent, donor, &Constraints { depth, ..constraints.clone() }, rng)
    }

    /// Scores `analysis`: uncovered tuples weigh most, then rare ones. Integers keep it portable.
    fn compute_novelty_score(&self, analysis: &Analysis) -> u64 {
        let triples = analysis.coverage.iter().map(|triple| self.hits.get(triple));
        let pairs = iter_feature_pairs(analysis).map(|pair| self.pair_hits.get(&pair));
        let hits = triples.chain(pairs).map(|hits| u64::from(hits.copied().unwrap_or(0)));
        hits.map(|hits| (1 << 24) / (1 + hits).pow(3)).sum()
    }
}

/// Iterates over each unordered pair of distinct features in `analysis`.
fn iter_feature_pairs(analysis: &Analysis) -> impl Iterator<Item = [Feature; 2]> {
    analysis.features.iter().array_combinations()
}

impl Iterator for GuidedStream<'_> {
    type Item = Result<IndexedCase>;

    /// Returns the next selected program, and generates an epoch if none is queued. No epoch is
    /// generated after the end index, a cancellation or an error.
    fn next(&mut self) -> Option<Result<IndexedCase>> {
        while self.ready.is_empty()
            && self.next_index < self.end
            && !self.cancellation.is_cancelled()
        {
            if let Err(error) = self.generate_epoch() {
                self.next_index = self.end;
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
