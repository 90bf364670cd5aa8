//! The `seafan` command. Each subcommand has the module of its name, but `grad` is in `run`. The
//! options that they share are in `device`, `export`, `inputs`, `language`, `sample` and `table`.
#![forbid(unsafe_code)]

mod bench;
mod check;
mod convert;
mod device;
mod dot;
mod export;
mod generate;
mod inputs;
mod inspect;
mod language;
mod loss;
mod parse;
mod paths;
mod profile;
mod quantize;
mod run;
mod sample;
mod signals;
mod table;
mod terminal;
mod train;

#[cfg(test)]
#[path = "../tests/command/encode.rs"]
#[allow(dead_code, reason = "the tests of the whole command use the rest")]
mod encode;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Parser;

/// Runs, differentiates, times and trains ONNX, TFLite and language models.
///
/// Tensors travel in .npz, .safetensors or .npy files, under the model's own names, or as the
/// columns of a .csv table. The exit status is 0 for success, 1 for an error and 2 for wrong
/// usage.
#[derive(Parser)]
#[command(name = "seafan", version)]
enum Command {
    Run(run::Run),
    /// Computes the gradient of the sum of the first output, for each float input and each weight
    ///
    /// The weights are those that `inspect --weights` calls trainable. A gradient has its tensor's
    /// type, but is f32 where it would overflow a 16-bit one. A quantized model is refused if integer
    /// arithmetic cuts its first output off from every float input and weight.
    Grad(run::Job),
    Generate(generate::Generate),
    Train(train::Train),
    Quantize(quantize::Quantize),
    Convert(convert::Convert),
    Bench(bench::Bench),
    Inspect(inspect::Inspect),
    Check(check::Check),
}

impl Command {
    fn execute(self) -> anyhow::Result<()> {
        // `train` hears signals itself, to write a checkpoint first.
        if !matches!(self, Command::Train(_)) {
            signals::leave_no_partial_file()?;
        }
        match self {
            Command::Run(command) => command.execute(),
            Command::Grad(job) => job.grad(),
            Command::Generate(command) => command.execute(),
            Command::Train(command) => command.execute(),
            Command::Quantize(command) => command.execute(),
            Command::Convert(command) => command.execute(),
            Command::Bench(command) => command.execute(),
            Command::Inspect(command) => command.execute(),
            Command::Check(command) => command.execute(),
        }
    }
}

/// Runs the command on the arguments after its name, and gives its exit status. It takes over the
/// signals that stop a process, so the process should end afterwards.
pub fn run(arguments: Vec<OsString>) -> u8 {
    let line = ["seafan".into()].into_iter().chain(arguments);
    // If an output is closed, the status must do.
    let status = match Command::try_parse_from(line).map(Command::execute) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            let message = terminal::printable_lines(&format!("{error:#}"));
            let _ = writeln!(io::stderr(), "error: {message}");
            1
        }
        // Help and the version come this way too.
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { 2 } else { 0 }
        }
    };
    // Only Rust's own `main` flushes at its end.
    let _ = io::stdout().flush();
    status
}
