//! Writing a finding's files, without overwriting a user's edits or a damaged file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::archive::{ARCHIVE_FILE, pack_archive};
use super::render::{render_format1_report, render_format1_script, render_report, render_script};
use super::storage::{
    DATA_FILE, DataFile, MARKS_FILE, PROGRAM_FILE, StoredFinding, read_if_present, warn_once,
};
use super::support::{SupportLocation, SupportReference};
use super::{Annotations, Finding, check_readable, edits};
use crate::store::{self, Workspace};
use crate::sys::console;
use crate::util::hash::compute_digest;
use crate::util::text::to_slug;

const REPORT_FILE: &str = "report.md";
const SCRIPT_FILE: &str = "reproduce.sh";

/// Keeps a report well within what a bug tracker takes in one comment.
const MAX_TRACE_LINES: usize = 60;

impl Finding {
    /// Writes or updates its directory, and returns that. Marks already there are kept.
    pub fn save(&self, workspace: &Workspace) -> Result<PathBuf> {
        let directory = self.get_directory(workspace);
        let stored = load_if_present(&directory)?;
        if stored.is_none() {
            let family = to_slug(&self.origin.family);
            check_readable(workspace, &format!("{family}-")).with_context(|| {
                format!("cannot tell whether {} duplicates an unreadable finding", self.id)
            })?;
        }
        self.write_directory(&directory, stored.as_ref(), SupportLocation::Shared)?;
        Ok(directory)
    }

    /// Like [`Finding::save`], but writes a self-contained directory in `parent`.
    pub fn export_to(&self, parent: &Path) -> Result<PathBuf> {
        let directory = parent.join(&self.id);
        let stored = load_if_present(&directory)?;
        ensure!(
            stored.is_some() || store::list_directory(&directory)?.is_empty(),
            "cannot export to {}: it has files, and is not a finding; choose another --out",
            directory.display()
        );
        self.write_directory(&directory, stored.as_ref(), SupportLocation::Local)?;
        Ok(directory)
    }

    /// Fails if its `marks.json` is damaged, since new marks would overwrite what that holds.
    pub fn check_annotations_readable(&self, workspace: &Workspace) -> Result<()> {
        read_marks(&self.get_directory(workspace)).map(drop)
    }

    /// Replaces its annotations in `workspace`, and updates its report.
    pub fn save_annotations(&mut self, workspace: &Workspace, marks: Annotations) -> Result<()> {
        self.check_annotations_readable(workspace)?;
        let directory = self.get_directory(workspace);
        // The stored report was generated with the earlier marks.
        let stored = load_if_present(&directory)?;
        store::write_json(&directory.join(MARKS_FILE), &marks)?;
        self.annotations = marks;
        self.write_directory(&directory, stored.as_ref(), SupportLocation::Shared)
    }

    /// Returns the contents of each file in its directory, by relative path, except the report,
    /// the data and the marks.
    fn render_files(&self, script: String, location: SupportLocation) -> BTreeMap<String, String> {
        let control_sources = self.controls.iter().map(|control| control.source.clone());
        let mut files: BTreeMap<_, _> =
            self.list_control_files().into_iter().zip(control_sources).collect();
        files.extend([
            (PROGRAM_FILE.to_owned(), self.program.to_toml()),
            (Finding::format_source_name(&self.program), self.source.clone()),
            (SCRIPT_FILE.to_owned(), script),
        ]);
        if location == SupportLocation::Local {
            files.extend(self.list_support_files(location));
        }
        files
    }

    /// Updates `directory`, whose previous contents are `stored`. The support sources go to
    /// `location`, unless the directory is self-contained already.
    fn write_directory(
        &self,
        directory: &Path,
        stored: Option<&StoredFinding>,
        location: SupportLocation,
    ) -> Result<()> {
        let mut damage = stored.iter().flat_map(|stored| &stored.damage);
        if let Some((_, cause)) = damage.find(|(name, _)| *name != MARKS_FILE) {
            warn_once(format!("{cause}; {} is not updated until that is repaired", self.id));
            return Ok(());
        }
        let mut finding = self.clone();
        finding.redact_private_values();
        finding.trace = finding.trace.as_deref().map(truncate_trace);
        let stored_marks = read_marks(directory);
        match &stored_marks {
            Ok(Some(marks)) => finding.annotations = marks.clone(),
            Ok(None) if finding.annotations != Annotations::default() => {
                store::write_json(&directory.join(MARKS_FILE), &finding.annotations)?;
            }
            _ => {}
        }
        let support = SupportReference::from_files(&finding.recipe.files);
        support.iter().try_for_each(SupportReference::check_names)?;
        let is_local =
            stored.is_some_and(|stored| stored.support_location == SupportLocation::Local);
        let location = if is_local { SupportLocation::Local } else { location };
        if location == SupportLocation::Shared {
            write_shared_support(directory, &finding)?;
        }
        let files = finding.render_files(render_script(&finding)?, location);
        let checksums = update_files(directory, &files, stored)?;
        // Beside a damaged `marks.json`, the report may hold the only copy of the marks.
        if stored_marks.is_ok() || stored.is_none() {
            let path = directory.join(REPORT_FILE);
            let existing = read_if_present(&path)?.as_deref().map(store::decode_text);
            let previous = stored.map_or(&finding, |stored| &stored.finding);
            let report = edits::merge_report(
                &render_report(previous)?,
                &render_format1_report(previous)?,
                existing.as_deref(),
                &render_report(&finding)?,
            );
            if existing.as_ref() != Some(&report) {
                store::write_synced(&path, report, 0o666)?;
            }
        }
        finding.recipe.files.clear();
        // The data file comes last: a directory without it is not a finding yet.
        store::write_json(&directory.join(DATA_FILE), &DataFile { finding, support, checksums })?;
        stored.map_or(Ok(()), |stored| remove_migrated_archive(directory, stored))
    }
}

/// Creates the missing files of the shared support directory of `finding`, which is in `directory`.
fn write_shared_support(directory: &Path, finding: &Finding) -> Result<()> {
    for (relative_path, text) in finding.list_support_files(SupportLocation::Shared) {
        // `..` resolves only if `directory` exists.
        store::create_directory(directory)?;
        let path = directory.join(relative_path);
        if read_if_present(&path)?.is_none_or(|contents| contents.is_empty()) {
            store::write_synced(&path, text, 0o666)?;
        }
    }
    Ok(())
}

/// Removes the support archive of `stored`, unless a user edited it or the backup of a user's
/// script needs it.
fn remove_migrated_archive(directory: &Path, stored: &StoredFinding) -> Result<()> {
    let path = directory.join(ARCHIVE_FILE);
    let is_obsolete = stored.support_location == SupportLocation::Archive
        && !directory.join(format!("{SCRIPT_FILE}.orig")).exists()
        && read_if_present(&path)? == Some(pack_archive(&stored.finding.recipe.files)?);
    if is_obsolete { remove_file(&path) } else { Ok(()) }
}

fn remove_file(path: &Path) -> Result<()> {
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}

/// Returns the files that mapsmith generated when it wrote `stored`.
fn render_stored_files(stored: &StoredFinding) -> Result<BTreeMap<String, String>> {
    let StoredFinding { finding, support_location, checksums, .. } = stored;
    let is_format1 = checksums.is_empty() || *support_location == SupportLocation::Archive;
    let script = if is_format1 { render_format1_script(finding) } else { render_script(finding) };
    Ok(finding.render_files(script?, *support_location))
}

/// Loads the finding stored in `directory`, or returns `None` if it has no `finding.json`.
fn load_if_present(directory: &Path) -> Result<Option<StoredFinding>> {
    directory.join(DATA_FILE).exists().then(|| StoredFinding::load_directory(directory)).transpose()
}

/// Reads the annotations in the `marks.json` of `directory`, or `None` if that file is absent.
fn read_marks(directory: &Path) -> Result<Option<Annotations>> {
    let path = directory.join(MARKS_FILE);
    path.exists().then(|| store::read_json(&path)).transpose()
}

/// Returns a checksum that a change of line endings does not affect.
fn compute_checksum(contents: &[u8]) -> String {
    compute_digest(store::decode_text(contents))
}

/// Updates `directory` from the files of `stored` to `files`, and returns their checksums. An edited
/// file stays while its generated contents are unchanged, and is otherwise renamed to a backup.
fn update_files(
    directory: &Path,
    files: &BTreeMap<String, String>,
    stored: Option<&StoredFinding>,
) -> Result<BTreeMap<String, String>> {
    let base_files = stored.map(render_stored_files).transpose()?.unwrap_or_default();
    let mut checksums = BTreeMap::new();
    for name in files.keys().chain(base_files.keys()).unique() {
        let path = directory.join(name);
        let existing = read_if_present(&path)?.filter(|contents| !contents.is_empty());
        let existing = existing.as_deref().map(compute_checksum);
        let [base, new] = [&base_files, files]
            .map(|texts| texts.get(name).map(|text| compute_checksum(text.as_bytes())));
        // mapsmith 0.1.0 recorded no checksums.
        let recorded =
            stored.and_then(|stored| stored.checksums.get(name)).or(base.as_ref()).cloned();
        let is_edited = existing.is_some() && existing != recorded;
        if is_edited && base == new {
            checksums.extend(recorded.map(|checksum| (name.clone(), checksum)));
            continue;
        }
        checksums.extend(new.clone().map(|checksum| (name.clone(), checksum)));
        if existing == new {
            continue;
        }
        if is_edited {
            let backup = store::move_to_backup(&path)?;
            let (path, backup) = (path.display(), backup.display());
            console::print_warning(format_args!(
                "{path} is out of date; your version is now {backup}"
            ));
        }
        match files.get(name) {
            Some(contents) => {
                store::write_synced(
                    &path,
                    contents,
                    if name == SCRIPT_FILE { 0o777 } else { 0o666 },
                )?;
            }
            None if is_edited => {}
            None => remove_file(&path)?,
        }
    }
    Ok(checksums)
}

/// Keeps the first `MAX_TRACE_LINES` lines of `trace`, and adds a notice if there were more.
fn truncate_trace(trace: &str) -> String {
    let mut lines = trace.lines().take(MAX_TRACE_LINES + 1).collect_vec();
    if let Some(last) = lines.get_mut(MAX_TRACE_LINES) {
        *last = "[the rest is left out]";
    }
    lines.join("\n")
}
