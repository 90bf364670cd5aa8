//! Seafan is a tensor-graph compiler. Describe a computation once, as a typed [`Graph`]. Seafan
//! differentiates it, compiles it to a flat tape over one block of memory, and runs that on
//! vector kernels.
//!
//! ```
//! use seafan::prelude::*;
//!
//! // Parameters have names, and live outside any graph.
//! let weights = Weights::seeded(7);
//! let hidden = Linear::new(&weights.at("hidden"), 2, 16);
//! let head = Linear::new(&weights.at("head"), 16, 2);
//!
//! // Building computes nothing, and can't fail. Mistakes come out when it is compiled.
//! let g = Graph::new();
//! let x = g.input("x", F32, shape!["batch", 2]);
//! let label = g.input("label", I64, shape!["batch"]);
//! let logits = head.forward(hidden.forward(x).relu());
//! let loss = cross_entropy(logits, label);
//!
//! let updates = Adam::new(0.01).minimize(loss, &weights);
//! let mut step = g.compile([x, label], [loss]).with(updates).on(Cpu::default())?;
//! let mut predict = g.compile([x], [logits.argmax(-1)]).on(Cpu::default())?;
//!
//! // Learn exclusive or.
//! let points = Tensor::new([4, 2], [0f32, 0., 0., 1., 1., 0., 1., 1.])?;
//! let answers = Tensor::new([4], [0i64, 1, 1, 0])?;
//! let data = Dataset::new([points.clone(), answers.clone()])?;
//! for epoch in data.shuffled(2).epochs(200, &weights)? {
//!     for [points, answers] in epoch {
//!         let [_loss] = step.run([&points, &answers])?;
//!     }
//! }
//! assert_eq!(predict.run([&points])?, [answers]);
//! # Ok::<(), seafan::Error>(())
//! ```
//!
//! The [`prelude`] has what most programs need, and the modules have the rest. No feature is on by
//! default, so that a crate builds only what it uses.
//!
//! | Feature | Adds |
//! |---|---|
//! | `onnx`, `tflite` | `Model`, which loads, runs, trains and saves such files, and the modules of those names, which write any graph |
//! | `quantize` | The module of that name, and `Model::quantize` |
//! | `language` | Language models, in the module of that name |
//! | `hub` | Fetching those from Hugging Face by name |
//! | `csv` | Tables, in the module `data` |
//! | `pictures` | Folders of pictures, in the module `data` |
//! | `curves` | `Fit::curves`, which draws a run |
//! | `linalg`, `fft` | Fast kernels for decompositions of matrices, and for Fourier transforms |
//! | `npy` | NumPy's formats, in [`tensor::files`] |
//! | `ndarray` | Conversions to and from its arrays |
//! | `cuda` | NVIDIA GPUs |
//! | `mpi` | Training under `mpirun` or Slurm |
#![forbid(unsafe_code)]

mod launcher;
#[cfg(feature = "mpi")]
pub mod mpi;

pub use launcher::launched_ranks;
pub use seafan_cpu::Cpu;
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use seafan_cuda::{self as cuda, Cuda};
#[cfg(feature = "csv")]
#[doc(inline)]
pub use seafan_data as data;
pub use seafan_graph::{Graph, Program, Var, shape};
#[cfg(feature = "language")]
#[doc(inline)]
pub use seafan_language as language;
#[cfg(any(feature = "language", feature = "onnx", feature = "tflite"))]
#[doc(inline)]
pub use seafan_model::{self as model, Model};
#[cfg(feature = "onnx")]
#[doc(inline)]
pub use seafan_onnx as onnx;
#[cfg(feature = "quantize")]
#[doc(inline)]
pub use seafan_quantize as quantize;
pub use seafan_tensor::{DType, Error, ErrorKind, Result, Tensor};
#[cfg(feature = "tflite")]
#[doc(inline)]
pub use seafan_tflite as tflite;
#[doc(inline)]
pub use {seafan_cpu as cpu, seafan_graph as graph, seafan_nn as nn};

/// Values: element types, host tensors, borrowed views and tensor files.
pub mod tensor {
    pub use seafan_tensor::{DType, Element, Quantization, Scalar, Tensor};
    pub use seafan_tensor::{TensorView, TensorViewMut, Tensors, bf16, f16};

    /// Tensor files: safetensors, NumPy's (feature `npy`), IDX to read, and CSV to write (feature
    /// `csv`). [`load`](files::load) and [`save`](files::save) go by the file's name.
    pub mod files {
        #[cfg(feature = "csv")]
        pub use seafan_data::save;
        pub use seafan_tensor::files::*;
    }
}

/// What most programs need: `use seafan::prelude::*`.
pub mod prelude {
    #[cfg(any(feature = "language", feature = "onnx", feature = "tflite"))]
    pub use crate::Model;
    pub use crate::Result;
    pub use crate::cpu::Cpu;
    #[cfg(feature = "cuda")]
    pub use crate::cuda::Cuda;
    #[cfg(feature = "csv")]
    pub use crate::data::Table;
    #[cfg(feature = "pictures")]
    pub use crate::data::{Pictures, Preparation};
    pub use crate::graph::{Attention, Convolution, Keep, Padding, Pooling, Sampling, Suppression};
    pub use crate::graph::{Cancel, Graph, Precision, Program, Random, State, Updates, Var, shape};
    pub use crate::graph::{Device, Eager, GradientCheck, Interpreter, NanWatch, Ranks, Trace};
    #[cfg(feature = "language")]
    pub use crate::language::{LanguageModel, Message};
    pub use crate::nn::{AdaGrad, Adam, AdamW, BarzilaiBorwein, Lbfgs, Optimizer, RmsProp, Sgd};
    pub use crate::nn::{BatchNorm, GroupNorm, LayerNorm, RmsNorm, Standardize};
    pub use crate::nn::{Conv, ConvTranspose, Dropout, Embedding, Layer, Linear, Sequential};
    pub use crate::nn::{Ctc, ctc, ctc_each};
    pub use crate::nn::{Dataset, Init, Loading, Lora, Parameter, Source, Weights};
    pub use crate::nn::{EarlyStopping, Fit, Objective, Plateau, Schedule, Selection};
    pub use crate::nn::{Gru, KvCache, Lstm, MultiHeadAttention, Recurrence, Rnn};
    pub use crate::nn::{absolute_error, huber, huber_each, mae, mse, squared_error};
    pub use crate::nn::{accuracy, cross_entropy, cross_entropy_each, is_correct};
    pub use crate::nn::{binary_cross_entropy, binary_cross_entropy_each};
    pub use crate::nn::{binary_cross_entropy_with_logits, binary_cross_entropy_with_logits_each};
    pub use crate::tensor::DType::{self, *};
    pub use crate::tensor::{Tensor, TensorView};
}

// Has the tests compile and run the snippets of each page of the manual.
#[cfg(doctest)]
macro_rules! manual {
    ($($name:ident $path:literal),* $(,)?) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        struct $name;
    )*};
}

#[cfg(doctest)]
manual! {
    Data "docs/data.md",
    Derivatives "docs/derivatives.md",
    Distributed "docs/distributed.md",
    FineTuning "docs/fine-tuning.md",
    Graphs "docs/graphs.md",
    Language "docs/language.md",
    Mathematics "docs/mathematics.md",
    Models "docs/models.md",
    Quantization "docs/quantization.md",
    Recipes "docs/recipes.md",
    Tflite "docs/tflite.md",
    Training "docs/training.md",
    Contributing "CONTRIBUTING.md",
    Readme "README.md",
}
