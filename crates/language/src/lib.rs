//! Language models: load, generate, fine-tune and quantize. `docs/language.md` is the guide.
//!
//! One decoder, as a graph, gives the pass over a prompt, the step, the gradient and the statistics for
//! quantizing. A family of models is a row of differences, and a map of names.
#![forbid(unsafe_code)]

mod adapter;
mod cache;
mod config;
mod decoder;
mod family;
mod files;
mod generate;
#[cfg(feature = "hub")]
mod hub;
mod model;
mod quantize;
mod source;
mod tokens;
mod training;
mod weights;

pub use cache::Cache;
pub use generate::{Choices, End, Generator, Piece, Sampler};
pub use model::LanguageModel;
pub use quantize::{GgufType, Written};
pub use tokens::{Message, Tokenizer};
pub use training::{Examples, Tuner};
