//! Long campaigns and large workspaces, measured on separate processes of this binary.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::context::{BenchmarkRunner, Measurement};
use super::process::{ResourceUsage, measure_command};
use crate::campaign::Manifest;
use crate::campaign::program_stream::ProgramStream;
use crate::finding::FindingIndex;
use crate::ir::Program;
use crate::store::{self, Workspace};
use crate::sys::cancel::{self, CancellationToken};

const STUB_LAUNCHER: &str = include_str!("stand-in.sh");

/// Runs this binary with `arguments` in the directory `workspace`.
fn measure_mapsmith(workspace: &Path, arguments: &[&str]) -> Result<ResourceUsage> {
    measure_command(Command::new(std::env::current_exe()?).current_dir(workspace).args(arguments))
}

impl BenchmarkRunner<'_> {
    /// Creates a workspace with the toolchain `stand-in`: gcc, with a launcher that replaces each
    /// program with an empty kernel.
    fn create_stub_workspace(&self) -> Result<tempfile::TempDir> {
        let directory = tempfile::tempdir_in(self.context.workspace.root())?;
        let script = directory.path().join("stand-in.sh");
        store::write_script(&script, STUB_LAUNCHER)?;
        let launcher = shlex::try_quote(&script.to_string_lossy())?.into_owned();
        let entry = toml::toml! {
            [toolchains.stand-in]
            extends = "gcc-cpu"
            c = "gcc"
            c-batch = 512
            flag-sets = ["-O0"]
            build-launcher = launcher
        };
        store::write_file(&directory.path().join("mapsmith.toml"), entry.to_string())?;
        Ok(directory)
    }

    /// Measures the peak memory of a short and a long campaign.
    pub(super) fn measure_peak_memory(&self) -> Result<Vec<Measurement>> {
        let measure_campaign = |program_count: u64| {
            let (count, jobs) = (
                format!("--count={program_count}"),
                format!("--jobs={}", self.context.options.jobs),
            );
            let arguments =
                ["fuzz", "--toolchain=stand-in", "--lang=c", "--no-known", &count, &jobs];
            let ResourceUsage { seconds, peak_mib } =
                measure_mapsmith(self.create_stub_workspace()?.path(), &arguments)?;
            Ok(Measurement {
                measure: format!("peak memory at {program_count} programs"),
                value: peak_mib,
                unit: "MiB",
                target: "under 200, and flat",
                detail: format!("in {seconds:.0} s, with a stub compiler"),
            })
        };
        [self.options.long_campaign_count.div_ceil(100), self.options.long_campaign_count]
            .map(measure_campaign)
            .into_iter()
            .collect()
    }

    /// Measures the startup time of commands in a workspace with a large corpus.
    pub(super) fn measure_large_workspace(&self) -> Result<Vec<Measurement>> {
        let directory = self.create_stub_workspace()?;
        let id = self.fill_corpus(&Workspace::open(directory.path())?)?;
        let fuzz_arguments = ["fuzz", "--toolchain=stand-in", "--lang=c", "--count=0"];
        // The first run probes the toolchain, which is not part of the measurement.
        measure_mapsmith(directory.path(), &fuzz_arguments)?;
        let commands: [(&str, &[&str]); 3] = [
            ("show", &["show", &id]),
            ("findings", &["findings"]),
            ("the start of fuzz", &fuzz_arguments),
        ];
        let measure_startup = |(name, arguments)| {
            Ok(Measurement {
                measure: format!("{name}, with {} stored programs", self.options.stored_count),
                value: measure_mapsmith(directory.path(), arguments)?.seconds,
                unit: "s",
                target: "under 1",
                detail: String::new(),
            })
        };
        commands.map(measure_startup).into_iter().collect()
    }

    /// Stores real programs, which differ in their repeat counts. Returns the id of the last.
    fn fill_corpus(&self, workspace: &Workspace) -> Result<String> {
        let manifest = Manifest::from_settings(
            self.settings.clone(),
            workspace,
            &[],
            &FindingIndex::default(),
        )?;
        let programs = ProgramStream::new(&manifest, 32, |_| true, CancellationToken::default())?
            .map(|indexed_case| Ok(indexed_case?.case.program));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        let mut id = String::new();
        for (index, program) in (0..self.options.stored_count).zip(programs.iter().cycle()) {
            let repeat_count = (index / programs.len() as u64) as u32;
            let program = Program { repeat_count, ..program.clone() };
            id = program.compute_id();
            store::write_file(
                &workspace.get_corpus_directory().join(format!("{id}.toml")),
                program.to_toml(),
            )?;
            ensure!(!cancel::is_signalled(), "interrupted");
        }
        Ok(id)
    }
}
