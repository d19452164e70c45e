//! The properties of each base language that affect legality or mapping semantics.

use crate::ir::Lang;

/// The model tests these properties and never compares a [`Lang`].
#[derive(Clone, Copy, Debug)]
pub struct LanguageSemantics {
    /// Pointers and allocatables are descriptors: listing one in a clause also maps its target,
    /// and its device copy is set by attachment, not by copying its bits.
    pub has_descriptors: bool,
    /// Heap objects and procedure arguments are accessed through pointer variables.
    pub has_pointer_variables: bool,
    /// A pointer can be an array element or the pointee of another pointer.
    pub has_nested_pointers: bool,
    /// Variables and members can be `allocatable`.
    pub has_allocatables: bool,
    /// Variables can have the `target` or `pointer` attribute, and taking an address requires one.
    pub has_target_attribute: bool,
    /// Passing an array to a procedure references all its elements.
    pub has_whole_array_references: bool,
    /// Dummy arguments can be assumed-shape, explicit-shape or optional.
    pub has_dummy_arguments: bool,
    /// Declarations can be in a module, and steps in a main program.
    pub has_program_units: bool,
    /// A struct can extend another.
    pub has_type_extension: bool,
    /// The scalar types include `character` and `complex`.
    pub has_character_and_complex: bool,
    /// An array can declare its lower bound.
    pub has_lower_bounds: bool,
}

impl From<Lang> for LanguageSemantics {
    fn from(lang: Lang) -> Self {
        match lang {
            Lang::C => Self {
                has_descriptors: false,
                has_pointer_variables: true,
                has_nested_pointers: true,
                has_allocatables: false,
                has_target_attribute: false,
                has_whole_array_references: false,
                has_dummy_arguments: false,
                has_program_units: false,
                has_type_extension: false,
                has_character_and_complex: false,
                has_lower_bounds: false,
            },
            Lang::Fortran => Self {
                has_descriptors: true,
                has_pointer_variables: false,
                has_nested_pointers: false,
                has_allocatables: true,
                has_target_attribute: true,
                has_whole_array_references: true,
                has_dummy_arguments: true,
                has_program_units: true,
                has_type_extension: true,
                has_character_and_complex: true,
                has_lower_bounds: true,
            },
        }
    }
}
