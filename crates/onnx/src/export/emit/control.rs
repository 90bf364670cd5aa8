//! Branches and loops. A subgraph sees the names around it, so captured values are not passed.

use seafan_graph::primitives::{Control, Flow};
use seafan_graph::{Function, Shape, Type, Value};
use seafan_tensor::DType;

use super::sizes::Source;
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

fn output_types(body: &Function) -> impl Iterator<Item = &Type> {
    body.outputs().iter().map(|&output| body.ty(output))
}

/// The round's number and the condition, which the body of a `Loop` takes first.
fn leading_types() -> [Type; 2] {
    [DType::I64, DType::Bool].map(|dtype| Type::new(dtype, Shape::default()))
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
        let ((own, captured), carried) = (control.split(operands), control.carried(operands.len()));
        let kept = || (0..results.len()).filter(|&result| result < carried || used[result]);
        let names: Vec<String> = kept().map(|result| results[result].clone()).collect();
        let pruned = |body: &Function| {
            body.returning(&kept().map(|result| body.outputs()[result]).collect::<Vec<Value>>())
        };
        let node = match control.flow {
            Flow::Cond => {
                let branches = ["then_branch", "else_branch"].into_iter().zip(&control.bodies);
                branches.fold(encode(&operator("If"), own.to_vec(), names), |node, (name, body)| {
                    with_graph(node, name, self.subgraph(&pruned(body), captured))
                })
            }
            Flow::Scan { .. } if !control.resized(operands.len()).is_empty() => {
                self.count(control, &pruned(&control.bodies[0]), operands, names)
            }
            Flow::Scan { reverse, .. } => {
                let [sequences, stacked] = [own.len() - carried, names.len() - carried];
                let mut scan = operator("Scan").with("num_scan_inputs", sequences);
                if reverse {
                    scan = scan.with("scan_input_directions", vec![1; sequences]);
                }
                if reverse && stacked > 0 {
                    scan = scan.with("scan_output_directions", vec![1; stacked]);
                }
                let body = self.subgraph(&pruned(&control.bodies[0]), captured);
                with_graph(encode(&scan, own.to_vec(), names), "body", body)
            }
            Flow::While => self.repeat(control, own, captured, names),
        };
        for size in &control.open {
            let source = Source::Axis(results[size.result].clone(), size.axis);
            self.sizes.insert((&*size.name).into(), source);
        }
        node
    }

    fn several(&mut self, stem: &str, count: usize) -> Vec<String> {
        (0..count).map(|_| self.fresh(stem)).collect()
    }

    /// Writes a body into the open graph. The sizes that it reads off its inputs, or computes, are
    /// known only there.
    fn body(&mut self, body: &Function, inputs: &[String], outputs: &[String]) {
        let outer = self.sizes.clone();
        self.find_sizes(body, inputs);
        self.function(body, inputs, outputs);
        self.sizes = outer;
    }

    fn subgraph(&mut self, body: &Function, captured: &[String]) -> proto::Graph {
        let inputs = self.several("parameter", body.inputs().len() - captured.len());
        let outputs = self.several("result", body.outputs().len());
        self.nodes.push(Vec::new());
        self.body(body, &[&inputs, captured].concat(), &outputs);
        let outputs = outputs.iter().zip(output_types(body));
        self.close("body", inputs.iter().zip(input_types(body)), outputs)
    }

    /// A scan that resizes its values, which a `Scan` may not, as a `Loop` that picks the elements.
    fn count(
        &mut self,
        scan: &Control,
        step: &Function,
        operands: &[String],
        results: Vec<String>,
    ) -> proto::Node {
        let (own, captured) = scan.split(operands);
        let (first, sequences) = own.split_at(scan.carried(operands.len()));
        // The last sequence numbers the rounds.
        let rounds = self.size_node(operator("Size"), sequences[sequences.len() - 1..].to_vec());

        let inputs = self.several("parameter", 2 + first.len());
        let outputs = self.several("result", 1 + step.outputs().len());
        let elements = self.several("element", sequences.len());
        let pick = |(all, element): (&String, &String)| {
            encode(&operator("Gather"), vec![all.clone(), inputs[0].clone()], vec![element.clone()])
        };
        self.nodes.push(sequences.iter().zip(&elements).map(pick).collect());
        self.push(encode(&operator("Identity"), inputs[1..2].to_vec(), outputs[..1].to_vec()));
        self.body(step, &[&inputs[2..], &elements, captured].concat(), &outputs[1..]);
        let leading = leading_types();
        let inputs = inputs.iter().zip(leading.iter().chain(input_types(step)));
        let outputs = outputs.iter().zip(leading[1..].iter().chain(output_types(step)));
        let body = self.close("body", inputs, outputs);
        let operands = [&[rounds, String::new()], first].concat();
        with_graph(encode(&operator("Loop"), operands, results), "body", body)
    }

    /// A `Loop` takes its first condition, and each round ends by computing the next.
    fn repeat(
        &mut self,
        control: &Control,
        first: &[String],
        captured: &[String],
        results: Vec<String>,
    ) -> proto::Node {
        let (condition, step) = (&control.bodies[0], &control.bodies[1]);
        let starts = self.several("condition", 1);
        self.body(condition, &[first, captured].concat(), &starts);

        let inputs = self.several("parameter", 2 + first.len());
        let outputs = self.several("result", 1 + first.len());
        self.nodes.push(Vec::new());
        self.body(step, &[&inputs[2..], captured].concat(), &outputs[1..]);
        self.body(condition, &[&outputs[1..], captured].concat(), &outputs[..1]);
        let leading = leading_types();
        let types = || leading.iter().chain(input_types(step));
        let body =
            self.close("body", inputs.iter().zip(types()), outputs.iter().zip(types().skip(1)));

        let operands = [&[String::new()], &starts[..], first].concat();
        with_graph(encode(&operator("Loop"), operands, results), "body", body)
    }
}
