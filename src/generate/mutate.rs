//! Mutates and splices existing programs. A mutation may make a program illegal; the model
//! validates each result.

use std::sync::LazyLock;

use rand::Rng;
use rand::seq::{IndexedMutRandom, IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

use super::Constraints;
use super::capabilities::Capabilities;
use super::definition::{BUILTIN_FAMILIES, Grammar};
use super::sampler::Sampler;
use super::steps::StepGenerator;
use crate::ir::{
    ArgumentPassing, Call, KernelForm, MapType, Name, Program, Scalar, Step, Storage, Ty,
    iter_steps, visit_steps_mut,
};
use crate::model::{Analysis, Layout};

const MAX_ATTEMPTS: u32 = 24;
/// The most steps in a mutant, so that repeated mutation does not grow programs without bound.
const MAX_STEPS: usize = 48;

/// Applies one to three random mutations to `parent`; a mutation may splice in `donor`. Returns
/// the first mutant that is legal, satisfies `constraints` and differs from `parent`, or `None`
/// if no attempt gives one.
pub fn mutate_program(
    parent: &Program,
    donor: Option<&Program>,
    constraints: &Constraints,
    rng: &mut ChaCha8Rng,
) -> Option<(Program, Analysis)> {
    let canonical_parent = parent.to_canonical();
    (0..MAX_ATTEMPTS).find_map(|_| {
        let mut mutant =
            Program { has_steps_in_main: false, omits_deallocation: false, ..parent.clone() };
        for _ in 0..rng.random_range(1..=3) {
            match (rng.random_range(0..6), donor) {
                (0, Some(donor)) if donor.lang == mutant.lang => {
                    splice_donor(&mut mutant, donor, rng)
                }
                (0..3, _) => insert_steps(&mut mutant, constraints, rng),
                (3, _) => mutate_declaration(&mut mutant, rng),
                _ => mutate_random_construct(&mut mutant, rng),
            }?;
        }
        if iter_steps(&mutant.steps).count() > MAX_STEPS {
            return None;
        }
        constraints.validate_program(&mutant).filter(|(mutant, _)| *mutant != canonical_parent)
    })
}

/// Inserts newly generated steps at a random top-level position of `program`. They come from the
/// grammar of its family, or from `mixed` if that family is not built in.
fn insert_steps(
    program: &mut Program,
    constraints: &Constraints,
    rng: &mut ChaCha8Rng,
) -> Option<()> {
    static BUILTIN_GRAMMARS: LazyLock<Vec<Grammar>> = LazyLock::new(|| {
        BUILTIN_FAMILIES.iter().filter_map(|family| Grammar::load_builtin(family).ok()).collect()
    });
    let family_grammar = BUILTIN_GRAMMARS.iter().find(|grammar| grammar.name() == program.family);
    let grammar = family_grammar.or(BUILTIN_GRAMMARS.last())?;
    let (prefix, suffix) = program.steps.split_at(rng.random_range(0..=program.steps.len()));
    let layout = Layout::new(program).ok()?;
    let mut sampler = Sampler::new(grammar, program.lang, rng);
    let start = sampler.sample_start_production()?;
    let extended_prefix = StepGenerator::new(&mut sampler, program, &layout, constraints)?
        .extend_steps(prefix, &start.body.step)?;
    program.steps = [&extended_prefix, suffix].concat();
    if program.is_threaded() && program.repeat_count == 0 {
        program.repeat_count = sampler.sample_count(&start.repeat_count);
    }
    Some(())
}

/// Adds the declarations of `donor` to `program` under new names, and randomly interleaves the
/// top-level steps of both, preserving the order of each.
fn splice_donor(program: &mut Program, donor: &Program, rng: &mut ChaCha8Rng) -> Option<()> {
    // No canonical name starts with `w`, so the names of the two programs cannot collide.
    *program = program.to_canonical();
    let mut donor = donor.clone();
    let donor_names: Vec<Name> = donor.iter_declared_names().collect();
    donor.rename_identifiers(|name| {
        let index = donor_names.iter().position(|&donor_name| donor_name == name);
        Name::from_prefix_and_number('w', index.unwrap_or(0))
    });
    program.types.append(&mut donor.types);
    program.mappers.append(&mut donor.mappers);
    program.objects.append(&mut donor.objects);
    program.repeat_count = program.repeat_count.max(donor.repeat_count);
    let mut source_indices = [vec![0; program.steps.len()], vec![1; donor.steps.len()]].concat();
    source_indices.shuffle(rng);
    let mut sources = [std::mem::take(&mut program.steps).into_iter(), donor.steps.into_iter()];
    program.steps =
        source_indices.into_iter().map(|index| sources[index].next()).collect::<Option<_>>()?;
    Some(())
}

/// Chooses a map type; those that transfer data are twice as likely as the others.
fn choose_map_type(rng: &mut ChaCha8Rng) -> Option<MapType> {
    use MapType::{Alloc, Delete, From, Release, To, Tofrom};
    [Tofrom, Tofrom, To, To, From, From, Alloc, Release, Delete].choose(rng).copied()
}

/// Changes one of the following in `program`: an object's storage, a map type in a mapper, the
/// use of a module, or a member's type. Returns `None` if the chosen change does not apply.
fn mutate_declaration(program: &mut Program, rng: &mut ChaCha8Rng) -> Option<()> {
    let capabilities = Capabilities::from_lang(program.lang);
    match rng.random_range(0..4) {
        0 => program.objects.choose_mut(rng)?.storage = *Storage::VARIANTS.choose(rng)?,
        1 => {
            program.mappers.choose_mut(rng)?.clauses.choose_mut(rng)?.map_type =
                choose_map_type(rng)?
        }
        2 if capabilities.has_modules => program.uses_module ^= true,
        _ => match &mut program.types.choose_mut(rng)?.members.choose_mut(rng)?.ty {
            Ty::Indirect { is_allocatable: allocatable, .. } if capabilities.has_allocatables => {
                *allocatable ^= true
            }
            ty => match ty.get_leaf_type_mut() {
                Ty::Scalar(scalar) => *scalar = *Scalar::VARIANTS.choose(rng)?,
                _ => return None,
            },
        },
    }
    Some(())
}

/// Applies [`mutate_construct`] to one random device construct of `program`, at any depth.
fn mutate_random_construct(program: &mut Program, rng: &mut ChaCha8Rng) -> Option<()> {
    let construct_count =
        iter_steps(&program.steps).filter(|step| step.get_directive().is_some()).count();
    let chosen_index = rng.random_range(0..construct_count.max(1));
    let (mut construct_index, mut result) = (0, None);
    visit_steps_mut(&mut program.steps, &mut |step| {
        if step.get_directive().is_some() {
            if construct_index == chosen_index {
                result = mutate_construct(step, rng);
            }
            construct_index += 1;
        }
    });
    result
}

/// Changes the loop form, the clause order or one map type of the device construct `step`, or
/// moves it into a procedure. Returns `None` if the chosen change does not apply.
fn mutate_construct(step: &mut Step, rng: &mut ChaCha8Rng) -> Option<()> {
    match (rng.random_range(0..5), &mut *step) {
        (0, Step::Kernel(kernel)) => kernel.form = *KernelForm::VARIANTS.choose(rng)?,
        (1, _) => step.get_directive_mut()?.clauses.shuffle(rng),
        (2, _) => {
            let argument_passing = *ArgumentPassing::VARIANTS.choose(rng)?;
            *step = Step::Call(Call { argument_passing, body: vec![step.clone()] });
        }
        _ => step.get_directive_mut()?.clauses.choose_mut(rng)?.map_type = choose_map_type(rng)?,
    }
    Some(())
}
