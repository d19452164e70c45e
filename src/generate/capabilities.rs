//! The differences between base languages that affect generation.

use crate::ir::Lang;

/// Which constructs a language has. The generator tests these flags, never the language itself.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub has_allocatables: bool,
    pub has_character_type: bool,
    pub has_complex_type: bool,
    pub has_explicit_shape_dummies: bool,
    /// A pointer variable can be listed in `use_device_ptr` and `is_device_ptr`.
    pub has_is_device_ptr: bool,
    pub has_lower_bounds: bool,
    pub has_modules: bool,
    pub has_optional_dummies: bool,
    /// A variable can have the `POINTER` attribute.
    pub has_pointer_attribute: bool,
    pub has_pointer_arrays: bool,
    /// A variable can have the `TARGET` attribute.
    pub has_target_attribute: bool,
    pub has_type_extension: bool,
    /// A pointer in a `map` clause maps its pointee too, not only its own storage.
    pub maps_pointee_with_pointer: bool,
}

impl Capabilities {
    /// Returns which language constructs the generator may use in a `lang` program.
    pub fn from_lang(lang: Lang) -> Capabilities {
        match lang {
            Lang::C => Capabilities {
                has_allocatables: false,
                has_character_type: false,
                has_complex_type: false,
                has_explicit_shape_dummies: false,
                has_is_device_ptr: true,
                has_lower_bounds: false,
                has_modules: false,
                has_optional_dummies: false,
                has_pointer_attribute: false,
                has_pointer_arrays: true,
                has_target_attribute: false,
                has_type_extension: false,
                maps_pointee_with_pointer: false,
            },
            Lang::Fortran => Capabilities {
                has_allocatables: true,
                has_character_type: true,
                has_complex_type: true,
                has_explicit_shape_dummies: true,
                has_is_device_ptr: false,
                has_lower_bounds: true,
                has_modules: true,
                has_optional_dummies: true,
                has_pointer_attribute: true,
                has_pointer_arrays: false,
                has_target_attribute: true,
                has_type_extension: true,
                maps_pointee_with_pointer: true,
            },
        }
    }
}
