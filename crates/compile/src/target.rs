//! What a device tells the passes.

use seafan_graph::Node;
use seafan_tensor::Sizes;

use crate::Call;

/// A device's kernels, as far as the passes must know them.
pub trait Target {
    /// What the kernel for a node needs. It is not asked about views, joins and fused nodes.
    fn demands(&self, node: &Node) -> Demands;

    /// If the call can finish with a fused group, the width of the matrix that its kernel sees in
    /// its result's buffer.
    fn epilogue_columns(&self, call: &Call) -> Option<usize>;

    /// The floating-point operations of a call that can't fail, by which its time is judged.
    fn flops(&self, call: &Call) -> u64;

    /// Whether `call`, whose one operand is a dense matrix, can be the [sequel](crate::Step::sequel) of
    /// the step that writes that. The step is a group if it has no call of its own.
    fn takes_sequel(&self, _before: Option<&Call>, _call: &Call) -> bool {
        false
    }
}

/// How a tensor must lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Any strides will do.
    Any,
    /// Dense, with the last axis innermost.
    RowMajor,
    /// Dense, with the last two axes the other way round.
    ColumnMajor,
    /// Either of those two.
    EitherMajor,
    /// Dense, with axis 1 innermost.
    ChannelsLast,
    /// One of the last two axes has stride 1, and no stride is negative.
    Matrices,
    /// The last axis has stride 1.
    Rows,
    /// Dense, in any order that the results and all such operands of the call share.
    Alike,
}

impl Order {
    /// The axes, outermost first, of a new buffer that meets it.
    pub(crate) fn axes(self, rank: usize) -> Sizes {
        match self {
            Order::ChannelsLast if rank > 2 => [0].into_iter().chain(2..rank).chain([1]).collect(),
            Order::ColumnMajor if rank > 1 => (0..rank - 2).chain([rank - 1, rank - 2]).collect(),
            _ => (0..rank).collect(),
        }
    }
}

/// What one kernel needs.
#[derive(Clone, Debug)]
pub struct Demands {
    /// The order of each operand. The last stands for any further ones.
    pub operands: Vec<Order>,
    /// The order of all results.
    pub results: Order,
    /// Whether it can fail at run time, and so must precede every write to state.
    pub fallible: bool,
    /// Whether its second result is just its first operand, once it has run.
    pub passes_on: bool,
}

impl Demands {
    /// A kernel that can't fail, and has one order for all operands and one for its results.
    pub fn new(operands: Order, results: Order) -> Demands {
        Demands { operands: vec![operands], results, fallible: false, passes_on: false }
    }

    /// The same, for a kernel that can fail.
    pub fn fallible(self) -> Demands {
        Demands { fallible: true, ..self }
    }

    pub(crate) fn operand(&self, index: usize) -> Order {
        self.operands[index.min(self.operands.len() - 1)]
    }
}
