//! The fixed inputs of a campaign. Program `i` depends on these and on `i` standalone.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::{Itertools, iproduct};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::corpus;
use super::schedule::Schedule;
use super::settings::{Settings, SweepMode};
use super::sweep::SweepPart;
use crate::finding::FindingIndex;
use crate::generate;
use crate::generate::{Constraints, Grammar, SmallGrammar};
use crate::ir::{Features, Lang, Program};
use crate::store::Workspace;
use crate::sys::exit_status::EnvironmentError;
use crate::sys::{cancel, console};
use crate::toolchain::Toolchain;

/// How many corpus programs a campaign takes as parents.
const MAX_CORPUS_PARENTS: usize = 128;

const UPGRADE_ADVICE: &str = "install a newer compiler: clang 19, flang 22 or GCC 16 (on Debian \
    12, `apt-get install clang-22 flang-22 libomp-22-dev liboffload-22-dev`)";

/// A campaign's settings, and what the workspace and the toolchains added when it began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of mapsmith that created it.
    pub version: String,
    /// What the user asked for.
    pub settings: Settings,
    /// The kinds of program that can be generated.
    #[serde(rename = "aims")]
    pub targets: Vec<GenerationTarget>,
    /// The seeds and corpus programs to mutate.
    pub parents: Vec<Program>,
    /// False in a manifest from before `grey-f-section-variable`. Its programs are generated
    /// without that rule, so that each index keeps its id, and those that violate it are omitted.
    #[serde(default)]
    pub refuses_section_writes: bool,
    /// The parts of the sweep. If there are none, as in a manifest from before the sweep, every
    /// program is a full-size one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sweep: Vec<SweepPart>,
}

/// Programs of one family and language that one compiler accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GenerationTarget {
    /// An index into the settings' families.
    pub family: usize,
    /// The language.
    pub lang: Lang,
    /// The depths that the grammar can reach.
    pub depths: Vec<u32>,
    /// The depths that its small programs can reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub small_depths: Vec<u32>,
    /// The features that the compiler lacks.
    pub unsupported: Features,
    /// The triggers of the compiler's known findings.
    pub triggers: Vec<Features>,
}

impl GenerationTarget {
    /// Returns the generator constraints for `depth`, optionally excluding the known triggers.
    pub fn build_constraints(
        &self,
        settings: &Settings,
        depth: u32,
        avoids_known_triggers: bool,
    ) -> Constraints {
        Constraints {
            lang: self.lang,
            allows_section_writes: false,
            depth,
            required_features: settings.require,
            excluded_features: settings.exclude | self.unsupported,
            excluded_combinations: if avoids_known_triggers {
                self.triggers.clone()
            } else {
                Vec::new()
            },
        }
    }

    /// Creates a target with every depth of `settings`, no unsupported features and no triggers.
    fn new_unrestricted(settings: &Settings, family: usize, lang: Lang) -> GenerationTarget {
        let depths = settings.depths.to_range().collect();
        GenerationTarget {
            family,
            lang,
            depths,
            small_depths: Vec::new(),
            unsupported: Features::empty(),
            triggers: Vec::new(),
        }
    }

    /// Returns the family, language and unsupported features, which identify equivalent targets.
    fn to_key(&self) -> TargetKey {
        (self.family, self.lang, self.unsupported)
    }
}

/// What decides the depths that an target reaches.
type TargetKey = (usize, Lang, Features);

/// The depths of each target at which its grammar yields a program.
fn find_reachable_depths(
    settings: &Settings,
    grammars: &[Grammar],
    targets: Vec<GenerationTarget>,
) -> HashMap<TargetKey, Vec<u32>> {
    let find_depths = |target: &GenerationTarget| {
        let can_generate = |depth: &u32| {
            let (constraints, seed) =
                (target.build_constraints(settings, *depth, false), settings.seed);
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            !cancel::is_signalled()
                && generate::generate_program(&grammars[target.family], &constraints, &mut rng)
                    .is_ok()
        };
        (target.to_key(), target.depths.par_iter().copied().filter(can_generate).collect())
    };
    targets
        .iter()
        .unique_by(|target| target.to_key())
        .collect_vec()
        .into_par_iter()
        .map(find_depths)
        .collect()
}

/// Sets the `small_depths` of `targets`, and returns a part of the sweep for each family and language
/// that has small programs. Its attempts use a fixed seed.
fn plan_sweep(
    settings: &Settings,
    grammars: &[Grammar],
    targets: &mut [GenerationTarget],
) -> Vec<SweepPart> {
    let plan_part = |targets: &mut [GenerationTarget]| {
        let (family, lang) = (targets[0].family, targets[0].lang);
        let grammar = SmallGrammar::new(&grammars[family], lang)?;
        let mut depths_by_unsupported = HashMap::new();
        for target in &mut *targets {
            let can_generate = |depth: &u32| {
                let constraints = target.build_constraints(settings, *depth, false);
                !cancel::is_signalled()
                    && grammar
                        .generate_program(&constraints, &mut ChaCha8Rng::seed_from_u64(0))
                        .is_ok()
            };
            let depths: &Vec<u32> =
                depths_by_unsupported.entry(target.unsupported).or_insert_with(|| {
                    target.depths.par_iter().copied().filter(can_generate).collect()
                });
            target.small_depths.clone_from(depths);
        }
        let has_programs = targets.iter().any(|target| !target.small_depths.is_empty());
        has_programs.then(|| SweepPart { family, lang, length: grammar.compute_sweep_length() })
    };
    targets
        .par_chunk_by_mut(|left, right| (left.family, left.lang) == (right.family, right.lang))
        .filter_map(plan_part)
        .collect()
}

impl Manifest {
    /// Builds the schedule from the total sweep length and whether the campaign is sweep-only.
    pub(crate) fn get_schedule(&self) -> Schedule {
        Schedule {
            sweep_length: self.sweep.iter().map(|part| u64::from(part.length)).sum(),
            is_sweep_only: self.settings.sweep == SweepMode::Only,
        }
    }

    /// Builds the manifest for `toolchains` or, if that is empty, for a compiler with every
    /// feature.
    pub fn from_settings(
        settings: Settings,
        workspace: &Workspace,
        toolchains: &[Toolchain],
        finding_index: &FindingIndex,
    ) -> Result<Manifest> {
        let grammars: Vec<Grammar> =
            settings.families.iter().map(|family| family.parse_grammar()).try_collect()?;
        let mut targets = list_candidate_targets(&settings, toolchains, finding_index);
        // Unsatisfiable constraints are slow to fail, so each set is tried once, and only if the
        // grammar can satisfy it for a compiler with every feature.
        let unrestricted_depths = list_candidate_targets(&settings, &[], finding_index);
        let unrestricted_depths = find_reachable_depths(&settings, &grammars, unrestricted_depths);
        targets.retain(|target| target.unsupported.is_disjoint(settings.require));
        for target in &mut targets {
            target.depths =
                unrestricted_depths[&(target.family, target.lang, Features::empty())].clone();
        }
        let depths = find_reachable_depths(&settings, &grammars, targets.clone());
        targets.iter_mut().for_each(|target| target.depths = depths[&target.to_key()].clone());
        targets.retain(|target| !target.depths.is_empty());
        let sweep = match settings.sweep {
            SweepMode::First | SweepMode::Only => plan_sweep(&settings, &grammars, &mut targets),
            SweepMode::Off => Vec::new(),
        };
        ensure!(!cancel::is_signalled(), "interrupted before the first program");
        let explain_exclusion = |family: usize| {
            let name = grammars[family].name();
            match unrestricted_depths
                .iter()
                .any(|((index, ..), depths)| *index == family && !depths.is_empty())
            {
                true => build_no_compiler_error(name, &settings, toolchains),
                false => {
                    anyhow!("{name} has no program that fits the language, depth and features")
                }
            }
        };
        let excluded = (0..grammars.len())
            .filter(|&family| targets.iter().all(|target| target.family != family));
        let excluded = excluded.map(explain_exclusion).collect_vec();
        if targets.is_empty() {
            let causes = excluded.into_iter();
            let cause = causes.find_or_first(|cause| cause.is::<EnvironmentError>());
            bail!(cause.unwrap_or_else(|| anyhow!("there is no family to generate from")));
        }
        ensure!(
            settings.sweep != SweepMode::Only || !sweep.is_empty(),
            "--sweep: no small program fits the families, depth and features; small programs have \
             no threads, tasks or large arrays"
        );
        excluded.iter().for_each(|cause| console::print_info(format_args!("Skipped: {cause}.")));
        let parents =
            if settings.use_seeds { load_parents(&settings, workspace)? } else { Vec::new() };
        Ok(Manifest {
            refuses_section_writes: true,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            settings,
            targets,
            parents,
            sweep,
        })
    }
}

/// Lists a target for each family, language and toolchain that compiles the language, with its
/// unsupported features and known triggers. Without `toolchains`, the targets are unrestricted.
fn list_candidate_targets(
    settings: &Settings,
    toolchains: &[Toolchain],
    finding_index: &FindingIndex,
) -> Vec<GenerationTarget> {
    let targets = iproduct!(0..settings.families.len(), &settings.langs)
        .map(|(family, &lang)| GenerationTarget::new_unrestricted(settings, family, lang));
    if toolchains.is_empty() {
        return targets.collect();
    }
    iproduct!(targets, toolchains)
        .filter_map(|(target, toolchain)| {
            let unsupported = toolchain.get_compiler(target.lang)?.unsupported;
            Some(GenerationTarget {
                unsupported,
                triggers: finding_index.list_triggers(toolchain, target.lang),
                ..target
            })
        })
        .collect()
}

/// Builds the error that no toolchain can build programs of the family `name`. Its cause lists the
/// features or the compiler that each of `toolchains` lacks.
fn build_no_compiler_error(
    name: &str,
    settings: &Settings,
    toolchains: &[Toolchain],
) -> anyhow::Error {
    let missing_features = iproduct!(toolchains, &settings.langs).map(|(toolchain, &lang)| {
        match toolchain.get_compiler(lang) {
            Some(compiler) => {
                let features = compiler.unsupported.iter().join(", ");
                format!("{} ({lang}) lacks {features}", toolchain.name())
            }
            None => format!("{} has no {lang} compiler", toolchain.name()),
        }
    });
    let advice = format!("no toolchain can build {name} programs; {UPGRADE_ADVICE}");
    anyhow!("{}", missing_features.format("; ")).context(EnvironmentError(advice))
}

/// Loads the programs that mutation starts from: the built-in seeds and a sample of the corpus,
/// limited to the languages and families of `settings`.
fn load_parents(settings: &Settings, workspace: &Workspace) -> Result<Vec<Program>> {
    let corpus_cases = corpus::sample_cases(workspace, MAX_CORPUS_PARENTS, settings.seed, |id| {
        settings.families.iter().any(|family| id.starts_with(&family.name))
    })?;
    let mut parents = generate::load_seeds();
    parents.extend(corpus_cases.into_iter().map(|case| case.program));
    parents.retain(|parent| {
        settings.langs.contains(&parent.lang)
            && settings.families.iter().any(|family| family.name == parent.family)
    });
    Ok(parents)
}
