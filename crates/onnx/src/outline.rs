//! What a model's file says about itself, for tools that show or walk it.

use std::collections::BTreeMap;

use crate::{Model, proto};

/// A node of the main graph, as the file has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileNode<'m> {
    /// Its name, or else that of its first output. Errors and tapes call it by this.
    pub name: &'m str,
    /// Its operator, or the function that it calls.
    pub operator: &'m str,
    /// The tensors that it reads, and then all the names that its subgraphs read.
    pub inputs: Vec<&'m str>,
    /// The tensors that it defines.
    pub outputs: Vec<&'m str>,
}

impl Model {
    /// The version of ONNX's own operators that it uses.
    pub fn opset(&self) -> Option<i64> {
        proto::standard_opset(&self.0.proto.opsets)
    }

    /// The name and version of the program that wrote it. Empty if the file doesn't say.
    pub fn producer(&self) -> String {
        let proto::Model { producer_name, producer_version, .. } = &self.0.proto;
        format!("{producer_name} {producer_version}").trim().into()
    }

    /// The nodes of the main graph, in the file's order.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = FileNode<'_>> {
        self.0.graph().nodes.iter().map(|node| {
            let reads = with_nested(node).into_iter().flat_map(|node| {
                let returned = node.subgraphs().flat_map(|graph| &graph.outputs);
                node.inputs.iter().chain(returned.map(|output| &output.name))
            });
            FileNode {
                name: node.label().unwrap_or_default(),
                operator: &node.operator,
                inputs: named(reads).collect(),
                outputs: named(&node.outputs).collect(),
            }
        })
    }

    /// How often each operator is written: in the main graph, in subgraphs and in functions.
    pub fn operator_counts(&self) -> BTreeMap<&str, usize> {
        let in_functions = self.0.proto.functions.iter().flat_map(|function| &function.nodes);
        let mut counts = BTreeMap::new();
        for node in self.0.graph().nodes.iter().chain(in_functions).flat_map(with_nested) {
            *counts.entry(&*node.operator).or_default() += 1;
        }
        counts
    }
}

/// A node, and those of its subgraphs at any depth.
fn with_nested(node: &proto::Node) -> Vec<&proto::Node> {
    let nested = node.subgraphs().flat_map(|graph| &graph.nodes).flat_map(with_nested);
    [node].into_iter().chain(nested).collect()
}

/// An empty name stands for an input or an output that is left out.
fn named<'m>(names: impl IntoIterator<Item = &'m String>) -> impl Iterator<Item = &'m str> {
    names.into_iter().map(String::as_str).filter(|name| !name.is_empty())
}
