//! Atomic writes, size-limited reads and versioned JSON files.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::find_conflict_marker;
use crate::sys::console;
use crate::sys::exit_status::EnvironmentError;

/// The version of the JSON files and logs that this build writes.
pub const FORMAT_VERSION: u32 = 1;

/// The size limit of a grammar, configuration file, program or source file.
pub const MAX_TEXT_FILE_BYTES: u64 = 1 << 20;

/// The size limit of a stored JSON file, far above the size of any that mapsmith writes.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// Builds the error context for a failed write to `path`.
pub(super) fn build_write_error(path: &Path) -> EnvironmentError {
    EnvironmentError(format!("cannot write {}", path.display()))
}

/// Creates `directory` and its missing parents.
pub fn create_directory(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory).with_context(|| build_write_error(directory))
}

/// Whether a write must survive a power failure.
#[derive(Clone, Copy, PartialEq)]
enum Durability {
    Buffered,
    Synced,
}

/// Returns the parent of `path`, or `.` if the parent is empty or absent.
fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Syncs the entries of `directory`. Succeeds without effect if the directory is unreadable or its
/// file system does not support this, as on some network file systems.
fn sync_directory(directory: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(directory).and_then(|directory| directory.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => {
            Ok(())
        }
        result => result,
    }
}

/// Writes `contents` to a hidden temporary file in the directory of `path`. The umask applies to `mode`.
fn write_temp_file(
    path: &Path,
    contents: &[u8],
    mode: u32,
    durability: Durability,
) -> io::Result<NamedTempFile> {
    let directory = get_parent_directory(path);
    let is_missing = |ancestor: &&Path| !ancestor.as_os_str().is_empty() && !ancestor.exists();
    let missing_directories: Vec<&Path> = directory.ancestors().take_while(is_missing).collect();
    fs::create_dir_all(directory)?;
    let permissions = Permissions::from_mode(mode);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
    file.as_file_mut().write_all(contents)?;
    if durability == Durability::Synced {
        file.as_file().sync_all()?;
        missing_directories
            .iter()
            .try_for_each(|created| sync_directory(get_parent_directory(created)))?;
    }
    Ok(file)
}

/// Atomically replaces `path` with a file that has `contents`.
fn replace_file(path: &Path, contents: &[u8], mode: u32, durability: Durability) -> Result<()> {
    let write = || -> io::Result<()> {
        write_temp_file(path, contents, mode, durability)?.persist(path)?;
        if durability == Durability::Synced {
            sync_directory(get_parent_directory(path))
        } else {
            Ok(())
        }
    };
    write().with_context(|| build_write_error(path))
}

/// Atomically creates `path` with `contents`. Returns false if it already exists.
fn create_if_absent(path: &Path, contents: &[u8], durability: Durability) -> Result<bool> {
    let write = || -> io::Result<bool> {
        match write_temp_file(path, contents, 0o666, durability)?.persist_noclobber(path) {
            Ok(_) if durability == Durability::Buffered => Ok(true),
            Ok(_) => sync_directory(get_parent_directory(path)).map(|()| true),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(failure) => Err(failure.error),
        }
    };
    write().with_context(|| build_write_error(path))
}

/// Replaces `path` by rename, creating its directory if necessary. It is not synced, so this is for
/// data that can be regenerated.
pub fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace_file(path, contents.as_ref(), 0o666, Durability::Buffered)
}

/// Like [`write_file`], for an executable file.
pub fn write_script(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace_file(path, contents.as_ref(), 0o777, Durability::Buffered)
}

/// Like [`write_file`], but keeps an existing file. Returns true if it created the file.
pub fn write_file_once(path: &Path, contents: impl AsRef<[u8]>) -> Result<bool> {
    create_if_absent(path, contents.as_ref(), Durability::Buffered)
}

/// Like [`write_file`], but syncs the file before the rename and its directory after it. The umask
/// applies to `mode`.
pub fn write_synced(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    replace_file(path, contents.as_ref(), mode, Durability::Synced)
}

/// Formats `content` as pretty-printed JSON with a `format` version key and a final newline.
fn format_versioned_json(content: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(&Versioned { format: FORMAT_VERSION, content })? + "\n")
}

/// Writes a struct as JSON, with a `format` key added, and syncs it.
pub fn write_json(path: &Path, content: &impl Serialize) -> Result<()> {
    write_synced(path, format_versioned_json(content)?, 0o666)
}

/// Like [`write_json`], but keeps an existing file. Returns true if it created the file.
pub fn write_json_once(path: &Path, content: &impl Serialize) -> Result<bool> {
    create_if_absent(path, format_versioned_json(content)?.as_bytes(), Durability::Synced)
}

/// Fails if `version` is newer than [`FORMAT_VERSION`].
pub fn check_format(version: u32) -> Result<()> {
    ensure!(
        version <= FORMAT_VERSION,
        "format {version} is newer than the supported format {FORMAT_VERSION}; upgrade mapsmith"
    );
    Ok(())
}

/// Whether `text` is a JSON file of a newer mapsmith, as opposed to a damaged one.
pub fn has_newer_format(text: &str) -> bool {
    serde_json::from_str(text).is_ok_and(|header: Header| header.format > FORMAT_VERSION)
}

/// Fails unless `json` is an object whose `format` this build supports.
pub(super) fn check_header(json: &str) -> Result<()> {
    let header: Header =
        serde_json::from_str(json).context("the file is truncated or not a mapsmith file")?;
    check_format(header.format)
}

/// Parses the text of a file that [`write_json`] wrote.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    let json = text.trim_start_matches('\u{feff}');
    if let Some(line_number) = find_conflict_marker(json) {
        bail!("line {line_number} is a merge-conflict marker");
    }
    check_header(json)?;
    Ok(serde_json::from_str(json)?)
}

/// Reads a file that [`write_json`] wrote. `T` must not deny unknown fields.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    read_stored_file(path, MAX_FILE_BYTES, |bytes| parse_json(&String::from_utf8(bytes)?))
}

/// Reads at most `max_bytes` from `path` and decodes them. A larger file is an error.
fn read_limited<T>(
    path: &Path,
    max_bytes: u64,
    decode: impl FnOnce(Vec<u8>) -> Result<T>,
) -> Result<T> {
    let read = || -> Result<T> {
        let mut bytes = Vec::new();
        File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= max_bytes,
            "the file exceeds the limit of {} MiB",
            max_bytes >> 20
        );
        decode(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Like [`read_limited`], for a file in a workspace. It must be a regular file, because opening a
/// FIFO would block.
pub fn read_stored_file<T>(
    path: &Path,
    max_bytes: u64,
    decode: impl FnOnce(Vec<u8>) -> Result<T>,
) -> Result<T> {
    ensure!(!path.exists() || path.is_file(), "cannot read {}: not a regular file", path.display());
    read_limited(path, max_bytes, decode)
}

/// Reads a UTF-8 file or pipe of at most [`MAX_TEXT_FILE_BYTES`], and removes a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_limited(path, MAX_TEXT_FILE_BYTES, |bytes| {
        Ok(String::from_utf8(bytes)?.trim_start_matches('\u{feff}').to_owned())
    })
}

/// Returns the value of `result`, or prints its error as a warning that the file was skipped.
pub fn ok_or_warn<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| console::print_warning(format_args!("{error:#}; skipped"))).ok()
}

/// Lists the sorted paths in `directory`, without hidden files. A missing directory is empty.
pub fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                paths.push(entry.path());
            }
        }
        paths.sort_by(|left, right| left.as_os_str().cmp(right.as_os_str()));
        Ok(paths)
    };
    match list() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result.with_context(|| format!("cannot list {}", directory.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        text: String,
    }

    fn create_note(text: &str) -> Note {
        Note { text: text.into() }
    }

    #[test]
    fn write_json_once_keeps_the_first_file_and_leaves_no_temp_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("note.json");
        assert!(write_json_once(&path, &create_note("first")).unwrap());
        assert!(!write_json_once(&path, &create_note("second")).unwrap());
        assert_eq!(read_json::<Note>(&path).unwrap(), create_note("first"));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn read_json_error_has_the_path_and_the_cause() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("note.json");
        for (text, cause) in [
            (r#"{"format": 1, "te"#, "truncated"),
            (r#"{"text": "x"}"#, "not a mapsmith file"),
            (r#"{"format": 9, "other": 1}"#, "upgrade mapsmith"),
        ] {
            fs::write(&path, text).unwrap();
            let message = format!("{:#}", read_json::<Note>(&path).unwrap_err());
            assert!(message.contains("note.json") && message.contains(cause), "{message}");
        }
    }
}
