//! The nodes of the main graph that read each initializer.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::proto;

/// The most nodes that are followed from an initializer to a reader.
const LONGEST_WAY: usize = 16;

/// One input of one node.
#[derive(Clone)]
pub struct Reader {
    pub node: usize,
    pub slot: usize,
    /// The nodes between the initializer and this one, in order. Other readers may share them.
    pub way: Vec<usize>,
}

/// The readers of each of `names`. With `follows`, a node that needs only one of those and
/// constants, such as a `Split`, is part of the way to the nodes that read its results.
pub fn find(
    graph: &proto::Graph,
    names: &FxHashSet<&str>,
    follows: bool,
) -> FxHashMap<String, Vec<Reader>> {
    let stored: FxHashSet<&str> = graph.initializers.iter().map(|own| &*own.name).collect();
    let mut ways: FxHashMap<&str, (&str, Vec<usize>)> =
        names.iter().map(|&name| (name, (name, Vec::new()))).collect();
    let mut readers: FxHashMap<String, Vec<Reader>> = FxHashMap::default();
    for (index, node) in graph.nodes.iter().enumerate() {
        let is_use = |slot: &usize| match (&*node.operator, slot) {
            ("Shape" | "Size", _) | ("CastLike", 1) => false,
            // It may cut one weight into parts, such as an LSTM's gates.
            ("Slice", _) => follows,
            _ => true,
        };
        let found = (0..node.inputs.len()).filter(is_use);
        let found: Vec<_> =
            found.filter_map(|at| Some((at, ways.get(&*node.inputs[at])?))).collect();
        let Some(&(_, &(root, _))) = found.first() else { continue };
        let mut way: Vec<_> = found.iter().flat_map(|(_, (_, way))| way).copied().collect();
        way.sort_unstable();
        way.dedup();
        let is_static = |name: &String| stored.contains(&**name) || ways.contains_key(&**name);
        if follows
            && way.len() < LONGEST_WAY
            && node.inputs.iter().all(is_static)
            && node.subgraphs().next().is_none()
            && found.iter().all(|(_, (own, _))| *own == root)
        {
            way.push(index);
            ways.extend(node.outputs.iter().map(|name| (&**name, (root, way.clone()))));
            continue;
        }
        for (slot, (root, way)) in found {
            let reader = Reader { node: index, slot, way: way.clone() };
            readers.entry((*root).into()).or_default().push(reader);
        }
    }
    readers
}
