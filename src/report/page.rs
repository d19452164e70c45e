//! Writes HTML pages without replacing a user's files.

use std::path::Path;

use anyhow::Result;

use crate::store;

/// Whether `html` is an unedited generated page. Those of mapsmith 0.1.0 have no checksum.
pub(super) fn is_generated_page(html: &str) -> bool {
    store::verify_checksum(html).unwrap_or_else(|| {
        html.contains("<footer>Written by mapsmith 0.1.0. Times are UTC.</footer>")
            && html.trim_end().ends_with("</html>")
    })
}

/// Writes `html` and its checksum to `path`. Fails if a user's file is there.
pub(super) fn write_page(path: &Path, html: &str) -> Result<()> {
    store::check_replaceable(path, is_generated_page)?;
    store::write_file(path, store::append_checksum(html, |text| format!("<!-- {text} -->")))
}
