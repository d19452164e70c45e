//! Coverage over time, from the logs of every campaign in a workspace.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;

use crate::campaign::directory::{list_campaign_directories, read_chunks};
use crate::report::CoverageSample;
use crate::store::Workspace;

/// More points than this add nothing to a plot.
const MAX_POINTS: usize = 400;

/// Returns the cumulative counts of tested programs and covered triples, from the first result in
/// `workspace` to the last.
pub fn load_coverage_history(workspace: &Workspace) -> Result<Vec<CoverageSample>> {
    let mut first_covered: HashMap<String, Timestamp> = HashMap::new();
    let mut program_counts = Vec::new();
    for directory in list_campaign_directories(workspace)? {
        read_chunks(&directory, "", |record| {
            program_counts.push((record.time, record.programs.len() as u64));
            for triple in record.triples {
                let first_time = first_covered.entry(triple).or_insert(record.time);
                *first_time = record.time.min(*first_time);
            }
        })?;
    }
    program_counts.sort();
    let coverage_times = first_covered.into_values().sorted().collect_vec();
    let mut program_count = 0;
    let points =
        program_counts.chunks(program_counts.len().div_ceil(MAX_POINTS).max(1)).map(|chunk| {
            program_count += chunk.iter().map(|(_, count)| count).sum::<u64>();
            let time = chunk[chunk.len() - 1].0;
            CoverageSample {
                time,
                program_count,
                triple_count: coverage_times.partition_point(|first_time| *first_time <= time),
            }
        });
    Ok(points.collect())
}
