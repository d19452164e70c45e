//! Reduction to a fixed point, in few rounds of many candidates.
//!
//! One more compiler invocation costs far more than one more program in a batch. So each round
//! tests single edits, to learn which preserve the failure, together with points along an *edit
//! chain*: a sequence of cumulative edits that starts with those known to preserve the failure. The
//! failing candidate of lowest cost becomes the new best program.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::PredicateResult;
use super::check_selector::CheckSelector;
use super::cost::compute_cost;
use super::edit::{
    Dimension, Edit, EditKey, MAX_SMALL_LENGTH, compress_indices, list_dimensions, list_edits,
    remove_dead_code, resize_dimension,
};
use super::trigger_inference::{FeatureObservations, adds_discriminating_feature};
use crate::ir::{Features, Program};
use crate::model::LARGE_ARRAY_LENGTH;
use crate::model::TestCase;

/// The most lengths of one array that one round of bisection tests.
const MAX_BISECTION_LENGTHS: u32 = 15;
/// The initial truncation quarters an array only down to this length. Bisection does the rest.
const MIN_QUARTERED_LENGTH: u32 = 1 << 15;

/// The state of one reduction.
pub struct Minimizer {
    best: TestCase,
    check_selector: CheckSelector,
    /// The target number of candidates in a round.
    round_size: usize,
    /// True during the initial rounds, which only truncate large arrays.
    is_truncating_arrays: bool,
    /// The result of each tested program, by program hash.
    results: HashMap<String, PredicateResult>,
    /// Whether the program still failed after each edit, when that was last tested.
    edit_preserves_failure: HashMap<EditKey, bool>,
    /// For each dimension under bisection, the greatest length that did not fail.
    bisection_lower_bounds: HashMap<Dimension, u32>,
    initial_features: Features,
    /// The features that every failing program has had.
    failing_intersection: Features,
    /// The features that were removed by an edit after which the program did not fail.
    possibly_required_features: Features,
}

/// An untested candidate, with the key of the last edit that produced it.
struct EditedCase {
    edit_key: EditKey,
    program_hash: String,
    candidate: TestCase,
}

/// The best program with `dimension` shortened to `length`.
struct BisectionCase {
    dimension: Dimension,
    length: u32,
    case: EditedCase,
}

impl Minimizer {
    /// Starts a reduction of `initial`, which must fail. Every candidate keeps the check that
    /// `check_selector` selects, and each round has about `round_size` candidates.
    pub fn new(initial: TestCase, check_selector: CheckSelector, round_size: usize) -> Minimizer {
        Minimizer {
            results: HashMap::from([(initial.program.compute_hash(), PredicateResult::Fails)]),
            initial_features: initial.analysis.features,
            failing_intersection: initial.analysis.features,
            best: initial,
            check_selector,
            round_size: round_size.max(2),
            is_truncating_arrays: true,
            edit_preserves_failure: HashMap::new(),
            bisection_lower_bounds: HashMap::new(),
            possibly_required_features: Features::empty(),
        }
    }

    /// The failing program of lowest cost so far.
    pub fn best(&self) -> &TestCase {
        &self.best
    }

    /// Collects, for trigger inference, the features and results of the best program, of the tested
    /// programs that are one edit away from it, and of the initial program.
    pub fn collect_observations(&self) -> FeatureObservations {
        let mut observations =
            FeatureObservations::new(self.best.analysis.features, self.failing_intersection);
        for edit in list_edits(&self.best.program) {
            if let Some(neighbor) = self.check_selector.validate_candidate(edit.build_program())
                && let Some(result) = self.get_result(&neighbor.program)
            {
                observations.record_result(neighbor.analysis.features, result);
            }
        }
        observations.record_result(self.initial_features, PredicateResult::Fails);
        observations
    }

    /// Returns the predicate's cached result for `program`; `None` if it is untested or was
    /// skipped.
    pub fn get_result(&self, program: &Program) -> Option<PredicateResult> {
        self.results.get(&program.compute_hash()).copied()
    }

    /// Passes one round of candidates to `predicate`, which must return one result for each, and
    /// updates the best program. Returns false, without calling `predicate`, if the best program
    /// has no untested edit.
    pub fn run_round<E>(
        &mut self,
        predicate: impl FnOnce(&[&TestCase]) -> Result<Vec<PredicateResult>, E>,
    ) -> Result<bool, E> {
        let truncations =
            if self.is_truncating_arrays { self.list_array_truncations() } else { Vec::new() };
        if !truncations.is_empty() {
            self.evaluate_candidates(truncations.iter().collect(), predicate)?;
            self.is_truncating_arrays = truncations.iter().any(|case| self.has_failed(case));
            return Ok(true);
        }
        self.is_truncating_arrays = false;
        let (chain, confirmed_length) = self.build_edit_chain();
        let base = self.get_chain_end(&chain[..confirmed_length]).clone();
        let mut single_edits = self.list_single_edits(&base);
        let (chain_budget, single_edit_budget) =
            self.split_round_budget(chain.len(), single_edits.len());
        single_edits.truncate(single_edit_budget);
        let chain_samples = (1..=chain_budget)
            .map(|sample| sample * chain.len() / chain_budget - 1)
            .chain(confirmed_length.checked_sub(1))
            .map(|index| &chain[index]);
        // Bisection comes last, because at the minimum failing length nearly every other edit would
        // make the program pass.
        let bisection_cases = match chain.is_empty() && single_edits.is_empty() {
            true => self.list_bisection_cases(),
            false => Vec::new(),
        };

        let cases = (chain_samples.chain(&single_edits))
            .chain(bisection_cases.iter().map(|bisection| &bisection.case))
            .unique_by(|case| &case.program_hash)
            .collect_vec();
        if cases.is_empty() {
            return Ok(false);
        }
        let previous_features = self.best.analysis.features;
        self.evaluate_candidates(cases, predicate)?;
        if self.get_result(&base.program) == Some(PredicateResult::Fails) {
            for case in &single_edits {
                self.record_edit_result(base.analysis.features, case);
            }
        }
        self.record_chain_results(previous_features, &chain);
        self.raise_bisection_lower_bounds(&bisection_cases);
        Ok(true)
    }

    /// Tests `cases` with one call of `predicate`, caches each result other than `Skipped`, and
    /// updates the best program. Panics unless there is one result for each case.
    fn evaluate_candidates<E>(
        &mut self,
        cases: Vec<&EditedCase>,
        predicate: impl FnOnce(&[&TestCase]) -> Result<Vec<PredicateResult>, E>,
    ) -> Result<(), E> {
        let results = predicate(&cases.iter().map(|case| &case.candidate).collect_vec())?;
        assert_eq!(
            results.len(),
            cases.len(),
            "predicate must return one result for each candidate"
        );
        cases.into_iter().zip(results).for_each(|(case, result)| self.record_result(case, result));
        Ok(())
    }

    /// Returns how many candidates of a round come from an edit chain of `chain_length`, and how
    /// many from `single_edit_count` single edits. The chain gets a third, or all that the single
    /// edits do not need.
    fn split_round_budget(&self, chain_length: usize, single_edit_count: usize) -> (usize, usize) {
        let unused = self.round_size.saturating_sub(single_edit_count);
        let chain_budget = chain_length.min((self.round_size / 3).max(unused).max(1));
        (chain_budget, self.round_size - chain_budget)
    }

    /// Caches `result` for `case` unless it is `Skipped`. If `case` fails, narrows
    /// `failing_intersection` to its features, and makes it the best program if it costs less.
    fn record_result(&mut self, case: &EditedCase, result: PredicateResult) {
        if result != PredicateResult::Skipped {
            self.results.insert(case.program_hash.clone(), result);
        }
        if result == PredicateResult::Fails {
            self.failing_intersection &= case.candidate.analysis.features;
            if compute_cost(&case.candidate.program) < compute_cost(&self.best.program) {
                self.best = case.candidate.clone();
            }
        }
    }

    /// Whether `case` has been tested and reproduced the failure.
    fn has_failed(&self, case: &EditedCase) -> bool {
        self.results.get(&case.program_hash) == Some(&PredicateResult::Fails)
    }

    /// Records whether the last edit of `case` preserved the failure, if `case` was tested.
    /// `parent_features` are those of the failing program that the edit was applied to.
    fn record_edit_result(&mut self, parent_features: Features, case: &EditedCase) {
        if !self.results.contains_key(&case.program_hash) {
            return;
        }
        let has_failed = self.has_failed(case);
        self.edit_preserves_failure.insert(case.edit_key, has_failed);
        if !has_failed {
            self.possibly_required_features |= parent_features - case.candidate.analysis.features;
        }
    }

    /// Clears the records of the edits in `chain` up to its last failing program, and records the
    /// result of the next edit. `start_features` are those of the program that `chain` starts from.
    fn record_chain_results(&mut self, start_features: Features, chain: &[EditedCase]) {
        let last_failing = chain.iter().rposition(|case| self.has_failed(case));
        let (applied, remaining) = chain.split_at(last_failing.map_or(0, |index| index + 1));
        // The key of an applied edit may now belong to a similar edit, which is untested.
        for case in applied {
            self.edit_preserves_failure.remove(&case.edit_key);
        }
        if let Some(next) = remaining.first() {
            let parent_features = applied.last().map(|case| case.candidate.analysis.features);
            self.record_edit_result(parent_features.unwrap_or(start_features), next);
        }
    }

    /// Raises the lower bound of a dimension to each length in `bisection_cases` that did not fail
    /// and is shorter than that of the best program.
    fn raise_bisection_lower_bounds(&mut self, bisection_cases: &[BisectionCase]) {
        for &BisectionCase { dimension, length, ref case } in bisection_cases {
            if !self.has_failed(case) && length < self.get_best_length(dimension) {
                let lower_bound = self.bisection_lower_bounds.entry(dimension).or_default();
                *lower_bound = length.max(*lower_bound);
            }
        }
    }

    /// Applies `edit` to `parent`. Returns `None` if the minimizer excludes `edit`, or unless the
    /// result is a valid, untested candidate of lower cost that adds no discriminating feature.
    fn apply_reducing_edit(&self, parent: &TestCase, edit: &Edit) -> Option<EditedCase> {
        if !edit.is_used_by_minimizer {
            return None;
        }
        let program = edit.build_program();
        if compute_cost(&program) >= compute_cost(&parent.program) {
            return None;
        }
        self.build_untested_case(edit.key, program).filter(|case| {
            let features = case.candidate.analysis.features;
            !adds_discriminating_feature(parent.analysis.features, features)
        })
    }

    /// Returns `program`, the result of the edit `edit_key`, if it is a valid, untested candidate.
    fn build_untested_case(&self, edit_key: EditKey, program: Program) -> Option<EditedCase> {
        let candidate = self.check_selector.validate_candidate(program)?;
        let program_hash = candidate.program.compute_hash();
        let is_untested = !self.results.contains_key(&program_hash);
        is_untested.then_some(EditedCase { edit_key, program_hash, candidate })
    }

    /// Applies edits cumulatively to the best program: first those known to preserve the failure,
    /// then untested ones. Returns the program after each edit, and the number of the first sort.
    fn build_edit_chain(&self) -> (Vec<EditedCase>, usize) {
        let mut chain = Vec::new();
        self.extend_edit_chain(&mut chain, Features::empty(), |preserves| preserves == Some(true));
        let confirmed_length = chain.len();
        let kept_features = self.possibly_required_features & self.failing_intersection;
        self.extend_edit_chain(&mut chain, kept_features, |preserves| preserves != Some(false));
        (chain, confirmed_length)
    }

    /// Returns the last program of `chain`, or the best program if `chain` is empty.
    fn get_chain_end<'a>(&'a self, chain: &'a [EditedCase]) -> &'a TestCase {
        chain.last().map_or(&self.best, |case| &case.candidate)
    }

    /// Appends edits to `chain` until none applies. An edit must remove none of `kept_features`,
    /// and `filter` must accept whether it preserved the failure, which is `None` if it is
    /// untested.
    fn extend_edit_chain(
        &self,
        chain: &mut Vec<EditedCase>,
        kept_features: Features,
        filter: impl Fn(Option<bool>) -> bool,
    ) {
        let mut attempted_keys = HashSet::new();
        let mut length_before_pass = chain.len();
        loop {
            let parent = self.get_chain_end(chain);
            let required_features = parent.analysis.features & kept_features;
            // A key that is already in the chain now belongs to a similar edit, which is untested.
            let get_edit_result = |key: EditKey| {
                let is_in_chain = chain.iter().any(|case| case.edit_key == key);
                self.edit_preserves_failure.get(&key).copied().filter(|_| !is_in_chain)
            };
            let next = (list_edits(&parent.program).iter())
                .filter(|edit| filter(get_edit_result(edit.key)) && attempted_keys.insert(edit.key))
                .filter_map(|edit| self.apply_reducing_edit(parent, edit))
                .find(|case| required_features.is_subset(case.candidate.analysis.features));
            match next {
                Some(case) => chain.push(case),
                None if chain.len() == length_before_pass => return,
                // One edit can make another legal, so start another pass.
                None => {
                    attempted_keys.clear();
                    length_before_pass = chain.len();
                }
            }
        }
    }

    /// Lists up to one round of untested single edits of `base`. Edits that previously made the
    /// program pass come last.
    fn list_single_edits(&self, base: &TestCase) -> Vec<EditedCase> {
        let mut edits = list_edits(&base.program);
        edits.sort_by_key(|edit| self.edit_preserves_failure.get(&edit.key) == Some(&false));
        let cases = edits.iter().filter_map(|edit| self.apply_reducing_edit(base, edit));
        cases.unique_by(|case| case.program_hash.clone()).take(self.round_size).collect()
    }

    /// Returns the length of `dimension` in the best program, or 0 if it was removed.
    fn get_best_length(&self, dimension: Dimension) -> u32 {
        let mut dimensions = list_dimensions(&self.best.program).into_iter();
        dimensions.find(|(other, _)| *other == dimension).map_or(0, |(_, length)| length)
    }

    /// Applies `transform` to a copy of the best program, and returns the result if it is a valid,
    /// untested candidate. Its edit key is a placeholder that is never recorded.
    fn transform_best(&self, transform: impl FnOnce(&mut Program)) -> Option<EditedCase> {
        let mut program = self.best.program.clone();
        transform(&mut program);
        remove_dead_code(&mut program);
        self.build_untested_case(0, program)
    }

    /// Returns the best program with `dimension` shortened to `length`, if that is a valid,
    /// untested candidate.
    fn resize_best(&self, dimension: Dimension, length: u32) -> Option<EditedCase> {
        self.transform_best(|program| resize_dimension(program, dimension, length))
    }

    /// Lists, for each large array of the best program, the valid, untested programs with that
    /// array made small, cut to a quarter if it is long enough, and with its indices compressed.
    fn list_array_truncations(&self) -> Vec<EditedCase> {
        let mut truncations = Vec::new();
        let dimensions = list_dimensions(&self.best.program).into_iter();
        for (dimension, length) in dimensions.filter(|(_, length)| *length >= LARGE_ARRAY_LENGTH) {
            truncations.extend(self.resize_best(dimension, MAX_SMALL_LENGTH));
            if length / 4 >= MIN_QUARTERED_LENGTH {
                truncations.extend(self.resize_best(dimension, length / 4));
            }
            truncations.extend(
                self.transform_best(|program| compress_indices(program, dimension, length)),
            );
        }
        truncations
    }

    /// Lists the best program at evenly spaced lengths of the first dimension whose minimum failing
    /// length is not yet known.
    fn list_bisection_cases(&self) -> Vec<BisectionCase> {
        let count = u32::try_from(self.round_size).unwrap_or(u32::MAX).min(MAX_BISECTION_LENGTHS);
        let bisect_dimension = |(dimension, failing_length): (Dimension, u32)| {
            let lower_bound = (self.bisection_lower_bounds.get(&dimension).copied())
                .filter(|&lower_bound| lower_bound < failing_length)
                .unwrap_or(MAX_SMALL_LENGTH);
            let spacing = (failing_length - lower_bound).div_ceil(count + 1) as usize;
            let lengths = (lower_bound + 1..failing_length).skip(spacing - 1).step_by(spacing);
            let cases = lengths.chain([failing_length - 1]).dedup().filter_map(|length| {
                Some(BisectionCase {
                    dimension,
                    length,
                    case: self.resize_best(dimension, length)?,
                })
            });
            cases.collect_vec()
        };
        (list_dimensions(&self.best.program).into_iter())
            .filter(|(_, length)| *length > MAX_SMALL_LENGTH)
            .map(bisect_dimension)
            .find(|cases| !cases.is_empty())
            .unwrap_or_default()
    }
}
