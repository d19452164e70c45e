//! The saved state of each failure's triage, so that an interrupted one resumes and a finished one
//! is not repeated. There is one file for each failure, under `runs/minimize/`.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::emit;
use crate::exec::failure::Failure;
use crate::ir::Program;
use crate::model::TestCase;
use crate::store::{self, Workspace};
use crate::util::hash::compute_digest;

/// The state of one failure's triage.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TriageState {
    /// The smallest program so far that reproduces the failure.
    pub best: Option<Program>,
    /// The id of the finding that counts this failure as a hit.
    #[serde(rename = "finding")]
    pub finding_id: Option<String>,
    /// Whether the failure did not reproduce.
    #[serde(rename = "not_reproduced", default)]
    pub is_not_reproduced: bool,
}

/// The files that hold one [`TriageState`].
pub(super) struct Checkpoint {
    state_path: PathBuf,
    source_path: PathBuf,
}

impl Checkpoint {
    /// Computes the state and source paths for `failure` under `runs/minimize`. Writes nothing.
    pub fn new(workspace: &Workspace, failure: &Failure) -> Checkpoint {
        let digest = compute_digest(format!("{} {}", failure.toolchain, failure.signature));
        let get_path = |extension: &str| {
            workspace
                .get_runs_directory()
                .join("minimize")
                .join(format!("{}.{digest}.{extension}", failure.id))
        };
        Checkpoint {
            state_path: get_path("json"),
            source_path: get_path(failure.program.lang.get_file_extension()),
        }
    }

    /// Loads the state. If its file is missing or damaged, triage starts again.
    pub fn load_state(&self) -> TriageState {
        let stored =
            self.state_path.exists().then(|| store::ok_or_warn(store::read_json(&self.state_path)));
        stored.flatten().unwrap_or_default()
    }

    /// Loads the triage state (the default if missing or damaged), applies `update` and saves it.
    pub fn update_state(&self, update: impl FnOnce(&mut TriageState)) -> Result<()> {
        let mut state = self.load_state();
        update(&mut state);
        store::write_json(&self.state_path, &state)
    }

    /// Saves a new best program, with its source for the user to read.
    pub fn save_best(&self, best: &TestCase) -> Result<()> {
        store::write_file(&self.source_path, emit::emit_standalone(&best.program, &best.analysis))?;
        self.update_state(|state| state.best = Some(best.program.clone()))
    }

    /// Returns the path of the best program's source, if one was saved.
    pub fn find_best_source(&self) -> Option<PathBuf> {
        Some(self.source_path.clone()).filter(|path| path.exists())
    }
}
