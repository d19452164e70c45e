//! Types. Shapes are static: every instance of a type has the same extents.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString, VariantArray};

use super::Name;

/// The maximum number of array and indirection levels in one type expression.
const MAX_TYPE_NESTING: usize = 8;

/// A scalar type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Scalar {
    /// A one-byte integer.
    Byte,
    /// A two-byte integer.
    Short,
    /// A four-byte integer.
    Int,
    /// An eight-byte integer.
    Long,
    /// A four-byte real.
    Float,
    /// An eight-byte real.
    Double,
    /// Fortran's `character`.
    Character,
    /// Fortran's double-precision `complex`.
    Complex,
}

impl Scalar {
    /// Returns the prime modulo which test values are stored in a type that is too narrow for them,
    /// or `None` if the type is wide enough.
    pub fn get_modulus(self) -> Option<i64> {
        match self {
            Scalar::Byte | Scalar::Character => Some(127),
            Scalar::Short => Some(32749),
            _ => None,
        }
    }

    /// Returns the size in bytes.
    pub fn get_byte_size(self) -> u64 {
        match self {
            Scalar::Byte | Scalar::Character => 1,
            Scalar::Short => 2,
            Scalar::Int | Scalar::Float => 4,
            Scalar::Long | Scalar::Double => 8,
            Scalar::Complex => 16,
        }
    }
}

/// A type, written from the outside in: `*[8]int`, `[3]*[4]double`, `alloc [6@-2]t1`, `size 4`.
/// Nested arrays are row-major; the Fortran emitter reverses them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub enum Ty {
    /// A scalar.
    Scalar(Scalar),
    /// An `int` member that always holds the given value, for use as a section length.
    LengthField(u32),
    /// A struct, by name.
    Struct(Name),
    /// An array.
    Array {
        /// The number of elements.
        len: u32,
        /// Fortran: the declared lower bound, if any. Access paths are zero-based regardless.
        lower_bound: Option<i32>,
        /// The element type.
        element: Box<Ty>,
    },
    /// A pointer or allocatable member. Each instance owns its pointee, so none alias.
    Indirect {
        /// Whether it is a Fortran allocatable instead of a pointer.
        is_allocatable: bool,
        /// Whether it stays null or unallocated for the whole program.
        is_null: bool,
        /// The pointee's type.
        pointee: Box<Ty>,
    },
}

/// How the data of a member is stored relative to the struct that declares it.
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
#[strum(serialize_all = "kebab-case")]
pub enum IndirectionKind {
    /// Not a member: the object itself.
    Root,
    /// Embedded in the struct.
    Embedded,
    /// In an array embedded in the struct.
    EmbeddedArray,
    /// Behind a pointer to one element.
    PointerToOne,
    /// Behind a pointer to an array.
    PointerToMany,
    /// In an allocatable scalar.
    AllocatableScalar,
    /// In an allocatable array.
    AllocatableArray,
}

impl Ty {
    /// `int`.
    pub const INT: Ty = Ty::Scalar(Scalar::Int);

    /// Returns the type of an array of `len` elements of this type, with the default lower bound.
    pub fn into_array(self, len: u32) -> Ty {
        Ty::Array { len, lower_bound: None, element: Box::new(self) }
    }

    /// Returns the type of a non-null pointer to this type or, if `is_allocatable`, of an
    /// allocatable.
    pub fn into_indirect(self, is_allocatable: bool) -> Ty {
        Ty::Indirect { is_allocatable, is_null: false, pointee: Box::new(self) }
    }

    /// Returns the element type of an array, or the pointee type of a pointer or allocatable.
    pub fn get_inner_type(&self) -> Option<&Ty> {
        match self {
            Ty::Array { element: inner, .. } | Ty::Indirect { pointee: inner, .. } => Some(inner),
            _ => None,
        }
    }

    /// The mutable form of [`Ty::get_inner_type`].
    pub fn get_inner_type_mut(&mut self) -> Option<&mut Ty> {
        match self {
            Ty::Array { element: inner, .. } | Ty::Indirect { pointee: inner, .. } => Some(inner),
            _ => None,
        }
    }

    /// Iterates over this type and its successive inner types, ending with the leaf type.
    pub fn iter_nested_types(&self) -> impl Iterator<Item = &Ty> {
        std::iter::successors(Some(self), |ty| ty.get_inner_type())
    }

    /// Returns the scalar, length field or struct type that remains after removing all array and
    /// indirection levels.
    pub fn get_leaf_type(&self) -> &Ty {
        self.get_inner_type().map_or(self, Ty::get_leaf_type)
    }

    /// The mutable form of [`Ty::get_leaf_type`].
    pub fn get_leaf_type_mut(&mut self) -> &mut Ty {
        match self {
            Ty::Array { element: inner, .. } | Ty::Indirect { pointee: inner, .. } => {
                inner.get_leaf_type_mut()
            }
            _ => self,
        }
    }

    /// Returns the name of the leaf type, if that is a struct.
    pub fn get_struct_name(&self) -> Option<Name> {
        if let Ty::Struct(name) = self.get_leaf_type() { Some(*name) } else { None }
    }

    /// Returns true if the outermost level is an array.
    pub fn is_array(&self) -> bool {
        matches!(self, Ty::Array { .. })
    }

    /// Returns true if the outermost level is a pointer or allocatable.
    pub fn is_indirect(&self) -> bool {
        matches!(self, Ty::Indirect { .. })
    }

    /// Classifies a member of this type by its outermost pointer or allocatable, if it has one.
    pub fn get_indirection_kind(&self) -> IndirectionKind {
        match self.iter_nested_types().find(|ty| ty.is_indirect()) {
            Some(Ty::Indirect { is_allocatable, pointee, .. }) => {
                match (is_allocatable, pointee.is_array()) {
                    (false, false) => IndirectionKind::PointerToOne,
                    (false, true) => IndirectionKind::PointerToMany,
                    (true, false) => IndirectionKind::AllocatableScalar,
                    (true, true) => IndirectionKind::AllocatableArray,
                }
            }
            _ if self.is_array() => IndirectionKind::EmbeddedArray,
            _ => IndirectionKind::Embedded,
        }
    }

    /// Parses the lower-case type expression `text`, which is `depth` levels inside another.
    fn parse_nested(text: &str, depth: usize) -> Result<Ty, String> {
        if depth > MAX_TYPE_NESTING {
            return Err(format!(
                "a type nests more than {MAX_TYPE_NESTING} arrays, pointers and allocatables"
            ));
        }
        let text = text.trim();
        let parse_inner = |inner| Ty::parse_nested(inner, depth + 1).map(Box::new);
        let (is_null, indirection) =
            text.strip_prefix("null ").map_or((false, text), |suffix| (true, suffix.trim_start()));
        if let Some(pointee) = indirection.strip_prefix('*') {
            Ok(Ty::Indirect { is_allocatable: false, is_null, pointee: parse_inner(pointee)? })
        } else if let Some(pointee) = indirection.strip_prefix("alloc ") {
            Ok(Ty::Indirect { is_allocatable: true, is_null, pointee: parse_inner(pointee)? })
        } else if let Some((bounds, element)) =
            text.strip_prefix('[').and_then(|suffix| suffix.split_once(']'))
        {
            let (len, lower_bound) = match bounds.split_once('@') {
                Some((len, lower_bound)) => (len, Some(parse_number(lower_bound)?)),
                None => (bounds, None),
            };
            Ok(Ty::Array { len: parse_number(len)?, lower_bound, element: parse_inner(element)? })
        } else if let Some(value) = text.strip_prefix("size ") {
            parse_number(value).map(Ty::LengthField)
        } else {
            text.parse().map(Ty::Scalar).or_else(|_| text.parse().map(Ty::Struct))
        }
    }
}

/// Parses the integer in `text`, ignoring surrounding white space.
pub(super) fn parse_number<T: FromStr>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a number in range"))
}

impl FromStr for Ty {
    type Err = String;

    /// Parses a type expression such as `*[4]int`, ignoring case.
    fn from_str(text: &str) -> Result<Ty, String> {
        Ty::parse_nested(&text.to_ascii_lowercase(), 0)
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Ty::Scalar(scalar) => write!(f, "{scalar}"),
            Ty::LengthField(value) => write!(f, "size {value}"),
            Ty::Struct(name) => write!(f, "{name}"),
            Ty::Array { len, lower_bound: None, element } => write!(f, "[{len}]{element}"),
            Ty::Array { len, lower_bound: Some(lower_bound), element } => {
                write!(f, "[{len}@{lower_bound}]{element}")
            }
            Ty::Indirect { is_allocatable, is_null, pointee } => {
                let null_prefix = if *is_null { "null " } else { "" };
                write!(f, "{null_prefix}{}{pointee}", if *is_allocatable { "alloc " } else { "*" })
            }
        }
    }
}
