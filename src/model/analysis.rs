//! The model's output for a legal program: the values that it stores and the checks that it makes.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::coverage::CoverageTriple;
use super::memory::FieldIndex;
use super::memory::interval_map::IndexRange;
use super::memory::layout::LeafField;
use super::rule::Rules;
use crate::ir::{AccessPath, Features, IndirectionKind, Program, Scalar, Segment};

/// The constant that a kernel's `add` operation adds to each element.
pub const ADDEND: i64 = 7;

/// The result of interpreting a legal program.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    /// The static and dynamic features of the program.
    pub features: Features,
    /// The rules that its result relies on.
    pub rules: Rules,
    /// Whether it is legal in OpenMP 6.0 as well as in 5.2.
    pub legal_in_6: bool,
    /// Its checks. A check's id is its index plus one.
    pub checks: Vec<Check>,
    /// The accesses and checks of each step, by preorder step index.
    pub step_effects: Vec<StepEffect>,
    /// The coverage triples of the run, sorted and without duplicates.
    pub coverage: Vec<CoverageTriple>,
    /// The number of kernels that run on the device.
    pub kernel_launch_count: u32,
}

/// The accesses and checks to emit for one step.
#[derive(Clone, Debug, Default)]
pub struct StepEffect {
    /// The stores of a host write, or one access for each operation of a kernel.
    pub accesses: Vec<Access>,
    /// The indices into [`Analysis::checks`] of the checks that the host makes after the step.
    pub check_indices: Vec<usize>,
}

/// A read or write of scalar elements, with the values read or written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The accessed elements. Each section is emitted as a loop.
    pub access_path: AccessPath,
    /// The element type.
    pub scalar: Scalar,
    /// The value of each element, before reduction by [`Scalar::modulus`].
    pub values: AffineExpr,
    /// For a kernel's `read` or `reach`, the index of the check that receives the result.
    pub check_index: Option<usize>,
}

/// `constant + coefficients[0] * i + coefficients[1] * j + ...`, over zero-based subscripts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AffineExpr {
    /// The constant term.
    pub constant: i64,
    /// One coefficient for each section of the access path, outermost first.
    pub coefficients: Vec<i64>,
}

impl AffineExpr {
    /// Returns the values of the elements at `access_path`, given that the element of `field` with
    /// row-major index `i` holds `base_value + i`.
    pub(super) fn from_field(
        field: &LeafField,
        access_path: &AccessPath,
        base_value: i64,
    ) -> AffineExpr {
        let mut values = AffineExpr { constant: base_value, coefficients: Vec::new() };
        let mut stride = i64::from(field.element_count);
        for (segment, full_segment) in access_path.segments.iter().zip(&field.access_path.segments)
        {
            stride /= full_segment.as_section().map_or(1, |dimension| i64::from(dimension.len));
            match segment {
                Segment::Index(index) => values.constant += stride * i64::from(*index),
                Segment::Section(_) => values.coefficients.push(stride),
                Segment::Member(_) | Segment::Deref => {}
            }
        }
        values
    }
}

/// What a check compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckKind {
    /// A value. It is required of every conforming implementation.
    Value,
    /// The result of `omp_target_is_present`. It is required only with separate device memory.
    Presence,
    /// The address that a kernel accesses. It is required only with separate device memory.
    #[serde(rename = "reach")]
    #[strum(serialize = "reach")]
    Address,
}

/// Where a checked value is read.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ExecutionSide {
    /// In host code.
    Host,
    /// In a kernel.
    Device,
}

/// The likely source of a wrong value.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ValueClass {
    /// A value that an earlier write stored in the same field.
    Stale,
    /// Negative or NaN, which no program writes: uninitialized or freed memory.
    Poison,
    /// Any other value.
    Other,
}

/// A comparison of an observed value with the value that the model expects.
#[derive(Clone, Debug)]
pub struct Check {
    /// The preorder index of the step that observes the value.
    pub step_index: usize,
    /// The checked elements. Each section is emitted as a loop.
    pub access_path: AccessPath,
    /// The type of the observed value; `int` for a Boolean.
    pub scalar: Scalar,
    /// The expected value of each element; 0 or 1 for a Boolean.
    pub expected: AffineExpr,
    /// What is compared.
    pub kind: CheckKind,
    /// Where the value is read.
    pub side: ExecutionSide,
    /// How the innermost member of the access path is reached from its struct.
    pub indirection: IndirectionKind,
    pub(super) field: FieldIndex,
    pub(super) elements: Vec<IndexRange>,
    /// Element `i` of `field` is expected to hold `base_value + i`. For a Boolean, it is 0 or 1.
    pub(super) base_value: i64,
    /// The base values of all earlier writes to `field`.
    pub(super) previous_base_values: Vec<i64>,
}

impl Check {
    /// Classifies a mismatch of this check, in which an element held `actual` and not `expected`.
    pub fn classify_mismatch(&self, actual: f64, expected: f64) -> ValueClass {
        if actual < 0.0 || actual.is_nan() {
            return ValueClass::Poison;
        }
        let matches_actual = |previous: &i64| {
            let difference = actual - expected - (previous - self.base_value) as f64;
            self.scalar.get_modulus().map_or(difference, |modulus| difference % modulus as f64)
                == 0.0
        };
        let is_still_present = self.kind == CheckKind::Presence && actual > expected;
        if is_still_present || self.previous_base_values.iter().any(matches_actual) {
            ValueClass::Stale
        } else {
            ValueClass::Other
        }
    }

    /// Returns the expected result of `omp_target_is_present`, or `None` for another kind of check.
    pub fn get_expected_presence(&self) -> Option<bool> {
        (self.kind == CheckKind::Presence).then_some(self.base_value != 0)
    }

    /// Describes the expected result, in the names and notation of the source emitted for `program`.
    pub fn format_description(&self, program: &Program) -> String {
        let mut canonical_path = self.access_path.clone();
        canonical_path.rename_identifiers(program.build_canonical_renaming());
        let item = program.to_canonical().format_object_item(&canonical_path);
        let side = if self.side == ExecutionSide::Host { "on the host" } else { "in the kernel" };
        let is_null_check = program.get_type(&self.access_path).is_some_and(|ty| ty.is_indirect());
        match self.kind {
            CheckKind::Presence if self.base_value == 0 => format!("{item} is not present"),
            CheckKind::Presence => format!("{item} is present"),
            CheckKind::Address => format!("the kernel reaches {item} at its device address"),
            CheckKind::Value if is_null_check => format!("{item} is null {side}"),
            CheckKind::Value => {
                let first_index = self.elements.first().map_or(0, |range| i64::from(range.start));
                let value = self.base_value + first_index;
                let value = self.scalar.get_modulus().map_or(value, |modulus| value % modulus);
                let verb =
                    if self.expected.coefficients.is_empty() { "is" } else { "counts up from" };
                format!("{item} {verb} {value} {side}")
            }
        }
    }

    /// Converts this into a check of `kind` on the same elements, whose result is a Boolean that
    /// must equal `expected`.
    pub(super) fn into_boolean_check(self, kind: CheckKind, expected: bool) -> Check {
        let base_value = i64::from(expected);
        let values = AffineExpr {
            constant: base_value,
            coefficients: vec![0; self.expected.coefficients.len()],
        };
        Check { kind, scalar: Scalar::Int, expected: values, base_value, ..self }
    }
}
