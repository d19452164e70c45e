//! Markdown escaping, code fences and tables.

use comfy_table::Table;
use itertools::Itertools;

use super::text::to_single_line;

/// Returns `text` on one line, with a backslash before each character that Markdown could read as
/// syntax in its position.
pub fn escape_text(text: &str) -> String {
    let characters = to_single_line(text).chars().collect_vec();
    let is_word = |index: Option<usize>| {
        index
            .and_then(|index| characters.get(index))
            .is_some_and(|character| character.is_alphanumeric())
    };
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let is_markup = match character {
            '\\' | '`' | '<' | '|' | '&' | '#' | '@' => true,
            '*' | '~' | '$' => index == 0 || text.matches(character).count() > 1,
            '_' => !(is_word(index.checked_sub(1)) && is_word(Some(index + 1))),
            // Brackets make a link only before a parenthesis, and `a[0:8]` should stay readable.
            ']' => characters.get(index + 1) == Some(&'('),
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(character);
    }
    escaped
}

/// Returns `code` in a fence that is longer than any run of backticks in it.
pub fn format_code_block(language: &str, code: &str) -> String {
    let longest_run =
        code.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", code.trim_end_matches('\n'))
}

/// Returns a table with aligned columns. The cells must be escaped already.
pub fn format_table(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.to_string()
}
