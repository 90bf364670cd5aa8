//! Matrix products.

use seafan_graph::{Check, Var, ensure};

use crate::import::Node;

operators! { |n|
    "MatMul" => n.input(0)?.matmul(n.input(1)?);
    "Gemm" ["alpha", "beta", "transA", "transB"] => gemm(n)?;
}

fn gemm<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let matrix = |index: usize, transposed: &str| {
        let matrix = n.input(index)?;
        ensure!(matrix.rank() == 2, "it takes matrices");
        Ok(if n.flag(transposed, false)? { matrix.t() } else { matrix })
    };
    let product =
        matrix(0, "transA")?.matmul(matrix(1, "transB")?) * n.float("alpha")?.unwrap_or(1.0);
    Ok(match (n.optional(2)?, n.float("beta")?.unwrap_or(1.0)) {
        (None, _) | (_, 0.0) => product,
        (Some(bias), beta) => product + (bias * beta).broadcast_to(product.shape()),
    })
}
