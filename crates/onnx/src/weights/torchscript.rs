//! Tells copies from ties in a file of the TorchScript exporter.
//!
//! It writes a parameter that equals an earlier one as an `Identity` of that. One with a name of the
//! module's is a parameter of its own. But a weight that was folded, such as by transposing it, has
//! a made-up name for each call, and only the layers around those say whose it is.

use rustc_hash::FxHashMap;

use super::notes::is_made_up;
use crate::proto;

/// The layer that reads each folded weight.
pub struct Layers {
    by_weight: FxHashMap<String, Layer>,
    /// Whether some parameters that are equal and not constant have names of their own.
    has_copies: bool,
}

struct Layer {
    path: String,
    bias: Option<String>,
    /// The initializer that its bias is, or equals.
    stored_bias: Option<String>,
}

/// The module that a node is in: `/blocks.0/fc` for `/blocks.0/fc_1/MatMul`, its second call.
pub fn module_of(node: &proto::Node) -> Option<String> {
    fn first_call(part: &str) -> &str {
        let numbered = part.rsplit_once('_').filter(|(_, count)| count.parse::<u32>().is_ok());
        numbered.map_or(part, |(name, _)| name)
    }
    let (path, _) = node.name.rsplit_once('/')?;
    Some(path.split('/').map(first_call).collect::<Vec<_>>().join("/"))
}

impl Layers {
    /// `is_varied` is whether an initializer is merged, and has elements that differ.
    pub fn of(graph: &proto::Graph, is_varied: impl Fn(&str) -> bool) -> Layers {
        let mut stored: FxHashMap<&String, &String> =
            graph.initializers.iter().map(|own| (&own.name, &own.name)).collect();
        let (mut biases, mut has_copies) = (FxHashMap::default(), false);
        for node in &graph.nodes {
            match (&*node.operator, &node.inputs[..], &node.outputs[..]) {
                ("Identity", [source], [alias]) if stored.contains_key(source) => {
                    has_copies |= !is_made_up(alias) && is_varied(source);
                    stored.insert(alias, source);
                }
                ("Add", [bias, product] | [product, bias], _)
                    if stored.contains_key(bias) && !is_made_up(bias) =>
                {
                    biases.insert(product, bias);
                }
                _ => {}
            }
        }
        let mut by_weight = FxHashMap::default();
        for node in graph.nodes.iter().filter(|node| node.operator != "Identity") {
            let bias = node.outputs.first().and_then(|product| biases.get(product));
            for weight in node.inputs.iter().filter(|name| stored.contains_key(name)) {
                by_weight.entry(weight.clone()).or_insert_with(|| Layer {
                    path: module_of(node).unwrap_or_default(),
                    bias: bias.map(|&name| name.clone()),
                    stored_bias: bias.map(|name| stored[name].clone()),
                });
            }
        }
        Layers { by_weight, has_copies }
    }

    /// Whether two folded weights that are equal stand for one parameter.
    pub fn are_tied(&self, [first, second]: [&str; 2], is_varied: bool) -> bool {
        let (Some(first), Some(second)) = (self.by_weight.get(first), self.by_weight.get(second))
        else {
            return is_varied;
        };
        let is_same_layer = match &first.bias {
            Some(_) => first.bias == second.bias,
            None => first.path == second.path,
        };
        // A copy of a layer has an equal bias too. Such copies stand in a list, or betray themselves.
        let unnumbered = |layer: &Layer| {
            let parts = layer.path.split(['.', '/']).filter(|part| part.parse::<u32>().is_err());
            parts.collect::<Vec<_>>().join("/")
        };
        let is_copy = first.stored_bias == second.stored_bias
            && (self.has_copies || unnumbered(first) == unnumbered(second));
        is_same_layer || is_varied && !is_copy
    }
}
