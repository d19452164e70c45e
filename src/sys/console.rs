//! Messages and progress on standard error, and the table style.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use comfy_table::{ContentArrangement, Table};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints `message` and a newline on standard error, above any progress bar.
pub fn print_info(message: impl Display) {
    // Unlike `eprintln!`, this does not panic when standard error is a closed pipe.
    let _ = PROGRESS_BARS.suspend(|| writeln!(io::stderr(), "{message}"));
}

/// Prints `message` on standard error, with the prefix `warning:`.
pub fn print_warning(message: impl Display) {
    print_info(format_args!("warning: {message}"));
}

/// Creates a progress bar of `step_count` steps. It is hidden unless standard error is a terminal.
pub fn create_progress_bar(step_count: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{elapsed_precise} [{bar:24}] {wide_msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = PROGRESS_BARS.add(ProgressBar::new(step_count).with_style(style));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

/// Creates a table without borders or colour. On a terminal, its cells wrap to the terminal width.
pub fn create_table<const COLUMNS: usize>(header: [&str; COLUMNS]) -> Table {
    let mut table = Table::new();
    table
        .load_style(comfy_table::presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_header(header);
    table
}
