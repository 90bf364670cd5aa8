//! The fused, integer, movement and pooling kernels against naive scalar code.

mod accuracy;
mod groups;
mod harness;
mod integer;
mod movement;
mod pooling;
mod reference;
#[path = "../seeds/mod.rs"]
mod seeds;
