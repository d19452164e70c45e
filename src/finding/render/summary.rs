//! The content of a report, which `report.md` and the site's pages both present.

use std::iter::once;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use similar::TextDiff;
use strum::EnumMessage;

use crate::finding::{
    Control, Finding, Occurrences, Resolution, RuleReference, StockResult, is_http_url,
};
use crate::util::markdown::{escape_text, format_table};
use crate::util::text::to_single_line;

/// The parts of a finding that its report presents. Text is not escaped.
pub struct Summary<'a> {
    /// The finding.
    pub finding: &'a Finding,
    /// The name of the compiler at the origin: `clang`.
    pub compiler_name: &'a str,
    /// That name with the major version: `clang 22`.
    pub compiler_release: String,
    /// The status for listings.
    pub status: String,
    /// The features that trigger the defect.
    pub trigger: String,
    /// Whether only some runs fail.
    pub is_intermittent: bool,
    /// The URL of the upstream report.
    pub upstream_url: Option<&'a str>,
    /// The controls, in the finding's order.
    pub controls: Vec<ControlSummary<'a>>,
    /// Descriptions of the changes after which the reproducer still fails.
    pub ineffective_changes: &'a [String],
    /// The programs that triggered the defect.
    pub occurrences: &'a Occurrences,
}

/// A control with its source file.
pub struct ControlSummary<'a> {
    /// The control.
    pub control: &'a Control,
    /// Its source file, relative to the finding's directory.
    pub file: String,
    reproducer: &'a str,
}

impl ControlSummary<'_> {
    /// Whether it changes the source, rather than only the build or run options.
    pub fn changes_source(&self) -> bool {
        self.control.source != self.reproducer
    }

    /// Returns the unified diff from the reproducer, with `context_lines` around each change.
    pub fn format_diff(&self, context_lines: usize) -> String {
        let diff = TextDiff::from_lines(self.reproducer, self.control.source.as_str());
        diff.unified_diff().context_radius(context_lines).to_string()
    }
}

impl<'a> Summary<'a> {
    /// Collects the values that a report of `finding` displays, such as its compiler, status,
    /// trigger text and controls.
    pub fn new(finding: &'a Finding) -> Summary<'a> {
        let controls = finding.controls.iter().zip(finding.list_control_files());
        Summary {
            finding,
            compiler_name: finding.get_compiler_name(),
            compiler_release: finding.origin.format_release(finding.program.lang),
            status: finding.format_status(),
            trigger: finding.trigger.list_phrases().join("; "),
            is_intermittent: finding.confirmation.compute_required_passes() > 1,
            upstream_url: finding.annotations.reported.as_deref(),
            controls: controls
                .map(|(control, file)| ControlSummary {
                    control,
                    file,
                    reproducer: &finding.source,
                })
                .collect(),
            ineffective_changes: &finding.ineffective_changes,
            occurrences: &finding.occurrences,
        }
    }

    /// Whether `upstream_url` is safe as the target of a link.
    pub fn can_link_upstream(&self) -> bool {
        self.upstream_url.is_some_and(is_http_url)
    }

    /// Returns the opening text block: the location, and the expected and actual behavior. It
    /// describes the divergence if there is one, and otherwise the symptom.
    pub fn format_diagnosis(&self) -> String {
        let finding = self.finding;
        let source_name = Finding::format_source_name(&finding.program);
        let (location, fields) = if let Some(divergence) = &finding.divergence {
            let section = divergence.rule.section();
            let fields = vec![
                ("expected:", format!("{} (OpenMP 5.2 §{section})", divergence.expected)),
                ("actual:", divergence.actual.clone()),
                ("layer:", format!("{} ({})", divergence.key.layer, divergence.layer_reason)),
                ("fault:", divergence.fault.clone().unwrap_or_default()),
            ];
            let directive = to_single_line(&divergence.construct);
            (format!("{source_name}:{}  {directive}", divergence.line), fields)
        } else {
            let output = self.get_output();
            let first_line = output.lines().next().unwrap_or_default();
            let actual = format!("{first_line} ({})", finding.origin.outcome);
            (
                source_name,
                vec![("expected:", finding.symptom.expected.clone()), ("actual:", actual)],
            )
        };
        let lines = (fields.into_iter().filter(|(_, text)| !text.is_empty()))
            .map(|(label, text)| format!("  {label:9} {}", to_single_line(&text)));
        once(location).chain(lines).join("\n")
    }

    /// Returns the sentences below the diagnosis: the affected versions, an intermittent failure's
    /// rate, and any reason not to file the report as it is.
    pub fn format_scope(&self) -> String {
        let finding = self.finding;
        let versions = finding.format_version_range();
        let confirmation = &finding.confirmation;
        let caveat = match &finding.annotations.resolution {
            Some(Resolution::Disputed) => Some(
                "Disputed: the program is legal by the specification's text, but implementations \
                 reject it on purpose or document the feature as missing."
                    .into(),
            ),
            Some(Resolution::Valid) => None,
            Some(resolution) => Some(format!("Marked as {resolution}.")),
            None => {
                finding.is_suspect().then(|| format!("This finding is {}.", finding.cross_check))
            }
        };
        let sentences = [
            Some(format!("Device: {}.", finding.origin.device)),
            (!versions.is_empty()).then(|| format!("Versions: {versions}.")),
            self.is_intermittent.then(|| {
                format!("It fails in {} of {} runs.", confirmation.failures, confirmation.runs)
            }),
            caveat,
        ];
        sentences.into_iter().flatten().join(" ")
    }

    /// Returns the finding's result with the stock compiler and runtime, if that shows the failure.
    fn get_reproducing_stock(&self) -> Option<&'a StockResult> {
        self.finding.stock.as_ref().filter(|stock| stock.reproduces)
    }

    /// Returns the one `sh` command that shows the failure: the stock command if that fails, and
    /// otherwise the script that runs the recipe.
    pub fn get_command(&self) -> &'a str {
        self.get_reproducing_stock().map_or("./reproduce.sh", |stock| &stock.command)
    }

    /// Returns what the compiler or the program prints for [`Summary::get_command`].
    pub fn get_output(&self) -> String {
        let stock_output = self.get_reproducing_stock().map(|stock| stock.output.as_str());
        match stock_output {
            Some("") => "(no output; the exit status is not 0)".to_owned(),
            Some(output) => output.to_owned(),
            None => self.finding.get_failure_output(),
        }
    }

    /// Returns the text that introduces [`Summary::get_command`], with what the command requires.
    pub fn describe_command(&self) -> String {
        let finding = self.finding;
        if self.get_reproducing_stock().is_some() {
            return "It fails with the stock compiler and runtime:".into();
        }
        let support = match (finding.recipe.files.is_empty(), &finding.stock) {
            (true, _) => "",
            (false, Some(_)) => {
                "The support files are necessary: the stock compiler and runtime do not show this \
                 failure. They make the CPU a device with separate memory. "
            }
            (false, None) => {
                "No GPU is needed: the support files make the CPU a device with separate memory. "
            }
        };
        let variables = self.describe_required_variables().map(|text| text + " ");
        format!(
            "{support}{}The finding's script builds and runs it ({}):",
            variables.unwrap_or_default(),
            finding.origin.variant
        )
    }

    /// Returns a sentence that names the variables that the recipe takes from its caller, if any.
    pub fn describe_required_variables(&self) -> Option<String> {
        let names = self.finding.list_required_variables().join("`, `");
        (!names.is_empty()).then(|| {
            format!("Set these variables first; their values are private, and were not stored: `{names}`.")
        })
    }

    /// Returns the index of the first control that changes the source, or 0 if there is none.
    fn find_best_control_index(&self) -> usize {
        self.controls.iter().position(ControlSummary::changes_source).unwrap_or_default()
    }

    /// Returns the first control that changes the source, or else the first control.
    pub fn get_best_control(&self) -> Option<&ControlSummary<'a>> {
        self.controls.get(self.find_best_control_index())
    }

    /// Lists the controls other than [`Summary::get_best_control`].
    pub fn list_other_controls(&self) -> Vec<&ControlSummary<'a>> {
        let best_index = self.find_best_control_index();
        let others = self.controls.iter().enumerate().filter(|(index, _)| *index != best_index);
        others.map(|(_, control)| control).collect()
    }

    /// Returns the rule that the divergence violates, with its section.
    pub fn format_violated_rule(&self) -> Option<String> {
        let rule = self.finding.divergence.as_ref()?.rule;
        Some(format!("OpenMP 5.2 §{}, paraphrased: {}", rule.section(), rule.summary()))
    }

    /// Lists the rules that the reproducer relies on, except the violated one.
    pub fn list_other_rules(&self) -> Vec<&'a RuleReference> {
        let violated_id = self.finding.divergence.as_ref().map(|divergence| divergence.rule.id());
        self.finding.rules.iter().filter(|rule| Some(rule.id.as_str()) != violated_id).collect()
    }

    /// Lists the label and text of each field of the details.
    pub fn list_fields(&self) -> Vec<(&'static str, String)> {
        let finding = self.finding;
        let (origin, annotations, kind) =
            (&finding.origin, &finding.annotations, finding.symptom.kind);
        let versions = if finding.legal_in_6 { "5.2 and 6.0" } else { "5.2, but not 6.0" };
        let divergence = finding.divergence.as_ref();
        let analysis_label =
            if annotations.model_labelled { "Analysis (model-labelled)" } else { "Analysis" };
        let fields = [
            ("Compiler", Some(origin.banner.clone())),
            ("Build", Some(format!("{}: {}", origin.toolchain, origin.variant))),
            (
                "Divergence",
                divergence.map(|first| format!("{} of `{}`", first.key.kind, first.item)),
            ),
            ("Expected result", divergence.map(|_| finding.symptom.expected.clone())),
            ("Trigger", Some(self.trigger.clone())),
            ("Evidence", kind.get_documentation().map(|text| format!("{kind}. {text}"))),
            ("Legal in", Some(format!("OpenMP {versions}"))),
            ("Reproducibility", Some(finding.confirmation.to_string())),
            ("Cross-check", Some(finding.cross_check.to_string())),
            ("Resolution", annotations.resolution.as_ref().map(Resolution::to_string)),
            (analysis_label, annotations.spec_analysis.clone()),
            ("Note", annotations.note.clone()),
        ];
        let fields = fields.into_iter().filter_map(|(label, text)| Some((label, text?)));
        fields.filter(|(_, text)| !text.is_empty()).collect()
    }

    /// Returns the runtime's trace, if any, with `>` before the lines of the divergent directive if
    /// the trace has its source location.
    pub fn format_trace(&self) -> Option<String> {
        let trace = self.finding.trace.as_deref()?;
        let divergence = self.finding.divergence.as_ref();
        let marked = divergence.and_then(|divergence| mark_trace_lines(trace, divergence.line));
        Some(marked.unwrap_or_else(|| trace.to_owned()))
    }

    /// Returns the table of results in Markdown.
    pub(super) fn format_markdown_table(&self) -> String {
        let table = self.finding.build_result_table();
        let header = once("Compiler".to_owned()).chain(table.columns);
        let rows = table.rows.into_iter().map(|(compiler, statuses)| {
            let statuses = statuses.iter().map(ToString::to_string);
            once(compiler).chain(statuses).map(|text| escape_text(&text)).collect()
        });
        format_table(header.map(|heading| escape_text(&heading)).collect(), rows)
    }
}

/// Marks each line of `trace` that starts a construct at source line `line_number`, and the lines
/// up to the next construct. Returns `None` if the trace does not have that source location.
fn mark_trace_lines(trace: &str, line_number: usize) -> Option<String> {
    static CONSTRUCT_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:Entering|Exiting|Updating) OpenMP .* at \S*?:(\d+):\d+")
            .expect("the pattern is valid")
    });
    let (mut is_marked, mut has_marks) = (false, false);
    let mut lines = trace.lines().map(|line| {
        if let Some(captures) = CONSTRUCT_START.captures(line) {
            is_marked = captures[1].parse() == Ok(line_number);
            has_marks |= is_marked;
        }
        format!("{} {line}", if is_marked { '>' } else { ' ' })
    });
    let marked = lines.join("\n");
    has_marks.then(|| format!("[> marks the directive at line {line_number}]\n{marked}"))
}
