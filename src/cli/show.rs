//! `mapsmith show`.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::global_options::GlobalOptions;
use crate::campaign::{self, ExecutionRecord};
use crate::emit;
use crate::exec::failure::{self, Failure};
use crate::model::{TestCase, analyse};
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;

/// Print a program's source, its features, the rules it relies on, and its results.
#[derive(Args)]
pub struct ShowArgs {
    /// A prefix of the program's id or hash, or a .toml file that contains a program
    id: String,
    /// Print only the source
    #[arg(long, conflicts_with = "ir")]
    source: bool,
    /// Print only the program in its editable TOML form
    #[arg(long)]
    ir: bool,
}

/// Runs `mapsmith show`: prints the source, analysis, latest results and failure messages of the
/// program `args.id`, or only its source or its IR.
pub fn run_command(args: &ShowArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let workspace = globals.open_workspace()?;
    let case = campaign::find_case_for_display(&workspace, &args.id)?;
    let (id, TestCase { program, analysis, .. }) = (case.id(), &case);
    let source = emit::emit_standalone(program, analysis);
    let results = campaign::read_latest_results(&workspace, id)?;
    let failures = failure::load_failures(&workspace, Some(id))?;
    let rules = (analysis.rules.iter())
        .map(|rule| json!({"id": rule.id(), "section": rule.section(), "summary": rule.summary()}));
    let value = json!({
        "id": id,
        "family": program.family,
        "lang": program.lang,
        "depth": program.compute_depth(),
        "source": source,
        "ir": program.to_toml(),
        "features": analysis.features,
        "rules": rules.collect_vec(),
        "legal_in_6": analysis.legal_in_6,
        "results": results,
    });
    globals.print_result(&value, || match args {
        ShowArgs { source: true, .. } => source.clone(),
        ShowArgs { ir: true, .. } => program.to_toml(),
        _ => [
            source.clone(),
            format_analysis(&case),
            format_results(&results),
            format_messages(&failures),
        ]
        .join("\n"),
    })?;
    Ok(ExitStatus::Success)
}

/// Formats the id, the OpenMP versions, the features and the rules of `case`.
fn format_analysis(case: &TestCase) -> String {
    let (id, analysis) = (case.id(), &case.analysis);
    let versions = if analysis.legal_in_6 { "5.2 and 6.0" } else { "5.2, but not 6.0" };
    let mut rules = console::create_table(["rule relied on", "section", "summary"]);
    rules.add_rows(analysis.rules.iter().map(|rule| [rule.id(), rule.section(), rule.summary()]));
    let features = analysis.features.iter().join(", ");
    let legality = analyse(&case.program).map_or_else(
        |rejection| format!("Refused: {rejection}"),
        |_| format!("Legal in OpenMP {versions}."),
    );
    format!("{id}\n{legality}\nFeatures: {features}.\n\n{}\n", rules.trim_fmt())
}

/// Formats `results` as a table of toolchain, variant, outcome and failure signature. If `results`
/// is empty, returns a sentence saying that no campaign has run the program.
fn format_results(results: &[ExecutionRecord]) -> String {
    let mut table = console::create_table(["toolchain", "variant", "outcome", "failure"]);
    for ExecutionRecord { toolchain, variant, outcome, failure } in results {
        let failure = failure.iter().map(|failure| {
            let known = failure.known.iter().map(|id| format!("; known as {id}")).join("");
            format!("{} [{}{known}]", failure.signature, failure.verification_status)
        });
        let failure = failure.collect();
        table.add_row([toolchain.clone(), variant.to_string(), outcome.to_string(), failure]);
    }
    if results.is_empty() {
        "No campaign in this workspace has run this program.".into()
    } else {
        table.trim_fmt()
    }
}

/// Formats the toolchain, variant, message and any suspect reason of each of `failures`.
fn format_messages(failures: &[Failure]) -> String {
    let format_message = |Failure { toolchain, variant, message, suspect, .. }: &Failure| {
        let suspect_line = suspect.iter().map(|reason| format!("Suspect: {reason}.\n")).join("");
        format!("\n{toolchain} ({variant}):\n{}\n{suspect_line}", message.trim_end())
    };
    failures.iter().map(format_message).collect()
}
