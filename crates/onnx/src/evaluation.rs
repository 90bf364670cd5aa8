//! Takes a file that was exported in training mode out of it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::Loaded;
use crate::{Model, proto};

impl Model {
    /// The same model, on the same weights, with dropout and batch norm in inference mode as
    /// [`Model::save`] writes them. Build this one to export or to quantize a file.
    #[must_use]
    pub fn for_evaluation(&self) -> Model {
        let mut loaded = Loaded::clone(&self.0);
        for function in &mut loaded.proto.functions {
            nodes_for_evaluation(&mut function.nodes, &function.outputs);
        }
        loaded.proto.graph.iter_mut().for_each(graph_for_evaluation);
        Model(Arc::new(loaded))
    }
}

fn graph_for_evaluation(graph: &mut proto::Graph) {
    let ports: Vec<String> = graph.ports().map(|port| port.name.clone()).collect();
    nodes_for_evaluation(&mut graph.nodes, &ports);
}

fn nodes_for_evaluation(nodes: &mut Vec<proto::Node>, ports: &[String]) {
    let attributes = nodes.iter_mut().flat_map(|node| &mut node.attributes);
    attributes.flat_map(|attribute| &mut attribute.graph).for_each(graph_for_evaluation);
    leave_training(nodes, ports);
}

/// Puts dropout and batch norm in inference mode. Gives the names that may be left unread.
pub(crate) fn leave_training(nodes: &mut Vec<proto::Node>, ports: &[String]) -> FxHashSet<String> {
    let (mut spare, mut computed) = (FxHashSet::default(), FxHashSet::default());
    for mut node in std::mem::take(nodes) {
        let mut aliases = Vec::new();
        let is_stored = |name: &String| !computed.contains(name);
        match (&*node.operator, &node.inputs[..]) {
            // A mode that is an input is the caller's to choose.
            ("Dropout", [_, _, mode]) if !ports.contains(mode) => spare.extend(node.inputs.pop()),
            // One without running statistics always goes by its batch.
            ("BatchNormalization", [_, _, _, mean, variance])
                if is_stored(mean) && is_stored(variance) && !node.outputs.is_empty() =>
            {
                let further = node.outputs.drain(1..).zip([mean, variance, mean, variance]);
                aliases.extend(further.filter(|(name, _)| !name.is_empty()).map(alias));
                spare.extend(aliases.iter().flat_map(|own| own.outputs.clone()));
                node.attributes.retain(|own| own.name != "training_mode");
            }
            _ => {}
        }
        if node.operator != "Identity" || node.inputs.iter().any(|name| computed.contains(name)) {
            computed.extend(node.outputs.clone());
        }
        nodes.extend([node].into_iter().chain(aliases));
    }
    spare
}

fn alias((name, source): (String, &String)) -> proto::Node {
    let (inputs, outputs) = (vec![source.clone()], vec![name]);
    proto::Node { operator: "Identity".into(), inputs, outputs, ..Default::default() }
}
