//! Steps: the statements and OpenMP constructs of a program.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString, VariantArray};

use super::{AccessPath, Clause, Name, is_default};

/// One statement or construct. A step contains no data values: the model assigns a unique value to
/// every write.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// The host writes every scalar that is reachable from the path, including through pointers.
    Write(AccessPath),
    /// The host checks every scalar that is reachable from the path and that the model finds
    /// defined.
    Check(AccessPath),
    /// The host compares `omp_target_is_present` of one scalar or C pointer with the model.
    Presence(AccessPath),
    /// The host frees and reallocates a heap object, or the target of a pointer or allocatable.
    Reallocate(AccessPath),
    /// `target enter data`
    Enter(Directive),
    /// `target exit data`
    Exit(Directive),
    /// `target update`
    Update(Directive),
    /// `target data`
    Data(DataRegion),
    /// `target`
    Kernel(Kernel),
    /// A call of a host procedure that contains steps.
    Call(Call),
    /// A host `parallel` region with concurrent sections or tasks.
    Parallel(Parallel),
    /// `taskgroup`
    Taskgroup(Vec<Step>),
    /// `taskwait`
    Taskwait,
}

/// The clauses that all device constructs share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Directive {
    /// Map or motion clauses, in source order.
    #[serde(skip_serializing_if = "is_default")]
    pub clauses: Vec<Clause>,
    /// The run-time value of the `if` clause, if there is one.
    #[serde(rename = "if", skip_serializing_if = "is_default")]
    pub condition: Option<bool>,
    /// `nowait`
    #[serde(skip_serializing_if = "is_default")]
    pub nowait: bool,
    /// The objects in `depend(in:)`.
    #[serde(skip_serializing_if = "is_default")]
    pub depend_in: Vec<Name>,
    /// The objects in `depend(inout:)`.
    #[serde(skip_serializing_if = "is_default")]
    pub depend_inout: Vec<Name>,
}

impl From<Vec<Clause>> for Directive {
    fn from(clauses: Vec<Clause>) -> Directive {
        Directive { clauses, ..Directive::default() }
    }
}

/// A `target data` region.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataRegion {
    /// The clauses of the `target data` directive.
    pub directive: Directive,
    /// The steps inside the region.
    pub body: Vec<Step>,
}

/// A `target` region. An object that appears in `ops` but in no clause is mapped implicitly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    /// The `map`, `if`, `nowait` and `depend` clauses.
    #[serde(skip_serializing_if = "is_default")]
    pub directive: Directive,
    /// How the operations are executed.
    #[serde(rename = "shape", skip_serializing_if = "is_default")]
    pub form: KernelForm,
    /// `defaultmap` clauses.
    #[serde(skip_serializing_if = "is_default")]
    pub defaultmap: Vec<Defaultmap>,
    /// Objects in `firstprivate`.
    #[serde(skip_serializing_if = "is_default")]
    pub firstprivate: Vec<Name>,
    /// C pointers in `is_device_ptr`, and in `use_device_ptr` on an enclosing `target data`.
    #[serde(skip_serializing_if = "is_default")]
    pub device_pointers: Vec<Name>,
    /// Objects in `has_device_addr`, and in `use_device_addr` on an enclosing `target data`.
    #[serde(skip_serializing_if = "is_default")]
    pub device_addresses: Vec<Name>,
    /// The body of the region.
    #[serde(skip_serializing_if = "is_default")]
    pub ops: Vec<KernelOp>,
}

/// How a kernel's operations are executed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum KernelForm {
    /// On one thread.
    #[default]
    Serial,
    /// As `parallel for`.
    Parallel,
    /// As `teams distribute parallel for`. Every operation needs a loop, and no two may access the
    /// same scalar.
    Teams,
    /// On one thread, inside a `declare target` procedure.
    Function,
}

/// One `defaultmap` clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Defaultmap {
    /// The implicit behavior of the variables.
    #[serde(rename = "behaviour")]
    pub behavior: DefaultmapBehavior,
    /// The variables that the clause applies to.
    pub category: VariableCategory,
}

/// The first argument of `defaultmap`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DefaultmapBehavior {
    /// As `map(alloc:)`.
    Alloc,
    /// As `map(to:)`.
    To,
    /// As `map(from:)`.
    From,
    /// As `map(tofrom:)`.
    Tofrom,
    /// As `firstprivate`.
    Firstprivate,
    /// As `map(present, alloc:)`.
    Present,
    /// Every referenced variable must be listed in a clause.
    None,
    /// No effect.
    Default,
}

/// The second argument of `defaultmap`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VariableCategory {
    /// Scalars that are neither pointers nor allocatable.
    Scalar,
    /// Arrays and structs.
    Aggregate,
    /// Pointers.
    Pointer,
    /// Fortran allocatables.
    Allocatable,
}

/// One operation of a kernel on the scalars that an access path selects, written `add a.p^[0:4]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct KernelOp {
    /// The operation.
    pub kind: KernelOpKind,
    /// The operand: scalars or, for `Read`, a null pointer or unallocated component. Each section
    /// is emitted as a loop.
    pub access_path: AccessPath,
}

/// What a kernel operation does to its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum KernelOpKind {
    /// Stores new, unique values.
    Write,
    /// Adds a constant to each value.
    Add,
    /// Copies the values to a result buffer, which the host checks.
    Read,
    /// Returns one element's device address, which the host compares with `omp_get_mapped_ptr`.
    #[strum(serialize = "reach")]
    CheckAddress,
}

impl FromStr for KernelOp {
    type Err = String;

    /// Parses `write`, `add`, `read` or `reach`, followed by a space and an access path.
    fn from_str(text: &str) -> Result<KernelOp, String> {
        let format_error =
            || format!("{text:?} is not write, add, read or reach followed by an access path");
        let (kind, operand) = text.trim().split_once(' ').ok_or_else(format_error)?;
        Ok(KernelOp {
            kind: kind.parse().map_err(|_| format_error())?,
            access_path: operand.parse()?,
        })
    }
}

impl fmt::Display for KernelOp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.access_path)
    }
}

/// A host procedure with its only call. Every object that the body references, except `declare
/// target` variables, is passed by reference (in C, as a pointer) to a parameter of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Call {
    /// How Fortran dummy arguments are declared.
    #[serde(rename = "passing", skip_serializing_if = "is_default")]
    pub argument_passing: ArgumentPassing,
    /// The procedure's body.
    pub body: Vec<Step>,
}

/// How the parameters of a procedure are declared.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum ArgumentPassing {
    /// C pointers; Fortran assumed-shape dummies.
    #[default]
    Reference,
    /// Fortran explicit-shape dummies.
    ExplicitShape,
    /// Fortran optional assumed-shape dummies, all present.
    Optional,
}

/// A host `parallel` region whose branches run in any order and are joined at its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Parallel {
    /// The argument of `num_threads`. The model allows every interleaving regardless of it.
    #[serde(rename = "threads")]
    pub thread_count: u32,
    /// Whether each branch is a `task` instead of a `section`.
    #[serde(rename = "tasks", skip_serializing_if = "is_default")]
    pub uses_tasks: bool,
    /// The steps of each branch.
    #[serde(rename = "lanes")]
    pub branches: Vec<Vec<Step>>,
}

impl Step {
    /// Returns the step lists that are nested directly in this step.
    pub fn get_bodies(&self) -> &[Vec<Step>] {
        match self {
            Step::Data(DataRegion { body, .. })
            | Step::Call(Call { body, .. })
            | Step::Taskgroup(body) => std::slice::from_ref(body),
            Step::Parallel(parallel) => &parallel.branches,
            _ => &[],
        }
    }

    /// The mutable form of [`Step::get_bodies`].
    pub fn get_bodies_mut(&mut self) -> &mut [Vec<Step>] {
        match self {
            Step::Data(DataRegion { body, .. })
            | Step::Call(Call { body, .. })
            | Step::Taskgroup(body) => std::slice::from_mut(body),
            Step::Parallel(parallel) => &mut parallel.branches,
            _ => &mut [],
        }
    }

    /// Returns the clauses of this step, or `None` if it is not a device construct.
    pub fn get_directive(&self) -> Option<&Directive> {
        match self {
            Step::Enter(directive)
            | Step::Exit(directive)
            | Step::Update(directive)
            | Step::Data(DataRegion { directive, .. })
            | Step::Kernel(Kernel { directive, .. }) => Some(directive),
            _ => None,
        }
    }

    /// The mutable form of [`Step::get_directive`].
    pub fn get_directive_mut(&mut self) -> Option<&mut Directive> {
        match self {
            Step::Enter(directive)
            | Step::Exit(directive)
            | Step::Update(directive)
            | Step::Data(DataRegion { directive, .. })
            | Step::Kernel(Kernel { directive, .. }) => Some(directive),
            _ => None,
        }
    }
}
