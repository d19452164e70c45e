//! Generated programs pass on the host, and their checks detect injected faults.
//! `MAPSMITH_SAMPLE=2000` takes that many programs for each family and language, and
//! `MAPSMITH_FAMILY=lifetime` or `'lifetime c'` narrows it.

use itertools::{Itertools, iproduct};
use mapsmith::exec::result::RunResult;
use mapsmith::exec::run::Runner;
use mapsmith::generate::{Constraints, Grammar, generate_program};
use mapsmith::ir::{Feature, Features, Lang};
use mapsmith::model::InjectedFault;
use mapsmith::model::TestCase;
use mapsmith::toolchain::{Outcome, Toolchain, Variant};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use strum::VariantArray;

use crate::support::{TestWorkspace, discover_toolchain, format_newest_compilers_config};

/// The feature combinations that no installed compiler runs correctly on the host.
fn list_host_unsupported_features(lang: Lang) -> Vec<Features> {
    use Feature::*;
    match lang {
        // Without an offload target, clang drops data directives along with their `depend`.
        // The second feature of each pair rules out GCC.
        Lang::C => {
            [Mapper, RepeatedItem, PointerBeforeSection].map(|other| DeferredData | other).to_vec()
        }
        // gfortran shares private data or drops `depend`; flang rejects these or aborts in libomp.
        Lang::Fortran => vec![
            DeferredData.into(),
            Firstprivate | HeapObject,
            Firstprivate | Procedure,
            PrivateScalar | OptionalDummy,
            TeamsKernel | HostThreads | Depend,
            TeamsKernel | HostThreads | Mapper,
        ],
    }
}

/// Programs of all depths, without the features that none of `toolchains` has.
fn generate_sample(
    family: &str,
    lang: Lang,
    default_size: u64,
    toolchains: &[Toolchain],
) -> Vec<TestCase> {
    let size = std::env::var("MAPSMITH_SAMPLE").map_or(default_size, |size| size.parse().unwrap());
    let grammar = Grammar::load_builtin(family).unwrap();
    let unsupported =
        toolchains.iter().map(|toolchain| toolchain.get_compiler(lang).unwrap().unsupported);
    let exclude = unsupported.fold(Features::all(), |all, unsupported| all & unsupported);
    let excluded_combinations = list_host_unsupported_features(lang);
    let program = |seed: u64| {
        let constraints = Constraints {
            excluded_features: exclude,
            excluded_combinations: excluded_combinations.clone(),
            ..Constraints::new(lang, 1 + seed as u32 % 4)
        };
        TestCase::from(
            generate_program(&grammar, &constraints, &mut ChaCha8Rng::seed_from_u64(seed)).unwrap(),
        )
    };
    (0..size).into_par_iter().map(program).collect()
}

fn list_family_language_pairs() -> Vec<(&'static str, Lang)> {
    let prefix = std::env::var("MAPSMITH_FAMILY").unwrap_or_default();
    let all = iproduct!(Grammar::list_builtin_names(), Lang::VARIANTS.iter().copied());
    all.filter(|(family, lang)| format!("{family} {lang}").starts_with(&prefix)).collect()
}

/// The toolchains, fastest first. Each runs the programs that did not pass on the previous ones.
fn discover_toolchains(config: &str) -> [Toolchain; 3] {
    let workspace = TestWorkspace::with_config(config);
    ["gcc-12-cpu", "gcc-16-cpu", "llvm-23-cpu"].map(|name| discover_toolchain(&workspace, name))
}

/// On the host, GCC needs no device copy of `declare target` variables.
fn discover_host_toolchains() -> [Toolchain; 3] {
    discover_toolchains(
        &format_newest_compilers_config().replace("c = 'gcc-16'", "c = 'gcc-16'\nunsupported = []"),
    )
}

fn run_cases(toolchain: &Toolchain, variant: &Variant, cases: &[&TestCase]) -> Vec<RunResult> {
    let size = cases.first().map_or(1, |case| toolchain.get_batch_size(case.program.lang));
    let runs = cases.iter().map(|&case| (case, variant)).collect_vec();
    runs.par_chunks(size)
        .flat_map(|batch| toolchain.run_batched(batch, Default::default()).unwrap())
        .collect()
}

fn fails_at_run_time(result: &RunResult) -> bool {
    result.outcome.fails_at_run_time()
}

#[test]
fn generated_programs_pass_on_the_host() {
    let (toolchains, mut failure_reports) = (discover_host_toolchains(), Vec::new());
    for (family, lang) in list_family_language_pairs() {
        let cases = generate_sample(family, lang, 16, &toolchains);
        let mut remaining = cases.iter().map(|case| (case, Vec::new())).collect_vec();
        // On the host, flang's kernels share their loop variables, and threads rarely race on one.
        for toolchain in toolchains.iter().chain([&toolchains[2]; 2]) {
            let run_results = run_cases(
                toolchain,
                &Variant::host(),
                &remaining.iter().map(|(case, _)| *case).collect_vec(),
            );
            remaining
                .iter_mut()
                .zip(run_results)
                .for_each(|((_, history), result)| history.push(result));
            remaining.retain(|(_, history)| {
                history.iter().all(|result| result.outcome != Outcome::Pass)
            });
        }
        // Some programs trigger a defect of each compiler, and so cannot be built at all.
        let (failed, unbuilt): (Vec<_>, Vec<_>) =
            remaining.iter().partition(|(_, history)| history.iter().any(fails_at_run_time));
        let reasons = unbuilt.iter().map(|(_, history)| {
            history[2].signature().map_or("unsupported".into(), ToString::to_string)
        });
        println!(
            "{family} {lang}: {} of {} pass; not built: {:?}",
            cases.len() - remaining.len(),
            cases.len(),
            reasons.counts()
        );
        assert!(4 * unbuilt.len() <= cases.len(), "{family} {lang}");
        failure_reports.extend(
            failed.iter().map(|(case, history)| format!("{history:?}\n{}", case.program.to_toml())),
        );
    }
    assert!(failure_reports.is_empty(), "{}", failure_reports.join("\n"));
}

#[test]
fn the_standalone_file_passes_on_the_host_and_c_is_also_cxx() {
    let (toolchains, mut results) = (discover_host_toolchains(), Vec::new());
    for (family, lang) in list_family_language_pairs() {
        for (index, case) in generate_sample(family, lang, 3, &toolchains).iter().enumerate() {
            let variant = Variant { cxx: lang == Lang::C && index % 3 == 0, ..Variant::host() };
            let run_results = toolchains
                .iter()
                .map(|toolchain| toolchain.run_standalone(&variant, case).unwrap());
            let run_results = run_results
                .take_while_inclusive(|result| result.outcome != Outcome::Pass)
                .collect_vec();
            let passed = run_results.last().unwrap().outcome == Outcome::Pass;
            assert!(
                passed || !run_results.iter().any(fails_at_run_time),
                "{}: {run_results:?}",
                case.id()
            );
            results.push(passed);
        }
    }
    assert!(10 * results.iter().filter(|passed| **passed).count() >= 9 * results.len());
}

#[test]
fn injected_faults_make_passing_programs_fail() {
    // GCC 16 copies whatever a mapper lists, which would undo an injected fault.
    let [gcc, _, llvm] = discover_toolchains(&format_newest_compilers_config());
    let toolchains = [gcc, llvm];
    let mut results = Vec::new();
    for (family, lang) in list_family_language_pairs() {
        let cases = generate_sample(family, lang, 8, &toolchains);
        let mut remaining = cases.iter().collect_vec();
        for toolchain in &toolchains {
            let variant = Variant { flags: "-O0".into(), ..toolchain.get_default_variant() };
            let run_results = run_cases(toolchain, &variant, &remaining);
            let (passing, rest): (Vec<_>, Vec<_>) = remaining
                .into_iter()
                .zip(run_results)
                .partition(|(_, result)| result.outcome == Outcome::Pass);
            remaining = rest.into_iter().map(|(case, _)| case).collect();
            let injected =
                iproduct!(&passing, InjectedFault::VARIANTS).filter_map(|((case, _), &fault)| {
                    let program = fault.inject_into(&case.program).filter(|candidate| {
                        InjectedFault::is_observable(candidate, &case.analysis)
                    })?;
                    Some((fault, TestCase::from((program, case.analysis.clone()))))
                });
            let injected = injected.collect_vec();
            let run_results = run_cases(
                toolchain,
                &variant,
                &injected.iter().map(|(_, case)| case).collect_vec(),
            );
            // An injected program that is not built tells nothing about its checks.
            let executed = injected
                .iter()
                .zip(run_results)
                .filter(|(_, result)| result.outcome == Outcome::Pass || fails_at_run_time(result));
            for ((fault, case), result) in executed {
                if !fails_at_run_time(&result) {
                    println!("{} passes {fault} in\n{}", toolchain.name(), case.program.to_toml());
                }
                results.push((family, *fault, fails_at_run_time(&result)));
            }
        }
    }
    let by_fault = results.iter().map(|(_, fault, detected)| (fault.to_string(), *detected));
    let by_family = results.iter().map(|(family, _, detected)| (family.to_string(), *detected));
    let groups = by_fault.chain(by_family).into_group_map();
    let rates = groups.iter().sorted().map(|(name, all)| {
        (name, all.iter().filter(|is_detected| **is_detected).count(), all.len())
    });
    let rates = rates.collect_vec();
    println!("caught, of planted: {rates:?}");
    // In isolation, mapper-chain has no passing program with `delete`: LLVM has a defect there.
    let faults = results.iter().map(|(_, fault, _)| fault.to_string()).unique().count();
    assert!(faults == InjectedFault::VARIANTS.len() || list_family_language_pairs().len() <= 2);
    let detected = results.iter().filter(|(_, _, detected)| *detected).count();
    assert!(100 * detected >= 95 * results.len(), "{detected} of {}", results.len());
    // Groups of the default sample are too small to hold each to 95%.
    assert!(rates.iter().all(|(_, detected, all)| 100 * detected >= 80 * all));
}
