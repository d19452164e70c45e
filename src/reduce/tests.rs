//! Tests of the minimizer, substitutions and trigger inference. A simulated defect is a predicate
//! on programs.

use std::convert::Infallible;

use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

use super::edit::{Edit, list_dimensions, list_edits};
use super::trigger_inference::adds_discriminating_feature;
use super::*;
use crate::emit;
use crate::generate::{Constraints, Grammar, generate_program};
use crate::ir::{Feature, Features, KernelForm, Lang, Program, Step, iter_steps};
use crate::model::{CheckKind, TestCase};

const ROUND_SIZE: usize = 48;

const MAPPER_CHAIN_TOML: &str = r#"
lang = "c"
types = [
  { name = "t1", members = [{ name = "n", type = "size 4" }, { name = "p", type = "*[6]double" }, { name = "x", type = "[3]int" }] },
  { name = "t2", members = [{ name = "y", type = "long" }, { name = "s", type = "t1" }] },
  { name = "t3", members = [{ name = "q", type = "*[2]t2" }, { name = "z", type = "short" }] },
]
mappers = [
  { of = "t1", clauses = ["tofrom: v", "tofrom: v.p^[1:4 .n]"] },
  { of = "t2", clauses = ["tofrom: v.y", "tofrom: v.s"] },
  { of = "t3", name = "m", clauses = ["tofrom: v", "tofrom: v.q^[0:2]"] },
]
objects = [{ name = "a", type = "t3", storage = "heap" }, { name = "b", type = "[20000]int", storage = "static" }]
steps = [
  { write = "a" },
  { write = "b" },
  { enter = { clauses = ["mapper(m) to: a"] } },
  { enter = { clauses = ["mapper(m) to: a", "to: b"] } },
  { kernel = { directive = { clauses = ["mapper(m) tofrom: a"] }, shape = "parallel", ops = ["add a.q^[0:2].s.p^[1:4]", "add b[0:20000]"] } },
  { update = { clauses = ["mapper(m) from: a"] } },
  { exit = { clauses = ["mapper(m) delete: a"] } },
  { exit = { clauses = ["from: b"] } },
  { check = "a" },
  { check = "b" },
]
"#;

const MAPPED_POINTEE_TOML: &str = r#"
lang = "c"
types = [{ name = "t1", members = [{ name = "p", type = "*[8]int" }] }]
mappers = [{ of = "t1", clauses = ["tofrom: v", "tofrom: v.p^[0:8]"] }]
objects = [{ name = "a", type = "t1" }]
steps = [
  { kernel = { directive = { clauses = ["tofrom: a"] }, ops = ["write a.p^[0:8]"] } },
  { check = "a" },
]
"#;

const LARGE_ARRAY_TOML: &str = r#"
lang = "c"
objects = [{ name = "a", type = "[131072]int", storage = "heap" }]
steps = [
  { write = "a" },
  { check = "a" },
  { kernel = { directive.clauses = ["tofrom: a"], ops = ["add a[0:131072]"] } },
  { check = "a" },
]
"#;

/// Parses `toml`, a legal program without the `format` and `family` keys.
fn parse_candidate(toml: &str) -> TestCase {
    let toml = format!("format = 1\nfamily = \"test\"\n{toml}");
    let program = Program::from_toml("test", &toml).unwrap();
    TestCase::new(program).unwrap()
}

/// Runs `minimizer` to its fixed point with the predicate `fails`, and returns the round count.
fn run_all_rounds(minimizer: &mut Minimizer, fails: impl Fn(&TestCase) -> bool) -> u32 {
    let predicate = |candidates: &[&TestCase]| {
        let results = candidates.iter().map(|candidate| match fails(candidate) {
            true => PredicateResult::Fails,
            false => PredicateResult::Passes,
        });
        Ok::<_, Infallible>(results.collect())
    };
    let mut round_count = 0;
    while minimizer.run_round(predicate).unwrap() {
        round_count += 1;
    }
    round_count
}

/// Reduces `initial` with the predicate `fails`, and asserts that no single edit reduces the result
/// further. Returns the minimizer and the round count.
fn reduce_to_fixed_point(
    initial: &TestCase,
    selector: CheckSelector,
    fails: impl Fn(&TestCase) -> bool,
) -> (Minimizer, u32) {
    let mut minimizer = Minimizer::new(initial.clone(), selector, ROUND_SIZE);
    let round_count = run_all_rounds(&mut minimizer, &fails);
    let best = minimizer.best();
    assert!(fails(best));
    let is_reducible = (list_edits(&best.program).iter())
        .filter(|edit| edit.is_used_by_minimizer)
        .map(Edit::build_program)
        .filter(|edited| compute_cost(edited) < compute_cost(&best.program))
        .filter_map(|edited| selector.validate_candidate(edited))
        .any(|edited| {
            fails(&edited)
                && !adds_discriminating_feature(best.analysis.features, edited.analysis.features)
        });
    assert!(!is_reducible, "not a fixed point:\n{}", best.program.to_toml());
    (minimizer, round_count)
}

/// Returns the predicate of a simulated defect that requires all of `features`.
fn require_features(features: Features) -> impl Fn(&TestCase) -> bool {
    move |candidate| candidate.analysis.features.is_superset(features)
}

/// Selects the last check of `candidate` whose access path ends at the object or member `name`.
fn select_last_check(candidate: &TestCase, name: &str) -> CheckSelector {
    let check = candidate.analysis.checks.iter().rfind(|check| {
        check.access_path.iter_members().next_back().unwrap_or(check.access_path.root).as_str()
            == name
    });
    CheckSelector::from_check(check.unwrap())
}

#[test]
fn mapper_chain_reduces_to_one_mapper_in_few_rounds() {
    let initial = parse_candidate(MAPPER_CHAIN_TOML);
    let fails = require_features(Feature::MapperPointee.into());
    let (minimizer, round_count) =
        reduce_to_fixed_point(&initial, select_last_check(&initial, "p"), fails);
    let best = &minimizer.best().program;
    let counts =
        (best.types.len(), best.iter_members().count(), best.mappers.len(), best.steps.len());
    assert_eq!(counts, (1, 1, 1, 3), "{}", best.to_toml());
    assert!(round_count <= 8, "{round_count} rounds");
}

#[test]
fn reduction_adds_no_feature_that_triggers_another_defect() {
    let initial = parse_candidate(MAPPER_CHAIN_TOML);
    assert!(!initial.analysis.features.contains(Feature::StructWithMember));
    let triggers = Feature::MapperPointee | Feature::StructWithMember;
    let fails = |candidate: &TestCase| !candidate.analysis.features.is_disjoint(triggers);
    let (minimizer, _) = reduce_to_fixed_point(&initial, select_last_check(&initial, "p"), fails);
    assert_eq!(minimizer.best().analysis.features & triggers, Feature::MapperPointee);
}

#[test]
fn reduction_keeps_selected_check_when_every_candidate_fails() {
    let initial = parse_candidate(MAPPER_CHAIN_TOML);
    let (minimizer, _) =
        reduce_to_fixed_point(&initial, select_last_check(&initial, "b"), |_| true);
    let checks = &minimizer.best().analysis.checks;
    assert_eq!(checks.iter().map(|check| check.access_path.to_string()).collect_vec(), ["b"]);
}

#[test]
fn bisection_finds_minimum_failing_array_length() {
    let initial = parse_candidate(MAPPER_CHAIN_TOML);
    let fails = |candidate: &TestCase| {
        list_dimensions(&candidate.program).iter().any(|(_, length)| *length >= 13_108)
    };
    let (minimizer, round_count) =
        reduce_to_fixed_point(&initial, select_last_check(&initial, "b"), fails);
    assert_eq!(iter_length_thresholds(&minimizer.best().program).collect_vec(), [13_108]);
    assert!(round_count <= 12, "{round_count} rounds");
}

#[test]
fn inlining_a_mapper_maps_the_same_list_items() {
    let initial = parse_candidate(MAPPED_POINTEE_TOML);
    let inlined = (list_substitutions(&initial, &select_last_check(&initial, "p")).into_iter())
        .find(|substitution| substitution.kind == EditKind::InlineMappers);
    let program = inlined.unwrap().candidate.program;
    let clauses = program.steps[0].get_directive().unwrap().clauses.iter().join("; ");
    assert_eq!((program.mappers.len(), &*clauses), (0, "tofrom: a; tofrom: a.p^[0:8]"));
}

#[test]
fn substitutions_keep_kernel_launches_and_selected_check() {
    let initial = parse_candidate(MAPPER_CHAIN_TOML);
    let selector = select_last_check(&initial, "p");
    let listed = list_substitutions(&initial, &selector);
    for expected in [
        EditKind::InlineMappers,
        EditKind::DeleteToReleases,
        EditKind::ChangeKernelForm { to: KernelForm::Serial },
    ] {
        assert!(listed.iter().any(|substitution| substitution.kind == expected), "no {expected:?}");
    }
    for Substitution { kind, candidate, .. } in listed {
        assert_eq!(candidate.analysis.kernel_launch_count, 1, "{kind:?}");
        let mut checks = candidate.analysis.checks.iter();
        assert!(checks.any(|check| selector.matches_check(&candidate.program, check)), "{kind:?}");
    }
}

#[test]
fn substitutions_have_distinct_descriptions_that_name_their_subject() {
    let listed = list_substitutions(&parse_candidate(MAPPER_CHAIN_TOML), &CheckSelector::default());
    let descriptions = listed.iter().map(|substitution| &*substitution.description).collect_vec();
    assert!(descriptions.iter().all_unique(), "{descriptions:#?}");
    let expected = "`map(alloc:)` instead of `map(to:)` for `a` on `target enter data`";
    assert!(descriptions.contains(&expected), "{descriptions:#?}");
}

#[test]
fn edit_kinds_round_trip_through_json() {
    for edit in list_edits(&parse_candidate(MAPPER_CHAIN_TOML).program) {
        let json = serde_json::to_string(&edit.kind).unwrap();
        assert_eq!(serde_json::from_str::<EditKind>(&json).unwrap(), edit.kind, "{json}");
    }
}

#[test]
fn trigger_has_required_features_and_omits_replaceable_ones() {
    let initial = parse_candidate(MAPPER_CHAIN_TOML);
    let required = Feature::MapDelete | Feature::CountAboveOne | Feature::Mapper;
    let (minimizer, _) =
        reduce_to_fixed_point(&initial, CheckSelector::default(), require_features(required));
    let trigger = minimizer.collect_observations().infer_alternatives();
    assert_eq!(
        compute_discriminating_features(&trigger),
        Feature::MapDelete | Feature::Mapper | Feature::MapperOnData
    );
    for alternative in &trigger {
        assert!(alternative.is_superset(required) && !alternative.contains(Feature::Kernel));
    }
    assert!(compute_discriminating_features(&trigger).contains(Feature::MapDelete));
}

#[test]
fn trigger_has_one_alternative_for_each_failing_feature_set() {
    let mut observations =
        FeatureObservations::new(Feature::Struct | Feature::AllocatableScalar, Features::all());
    observations.record_result(Feature::Struct | Feature::AllocatableArray, PredicateResult::Fails);
    observations.record_result(Feature::Struct.into(), PredicateResult::Passes);
    let allocatables = [Feature::AllocatableScalar, Feature::AllocatableArray];
    assert_eq!(
        observations.infer_alternatives(),
        allocatables.map(|feature| feature | Feature::Struct)
    );
}

/// Generates one program for each grammar and language, and simulates a defect that requires two of
/// its features.
#[test]
fn generated_programs_reduce_to_short_reproducers_with_matching_triggers() {
    let mut rng = ChaCha8Rng::seed_from_u64(5);
    let mut line_counts = Vec::new();
    for (name, &lang) in Grammar::list_builtin_names().into_iter().cartesian_product(Lang::VARIANTS)
    {
        let grammar = Grammar::load_builtin(name).unwrap();
        let (program, analysis) =
            generate_program(&grammar, &Constraints::new(lang, 2), &mut rng).unwrap();
        let required: Features =
            analysis.features.iter().choose_multiple(&mut rng, 2).into_iter().collect();
        let selector =
            analysis.checks.choose(&mut rng).map(CheckSelector::from_check).unwrap_or_default();
        let initial = TestCase::from((program, analysis));
        let (minimizer, round_count) =
            reduce_to_fixed_point(&initial, selector, require_features(required));
        let id = initial.program.compute_id();
        assert!(round_count <= 10, "{id} took {round_count} rounds");
        let trigger = minimizer.collect_observations().infer_alternatives();
        let is_match = |alternative: &Features| alternative.is_subset(initial.analysis.features);
        assert!(trigger.iter().any(is_match), "{trigger:?} does not match {id}");
        let TestCase { program, analysis, .. } = minimizer.best();
        let source = emit::emit_standalone(program, analysis);
        line_counts.push(source.lines().filter(|line| !line.is_empty()).count());
    }
    line_counts.sort_unstable();
    assert!(line_counts[line_counts.len() / 2] <= 30, "{line_counts:?}");
}

#[test]
fn first_round_only_truncates_large_arrays() {
    let mut minimizer =
        Minimizer::new(parse_candidate(LARGE_ARRAY_TOML), CheckSelector::default(), 24);
    let mut lengths = Vec::new();
    let has_run = minimizer.run_round(|candidates| {
        let dimensions =
            candidates.iter().flat_map(|candidate| list_dimensions(&candidate.program));
        lengths.extend(dimensions.map(|(_, length)| length));
        Ok::<_, ()>(vec![PredicateResult::Passes; candidates.len()])
    });
    assert_eq!((has_run, lengths), (Ok(true), vec![8, 32768, 2]));
}

#[test]
fn pointer_to_allocatable_is_only_a_control_when_program_has_mapper() {
    let initial =
        parse_candidate(&MAPPED_POINTEE_TOML.replace("lang = \"c\"", "lang = \"fortran\""));
    let triggers = Feature::MapperPointee | Feature::AllocatableArray;
    let fails = |candidate: &TestCase| !candidate.analysis.features.is_disjoint(triggers);
    let (minimizer, _) = reduce_to_fixed_point(&initial, CheckSelector::default(), fails);
    let best = minimizer.best();
    assert!(best.analysis.features.contains(Feature::MapperPointee), "{}", best.program.to_toml());
    let listed = list_substitutions(best, &CheckSelector::default());
    assert!(listed.iter().any(|substitution| substitution.kind == EditKind::PointerToAllocatable));
}

#[test]
fn reduction_removes_module_that_declares_no_type() {
    let initial = parse_candidate(
        "lang = 'fortran'\nmodule = true\nobjects = [{ name = 'a', type = 'int' }]\n\
         steps = [{ write = 'a' }, { kernel = { directive.clauses = ['tofrom: a'], \
         ops = ['add a'] } }, { check = 'a' }]",
    );
    let (minimizer, _) = reduce_to_fixed_point(&initial, CheckSelector::default(), |_| true);
    assert!(!minimizer.best().program.uses_module);
}

#[test]
fn strengthening_adds_value_and_address_checks_to_a_program_without_checks() {
    let unchecked = parse_candidate(&MAPPED_POINTEE_TOML.replace(r#"{ check = "a" },"#, ""));
    let strengthened = list_strengthened_cases(&unchecked);
    assert_eq!(strengthened[0].program, parse_candidate(MAPPED_POINTEE_TOML).program);
    let last_checks = &strengthened.last().unwrap().analysis.checks;
    for kind in [CheckKind::Value, CheckKind::Presence, CheckKind::Address] {
        assert!(last_checks.iter().any(|check| check.kind == kind), "{kind}");
    }
}

#[test]
fn strengthening_keeps_the_directives_of_generated_programs() {
    let list_directives = |case: &TestCase| {
        iter_steps(&case.program.steps).filter_map(Step::get_directive).cloned().collect_vec()
    };
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    for (name, &lang) in Grammar::list_builtin_names().into_iter().cartesian_product(Lang::VARIANTS)
    {
        let grammar = Grammar::load_builtin(name).unwrap();
        let case = TestCase::from(
            generate_program(&grammar, &Constraints::new(lang, 1), &mut rng).unwrap(),
        );
        let directives = list_directives(&case);
        let checked = add_all_checks(&case);
        assert_eq!(list_directives(&checked), directives, "{}", case.id());
        assert!(checked.analysis.checks.len() >= case.analysis.checks.len(), "{}", case.id());
        for strengthened in list_strengthened_cases(&case) {
            let mut remaining = list_directives(&strengthened).into_iter();
            assert!(
                directives.iter().all(|directive| remaining.contains(directive)),
                "{}",
                case.id()
            );
        }
    }
}
