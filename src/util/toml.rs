//! TOML parsing with line numbers in errors.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::suggest::format_suggestion;

/// Parses `text`. An error gives `file_name`, the line number and, for an unknown key or value,
/// the nearest valid one.
pub fn parse_toml<T: DeserializeOwned>(file_name: &str, text: &str) -> Result<T> {
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("`([^`]*)`").expect("valid regex"));
    toml::from_str(text).map_err(|error| {
        let line = get_line_number(text, error.span().map_or(0, |span| span.start));
        let message = error.message().trim_end();
        let mut names = QUOTED.captures_iter(message).map(|captures| captures.extract::<1>().1[0]);
        let unknown = names.next().filter(|_| message.starts_with("unknown"));
        let suggestion = unknown.map(|name| format_suggestion(name, names)).unwrap_or_default();
        anyhow!("{file_name}:{line}: {message}{suggestion}")
    })
}

/// Returns the one-based number of the line of `text` that contains the byte at `offset`.
pub fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
