//! The declarations and file structure of a Fortran program.

use std::sync::LazyLock;

use itertools::Itertools;
use strum::VariantArray;

use super::Backend;
use super::syntax::{Fortran, Syntax, format_declare_target_clause, write_mappers};
use super::unit::{CONDITION_VARIABLE, Procedure, ProcedureKind, StorageClass, TranslationUnit};
use super::writer::SourceWriter;
use crate::ir::{
    ArgumentPassing, Object, Scalar, Storage, Struct, Ty, format_length_variable,
    format_loop_variable,
};

const CHECK_DEFINITION: &str = "\
subroutine check(id, got, want)
  integer, intent(in) :: id, got, want
  if (got /= want .and. id /= bad) print '(3(a,i0))', 'check ', id, ': got ', got, ', want ', want
  if (got /= want) bad = id
end subroutine";

const HAS_OWN_COPY_DEFINITION: &str = "\
! Presence and device addresses are defined only where the device has a copy of its own.
logical function has_own_copy(x)
  integer, target :: x
  type(c_ptr) :: host
  host = c_loc(x)
  !$omp target data map(alloc: x) use_device_addr(x)
  has_own_copy = .not. c_associated(host, c_loc(x))
  !$omp end target data
end function";

/// The start of the module that every batch fragment uses, up to the middle of its interface block.
const BATCH_MODULE_HEADER: &str = "\
module batch
  use iso_c_binding, only: c_ptr, c_loc, c_associated
  use omp_lib, only: omp_get_default_device, omp_target_is_present
  implicit none
  interface
    subroutine check(id, got, want) bind(c, name='mapsmith_check_int')
      integer, value :: id, got, want
    end subroutine
    integer function failed() bind(c, name='mapsmith_has_failed')
    end function
    subroutine mapsmith_begin_trace() bind(c)
    end subroutine
    subroutine mapsmith_watch(probe, address, bytes) bind(c)
      integer, value :: probe, bytes
      integer(8), value :: address
    end subroutine
    subroutine mapsmith_watch_component(probe, parent, parent_bytes, address, bytes) bind(c)
      integer, value :: probe, parent_bytes, bytes
      integer(8), value :: parent, address
    end subroutine
    subroutine mapsmith_mark(boundary, precedes_kernel) bind(c)
      integer, value :: boundary, precedes_kernel
    end subroutine";

impl Backend for Fortran {
    /// Returns the source of the Fortran module `batch`, which precedes batch fragments.
    fn get_batch_prelude(&self) -> &'static str {
        static PRELUDE: LazyLock<String> = LazyLock::new(format_batch_module);
        &PRELUDE
    }

    /// Formats `unit` as the Fortran batch fragment `entry_name` or, if `None`, a main program.
    fn format_file(&self, unit: &TranslationUnit, entry_name: Option<&str>) -> String {
        let mut writer = SourceWriter::default();
        FileLayout { unit, entry_name }.write_file(&mut writer);
        writer.into_string()
    }
}

/// Formats the module `batch`, which declares the interpreter's entry point for each scalar type.
fn format_batch_module() -> String {
    let mut writer = SourceWriter::default();
    writer.write_lines(BATCH_MODULE_HEADER);
    for &scalar in Scalar::VARIANTS {
        let binding = format!("bind(c, name='mapsmith_host_{scalar}')");
        writer.write_lines(&format!("subroutine host_{scalar}(first, actions, addend) {binding}"));
        write_declaration(&mut writer, &Ty::Scalar(scalar), &[], "first");
        writer.write_lines("character :: actions(*)\ninteger, value :: addend\nend subroutine");
    }
    writer.write_lines(&format!("end interface\ncontains\n{HAS_OWN_COPY_DEFINITION}\nend module"));
    writer.into_string()
}

/// Arranges a translation unit into an optional module and an entry unit, which is the main program
/// or the entry subroutine of a batch fragment.
struct FileLayout<'a> {
    unit: &'a TranslationUnit,
    /// The name of the entry subroutine, or `None` for a standalone program.
    entry_name: Option<&'a str>,
}

impl FileLayout<'_> {
    /// Returns true for a standalone program, and false for a batch fragment.
    fn is_standalone(&self) -> bool {
        self.entry_name.is_none()
    }

    /// Returns true if the statements of the main procedure are in the main program itself.
    fn is_main_procedure_inlined(&self) -> bool {
        self.unit.program.has_steps_in_main && self.is_standalone()
    }

    /// Returns true if the declarations and procedures belong in a module: the program requests
    /// one, or has a `declare target` variable or procedure.
    fn needs_module(&self) -> bool {
        let program = &self.unit.program;
        program.uses_module
            || program.objects.iter().any(|object| object.storage.is_declare_target())
            || self.unit.callees.iter().any(|procedure| procedure.kind == ProcedureKind::Device)
    }

    /// Writes the main program or batch entry subroutine. The shared declarations and procedures go
    /// in a preceding module if one is needed, else inside that program unit.
    fn write_file(&self, writer: &mut SourceWriter) {
        let (module_name, entry_header, entry_footer) = match self.entry_name {
            Some(name) => {
                (format!("m_{name}"), format!("subroutine {name}() bind(c)"), "end subroutine")
            }
            None => ("m".to_owned(), "program main".to_owned(), "end program"),
        };
        if self.needs_module() {
            writer.open_block(&format!("module {module_name}"));
            self.write_specification_part(writer);
            self.write_subprogram_part(writer);
            writer.close_block("end module");
            writer.write_blank_line();
            writer.open_block(&entry_header);
            writer.write_lines(&format!("use {module_name}\nimplicit none"));
            self.write_entry_body(writer);
        } else {
            writer.open_block(&entry_header);
            self.write_specification_part(writer);
            self.write_entry_body(writer);
            self.write_subprogram_part(writer);
        }
        writer.close_block(entry_footer);
    }

    /// Writes the `use` statements, types, mappers and variables that all procedures share.
    fn write_specification_part(&self, writer: &mut SourceWriter) {
        let (unit, program) = (self.unit, &self.unit.program);
        if !self.is_standalone() {
            writer.write_lines("use batch");
            let mut buffers = unit.iter_procedures().flat_map(|procedure| &procedure.local_buffers);
            if buffers.any(|buffer| buffer.is_address) {
                writer.write_lines("use omp_lib, only: omp_get_mapped_ptr");
            }
        } else if unit.has_guards() {
            writer.write_lines("use iso_c_binding\nuse omp_lib");
        }
        writer.write_lines("implicit none");
        for declaration in &program.types {
            let name = declaration.name;
            write_derived_type(writer, declaration);
            write_mappers(&Fortran, writer, program, name, &format!("{name} :: v"));
        }
        for object in program.objects.iter().filter(|object| object.storage.is_declare_target()) {
            write_object_declaration(writer, object);
        }
        if unit.has_guards() {
            Fortran.write_statement(writer, &format!("logical :: {}", unit.format_guard_list()));
        }
        if unit.has_checks && self.is_standalone() {
            writer.write_lines("integer :: bad = 0");
        }
    }

    /// Writes the main procedure's inlined body, or its call, in a loop if the program repeats. A
    /// standalone program then prints the result.
    fn write_entry_body(&self, writer: &mut SourceWriter) {
        let unit = self.unit;
        let main_call = Fortran.format_call(&unit.main_procedure.name, &[]);
        let repeat_count = unit.program.repeat_count;
        if self.is_main_procedure_inlined() {
            self.write_procedure_body(writer, &unit.main_procedure);
        } else if repeat_count == 0 {
            writer.write_lines(&main_call);
        } else {
            writer.open_block(&format!("integer :: round\ndo round = 0, {repeat_count}"));
            let skip_after_failure = match (unit.has_checks, self.is_standalone()) {
                (true, true) => "if (bad == 0) ",
                (true, false) => "if (failed() == 0) ",
                (false, _) => "",
            };
            writer.write_lines(&format!("{skip_after_failure}{main_call}"));
            writer.close_block("end do");
        }
        if self.is_standalone() {
            writer.write_lines(if unit.has_checks {
                "print '(a)', merge('check=pass', 'check=fail', bad == 0)\nif (bad /= 0) stop 1"
            } else {
                "print '(a)', 'check=pass'"
            });
        }
    }

    /// Writes `contains` and the procedures, callers first; nothing if there are none.
    fn write_subprogram_part(&self, writer: &mut SourceWriter) {
        let unit = self.unit;
        let main_procedure = (!self.is_main_procedure_inlined()).then_some(&unit.main_procedure);
        let procedures = main_procedure.into_iter().chain(unit.callees.iter().rev()).collect_vec();
        let support_definitions =
            [(CHECK_DEFINITION, unit.has_checks), (HAS_OWN_COPY_DEFINITION, unit.has_guards())]
                .into_iter()
                .filter(|(_, is_used)| *is_used && self.is_standalone())
                .map(|(definition, _)| definition)
                .join("\n");
        if procedures.is_empty() && support_definitions.is_empty() {
            return;
        }
        writer.close_block("contains");
        writer.increase_indent();
        for procedure in procedures {
            let objects = procedure.parameters.iter().map(|object| object.name.as_str());
            let buffers = procedure.buffer_parameters.iter().map(|buffer| buffer.name.as_str());
            let header =
                format!("subroutine {}({})", procedure.name, objects.chain(buffers).format(", "));
            Fortran.write_statement(writer, &header);
            writer.increase_indent();
            self.write_procedure_body(writer, procedure);
            writer.close_block("end subroutine");
        }
        writer.write_lines(&support_definitions);
    }

    /// Writes the declarations and the statements of `procedure`.
    fn write_procedure_body(&self, writer: &mut SourceWriter, procedure: &Procedure) {
        match procedure.kind {
            ProcedureKind::Main => self.write_main_declarations(writer),
            ProcedureKind::Host(_) => {}
            ProcedureKind::Device => Fortran.write_directive(writer, "declare target", &[]),
        }
        for object in &procedure.parameters {
            write_dummy_declaration(writer, object, procedure.kind);
        }
        write_auxiliary_declarations(writer, procedure);
        for &length in &procedure.run_time_lengths {
            let variable = format_length_variable(length);
            Fortran.write_statement(writer, &format!("{variable} = {length}"));
        }
        if procedure.has_if_clause {
            Fortran.write_statement(writer, &format!("{CONDITION_VARIABLE} = .true."));
        }
        writer.write_lines(procedure.body.as_str());
    }

    /// Declares the objects and storage probe variables that are local to the main procedure.
    fn write_main_declarations(&self, writer: &mut SourceWriter) {
        for object in
            self.unit.program.objects.iter().filter(|object| !object.storage.is_declare_target())
        {
            write_object_declaration(writer, object);
        }
        for &class in &self.unit.guarded_classes {
            let attributes: &[&str] = match class {
                StorageClass::Stack => &["target"],
                StorageClass::Static => &["save", "target"],
                StorageClass::Heap => &["allocatable", "target"],
            };
            write_declaration(writer, &Ty::INT, attributes, &Fortran::format_probe_variable(class));
        }
    }
}

/// Declares the loop variables, length variables, result buffers and condition variable of
/// `procedure`.
fn write_auxiliary_declarations(writer: &mut SourceWriter, procedure: &Procedure) {
    let (address_buffers, value_buffers): (Vec<_>, Vec<_>) = (procedure.buffer_parameters.iter())
        .chain(&procedure.local_buffers)
        .partition(|buffer| buffer.is_address);
    let value_entities = value_buffers.into_iter().map(|buffer| {
        let bounds = buffer.loops.iter().map(|range| format!("{}:{}", range.first, range.last));
        Fortran::format_subscripted_name(&buffer.name, bounds)
    });
    let integers = (0..procedure.max_loop_depth)
        .map(format_loop_variable)
        .chain(procedure.run_time_lengths.iter().copied().map(format_length_variable))
        .chain(value_entities)
        .join(", ");
    let addresses = address_buffers.iter().map(|buffer| &buffer.name).join(", ");
    let logicals = if procedure.has_if_clause { CONDITION_VARIABLE } else { "" };
    for (type_spec, entities) in
        [("integer", &*integers), ("type(c_ptr)", &addresses), ("logical", logicals)]
    {
        if !entities.is_empty() {
            Fortran.write_statement(writer, &format!("{type_spec} :: {entities}"));
        }
    }
}

/// Writes `<type>, <attributes> :: <entity>`, where the type is the leaf type of `ty`. `entity`
/// includes any array specification.
fn write_declaration(writer: &mut SourceWriter, ty: &Ty, attributes: &[&str], entity: &str) {
    let type_spec = match ty.get_leaf_type() {
        Ty::Struct(name) => &format!("type({name})"),
        Ty::Scalar(Scalar::Byte) => "integer(1)",
        Ty::Scalar(Scalar::Short) => "integer(2)",
        Ty::Scalar(Scalar::Int) | Ty::LengthField(_) => "integer",
        Ty::Scalar(Scalar::Long) => "integer(8)",
        Ty::Scalar(Scalar::Float) => "real",
        Ty::Scalar(Scalar::Double) => "real(8)",
        Ty::Scalar(Scalar::Character) => "character",
        Ty::Scalar(Scalar::Complex) => "complex(8)",
        Ty::Array { .. } | Ty::Indirect { .. } => unreachable!("a leaf type has no inner type"),
    };
    let specifiers = [type_spec].iter().chain(attributes).join(", ");
    Fortran.write_statement(writer, &format!("{specifiers} :: {entity}"));
}

/// Writes the `type ... end type` definition of `declaration`. In an extension, the first member is
/// written as `extends(parent)` instead of as a component.
fn write_derived_type(writer: &mut SourceWriter, declaration: &Struct) {
    let parent_type =
        declaration.members[0].ty.get_struct_name().filter(|_| declaration.is_extension);
    let extension = parent_type.map(|name| format!(", extends({name}) ::")).unwrap_or_default();
    writer.open_block(&format!("type{extension} {}", declaration.name));
    // The parent component of an extended type is implicit.
    for member in &declaration.members[usize::from(declaration.is_extension)..] {
        let (attribute, shape) = match &member.ty {
            Ty::Indirect { is_allocatable, pointee: pointee_type, .. } => {
                let attribute = if *is_allocatable { "allocatable" } else { "pointer" };
                (Some(attribute), Fortran::format_deferred_shape(pointee_type))
            }
            ty => (None, Fortran::format_explicit_shape(ty)),
        };
        let entity = format!("{}{shape}", member.name);
        write_declaration(writer, &member.ty, attribute.as_slice(), &entity);
    }
    writer.close_block("end type");
}

/// Declares the variable `object`, with its `declare target` directive if it has one.
fn write_object_declaration(writer: &mut SourceWriter, object: &Object) {
    let ty = &object.ty;
    let (attribute, shape) = match object.storage {
        Storage::Heap => (Some("allocatable"), Fortran::format_deferred_shape(ty)),
        Storage::Pointer => (Some("pointer"), Fortran::format_deferred_shape(ty)),
        Storage::Static => (Some("save"), Fortran::format_explicit_shape(ty)),
        Storage::Stack | Storage::DeclareTargetEnter | Storage::DeclareTargetLink => {
            (None, Fortran::format_explicit_shape(ty))
        }
    };
    let attributes =
        attribute.into_iter().chain(object.has_target_attribute.then_some("target")).collect_vec();
    write_declaration(writer, ty, &attributes, &format!("{}{shape}", object.name));
    if let Some(clause) = format_declare_target_clause(object) {
        Fortran.write_directive(writer, "declare target", &[clause]);
    }
}

/// Declares the dummy argument that receives `object` in a procedure of `kind`.
fn write_dummy_declaration(writer: &mut SourceWriter, object: &Object, kind: ProcedureKind) {
    let shape = if kind == ProcedureKind::Host(ArgumentPassing::ExplicitShape) {
        Fortran::format_explicit_shape(&object.ty)
    } else {
        Fortran::format_assumed_shape(&object.ty)
    };
    let target =
        (object.has_target_attribute || object.storage == Storage::Pointer).then_some("target");
    let optional = (kind == ProcedureKind::Host(ArgumentPassing::Optional)).then_some("optional");
    let attributes = target.into_iter().chain(optional).collect_vec();
    write_declaration(writer, &object.ty, &attributes, &format!("{}{shape}", object.name));
}
