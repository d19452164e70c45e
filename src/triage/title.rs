//! The title of a finding: what goes wrong with which directive, in OpenMP syntax.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::diagnose::format_summary;
use crate::finding::{FailureKind, Finding, Trigger};
use crate::ir::feature_class::{COMMON_FEATURES, HARNESS_FEATURES, remove_implied_features};
use crate::ir::iter_steps;
use crate::model::TestCase;
use crate::toolchain::Outcome;
use crate::{emit, privacy};

const MAX_TITLE_LENGTH: usize = 90;
/// The longest crash location that a title names.
const MAX_LOCATION_LENGTH: usize = 32;

/// Returns the title of `finding`, whose reproducer is `case`.
pub(super) fn format_title(finding: &Finding, case: &TestCase) -> String {
    let prefix = finding
        .find_regression_range()
        .map_or(String::new(), |(good, bad)| format!("[regression {good}..{bad}] "));
    let flags = finding.list_required_flags().into_iter().map(privacy::mask_flag).join(" ");
    let suffix = match flags.len() {
        0 => String::new(),
        1..=32 => format!(", built with {flags}"),
        _ => ", with special flags".to_owned(),
    };
    let max_length = MAX_TITLE_LENGTH.saturating_sub(prefix.len() + suffix.len());
    let summary = match &finding.divergence {
        Some(divergence) => {
            let pattern = finding
                .trigger
                .divergences
                .first()
                .filter(|pattern| pattern.key.has_same_class(&divergence.key));
            format_summary(
                divergence,
                pattern.map_or(divergence.key, |pattern| pattern.key).properties
                    & divergence.key.properties,
                max_length,
            )
        }
        None => format_symptom_summary(finding, case, max_length),
    };
    format!("{prefix}{summary}{suffix}")
}

/// Names the symptom, the directive, and as many discriminating features as fit in `max_length`.
fn format_symptom_summary(finding: &Finding, case: &TestCase, max_length: usize) -> String {
    static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\bin (?:\w+::)*(\w+_\w+|\w*[a-z][A-Z]\w+)").expect("valid regex")
    });
    let signature = finding.symptom.signature.to_string();
    let location = LOCATION.captures(&signature).map(|captures| captures.extract::<1>().1[0]);
    let symptom = match (finding.origin.outcome, finding.symptom.kind) {
        (Outcome::CompilerCrash, _) => {
            match location.filter(|name| name.len() <= MAX_LOCATION_LENGTH) {
                Some(function) => format!("compiler crash in {function} on"),
                None => "compiler crash on".to_owned(),
            }
        }
        (Outcome::Rejected, _) => "rejects valid".to_owned(),
        (Outcome::Hang, _) => "hang with".to_owned(),
        (_, FailureKind::Fault) => "run-time crash with".to_owned(),
        (_, FailureKind::Presence) => "wrong presence after".to_owned(),
        (_, FailureKind::Reach) => "pointer not attached by".to_owned(),
        (_, FailureKind::Value) => "wrong value with".to_owned(),
    };
    let directive = select_directive(finding, case);
    let mut summary = format!(
        "{symptom} {}",
        truncate_directive(&directive, max_length.saturating_sub(symptom.len() + 1))
    );
    let Trigger { alternatives, discriminating_features, .. } = &finding.trigger;
    let features = remove_implied_features(match alternatives.first() {
        Some(required) if discriminating_features.is_empty() && !directive.contains('(') => {
            *required - COMMON_FEATURES - HARNESS_FEATURES
        }
        _ => *discriminating_features,
    });
    let mut separator = " with";
    let descriptions = features.into_iter().map(|feature| feature.get_description());
    for description in descriptions.filter(|description| !directive.contains(description)) {
        let extended = format!("{summary}{separator} {description}");
        if extended.len() <= max_length {
            (summary, separator) = (extended, " and");
        }
    }
    summary
}

/// Returns the device directive at a line that the compiler's message names, or else the longest,
/// without its sentinel.
fn select_directive(finding: &Finding, case: &TestCase) -> String {
    let TestCase { program, analysis, .. } = case;
    let step_indices = iter_steps(&program.steps).positions(|step| step.get_directive().is_some());
    let directives =
        step_indices.filter_map(|index| emit::locate_directive(program, analysis, index));
    let selected = directives.max_by_key(|directive| {
        let location = format!("{}:{}:", program.lang.get_file_extension(), directive.line_number);
        (finding.origin.message.contains(&location), directive.text.len())
    });
    let text = selected.and_then(|directive| Some(directive.text.split_once("omp ")?.1.to_owned()));
    text.unwrap_or_else(|| "target".to_owned())
}

/// Removes whole trailing clauses and words from `directive` until it has at most `max_length` bytes.
fn truncate_directive(directive: &str, max_length: usize) -> &str {
    let ends = directive.match_indices(' ').map(|(index, _)| index).chain([directive.len()]);
    let prefixes = ends
        .map(|end| &directive[..end])
        .filter(|prefix| prefix.matches('(').count() == prefix.matches(')').count());
    prefixes.take_while(|prefix| prefix.len() <= max_length).last().unwrap_or("target")
}

#[cfg(test)]
mod tests {
    use super::truncate_directive;

    #[test]
    fn a_directive_is_truncated_only_between_clauses() {
        let directive = "target update to(present: a) from(b[0:2])";
        let truncated = [99, 40, 27].map(|max_length| truncate_directive(directive, max_length));
        assert_eq!(truncated, [directive, "target update to(present: a)", "target update"]);
    }
}
