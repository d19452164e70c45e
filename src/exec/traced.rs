//! A test case that is instrumented to log its device data environment.

use super::result::RunResult;
use crate::diagnose::{Divergence, RunEnd, TracedRun};
use crate::emit::{self, BatchFragment};
use crate::ir::Program;
use crate::model::{self, ExpectedTrace, TestCase};
use crate::toolchain::{Observation, Outcome};

/// A test case with the state that it must have at each construct boundary.
pub(super) struct TracedCase {
    /// The original with canonical names, and without in-process repetition.
    case: TestCase,
    trace: ExpectedTrace,
}

impl TracedCase {
    /// Builds a canonical copy of `original` with `repeat_count` 0, and its expected trace.
    pub fn new(original: &TestCase) -> TracedCase {
        let program = Program { repeat_count: 0, ..original.program.to_canonical() };
        let trace = model::compute_expected_trace(&program).expect("the original is legal");
        TracedCase { case: TestCase::new(program).expect("the original is legal"), trace }
    }

    /// Emits the source of the program as a batch fragment with trace instrumentation.
    pub fn emit_fragment(&self) -> BatchFragment {
        emit::emit_traced_fragment(&self.case.program, &self.case.analysis, &self.trace)
    }

    /// Classifies `observation`, and diagnoses it if it is a run-time failure. The divergence's
    /// line refers to the standalone source of `original`.
    pub fn diagnose_observation(
        &self,
        original: &TestCase,
        observation: &Observation,
        observes_kernels: bool,
    ) -> RunResult {
        let result = RunResult::new(&self.case, observation);
        if !observation.outcome.fails_at_run_time() {
            return result;
        }
        // A check that failed before a crash is the earlier symptom.
        let mismatches = emit::parse_mismatches(&observation.stdout);
        let failed_check = mismatches.first().and_then(|mismatch| mismatch.check_id.checked_sub(1));
        let run = TracedRun {
            program: &self.case.program,
            analysis: &self.case.analysis,
            trace: &self.trace,
            records: &observation.trace,
            observes_kernels,
            end: match (failed_check, observation.outcome) {
                (Some(check_index), _) => RunEnd::FailedCheck(check_index),
                (None, Outcome::Hang) => RunEnd::Hang,
                (None, _) => RunEnd::Crash(&observation.message),
            },
        };
        let divergence = run.find_divergence().map(|divergence| {
            let TestCase { program, analysis, .. } = original;
            let directive = emit::locate_directive(program, analysis, divergence.step_index);
            let line = directive.map_or(divergence.line, |directive| directive.line_number);
            Divergence { line, ..divergence }
        });
        RunResult { divergence, ..result }
    }
}
