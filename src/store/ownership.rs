//! Distinguishes the files that mapsmith wrote from those that a user wrote or edited.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use super::file::{MAX_FILE_BYTES, build_write_error};
use super::parse_json;

const CHECKSUM_LABEL: &str = "mapsmith checksum ";

/// Decodes a text file, without the BOM and CRLFs that a checkout or an editor may add.
pub fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Appends a line with the checksum of `text`, which `format_comment` turns into a comment.
pub fn append_checksum(text: &str, format_comment: impl Fn(String) -> String) -> String {
    let text = format!("{}\n", decode_text(text.as_bytes()).trim_end());
    let comment =
        format_comment(format!("{CHECKSUM_LABEL}{}", crate::util::hash::compute_digest(&text)));
    format!("{text}{comment}\n")
}

/// Returns the checksum in `line`, if it is a line that [`append_checksum`] wrote.
pub fn parse_checksum(line: &str) -> Option<&str> {
    let checksum = line
        .trim_matches(|character: char| "<!->/* ".contains(character))
        .strip_prefix(CHECKSUM_LABEL)?;
    checksum.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(checksum)
}

/// Whether `text` is unchanged since [`append_checksum`]. `None` if it has no checksum.
pub fn verify_checksum(text: &str) -> Option<bool> {
    let checksum = text.lines().rev().find_map(parse_checksum)?;
    let last_line_start = text.trim_end().rfind('\n').map_or(0, |index| index + 1);
    Some(crate::util::hash::compute_digest(&text[..last_line_start]) == checksum)
}

/// Whether `path` is absent, empty, or a regular file whose text `is_generated` accepts.
pub fn is_replaceable(path: &Path, is_generated: impl FnOnce(&str) -> bool) -> bool {
    match fs::symlink_metadata(path) {
        Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        Ok(metadata) if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES => false,
        Ok(_) => {
            fs::read(path).is_ok_and(|bytes| bytes.is_empty() || is_generated(&decode_text(&bytes)))
        }
    }
}

/// Like [`is_replaceable`], with an error that names `path`.
pub fn check_replaceable(path: &Path, is_generated: impl FnOnce(&str) -> bool) -> Result<()> {
    ensure!(
        is_replaceable(path, is_generated),
        "cannot replace {}: mapsmith did not write it, or it was edited; move it or choose another \
         output path",
        path.display()
    );
    Ok(())
}

/// Like [`check_replaceable`], for a JSON file that contains a `T`.
pub fn check_replaceable_json<T: DeserializeOwned>(path: &Path) -> Result<()> {
    check_replaceable(path, |text| parse_json::<T>(text).is_ok())
}

/// Renames `path` to the first unused of `PATH.orig`, `PATH.orig.1`, ... and returns that path.
pub fn move_to_backup(path: &Path) -> Result<PathBuf> {
    let build_backup_path = |index: u32| {
        let mut name = path.as_os_str().to_owned();
        name.push(if index == 0 { ".orig".into() } else { format!(".orig.{index}") });
        PathBuf::from(name)
    };
    let backup = (0..).map(build_backup_path).find(|backup| backup.symlink_metadata().is_err());
    let backup = backup.with_context(|| build_write_error(path))?;
    fs::rename(path, &backup).with_context(|| build_write_error(&backup))?;
    Ok(backup)
}
