//! Fused groups of elementwise operations, with their trailing reductions.
