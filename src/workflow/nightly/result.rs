//! The result of `nightly` and `merge`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::campaign::Summary;
use crate::recheck::pending::{PendingChanges, PendingFindings};
use crate::recheck::{RecheckResult, SkippedRecheck};
use crate::sys::exit_status::ExitStatus;
use crate::workflow::backlog::SkippedFailure;
use crate::workflow::problem::{Problem, get_exit_status};
use crate::workflow::prune::PruneStats;

/// A finding that was not known before.
#[derive(Clone, Debug, Serialize)]
pub struct NewFinding {
    /// The finding's id.
    pub id: String,
    /// The finding's title.
    pub title: String,
    /// The toolchain that it was found on.
    pub toolchain: String,
    /// The finding's directory.
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    /// Whether the program may be invalid. Such a finding does not affect the exit status until a
    /// user marks it valid.
    #[serde(rename = "suspect")]
    pub is_suspect: bool,
}

/// The result of `nightly` or `merge`.
#[derive(Debug, Serialize)]
pub struct NightlyResult {
    /// The campaign's totals.
    #[serde(flatten)]
    pub campaign: Summary,
    /// When the run started.
    #[serde(rename = "started")]
    pub start_time: Timestamp,
    /// Why it tested less than it was configured to test.
    pub problems: Vec<Problem>,
    /// The totals of the corpus replay.
    pub corpus: Option<Summary>,
    /// The results of the rechecks.
    pub rechecks: Vec<RecheckResult>,
    /// The rechecks that have no result. The next run starts with those that did not start.
    pub skipped_rechecks: Vec<SkippedRecheck>,
    /// The failures that have no finding and could not be minimized.
    pub skipped_failures: Vec<SkippedFailure>,
    /// The findings made since the last summary.
    pub new_findings: Vec<NewFinding>,
    /// Whether the deadline interrupted a reduction. The next run resumes it.
    #[serde(rename = "unfinished")]
    pub has_unfinished_reductions: bool,
    /// The path of the site's index page.
    pub site: PathBuf,
    /// The path of the Markdown summary.
    pub summary: PathBuf,
    /// The path of the JUnit XML.
    pub junit: PathBuf,
    /// The byte counts of pruning, if it ran.
    pub pruned: Option<PruneStats>,
    #[serde(skip)]
    pub(super) pending_changes: PendingChanges,
    #[serde(skip)]
    pub(super) pending_findings: PendingFindings,
}

impl NightlyResult {
    /// The findings that fail again where they had passed.
    pub fn iter_regressions(&self) -> impl Iterator<Item = &RecheckResult> {
        self.rechecks.iter().filter(|recheck| recheck.change.is_regression())
    }

    /// Removes the pending entries that the summary has reported, and returns the exit status.
    pub fn mark_reported(self) -> Result<ExitStatus> {
        let has_changes = self.iter_regressions().next().is_some()
            || self.new_findings.iter().any(|new| !new.is_suspect);
        let finding_ids: Vec<String> = self.new_findings.into_iter().map(|new| new.id).collect();
        self.pending_findings.mark_reported(&finding_ids)?;
        self.pending_changes.mark_reported()?;
        Ok(get_exit_status(&self.problems, has_changes))
    }
}
