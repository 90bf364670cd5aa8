//! The options that choose a device.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum, value_parser};
use seafan::prelude::{Cpu, Cuda, Device, Interpreter, NanWatch, Trace};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// What runs the model
    #[arg(long, value_enum, default_value = "cpu")]
    device: Kind,
    /// How many threads the processor uses [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Lets the GPU round operands of large products and convolutions to 10 bits, which is faster
    #[arg(long)]
    tf32: bool,
    /// Stops at the first NaN or infinity, and names the operation that made it
    #[arg(long)]
    watch_nan: bool,
    /// Prints the least, mean and greatest element of each value of each step
    #[arg(long, conflicts_with = "watch_nan")]
    trace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Compiled, on this machine's processor
    Cpu,
    /// The first NVIDIA GPU that CUDA_VISIBLE_DEVICES shows
    Cuda,
    /// The reference interpreter, which is plain and slow
    Interpreter,
}

impl DeviceOptions {
    pub fn open(&self) -> Result<Box<dyn Device>> {
        self.open_with(Cpu::default())
    }

    /// `cpu` has the usual number of threads.
    pub fn open_with(&self, cpu: Cpu) -> Result<Box<dyn Device>> {
        let mut device: Box<dyn Device> = match (self.device, self.threads) {
            (Kind::Cuda, _) => Box::new(Cuda::new(0)?.tf32(self.tf32)),
            _ if self.tf32 => bail!("--tf32 is for --device cuda"),
            (Kind::Cpu, None) => Box::new(cpu),
            (Kind::Cpu, Some(count)) => Box::new(cpu.threads(count.into())),
            (Kind::Interpreter, _) => Box::new(Interpreter),
        };
        if self.watch_nan {
            device = Box::new(NanWatch::new(device));
        }
        Ok(if self.trace { Box::new(Trace::new(device)) } else { device })
    }
}
