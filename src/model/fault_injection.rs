//! Simulated compiler bugs. Tests inject them to measure whether a program's checks detect them.

use strum::{Display, VariantArray};

use super::analysis::{Analysis, Check};
use super::interpreter::Interpreter;
use super::memory::interval_map::{contains_range, merge_ranges};
use super::memory::layout::Layout;
use super::rejection::RejectionReason;
use super::rule::Rule;
use crate::ir::{BoundSyntax, Clause, MapType, Program, Segment, Step, visit_steps_mut};

/// A compiler bug, simulated by rewriting the directives of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum InjectedFault {
    /// No map clause copies to the host.
    NoCopyBack,
    /// No map clause copies to the device.
    NoCopyIn,
    /// `target update` does nothing.
    UpdatesDropped,
    /// `delete` only decrements the reference count.
    DeleteAsRelease,
    /// Array sections omit their last element.
    SectionsShort,
}

impl InjectedFault {
    /// Returns `program` with this fault in every directive, or `None` if that changes nothing.
    /// Emit the result with the analysis of `program`, so that the checks stay the same.
    pub fn inject_into(self, program: &Program) -> Option<Program> {
        let mut faulty_program = program.clone();
        visit_steps_mut(&mut faulty_program.steps, &mut |step| {
            let is_update = matches!(step, Step::Update(_));
            let is_exit = matches!(step, Step::Exit(_));
            let Some(directive) = step.get_directive_mut() else { return };
            if is_update && self == InjectedFault::UpdatesDropped {
                directive.condition = Some(false);
            }
            for clause in &mut directive.clauses {
                match self {
                    InjectedFault::SectionsShort => shorten_section(clause),
                    _ if is_update => {}
                    _ => clause.map_type = self.rewrite_map_type(clause.map_type, is_exit),
                }
            }
        });
        if self == InjectedFault::SectionsShort {
            let mappers = faulty_program.mappers.iter_mut();
            mappers.flat_map(|mapper| &mut mapper.clauses).for_each(shorten_section);
        }
        (faulty_program != *program).then_some(faulty_program)
    }

    /// Returns the map type that behaves as `map_type` does under this fault. `is_exit` is true on
    /// `target exit data`, which allows neither `to` nor `alloc`.
    fn rewrite_map_type(self, map_type: MapType, is_exit: bool) -> MapType {
        match self {
            InjectedFault::NoCopyBack if is_exit && map_type.copies_out() => MapType::Release,
            InjectedFault::NoCopyBack if map_type.copies_out() => {
                MapType::from_transfers(map_type.copies_in(), false)
            }
            InjectedFault::NoCopyIn if map_type.copies_in() && !is_exit => {
                MapType::from_transfers(false, map_type.copies_out())
            }
            InjectedFault::DeleteAsRelease if map_type == MapType::Delete => MapType::Release,
            _ => map_type,
        }
    }

    /// Returns true if, in the model, `faulty_program` accesses unmapped or undefined storage or
    /// fails a check of `original`, the analysis of the program before injection.
    pub fn is_observable(faulty_program: &Program, original: &Analysis) -> bool {
        let Ok(layout) = Layout::new(faulty_program) else { return false };
        let mut interpreter = Interpreter::with_analysis(&layout);
        interpreter.allows_undefined_add = true;
        let result = interpreter.run_steps(&faulty_program.steps);
        let last_step_index = interpreter.step_index();
        let faulty_checks = interpreter.into_analysis().checks;
        let get_key = |check: &Check| (check.step_index, check.field, check.base_value);
        let still_passes = |expected: &Check| {
            let matching = faulty_checks.iter().filter(|check| get_key(check) == get_key(expected));
            let correct = merge_ranges(matching.flat_map(|check| check.elements.clone()).collect());
            expected.elements.iter().all(|range| contains_range(&correct, range))
        };
        let mut executed_checks = original
            .checks
            .iter()
            .filter(|check| result.is_ok() || check.step_index < last_step_index);
        !executed_checks.all(still_passes)
            || matches!(
                result.map_err(|violation| violation.reason),
                Err(RejectionReason::Illegal(
                    Rule::UnmappedAccess
                        | Rule::FreshStorageUndefined
                        | Rule::WritePoisonsOtherCopy
                ))
            )
    }
}

/// Removes the last element from the first section of `clause` that has several and is not an
/// iterator.
fn shorten_section(clause: &mut Clause) {
    let mut sections = clause.access_path.segments.iter_mut().filter_map(|segment| match segment {
        Segment::Section(section) if section.bound_syntax != BoundSyntax::Iterator => Some(section),
        _ => None,
    });
    if let Some(section) = sections.find(|section| section.len > 1) {
        section.len -= 1;
        section.bound_syntax = BoundSyntax::Literal;
    }
}
