//! `mapsmith findings`: list, mark and export.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use itertools::Itertools;
use serde_json::json;

use super::global_options::GlobalOptions;
use crate::finding;
use crate::finding::{Annotations, Finding, Resolution, is_http_url};
use crate::report::{self, TestFormat};
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::util::text::to_single_line;

/// List the workspace's findings, or mark or export one.
#[derive(Args)]
pub struct FindingsArgs {
    /// Also list the built-in findings
    #[arg(long)]
    known: bool,
    /// Print Markdown tables by compiler, with links into this directory of findings
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = "findings")]
    markdown: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    Mark(MarkArgs),
    Export(ExportArgs),
}

/// Record a resolution, an upstream report or a note on a finding. Later runs keep it.
#[derive(Args)]
#[command(group = ArgGroup::new("mark").required(true).multiple(true))]
#[command(group = ArgGroup::new("resolution"))]
struct MarkArgs {
    /// The id of the finding, or of a program that triggered it
    id: String,
    /// The URL of the upstream bug report
    #[arg(long, value_name = "URL", group = "mark")]
    reported: Option<String>,
    /// The finding that has the same root cause
    #[arg(long, alias = "duplicate", value_name = "ID", groups = ["mark", "resolution"])]
    duplicate_of: Option<String>,
    /// The program or mapsmith is at fault
    #[arg(long, groups = ["mark", "resolution"])]
    invalid: bool,
    /// The compiler is at fault; this resolves a suspect finding
    #[arg(long, groups = ["mark", "resolution"])]
    valid: bool,
    /// It is legal by the specification's text, but rejected on purpose or documented as missing
    #[arg(long, groups = ["mark", "ruling"])]
    disputed: bool,
    /// An analysis of the reproducer against the specification
    #[arg(long, value_name = "TEXT", group = "mark")]
    reading: Option<String>,
    /// A language model wrote the --reading text
    #[arg(long, requires = "reading")]
    model_labelled: bool,
    /// A free-form note
    #[arg(long, value_name = "TEXT", group = "mark")]
    note: Option<String>,
    /// Remove the existing marks first
    #[arg(long, group = "mark")]
    clear: bool,
}

/// Write a finding as a regression test for LLVM or GCC, or copy its directory.
#[derive(Args)]
struct ExportArgs {
    /// The id of the finding, or of a program that triggered it
    id: String,
    /// The test suite to write for [default: copy the whole directory]
    #[arg(long, ignore_case = true)]
    format: Option<TestFormat>,
    /// The output directory [default: runs/export]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Runs `mapsmith findings`: marks or exports a finding, or without a subcommand lists them.
pub fn run_command(args: &FindingsArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    match &args.action {
        None => list_findings(args, globals),
        Some(Action::Mark(args)) => mark_finding(args, globals),
        Some(Action::Export(args)) => export_finding(args, globals),
    }?;
    Ok(ExitStatus::Success)
}

/// Prints the workspace's findings, and the built-in ones with `--known`, as a table, Markdown or
/// JSON. The table and the JSON also name the unreadable findings.
fn list_findings(args: &FindingsArgs, globals: &GlobalOptions) -> Result<()> {
    let workspace = globals.open_workspace()?;
    let findings = finding::load_all(&workspace, args.known)?;
    let to_json = |finding: &Finding| {
        json!({
            "id": finding.id,
            "title": finding.title,
            "reproducer": Some(finding.get_reproducer_path(&workspace)).filter(|file| file.exists()),
            "toolchains": finding.list_failing_toolchains(),
            "lang": finding.program.lang,
            "outcome": finding.origin.outcome,
            "divergence": finding.divergence,
            "status": finding.format_status(),
            "marks": finding.annotations,
            "hits": finding.occurrences,
        })
    };
    let unreadable = finding::list_unreadable(&workspace)?;
    let result = json!({
        "findings": findings.iter().map(to_json).collect_vec(),
        "unreadable": unreadable.iter().map(|finding| json!({ "id": finding.id, "cause": finding.cause })).collect_vec(),
    });
    globals.print_result(&result, || match &args.markdown {
        Some(base) => report::format_defect_tables(&findings, base),
        None if findings.is_empty() && unreadable.is_empty() => "No findings in this workspace. \
                `mapsmith minimize` creates them, and `mapsmith findings --known` lists the \
                built-in ones."
            .into(),
        None => {
            let lines = unreadable
                .iter()
                .map(|finding| format!("Unreadable: {}", to_single_line(&finding.cause)));
            [format_findings(&findings)]
                .into_iter()
                .filter(|text| !text.is_empty())
                .chain(lines)
                .join("\n")
        }
    })
}

/// Formats `findings` as a table, with the suspect ones in a second table.
fn format_findings(findings: &[Finding]) -> String {
    let (suspects, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.is_suspect());
    let format_table = |findings: &[&Finding]| {
        let mut table = console::create_table(["finding", "fails on", "status", "title"]);
        for finding in findings {
            let status = [finding.format_status()]
                .into_iter()
                .chain(finding.annotations.reported.clone())
                .join(" ");
            let cells = [
                &finding.id,
                &finding.list_failing_toolchains().join(" "),
                &status,
                &finding.title,
            ];
            table.add_row(cells.map(|cell| to_single_line(cell)));
        }
        table.trim_fmt()
    };
    let suspect_heading =
        "Suspect findings. Resolve each with `mapsmith findings mark ID --valid` or `--invalid`:";
    let parts = [
        (!others.is_empty()).then(|| format_table(&others)),
        (!suspects.is_empty()).then(|| format!("{suspect_heading}\n{}", format_table(&suspects))),
    ];
    parts.into_iter().flatten().join("\n\n")
}

/// Updates the marks of one finding, and the findings that are linked to it as duplicates.
fn mark_finding(args: &MarkArgs, globals: &GlobalOptions) -> Result<()> {
    let workspace = globals.open_workspace()?;
    let findings = finding::load_all(&workspace, true)?;
    let mut finding = finding::get_by_prefix(&findings, &args.id)?.clone();
    finding.check_annotations_readable(&workspace)?;
    let mut marks = if args.clear { Annotations::default() } else { finding.annotations.clone() };
    if let Some(url) = args.reported.as_deref().map(str::trim) {
        ensure!(is_http_url(url), "--reported takes an http or https URL, not {url:?}");
        marks.reported = Some(url.to_owned());
    }
    if let Some(other) = &args.duplicate_of {
        let original = finding::get_by_prefix(&findings, other).context("--duplicate-of")?;
        ensure!(original.id != finding.id, "a finding cannot be a duplicate of itself");
        let status = original.format_status();
        let is_canonical = matches!(
            original.annotations.resolution,
            None | Some(Resolution::Valid | Resolution::Disputed)
        );
        ensure!(
            is_canonical,
            "{} is itself marked {status}; name a finding that is neither invalid nor a duplicate",
            original.id
        );
        marks.resolution = Some(Resolution::DuplicateOf(original.id.clone()));
        if original.program.lang == finding.program.lang
            && original.get_reproducer_path(&workspace).exists()
        {
            let mut widened = original.clone();
            widened.trigger.merge_from(finding.trigger.clone());
            widened.save(&workspace)?;
        }
    } else if args.disputed {
        marks.resolution = Some(Resolution::Disputed);
    } else if args.valid || args.invalid {
        marks.resolution = Some(if args.valid { Resolution::Valid } else { Resolution::Invalid });
    }
    if args.reading.is_some() {
        marks.spec_analysis.clone_from(&args.reading);
        marks.model_labelled = args.model_labelled;
    }
    marks.note = args.note.clone().or(marks.note);
    finding.save_annotations(&workspace, marks)?;
    let duplicate_resolution = Some(Resolution::DuplicateOf(finding.id.clone()));
    // The duplicates of an invalid finding become unresolved again.
    for other in findings
        .iter()
        .filter(|other| args.invalid && other.annotations.resolution == duplicate_resolution)
    {
        other.clone().save_annotations(
            &workspace,
            Annotations { resolution: None, ..other.annotations.clone() },
        )?;
    }
    let result = json!({ "id": finding.id, "status": finding.format_status(), "marks": finding.annotations });
    globals.print_result(&result, || format!("{}: {}", finding.id, finding.format_status()))
}

/// Exports the finding `args.id` as a self-contained directory, or as a test for the upstream suite
/// `args.format`, and prints the path written.
fn export_finding(args: &ExportArgs, globals: &GlobalOptions) -> Result<()> {
    let workspace = globals.open_workspace()?;
    let findings = finding::load_all(&workspace, true)?;
    let finding = finding::get_by_prefix(&findings, &args.id)?;
    let create_default_directory = || {
        workspace.create_runs_directory()?;
        let suite = args.format.map(|format| format.to_string()).unwrap_or_default();
        anyhow::Ok(workspace.get_export_directory().join(suite))
    };
    let output_directory = args.out.clone().map_or_else(create_default_directory, Ok)?;
    let Some(format) = args.format else {
        let directory = finding.export_to(&output_directory)?;
        return globals
            .print_result(&json!({ "finding": directory }), || directory.display().to_string());
    };
    let test = report::write_upstream_test(&output_directory, finding, format)?;
    let file = output_directory.join(&test.name);
    test.caveats.iter().for_each(console::print_warning);
    console::print_info(format_args!("This test belongs in {}/.", test.directory));
    let result = json!({ "test": file, "folder": test.directory, "caveats": test.caveats });
    globals.print_result(&result, || file.display().to_string())
}
