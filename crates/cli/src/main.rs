//! The `seafan` command as a program. The Python package has another entry to it.

use std::process::ExitCode;

fn main() -> ExitCode {
    seafan_cli::run(std::env::args_os().skip(1).collect()).into()
}
