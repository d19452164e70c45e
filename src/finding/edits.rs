//! A three-way merge that keeps a user's edits of `report.md` in its next version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

use crate::store;

/// The lines of a report of mapsmith 0.1.0 whose wording another version may not share.
static LEGACY_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        "- (Compiler|Build|Versions|Trigger|Evidence|Legal in|Recurrence|Witnesses|Ruling): .*",
        "## (Reproducer|Commands|Controls|Variants|Rules relied on|Mapping trace)",
        r"### Changes that do not matter|Observed \([a-z-]+\):|\|.*\|",
        r"Result: [a-z-]+ in \d+ runs? \(`.*\)\.",
        r".* \((behaves incorrectly|fails another way|correct)\):",
        r"No GPU is needed: .* memory of its own\.|`git bisect run` expects\.",
        r"`reproduce\.sh \[COMPILER\]` runs these commands\. .* otherwise, as",
        r"No single change that was tried makes it pass\.",
        r"Each is one change, run on the same compiler\.",
        r"Paraphrased, with their places in OpenMP 5\.2\.",
        r"Found and reduced by mapsmith as `.*`\. Hit by .* last seen [\d-]+\.",
    ];
    Regex::new(&format!("^({})$", patterns.join("|"))).expect("the pattern is valid")
});

/// Returns the patience diff operations that turn the lines `old` into `new`.
fn diff_lines(old: &[&str], new: &[&str]) -> Vec<DiffOp> {
    capture_diff_slices(Algorithm::Patience, old, new)
}

/// A user's edits of a report, by line index in the generated text.
#[derive(Default)]
struct Edits<'a> {
    /// The user's lines that precede each generated line.
    inserted: BTreeMap<usize, Vec<&'a str>>,
    /// The generated lines that the user rewrote.
    rewritten: BTreeSet<usize>,
}

/// Returns the differences between `base` and `existing` that are a user's. With `is_legacy`, lines
/// that differ only by mapsmith's wording are not.
fn find_edits<'a>(base: &[&str], existing: &[&'a str], new: &[&str], is_legacy: bool) -> Edits<'a> {
    let mut edits = Edits::default();
    for (tag, base_range, existing_range) in
        diff_lines(base, existing).iter().map(DiffOp::as_tag_tuple)
    {
        if matches!(tag, DiffTag::Equal | DiffTag::Delete) {
            continue;
        }
        let replaced = &base[base_range.clone()];
        let mut generated_count = 0;
        let mut is_user_line = |line: &&str| {
            let extends_base =
                replaced.iter().any(|original| !original.is_empty() && line.starts_with(original));
            // An interrupted save leaves lines of the new version beside the old `finding.json`.
            let is_generated = generated_count < replaced.len()
                && ((new.contains(line) && !base.contains(line))
                    || (is_legacy && !extends_base && LEGACY_LINE.is_match(line)));
            generated_count += usize::from(is_generated);
            !is_generated
        };
        let user_lines = existing[existing_range].iter().copied().filter(&mut is_user_line);
        edits.inserted.entry(base_range.end).or_default().extend(user_lines);
        if generated_count == 0 {
            edits.rewritten.extend(base_range);
        }
    }
    edits
}

/// Returns the text to store for the report `new`, with the lines that a user added to or rewrote in
/// `existing`. That was generated as `base`, or by mapsmith 0.1.0 as `format1_base`.
pub(super) fn merge_report(
    base: &str,
    format1_base: &str,
    existing: Option<&str>,
    new: &str,
) -> String {
    let unedited = store::append_checksum(new, |text| format!("<!-- {text} -->"));
    let Some(existing) = existing.filter(|text| store::verify_checksum(text) != Some(true)) else {
        return unedited;
    };
    let has_checksum = store::verify_checksum(existing).is_some();
    let existing = existing.lines().filter(|line| store::parse_checksum(line).is_none());
    let existing = existing.collect_vec();
    let [base, format1_base, new] =
        [base, format1_base, new].map(|text| text.lines().collect_vec());
    let count_matches =
        |lines: &[&str]| existing.iter().filter(|line| lines.contains(line)).count();
    // A user may have deleted the checksum line of a current report.
    let mut merged = if !has_checksum && count_matches(&format1_base) > count_matches(&base) {
        append_user_lines(&new, find_edits(&format1_base, &existing, &[], true))
    } else {
        apply_edits(&base, &new, find_edits(&base, &existing, &new, false))
    };
    // The checksum stays that of the generated text, so that the next save looks for edits again.
    merged.extend(unedited.lines().last());
    merged.join("\n") + "\n"
}

/// Returns `new`, followed by the user's lines. The sections of a format-1 report are in another
/// order, so its edits have no corresponding position.
fn append_user_lines<'a>(new: &[&'a str], edits: Edits<'a>) -> Vec<&'a str> {
    let is_blank = |lines: &Vec<&str>| lines.iter().all(|line| line.trim().is_empty());
    let blocks = edits.inserted.into_values().filter(|lines| !is_blank(lines)).collect_vec();
    let mut merged = new.to_vec();
    if !blocks.is_empty() {
        merged.extend(["", "## Edits of the previous report"]);
    }
    merged.extend(blocks.into_iter().flat_map(|lines| [""].into_iter().chain(lines)));
    merged
}

/// Returns `new` with the `edits` of `base` at their corresponding positions.
fn apply_edits<'a>(base: &[&'a str], new: &[&'a str], edits: Edits<'a>) -> Vec<&'a str> {
    let Edits { mut inserted, rewritten } = edits;
    let mut merged = Vec::new();
    let mut take_user_lines = |last_index: usize| {
        let later = inserted.split_off(&(last_index + 1));
        std::mem::replace(&mut inserted, later).into_values().flatten()
    };
    for (tag, base_range, new_range) in diff_lines(base, new).iter().map(DiffOp::as_tag_tuple) {
        if tag == DiffTag::Equal {
            for index in base_range {
                merged.extend(take_user_lines(index));
                merged.extend((!rewritten.contains(&index)).then_some(base[index]));
            }
        } else {
            if !base_range.is_empty() {
                merged.extend(take_user_lines(base_range.start));
            }
            merged.extend(&new[new_range]);
        }
    }
    merged.extend(take_user_lines(base.len()));
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_and_rewritten_lines_keep_their_position() {
        let (base, new) = ("# Title\n\n| a |\n\nEnd\n", "# Title\n\n| a |\n| b |\n\nEnd 2\n");
        let existing = "# My title\n\n| a |\n| mine |\n\nEnd\n\nMy note\n";
        let merged = merge_report(base, "", Some(existing), new);
        let expected = "# My title\n\n| a |\n| b |\n| mine |\n\nEnd 2\n\nMy note\n<!--";
        assert!(merged.starts_with(expected), "{merged}");
        assert_eq!(merge_report(new, "", Some(&merged), new), merged);
    }

    #[test]
    fn legacy_wording_is_replaced_unless_the_user_extended_it() {
        let base = "- Passes on: the host\n\n- Build: -O2\n";
        let existing = "- Witnesses: single-family\n\n- Build: -O2, and -O1 for me\n";
        let merged = merge_report("New\n", base, Some(existing), "New\n");
        let expected =
            "New\n\n## Edits of the previous report\n\n- Build: -O2, and -O1 for me\n<!--";
        assert!(merged.starts_with(expected), "{merged}");
        assert_eq!(merge_report("New\n", base, Some(&merged), "New\n"), merged);
    }
}
