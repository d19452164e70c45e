//! The intermediate representation (IR) of a test program, and its TOML form.
//!
//! A program consists of struct types, mappers, objects and a sequence of steps. Before the first
//! step, every non-null pointer or allocatable is allocated and every `size` member is set. All
//! other values start undefined.
//!
//! A program's id is a hash of its serialized form, so the serialized names of fields and variants,
//! and the order of fields, must never change.

mod abi;
mod access_path;
mod canonical;
mod clause;
mod feature;
pub(crate) mod feature_class;
mod lang;
mod name;
mod notation;
mod query;
mod sequential;
mod serialize;
mod step;
mod type_query;
mod types;
mod visit;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub use access_path::{AccessPath, BoundSyntax, Section, Segment};
pub use clause::{Clause, MapType, Modifier};
pub use feature::{Feature, Features};
pub use lang::Lang;
pub use name::Name;
pub(crate) use notation::{
    RootDeclaration, format_iterator_variable, format_length_variable, format_loop_variable,
};
pub use query::MAX_STRUCT_DEPTH;
pub use serialize::{FAMILY_NAME_RULE, FORMAT_VERSION, is_valid_family_name};
pub use step::{
    ArgumentPassing, Call, DataRegion, Defaultmap, DefaultmapBehavior, Directive, Kernel,
    KernelForm, KernelOp, KernelOpKind, Parallel, Step, VariableCategory,
};
pub use types::{IndirectionKind, Scalar, Ty};
pub use visit::{iter_steps, visit_steps_mut};

/// One test program.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// The version of the TOML form.
    #[serde(rename = "format")]
    pub format_version: u32,
    /// The name of the grammar that generated the program.
    pub family: String,
    /// The language to emit.
    pub lang: Lang,
    /// Fortran: declare types and mappers in a module even if the program does not need one.
    #[serde(rename = "module", default, skip_serializing_if = "is_default")]
    pub uses_module: bool,
    /// Fortran: emit the steps in the main program instead of a subroutine.
    #[serde(rename = "in_main", default, skip_serializing_if = "is_default")]
    pub has_steps_in_main: bool,
    /// Do not free heap storage after the last step. Ignored if the program repeats.
    #[serde(rename = "no_free", default, skip_serializing_if = "is_default")]
    pub omits_deallocation: bool,
    /// The number of additional times that the steps run in one process, to expose rare races.
    #[serde(rename = "repeat", default, skip_serializing_if = "is_default")]
    pub repeat_count: u32,
    /// The struct declarations. A struct is declared before its first use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub types: Vec<Struct>,
    /// The user-defined mappers. Each is emitted directly after its struct.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mappers: Vec<Mapper>,
    /// The variable declarations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objects: Vec<Object>,
    /// The steps, in execution order. After the last, no storage may be mapped and no task pending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
}

/// The declaration of a C struct or Fortran derived type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Struct {
    /// The type name.
    pub name: Name,
    /// Fortran: the type extends the type of its first member, which is the parent component.
    #[serde(rename = "extends", default, skip_serializing_if = "is_default")]
    pub is_extension: bool,
    /// The members, in declaration order.
    pub members: Vec<Member>,
}

/// A struct member or derived-type component.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// The member name, which is unique in the whole program.
    pub name: Name,
    /// The declared type.
    #[serde(rename = "type")]
    pub ty: Ty,
}

/// A `declare mapper` directive.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mapper {
    /// The struct that the mapper applies to.
    #[serde(rename = "of")]
    pub struct_name: Name,
    /// The mapper identifier, or `None` for the default mapper.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<Name>,
    /// The map clauses. The root of each list item is [`Name::MAPPER_VARIABLE`].
    pub clauses: Vec<Clause>,
}

/// A variable declaration.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Object {
    /// The variable name.
    pub name: Name,
    /// The type of the data. Never [`Ty::Indirect`]: `storage` says whether the variable is a
    /// pointer or allocatable.
    #[serde(rename = "type")]
    pub ty: Ty,
    /// Where the data is stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage: Storage,
    /// Fortran: the variable has the `TARGET` attribute.
    #[serde(rename = "target", default, skip_serializing_if = "is_default")]
    pub has_target_attribute: bool,
}

/// Where an object's data is stored.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum Storage {
    /// In a local variable.
    #[default]
    Stack,
    /// In a `static` or `save` variable.
    Static,
    /// On the heap; the variable is a C pointer or a Fortran allocatable.
    Heap,
    /// On the heap; the variable is a Fortran pointer.
    Pointer,
    /// In a global variable listed in `declare target enter`.
    #[serde(rename = "enter")]
    DeclareTargetEnter,
    /// In a global variable listed in `declare target link`.
    #[serde(rename = "link")]
    DeclareTargetLink,
}

impl Storage {
    /// Returns true if the data is allocated at run time.
    pub fn is_allocated(self) -> bool {
        matches!(self, Storage::Heap | Storage::Pointer)
    }

    /// Returns true if the variable is listed in a `declare target` directive, and so is global.
    pub fn is_declare_target(self) -> bool {
        matches!(self, Storage::DeclareTargetEnter | Storage::DeclareTargetLink)
    }
}

impl Program {
    /// Creates a program with no declarations and no steps.
    pub fn new(family: &str, lang: Lang) -> Program {
        Program {
            format_version: FORMAT_VERSION,
            family: family.to_owned(),
            lang,
            uses_module: false,
            has_steps_in_main: false,
            omits_deallocation: false,
            repeat_count: 0,
            types: Vec::new(),
            mappers: Vec::new(),
            objects: Vec::new(),
            steps: Vec::new(),
        }
    }
}

/// The `skip_serializing_if` predicate of optional fields. Default values are not serialized, so
/// adding a field does not change existing program ids.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
