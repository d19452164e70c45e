//! Combinatorial coverage of the model's mapping events. Measuring it needs no compiler.
//!
//! There are five dimensions: rule, indirection kind, construct, map type and reference count.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::{VariantArray, VariantNames};

use super::construct::Construct;
use super::memory::mapping_table::INFINITE_REF_COUNT;
use super::rule::Rules;
use crate::ir::{IndirectionKind, MapType};

const DIMENSION_COUNT: usize = 5;
const REF_COUNT_NAMES: [&str; 5] = ["absent", "count-1", "count-2", "count-3+", "count-infinite"];

/// For each dimension, the index of its value plus one, or 0 if the dimension is omitted.
type Coordinates = [u8; DIMENSION_COUNT];

/// The mapping or update of one range of elements by a construct.
#[derive(Clone, Copy, Debug)]
pub struct CoverageEvent {
    pub indirection: IndirectionKind,
    pub construct: Construct,
    pub map_type: MapType,
    /// The reference count of the block before the construct.
    pub ref_count: u32,
}

/// Values that occurred together in three of five dimensions: rule, indirection kind, construct,
/// map type and reference count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CoverageTriple(Coordinates);

/// Values that occurred together in two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoveragePair(Coordinates);

impl CoverageTriple {
    /// Iterates over the three pairs that this triple contains.
    pub fn iter_pairs(self) -> impl Iterator<Item = CoveragePair> {
        let dimensions = (0..DIMENSION_COUNT).filter(move |&dimension| self.0[dimension] != 0);
        dimensions.map(move |dimension| CoveragePair(omit_dimension(self.0, dimension)))
    }
}

/// Returns `coordinates` with the value at index `dimension` set to 0, which means omitted.
fn omit_dimension(mut coordinates: Coordinates, dimension: usize) -> Coordinates {
    coordinates[dimension] = 0;
    coordinates
}

impl fmt::Display for CoverageTriple {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        CoveragePair(self.0).fmt(formatter)
    }
}

impl fmt::Display for CoveragePair {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let format_value = |(dimension, coordinate): (usize, &u8)| {
            let index = usize::from(coordinate.checked_sub(1)?);
            match dimension {
                0 => Rules::all().iter().nth(index).map(|rule| rule.to_string()),
                1 => IndirectionKind::VARIANTS.get(index).map(IndirectionKind::to_string),
                2 => Construct::VARIANTS.get(index).map(|name| name.to_string()),
                3 => MapType::VARIANTS.get(index).map(|name| name.to_string()),
                _ => REF_COUNT_NAMES.get(index).map(|name| name.to_string()),
            }
        };
        write!(formatter, "{}", self.0.iter().enumerate().filter_map(format_value).format(" × "))
    }
}

/// Accumulates the coverage triples of one program.
#[derive(Clone, Debug, Default)]
pub struct CoverageCollector {
    /// The distinct events of the current construct, with the rule dimension omitted.
    pending_events: Vec<Coordinates>,
    /// Each pair of values of an event, with the rules that its construct applied.
    rules_by_pair: Vec<(Coordinates, Rules)>,
    /// The triples that omit the rule dimension.
    triples: Vec<CoverageTriple>,
}

impl CoverageCollector {
    /// Adds `event` to the pending events of the current construct, unless an equal one is pending.
    /// Finite reference counts above 3 are recorded as 3.
    pub fn add_event(&mut self, event: CoverageEvent) {
        let CoverageEvent { indirection, construct, map_type, ref_count } = event;
        let count_index = if ref_count == INFINITE_REF_COUNT { 4 } else { ref_count.min(3) as u8 };
        let coordinates =
            [0, indirection as u8 + 1, construct as u8 + 1, map_type as u8 + 1, count_index + 1];
        if !self.pending_events.contains(&coordinates) {
            self.pending_events.push(coordinates);
        }
    }

    /// Drains the pending events, and records their triples and, for each pair of their values, the
    /// `rules` that the construct applied.
    pub fn end_construct(&mut self, rules: Rules) {
        for event in self.pending_events.drain(..) {
            let triples =
                (1..DIMENSION_COUNT).map(|omitted| CoverageTriple(omit_dimension(event, omitted)));
            self.triples.extend(triples);
            let pairs = (1..DIMENSION_COUNT)
                .array_combinations()
                .map(|[first, second]| omit_dimension(omit_dimension(event, first), second));
            self.rules_by_pair.extend(pairs.map(|pair| (pair, rules)));
        }
    }

    /// Returns all triples, sorted and without duplicates.
    pub fn into_triples(mut self) -> Vec<CoverageTriple> {
        self.rules_by_pair.sort_unstable_by_key(|(pair, _)| *pair);
        for group in self.rules_by_pair.chunk_by(|left, right| left.0 == right.0) {
            let [_, indirection, construct, map_type, ref_count] = group[0].0;
            let rules: Rules = group.iter().map(|(_, rules)| *rules).sum();
            self.triples.extend(rules.iter().map(|rule| {
                CoverageTriple([rule as u8 + 1, indirection, construct, map_type, ref_count])
            }));
        }
        self.triples.sort_unstable();
        self.triples.dedup();
        self.triples
    }
}
