//! Runs a hand-written program, for which there is no model analysis. If the device does not meet
//! the program's requirements, the outcome is `unsupported`, so that a limit of the device is
//! neither a compiler failure nor a pass.

use std::fs;
use std::sync::LazyLock;

use regex::Regex;

use super::command::{BuildOptions, PROGRAM, get_source_name};
use crate::ir::Lang;
use crate::sys::scratch::to_write_error;
use crate::toolchain::config::{Env, Support};
use crate::toolchain::output_parser::HOST_VARIABLES_MESSAGE;
use crate::toolchain::{Executable, Observation, Outcome, Result, Source, Toolchain, Variant};

/// A built hand-written program.
#[derive(Debug)]
pub struct UserExecutable<'a> {
    executable: Executable<'a>,
    /// The clauses of its `requires` directives, in lower case.
    requirements: String,
    has_declare_target: bool,
    /// Why it is not run in this variant, if it is not.
    unsupported_reason: Option<&'static str>,
}

/// Whether the `requires` clauses `requirements` contain `unified_shared_memory` or `self_maps`.
fn requires_shared_memory(requirements: &str) -> bool {
    requirements.contains("unified_shared_memory") || requirements.contains("self_maps")
}

impl Toolchain {
    /// Builds the hand-written `source` in `variant`, for any number of runs.
    pub fn build_user_program(
        &self,
        source: &Source,
        variant: &Variant,
    ) -> Result<UserExecutable<'_>> {
        static DECLARE_TARGET: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)declare[\s_]*target").expect("the pattern is valid"));
        let requirements = self.read_requirements(source, variant)?;
        let has_shared_mode = self.spec.modes.iter().any(|mode| mode.shared);
        let is_separate_mode = has_shared_mode && !self.spec.get_mode(&variant.mode).shared;
        let unsupported_reason = if is_separate_mode && requires_shared_memory(&requirements) {
            Some("the program requires shared memory, and this mode has separate memory")
        } else if self.spec.support == Some(Support::Gcc)
            && requirements.contains("reverse_offload")
        {
            Some("this device has no reverse offload")
        } else {
            None
        };
        Ok(UserExecutable {
            executable: self.build(source, variant)?,
            requirements,
            has_declare_target: DECLARE_TARGET.is_match(source.text),
            unsupported_reason,
        })
    }

    /// Returns the clauses of the `requires` directives that the compiler sees in `source`.
    fn read_requirements(&self, source: &Source, variant: &Variant) -> Result<String> {
        static DIRECTIVE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r"(?m)^[ \t]*(?:#[ \t]*pragma[ \t]+|!\$)omp[ \t]+requires\b((?:.*&[ \t\r]*\n)*.*)",
            )
            .expect("the pattern is valid")
        });
        let text = match source.lang {
            Lang::C if source.text.contains("requires") => self.preprocess(source, variant)?,
            Lang::C | Lang::Fortran => source.text.to_lowercase(),
        };
        Ok(DIRECTIVE.captures_iter(&text).map(|captures| captures.extract::<1>().1[0]).collect())
    }

    /// Returns the preprocessed text of `source`; nothing if that fails, as the build then does too.
    fn preprocess(&self, source: &Source, variant: &Variant) -> Result<String> {
        let options = BuildOptions {
            extra_flags: vec!["-E".into()],
            ..self.create_build_options(source.lang, variant)?
        };
        let directory = self
            .launcher
            .scratch
            .create_directory(&[(&get_source_name(source.lang), source.text)])?;
        match self.compile_and_link(directory.path(), &options, Vec::new(), Env::new(), 1)?.failure
        {
            Some(_) => Ok(String::new()),
            None => fs::read_to_string(directory.path().join(PROGRAM))
                .map_err(to_write_error(directory.path())),
        }
    }
}

impl UserExecutable<'_> {
    /// Runs the program once. After a failed build, returns that failure. The outcome is
    /// `unsupported` if the device cannot provide its `requires` clauses or `declare target`
    /// variables.
    pub fn run(&self) -> Result<Observation> {
        let report_unsupported =
            |reason: &str| Ok(Observation::from_reason(Outcome::Unsupported, reason.into()));
        if let Some(reason) = self.unsupported_reason {
            return report_unsupported(reason);
        }
        let shared_memory = requires_shared_memory(&self.requirements)
            .then(|| ("MAPSMITH_FENCE".into(), "shared".into()));
        let (observation, stderr) = self.executable.run_checked(Env::from_iter(shared_memory))?;
        if self.has_declare_target && stderr.contains(HOST_VARIABLES_MESSAGE) {
            report_unsupported("this device has no copy of declare target variables")
        } else if observation.outcome == Outcome::NotOffloaded && !self.requirements.is_empty() {
            report_unsupported("no device meets the program's `requires` directives")
        } else {
            Ok(observation)
        }
    }
}
