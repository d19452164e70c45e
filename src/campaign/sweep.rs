//! A campaign's sweep: its parts, and how much of it has run.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ir::Lang;

/// The sweep of one family in one language.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPart {
    /// An index into the settings' families.
    pub family: usize,
    /// The language.
    pub lang: Lang,
    /// The number of programs.
    pub length: u16,
}

/// Lists the programs of the whole sweep, each as an index into `parts` and an ordinal in that
/// part. All parts advance at the same relative rate.
pub(super) fn interleave_parts(parts: &[SweepPart]) -> Vec<(usize, u16)> {
    let programs = (parts.iter().enumerate())
        .flat_map(|(index, part)| (0..part.length).map(move |ordinal| (index, ordinal)));
    let compute_fraction = |&(index, ordinal): &(usize, u16)| {
        (u64::from(ordinal) << 32) / u64::from(parts[index].length)
    };
    programs.sorted_by_cached_key(compute_fraction).collect()
}

/// What the runs of one sweep program contribute to the sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SweepStatus {
    /// It passed or failed in every run on a toolchain that supports it, and has such a run.
    Covered,
    /// A run was skipped, because a known finding predicts that it fails.
    Skipped,
    /// A run was cancelled or has no verdict, or no toolchain supports it.
    Inconclusive,
}

/// How much of the sweep has run.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SweepProgress {
    /// The number of programs in the whole sweep, over all shards.
    pub programs: u64,
    /// How many of them passed or failed.
    pub covered: u64,
    /// How many had a run skipped, because a known finding predicts that it fails.
    pub skipped: u64,
    /// `covered` as a percentage of `programs`, rounded down to one decimal.
    pub percent: f64,
}

impl SweepProgress {
    /// Returns `None` if `programs` is 0: the campaign has no sweep.
    pub(crate) fn new(programs: u64, covered: u64, skipped: u64) -> Option<SweepProgress> {
        let percent = (1000 * covered).checked_div(programs)? as f64 / 10.0;
        Some(SweepProgress { programs, covered, skipped, percent })
    }
}

impl fmt::Display for SweepProgress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let SweepProgress { programs, covered, skipped, percent } = self;
        write!(f, "Sweep: {percent}% covered ({covered} of {programs} small programs)")?;
        if *skipped > 0 {
            write!(f, "; {skipped} skipped as known failures")?;
        }
        f.write_str(".")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_interleaved_in_proportion_to_their_lengths() {
        let parts = [4, 2].map(|length| SweepPart { family: 0, lang: Lang::C, length });
        assert_eq!(interleave_parts(&parts), [(0, 0), (1, 0), (0, 1), (0, 2), (1, 1), (0, 3)]);
    }

    #[test]
    fn percentage_excludes_skipped_programs_and_is_never_rounded_up() {
        assert_eq!(
            SweepProgress::new(5000, 4999, 1).unwrap().to_string(),
            "Sweep: 99.9% covered (4999 of 5000 small programs); 1 skipped as known failures."
        );
        assert!(SweepProgress::new(0, 0, 0).is_none());
    }
}
