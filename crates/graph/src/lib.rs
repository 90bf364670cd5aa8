//! The typed graph: operations, derivatives, programs, and the reference interpreter.
//!
//! | To | Start from |
//! |---|---|
//! | Describe a computation | [`Graph`], and the methods of [`Var`] |
//! | Run it | [`ProgramBuilder`], [`Program`], [`State`], or [`Eager`] |
//! | Find a fault | [`NanWatch`], [`Trace`], [`GradientCheck`] |
//! | Add an operation | [`CustomOp`], or [`Operation`] |
//! | Add a device | [`Device`], which plans a [`Function`] of [`primitives`] |
#![forbid(unsafe_code)]

#[macro_use]
extern crate seafan_tensor;

#[macro_use]
mod tables;

mod analysis;
mod axes;
mod cancel;
mod custom;
mod debug;
mod derivative;
mod device;
mod eager;
mod error;
mod function;
mod graph;
mod interpreter;
mod linalg;
mod node;
mod operation;
mod operators;
mod precision;
mod program;
mod ranks;
mod rewrite;
mod size;
mod state;
mod types;
mod var;
mod vmap;

pub mod blocks;
#[doc(hidden)]
pub mod composites;
pub mod primitives;
pub mod quantized;

pub use analysis::Dependence;
pub use axes::{Axes, Keep};
pub use cancel::{Cancel, WithCancel};
pub use composites::{attention::Attention, norm::Statistics, random::Random};
pub use composites::{resize::Sampling, suppression::Suppression};
pub use custom::CustomOp;
pub use debug::{Dot, NanWatch, Trace, printable};
pub use derivative::GradientCheck;
pub use device::{Arguments, Compiler, Device, Plan, Report, StepReport, WithMemory};
pub use eager::Eager;
pub use function::Function;
pub use graph::{Graph, Results};
pub use interpreter::Interpreter;
pub use node::{Node, Origin, Value};
pub use operation::{Axis, Backward, Identity, Op, Operation, Passage, Real, Routine};
pub use operators::Operand;
pub use precision::{Precision, WithPrecision};
pub use primitives::window::{Padding, PerAxis};
pub use primitives::{convolution::Convolution, pooling::Pooling};
pub use program::{AsView, Program, ProgramBuilder, Shared, Updates};
pub use ranks::{Collectives, Exchange, Pending, Ranks};
pub use rewrite::Rule;
pub use seafan_tensor::{Error, ErrorKind, Result, ensure, error, refuse};
pub use size::{Bindings, Dim, Formula, Shape};
pub use state::{Access, Contents, LockedStates, Remote, State};
pub use types::Type;
pub use var::Var;
pub use vmap::{RowAxis, RowsApart};

/// What an operation's own rules return. The error needn't name the operation: their caller adds
/// that, with its operands and its place.
pub type Check<T> = Result<T>;
