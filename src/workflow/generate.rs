//! Writing a campaign's programs out without running them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::campaign::corpus::{write_program, write_unless_edited};
use crate::campaign::lookup::get_generated_directory;
use crate::campaign::program_stream::ProgramStream;
use crate::campaign::{Manifest, Settings};
use crate::emit;
use crate::finding::FindingIndex;
use crate::ir::Features;
use crate::model::TestCase;
use crate::store::{self, Workspace};
use crate::sys::cancel::CancellationToken;
use crate::sys::console;

/// The result of [`generate_sources`].
#[derive(Debug, Serialize)]
pub struct GenerationResult {
    /// The seed.
    pub seed: u64,
    /// The programs, in order.
    pub programs: Vec<SourceFile>,
    /// The number of triples that they cover.
    pub triples: usize,
}

/// One standalone program on disk.
#[derive(Debug, Serialize)]
pub struct SourceFile {
    /// The program's id.
    pub id: String,
    /// The path of the source file.
    pub source: PathBuf,
    /// The features that the program uses.
    pub features: Features,
}

/// Writes the first `count` programs to `output_directory`, and their IR to the workspace for `show`.
pub fn generate_sources(
    settings: Settings,
    count: u64,
    workspace: &Workspace,
    output_directory: &Path,
) -> Result<GenerationResult> {
    let manifest = Manifest::from_settings(settings, workspace, &[], &FindingIndex::default())?;
    store::create_directory(output_directory)?;
    let can_store_programs = store::ok_or_warn(workspace.create_runs_directory()).is_some();
    let (mut programs, mut triples) = (Vec::new(), HashSet::new());
    let progress_bar = console::create_progress_bar(count);
    for indexed_case in
        ProgramStream::new(&manifest, count, |_| true, CancellationToken::default())?
    {
        let TestCase { program, analysis, .. } = indexed_case?.case;
        let id = program.compute_id();
        let source = output_directory.join(format!("{id}.{}", program.lang.get_file_extension()));
        if !write_unless_edited(&source, &emit::emit_standalone(&program, &analysis))? {
            let path = source.display();
            console::print_warning(format_args!(
                "{path} differs from the generated source; not replaced"
            ));
        }
        if can_store_programs {
            write_program(&get_generated_directory(workspace), &id, &program)?;
        }
        triples.extend(analysis.coverage);
        programs.push(SourceFile { id, source, features: analysis.features });
        progress_bar.inc(1);
    }
    progress_bar.finish_and_clear();
    Ok(GenerationResult { seed: manifest.settings.seed, programs, triples: triples.len() })
}
