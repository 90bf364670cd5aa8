//! Derivatives, define-by-run, custom operations and debugging, as a user meets them.

mod custom;
mod debugging;
mod derivatives;
mod eager;
mod kinds;
mod layers;
mod linalg;
mod models;
mod shared;

use seafan::prelude::*;

fn constant<'g>(g: &'g Graph, shape: &[usize], elements: &[f64]) -> Var<'g> {
    g.constant(Tensor::new(shape, elements).unwrap())
}

/// Holds a value that needs no input against `expected`, on the interpreter and compiled.
#[track_caller]
fn assert_is(var: Var<'_>, expected: &[f64]) {
    for device in [&Interpreter as &dyn Device, &Cpu::default()] {
        let [value] = var.graph().compile([], [var]).on(device).unwrap().run([]).unwrap();
        let close =
            value.cast_to_vec::<f64>().iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12);
        assert!(close && value.len() == expected.len(), "{value} is not {expected:?}");
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, part: &str) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}
