//! The CPU device: it lowers a function to a tape of vector kernels over one arena, and runs that.
#![deny(unsafe_code)]

mod action;
#[allow(unsafe_code)]
mod arena;
mod attention;
mod batch_norm;
mod codes;
mod contractions;
mod control;
mod device;
mod extremes;
mod fallible;
mod family;
mod forest;
#[cfg(feature = "fft")]
mod fourier;
mod kernels;
#[cfg(feature = "linalg")]
mod linalg;
mod machine;
mod movement;
mod narrow;
mod norm;
mod ordered;
mod packing;
mod plan;
mod pooling;
mod prologue;
mod quantized;
mod resample;
mod staging;
mod tape;
mod tied;
mod windows;

pub use device::Cpu;
pub use seafan_kernels::Level;
