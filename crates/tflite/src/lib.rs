//! TFLite files in and out. An imported model is an ordinary graph.
#![forbid(unsafe_code)]

mod export;
mod file;
mod import;
mod model;
mod operators;
mod schema;

pub use export::{Options, save, to_bytes};
pub use import::{Imported, Variables};
pub use model::{FileOperator, Model, Port, Signature};
pub use operators::supported_operators;
