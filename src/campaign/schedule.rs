//! The schedule: which kind of program each index of a campaign has, and how it is built.

use itertools::Itertools;

use crate::ir::{Lang, Program};
use crate::model::TestCase;
use crate::toolchain::{Toolchain, Variant};

/// One program in this many is a full-size one.
pub(super) const FULL_SIZE_PERIOD: u64 = 16;
/// Runs of this many programs share a flag set, so that small chunks still fill their batches.
const PROGRAMS_PER_VARIANT: u64 = 64;
/// The same for a campaign with small programs, where it is the size of the largest chunk.
const INTERLEAVED_PROGRAMS_PER_VARIANT: u64 = 512;
/// A batch holds up to this many small programs in place of each full-size one.
pub(super) const SMALL_BATCH_FACTOR: usize = 4;

/// How a program was generated, which decides its flags and batch size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramKind {
    /// A small program of the sweep.
    Sweep,
    /// A small program after the sweep, which depends on the seed.
    Small,
    /// A full-size program between small ones.
    Interleaved,
    /// A program of a campaign without small programs, or of the corpus.
    FullSize,
}

/// One program of a campaign.
#[derive(Clone, Debug)]
pub struct IndexedCase {
    /// The program's index in the campaign.
    pub index: u64,
    /// The program.
    pub case: TestCase,
    /// How it was generated.
    pub kind: ProgramKind,
    /// Whether it runs even where a known finding predicts that it fails.
    pub ignores_known_findings: bool,
}

/// The mapping from a campaign's indices to its three sequences of programs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// The number of programs in the sweep; 0 if the campaign has no small programs.
    pub sweep_length: u64,
    pub is_sweep_only: bool,
}

/// Returns the index of the full-size program number `ordinal` among small programs. Its offset in
/// the period is a Fibonacci hash, so that any number of shards divide these programs evenly.
pub(super) fn compute_interleaved_index(ordinal: u64) -> u64 {
    let hash =
        ordinal.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - FULL_SIZE_PERIOD.ilog2());
    ordinal * FULL_SIZE_PERIOD + (FULL_SIZE_PERIOD - 1 - hash)
}

impl Schedule {
    /// Returns the kind of the program at `index`, and its ordinal: among the small programs if it
    /// is small, and otherwise among the full-size ones.
    pub fn classify_index(self, index: u64) -> (ProgramKind, u64) {
        if self.is_sweep_only {
            return (ProgramKind::Sweep, index);
        }
        if self.sweep_length == 0 {
            return (ProgramKind::FullSize, index);
        }
        let period = index / FULL_SIZE_PERIOD;
        let full_size_index = compute_interleaved_index(period);
        if index == full_size_index {
            return (ProgramKind::Interleaved, period);
        }
        let ordinal = index - period - u64::from(index > full_size_index);
        (if ordinal < self.sweep_length { ProgramKind::Sweep } else { ProgramKind::Small }, ordinal)
    }

    /// Returns the number of programs in the campaign, if it is finite.
    pub fn get_program_count(self) -> Option<u64> {
        self.is_sweep_only.then_some(self.sweep_length)
    }
}

impl ProgramKind {
    /// Whether this kind is `Sweep` or `Small`, as opposed to a full-size program.
    pub(crate) fn is_small(self) -> bool {
        matches!(self, ProgramKind::Sweep | ProgramKind::Small)
    }

    /// Returns the most programs of this kind in one batch.
    pub(crate) fn get_batch_size(self, toolchain: &Toolchain, lang: Lang) -> usize {
        toolchain.get_batch_size(lang) * if self.is_small() { SMALL_BATCH_FACTOR } else { 1 }
    }

    /// Returns the variants of `program`, which is at `index` of the campaign with `seed`.
    pub(crate) fn list_variants(
        self,
        toolchain: &Toolchain,
        program: &Program,
        index: u64,
        seed: u64,
    ) -> Vec<Variant> {
        let rotation = match self {
            ProgramKind::Sweep => 0,
            ProgramKind::Small | ProgramKind::Interleaved => {
                (index / INTERLEAVED_PROGRAMS_PER_VARIANT).wrapping_add(seed)
            }
            ProgramKind::FullSize => (index / PROGRAMS_PER_VARIANT).wrapping_add(seed),
        };
        let mut variants = toolchain.list_variants(program.lang, program.is_threaded(), rotation);
        if self.is_small() {
            let flags = select_fastest_flags(toolchain.get_flag_sets(program.lang));
            variants.iter_mut().for_each(|variant| variant.flags.clone_from(&flags));
        }
        variants
    }
}

/// Returns the first of `flag_sets` with the lowest optimization level, without `-g` unless that is
/// its only flag.
fn select_fastest_flags(flag_sets: &[String]) -> String {
    let get_level = |flags: &&String| match flags
        .split_whitespace()
        .filter_map(|flag| flag.strip_prefix("-O"))
        .next_back()
    {
        None | Some("" | "g") => 1,
        Some(level) => level.parse().unwrap_or(u32::MAX),
    };
    let flags = flag_sets.iter().min_by_key(get_level).map_or("", String::as_str);
    let without_debug = flags.split(' ').filter(|flag| *flag != "-g").join(" ");
    if without_debug.is_empty() { flags.to_owned() } else { without_debug }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ordinal_has_one_index_and_the_sweep_comes_first() {
        let schedule = Schedule { sweep_length: 100, is_sweep_only: false };
        let (small, full_size): (Vec<_>, Vec<_>) = (0..320)
            .map(|index| schedule.classify_index(index))
            .partition(|(kind, _)| kind.is_small());
        let kinds =
            [[ProgramKind::Sweep; 100], [ProgramKind::Small; 100], [ProgramKind::Small; 100]];
        assert_eq!(small, kinds.concat().into_iter().zip(0..).collect_vec());
        assert!(full_size.into_iter().map(|(_, ordinal)| ordinal).eq(0..20));
    }

    #[test]
    fn every_shard_gets_its_share_of_full_size_programs() {
        for shard_count in 2..=32 {
            let counts =
                (0..6400).map(compute_interleaved_index).counts_by(|index| index % shard_count);
            let expected = 6400 / shard_count as usize;
            assert_eq!(counts.len() as u64, shard_count);
            assert!(counts.values().all(|&count| count < 2 * expected), "{shard_count}");
        }
    }

    #[test]
    fn fastest_flags_have_the_lowest_level_and_no_debug_information() {
        let select =
            |sets: &[&str]| select_fastest_flags(&sets.iter().map(|&set| set.into()).collect_vec());
        assert_eq!(select(&["-O2", "-O0 -g", "-O0 -fPIC"]), "-O0");
        assert_eq!(select(&["-Ofast", "-O3", "-O2 -fPIC"]), "-O2 -fPIC");
        assert_eq!(select(&["-g", "-O2"]), "-g");
    }
}
