//! A text buffer with indentation and line wrapping.

/// The column at which long lines are wrapped. A line can exceed it by its prefix and continuation
/// marker, and still stay within Fortran's limit of 132.
const WRAP_COLUMN: usize = 100;

const INDENT: &str = "  ";

/// The text around the parts of a wrapped line.
pub struct WrapStyle {
    pub first_line_prefix: &'static str,
    /// Ends every line but the last.
    pub continuation_marker: &'static str,
    /// Starts every line but the first.
    pub continuation_prefix: &'static str,
}

#[derive(Default)]
pub struct SourceWriter {
    text: String,
    indent_level: usize,
}

impl SourceWriter {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn into_string(self) -> String {
        self.text
    }

    /// Appends each line of `lines` at the current indentation; nothing if `lines` is empty.
    pub fn write_lines(&mut self, lines: &str) {
        for line in lines.lines() {
            self.text.extend(std::iter::repeat_n(INDENT, self.indent_level));
            self.text += line;
            self.text.push('\n');
        }
    }

    /// Appends a blank line, unless the text is empty or already ends with one.
    pub fn write_blank_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn increase_indent(&mut self) {
        self.indent_level += 1;
    }

    /// Appends `header`, which may be empty, and increases the indentation.
    pub fn open_block(&mut self, header: &str) {
        self.write_lines(header);
        self.increase_indent();
    }

    /// Decreases the indentation and appends `footer`, which may be empty.
    pub fn close_block(&mut self, footer: &str) {
        self.indent_level -= 1;
        self.write_lines(footer);
    }

    /// Appends `tokens` separated by spaces, and wraps between tokens at [`WRAP_COLUMN`]. A token
    /// is split at its own spaces only if it is longer than a whole line.
    pub fn write_wrapped<'a>(&mut self, tokens: impl Iterator<Item = &'a str>, style: &WrapStyle) {
        let max_width = WRAP_COLUMN.saturating_sub(INDENT.len() * self.indent_level);
        let mut line = style.first_line_prefix.to_owned();
        let tokens = tokens.flat_map(|token| {
            token.splitn(if token.len() > max_width { usize::MAX } else { 1 }, ' ')
        });
        for (index, token) in tokens.enumerate() {
            if index > 0 && line.len() + token.len() > max_width {
                self.write_lines(&(line + style.continuation_marker));
                line = style.continuation_prefix.to_owned();
            } else if index > 0 {
                line.push(' ');
            }
            line += token;
        }
        self.write_lines(&line);
    }
}
