//! Access paths in C notation: `a.p->x[2:4]`.

use super::{Notation, PathUsage, ResolvedPath, SectionBounds, Selector};
use crate::ir::Ty;

pub struct CNotation;

impl Notation for CNotation {
    /// Returns 0 whatever the declared bound, because C arrays are zero-based.
    fn get_lower_bound(&self, _declared_lower_bound: Option<i32>) -> i64 {
        0
    }

    /// Formats `path` in C. A final dereference is a section in a list item, else a `*` prefix.
    fn format_path(&self, path: &ResolvedPath) -> String {
        let mut text = path.root_name.to_string();
        // A dereference is not written at once: the next selector absorbs it, as `->` or `[i]`.
        let mut has_pending_deref = path.is_root_indirect;
        let mut member_prefix = String::new();
        for selector in &path.selectors {
            match selector {
                Selector::Member(name) => {
                    text += if has_pending_deref { "->" } else { "." };
                    member_prefix.clone_from(&text);
                    text += name.as_str();
                }
                Selector::Deref if has_pending_deref => text += "[0]",
                Selector::Deref => {}
                Selector::Subscript(subscript) => text += &format!("[{subscript}]"),
                Selector::Section(bounds) => {
                    text += &format_section(bounds, &member_prefix, has_pending_deref);
                }
            }
            has_pending_deref = matches!(selector, Selector::Deref);
        }
        match (has_pending_deref, path.usage, path.selected_type) {
            (false, ..) => text,
            (true, PathUsage::ListItem, Ty::Array { len, .. }) => format!("{text}[0:{len}]"),
            (true, PathUsage::ListItem, _) => format!("{text}[0:1]"),
            (true, PathUsage::Element, _) => format!("*{text}"),
        }
    }
}

/// Formats `[start:length:stride]`, omitting a stride of 1 and the bounds that an open section
/// allows. The length is never omitted if `is_base_pointer`, because the extent of a pointee is
/// unknown.
fn format_section(bounds: &SectionBounds, member_prefix: &str, is_base_pointer: bool) -> String {
    let section = bounds.section;
    let start = (!bounds.can_omit_start()).then(|| section.start.to_string());
    let length = (is_base_pointer || !bounds.can_omit_end()).then(|| {
        bounds.format_run_time_length(member_prefix).unwrap_or_else(|| section.len.to_string())
    });
    format!("[{}]", bounds.format_triplet(start, length))
}
