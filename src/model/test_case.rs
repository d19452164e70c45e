//! A legal program with its analysis.

use std::sync::OnceLock;

use super::analysis::{Analysis, CheckKind};
use super::rejection::Rejection;
use super::{analyse, interpret_program};
use crate::ir::{Program, Step, iter_steps};

/// A program that the model accepts.
#[derive(Clone, Debug)]
pub struct TestCase {
    /// The program.
    pub program: Program,
    /// Its features, checks and coverage.
    pub analysis: Analysis,
    /// Computed on first use, because most reduction candidates are never run.
    id: OnceLock<String>,
}

impl TestCase {
    /// Analyses `program`. Fails if the model rejects it.
    pub fn new(program: Program) -> Result<TestCase, Rejection> {
        let analysis = analyse(&program)?;
        Ok(TestCase::from((program, analysis)))
    }

    /// Like [`TestCase::new`], but accepts a program whose only violation is
    /// `grey-f-section-variable`, which existing workspaces contain. The result must not be run.
    pub fn new_for_display(program: Program) -> Result<TestCase, Rejection> {
        let analysis = interpret_program(&program, true)
            .map_err(|violation| Rejection::new(violation, &program))?;
        Ok(TestCase::from((program, analysis)))
    }

    /// The program id.
    pub fn id(&self) -> &str {
        self.id.get_or_init(|| self.program.compute_id())
    }

    /// Whether any kernel is expected to run on the device.
    pub fn launches_kernel(&self) -> bool {
        self.analysis.kernel_launch_count > 0
    }

    /// Returns true if a `parallel` step starts before the first device construct, and there is no
    /// presence or address check, whose guard is a device construct that precedes all steps.
    pub fn starts_in_threads(&self) -> bool {
        let is_parallel = |step: &Step| matches!(step, Step::Parallel(_));
        let mut steps = iter_steps(&self.program.steps);
        steps
            .find(|step| is_parallel(step) || step.get_directive().is_some())
            .is_some_and(is_parallel)
            && self.analysis.checks.iter().all(|check| check.kind == CheckKind::Value)
    }
}

impl From<(Program, Analysis)> for TestCase {
    fn from((program, analysis): (Program, Analysis)) -> TestCase {
        TestCase { program, analysis, id: OnceLock::new() }
    }
}
