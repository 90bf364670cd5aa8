//! Products and convolutions against plain loops, at every level and on several threads.
//!
//! Most operands are small integers, whose sums are exact in any order, so results must be equal.

mod attention;
mod convolution;
mod harness;
mod matmul;
mod own_terms;
#[path = "../seeds/mod.rs"]
mod seeds;
