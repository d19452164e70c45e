//! The `mapsmith` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    mapsmith::cli::main()
}
