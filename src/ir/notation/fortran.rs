//! Access paths in Fortran notation: `a%p%x(3:6)`.

use itertools::Itertools;

use super::{Notation, ResolvedPath, SectionBounds, Selector};

pub struct FortranNotation;

impl Notation for FortranNotation {
    /// Returns `declared_lower_bound`, or Fortran's default of 1.
    fn get_lower_bound(&self, declared_lower_bound: Option<i32>) -> i64 {
        i64::from(declared_lower_bound.unwrap_or(1))
    }

    /// Formats `path` in Fortran, with `%`, reversed subscripts and implicit dereferences.
    fn format_path(&self, path: &ResolvedPath) -> String {
        let mut text = path.root_name.to_string();
        let mut member_prefix = String::new();
        let mut pending_subscripts = Vec::new();
        for selector in &path.selectors {
            match selector {
                Selector::Member(name) => {
                    flush_subscripts(&mut text, &mut pending_subscripts);
                    text += "%";
                    member_prefix.clone_from(&text);
                    text += name.as_str();
                }
                // Fortran dereferences pointers and allocatables implicitly.
                Selector::Deref => {}
                Selector::Subscript(subscript) => pending_subscripts.push(subscript.clone()),
                Selector::Section(bounds) => {
                    pending_subscripts.push(format_section(bounds, &member_prefix));
                }
            }
        }
        if !pending_subscripts.is_empty() {
            // A subscript list covers every dimension, so select the remaining ones in full.
            let remaining_dimensions =
                path.selected_type.iter_nested_types().take_while(|ty| ty.is_array());
            pending_subscripts.extend(remaining_dimensions.map(|_| ":".to_owned()));
        }
        flush_subscripts(&mut text, &mut pending_subscripts);
        text
    }
}

/// Moves `subscripts`, if any, to the end of `text`. They are reversed, because the IR is row-major
/// and Fortran is column-major.
fn flush_subscripts(text: &mut String, subscripts: &mut Vec<String>) {
    if !subscripts.is_empty() {
        *text += &format!("({})", subscripts.drain(..).rev().format(", "));
    }
}

/// Formats the subscript triplet `lower:upper:stride`, omitting a stride of 1 and the bounds that
/// an open section allows.
fn format_section(bounds: &SectionBounds, member_prefix: &str) -> String {
    let stride = i64::from(bounds.section.stride);
    let lower = bounds.array_lower_bound + i64::from(bounds.section.start);
    let upper = match bounds.format_run_time_length(member_prefix) {
        Some(length) if stride == 1 => format_sum(&length, lower - 1),
        Some(length) => format_sum(&format!("{stride}*{length}"), lower - stride),
        None => (bounds.array_lower_bound + bounds.section.get_last_index() as i64).to_string(),
    };
    bounds.format_triplet(
        (!bounds.can_omit_start()).then(|| lower.to_string()),
        (!bounds.can_omit_end()).then_some(upper),
    )
}

/// Formats `term + constant`, omitting a zero constant.
fn format_sum(term: &str, constant: i64) -> String {
    if constant == 0 { term.to_owned() } else { format!("{term}{constant:+}") }
}
