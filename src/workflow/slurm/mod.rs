//! A campaign as Slurm jobs: an array of shards, then a merge, then a recheck on another node.

mod job;
pub mod sbatch;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::campaign::{Family, Settings, SweepMode, get_campaign_directory};
use crate::generate::Grammar;
use crate::store::Workspace;
pub use job::{Job, Jobs};
use job::{format_shell_line, path_to_string};
use sbatch::{ARRAY_VARIABLE, SiteOptions};

/// The time that a job gets beyond its own limit, to probe the toolchains and to save its results.
const MARGIN_MINUTES: u64 = 10;
/// How long before the time limit Slurm sends `SIGUSR1`. It may be up to a minute earlier, so this
/// is far below the margin.
const WARNING_SECONDS: u64 = 60;

/// The parameters of a campaign to submit to Slurm.
pub struct SubmissionRequest<'a> {
    /// The workspace, which every node must see at the same path.
    pub workspace: &'a Workspace,
    /// The command line that starts mapsmith on a node, with its global options.
    pub mapsmith_command: Vec<String>,
    /// Which programs to test.
    pub settings: Settings,
    /// The number of tasks.
    pub shards: u32,
    /// The most tasks that run at once.
    pub throttle: Option<u32>,
    /// The number of programs in all. With one, a task requeues itself until it is done.
    pub count: Option<u64>,
    /// The time of each task.
    pub time: Duration,
    /// The time of the merge.
    pub merge_time: Duration,
    /// Further options of `fuzz`.
    pub fuzz_options: Vec<String>,
    /// The user's options for `sbatch`.
    pub site_options: SiteOptions,
}

impl SubmissionRequest<'_> {
    fn get_campaign_directory(&self) -> PathBuf {
        get_campaign_directory(self.workspace, &self.settings.compute_id())
    }

    /// Returns the path and text of a copy of each family's grammar, or `None` for a built-in one.
    /// The original file may change while the job is queued.
    fn list_grammar_copies(&self) -> Vec<Option<(PathBuf, String)>> {
        let create_copy = |(index, family): (usize, &Family)| {
            let is_built_in = Grammar::load_builtin(&family.name)
                .is_ok_and(|grammar| grammar.source() == family.grammar);
            let file = self.get_campaign_directory().join(format!("grammar-{index}.toml"));
            (!is_built_in).then(|| (file, family.grammar.clone()))
        };
        self.settings.families.iter().enumerate().map(create_copy).collect()
    }

    /// Iterates over one `--toolchain=NAME` argument for each toolchain in the settings.
    fn iter_toolchain_options(&self) -> impl Iterator<Item = String> {
        self.settings.toolchains.iter().map(|name| format!("--toolchain={name}"))
    }

    /// Returns the `mapsmith fuzz` command line that all shards share.
    fn build_fuzz_command(&self) -> Result<Vec<String>> {
        let settings = &self.settings;
        let mut arguments = self.mapsmith_command.clone();
        arguments.extend(["fuzz".into(), format!("--seed={}", settings.seed)]);
        for (family, copy) in settings.families.iter().zip(self.list_grammar_copies()) {
            let name = copy.map_or(Ok(family.name.clone()), |(file, _)| path_to_string(&file))?;
            arguments.push(format!("--family={name}"));
        }
        arguments.push(format!("--depth={}", settings.depths));
        arguments.extend(settings.langs.iter().map(|lang| format!("--lang={lang}")));
        arguments.extend(settings.require.iter().map(|feature| format!("--require={feature}")));
        arguments.extend(settings.exclude.iter().map(|feature| format!("--exclude={feature}")));
        arguments.extend((!settings.use_seeds).then(|| "--no-seeds".into()));
        arguments.extend((!settings.use_known).then(|| "--no-known".into()));
        arguments.extend((!settings.guided).then(|| "--no-guidance".into()));
        arguments.extend((settings.sweep == SweepMode::Off).then(|| "--no-sweep".into()));
        arguments.extend(self.iter_toolchain_options());
        arguments.push(match self.count {
            Some(count) => format!("--count={count}"),
            None => format!("--time={}", self.time.as_secs_f64()),
        });
        arguments.extend(self.fuzz_options.iter().cloned());
        Ok(arguments)
    }

    /// Builds the job `name` with the script `body`. `array_options` is empty unless it is an array.
    fn build_job(
        &self,
        name: &str,
        time: Duration,
        array_options: &[String],
        body: &str,
    ) -> Result<Job> {
        // Slurm expands `%` in the name of an output file, unless the name holds a backslash.
        let directory = path_to_string(&self.get_campaign_directory())?;
        ensure!(!directory.contains('\\'), "Slurm cannot write logs under a path with a backslash");
        let job_id_pattern = if array_options.is_empty() { "%j" } else { "%A_%a" };
        let common_options = [
            format!("--job-name=mapsmith-{name}"),
            format!("--time={}", time.as_secs().div_ceil(60) + MARGIN_MINUTES),
            format!("--output={}/{name}-{job_id_pattern}.out", directory.replace('%', "%%")),
            "--open-mode=append".into(),
            "--requeue".into(),
        ];
        Ok(Job {
            file: self.get_campaign_directory().join(format!("{name}.sh")),
            script: format!("#!/bin/bash\n{body}"),
            options: [&common_options, array_options, &self.site_options.common].concat(),
        })
    }

    /// Builds the scripts and their `sbatch` options. It probes no toolchain, because this may be a
    /// login node.
    pub fn build_jobs(&self) -> Result<Jobs> {
        let (shards, campaign) = (self.shards, self.settings.compute_id());
        let array = [
            format!("--array={}", self.site_options.format_array(shards, self.throttle)?),
            format!("--signal=B:USR1@{WARNING_SECONDS}"),
        ];
        // One task's `SLURM_JOB_ID` is the id of the array, which names all its tasks.
        let fuzz = format!(
            "# Near the time limit: let mapsmith save its work, and go back into the queue.\n\
             trap 'kill -TERM \"$!\"; wait; \
             scontrol requeue \"${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID\"' USR1\n\
             {} --shard=\"$SLURM_ARRAY_TASK_ID/{shards}\" --resume &\n\
             wait \"$!\"\n",
            format_shell_line(&self.build_fuzz_command()?)?
        );
        let mapsmith = format_shell_line(&self.mapsmith_command)?;
        let toolchains = format_shell_line(&self.iter_toolchain_options().collect_vec())?;
        let known_option = if self.settings.use_known { "" } else { " --no-known" };
        let recheck = format!("exec {mapsmith} recheck {toolchains}{known_option}\n");
        let confirm = self.build_job("confirm", self.merge_time, &[], &recheck)?;
        // The last `--exclude` replaces earlier ones, so it repeats the user's nodes.
        let excluded_nodes = match &self.site_options.excluded_nodes {
            Some(nodes) => format_shell_line([&format!("{nodes},")])?,
            None => String::new(),
        };
        let merge = format!(
            "{mapsmith} merge {campaign} --time={}\n\
             status=$?\n\
             # Status 1 means new findings, and 3 or 4 may come with some: run them again on another node, if there is one.\n\
             if ((status != 0 && status != 2)); then\n    \
             unset {ARRAY_VARIABLE}\n    \
             sbatch {} --exclude={excluded_nodes}\"$SLURMD_NODENAME\" {} ||\n        \
             echo 'The findings were confirmed on this node only.' >&2\n\
             fi\n\
             exit \"$status\"\n",
            self.merge_time.as_secs_f64(),
            format_shell_line(&confirm.options)?,
            format_shell_line([&path_to_string(&confirm.file)?])?
        );
        Ok(Jobs {
            campaign,
            seed: self.settings.seed,
            fuzz: self.build_job("fuzz", self.time, &array, &fuzz)?,
            merge: self.build_job("merge", self.merge_time, &[], &merge)?,
            confirm,
            grammars: self.list_grammar_copies().into_iter().flatten().collect(),
        })
    }
}
