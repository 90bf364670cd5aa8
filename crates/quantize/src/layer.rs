//! The float operation that has an 8-bit form, and the operations that can move codes.

use seafan_graph::primitives::{Concat, ConvRole, Gather, Place};
use seafan_graph::quantized::{Activation, Curve, Encoding, Kind, Quantized};
use seafan_graph::{Dim, Node, Op, Operation, Value, Var};
use seafan_tensor::DType;

use crate::range::Range;

/// What one quantized operation computes, still on floats: with its bias and its activation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layer {
    pub kind: Kind,
    pub activation: Activation,
    /// Whether it is a convolution only in form, which scales and shifts each channel.
    pub is_affine: bool,
}

impl Layer {
    pub fn new(kind: Kind) -> Layer {
        Layer { kind, activation: Activation::None, is_affine: false }
    }

    pub fn of<'g>(&self, operands: &[Var<'g>]) -> Var<'g> {
        operands[0].graph().apply(self.clone(), operands).get(0)
    }

    /// Whether it has weights that are worth a conversion to codes and one back.
    pub fn has_weights(&self) -> bool {
        self.kind.is_contraction() && !self.is_affine
    }

    /// The axis of a contraction's weights that counts its outputs.
    pub fn output_axis(&self) -> usize {
        usize::from(matches!(&self.kind, Kind::Conv(conv) if conv.role == ConvRole::InputGradient))
    }

    /// Whether its result has its operand's encoding.
    pub fn keeps_encoding(&self) -> bool {
        matches!(self.kind, Kind::MaxPool(_) | Kind::AveragePool(_) | Kind::Resize(_))
    }

    /// The range that TFLite prescribes for its result, if it does.
    pub fn prescribed_range(&self) -> Option<Range> {
        match self.kind {
            Kind::Softmax(_) | Kind::Curve(Curve::Logistic) => Some(Range::new(0.0, 255.0 / 256.0)),
            Kind::Curve(Curve::Tanh) => Some(Range::new(-1.0, 127.0 / 128.0)),
            _ => None,
        }
    }
}

impl Operation for Layer {
    fn name(&self) -> &str {
        match self.kind {
            _ if self.is_affine => "scale and shift",
            Kind::Conv(_) if self.output_axis() == 1 => "conv_transpose",
            Kind::Conv(_) => "conv",
            Kind::Linear => "linear",
            Kind::Add => "add",
            Kind::Sub => "sub",
            Kind::Mul => "mul",
            Kind::MaxPool(_) => "max_pool",
            Kind::AveragePool(_) => "average_pool",
            Kind::Mean(_) => "mean",
            Kind::Softmax(_) => "softmax",
            Kind::Curve(Curve::Identity) => "clamp",
            Kind::Curve(Curve::Logistic) => "sigmoid",
            Kind::Curve(Curve::Tanh) => "tanh",
            Kind::Curve(Curve::HardSwish) => "hard_swish",
            Kind::Curve(Curve::LeakyRelu(_)) => "leaky_relu",
            Kind::Resize(_) => "resize",
        }
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        Some(vec![operands.first()?.try_call(self.name(), || {
            Ok(self.activation.apply(match *operands {
                [x, factor, shift] if self.is_affine => {
                    x * factor.flatten(0).along_channels(x) + shift.along_channels(x)
                }
                _ => self.kind.on_floats(operands)?,
            }))
        })])
    }

    fn map_sizes(&self, map: &mut dyn FnMut(&Dim) -> Dim) -> Option<Op> {
        // Only the kind has sizes, so any encodings will do.
        let output = Encoding::new(DType::I8, 1.0, 0).ok()?.into();
        let same = Quantized { kind: self.kind.clone(), inputs: Vec::new(), output };
        let kind = same.map_sizes(map)?.get::<Quantized>()?.kind.clone();
        Some(Layer { kind, ..*self }.into())
    }
}

/// Whether an operation only moves elements, so that it can move codes.
pub(crate) fn moves(op: &Op) -> bool {
    op.is_view() || op.is::<Concat>() || op.is::<Gather>() || op.is::<Place>()
}

/// The operands of a layer or a move that become activations' codes. The others are weights,
/// biases, indices and padding.
pub(crate) fn activations(node: &Node) -> &[Value] {
    let has_more = |layer: &Layer| layer.kind.is_contraction();
    match node.op.get().is_some_and(has_more) || node.op.is::<Gather>() || node.op.is::<Place>() {
        true => &node.operands[..1],
        false => &node.operands,
    }
}

/// A vector, shaped to broadcast along one axis of a tensor of that rank.
pub(crate) fn along(vector: Var<'_>, axis: usize, rank: usize) -> Var<'_> {
    let size = |own| if own == axis { vector.dim(0) } else { 1.into() };
    vector.reshape((0..rank).map(size).collect::<Vec<Dim>>())
}
