//! Builds nodes as training needs them: in the program's mode, and for any batch size.

use rustc_hash::FxHashMap;
use seafan_graph::primitives::Read;
use seafan_graph::{Check, Random, Shape, Statistics, Var};
use seafan_nn::Weights;
use seafan_tensor::Tensor;

use super::batch::{Place, free_size};
use crate::import::{Item, Node, Outputs};
use crate::operators::Operator;
use crate::proto;

/// How a model is built for training, where that isn't as its file says.
#[derive(Clone)]
pub(crate) struct Adaptation {
    pub random: Random,
    pub(super) weights: Weights,
    /// By each node's [`identity`].
    pub(super) changes: FxHashMap<usize, Vec<Change>>,
}

/// What frees one node from the file's batch size.
#[derive(Clone)]
pub(super) enum Change {
    /// The node only reshapes, and now gives this shape.
    Reshape(Shape),
    /// The input in this slot lists these sizes instead.
    Sizes(usize, Shape),
    /// The node reads a shape, and still finds this one. What the model computes from sizes then
    /// means for each example what it meant in the file.
    Pin(Shape),
    /// The node cuts each example into so many slices, and takes those at these positions.
    Pick { slices: usize, positions: Tensor, shape: Shape },
    /// An input holds the same for each of the file's examples, and now does for any number.
    Repeat {
        slot: usize,
        place: Place,
        /// Whether it is a weight that the exporter copied for each example. Each copy then gets
        /// the whole gradient, so that they stay equal.
        is_copied_weight: bool,
    },
}

/// Tells a node from the others of its loaded model, in which none ever moves.
pub(super) fn identity(node: &proto::Node) -> usize {
    std::ptr::from_ref(node).addr()
}

impl Adaptation {
    pub fn import<'g>(
        &self,
        operator: &Operator,
        proto: &proto::Node,
        mut n: Node<'_, 'g>,
    ) -> Check<Outputs<'g>> {
        let g = n.g;
        for change in self.changes.get(&identity(proto)).into_iter().flatten() {
            match change {
                Change::Reshape(shape) => return Ok(n.input(0)?.reshape(shape).into()),
                Change::Pick { slices, positions, shape } => {
                    let cut = n.input(0)?.reshape([free_size(), (*slices).into(), (-1).into()]);
                    return Ok(cut.take(1, g.constant(positions.clone())).reshape(shape).into());
                }
                Change::Sizes(slot, shape) => n.set_input(*slot, g.sizes(shape)),
                Change::Pin(shape) => n.set_input(0, g.full(n.input(0)?.dtype(), shape, 0)),
                &Change::Repeat { slot, place, is_copied_weight } => {
                    n.set_input(slot, place.repeat(n.input(slot)?, is_copied_weight))
                }
            }
        }
        if operator.name == "Dropout"
            && let Some(mode) = n.optional(2)?
            && mode.as_uniform().is_none_or(|flag| flag.to_i128() != 0)
        {
            n.set_input(2, mode & g.training());
        }
        let mut results = (operator.import)(&n)?;
        if operator.name == "BatchNormalization"
            && let Some(y) = batch_norm(&n, &self.weights)?
        {
            results.0[0] = Item::Tensor(y);
        }
        Ok(results)
    }
}

/// The result of a batch norm in training mode that keeps running statistics.
fn batch_norm<'g>(n: &Node<'_, 'g>, weights: &Weights) -> Check<Option<Var<'g>>> {
    let state = |slot| Check::Ok(n.input(slot)?.producer().map(|(Read(state), _)| state));
    let trains = n.flag("training_mode", n.opset < 14 && n.output_count() > 1)?;
    let (true, Some(mean), Some(variance)) = (trains, state(3)?, state(4)?) else {
        return Ok(None);
    };
    let [x, scale, bias] = [n.input(0)?, n.input(1)?, n.input(2)?];
    let [own, scale, bias] = [x, scale, bias].map(|var| var.retyped(mean.dtype()));
    let own = if own.rank() == 1 { own.unsqueeze(1) } else { own };
    let copies = [weights.wide_copy(&mean)?, weights.wide_copy(&variance)?];
    // ONNX's momentum is the weight of the old value, and ours that of the new.
    let statistics = Statistics { mean, variance, momentum: 1.0 - n.float_or("momentum", 0.9)? };
    let y = own.batch_norm_keeping(scale, bias, &statistics, copies, n.float_or("epsilon", 1e-5)?);
    Ok(Some(y.reshape(x.shape()).retyped(x.dtype())))
}
