//! Between NumPy's arrays and tensors.

use std::collections::BTreeMap;
use std::{ptr, slice};

use numpy::npyffi::{self, NPY_TYPES, NpyTypes};
use numpy::{PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyMapping};
use seafan::graph::error;
use seafan::model::{Port, Tensors};
use seafan::tensor::TensorView;
use seafan::{DType, Result, Tensor};

use crate::errors::exception;

pub type Views<'a> = BTreeMap<String, TensorView<'a>>;

/// A caller's arrays by name. Each is row-major, aligned, and in this machine's byte order.
pub struct Arrays<'py>(Vec<(String, DType, Bound<'py, PyUntypedArray>)>);

impl<'py> Arrays<'py> {
    /// Copies only those that lie otherwise.
    pub fn new(given: &Bound<'py, PyMapping>) -> PyResult<Self> {
        let each = given.items()?.into_iter().map(|item| {
            let (name, value): (String, Bound<'py, PyAny>) = item.extract()?;
            let (dtype, array) = plain(&name, value)?;
            Ok((name, dtype, array))
        });
        each.collect::<PyResult<_>>().map(Arrays)
    }

    pub fn views(&self) -> PyResult<Views<'_>> {
        let each = self.0.iter().map(|(name, dtype, array)| {
            let view = TensorView::from_bytes(*dtype, array.shape(), bytes(array, *dtype));
            Ok((name.clone(), view.map_err(|error| exception(array.py(), error))?))
        });
        each.collect()
    }
}

fn plain<'py>(
    name: &str,
    value: Bound<'py, PyAny>,
) -> PyResult<(DType, Bound<'py, PyUntypedArray>)> {
    let py = value.py();
    let mut array = match value.cast_into::<PyUntypedArray>() {
        Ok(array) => array,
        Err(other) => {
            py.import("numpy")?.call_method1("asarray", (other.into_inner(),))?.cast_into()?
        }
    };
    let given = array.dtype();
    let Some(dtype) = element_type(&given) else {
        return Err(exception(py, error!(Input, "`{name}` holds {given}, which Seafan lacks")));
    };
    // NumPy calls an empty array aligned wherever it starts.
    let is_aligned = array.is_aligned() && !array.is_empty();
    if !is_aligned || !array.is_c_contiguous() || given.is_native_byteorder() == Some(false) {
        array = array.call_method1("astype", (descriptor(py, dtype)?, "C"))?.cast_into()?;
    }
    // To NumPy any byte but 0 is true.
    if dtype == DType::Bool && bytes(&array, dtype).iter().any(|&byte| byte > 1) {
        array = array.call_method1("view", ("u1",))?.call_method1("astype", ("?",))?.cast_into()?;
    }
    Ok((dtype, array))
}

fn bytes<'a>(array: &'a Bound<'_, PyUntypedArray>, dtype: DType) -> &'a [u8] {
    assert!(array.is_c_contiguous() && array.dtype().itemsize() == dtype.size());
    // SAFETY: a contiguous array has so many bytes, which our reference keeps alive. As for NumPy's
    // own functions, the caller must not write to it from another thread meanwhile.
    unsafe { slice::from_raw_parts(start(array), array.len() * dtype.size()) }
}

fn start(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: it is an array, and this thread is attached.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// NumPy's letter for a type's kind. With the size, that names it.
fn kind(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => b'b',
        _ if dtype.is_float() => b'f',
        _ if dtype.is_signed() => b'i',
        _ => b'u',
    }
}

fn element_type(given: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    if given.num() >= NPY_TYPES::NPY_USERDEF as i32 {
        return given.typeobj().name().is_ok_and(|name| name == "bfloat16").then_some(DType::BF16);
    }
    let wanted = (given.kind(), given.itemsize());
    DType::ALL.into_iter().find(|&own| own != DType::BF16 && (kind(own), own.size()) == wanted)
}

/// NumPy's `dtype`. It has no `bf16`, so that one comes from the package `ml_dtypes`.
pub fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let make = || match dtype {
        DType::BF16 => PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr("bfloat16")?),
        _ => PyArrayDescr::new(py, format!("{}{}", char::from(kind(dtype)), dtype.size())),
    };
    Ok(KNOWN[dtype as usize].get_or_try_init(py, || make().map(Bound::unbind))?.bind(py).clone())
}

/// A new array with a copy of the elements.
pub fn array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (shape, bytes) = (tensor.shape(), tensor.bytes());
    // SAFETY: NumPy only reads the sizes, and takes over the descriptor. Given no strides and no
    // data, it allocates a row-major array, which so has as many bytes as the tensor.
    unsafe {
        let made = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor(py, tensor.dtype())?.into_dtype_ptr(),
            shape.len().try_into()?,
            shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            ptr::null_mut(),
            0,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, made)?.cast_into_unchecked();
        ptr::copy_nonoverlapping(bytes.as_ptr(), start(&array), bytes.len());
        Ok(array)
    }
}

pub fn dictionary<'py, 'a>(
    py: Python<'py>,
    tensors: impl IntoIterator<Item = (&'a String, &'a Tensor)>,
) -> PyResult<Bound<'py, PyDict>> {
    let all = PyDict::new(py);
    for (name, tensor) in tensors {
        all.set_item(name, array(py, tensor)?)?;
    }
    Ok(all)
}

/// Copies of the inputs whose element types aren't those of their ports, in the ports' types.
pub fn converted(views: &Views<'_>, ports: &[Port]) -> Result<Tensors> {
    let each = views.iter().filter_map(|(name, view)| {
        let port = Port::find(ports, name)?;
        port.dtype.filter(|&own| own != view.dtype())?;
        Some(view.to_tensor().and_then(|own| Ok((name.clone(), port.convert(&own)?))))
    });
    each.collect()
}

/// Copies of all, with the inputs in their ports' types.
pub fn tensors(views: &Views<'_>, ports: &[Port]) -> Result<Tensors> {
    let mut all = converted(views, ports)?;
    for (name, view) in views {
        if !all.contains_key(name) {
            all.insert(name.clone(), view.to_tensor()?);
        }
    }
    Ok(all)
}
