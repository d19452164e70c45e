//! The calls that make a program log its device data environment.

use super::Emitter;
use crate::ir::{AccessPath, Segment};
use crate::model::{ExpectedTrace, Position, ProbeKind};

/// Starts a line that labels the step after it, followed by the step's index.
pub const STEP_LABEL: &str = "@step ";

/// What is added to a program's own statements.
#[derive(Clone, Copy)]
pub enum Instrumentation<'a> {
    None,
    /// Calls that register the probes of this trace and mark its boundaries.
    Trace(&'a ExpectedTrace),
    /// A [`STEP_LABEL`] line before each step. The result does not compile.
    StepLabels,
}

impl Emitter<'_> {
    /// If tracing, emits the call of `mapsmith_begin_trace` and the registration of every probe.
    pub(super) fn emit_trace_start(&mut self) {
        if matches!(self.instrumentation, Instrumentation::Trace(_)) {
            self.emit_trace_call("mapsmith_begin_trace", &[]);
            self.emit_probe_registrations(None);
        }
    }

    /// If tracing, emits the registration of the probes whose address or host value depends on the
    /// allocation `reallocated`, or of all probes if it is `None`.
    pub(super) fn emit_probe_registrations(&mut self, reallocated: Option<&AccessPath>) {
        let Instrumentation::Trace(trace) = self.instrumentation else { return };
        let scope = self.get_scope();
        for (index, probe) in trace.probes.iter().enumerate() {
            let path = self.canonicalize_path(&probe.access_path);
            let is_affected = |data: &AccessPath| {
                let pointer =
                    data.segments.strip_suffix(&[Segment::Deref]).unwrap_or(&data.segments);
                path.root == data.root && path.segments.starts_with(pointer)
            };
            if !reallocated.is_none_or(is_affected) {
                continue;
            }
            let (index, byte_count) = (index.to_string(), probe.kind.get_byte_size().to_string());
            let format_address =
                |path| self.syntax.format_integer_address(&scope.format_element(path));
            let parent = path.get_prefix(path.segments.len().saturating_sub(1));
            let parent_size =
                self.syntax.format_descriptor_search_size(&scope.format_element(&parent));
            match (probe.kind, parent_size) {
                (ProbeKind::Pointer { .. }, Some(parent_size)) => {
                    let (parent, target) = (format_address(&parent), format_address(&path));
                    let arguments = [index, parent, parent_size, target, byte_count];
                    self.emit_trace_call("mapsmith_watch_component", &arguments);
                }
                _ => self
                    .emit_trace_call("mapsmith_watch", &[index, format_address(&path), byte_count]),
            }
        }
    }

    /// Emits a `mapsmith_mark` call if the trace has a boundary at `position` of step `step_index`.
    /// With `StepLabels`, emits the step's label at `Position::Before` instead.
    pub(super) fn emit_boundary(&mut self, step_index: usize, position: Position) {
        match self.instrumentation {
            Instrumentation::StepLabels if position == Position::Before => {
                self.procedure.body.write_lines(&format!("{STEP_LABEL}{step_index}"));
            }
            Instrumentation::Trace(ExpectedTrace { boundaries, .. }) => {
                let found = boundaries.iter().position(|boundary| {
                    (boundary.step_index, boundary.position) == (step_index, position)
                });
                let Some(index) = found else { return };
                let next = boundaries.get(index + 1);
                let precedes_kernel =
                    next.is_some_and(|next| next.position == Position::KernelStart);
                let arguments = [index, precedes_kernel.into()].map(|number| number.to_string());
                self.emit_trace_call("mapsmith_mark", &arguments);
            }
            Instrumentation::None | Instrumentation::StepLabels => {}
        }
    }

    /// Emits a statement that calls `procedure` with `arguments`, whether or not tracing is
    /// enabled.
    fn emit_trace_call(&mut self, procedure: &str, arguments: &[String]) {
        self.emit_statement(&self.syntax.format_call(procedure, arguments));
    }
}
