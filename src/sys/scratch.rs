//! The scratch directory, and the cleanup process that removes it and kills all children on exit.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{StatVfs, StatVfsMountFlags, statvfs};
use tempfile::{TempDir, TempPath};

use crate::sys::error::{Error, Result};

/// Every child carries this variable, with the scratch directory as its value.
pub const OWNER_VARIABLE: &str = "MAPSMITH_SCRATCH";

/// With less free space or fewer free inodes, a build may fail although the canary's succeeds.
const MIN_FREE_MIB: u64 = 32;
const MIN_FREE_INODES: u64 = 64;

/// Waits until its standard input closes, which also happens if mapsmith gets SIGKILL. It finds
/// children by [`OWNER_VARIABLE`], which includes those that have left their process group.
const CLEANUP_SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
for round in 1 2 3 4 5; do
  found=$(grep -lsxzF -e "$1=$2" /proc/[0-9]*/environ)
  [ -n "$found" ] || break
  for file in $found; do file=${file#/proc/}; kill -9 "${file%/*}"; done
done
rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }
"#;

/// A private temporary directory that is removed on drop, or when this process is killed.
#[derive(Debug)]
pub struct Scratch {
    root: PathBuf,
    cleanup_process: Child,
}

impl Scratch {
    /// Creates a scratch directory in `parent`, or else in the system's temporary directory.
    pub fn create(parent: Option<&Path>) -> Result<Scratch> {
        let parent = parent.map_or_else(std::env::temp_dir, PathBuf::from);
        let create = || {
            let root = std::path::absolute(
                parent.join(format!("mapsmith-{:016x}", rand::random::<u64>())),
            )?;
            // The cleanup process starts first, so that a kill cannot leak the directory.
            let cleanup_process = Command::new("/bin/sh")
                .args(["-c", CLEANUP_SCRIPT, "mapsmith-janitor", OWNER_VARIABLE])
                .arg(&root)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            let scratch = Scratch { root, cleanup_process };
            DirBuilder::new().mode(0o700).create(&scratch.root).map(|()| scratch)
        };
        create().map_err(to_write_error(&parent))
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Creates a subdirectory that holds `files`, given as name and content.
    pub fn create_directory(&self, files: &[(&str, &str)]) -> Result<TempDir> {
        let create = || {
            let directory = tempfile::Builder::new().prefix("build-").tempdir_in(self.path())?;
            for (name, text) in files {
                std::fs::write(directory.path().join(name), text)?;
            }
            Ok(directory)
        };
        create().map_err(to_write_error(self.path()))
    }

    /// Writes `text` to a new file with mode 0600, which is removed on drop.
    pub fn write_private_file(&self, text: &str) -> Result<TempPath> {
        let create = || {
            let mut file = tempfile::Builder::new().prefix("private-").tempfile_in(self.path())?;
            // On a network file system, other hosts see the text only once the file is closed.
            file.write_all(text.as_bytes()).map(|()| file.into_temp_path())
        };
        create().map_err(to_write_error(self.path()))
    }

    /// Fails if the file system is mounted `noexec`.
    pub fn check_executable(&self) -> Result<()> {
        self.check_file_system("is mounted noexec, so programs cannot run there", |status| {
            status.f_flag.contains(StatVfsMountFlags::NOEXEC)
        })
    }

    /// Fails if the file system is nearly full. Some report no totals, and pass.
    pub fn check_free_space(&self) -> Result<()> {
        let problem = format!("has less than {MIN_FREE_MIB} MiB or {MIN_FREE_INODES} inodes free");
        self.check_file_system(&problem, |status| {
            let free_bytes = status.f_bavail.saturating_mul(status.f_frsize);
            status.f_blocks > 0 && free_bytes < MIN_FREE_MIB << 20
                || status.f_files > 0 && status.f_favail < MIN_FREE_INODES
        })
    }

    /// Fails with `problem` if `has_problem` holds for the file system. Passes if `statvfs` fails.
    fn check_file_system(&self, problem: &str, has_problem: fn(&StatVfs) -> bool) -> Result<()> {
        if !statvfs(self.path()).is_ok_and(|status| has_problem(&status)) {
            return Ok(());
        }
        let parent = self.root.parent().unwrap_or(&self.root).display();
        Err(Error::Environment(format!("the scratch directory {parent} {problem}")))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` first closes the standard input of the cleanup process.
        let _ = self.cleanup_process.wait();
    }
}

/// Returns a function that converts an I/O error in `directory` to [`Error::Environment`].
pub fn to_write_error(directory: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Environment(format!("cannot write in {}: {error}", directory.display()))
}
