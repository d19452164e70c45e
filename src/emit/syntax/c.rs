//! C statements, expressions and declarators.

use super::Syntax;
use crate::emit::unit::{Loop, ResultBuffer, StorageClass};
use crate::emit::writer::{SourceWriter, WrapStyle};
use crate::ir::{Scalar, Ty, format_loop_variable};

const DIRECTIVE_STYLE: WrapStyle = WrapStyle {
    first_line_prefix: "#pragma omp ",
    continuation_marker: " \\",
    continuation_prefix: "    ",
};

/// C99, restricted to what is also valid C++.
pub struct C;

impl C {
    /// Formats a declaration of `declarator` with type `ty`, without the semicolon. An empty
    /// `declarator` gives a type name.
    pub fn format_declaration(ty: &Ty, declarator: &str) -> String {
        match ty {
            Ty::Array { len, element: element_type, .. } if declarator.starts_with('*') => {
                C::format_declaration(element_type, &format!("({declarator})[{len}]"))
            }
            Ty::Array { len, element: element_type, .. } => {
                C::format_declaration(element_type, &format!("{declarator}[{len}]"))
            }
            Ty::Indirect { pointee: pointee_type, .. } => {
                C::format_pointer_declaration(pointee_type, declarator)
            }
            Ty::Struct(tag) => format!("struct {tag} {declarator}"),
            Ty::LengthField(_) => format!("int {declarator}"),
            Ty::Scalar(Scalar::Byte) => format!("signed char {declarator}"),
            Ty::Scalar(scalar) => format!("{scalar} {declarator}"),
        }
    }

    /// Formats a declaration of `declarator` as a pointer to `pointee_type` or, if that is an
    /// array, to its first element.
    pub fn format_pointer_declaration(pointee_type: &Ty, declarator: &str) -> String {
        let decayed_type = match pointee_type {
            Ty::Array { element: element_type, .. } => element_type,
            _ => pointee_type,
        };
        C::format_declaration(decayed_type, &format!("*{declarator}"))
    }
}

impl Syntax for C {
    /// Appends `statement` and a semicolon, without wrapping.
    fn write_statement(&self, writer: &mut SourceWriter, statement: &str) {
        writer.write_lines(&format!("{statement};"));
    }

    /// Appends the OpenMP pragma `name` with `clauses`, wrapping long lines.
    fn write_directive(&self, writer: &mut SourceWriter, name: &str, clauses: &[String]) {
        let tokens = [name].into_iter().chain(clauses.iter().map(String::as_str));
        writer.write_wrapped(tokens, &DIRECTIVE_STYLE);
    }

    /// Writes nothing, because C has no `end` directives.
    fn write_end_directive(&self, _writer: &mut SourceWriter, _name: &str) {}

    fn get_block_delimiters(&self) -> (&'static str, &'static str) {
        ("{", "}")
    }

    /// Returns true, because a C `section` of several statements needs braces.
    fn requires_section_block(&self) -> bool {
        true
    }

    fn get_parallel_loop_directive(&self) -> &'static str {
        "parallel for"
    }

    /// Returns `last_value + 1`, because the end of an `iterator` range is exclusive in C.
    fn get_iterator_end(&self, last_value: i64) -> i64 {
        last_value + 1
    }

    /// Formats `for (int variable = ...)` over the inclusive `range`, without a brace.
    fn format_loop_header(&self, variable: &str, range: &Loop) -> String {
        let (condition, increment) = match range.stride {
            1 => (format!("< {}", range.last + 1), "++".to_owned()),
            stride => (format!("<= {}", range.last), format!(" += {stride}")),
        };
        let first = range.first;
        format!("for (int {variable} = {first}; {variable} {condition}; {variable}{increment})")
    }

    /// Returns an empty string, because loops are emitted without braces.
    fn get_loop_footer(&self) -> &'static str {
        ""
    }

    fn format_call(&self, procedure: &str, arguments: &[String]) -> String {
        format!("{procedure}({})", arguments.join(", "))
    }

    fn format_reference_argument(&self, variable: &str) -> String {
        format!("&{variable}")
    }

    /// Formats `*parameter`, the dereference of a parameter that was passed by reference.
    fn format_reference_parameter(&self, parameter: &str) -> String {
        format!("*{parameter}")
    }

    /// Formats the assignment to `pointer` of a `malloc` result that holds `pointee_type`.
    fn format_allocation(&self, pointer: &str, pointee_type: &Ty) -> String {
        let length_factor = match pointee_type {
            Ty::Array { len, .. } => format!("{len} * "),
            _ => String::new(),
        };
        let pointer_type = C::format_pointer_declaration(pointee_type, "");
        format!("{pointer} = ({pointer_type})malloc({length_factor}sizeof *{pointer})")
    }

    fn format_deallocation(&self, pointer: &str) -> String {
        format!("free({pointer})")
    }

    fn format_nullification(&self, pointer: &str) -> String {
        format!("{pointer} = NULL")
    }

    /// Formats `element = value` for every scalar type.
    fn format_store(&self, _scalar: Scalar, element: &str, value: &str) -> String {
        format!("{element} = {value}")
    }

    /// Returns `element` unchanged, because C converts it to an integer implicitly.
    fn format_load(&self, _scalar: Scalar, element: &str) -> String {
        element.to_owned()
    }

    /// Formats a statement that adds `addend` to `element`, modulo any modulus of `scalar`.
    fn format_increment(&self, scalar: Scalar, element: &str, addend: i64) -> String {
        match scalar.get_modulus() {
            None => format!("{element} += {addend}"),
            Some(modulus) => {
                let sum = self.format_modulo(&format!("{element} + {addend}"), modulus);
                self.format_store(scalar, element, &sum)
            }
        }
    }

    fn format_modulo(&self, dividend: &str, modulus: i64) -> String {
        format!("({dividend}) % {modulus}")
    }

    /// Formats `&element`, or `p` if `element` is `*p`.
    fn format_address(&self, element: &str) -> String {
        element.strip_prefix('*').map_or_else(|| format!("&{element}"), str::to_owned)
    }

    /// Formats the address of `element`, cast to `long`.
    fn format_integer_address(&self, element: &str) -> String {
        format!("(long)&{element}")
    }

    /// Returns `None`, because C can take the address of a pointer member directly.
    fn format_descriptor_search_size(&self, _parent: &str) -> Option<String> {
        None
    }

    /// Formats the element of `buffer` that the loop variables select, with zero-based subscripts.
    fn format_buffer_element(&self, buffer: &ResultBuffer) -> String {
        let subscripts = buffer.loops.iter().enumerate().map(|(depth, range)| {
            let variable = format_loop_variable(depth);
            match range.first {
                0 => format!("[{variable}]"),
                first => format!("[{variable} - {first}]"),
            }
        });
        buffer.name.clone() + &subscripts.collect::<String>()
    }

    fn format_negation(&self, condition: &str) -> String {
        format!("!{condition}")
    }

    fn format_nonzero_test(&self, value: &str) -> String {
        format!("{value} != 0")
    }

    fn format_address_comparison(&self, left: &str, right: &str) -> String {
        format!("{left} == {right}")
    }

    /// Formats `!pointer`.
    fn format_null_test(&self, pointer: &str, _is_allocatable: bool) -> String {
        format!("!{pointer}")
    }

    /// Writes a statement that sets the guard variable of `class` to whether `sample_element` gets
    /// a separate device copy.
    fn write_storage_probe(
        &self,
        writer: &mut SourceWriter,
        class: StorageClass,
        sample_element: &str,
    ) {
        let (guard, address) = (class.format_guard_variable(), self.format_address(sample_element));
        self.write_statement(writer, &format!("{guard} = has_own_copy((char *){address})"));
    }
}
