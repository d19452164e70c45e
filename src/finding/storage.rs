//! The names of a finding's files, and the code that loads them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::archive::{ARCHIVE_FILE, unpack_archive};
use super::support::{SupportLocation, SupportReference};
use super::{Annotations, Control, Finding};
use crate::ir::{Lang, Program};
use crate::store::{self, MAX_TEXT_FILE_BYTES, Workspace};
use crate::sys::console;
use crate::util::text::to_slug;

pub(super) const DATA_FILE: &str = "finding.json";
pub(super) const MARKS_FILE: &str = "marks.json";
pub(super) const PROGRAM_FILE: &str = "program.toml";
const CONTROL_DIRECTORY: &str = "controls";

/// The contents of `finding.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct DataFile {
    #[serde(flatten)]
    pub finding: Finding,
    /// The support sources. `None` if the recipe has none, or if they are in an archive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub support: Option<SupportReference>,
    /// The checksum of each file as mapsmith wrote it, by relative path.
    #[serde(default)]
    pub checksums: BTreeMap<String, String>,
}

/// A finding as it is stored, before redaction.
pub(super) struct StoredFinding {
    pub finding: Finding,
    pub checksums: BTreeMap<String, String>,
    pub support_location: SupportLocation,
    /// The path and cause of each damaged file, by relative path.
    pub damage: BTreeMap<String, String>,
}

/// Returns the value of [`Finding::program`] until `program.toml` is parsed.
pub(super) fn create_placeholder_program() -> Program {
    Program::new("", Lang::C)
}

impl Finding {
    /// Returns its directory in `workspace`.
    pub fn get_directory(&self, workspace: &Workspace) -> PathBuf {
        workspace.get_findings_directory().join(&self.id)
    }

    /// Returns the path of its reproducer in `workspace`.
    pub fn get_reproducer_path(&self, workspace: &Workspace) -> PathBuf {
        self.get_directory(workspace).join(Finding::format_source_name(&self.program))
    }

    /// Lists the source file of each control, relative to the finding's directory.
    pub fn list_control_files(&self) -> Vec<String> {
        let extension = self.program.lang.get_file_extension();
        let format_path = |(index, control): (usize, &Control)| {
            if control.source == self.source {
                Finding::format_source_name(&self.program)
            } else {
                format!("{CONTROL_DIRECTORY}/{}.{extension}", index + 1)
            }
        };
        self.controls.iter().enumerate().map(format_path).collect()
    }

    /// Reads the finding in `directory`, without private values. A damaged file is a warning if the
    /// finding can be read in spite of it.
    pub fn load(directory: &Path) -> Result<Finding> {
        let StoredFinding { mut finding, damage, .. } = StoredFinding::load_directory(directory)?;
        damage.values().for_each(|cause| warn_once(format!("{cause}; repair the file")));
        finding.redact_private_values();
        Ok(finding)
    }
}

/// Parses the files of one finding, and collects the damage that it recovers from.
struct Reader<'a, ReadFile> {
    directory: &'a Path,
    read_file: ReadFile,
    damage: BTreeMap<String, String>,
}

impl<ReadFile: Fn(&str) -> Result<Option<Vec<u8>>>> Reader<'_, ReadFile> {
    /// Returns the error context `cannot read <path>` for the file `name` in the directory.
    fn format_context(&self, name: &str) -> String {
        format!("cannot read {}", self.directory.join(name).display())
    }

    /// Parses the file `name`, if it exists. Of a merge conflict it takes the first side that parses.
    fn parse_optional<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(bytes) = (self.read_file)(name)? else { return Ok(None) };
        let (text, context) = (store::decode_text(&bytes), self.format_context(name));
        let Some(line_number) = store::find_conflict_marker(&text) else {
            return parse(&text).map(Some).context(context);
        };
        let cause = format!("{context}: line {line_number} is a merge-conflict marker");
        self.damage.insert(name.to_owned(), cause.clone());
        let side = store::split_conflict(&text).iter().find_map(|side| parse(side).ok());
        side.map(Some).ok_or_else(|| anyhow!(cause))
    }

    /// Like `parse_optional`, but a missing file `name` is an error.
    fn parse_required<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
        let parsed = self.parse_optional(name, parse)?;
        parsed.with_context(|| format!("{}: it is missing", self.format_context(name)))
    }

    /// Records an error in the file `name`, which the finding can be used without.
    fn record_damage<T>(&mut self, name: &str, result: Result<Option<T>>) -> Option<T> {
        let record = |error: &_| _ = self.damage.insert(name.to_owned(), format!("{error:#}"));
        result.inspect_err(record).ok().flatten()
    }

    /// Reads the sources that `reference` names, or without one those of a format-1 archive.
    fn read_support_files(
        &mut self,
        reference: Option<&SupportReference>,
    ) -> Result<(SupportLocation, Vec<(String, String)>)> {
        let Some(reference) = reference else {
            let Some(archive) = (self.read_file)(ARCHIVE_FILE)? else {
                return Ok((SupportLocation::Shared, Vec::new()));
            };
            let files = unpack_archive(&archive).context(self.format_context(ARCHIVE_FILE))?;
            return Ok((SupportLocation::Archive, files));
        };
        let is_local = |name: &String| {
            let path = reference.format_path(SupportLocation::Local, name);
            (self.read_file)(&path).is_ok_and(|contents| contents.is_some())
        };
        let has_local_files = reference.files.iter().any(is_local);
        let location =
            if has_local_files { SupportLocation::Local } else { SupportLocation::Shared };
        let read_source = |name: &String| {
            let text = self.parse_required(&reference.format_path(location, name), parse_source)?;
            Ok((name.clone(), text))
        };
        Ok((location, reference.files.iter().map(read_source).collect::<Result<_>>()?))
    }
}

/// Returns `text` unchanged, or an error if it has nothing but NUL characters and newlines.
fn parse_source(text: &str) -> Result<String> {
    ensure!(!text.trim_matches(['\0', '\n']).is_empty(), "it is empty");
    Ok(text.to_owned())
}

impl StoredFinding {
    /// Reads a finding through `read_file`, which returns a file of `directory`, if it exists.
    pub fn parse_files(
        directory: &Path,
        read_file: impl Fn(&str) -> Result<Option<Vec<u8>>>,
    ) -> Result<StoredFinding> {
        let mut reader = Reader { directory, read_file, damage: BTreeMap::new() };
        let DataFile { mut finding, support, checksums } =
            reader.parse_required(DATA_FILE, |text| {
                let data: DataFile = store::parse_json(text)?;
                let id = &data.finding.id;
                ensure!(*id == to_slug(id), "{id:?} is not an id");
                data.support.iter().try_for_each(SupportReference::check_names)?;
                Ok(data)
            })?;
        finding.program =
            reader.parse_required(PROGRAM_FILE, |text| Program::from_toml(PROGRAM_FILE, text))?;
        finding.source =
            reader.parse_required(&Finding::format_source_name(&finding.program), parse_source)?;
        let extension = finding.program.lang.get_file_extension();
        for (index, control) in finding.controls.iter_mut().enumerate() {
            let name = format!("{CONTROL_DIRECTORY}/{}.{extension}", index + 1);
            let source = reader.parse_optional(&name, parse_source);
            let source = reader.record_damage(&name, source);
            control.source = source.unwrap_or_else(|| finding.source.clone());
        }
        let marks = reader.parse_optional(MARKS_FILE, store::parse_json::<Annotations>);
        finding.annotations = reader.record_damage(MARKS_FILE, marks).unwrap_or_default();
        finding.annotations.is_damaged = reader.damage.contains_key(MARKS_FILE);
        let support_files = reader.read_support_files(support.as_ref()).map(Some);
        let mut support_location = SupportLocation::Shared;
        if let Some((location, files)) = reader.record_damage("support", support_files) {
            support_location = location;
            finding.recipe.files.extend(files);
        }
        Ok(StoredFinding { finding, checksums, support_location, damage: reader.damage })
    }

    /// Reads and parses the files of the one finding stored in `directory`.
    pub fn load_directory(directory: &Path) -> Result<StoredFinding> {
        StoredFinding::parse_files(directory, |name| read_if_present(&directory.join(name)))
    }
}

/// Prints `message` unless this process already has. A command may load the findings many times.
pub(super) fn warn_once(message: String) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if PRINTED.lock().insert(message.clone()) {
        console::print_warning(message);
    }
}

/// Reads `path`, or returns `None` if it is absent. Fails above `MAX_TEXT_FILE_BYTES`.
pub(super) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    path.exists().then(|| store::read_stored_file(path, MAX_TEXT_FILE_BYTES, Ok)).transpose()
}
