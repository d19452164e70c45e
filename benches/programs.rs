//! Benchmarks the generation, analysis and emission of one program, for each built-in family.

use divan::Bencher;
use itertools::iproduct;
use mapsmith::emit;
use mapsmith::generate;
use mapsmith::generate::{Constraints, Grammar};
use mapsmith::ir::{Lang, Program};
use mapsmith::model::{self, Analysis};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

const SAMPLE_COUNT: u32 = 200;

fn main() {
    divan::main();
}

/// Generates an infinite, deterministic sequence of programs of `family` that cycles through every
/// language and the depths 1 to 4.
fn generate_programs(family: &str) -> impl Iterator<Item = (Program, Analysis)> {
    let grammar = Grammar::load_builtin(family).expect("the family is built in");
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    iproduct!(1..=4, Lang::VARIANTS).cycle().map(move |(depth, &lang)| {
        generate::generate_program(&grammar, &Constraints::new(lang, depth), &mut rng)
            .expect("a built-in family supports every language and depth")
    })
}

/// Times `operation` on programs of `family`, excluding the time to generate them.
fn measure_operation<T>(
    bencher: Bencher,
    family: &str,
    operation: impl Fn(&Program, &Analysis) -> T,
) {
    let mut programs = generate_programs(family);
    (bencher.with_inputs(|| programs.next().expect("the sequence is infinite")))
        .bench_local_refs(|(program, analysis)| operation(program, analysis));
}

#[divan::bench(args = Grammar::list_builtin_names(), sample_count = SAMPLE_COUNT)]
fn generate_program(bencher: Bencher, family: &str) {
    let mut programs = generate_programs(family);
    bencher.bench_local(|| programs.next());
}

#[divan::bench(args = Grammar::list_builtin_names(), sample_count = SAMPLE_COUNT)]
fn analyse_program(bencher: Bencher, family: &str) {
    measure_operation(bencher, family, |program, _| model::analyse(program));
}

#[divan::bench(args = Grammar::list_builtin_names(), sample_count = SAMPLE_COUNT)]
fn emit_standalone(bencher: Bencher, family: &str) {
    measure_operation(bencher, family, emit::emit_standalone);
}

#[divan::bench(args = Grammar::list_builtin_names(), sample_count = SAMPLE_COUNT)]
fn emit_batch_fragment(bencher: Bencher, family: &str) {
    measure_operation(bencher, family, emit::emit_batch_fragment);
}
