//! Finds compilers that match a preset, on `PATH` or at a path that the user gives.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::Regex;

use super::capabilities::parse_version;
use crate::ir::Lang;
use crate::toolchain::config::{Device, ToolchainSpec};
use crate::toolchain::run::command::Phase;
use crate::toolchain::run::launcher::Launcher;
use crate::toolchain::{Error, Result, cache};

/// Toolchain specifications, by name.
pub type Specs = BTreeMap<String, ToolchainSpec>;

/// Whether the device file of the GPU type `device` exists. For any other `device`, whether this is
/// an x86-64 build.
pub fn is_present(device: Option<Device>) -> bool {
    match device {
        Some(Device::Nvidia) => {
            ["/dev/nvidiactl", "/dev/dxg"].iter().any(|f| Path::new(f).exists())
        }
        Some(Device::Amd) => Path::new("/dev/kfd").exists(),
        _ => cfg!(target_arch = "x86_64"),
    }
}

/// Returns one toolchain for each preset and major version on `PATH`. The first match is used.
pub fn find_on_path(presets: &Specs, launcher: &Launcher) -> Result<Specs> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let files =
        std::env::split_paths(&path).flat_map(|directory| list_files(&directory)).collect_vec();
    let mut majors = BTreeMap::new();
    let mut specs = Specs::new();
    for ((preset_name, preset), lang) in presets.iter().cartesian_product([Lang::C, Lang::Fortran])
    {
        for (file, suffix) in filter_by_stem(&files, preset.get_compiler(lang)) {
            let command = get_file_name(file);
            if !majors.contains_key(command) {
                majors.insert(command, read_major_version(file, suffix, launcher)?);
            }
            if let Some(major) = &majors[command] {
                add_compiler(&mut specs, (preset_name, preset), major, "", lang, command);
            }
        }
    }
    Ok(specs)
}

/// Returns the toolchains at `argument`: the path of a compiler, an install prefix or a build tree.
pub fn find_at_path(argument: &str, presets: &Specs, launcher: &Launcher) -> Result<Specs> {
    let create_usage_error =
        |reason: &str| Error::Usage(format!("--toolchain {argument}: {reason}"));
    let path = std::path::absolute(argument).ok().filter(|path| path.exists());
    let path = path.ok_or_else(|| create_usage_error("no such file or directory"))?;
    let compilers =
        if path.is_dir() { find_compilers_in(&path, presets) } else { vec![path.clone()] };
    let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let tag: String = get_file_name(&path).chars().filter(|c| is_name_character(*c)).collect();
    let tag = format!("+{tag}-{}", &cache::compute_key(&[&path.to_string_lossy()])[..4]);
    let mut specs = Specs::new();
    for compiler in &compilers {
        let banner = read_banner(compiler, launcher)?;
        let is_fortran =
            ["fortran", "flang"].iter().any(|word| banner.to_lowercase().contains(word));
        let lang = if is_fortran { Lang::Fortran } else { Lang::C };
        let major =
            parse_version(&banner).and_then(|version| version.split('.').next()).unwrap_or("0");
        let is_match = |(_, preset): &(&String, &ToolchainSpec)| {
            let pattern = preset.banner.as_ref().and_then(|pattern| Regex::new(pattern).ok());
            pattern.is_some_and(|pattern| pattern.is_match(&banner)) && is_present(preset.device)
        };
        for preset in presets.iter().filter(is_match) {
            let spec =
                add_compiler(&mut specs, preset, major, &tag, lang, &compiler.to_string_lossy());
            let stems = preset.1.fortran.as_ref().zip(preset.1.c.as_ref());
            let sibling = stems.map(|(fortran, c)| get_file_name(compiler).replace(fortran, c));
            let sibling = sibling.map(|name| compiler.with_file_name(name));
            let sibling = sibling.filter(|sibling| sibling != compiler && is_executable(sibling));
            spec.sibling_c = sibling.map(|sibling| sibling.display().to_string());
        }
    }
    if specs.is_empty() {
        return Err(create_usage_error(
            "no compiler there fits a preset; describe it in mapsmith.toml",
        ));
    }
    Ok(specs)
}

/// Returns the compilers in `directory`, in its `bin`, or in the `gcc` of GCC's build tree.
fn find_compilers_in(directory: &Path, presets: &Specs) -> Vec<PathBuf> {
    let files = ["bin", "gcc", ""]
        .iter()
        .flat_map(|subdirectory| list_files(&directory.join(subdirectory)))
        .collect_vec();
    let stems =
        presets.values().flat_map(|preset| [preset.c.as_deref(), preset.fortran.as_deref()]);
    let compilers =
        stems.chain([Some("xgcc")]).unique().flat_map(|stem| filter_by_stem(&files, stem));
    compilers.map(|(file, _)| file.to_owned()).collect()
}

/// Sets `command` as the compiler for `lang` of the toolchain with this preset, version and `tag`,
/// unless it has one. Creates the toolchain if necessary.
fn add_compiler<'a>(
    specs: &'a mut Specs,
    (preset_name, preset): (&String, &ToolchainSpec),
    major: &str,
    tag: &str,
    lang: Lang,
    command: &str,
) -> &'a mut ToolchainSpec {
    let name = preset_name.replacen('-', &format!("-{major}-"), 1) + tag;
    let spec = specs.entry(name).or_insert_with(|| ToolchainSpec {
        c: None,
        fortran: None,
        ..preset.clone()
    });
    let compiler = match lang {
        Lang::C => &mut spec.c,
        Lang::Fortran => &mut spec.fortran,
    };
    compiler.get_or_insert_with(|| command.to_owned());
    spec
}

/// Lists `directory` in descending order, so that the more specific `gcc-12` precedes `gcc`.
fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).sorted_by(|a, b| b.as_os_str().cmp(a.as_os_str())).collect()
}

/// Returns the executables among `files` that are named `stem` or `stem-N`, each with its N.
fn filter_by_stem<'a>(files: &'a [PathBuf], stem: Option<&str>) -> Vec<(&'a Path, &'a str)> {
    let match_suffix = |file: &'a PathBuf| {
        let rest = get_file_name(file).strip_prefix(stem?)?;
        let suffix = if rest.is_empty() { rest } else { rest.strip_prefix('-')? };
        let is_match = suffix.chars().all(|c| c.is_ascii_digit()) && is_executable(file);
        is_match.then_some((file.as_path(), suffix))
    };
    files.iter().filter_map(match_suffix).collect()
}

/// Returns `suffix`, or if that is empty the major version in the `--version` of `compiler`.
fn read_major_version(
    compiler: &Path,
    suffix: &str,
    launcher: &Launcher,
) -> Result<Option<String>> {
    if !suffix.is_empty() {
        return Ok(Some(suffix.to_owned()));
    }
    let banner = read_banner(compiler, launcher)?;
    Ok(parse_version(&banner).and_then(|version| version.split('.').next()).map(String::from))
}

/// Returns the output of `compiler --version`, or an empty string if it cannot be run.
fn read_banner(compiler: &Path, launcher: &Launcher) -> Result<String> {
    match launcher.run_utility_command(Phase::Build, &[&compiler.to_string_lossy(), "--version"]) {
        Err(Error::Environment(_)) => Ok(String::new()),
        output => output.map(|output| output.stdout + &output.stderr),
    }
}

/// Returns the last component of `path`, or an empty string if it has none or is not UTF-8.
fn get_file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether `path` resolves to a regular file with any execute permission bit set.
fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
