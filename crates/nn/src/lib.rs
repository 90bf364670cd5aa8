//! Layers, losses, optimizers, data and checkpoints.
#![forbid(unsafe_code)]

mod checkpoint;
mod data;
mod generator;
mod init;
mod layers;
mod losses;
mod optimizers;
mod parameter;
mod weights;

pub use data::{Batches, Dataset, Epochs, Shuffled, Tensors};
pub use init::{Fans, Init};
pub use layers::{BatchNorm, Conv, ConvTranspose, Dropout, Embedding, Layer, LayerNorm, Linear};
pub use losses::{CrossEntropy, CrossEntropyBackward, SquaredError};
pub use losses::{accuracy, cross_entropy, cross_entropy_each, is_correct, mse, squared_error};
pub use optimizers::{Adam, AdamW, Named, Optimizer, Sgd, Step};
pub use parameter::Parameter;
pub use weights::{Entry, Role, Weights};
