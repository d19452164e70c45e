//! Failures that reproduced standalone, stored as one file each under `runs/failures/`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::cause::Cause;
use super::result::RunResult;
use super::signature::Signature;
use crate::diagnose::Divergence;
use crate::ir::{Program, is_valid_family_name};
use crate::model::TestCase;
use crate::store::{self, Workspace};
use crate::toolchain::{Outcome, Variant};
use crate::util::hash::compute_digest;
use crate::{emit, privacy};

/// One program that fails on one toolchain with one variant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The program id.
    pub id: String,
    /// The toolchain's name.
    pub toolchain: String,
    /// The flags and memory mode.
    pub variant: Variant,
    /// How it failed.
    pub outcome: Outcome,
    /// The signature of its earliest symptom.
    pub signature: Signature,
    /// The divergence behind that symptom, if it was diagnosed.
    #[serde(default)]
    pub divergence: Option<Divergence>,
    /// The relevant lines of the output.
    pub message: String,
    /// Why the program may be at fault, if a cross-check suggests that.
    pub suspect: Option<String>,
    /// The id of the known finding that it matches.
    pub known: Option<String>,
    /// When it failed.
    #[serde(rename = "seen")]
    pub time: Timestamp,
    /// The digest of the source that ran.
    pub source_hash: String,
    /// The program.
    pub program: Program,
}

impl Failure {
    /// Returns the failure in `result`, or `None` if `result` is not a failure.
    pub fn new(
        case: &TestCase,
        toolchain: &str,
        variant: &Variant,
        result: &RunResult,
    ) -> Option<Failure> {
        Some(Failure {
            id: case.id().to_owned(),
            toolchain: toolchain.to_owned(),
            variant: variant.clone(),
            outcome: result.outcome,
            signature: result.signature()?.clone(),
            divergence: result.divergence.clone(),
            message: result.message.clone(),
            suspect: None,
            known: None,
            time: Timestamp::now(),
            source_hash: compute_digest(emit::emit_standalone(&case.program, &case.analysis)),
            program: case.program.clone(),
        })
    }

    /// Returns the key by which it is bucketed.
    pub fn get_cause(&self) -> Cause {
        Cause::new(&self.signature, self.divergence.as_ref())
    }

    /// Stores it, replacing an earlier failure of the same program, toolchain and variant.
    pub fn save(&self, workspace: &Workspace) -> Result<()> {
        let digest = compute_digest(format!("{} {}", self.toolchain, self.variant));
        store::write_json(
            &get_directory(workspace).join(format!("{}.{digest}.json", self.id)),
            self,
        )
    }
}

/// Returns the directory of the stored failures.
pub(crate) fn get_directory(workspace: &Workspace) -> PathBuf {
    workspace.get_runs_directory().join("failures")
}

/// Reads one failure. Its id is used in file names, so it must be the id of its program.
pub(crate) fn load_failure(path: &Path) -> Result<Failure> {
    let mut failure: Failure = store::read_json(path)?;
    let is_valid =
        is_valid_family_name(&failure.program.family) && failure.id == failure.program.compute_id();
    ensure!(is_valid, "cannot read {}: the id is not that of the program", path.display());
    failure.signature = privacy::redact_signature(&failure.signature.to_string()).into();
    Ok(failure)
}

/// Reads the stored failures of the program `program_id`, or of all programs if that is `None`.
/// An unreadable file is skipped with a warning.
pub fn load_failures(workspace: &Workspace, program_id: Option<&str>) -> Result<Vec<Failure>> {
    let mut files = store::list_directory(&get_directory(workspace))?;
    files.retain(|file| program_id.is_none_or(|id| store::parse_file_id(file) == id));
    Ok(files.iter().filter_map(|file| store::ok_or_warn(load_failure(file))).collect())
}
