//! The build and run options of a program on a toolchain.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The flags, memory mode, dialect and offload policy of one run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Variant {
    /// One of the toolchain's flag sets, as a shell would split it: `-O0 -g`.
    pub flags: String,
    /// The name of one of the toolchain's memory modes: `separate`, `unified`, `managed`.
    /// A toolchain that lacks the mode uses its first.
    pub mode: String,
    /// Build a C source as C++. Ignored for Fortran and where there is no C++ compiler.
    #[serde(default)]
    pub cxx: bool,
    /// The value of `OMP_TARGET_OFFLOAD`.
    #[serde(default)]
    pub offload: Offload,
}

/// Whether kernels must, may or must not leave the host.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Offload {
    /// `OMP_TARGET_OFFLOAD=mandatory`.
    #[default]
    Mandatory,
    /// The variable is unset. A run that falls back to the host is still `not-offloaded`.
    Optional,
    /// The host-only cross-check: no device, and ASan and UBSan for C if the compiler has them.
    Disabled,
}

impl Variant {
    /// The variant of the host-only cross-check. Every toolchain supports it.
    pub fn host() -> Variant {
        Variant { flags: "-O0".into(), mode: "host".into(), cxx: false, offload: Offload::Disabled }
    }

    /// Whether `flag` is one of its flags.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split_whitespace().any(|candidate| candidate == flag)
    }
}

impl fmt::Display for Variant {
    /// Writes `flags, mode`, then `, as C++` and `, offload not mandatory` where they apply.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}", self.flags, self.mode)?;
        if self.cxx {
            f.write_str(", as C++")?;
        }
        if self.offload == Offload::Optional {
            f.write_str(", offload not mandatory")?;
        }
        Ok(())
    }
}
