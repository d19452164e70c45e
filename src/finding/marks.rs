//! The annotations that `findings mark` records. Later runs never change them.

use serde::{Deserialize, Serialize};
use strum::Display;

/// The annotations of one finding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Annotations {
    /// The URL of the upstream report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported: Option<String>,
    /// The decision on whether it is a distinct defect.
    #[serde(rename = "ruling", skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Resolution>,
    /// An analysis of the reproducer against the specification.
    #[serde(rename = "reading", skip_serializing_if = "Option::is_none")]
    pub spec_analysis: Option<String>,
    /// Whether a language model wrote that analysis.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub model_labelled: bool,
    /// Any other remark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Whether `marks.json` is damaged, so that the other fields may be incomplete.
    #[serde(skip)]
    pub is_damaged: bool,
}

/// A decision on a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Resolution {
    /// The compiler is at fault. This clears a suspect.
    #[strum(to_string = "valid")]
    Valid,
    /// The program is legal by the specification's text, but a compiler rejects it on purpose or
    /// documents the feature as missing, or two compiler families reject it.
    #[strum(to_string = "disputed")]
    Disputed,
    /// The program or mapsmith is at fault.
    #[strum(to_string = "invalid")]
    Invalid,
    /// It has the same cause as the finding with this id.
    #[strum(to_string = "duplicate of {0}")]
    DuplicateOf(String),
}

/// Whether `link` is an HTTP or HTTPS URL with no character that is markup in a report.
pub fn is_http_url(link: &str) -> bool {
    let rest = link.strip_prefix("https://").or_else(|| link.strip_prefix("http://"));
    let is_plain =
        |character: char| character.is_ascii_graphic() && !"<>\"|\\`".contains(character);
    rest.is_some_and(|rest| !rest.is_empty() && rest.chars().all(is_plain))
}
