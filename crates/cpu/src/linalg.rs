//! Solves and decompositions.

use seafan_compile::{Call, Demands, Order};
use seafan_graph::composites::{
    Cholesky, Determinant, Eigh, LogDeterminant, Lu, Qr, Solve, Substitute, Svd,
};
use seafan_graph::{Node, Op, Type};
use seafan_kernels::Level;
use seafan_linalg::{Matrices, Method, SMALL};

use crate::family::{Chosen, Family, number};

pub(crate) const FAMILY: Family = Family { keeps, demands, choose };

fn method(op: &Op) -> Option<Method> {
    Some(match (op.get(), op.get()) {
        (Some(&Substitute { lower, unit }), _) => Method::Substitute { lower, unit, by_rows: true },
        (_, Some(&Solve { transposed })) => Method::Solve { transposed },
        _ if op.is::<Cholesky>() => Method::Cholesky,
        _ if op.is::<Lu>() => Method::Lu,
        _ if op.is::<Qr>() => Method::Qr,
        _ if op.is::<Svd>() => Method::Svd,
        _ if op.is::<Eigh>() => Method::Eigh,
        _ if op.is::<Determinant>() => Method::Determinant,
        _ => op.is::<LogDeterminant>().then_some(Method::LogDeterminant)?,
    })
}

fn is_small_square(ty: &Type) -> bool {
    matches!(&ty.shape[..], [.., rows, columns] if rows == columns && (1..=SMALL).contains(&number(rows)))
}

fn keeps(op: &Op, operands: &[Type]) -> bool {
    method(op).is_some_and(|method| match method {
        Method::Solve { .. } | Method::Determinant | Method::LogDeterminant => {
            is_small_square(&operands[0])
        }
        _ => true,
    })
}

/// Whether the kernels for small row-major squares take a node that was kept.
fn is_small(method: Method, node: &Node) -> bool {
    match method {
        Method::Svd | Method::Eigh => false,
        Method::Substitute { .. } => {
            number(&node.types[0].shape[node.types[0].rank() - 2]) <= SMALL
        }
        Method::Cholesky | Method::Lu => is_small_square(&node.types[0]),
        Method::Qr => node.types.iter().all(is_small_square),
        _ => true,
    }
}

fn demands(node: &Node) -> Option<Demands> {
    let method = method(&node.op)?;
    let results = if is_small(method, node) { Order::RowMajor } else { Order::ColumnMajor };
    Some(match method {
        Method::Substitute { .. } => {
            let operands = vec![Order::EitherMajor, Order::RowMajor];
            Demands { operands, ..Demands::new(Order::Any, Order::RowMajor) }
        }
        // These are the same for the transpose.
        Method::Cholesky | Method::Eigh => Demands::new(Order::EitherMajor, results),
        _ => Demands::new(results, results),
    })
}

fn choose(call: &Call, _: Level) -> Option<Chosen> {
    let (mut method, last) = (method(&call.node.op)?, call.operands.last()?);
    if let Method::Substitute { by_rows, .. } = &mut method {
        *by_rows = call.operands[0].layout.is_contiguous();
    }
    let [ref batch @ .., rows, columns] = last.layout.shape[..] else { return None };
    let wanted = [1, 2].map(|result| call.results.get(result).is_some_and(Option::is_some));
    let matrices = Matrices { count: batch.iter().product(), rows, columns, wanted };
    let kernel = if is_small(method, &call.node) { Matrices::small } else { Matrices::kernel };
    Some(Chosen::dense(kernel(matrices, method, last.dtype), call))
}
