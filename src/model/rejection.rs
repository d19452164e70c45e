//! Why and where the model rejects a program.
//!
//! The generator tries many illegal steps, so a [`Violation`] identifies its location by index
//! only. [`Rejection::new`] converts the indices to text.

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;

use super::rule::{Ambiguity, Rule};
use crate::ir::{Clause, Name, Program, Step, iter_steps};

pub(super) type ModelResult<T = ()> = Result<T, Violation>;

/// Why a program must not be given to a compiler.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RejectionReason {
    /// It violates a rule of the specification.
    #[error("illegal by {} (OpenMP 5.2, section {}): {}", .0, .0.section(), .0.summary())]
    Illegal(Rule),
    /// The specification does not determine its result unambiguously.
    #[error("ambiguous in OpenMP ({}): {}.", .0, .0.summary())]
    Ambiguous(Ambiguity),
    /// It does not type-check, or cannot be expressed in its language.
    #[error("malformed: {0}")]
    Malformed(Cow<'static, str>),
    /// It exceeds a size limit of the model.
    #[error("too large: more than {limit} {quantity}")]
    TooLarge {
        /// The largest allowed count.
        limit: u64,
        /// What is counted, as a plural noun phrase.
        quantity: &'static str,
    },
}

impl RejectionReason {
    /// Returns the edit that most often makes the program legal. The messages of the variants
    /// without one already state the requirement.
    pub(super) fn get_likely_fix(&self) -> Option<&'static str> {
        match self {
            Self::Illegal(rule) => rule.get_likely_fix(),
            Self::Ambiguous(ambiguity) => ambiguity.get_likely_fix(),
            Self::Malformed(_) | Self::TooLarge { .. } => None,
        }
    }
}

impl From<Rule> for RejectionReason {
    fn from(rule: Rule) -> Self {
        Self::Illegal(rule)
    }
}

impl From<Ambiguity> for RejectionReason {
    fn from(ambiguity: Ambiguity) -> Self {
        Self::Ambiguous(ambiguity)
    }
}

impl From<&'static str> for RejectionReason {
    fn from(message: &'static str) -> Self {
        Self::Malformed(message.into())
    }
}

impl From<String> for RejectionReason {
    fn from(message: String) -> Self {
        Self::Malformed(message.into())
    }
}

/// The declaration or step in which a violation occurs. Step indices are in preorder.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    Struct(Name),
    /// An index into `Program::mappers`.
    Mapper(usize),
    Step(usize),
    /// The end of the region of the step with this index.
    StepEnd(usize),
    ProgramEnd,
}

/// The part of a [`Scope`] that causes a violation.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// An index into the clauses of the directive or mapper.
    Clause(usize),
    /// The indices of two clauses that conflict.
    ClausePair(usize, usize),
    /// An index into the operations of the kernel.
    Operation(usize),
    Variable(Name),
    Member(Name),
}

/// A failed legality check, with an unformatted location.
#[derive(Clone, Debug)]
pub struct Violation {
    pub(super) reason: RejectionReason,
    scope: Option<Scope>,
    origin: Option<Origin>,
}

impl<R: Into<RejectionReason>> From<R> for Violation {
    fn from(reason: R) -> Self {
        Self { reason: reason.into(), scope: None, origin: None }
    }
}

/// Adds a location to an error as it propagates. The innermost location is kept.
pub(super) trait WithLocation {
    /// Sets the scope of an error to `scope`, unless it already has one.
    fn with_scope(self, scope: Scope) -> Self;
    /// Sets the origin of an error to `origin`, unless it already has one.
    fn with_origin(self, origin: impl Into<Origin>) -> Self;
}

impl<T> WithLocation for ModelResult<T> {
    /// Sets the scope of an error to `scope`, unless it already has one.
    fn with_scope(self, scope: Scope) -> Self {
        self.map_err(|violation| Violation { scope: violation.scope.or(Some(scope)), ..violation })
    }

    /// Sets the origin of an error to `origin`, unless it already has one.
    fn with_origin(self, origin: impl Into<Origin>) -> Self {
        self.map_err(|violation| Violation {
            origin: violation.origin.or(Some(origin.into())),
            ..violation
        })
    }
}

/// Fails with `reason` unless `condition` is true. A string is the message for a malformed program.
pub(super) fn require(condition: bool, reason: impl Into<RejectionReason>) -> ModelResult {
    if condition { Ok(()) } else { Err(Violation::from(reason)) }
}

/// Fails with `reason`, located at `origin`.
pub(super) fn reject_at<T>(
    origin: impl Into<Origin>,
    reason: impl Into<RejectionReason>,
) -> ModelResult<T> {
    Err(Violation::from(reason)).with_origin(origin)
}

/// Fails if `count` exceeds `limit`. `quantity` names what is counted.
pub(super) fn check_limit(count: u64, limit: u64, quantity: &'static str) -> ModelResult {
    require(count <= limit, RejectionReason::TooLarge { limit, quantity })
}

/// The error of [`analyse`](super::analyse). It displays as the location, the reason and a likely fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Rejection {
    /// Why the program is rejected.
    pub reason: RejectionReason,
    /// The step or declaration, clause and variable; empty if the whole program is at fault.
    location: String,
}

impl Rejection {
    /// Resolves the indices of `violation` in `program`, where it occurred.
    pub(super) fn new(violation: Violation, program: &Program) -> Rejection {
        let Violation { reason, scope, origin } = violation;
        let (step, clauses) = match scope {
            Some(Scope::Step(index) | Scope::StepEnd(index)) => {
                let step = iter_steps(&program.steps).nth(index);
                (step, step.and_then(Step::get_directive).map(|directive| &directive.clauses[..]))
            }
            Some(Scope::Mapper(index)) => (None, Some(&program.mappers[index].clauses[..])),
            Some(Scope::Struct(_) | Scope::ProgramEnd) | None => (None, None),
        };
        let scope_text = scope.map(|scope| format_scope(scope, program, step));
        let origin_text = format_origin(origin, step, clauses.unwrap_or_default());
        Rejection { reason, location: scope_text.into_iter().chain(origin_text).join(", ") }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if !self.location.is_empty() {
            write!(formatter, "{}: ", self.location)?;
        }
        write!(formatter, "{}", self.reason)?;
        self.reason.get_likely_fix().map_or(Ok(()), |fix| write!(formatter, " Likely fix: {fix}."))
    }
}

/// Formats `scope` with one-based step numbers. `step` is the step that it refers to, if any.
fn format_scope(scope: Scope, program: &Program, step: Option<&Step>) -> String {
    let step_key = step.map_or("", get_step_key);
    match scope {
        Scope::Struct(name) => format!("struct `{name}`"),
        Scope::Mapper(index) => {
            let mapper = &program.mappers[index];
            match mapper.name {
                Some(name) => format!("mapper `{name}` of `{}`", mapper.struct_name),
                None => format!("default mapper of `{}`", mapper.struct_name),
            }
        }
        Scope::Step(index) => format!("step {} (`{step_key}`)", index + 1),
        Scope::StepEnd(index) => format!("end of step {} (`{step_key}`)", index + 1),
        Scope::ProgramEnd => "end of the program".to_owned(),
    }
}

/// Formats the clauses or operation, and the variable, that `origin` identifies in `step` and
/// `clauses`. The origin of a host step is its own access path.
fn format_origin(origin: Option<Origin>, step: Option<&Step>, clauses: &[Clause]) -> Vec<String> {
    let format_clause = |clause: &Clause| format!("clause `{clause}`");
    let (mut parts, variable) = match (origin, step) {
        (Some(Origin::Member(name)), _) => return vec![format!("member `{name}`")],
        (
            _,
            Some(
                Step::Write(access_path)
                | Step::Check(access_path)
                | Step::Presence(access_path)
                | Step::Reallocate(access_path),
            ),
        ) => (vec![format!("access path `{access_path}`")], access_path.root),
        (Some(Origin::Clause(index)), _) => {
            (vec![format_clause(&clauses[index])], clauses[index].access_path.root)
        }
        (Some(Origin::ClausePair(first, second)), _) => {
            let (first, second) = (&clauses[first], &clauses[second]);
            (vec![format!("clauses `{first}` and `{second}`")], first.access_path.root)
        }
        (Some(Origin::Operation(index)), Some(Step::Kernel(kernel))) => {
            let operation = &kernel.ops[index];
            (vec![format!("operation `{operation}`")], operation.access_path.root)
        }
        (Some(Origin::Variable(name)), _) => {
            let naming_clauses = clauses.iter().filter(|clause| clause.access_path.root == name);
            (naming_clauses.map(format_clause).collect(), name)
        }
        (Some(Origin::Operation(_)) | None, _) => return Vec::new(),
    };
    parts.push(format!("variable `{variable}`"));
    parts
}

/// Returns the key of `step` in the program TOML.
fn get_step_key(step: &Step) -> &'static str {
    match step {
        Step::Write(_) => "write",
        Step::Check(_) => "check",
        Step::Presence(_) => "presence",
        Step::Reallocate(_) => "reallocate",
        Step::Enter(_) => "enter",
        Step::Exit(_) => "exit",
        Step::Update(_) => "update",
        Step::Data(_) => "data",
        Step::Kernel(_) => "kernel",
        Step::Call(_) => "call",
        Step::Parallel(_) => "parallel",
        Step::Taskgroup(_) => "taskgroup",
        Step::Taskwait => "taskwait",
    }
}
