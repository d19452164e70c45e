//! `reproduce.sh`: a script that builds and runs the reproducer, and tests for its failure.

use std::sync::LazyLock;

use askama::Template;
use itertools::Itertools;
use regex::Regex;

use crate::exec::signature::Signature;
use crate::finding::Finding;
use crate::finding::archive::ARCHIVE_FILE;
use crate::finding::redact::PRIVATE_COMPILER;
use crate::finding::support::{LOCAL_DIRECTORY, SupportReference};
use crate::privacy;
use crate::toolchain::{
    Offload, Outcome, ProcessSignature, ReproductionCommands, build_signature_pattern,
};
use crate::util::text::to_single_line;

/// The shell condition that holds if `timeout` ended the command.
const TIMED_OUT: &str = "((status == 124))";

/// The script may run on a slower or busier machine than the one that found the failure.
const TIMEOUT_MULTIPLIER: u64 = 3;

#[derive(Template)]
#[template(path = "reproduce.sh.txt", escape = "none")]
struct Script<'a> {
    finding: &'a Finding,
    /// Whether to render the script of mapsmith 0.1.0, by which an unedited one is recognized.
    is_format1: bool,
    compiler_name: &'a str,
    source_name: String,
    required_passes: u32,
    support: Option<SupportReference>,
    offload_marker: Option<&'a str>,
    run_timeout_seconds: u64,
    /// Whether the program passes on the host, without a sign of it, when there is no device.
    can_fall_back: bool,
}

/// Returns the text of `reproduce.sh`.
pub fn render_script(finding: &Finding) -> askama::Result<String> {
    Ok(Script::new(finding).render()? + "\n")
}

/// Returns the text of `reproduce.sh` as mapsmith 0.1.0 wrote it.
pub fn render_format1_script(finding: &Finding) -> askama::Result<String> {
    Ok(Script { is_format1: true, can_fall_back: false, ..Script::new(finding) }.render()? + "\n")
}

/// Returns `text` as one shell word in which only a leading `$HOME` is expanded.
fn quote_word(text: &str) -> String {
    let (home, rest) = text.strip_prefix("$HOME/").map_or(("", text), |rest| ("\"$HOME\"/", rest));
    format!("{home}{}", shlex::try_quote(&rest.replace('\0', "")).unwrap_or_default())
}

impl<'a> Script<'a> {
    /// Collects the values that the reproduction script of `finding` needs, such as the source
    /// name, the run timeout and the number of passes that counts as fixed.
    fn new(finding: &'a Finding) -> Script<'a> {
        let recipe = &finding.recipe;
        Script {
            finding,
            is_format1: false,
            compiler_name: finding.get_compiler_name(),
            source_name: Finding::format_source_name(&finding.program),
            required_passes: finding.confirmation.compute_required_passes(),
            support: SupportReference::from_files(&recipe.files),
            offload_marker: recipe.offload_proof.as_deref(),
            run_timeout_seconds: recipe.hang_seconds.saturating_mul(TIMEOUT_MULTIPLIER),
            can_fall_back: recipe.offload_proof.is_none()
                && finding.origin.variant.offload == Offload::Optional,
        }
    }

    /// Returns a shell condition on `$status` and the file `output` that holds only for this failure.
    fn format_failure_condition(&self) -> String {
        static TERMINATION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\bSIG(?<signal>[A-Z]+)$|status (?<status>\d+)$").expect("valid")
        });
        let Finding { symptom, origin, .. } = self.finding;
        let format_grep = |pattern: &str| format!("grep -aEq -e {} output", quote_word(pattern));
        if origin.outcome == Outcome::WrongAnswer {
            let check = symptom.check.map_or("[0-9]+".into(), |check| check.to_string());
            return format_grep(&format!("^ *check +{check}: got"));
        }
        let signature = symptom.signature.to_string();
        let captures = TERMINATION.captures(&signature);
        let get_group = |name| Some(captures.as_ref()?.name(name)?.as_str());
        match (build_signature_pattern(&signature), get_group("signal"), get_group("status")) {
            _ if origin.outcome == Outcome::Hang => TIMED_OUT.into(),
            _ if symptom.signature == Signature::Process(ProcessSignature::MissingVerdict) => {
                "((status == 0)) && ! grep -aq check=pass output".into()
            }
            (Some(pattern), ..) => format!("((status != 0)) && {}", format_grep(&pattern)),
            (_, Some(signal), _) => format!("((status == 128 + $(kill -l {signal})))"),
            (_, _, Some(status)) => format!("((status == {status}))"),
            _ => format!("((status > 128)) || {TIMED_OUT}"),
        }
    }
}

/// Returns the lines of `recipe`, with `copy_support` as the one that provides the support files.
pub(super) fn format_recipe(recipe: &ReproductionCommands, copy_support: Option<String>) -> String {
    let set_compiler = (recipe.compiler != PRIVATE_COMPILER)
        .then(|| format!("COMPILER={}", quote_word(&recipe.compiler)));
    let commands = recipe.setup.iter().chain([&recipe.build, &recipe.run]);
    set_compiler.iter().chain(&copy_support).chain(commands).join("\n")
}

impl Finding {
    /// Returns the bash commands that build and run the reproducer in the finding's directory.
    pub fn format_commands(&self) -> String {
        let copy_support = SupportReference::from_files(&self.recipe.files).map(|support| {
            let shared = support.format_shared_directory();
            format!("cp {LOCAL_DIRECTORY}/* . 2>/dev/null || cp {shared}/* .")
        });
        format_recipe(&self.recipe, copy_support)
    }

    /// Lists the variables that its commands take from the caller, in place of private values.
    pub fn list_required_variables(&self) -> Vec<String> {
        let recipe = &self.recipe;
        let commands = recipe.setup.iter().chain([&recipe.build, &recipe.run]);
        let compiler = (recipe.compiler == PRIVATE_COMPILER).then(|| "COMPILER".to_owned());
        let variables = commands.flat_map(|command| privacy::list_required_variables(command));
        compiler.into_iter().chain(variables).unique().collect()
    }

    /// Returns the failure's output at `origin`, or its signature if there was none.
    pub fn get_failure_output(&self) -> String {
        if self.origin.message.is_empty() {
            self.symptom.signature.to_string()
        } else {
            self.origin.message.clone()
        }
    }
}
