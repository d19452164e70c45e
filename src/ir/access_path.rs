//! Access paths and array sections: the operands of clauses, writes, checks and kernel operations.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::Name;
use super::types::parse_number;

const MAX_SEGMENTS: usize = 40;

/// A path from a variable to some of its storage, such as `a.p^[2:4].x`. Each segment selects one
/// level of the type, so dereferencing is explicit: `a.p` is the pointer and `a.p^` its whole
/// pointee. The root always denotes the object's data, even if the variable is a pointer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct AccessPath {
    /// An object, or [`Name::MAPPER_VARIABLE`] inside a mapper.
    pub root: Name,
    /// The selections that are applied to the root, in order.
    pub segments: Vec<Segment>,
}

/// One selection in an access path: a member, a dereference or a subscript.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    /// `.name`
    Member(Name),
    /// `^`
    Deref,
    /// `[index]`, zero-based.
    Index(u32),
    /// `[start:len]` or `[start:len:stride]`, zero-based.
    Section(Section),
}

/// An array section in one dimension. In a write, check or kernel operation it is emitted as a
/// loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Section {
    /// The zero-based index of the first element.
    pub start: u32,
    /// The number of elements.
    pub len: u32,
    /// The difference between the indices of consecutive elements.
    pub stride: u32,
    /// How the bounds are written in a clause.
    pub bound_syntax: BoundSyntax,
}

/// How the bounds of a section are written in a clause. This does not affect which elements the
/// section selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BoundSyntax {
    /// With constants: `[2:4]`.
    Literal,
    /// With the length in a variable: `[2:4 variable]`.
    Variable,
    /// With the length in a `size` member of the struct that contains the array: `[2:4 .n]`.
    Member(Name),
    /// Omitting each bound that equals its default: `[0:8 open]`.
    Open,
    /// As one item per element, through an `iterator` modifier: `[0:3 iterator]`.
    Iterator,
}

impl Section {
    /// Creates a contiguous section with constant bounds.
    pub fn new(start: u32, len: u32) -> Section {
        Section { start, len, stride: 1, bound_syntax: BoundSyntax::Literal }
    }

    /// Returns the zero-based index of the last element; `start` if the section is empty.
    pub fn get_last_index(&self) -> u64 {
        u64::from(self.start) + u64::from(self.len.saturating_sub(1)) * u64::from(self.stride)
    }
}

impl Segment {
    /// Returns the elements that an index or section selects, or `None` for any other segment.
    pub fn as_section(&self) -> Option<Section> {
        match *self {
            Segment::Index(index) => Some(Section::new(index, 1)),
            Segment::Section(section) => Some(section),
            _ => None,
        }
    }
}

impl AccessPath {
    /// Creates the path to the whole of the variable `root`.
    pub fn new(root: Name) -> AccessPath {
        AccessPath { root, segments: Vec::new() }
    }

    /// Returns a copy of this path with `segment` appended.
    pub fn append_segment(&self, segment: Segment) -> AccessPath {
        self.append_segments(&[segment])
    }

    /// Returns a copy of this path with `suffix` appended.
    pub fn append_segments(&self, suffix: &[Segment]) -> AccessPath {
        AccessPath { root: self.root, segments: [&self.segments, suffix].concat() }
    }

    /// Returns the path that consists of the root and the first `length` segments.
    pub fn get_prefix(&self, length: usize) -> AccessPath {
        AccessPath { root: self.root, segments: self.segments[..length].to_vec() }
    }

    /// Iterates over the sections in the path, outermost first.
    pub fn iter_sections(&self) -> impl Iterator<Item = &Section> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Section(section) => Some(section),
            _ => None,
        })
    }

    /// Returns the number of pointers and allocatables that the path dereferences.
    pub fn count_derefs(&self) -> usize {
        self.segments.iter().filter(|segment| **segment == Segment::Deref).count()
    }

    /// Iterates over the names of the members that the path selects, outermost first.
    pub fn iter_members(&self) -> impl DoubleEndedIterator<Item = Name> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Member(name) => Some(*name),
            _ => None,
        })
    }
}

/// Parses the `text` between the brackets of an index or section, such as `2:4 variable`.
fn parse_subscript(text: &str) -> Result<Segment, String> {
    let (bounds, keyword) = text.trim().split_once(' ').unwrap_or((text, ""));
    let syntax = match keyword.trim().to_ascii_lowercase().as_str() {
        "" => BoundSyntax::Literal,
        "variable" => BoundSyntax::Variable,
        "open" => BoundSyntax::Open,
        "iterator" => BoundSyntax::Iterator,
        other => match other.strip_prefix('.') {
            Some(member) => BoundSyntax::Member(member.parse()?),
            None => return Err(format!("{other:?} is not variable, open, iterator or a .member")),
        },
    };
    let build_section =
        |start, len, stride| Segment::Section(Section { start, len, stride, bound_syntax: syntax });
    match bounds.split(':').map(parse_number).collect::<Result<Vec<u32>, _>>()?[..] {
        [index] => Ok(Segment::Index(index)),
        [start, len] => Ok(build_section(start, len, 1)),
        [start, len, stride] => Ok(build_section(start, len, stride)),
        _ => Err(format!("[{text}] has too many colons")),
    }
}

/// Parses the name at the start of `text`, and returns it with the remaining text.
fn parse_leading_name(text: &str) -> Result<(Name, &str), String> {
    let (name, remaining) = text.split_at(text.find(['.', '^', '[']).unwrap_or(text.len()));
    Ok((name.parse()?, remaining))
}

impl FromStr for AccessPath {
    type Err = String;

    /// Parses a root name followed by `.member`, `^` and `[subscript]` segments.
    fn from_str(text: &str) -> Result<AccessPath, String> {
        let (root, mut remaining) = parse_leading_name(text.trim())?;
        let mut path = AccessPath::new(root);
        while !remaining.is_empty() {
            if path.segments.len() == MAX_SEGMENTS {
                return Err(format!("an access path has more than {MAX_SEGMENTS} segments"));
            }
            let (segment, suffix) = if let Some(suffix) = remaining.strip_prefix('^') {
                (Segment::Deref, suffix)
            } else if let Some(suffix) = remaining.strip_prefix('.') {
                parse_leading_name(suffix).map(|(name, suffix)| (Segment::Member(name), suffix))?
            } else if let Some((subscript, suffix)) =
                remaining.strip_prefix('[').and_then(|suffix| suffix.split_once(']'))
            {
                (parse_subscript(subscript)?, suffix)
            } else {
                return Err(format!(
                    "expected .member, ^ or [subscript] at {remaining:?} in the path {text:?}"
                ));
            };
            path.segments.push(segment);
            remaining = suffix;
        }
        Ok(path)
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.start, self.len)?;
        if self.stride != 1 {
            write!(f, ":{}", self.stride)?;
        }
        match self.bound_syntax {
            BoundSyntax::Literal => Ok(()),
            BoundSyntax::Variable => f.write_str(" variable"),
            BoundSyntax::Member(name) => write!(f, " .{name}"),
            BoundSyntax::Open => f.write_str(" open"),
            BoundSyntax::Iterator => f.write_str(" iterator"),
        }
    }
}

impl fmt::Display for AccessPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.root)?;
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Member(name) => write!(f, ".{name}"),
            Segment::Deref => f.write_str("^"),
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Section(section) => write!(f, "[{section}]"),
        })
    }
}
