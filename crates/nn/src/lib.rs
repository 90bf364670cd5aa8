//! Layers, losses, optimizers, data, checkpoints and a training loop.
#![forbid(unsafe_code)]

#[macro_use(operations, setters)]
extern crate seafan_graph;

mod checkpoint;
mod checks;
mod data;
mod fit;
mod generator;
mod init;
mod layers;
mod load_report;
mod loading;
mod lora;
mod losses;
mod optimizers;
mod parameter;
mod weights;

pub use data::{Batches, Columns, Dataset, Epochs, Form, Shuffled, Source, Streamed};
pub use fit::*;
pub use init::Init;
pub use layers::*;
pub use load_report::LoadReport;
pub use loading::Loading;
pub use lora::Lora;
pub use losses::*;
pub use optimizers::*;
pub use parameter::Parameter;
pub use weights::{Entry, Role, Weights};
