//! Batch scripts, and their submission with `sbatch`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::sbatch::ARRAY_VARIABLE;
use crate::store;
use crate::sys::exit_status::EnvironmentError;

/// A batch script, and the command that submits it.
#[derive(Clone, Debug, Serialize)]
pub struct Job {
    /// The path of the script.
    pub file: PathBuf,
    /// The text of the script.
    pub script: String,
    /// The arguments of `sbatch`, up to the dependency and the file.
    pub options: Vec<String>,
}

/// The jobs of a campaign.
#[derive(Clone, Debug, Serialize)]
pub struct Jobs {
    /// The campaign's id.
    pub campaign: String,
    /// The campaign's seed.
    pub seed: u64,
    /// The array of shards.
    pub fuzz: Job,
    /// The job that follows the array.
    pub merge: Job,
    /// The recheck that the merge submits, to run on another node.
    pub confirm: Job,
    #[serde(skip)]
    pub(super) grammars: Vec<(PathBuf, String)>,
}

/// Quotes `arguments` for a shell and joins them.
pub(super) fn format_shell_line<'a>(
    arguments: impl IntoIterator<Item = &'a String>,
) -> Result<String> {
    Ok(shlex::try_join(arguments.into_iter().map(String::as_str))?)
}

/// Returns `path` as a string, or an error if it is not UTF-8.
pub(super) fn path_to_string(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).with_context(|| format!("{} is not UTF-8", path.display()))
}

impl Job {
    /// Returns the arguments of `sbatch`, for a job that starts after the job `dependency_id`.
    fn build_arguments(&self, dependency_id: Option<&str>) -> Result<Vec<String>> {
        let mut arguments = vec!["--parsable".to_owned()];
        arguments.extend(self.options.iter().cloned());
        arguments.extend(dependency_id.map(|job| format!("--dependency=afterany:{job}")));
        arguments.push(path_to_string(&self.file)?);
        Ok(arguments)
    }

    /// Submits the job, and returns its id.
    fn run_sbatch(&self, dependency_id: Option<&str>) -> Result<String> {
        let mut sbatch = Command::new("sbatch");
        let output = sbatch
            .args(self.build_arguments(dependency_id)?)
            .env_remove(ARRAY_VARIABLE)
            .output()
            .context(EnvironmentError(
                "cannot run sbatch; without Slurm, use `fuzz --shard I/N`".into(),
            ))?;
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        ensure!(output.status.success(), EnvironmentError(stderr));
        // A site's plug-in may print first; the last line is `id` or `id;cluster`.
        let stdout = String::from_utf8_lossy(&output.stdout);
        let id = stdout.lines().last().and_then(|line| line.split(';').next()).unwrap_or_default();
        ensure!(
            id.parse::<u64>().is_ok(),
            EnvironmentError(format!("sbatch printed no job id: {stdout:?}"))
        );
        Ok(id.to_owned())
    }
}

impl Jobs {
    /// The scripts, and the commands that would submit them.
    pub fn format_dry_run(&self) -> Result<String> {
        let scripts = [&self.fuzz, &self.merge, &self.confirm]
            .map(|job| format!("==> {} <==\n{}\n", job.file.display(), job.script));
        let fuzz = format_shell_line(&self.fuzz.build_arguments(None)?)?;
        let merge = format_shell_line(&self.merge.build_arguments(Some("ARRAY_JOB_ID"))?)?;
        Ok(format!("{}sbatch {fuzz}\nsbatch {merge}", scripts.concat()))
    }

    /// Writes the scripts and submits them. Returns the ids of the array and of the merge.
    pub fn submit_jobs(&self) -> Result<(String, String)> {
        for job in [&self.fuzz, &self.merge, &self.confirm] {
            store::write_script(&job.file, &job.script)?;
        }
        self.grammars.iter().try_for_each(|(file, text)| store::write_file(file, text))?;
        let array = self.fuzz.run_sbatch(None)?;
        let merge = self.merge.run_sbatch(Some(&array)).with_context(|| {
            format!("job {array} is queued, its merge is not: run `mapsmith merge` after it")
        })?;
        Ok((array, merge))
    }
}
