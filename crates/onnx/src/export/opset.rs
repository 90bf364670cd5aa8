//! The lowest version of ONNX's operators that says what a graph means. A later one may have no
//! kernel in a runtime yet, for an operator that has only gained an element type.

use seafan_graph::primitives::Control;
use seafan_graph::{Function, Node};
use seafan_tensor::DType::{self, BF16, I8, I16, U8, U16};

use crate::proto;

/// Before this, `Softmax` flattened its operand, and `ReduceSum` had its axes as an attribute.
const LOWEST: i64 = 13;

/// The opset for `graph`, which was written from `function`.
pub(super) fn lowest(graph: &proto::Graph, function: &Function) -> i64 {
    for_operators(graph).max(for_types(function))
}

/// The version of the file format that came with an opset.
pub(super) fn ir_version(opset: i64) -> i64 {
    match opset {
        ..=14 => 7,
        15..=18 => 8,
        19 | 20 => 9,
        21 | 22 => 10,
        _ => 11,
    }
}

fn for_operators(graph: &proto::Graph) -> i64 {
    let with_bodies =
        |node: &proto::Node| node.subgraphs().map(for_operators).fold(for_operator(node), i64::max);
    graph.nodes.iter().map(with_bodies).fold(LOWEST, i64::max)
}

/// The first opset that has the operator in the form that is written.
fn for_operator(node: &proto::Node) -> i64 {
    let has = |name| node.attribute(name).is_some();
    match &*node.operator {
        "HardSwish" => 14,
        "Reshape" if has("allowzero") => 14,
        "Shape" if has("start") || has("end") => 15,
        "ScatterElements" => {
            match node.attribute("reduction").and_then(|own| own.string.as_deref()) {
                None => LOWEST,
                Some(b"max" | b"min") => 18,
                Some(_) => 16,
            }
        }
        "LayerNormalization" => 17,
        "BitwiseAnd" | "BitwiseNot" | "BitwiseOr" | "BitwiseXor" | "Mish" => 18,
        "ReduceLogSumExp" | "ReduceMax" | "ReduceMean" | "ReduceMin" | "ReduceProd" => 18,
        "AveragePool" if has("dilations") => 19,
        "Gelu" => 20,
        "RMSNormalization" => 23,
        _ => LOWEST,
    }
}

/// The first opset that has the element types of a function's nodes.
fn for_types(function: &Function) -> i64 {
    let for_node = |node: &Node| {
        let types = || node.operands.iter().map(|&own| function.ty(own)).chain(&node.types);
        let has = |dtypes: &[DType]| types().any(|ty| dtypes.contains(&ty.dtype));
        if let Some(Control { bodies, .. }) = node.op.get() {
            let own = if has(&[BF16]) { 16 } else { LOWEST };
            return bodies.iter().map(|body| for_types(body)).fold(own, i64::max);
        }
        match node.op.name() {
            "Add" | "Sub" | "Mul" | "Div" if has(&[I8, U8, I16, U16]) => 14,
            "QuantizeLinear" | "DequantizeLinear" if has(&[I16, U16]) => 21,
            _ => LOWEST,
        }
    };
    function.nodes().iter().map(for_node).fold(LOWEST, i64::max)
}
