//! The state of the elements of a field, run-length encoded so that its size does not depend on
//! the array length.

use std::ops::Range;

use itertools::Itertools;

/// Consecutive row-major indices: of the elements of a field, or of the instances of a node.
pub type IndexRange = Range<u32>;

/// The content of one copy of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbstractValue {
    /// Undefined because it was never written.
    Uninitialized,
    /// Undefined because the other copy was written.
    Invalidated,
    /// A scalar holds this base value plus its element index. For a pointer or a length member,
    /// the base value is 0 and stands for the original host value.
    Defined(i64),
    /// A device pointer to the device copy of its pointee.
    Attached,
    /// An attached pointer whose pointee has been unmapped.
    Dangling,
}

impl AbstractValue {
    /// Returns the base value if this is `Defined`, else `None`.
    pub fn as_base_value(self) -> Option<i64> {
        if let AbstractValue::Defined(base_value) = self { Some(base_value) } else { None }
    }

    /// Returns true for a pointer that has been attached, even if it now dangles.
    pub fn is_attached(self) -> bool {
        matches!(self, AbstractValue::Attached | AbstractValue::Dangling)
    }
}

/// The host and device copies of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ElementState {
    pub host: AbstractValue,
    /// `None` while the element is not mapped.
    pub device: Option<AbstractValue>,
}

impl ElementState {
    /// Returns the host copy if `on_host`, else the device copy, which is uninitialized if absent.
    pub fn get_copy(self, on_host: bool) -> AbstractValue {
        if on_host { self.host } else { self.device.unwrap_or(AbstractValue::Uninitialized) }
    }
}

/// Maps each element index of a field to its state.
#[derive(Clone, Debug)]
pub struct ElementStateMap {
    /// Maximal runs of elements in the same state, each with its exclusive end index.
    runs: Vec<(u32, ElementState)>,
}

impl ElementStateMap {
    /// Creates a map of `element_count` elements that are all in `initial_state`.
    pub fn new(element_count: u32, initial_state: ElementState) -> ElementStateMap {
        ElementStateMap { runs: vec![(element_count, initial_state)] }
    }

    /// Returns the number of maximal runs of consecutive elements in the same state.
    pub fn count_runs(&self) -> usize {
        self.runs.len()
    }

    /// Iterates over the runs of equal state that intersect `range`, clipped to it.
    pub fn iter_runs(&self, range: IndexRange) -> impl Iterator<Item = (IndexRange, ElementState)> {
        let mut start = range.start;
        self.runs[self.find_run(start)..].iter().map_while(move |&(end, state)| {
            let run = start..end.min(range.end);
            start = end;
            (!run.is_empty()).then_some((run, state))
        })
    }

    pub fn get_state(&self, element_index: u32) -> ElementState {
        self.runs[self.find_run(element_index)].1
    }

    /// Applies `update` once to each run in `range`, then merges adjacent runs that became equal.
    pub fn update_range(&mut self, range: IndexRange, mut update: impl FnMut(&mut ElementState)) {
        let (first_run, end_run) = (self.split_run(range.start), self.split_run(range.end));
        self.runs[first_run..end_run].iter_mut().for_each(|(_, state)| update(state));
        self.runs.dedup_by(|next, previous| {
            let is_same_state = next.1 == previous.1;
            if is_same_state {
                previous.0 = next.0;
            }
            is_same_state
        });
    }

    /// Returns the index of the run that contains `element_index`.
    fn find_run(&self, element_index: u32) -> usize {
        self.runs.partition_point(|&(end, _)| end <= element_index)
    }

    /// Ensures that a run starts at `element_index`, and returns the index of that run.
    fn split_run(&mut self, element_index: u32) -> usize {
        let run_index = self.find_run(element_index);
        let run_start = run_index.checked_sub(1).map_or(0, |previous| self.runs[previous].0);
        if run_start == element_index {
            return run_index;
        }
        self.runs.insert(run_index, (element_index, self.runs[run_index].1));
        run_index + 1
    }
}

/// Whether `left` and `right` share an index. An empty range strictly inside the other also counts.
pub fn ranges_overlap(left: &IndexRange, right: &IndexRange) -> bool {
    left.start < right.end && right.start < left.end
}

/// Sorts `ranges` and merges those that overlap or are adjacent.
pub fn merge_ranges(mut ranges: Vec<IndexRange>) -> Vec<IndexRange> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, previous| {
        let can_merge = next.start <= previous.end;
        if can_merge {
            previous.end = previous.end.max(next.end);
        }
        can_merge
    });
    ranges
}

/// Returns true if `merged_ranges`, a result of [`merge_ranges`], contain every index of `range`.
pub fn contains_range(merged_ranges: &[IndexRange], range: &IndexRange) -> bool {
    merged_ranges.iter().any(|outer| outer.start <= range.start && range.end <= outer.end)
}

/// Groups `entries` by key, in ascending key order, and merges the ranges of each group.
pub fn group_ranges_by_key<K: Ord + Copy>(
    entries: impl Iterator<Item = (K, IndexRange)>,
) -> Vec<(K, Vec<IndexRange>)> {
    let entries: Vec<_> = entries.sorted_by_key(|(key, _)| *key).collect();
    let merge_group = |group: &[(K, IndexRange)]| {
        (group[0].0, merge_ranges(group.iter().map(|(_, range)| range.clone()).collect()))
    };
    entries.chunk_by(|left, right| left.0 == right.0).map(merge_group).collect()
}
