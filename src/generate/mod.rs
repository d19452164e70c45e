//! Generates random legal programs from a grammar, and mutates existing programs.

mod capabilities;
mod declarations;
mod definition;
mod list_items;
mod mutate;
mod sampler;
mod steps;
mod sweep;
#[cfg(test)]
mod tests;

use include_dir::{Dir, include_dir};
use rand_chacha::ChaCha8Rng;

pub use definition::Grammar;
pub use mutate::mutate_program;
pub use sweep::{SmallGrammar, Sweep, sample_shallow};

use crate::ir::{Features, Lang, Program};
use crate::model::{Analysis, Layout, interpret_program};
use declarations::generate_declarations;
use sampler::Sampler;
use steps::StepGenerator;

static SEED_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/seeds");

/// The most sets of declarations that are generated for one program.
const MAX_DECLARATION_ATTEMPTS: u32 = 600;
/// The most retries after the steps generated for a usable set of declarations are rejected.
const MAX_STEP_RETRIES: u32 = 40;
/// Multiplies both limits when any feature is required, because that feature may be rare.
const RETRY_MULTIPLIER: u32 = 50;

/// The conditions that a generated or mutated program must satisfy.
#[derive(Clone, Debug)]
pub struct Constraints {
    /// The base language.
    pub lang: Lang,
    /// The exact mapper or struct nesting depth.
    pub depth: u32,
    /// The program has all of these features.
    pub required_features: Features,
    /// The program has none of these features.
    pub excluded_features: Features,
    /// The program lacks at least one feature of each of these sets.
    pub excluded_combinations: Vec<Features>,
    /// Whether the program may violate `grey-f-section-variable`, as in a format-1 campaign.
    pub allows_section_writes: bool,
}

/// No program that satisfies the constraints was generated within the retry limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the grammar generates no program with the requested language, depth and features")]
pub struct UnsatisfiableConstraints;

/// A generated program, with the choices that it was derived from.
struct Derivation {
    program: Program,
    analysis: Analysis,
    choice_indices: Vec<usize>,
    #[cfg(test)]
    used_productions: Vec<&'static str>,
}

impl Constraints {
    /// Constrains only the language and the depth.
    pub fn new(lang: Lang, depth: u32) -> Constraints {
        Constraints {
            lang,
            depth,
            required_features: Features::empty(),
            excluded_features: Features::empty(),
            excluded_combinations: Vec::new(),
            allows_section_writes: false,
        }
    }

    /// Returns true if `features` contains no excluded feature and no excluded combination.
    /// Required features are ignored, so that this also applies to an incomplete program.
    fn allows_features(&self, features: Features) -> bool {
        features.is_disjoint(self.excluded_features)
            && !self
                .excluded_combinations
                .iter()
                .any(|combination| features.is_superset(*combination))
    }

    /// Returns the canonical form of `program` and its analysis if it is legal, satisfies these
    /// constraints, launches a kernel and has at least one check.
    fn validate_program(&self, program: &Program) -> Option<(Program, Analysis)> {
        let program = program.to_canonical();
        let analysis = interpret_program(&program, self.allows_section_writes).ok()?;
        let satisfies_constraints = (program.lang, program.compute_depth())
            == (self.lang, self.depth)
            && self.allows_features(analysis.features)
            && analysis.features.is_superset(self.required_features);
        (satisfies_constraints && analysis.kernel_launch_count > 0 && !analysis.checks.is_empty())
            .then_some((program, analysis))
    }
}

/// Parses the built-in programs of `seeds/`, which are the initial inputs of mutation.
pub fn load_seeds() -> Vec<Program> {
    let parse_seed = |file: &include_dir::File| {
        Program::from_toml(&file.path().to_string_lossy(), file.contents_utf8().unwrap_or_default())
            .expect("every built-in seed is a valid program file")
    };
    SEED_FILES.files().map(parse_seed).collect()
}

/// Generates one legal program from `grammar` that satisfies `constraints`. The result depends
/// only on the arguments, including the state of `rng`.
pub fn generate_program(
    grammar: &Grammar,
    constraints: &Constraints,
    rng: &mut ChaCha8Rng,
) -> Result<(Program, Analysis), UnsatisfiableConstraints> {
    derive_program(grammar, constraints, rng)
        .map(|derivation| (derivation.program, derivation.analysis))
}

/// Generates declarations and then steps from `grammar`, and restarts until the program satisfies
/// `constraints` or a retry limit is reached.
fn derive_program(
    grammar: &Grammar,
    constraints: &Constraints,
    rng: &mut ChaCha8Rng,
) -> Result<Derivation, UnsatisfiableConstraints> {
    let multiplier = if constraints.required_features.is_empty() { 1 } else { RETRY_MULTIPLIER };
    let mut remaining_step_retries = MAX_STEP_RETRIES * multiplier;
    for _ in 0..MAX_DECLARATION_ATTEMPTS * multiplier {
        let mut sampler = Sampler::new(grammar, constraints.lang, rng);
        let start = sampler.sample_start_production().ok_or(UnsatisfiableConstraints)?;
        let Some(mut program) =
            generate_declarations(&mut sampler, start, grammar.name(), constraints)
        else {
            continue;
        };
        let Ok(layout) = Layout::new(&program) else { continue };
        let Some(mut generator) = StepGenerator::new(&mut sampler, &program, &layout, constraints)
        else {
            continue;
        };
        if let Some(steps) = generator.generate_program_steps(&start.body) {
            program.steps = steps;
            if program.is_threaded() {
                program.repeat_count = sampler.sample_count(&start.repeat_count);
            }
            if let Some((program, analysis)) = constraints.validate_program(&program) {
                let alternatives = sampler.used_alternatives.iter();
                return Ok(Derivation {
                    program,
                    analysis,
                    choice_indices: alternatives
                        .clone()
                        .filter_map(|used| used.choice_index)
                        .collect(),
                    #[cfg(test)]
                    used_productions: alternatives.map(|used| used.spec.name).collect(),
                });
            }
        }
        remaining_step_retries =
            remaining_step_retries.checked_sub(1).ok_or(UnsatisfiableConstraints)?;
    }
    Err(UnsatisfiableConstraints)
}
