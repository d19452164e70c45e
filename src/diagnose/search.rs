//! Selects, among all the differences of a traced run, the one that explains its failure.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::compare::{Difference, Interval};
use super::describe::{Evidence, Site, describe_lost_result, format_probe};
use super::divergence::{Divergence, DivergenceKind, Layer};
use super::layer::ListCheck;
use super::log::{ActualState, Snapshot, TraceLog};
use super::map_list::MapList;
use crate::ir::{AccessPath, Name, Program, Segment, Step, iter_steps};
use crate::model::{
    self, Analysis, Boundary, Construct, ExecutionSide, ExpectedTrace, Phase, Position,
};

/// A fault this close to a device copy is attributed to it.
const MAX_OVERRUN_BYTES: u64 = 4096;

/// One failing run of a traced program.
pub struct TracedRun<'a> {
    /// The program, which must have canonical names.
    pub program: &'a Program,
    /// Its analysis.
    pub analysis: &'a Analysis,
    /// The trace that it was instrumented for.
    pub trace: &'a ExpectedTrace,
    /// The records that it logged.
    pub records: &'a str,
    /// Whether the device reports the start and the end of each kernel.
    pub observes_kernels: bool,
    /// How it failed.
    pub end: RunEnd<'a>,
}

/// How a run failed.
#[derive(Clone, Copy, Debug)]
pub enum RunEnd<'a> {
    /// The check with this index in the analysis failed first.
    FailedCheck(usize),
    /// The process died with this message.
    Crash(&'a str),
    /// The process did not end.
    Hang,
}

/// Returns true if `prefix` leads to `path` or is `path`, whatever their subscripts.
fn is_on_path(prefix: &AccessPath, path: &AccessPath) -> bool {
    let is_alike = |(left, right): (&Segment, &Segment)| {
        left == right || left.as_section().is_some() && right.as_section().is_some()
    };
    prefix.root == path.root
        && prefix.segments.len() <= path.segments.len()
        && prefix.segments.iter().zip(&path.segments).all(is_alike)
}

impl<'a> TracedRun<'a> {
    /// Returns the first divergence in the variable that the failure concerns; failing that, the
    /// cause of the crash, hang or failed kernel read, or the first divergence in any variable.
    /// Returns `None` if the log explains nothing.
    pub fn find_divergence(&self) -> Option<Divergence> {
        let log = TraceLog::parse(self.records, self.trace.probes.len());
        let boundary_count = self.trace.boundaries.len();
        let is_ordered = log
            .snapshots
            .iter()
            .map(|it| it.boundary_index)
            .chain([boundary_count])
            .is_sorted_by(|a, b| a < b);
        let last = log.snapshots.last().filter(|_| is_ordered)?;
        let mut map_lists: HashMap<usize, MapList> = HashMap::new();
        let mut found = Vec::new();
        for (start, end) in log.snapshots.iter().tuple_windows() {
            found.extend(self.compare_interval(start, end, &mut map_lists));
        }
        found.retain(|evidence| self.precedes_failure(&evidence.site));
        for evidence in &mut found {
            evidence.difference.is_permitted |= self.is_attached_before_use(evidence, &log);
        }
        let (fault_probe, fault) = self.locate_fault(&log, last).unzip();
        let failed_item = match self.end {
            RunEnd::FailedCheck(index) => {
                self.analysis.checks.get(index).map(|check| &check.access_path)
            }
            _ => fault_probe.map(|index| &self.trace.probes[index].access_path),
        };
        let termination = match self.end {
            RunEnd::FailedCheck(index) => self.explain_kernel_check(index, &log),
            _ => self.explain_termination(&log, last, fault_probe, &map_lists),
        };
        let variables: Vec<Name> = match (failed_item, &termination) {
            (Some(item), _) => vec![item.root],
            (None, Some(evidence)) => {
                self.get_step(evidence.site.operation.step_index).iter_object_names().collect()
            }
            (None, None) => Vec::new(),
        };
        let get_path =
            |evidence: &Evidence| &self.trace.probes[evidence.difference.probe_index].access_path;
        let is_relevant = |evidence: &&Evidence| variables.contains(&get_path(evidence).root);
        let mut certain = found.iter().filter(|evidence| !evidence.difference.is_permitted);
        let first = certain.clone().find(is_relevant);
        let states = log.snapshots.iter().flat_map(|snapshot| snapshot.states.iter().flatten());
        let addresses = states.map(|state| state.host_address).unique().collect_vec();
        let is_failed_check = matches!(self.end, RunEnd::FailedCheck(_));
        let lost_result = termination.as_ref().filter(|evidence| {
            let kernel_list = map_lists.get(&evidence.site.operation.step_index);
            is_failed_check && kernel_list.is_some_and(|list| list.lacks_result_copy(&addresses))
        });
        // A wrong map list entry for the checked element, or for the kernel's result variable,
        // explains a failed check without a pointer.
        let has_missing_attach =
            first.is_some_and(|first| first.difference.kind == DivergenceKind::MissingAttach);
        let is_own_list_error = |evidence: &&Evidence| {
            is_failed_check
                && has_missing_attach
                && evidence.layer.0 == Layer::Compiler
                && evidence.difference.kind != DivergenceKind::MissingAttach
                && failed_item.is_some_and(|item| is_on_path(item, get_path(evidence)))
        };
        let effect = (certain.clone().find(is_own_list_error))
            .or(lost_result.filter(|_| has_missing_attach))
            .or(first)
            .or_else(|| {
                found
                    .iter()
                    .find(|it| failed_item.is_some_and(|item| is_on_path(get_path(it), item)))
            })
            .or(termination.as_ref())
            .or_else(|| certain.next())?;
        // A permitted difference in the same element is the earlier cause.
        let has_element = failed_item.is_some() || effect.site.suspect_probe_indices.is_empty();
        let cause = found.iter().filter(|_| has_element).find(|it| {
            it.difference.probe_index == effect.difference.probe_index
                && it.site.boundary_index <= effect.site.boundary_index
        });
        let cause = cause.unwrap_or(effect);
        let list_error = self.find_omitted_copy(cause, &log, &map_lists);
        let divergence = list_error.as_ref().unwrap_or(cause).describe(
            self.program,
            self.analysis,
            self.trace,
        )?;
        if list_error.is_none()
            && lost_result.is_some_and(|evidence| std::ptr::eq(evidence, effect))
        {
            return Some(describe_lost_result(divergence));
        }
        Some(Divergence { fault: fault.filter(|_| log.fault_address.is_some()), ..divergence })
    }

    /// For `evidence` of a kernel failure or a concurrent missing copy, returns the first
    /// allocation or copy of its probe in that interval that the compiler omitted from `map_lists`.
    fn find_omitted_copy(
        &self,
        evidence: &Evidence,
        log: &TraceLog,
        map_lists: &HashMap<usize, MapList>,
    ) -> Option<Evidence<'a>> {
        let Difference { kind, probe_index, .. } = evidence.difference;
        let is_missing_copy =
            matches!(kind, DivergenceKind::MissingCopyToDevice | DivergenceKind::MissingCopyToHost);
        if kind != DivergenceKind::KernelFailure
            && !(is_missing_copy && evidence.site.operation.is_concurrent)
        {
            return None;
        }
        let (start, end) = (log.snapshots.iter().tuple_windows())
            .find(|(_, end)| end.boundary_index > evidence.site.boundary_index)?;
        let get_operation_count =
            |snapshot: &Snapshot| self.trace.boundaries[snapshot.boundary_index].operations.end;
        let operations =
            &self.trace.operations[get_operation_count(start)..get_operation_count(end)];
        operations.iter().find_map(|operation| {
            let map_list = map_lists.get(&operation.step_index)?;
            let check = ListCheck { trace: self.trace, operation, map_list, states: &start.states };
            let difference = check.build_missing_copy(probe_index)?;
            let layer = check.find_layer(&difference);
            let site_operations = std::slice::from_ref(operation);
            let site = Site::find(self.trace, site_operations, &difference, start.boundary_index)?;
            let evidence = Evidence { difference, site, phase: operation.phase, layer };
            (evidence.layer.0 == Layer::Compiler).then_some(evidence)
        })
    }

    /// Returns true unless the run failed a check and `site` executes after that check.
    fn precedes_failure(&self, site: &Site) -> bool {
        let RunEnd::FailedCheck(check_index) = self.end else { return true };
        let Some(check) = self.analysis.checks.get(check_index) else { return true };
        let is_later = |boundary: &Boundary| {
            boundary.step_index > check.step_index
                || boundary.step_index == check.step_index
                    && matches!(boundary.position, Position::KernelEnd | Position::After)
        };
        !self.trace.boundaries[..=site.boundary_index].iter().any(is_later)
    }

    /// Returns true if `evidence` is a missing attachment, and the device pointer changes between
    /// the next snapshot and the next kernel start.
    fn is_attached_before_use(&self, evidence: &Evidence, log: &TraceLog) -> bool {
        let get_pointer = |snapshot: &Snapshot| {
            Some(snapshot.states[evidence.difference.probe_index]?.device?.bytes)
        };
        let mut later = log
            .snapshots
            .iter()
            .filter(|snapshot| snapshot.boundary_index > evidence.site.boundary_index);
        let is_kernel_start = |snapshot: &&Snapshot| {
            self.trace.boundaries[snapshot.boundary_index].position == Position::KernelStart
        };
        let unattached = later.clone().next().and_then(get_pointer);
        let at_first_kernel = later.find(is_kernel_start).and_then(get_pointer);
        evidence.difference.kind == DivergenceKind::MissingAttach
            && unattached.zip(at_first_kernel).is_some_and(|(before, after)| before != after)
    }

    /// Returns the step with the preorder index `step_index`. Panics if there is none.
    fn get_step(&self, step_index: usize) -> &'a Step {
        iter_steps(&self.program.steps).nth(step_index).expect("the trace is of this program")
    }

    /// Returns the differences that arise between `start` and `end`, each with its operation and
    /// layer. Also appends the map list of `end` to `map_lists` for each step in the interval.
    fn compare_interval(
        &self,
        start: &Snapshot,
        end: &Snapshot,
        map_lists: &mut HashMap<usize, MapList>,
    ) -> Vec<Evidence<'a>> {
        let boundaries = &self.trace.boundaries;
        let interval = Interval {
            trace: self.trace,
            start: (&boundaries[start.boundary_index], start),
            end: (&boundaries[end.boundary_index], end),
        };
        for step_index in interval.get_operations().iter().map(|it| it.step_index).dedup() {
            map_lists.entry(step_index).or_default().append(&end.map_list);
        }
        // The body of a kernel follows its entry, the last operation so far.
        let first_operation =
            interval.start.0.operations.end.saturating_sub(interval.is_kernel_body().into());
        let operations = &self.trace.operations[first_operation..interval.end.0.operations.end];
        let build_evidence = |mut difference: Difference| {
            let mut site = Site::find(self.trace, operations, &difference, start.boundary_index)?;
            let map_list = map_lists.get(&site.operation.step_index)?;
            let check = ListCheck {
                trace: self.trace,
                operation: site.operation,
                map_list,
                states: &start.states,
            };
            // Wrong bounds leave out some elements or overwrite others, depending on the section.
            if check.find_dimension_count(difference.probe_index).is_some() {
                difference.kind = DivergenceKind::WrongExtent;
            }
            difference.is_permitted |= self.is_unobservable(&difference, &site);
            let in_kernel =
                interval.is_kernel_body() || difference.kind == DivergenceKind::KernelFailure;
            let phase = if in_kernel { Phase::Kernel } else { site.operation.phase };
            let layer = check.find_layer(&difference);
            site.has_run_time_mapper =
                layer.0 == Layer::Runtime && check.has_mapper(difference.probe_index);
            Some(Evidence { layer, difference, site, phase })
        };
        interval.list_differences().into_iter().filter_map(build_evidence).collect()
    }

    /// Returns true if `difference` lies in storage that exists only for one kernel, which does not
    /// access it. A compiler may leave such storage out.
    fn is_unobservable(&self, difference: &Difference, site: &Site) -> bool {
        let Step::Kernel(kernel) = self.get_step(site.operation.step_index) else { return false };
        let path = &self.trace.probes[difference.probe_index].access_path;
        let boundary = &self.trace.boundaries[site.boundary_index];
        site.operation.phase == Phase::Entry
            && difference.kind < DivergenceKind::MissingCopyToHost
            && !boundary.states[difference.probe_index].is_allocation_mapped
            && !kernel.ops.iter().any(|operation| is_on_path(path, &operation.access_path))
    }

    /// Returns the index of the probe at or near the crash address, and a description of that
    /// memory. The address comes from `log`, else the crash message. `None` if no probe is near it.
    fn locate_fault(&self, log: &TraceLog, last: &Snapshot) -> Option<(usize, String)> {
        static ADDRESS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("0x([0-9a-f]{6,16})").expect("the pattern is valid"));
        let RunEnd::Crash(message) = self.end else { return None };
        let address = log
            .fault_address
            .or_else(|| u64::from_str_radix(&ADDRESS.captures(message)?[1], 16).ok())?;
        let states =
            || last.states.iter().enumerate().filter_map(|(index, state)| Some((index, (*state)?)));
        let format_item = |index: usize| format_probe(self.program, &self.trace.probes[index]);
        let is_inside = |(index, state): &(usize, ActualState)| {
            address.wrapping_sub(state.host_address)
                < self.trace.probes[*index].kind.get_byte_size()
        };
        if let Some((index, _)) = states().find(is_inside) {
            return Some((index, format!("the host copy of {}", format_item(index))));
        }
        let (above, below): (Vec<_>, Vec<_>) = states()
            .sorted_by_key(|(_, state)| state.host_address)
            .partition(|(_, state)| state.host_address > address);
        if let (Some((lower, _)), Some((upper, _))) = (below.last(), above.first())
            && self.trace.probes[*lower].allocation_index
                == self.trace.probes[*upper].allocation_index
        {
            return Some((
                *lower,
                format!("host memory between {} and {}", format_item(*lower), format_item(*upper)),
            ));
        }
        let distances = states().filter_map(|(index, state)| {
            Some((index, address.wrapping_sub(state.device?.address) as i64))
        });
        let (index, distance) = distances.min_by_key(|(_, distance)| distance.unsigned_abs())?;
        (distance.unsigned_abs() < MAX_OVERRUN_BYTES).then(|| {
            (index, format!("device memory {distance:+} bytes from {}", format_item(index)))
        })
    }

    /// Builds evidence that the kernel at `step_index` accessed `path` wrongly: a wrong argument if
    /// the kernel is observed, else a kernel failure. `None` if `path` has no probe.
    fn build_kernel_evidence(
        &self,
        step_index: usize,
        path: &AccessPath,
        expected: String,
        actual: String,
    ) -> Option<Evidence<'a>> {
        let probes = self.trace.probes.iter();
        let probe_index = (probes.clone().position(|probe| probe.access_path == *path))
            .or_else(|| probes.clone().rposition(|probe| is_on_path(&probe.access_path, path)))?;
        let entry_index =
            self.trace.operations.iter().position(|it| it.step_index == step_index)?;
        let boundary_index =
            self.trace.boundaries.iter().rposition(|it| it.operations.end <= entry_index)?;
        let is_observed =
            self.observes_kernels && !self.trace.operations[entry_index].is_concurrent;
        let kind = if is_observed {
            DivergenceKind::WrongKernelArgument
        } else {
            DivergenceKind::KernelFailure
        };
        let difference = Difference { kind, probe_index, expected, actual, is_permitted: false };
        let site = Site::find(
            self.trace,
            &self.trace.operations[entry_index..=entry_index],
            &difference,
            boundary_index,
        )?;
        let reason = if is_observed {
            "the data environment is correct when the kernel starts"
        } else {
            "the kernel cannot be observed"
        };
        Some(Evidence {
            difference,
            site,
            phase: Phase::Kernel,
            layer: (Layer::Unknown, reason.into()),
        })
    }

    /// Returns evidence that a kernel read a wrong value or address in the failed check
    /// `check_index`. Returns `None` for a host check, or if `log` has no snapshots.
    fn explain_kernel_check(&self, check_index: usize, log: &TraceLog) -> Option<Evidence<'a>> {
        let check = self
            .analysis
            .checks
            .get(check_index)
            .filter(|check| check.side == ExecutionSide::Device && !log.snapshots.is_empty())?;
        let (expected, actual) = match check.kind {
            model::CheckKind::Address => {
                ("the kernel accesses {item} at its device address", "it uses another address")
            }
            _ => ("the kernel reads the device copy of {item}", "it reads another value"),
        };
        self.build_kernel_evidence(
            check.step_index,
            &check.access_path,
            expected.into(),
            actual.into(),
        )
    }

    /// Attributes a crash or hang after the snapshot `last` to a map list error, else a kernel
    /// fault, else a runtime abort or hang. Returns `None` if no construct was running.
    fn explain_termination(
        &self,
        log: &TraceLog,
        last: &Snapshot,
        fault_probe: Option<usize>,
        map_lists: &HashMap<usize, MapList>,
    ) -> Option<Evidence<'a>> {
        let boundary = &self.trace.boundaries[last.boundary_index];
        let is_observed = |position| {
            self.observes_kernels
                || !matches!(position, Position::KernelStart | Position::KernelEnd)
        };
        let next = self.trace.boundaries[last.boundary_index + 1..]
            .iter()
            .find(|it| is_observed(it.position))?;
        let in_kernel = boundary.position == Position::KernelStart;
        let operations = &self.trace.operations
            [boundary.operations.end - usize::from(in_kernel)..next.operations.end];
        let (kind, actual) = match self.end {
            RunEnd::Crash(message) => {
                (DivergenceKind::RuntimeAbort, message.lines().next().unwrap_or_default())
            }
            _ => (DivergenceKind::RuntimeHang, "it does not return"),
        };
        let mut map_list =
            map_lists.get(&operations.first()?.step_index).cloned().unwrap_or_default();
        map_list.append(&log.unfinished_list);
        let build_check = |operation| ListCheck {
            trace: self.trace,
            operation,
            map_list: &map_list,
            states: &last.states,
        };
        let get_root = |index: usize| self.trace.probes[index].access_path.root;
        let is_suspect = |index| fault_probe.is_none_or(|fault| get_root(fault) == get_root(index));
        // Of concurrent constructs, some may not have started.
        for operation in operations.iter().filter(|it| !in_kernel && !it.is_concurrent) {
            let check = build_check(operation);
            for error in check.list_errors().into_iter().filter(|it| is_suspect(it.probe_index)) {
                let difference = Difference { actual: actual.to_owned(), ..error };
                let site = Site::find(
                    self.trace,
                    std::slice::from_ref(operation),
                    &difference,
                    last.boundary_index,
                )?;
                // A faulty attachment aborts even if the kernel does not use the pointer.
                let is_attachment = matches!(
                    difference.kind,
                    DivergenceKind::MissingAttach | DivergenceKind::WrongAttach
                );
                if is_attachment || !self.is_unobservable(&difference, &site) {
                    return Some(Evidence {
                        layer: check.find_layer(&difference),
                        difference,
                        site,
                        phase: operation.phase,
                    });
                }
            }
        }
        let kernels = operations.iter().filter(|it| it.construct == Construct::Kernel);
        let is_kernel_fault = match self.end {
            RunEnd::Crash(message) => {
                in_kernel && log.fault_address.is_some() || KERNEL_FAULT.is_match(message)
            }
            _ => false,
        };
        if is_kernel_fault {
            let fault_path = fault_probe.map(|index| &self.trace.probes[index].access_path);
            let accesses = kernels.flat_map(|it| {
                self.get_step(it.step_index).iter_access_paths().map(|path| (it.step_index, path))
            });
            let (step_index, path) = accesses
                .collect_vec()
                .into_iter()
                .rev()
                .find_or_first(|(_, path)| fault_path.is_some_and(|it| it.root == path.root))?;
            let expected = "the kernel accesses the device copy of {item}".to_owned();
            return self.build_kernel_evidence(
                step_index,
                fault_path.unwrap_or(path),
                expected,
                actual.trim_start_matches("mapsmith device: ").into(),
            );
        }
        let is_listed = |index: &usize| operations.iter().any(|it| it.mappings[*index].is_some());
        let probe_index =
            fault_probe.or_else(|| (0..self.trace.probes.len()).find(is_listed)).unwrap_or(0);
        let expected = "the construct completes".to_owned();
        let difference =
            Difference { kind, probe_index, expected, actual: actual.into(), is_permitted: false };
        let mut site = Site::find(self.trace, operations, &difference, last.boundary_index)?;
        site.suspect_probe_indices = (0..self.trace.probes.len())
            .filter(|&index| site.operation.mappings[index].is_some() && is_suspect(index))
            .collect();
        let phase = if in_kernel { Phase::Kernel } else { site.operation.phase };
        // The entry points of the runtimes of the CPU devices are all logged.
        let is_before_call = self.observes_kernels
            && !map_list.is_logged
            && kind == DivergenceKind::RuntimeAbort
            && actual.starts_with("killed by");
        let layer = match is_before_call {
            true => (Layer::Compiler, "the program crashes before it calls the runtime".into()),
            false => build_check(site.operation).find_layer(&difference),
        };
        Some(Evidence { layer, difference, site, phase })
    }
}

/// The messages with which the CPU devices and GPU drivers report an invalid access by a kernel.
static KERNEL_FAULT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        "(?i)device: the kernel |illegal memory access|misaligned address|memory access fault",
    )
    .expect("the pattern is valid")
});
