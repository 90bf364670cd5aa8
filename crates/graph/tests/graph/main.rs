//! The graph's tests, as one binary.

mod attention;
mod composites;
mod control;
mod derivatives;
mod errors;
mod finite_differences;
mod ordered;
mod programs;
mod quantized;
mod random;
mod rewrites;
mod sizes;
mod support;
mod values;
mod wild;
mod windows;
