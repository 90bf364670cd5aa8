//! What errors say.

use seafan_graph::primitives::Iota;
use seafan_graph::{Convolution, Graph, Interpreter, Pooling, Random, shape};
use seafan_tensor::DType::*;

use crate::support::*;

/// The value of an expression, and the place where it is written as an error gives it.
macro_rules! located {
    ($expression:expr) => {
        ($expression, format!("at {}:{}:", file!(), line!()))
    };
}

#[test]
fn an_error_names_the_call_its_operands_and_its_line() {
    let (g, random) = (Graph::new(), Random::seeded("random", 0));
    let (x, n) = (g.input("x", F32, [2, 3]), g.input("n", I32, [4]));
    let (image, plain) = (g.input("image", F32, [1, 2, 4]), Convolution::new());
    let cases = [
        (located!(x + x.t()), "add(f32[2, 3], f32[3, 2]): shapes [2, 3] and [3, 2] don't"),
        (located!(x * x.cast(F64)), "mul(f32[2, 3], f64[2, 3]): element types f32 and f64"),
        (located!(0.5 * n), "i32 can't hold 0.5"),
        (located!(n.greater(x)), "gt(i32[4], f32[2, 3])"),
        (located!(n.exp()), "exp(i32[4]): it takes floats"),
        (located!(n.softmax(0)), "softmax(i32[4]): it takes floats"),
        (located!(n.mean(0)), "mean(i32[4]): it takes floats"),
        (located!(x.select(x, 0)), "the condition must be boolean"),
        (located!(x.matmul(x)), "matmul(f32[2, 3], f32[2, 3]): the inner sizes differ: 3 and 2"),
        (located!(x.sum(2)), "sum(f32[2, 3]): axis 2 is out of range for rank 2"),
        (located!(x.max([1, -1])), "repeat an axis"),
        (located!(x.reshape([4, -1])), "reshape(f32[2, 3])"),
        (located!(x.permute([0, 0])), "permute(f32[2, 3]): [0, 0]"),
        (located!(n.t()), "transpose(i32[4])"),
        (located!(x.slice(1, 1..4)), "slice(f32[2, 3]): positions 1 to 3"),
        (located!(x.split(1, [1, 1])[0]), "split(f32[2, 3])"),
        (located!(x.pad([(1, 1)], 0)), "pad(f32[2, 3]): 1 pairs of widths"),
        (located!(g.stack(0, &[x, x.t()])), "stack(f32[2, 3], f32[3, 2])"),
        (located!(x.take(0, x)), "take(f32[2, 3], f32[2, 3]): each index must be an integer"),
        (located!(x.layer_norm(x.sum(1), x, 0.0)), "layer_norm(f32[2, 3], f32[2], f32[2, 3])"),
        (located!(x.dropout(1.0, &random)), "dropout(f32[2, 3]): the rate"),
        (located!(random.uniform(&g, I32, [2])), "uniform(): it draws floats"),
        (located!(image.conv(image.t(), &plain)), "conv(f32[1, 2, 4], f32[1, 4, 2]): the channels"),
        (located!(image.max_pool(Pooling::new(5))), "max_pool(f32[1, 2, 4]): the window spans 5"),
        (located!(g.full(F32, [-2], 0)), "full(): shape [-2] has a negative size"),
        (located!(g.cond(x, || [x], || [x])[0]), "cond(f32[2, 3])"),
        (located!(n.checked_below(-1, "label")), "the size -1 is negative"),
        (located!(n.apply(Iota(2.into()))), "arange(i32[4]): it takes 0 operands"),
        (located!(x.grad([x])[0]), "grad(f32[2, 3])"),
    ];
    for ((var, place), text) in cases {
        assert_says(var.check(), &[text, &place]);
    }
}

#[test]
fn the_first_error_is_the_one_returned() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 3]);
    let (bad, place) = g.scope("encoder", || g.scope("attention", || located!(x.matmul(x))));
    let loss = (x.sum(7) + bad.relu().softmax(3)).mean(..);
    let compiled = g.compile([x], loss.grad([x])).on(Interpreter);
    assert_says(compiled, &["matmul(f32[2, 3], f32[2, 3])", "in `encoder.attention`", &place]);
    assert!(g.compile([x], [x.relu()]).on(Interpreter).is_ok());
}

#[test]
fn an_error_found_at_binding_keeps_its_line() {
    let g = Graph::new();
    let x = g.input("x", F64, shape![2, "n"]);
    let (y, place) = g.scope("head", || located!(x.matmul(g.full(F64, [3, 1], 1))));
    let failed = run(&mut program(&[x], &[y]), [&counting(&[2, 4])]);
    assert_says(failed, &["matmul(f64[2, 4], f64[3, 1])", "4 and 3", "in `head`", &place]);
}

#[test]
fn an_error_found_in_a_running_loop_keeps_its_line() {
    let (g, mut place) = (Graph::new(), String::new());
    let (table, tokens) = (vector(&g, &[1.0, 2.0]), g.input("tokens", I64, [2]));
    let (_, rows) = g.scan(&[], &[tokens], |_, token| {
        let row;
        (row, place) = g.scope("embedding", || located!(table.take(0, token[0])));
        (vec![], vec![row])
    });
    let failed = run(&mut program(&[tokens], &rows), [&tensor(&[2], &[1i64, 9])]);
    assert_says(failed, &["take(", "index 9 is out of range for size 2", "`embedding`", &place]);
}

#[test]
fn a_handle_stays_in_its_graph() {
    let (g, other) = (Graph::new(), Graph::new());
    let (x, stranger) = (g.input("x", F32, [2]), other.input("x", F32, [2]).exp().exp());
    assert_says((x + stranger).check(), &["add", "another graph"]);
    assert_says(x.sum(..).grad([stranger])[0].check(), &["another graph"]);
    assert_says(g.compile([x], [stranger]).on(Interpreter), &["another graph"]);
}

#[test]
fn more_than_memory_holds_is_an_error() {
    let g = Graph::new();
    let nothing = g.full(F32, [0, 1i64 << 56], 1);
    assert_says(nothing.sum(0).eval(), &["cannot allocate"]);
    assert_says(g.arange(1i64 << 56).max(..).eval(), &["arange", "cannot allocate"]);
    assert_says(
        nothing.sum(0).reshape([1, 1, -1]).max_pool(1).sum(..).eval(),
        &["cannot allocate"],
    );
}

#[test]
fn an_elementwise_function_of_nothing_is_an_error() {
    let g = seafan_graph::Graph::new();
    let error = g.elementwise(seafan_graph::primitives::Elementwise::Add, &[]).check().unwrap_err();
    assert!(error.to_string().contains("there are no operands"), "{error}");
}
