//! Sizes that may be named, and shapes made of them.

mod bindings;
mod dim;
mod expression;
mod shape;

pub use bindings::Bindings;
pub use dim::{Dim, Formula};
pub use shape::Shape;
