//! The options that choose a device.

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use seafan::prelude::{Cpu, Device, Interpreter};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// What runs the model
    #[arg(long, value_enum, default_value = "cpu")]
    device: Kind,
    /// How many threads the processor uses [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Compiled, on this machine's processor
    Cpu,
    /// The reference interpreter, which is plain and slow
    Interpreter,
}

impl DeviceOptions {
    pub fn open(&self) -> Result<Box<dyn Device>> {
        Ok(match (self.device, self.threads) {
            (Kind::Cpu, None) => Box::new(Cpu::default()),
            (Kind::Cpu, Some(count)) => Box::new(Cpu::default().threads(count.into())),
            (Kind::Interpreter, _) => Box::new(Interpreter),
        })
    }
}
