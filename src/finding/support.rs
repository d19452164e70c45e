//! The location of a finding's support sources: the C files that implement the CPU device.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Finding;
use crate::util::hash::compute_digest;

/// The subdirectory of an exported finding that holds its support sources.
pub(super) const LOCAL_DIRECTORY: &str = "support";

/// Where a finding's support sources are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SupportLocation {
    /// In `.support/<digest>` beside its directory, with all findings that have the same sources.
    Shared,
    /// In its own [`LOCAL_DIRECTORY`].
    Local,
    /// In its own archive, as mapsmith 0.1.0 wrote it.
    Archive,
}

/// The entry of `finding.json` that names a set of support sources.
#[derive(Serialize, Deserialize)]
pub(super) struct SupportReference {
    /// The hash of the files' names and contents.
    digest: String,
    pub files: Vec<String>,
}

impl SupportReference {
    /// Returns `None` if `files`, the name and text of each source, is empty.
    pub fn from_files(files: &[(String, String)]) -> Option<SupportReference> {
        let contents = files.iter().sorted().flat_map(|(name, text)| [name, text]).join("\0");
        (!files.is_empty()).then(|| SupportReference {
            digest: compute_digest(contents),
            files: files.iter().map(|(name, _)| name.clone()).collect(),
        })
    }

    /// Fails unless the digest and each file name is one plain path component.
    pub fn check_names(&self) -> Result<()> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        for name in self.files.iter().chain([&self.digest]) {
            let is_valid = !name.is_empty() && !name.starts_with('.') && name.bytes().all(is_plain);
            ensure!(is_valid, "{name:?} is not a valid name for a support file");
        }
        Ok(())
    }

    /// Returns the shared directory, relative to the finding's directory.
    pub fn format_shared_directory(&self) -> String {
        format!("../.support/{}", self.digest)
    }

    /// Returns the path of the source `name` at `location`, relative to the finding's directory.
    pub fn format_path(&self, location: SupportLocation, name: &str) -> String {
        match location {
            SupportLocation::Shared => format!("{}/{name}", self.format_shared_directory()),
            SupportLocation::Local => format!("{LOCAL_DIRECTORY}/{name}"),
            SupportLocation::Archive => name.to_owned(),
        }
    }
}

impl Finding {
    /// Lists the relative path at `location` and the text of each support source.
    pub(super) fn list_support_files(&self, location: SupportLocation) -> Vec<(String, String)> {
        let Some(reference) = SupportReference::from_files(&self.recipe.files) else {
            return Vec::new();
        };
        let files = self.recipe.files.iter();
        files.map(|(name, text)| (reference.format_path(location, name), text.clone())).collect()
    }
}
