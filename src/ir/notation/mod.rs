//! Access paths in the notation of each source language.

mod c;
mod fortran;

use super::{AccessPath, BoundSyntax, Lang, Name, Program, Section, Segment, Storage, Ty};

/// How one language writes an access path.
trait Notation {
    /// Returns the subscript of an array's first element, given the bound that its type declares.
    fn get_lower_bound(&self, declared_lower_bound: Option<i32>) -> i64;

    /// Formats `path` as an expression or a list item, according to `path.usage`.
    fn format_path(&self, path: &ResolvedPath) -> String;
}

/// Returns the formatter of access paths in the source syntax of `lang`.
fn get_notation(lang: Lang) -> &'static dyn Notation {
    match lang {
        Lang::C => &c::CNotation,
        Lang::Fortran => &fortran::FortranNotation,
    }
}

/// How the variable at the root of an access path is declared in the enclosing scope.
#[derive(Clone, Copy, Debug)]
pub struct RootDeclaration<'a> {
    /// The type of the variable's data.
    pub ty: &'a Ty,
    /// Whether the variable refers to that data indirectly; in C, it is a pointer.
    pub is_indirect: bool,
}

/// The syntactic context of an access path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PathUsage {
    /// A list item of a clause. Sections are written as array sections.
    ListItem,
    /// An expression for one element. Each section is replaced by a loop variable.
    Element,
}

/// An access path with its types and subscripts resolved.
struct ResolvedPath<'a> {
    root_name: Name,
    is_root_indirect: bool,
    selectors: Vec<Selector>,
    /// The type that the last selector selects.
    selected_type: &'a Ty,
    usage: PathUsage,
}

/// One segment of a [`ResolvedPath`].
enum Selector {
    Member(Name),
    Deref,
    /// A constant, loop variable or iterator that selects one element.
    Subscript(String),
    Section(SectionBounds),
}

/// An array section, with the bounds of the array that it selects from.
struct SectionBounds {
    section: Section,
    array_lower_bound: i64,
    array_len: u32,
}

/// Returns the name of the loop variable at zero-based `depth` in a loop nest: i, j, k, i3, ...
pub fn format_loop_variable(depth: usize) -> String {
    ["i", "j", "k"].get(depth).map_or_else(|| format!("i{depth}"), |name| (*name).to_owned())
}

/// Returns the name of the iterator at zero-based `index` in an `iterator` modifier.
pub fn format_iterator_variable(index: usize) -> String {
    format!("it{}", index + 1)
}

/// Returns the name of the variable that holds the section length `length` at run time.
pub fn format_length_variable(length: u32) -> String {
    format!("len{length}")
}

impl Program {
    /// Formats `path` as a list item in the scope that declares its root object. Falls back to the
    /// TOML notation if the root is not an object.
    pub fn format_object_item(&self, path: &AccessPath) -> String {
        let Some(object) = self.find_object(path.root) else { return path.to_string() };
        self.format_list_item(
            path,
            RootDeclaration { ty: &object.ty, is_indirect: object.storage == Storage::Heap },
        )
    }

    /// Formats `path` as a list item in a scope that declares its root as `root`.
    pub(crate) fn format_list_item(&self, path: &AccessPath, root: RootDeclaration) -> String {
        get_notation(self.lang).format_path(&self.resolve_selectors(
            path,
            root,
            PathUsage::ListItem,
        ))
    }

    /// Formats `path` as an expression, with a loop variable in place of each section, in a scope
    /// that declares its root as `root`.
    pub(crate) fn format_element(&self, path: &AccessPath, root: RootDeclaration) -> String {
        get_notation(self.lang).format_path(&self.resolve_selectors(path, root, PathUsage::Element))
    }

    /// Returns the subscript of the first element of `array_type` in the program's language.
    pub(crate) fn get_lower_bound(&self, array_type: &Ty) -> i64 {
        let declared_lower_bound = match array_type {
            Ty::Array { lower_bound: bound, .. } => *bound,
            _ => None,
        };
        get_notation(self.lang).get_lower_bound(declared_lower_bound)
    }

    /// Converts the segments of `path` to selectors. A subscript on a non-array type is dropped.
    fn resolve_selectors<'a>(
        &'a self,
        path: &AccessPath,
        root: RootDeclaration<'a>,
        usage: PathUsage,
    ) -> ResolvedPath<'a> {
        let mut ty = root.ty;
        let mut selectors = Vec::new();
        let mut variable_count = 0;
        for segment in &path.segments {
            match (*segment, ty) {
                (Segment::Member(name), _) => {
                    selectors.push(Selector::Member(self.get_source_member_name(ty, name)));
                }
                (Segment::Deref, _) => selectors.push(Selector::Deref),
                (Segment::Index(index), Ty::Array { .. }) => {
                    let subscript = self.get_lower_bound(ty) + i64::from(index);
                    selectors.push(Selector::Subscript(subscript.to_string()));
                }
                (Segment::Section(section), Ty::Array { len, .. }) => {
                    let variable = match (usage, section.bound_syntax) {
                        (PathUsage::Element, _) => Some(format_loop_variable(variable_count)),
                        (_, BoundSyntax::Iterator) => {
                            Some(format_iterator_variable(variable_count))
                        }
                        _ => None,
                    };
                    variable_count += usize::from(variable.is_some());
                    let array_lower_bound = self.get_lower_bound(ty);
                    let bounds = SectionBounds { section, array_lower_bound, array_len: *len };
                    selectors.push(variable.map_or(Selector::Section(bounds), Selector::Subscript));
                }
                (Segment::Index(_) | Segment::Section(_), _) => {}
            }
            ty = self.get_child_type(ty, segment).unwrap_or(ty);
        }
        ResolvedPath {
            root_name: path.root,
            is_root_indirect: root.is_indirect,
            selectors,
            selected_type: ty,
            usage,
        }
    }

    /// Returns the name of the member `name` of `struct_type` in source code. It differs from
    /// `name` only for the parent component of an extended type, which is named after its type.
    fn get_source_member_name(&self, struct_type: &Ty, name: Name) -> Name {
        (struct_type.get_struct_name())
            .and_then(|struct_name| self.find_struct(struct_name))
            .filter(|declaration| declaration.is_extension && declaration.members[0].name == name)
            .and_then(|declaration| declaration.members[0].ty.get_struct_name())
            .unwrap_or(name)
    }
}

impl SectionBounds {
    /// Returns the variable or member that holds the section length, or `None` if the length is a
    /// constant. `member_prefix` is the text that precedes the array's own member name, like `a.`.
    fn format_run_time_length(&self, member_prefix: &str) -> Option<String> {
        match self.section.bound_syntax {
            BoundSyntax::Variable => Some(format_length_variable(self.section.len)),
            BoundSyntax::Member(name) => Some(format!("{member_prefix}{name}")),
            BoundSyntax::Literal | BoundSyntax::Open | BoundSyntax::Iterator => None,
        }
    }

    /// Returns true if the section is open and starts at the array's first element.
    fn can_omit_start(&self) -> bool {
        self.section.bound_syntax == BoundSyntax::Open && self.section.start == 0
    }

    /// Returns true if the section is open, contiguous, and ends at the array's last element.
    fn can_omit_end(&self) -> bool {
        let section = self.section;
        section.bound_syntax == BoundSyntax::Open
            && section.stride == 1
            && section.start + section.len == self.array_len
    }

    /// Formats `start:end:stride`, omitting a bound that is `None` and a stride of 1. `end` is a
    /// length or an upper bound, depending on the language.
    fn format_triplet(&self, start: Option<String>, end: Option<String>) -> String {
        let bounds = format!("{}:{}", start.unwrap_or_default(), end.unwrap_or_default());
        match self.section.stride {
            1 => bounds,
            stride => format!("{bounds}:{stride}"),
        }
    }
}
