//! `mapsmith toolchains`.

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::{Value, json};
use strum::VariantArray;

use super::global_options::GlobalOptions;
use crate::ir::{Features, Lang};
use crate::sys::cancel::CancellationToken;
use crate::sys::exit_status::ExitStatus;
use crate::toolchain::{Compiler, DiscoveredToolchains, Toolchain, UnusableCompiler};

/// List the compilers found: their devices, runtimes and features, or why they cannot be used.
#[derive(Args)]
pub struct ToolchainsArgs {
    /// Only this toolchain: a name, part of a name, or the path of a compiler or its tree
    #[arg(long, value_name = "T")]
    toolchain: Vec<String>,
}

/// Runs `mapsmith toolchains`: discovers the toolchains and prints the working and the unusable
/// ones. It is an environment error if none works.
pub fn run_command(args: &ToolchainsArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let inventory = DiscoveredToolchains::discover(
        globals.find_config_file().as_deref(),
        &args.toolchain,
        CancellationToken::default(),
    )?;
    let DiscoveredToolchains { working, unusable, .. } = &inventory;
    if working.is_empty() && unusable.is_empty() {
        return Ok(inventory.into_working().map(|_| ExitStatus::Success)?);
    }
    let toolchains = working.iter().map(build_toolchain_json).collect_vec();
    globals.print_result(&json!({ "toolchains": toolchains, "unusable": unusable }), || {
        working.iter().map(format_toolchain).chain(unusable.iter().map(format_unusable)).join("\n")
    })?;
    Ok(if working.is_empty() { ExitStatus::EnvironmentError } else { ExitStatus::Success })
}

/// Iterates over each language for which `toolchain` has a working compiler, with that compiler.
fn iter_compilers(toolchain: &Toolchain) -> impl Iterator<Item = (Lang, &Compiler)> {
    Lang::VARIANTS.iter().filter_map(|lang| Some((*lang, toolchain.get_compiler(*lang)?)))
}

/// Describes `toolchain` in JSON: its device, memory modes, flag sets, warnings, and each
/// language's compiler with the supported features.
fn build_toolchain_json(toolchain: &Toolchain) -> Value {
    let compilers = iter_compilers(toolchain).map(|(lang, compiler)| {
        let mut value = json!(compiler);
        value["supported"] = json!(Features::all() - compiler.unsupported);
        (lang.to_string(), value)
    });
    json!({
        "name": toolchain.name(),
        "family": toolchain.family(),
        "device": toolchain.device(),
        "gpus": toolchain.gpu_count(),
        "modes": toolchain.list_modes(),
        "flag_sets": toolchain.flag_sets(),
        "warnings": toolchain.list_warnings(),
        "cxx": toolchain.has_cxx(),
        "compilers": Value::from_iter(compilers),
    })
}

/// Describes `toolchain` in several lines: its device and memory modes, each compiler's command,
/// banner, libraries and unsupported features, and any warnings.
fn format_toolchain(toolchain: &Toolchain) -> String {
    let gpu_suffix = match toolchain.gpu_count() {
        0 => String::new(),
        gpus => format!(" x {gpus}"),
    };
    let (name, device, modes) =
        (toolchain.name(), toolchain.device(), toolchain.list_modes().join(", "));
    let mut text = format!("{name}: device {device}{gpu_suffix}; memory {modes}\n");
    for (lang, compiler) in iter_compilers(toolchain) {
        let Compiler { command, banner, libraries, unsupported, .. } = compiler;
        let label = match lang {
            Lang::C if toolchain.has_cxx() => "c, c++".into(),
            Lang::C | Lang::Fortran => lang.to_string(),
        };
        let exception = if unsupported.is_empty() { "" } else { " except " };
        text += &format!("  {label:8} {command}: {banner}\n");
        text += &format!("  {:8} loads {}\n", "", libraries.join(", "));
        text += &format!(
            "  {:8} supports all features{exception}{}\n",
            "",
            unsupported.iter().join(", ")
        );
    }
    text + &toolchain.list_warnings().iter().map(|warning| format!("  {warning}\n")).join("")
}

/// Formats the name and language of an unusable compiler, with the indented reason and fix.
fn format_unusable(UnusableCompiler { name, lang, reason, fix }: &UnusableCompiler) -> String {
    let reason = reason.replace('\n', "\n  ");
    format!("{name}: cannot be used for {lang}\n  {reason}\n  fix: {fix}\n")
}
