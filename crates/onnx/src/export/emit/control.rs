//! Branches and loops. A subgraph sees the names around it, so captured values are not passed.

use seafan_graph::primitives::{Control, Flow};
use seafan_graph::{Function, Shape, Type, Value};
use seafan_tensor::DType;

use super::{Emitter, encode};
use crate::export::operator::operator;
use crate::proto::{self, kind};

fn with_graph(mut node: proto::Node, name: &str, graph: proto::Graph) -> proto::Node {
    let (name, graph) = (name.into(), Some(graph));
    node.attributes.push(proto::Attribute { name, kind: kind::GRAPH, graph, ..Default::default() });
    node
}

fn input_types(body: &Function) -> impl Iterator<Item = &Type> {
    body.inputs().map(|input| &input.ty)
}

impl Emitter {
    /// The node for `control`. It leaves out the results that it can, among those not `used`.
    pub(super) fn control(
        &mut self,
        control: &Control,
        operands: &[String],
        results: &[String],
        used: &[bool],
    ) -> proto::Node {
        let (own, captured) = control.split(operands);
        let carried = match control.flow {
            Flow::Cond => 0,
            Flow::Scan { carried, .. } => carried,
            Flow::While => return self.repeat(control, own, captured, results),
        };
        let kept = || (0..results.len()).filter(|&result| result < carried || used[result]);
        let results: Vec<String> = kept().map(|result| results[result].clone()).collect();
        let mut bodies = control.bodies.iter().map(|body| {
            let outputs: Vec<Value> = kept().map(|result| body.outputs()[result]).collect();
            self.subgraph(&body.returning(&outputs), captured)
        });
        let (node, names) = match control.flow {
            Flow::Scan { reverse, .. } => {
                let [sequences, stacked] = [own.len() - carried, results.len() - carried];
                let mut scan = operator("Scan").with("num_scan_inputs", sequences);
                if reverse {
                    scan = scan.with("scan_input_directions", vec![1; sequences]);
                }
                if reverse && stacked > 0 {
                    scan = scan.with("scan_output_directions", vec![1; stacked]);
                }
                (scan, &["body"][..])
            }
            _ => (operator("If"), &["then_branch", "else_branch"][..]),
        };
        let node = encode(&node, own.to_vec(), results);
        names.iter().zip(&mut bodies).fold(node, |node, (name, body)| with_graph(node, name, body))
    }

    fn several(&mut self, stem: &str, count: usize) -> Vec<String> {
        (0..count).map(|_| self.fresh(stem)).collect()
    }

    fn subgraph(&mut self, body: &Function, captured: &[String]) -> proto::Graph {
        let inputs = self.several("parameter", body.inputs().len() - captured.len());
        let outputs = self.several("result", body.outputs().len());
        self.nodes.push(Vec::new());
        self.function(body, &[&inputs, captured].concat(), &outputs);
        let output_types = body.outputs().iter().map(|&output| body.ty(output));
        self.close("body", inputs.iter().zip(input_types(body)), outputs.iter().zip(output_types))
    }

    /// A `Loop` takes its first condition, and each round ends by computing the next.
    fn repeat(
        &mut self,
        control: &Control,
        first: &[String],
        captured: &[String],
        results: &[String],
    ) -> proto::Node {
        let (condition, step) = (&control.bodies[0], &control.bodies[1]);
        let starts = self.several("condition", 1);
        self.function(condition, &[first, captured].concat(), &starts);

        let inputs = self.several("parameter", 2 + first.len());
        let outputs = self.several("result", 1 + first.len());
        self.nodes.push(Vec::new());
        self.function(step, &[&inputs[2..], captured].concat(), &outputs[1..]);
        self.function(condition, &[&outputs[1..], captured].concat(), &outputs[..1]);
        let leading = [DType::I64, DType::Bool].map(|dtype| Type::new(dtype, Shape::default()));
        let types = || leading.iter().chain(input_types(step));
        let body =
            self.close("body", inputs.iter().zip(types()), outputs.iter().zip(types().skip(1)));

        let operands = [&[String::new()], &starts[..], first].concat();
        with_graph(encode(&operator("Loop"), operands, results.to_vec()), "body", body)
    }
}
