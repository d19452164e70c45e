//! Compares the state at one boundary with the model's.

use super::divergence::DivergenceKind;
use super::log::{ActualState, Bytes, Snapshot};
use crate::ir::{Scalar, Segment};
use crate::model::{
    Boundary, DataOperation, ElementMapping, ExpectedContent, ExpectedState, ExpectedTrace, Phase,
    Position, Probe, ProbeKind,
};

/// The execution from one observed boundary to the next.
pub struct Interval<'a> {
    pub trace: &'a ExpectedTrace,
    pub start: (&'a Boundary, &'a Snapshot),
    pub end: (&'a Boundary, &'a Snapshot),
}

/// A difference in one probe.
#[derive(Clone, Debug)]
pub struct Difference {
    pub kind: DivergenceKind,
    pub probe_index: usize,
    /// What is required, with `{item}` for the element.
    pub expected: String,
    pub actual: String,
    /// Whether a correct implementation may show it: it maps more than it must.
    pub is_permitted: bool,
}

/// The states of one probe at both ends of an interval.
struct Transition<'a> {
    probe: &'a Probe,
    probe_index: usize,
    expected_before: ExpectedState,
    expected: ExpectedState,
    actual_before: ActualState,
    actual: ActualState,
}

impl Transition<'_> {
    /// Returns a non-permitted difference of `kind` for this probe. The result is always `Some`.
    fn build_difference(
        &self,
        kind: DivergenceKind,
        expected: &str,
        actual: &str,
    ) -> Option<Difference> {
        let (expected, actual) = (expected.to_owned(), actual.to_owned());
        Some(Difference {
            kind,
            probe_index: self.probe_index,
            expected,
            actual,
            is_permitted: false,
        })
    }
}

impl<'a> Interval<'a> {
    /// Returns the map entries, map exits and updates between the start and end boundaries.
    pub fn get_operations(&self) -> &'a [DataOperation] {
        &self.trace.operations[self.start.0.operations.end..self.end.0.operations.end]
    }

    /// Returns true if only the body of a kernel runs in it.
    pub fn is_kernel_body(&self) -> bool {
        self.end.0.position == Position::KernelEnd
    }

    /// Returns true if it has a kernel whose start and end were not observed.
    fn has_unobserved_kernel(&self) -> bool {
        self.get_operations()
            .iter()
            .filter(|it| it.construct == crate::model::Construct::Kernel)
            .count()
            > 1
    }

    /// Iterates over the mapping of `probe_index` in each operation of the interval that covers it.
    fn iter_mappings(&self, probe_index: usize) -> impl Iterator<Item = ElementMapping> {
        self.get_operations().iter().filter_map(move |operation| operation.mappings[probe_index])
    }

    /// Lists at most one presence, device or host difference for each probe, sorted by kind. Empty
    /// if the interval is neither a kernel body nor contains a data operation.
    pub fn list_differences(&self) -> Vec<Difference> {
        if self.get_operations().is_empty() && !self.is_kernel_body() {
            return Vec::new();
        }
        let transitions =
            (0..self.trace.probes.len()).filter_map(|index| self.get_transition(index));
        let mut differences: Vec<Difference> = transitions
            .filter_map(|transition| {
                (self.compare_presence(&transition).filter(|it| !it.is_permitted))
                    .or_else(|| self.compare_device_copy(&transition))
                    .or_else(|| self.compare_host_copy(&transition))
                    .or_else(|| self.compare_presence(&transition))
            })
            .collect();
        differences.sort_by_key(|difference| difference.kind);
        differences
    }

    /// Returns the expected and actual states of `probe_index` at both ends of the interval, or
    /// `None` if either snapshot lacks the probe.
    fn get_transition(&self, probe_index: usize) -> Option<Transition<'a>> {
        Some(Transition {
            probe: &self.trace.probes[probe_index],
            probe_index,
            expected_before: self.start.0.states[probe_index],
            expected: self.end.0.states[probe_index],
            actual_before: self.start.1.states[probe_index]?,
            actual: self.end.1.states[probe_index]?,
        })
    }

    /// Iterates over the other probes in the allocation of `transition`.
    fn iter_neighbors(&self, transition: &Transition) -> impl Iterator<Item = Transition<'a>> {
        let (own_index, allocation_index) =
            (transition.probe_index, transition.probe.allocation_index);
        let probes = self.trace.probes.iter().enumerate();
        probes
            .filter(move |(index, probe)| {
                *index != own_index && probe.allocation_index == allocation_index
            })
            .filter_map(|(index, _)| self.get_transition(index))
    }

    /// Returns true if some operation in the interval maps the probes of `left` and `right` through
    /// the same clause, or both implicitly.
    fn is_same_item(&self, left: &Transition, right: &Transition) -> bool {
        self.get_operations().iter().any(|operation| {
            let mappings =
                operation.mappings[left.probe_index].zip(operation.mappings[right.probe_index]);
            mappings.is_some_and(|(left, right)| left.clause_index == right.clause_index)
        })
    }

    /// Returns a difference if the probe of `transition` is wrongly mapped or unmapped in this
    /// interval. Surplus storage, or a block separate from its siblings, is marked as permitted.
    fn compare_presence(&self, transition: &Transition) -> Option<Difference> {
        let Transition { expected_before, expected, actual_before, actual, .. } = transition;
        let was_present = actual_before.device.is_some();
        match (expected.device.is_some(), actual.device.is_some()) {
            (true, false) if was_present => transition.build_difference(
                DivergenceKind::EarlyRelease,
                "{item} stays mapped, because its reference count is still positive",
                "it is unmapped",
            ),
            (true, false) if expected_before.device.is_none() => {
                let is_misplaced = self.iter_neighbors(transition).any(|other| {
                    let is_new =
                        other.actual_before.device.is_none() && other.actual.device.is_some();
                    let is_surplus = other.expected.device.is_none()
                        && other.probe.field_index == transition.probe.field_index;
                    is_new && (is_surplus || self.is_same_item(transition, &other))
                });
                let (kind, actual) = match is_misplaced {
                    true => (
                        DivergenceKind::WrongExtent,
                        "the block that is mapped does not contain it",
                    ),
                    false => (DivergenceKind::MissingAllocation, "it has no device copy"),
                };
                transition.build_difference(kind, "{item} is mapped", actual)
            }
            (false, true) if expected_before.device.is_some() && was_present => transition
                .build_difference(
                    DivergenceKind::MissingRelease,
                    "{item} is unmapped, because its reference count reaches 0",
                    "it is still present",
                ),
            // Implementations may map the storage between members, and base pointers.
            (false, true) if !was_present => {
                let kind = match expected.is_allocation_mapped {
                    true => DivergenceKind::WrongExtent,
                    false => DivergenceKind::UnexpectedAllocation,
                };
                let difference = transition.build_difference(
                    kind,
                    "{item} is not mapped",
                    "it has a device copy",
                )?;
                Some(Difference { is_permitted: true, ..difference })
            }
            (true, true) if !was_present && self.is_apart_from_sibling(transition) => {
                let difference = transition.build_difference(
                    DivergenceKind::WrongExtent,
                    "{item} is in the same device block as the other members of its struct",
                    "it has a block of its own",
                )?;
                Some(Difference { is_permitted: true, ..difference })
            }
            _ => None,
        }
    }

    /// Returns true if another mapped member of the same struct has a different offset from its
    /// host copy than the probe of `transition`.
    fn is_apart_from_sibling(&self, transition: &Transition) -> bool {
        let get_offset = |state: &ActualState| {
            state.device.map(|copy| copy.address.wrapping_sub(state.host_address))
        };
        self.iter_neighbors(transition).any(|other| {
            let segments = &transition.probe.access_path.segments;
            let mut pairs = segments.iter().zip(&other.probe.access_path.segments);
            other.expected.device.is_some()
                && other.actual.device.is_some()
                && get_offset(&other.actual) != get_offset(&transition.actual)
                && matches!(pairs.find(|(own, other)| own != other), Some((Segment::Member(_), _)))
        })
    }

    /// Returns a difference if the device copy in `transition` is misaligned, or has a wrong
    /// number, null pointer or attachment. `None` if it is absent or unchanged in model and run.
    fn compare_device_copy(&self, transition: &Transition) -> Option<Difference> {
        let (expected, copy) = (transition.expected.device?, transition.actual.device?);
        let before = transition.actual_before.device.map(|copy| copy.bytes);
        // A difference that existed at the start belongs to an earlier interval.
        if transition.expected_before.device == Some(expected) && before == Some(copy.bytes) {
            return None;
        }
        match (transition.probe.kind, expected) {
            (ProbeKind::Number(scalar), _) if copy.address % get_alignment(scalar) != 0 => {
                transition.build_difference(
                    DivergenceKind::MisalignedAllocation,
                    &format!(
                        "the device copy of {{item}} is aligned to {} bytes",
                        get_alignment(scalar)
                    ),
                    &format!(
                        "its address is {} modulo {}",
                        copy.address % get_alignment(scalar),
                        get_alignment(scalar)
                    ),
                )
            }
            (ProbeKind::Number(scalar), ExpectedContent::Number(number)) => {
                self.compare_number(transition, scalar, number, Side::Device)
            }
            (ProbeKind::Pointer { pointee_index: None, .. }, ExpectedContent::HostPointer)
                if copy.bytes.get_word(0) != 0 =>
            {
                let expected = "{item} is a null pointer on the device";
                transition.build_difference(
                    DivergenceKind::MissingCopyToDevice,
                    expected,
                    "it is not null",
                )
            }
            (
                ProbeKind::Pointer { pointee_index, is_array_descriptor },
                ExpectedContent::AttachedPointer,
            ) => self.compare_attachment(transition, pointee_index?, is_array_descriptor),
            _ => None,
        }
    }

    /// Returns a difference if the device pointer in `transition` does not point to the device copy
    /// of allocation `pointee_index` or, if `is_array_descriptor`, its second word was not copied.
    fn compare_attachment(
        &self,
        transition: &Transition,
        pointee_index: usize,
        is_array_descriptor: bool,
    ) -> Option<Difference> {
        let (host, device) = (transition.actual.initial_host, transition.actual.device?.bytes);
        let pointee_offset =
            self.trace.probes.iter().zip(&self.end.1.states).find_map(|(probe, state)| {
                let state = state.filter(|_| probe.allocation_index == pointee_index)?;
                Some(state.device?.address.wrapping_sub(state.host_address))
            })?;
        let (host_pointer, device_pointer) = (host.get_word(0), device.get_word(0));
        let error = device_pointer.wrapping_sub(host_pointer.wrapping_add(pointee_offset)) as i64;
        let expected = "{item} is attached: on the device it points to the pointee's device copy";
        let (kind, actual) = match error {
            0 if is_array_descriptor && host.get_word(1) != device.get_word(1) => {
                return transition.build_difference(
                    DivergenceKind::MissingCopyToDevice,
                    "the descriptor of {item} is copied to the device",
                    "only its address is set",
                );
            }
            0 => return None,
            _ if device_pointer == host_pointer => {
                (DivergenceKind::MissingAttach, "it holds the host address".into())
            }
            _ if device_pointer == 0 => (DivergenceKind::MissingAttach, "it is null".into()),
            _ if device.is_poison(8) => {
                (DivergenceKind::MissingAttach, "it is uninitialized".into())
            }
            _ if transition.actual_before.device.is_some_and(|copy| copy.bytes == device) => {
                (DivergenceKind::MissingAttach, "it keeps its previous value".into())
            }
            _ if error.unsigned_abs() < 1 << 12 => {
                (DivergenceKind::WrongAttach, format!("it is off by {error} bytes"))
            }
            _ => (DivergenceKind::WrongAttach, "it points elsewhere".to_owned()),
        };
        transition.build_difference(kind, expected, &actual)
    }

    /// Returns a difference if the host copy in `transition` has a wrong number or an overwritten
    /// pointer. `None` if it is unchanged in both the model and the run.
    fn compare_host_copy(&self, transition: &Transition) -> Option<Difference> {
        let Transition { expected_before, expected, actual_before, actual, .. } = transition;
        if expected_before.host == expected.host && actual_before.host == actual.host {
            return None;
        }
        match (transition.probe.kind, expected.host) {
            (ProbeKind::Number(scalar), ExpectedContent::Number(number)) => {
                self.compare_number(transition, scalar, number, Side::Host)
            }
            (ProbeKind::Pointer { .. }, ExpectedContent::HostPointer)
                if actual.host.get_word(0) != actual.initial_host.get_word(0) =>
            {
                let device = actual_before.device.map(|copy| copy.bytes.get_word(0));
                let actual = match device == Some(actual.host.get_word(0)) {
                    true => "it is overwritten by its device copy",
                    false => "it is overwritten by another address",
                };
                transition.build_difference(
                    DivergenceKind::UnexpectedCopyToHost,
                    "the host pointer {item} keeps its value",
                    actual,
                )
            }
            _ => None,
        }
    }

    /// Returns `None` if the copy on `side` is absent or equals `number`. Otherwise classifies the
    /// mismatch as a kernel error, a missing or unexpected copy, or a wrong extent.
    fn compare_number(
        &self,
        transition: &Transition,
        scalar: Scalar,
        number: i64,
        side: Side,
    ) -> Option<Difference> {
        let bytes = side.get_bytes(&transition.actual)?;
        if bytes.to_number(scalar) == number as f64 {
            return None;
        }
        let value = format_number(bytes, scalar);
        let is_unchanged = side.get_bytes(&transition.actual_before) == Some(bytes);
        let holds =
            format!("the {side} {} {value}", if is_unchanged { "still holds" } else { "holds" });
        let is_copy_due =
            |index| self.iter_mappings(index).any(|mapping| side.receives_copy(&mapping));
        // A kernel that cannot be observed may be the cause of any value that has changed.
        if self.is_kernel_body()
            || self.has_unobserved_kernel()
                && !(is_unchanged && is_copy_due(transition.probe_index))
        {
            let kind = match self.is_kernel_body() {
                true => DivergenceKind::WrongKernelArgument,
                false => DivergenceKind::KernelFailure,
            };
            return transition.build_difference(
                kind,
                &format!("{{item}} is {number} on the {side} after the kernel"),
                &holds,
            );
        }
        // Whether the same list item transfers another element of the same array correctly.
        let has_copied_neighbor = |is_relevant: &dyn Fn(&Transition) -> bool| {
            self.iter_neighbors(transition).any(|other| {
                let bytes = side.get_bytes(&other.actual);
                other.probe.field_index == transition.probe.field_index
                    && is_copy_due(other.probe_index)
                    && is_relevant(&other)
                    && bytes != side.get_bytes(&other.actual_before)
                    && bytes
                        .zip(side.get_expected_number(&other.expected))
                        .is_some_and(|(bytes, number)| bytes.to_number(scalar) == number as f64)
            })
        };
        let is_update =
            self.get_operations().iter().all(|operation| operation.phase == Phase::Update);
        if is_copy_due(transition.probe_index) {
            let expected = format!("{{item}} is copied to the {side}, which then holds {number}");
            return match is_update
                && has_copied_neighbor(&|other| self.is_same_item(transition, other))
            {
                true => transition.build_difference(
                    DivergenceKind::WrongExtent,
                    &expected,
                    &format!("the copy leaves it out; {holds}"),
                ),
                false => transition.build_difference(
                    side.get_missing_copy_kind(),
                    &expected,
                    &format!("no copy; {holds}"),
                ),
            };
        }
        let is_listed = self.iter_mappings(transition.probe_index).next().is_some();
        let kind = match !is_listed && has_copied_neighbor(&|_| true) {
            true => DivergenceKind::WrongExtent,
            false => side.get_unexpected_copy_kind(),
        };
        transition.build_difference(
            kind,
            &format!("{{item}} is not copied, and stays {number} on the {side}"),
            &format!("it is overwritten; {holds}"),
        )
    }
}

/// One of the two copies of an element.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Side {
    Host,
    Device,
}

impl Side {
    /// Returns this side's bytes in `state`; `None` for the device if the probe is not mapped.
    fn get_bytes(self, state: &ActualState) -> Option<Bytes> {
        match self {
            Side::Host => Some(state.host),
            Side::Device => state.device.map(|copy| copy.bytes),
        }
    }

    /// Returns the number that `state` expects on this side; `None` for any other content.
    fn get_expected_number(self, state: &ExpectedState) -> Option<i64> {
        match (self, state.host, state.device) {
            (Side::Host, ExpectedContent::Number(number), _)
            | (Side::Device, _, Some(ExpectedContent::Number(number))) => Some(number),
            _ => None,
        }
    }

    /// Returns true if `mapping` requires a transfer to this side.
    fn receives_copy(self, mapping: &ElementMapping) -> bool {
        match self {
            Side::Host => mapping.copies_to_host,
            Side::Device => mapping.copies_to_device,
        }
    }

    fn get_missing_copy_kind(self) -> DivergenceKind {
        match self {
            Side::Host => DivergenceKind::MissingCopyToHost,
            Side::Device => DivergenceKind::MissingCopyToDevice,
        }
    }

    fn get_unexpected_copy_kind(self) -> DivergenceKind {
        match self {
            Side::Host => DivergenceKind::UnexpectedCopyToHost,
            Side::Device => DivergenceKind::UnexpectedCopyToDevice,
        }
    }
}

/// Returns the alignment of `scalar` in bytes: its size, but at most 8.
pub fn get_alignment(scalar: Scalar) -> u64 {
    scalar.get_byte_size().min(8)
}

/// Formats `bytes`, decoded as `scalar`, if it is an integer in `0..1e9`. Otherwise returns a
/// phrase for uninitialized memory or for a value that the program never wrote.
fn format_number(bytes: Bytes, scalar: Scalar) -> String {
    let number = bytes.to_number(scalar);
    match number {
        _ if bytes.is_poison(scalar.get_byte_size()) => "uninitialized memory".to_owned(),
        0.0..1e9 if number.fract() == 0.0 => number.to_string(),
        _ => "a value that the program never wrote".to_owned(),
    }
}
