//! Append-only logs of JSON lines. Each process writes its own, so none needs a lock.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::file::{build_write_error, check_header, list_directory, ok_or_warn, write_file};

const MAX_LINE_BYTES: u64 = 16 << 20;

/// A log that only this process appends to.
#[derive(Debug)]
pub struct Log {
    path: PathBuf,
    file: File,
}

impl Log {
    /// Creates a log in `directory`, with a unique name that starts with the current time.
    pub fn create(directory: &Path) -> Result<Log> {
        let start_millis = jiff::Timestamp::now().as_millisecond();
        let path = directory.join(format!("{start_millis}-{:016x}.jsonl", rand::random::<u64>()));
        write_file(&path, format!("{{\"format\":{}}}\n", super::FORMAT_VERSION))?;
        let file = OpenOptions::new().append(true).open(&path);
        Ok(Log { file: file.with_context(|| build_write_error(&path))?, path })
    }

    /// Appends one record. Once this returns, the record persists even if the process is killed.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.file.write_all(&line).with_context(|| build_write_error(&self.path))
    }
}

/// Whether `path` has the name of a file that [`Log::create`] creates.
pub fn is_log_file(path: &Path) -> bool {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\d+-[0-9a-f]{16}\.jsonl$").expect("the pattern is valid"));
    path.file_name().is_some_and(|name| NAME.is_match(name.as_encoded_bytes()))
}

/// Calls `visit` on each record of each log in `directory`, oldest log first. A corrupt log or line
/// is skipped with a warning.
pub fn read_logs<T: DeserializeOwned>(directory: &Path, visit: impl FnMut(T)) -> Result<()> {
    search_logs(directory, "", visit)
}

/// Like [`read_logs`], but parses only the lines that contain `text`.
pub fn search_logs<T: DeserializeOwned>(
    directory: &Path,
    text: &str,
    mut visit: impl FnMut(T),
) -> Result<()> {
    let line_filter = Regex::new(&regex::escape(text))?;
    for path in list_directory(directory)? {
        let result = read_log(&path, &line_filter, &mut visit);
        ok_or_warn(result.with_context(|| format!("cannot read {}", path.display())));
    }
    Ok(())
}

/// Calls `visit` on each record in the log `path` whose line matches `line_filter`. Skips a corrupt
/// record with a warning, and an unterminated last line silently.
fn read_log<T: DeserializeOwned>(
    path: &Path,
    line_filter: &Regex,
    visit: &mut impl FnMut(T),
) -> Result<()> {
    ensure!(path.is_file(), "not a regular file");
    let mut reader = BufReader::new(File::open(path)?);
    let mut line = Vec::new();
    for line_number in 1.. {
        line.clear();
        let length = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        ensure!((length as u64) < MAX_LINE_BYTES, "line {line_number} is too long");
        if line_number == 1 {
            check_header(&String::from_utf8_lossy(&line))?;
        } else if !line.ends_with(b"\n") {
            // The writer is still appending this line, or was killed before it reported the record.
            break;
        } else if line_filter.is_match(&line) {
            let record = serde_json::from_slice(&line)
                .with_context(|| format!("{}:{line_number} is corrupt", path.display()));
            ok_or_warn(record).map(&mut *visit);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 64,
            ..Default::default()
        })]

        #[test]
        fn corrupt_log_line_preserves_adjacent_records(random_bytes: Vec<u8>) {
            let directory = tempfile::tempdir().unwrap();
            let mut log = Log::create(directory.path()).unwrap();
            log.append(&[1]).unwrap();
            log.file.write_all(&[&random_bytes[..], b"\n"].concat()).unwrap();
            log.append(&[2]).unwrap();
            let mut records = Vec::new();
            read_logs(directory.path(), |record: [u32; 1]| records.extend(record)).unwrap();
            assert_eq!((records.first(), records.last()), (Some(&1), Some(&2)));
        }
    }

    #[test]
    fn corrupt_lines_partial_lines_and_newer_logs_are_skipped() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log::create(directory.path()).unwrap();
        log.append(&1).unwrap();
        log.file.write_all(b"\xff\xfe\n").unwrap();
        log.append(&2).unwrap();
        log.file.write_all(b"3").unwrap();
        std::fs::write(directory.path().join("newer.jsonl"), "{\"format\":2}\n4\n").unwrap();
        let mut records = Vec::new();
        read_logs(directory.path(), |record: u32| records.push(record)).unwrap();
        assert_eq!(records, [1, 2]);
    }
}
