//! A finding: one defect with its reproducer and evidence, stored as one directory.

mod archive;
mod catalog;
mod change;
mod edits;
mod index;
mod marks;
pub mod matching;
mod redact;
mod render;
mod result_table;
mod results;
mod save;
mod storage;
mod support;
#[cfg(test)]
pub(crate) mod tests;
mod trigger;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage};

use crate::diagnose::Divergence;
use crate::exec::signature::Signature;
use crate::ir::Program;
use crate::toolchain::{Outcome, ReproductionCommands, Variant};
use crate::util::hash::compute_digest;
use crate::util::text::to_slug;
pub use catalog::{
    UnreadableFinding, check_readable, find_by_prefix, get_by_prefix, list_unreadable, load_all,
    load_built_in, load_from_workspace,
};
pub use change::{BuildChange, ChangeKind};
pub use index::FindingIndex;
pub use marks::{Annotations, Resolution, is_http_url};
pub use render::{ControlSummary, Summary, format_inline_markdown, split_code_spans};
pub use result_table::{MessageGroup, ResultTable};
pub use results::{DefectStatus, VariantResult};
pub use trigger::{DivergencePattern, Trigger};

/// The number of program ids that a finding stores. Further occurrences are only counted.
const MAX_LISTED_PROGRAMS: usize = 20;

/// One defect of one compiler family.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The name of its directory: see [`Finding::compute_id`].
    pub id: String,
    /// A one-line description of the defect, without the compiler's name.
    pub title: String,
    /// The minimized program.
    #[serde(skip, default = "storage::create_placeholder_program")]
    pub program: Program,
    /// The standalone source that was run.
    #[serde(skip)]
    pub source: String,
    /// The toolchain and variant on which it was minimized and confirmed, with that result.
    pub origin: VariantResult,
    /// The failure at `origin`.
    pub symptom: Symptom,
    /// The first difference from the model. `None` for a build failure, or if none was found.
    #[serde(default)]
    pub divergence: Option<Divergence>,
    /// The reproducer's result without mapsmith's support files. `None` if that was not tested.
    #[serde(default)]
    pub stock: Option<StockResult>,
    /// For GCC, the divergent directive in the output of `-fdump-tree-omplower`.
    #[serde(default)]
    pub map_dump: Option<String>,
    /// The features that a program needs to trigger the defect.
    pub trigger: Trigger,
    /// The failure rate of repeated runs.
    pub confirmation: Confirmation,
    /// The results of the host-only run and of other compiler families.
    #[serde(rename = "witnesses")]
    pub cross_check: CrossCheck,
    /// Single changes after which the reproducer passes, the best workaround first.
    pub controls: Vec<Control>,
    /// Descriptions of single changes after which the reproducer still fails.
    #[serde(rename = "irrelevant")]
    pub ineffective_changes: Vec<String>,
    /// The kind of each of those changes, in the same order. Empty in a finding that stores only
    /// descriptions.
    #[serde(rename = "irrelevant_kinds", default, skip_serializing_if = "Vec::is_empty")]
    pub ineffective_kinds: Vec<ChangeKind>,
    /// The reproducer on other toolchains and variants, oldest first. A later result at the
    /// origin supersedes `origin` in tables.
    #[serde(rename = "variants")]
    pub results: Vec<VariantResult>,
    /// The rules of OpenMP 5.2 that the reproducer relies on.
    pub rules: Vec<RuleReference>,
    /// Whether the reproducer is also legal in OpenMP 6.0.
    pub legal_in_6: bool,
    /// The runtime's log of what it mapped.
    pub trace: Option<String>,
    /// How to build and run [`Finding::format_source_name`] at `origin`.
    pub recipe: ReproductionCommands,
    /// The programs that triggered the defect.
    #[serde(rename = "hits")]
    pub occurrences: Occurrences,
    /// What `findings mark` recorded. Only [`Finding::save_annotations`] changes the stored ones.
    #[serde(skip)]
    pub annotations: Annotations,
}

/// The result of a reproducer with the stock compiler and runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StockResult {
    /// One `sh` command line that builds the reproducer and, unless the build fails, runs it.
    pub command: String,
    /// Whether that command fails.
    pub reproduces: bool,
    /// The relevant lines of its output.
    pub output: String,
}

/// The failure at a finding's origin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symptom {
    /// The signature of the bucket.
    pub signature: Signature,
    /// Which requirement the failure violates.
    #[serde(rename = "evidence")]
    pub kind: FailureKind,
    /// For a wrong answer, the id of the check that fails in the reproducer.
    pub check: Option<usize>,
    /// The expected behavior, as a clause: "a.x is 7 on the host after the target region".
    pub expected: String,
}

/// The requirement that a failure violates. Reports print each variant's doc comment.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumMessage,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FailureKind {
    /// A defined value is wrong. Every conforming implementation must give the expected one.
    Value,
    /// The compiler or the program fails, though the program is legal.
    Fault,
    /// A presence query gives the wrong answer. This holds where the device has its own copy.
    Presence,
    /// A kernel follows a pointer to the wrong copy. This holds where the device has its own copy.
    Reach,
}

/// The result of running the reproducer again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confirmation {
    /// The classification of the failure rate.
    #[serde(rename = "verdict")]
    pub reproducibility: Reproducibility,
    /// The number of runs with this failure.
    pub failures: u32,
    /// The total number of runs.
    pub runs: u32,
    /// Descriptions of what differed between the runs, such as "a clean rebuild".
    pub environments: Vec<String>,
}

/// How reliably a failure is reproduced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reproducibility {
    /// In every run.
    Confirmed,
    /// In some runs.
    Intermittent,
    /// In some builds or on some devices only.
    EnvironmentDependent,
    /// In no run.
    NotReproduced,
}

impl Confirmation {
    /// Returns the number of consecutive passes that show, with p < 0.01, that the failure is
    /// fixed. It is 1 if every run failed.
    pub fn compute_required_passes(&self) -> u32 {
        if self.failures >= self.runs {
            return 1;
        }
        let rate = f64::from(self.failures.max(1)) / f64::from(self.runs.max(2));
        (0.01_f64.ln() / (1.0 - rate).ln()).floor() as u32 + 1
    }
}

impl fmt::Display for Confirmation {
    /// Writes the reproducibility, `reproduced in N of M runs`, and any `environments`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}: reproduced in {} of {} runs",
            self.reproducibility, self.failures, self.runs
        )?;
        if !self.environments.is_empty() {
            write!(f, ", including {}", self.environments.join(" and "))?;
        }
        Ok(())
    }
}

/// The evidence that the compiler is at fault, and not the program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CrossCheck {
    /// The model, the host run and another compiler family agree.
    OtherFamily,
    /// The model and the host run agree; no other family has run it correctly.
    SingleFamily,
    /// The program may be at fault, for the reason given.
    Suspect(String),
}

impl fmt::Display for CrossCheck {
    /// Writes where the program passes (on the host, with another family) or why it is suspect.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            CrossCheck::OtherFamily => {
                f.write_str("passes on the host and with another compiler family")
            }
            CrossCheck::SingleFamily => {
                f.write_str("passes on the host; no other compiler family is known to pass")
            }
            CrossCheck::Suspect(reason) => write!(f, "suspect: {reason}"),
        }
    }
}

/// One change to the reproducer or its build that passes on the same compiler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    /// A description of the change: "the same items mapped explicitly, with no mapper".
    pub change: String,
    /// The kind of the change. `None` in a finding that stores only descriptions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<ChangeKind>,
    /// The source that was run. It equals the reproducer if only the build changed.
    #[serde(skip)]
    pub source: String,
    /// The build and run options.
    pub variant: Variant,
    /// The outcome of its runs.
    pub outcome: Outcome,
    /// The number of runs with that outcome.
    pub runs: u32,
}

/// A rule that a reproducer relies on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleReference {
    /// Its stable id.
    pub id: String,
    /// The section of OpenMP 5.2 that states it.
    pub section: String,
    /// A one-sentence paraphrase.
    pub summary: String,
}

/// The programs that triggered a defect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Occurrences {
    /// The ids of the first programs, up to a limit.
    pub ids: Vec<String>,
    /// The total number of programs.
    pub count: u64,
    /// When the first one failed.
    pub first_seen: Timestamp,
    /// When the latest one failed.
    pub last_seen: Timestamp,
}

impl Occurrences {
    /// Creates the record for the program `id`, which failed at `time`.
    pub fn from_first_program(id: &str, time: Timestamp) -> Occurrences {
        Occurrences { ids: vec![id.to_owned()], count: 1, first_seen: time, last_seen: time }
    }

    /// Records that the program `id` failed at `time`. A listed `id` only updates the dates. A new
    /// one is counted, and listed if there are fewer than `MAX_LISTED_PROGRAMS`.
    pub fn add_program(&mut self, id: &str, time: Timestamp) {
        self.first_seen = self.first_seen.min(time);
        self.last_seen = self.last_seen.max(time);
        if !self.ids.iter().any(|listed| listed == id) {
            self.count += 1;
            if self.ids.len() < MAX_LISTED_PROGRAMS {
                self.ids.push(id.to_owned());
            }
        }
    }
}

impl fmt::Display for Occurrences {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [first, last] = [self.first_seen, self.last_seen].map(|time| time.strftime("%F"));
        let noun = if self.count == 1 { "program" } else { "programs" };
        write!(f, "{} {noun}, first seen {first}, last seen {last}", self.count)
    }
}

impl Finding {
    /// Returns `<compiler family>-<lang>-<outcome>-<hash>`, where the hash covers `program` and
    /// `signature`.
    pub fn compute_id(origin: &VariantResult, program: &Program, signature: &str) -> String {
        let hash = compute_digest(format!("{} {signature}", program.compute_hash()));
        to_slug(&format!("{} {} {} {}", origin.family, program.lang, origin.outcome, &hash[..8]))
    }

    /// Returns the file name of the reproducer of `program`.
    pub fn format_source_name(program: &Program) -> String {
        format!("repro.{}", program.lang.get_file_extension())
    }

    /// Whether the compiler fails, rather than the program.
    pub fn fails_to_build(&self) -> bool {
        matches!(self.origin.outcome, Outcome::CompilerCrash | Outcome::Rejected)
    }

    /// Whether the failure is intermittent and the reproducer has several host threads.
    pub fn is_race(&self) -> bool {
        self.program.is_threaded() && self.confirmation.compute_required_passes() > 1
    }

    /// Returns the name of the compiler at `origin`, without the version: `clang`.
    pub fn get_compiler_name(&self) -> &str {
        self.origin.get_compiler_name(self.program.lang)
    }

    /// Returns the status for listings, such as `reported`, `suspect`, `disputed` or `intermittent`.
    pub fn format_status(&self) -> String {
        match &self.annotations.resolution {
            Some(Resolution::Invalid) => "invalid".into(),
            Some(Resolution::Disputed) => "disputed".into(),
            Some(Resolution::DuplicateOf(id)) => format!("duplicate of {id}"),
            _ if self.is_suspect() => "suspect".into(),
            _ if self.annotations.reported.is_some() => "reported".into(),
            _ => self.confirmation.reproducibility.to_string(),
        }
    }

    /// Whether the cross-check suggests that the program is at fault, and there is no resolution.
    pub fn is_suspect(&self) -> bool {
        matches!(self.cross_check, CrossCheck::Suspect(_)) && self.annotations.resolution.is_none()
    }

    /// Whether it is marked as disputed. It then labels failures and steers campaigns like a defect,
    /// but is counted separately.
    pub fn is_disputed(&self) -> bool {
        self.annotations.resolution == Some(Resolution::Disputed)
    }

    /// Whether it counts as a distinct defect: it was reproduced, and is not suspect, disputed,
    /// invalid or a duplicate.
    pub fn is_defect(&self) -> bool {
        self.confirmation.reproducibility != Reproducibility::NotReproduced
            && !self.is_suspect()
            && matches!(self.annotations.resolution, None | Some(Resolution::Valid))
    }
}
