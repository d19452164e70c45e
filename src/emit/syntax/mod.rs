//! Statements, expressions and directives in each source language.

mod c;
mod clause;
mod fortran;

pub use c::C;
pub use clause::{
    ClauseKind, format_data_clause, format_declare_target_clause, format_object_clause,
    write_mappers,
};
pub use fortran::Fortran;

use super::unit::{Loop, ResultBuffer, StorageClass};
use super::writer::SourceWriter;
use crate::ir::{Scalar, Ty, format_loop_variable};
use crate::model::AffineExpr;

/// How one language writes executable code. A `format_*` method returns an expression or an
/// unterminated statement; a `write_*` method appends complete lines.
pub trait Syntax {
    /// Appends `statement`, with the terminator or line continuations that it needs.
    fn write_statement(&self, writer: &mut SourceWriter, statement: &str);

    /// Appends the OpenMP directive `name` with `clauses`, wrapping long lines between clauses.
    fn write_directive(&self, writer: &mut SourceWriter, name: &str, clauses: &[String]);

    /// Appends the `end` directive of the construct `name`, if the language has such directives.
    fn write_end_directive(&self, writer: &mut SourceWriter, name: &str);

    /// Returns the lines, possibly empty, before and after a structured block.
    fn get_block_delimiters(&self) -> (&'static str, &'static str);

    /// Returns true if the statements after a `section` directive must be enclosed in a block.
    fn requires_section_block(&self) -> bool;

    /// Returns the name of the combined parallel worksharing-loop directive.
    fn get_parallel_loop_directive(&self) -> &'static str;

    /// Returns the end of the `iterator` range whose last value is `last_value`.
    fn get_iterator_end(&self, last_value: i64) -> i64;

    /// Formats the first line of a loop in which `variable` runs over `range`.
    fn format_loop_header(&self, variable: &str, range: &Loop) -> String;

    /// Returns the line, possibly empty, that ends a loop whose body is one statement.
    fn get_loop_footer(&self) -> &'static str;

    /// Formats a statement that calls `procedure` with `arguments`.
    fn format_call(&self, procedure: &str, arguments: &[String]) -> String;

    /// Formats the argument that passes the non-array `variable` by reference.
    fn format_reference_argument(&self, variable: &str) -> String;

    /// Formats an access to the non-array `parameter`, which was passed by reference.
    fn format_reference_parameter(&self, parameter: &str) -> String;

    /// Formats a statement that allocates storage of `pointee_type` for `pointer`.
    fn format_allocation(&self, pointer: &str, pointee_type: &Ty) -> String;

    /// Formats a statement that frees the target of `pointer`.
    fn format_deallocation(&self, pointer: &str) -> String;

    /// Formats a statement that sets `pointer` to null.
    fn format_nullification(&self, pointer: &str) -> String;

    /// Formats a statement that assigns the integer expression `value` to `element`, which has type
    /// `scalar`.
    fn format_store(&self, scalar: Scalar, element: &str, value: &str) -> String;

    /// Formats the value of `element`, which has type `scalar`, as an integer argument. This is the
    /// inverse of [`Syntax::format_store`].
    fn format_load(&self, scalar: Scalar, element: &str) -> String;

    /// Formats a statement that adds `addend` to `element`, modulo the modulus of `scalar`.
    fn format_increment(&self, scalar: Scalar, element: &str, addend: i64) -> String;

    /// Formats the remainder of `dividend` divided by `modulus`.
    fn format_modulo(&self, dividend: &str, modulus: i64) -> String;

    /// Formats the C address of `element`.
    fn format_address(&self, element: &str) -> String;

    /// Formats the address of `element` as an integer. Unlike [`Syntax::format_address`], it needs
    /// no attribute on the variable. Of a Fortran pointer it gives the target's address.
    fn format_integer_address(&self, element: &str) -> String;

    /// Formats the size in bytes of the struct `parent`, if the address of a pointer member can be
    /// found only by searching it. Returns `None` if the language can take that address.
    fn format_descriptor_search_size(&self, parent: &str) -> Option<String>;

    /// Formats the element of `buffer` that the current loop variables select.
    fn format_buffer_element(&self, buffer: &ResultBuffer) -> String;

    /// Formats the logical negation of the variable `condition`.
    fn format_negation(&self, condition: &str) -> String;

    /// Formats an integer that is 1 if `value` is not zero, and otherwise 0.
    fn format_nonzero_test(&self, value: &str) -> String;

    /// Formats an integer that is 1 if the C addresses `left` and `right` are equal, and otherwise
    /// 0.
    fn format_address_comparison(&self, left: &str, right: &str) -> String;

    /// Formats an integer that is 1 if `pointer` is null or unallocated, and otherwise 0.
    fn format_null_test(&self, pointer: &str, is_allocatable: bool) -> String;

    /// Appends the statements that set the guard variable of `class`. `sample_element` is an
    /// expression for some storage in that class.
    fn write_storage_probe(
        &self,
        writer: &mut SourceWriter,
        class: StorageClass,
        sample_element: &str,
    );

    /// Formats the integer expression `value`, reduced by the modulus of `scalar` if it has one.
    fn format_narrowed_value(&self, scalar: Scalar, value: String) -> String {
        match scalar.get_modulus() {
            Some(modulus) => self.format_modulo(&value, modulus),
            None => value,
        }
    }

    /// Formats `values` as an integer expression in the variables of `loops`, reduced by the
    /// modulus of `scalar` if it has one.
    fn format_affine_value(&self, scalar: Scalar, values: &AffineExpr, loops: &[Loop]) -> String {
        let mut constant = values.constant;
        let mut terms = String::new();
        for (depth, (&coefficient, range)) in values.coefficients.iter().zip(loops).enumerate() {
            // `values` is a function of zero-based indices, but a loop variable is a subscript.
            constant -= coefficient * range.array_lower_bound;
            match coefficient {
                0 => {}
                1 => terms += &format!(" + {}", format_loop_variable(depth)),
                _ => terms += &format!(" + {coefficient} * {}", format_loop_variable(depth)),
            }
        }
        if terms.is_empty() {
            return scalar.get_modulus().map_or(constant, |modulus| constant % modulus).to_string();
        }
        self.format_narrowed_value(scalar, format!("{constant}{terms}"))
    }
}
