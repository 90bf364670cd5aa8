//! What the tests share.

use seafan_graph::{AsView, Function, Graph, Interpreter, Program, Result, State, Var};
use seafan_tensor::{Element, Tensor};

pub fn tensor<T: Element>(shape: &[usize], elements: &[T]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

pub fn vector<'g, T: Element>(g: &'g Graph, elements: &[T]) -> Var<'g> {
    g.constant(tensor(&[elements.len()], elements))
}

/// `0, 1, 2, …` as `f64`.
pub fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_fn(shape, |position| position as f64).unwrap()
}

/// Small whole numbers with no simple order. PyTorch was given the same to make the literals.
pub fn mixed<'g>(g: &'g Graph, shape: &[usize]) -> Var<'g> {
    let element = |i: usize| ((i * i + 3 * i + shape.len() + shape[0]) % 11) as f64 - 5.0;
    g.constant(Tensor::from_fn(shape, element).unwrap())
}

pub fn state(name: &str, elements: &[f64]) -> State {
    State::new(name, tensor(&[elements.len()], elements))
}

pub fn held(state: &State) -> Vec<f64> {
    state.get().unwrap().cast_to_vec()
}

pub fn values(var: Var<'_>) -> Vec<f64> {
    var.eval().unwrap().cast_to_vec()
}

pub fn program<'g>(inputs: &[Var<'g>], outputs: &[Var<'g>]) -> Program {
    outputs[0].graph().compile(inputs.to_vec(), outputs.to_vec()).on(Interpreter).unwrap()
}

/// The only output of one step.
pub fn run<const N: usize>(program: &mut Program, inputs: [&dyn AsView; N]) -> Result<Tensor> {
    program.run(inputs).map(|[output]| output)
}

/// The names of the operations that have operands, in order.
pub fn operations(function: &Function) -> Vec<&str> {
    let inner = function.nodes().iter().filter(|node| !node.operands.is_empty());
    inner.map(|node| node.op.name()).collect()
}

#[track_caller]
pub fn assert_near<T: Into<f64> + Copy>(actual: &[f64], expected: &[T]) {
    let expected: Vec<f64> = expected.iter().map(|&value| value.into()).collect();
    let near = |(a, b): (&f64, &f64)| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 1e-8 * (1.0 + b.abs().min(1e9))
    };
    let agree = actual.len() == expected.len() && actual.iter().zip(&expected).all(near);
    assert!(agree, "{actual:?} should be {expected:?}");
}

#[track_caller]
pub fn assert_is<T: Into<f64> + Copy>(var: Var<'_>, shape: &[usize], expected: &[T]) {
    let value = var.eval().unwrap();
    assert_eq!(value.shape(), shape);
    assert_near(&value.cast_to_vec(), expected);
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "`{part}` is missing from: {message}");
    }
}
