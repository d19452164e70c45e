//! The static site: an index, and a page per finding. No page loads another file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use askama::Template;
use itertools::Itertools;

use super::highlight::{build_diff_rows, highlight_source};
use super::page::{is_generated_page, write_page};
use super::plot::{CoverageSample, Plot};
use crate::finding::{Finding, Summary, split_code_spans};
use crate::store::{self, Workspace};
use crate::sys::exit_status::EnvironmentError;
use crate::util::text::to_slug;

const INDEX: &str = "index.html";
const PAGE_DIRECTORY: &str = "findings";

#[derive(Template)]
#[template(path = "site/index.html")]
struct Index<'a> {
    findings: Vec<&'a Finding>,
    plot: Option<Plot>,
    /// The number of programs tested, and of coverage triples reached.
    totals: Option<(u64, usize)>,
}

#[derive(Template)]
#[template(path = "site/finding.html")]
struct Page<'a> {
    finding: &'a Finding,
    summary: Summary<'a>,
}

impl Index<'_> {
    /// Lists the name, label and choices of each filter.
    fn list_filters(&self) -> [(&str, &str, Vec<String>); 3] {
        let collect_choices = |get_values: fn(&Finding) -> Vec<String>| {
            self.findings.iter().flat_map(|finding| get_values(finding)).sorted().dedup().collect()
        };
        [
            ("compiler", "Compiler", collect_choices(Finding::list_failing_compilers)),
            ("lang", "Language", collect_choices(|finding| vec![finding.program.lang.to_string()])),
            (
                "outcome",
                "Outcome",
                collect_choices(|finding| vec![finding.origin.outcome.to_string()]),
            ),
        ]
    }

    fn count_defects(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_defect()).count()
    }

    fn count_disputed(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_disputed()).count()
    }

    fn count_suspects(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_suspect()).count()
    }

    /// Lists the heading and the findings of each section that is not empty.
    fn list_sections(&self) -> Vec<(&str, Vec<Summary<'_>>)> {
        const HEADINGS: [&str; 4] =
            ["Defects", "Disputed", "Unresolved suspects", "Invalid, duplicate or not reproduced"];
        let get_section_index = |summary: &Summary| match summary.finding {
            finding if finding.is_defect() => 0,
            finding if finding.is_disputed() => 1,
            finding if finding.is_suspect() => 2,
            _ => 3,
        };
        let summaries = self.findings.iter().map(|finding| Summary::new(finding));
        let groups = summaries.into_group_map_by(get_section_index);
        let groups = groups.into_iter().sorted_by_key(|(index, _)| *index);
        groups.map(|(index, summaries)| (HEADINGS[index], summaries)).collect()
    }
}

/// Returns the default output directory of the site.
pub fn get_site_directory(workspace: &Workspace) -> PathBuf {
    workspace.get_runs_directory().join("report")
}

/// Returns the path of the HTML page of `finding` under the site `directory`.
fn get_page_path(directory: &Path, finding: &Finding) -> PathBuf {
    directory.join(PAGE_DIRECTORY).join(format!("{}.html", finding.id))
}

/// Fails if a user's file in `directory` has the path of a page of the site.
pub fn check_site_directory(directory: &Path, findings: &[Finding]) -> Result<()> {
    let pages = findings.iter().map(|finding| get_page_path(directory, finding));
    let mut paths = [directory.join(INDEX)].into_iter().chain(pages);
    paths.try_for_each(|path| store::check_replaceable(&path, is_generated_page))
}

/// Removes the generated pages of findings other than `findings`. A copy under another name is the user's.
fn remove_stale_pages(directory: &Path, findings: &[Finding]) -> Result<()> {
    for path in store::list_directory(&directory.join(PAGE_DIRECTORY))? {
        let id = store::parse_file_id(&path);
        let is_stale = path.ends_with(format!("{id}.html"))
            && findings.iter().all(|finding| finding.id != id)
            && fs::metadata(&path).is_ok_and(|metadata| metadata.len() > 0)
            && store::is_replaceable(&path, |html| {
                is_generated_page(html) && html.contains(&format!("<span>{id}</span></nav>"))
            });
        if is_stale {
            let result = fs::remove_file(&path);
            store::ok_or_warn(result.with_context(|| format!("cannot remove {}", path.display())));
        }
    }
    Ok(())
}

/// Writes the site into `directory`, and returns the path of its index. `history` is sorted by time. A user's
/// file at the path of a page stays, with a warning, so that an unattended run still reports.
pub fn write_site(
    directory: &Path,
    findings: &[Finding],
    history: &[CoverageSample],
) -> Result<PathBuf> {
    let write_or_skip_page = |path: &Path, html: String| match write_page(path, &html) {
        Err(error) if error.is::<EnvironmentError>() => Err(error),
        result => Ok(store::ok_or_warn(result)),
    };
    for finding in findings {
        write_or_skip_page(
            &get_page_path(directory, finding),
            Page { finding, summary: Summary::new(finding) }.render()?,
        )?;
    }
    let defects = findings.iter().filter(|finding| finding.is_defect());
    let defect_times = defects.map(|finding| finding.occurrences.first_seen).collect_vec();
    let index = Index {
        findings: findings
            .iter()
            .sorted_by_key(|finding| (finding.get_compiler_name(), finding.origin.outcome))
            .collect(),
        plot: Plot::new(history, &defect_times),
        totals: history.last().map(|sample| (sample.program_count, sample.triple_count)),
    };
    let path = directory.join(INDEX);
    write_or_skip_page(&path, index.render()?)?;
    remove_stale_pages(directory, findings)?;
    Ok(path)
}
