//! Identifiers of types, members, mappers and objects.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A lower-case identifier of up to 8 bytes, padded with zeros. Names are unique within a program,
/// so a member's name alone identifies it. Emitted source contains only canonical names, never
/// those of an input file.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Name([u8; 8]);

impl Name {
    /// The variable of a `declare mapper` directive, which is the root of every access path in it.
    pub const MAPPER_VARIABLE: Name = Name(*b"v\0\0\0\0\0\0\0");

    /// Creates a name such as `t3`. Panics if the result is not a valid name.
    pub fn from_prefix_and_number(prefix: char, number: usize) -> Name {
        format!("{prefix}{number}").parse().expect("a letter and up to 7 digits are a valid name")
    }

    /// Returns the identifier without its padding.
    pub fn as_str(&self) -> &str {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len());
        std::str::from_utf8(&self.0[..length]).expect("names are ASCII")
    }
}

impl FromStr for Name {
    type Err = String;

    /// Parses a letter and up to 7 more letters, digits or underscores, and lowercases them.
    fn from_str(text: &str) -> Result<Name, String> {
        let mut bytes = [0; 8];
        let is_valid = text.len() <= bytes.len()
            && text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_valid {
            return Err(format!("{text:?} is not a name of up to 8 letters and digits"));
        }
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes.make_ascii_lowercase();
        Ok(Name(bytes))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
