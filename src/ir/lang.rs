//! The source languages of test programs.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// The base language of a program. C programs are also valid C++.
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
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Lang {
    /// C99.
    C,
    /// Free-form Fortran 2008.
    Fortran,
}

impl Lang {
    /// Returns the file name extension of source files, without the dot.
    pub fn get_file_extension(self) -> &'static str {
        match self {
            Lang::C => "c",
            Lang::Fortran => "f90",
        }
    }

    /// Returns true if a pointer or allocatable as a list item also maps its whole target.
    pub(super) fn maps_pointee_with_pointer(self) -> bool {
        match self {
            Lang::C => false,
            Lang::Fortran => true,
        }
    }
}
