//! Tests of reproduction, reduction and trigger inference with a fake [`Runner`].

use std::sync::atomic::{AtomicU32, Ordering};

use enumset::enum_set;

use super::Conclusion;
use super::predicate::{Method, Platform};
use super::queue::{sort_by_priority, triage_in_parallel};
use super::reduction::{Reduction, reduce_failure};
use super::reproduction::reproduce_failure;
use super::substitutions::evaluate_substitutions;
use crate::diagnose::{Divergence, DivergenceKey, DivergenceKind, Layer, Properties, Property};
use crate::exec::failure::Failure;
use crate::exec::result::{RunResult, Symptom};
use crate::exec::run::{BatchOptions, Runner};
use crate::exec::signature::Signature;
use crate::ir::{Modifier, Program, iter_steps};
use crate::model::{Phase, Rule, TestCase};
use crate::toolchain::{Error, Outcome, Result, Variant};

/// Has `always` on `a`, and `close` on `b`.
const PROGRAM: &str = "format = 1\nfamily = 'test'\nlang = 'c'
objects = [{ name = 'a', type = '[4]int' }, { name = 'b', type = 'int' }]
steps = [
  { write = 'a' },
  { write = 'b' },
  { kernel = { directive.clauses = ['always, tofrom: a[0:4]'], ops = ['add a[0:4]'] } },
  { kernel = { directive.clauses = ['close, tofrom: b'], ops = ['add b'] } },
  { check = 'a' },
]";

#[derive(Clone, Copy, PartialEq)]
enum BuildKind {
    Standalone,
    Batch,
    TracedBatch,
}

/// Computes each result with a function.
struct FakeRunner<F>(F);

impl<F: Fn(&TestCase, &Variant, BuildKind) -> Result<RunResult> + Sync> FakeRunner<F> {
    fn run_until(
        &self,
        case: &TestCase,
        variant: &Variant,
        kind: BuildKind,
        mut is_done: impl FnMut(&RunResult) -> bool,
    ) -> Result<RunResult> {
        loop {
            let mut result = self.0(case, variant, kind)?;
            result.divergence.take_if(|_| kind != BuildKind::TracedBatch);
            if is_done(&result) {
                return Ok(result);
            }
        }
    }

    fn reduce_program(&self) -> anyhow::Result<Option<Reduction<'_>>> {
        let platform = Platform {
            runner: self,
            batch_size: Some(8),
            simplest_variant: create_variant("-O0"),
            has_expensive_crashes: false,
        };
        match reproduce_failure(&platform, &create_variant("-O2 -g -fPIC"), &parse_case(), None)? {
            Some(initial) => reduce_failure(&initial, &|_, _| Ok(())),
            None => Ok(None),
        }
    }
}

impl<F: Fn(&TestCase, &Variant, BuildKind) -> Result<RunResult> + Sync> Runner for FakeRunner<F> {
    fn run_standalone_until(
        &self,
        variant: &Variant,
        case: &TestCase,
        is_done: &mut dyn FnMut(&RunResult) -> bool,
    ) -> Result<RunResult> {
        self.run_until(case, variant, BuildKind::Standalone, is_done)
    }

    fn run_batched_until(
        &self,
        runs: &[(&TestCase, &Variant)],
        options: BatchOptions,
        is_done: &mut dyn FnMut(usize, &RunResult) -> bool,
    ) -> Result<Vec<RunResult>> {
        let kind = if options.is_traced { BuildKind::TracedBatch } else { BuildKind::Batch };
        (runs.iter().enumerate())
            .map(|(index, (case, variant))| {
                self.run_until(case, variant, kind, |result| is_done(index, result))
            })
            .collect()
    }

    fn compile_standalone(&self, variant: &Variant, case: &TestCase) -> Result<RunResult> {
        self.run_standalone(variant, case)
    }
}

fn parse_case() -> TestCase {
    TestCase::new(Program::from_toml("test", PROGRAM).unwrap()).unwrap()
}

fn create_variant(flags: &str) -> Variant {
    Variant { flags: flags.into(), ..Variant::host() }
}

fn has_modifier(case: &TestCase, modifier: Modifier) -> bool {
    let directives = iter_steps(&case.program.steps).filter_map(|step| step.get_directive());
    directives
        .flat_map(|directive| &directive.clauses)
        .any(|clause| clause.modifiers.contains(modifier))
}

fn create_crash(message: &str, divergence: Option<(DivergenceKind, Properties)>) -> RunResult {
    let divergence = divergence.map(|(kind, properties)| Divergence {
        key: DivergenceKey { kind, phase: Phase::Entry, layer: Layer::Runtime, properties },
        construct: String::new(),
        line: 1,
        clause: None,
        item: String::new(),
        expected: String::new(),
        actual: String::new(),
        rule: enumset::EnumSet::<Rule>::all().iter().next().unwrap(),
        layer_reason: String::new(),
        fault: None,
        step_index: 0,
    });
    let symptoms = vec![Symptom { signature: Signature::from(message.to_owned()), mismatch: None }];
    RunResult { symptoms, divergence, ..RunResult::from_outcome(Outcome::Crash) }
}

fn crash_if(condition: bool) -> Result<RunResult> {
    Ok(if condition {
        create_crash("killed by SIGSEGV", None)
    } else {
        RunResult::from_outcome(Outcome::Pass)
    })
}

#[test]
fn reduction_keeps_the_divergence_where_a_smaller_program_has_the_same_symptom() {
    let runner = FakeRunner(|case: &TestCase, _: &Variant, _| {
        let is_section =
            case.program.objects.iter().any(|object| object.ty.to_string().starts_with('['));
        let properties = if is_section {
            Property::Always | Property::Section
        } else {
            enum_set!(Property::Always)
        };
        Ok(create_crash(
            "killed by SIGSEGV",
            Some(match has_modifier(case, Modifier::Always) {
                true => (DivergenceKind::MissingCopyToDevice, properties),
                false => (DivergenceKind::MissingAttach, Properties::empty()),
            }),
        ))
    });
    let reduction = runner.reduce_program().unwrap().unwrap();
    let reproducer = &reduction.reproducer;
    assert!(has_modifier(&reproducer.case, Modifier::Always));
    assert!(!has_modifier(&reproducer.case, Modifier::Close));
    assert_eq!(reproducer.predicate.variant.flags, "-O0");

    let substitutions = evaluate_substitutions(reproducer, &reduction.method).unwrap();
    let divergence = reduction.find_divergence().unwrap();
    let key = reduction.infer_trigger(divergence.as_ref(), &substitutions).divergences[0].key;
    assert_eq!(
        (key.kind, key.properties),
        (DivergenceKind::MissingCopyToDevice, Property::Always.into())
    );
}

#[test]
fn reduction_does_not_trade_a_crash_for_a_hang() {
    let runner = FakeRunner(|case: &TestCase, _: &Variant, _| {
        let timeout = crate::toolchain::ProcessSignature::Timeout.to_string();
        let message =
            if has_modifier(case, Modifier::Close) { "killed by SIGSEGV" } else { &timeout };
        Ok(create_crash(message, Some((DivergenceKind::WrongExtent, Properties::empty()))))
    });
    let reproducer = runner.reduce_program().unwrap().unwrap().reproducer;
    assert!(has_modifier(&reproducer.case, Modifier::Close));
}

#[test]
fn a_result_that_fails_only_in_a_batch_is_reduced_again_standalone() {
    let runner = FakeRunner(|case: &TestCase, _: &Variant, kind| {
        crash_if(kind != BuildKind::Standalone || has_modifier(case, Modifier::Close))
    });
    let reduction = runner.reduce_program().unwrap().unwrap();
    assert!(matches!(reduction.method, Method::Standalone(1)));
    assert!(has_modifier(&reduction.reproducer.case, Modifier::Close));
    assert_eq!(reduction.reproducer.case.program.objects.len(), 1);
}

#[test]
fn only_the_required_flags_remain() {
    let runner = FakeRunner(|_: &TestCase, variant: &Variant, _| crash_if(variant.has_flag("-g")));
    assert_eq!(
        runner.reduce_program().unwrap().unwrap().reproducer.predicate.variant.flags,
        "-O2 -g"
    );
}

#[test]
fn an_intermittent_failure_is_reduced_with_repeated_runs() {
    let run_counts = parking_lot::Mutex::new(std::collections::HashMap::<String, u32>::new());
    let runner = FakeRunner(|case: &TestCase, variant: &Variant, _| {
        let mut run_counts = run_counts.lock();
        let run_count = run_counts.entry(format!("{} {variant}", case.id())).or_default();
        *run_count += 1;
        crash_if(has_modifier(case, Modifier::Always) && run_count.is_multiple_of(3))
    });
    let reproducer = runner.reduce_program().unwrap().unwrap().reproducer;
    assert!(!reproducer.is_deterministic() && has_modifier(&reproducer.case, Modifier::Always));
    assert_eq!(reproducer.case.program.objects.len(), 1);
}

#[test]
fn a_passing_program_is_not_reproduced_and_cancellation_is_an_error() {
    assert!(
        FakeRunner(|_: &TestCase, _: &Variant, _| crash_if(false))
            .reduce_program()
            .unwrap()
            .is_none()
    );
    let call_count = AtomicU32::new(0);
    let runner = FakeRunner(|_: &TestCase, _: &Variant, _| {
        match call_count.fetch_add(1, Ordering::Relaxed) {
            0..6 => crash_if(true),
            _ => Err(Error::Interrupted),
        }
    });
    assert!(runner.reduce_program().is_err_and(|error| super::is_interruption(&error)));
}

#[test]
fn one_failure_of_each_cause_precedes_the_second_of_any() {
    let create_failure = |id: &str, kind, known: Option<&str>| {
        let result = create_crash("killed by SIGSEGV", Some((kind, Properties::empty())));
        let failure = Failure::new(&parse_case(), "toolchain", &Variant::host(), &result).unwrap();
        Failure { id: id.into(), known: known.map(String::from), ..failure }
    };
    let sorted = sort_by_priority(vec![
        create_failure("a", DivergenceKind::WrongAttach, Some("finding")),
        create_failure("b", DivergenceKind::WrongExtent, None),
        create_failure("c", DivergenceKind::WrongExtent, None),
        create_failure("d", DivergenceKind::MissingAttach, None),
    ]);
    assert_eq!(sorted.iter().map(|failure| failure.id.as_str()).collect::<String>(), "bdca");
}

#[test]
fn failures_run_concurrently_only_if_their_causes_differ() {
    let create_failure = |kind| {
        let result = create_crash("killed by SIGSEGV", Some((kind, Properties::empty())));
        Failure::new(&parse_case(), "toolchain", &Variant::host(), &result).unwrap()
    };
    let (extent, attach) = (DivergenceKind::WrongExtent, DivergenceKind::MissingAttach);
    let failures = [extent, extent, extent, attach, attach, attach].map(create_failure);
    // Each call waits for one of the other cause, so a serial run could not finish.
    let (barrier, running) = (std::sync::Barrier::new(2), parking_lot::Mutex::new(Vec::new()));
    let conclusions = triage_in_parallel(failures.to_vec(), 4, |failure| {
        let was_running = running.lock().contains(&failure.get_cause());
        running.lock().push(failure.get_cause());
        barrier.wait();
        running.lock().retain(|cause| *cause != failure.get_cause());
        anyhow::ensure!(!was_running, "two failures of one cause run at once");
        Ok(Some(Conclusion::NotReproduced))
    });
    assert_eq!(conclusions.unwrap().len(), 6);

    let stop = |_: &Failure| Ok(Some(Conclusion::Stopped { best: None }));
    assert_eq!(triage_in_parallel(failures.to_vec(), 1, stop).unwrap().len(), 1);
}
