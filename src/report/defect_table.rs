//! Markdown tables of findings, for a manual or a wiki.

use itertools::Itertools;

use crate::finding::{Finding, format_inline_markdown, is_http_url};
use crate::util::markdown::{escape_text, format_table};

/// Returns one table of defects per compiler, and one of the disputed findings. Titles link to the
/// reports in `base_directory`.
pub fn format_defect_tables(findings: &[Finding], base_directory: &str) -> String {
    let defects = findings.iter().filter(|finding| finding.is_defect());
    let groups = defects.into_group_map_by(|finding| finding.get_compiler_name());
    let disputed = findings.iter().filter(|finding| finding.is_disputed()).collect_vec();
    let sections = (groups.into_iter().sorted_by_key(|(compiler, _)| *compiler))
        .chain((!disputed.is_empty()).then_some(("Disputed, not counted as defects", disputed)));
    let format_section = |(heading, findings): (&str, Vec<&Finding>)| {
        let header = ["Finding", "Outcome", "Fails on", "Upstream"].map(String::from).to_vec();
        let heading = format!("## {} ({})", escape_text(heading), findings.len());
        let findings = findings.into_iter().sorted_by_key(|finding| finding.origin.outcome);
        let rows = findings.map(|finding| format_row(finding, base_directory));
        format!("{heading}\n\n{}\n", format_table(header, rows))
    };
    sections.map(format_section).join("\n")
}

/// Returns the Markdown cells for `finding`: its title linked to its report under `base_directory`,
/// its outcome, the failing compilers and the upstream report's URL.
fn format_row(finding: &Finding, base_directory: &str) -> Vec<String> {
    // `escape_text` has already escaped each `]` that precedes a parenthesis.
    let escape_link_text = |text: &str| {
        escape_text(text).replace("\\](", "](").replace('[', "\\[").replace(']', "\\]")
    };
    let title = format_inline_markdown(&finding.title, escape_link_text);
    let url = finding.annotations.reported.as_deref().filter(|url| is_http_url(url));
    vec![
        format!("[{title}]({}/{}/report.md)", base_directory.trim_end_matches('/'), finding.id),
        finding.origin.outcome.to_string(),
        escape_text(&finding.list_failing_compilers().join(", ")),
        url.map_or("no report known".into(), |url| format!("<{url}>")),
    ]
}
