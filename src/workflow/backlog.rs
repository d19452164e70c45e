//! Minimizing every failure that has no finding, including those observed only in a batch, and
//! listing the failures for which that was not possible.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use strum::Display;

use crate::campaign::directory::{list_campaign_directories, read_chunks};
use crate::campaign::log_record::VerificationStatus;
use crate::campaign::program_stream::ProgramStream;
use crate::campaign::stats::BucketKey;
use crate::campaign::{Campaign, find_case};
use crate::exec::cross_check::check_host_run;
use crate::exec::failure::{self, Failure};
use crate::exec::repeat::run_until_failure;
use crate::finding;
use crate::ir::Lang;
use crate::model::TestCase;
use crate::store::{self, Workspace};
use crate::sys::cancel::CancellationToken;
use crate::toolchain::{self, Toolchain, Variant};
use crate::triage::{Conclusion, is_concluded, minimize_all};
use crate::util::hash::compute_digest;

/// How many programs of an unverified bucket run standalone before the bucket counts as batch-only.
const MAX_STANDALONE_PROGRAMS: usize = 3;

/// Which failures to minimize.
pub struct BacklogScope<'a> {
    /// Where the failures are stored.
    pub workspace: &'a Workspace,
    /// All working toolchains. Those that are not selected are used for cross-checks.
    pub toolchains: &'a [Toolchain],
    /// Whether to minimize on the toolchain with this name.
    pub is_selected: &'a dyn Fn(&str) -> bool,
    /// The campaign whose unverified failures are included; `None` for every campaign.
    pub campaign: Option<&'a Campaign>,
    /// Whether failures that are labelled as known are included.
    pub includes_known: bool,
    /// Stops the work. `toolchains` use the same token.
    pub cancellation: CancellationToken,
}

/// Why a failure was not minimized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum SkipReason {
    /// Its toolchain, or that toolchain's compiler for its language, does not work here.
    #[strum(to_string = "the compiler is not available")]
    ToolchainUnavailable,
    /// Its toolchain is outside the [`BacklogScope`].
    #[strum(to_string = "the toolchain is not selected or has stopped")]
    ToolchainNotSelected,
    /// It ran only in a batch, and its program cannot be generated again.
    #[strum(to_string = "it was seen only in a batch, and its program cannot be generated again")]
    ProgramUnavailable,
    /// It ran only in a batch, and does not fail standalone.
    #[strum(to_string = "it fails in a batch and not standalone")]
    BatchOnly,
    /// It ran only in a batch, and a signal or the deadline came before its standalone run.
    #[strum(to_string = "it was seen only in a batch, and has not run standalone yet")]
    Interrupted,
}

/// A bucket of failures that has no finding and was not minimized.
#[derive(Clone, Debug, Serialize)]
pub struct SkippedFailure {
    /// The id of one of its programs.
    pub program: String,
    /// The bucket.
    #[serde(flatten)]
    pub key: BucketKey,
    /// Why it was skipped.
    pub reason: SkipReason,
}

/// The result of [`BacklogScope::minimize_failures`].
pub struct BacklogResult {
    /// The failures that were reduced.
    pub conclusions: Vec<(Failure, Conclusion)>,
    /// The failures that were not.
    pub skipped: Vec<SkippedFailure>,
}

/// A program that failed in a batch and did not run standalone.
struct UnverifiedProgram {
    index: u64,
    id: String,
    variant: Variant,
}

impl BacklogScope<'_> {
    /// Runs the unverified failures standalone, then minimizes the stored ones, until the deadline.
    pub fn minimize_failures(&self) -> Result<BacklogResult> {
        let mut skipped = self.list_stored_without_toolchain()?;
        let directories = match self.campaign {
            Some(campaign) => vec![campaign.directory.clone()],
            None => list_campaign_directories(self.workspace)?,
        };
        for directory in directories.iter().rev() {
            skipped.extend(self.verify_batch_failures(directory)?);
        }
        let conclusions = minimize_all(self.workspace, self.toolchains, |failure| {
            (self.includes_known || failure.known.is_none())
                && self.get_toolchain(&failure.toolchain, failure.program.lang).is_ok()
        })?;
        let skipped = skipped.into_iter().unique_by(|failure| failure.key.clone()).collect();
        Ok(BacklogResult { conclusions, skipped })
    }

    /// Returns the toolchain `name` if it compiles `lang` and is selected, or else the skip reason.
    fn get_toolchain(&self, name: &str, lang: Lang) -> Result<&Toolchain, SkipReason> {
        let mut toolchains = self.toolchains.iter();
        match toolchains
            .find(|toolchain| toolchain.name() == name && toolchain.get_compiler(lang).is_some())
        {
            None => Err(SkipReason::ToolchainUnavailable),
            Some(_) if !(self.is_selected)(name) => Err(SkipReason::ToolchainNotSelected),
            Some(toolchain) => Ok(toolchain),
        }
    }

    /// Lists the stored failures that still need minimizing but whose toolchain is unavailable or
    /// not selected. Known failures count only if `includes_known` is set.
    fn list_stored_without_toolchain(&self) -> Result<Vec<SkippedFailure>> {
        let findings = finding::load_from_workspace(self.workspace)?;
        let failures = failure::load_failures(self.workspace, None)?.into_iter();
        let skipped = failures.filter_map(|failure| {
            let reason = self.get_toolchain(&failure.toolchain, failure.program.lang).err()?;
            if !self.includes_known && failure.known.is_some()
                || is_concluded(self.workspace, &findings, &failure)
            {
                return None;
            }
            let Failure { id, toolchain, signature, divergence, known, program, .. } = failure;
            let key = BucketKey { toolchain, lang: program.lang, signature, divergence, known };
            Some(SkippedFailure { program: id, key, reason })
        });
        Ok(skipped.collect())
    }

    /// Stores one standalone failure for each unverified bucket of the campaign in `directory`.
    /// Returns the buckets that yield none.
    fn verify_batch_failures(&self, directory: &Path) -> Result<Vec<SkippedFailure>> {
        let get_marker_path = |key: &BucketKey| {
            let BucketKey { toolchain, lang, known, .. } = key;
            let cause = key.get_cause();
            let name = compute_digest(format!("{toolchain} {lang} {cause} {}", known.is_some()));
            directory.join(format!("screened-{name}.json"))
        };
        let mut buckets = read_unverified_buckets(directory)?;
        buckets.retain(|key, _| {
            (self.includes_known || key.known.is_none()) && !get_marker_path(key).exists()
        });
        let runnable = (buckets.iter())
            .filter(|(key, _)| self.get_toolchain(&key.toolchain, key.lang).is_ok())
            .flat_map(|(_, programs)| programs);
        let cases = self.load_cases(directory, &runnable.collect_vec());
        let mut skipped = Vec::new();
        for (key, programs) in buckets {
            let reason = match self.verify_bucket(&key, &programs, &cases) {
                Err(error)
                    if matches!(error.downcast_ref(), Some(toolchain::Error::Interrupted)) =>
                {
                    Some(SkipReason::Interrupted)
                }
                result => result?,
            };
            if matches!(reason, None | Some(SkipReason::BatchOnly)) {
                store::write_json(&get_marker_path(&key), &key)?;
            }
            let program = programs[0].id.clone();
            skipped.extend(reason.map(|reason| SkippedFailure { program, key, reason }));
        }
        Ok(skipped)
    }

    /// The cases of `programs` by id, without those that cannot be generated or found.
    fn load_cases(
        &self,
        directory: &Path,
        programs: &[&UnverifiedProgram],
    ) -> HashMap<String, TestCase> {
        let indices: BTreeSet<u64> = programs.iter().map(|program| program.index).collect();
        let mut cases = HashMap::new();
        if let Some(last) = indices.last().filter(|_| !self.cancellation.is_cancelled())
            && let Some(Campaign { manifest, .. }) =
                store::ok_or_warn(Campaign::from_directory(directory))
            && let Ok(stream) = ProgramStream::new(
                &manifest,
                last.saturating_add(1),
                |index| indices.contains(&index),
                self.cancellation,
            )
        {
            let generated =
                stream.map_while(Result::ok).take_while(|_| !self.cancellation.is_cancelled());
            cases.extend(
                generated
                    .map(|indexed_case| (indexed_case.case.id().to_owned(), indexed_case.case)),
            );
        }
        // The index of a replayed corpus program is not an index into the program stream.
        for UnverifiedProgram { id, .. } in programs {
            if !cases.contains_key(id) && !self.cancellation.is_cancelled() {
                cases.extend(find_case(self.workspace, id).ok().map(|case| (id.clone(), case)));
            }
        }
        cases
    }

    /// Stores the first of `programs` that fails standalone, or returns why none was stored.
    fn verify_bucket(
        &self,
        key: &BucketKey,
        programs: &[UnverifiedProgram],
        cases: &HashMap<String, TestCase>,
    ) -> Result<Option<SkipReason>> {
        let toolchain = match self.get_toolchain(&key.toolchain, key.lang) {
            Ok(toolchain) => toolchain,
            Err(reason) => return Ok(Some(reason)),
        };
        if self.cancellation.is_cancelled() {
            return Ok(Some(SkipReason::Interrupted));
        }
        let mut reason = SkipReason::ProgramUnavailable;
        for UnverifiedProgram { id, variant, .. } in programs {
            let Some(case) = cases.get(id) else { continue };
            let result = run_until_failure(toolchain, variant, case)?;
            if let Some(mut failure) = Failure::new(case, toolchain.name(), variant, &result) {
                failure.suspect = check_host_run(toolchain, case, result.outcome)?;
                if failure.outcome.fails_at_run_time() && key.divergence.is_some()
                    || failure.get_cause() == key.get_cause()
                {
                    failure.known = key.known.clone();
                }
                failure.save(self.workspace)?;
                return Ok(None);
            }
            reason = SkipReason::BatchOnly;
        }
        Ok(Some(reason))
    }
}

/// The buckets in the logs of `directory` that have no standalone failure, each with its first
/// unverified programs.
fn read_unverified_buckets(
    directory: &Path,
) -> Result<BTreeMap<BucketKey, Vec<UnverifiedProgram>>> {
    let mut unverified: BTreeMap<_, Vec<UnverifiedProgram>> = BTreeMap::new();
    let mut verified = BTreeSet::new();
    read_chunks(directory, "\"standing\"", |chunk| {
        for program in &chunk.programs {
            for execution in &program.executions {
                let Some((key, failure)) =
                    BucketKey::from_record(program.lang, execution).zip(execution.failure.as_ref())
                else {
                    continue;
                };
                match failure.verification_status {
                    VerificationStatus::Verified | VerificationStatus::Suspect => {
                        verified.insert(key);
                    }
                    VerificationStatus::BatchOnly => {}
                    VerificationStatus::Screened => {
                        let programs = unverified.entry(key).or_default();
                        if programs.len() < MAX_STANDALONE_PROGRAMS {
                            let (id, variant) = (program.id.clone(), execution.variant.clone());
                            programs.push(UnverifiedProgram { index: program.index, id, variant });
                        }
                    }
                }
            }
        }
    })?;
    unverified.retain(|key, _| !verified.contains(key));
    Ok(unverified)
}
