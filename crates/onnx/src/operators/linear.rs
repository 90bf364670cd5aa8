//! Matrix products, and determinants.

use seafan_graph::{Check, Var, ensure};

use crate::import::Node;

operators! { |n|
    "MatMul" => n.input(0)?.matmul(n.input(1)?);
    "Gemm" ["alpha", "beta", "transA", "transB"] => gemm(n)?;
    "GroupedMatMul" ["transB"] => grouped(n)?;
    "Einsum" ["equation"] => n.g.einsum(n.required("equation", Node::string)?, &n.inputs()?);
    "Det" => n.input(0)?.determinant();
}

pub(super) fn gemm<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    ensure!(b.rank() == 2 && (a.rank() == 2 || n.opset >= 29), "it takes matrices");
    let a = if n.flag("transA", false)? && a.rank() > 1 { a.t() } else { a };
    let b = if n.flag("transB", false)? { b.t() } else { b };
    let product = times(a.matmul(b), n.float_or("alpha", 1.0)?);
    Ok(match (n.optional(2)?, n.float_or("beta", 1.0)?) {
        (None, _) | (_, 0.0) => product,
        (Some(bias), beta) => product + times(bias, beta).broadcast_to(product.shape()),
    })
}

/// Leaves a factor of 1 out, so that a quantized layer can be seen as one.
pub(super) fn times(x: Var<'_>, factor: f64) -> Var<'_> {
    if factor == 1.0 { x } else { x * factor }
}

/// Multiplies each token by the matrices of the groups that it selects.
fn grouped<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (x, weights, selected) = (n.input(0)?, n.input(1)?, n.input(2)?);
    ensure!(
        [x, weights, selected].map(Var::rank) == [2, 3, 2],
        "it takes a matrix, a stack of matrices, and a matrix of indices"
    );
    x.dim(0).unify(&selected.dim(0), "the numbers of tokens")?;
    let weights = if n.flag("transB", false)? { weights.t() } else { weights };
    let selected = selected.checked_below(weights.dim(0), "group");
    // A few tokens fetch their matrices. Many go through all of them, which copies none.
    let y = match selected.shape().count().less_than(&weights.dim(0)) {
        Some(true) => x.unsqueeze(1).unsqueeze(1).matmul(weights.take(0, selected)).squeeze(2),
        _ => x.matmul(weights).transpose(0, 1).gather(1, selected.unsqueeze(2)),
    };
    Ok(n.optional(3)?.map_or(y, |bias| y + bias.retyped(y.dtype()).take(0, selected)))
}
