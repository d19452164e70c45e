//! The user's cache of probe results and support objects. It only saves time, so a cache that
//! cannot be read or written counts as empty.

use std::env::var_os;
use std::path::PathBuf;

use crate::store;

/// Returns the cache key of an entry that depends on `parts` and on mapsmith's version.
pub fn compute_key(parts: &[&str]) -> String {
    let text = [env!("CARGO_PKG_VERSION")].iter().chain(parts).map(|part| format!("{part}\0"));
    crate::util::hash::compute_digest(text.collect::<String>())
}

/// Returns the path of the entry `name`, or `None` if neither `XDG_CACHE_HOME` nor `HOME` is set.
pub fn get_entry_path(name: &str) -> Option<PathBuf> {
    let get_variable =
        |variable| var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache_directory =
        get_variable("XDG_CACHE_HOME").or_else(|| Some(get_variable("HOME")?.join(".cache")))?;
    Some(cache_directory.join("mapsmith").join(name))
}

/// Reads the entry `name` from the user's cache directory. Returns `None` on any error.
pub fn read_entry(name: &str) -> Option<Vec<u8>> {
    std::fs::read(get_entry_path(name)?).ok()
}

/// Writes the entry `name` to the user's cache directory, if there is one. Ignores errors.
pub fn write_entry(name: &str, content: &[u8]) {
    if let Some(path) = get_entry_path(name) {
        let _ = store::write_file(&path, content);
    }
}
