//! Errors as exceptions. The classes are in `seafan/errors.py`.

use std::io;

use pyo3::prelude::*;
use seafan::{Error, ErrorKind};

pub fn exception(py: Python<'_>, error: Error) -> PyErr {
    let is_missing = error.cause().map(io::Error::kind) == Some(io::ErrorKind::NotFound);
    let name = match error.kind() {
        ErrorKind::Io if is_missing => "MissingFileError",
        ErrorKind::Io => "IoError",
        ErrorKind::BadFile => "BadFileError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Input => "InputError",
        ErrorKind::Graph => "GraphError",
        ErrorKind::Argument => "ArgumentError",
        ErrorKind::Numerical => "NumericalError",
        ErrorKind::Memory => "OutOfMemoryError",
        ErrorKind::Cancelled => "CancelledError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Ranks => "RanksError",
        _ => "Error",
    };
    let made =
        py.import("seafan.errors").and_then(|all| all.call_method1(name, (error.to_string(),)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// The value of the `option` that a caller chose by name.
pub fn one_of<T: Copy>(option: &str, given: &str, all: &[(&str, T)]) -> seafan::Result<T> {
    all.iter().find(|own| own.0 == given).map(|own| own.1).ok_or_else(|| {
        let names = Vec::from_iter(all.iter().map(|own| own.0));
        seafan::graph::error!(Argument, "`{option}` must be one of {names:?}, not {given:?}")
    })
}
