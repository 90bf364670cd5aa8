//! The fused, movement and pooling kernels against naive scalar code.

mod accuracy;
mod groups;
mod harness;
mod movement;
mod pooling;
mod reference;
