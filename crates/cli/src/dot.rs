//! A model's graph in Graphviz's language.

use std::collections::HashMap;

use seafan::Graph;

use crate::model::Model;
use crate::terminal::printable;

/// A longer line of a label is cut short. Graphviz refuses strings of some thousands of bytes.
const MOST_CHARACTERS: usize = 120;

/// A box for each node of the main graph, which lists the weights that it reads. Edges carry
/// types, where the file decides them. Nodes are numbered, so a name is only ever in a label.
pub fn graph(model: &Model) -> String {
    let g = Graph::new();
    let imported = model.build(&g);
    let ty = |name: &str| imported.tensor(name).check().map(|var| var.ty().to_string());
    let edge = |from: &str, to: &str, name: &str| {
        format!("{from} -> {to} [label={}]", label([ty(name).unwrap_or_default()]))
    };
    let weights: HashMap<_, _> =
        model.weights().iter().map(|weight| (weight.state.name(), weight.state.ty())).collect();

    let mut lines = vec!["node [shape=box, style=rounded]".to_owned()];
    let mut sources = HashMap::new();
    for (index, port) in model.inputs().iter().enumerate() {
        lines.push(format!("input{index} [shape=ellipse, label={}]", label([&port.name])));
        sources.insert(&*port.name, format!("input{index}"));
    }
    for (index, node) in model.nodes().into_iter().enumerate() {
        let id = format!("node{index}");
        let read =
            node.inputs.iter().flat_map(|name| Some(format!("{name}: {}", weights.get(name)?)));
        let text = [node.operator.into(), node.name.into()].into_iter().chain(read);
        lines.push(format!("{id} [label={}]", label(text)));
        lines.extend(node.inputs.iter().flat_map(|name| Some(edge(sources.get(name)?, &id, name))));
        sources.extend(node.outputs.iter().map(|&name| (name, id.clone())));
    }
    for (index, port) in model.outputs().iter().enumerate() {
        let id = format!("output{index}");
        lines.push(format!("{id} [shape=ellipse, label={}]", label([&port.name])));
        lines.extend(sources.get(&*port.name).map(|from| edge(from, &id, &port.name)));
    }
    format!("digraph model {{\n  {}\n}}", lines.join("\n  "))
}

/// A quoted label whose lines are shown as they are. Graphviz would expand `\N` and `&lt;`.
fn label(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = lines.into_iter().map(|line| {
        let mut line = printable(line.as_ref());
        if let Some((end, _)) = line.char_indices().nth(MOST_CHARACTERS) {
            line.replace_range(end.., "…");
        }
        format!("\"{}\"", line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;"))
    });
    quoted.collect::<Vec<_>>().join(r#" + "\n" + "#)
}
