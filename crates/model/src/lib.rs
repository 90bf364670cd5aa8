//! A [`Model`], whatever its format: load, describe, run, differentiate, train, quantize and save.
#![forbid(unsafe_code)]

mod batches;
mod build;
mod check;
mod difference;
mod files;
mod gradients;
mod head;
mod model;
#[cfg(feature = "quantize")]
mod quantize;
mod rebuilt;
mod runner;
#[cfg(feature = "csv")]
mod tables;
mod training;

pub use build::{Imported, Variables};
pub use check::Verdict;
pub use difference::Difference;
pub use model::{Format, Model};
#[cfg(feature = "quantize")]
pub use quantize::QuantizedModel;
pub use runner::{Runner, Stream};
pub use seafan_format::{FileNode, IGNORED, Metadata, Port, Signature, TARGET, Tensors, Weight};
pub use training::{Loss, Score, Step, Steps, Task, Trainer};
