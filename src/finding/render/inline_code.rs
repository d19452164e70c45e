//! Code spans in titles and descriptions, which quote source text in backticks.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::util::text::to_single_line;

/// A span has no `|`, because that ends a Markdown table cell even inside backticks.
static CODE_SPAN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"`[^`|]+`").expect("the pattern is valid"));

/// Splits `text` into pairs of plain text and the code that follows it, without backticks. The code
/// of the last pair is empty.
pub fn split_code_spans(text: &str) -> Vec<(&str, &str)> {
    let spans = CODE_SPAN.find_iter(text).map(|span| span.as_str().trim_matches('`'));
    CODE_SPAN.split(text).zip(spans.chain([""])).collect()
}

/// Returns `text` as one line of Markdown that keeps its code spans, with `escape` applied to the
/// rest.
pub fn format_inline_markdown(text: &str, escape: impl Fn(&str) -> String) -> String {
    const PLACEHOLDER: &str = "\u{fffc}";
    let text = to_single_line(&text.replace(PLACEHOLDER, ""));
    // Emphasis can enclose a span, so the plain parts are escaped as one text.
    let escaped = escape(&CODE_SPAN.replace_all(&text, PLACEHOLDER));
    let spans = CODE_SPAN.find_iter(&text).map(|span| span.as_str());
    escaped.split(PLACEHOLDER).interleave(spans).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::markdown::escape_text;

    #[test]
    fn only_paired_backticks_become_code() {
        let text = "x* `a<b>[0](c)`\ny* <i> `";
        assert_eq!(format_inline_markdown(text, escape_text), r"x\* `a<b>[0](c)` y\* \<i> \`");
        assert_eq!(split_code_spans(text), [("x* ", "a<b>[0](c)"), ("\ny* <i> `", "")]);
    }
}
