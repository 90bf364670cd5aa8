//! Chooses what runs each step.

use std::ops::Range;

use seafan_compile::{Call, Demands, Order, Step, Target, View, Work};
use seafan_graph::primitives::{
    Bitcast, CheckIndex, Control, Elementwise, Gather, Pool, PoolRole, Scatter, WindowAxis,
};
use seafan_graph::{Dim, Node, Op, Operation, Result, StepReport, Type};
use seafan_kernels::pooling::Pooling;
use seafan_kernels::{Fault, Kernel, Level, Operands, Threads, fused, movement};
use seafan_tensor::{DType, Layout, Tensor};

use crate::device::Machine;
use crate::tape::Action;
use crate::{attention, contractions, control, extremes, groups, norm, ordered, quantized};

/// A buffer, or some bytes of it.
#[derive(Clone, PartialEq)]
pub(crate) struct Piece {
    pub buffer: usize,
    pub bytes: Option<Range<usize>>,
}

impl Piece {
    /// The view's whole buffer, for a kernel that is told the layout.
    pub fn whole(view: &View) -> Piece {
        Piece { buffer: view.buffer, bytes: None }
    }

    /// Just the bytes of a dense view.
    pub fn dense(view: &View) -> Piece {
        Piece { buffer: view.buffer, bytes: Some(view.bytes()) }
    }
}

/// An action, and the memory that it expects.
pub(crate) struct Chosen {
    pub action: Box<dyn Action>,
    pub reads: Vec<Piece>,
    pub writes: Vec<Piece>,
}

impl Chosen {
    pub fn kernel(kernel: Box<dyn Kernel>, reads: Vec<Piece>, writes: Vec<Piece>) -> Chosen {
        Chosen { action: Box::new(Compiled { kernel, check: None }), reads, writes }
    }

    /// An action whose operands and results are all dense.
    fn dense(action: impl Action + 'static, call: &Call) -> Chosen {
        let (reads, writes) = (
            call.operands.iter().map(Piece::dense),
            call.results.iter().flatten().map(Piece::dense),
        );
        Chosen { action: Box::new(action), reads: reads.collect(), writes: writes.collect() }
    }
}

/// Whether the product, convolution and pooling kernels take this type.
pub(crate) fn has_kernels(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// Whether a composite has a kernel, for operands of these types.
pub(crate) fn keeps(op: &Op, operands: &[Type]) -> bool {
    [attention::has_kernel, extremes::has_kernel, norm::has_kernel, quantized::has_kernel]
        .iter()
        .any(|has| has(op, operands))
}

pub(crate) struct CpuTarget;

impl Target for CpuTarget {
    fn fuses(&self, function: Elementwise) -> bool {
        fused::Function::named(function.name()).is_some()
    }

    fn demands(&self, node: &Node) -> Demands {
        let (op, dense) = (&node.op, Demands::new(Order::RowMajor, Order::RowMajor));
        let families = [
            contractions::demands,
            attention::demands,
            extremes::demands,
            norm::demands,
            ordered::demands,
            quantized::demands,
        ];
        if let Some(demands) = families.iter().find_map(|demands| demands(node)) {
            demands
        } else if op.is::<Pool>() && has_kernels(node.types[0].dtype) {
            Demands::new(Order::ChannelsLast, Order::ChannelsLast)
        } else if op.is::<Gather>() || op.is::<Scatter>() {
            Demands::new(Order::Any, Order::RowMajor)
        } else if op.is::<CheckIndex>() {
            Demands::new(Order::Any, Order::RowMajor).fallible()
        } else {
            dense.fallible()
        }
    }

    fn epilogue_columns(&self, call: &Call) -> Option<usize> {
        contractions::epilogue_columns(call)
    }
}

/// The kernels of images keep tables with an entry for each line and column of their result, and
/// would abort without the memory for those. This sees first that it is there.
fn check_room_for_tables(call: &Call) -> Result<()> {
    const ENTRY_BYTES: usize = 64;
    const NEGLIGIBLE: usize = 1 << 20;
    let results = call.results.iter().flatten().map(|view| &view.layout.shape);
    let sizes = results.filter(|shape| shape.len() > 2).flat_map(|shape| &shape[1..]);
    let bytes = sizes.max().map_or(0, |longest| longest.saturating_mul(ENTRY_BYTES));
    if bytes > NEGLIGIBLE {
        Tensor::zeros(DType::U8, [bytes])?;
    }
    Ok(())
}

pub(crate) fn choose(step: &Step, machine: &Machine) -> Result<Chosen> {
    let level = machine.level;
    let call = match &step.work {
        Work::Call(call) => check_room_for_tables(call).map(|()| call)?,
        Work::Group(group) => {
            let (mut reads, mut writes) = (Vec::new(), Vec::new());
            let kernel = groups::translate(group, &mut reads, &mut writes).kernel(level);
            return Ok(Chosen::kernel(kernel, reads, writes));
        }
        Work::Copy(from, to) => {
            let kernel = movement::copy(level, from.dtype, &from.layout, &to.layout);
            return Ok(Chosen::kernel(kernel, vec![Piece::whole(from)], vec![Piece::whole(to)]));
        }
    };
    let op = &call.node.op;
    let families = [
        contractions::choose,
        attention::choose,
        extremes::choose,
        norm::choose,
        ordered::choose,
        quantized::choose,
        indexing,
    ];
    Ok(if let Some(chosen) = families.iter().find_map(|choose| choose(call, level)) {
        chosen
    } else if let Some(pool) = op.get().filter(|_| has_kernels(call.node.types[0].dtype)) {
        Chosen::dense(Compiled { kernel: pooling(pool, call, level), check: None }, call)
    } else if let Some(Bitcast(dtype)) = op.get() {
        let all = Layout::contiguous(&[call.operands[0].layout.len()]);
        Chosen::dense(
            Compiled { kernel: movement::copy(level, *dtype, &all, &all), check: None },
            call,
        )
    } else if let Some(control) = op.get::<Control>() {
        Chosen::dense(control::Nested::compile(control, call, machine)?, call)
    } else if let Some(own) = crate::routine::Own::of(call) {
        Chosen::dense(own, call)
    } else {
        let operands = call.operands.iter().map(View::ty).collect();
        let used = call.results.iter().map(Option::is_some).collect();
        Chosen::dense(Interpreted { node: call.node.clone(), operands, used }, call)
    })
}

fn indexing(call: &Call, level: Level) -> Option<Chosen> {
    let (op, result) = (&call.node.op, call.results[0].as_ref()?);
    let chosen = |kernel, reads: &[View]| {
        Chosen::kernel(kernel, reads.iter().map(Piece::whole).collect(), vec![Piece::whole(result)])
    };
    match &call.operands[..] {
        [indices] => {
            let CheckIndex { size, negative_from_end, .. } = op.get()?;
            let kernel = movement::check_indices(
                indices.dtype,
                &indices.layout,
                number(size),
                *negative_from_end,
            );
            let check = Some((call.node.clone(), indices.ty()));
            Some(Chosen {
                action: Box::new(Compiled { kernel, check }),
                reads: vec![Piece::whole(indices)],
                writes: vec![Piece::whole(result)],
            })
        }
        [x, indices] => {
            let &Gather(axis) = op.get()?;
            Some(chosen(
                movement::gather(x.dtype, axis, &x.layout, &indices.layout, &result.layout),
                &call.operands,
            ))
        }
        [_, indices, updates] => {
            let &Scatter { axis, combine } = op.get()?;
            let kernel = movement::scatter(
                level,
                result.dtype,
                axis,
                combine.map(groups::combine),
                &result.layout,
                &indices.layout,
                &updates.layout,
            );
            Some(chosen(kernel, &call.operands[1..]))
        }
        _ => None,
    }
}

fn pooling(pool: &Pool, call: &Call, level: Level) -> Box<dyn Kernel> {
    let View { dtype, layout, .. } = &call.operands[0];
    let pooling = Pooling {
        dtype: *dtype,
        batch: layout.shape[0],
        channels: layout.shape[1],
        axes: window(&pool.axes),
    };
    match pool.role {
        PoolRole::Max => pooling.max(level, call.results[1].is_some()),
        PoolRole::Sum => pooling.sum(level, call.operands.len() == 2),
        PoolRole::Spread => pooling.spread(level, call.operands.len() == 2),
    }
}

/// A size that is bound, as all are that a device sees.
pub(crate) fn number(size: &Dim) -> usize {
    size.size().expect("sizes are bound before a device sees them")
}

pub(crate) fn window(axes: &[WindowAxis]) -> Vec<seafan_kernels::WindowAxis> {
    let bound = |axis: &WindowAxis| {
        let [input, output, taps, pad_before] =
            [&axis.input, &axis.output, &axis.taps, &axis.pad_before].map(number);
        seafan_kernels::WindowAxis {
            input,
            output,
            taps,
            stride: axis.stride,
            dilation: axis.dilation,
            pad_before,
        }
    };
    axes.iter().map(bound).collect()
}

/// Runs a kernel.
struct Compiled {
    kernel: Box<dyn Kernel>,
    /// For a check of indices, its node and their type, which an error names.
    check: Option<(Node, Type)>,
}

impl Action for Compiled {
    fn scratch_bytes(&self, threads: usize) -> usize {
        self.kernel.scratch_bytes(threads)
    }

    fn run(&mut self, operands: Operands<'_, '_>, threads: &Threads) -> Result<()> {
        self.kernel.run(operands, threads).map_err(|Fault::Index(value)| {
            let (node, indices) = self.check.as_ref().expect("only a check of indices fails");
            let check: &CheckIndex = node.op.get().expect("it was chosen for one");
            check.problem(value).at(&node.origin, vec![indices.clone()])
        })
    }

    fn report(&self) -> Vec<StepReport> {
        vec![StepReport {
            description: self.kernel.describe(),
            flops: self.kernel.flops(),
            ..StepReport::default()
        }]
    }
}

/// Runs the reference evaluation of an operation that has no kernel.
struct Interpreted {
    node: Node,
    operands: Vec<Type>,
    /// Which of its results are written.
    used: Vec<bool>,
}

impl Action for Interpreted {
    fn scratch_bytes(&self, _: usize) -> usize {
        0
    }

    fn run(&mut self, operands: Operands<'_, '_>, _: &Threads) -> Result<()> {
        let tensor = |(ty, bytes): (&Type, &&[u8])| {
            Tensor::from_bytes(ty.dtype, ty.shape.sizes().unwrap_or_default(), bytes)
        };
        let tensors =
            self.operands.iter().zip(operands.reads).map(tensor).collect::<Result<Vec<_>, _>>()?;
        let results = self.node.evaluate(&tensors.iter().collect::<Vec<_>>())?;
        let used = results.iter().zip(&self.used).filter(|(_, used)| **used);
        used.zip(operands.writes)
            .for_each(|((result, _), bytes)| bytes.copy_from_slice(result.bytes()));
        Ok(())
    }

    fn report(&self) -> Vec<StepReport> {
        let description = format!("interpreted {} {}", self.node.op.name(), self.node.types[0]);
        vec![StepReport { description, interpreted: true, ..StepReport::default() }]
    }
}
