//! The model and the emitter on randomly corrupted programs.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use regex::Regex;

use crate::ir::Program;
use crate::model::{RejectionReason, analyse};

const MUTANT_COUNT: usize = 1000;
const MIN_COUNT_PER_OUTCOME: usize = 50;

/// A pattern for interchangeable tokens of the program TOML, with replacements that seeds lack.
type TokenClass = (Regex, &'static [&'static str]);

fn build_token_classes() -> [TokenClass; 5] {
    let compile = |pattern| Regex::new(pattern).unwrap();
    [
        (compile(r"\b\d+\b"), &["0", "4294967295"]),
        (compile(r"\b[a-z]\d*\b"), &["v", "missing"]),
        (compile(r"\b(to|from|tofrom|alloc|release|delete):"), &["delete:", "always present to:"]),
        (compile(r"\b(write|add|read|reach) "), &["add ", "reach "]),
        (compile(r"\^|\*|\[\d+(:\d+)?\]"), &["", "^", "*", "[0]"]),
    ]
}

/// Replaces one random token of `token_class` in `toml` with another of that class.
fn mutate_token(toml: &str, token_class: &TokenClass, rng: &mut ChaCha8Rng) -> Option<String> {
    let (pattern, extra_tokens) = token_class;
    let tokens = pattern.find_iter(toml).collect_vec();
    let replaced = tokens.choose(rng)?;
    let replacement =
        if rng.random() { tokens.choose(rng)?.as_str() } else { *extra_tokens.choose(rng)? };
    Some([&toml[..replaced.start()], replacement, &toml[replaced.end()..]].concat())
}

#[test]
fn mutated_seeds_are_rejected_or_emitted_without_panic() {
    let seeds = crate::generate::load_seeds();
    let seed_texts = seeds.iter().map(Program::to_toml).collect_vec();
    let token_classes = build_token_classes();
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let (mut legal_count, mut illegal_count, mut malformed_count) = (0, 0, 0);
    for (seed, toml) in seeds.iter().zip(&seed_texts).cycle().take(MUTANT_COUNT) {
        let token_class = token_classes.choose(&mut rng).unwrap();
        let Some(mutant) = mutate_token(toml, token_class, &mut rng) else { continue };
        let Ok(program) = Program::from_toml("mutant", &mutant) else {
            continue;
        };
        if program == *seed {
            continue;
        }
        match analyse(&program) {
            Ok(analysis) => {
                legal_count += 1;
                let assigned_checks =
                    analysis.step_effects.iter().flat_map(|effect| &effect.check_indices);
                assert!(
                    assigned_checks.copied().sorted().eq(0..analysis.checks.len()),
                    "each check must be assigned to exactly one step:\n{}",
                    program.to_toml()
                );
                assert!(crate::emit::emit_standalone(&program, &analysis).contains("check=pass"));
                assert!(
                    crate::emit::emit_batch_fragment(&program, &analysis)
                        .source
                        .contains(&program.compute_hash())
                );
            }
            Err(rejection) => match rejection.reason {
                RejectionReason::Illegal(_) | RejectionReason::Ambiguous(_) => {
                    illegal_count += 1;
                    let message = rejection.to_string();
                    assert!(message.contains("Likely fix: "), "{message}");
                    assert!(
                        !message.starts_with(&rejection.reason.to_string()),
                        "no location: {message}"
                    );
                }
                RejectionReason::Malformed(_) | RejectionReason::TooLarge { .. } => {
                    malformed_count += 1
                }
            },
        }
    }
    let counts = [legal_count, illegal_count, malformed_count];
    assert!(
        counts.iter().all(|&count| count >= MIN_COUNT_PER_OUTCOME),
        "legal, illegal, malformed: {counts:?}"
    );
}
