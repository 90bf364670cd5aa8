//! Puts back the biases that PyTorch's optimizer removed because they were still all zero.

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_tensor::Tensor;

use super::notes::{Argument, Notes, Source};
use crate::{proto, tensors};

/// Gives a bias of zeros to each layer that has none, though the module's call passed one.
pub fn restore(graph: &mut proto::Graph, notes: &Notes) {
    let taken: FxHashSet<String> = graph.names_defined().cloned().collect();
    let weights: FxHashMap<_, _> = graph.initializers.iter().map(|own| (&own.name, own)).collect();
    let (mut restored, mut known) = (Vec::new(), FxHashSet::default());
    for node in &mut graph.nodes {
        if let [_, weight] = &node.inputs[..]
            && let Some(zeros) = weights.get(weight).and_then(|weight| zero_bias(node, weight))
            && let Some(Argument::Named(name)) = notes.argument(node, 2)
            && notes.source(&name) == Source::Parameter
            && !taken.contains(&name)
        {
            restored.extend(known.insert(name.clone()).then(|| tensors::encode(&name, &zeros)));
            node.inputs.push(name);
        }
    }
    graph.initializers.extend(restored);
}

/// One zero for each of a layer's output channels.
fn zero_bias(node: &proto::Node, weight: &proto::Tensor) -> Option<Tensor> {
    let (dtype, shape, _) = tensors::header(weight).ok().filter(|(.., bytes)| *bytes > 0)?;
    let int = |name: &str| node.attribute(name)?.int;
    let axis = match &*node.operator {
        "Conv" => 0,
        "ConvTranspose" if int("group").unwrap_or(1) == 1 => 1,
        "Gemm" => usize::from(int("transB").unwrap_or(0) == 0),
        _ => return None,
    };
    // The weight's elements have not been checked against its shape yet.
    Tensor::zeros(dtype, [*shape.get(axis).filter(|&&channels| channels <= 1 << 24)?]).ok()
}
