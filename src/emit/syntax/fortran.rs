//! Fortran statements, expressions and array specifications.

use itertools::Itertools;

use super::Syntax;
use crate::emit::unit::{Loop, ResultBuffer, StorageClass};
use crate::emit::writer::{SourceWriter, WrapStyle};
use crate::ir::{Scalar, Ty, format_loop_variable};

const STATEMENT_STYLE: WrapStyle =
    WrapStyle { first_line_prefix: "", continuation_marker: " &", continuation_prefix: "    " };

const DIRECTIVE_STYLE: WrapStyle = WrapStyle {
    first_line_prefix: "!$omp ",
    continuation_marker: " &",
    continuation_prefix: "!$omp& ",
};

/// Free-form Fortran 2008.
pub struct Fortran;

impl Fortran {
    /// Formats the explicit-shape specification of `ty`, such as `(4, -2:3)`; empty for a scalar.
    pub fn format_explicit_shape(ty: &Ty) -> String {
        format_array_spec(ty, |len, lower_bound| match lower_bound {
            Some(first) => format!("{first}:{}", i64::from(first) + i64::from(len) - 1),
            None => len.to_string(),
        })
    }

    /// Formats the assumed-shape specification of `ty`, such as `(:, -2:)`; empty for a scalar.
    pub fn format_assumed_shape(ty: &Ty) -> String {
        format_array_spec(ty, |_, lower_bound| {
            lower_bound.map_or(":".to_owned(), |first| format!("{first}:"))
        })
    }

    /// Formats the deferred-shape specification of `ty`, such as `(:, :)`; empty for a scalar.
    pub fn format_deferred_shape(ty: &Ty) -> String {
        format_array_spec(ty, |_, _| ":".to_owned())
    }

    /// Formats `name(first, second, ...)`, or only `name` if there are no `subscripts`.
    pub fn format_subscripted_name(
        name: &str,
        mut subscripts: impl Iterator<Item = String>,
    ) -> String {
        let list = subscripts.join(", ");
        if list.is_empty() { name.to_owned() } else { format!("{name}({list})") }
    }

    /// Returns the name of the variable whose address tests whether `class` has a device copy.
    pub fn format_probe_variable(class: StorageClass) -> String {
        format!("{class}_probe")
    }
}

/// Formats the dimensions of `ty` in column-major order, in parentheses; empty for a scalar.
/// `format_dimension` receives the length and the declared lower bound of each.
fn format_array_spec(ty: &Ty, format_dimension: impl Fn(u32, Option<i32>) -> String) -> String {
    let dimensions = ty.iter_nested_types().map_while(|nested_type| match nested_type {
        Ty::Array { len, lower_bound: bound, .. } => Some(format_dimension(*len, *bound)),
        _ => None,
    });
    Fortran::format_subscripted_name("", dimensions.collect_vec().into_iter().rev())
}

/// Formats an integer that is 1 if the logical expression `condition` is true, and otherwise 0.
fn format_logical_as_integer(condition: &str) -> String {
    format!("merge(1, 0, {condition})")
}

impl Syntax for Fortran {
    /// Appends `statement`, wrapped at spaces with Fortran continuation lines.
    fn write_statement(&self, writer: &mut SourceWriter, statement: &str) {
        writer.write_wrapped(statement.split(' '), &STATEMENT_STYLE);
    }

    /// Appends the `!$omp` directive `name` with `clauses`, wrapping long lines.
    fn write_directive(&self, writer: &mut SourceWriter, name: &str, clauses: &[String]) {
        let tokens = [name].into_iter().chain(clauses.iter().map(String::as_str));
        writer.write_wrapped(tokens, &DIRECTIVE_STYLE);
    }

    fn write_end_directive(&self, writer: &mut SourceWriter, name: &str) {
        self.write_directive(writer, &format!("end {name}"), &[]);
    }

    /// Returns two empty strings, because a Fortran structured block has no delimiters.
    fn get_block_delimiters(&self) -> (&'static str, &'static str) {
        ("", "")
    }

    /// Returns false, because the statements of a Fortran `section` need no enclosing block.
    fn requires_section_block(&self) -> bool {
        false
    }

    fn get_parallel_loop_directive(&self) -> &'static str {
        "parallel do"
    }

    /// Returns `last_value`, because the end of an `iterator` range is inclusive in Fortran.
    fn get_iterator_end(&self, last_value: i64) -> i64 {
        last_value
    }

    fn format_loop_header(&self, variable: &str, range: &Loop) -> String {
        match range.stride {
            1 => format!("do {variable} = {}, {}", range.first, range.last),
            stride => format!("do {variable} = {}, {}, {stride}", range.first, range.last),
        }
    }

    fn get_loop_footer(&self) -> &'static str {
        "end do"
    }

    fn format_call(&self, procedure: &str, arguments: &[String]) -> String {
        format!("call {procedure}({})", arguments.join(", "))
    }

    /// Returns `variable` unchanged, because Fortran passes arguments by reference.
    fn format_reference_argument(&self, variable: &str) -> String {
        variable.to_owned()
    }

    /// Returns `parameter` unchanged, because a dummy argument needs no dereference.
    fn format_reference_parameter(&self, parameter: &str) -> String {
        parameter.to_owned()
    }

    /// Formats an `allocate` statement for `pointer`, with the bounds of `pointee_type`.
    fn format_allocation(&self, pointer: &str, pointee_type: &Ty) -> String {
        format!("allocate({pointer}{})", Fortran::format_explicit_shape(pointee_type))
    }

    fn format_deallocation(&self, pointer: &str) -> String {
        format!("deallocate({pointer})")
    }

    fn format_nullification(&self, pointer: &str) -> String {
        format!("{pointer} => null()")
    }

    /// Formats the assignment of the integer `value` to `element`: through `achar` for a character
    /// `scalar`, and to both parts of a complex one.
    fn format_store(&self, scalar: Scalar, element: &str, value: &str) -> String {
        match scalar {
            Scalar::Character => format!("{element} = achar({value})"),
            Scalar::Complex => format!("{element} = (1, 1) * ({value})"),
            _ => format!("{element} = {value}"),
        }
    }

    /// Formats `element` as a default integer: the code of a character `scalar`, or the mean of
    /// both parts of a complex one.
    fn format_load(&self, scalar: Scalar, element: &str) -> String {
        match scalar {
            Scalar::Int => element.to_owned(),
            Scalar::Character => format!("iachar({element})"),
            Scalar::Complex => format!("int(real({element}) + aimag({element})) / 2"),
            _ => format!("int({element})"),
        }
    }

    /// Formats a statement that adds `addend` to `element`, modulo any modulus of `scalar`.
    fn format_increment(&self, scalar: Scalar, element: &str, addend: i64) -> String {
        let sum = format!("{} + {addend}", self.format_load(scalar, element));
        self.format_store(scalar, element, &self.format_narrowed_value(scalar, sum))
    }

    fn format_modulo(&self, dividend: &str, modulus: i64) -> String {
        format!("mod({dividend}, {modulus})")
    }

    /// Formats `c_loc(element)`.
    fn format_address(&self, element: &str) -> String {
        format!("c_loc({element})")
    }

    /// Formats `loc(element)`.
    fn format_integer_address(&self, element: &str) -> String {
        format!("loc({element})")
    }

    /// Formats the size in bytes of the struct `parent`, which is searched for a descriptor.
    fn format_descriptor_search_size(&self, parent: &str) -> Option<String> {
        Some(format!("storage_size({parent}) / 8"))
    }

    /// Formats the element of `buffer` that the loop variables select; its name if it is a scalar.
    fn format_buffer_element(&self, buffer: &ResultBuffer) -> String {
        let subscripts = (0..buffer.loops.len()).map(format_loop_variable);
        Fortran::format_subscripted_name(&buffer.name, subscripts)
    }

    fn format_negation(&self, condition: &str) -> String {
        format!(".not. {condition}")
    }

    /// Formats an integer expression that is 1 if `value` is not zero, else 0.
    fn format_nonzero_test(&self, value: &str) -> String {
        format_logical_as_integer(&format!("{value} /= 0"))
    }

    /// Formats an integer expression that is 1 if `c_associated(left, right)` is true, else 0.
    fn format_address_comparison(&self, left: &str, right: &str) -> String {
        format_logical_as_integer(&format!("c_associated({left}, {right})"))
    }

    /// Formats an integer expression that is 1 if `pointer` is null or unallocated, else 0.
    fn format_null_test(&self, pointer: &str, is_allocatable: bool) -> String {
        let intrinsic = if is_allocatable { "allocated" } else { "associated" };
        format_logical_as_integer(&format!(".not. {intrinsic}({pointer})"))
    }

    /// Writes statements that set the guard variable of `class` to whether its integer probe
    /// variable, allocated first if on the heap, gets a separate device copy.
    fn write_storage_probe(
        &self,
        writer: &mut SourceWriter,
        class: StorageClass,
        _sample_element: &str,
    ) {
        let (guard, probe) = (class.format_guard_variable(), Fortran::format_probe_variable(class));
        if class == StorageClass::Heap {
            self.write_statement(writer, &self.format_allocation(&probe, &Ty::INT));
        }
        self.write_statement(writer, &format!("{guard} = has_own_copy({probe})"));
    }
}
