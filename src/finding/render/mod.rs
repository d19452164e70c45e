//! The text that is generated from a finding: its report and its script.

mod format1;
mod inline_code;
mod markdown;
mod script;
mod summary;

pub(super) use format1::render_format1_report;
pub use inline_code::{format_inline_markdown, split_code_spans};
pub(super) use markdown::render_report;
pub(super) use script::{render_format1_script, render_script};
pub use summary::{ControlSummary, Summary};
