//! Layers, losses, optimizers, data, checkpoints and a training loop.
#![forbid(unsafe_code)]

mod checkpoint;
mod checks;
mod data;
mod fit;
mod generator;
mod init;
mod layers;
mod loading;
mod losses;
mod optimizers;
mod parameter;
mod weights;

pub use data::{Batches, Dataset, Epochs, Shuffled, Tensors};
pub use fit::*;
pub use init::Init;
pub use layers::*;
pub use loading::{LoadReport, Loading};
pub use losses::*;
pub use optimizers::*;
pub use parameter::Parameter;
pub use weights::{Entry, Role, Weights};
