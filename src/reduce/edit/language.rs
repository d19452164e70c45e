//! The properties of each base language that decide which edits apply.

use crate::ir::{Lang, Storage};

/// Whether `lang` has allocatable variables and components as well as pointers.
pub(super) fn has_allocatables(lang: Lang) -> bool {
    match lang {
        Lang::C => false,
        Lang::Fortran => true,
    }
}

/// Whether `lang` can declare types and mappers in a module.
pub(super) fn has_modules(lang: Lang) -> bool {
    match lang {
        Lang::C => false,
        Lang::Fortran => true,
    }
}

/// Whether `lang` has both assumed-shape and explicit-shape dummy arguments.
pub(super) fn has_shaped_dummy_arguments(lang: Lang) -> bool {
    match lang {
        Lang::C => false,
        Lang::Fortran => true,
    }
}

/// Whether a pointer or allocatable member, as a list item in `lang`, also maps its pointee.
pub(super) fn maps_pointee_with_pointer(lang: Lang) -> bool {
    match lang {
        Lang::C => false,
        Lang::Fortran => true,
    }
}

/// Returns the storage class of an object that a pointer variable points to in `lang`.
pub(super) fn get_pointee_storage(lang: Lang) -> Storage {
    match lang {
        Lang::C => Storage::Heap,
        Lang::Fortran => Storage::Pointer,
    }
}

/// Lists the storage classes of `lang` that need no `declare target` directive.
pub(super) fn list_host_storage_classes(lang: Lang) -> &'static [Storage] {
    match lang {
        Lang::C => &[Storage::Stack, Storage::Static, Storage::Heap],
        Lang::Fortran => &[Storage::Stack, Storage::Static, Storage::Heap, Storage::Pointer],
    }
}
