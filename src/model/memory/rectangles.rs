//! Converts ranges of row-major indices into rectangular array sections, which can be emitted as
//! loop nests.

use super::interval_map::IndexRange;
use crate::ir::Section;

/// Partitions `merged_ranges`, row-major indices into an array with the extents `dimensions`, into
/// rectangles. A rectangle has one section, possibly strided, for each dimension.
pub fn compute_rectangles(dimensions: &[u32], merged_ranges: &[IndexRange]) -> Vec<Vec<Section>> {
    let Some((_, inner_dimensions)) = dimensions.split_first() else { return vec![Vec::new()] };
    // Rows that select the same columns are grouped, so that they can share a strided section.
    let mut groups: Vec<(Vec<IndexRange>, Vec<Section>)> = Vec::new();
    for (rows, columns) in split_into_rows(inner_dimensions.iter().product(), merged_ranges) {
        match groups.iter_mut().find(|(group_columns, _)| *group_columns == columns) {
            Some((_, row_sections)) => append_rows(row_sections, &rows),
            None => groups.push((columns, vec![Section::new(rows.start, rows.end - rows.start)])),
        }
    }
    let mut rectangles = Vec::new();
    for (columns, row_sections) in groups {
        for inner in compute_rectangles(inner_dimensions, &columns) {
            rectangles.extend(row_sections.iter().map(|outer| [&[*outer], &inner[..]].concat()));
        }
    }
    rectangles
}

/// Splits `ranges` at multiples of `row_length`. Returns ranges of row indices, each with the
/// column ranges that are selected in every one of those rows.
fn split_into_rows(row_length: u32, ranges: &[IndexRange]) -> Vec<(IndexRange, Vec<IndexRange>)> {
    let mut rows: Vec<(IndexRange, Vec<IndexRange>)> = Vec::new();
    for range in ranges {
        let mut start = range.start;
        while start < range.end {
            let (row, offset) = (start / row_length, start % row_length);
            let row_count = if offset == 0 { ((range.end - start) / row_length).max(1) } else { 1 };
            let columns = offset..row_length.min(offset + range.end - start);
            start += row_count * (columns.end - columns.start);
            match rows.last_mut() {
                Some((last_rows, selected)) if last_rows.start == row => selected.push(columns),
                _ => rows.push((row..row + row_count, vec![columns])),
            }
        }
    }
    rows
}

/// Adds each index in `rows` as one element to the last of `sections` if that keeps its stride
/// uniform (several rows merge only at stride 1); otherwise pushes a new stride-1 section.
fn append_rows(sections: &mut Vec<Section>, rows: &IndexRange) {
    let row_count = rows.end - rows.start;
    if let Some(section) = sections.last_mut() {
        let distance = rows.start - section.get_last_index() as u32;
        if (row_count == 1 || distance == 1) && (section.len == 1 || section.stride == distance) {
            section.stride = distance;
            section.len += row_count;
            return;
        }
    }
    sections.push(Section::new(rows.start, row_count));
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::interval_map::merge_ranges;
    use super::*;

    fn iter_subscripts(section: &Section) -> impl Iterator<Item = u32> + Clone + use<> {
        (section.start..=section.get_last_index() as u32).step_by(section.stride as usize)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn rectangles_cover_each_index_once(indices in prop::collection::btree_set(0u32..60, 1..60)) {
            let ranges = merge_ranges(indices.iter().map(|&index| index..index + 1).collect());
            let covered: Vec<u32> = compute_rectangles(&[3, 4, 5], &ranges)
                .iter()
                .flat_map(|sections| sections.iter().map(iter_subscripts).multi_cartesian_product())
                .map(|subscripts| subscripts[0] * 20 + subscripts[1] * 5 + subscripts[2])
                .sorted()
                .collect();
            prop_assert_eq!(covered, Vec::from_iter(indices));
        }
    }
}
