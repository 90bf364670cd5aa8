//! Tensors, options and errors, on their way to and from JavaScript.

use js_sys::{Array, Uint8Array};
use seafan::tensor::Tensors;
use seafan::{DType, Error, ErrorKind, Tensor};
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

pub type Result<T> = std::result::Result<T, Thrown>;

/// An error that is thrown as `[kind, message]`.
pub struct Thrown(Error);

impl From<Error> for Thrown {
    fn from(error: Error) -> Thrown {
        Thrown(error)
    }
}

impl From<Thrown> for JsValue {
    fn from(Thrown(error): Thrown) -> JsValue {
        Array::of2(&format!("{:?}", error.kind()).into(), &error.to_string().into()).into()
    }
}

#[wasm_bindgen]
extern "C" {
    /// A tensor whose bytes TypeScript has checked against its shape.
    #[wasm_bindgen(
        typescript_type = "{ name: string; dtype: string; shape: readonly number[]; bytes: Uint8Array }"
    )]
    pub type Named;
    #[wasm_bindgen(method, getter)]
    fn name(this: &Named) -> String;
    #[wasm_bindgen(method, getter)]
    fn dtype(this: &Named) -> String;
    #[wasm_bindgen(method, getter)]
    fn shape(this: &Named) -> Vec<usize>;
    #[wasm_bindgen(method, getter)]
    fn bytes(this: &Named) -> Uint8Array;
}

pub fn to_tensors(all: &[Named]) -> Result<Tensors> {
    let convert = |own: &Named| {
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.to_string() == own.dtype());
        let dtype = dtype.expect("TypeScript gives only Seafan's types");
        // Any byte but 0 is true.
        let held = if dtype == DType::Bool { DType::U8 } else { dtype };
        let mut tensor = Tensor::zeros(held, own.shape())?;
        own.bytes().copy_to(tensor.bytes_mut());
        Ok((own.name(), if held == dtype { tensor } else { tensor.cast(dtype)? }))
    };
    all.iter().map(convert).collect()
}

/// A `[name, dtype, shape, bytes]` for each.
pub fn to_javascript<'a>(all: impl IntoIterator<Item = (&'a String, &'a Tensor)>) -> Array {
    let convert = |(name, own): (&String, &Tensor)| {
        let shape = Array::from_iter(own.shape().iter().map(|&size| JsValue::from(size)));
        let bytes = Uint8Array::from(own.bytes());
        Array::of4(&name.into(), &own.dtype().to_string().into(), &shape, &bytes)
    };
    all.into_iter().map(convert).collect()
}

/// A file's bytes in the module's own memory.
pub fn copied(bytes: &Uint8Array) -> Result<Vec<u8>> {
    let (len, mut own) = (bytes.length() as usize, Vec::new());
    own.try_reserve_exact(len).map_err(|_| {
        let message = format!("a model of {len} bytes is too large for WebAssembly's memory");
        Error::new(ErrorKind::Memory, message)
    })?;
    own.resize(len, 0);
    bytes.copy_to(&mut own);
    Ok(own)
}

pub fn parsed<T: DeserializeOwned>(json: &str) -> Result<T> {
    let bad = |error| Error::new(ErrorKind::Argument, format!("bad options: {error}"));
    // By way of a value, since a place in text that the user never saw would only confuse.
    Ok(serde_json::from_str(json).and_then(serde_json::from_value).map_err(bad)?)
}
