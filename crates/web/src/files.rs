//! What only ONNX and TFLite models do.

use js_sys::Uint8Array;
use seafan::model::Format;
use seafan::{Error, ErrorKind, Model};
use wasm_bindgen::prelude::*;

use crate::Core;
use crate::values::{Named, Result, copied, to_tensors};

#[wasm_bindgen]
impl Core {
    /// See [`Model::from_bytes`].
    pub fn load(bytes: &Uint8Array) -> Result<Core> {
        Ok(Core::new(Model::from_bytes(copied(bytes)?)?))
    }

    /// See [`Model::quantize`].
    pub fn quantize(&self, sample: Vec<Named>) -> Result<Core> {
        Ok(Core::new(self.model.quantize(&to_tensors(&sample)?)?.model))
    }

    /// The bytes of a file.
    pub fn save(&self, format: &str) -> Result<Vec<u8>> {
        let unknown =
            || Error::new(ErrorKind::Argument, format!("`{format}` is neither onnx nor tflite"));
        let format = Format::of(format!("model.{format}").as_ref()).ok_or_else(unknown)?;
        Ok(self.model.to_bytes(format)?)
    }
}
