//! The command line and the environment of a build and of a run.

use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ir::Lang;
use crate::toolchain::config::{ArgumentList, Env};
use crate::toolchain::support::{self, SupportFile};
use crate::toolchain::{Offload, Result, Toolchain, Variant};

const DISABLE_ALIGNMENT_CHECKS: &str = "-fno-sanitize=alignment";
/// The executable that every build writes.
pub const PROGRAM: &str = "program";

/// The phase of a command. Each phase can have its own launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Build,
    Run,
}

/// The language that a source is compiled as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Dialect {
    C,
    Cxx,
    Fortran,
}

impl Dialect {
    /// The base language of this dialect; that of C++ is C.
    pub fn lang(self) -> Lang {
        match self {
            Dialect::C | Dialect::Cxx => Lang::C,
            Dialect::Fortran => Lang::Fortran,
        }
    }
}

impl From<Lang> for Dialect {
    fn from(lang: Lang) -> Dialect {
        match lang {
            Lang::C => Dialect::C,
            Lang::Fortran => Dialect::Fortran,
        }
    }
}

/// Returns the name of the source file of a build.
pub fn get_source_name(lang: Lang) -> String {
    format!("{PROGRAM}.{}", lang.get_file_extension())
}

/// The options of one build.
#[derive(Clone)]
pub struct BuildOptions<'a> {
    pub dialect: Dialect,
    pub variant: &'a Variant,
    /// Flags that do not change the program's behaviour: a fast linker, sanitizers.
    pub extra_flags: Vec<String>,
}

impl BuildOptions<'_> {
    /// Whether the variant's offload is mandatory or optional, as opposed to disabled.
    pub fn offloads(&self) -> bool {
        self.variant.offload != Offload::Disabled
    }
}

impl Toolchain {
    /// Returns the support files that a build with `options` links.
    pub(crate) fn list_support_files(
        &self,
        options: &BuildOptions,
    ) -> &'static [SupportFile<'static>] {
        support::list_device_files(
            self.spec.support.filter(|_| options.offloads()),
            options.dialect.lang(),
        )
    }

    /// Returns the compiler's arguments, except `-o`. `object` returns the path of a support file's object.
    pub(crate) fn list_build_arguments(
        &self,
        options: &BuildOptions,
        source: &str,
        object: impl Fn(SupportFile) -> Result<String>,
    ) -> Result<Vec<String>> {
        let (spec, lang) = (&self.spec, options.dialect.lang());
        let language_flags = match lang {
            Lang::C => &spec.c_flags,
            Lang::Fortran => &spec.fortran_flags,
        };
        let mut arguments = match (options.offloads(), &spec.host_flags) {
            (false, Some(host_flags)) => self.expand_flags([host_flags, language_flags]),
            _ => self.expand_flags([
                &spec.flags,
                language_flags,
                &spec.get_mode(&options.variant.mode).flags,
            ]),
        };
        arguments.extend(self.filter_variant_flags(lang, &options.variant.flags));
        arguments.extend(self.list_source_arguments(options.dialect, source));
        for support_file in self.list_support_files(options) {
            if support_file.name == support::FLANG_DEVICE.name {
                arguments.push("-Xoffload-linker".into());
            }
            arguments.push(object(*support_file)?);
        }
        arguments.extend(self.expand_flags([&spec.extra_flags]));
        arguments.extend(options.extra_flags.iter().cloned());
        Ok(arguments)
    }

    /// Returns the arguments that name the file `source` as an input in `dialect`.
    pub(crate) fn list_source_arguments(&self, dialect: Dialect, source: &str) -> Vec<String> {
        match (dialect, &self.spec.cxx_source) {
            (Dialect::Cxx, Some(template)) => {
                template.0.iter().map(|word| word.replace("{source}", source)).collect()
            }
            (Dialect::C | Dialect::Cxx | Dialect::Fortran, _) => vec![source.to_owned()],
        }
    }

    /// Splits `flags` and keeps the portable ones and those in this toolchain's flag sets. A
    /// variant may come from another toolchain or language, and its flags must not cause a
    /// `rejected`.
    pub(crate) fn filter_variant_flags(&self, lang: Lang, flags: &str) -> Vec<String> {
        let split = |flags: &str| shlex::split(flags).unwrap_or_default();
        let configured_flags =
            self.spec.get_flag_sets(lang).iter().flat_map(|set| split(set)).collect_vec();
        let is_universal = |flag: &str| {
            ["-O0", "-O1", "-O2", "-O3", "-g", DISABLE_ALIGNMENT_CHECKS].contains(&flag)
        };
        let flags = crate::privacy::restore_flags(split(flags), &configured_flags);
        flags
            .into_iter()
            .filter(|flag| configured_flags.contains(flag) || is_universal(flag))
            .collect()
    }

    /// Returns `variant` without the alignment checks that this toolchain compiles into programs, or
    /// `None` if it has none. Those checks change the code that the compiler lowers.
    pub fn disable_alignment_checks(&self, variant: &Variant) -> Option<Variant> {
        let flags = format!("{} {DISABLE_ALIGNMENT_CHECKS}", variant.flags);
        let has_checks = self.spec.flags.0.iter().any(|flag| flag == "-fsanitize=alignment");
        has_checks.then(|| Variant { flags, ..variant.clone() })
    }

    /// Returns the `build-tree-flags` if the compiler is in a build tree, and otherwise nothing.
    pub(crate) fn list_build_tree_flags(&self) -> Vec<String> {
        let marker = self.spec.build_tree_marker.as_ref();
        let root = self.root.iter().find(|root| marker.is_some_and(|m| root.join(m).exists()));
        let Some(root) = root.map(|root| root.display().to_string()) else { return Vec::new() };
        self.spec.build_tree_flags.0.iter().map(|flag| flag.replace("{root}", &root)).collect()
    }

    /// Concatenates `lists`, and substitutes `{arch}` and `{arch-number}`. The architecture is
    /// capped at `newest-arch`.
    fn expand_flags<const N: usize>(&self, lists: [&ArgumentList; N]) -> Vec<String> {
        let number = |arch: &str| arch.trim_start_matches("sm_").parse::<u32>().ok();
        let newest = self.spec.newest_arch.as_ref().filter(|n| number(n) < number(&self.arch));
        let arch = newest.unwrap_or(&self.arch);
        let expand = |word: &String| {
            word.replace("{arch}", arch).replace("{arch-number}", arch.trim_start_matches("sm_"))
        };
        lists.iter().flat_map(|words| &words.0).map(expand).collect()
    }

    /// Returns the environment variables of a build.
    pub(crate) fn create_build_env(&self) -> Env {
        self.localize_env(
            self.spec.env.clone().into_iter().chain(self.spec.build_env.clone()),
            Phase::Build,
        )
    }

    /// Returns the machine-independent environment variables of a run in `variant`.
    pub(crate) fn create_run_env(&self, variant: &Variant) -> Env {
        let mut env = self.spec.env.clone();
        env.extend(self.spec.get_mode(&variant.mode).env.clone());
        let mut set = |name: &str, value: &str| env.insert(name.into(), value.into());
        match variant.offload {
            Offload::Mandatory => set("OMP_TARGET_OFFLOAD", "mandatory"),
            Offload::Optional => None,
            Offload::Disabled => {
                set("ASAN_OPTIONS", "detect_leaks=0:symbolize=0");
                set("OMP_TARGET_OFFLOAD", "disabled")
            }
        };
        env
    }

    /// Substitutes `{scratch}` in `settings`, and prepends the compiler's library directories to
    /// the search path of `phase`.
    pub(crate) fn localize_env(
        &self,
        settings: impl IntoIterator<Item = (String, String)>,
        phase: Phase,
    ) -> Env {
        let scratch = self.launcher.scratch.path().display().to_string();
        let expand = |(name, value): (String, String)| (name, value.replace("{scratch}", &scratch));
        let mut env: Env = settings.into_iter().map(expand).collect();
        let directories = self.root.iter().cartesian_product(&self.spec.library_directories);
        let directories =
            directories.map(|(root, directory)| root.join(directory)).filter(|path| path.is_dir());
        let mut directories = directories.map(|path| path.display().to_string()).collect_vec();
        if !directories.is_empty() {
            let variable = if phase == Phase::Build { "LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };
            let inherited = env.remove(variable).or_else(|| self.launcher.get_variable(variable));
            directories.extend(inherited.filter(|path| !path.is_empty()));
            env.insert(variable.into(), directories.join(":"));
        }
        env
    }

    /// Returns the timeout of a build of `program_count` programs. A group that times out is only
    /// split, so it gets less time per program than a standalone build.
    pub(crate) fn compute_build_timeout(&self, program_count: usize) -> Duration {
        let canary_seconds = self
            .capabilities
            .values()
            .map(|capabilities| capabilities.build_seconds)
            .reduce(f64::max);
        let standalone_seconds = canary_seconds
            .map_or(120.0, |canary_seconds| (canary_seconds * 30.0).clamp(30.0, 300.0));
        let standalone_seconds =
            self.spec.build_seconds.map_or(standalone_seconds, |seconds| seconds.get().into());
        let factor = if program_count == 1 { 1.0 } else { 0.25 + program_count as f64 / 50.0 };
        Duration::from_secs_f64(standalone_seconds * factor)
    }

    /// Returns the timeout of one program: `run-seconds`, or else a multiple of the canary's run
    /// time within fixed bounds.
    pub(crate) fn compute_run_timeout(&self, dialect: Dialect, in_batch: bool) -> Duration {
        if let Some(seconds) = self.spec.run_seconds {
            return Duration::from_secs(seconds.get().into());
        }
        let min_seconds = match (self.spec.is_gpu(), in_batch) {
            (false, true) => 2.0,
            (false, false) => 6.0,
            (true, true) => 25.0,
            (true, false) => 60.0,
        };
        let canary_seconds =
            self.capabilities.get(&dialect).map_or(1.0, |capabilities| capabilities.run_seconds);
        let multiplier = if in_batch { 10.0 } else { 30.0 };
        Duration::from_secs_f64(
            (canary_seconds * multiplier).clamp(min_seconds, 10.0 * min_seconds),
        )
    }
}
