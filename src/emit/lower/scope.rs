//! Expressions for the program's objects, as seen from one procedure.

use crate::emit::syntax::Syntax;
use crate::emit::unit::{Loop, ProcedureKind, StorageClass, list_section_loops};
use crate::ir::{AccessPath, Name, Object, Program, RootDeclaration, Segment, Storage, Ty};

/// One statement and the loops around it, outermost first.
pub struct LoopNest {
    pub loops: Vec<Loop>,
    pub statement: String,
}

impl LoopNest {
    /// Creates a nest with no loops.
    pub fn from_statement(statement: String) -> LoopNest {
        LoopNest { loops: Vec::new(), statement }
    }
}

/// The context in which the statements of one procedure are formatted. Its methods panic on a name
/// or access path that the model would reject.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The program, with canonical names.
    pub program: &'a Program,
    pub syntax: &'a dyn Syntax,
    pub procedure_kind: ProcedureKind,
}

impl<'a> Scope<'a> {
    /// Returns the declaration of the object `name`. Panics if there is none.
    pub fn get_object(&self, name: Name) -> &'a Object {
        self.program.find_object(name).expect("the model has validated every object name")
    }

    /// Returns the type that `path` selects.
    pub fn get_path_type(&self, path: &AccessPath) -> &'a Ty {
        self.program.get_type(path).expect("the model has validated every access path")
    }

    /// Returns how the object `name` is declared in this procedure.
    pub fn get_root_declaration(&self, name: Name) -> RootDeclaration<'a> {
        let object = self.get_object(name);
        let is_parameter =
            self.procedure_kind != ProcedureKind::Main && !object.storage.is_declare_target();
        RootDeclaration {
            ty: &object.ty,
            is_indirect: is_parameter || object.storage == Storage::Heap,
        }
    }

    /// Returns the class of the host storage that `path` selects.
    pub fn get_storage_class(&self, path: &AccessPath) -> StorageClass {
        match self.get_object(path.root).storage {
            _ if path.segments.contains(&Segment::Deref) => StorageClass::Heap,
            Storage::Heap | Storage::Pointer => StorageClass::Heap,
            Storage::Stack => StorageClass::Stack,
            Storage::Static | Storage::DeclareTargetEnter | Storage::DeclareTargetLink => {
                StorageClass::Static
            }
        }
    }

    /// Returns one loop for each section in `path`, outermost first.
    pub fn list_loops(&self, path: &AccessPath) -> Vec<Loop> {
        list_section_loops(self.program, &self.get_object(path.root).ty, &path.segments)
    }

    /// Formats the element of `path` that the variables of [`Scope::list_loops`] select.
    pub fn format_element(&self, path: &AccessPath) -> String {
        self.program.format_element(path, self.get_root_declaration(path.root))
    }

    /// Formats the argument that passes the data of the object `name` by reference.
    pub fn format_object_argument(&self, name: Name) -> String {
        let root = self.get_root_declaration(name);
        if root.is_indirect || root.ty.is_array() {
            name.to_string()
        } else {
            self.syntax.format_reference_argument(name.as_str())
        }
    }
}
