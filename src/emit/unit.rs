//! The output of lowering: procedure bodies, and the variables that they need declared.

use std::collections::BTreeSet;

use itertools::Itertools;
use strum::Display;

use super::writer::SourceWriter;
use crate::ir::{ArgumentPassing, Object, Program, Segment, Ty};

/// The variable that `if` clauses test. It is always true, but is not a constant expression.
pub const CONDITION_VARIABLE: &str = "on";

/// A lowered program.
pub struct TranslationUnit {
    /// The program, with canonical names.
    pub program: Program,
    /// Every procedure but `main_procedure`, each before its caller.
    pub callees: Vec<Procedure>,
    /// The procedure that contains the top-level steps.
    pub main_procedure: Procedure,
    /// The storage classes that presence and address checks refer to. Each has a guard variable.
    pub guarded_classes: BTreeSet<StorageClass>,
    pub has_checks: bool,
}

impl TranslationUnit {
    /// Iterates over all procedures, each before its caller.
    pub fn iter_procedures(&self) -> impl DoubleEndedIterator<Item = &Procedure> {
        self.callees.iter().chain([&self.main_procedure])
    }

    /// Returns true if the unit has presence or address checks, which need run-time guard
    /// variables.
    pub fn has_guards(&self) -> bool {
        !self.guarded_classes.is_empty()
    }

    /// Returns the names of the guard variables, separated by commas.
    pub fn format_guard_list(&self) -> String {
        self.guarded_classes.iter().map(|class| class.format_guard_variable()).join(", ")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProcedureKind {
    /// Contains the top-level steps and declares the local objects.
    Main,
    /// The host procedure of a `call` step.
    Host(ArgumentPassing),
    /// A procedure that is called in a `target` region.
    Device,
}

pub struct Procedure {
    pub name: String,
    pub kind: ProcedureKind,
    /// The objects that are passed by reference.
    pub parameters: Vec<Object>,
    /// The buffers that are passed by reference after `parameters`. Only a device procedure has
    /// any.
    pub buffer_parameters: Vec<ResultBuffer>,
    /// The buffers of the `target` regions in `body`.
    pub local_buffers: Vec<ResultBuffer>,
    /// The section lengths that clauses in `body` read from a variable.
    pub run_time_lengths: BTreeSet<u32>,
    /// Whether `body` uses [`CONDITION_VARIABLE`].
    pub has_if_clause: bool,
    /// The number of loop variables that `body` uses.
    pub max_loop_depth: usize,
    /// The executable statements.
    pub body: SourceWriter,
}

impl Procedure {
    /// Creates a procedure with `parameters`, an empty body and no buffers.
    pub fn new(name: String, kind: ProcedureKind, parameters: Vec<Object>) -> Procedure {
        Procedure {
            name,
            kind,
            parameters,
            buffer_parameters: Vec::new(),
            local_buffers: Vec::new(),
            run_time_lengths: BTreeSet::new(),
            has_if_clause: false,
            max_loop_depth: 0,
            body: SourceWriter::default(),
        }
    }
}

/// A variable in which a kernel returns the values or the address that it read, for the host to
/// check.
#[derive(Clone)]
pub struct ResultBuffer {
    pub name: String,
    /// The loops of the read. Each is one dimension of the buffer; with none, it is a scalar.
    pub loops: Vec<Loop>,
    /// Whether the buffer holds an address instead of `int` values.
    pub is_address: bool,
}

impl ResultBuffer {
    /// Creates the buffer of the check at `check_index` in the analysis.
    pub fn new(check_index: usize, loops: Vec<Loop>, is_address: bool) -> ResultBuffer {
        ResultBuffer { name: format!("r{}", check_index + 1), loops, is_address }
    }
}

/// A loop over an array section. The bounds are subscripts in the source language.
#[derive(Clone, Copy, Debug)]
pub struct Loop {
    pub first: i64,
    /// The subscript of the last iteration, inclusive.
    pub last: i64,
    pub stride: u32,
    /// The subscript of the first element of the whole array.
    pub array_lower_bound: i64,
}

impl Loop {
    /// Returns the number of subscripts in `first..=last`, including those that the stride skips.
    pub fn compute_extent(&self) -> i64 {
        self.last - self.first + 1
    }
}

/// Returns one loop for each section in `segments`, outermost first. `segments` must be a valid
/// path from `root_type`.
pub fn list_section_loops(program: &Program, root_type: &Ty, segments: &[Segment]) -> Vec<Loop> {
    let loops = segments.iter().enumerate().filter_map(|(index, segment)| {
        let Segment::Section(section) = segment else { return None };
        let array_type = program.resolve_path_type(root_type, &segments[..index]);
        let array_lower_bound =
            program.get_lower_bound(array_type.expect("the model has validated every access path"));
        Some(Loop {
            first: array_lower_bound + i64::from(section.start),
            last: array_lower_bound + section.get_last_index() as i64,
            stride: section.stride,
            array_lower_bound,
        })
    });
    loops.collect()
}

/// A class of host storage. An implementation can share one class with the device and copy another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[strum(serialize_all = "lowercase")]
pub enum StorageClass {
    Stack,
    Static,
    Heap,
}

impl StorageClass {
    /// Returns the name of the variable that is true at run time if the device has a separate copy
    /// of storage in this class. Presence and address checks are skipped if it is false.
    pub fn format_guard_variable(self) -> String {
        format!("{self}_is_separate")
    }
}
