//! TFLite files, in and out.

mod export;
mod import;
