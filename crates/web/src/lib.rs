//! What the npm package's TypeScript, in `js/`, calls. Options and descriptions cross as JSON.

#[cfg(feature = "files")]
mod files;
#[cfg(feature = "language")]
mod generate;
mod train;
mod values;

use js_sys::Array;
use seafan::model::{Format, Port, Runner};
use seafan::{Cpu, Model};
use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::values::{Named, Result, to_javascript, to_tensors};

/// Has a panic throw its message.
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| {
        wasm_bindgen::throw_str(&format!("a fault in Seafan: {panic}"))
    }));
}

/// A model, and what has been compiled of it.
#[wasm_bindgen]
pub struct Core {
    model: Model,
    runner: Runner,
    #[cfg(feature = "language")]
    language: Option<generate::Language>,
}

impl Core {
    fn new(model: Model) -> Core {
        Core {
            runner: model.on(Cpu::default()),
            model,
            #[cfg(feature = "language")]
            language: None,
        }
    }
}

#[wasm_bindgen]
impl Core {
    /// Its format, inputs, outputs and number of weights.
    pub fn describe(&self) -> String {
        let port = |Port { name, dtype, shape, .. }: &Port| {
            let sizes = shape.as_ref().map(|own| {
                Vec::from_iter(own.iter().map(|own| match own.size() {
                    Some(size) => json!(size),
                    None => json!(own.to_string()),
                }))
            });
            json!({ "name": name, "dtype": dtype.map(|own| own.to_string()), "shape": sizes })
        };
        let [inputs, outputs] = [self.model.inputs(), self.model.outputs()]
            .map(|all| Vec::from_iter(all.iter().map(port)));
        let format = match self.model.format() {
            Format::Onnx => "onnx",
            Format::Tflite => "tflite",
            _ => "gguf",
        };
        let count = self.model.weight_count();
        json!({ "format": format, "inputs": inputs, "outputs": outputs, "weightCount": count })
            .to_string()
    }

    /// Its outputs, in order.
    pub fn run(&self, inputs: Vec<Named>) -> Result<Array> {
        let outputs = self.runner.run(&to_tensors(&inputs)?)?;
        let names = self.model.outputs().iter().map(|port| &port.name);
        Ok(to_javascript(names.map(|name| (name, &outputs[name]))))
    }

    /// See [`Model::gradients`].
    pub fn grad(&self, inputs: Vec<Named>) -> Result<Array> {
        Ok(to_javascript(&self.model.gradients(&to_tensors(&inputs)?, Cpu::default())?))
    }
}
