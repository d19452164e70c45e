//! A build and a run as shell commands, for a reproducer that works without mapsmith.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::config::{Env, ToolchainSpec};
use super::output_parser::OFFLOADED_MESSAGE;
use super::run::command::PROGRAM;
use super::support::{self, SupportFile};
use super::{Source, Toolchain, Variant};
use crate::privacy::{self, quote_word as quote};

/// Shell commands that build and run one source without mapsmith. They are for bash, in a writable
/// directory that holds the source and the support files, and use `"$COMPILER"` for the compiler
/// under test. They contain no launcher, but do contain the configuration's private values, which a
/// finding removes before it stores them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReproductionCommands {
    /// Name and text of each support file.
    pub files: Vec<(String, String)>,
    /// The value of `COMPILER` that the toolchain uses.
    pub compiler: String,
    /// Lines to run first: module loads and support builds. Their failure is not the defect.
    pub setup: Vec<String>,
    /// Builds `./program`.
    pub build: String,
    /// Runs `./program`, without a timeout.
    pub run: String,
    /// Text that a run prints once a kernel has reached the device, if the device prints any.
    pub offload_proof: Option<String>,
    /// How long `run` may take before it counts as a hang.
    pub hang_seconds: u64,
}

impl Toolchain {
    /// Returns the commands equivalent to [`Toolchain::run`] for a source saved as `file_name`,
    /// with the default linker. Returns `None` if there is no compiler for its language.
    pub fn create_reproduction_commands(
        &self,
        source: &Source,
        variant: &Variant,
        file_name: &str,
    ) -> Option<ReproductionCommands> {
        let compiler = self.get_compiler(source.lang)?.command.clone();
        let options = self.create_stock_options(source.lang, variant);
        let support_files = self.list_support_files(&options);
        let object = |support_file: SupportFile| Ok(support_file.name.replace(".c", ".o"));
        let mut arguments = self.list_build_arguments(&options, file_name, object).ok()?;
        arguments.extend(["-o", PROGRAM].map(String::from));

        let mut setup = Vec::from_iter(self.spec.setup.iter().map(|lines| lines.trim().to_owned()));
        setup.extend(self.format_library_setup());
        if !support_files.is_empty() {
            let support_compiler = quote(self.spec.get_support_compiler());
            setup.push(format!(
                r#"SUPPORT_CC=$(command -v cc || command -v {support_compiler} || echo "$COMPILER")"#
            ));
        }
        setup.extend(support_files.iter().map(|support_file| {
            let words = support::FLAGS.iter().chain(support_file.flags).chain([&support_file.name]);
            format!("\"$SUPPORT_CC\" {}", words.format(" "))
        }));

        let header = (!support_files.is_empty()).then_some(&support::HEADER);
        let files = header.into_iter().chain(support_files);
        let arguments = arguments.iter().map(|word| quote(word));
        let arguments = arguments.chain(self.quote_tree_flags()).join(" ");
        let mut build_env = self.spec.env.clone();
        build_env.retain(|name, _| !privacy::is_runtime_setting(name));
        build_env.extend(self.spec.build_env.clone());
        Some(ReproductionCommands {
            files: files
                .map(|support_file| (support_file.name.to_owned(), support_file.text.to_owned()))
                .collect(),
            compiler,
            setup,
            build: format!("{}\"$COMPILER\" {arguments}", format_assignments(&build_env)),
            run: format!("{}./{PROGRAM}", format_assignments(&self.create_run_env(variant))),
            offload_proof: (source.offloads && self.spec.support.is_some())
                .then(|| OFFLOADED_MESSAGE.to_owned()),
            hang_seconds: self.compute_run_timeout(options.dialect, false).as_secs(),
        })
    }

    /// The flags for a build tree, relative to the `root` that the setup derives from `COMPILER`.
    fn quote_tree_flags(&self) -> Vec<String> {
        let flags = self.list_build_tree_flags();
        if flags.is_empty() || self.spec.library_directories.is_empty() {
            return flags.iter().map(|flag| quote(flag)).collect();
        }
        let quote_template = |flag: &String| privacy::quote_flag(&flag.replace("{root}", "$root"));
        self.spec.build_tree_flags.0.iter().map(quote_template).collect()
    }

    /// Returns the lines that add the library directories of `$COMPILER` to the search paths.
    fn format_library_setup(&self) -> Vec<String> {
        if self.spec.library_directories.is_empty() {
            return Vec::new();
        }
        let directories =
            self.spec.library_directories.iter().map(|directory| quote(directory)).join(" ");
        vec![
            r#"root=$(dirname "$(dirname "$(readlink -f "$(command -v "$COMPILER")")")")"#.into(),
            format!(
                "for folder in {directories}; do\n  \
                 [[ $root != /usr && -d $root/$folder ]] || continue\n  \
                 export LIBRARY_PATH=$root/$folder${{LIBRARY_PATH:+:$LIBRARY_PATH}}\n  \
                 export LD_LIBRARY_PATH=$root/$folder${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\ndone"
            ),
        ]
    }
}

/// Returns `NAME=value ` for each variable of `env` that does not refer to the scratch directory.
fn format_assignments(env: &Env) -> String {
    let portable = env.iter().filter(|(_, value)| !value.contains("{scratch}"));
    portable.map(|(name, value)| format!("{name}={} ", quote(value))).collect()
}

impl ToolchainSpec {
    /// Registers the private values, so that they are redacted from all later output.
    pub(super) fn register_private_values(&self) {
        let mode_envs = self.modes.iter().map(|mode| &mode.env);
        let envs = [&self.env, &self.build_env, &self.trace_env].into_iter().chain(mode_envs);
        let flag_lists = [&self.flags, &self.c_flags, &self.fortran_flags, &self.extra_flags]
            .into_iter()
            .chain([&self.sanitizer_flags, &self.fortran_batch_flags])
            .chain(self.host_flags.iter().chain(&self.fast_flags))
            .chain(self.modes.iter().map(|mode| &mode.flags));
        let flag_sets = self.flag_sets.iter().chain(&self.fortran_flag_sets);
        privacy::register_private_values(|redactor| {
            envs.flatten().for_each(|(name, value)| redactor.add_variable(name, value));
            flag_lists.flat_map(|words| &words.0).for_each(|flag| redactor.add_flag(flag));
            flag_sets.for_each(|flags| redactor.add_flags(flags));
            self.setup.iter().for_each(|setup| redactor.add_setup(setup));
        });
    }
}
