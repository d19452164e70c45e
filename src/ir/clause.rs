//! Map and motion clauses.

use std::fmt;
use std::str::FromStr;

use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString, VariantNames};

use super::{AccessPath, Name};
use crate::util::suggest::format_suggestion;

/// A map type. On `target update`, `To` and `From` select the motion clause.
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
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MapType {
    /// Copies to the device on entry and to the host on exit.
    Tofrom,
    /// Copies to the device on entry.
    To,
    /// Copies to the host on exit.
    From,
    /// Copies nothing.
    Alloc,
    /// Decrements the reference count and copies nothing.
    Release,
    /// Sets the reference count to zero and copies nothing.
    Delete,
}

impl MapType {
    /// Returns true if the map type copies to the device on entry.
    pub fn copies_in(self) -> bool {
        matches!(self, MapType::To | MapType::Tofrom)
    }

    /// Returns true if the map type copies to the host on exit.
    pub fn copies_out(self) -> bool {
        matches!(self, MapType::From | MapType::Tofrom)
    }

    /// Returns the map type that copies to the device if `copies_in` and to the host if
    /// `copies_out`.
    pub fn from_transfers(copies_in: bool, copies_out: bool) -> MapType {
        match (copies_in, copies_out) {
            (true, true) => MapType::Tofrom,
            (true, false) => MapType::To,
            (false, true) => MapType::From,
            (false, false) => MapType::Alloc,
        }
    }

    /// Applies OpenMP's map-type decay: returns the effective type of a mapper clause of type
    /// `self` when a clause of type `invoking_type` invokes the mapper. On `target exit data`, a
    /// result of `Alloc` means `release`. `release` and `delete` as `invoking_type` are returned
    /// unchanged.
    pub fn apply_decay(self, invoking_type: MapType) -> MapType {
        match invoking_type {
            MapType::Release | MapType::Delete => invoking_type,
            _ => MapType::from_transfers(
                self.copies_in() && invoking_type.copies_in(),
                self.copies_out() && invoking_type.copies_out(),
            ),
        }
    }
}

/// A map-type modifier.
#[derive(EnumSetType, Debug, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Modifier {
    /// `always`
    Always,
    /// `close`
    Close,
    /// `present`
    Present,
}

/// A map or motion clause with one list item, written `always mapper(m1) to: a.p^[0:4]`.
///
/// In Fortran, an item that ends in a pointer or allocatable, with or without `^`, is the component
/// together with its whole target. In C, `a.p` is only the pointer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Clause {
    /// The map type, or the direction of a motion clause.
    pub map_type: MapType,
    /// The list item.
    pub access_path: AccessPath,
    /// The identifier in the `mapper` modifier, or `None` for the default mapper.
    pub mapper: Option<Name>,
    /// `always`, `close` and `present`.
    pub modifiers: EnumSet<Modifier>,
}

impl Clause {
    /// Creates a clause without modifiers.
    pub fn new(map_type: MapType, path: AccessPath) -> Clause {
        Clause { map_type, access_path: path, mapper: None, modifiers: EnumSet::empty() }
    }
}

impl FromStr for Clause {
    type Err = String;

    /// Parses `[modifiers] <map type>: <access path>`, ignoring case.
    fn from_str(text: &str) -> Result<Clause, String> {
        let text = text.to_ascii_lowercase();
        let (prefix, list_item) = (text.split_once(':'))
            .ok_or_else(|| format!("{text:?} is not a clause of the form \"to: a\""))?;
        let mut keywords = prefix.split([' ', ',']).filter(|keyword| !keyword.is_empty());
        let map_type = keywords.next_back().unwrap_or_default();
        let mut clause = Clause::new(parse_keyword(map_type, "map type")?, list_item.parse()?);
        for keyword in keywords {
            match keyword.strip_prefix("mapper(").and_then(|name| name.strip_suffix(')')) {
                Some(name) => clause.mapper = Some(name.parse()?),
                None => clause.modifiers |= parse_keyword::<Modifier>(keyword, "modifier")?,
            }
        }
        Ok(clause)
    }
}

/// Parses `keyword` as a variant of `T`. The error names `category` and the most similar variant.
fn parse_keyword<T: FromStr + VariantNames>(keyword: &str, category: &str) -> Result<T, String> {
    keyword.parse().map_err(|_| {
        let hint = format_suggestion(keyword, T::VARIANTS.iter().copied());
        format!("{keyword:?} is not a {category}{hint}")
    })
}

impl fmt::Display for Clause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.modifiers.iter().try_for_each(|modifier| write!(f, "{modifier} "))?;
        if let Some(mapper) = self.mapper {
            write!(f, "mapper({mapper}) ")?;
        }
        write!(f, "{}: {}", self.map_type, self.access_path)
    }
}
