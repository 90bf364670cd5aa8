//! Graphs to ONNX files.

pub(crate) mod write;
