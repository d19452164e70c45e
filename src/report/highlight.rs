//! Syntax highlighting, and side-by-side diffs of highlighted source.

use std::sync::LazyLock;

use itertools::{EitherOrBoth, Itertools};
use regex::Regex;
use similar::{ChangeTag, DiffTag, TextDiff};

use crate::ir::Lang;

/// The named groups of the patterns below, which are also the style sheet's classes.
const CLASSES: [&str; 5] = ["directive", "comment", "string", "keyword", "number"];

static C_TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    build_token_pattern(
        r"#pragma.*|^\s+(?:map|to|from|depend)\(.*",
        r"//.*|/\*.*?\*/",
        "#include|_Complex|char|const|double|else|enum|float|for|if|int|long|return|short|signed|\
         sizeof|static|struct|typedef|unsigned|void|while",
    )
});

static FORTRAN_TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    build_token_pattern(
        r"!\$omp.*",
        r"!.*",
        "allocatable|allocate|block|call|character|complex|contains|deallocate|do|else|end|error|\
         extends|function|if|implicit|integer|logical|module|none|optional|parameter|pointer|print|\
         program|real|save|stop|subroutine|target|then|type|use",
    )
});

/// Builds a regex with named groups for directives, comments, strings, keywords and numbers.
fn build_token_pattern(directive: &str, comment: &str, keywords: &str) -> Regex {
    let string = r#""(?:[^"\\]|\\.)*"|'[^']*'"#;
    let pattern = format!(
        r"(?<directive>{directive})|(?<comment>{comment})|(?<string>{string})|(?<keyword>(?:{keywords})\b)|(?<number>\d[\w.]*)|\w+"
    );
    Regex::new(&pattern).expect("the pattern is valid")
}

/// A run of text with one style.
#[derive(Debug, PartialEq)]
pub(super) struct StyledSpan<'a> {
    /// One of [`CLASSES`], or empty.
    pub class: &'static str,
    pub text: &'a str,
    /// Whether it differs from the other side of a diff.
    pub is_changed: bool,
}

/// One numbered line.
#[derive(Debug, PartialEq)]
pub(super) struct Line<'a> {
    pub number: usize,
    pub spans: Vec<StyledSpan<'a>>,
}

/// One row of a side-by-side diff.
#[derive(Debug, PartialEq)]
pub(super) struct DiffRow<'a> {
    pub is_changed: bool,
    /// Whether unchanged lines are omitted above it.
    pub follows_gap: bool,
    /// The old line and the new one.
    pub sides: [Option<Line<'a>>; 2],
}

/// Highlights `text`, the line at `index`. `changed` holds a flag for each of its bytes, or is empty.
fn highlight_line<'a>(lang: Lang, index: usize, text: &'a str, changed: &[bool]) -> Line<'a> {
    let pattern = match lang {
        Lang::C => &C_TOKENS,
        Lang::Fortran => &FORTRAN_TOKENS,
    };
    let mut classes = vec![""; text.len()];
    for token in pattern.captures_iter(text) {
        for class in CLASSES {
            token.name(class).into_iter().for_each(|group| classes[group.range()].fill(class));
        }
    }
    let runs =
        (0..text.len()).chunk_by(|&offset| (classes[offset], changed.get(offset) == Some(&true)));
    let mut rest = text;
    let spans = runs.into_iter().map(|((class, is_changed), bytes)| {
        let (text, after) = rest.split_at(bytes.count());
        rest = after;
        StyledSpan { class, text, is_changed }
    });
    Line { number: index + 1, spans: spans.collect() }
}

/// Highlights each line of `source`.
pub(super) fn highlight_source(lang: Lang, source: &str) -> Vec<Line<'_>> {
    source.lines().enumerate().map(|(index, text)| highlight_line(lang, index, text, &[])).collect()
}

/// Returns for each byte of the `old` and `new` line whether it is in a word that the other lacks.
fn find_changed_bytes(old: &str, new: &str) -> [Vec<bool>; 2] {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\w+|.").expect("valid"));
    let [old, new] =
        [old, new].map(|text| WORD.find_iter(text).map(|word| word.as_str()).collect_vec());
    let diff = TextDiff::from_slices(&old, &new);
    [ChangeTag::Insert, ChangeTag::Delete].map(|other_side| {
        let words = diff.iter_all_changes().filter(|word| word.tag() != other_side);
        words.flat_map(|word| vec![word.tag() != ChangeTag::Equal; word.value().len()]).collect()
    })
}

/// Returns the lines that differ between `old` and `new`, with two lines of context.
pub(super) fn build_diff_rows<'a>(lang: Lang, old: &'a str, new: &'a str) -> Vec<DiffRow<'a>> {
    let texts = [old, new].map(|text| text.lines().collect_vec());
    let mut rows = Vec::new();
    for group in TextDiff::from_slices(&texts[0], &texts[1]).grouped_ops(2) {
        let mut follows_gap = !rows.is_empty();
        for operation in group {
            for pair in operation.old_range().zip_longest(operation.new_range()) {
                let changed_flags = match pair {
                    EitherOrBoth::Both(old, new) => {
                        find_changed_bytes(texts[0][old], texts[1][new])
                    }
                    _ => Default::default(),
                };
                let indices: [Option<usize>; 2] = pair.left_and_right().into();
                let sides = [0, 1].map(|side| {
                    indices[side].map(|index| {
                        highlight_line(lang, index, texts[side][index], &changed_flags[side])
                    })
                });
                rows.push(DiffRow {
                    is_changed: operation.tag() != DiffTag::Equal,
                    follows_gap,
                    sides,
                });
                follows_gap = false;
            }
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn join_spans(line: &Line, predicate: impl Fn(&StyledSpan) -> bool) -> String {
        line.spans.iter().filter(|span| predicate(span)).map(|span| span.text).collect()
    }

    #[test]
    fn fortran_directive_is_not_a_comment_and_keywords_match_whole_words() {
        let lines = highlight_source(Lang::Fortran, "!$omp target\ndo done = 1, n2 ! why");
        assert_eq!(join_spans(&lines[0], |span| span.class == "directive"), "!$omp target");
        let join_class = |class| join_spans(&lines[1], |span| span.class == class);
        assert_eq!(["keyword", "number", "comment"].map(join_class), ["do", "1", "! why"]);
    }

    #[test]
    fn a_diff_pairs_lines_and_marks_the_words_that_changed() {
        let rows = build_diff_rows(Lang::C, "a;\nmap(to: x)\n", "a;\nmap(from: x)\nb;\n");
        assert_eq!(rows.iter().map(|row| row.is_changed).collect_vec(), [false, true, true]);
        let marked =
            rows[1].sides.iter().flatten().map(|line| join_spans(line, |span| span.is_changed));
        assert_eq!(marked.collect_vec(), ["to", "from"]);
        assert!(rows[2].sides[0].is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn highlighting_keeps_every_character(old in "\\PC{1,40}", new in "\\PC{1,40}") {
            prop_assume!(old != new);
            let rows = build_diff_rows(Lang::C, &old, &new);
            let sides = rows[0].sides.iter().flatten().map(|line| join_spans(line, |_| true));
            prop_assert_eq!(sides.collect_vec(), [old.as_str(), new.as_str()]);
        }
    }
}
