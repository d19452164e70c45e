//! Builds many programs into one executable, and splits a group whose build fails.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use tempfile::TempDir;

use super::canary;
use super::command::{BuildOptions, get_source_name};
use super::health::{MaxAge, Scope};
use crate::ir::Lang;
use crate::toolchain::config::Env;
use crate::toolchain::support::{FORKING_DRIVER, INLINE_DRIVER, SupportFile};
use crate::toolchain::{
    Batch, BatchMember, Observation, Outcome, Result, Toolchain, output_parser,
};

/// Enough to isolate two programs that prevent a batch from loading. Beyond it the failure is
/// attributed to every member of a group, because a process start on a GPU takes seconds.
const MAX_FAILED_STARTS: usize = 7;
const EXPORTS: &str = "exports.list";

/// The observations so far, by entry point.
pub type ObservationsByEntry<'a> = HashMap<&'a str, Observation>;

/// Called with the directory of each group that has been built. Returns `false` to split the group.
type GroupCallback<'a, 'b> =
    &'b mut dyn FnMut(&Path, &[BatchMember<'a>], &mut ObservationsByEntry<'a>) -> Result<bool>;

/// The build of a group of members.
pub struct GroupBuild {
    pub directory: TempDir,
    pub failure: Option<Observation>,
    /// The indices of the members that the errors of a failed build refer to.
    pub failing_indices: Vec<usize>,
}

impl Toolchain {
    /// Returns the recommended number of programs in a batch. `run_batch` accepts any number.
    pub fn get_batch_size(&self, lang: Lang) -> usize {
        let configured_size = match lang {
            Lang::C => self.spec.c_batch,
            Lang::Fortran => self.spec.fortran_batch,
        };
        configured_size.map_or(if self.spec.is_gpu() { 96 } else { 64 }, usize::from)
    }

    /// Returns one observation for each member, in order. A failed build is split, and a crash or
    /// hang affects only its member. A failure is confirmed only when [`Toolchain::run`] reproduces
    /// it.
    pub fn run_batch(&self, batch: &Batch) -> Result<Vec<Observation>> {
        self.run_batch_until(batch, &mut |_, _| true)
    }

    /// Like [`Toolchain::run_batch`], but reruns each member until `is_decided` holds for its index
    /// and its latest observation.
    pub fn run_batch_until(
        &self,
        batch: &Batch,
        is_decided: &mut dyn FnMut(usize, &Observation) -> bool,
    ) -> Result<Vec<Observation>> {
        let Some(first) = batch.members.first() else { return Ok(Vec::new()) };
        let options = self.create_build_options(batch.lang, first.variant)?;
        let mut build_failures = ObservationsByEntry::new();
        for member in batch.members {
            build_failures.extend(
                self.check_supported(&options, member.features)
                    .map(|observation| (member.entry, observation)),
            );
        }
        let unsupported_count = build_failures.len();
        let mut observations_by_variant = BTreeMap::from_iter(
            batch.members.iter().map(|member| (member.variant, ObservationsByEntry::new())),
        );
        let mut failed_starts = 0;
        let programs = batch.members.iter().unique_by(|member| member.entry).copied().collect();
        self.build_groups(
            batch,
            &options,
            programs,
            &mut build_failures,
            &mut |directory, group, _| {
                for (&variant, observations) in &mut observations_by_variant {
                    let is_pending = |member: &&BatchMember| {
                        member.variant == variant
                            && !observations.contains_key(member.entry)
                            && group.iter().any(|built| built.entry == member.entry)
                    };
                    let pending =
                        batch.members.iter().enumerate().filter(|(_, member)| is_pending(member));
                    let pending = pending.unique_by(|(_, member)| member.entry).collect_vec();
                    let options = BuildOptions { variant, ..options.clone() };
                    let run = |members: &[_], observations: &mut _| {
                        self.run_members(directory, &options, members, batch.cpu_time, observations)
                    };
                    let Some(failure) =
                        run_until_decided(pending.clone(), observations, run, is_decided)?
                    else {
                        continue;
                    };
                    failed_starts += 1;
                    if failed_starts == 1 {
                        self.check_health(batch.lang, variant)?;
                    }
                    if group.len() > 1 && failed_starts <= MAX_FAILED_STARTS {
                        return Ok(false);
                    }
                    for (_, member) in pending {
                        observations.entry(member.entry).or_insert_with(|| failure.clone());
                    }
                }
                Ok(true)
            },
        )?;
        if build_failures.len() > unsupported_count {
            self.check_health(batch.lang, options.variant)?;
        } else if !self.shares_process(&options) {
            for (variant, observations) in &observations_by_variant {
                if observations.values().any(|observation| observation.outcome != Outcome::Pass) {
                    self.ensure_healthy(options.dialect, variant, Scope::Run, MaxAge::Zero)?;
                }
            }
        }
        let get_observation = |member: &BatchMember| {
            observations_by_variant[member.variant]
                .get(member.entry)
                .unwrap_or_else(|| &build_failures[member.entry])
                .clone()
        };
        Ok(batch.members.iter().map(get_observation).collect())
    }

    /// Builds `members` in as few groups as their failures allow, and calls `on_group_built` for
    /// each. Records the build failures in `observations`.
    pub(crate) fn build_groups<'a>(
        &self,
        batch: &Batch,
        options: &BuildOptions,
        members: Vec<BatchMember<'a>>,
        observations: &mut ObservationsByEntry<'a>,
        on_group_built: GroupCallback<'a, '_>,
    ) -> Result<()> {
        let mut groups = vec![members];
        while let Some(mut group) = groups.pop() {
            group.retain(|member| !observations.contains_key(member.entry));
            if group.is_empty() {
                continue;
            }
            let GroupBuild { directory, failure, failing_indices } =
                self.build_group(batch, options, &group)?;
            match failure {
                None if on_group_built(directory.path(), &group, observations)? => continue,
                Some(failure) if group.len() == 1 => {
                    drop(observations.insert(group[0].entry, failure))
                }
                // A broken compiler would fail every build of the split.
                Some(_) if failing_indices.is_empty() => {
                    let scope = Scope::BuildAndRun;
                    self.ensure_healthy(
                        options.dialect,
                        options.variant,
                        scope,
                        MaxAge::CheckInterval,
                    )?;
                }
                _ => {}
            }
            if failing_indices.is_empty() {
                // Splitting into square-root chunks keeps the rounds few; a hang costs a timeout
                // in each.
                groups.extend(group.chunks(group.len().isqrt()).map(<[_]>::to_vec));
            } else {
                let rest =
                    group.iter().enumerate().filter(|(index, _)| !failing_indices.contains(index));
                groups.push(rest.map(|(_, member)| *member).collect());
                groups.extend(failing_indices.iter().map(|index| vec![group[*index]]));
            }
        }
        Ok(())
    }

    /// Compiles and links the programs of `group` into one executable. If the build fails, the
    /// result holds the failure and the indices of the members that the compiler output blames.
    pub(crate) fn build_group(
        &self,
        batch: &Batch,
        options: &BuildOptions,
        group: &[BatchMember],
    ) -> Result<GroupBuild> {
        let (directory, first_lines) = self.write_group(batch, options, group)?;
        let arguments = self.list_batch_arguments(batch, options)?;
        let compiled =
            self.compile_and_link(directory.path(), options, arguments, Env::new(), group.len())?;
        let failing_indices = match compiled.failure {
            Some(_) => find_failing_members(&compiled.output, group, &first_lines),
            None => Vec::new(),
        };
        Ok(GroupBuild { directory, failure: compiled.failure, failing_indices })
    }

    /// Writes the source of `group` to a new directory. Returns that, and the first line of each
    /// member followed by the line after the last.
    fn write_group(
        &self,
        batch: &Batch,
        options: &BuildOptions,
        group: &[BatchMember],
    ) -> Result<(TempDir, Vec<usize>)> {
        let mut source = format!("{}\n", batch.prelude);
        let mut first_lines = vec![source.lines().count() + 1];
        for member in group {
            let text = format!("{}\n", member.text);
            first_lines.push(first_lines[first_lines.len() - 1] + text.lines().count());
            source += &text;
        }
        let mut entries = group.iter().map(|member| member.entry).collect_vec();
        if self.shares_process(options) {
            source += canary::get_batch_source(batch.lang);
            entries.push(canary::ENTRY);
        }
        let exports = format!("{{ {}; }};\n", entries.join("; "));
        let files = [(&*get_source_name(batch.lang), &*source), (EXPORTS, &exports)];
        Ok((self.launcher.scratch.create_directory(&files)?, first_lines))
    }

    /// Returns the link arguments that add the batch driver and the helper code.
    fn list_batch_arguments(&self, batch: &Batch, options: &BuildOptions) -> Result<Vec<String>> {
        let inline = self.shares_process(options);
        let mut arguments = vec![
            self.get_or_build_object(if inline { INLINE_DRIVER } else { FORKING_DRIVER })?,
            self.get_or_build_object(SupportFile {
                name: "helper.c",
                text: batch.helper,
                flags: &["-O2"],
            })?,
            format!("-Wl,--dynamic-list={EXPORTS}"),
            "-ldl".into(),
        ];
        if inline {
            arguments.push("-Wl,--wrap=free,--wrap=realloc".into());
        }
        if batch.is_traced {
            arguments.extend(self.list_trace_arguments()?);
        }
        match batch.lang {
            Lang::C => {}
            Lang::Fortran => arguments.extend(self.spec.fortran_batch_flags.0.iter().cloned()),
        }
        Ok(arguments)
    }
}

/// Runs the `pending` members, each paired with its index in the batch, until `is_decided` holds
/// for all. Returns the failure of an executable that does not start.
fn run_until_decided<'a>(
    mut pending: Vec<(usize, &BatchMember<'a>)>,
    observations: &mut ObservationsByEntry<'a>,
    run: impl Fn(&[BatchMember<'a>], &mut ObservationsByEntry<'a>) -> Result<Option<Observation>>,
    is_decided: &mut dyn FnMut(usize, &Observation) -> bool,
) -> Result<Option<Observation>> {
    while !pending.is_empty() {
        let members = pending.iter().map(|(_, member)| **member).collect_vec();
        if let Some(failure) = run(&members, observations)? {
            return Ok(Some(failure));
        }
        pending.retain(|(index, member)| !is_decided(*index, &observations[member.entry]));
        pending.iter().for_each(|(_, member)| _ = observations.remove(member.entry));
    }
    Ok(None)
}

/// Returns the indices of the members that the build errors in `output` refer to, by line or name.
fn find_failing_members(output: &str, group: &[BatchMember], first_lines: &[usize]) -> Vec<usize> {
    static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"program\.(?:c|f90)"?(?::|, [Ll]ine =? ?|: )(\d+)"#)
            .expect("the pattern is valid")
    });
    let mut failing_indices = Vec::new();
    let mut last_member_index = None;
    for line in output.lines() {
        let number = LOCATION.captures(line).and_then(|captures| captures[1].parse::<usize>().ok());
        let index_by_line =
            number.and_then(|n| first_lines.partition_point(|l| *l <= n).checked_sub(1));
        // The last word of an entry is its program's hash, which all its names carry.
        let is_named = |member: &BatchMember| {
            member
                .entry
                .rsplit('_')
                .next()
                .is_some_and(|hash| hash.len() >= 8 && line.contains(hash))
        };
        let member_index =
            index_by_line.filter(|index| *index < group.len()).or(group.iter().position(is_named));
        // gfortran and the linkers print the location some lines before the error.
        last_member_index = member_index.or(last_member_index);
        let in_stack_dump = line.split_once(".\t").is_some_and(|(n, _)| n.parse::<u8>().is_ok());
        if output_parser::is_error_line(line) || in_stack_dump && member_index.is_some() {
            failing_indices.extend(last_member_index);
        }
    }
    failing_indices.into_iter().unique().collect()
}
