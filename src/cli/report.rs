//! `mapsmith report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::global_options::GlobalOptions;
use crate::sys::exit_status::ExitStatus;
use crate::workflow::advisory::build_advisory;
use crate::workflow::coverage_history;
use crate::{finding, report};

/// Write a static site of the findings, or an advisory for application teams.
#[derive(Args)]
pub struct ReportArgs {
    /// The output directory [default: runs/report]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also show the built-in findings
    #[arg(long, conflicts_with = "advisory")]
    known: bool,
    /// Run all known findings on a toolchain, and write one page on what to avoid there
    #[arg(long)]
    advisory: bool,
    /// The advisory's toolchain [default: a page for each working one]
    #[arg(long = "toolchain", value_name = "T", requires = "advisory")]
    toolchains: Vec<String>,
    /// Exclude the built-in findings from the advisory
    #[arg(long, conflicts_with = "known")]
    no_known: bool,
}

/// Runs `mapsmith report`: writes the HTML site of the findings, or with `--advisory` one page of
/// known defects for each toolchain, and prints the paths.
pub fn run_command(args: &ReportArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let workspace = globals.open_workspace()?;
    if args.out.is_none() {
        workspace.create_runs_directory()?;
    }
    let output_directory = args.out.clone().unwrap_or_else(|| workspace.get_report_directory());
    let findings = finding::load_all(&workspace, args.known || args.advisory && !args.no_known)?;
    if !args.advisory {
        report::check_site_directory(&output_directory, &findings)?;
        let index = report::write_site(
            &output_directory,
            &findings,
            &coverage_history::load_coverage_history(&workspace)?,
        )?;
        let result = json!({ "index": index, "findings": findings.len() });
        globals.print_result(&result, || index.display().to_string())?;
        return Ok(ExitStatus::Success);
    }
    let mut pages = Vec::new();
    let mut advisories = Vec::new();
    for toolchain in &globals.find_working_toolchains(&args.toolchains)? {
        let advisory = build_advisory(toolchain, &findings)?;
        let page = report::write_advisory(&output_directory, &advisory)?;
        let patterns = advisory.list_failing_entries().into_iter().map(|(advice, result)| {
            let workaround = advice.workaround.map(|control| &control.change);
            json!({ "finding": advice.finding.id, "outcome": result.outcome, "workaround": workaround })
        });
        let patterns = patterns.collect_vec();
        advisories
            .push(json!({ "toolchain": toolchain.name(), "page": page, "patterns": patterns }));
        pages.push(page);
    }
    let format_paths = || pages.iter().map(|page| page.display()).join("\n");
    globals.print_result(&json!({ "advisories": advisories }), format_paths)?;
    Ok(ExitStatus::Success)
}
