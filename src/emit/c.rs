//! The declarations and file structure of a C program, which is also valid C++.

use std::sync::LazyLock;

use itertools::Itertools;

use super::Backend;
use super::syntax::{C, Syntax, format_declare_target_clause, write_mappers};
use super::unit::{CONDITION_VARIABLE, Procedure, ProcedureKind, ResultBuffer, TranslationUnit};
use super::writer::SourceWriter;
use crate::ir::{Object, Program, Storage, Struct, Ty, format_length_variable};

const CHECK_DEFINITION: &str = r#"static int bad;
static void check(int id, long got, long want) {
  if (got != want && id != bad) printf("check %d: got %ld, want %ld\n", bad = id, got, want);
}"#;

const HAS_OWN_COPY_DEFINITION: &str = "\
// Presence and device addresses are defined only where the device has a copy of its own.
static int has_own_copy(char *p) {
  char *host = p, *device;
  #pragma omp target data map(alloc: p[0:1]) use_device_ptr(p)
  device = p;
  return device != host;
}";

/// Declares the batch interpreter, and redirects `check` and `bad` to it.
const BATCH_DECLARATIONS: &str = r#"#include <omp.h>
#include <stdlib.h>
#ifdef __cplusplus
#define C_LINKAGE extern "C"
#else
#define C_LINKAGE extern
#endif
C_LINKAGE int mapsmith_failed;
C_LINKAGE void mapsmith_check(int id, long got, long want);
C_LINKAGE void mapsmith_host(void *root, const char *actions);
C_LINKAGE void mapsmith_begin_trace(void), mapsmith_watch(int, long, int), mapsmith_mark(int, int);
#define check mapsmith_check
#define bad mapsmith_failed
"#;

impl Backend for C {
    /// Returns the C declarations and `has_own_copy` definition that precede batch fragments.
    fn get_batch_prelude(&self) -> &'static str {
        static PRELUDE: LazyLock<String> =
            LazyLock::new(|| format!("{BATCH_DECLARATIONS}{HAS_OWN_COPY_DEFINITION}\n"));
        &PRELUDE
    }

    /// Formats `unit` as the C batch fragment `entry_name` or, if `None`, a standalone program.
    fn format_file(&self, unit: &TranslationUnit, entry_name: Option<&str>) -> String {
        let mut writer = SourceWriter::default();
        match entry_name {
            Some(entry_name) => write_batch_fragment(&mut writer, unit, entry_name),
            None => write_standalone_program(&mut writer, unit),
        }
        writer.into_string()
    }
}

/// Writes `unit` as a complete C file, whose `main` prints `check=pass` or `check=fail`.
fn write_standalone_program(writer: &mut SourceWriter, unit: &TranslationUnit) {
    write_includes(writer, unit);
    write_file_scope_declarations(writer, unit, None);
    for (definition, is_used) in
        [(CHECK_DEFINITION, unit.has_checks), (HAS_OWN_COPY_DEFINITION, unit.has_guards())]
    {
        if is_used {
            writer.write_blank_line();
            writer.write_lines(definition);
        }
    }
    let epilogue = if unit.has_checks {
        "puts(bad ? \"check=fail\" : \"check=pass\");\nreturn bad != 0;"
    } else {
        "puts(\"check=pass\");"
    };
    write_functions(writer, unit, "int main(void)", epilogue);
}

/// Writes `unit` as the function `entry_name`. Macros append `entry_name` to every other file-scope
/// name, so that the directives and kernels have the same text as in the standalone program.
fn write_batch_fragment(writer: &mut SourceWriter, unit: &TranslationUnit, entry_name: &str) {
    let file_scope_names = list_file_scope_names(unit);
    for name in &file_scope_names {
        writer.write_lines(&format!("#define {name} {name}_{entry_name}"));
    }
    write_file_scope_declarations(writer, unit, Some(entry_name));
    write_functions(writer, unit, &format!("C_LINKAGE void {entry_name}(void)"), "");
    for name in &file_scope_names {
        writer.write_lines(&format!("#undef {name}"));
    }
}

/// Returns the names of the structs, global objects, functions and guard variables of `unit`.
fn list_file_scope_names(unit: &TranslationUnit) -> Vec<String> {
    let structs = unit.program.types.iter().map(|declaration| declaration.name.to_string());
    let objects = (unit.program.objects.iter())
        .filter(|object| has_file_scope(object))
        .map(|object| object.name.to_string());
    let functions = unit.iter_procedures().map(|procedure| procedure.name.clone());
    let guards = unit.guarded_classes.iter().map(|class| class.format_guard_variable());
    structs.chain(objects).chain(functions).chain(guards).collect()
}

/// Returns true if `object` is static or `declare target`, and so is declared outside functions.
fn has_file_scope(object: &Object) -> bool {
    object.storage == Storage::Static || object.storage.is_declare_target()
}

/// Writes an `#include` line for each header that `unit` needs.
fn write_includes(writer: &mut SourceWriter, unit: &TranslationUnit) {
    let program = &unit.program;
    if unit.has_guards() {
        writer.write_lines("#include <omp.h>");
    }
    writer.write_lines("#include <stdio.h>");
    let member_types = program.iter_members().map(|member| &member.ty);
    let declared_types = member_types.chain(program.objects.iter().map(|object| &object.ty));
    let has_pointer_type = declared_types.flat_map(Ty::iter_nested_types).any(Ty::is_indirect);
    if has_pointer_type || program.objects.iter().any(|object| object.storage == Storage::Heap) {
        writer.write_lines("#include <stdlib.h>");
    }
}

/// Writes the structs, mappers, global objects and guard variables of `unit`. `entry_name` is
/// `None` in a standalone program.
fn write_file_scope_declarations(
    writer: &mut SourceWriter,
    unit: &TranslationUnit,
    entry_name: Option<&str>,
) {
    writer.write_blank_line();
    for declaration in &unit.program.types {
        write_struct(writer, &unit.program, declaration, entry_name);
    }
    writer.write_blank_line();
    for object in unit.program.objects.iter().filter(|object| has_file_scope(object)) {
        let declaration = C::format_declaration(&object.ty, object.name.as_str());
        if let Some(clause) = format_declare_target_clause(object) {
            C.write_statement(writer, &declaration);
            C.write_directive(writer, "declare target", &[clause]);
        } else {
            C.write_statement(writer, &format!("static {declaration}"));
        }
    }
    if unit.has_guards() {
        C.write_statement(writer, &format!("static int {}", unit.format_guard_list()));
    }
}

/// Writes the struct `declaration` and its mappers. A batch fragment, which has an `entry_name`,
/// also asserts at compile time that the struct has the size that its bytecode assumes.
fn write_struct(
    writer: &mut SourceWriter,
    program: &Program,
    declaration: &Struct,
    entry_name: Option<&str>,
) {
    let name = declaration.name;
    let members = (declaration.members.iter())
        .map(|member| C::format_declaration(&member.ty, member.name.as_str()) + ";");
    writer.write_lines(&format!("struct {name} {{ {} }};", members.format(" ")));
    if let Some(entry_name) = entry_name {
        let byte_size = program.compute_byte_size(&Ty::Struct(name));
        let array_len = format!("sizeof(struct {name}) == {byte_size} ? 1 : -1");
        C.write_statement(writer, &format!("typedef char {name}_size_{entry_name}[{array_len}]"));
    }
    write_mappers(&C, writer, program, name, &format!("struct {name} v"));
}

/// Writes the procedures of `unit`, and an entry function with `entry_signature` that runs the main
/// procedure and then `epilogue`. The main procedure is inlined unless the program repeats it.
fn write_functions(
    writer: &mut SourceWriter,
    unit: &TranslationUnit,
    entry_signature: &str,
    epilogue: &str,
) {
    let repeat_count = unit.program.repeat_count;
    let repeated_procedure = (repeat_count > 0).then_some(&unit.main_procedure);
    for procedure in unit.callees.iter().chain(repeated_procedure) {
        writer.write_blank_line();
        let parameters = format_parameter_list(procedure);
        writer.open_block(&format!("static void {}({parameters}) {{", procedure.name));
        write_function_body(writer, &unit.program, procedure);
        writer.close_block("}");
    }
    writer.write_blank_line();
    writer.open_block(&format!("{entry_signature} {{"));
    if let Some(Procedure { name, .. }) = repeated_procedure {
        let stop_on_failure = if unit.has_checks { " && !bad" } else { "" };
        let header = format!("for (int i = 0; i <= {repeat_count}{stop_on_failure}; i++)");
        C.write_statement(writer, &format!("{header} {name}()"));
    } else {
        write_function_body(writer, &unit.program, &unit.main_procedure);
    }
    writer.write_lines(epilogue);
    writer.close_block("}");
}

/// Formats the parameter declarations of `procedure`, or `void` if it has none.
fn format_parameter_list(procedure: &Procedure) -> String {
    let objects = (procedure.parameters.iter())
        .map(|object| C::format_pointer_declaration(&object.ty, object.name.as_str()));
    let buffers =
        procedure.buffer_parameters.iter().map(|buffer| format_buffer_declaration(buffer, true));
    let parameters = objects.chain(buffers).join(", ");
    if parameters.is_empty() { "void".to_owned() } else { parameters }
}

/// Formats the declaration of `buffer` as a local variable or, if `is_parameter`, as a parameter
/// that is passed by reference.
fn format_buffer_declaration(buffer: &ResultBuffer, is_parameter: bool) -> String {
    let extents = buffer.loops.iter().map(|range| format!("[{}]", range.compute_extent())).join("");
    let element_type = if buffer.is_address { "void *" } else { "int " };
    let indirection = if is_parameter && extents.is_empty() { "*" } else { "" };
    format!("{element_type}{indirection}{}{extents}", buffer.name)
}

/// Writes the local declarations and the statements of `procedure`.
fn write_function_body(writer: &mut SourceWriter, program: &Program, procedure: &Procedure) {
    if procedure.kind == ProcedureKind::Main {
        for object in program.objects.iter().filter(|object| !has_file_scope(object)) {
            let declaration = if object.storage.is_allocated() {
                C::format_pointer_declaration(&object.ty, object.name.as_str())
            } else {
                C::format_declaration(&object.ty, object.name.as_str())
            };
            C.write_statement(writer, &declaration);
        }
    }
    for buffer in &procedure.local_buffers {
        C.write_statement(writer, &format_buffer_declaration(buffer, false));
    }
    for &length in &procedure.run_time_lengths {
        C.write_statement(writer, &format!("int {} = {length}", format_length_variable(length)));
    }
    if procedure.has_if_clause {
        C.write_statement(writer, &format!("int {CONDITION_VARIABLE} = 1"));
    }
    writer.write_lines(procedure.body.as_str());
}
