//! What a user asks of a campaign: which programs, how many, and which share of them.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::generate::Grammar;
use crate::ir::{Features, Lang, MAX_STRUCT_DEPTH};
use crate::store::read_text;
use crate::util::hash::compute_digest;

const MAX_SHARDS: u64 = 100_000;

/// Everything the user chose that decides which programs a campaign has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The seed of every random choice.
    pub seed: u64,
    /// The grammars.
    pub families: Vec<Family>,
    /// The languages.
    pub langs: Vec<Lang>,
    /// The depths.
    pub depths: DepthRange,
    /// Features that every program has.
    pub require: Features,
    /// Features that no program has.
    pub exclude: Features,
    /// Whether seeds and corpus programs are mutated and spliced.
    pub use_seeds: bool,
    /// Whether known findings steer generation and label failures.
    pub use_known: bool,
    /// Whether coverage guides generation.
    pub guided: bool,
    /// The `--toolchain` arguments. None means every working toolchain.
    pub toolchains: Vec<String>,
    /// Whether the campaign has the sweep. The default is not stored, so that ids stay the same.
    #[serde(default, skip_serializing_if = "SweepMode::is_default")]
    pub sweep: SweepMode,
}

/// Whether a campaign has the sweep, and other programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SweepMode {
    /// The sweep and then random small programs, with full-size programs between them.
    #[default]
    First,
    /// Only the sweep.
    Only,
    /// Only full-size programs.
    Off,
}

impl SweepMode {
    fn is_default(&self) -> bool {
        *self == SweepMode::default()
    }
}

impl Settings {
    /// The campaign's id: a hash of the version and settings, so all shards compute the same id.
    pub fn compute_id(&self) -> String {
        let content = (env!("CARGO_PKG_VERSION"), self);
        compute_digest(serde_json::to_vec(&content).expect("settings are strings and numbers"))
    }
}

/// A grammar as text, so that a campaign does not depend on a file that may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    /// The name.
    pub name: String,
    /// The TOML.
    pub grammar: String,
}

impl Family {
    /// Loads and checks a built-in family by name, or a grammar file by path.
    pub fn from_argument(argument: &str) -> Result<Family> {
        let name = argument.to_lowercase();
        let grammar = if name.ends_with(".toml") || name.contains('/') {
            Grammar::from_toml(argument, &read_text(Path::new(argument))?)?
        } else {
            Grammar::load_builtin(&name)?
        };
        Ok(Family { name: grammar.name().to_owned(), grammar: grammar.source().to_owned() })
    }

    pub(crate) fn parse_grammar(&self) -> Result<Grammar> {
        Grammar::from_toml(&self.name, &self.grammar)
    }
}

/// One depth, or a range such as `1-4`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct DepthRange {
    low: u32,
    high: u32,
}

impl DepthRange {
    /// The depths, shallowest first.
    pub fn to_range(self) -> RangeInclusive<u32> {
        self.low..=self.high
    }
}

impl Default for DepthRange {
    fn default() -> DepthRange {
        DepthRange { low: 1, high: 4 }
    }
}

impl FromStr for DepthRange {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<DepthRange> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low), Ok(high)) if 1 <= low && low <= high && high <= MAX_STRUCT_DEPTH => {
                Ok(DepthRange { low, high })
            }
            _ => bail!("give a depth from 1 to {MAX_STRUCT_DEPTH}, or a range such as 1-4"),
        }
    }
}

impl fmt::Display for DepthRange {
    /// Always prints `low-high`, even if the two are equal.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.low, self.high)
    }
}

/// The programs whose index leaves one remainder when divided by the number of shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    remainder: u64,
    count: u64,
}

impl Shard {
    /// The only shard of a campaign that is not split.
    pub const WHOLE: Shard = Shard { remainder: 0, count: 1 };

    /// Whether the program with this index is this shard's to test.
    pub fn contains_index(self, index: u64) -> bool {
        index % self.count == self.remainder
    }

    /// How many of the first `programs` programs are this shard's.
    pub fn count_programs(self, programs: u64) -> u64 {
        programs.saturating_sub(self.remainder).div_ceil(self.count)
    }

    /// Returns `shard-<remainder>-of-<count>`, the name of this shard's log directory.
    pub(crate) fn format_directory_name(self) -> String {
        format!("shard-{}-of-{}", self.remainder, self.count)
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    /// Schedulers count from 0 or from 1, so `N/N` is another name for `0/N`.
    fn from_str(text: &str) -> Result<Shard> {
        match text.split_once('/').map(|(i, n)| (i.trim().parse::<u64>(), n.trim().parse())) {
            Some((Ok(index), Ok(count))) if (1..=MAX_SHARDS).contains(&count) && index <= count => {
                Ok(Shard { remainder: index % count, count })
            }
            _ => bail!("give I/N, with I from 1 to N or from 0 to N-1, and N at most {MAX_SHARDS}"),
        }
    }
}

/// When a campaign ends: at whichever comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// The number of programs, over all shards.
    pub count: Option<u64>,
    /// The time that each shard runs for.
    pub seconds: Option<f64>,
}

impl Limit {
    /// Any number of programs in this time.
    pub fn from_duration(time: Duration) -> Limit {
        Limit { count: None, seconds: Some(time.as_secs_f64()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_counted_from_zero_or_one_own_each_index_once() {
        for first in [0, 1] {
            let shards: Vec<Shard> =
                (first..first + 3).map(|index| format!("{index}/3").parse().unwrap()).collect();
            for index in 0..10 {
                assert_eq!(shards.iter().filter(|shard| shard.contains_index(index)).count(), 1);
            }
            assert_eq!(shards.iter().map(|shard| shard.count_programs(10)).sum::<u64>(), 10);
        }
    }

    #[test]
    fn malformed_shards_and_depths_are_rejected() {
        for text in ["4/3", "1/0", "1", "-1/2", "a/b"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
        for text in ["0", "3-1", "1-99", "", "1-2-3"] {
            assert!(text.parse::<DepthRange>().is_err(), "{text}");
        }
    }
}
