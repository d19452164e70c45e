//! What a compiler supported in an earlier run, to detect the loss of a feature, mode or flag set.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ir::{Features, Lang};
use crate::privacy;
use crate::toolchain::{Toolchain, Variant};

/// The features, memory modes and flag sets that work with one compiler.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Capabilities {
    features: Features,
    modes: BTreeSet<String>,
    flag_sets: BTreeSet<String>,
}

impl Capabilities {
    /// The probe results of the compiler for `lang`, or `None` if `toolchain` has none.
    pub fn from_toolchain(toolchain: &Toolchain, lang: Lang) -> Option<Capabilities> {
        Some(Capabilities {
            features: !toolchain.get_compiler(lang)?.unsupported,
            modes: toolchain.list_modes().into_iter().map(str::to_owned).collect(),
            flag_sets: toolchain.get_flag_sets(lang).iter().cloned().collect(),
        })
    }

    /// Adds everything that `other` supports.
    pub fn merge_from(&mut self, other: Capabilities) {
        self.features |= other.features;
        self.modes.extend(other.modes);
        self.flag_sets.extend(other.flag_sets);
    }

    /// Describes each feature of `self` that the compiler of `toolchain` for `lang` lacks.
    pub fn list_lost_features(&self, toolchain: &Toolchain, lang: Lang) -> Vec<String> {
        let lost =
            toolchain.get_compiler(lang).map(|compiler| compiler.unsupported & self.features);
        lost.into_iter().flatten().map(|feature| format!("the feature {feature}")).collect()
    }

    /// Describes each memory mode and flag set of `self` with which the canary of `toolchain`
    /// fails. One that `toolchain` is not configured to use is not lost.
    pub fn list_lost_variants(&self, toolchain: &Toolchain, lang: Lang) -> Vec<String> {
        let modes = self.modes.iter().filter(|mode| toolchain.is_mode_broken(mode));
        let flag_sets = self.flag_sets.iter().filter(|&flags| {
            let variant = Variant { flags: flags.clone(), ..toolchain.get_default_variant() };
            toolchain.breaks_canary(lang, &variant)
        });
        let flag_sets = flag_sets.map(|flags| {
            format!("the flag set {}", flags.split_whitespace().map(privacy::mask_flag).join(" "))
        });
        modes.map(|mode| format!("the memory mode {mode}")).chain(flag_sets).collect()
    }
}
