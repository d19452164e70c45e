//! The archive in which each finding of mapsmith 0.1.0 has its support sources.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::store::MAX_TEXT_FILE_BYTES;

pub(super) const ARCHIVE_FILE: &str = "support.tar.gz";

/// Returns the bytes that mapsmith 0.1.0 wrote for `files`. Any other archive of them is a user's.
pub(super) fn pack_archive(files: &[(String, String)]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (name, text) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, text.as_bytes())?;
    }
    archive.into_inner()?.finish()
}

/// Returns the name and text of each regular file in `archive`.
pub(super) fn unpack_archive(archive: &[u8]) -> io::Result<Vec<(String, String)>> {
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(MAX_TEXT_FILE_BYTES));
    let mut files = Vec::new();
    for entry in archive.entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() {
            let name = entry.path()?.to_string_lossy().trim_start_matches("./").to_owned();
            files.push((name, io::read_to_string(entry)?));
        }
    }
    Ok(files)
}
