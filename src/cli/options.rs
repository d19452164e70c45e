//! The groups of options that several campaign commands share.

use std::num::NonZero;

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;
use strum::{VariantArray, VariantNames};

use crate::campaign::{DepthRange, ExecutionOptions, Family, Settings, SweepMode};
use crate::generate::Grammar;
use crate::ir::{Feature, Features, Lang};
use crate::sys::worker_pool::count_available_cpus;
use crate::util::suggest::format_suggestion;

/// Which programs to generate.
#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Programs")]
pub struct ProgramOptions {
    /// A built-in family or a grammar file; repeatable [default: all built-in families]
    #[arg(long, value_name = "NAME|FILE")]
    family: Vec<String>,
    /// The maximum nesting depth of mappers or types: a number or a range [default: 1-4]
    #[arg(long)]
    depth: Option<DepthRange>,
    /// c or fortran; repeatable [default: both]
    #[arg(long, value_delimiter = ',', value_parser = parse_lang)]
    lang: Vec<Lang>,
    /// The random seed [default: a random one]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Only programs with this feature; repeatable
    #[arg(long, value_name = "FEATURE", value_delimiter = ',', value_parser = parse_feature)]
    require: Vec<Feature>,
    /// Only programs without this feature; repeatable
    #[arg(long, value_name = "FEATURE", value_delimiter = ',', value_parser = parse_feature)]
    exclude: Vec<Feature>,
    /// Generate from the grammars only; do not mutate seed or corpus programs
    #[arg(long)]
    no_seeds: bool,
    /// Do not prefer programs that add coverage
    #[arg(long)]
    no_guidance: bool,
    /// Generate only full-size programs: no sweep and no other small programs
    #[arg(long)]
    no_sweep: bool,
}

impl ProgramOptions {
    /// Builds the settings of a campaign that uses every toolchain and ignores known findings.
    pub fn build_settings(&self) -> Result<Settings> {
        let mut families: Vec<Family> = if self.family.is_empty() {
            Grammar::list_builtin_names().into_iter().map(Family::from_argument).try_collect()?
        } else {
            self.family.iter().map(|argument| Family::from_argument(argument)).try_collect()?
        };
        families.sort_by(|left, right| left.name.cmp(&right.name));
        families.dedup();
        let [require, exclude] =
            [&self.require, &self.exclude].map(|list| list.iter().copied().collect::<Features>());
        let conflicts = (require & exclude).iter().join(", ");
        ensure!(conflicts.is_empty(), "{conflicts} is both required and excluded");
        let is_selected = |lang: &Lang| self.lang.is_empty() || self.lang.contains(lang);
        Ok(Settings {
            seed: self.seed.unwrap_or_else(|| rand::random::<u32>().into()),
            families,
            langs: Lang::VARIANTS.iter().copied().filter(is_selected).collect(),
            depths: self.depth.unwrap_or_default(),
            require,
            exclude,
            use_seeds: !self.no_seeds,
            use_known: false,
            guided: !self.no_guidance,
            toolchains: Vec::new(),
            sweep: if self.no_sweep { SweepMode::Off } else { SweepMode::First },
        })
    }
}

/// Parses `c` or `fortran`, ignoring surrounding whitespace.
fn parse_lang(argument: &str) -> Result<Lang> {
    argument.trim().parse().ok().context("expected c or fortran")
}

/// Parses a feature name. The error lists all features and suggests a similar name, if any.
fn parse_feature(argument: &str) -> Result<Feature> {
    argument.trim().parse().ok().with_context(|| {
        let names = Feature::VARIANTS;
        let hint = format_suggestion(argument, names.iter().copied());
        format!("unknown feature{hint}\nThe features are {}.", names.join(", "))
    })
}

/// Which programs to generate, and what to test them on.
#[derive(Args, Clone, Default, PartialEq)]
pub struct CampaignOptions {
    /// A toolchain's name or path; repeatable [default: every working one]
    #[arg(long, value_name = "NAME|PATH")]
    pub toolchain: Vec<String>,
    /// Ignore known findings: do not avoid their triggers or label their failures
    #[arg(long)]
    no_known: bool,
    #[command(flatten)]
    pub programs: ProgramOptions,
}

impl CampaignOptions {
    /// Builds the campaign settings from the program options, `--toolchain` and `--no-known`.
    pub fn build_settings(&self) -> Result<Settings> {
        let toolchains = self.toolchain.iter().cloned().sorted().dedup().collect();
        Ok(Settings { use_known: !self.no_known, toolchains, ..self.programs.build_settings()? })
    }
}

/// How to schedule and batch the builds.
#[derive(Args, Clone)]
#[command(next_help_heading = "Performance")]
pub struct ExecutionArgs {
    /// The number of workers [default: the available CPUs]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// The maximum number of programs in one build; 1 disables batching [default: by toolchain]
    #[arg(long, value_name = "N")]
    batch: Option<NonZero<usize>>,
    /// Rerun every batch failure standalone, not only the first few of each signature
    #[arg(long)]
    verify_all: bool,
}

impl ExecutionArgs {
    /// Converts these options; without `--jobs`, the job count is the number of available CPUs.
    pub fn to_execution_options(&self) -> ExecutionOptions {
        ExecutionOptions {
            jobs: self.jobs.map_or_else(count_available_cpus, usize::from),
            batch: self.batch.map(NonZero::get),
            verify_all: self.verify_all,
        }
    }

    /// Converts the options that were given back into command-line arguments.
    pub fn to_arguments(&self) -> Vec<String> {
        let arguments = [
            self.jobs.map(|jobs| format!("--jobs={jobs}")),
            self.batch.map(|batch| format!("--batch={batch}")),
            self.verify_all.then(|| "--verify-all".to_owned()),
        ];
        arguments.into_iter().flatten().collect()
    }
}
