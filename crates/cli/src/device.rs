//! The options that choose a device.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum, value_parser};
use seafan::prelude::{Cpu, Cuda, Device, Interpreter, NanWatch, Precision, Trace};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceOptions {
    /// What runs the model
    #[arg(long, value_enum, default_value = "cpu")]
    device: Kind,
    /// How many threads the processor uses [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// How far products may round their operands [default: as the file says, and floats in f32]
    #[arg(long, value_enum)]
    precision: Option<Bits>,
    /// Lets the GPU round operands of large products and convolutions to 10 bits, which is faster
    #[arg(long, conflicts_with = "precision")]
    tf32: bool,
    /// The most memory for the values within a step, such as 150MB or 2GiB. Some are then computed twice
    #[arg(long, value_name = "SIZE", value_parser = crate::parse::bytes)]
    memory: Option<usize>,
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

#[derive(Clone, Copy, ValueEnum)]
enum Bits {
    /// Not at all, even where block weights ask for activations in 8 bits. Quantizing operators stay
    F32,
    /// To bf16, where the device is faster for it. Sums, weights, norms and losses stay f32
    Bf16,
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
        device = match self.precision {
            Some(Bits::F32) => Box::new(device.precision(Precision::F32)),
            Some(Bits::Bf16) => Box::new(device.precision(Precision::Bf16)),
            None => device,
        };
        if let Some(bytes) = self.memory {
            device = Box::new(device.memory(bytes));
        }
        if self.watch_nan {
            device = Box::new(NanWatch::new(device));
        }
        Ok(if self.trace { Box::new(Trace::new(device)) } else { device })
    }
}
