//! `report.md` as mapsmith 0.1.0 wrote it, the base against which a user's edits of one are found.
//!
//! The strings here and in the template are stored data. They must not follow today's wording.

use askama::Template;
use strum::EnumMessage;

use super::script::format_recipe;
use super::summary::Summary;
use crate::finding::archive::ARCHIVE_FILE;
use crate::finding::{CrossCheck, Finding, Resolution};
use crate::util::markdown::{escape_text, format_code_block};

#[derive(Template)]
#[template(path = "format1/report.md", escape = "none")]
struct Format1Report<'a> {
    finding: &'a Finding,
    summary: Summary<'a>,
}

/// Returns the report that mapsmith 0.1.0 wrote for `finding`.
pub fn render_format1_report(finding: &Finding) -> askama::Result<String> {
    Ok(Format1Report { finding, summary: Summary::new(finding) }.render()? + "\n")
}

impl Format1Report<'_> {
    /// Returns the recipe's shell commands, with a `tar` line if it has support files to unpack.
    fn format_commands(&self) -> String {
        let recipe = &self.finding.recipe;
        format_recipe(
            recipe,
            (!recipe.files.is_empty()).then(|| format!("tar -xzf {ARCHIVE_FILE}")),
        )
    }

    /// Lists the label and text of each line below the title.
    fn list_fields(&self) -> Vec<(&'static str, String)> {
        let finding = self.finding;
        let (origin, confirmation) = (&finding.origin, &finding.confirmation);
        let (kind, annotations) = (finding.symptom.kind, &finding.annotations);
        let versions = if finding.legal_in_6 { "5.2 and 6.0" } else { "5.2, but not 6.0" };
        let mut recurrence = format!(
            "{}: {} of {} runs fail",
            confirmation.reproducibility, confirmation.failures, confirmation.runs
        );
        if !confirmation.environments.is_empty() {
            recurrence += &format!(" ({})", confirmation.environments.join("; "));
        }
        let cross_check = match &finding.cross_check {
            CrossCheck::OtherFamily => {
                "it passes on the host and with another compiler family".into()
            }
            CrossCheck::SingleFamily => {
                "single-family: it passes on the host; no other family confirms that".into()
            }
            CrossCheck::Suspect(reason) => format!("suspect: {reason}"),
        };
        let analysis_label =
            if annotations.model_labelled { "Reading (model-labelled)" } else { "Reading" };
        let fields = [
            ("Compiler", origin.banner.clone()),
            ("Build", format!("{}: {}", origin.toolchain, origin.variant)),
            ("Versions", finding.format_version_range()),
            ("Trigger", self.summary.trigger.clone()),
            ("Evidence", format!("{kind}. {}", kind.get_documentation().unwrap_or_default())),
            ("Legal in", format!("OpenMP {versions}")),
            ("Recurrence", recurrence),
            ("Witnesses", cross_check),
            (
                "Ruling",
                annotations.resolution.as_ref().map(Resolution::to_string).unwrap_or_default(),
            ),
            (analysis_label, annotations.spec_analysis.clone().unwrap_or_default()),
            ("Note", annotations.note.clone().unwrap_or_default()),
        ];
        fields.into_iter().filter(|(_, text)| !text.is_empty()).collect()
    }
}
