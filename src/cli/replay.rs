//! `mapsmith replay`.

use std::num::NonZeroU32;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::global_options::{GlobalOptions, print_problems};
use crate::sys::console;
use crate::sys::exit_status::ExitStatus;
use crate::workflow::CompilerHistory;
use crate::workflow::replay::{ReplayInput, ReplayOptions, ReplayResult, compute_exit_status};

/// Run one program on every toolchain, and print the table of results.
#[derive(Args)]
pub struct ReplayArgs {
    /// A program id, or a C, C++ or Fortran file. A file passes if it exits 0 without `check=fail`
    #[arg(value_name = "ID|FILE")]
    program: String,
    /// Only this toolchain: a name, part of a name, or the path of a compiler or its tree
    #[arg(long, value_name = "T")]
    toolchain: Vec<String>,
    /// Text that the output must contain, ignoring whitespace
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    expect: Option<String>,
    /// Run each build this many times, and print its failure rate
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Use every flag set, not only -O2 and those with which the program has failed
    #[arg(long)]
    all_flags: bool,
}

/// Runs `mapsmith replay`: builds and runs `args.program` on each selected toolchain, prints the
/// results and derives the exit status from them.
pub fn run_command(args: &ReplayArgs, globals: &GlobalOptions) -> Result<ExitStatus> {
    let input = ReplayInput::from_argument(&args.program, &globals.open_workspace()?)?;
    let discovery = globals.discover_toolchains(&args.toolchain, Default::default())?;
    let mut problems = discovery.list_problems(&[input.lang()], &CompilerHistory::default());
    let options = ReplayOptions {
        expected_output: args.expect.as_deref(),
        run_count: args.repeat,
        uses_all_flag_sets: args.all_flags,
    };
    let results = input.run_on_toolchains(&discovery.working, &options)?;
    globals.print_result(&json!({ "cells": results }), || format_results(&results))?;
    let status = compute_exit_status(&results, &mut problems);
    print_problems(&problems);
    Ok(status)
}

/// Formats `results` as a table, with each distinct message as a numbered footnote.
fn format_results(results: &[ReplayResult]) -> String {
    let messages = results.iter().flat_map(|result| &result.messages).unique().collect_vec();
    let mut table = console::create_table(["toolchain", "version", "device", "variant", "outcome"]);
    for result in results {
        let mut outcome = result.outcome.to_string();
        if result.run_count > 1 {
            outcome += &format!(", {} of {} runs failed", result.failure_count, result.run_count);
        }
        for index in messages.iter().positions(|message| result.messages.contains(message)) {
            outcome += &format!(" [{}]", index + 1);
        }
        let variant = result.variant.to_string();
        table.add_row([
            result.toolchain,
            result.compiler_version,
            result.device,
            &variant,
            &outcome,
        ]);
    }
    let footnotes = ((1..).zip(messages))
        .map(|(number, message)| format!("[{number}] {}", message.replace('\n', "\n    ")));
    format!("{}\n\n{}", table.trim_fmt(), footnotes.format("\n"))
}
