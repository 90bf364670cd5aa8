//! Chooses the order of each buffer's axes.
//!
//! Kernels that care state their order, and a result that is free to choose follows its operands,
//! so a convolutional stretch stays channels-last from end to end. Where there is nothing to
//! follow, it takes the order that its first reader wishes for, which saves that reader a copy.

use rustc_hash::FxHashMap;
use seafan_graph::primitives::{Broadcast, Reshape, Slice, Transpose};
use seafan_graph::{Function, Value};
use seafan_tensor::{Layout, Sizes};

use crate::{Demands, Order};

/// The axes of a layout, outermost first, unless it repeats elements.
pub(crate) fn order_of(layout: &Layout) -> Option<Sizes> {
    let rank = layout.shape.len();
    let (mut long, single): (Sizes, Sizes) = (0..rank).partition(|&axis| layout.shape[axis] != 1);
    long.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis].unsigned_abs()));
    long.iter()
        .all(|&axis| layout.strides[axis] != 0)
        .then(|| single.iter().chain(&long).copied().collect())
}

impl Order {
    /// Whether a layout meets it.
    pub(crate) fn accepts(self, layout: &Layout) -> bool {
        let rank = layout.shape.len();
        match self {
            Order::Any => true,
            Order::Alike => order_of(layout).is_some_and(|order| layout.is_dense_in(&order)),
            Order::RowMajor | Order::ColumnMajor | Order::ChannelsLast => {
                layout.is_dense_in(&self.axes(rank))
            }
            Order::EitherMajor => {
                Order::RowMajor.accepts(layout) || Order::ColumnMajor.accepts(layout)
            }
            Order::Rows => layout.strides.last() == Some(&1),
            Order::Matrices => {
                let lines = |inner: usize, outer: usize| {
                    let (shape, strides) = (&layout.shape, &layout.strides);
                    (shape[inner] == 1 || strides[inner] == 1)
                        && (shape[outer] == 1 || strides[outer] >= shape[inner] as isize)
                };
                layout.strides.iter().all(|&stride| stride >= 0)
                    && (lines(rank - 1, rank - 2) || lines(rank - 2, rank - 1))
            }
        }
    }
}

/// The dense layout that each value's first reader would like it to have.
pub(crate) fn wishes(function: &Function, demands: &[Option<Demands>]) -> FxHashMap<Value, Layout> {
    let shape = |value: Value| function.ty(value).shape.sizes().unwrap_or_default();
    let mut wishes: FxHashMap<Value, Layout> =
        function.roots().map(|root| (root, Layout::contiguous(&shape(root)))).collect();
    for (index, node) in function.nodes().iter().enumerate().rev() {
        let own = wishes.get(&Value::new(index, 0)).cloned();
        for (position, &operand) in node.operands.iter().enumerate() {
            let (shape, op) = (shape(operand), &node.op);
            let wish = if let Some(demands) =
                demands[index].as_ref().filter(|own| own.results != Order::Alike)
            {
                let order = demands.operand(position);
                matches!(order, Order::RowMajor | Order::ColumnMajor | Order::ChannelsLast)
                    .then(|| Layout::dense(&shape, &order.axes(shape.len())))
            } else if let Some(transpose) = op.get::<Transpose>() {
                own.as_ref().map(|own| own.permuted(&transpose.inverse().0))
            } else if op.is::<Reshape>() {
                Some(
                    own.as_ref()
                        .and_then(|own| own.reshaped(&shape))
                        .unwrap_or_else(|| Layout::contiguous(&shape)),
                )
            } else if op.is::<Broadcast>() || op.is::<Slice>() {
                None
            } else {
                own.clone().filter(|own| own.shape == shape)
            };
            wishes.extend(wish.map(|wish| (operand, wish)));
        }
    }
    wishes
}

/// The order for a result that may have any: that of its operands, and if they disagree or have
/// none, that of the wish.
pub(crate) fn choose<'a>(
    rank: usize,
    operands: impl Iterator<Item = &'a Layout>,
    wish: Option<&Layout>,
) -> Sizes {
    let (wished, mut orders) = (wish.and_then(order_of), operands.filter_map(order_of));
    match orders.next() {
        Some(first) => orders.find(|other| Some(other) == wished.as_ref()).unwrap_or(first),
        None => wished.unwrap_or_else(|| Order::RowMajor.axes(rank)),
    }
}
