//! Chooses what runs each step.

use std::ops::Range;
use std::sync::Arc;

use seafan_compile::{Call, Demands, Order, Schedule, Step, Target, View, Work};
use seafan_graph::primitives::{ArgSort, Bitcast, CheckIndex, Control, Conv, Cumulative};
use seafan_graph::primitives::{Gather, MatMul, Pool, Scatter};
use seafan_graph::{Node, Operation, Result, Type, error};

use crate::attempt::LibraryError;
use crate::backend::Routine;
use crate::context::Context;
use crate::convolution::Convolution;
use crate::generate::{self, Kernel, SCRATCH};
use crate::product::{BIAS_ALIGNMENT, Product, Rounding, bias_of};

/// Up to this many multiplications, a product is quicker as a plain reduction than in cuBLASLt.
const SMALL_PRODUCT: usize = 1 << 21;

pub(crate) struct CudaTarget;

impl Target for CudaTarget {
    fn demands(&self, node: &Node) -> Demands {
        let (op, strided) = (&node.op, Demands::new(Order::Any, Order::RowMajor));
        let dense = Demands::new(Order::RowMajor, Order::RowMajor);
        if op.is::<MatMul>() {
            Demands::new(Order::Any, Order::Matrices)
        } else if op.is::<Conv>() {
            dense
        } else if op.is::<Control>() {
            dense.fallible()
        } else if op.is::<CheckIndex>() {
            strided.fallible()
        } else {
            strided
        }
    }

    fn flops(&self, call: &Call) -> u64 {
        let ([a, b], [Some(c)]) = (&call.operands[..], &call.results[..]) else { return 0 };
        if let Some(conv) = call.node.op.get::<Conv>() {
            let [x, _, y] = conv.arrange([a, b], c).map(|view| &view.layout.shape);
            return Convolution::of(conv, c.dtype, x, y, false).flops();
        }
        let terms = a.layout.shape.last().filter(|_| call.node.op.is::<MatMul>());
        2 * (c.layout.len() * terms.unwrap_or(&0)) as u64
    }

    fn epilogue_columns(&self, call: &Call) -> Option<usize> {
        let result = &call.results[0].as_ref()?.layout;
        let is_plain = call.node.op.is::<MatMul>() && result.is_contiguous();
        result.shape.last().copied().filter(|_| is_plain)
    }
}

/// One argument of a launch.
pub(crate) struct Argument {
    pub buffer: usize,
    /// The bytes of it that the routine touches, if not all. It gets the address of the first.
    pub bytes: Option<Range<usize>>,
    pub written: bool,
}

impl Argument {
    /// The step's scratch space.
    pub const SCRATCH: Argument = Argument { buffer: SCRATCH, bytes: None, written: true };

    pub fn of(view: &View, written: bool) -> Argument {
        Argument { buffer: view.buffer, bytes: Some(view.bytes()), written }
    }
}

/// Part of a step.
pub(crate) enum Launch {
    Generated(Kernel),
    Library(Arc<dyn Routine>, Vec<Argument>),
}

/// What a step launches, and what the tape says of it.
pub(crate) struct Chosen {
    pub launches: Vec<Launch>,
    pub description: String,
    pub flops: u64,
}

fn generated(kernels: impl IntoIterator<Item = Kernel>, description: String) -> Chosen {
    Chosen { launches: kernels.into_iter().map(Launch::Generated).collect(), description, flops: 0 }
}

/// The launches of any step but a branch or a loop.
pub(crate) fn choose(
    step: &Step,
    schedule: &Schedule,
    context: &mut Context<'_>,
) -> Result<Chosen> {
    let copy = |from: &View, to: &View| {
        Ok(generated(generate::copy(from, to), format!("copy {}", Type::from(to))))
    };
    let call = match &step.work {
        Work::Group(group) => return Ok(generated(generate::group(group), group.to_string())),
        Work::Copy(from, to) => return copy(from, to),
        Work::Call(call) => call,
    };
    let (op, result) =
        (&call.node.op, call.results[0].as_ref().expect("a call has its first result"));
    let one = |kernel| Ok(generated([kernel], format!("{} {}", op.name(), Type::from(result))));
    let operands = &call.operands;
    if op.is::<MatMul>() {
        product(call, result, schedule, context)
    } else if let Some(conv) = op.get::<Conv>() {
        convolution(conv, [&operands[0], &operands[1], result], schedule, context)
    } else if let Some(pool) = op.get::<Pool>() {
        let taps = operands.get(1).or(call.results.get(1).and_then(Option::as_ref));
        one(generate::pool(pool, &operands[0], taps, result))
    } else if let Some(CheckIndex { size, negative_from_end, .. }) = op.get() {
        context.checks.push((call.node.clone(), Type::from(&operands[0])));
        let (size, number) = (size.size().unwrap_or(0), context.checks.len());
        one(generate::check_indices(&operands[0], result, size, *negative_from_end, number))
    } else if let Some(&Gather(axis)) = op.get() {
        one(generate::gather(axis, &operands[0], &operands[1], result))
    } else if let Some(&Scatter { axis, combine }) = op.get() {
        one(generate::scatter(axis, combine, result, &operands[1], &operands[2]))
    } else if let Some(&Cumulative { axis, combine }) = op.get() {
        one(generate::cumulative(axis, combine, &operands[0], result))
    } else if let Some(sort) = op.get::<ArgSort>() {
        one(generate::argsort(sort, &operands[0], result))
    } else if op.is::<Bitcast>() {
        copy(&View { dtype: result.dtype, ..operands[0].clone() }, result)
    } else {
        let problem =
            error!(Unsupported, "it has no kernel for the GPU: run this program on the CPU");
        Err(step.origin.blame(problem, operands.iter().map(Type::from).collect()))
    }
}

fn library_arguments([first, second]: [&View; 2], result: &View) -> Vec<Argument> {
    let [first, second] = [first, second].map(|view| Argument::of(view, false));
    vec![first, second, Argument::of(result, true), Argument::SCRATCH]
}

fn convolution(
    conv: &Conv,
    views: [&View; 3],
    schedule: &Schedule,
    context: &Context<'_>,
) -> Result<Chosen> {
    let [first, second, result] = views;
    let [x, _, y] = conv.arrange([first, second], result).map(|view| &view.layout.shape);
    // For `f32` tensors, cuDNN's only other way to the tensor cores is `f16`, which can overflow.
    let tf32 = context.options.rounding != Rounding::None;
    let convolution = Convolution::of(conv, result.dtype, x, y, tf32);
    let [a, b, c] = views.map(|view| context.alignment(schedule, view));
    let routine = convolution
        .within_limits(a.min(b).min(c))
        .and_then(|()| context.backend.convolution(&convolution));
    let (kind, launch) = match routine {
        Ok(routine) => {
            ("cuDNN".into(), Launch::Library(routine, library_arguments([first, second], result)))
        }
        Err(LibraryError::Declined(reason)) => (
            format!("direct (declined: {reason})"),
            Launch::Generated(generate::convolution(conv, views)),
        ),
        Err(LibraryError::Failed(error)) => return Err(error),
    };
    Ok(Chosen {
        launches: vec![launch],
        description: format!("{kind} {} {}", conv.name(), Type::from(result)),
        flops: convolution.flops(),
    })
}

fn product(call: &Call, c: &View, schedule: &Schedule, context: &Context<'_>) -> Result<Chosen> {
    let (views, epilogue) = ([&call.operands[0], &call.operands[1], c], call.epilogue.as_ref());
    let terms = views[0].layout.shape[c.layout.shape.len() - 1];
    let multiplications = c.layout.len() * terms;
    let alignment = |view: &View| context.alignment(schedule, view);
    let tiled = || vec![Launch::Generated(generate::tiled_product(views, epilogue))];
    let (kind, launches) = match Product::of(views, &alignment, context.options.rounding) {
        _ if multiplications <= SMALL_PRODUCT => (
            "small".into(),
            generate::small_product(views, epilogue).into_iter().map(Launch::Generated).collect(),
        ),
        None => ("tiled".into(), tiled()),
        Some((product, operands)) => {
            let row_major = std::ptr::eq(operands[0], views[1]) && product.batch == 1;
            let bias = epilogue
                .and_then(|group| bias_of(group, c))
                .filter(|bias| row_major && alignment(bias) >= BIAS_ALIGNMENT);
            let mut arguments = library_arguments(operands, c);
            arguments.extend(bias.map(|bias| Argument::of(bias, false)));
            let rest = epilogue
                .filter(|_| bias.is_none())
                .into_iter()
                .flat_map(generate::group)
                .map(Launch::Generated);
            match context.backend.product(&Product { bias: bias.is_some(), ..product }) {
                Ok(routine) => {
                    let library = Launch::Library(routine, arguments);
                    ("cuBLASLt".into(), [library].into_iter().chain(rest).collect())
                }
                Err(LibraryError::Declined(reason)) => {
                    (format!("tiled (declined: {reason})"), tiled())
                }
                Err(LibraryError::Failed(error)) => return Err(error),
            }
        }
    };
    let then = epilogue.map(|group| format!(", then {group}")).unwrap_or_default();
    Ok(Chosen {
        launches,
        description: format!("{kind} product {} over {terms}{then}", Type::from(c)),
        flops: 2 * multiplications as u64,
    })
}
