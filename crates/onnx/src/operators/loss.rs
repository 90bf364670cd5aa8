//! Classification losses.

use seafan_graph::{Check, Var, ensure};
use seafan_tensor::DType;

use crate::import::Node;

operators! { |n|
    "NegativeLogLikelihoodLoss" ["ignore_index", "reduction"] => negative_log_likelihood(n, n.input(0)?.widened()?)?;
    "SoftmaxCrossEntropyLoss" ["ignore_index", "reduction"] => {
        let logs = n.input(0)?.widened()?.log_softmax(1).check()?;
        [negative_log_likelihood(n, logs)?, logs.retyped(n.input(0)?.dtype())]
    };
}

fn negative_log_likelihood<'g>(n: &Node<'_, 'g>, logs: Var<'g>) -> Check<Var<'g>> {
    let labels = n.input(1)?;
    ensure!(
        logs.rank() >= 2 && labels.dtype().is_integer(),
        "it takes [batch, classes, ..] and integer labels"
    );
    labels.shape().unify(&[&logs.shape()[..1], &logs.shape()[2..]].concat().into())?;
    let ignored = n.int("ignore_index")?.map(|index| labels.cast(DType::I64).equal(index));
    let counted = |x: Var<'g>| ignored.map_or(x, |ignored| ignored.select(0, x));
    let labels = counted(labels).checked_below(logs.dim(1), "label");
    let weights = match n.optional(2)? {
        Some(weights) => weights.widened()?.reshape([logs.dim(1)]).take(0, labels),
        None => n.g.full(logs.dtype(), labels.shape(), 1),
    };
    let losses = counted(-logs.gather(1, labels.unsqueeze(1)).squeeze(1) * weights);
    let loss = match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(..) / counted(weights).sum(..),
        "sum" => losses.sum(..),
        _ => losses,
    };
    Ok(loss.retyped(n.input(0)?.dtype()))
}
