//! `mapsmith completions` and `mapsmith man`.

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use serde_json::json;

use super::{Cli, GlobalOptions};
use crate::sys::exit_status::ExitStatus;

/// Print a shell's completion script.
#[derive(Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

/// Prints the completion script for `args.shell` on standard output, as JSON under `--json`.
pub fn print_completions(args: &CompletionsArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "mapsmith", &mut script);
    print_text(script, globals)
}

/// Prints one man page with the options of every command.
pub fn print_man_page(globals: &GlobalOptions) -> Result<ExitStatus> {
    let mut page = Vec::new();
    let root = Cli::command().disable_help_subcommand(true);
    let man = Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    for command in root.get_subcommands() {
        append_command_section(command, "mapsmith", &mut page)?;
    }
    man.render_extra_section(&mut page)?;
    print_text(page, globals)
}

/// Appends a section for `command`, and for each of its subcommands, to the man `page`.
fn append_command_section(command: &clap::Command, parent: &str, page: &mut Vec<u8>) -> Result<()> {
    let name = format!("{parent} {}", command.get_name());
    let man = Man::new(command.clone().disable_help_flag(true));
    let mut sections = Vec::new();
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;
    let sections = String::from_utf8(sections)?
        .replace(".SH DESCRIPTION", &format!(".SH \"{name}\""))
        .replace(".SH OPTIONS\n", "");
    page.extend(sections.bytes());
    command
        .get_subcommands()
        .try_for_each(|subcommand| append_command_section(subcommand, &name, page))
}

/// Prints the UTF-8 `bytes`, under `--json` as the `text` key of an object, and returns success.
fn print_text(bytes: Vec<u8>, globals: &GlobalOptions) -> Result<ExitStatus> {
    let text = String::from_utf8(bytes)?;
    globals.print_result(&json!({ "text": text }), || text.clone())?;
    Ok(ExitStatus::Success)
}
