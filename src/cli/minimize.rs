//! `mapsmith minimize`.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use super::global_options::{GlobalOptions, parse_duration};
use crate::campaign::find_case;
use crate::diagnose::Divergence;
use crate::finding::{self, Finding, Reproducibility};
use crate::store::Workspace;
use crate::sys::cancel::CancellationToken;
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::toolchain::{Outcome, Toolchain};
use crate::triage::{Conclusion, find_failure, minimize_failure, refresh_finding};
use crate::util::text::to_single_line;
use crate::workflow::backlog::{BacklogResult, BacklogScope, SkipReason, SkippedFailure};

/// Reduce a failing program, confirm it, derive controls, and write the finding.
#[derive(Args)]
pub struct MinimizeArgs {
    /// A program's id or a unique prefix of it, or a program's TOML file
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    id: Option<String>,
    /// Minimize every failure that matches no finding
    #[arg(long)]
    all: bool,
    /// Regenerate the finding ID, or with --all every finding in the workspace, under the same id
    #[arg(long)]
    refresh: bool,
    /// Reduce on this toolchain; repeatable [default: where the program failed]
    #[arg(long, value_name = "NAME|PATH")]
    toolchain: Vec<String>,
    /// Stop after this duration, such as 90s or 10m; the same command resumes
    #[arg(long, value_parser = parse_duration)]
    time: Option<Duration>,
}

/// The result of minimizing one failure.
#[derive(Serialize)]
struct MinimizeReport {
    program: String,
    toolchain: String,
    /// A [`Reliability`], or `stopped`.
    verdict: String,
    #[serde(rename = "new")]
    is_new: bool,
    id: Option<String>,
    title: Option<String>,
    finding: Option<PathBuf>,
    reproducer: Option<PathBuf>,
    controls: Vec<ControlReport>,
    divergence: Option<Divergence>,
    #[serde(skip)]
    text: String,
}

#[derive(Serialize)]
struct ControlReport {
    change: String,
    source: PathBuf,
    outcome: Outcome,
}

/// Runs `mapsmith minimize`: reduces the failure of the program `args.id`, or without an id all
/// stored failures, and prints the conclusions. `--refresh` refreshes existing findings instead.
pub fn run_command(args: &MinimizeArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let workspace = globals.open_workspace()?;
    let case = args
        .id
        .as_ref()
        .filter(|_| !args.refresh)
        .map(|id| find_case(&workspace, id))
        .transpose()?;
    workspace.create_runs_directory()?;
    let discovery = globals.discover_toolchains(&args.toolchain, Default::default())?;
    let mut toolchains = discovery.working.clone();
    let selected_count = toolchains.len();
    if !args.toolchain.is_empty() {
        // The other toolchains are still used for cross-checks.
        toolchains.extend(globals.find_working_toolchains(&[]).unwrap_or_default());
        toolchains = toolchains.into_iter().unique_by(|other| other.name().to_owned()).collect();
    }
    let cancellation = CancellationToken::default().with_timeout(args.time);
    let toolchains = crate::toolchain::bind_cancellation(&toolchains, cancellation);
    if args.refresh {
        return refresh_findings(args.id.as_deref(), &workspace, &toolchains, globals);
    }
    let is_selected =
        |name: &str| toolchains[..selected_count].iter().map(Toolchain::name).contains(name);
    let Some(case) = case else {
        let scope = BacklogScope {
            workspace: &workspace,
            toolchains: &toolchains,
            is_selected: &is_selected,
            campaign: None,
            includes_known: true,
            cancellation,
        };
        let backlog = scope.minimize_failures()?;
        let reports = backlog.conclusions.iter().map(|(failure, conclusion)| {
            MinimizeReport::new(&workspace, &failure.id, &failure.toolchain, conclusion)
        });
        print_reports(globals, reports.collect(), &backlog.skipped)?;
        let is_requested =
            |name: &str| args.toolchain.is_empty() || discovery.contains_toolchain(name);
        return Ok(compute_backlog_status(&backlog, is_requested, cancellation.is_cancelled()));
    };
    let failure = find_failure(&workspace, &toolchains[..selected_count], &case)?;
    let conclusion = minimize_failure(&workspace, &toolchains, &failure)?;
    let status = if is_stopped(&conclusion) { ExitStatus::Incomplete } else { ExitStatus::Success };
    let report = MinimizeReport::new(&workspace, &failure.id, &failure.toolchain, &conclusion);
    globals.print_result(&report, || report.text.clone())?;
    Ok(status)
}

/// Regenerates the finding that `id_prefix` names or, without one, every finding in the workspace.
fn refresh_findings(
    id_prefix: Option<&str>,
    workspace: &Workspace,
    toolchains: &[Toolchain],
    globals: &GlobalOptions,
) -> Result<ExitStatus> {
    let findings = match id_prefix {
        Some(prefix) => {
            vec![finding::get_by_prefix(&finding::load_all(workspace, true)?, prefix)?.clone()]
        }
        None => finding::load_from_workspace(workspace)?,
    };
    let (mut reports, mut status) = (Vec::new(), ExitStatus::Success);
    for finding in &findings {
        console::print_info(format_args!("Refreshing {}.", finding.id));
        let conclusion = refresh_finding(workspace, toolchains, finding)?;
        reports.push(MinimizeReport::new(
            workspace,
            &finding.id,
            &finding.origin.toolchain,
            &conclusion,
        ));
        if is_stopped(&conclusion) {
            status = ExitStatus::Incomplete;
            break;
        }
    }
    match (id_prefix, &reports[..]) {
        (Some(_), [report]) => globals.print_result(report, || report.text.clone())?,
        _ => print_reports(globals, reports, &[])?,
    }
    Ok(status)
}

/// Whether the minimization was interrupted before it finished.
fn is_stopped(conclusion: &Conclusion) -> bool {
    matches!(conclusion, Conclusion::Stopped { .. })
}

/// Returns the exit status of `minimize --all`. A skipped failure counts only if `is_requested`
/// returns true for the name of its toolchain.
fn compute_backlog_status(
    backlog: &BacklogResult,
    is_requested: impl Fn(&str) -> bool,
    is_cancelled: bool,
) -> ExitStatus {
    let mut is_incomplete =
        is_cancelled || backlog.conclusions.iter().any(|(_, conclusion)| is_stopped(conclusion));
    for failure in backlog.skipped.iter().filter(|failure| is_requested(&failure.key.toolchain)) {
        match failure.reason {
            SkipReason::ToolchainUnavailable => return ExitStatus::EnvironmentError,
            SkipReason::ProgramUnavailable | SkipReason::Interrupted => is_incomplete = true,
            SkipReason::ToolchainNotSelected | SkipReason::BatchOnly => {}
        }
    }
    if is_incomplete { ExitStatus::Incomplete } else { ExitStatus::Success }
}

/// Prints the result of `minimize --all`: a table of the findings, then the other failures.
fn print_reports(
    globals: &GlobalOptions,
    reports: Vec<MinimizeReport>,
    skipped: &[SkippedFailure],
) -> Result<()> {
    let format_text = || {
        let (with_finding, others): (Vec<_>, Vec<_>) =
            reports.iter().partition(|report| report.id.is_some());
        let mut table = console::create_table(["finding", "reductions", "title"]);
        let counts = with_finding.iter().counts_by(|report| &report.id);
        for report in with_finding.iter().unique_by(|report| &report.id) {
            let [id, title] =
                [&report.id, &report.title].map(|text| text.clone().unwrap_or_default());
            table.add_row([id, counts[&report.id].to_string(), title]);
        }
        let skipped = skipped.iter().map(|SkippedFailure { program, key, reason }| {
            let signature = to_single_line(&key.get_cause().to_string());
            format!("{program} on {} ({signature}) was not minimized: {reason}.", key.toolchain)
        });
        let others = others.iter().map(|report| report.text.clone()).chain(skipped).join("\n");
        match (with_finding.is_empty(), others.is_empty()) {
            (true, true) => "Nothing to minimize: no failure awaits reduction.".into(),
            (true, false) => others,
            (false, _) => format!("{table}\n{others}"),
        }
    };
    globals
        .print_result(&serde_json::json!({ "results": reports, "skipped": skipped }), format_text)
}

impl MinimizeReport {
    /// Builds the text and JSON fields that report the `conclusion` of minimizing the program `id`:
    /// not reproduced, stopped early, or a finding with its reproducer and controls.
    fn new(
        workspace: &Workspace,
        id: &str,
        toolchain: &str,
        conclusion: &Conclusion,
    ) -> MinimizeReport {
        let build_empty_report = |verdict: String, text: String| MinimizeReport {
            program: id.to_owned(),
            toolchain: toolchain.to_owned(),
            verdict,
            is_new: false,
            id: None,
            title: None,
            finding: None,
            reproducer: None,
            controls: Vec::new(),
            divergence: None,
            text,
        };
        match conclusion {
            Conclusion::NotReproduced => build_empty_report(
                Reproducibility::NotReproduced.to_string(),
                format!(
                    "{id}: the failure did not reproduce on {toolchain}; no finding was written."
                ),
            ),
            Conclusion::Stopped { best } => {
                let mut text = format!("{id}: stopped early; the same command resumes.");
                if let Some(file) = best {
                    let _ =
                        write!(text, "\nThe smallest failing program so far: {}", file.display());
                }
                MinimizeReport {
                    reproducer: best.clone(),
                    ..build_empty_report("stopped".into(), text)
                }
            }
            Conclusion::Found { finding, is_new } => {
                let directory = finding.get_directory(workspace);
                let files =
                    finding.list_control_files().into_iter().map(|file| directory.join(file));
                let controls =
                    finding.controls.iter().zip(files).map(|(control, source)| ControlReport {
                        change: control.change.clone(),
                        source,
                        outcome: control.outcome,
                    });
                let text = format_finding(workspace, finding, *is_new);
                MinimizeReport {
                    toolchain: finding.origin.toolchain.clone(),
                    is_new: *is_new,
                    id: Some(finding.id.clone()),
                    title: Some(finding.title.clone()),
                    reproducer: Some(finding.get_reproducer_path(workspace)),
                    controls: controls.collect(),
                    divergence: finding.divergence.clone(),
                    finding: Some(directory),
                    ..build_empty_report(finding.confirmation.reproducibility.to_string(), text)
                }
            }
        }
    }
}

/// Formats the reproducer, title, confirmation, controls and paths of `finding`.
fn format_finding(workspace: &Workspace, finding: &Finding, is_new: bool) -> String {
    let Finding { title, origin, confirmation, source, .. } = finding;
    let heading = match (finding.is_suspect(), is_new) {
        (true, _) => "Suspect (the program may be at fault)".to_owned(),
        (false, true) => "New finding".to_owned(),
        (false, false) => format!("Known finding ({})", finding.format_status()),
    };
    let controls =
        match finding.controls.iter().map(|control| format!("  - {}\n", control.change)).join("") {
            list if list.is_empty() => "No single change makes it pass.\n".to_owned(),
            list => format!("It passes with any one of these changes:\n{list}"),
        };
    let divergence = finding.divergence.as_ref().map_or(String::new(), |divergence| {
        let Divergence { key, construct, line, expected, actual, rule, layer_reason, .. } = divergence;
        format!(
            "{}:{line}  {construct}\n  expected: {expected} (OpenMP 5.2 §{})\n  actual:   {actual}\n  layer:    {} ({layer_reason})\n\n",
            Finding::format_source_name(&finding.program), rule.section(), key.layer,
        )
    });
    format!(
        "{source}\n{heading}: {title}\n{divergence}{} on {} ({}); {confirmation}\n{}\n\n{controls}\n\
         Reproducer: {}\nFinding:    {}",
        origin.outcome,
        origin.toolchain,
        origin.variant,
        origin.message,
        finding.get_reproducer_path(workspace).display(),
        finding.get_directory(workspace).display(),
    )
}
