//! The class `Model`.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyMapping};
use seafan::graph::{Device, Precision, error, refuse};
use seafan::language::{Choices, Generator, LanguageModel};
use seafan::model::{Format, Runner, Tensors};
use seafan::quantize::{Scales, WeightType};
use seafan::{Cpu, Cuda, Result};

use crate::arrays::{Arrays, converted, dictionary, tensors};
use crate::calls::{detached, interruption, warn};
use crate::errors::one_of;
use crate::generating::{Text, Words};
use crate::parts::{Port, Weight};
use crate::training::{Recipe, Scores};

enum Source<'a> {
    Path(PathBuf),
    Bytes(Cow<'a, [u8]>),
}

/// A model on a device.
pub struct Loaded {
    model: seafan::Model,
    language: Option<LanguageModel>,
    device: Arc<dyn Device>,
    runner: Runner,
    /// That of the last text, whose cache serves the next turn of a chat.
    pub generator: Mutex<Option<Generator>>,
}

impl Loaded {
    fn new(model: seafan::Model, device: Arc<dyn Device>) -> Loaded {
        let runner = model.on(device.clone().cancel_on(&interruption()));
        Loaded { model, language: None, device, runner, generator: None.into() }
    }

    fn of_language(own: LanguageModel, device: Arc<dyn Device>) -> Loaded {
        Loaded { language: Some(own.clone()), ..Loaded::new(own.into(), device) }
    }

    fn read(
        source: Source<'_>,
        adapter: Option<PathBuf>,
        device: Arc<dyn Device>,
    ) -> Result<Loaded> {
        let base = match source {
            Source::Path(path) if LanguageModel::is_at(&path) => LanguageModel::load(path)?,
            Source::Bytes(all) if LanguageModel::is_in(&all) => {
                LanguageModel::from_bytes(all.into())?
            }
            _ if adapter.is_some() => refuse!(Argument, "`adapter` is for language models"),
            Source::Path(path) => return Ok(Loaded::new(seafan::Model::load(path)?, device)),
            Source::Bytes(all) => {
                return Ok(Loaded::new(seafan::Model::from_bytes(all.into())?, device));
            }
        };
        let adapted = adapter.iter().try_fold(base, |own, folder| own.with_adapter(folder))?;
        Ok(Loaded::of_language(adapted, device))
    }

    /// Its device, on which Ctrl-C stops a run.
    pub fn stoppable(&self) -> impl Device + 'static {
        self.device.clone().cancel_on(&interruption())
    }

    pub fn language(&self) -> Result<&LanguageModel> {
        let lack = || error!(Unsupported, "this needs a language model");
        self.language.as_ref().ok_or_else(lack)
    }

    /// A copy of some arrays, with the inputs in the model's types.
    fn copy(&self, given: &Bound<'_, PyMapping>) -> PyResult<Tensors> {
        let arrays = Arrays::new(given)?;
        let views = arrays.views()?;
        detached(given.py(), || tensors(&views, self.model.inputs()))
    }

    fn in_order<'py>(&self, py: Python<'py>, outputs: &Tensors) -> PyResult<Bound<'py, PyDict>> {
        dictionary(py, self.model.outputs().iter().map(|port| (&port.name, &outputs[&port.name])))
    }
}

fn open(name: &str, threads: Option<usize>, precision: Option<&str>) -> Result<Arc<dyn Device>> {
    let device: Arc<dyn Device> = match one_of("device", name, &[("cpu", false), ("cuda", true)])? {
        true => Arc::new(Cuda::new(0)?),
        false => Arc::new(threads.into_iter().fold(Cpu::default(), Cpu::threads)),
    };
    // A device that can't be used says so now, and not at the first run.
    device.compiler()?;
    let Some(name) = precision else { return Ok(device) };
    let all = [("f32", Precision::F32), ("bf16", Precision::Bf16)];
    Ok(Arc::new(device.precision(one_of("precision", name, &all)?)))
}

/// An ONNX, TFLite or language model. `Model.load` makes one.
///
/// Any number of threads may call one model at once, and they share its weights. Calls release the
/// interpreter's lock, and Ctrl-C stops them.
#[pyclass(frozen, module = "seafan")]
pub struct Model {
    /// Training replaces a language model by one with adapters.
    loaded: Mutex<Arc<Loaded>>,
    /// If `quantize` made it, a table of each layer's error. Otherwise `None`.
    #[pyo3(get)]
    report: Option<String>,
}

impl Model {
    fn new(loaded: Loaded, report: Option<String>) -> Model {
        Model { loaded: Arc::new(loaded).into(), report }
    }

    fn loaded(&self) -> Arc<Loaded> {
        self.loaded.lock().clone()
    }
}

#[pymethods]
#[allow(clippy::too_many_arguments, reason = "Python names them")]
impl Model {
    /// Reads an ONNX, TFLite or GGUF file, or the bytes of one. A language model may also be a Hugging
    /// Face folder or a name on Hugging Face, and `adapter` is a folder of LoRA adapters for it.
    ///
    /// `device` is "cpu", which by default has a thread for each core, or "cuda". `precision` is "f32"
    /// or "bf16", and says how far products may round their operands. By default the file decides.
    #[staticmethod]
    #[pyo3(signature = (source, threads=None, *, device="cpu", precision=None, adapter=None))]
    fn load(
        source: &Bound<'_, PyAny>,
        threads: Option<usize>,
        device: &str,
        precision: Option<&str>,
        adapter: Option<PathBuf>,
    ) -> PyResult<Model> {
        let py = source.py();
        let source =
            source.extract().map(Source::Bytes).or_else(|_| source.extract().map(Source::Path))?;
        let loaded =
            detached(py, || Loaded::read(source, adapter, open(device, threads, precision)?))?;
        Ok(Model::new(loaded, None))
    }

    /// The inputs that it needs.
    #[getter]
    fn inputs(&self) -> Vec<Port> {
        self.loaded().model.inputs().iter().cloned().map(Port).collect()
    }

    /// Its outputs.
    #[getter]
    fn outputs(&self) -> Vec<Port> {
        self.loaded().model.outputs().iter().cloned().map(Port).collect()
    }

    /// Its weights and running statistics by name, in the file's order. A model from `quantize` has
    /// none until it is saved and loaded.
    #[getter]
    fn weights<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let loaded = self.loaded();
        let all = loaded.model.weights().iter();
        all.map(|own| (own.state.name(), Weight(own.clone()))).into_py_dict(py)
    }

    /// Computes all the outputs from the inputs, by name. The first run compiles the model.
    ///
    /// Arrays may have any layout. One that is row-major and has the model's type is read where it
    /// lies, so no other thread may write to it meanwhile. Floats are rounded to the model's width,
    /// and integers are converted if they keep their values.
    fn run<'py>(&self, inputs: &Bound<'py, PyMapping>) -> PyResult<Bound<'py, PyDict>> {
        let (py, loaded, arrays) = (inputs.py(), self.loaded(), Arrays::new(inputs)?);
        let views = arrays.views()?;
        let outputs = detached(py, || {
            let copies = converted(&views, loaded.model.inputs())?;
            let mut views = views;
            views.extend(copies.iter().map(|(name, own)| (name.clone(), own.view())));
            loaded.runner.run_views(&views)
        })?;
        loaded.in_order(py, &outputs)
    }

    /// Like `run`, for any number of examples. It takes them a batch at a time: in the size that the
    /// file fixes, or in one that saves memory.
    fn run_rows<'py>(&self, inputs: &Bound<'py, PyMapping>) -> PyResult<Bound<'py, PyDict>> {
        let (py, loaded) = (inputs.py(), self.loaded());
        let inputs = loaded.copy(inputs)?;
        loaded.in_order(py, &detached(py, || loaded.runner.run_rows(&inputs))?)
    }

    /// The gradient of the sum of the first output, for each float input and trainable weight.
    fn grad<'py>(&self, inputs: &Bound<'py, PyMapping>) -> PyResult<Bound<'py, PyDict>> {
        let (py, loaded) = (inputs.py(), self.loaded());
        let inputs = loaded.copy(inputs)?;
        dictionary(py, &detached(py, || loaded.model.gradients(&inputs, loaded.stoppable()))?)
    }

    /// Trains the model in place, and gives each epoch's means: "loss", with classes "accuracy", and
    /// with `validation` data the same after "validation_". `on_epoch(number, means)` hears them as
    /// they come.
    ///
    /// `data` has the model's inputs and "target", with a row for each example. `loss` compares that
    /// with the first output: "cross-entropy" for class numbers, or "mse". `optimizer` is "adam",
    /// "adamw" or "sgd", each with PyTorch's defaults, and starts afresh in each call. `batch` is 32 by
    /// default, or the file's if that can't be changed. `freeze` has patterns for the names of weights
    /// to leave alone, such as "encoder" or "*.bias". With `lora`, only adapters of that rank train,
    /// and are merged in at the end.
    ///
    /// A language model needs `lora`, and keeps its adapters apart. Its `data` is a list of texts or
    /// chats, and its `batch` is 4 by default.
    ///
    /// Ctrl-C, or an exception in `on_epoch`, stops it after a step. The model keeps what it has learned.
    #[pyo3(signature = (
        data, loss=None, *, epochs=1, batch=None, optimizer="adam", lr=0.001, momentum=None,
        weight_decay=None, validation=None, freeze=None, lora=None, seed=0, on_epoch=None,
    ))]
    fn train(
        &self,
        data: &Bound<'_, PyAny>,
        loss: Option<&str>,
        epochs: usize,
        batch: Option<usize>,
        optimizer: &str,
        lr: f64,
        momentum: Option<f64>,
        weight_decay: Option<f64>,
        validation: Option<&Bound<'_, PyAny>>,
        freeze: Option<Vec<String>>,
        lora: Option<usize>,
        seed: u64,
        on_epoch: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Scores>> {
        let (py, loaded, freeze) = (data.py(), self.loaded(), freeze.unwrap_or_default());
        #[rustfmt::skip]
        let recipe = Recipe {
            loss, epochs, batch, optimizer, lr, momentum, weight_decay, freeze, lora, seed, on_epoch,
        };
        let Loaded { model, language, device, .. } = &*loaded;
        let Some(base) = language else {
            let copy = |own: &Bound<'_, PyAny>| loaded.copy(own.cast()?);
            let (data, held) = (copy(data)?, validation.map(copy).transpose()?);
            return detached(py, || recipe.train(model, (&data, held.as_ref()), device));
        };
        let words = |own: &Bound<'_, PyAny>| own.extract::<Vec<Words>>();
        let (data, held) = (words(data)?, validation.map(words).transpose()?);
        detached(py, || {
            let (adapted, history) = recipe.adapt(base, (&data, held.as_deref()), device)?;
            *self.loaded.lock() = Loaded::of_language(adapted, device.clone()).into();
            Ok(history)
        })
    }

    /// A new model whose weights have the `type` "int8" or "int4". Its `report` has the errors.
    ///
    /// `sample` has typical inputs, with a row for each of a few hundred examples. Without it, linear
    /// layers find their scales at run time. `scales` is the finest that activations may have: "blocks",
    /// which only ONNX holds, "rows", or "fixed". The default is the finest of the model's own format.
    /// `exclude` names layers to leave in float. For GGUF's types, see `save`.
    #[pyo3(signature = (sample=None, *, r#type="int8", scales=None, exclude=None))]
    fn quantize(
        &self,
        py: Python<'_>,
        sample: Option<&Bound<'_, PyMapping>>,
        r#type: &str,
        scales: Option<&str>,
        exclude: Option<Vec<String>>,
    ) -> PyResult<Model> {
        const TYPES: &[(&str, WeightType)] =
            &[("int8", WeightType::Int8), ("int4", WeightType::Int4)];
        const SCALES: &[(&str, Scales)] =
            &[("fixed", Scales::Fixed), ("rows", Scales::Rows), ("blocks", Scales::Blocks)];
        let loaded = self.loaded();
        let sample = sample.map(|own| loaded.copy(own)).transpose()?;
        detached(py, || {
            let is_tflite = loaded.model.format() == Format::Tflite;
            let scales = scales.unwrap_or(if is_tflite { "rows" } else { "blocks" });
            let (weights, scales) =
                (one_of("type", r#type, TYPES)?, one_of("scales", scales, SCALES)?);
            let small = loaded.model.quantize_with(sample.as_ref(), loaded.stoppable(), |own| {
                let own = own.weights(weights).finest_scales(scales).signed_filters(!is_tflite);
                own.exclude(exclude.unwrap_or_default())
            })?;
            small.warnings.iter().for_each(|text| warn(text));
            let report = format!("{:#}", small.report);
            Ok(Model::new(Loaded::new(small.model, loaded.device.clone()), Some(report)))
        })
    }

    /// Writes the model with its weights as they are now, in the format that the name says: .tflite,
    /// .gguf, or else ONNX. The file appears whole or not at all.
    ///
    /// A .gguf file has any adapters merged in. `type` quantizes it to one of llama.cpp's, such as
    /// "q4_k_m", and a `sample` of typical text then guides the rounding.
    #[pyo3(signature = (path, *, r#type=None, sample=None))]
    fn save(
        &self,
        py: Python<'_>,
        path: PathBuf,
        r#type: Option<&str>,
        sample: Option<&str>,
    ) -> PyResult<()> {
        let (loaded, is_gguf) = (self.loaded(), Format::of(&path) == Some(Format::Language));
        detached(py, || match (is_gguf, r#type, sample) {
            (false, None, None) => loaded.model.save(&path),
            (false, ..) => Err(error!(Argument, "`type` and `sample` are for .gguf files")),
            (true, None, Some(_)) => Err(error!(Argument, "a `sample` needs a `type`")),
            (true, None, None) => loaded.language()?.save(&path, loaded.stoppable()).map(drop),
            (true, Some(kind), _) => {
                let (model, device) = (loaded.language()?, loaded.stoppable());
                model.quantize(&path, kind.parse()?, sample, device, |_, _| ()).map(drop)
            }
        })
    }

    /// Writes a language model's adapters into a folder, in the form that PEFT reads.
    fn save_adapter(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        detached(py, || self.loaded().language()?.save_adapter(folder))
    }

    /// A language model's answer. With `stream`, an iterator over its pieces as they come.
    ///
    /// `prompt` is a user's turn, or a chat: a list of dicts with "role" and "content". With `raw`, or
    /// if the model has no chat template, it is a text to continue. The answer ends before any of the
    /// strings in `stop`. The other options choose tokens as in `transformers`, and the model's own
    /// settings are their defaults. At a `temperature` of 0 the likeliest token is taken.
    #[pyo3(signature = (
        prompt, *, stream=false, raw=false, max_tokens=None, temperature=None, top_k=None, top_p=None,
        min_p=None, repetition_penalty=None, stop=None, seed=None,
    ))]
    fn generate(
        &self,
        py: Python<'_>,
        prompt: Words,
        stream: bool,
        raw: bool,
        max_tokens: Option<usize>,
        temperature: Option<f64>,
        top_k: Option<usize>,
        top_p: Option<f64>,
        min_p: Option<f64>,
        repetition_penalty: Option<f64>,
        stop: Option<Vec<String>>,
        seed: Option<u64>,
    ) -> PyResult<Py<PyAny>> {
        let (loaded, stop) = (self.loaded(), stop.unwrap_or_default());
        let chosen = Choices {
            max_tokens,
            temperature,
            top_k,
            top_p,
            min_p,
            repetition_penalty,
            seed,
            stop,
        };
        let mut text = detached(py, || {
            let sampler = loaded.language()?.sampler()?.with(chosen);
            Text::start(loaded, &prompt, raw, &sampler)
        })?;
        if stream {
            return text.into_py_any(py);
        }
        let all = || std::iter::from_fn(|| text.piece().transpose()).collect::<Result<String>>();
        detached(py, all)?.into_py_any(py)
    }

    fn __repr__(&self) -> String {
        let (loaded, list) = (self.loaded(), |ports: &[seafan::model::Port]| {
            Vec::from_iter(ports.iter().map(ToString::to_string)).join(", ")
        });
        format!("<Model from {} to {}>", list(loaded.model.inputs()), list(loaded.model.outputs()))
    }
}
