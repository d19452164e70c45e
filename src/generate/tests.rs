//! Tests of grammar parsing, generation and mutation.

use std::collections::HashSet;
use std::sync::LazyLock;

use enumset::EnumSet;
use itertools::{Itertools, iproduct};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rand::{RngCore, SeedableRng};
use strum::VariantArray;

use super::definition::production::{PRODUCTION_SPECS, ProductionSpec};
use super::definition::{BUILTIN_FAMILIES, find_builtin_source};
use super::*;
use crate::ir::{Feature, Name};
use crate::model::analyse;
use crate::model::{Ambiguity, InjectedFault, Rules};

/// 200 programs for each built-in family and language.
static SAMPLES: LazyLock<Vec<Derivation>> = LazyLock::new(|| {
    let grammars = BUILTIN_FAMILIES.map(|family| Grammar::load_builtin(family).unwrap());
    iproduct!(&grammars, Lang::VARIANTS, 0..200)
        .map(|(grammar, &lang, seed)| derive_sample(grammar, lang, seed))
        .collect()
});

const CUSTOM_GRAMMAR: &str = r#"format = 1
name = "own"
extends = "section-map"

[rules.step]
sort = "step"
choices = [{ make = "kernel", item = "whole", loops = "teams" }]
"#;

fn create_rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// Generates a program whose depth, from 1 to 4, is determined by `seed`.
fn derive_sample(grammar: &Grammar, lang: Lang, seed: u64) -> Derivation {
    let constraints = Constraints::new(lang, 1 + seed as u32 % 4);
    derive_program(grammar, &constraints, &mut create_rng(seed)).unwrap()
}

#[test]
fn builtin_grammars_use_every_production() {
    let used_names: HashSet<&str> =
        SAMPLES.iter().flat_map(|sample| &sample.used_productions).copied().collect();
    let all_names = PRODUCTION_SPECS.iter().map(|spec| spec.name);
    let unused_names = all_names.filter(|name| !used_names.contains(name)).collect_vec();
    assert!(unused_names.is_empty(), "{unused_names:?}");
}

#[test]
fn production_names_and_argument_keys_are_unique() {
    assert!(PRODUCTION_SPECS.iter().map(|spec| spec.name).all_unique());
    for spec in PRODUCTION_SPECS {
        let parameters = spec.list_parameters();
        assert!(parameters.iter().map(|parameter| parameter.key).all_unique(), "{}", spec.name);
    }
}

#[test]
fn builtin_grammars_cover_every_model_rule_and_feature() {
    let covered_rules: Rules = SAMPLES.iter().map(|sample| sample.analysis.rules).sum();
    assert_eq!(!covered_rules, Rules::empty());
    let covered_features: Features = SAMPLES.iter().map(|sample| sample.analysis.features).sum();
    assert_eq!(!covered_features, Features::empty());
}

#[test]
fn programs_round_trip_through_toml_and_keep_their_id_when_renamed() {
    for Derivation { program, .. } in SAMPLES.iter().step_by(7) {
        assert_eq!(&Program::from_toml("stored", &program.to_toml()).unwrap(), program);
        let (mut renamed, old_names) =
            (program.clone(), program.iter_declared_names().collect_vec());
        renamed.rename_identifiers(|name| {
            let index = old_names.iter().position(|&old_name| old_name == name).unwrap();
            Name::from_prefix_and_number('z', 99 - index)
        });
        assert_eq!(renamed.compute_id(), program.compute_id());
    }
}

#[test]
fn injected_faults_are_observable_in_at_least_half_of_applicable_programs() {
    let mut failures = Vec::new();
    for (family, &lang, &fault) in
        iproduct!(BUILTIN_FAMILIES, Lang::VARIANTS, InjectedFault::VARIANTS)
    {
        let results = (SAMPLES.iter())
            .filter(|sample| sample.program.family == family && sample.program.lang == lang)
            .filter_map(|sample| {
                Some(InjectedFault::is_observable(
                    &fault.inject_into(&sample.program)?,
                    &sample.analysis,
                ))
            })
            .collect_vec();
        let observable_count = results.iter().filter(|&&is_observable| is_observable).count();
        if results.is_empty() || 2 * observable_count < results.len() {
            let total_count = results.len();
            failures.push(format!("{family} {lang} {fault}: {observable_count} of {total_count}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn same_seed_gives_same_program_and_rng_state() {
    let grammar = Grammar::load_builtin("mixed").unwrap();
    let generate_once = || {
        let mut rng = create_rng(9);
        let (program, _) =
            generate_program(&grammar, &Constraints::new(Lang::Fortran, 3), &mut rng).unwrap();
        (program, rng.next_u64())
    };
    assert_eq!(generate_once(), generate_once());
}

#[test]
fn generated_programs_satisfy_feature_constraints() {
    let grammar = Grammar::load_builtin("mixed").unwrap();
    let constraints = Constraints {
        required_features: Feature::Update.into(),
        excluded_features: Feature::Mapper | Feature::MapDelete,
        excluded_combinations: vec![Feature::Section | Feature::Procedure],
        ..Constraints::new(Lang::C, 2)
    };
    for seed in 0..20 {
        let (program, analysis) =
            generate_program(&grammar, &constraints, &mut create_rng(seed)).unwrap();
        let source = crate::emit::emit_standalone(&program, &analysis);
        assert!(source.contains("target update"));
        assert!(!source.contains("mapper") && !source.contains("delete"));
        assert!(!analysis.features.is_superset(constraints.excluded_combinations[0]));
    }
}

#[test]
fn excluding_a_feature_of_every_program_is_unsatisfiable() {
    let grammar = Grammar::load_builtin("mapper-chain").unwrap();
    let constraints =
        Constraints { excluded_features: Feature::Mapper.into(), ..Constraints::new(Lang::C, 2) };
    assert_eq!(
        generate_program(&grammar, &constraints, &mut create_rng(0)).err(),
        Some(UnsatisfiableConstraints)
    );
}

#[test]
fn every_seed_program_is_legal_and_has_distinct_mutants() {
    let seed_programs = load_seeds();
    for (parent, donor) in seed_programs.iter().circular_tuple_windows() {
        analyse(parent).unwrap();
        let constraints = Constraints::new(parent.lang, parent.compute_depth());
        let mutant_ids: HashSet<String> = (0..10)
            .filter_map(|seed| {
                mutate_program(parent, Some(donor), &constraints, &mut create_rng(seed))
            })
            .map(|(mutant, _)| mutant.compute_id())
            .collect();
        let parent_id = parent.compute_id();
        assert!(mutant_ids.len() >= 8, "{parent_id}: {mutant_ids:?}");
        assert!(!mutant_ids.contains(&parent_id));
    }
}

#[test]
fn custom_grammar_ignores_line_endings_letter_case_and_byte_order_mark() {
    let derive_from_text =
        |text: &str| derive_sample(&Grammar::from_toml("own.toml", text).unwrap(), Lang::C, 4);
    let text = CUSTOM_GRAMMAR.to_owned()
        + "[rules.large-step]\nsort = 'step'\nchoices = [{ make = 'kernel', loops = 'teams' }]\n";
    let expected = derive_from_text(&text);
    assert!(expected.program.compute_id().starts_with("own-c-d1-"));
    assert!(expected.analysis.features.contains(Feature::TeamsKernel));
    assert!(!expected.analysis.features.contains(Feature::DataRegion));
    for equivalent_text in [
        text.replace('\n', "\r\n"),
        text.to_uppercase(),
        text.replace('\n', "\n\n"),
        format!("\u{feff}{text}"),
    ] {
        assert_eq!(derive_from_text(&equivalent_text).program, expected.program);
    }
}

#[test]
fn grammar_errors_give_file_line_and_cause() {
    let kernel_choice = r#"{ make = "kernel", item = "whole", loops = "teams" }"#;
    let loops_argument = r#"loops = "teams""#;
    let cases = [
        ("\"kernel\"", "\"kernal\"", "7: unknown production `kernal`; did you mean `kernel`?"),
        ("\"kernel\"", "\"heap\"", "7: `heap` has sort storage; expected step"),
        (
            "\"teams\"",
            "\"storage\"",
            "7: `loops` of `kernel`: `storage` has sort storage; expected loops",
        ),
        ("loops =", "lops =", "7: `kernel` has no argument `lops`; did you mean `loops`?"),
        (
            loops_argument,
            "also = 101",
            "7: `also` of `kernel`: expected a number or [low, high], from 0 to 100",
        ),
        (loops_argument, "weight = 0", "7: `weight` must be from 1 to 10000"),
        (loops_argument, "lang = \"c\"", "5: the rule `step` has no choice for fortran"),
        (
            "[rules.step]",
            "[rules.lower]\nsort = 'lower'\n\
             choices = [{ make = 'lower', value = 0, lang = 'c' }]\n[rules.step]",
            "7: `lang` of `lower` must be fortran",
        ),
        (
            kernel_choice,
            r#"{ make = "call", steps = 1 }"#,
            "5: the rule `step` cannot terminate in c: every choice is recursive",
        ),
        ("rules.step", "rules.spare", "5: the rule `spare` is unreachable from `program`"),
        (
            "section-map",
            "section-mop",
            "3: `section-mop` is not a built-in grammar; did you mean `section-map`?",
        ),
        ("format = 1", "format = 2", "1: unsupported format 2; expected 1"),
        (
            "sort =",
            "sorts =",
            "6: unknown field `sorts`, expected `sort` or `choices`; did you mean `sort`?",
        ),
    ];
    for (original, replacement, expected_message) in cases {
        let text = CUSTOM_GRAMMAR.replace(original, replacement);
        let error = Grammar::from_toml("own.toml", &text).unwrap_err();
        assert_eq!(error.to_string(), format!("own.toml:{expected_message}"));
    }
}

/// Asserts that the table after `header` in `docs/<page>` consists of `expected_rows`, each of
/// which starts with a newline. `UPDATE_DOCS=1 cargo test` rewrites the table instead.
fn assert_docs_table(page: &str, header: &str, expected_rows: String) {
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let start = text.find(header).unwrap() + header.len();
    let end = text[start..].find("\n\n").map_or(text.len() - 1, |length| start + length);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        let updated_text = [&text[..start], &expected_rows, &text[end..]].concat();
        return std::fs::write(path, updated_text).unwrap();
    }
    assert_eq!(text[start..end], expected_rows, "{page} is out of date; run with UPDATE_DOCS=1");
}

/// Formats the row of `spec` in the production table of `docs/grammar.md`.
fn format_production_row(spec: &ProductionSpec) -> String {
    let ProductionSpec { name, sort, documentation, .. } = spec;
    let mut arguments = spec.list_parameters().into_iter().map(|parameter| {
        if parameter.key == parameter.sort {
            format!("`{}`", parameter.key)
        } else {
            format!("`{}` ({})", parameter.key, parameter.sort)
        }
    });
    let langs = spec.list_supported_langs();
    let restriction = if langs == Lang::VARIANTS {
        String::new()
    } else {
        format!(" ({})", langs.iter().join(", "))
    };
    let arguments = arguments.join(", ");
    format!("\n| {sort} | `{name}`{restriction} | {arguments} | {} |", documentation.trim())
}

#[test]
fn docs_list_every_production_feature_rule_and_ambiguity() {
    let production_rows = PRODUCTION_SPECS.iter().map(format_production_row).collect();
    assert_docs_table("grammar.md", "| Generates |\n|---|---|---|---|", production_rows);
    let feature_rows = Features::all()
        .iter()
        .map(|feature| format!("\n| `{feature}` | {} |", feature.get_description()));
    assert_docs_table("grammar.md", "| Feature | Meaning |\n|---|---|", feature_rows.collect());
    let rule_rows = (Rules::all().iter())
        .map(|rule| format!("\n| `{rule}` | {} | {} |", rule.section(), rule.summary()));
    assert_docs_table("legality.md", "| Section | Says |\n|---|---|---|", rule_rows.collect());
    let ambiguity_rows = (EnumSet::<Ambiguity>::all().iter())
        .map(|ambiguity| format!("\n| `{ambiguity}` | {} |", ambiguity.summary()));
    assert_docs_table("legality.md", "| Zone | Refused |\n|---|---|", ambiguity_rows.collect());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 150, ..Default::default() })]

    /// Replaces one string literal of a built-in grammar with another one, or with random text.
    #[test]
    fn corrupted_grammar_is_rejected_with_a_location_or_generates_legal_programs(
        family in prop::sample::select(&BUILTIN_FAMILIES[..]),
        target in any::<Index>(),
        source in any::<Index>(),
        random_text in prop::option::weighted(0.2, "\\PC{0,6}|-?[0-9]{1,8}"),
    ) {
        let mut fragments = find_builtin_source(family).unwrap().split('"').collect_vec();
        let to_literal_index = |index: Index| 2 * index.index(fragments.len() / 2) + 1;
        let (target_index, source_index) = (to_literal_index(target), to_literal_index(source));
        fragments[target_index] = random_text.as_deref().unwrap_or(fragments[source_index]);
        match Grammar::from_toml("corrupted.toml", &fragments.join("\"")) {
            Err(error) => prop_assert!(error.to_string().contains(".toml:"), "{error}"),
            Ok(grammar) => {
                let result = generate_program(&grammar, &Constraints::new(Lang::Fortran, 2), &mut create_rng(0));
                prop_assert!(result.iter().all(|(program, _)| analyse(program).is_ok()));
            }
        }
    }

    #[test]
    fn random_text_is_rejected_as_grammar_and_as_program(text in "(?s).{0,200}") {
        prop_assert!(Grammar::from_toml("random.toml", &text).is_err());
        prop_assert!(Program::from_toml("random.toml", &text).is_err());
    }
}

/// Ids name stored programs and appear in reports, so they must not change by accident.
#[test]
fn program_ids_are_pinned() {
    let grammar = Grammar::load_builtin("mapper-chain").unwrap();
    let generate_id = |lang| {
        let constraints = Constraints { allows_section_writes: true, ..Constraints::new(lang, 3) };
        derive_program(&grammar, &constraints, &mut create_rng(2)).unwrap().program.compute_id()
    };
    assert_eq!(generate_id(Lang::C), "mapper-chain-c-d3-b9de00ee60d6420f");
    assert_eq!(generate_id(Lang::Fortran), "mapper-chain-fortran-d3-8c3c453cade5e3a2");
    let mut seed_program =
        load_seeds().into_iter().find(|seed| seed.family == "multithread").unwrap();
    seed_program.objects[0].storage = crate::ir::Storage::Heap;
    assert_eq!(seed_program.compute_id(), "multithread-fortran-d1-0904e17e65fea6f8");
}
