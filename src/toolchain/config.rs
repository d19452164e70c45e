//! Toolchain specifications: the built-in presets and the entries of `mapsmith.toml`.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use strum::Display;
use toml::{Spanned, Table, Value};

use crate::ir::{Feature, Features, Lang};
use crate::store::read_text;
use crate::util::suggest::format_suggestion;
use crate::util::toml::get_line_number;
use crate::util::toml::parse_toml;

const PRESETS: [(&str, &str); 3] = [
    ("presets/llvm.toml", include_str!("../../presets/llvm.toml")),
    ("presets/gcc.toml", include_str!("../../presets/gcc.toml")),
    ("presets/vendors.toml", include_str!("../../presets/vendors.toml")),
];

pub type Env = BTreeMap<String, String>;

/// Arguments, written as one string that is split as a shell would split it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ArgumentList(pub Vec<String>);

impl TryFrom<String> for ArgumentList {
    type Error = &'static str;

    fn try_from(text: String) -> Result<ArgumentList, Self::Error> {
        shlex::split(&text).map(ArgumentList).ok_or("a quote is not closed")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Device {
    Cpu,
    Nvidia,
    Amd,
}

/// The OpenMP runtime that the CPU device's support code is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Support {
    Llvm,
    Gcc,
}

/// A memory mode, such as `separate` or `unified`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mode {
    pub name: String,
    #[serde(default)]
    pub flags: ArgumentList,
    #[serde(default)]
    pub env: Env,
    /// Whether kernels work on the host's own heap.
    #[serde(default)]
    pub shared: bool,
}

/// The specification of one toolchain. docs/toolchains.md explains each key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ToolchainSpec {
    pub extends: Option<String>,
    pub family: String,
    pub c: Option<String>,
    pub fortran: Option<String>,
    pub banner: Option<String>,
    pub fix: Option<String>,

    pub device: Option<Device>,
    pub support: Option<Support>,
    pub arch: Option<String>,
    pub newest_arch: Option<String>,
    pub gpus: Option<NonZeroUsize>,
    pub runs_per_gpu: Option<NonZeroUsize>,
    pub modes: Vec<Mode>,
    pub unsupported: Features,
    pub unsupported_up_to: BTreeMap<Feature, u32>,

    pub flags: ArgumentList,
    pub c_flags: ArgumentList,
    pub fortran_flags: ArgumentList,
    pub extra_flags: ArgumentList,
    pub cxx_source: Option<ArgumentList>,
    pub flag_sets: Vec<String>,
    pub fortran_flag_sets: Vec<String>,
    pub host_flags: Option<ArgumentList>,
    pub sanitizer_flags: ArgumentList,
    pub fast_flags: Vec<ArgumentList>,
    pub fortran_batch_flags: ArgumentList,
    pub c_batch: Option<NonZeroUsize>,
    pub fortran_batch: Option<NonZeroUsize>,

    pub setup: Option<String>,
    pub env: Env,
    pub build_env: Env,
    pub trace_env: Env,
    pub launcher: ArgumentList,
    pub build_launcher: Option<ArgumentList>,
    pub run_launcher: Option<ArgumentList>,
    pub scratch: Option<PathBuf>,
    pub build_seconds: Option<NonZeroU32>,
    pub run_seconds: Option<NonZeroU32>,
    pub memory_mib: Option<NonZeroU32>,

    #[serde(rename = "library-folders")]
    pub library_directories: Vec<String>,
    pub build_tree_marker: Option<String>,
    pub build_tree_flags: ArgumentList,
    /// The C compiler of the same installation, when only the Fortran one is under test.
    #[serde(skip_deserializing)]
    pub sibling_c: Option<String>,
}

impl ToolchainSpec {
    /// Returns the configured compiler command for `lang`, if any.
    pub fn get_compiler(&self, lang: Lang) -> Option<&str> {
        match lang {
            Lang::C => self.c.as_deref(),
            Lang::Fortran => self.fortran.as_deref(),
        }
    }

    /// The compiler for support code, which is plain C.
    pub fn get_support_compiler(&self) -> &str {
        self.c.as_deref().or(self.sibling_c.as_deref()).unwrap_or("cc")
    }

    /// Returns the configured flag sets: for Fortran its own if it has any, else `flag_sets`.
    pub fn get_flag_sets(&self, lang: Lang) -> &[String] {
        match lang {
            Lang::Fortran if !self.fortran_flag_sets.is_empty() => &self.fortran_flag_sets,
            Lang::C | Lang::Fortran => &self.flag_sets,
        }
    }

    /// The memory mode called `name`, or else the first.
    pub fn get_mode(&self, name: &str) -> &Mode {
        self.modes.iter().find(|mode| mode.name == name).unwrap_or(&self.modes[0])
    }

    /// Whether `device` is anything other than the CPU; an unset device counts as a GPU.
    pub fn is_gpu(&self) -> bool {
        self.device != Some(Device::Cpu)
    }

    /// Fills in the default family, flag sets and memory mode, and validates the result.
    fn apply_defaults(mut self, name: &str) -> Result<ToolchainSpec> {
        if self.family.is_empty() {
            self.family = name.to_owned();
        }
        if self.flag_sets.is_empty() {
            self.flag_sets = vec!["-O0 -g".into(), "-O2".into()];
        }
        if self.modes.is_empty() {
            let (flags, env) = Default::default();
            self.modes = vec![Mode { name: "separate".into(), flags, env, shared: false }];
        }
        let mut sets = self.flag_sets.iter().chain(&self.fortran_flag_sets);
        ensure!(sets.all(|set| shlex::split(set).is_some()), "a flag set has an open quote");
        let mut names = self.env.keys().chain(self.build_env.keys());
        let is_variable = |name: &String| name.chars().all(|c| c.is_alphanumeric() || c == '_');
        ensure!(names.all(is_variable), "an `env` key is not the name of a variable");
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<Entry> {
    format: Option<Spanned<u32>>,
    #[serde(default = "BTreeMap::new")]
    toolchains: BTreeMap<Spanned<String>, Entry>,
}

/// The presets and the user's entries, with inheritance resolved.
#[derive(Debug, Default)]
pub struct Config {
    pub presets: BTreeMap<String, ToolchainSpec>,
    pub entries: BTreeMap<String, ToolchainSpec>,
}

impl Config {
    /// Parses the built-in presets and, if `path` is given, that TOML configuration file.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let file = path.map(|path| read_text(path).map(|text| (path, text))).transpose()?;
        match file {
            Some((path, text)) => Config::parse(&path.display().to_string(), &text),
            None => Config::parse("", ""),
        }
    }

    /// Parses the TOML configuration `text` after the built-in presets, which its entries can
    /// extend. `file_name` is used in error messages.
    pub fn parse(file_name: &str, text: &str) -> Result<Config> {
        let mut tables = BTreeMap::new();
        let mut config = Config::default();
        for (file_name, text) in PRESETS {
            config.presets.append(&mut parse_file(file_name, text, &mut tables, false)?);
        }
        config.presets.retain(|_, spec| spec.device.is_some());
        config.entries = parse_file(file_name, text, &mut tables, true)?;
        Ok(config)
    }
}

/// Parses the toolchains of one file. `base_tables` holds the merged table of each toolchain that
/// an entry may extend, and gets those of this file added.
fn parse_file(
    file_name: &str,
    text: &str,
    base_tables: &mut BTreeMap<String, Table>,
    must_be_usable: bool,
) -> Result<BTreeMap<String, ToolchainSpec>> {
    let format_location = |offset| format!("{file_name}:{}", get_line_number(text, offset));
    // The typed parse is only for its errors, which have line numbers; merged tables have none.
    let typed_result = parse_toml::<File<ToolchainSpec>>(file_name, text);
    let file = parse_toml::<File<Table>>(file_name, text)?;
    if let Some(format) = file.format.filter(|format| *format.get_ref() != 1) {
        bail!("{}: this mapsmith reads only format 1", format_location(format.span().start));
    }
    typed_result?;
    let mut entries = Vec::from_iter(file.toolchains);
    entries.sort_by_key(|(name, _)| name.span().start);
    let mut specs = BTreeMap::new();
    for (name, table) in entries {
        let context =
            format!("{}: toolchain `{}`", format_location(name.span().start), name.get_ref());
        let name = name.into_inner();
        let resolve = || {
            let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
            ensure!(
                name.starts_with(char::is_alphanumeric) && name.chars().all(is_name_character),
                "a name is made of letters, digits and `-_.+`"
            );
            let merged = merge_with_parent(table, base_tables)?;
            let spec = merged.clone().try_into::<ToolchainSpec>()?.apply_defaults(&name)?;
            if must_be_usable {
                ensure!(
                    spec.c.is_some() || spec.fortran.is_some(),
                    "the entry needs `c` or `fortran`"
                );
                ensure!(
                    spec.device.is_some(),
                    "the entry needs `device`, or a preset in `extends`"
                );
            }
            Ok((merged, spec))
        };
        let (merged, spec) = resolve().context(context)?;
        base_tables.insert(name.clone(), merged);
        specs.insert(name, spec);
    }
    Ok(specs)
}

/// Merges `entry_table` over the table that its `extends` names.
fn merge_with_parent(entry_table: Table, base_tables: &BTreeMap<String, Table>) -> Result<Table> {
    let Some(parent) = entry_table.get("extends").and_then(Value::as_str) else {
        return Ok(entry_table);
    };
    let mut merged = base_tables.get(parent).cloned().ok_or_else(|| {
        let hint = format_suggestion(parent, base_tables.keys().map(String::as_str));
        anyhow!("it extends `{parent}`, which is not a preset or an earlier entry{hint}")
    })?;
    // An entry that names one compiler must not be paired with whichever other is on PATH.
    if entry_table.contains_key("c") || entry_table.contains_key("fortran") {
        merged.retain(|key, _| key != "c" && key != "fortran");
    }
    if entry_table.contains_key("flag-sets") {
        merged.remove("fortran-flag-sets");
    }
    for (key, value) in entry_table {
        match (merged.get_mut(&key), value) {
            (Some(Value::Table(inherited)), Value::Table(added)) => inherited.extend(added),
            (_, value) => drop(merged.insert(key, value)),
        }
    }
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn get_error(text: &str) -> String {
        format!("{:#}", Config::parse("mapsmith.toml", text).unwrap_err())
    }

    #[test]
    fn an_entry_inherits_all_but_the_other_compiler() {
        let text = "[toolchains.mine]\r\nextends = 'gcc-cpu'\r\nc = 'gcc-9'\r\nenv = { A = 'b' }";
        let spec = &Config::parse("mapsmith.toml", text).unwrap().entries["mine"];
        assert_eq!((spec.c.as_deref(), spec.fortran.as_deref()), (Some("gcc-9"), None));
        assert_eq!(spec.family, "gcc");
        assert!(spec.env.contains_key("A") && spec.env.contains_key("OMP_NUM_THREADS"));
    }

    #[test]
    fn errors_give_the_line_and_the_nearest_name() {
        for (body, line, hint) in [
            ("lancher = 'srun'", 3, "did you mean `launcher`"),
            ("extends = 'gcc-nvpxt'", 2, "did you mean `gcc-nvptx`"),
            ("device = 'nvida'", 3, "did you mean `nvidia`"),
            ("unsupported = ['maper']", 3, "did you mean `mapper`"),
            ("flags = '\"-O2'", 3, "quote is not closed"),
            ("gpus = 0", 3, "nonzero"),
            ("c = 'cc'", 2, "needs `device`"),
        ] {
            let message = get_error(&format!("\n[toolchains.mine]\n{body}\n"));
            assert!(message.starts_with(&format!("mapsmith.toml:{line}: ")), "{message}");
            assert!(message.contains(hint), "{message}");
        }
        assert!(get_error("format = 2\n[toolchains.a]\nnew-key = 1").contains("only format 1"));
        assert!(get_error("[toolchains.'../a']").contains("a name is made of"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_corrupted_line_is_rejected_with_its_line_number(index in 0..1000usize, garbage in "[!$%&*=?@^~][ -~]{0,8}") {
            let mut lines: Vec<&str> = PRESETS[0].1.lines().collect();
            // The lines that hold a whole string value, so that an insertion is outside any value.
            let indices: Vec<usize> = (0..lines.len()).filter(|&index| lines[index].ends_with('"')).collect();
            let line_index = indices[index % indices.len()];
            lines.insert(line_index, &garbage);
            let message = get_error(&lines.join("\n"));
            let location = format!("mapsmith.toml:{}: ", line_index + 1);
            prop_assert!(message.starts_with(&location), "{}", message);
        }
    }
}
