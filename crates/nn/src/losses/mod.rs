//! Losses. Each comes as a mean, and for each example or element.

mod classes;
mod ctc;
mod pairs;

pub use classes::*;
pub use ctc::*;
pub use pairs::*;
