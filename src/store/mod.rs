//! The workspace on disk. Files are immutable or replaced by rename, each process appends to a
//! log of its own, and readers merge the logs. File locks are unreliable on cluster file systems,
//! so none is used.

mod conflict;
mod file;
mod log;
mod ownership;
mod workspace;

pub use conflict::{find_conflict_marker, split_conflict};
pub use file::{
    FORMAT_VERSION, MAX_TEXT_FILE_BYTES, check_format, create_directory, has_newer_format,
    list_directory, ok_or_warn, parse_json, read_json, read_stored_file, read_text, write_file,
    write_file_once, write_json, write_json_once, write_script, write_synced,
};
pub use log::{Log, is_log_file, read_logs, search_logs};
pub use ownership::{
    append_checksum, check_replaceable, check_replaceable_json, decode_text, is_replaceable,
    move_to_backup, parse_checksum, verify_checksum,
};
pub use workspace::{Workspace, find_unique_id, matches_id_prefix, parse_file_id};
