//! Renders the result of `nightly` or `merge` as Markdown and as JUnit XML.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::result::NightlyResult;
use crate::campaign::Summary;
use crate::recheck::run::format_test_name;
use crate::recheck::{Change, SkippedRecheck};
use crate::report;
use crate::store::{self, Workspace};
use crate::util::markdown::{escape_text, format_table};
use crate::workflow::problem::Problem;

const TIME_FORMAT: &str = "%F %T UTC";

/// The paths of the Markdown summary and of the JUnit XML.
pub(super) fn get_paths(workspace: &Workspace) -> (PathBuf, PathBuf) {
    let directory = report::get_site_directory(workspace);
    (directory.join("summary.md"), directory.join("junit.xml"))
}

/// Writes `summary.md` and `junit.xml`.
pub(super) fn write_reports(result: &NightlyResult) -> Result<()> {
    store::write_file(&result.summary, result.to_string())?;
    store::write_file(&result.junit, build_junit_report(result).to_string()?)
}

/// Replaces both files with `problem`, for a run that began at `start_time` and has no result.
pub fn write_without_result(
    workspace: &Workspace,
    start_time: Timestamp,
    problem: &Problem,
) -> Result<()> {
    let (summary_path, junit_path) = get_paths(workspace);
    let (time, message) = (start_time.strftime(TIME_FORMAT), escape_text(&problem.to_string()));
    let summary = format!("# mapsmith: no result\n\nStarted {time}.\n\n{message}\n");
    store::write_file(&summary_path, summary)?;
    let report = build_report(start_time, [("run", vec![build_error_case(problem)])]);
    store::write_file(&junit_path, report.to_string()?)
}

/// Writes a heading and a table, or nothing if there are no `rows`.
fn write_section<const COLUMNS: usize>(
    f: &mut fmt::Formatter,
    title: &str,
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> fmt::Result {
    let rows = rows.map(|row| row.iter().map(|text| escape_text(text)).collect_vec()).collect_vec();
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, "\n## {title}\n\n{}", format_table(header.map(str::to_owned).into(), rows))
}

/// Writes the Markdown heading `title` and the totals of `summary` as a bullet list.
fn write_totals(f: &mut fmt::Formatter, title: &str, summary: &Summary) -> fmt::Result {
    let lines =
        summary.format_totals().iter().map(|line| format!("- {}", escape_text(line))).join("\n");
    writeln!(f, "\n## {title}\n\n{lines}")
}

impl fmt::Display for NightlyResult {
    /// Writes the nightly summary in Markdown: problems, new findings, rechecks, skipped work, and
    /// the totals of the campaign and the corpus.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let new_count = self.new_findings.iter().filter(|finding| !finding.is_suspect).count();
        let warning = if self.problems.is_empty() { "" } else { "incomplete run; " };
        writeln!(
            f,
            "# mapsmith: {warning}{new_count} new, {} regressed",
            self.iter_regressions().count()
        )?;
        writeln!(f, "\nStarted {}.", self.start_time.strftime(TIME_FORMAT))?;
        let rows =
            self.problems.iter().map(|problem| [problem.subject.clone(), problem.message.clone()]);
        write_section(f, "Problems", ["Subject", "Problem"], rows)?;
        for (title, is_suspect) in [("New findings", false), ("Suspect, awaiting review", true)] {
            let rows = (self
                .new_findings
                .iter()
                .filter(|finding| finding.is_suspect == is_suspect))
            .map(|finding| [finding.id.clone(), finding.toolchain.clone(), finding.title.clone()]);
            write_section(f, title, ["Finding", "Toolchain", "Title"], rows)?;
        }
        let rows = self.rechecks.iter().map(|recheck| {
            let (toolchain, mode) =
                (recheck.run_result.toolchain.clone(), recheck.run_result.variant.mode.clone());
            [recheck.finding.clone(), toolchain, mode, recheck.change.to_string()]
        });
        write_section(f, "Earlier findings", ["Finding", "Toolchain", "Mode", "Result"], rows)?;
        let skipped = self.skipped_rechecks.iter().into_group_map_by(|recheck| &recheck.finding);
        let rows = skipped.into_iter().sorted_by_key(|(id, _)| *id).map(|(id, skipped)| {
            let names =
                skipped.iter().map(|recheck| format!("{} ({})", recheck.toolchain, recheck.mode));
            [id.clone(), names.sorted().join(", ")]
        });
        write_section(f, "Skipped rechecks", ["Finding", "Toolchains"], rows)?;
        let rows = self.skipped_failures.iter().map(|failure| {
            let (toolchain, signature) =
                (failure.key.toolchain.clone(), failure.key.get_cause().to_string());
            [failure.program.clone(), toolchain, signature, failure.reason.to_string()]
        });
        write_section(f, "Not minimized", ["Program", "Toolchain", "Failure", "Reason"], rows)?;
        write_totals(f, "Campaign", &self.campaign)?;
        if let Some(corpus) = self.corpus.as_ref().filter(|corpus| corpus.programs > 0) {
            write_totals(f, "Corpus", corpus)?;
        }
        if self.has_unfinished_reductions {
            writeln!(
                f,
                "\nSome failures are not minimized yet: `mapsmith minimize --all` resumes them."
            )?;
        }
        Ok(())
    }
}

/// Builds a JUnit test case, which passes unless it has a `problem`.
fn build_test_case(name: String, problem: Option<(NonSuccessKind, &str)>) -> TestCase {
    let status = problem.map_or_else(TestCaseStatus::success, |(kind, message)| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(message);
        status
    });
    TestCase::new(name, status)
}

/// Builds a JUnit test case with error status from the subject and message of `problem`.
fn build_error_case(problem: &Problem) -> TestCase {
    build_test_case(problem.subject.clone(), Some((NonSuccessKind::Error, &problem.message)))
}

/// Builds a JUnit test case `name` that is skipped with `message`.
fn build_skipped_case(name: String, message: &str) -> TestCase {
    let mut status = TestCaseStatus::skipped();
    status.set_message(message);
    TestCase::new(name, status)
}

/// Builds the JUnit report. As in the exit status, only a new finding or a regression is a failure,
/// and only a problem is an error.
fn build_junit_report(result: &NightlyResult) -> Report {
    let rechecks = result.rechecks.iter().map(|recheck| match recheck.change {
        Change::NotTested => {
            build_skipped_case(recheck.get_test_name(), "the toolchain cannot run it")
        }
        Change::Regressed => build_test_case(
            recheck.get_test_name(),
            Some((NonSuccessKind::Failure, &recheck.title)),
        ),
        _ => build_test_case(recheck.get_test_name(), None),
    });
    let skipped =
        result.skipped_rechecks.iter().map(|SkippedRecheck { finding, toolchain, mode }| {
            build_skipped_case(
                format_test_name(finding, toolchain, mode),
                "not rechecked in this run",
            )
        });
    let new_cases =
        (result.new_findings.iter().filter(|finding| !finding.is_suspect)).map(|finding| {
            build_test_case(finding.id.clone(), Some((NonSuccessKind::Failure, &finding.title)))
        });
    let name = format!("seed {}", result.campaign.seed);
    let mut campaign_case = match result.campaign.has_verdicts() {
        true => build_test_case(name, None),
        false => build_skipped_case(name, "no program passed or failed"),
    };
    campaign_case.set_system_out(result.campaign.format_totals().join("\n"));
    let suites = [
        ("run", result.problems.iter().map(build_error_case).collect()),
        ("recheck", rechecks.chain(skipped).collect()),
        ("fuzz", new_cases.chain([campaign_case]).collect()),
    ];
    build_report(result.start_time, suites)
}

/// Numbers any repeated test name, because CI systems keep one result per name.
fn build_report<'a>(
    start_time: Timestamp,
    suites: impl IntoIterator<Item = (&'a str, Vec<TestCase>)>,
) -> Report {
    let mut report = Report::new("mapsmith");
    let mut name_counts = HashMap::new();
    for (name, mut cases) in suites {
        for case in &mut cases {
            let count = name_counts.entry(case.name.to_string()).or_insert(0);
            *count += 1;
            if *count > 1 {
                case.name = format!("{} #{count}", case.name.as_str()).into();
            }
        }
        let mut suite = TestSuite::new(name);
        suite.add_property(("started", start_time.to_string().as_str())).add_test_cases(cases);
        report.add_test_suite(suite);
    }
    report
}
