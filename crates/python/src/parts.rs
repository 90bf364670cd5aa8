//! What a model says about its inputs, outputs and weights.

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seafan::graph::Dim;
use seafan::nn::Role;

use crate::arrays::{array, descriptor};
use crate::calls::detached;

/// An input or an output of a model.
#[pyclass(frozen, module = "seafan")]
pub struct Port(pub seafan::model::Port);

#[pymethods]
impl Port {
    /// The name of its tensor.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// Its element type, or `None` if the file leaves that open.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArrayDescr>>> {
        self.0.dtype.map(|own| descriptor(py, own)).transpose()
    }

    /// Its sizes, with a name for each free one, or `None` if the file leaves the rank open.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let Some(shape) = &self.0.shape else { return Ok(None) };
        let size = |own: &Dim| match own.size() {
            Some(number) => number.into_py_any(py),
            None => own.to_string().into_py_any(py),
        };
        PyTuple::new(py, shape.iter().map(size).collect::<PyResult<Vec<_>>>()?).map(Some)
    }

    fn __repr__(&self) -> String {
        format!("<Port {}>", self.0)
    }
}

/// A weight or a running statistic of a model, in the file's layout.
#[pyclass(frozen, module = "seafan")]
pub struct Weight(pub seafan::model::Weight);

#[pymethods]
impl Weight {
    /// Its element type. A quantized weight holds plain codes.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        descriptor(py, self.0.state.dtype())
    }

    /// Its sizes.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.state.shape())
    }

    /// Whether it has a gradient, and so training changes it.
    #[getter]
    fn trainable(&self) -> bool {
        self.0.role == Role::Trainable
    }

    /// A copy of its value as it is now.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        array(py, &detached(py, || self.0.state.get())?)
    }

    fn __repr__(&self) -> String {
        format!("<Weight `{}`: {}>", self.0.state.name(), self.0.state.ty())
    }
}
