//! Conversions that make arbitrary text safe in file names and comments.

use itertools::Itertools;

/// Returns the alphanumeric words of `text` in lower case, joined by dashes.
pub fn to_slug(text: &str) -> String {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).join("-").to_lowercase()
}

/// Replaces each run of white space and control characters with one space, and trims both ends.
pub fn to_single_line(text: &str) -> String {
    let is_separator = |character: char| character.is_control() || character.is_whitespace();
    text.split(is_separator).filter(|word| !word.is_empty()).join(" ")
}

/// Quotes and joins `words` so that a shell splits the result into the same words. Returns an empty
/// string if a word contains NUL.
pub fn join_shell_words(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
