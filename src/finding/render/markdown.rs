//! `report.md`. It is also readable as plain text, because Bugzilla renders no Markdown.

use askama::Template;

use super::inline_code::format_inline_markdown;
use super::summary::Summary;
use crate::finding::Finding;
use crate::util::markdown::{escape_text, format_code_block};

#[derive(Template)]
#[template(path = "report.md", escape = "none")]
struct Report<'a> {
    finding: &'a Finding,
    summary: Summary<'a>,
}

/// Returns the text of `report.md`, without its checksum.
pub fn render_report(finding: &Finding) -> askama::Result<String> {
    Ok(Report { finding, summary: Summary::new(finding) }.render()? + "\n")
}

/// Returns `text` as one line of Markdown, escaped except for its code spans.
fn format_inline(text: &str) -> String {
    format_inline_markdown(text, escape_text)
}
