//! Examples from files: a CSV [`Table`], pictures, and a [`Reader`] that turns those and files of tensors
//! into a model's inputs and target.
#![forbid(unsafe_code)]

#[macro_use]
extern crate seafan_tensor;

mod normalize;
#[cfg(feature = "pictures")]
mod pictures;
mod reader;
mod schema;
mod table;

pub use normalize::Normalize;
#[cfg(feature = "pictures")]
pub use pictures::{Pictures, Preparation};
pub use reader::{DataFile, Inputs, PictureOptions, ReadOptions, Reader, Target};
pub use schema::Schema;
pub use table::{Classes, Decimal, Table, TableOptions, save};
