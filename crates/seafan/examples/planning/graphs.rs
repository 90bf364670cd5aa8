//! Graphs of any size, each in a shape that would show up some quadratic pass.

use seafan::prelude::*;

/// The shape of every input. It is small, so that a run takes little time.
pub const SHAPE: [usize; 2] = [4, WIDTH];
const WIDTH: usize = 8;

/// Builds a graph of so many parts, and gives its inputs and its result.
pub type Recipe = for<'g> fn(&'g Graph, &Weights, usize) -> (Vec<Var<'g>>, Var<'g>);

pub const GRAPHS: [(&str, Recipe); 7] = [
    ("chain", chain),
    ("mlp", mlp),
    ("residual", residual),
    ("wide", wide),
    ("ports", ports),
    ("unrolled", unrolled),
    ("branches", branches),
];

/// Passes one input through `part`, again and again.
fn stack<'g>(
    g: &'g Graph,
    parts: usize,
    part: impl FnMut(Var<'g>, usize) -> Var<'g>,
) -> (Vec<Var<'g>>, Var<'g>) {
    let x = g.input("x", F32, SHAPE);
    (vec![x], (0..parts).fold(x, part))
}

/// Elementwise operations, all of which could fuse.
fn chain<'g>(g: &'g Graph, _: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    stack(g, parts, |x, _| x.tanh() * 0.9 + 0.1)
}

/// A deep perceptron, with six states to update in each layer.
fn mlp<'g>(g: &'g Graph, weights: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    stack(g, parts, |x, part| Linear::new(&weights.at(part), WIDTH, WIDTH).forward(x).relu())
}

/// Residual blocks of composites, with one path that skips them all.
fn residual<'g>(g: &'g Graph, weights: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    stack(g, parts, |x, part| {
        let block = weights.at(part);
        let normal = LayerNorm::new(&block.at("norm"), WIDTH).forward(x);
        x + Linear::new(&block.at("linear"), WIDTH, WIDTH).forward(normal).gelu()
    })
}

/// Products of one input, which are all live until one node joins them.
fn wide<'g>(g: &'g Graph, _: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    let x = g.input("x", F32, SHAPE);
    let part = |part: usize| (x + part as f64).matmul(x.transpose(0, 1));
    (vec![x], g.concat(0, &(0..parts).map(part).collect::<Vec<_>>()).tanh())
}

/// An input for each part, and so an output for each gradient.
fn ports<'g>(g: &'g Graph, _: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    let inputs: Vec<_> = (0..parts).map(|part| g.input(&format!("x{part}"), F32, SHAPE)).collect();
    let sum = inputs[1..].iter().fold(inputs[0], |sum, x| sum + x.tanh());
    (inputs, sum)
}

/// A recurrence written out, in which every round reads the same weights and updates the same
/// running statistics.
fn unrolled<'g>(g: &'g Graph, weights: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    let cell = Linear::new(&weights.at("cell"), WIDTH, WIDTH);
    let norm = BatchNorm::new(&weights.at("norm"), WIDTH);
    stack(g, parts, |x, _| norm.forward(cell.forward(x)).tanh())
}

/// Conditions, whose bodies are functions of their own.
fn branches<'g>(g: &'g Graph, _: &Weights, parts: usize) -> (Vec<Var<'g>>, Var<'g>) {
    stack(g, parts, |x, _| g.cond(x.sum(..).less(1.0), || [x.tanh()], || [x * 0.5])[0])
}
