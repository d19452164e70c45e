//! `mapsmith recheck`.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::global_options::GlobalOptions;
use crate::finding;
use crate::recheck::pending::PendingChanges;
use crate::recheck::{Change, RecheckReport, RecheckResult, recheck_findings};
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::util::text::to_single_line;
use crate::workflow::CompilerHistory;
use crate::workflow::problem::{Problem, get_exit_status};

/// Rerun findings on the current compilers, and list each as fixed, failing, changed or regressed.
#[derive(Args)]
pub struct RecheckArgs {
    /// The findings to run [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// A toolchain's name, or the path of a compiler or build tree [default: every working one]
    #[arg(long = "toolchain", value_name = "T")]
    toolchains: Vec<String>,
    /// Exclude the built-in findings
    #[arg(long)]
    no_known: bool,
}

/// Runs `mapsmith recheck`: reruns the findings `args.ids`, or all, on the working toolchains and
/// prints the results. The exit status tells whether a result changed or a problem occurred.
pub fn run_command(args: &RecheckArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let workspace = globals.open_workspace()?;
    let mut findings = finding::load_all(&workspace, !args.no_known)?;
    if !args.ids.is_empty() {
        let selected: Vec<_> =
            args.ids.iter().map(|id| finding::get_by_prefix(&findings, id)).try_collect()?;
        findings = selected.into_iter().unique_by(|finding| &finding.id).cloned().collect();
    }
    let discovery = globals.discover_toolchains(&args.toolchains, Default::default())?;
    let langs = findings.iter().map(|finding| finding.program.lang).unique().collect_vec();
    let mut problems = discovery.list_problems(&langs, &CompilerHistory::default());
    let mut pending = PendingChanges::from_workspace(&workspace, "recheck");
    let RecheckReport { mut results, skipped, stopped } =
        recheck_findings(&workspace, &discovery.working, &findings, &pending, None)?;
    pending.merge_changes(&mut results)?;
    problems.extend(stopped.iter().map(Problem::from_stopped));
    if !skipped.is_empty() {
        let message = format!("{} rechecks did not finish", skipped.len());
        problems.push(Problem::from_early_end("recheck", message));
    }
    if !results.is_empty() && results.iter().all(|result| result.change == Change::NotTested) {
        let message = "nothing was tested: no reproducer passed or failed";
        problems.push(Problem::from_early_end("recheck", message));
    }
    globals.print_result(
        &json!({ "results": results, "skipped": skipped, "problems": problems }),
        || match results.is_empty() && problems.is_empty() {
            true => "No findings to recheck.".into(),
            false => format!("{}\n{}", format_results(&results), problems.iter().join("\n")),
        },
    )?;
    pending.mark_reported()?;
    args.ids.is_empty().then(|| finding::check_readable(&workspace, "")).transpose()?;
    Ok(get_exit_status(&problems, results.iter().any(|result| result.change.is_changed())))
}

/// Formats the results that did not pass as a table, followed by the count of each change.
fn format_results(results: &[RecheckResult]) -> String {
    let mut table = console::create_table(["result", "toolchain", "finding", "title"]);
    let listed = results.iter().filter(|result| result.change < Change::Passing);
    for RecheckResult { finding, title, change, compared_with, run_result: execution } in listed {
        let other_version = compared_with.as_ref().filter(|old| **old != execution.version);
        let since =
            other_version.filter(|_| change.is_changed()).map(|old| format!(" since {old}"));
        let result = format!("{change}{}", since.unwrap_or_default());
        let toolchain = format!("{} ({})", execution.toolchain, execution.variant.mode);
        table.add_row([&result, &toolchain, finding, title].map(|text| to_single_line(text)));
    }
    let counts = results.iter().map(|result| result.change).dedup_with_count();
    let totals = counts.map(|(count, change)| format!("{count} {change}")).join(", ");
    if table.is_empty() { totals } else { format!("{}\n\n{totals}", table.trim_fmt()) }
}
