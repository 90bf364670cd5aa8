//! Changes to an ONNX message that leave it well formed, so that they reach the operators.

#[allow(dead_code)]
#[path = "../../crates/onnx/src/proto.rs"]
mod proto;

use fastrand::Rng;
use prost::Message;
use seafan::onnx::supported_operators;

use crate::{float, number};

/// The model with a few changes, if the bytes are one.
pub fn mutate(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut model = proto::Model::decode(bytes).ok()?;
    for _ in 0..rng.usize(1..=3) {
        match (rng.u8(..16), pick(&mut model.opsets, rng)) {
            (0, Some(opset)) => opset.version = rng.i64(1..=26),
            _ => graph(model.graph.as_mut()?, rng),
        };
    }
    Some(model.encode_to_vec())
}

fn pick<'a, T>(all: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    let at = rng.usize(..all.len().max(1));
    all.get_mut(at)
}

/// Drops, repeats or changes an item.
fn list<T: Clone + Default>(all: &mut Vec<T>, rng: &mut Rng, change: impl Fn(&mut T, &mut Rng)) {
    if all.is_empty() {
        return all.push(T::default());
    }
    let at = rng.usize(..all.len());
    match rng.u8(..16) {
        0 | 1 => drop(all.remove(at)),
        2 => all.push(all[at].clone()),
        3 => all.truncate(at),
        _ => change(&mut all[at], rng),
    }
}

fn int(value: &mut i64, rng: &mut Rng) {
    *value = number(rng, *value);
}

fn graph(graph: &mut proto::Graph, rng: &mut Rng) {
    let mut names: Vec<_> = graph.nodes.iter().flat_map(|node| node.inputs.clone()).collect();
    names.push(String::new());
    match rng.u8(..10) {
        0..=2 if !graph.inputs.is_empty() => list(&mut graph.inputs, rng, port),
        0..=5 if !graph.initializers.is_empty() => list(&mut graph.initializers, rng, tensor),
        6 if rng.bool() => list(&mut graph.outputs, rng, port),
        _ => list(&mut graph.nodes, rng, |own, rng| node(own, &names, rng)),
    }
}

fn node(node: &mut proto::Node, names: &[String], rng: &mut Rng) {
    let name = |name: &mut String, rng: &mut Rng| *name = rng.choice(names).unwrap().clone();
    match rng.u8(..12) {
        0 | 1 => list(&mut node.inputs, rng, name),
        2 => list(&mut node.outputs, rng, name),
        3 => node.operator = rng.choice(Vec::from_iter(supported_operators())).unwrap().0.into(),
        4 | 5 => {
            let names = "axis axes pads strides dilations kernel_shape group output_padding \
                output_shape ceil_mode keepdims perm split num_outputs hidden_size block_size";
            let name = rng.choice(Vec::from_iter(names.split(' '))).unwrap().into();
            let (int, ints) = (Some(number(rng, 1)), vec![number(rng, 1); rng.usize(..=4)]);
            let kind = if rng.bool() { proto::kind::INT } else { proto::kind::INTS };
            node.attributes.push(proto::Attribute { name, int, ints, kind, ..Default::default() });
        }
        _ => list(&mut node.attributes, rng, attribute),
    }
}

fn attribute(attribute: &mut proto::Attribute, rng: &mut Rng) {
    match attribute {
        proto::Attribute { graph: Some(own), .. } => graph(own, rng),
        proto::Attribute { tensor: Some(own), .. } => tensor(own, rng),
        proto::Attribute { kind: proto::kind::INTS, ints, .. } => list(ints, rng, int),
        proto::Attribute { int: Some(own), .. } => int(own, rng),
        proto::Attribute { float: Some(own), .. } => *own = float(rng),
        proto::Attribute { string: Some(own), .. } => list(own, rng, |own, rng| *own = rng.u8(..)),
        _ => list(&mut attribute.floats, rng, |own, rng| *own = float(rng)),
    }
}

fn port(port: &mut proto::ValueInfo, rng: &mut Rng) {
    let Some(ty) = port.ty.as_mut().and_then(|ty| ty.tensor.as_mut()) else { return };
    if rng.u8(..6) == 0 {
        ty.element = rng.i32(1..=22);
        return;
    }
    list(&mut ty.shape.get_or_insert_default().dims, rng, |dim, rng| {
        dim.value = (rng.u8(..4) > 0).then(|| number(rng, dim.value.unwrap_or(1)));
    });
}

/// Changes the shape and the number of elements together, or else one element.
fn tensor(tensor: &mut proto::Tensor, rng: &mut Rng) {
    let count = |dims: &[i64]| dims.iter().fold(1i64, |all, &size| all.saturating_mul(size));
    let mut raw = tensor.raw.take().map(|raw| raw.to_vec()).unwrap_or_default();
    let width = (raw.len() / count(&tensor.dims).max(1) as usize).clamp(1, 8);
    if raw.len() < width || rng.u8(..3) == 0 {
        list(&mut tensor.dims, rng, int);
        raw.resize(count(&tensor.dims).clamp(0, 1024) as usize * width, 0);
    } else {
        let at = rng.usize(..raw.len() / width) * width;
        let bits = if tensor.element == 1 { float(rng).to_bits().into() } else { number(rng, 1) };
        raw[at..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
    }
    tensor.raw = Some(raw.into());
}
