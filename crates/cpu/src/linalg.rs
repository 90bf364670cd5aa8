//! Triangular solves and decompositions.

use seafan_compile::{Call, Demands, Order};
use seafan_graph::composites::{Cholesky, Eigh, Lu, Qr, Substitute, Svd};
use seafan_graph::{Node, Op, Type};
use seafan_kernels::Level;
use seafan_linalg::{Matrices, Method};

use crate::family::{Chosen, Family};

pub(crate) const FAMILY: Family = Family { keeps, demands, choose };

fn is_decomposition(op: &Op) -> bool {
    op.is::<Cholesky>() || op.is::<Lu>() || op.is::<Qr>() || op.is::<Svd>() || op.is::<Eigh>()
}

fn keeps(op: &Op, _: &[Type]) -> bool {
    is_decomposition(op) || op.is::<Substitute>()
}

fn demands(Node { op, .. }: &Node) -> Option<Demands> {
    if op.is::<Substitute>() {
        let operands = vec![Order::EitherMajor, Order::RowMajor];
        return Some(Demands { operands, ..Demands::new(Order::Any, Order::RowMajor) });
    }
    // A symmetric matrix is the same in both orders.
    let order = if op.is::<Cholesky>() || op.is::<Eigh>() {
        Order::EitherMajor
    } else {
        Order::ColumnMajor
    };
    is_decomposition(op).then(|| Demands::new(order, Order::ColumnMajor))
}

fn choose(call: &Call, _: Level) -> Option<Chosen> {
    let (op, last) = (&call.node.op, call.operands.last().filter(|_| keeps(&call.node.op, &[]))?);
    let [ref batch @ .., rows, columns] = last.layout.shape[..] else { return None };
    let method = match op.get() {
        Some(&Substitute { lower, unit }) => {
            Method::Substitute { lower, unit, by_rows: call.operands[0].layout.is_contiguous() }
        }
        _ if op.is::<Cholesky>() => Method::Cholesky,
        _ if op.is::<Lu>() => Method::Lu,
        _ if op.is::<Qr>() => Method::Qr,
        _ if op.is::<Svd>() => Method::Svd,
        _ => Method::Eigh,
    };
    let wanted = [1, 2].map(|result| call.results.get(result).is_some_and(Option::is_some));
    let matrices = Matrices { count: batch.iter().product(), rows, columns, wanted };
    Some(Chosen::dense(matrices.kernel(method, last.dtype), call))
}
