//! The flag sets of a toolchain: which work, and with which the canary fails.

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::ir::Lang;
use crate::toolchain::run::canary::CanaryFailure;
use crate::toolchain::run::command::{BuildOptions, Dialect};
use crate::toolchain::{FailedMode, Offload, Result, Toolchain, Variant};

/// One C program in this many is built as C++.
const CXX_PERIOD: u64 = 4;

/// A flag set with which the canary fails, although it passes with another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokenFlags {
    pub flags: String,
    pub failure: CanaryFailure,
}

impl BrokenFlags {
    /// Whether `variant` has every flag of the set.
    pub fn is_used_by(&self, variant: &Variant) -> bool {
        self.flags.split_whitespace().all(|flag| variant.has_flag(flag))
    }
}

impl Toolchain {
    /// The working flag sets for C, or the configured ones if there is no working C compiler.
    pub fn flag_sets(&self) -> &[String] {
        self.get_flag_sets(Lang::C)
    }

    /// Returns the flag sets with which the canary for `lang` passes, or the configured ones if
    /// `lang` has no working compiler.
    pub fn get_flag_sets(&self, lang: Lang) -> &[String] {
        self.capabilities
            .get(&lang.into())
            .map_or(self.spec.get_flag_sets(lang), |entry| &entry.working_flag_sets)
    }

    /// Returns the variants of the program with `index`: one flag set and dialect, chosen by
    /// `index`, in every memory mode, and if `is_threaded` both with and without mandatory offload.
    pub fn list_variants(&self, lang: Lang, is_threaded: bool, index: u64) -> Vec<Variant> {
        let sets = self.get_flag_sets(lang);
        let (round, flags) = (index / sets.len() as u64, &sets[index as usize % sets.len()]);
        let cxx = match lang {
            Lang::C => self.has_cxx(),
            Lang::Fortran => false,
        } && round % CXX_PERIOD == CXX_PERIOD - 1
            && !self.is_broken(Dialect::Cxx, flags);
        let offloads = [Offload::Mandatory, Offload::Optional].into_iter();
        let combinations = self
            .list_modes()
            .into_iter()
            .cartesian_product(offloads.take(1 + is_threaded as usize));
        let variant = |(mode, offload): (&str, _)| Variant {
            flags: flags.clone(),
            mode: mode.to_owned(),
            cxx,
            offload,
        };
        combinations.map(variant).collect()
    }

    /// Returns one variant for each flag set with which the canary shows a defect of the compiler
    /// for `lang`. [`Toolchain::list_variants`] omits these, since nearly every program fails in
    /// them.
    pub fn list_defective_variants(&self, lang: Lang) -> Vec<Variant> {
        let dialects = self.capabilities.keys().filter(|dialect| dialect.lang() == lang);
        let variants = dialects.flat_map(|&dialect| {
            let defective =
                self.get_broken_flags(dialect).iter().filter(|entry| entry.failure.is_defect);
            defective.map(move |broken| Variant {
                flags: broken.flags.clone(),
                cxx: dialect == Dialect::Cxx,
                ..self.get_default_variant()
            })
        });
        variants.unique_by(|variant| variant.flags.clone()).collect()
    }

    /// Whether the canary fails with the flags of `variant`. Such a variant cannot be screened in
    /// a batch, which on a GPU contains the canary.
    pub fn breaks_canary(&self, lang: Lang, variant: &Variant) -> bool {
        self.is_broken(self.select_dialect(lang, variant), &variant.flags)
    }

    /// Returns one warning for each flag set and each memory mode with which the canary fails.
    pub fn list_warnings(&self) -> Vec<String> {
        let broken = self.capabilities.values().flat_map(|capabilities| &capabilities.broken_flags);
        let warning = |BrokenFlags { flags, failure }: &BrokenFlags| {
            let (name, reason) = (&self.name, failure.reason.lines().next().unwrap_or_default());
            match failure.is_defect {
                true => format!("{name} has a defect with `{flags}`, which `fuzz` tests: {reason}"),
                false => format!("{name} is not used with `{flags}`: {reason}"),
            }
        };
        let mode_warnings =
            self.list_failed_modes().into_iter().map(|FailedMode { name, reason }| {
                let reason = reason.lines().next().unwrap_or_default();
                format!("{} is not used in the memory mode `{name}`: {reason}", self.name)
            });
        broken.unique_by(|broken| &broken.flags).map(warning).chain(mode_warnings).collect()
    }

    /// Returns the flag sets with which the canary fails in `dialect`; empty if it was not probed.
    fn get_broken_flags(&self, dialect: Dialect) -> &[BrokenFlags] {
        self.capabilities.get(&dialect).map_or(&[], |capabilities| &capabilities.broken_flags)
    }

    /// Whether `flags` is exactly a flag set with which the canary failed in `dialect`.
    fn is_broken(&self, dialect: Dialect, flags: &str) -> bool {
        self.get_broken_flags(dialect).iter().any(|broken| broken.flags == flags)
    }

    /// The configured flag sets with which the canary fails while it passes with `baseline`.
    pub(super) fn find_broken_flags(&self, baseline: &BuildOptions) -> Result<Vec<BrokenFlags>> {
        let sets = self.spec.get_flag_sets(baseline.dialect.lang()).par_iter();
        let attempts = sets.filter(|flags| **flags != baseline.variant.flags).map(|flags| {
            let variant = Variant { flags: flags.clone(), ..baseline.variant.clone() };
            let options = BuildOptions { variant: &variant, ..baseline.clone() };
            let failure = self.attempt_canary_twice(&options, baseline)?.err();
            Ok(failure.map(|failure| BrokenFlags { flags: flags.clone(), failure }))
        });
        attempts.filter_map(Result::transpose).collect()
    }

    /// Whether the canary still fails in the same way with `broken`. The fix is often a newly
    /// installed file, which the cache's fingerprint does not cover.
    pub(super) fn is_still_broken(
        &self,
        baseline: &BuildOptions,
        broken: &BrokenFlags,
    ) -> Result<bool> {
        let variant = Variant { flags: broken.flags.clone(), ..baseline.variant.clone() };
        let attempt =
            self.attempt_canary(&BuildOptions { variant: &variant, ..baseline.clone() })?;
        Ok(attempt.is_err_and(|failure| failure.is_defect == broken.failure.is_defect))
    }

    /// Returns the configured flag sets that are not `broken`, or the flags of `baseline` if none
    /// is left.
    pub(super) fn list_working_flag_sets(
        &self,
        baseline: &BuildOptions,
        broken: &[BrokenFlags],
    ) -> Vec<String> {
        let mut sets = self.spec.get_flag_sets(baseline.dialect.lang()).to_vec();
        sets.retain(|flags| broken.iter().all(|entry| entry.flags != *flags));
        if sets.is_empty() {
            sets.push(baseline.variant.flags.clone());
        }
        sets
    }
}
