//! Takes apart the initializers that an exporter merged because they were equal, such as the ones
//! and zeros of fresh norms.

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_graph::Check;

use super::notes::{Argument, CONSTANT, Notes, Source};
use super::{blame, may_be_weight};
use crate::file::Storage;
use crate::proto;

/// A node of the main graph, and one of its inputs.
type Use = (usize, usize);

/// Gives each use of a shared initializer whose elements are all equal an initializer of its own.
pub fn untie(graph: &mut proto::Graph, storage: &Storage, notes: &mut Notes) -> Check<()> {
    let ports = graph.ports().map(|port| port.name.clone());
    let mut untier = Untier {
        ports: ports.collect(),
        taken: graph.names_defined().cloned().collect(),
        copies: Vec::new(),
        aliases: FxHashSet::default(),
        notes,
    };
    let mut uses = uses(graph);
    let mut merged = FxHashSet::default();
    for tensor in &graph.initializers {
        let uses = uses.remove(&tensor.name).unwrap_or_default();
        let mut first = None;
        let is_merged = uses.len() > 1
            && !untier.ports.contains(&tensor.name)
            && storage
                .all(tensor, |own| own == *first.get_or_insert(own))
                .map_err(blame(tensor))?;
        if is_merged {
            let raw = storage.tensor(tensor).map_err(blame(tensor))?.bytes().to_vec();
            let (dims, element, raw) = (tensor.dims.clone(), tensor.element, Some(raw.into()));
            let copy = proto::Tensor {
                name: tensor.name.clone(),
                dims,
                element,
                raw,
                ..Default::default()
            };
            untier.share_out(&copy, &uses, &mut graph.nodes);
            merged.insert(tensor.name.clone());
        }
    }
    graph.initializers.extend(untier.copies);
    let mut indices = 0..;
    graph.nodes.retain(|_| indices.next().is_some_and(|index| !untier.aliases.contains(&index)));
    let read = proto::names_read(&graph.nodes);
    graph.initializers.retain(|own| read.contains(&own.name) || !merged.contains(&own.name));
    Ok(())
}

/// The uses of each initializer that may be a weight.
fn uses(graph: &proto::Graph) -> FxHashMap<String, Vec<Use>> {
    let candidates = graph.initializers.iter().filter(|tensor| may_be_weight(tensor));
    let mut uses: FxHashMap<_, _> = candidates.map(|own| (own.name.clone(), Vec::new())).collect();
    for (index, node) in graph.nodes.iter().enumerate() {
        for (slot, name) in node.inputs.iter().enumerate() {
            // These read only a type, or cut one weight into parts, such as an LSTM's gates.
            let is_use = !matches!(
                (&*node.operator, slot),
                ("Shape" | "Size" | "Slice", _) | ("CastLike", 1)
            );
            if let Some(uses) = uses.get_mut(name).filter(|_| is_use) {
                uses.push((index, slot));
            }
        }
    }
    uses
}

struct Untier<'a> {
    /// The graph's inputs and outputs, which keep their meaning.
    ports: FxHashSet<String>,
    taken: FxHashSet<String>,
    copies: Vec<proto::Tensor>,
    /// The `Identity` nodes whose outputs have become initializers.
    aliases: FxHashSet<usize>,
    notes: &'a mut Notes,
}

impl Untier<'_> {
    fn share_out(&mut self, tensor: &proto::Tensor, uses: &[Use], nodes: &mut [proto::Node]) {
        // The names that this tensor goes by so far. Two uses that the module gave the same
        // parameter stay tied.
        let source = self.notes.source(&tensor.name);
        let mut own = FxHashSet::from_iter([tensor.name.clone()]);
        let mut is_claimed = uses.iter().any(|&(index, slot)| {
            let argument = self.notes.argument(&nodes[index], slot);
            matches!(argument, Some(Argument::Named(name)) if name == tensor.name)
        });
        for &(index, slot) in uses {
            let node = &nodes[index];
            if let Some(alias) = self.alias(node) {
                self.aliases.insert(index);
                self.copies.push(proto::Tensor { name: alias.clone(), ..tensor.clone() });
                continue;
            }
            let name = match self.notes.argument(node, slot) {
                // Constants may stay merged. Running statistics are no parameters either, but move.
                _ if source == Source::NoParameter && !node.operator.ends_with("Normalization") => {
                    continue;
                }
                Some(Argument::Named(name)) if own.contains(name) || !self.taken.contains(name) => {
                    name.to_owned()
                }
                Some(Argument::Nothing) => self.new_name(tensor, node, slot, Source::NoParameter),
                _ if !std::mem::replace(&mut is_claimed, true) => continue,
                _ => self.new_name(tensor, node, slot, source),
            };
            if own.insert(name.clone()) {
                self.taken.insert(name.clone());
                let is_constant = self.notes.source(&name) == Source::NoParameter;
                let note = is_constant.then(|| proto::Entry::new(CONSTANT, "1"));
                let metadata = note.into_iter().collect();
                self.copies.push(proto::Tensor { name: name.clone(), metadata, ..tensor.clone() });
            }
            nodes[index].inputs[slot] = name;
        }
    }

    /// The TorchScript exporter keeps a merged parameter's name as the output of an `Identity`.
    fn alias<'n>(&self, node: &'n proto::Node) -> Option<&'n String> {
        let is_alias = node.operator == "Identity" && proto::is_standard(&node.domain);
        node.outputs.first().filter(|name| is_alias && !self.ports.contains(*name))
    }

    /// Names a copy after the node that uses it, and its part there.
    fn new_name(
        &mut self,
        tensor: &proto::Tensor,
        node: &proto::Node,
        slot: usize,
        source: Source,
    ) -> String {
        let part = match (&*node.operator, slot) {
            ("BatchNormalization", 3) => "running_mean",
            ("BatchNormalization", 4) => "running_var",
            (norm, 1) if norm.ends_with("Normalization") => "weight",
            (norm, 2) if norm.ends_with("Normalization") => "bias",
            _ => match tensor.name.rsplit('.').next() {
                Some(last) if !last.starts_with("running_") => last,
                _ => "weight",
            },
        };
        let label = node.label().unwrap_or(&node.operator);
        let mut name = format!("{label}.{part}");
        while self.taken.contains(&name) {
            name += &format!("_{}", self.copies.len());
        }
        self.notes.record(&name, source);
        name
    }
}
