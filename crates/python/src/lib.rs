//! `seafan._native`, the compiled part of the Python package. `docs/python.md` is the guide.
//!
//! The comments on its classes and methods are their docstrings, and `seafan/_native.pyi` has their
//! types.

mod arrays;
mod calls;
mod errors;
mod generating;
mod model;
mod parts;
mod training;

use pyo3::prelude::*;

/// The compiled part of Seafan.
#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::generating::Text;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::parts::{Port, Weight};

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "Python names it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `seafan` command on the arguments after its name, and gives its exit status.
    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| seafan_cli::run(arguments))
    }
}
