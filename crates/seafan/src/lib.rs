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
//! The [`prelude`] has what most programs need, and the modules have the rest. The feature `npy`
//! adds NumPy's formats to [`tensor::files`]. The features `onnx` and `tflite`, which are on by
//! default, add the modules of those names.
#![forbid(unsafe_code)]

pub use seafan_cpu::Cpu;
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use seafan_cuda::{self as cuda, Cuda};
pub use seafan_graph::{Error, Graph, Program, Result, Var, shape};
#[cfg(feature = "onnx")]
#[doc(inline)]
pub use seafan_onnx as onnx;
#[doc(inline)]
pub use seafan_quantize as quantize;
pub use seafan_tensor::{DType, Tensor};
#[cfg(feature = "tflite")]
#[doc(inline)]
pub use seafan_tflite as tflite;
#[doc(inline)]
pub use {seafan_cpu as cpu, seafan_graph as graph, seafan_nn as nn, seafan_tensor as tensor};

/// What most programs need: `use seafan::prelude::*`.
pub mod prelude {
    pub use crate::cpu::Cpu;
    #[cfg(feature = "cuda")]
    pub use crate::cuda::Cuda;
    pub use crate::graph::{Attention, Convolution, Keep, Padding, Pooling, shape};
    pub use crate::graph::{Device, Graph, Interpreter, Program, Result, State, Updates, Var};
    pub use crate::graph::{Eager, GradientCheck, NanWatch, Trace};
    pub use crate::nn::{Adam, AdamW, Optimizer, Sgd};
    pub use crate::nn::{BatchNorm, Conv, ConvTranspose, Dropout, Embedding, LayerNorm, Linear};
    pub use crate::nn::{Dataset, Init, Layer, Parameter, Weights};
    pub use crate::nn::{accuracy, cross_entropy, cross_entropy_each, is_correct};
    pub use crate::nn::{mse, squared_error};
    pub use crate::tensor::DType::{self, *};
    pub use crate::tensor::{Tensor, TensorView};
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/training.md")]
struct TrainingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/operations.md")]
struct OperationsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/layers.md")]
struct LayersGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/optimizers.md")]
struct OptimizersGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/data.md")]
struct DataGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/derivatives.md")]
struct DerivativesGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/define-by-run.md")]
struct DefineByRunGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/debugging.md")]
struct DebuggingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/fine-tuning.md")]
struct FineTuningGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/graphs.md")]
struct GraphGuide;

#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!("../../../docs/onnx.md")]
struct OnnxGuide;

#[cfg(all(doctest, feature = "tflite"))]
#[doc = include_str!("../../../docs/tflite.md")]
struct TfliteGuide;

#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!("../../../docs/quantization.md")]
struct QuantizationGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
