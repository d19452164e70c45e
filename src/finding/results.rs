//! The result of a reproducer on one toolchain and variant.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::Finding;
use crate::ir::Lang;
use crate::privacy;
use crate::reduce::is_specific_trigger;
use crate::toolchain::{Outcome, Toolchain, Variant};

/// The result of the reproducer on one toolchain with one variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VariantResult {
    /// The toolchain's name.
    pub toolchain: String,
    /// Its compiler family.
    pub family: String,
    /// The compiler's dotted version; empty if the toolchain lacks the language.
    pub version: String,
    /// The first line of the compiler's `--version`.
    pub banner: String,
    /// `cpu`, or the GPU's architecture.
    pub device: String,
    /// The build and run options.
    pub variant: Variant,
    /// The outcome of the build and run.
    pub outcome: Outcome,
    /// Whether that outcome is this defect.
    #[serde(rename = "verdict")]
    pub status: DefectStatus,
    /// The relevant lines of the output: the failed checks, or the crash.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Whether a result shows a defect, in order of decreasing severity.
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
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum DefectStatus {
    /// It fails with this defect.
    #[strum(to_string = "behaves incorrectly")]
    Incorrect,
    /// It fails, with another signature.
    #[strum(to_string = "fails another way")]
    FailsOtherwise,
    /// It passes.
    #[strum(to_string = "correct")]
    Correct,
    /// The compiler lacks a feature that the reproducer needs.
    #[strum(to_string = "not supported")]
    Unsupported,
    /// It was not run, did not offload, or was too slow to finish.
    #[strum(to_string = "unknown")]
    Unknown,
    /// The compiler does not support this language or device.
    #[strum(to_string = "n/a")]
    NotApplicable,
}

impl DefectStatus {
    /// Whether the reproducer was tested, so that it passed or failed.
    pub fn has_run(self) -> bool {
        matches!(
            self,
            DefectStatus::Incorrect | DefectStatus::FailsOtherwise | DefectStatus::Correct
        )
    }

    /// Classifies `outcome`. `is_same_failure` says whether it is the finding's failure.
    pub fn from_outcome(outcome: Outcome, is_same_failure: bool) -> DefectStatus {
        match outcome {
            Outcome::Pass => DefectStatus::Correct,
            Outcome::Unsupported => DefectStatus::Unsupported,
            Outcome::NotOffloaded | Outcome::Slow => DefectStatus::Unknown,
            _ if is_same_failure => DefectStatus::Incorrect,
            _ => DefectStatus::FailsOtherwise,
        }
    }
}

impl VariantResult {
    /// Creates a result with no outcome yet: see [`VariantResult::with_outcome`].
    pub fn new(toolchain: &Toolchain, lang: Lang, variant: &Variant) -> VariantResult {
        let compiler = toolchain.get_compiler(lang);
        VariantResult {
            toolchain: toolchain.name().to_owned(),
            family: toolchain.family().to_owned(),
            version: compiler.map(|compiler| compiler.version.clone()).unwrap_or_default(),
            banner: compiler.map(|compiler| compiler.banner.clone()).unwrap_or_default(),
            device: toolchain.device().to_owned(),
            variant: variant.clone(),
            outcome: Outcome::Unsupported,
            status: if compiler.is_some() {
                DefectStatus::Unknown
            } else {
                DefectStatus::NotApplicable
            },
            message: String::new(),
        }
    }

    /// Returns the usual name of its compiler for `lang`, such as `gfortran`.
    pub fn get_compiler_name(&self, lang: Lang) -> &str {
        match (self.family.as_str(), lang) {
            ("llvm", Lang::C) => "clang",
            ("llvm", Lang::Fortran) => "flang",
            ("gcc", Lang::Fortran) => "gfortran",
            (family, Lang::C | Lang::Fortran) => family,
        }
    }

    /// Returns the name and major version of its compiler for `lang`, such as `clang 22`.
    pub(super) fn format_release(&self, lang: Lang) -> String {
        let major_version = self.version.split('.').next().unwrap_or_default();
        format!("{} {major_version}", self.get_compiler_name(lang))
    }

    /// Sets the outcome, the status that follows from it, and `message` unless the outcome is a
    /// pass.
    pub fn with_outcome(
        self,
        outcome: Outcome,
        is_same_failure: bool,
        message: &str,
    ) -> VariantResult {
        let message = if outcome == Outcome::Pass { "" } else { message.trim() }.to_owned();
        VariantResult {
            outcome,
            status: DefectStatus::from_outcome(outcome, is_same_failure),
            message,
            ..self
        }
    }
}

impl Finding {
    /// Lists the variants of the controls that only build the reproducer with other flags.
    fn list_flag_controls(&self) -> impl Iterator<Item = &Variant> {
        let rebuilt = self.controls.iter().filter(|control| control.source == self.source);
        rebuilt
            .map(|control| &control.variant)
            .filter(|variant| variant.flags != self.origin.variant.flags)
    }

    /// Lists the flags without any one of which the reproducer passes.
    pub fn list_required_flags(&self) -> Vec<&str> {
        let origin = &self.origin.variant;
        let is_required = |flag: &&str| {
            self.list_flag_controls()
                .any(|control| !control.has_flag(flag) && has_all_flags(origin, control))
        };
        origin.flags.split_whitespace().filter(is_required).collect()
    }

    /// Whether a failure in `variant` can be this defect. A defect of a flag has a trigger that
    /// most programs match, so only its flags keep it from explaining every failure of its kind.
    pub fn is_possible_in(&self, variant: &Variant) -> bool {
        self.trigger.alternatives.iter().all(|features| is_specific_trigger(*features))
            || has_all_flags(variant, &self.origin.variant)
            || self.list_required_flags().iter().all(|flag| has_stored_flag(variant, flag))
                && !self.list_flag_controls().any(|control| {
                    has_all_flags(variant, control) && !has_all_flags(&self.origin.variant, control)
                })
    }
}

/// Whether `variant` has every flag of `other`.
fn has_all_flags(variant: &Variant, other: &Variant) -> bool {
    other.flags.split_whitespace().all(|flag| has_stored_flag(variant, flag))
}

/// Whether `variant` has `flag`, whose private value is masked if it comes from a stored finding.
fn has_stored_flag(variant: &Variant, flag: &str) -> bool {
    variant.flags.split_whitespace().any(|word| word == flag || privacy::mask_flag(word) == flag)
}
