//! The crate's tests, in one binary so that they link once.

mod atomic;
mod casts;
mod damage;
mod files;
mod layout;
#[cfg(feature = "npy")]
mod numpy;
mod printing;
mod support;
mod tensors;
