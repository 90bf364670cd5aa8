//! Calling programs, their state and their modes.

use seafan_graph::{Graph, Interpreter, Program, Statistics, Updates, Var, shape};
use seafan_tensor::DType::*;
use seafan_tensor::{Tensor, TensorView, TensorViewMut};

use crate::support::*;

fn difference() -> Program {
    let g = Graph::new();
    let (a, b) = (g.input("a", F64, shape!["n"]), g.input("b", F64, shape!["n"]));
    program(&[a, b], &[a - b])
}

#[test]
fn a_program_outlives_its_graph_on_another_thread() {
    let mut program = difference();
    let step = move || run(&mut program, [&counting(&[2]), &tensor(&[2], &[5.0, 1.0])]).unwrap();
    assert_eq!(std::thread::spawn(step).join().unwrap().cast_to_vec::<f64>(), [-5.0, 0.0]);
}

#[test]
fn inputs_come_by_name_or_strided_and_outputs_go_to_buffers() {
    let (mut program, data) = (difference(), [1.0, 2.0, 4.0, 8.0]);
    let a = TensorView::strided(&[2], &[-2], 3, &data).unwrap();
    let b = TensorView::new([2], &data[..2]).unwrap();
    assert_eq!(
        program.run_named([("b", &b), ("a", &a)]).unwrap()[0].cast_to_vec::<f64>(),
        [7.0, 0.0]
    );
    let mut buffer = [0.0; 2];
    program.run_into(&[b, a], &mut [TensorViewMut::new([2], &mut buffer).unwrap()]).unwrap();
    assert_eq!(buffer, [-7.0, 0.0]);
}

#[test]
fn a_batch_runs_as_a_whole() {
    let batch = [tensor(&[2], &[5.0, 1.0]), counting(&[2])];
    assert_eq!(difference().run_batch(&batch).unwrap(), [tensor(&[2], &[5.0, 0.0])]);
}

#[test]
fn a_wrong_call_is_an_error() {
    let (mut program, x) = (difference(), counting(&[2]));
    assert_says(run(&mut program, [&x]), &["1 inputs", "`a`: f64[n], `b`: f64[n]"]);
    assert_says(program.run::<2, 2>([&x, &x]), &["1 outputs, not 2"]);
    assert_says(
        run(&mut program, [&x, &x.cast(F32).unwrap()]),
        &["`b` must be f64[n], not f32[2]"],
    );
    assert_says(run(&mut program, [&counting(&[2, 1]), &x]), &["`a`", "f64[2, 1]"]);
    assert_says(program.run_named([("a", &x)]), &["`b` is missing"]);
    assert_says(program.run_named([("a", &x), ("a", &x)]), &["given twice"]);
    assert_says(program.run_named([("c", &x)]), &["no input `c`"]);
    assert_says(program.prepare(&[&[usize::MAX], &[usize::MAX]]), &["overflows"]);
    let mut short = counting(&[1]);
    assert_says(program.run_into(&[x.view(), x.view()], &mut [short.view_mut()]), &["buffer"]);
}

#[test]
fn a_wrong_declaration_is_an_error() {
    let (g, w) = (Graph::new(), state("w", &[1.0]));
    let (x, twin) = (g.input("x", F64, [1]), g.input("x", F64, [1]));
    assert_says(g.compile([], [x + 1]).on(Interpreter), &["`x`", "not among the inputs"]);
    assert_says(g.compile([x, twin], [x]).on(Interpreter), &["two inputs are called `x`"]);
    let with = |output, updates| g.compile([x], [output]).with(updates).on(Interpreter);
    let once = || Updates::new().set(&w, x);
    assert_says(with(x, once().and(once())), &["`w` is updated twice"]);
    assert_says(with(x, Updates::new().set(&w, x.sum(..))), &["`w` is f64[1]", "f64[]"]);
    assert_says(with(x.updating(&w, -x), once()), &["both by a layer and by the program"]);
    let [inside] = g.cond(x.sum(..).less(0), || [x.updating(&w, x)], || [x]);
    assert_says(with(inside, Updates::new()), &["inside a loop or a branch"]);
    assert_says(w.set(counting(&[2])), &["`w` is f64[1]"]);
}

#[test]
fn any_value_may_serve_as_an_input() {
    let g = Graph::new();
    let hidden = g.input("x", F64, [2]).exp();
    let mut tail = program(&[hidden], &[hidden * 3]);
    assert_eq!(run(&mut tail, [&counting(&[2])]).unwrap().cast_to_vec::<f64>(), [0.0, 3.0]);
}

#[test]
fn only_an_optimizers_updates_mean_training() {
    let (g, w, counter) = (Graph::new(), state("w", &[1.0]), state("counter", &[0.0]));
    let with = |updates| g.compile([], [g.training()]).with(updates);
    let [slope] = (g.state(&w) * g.state(&w)).sum(..).grad([g.state(&w)]);
    let descent = || Updates::new().set(&w, g.state(&w) - slope);
    let count = || Updates::new().set(&counter, g.state(&counter) + 1);
    for (program, trains) in [
        (with(Updates::new()), false),
        (with(count()), false),
        (with(count()).training(true), true),
        (with(count().of_optimizer().and(Updates::new())), true),
        (with(count().and(descent())), true),
        (with(descent()).training(false), false),
    ] {
        assert_eq!(run(&mut program.on(Interpreter).unwrap(), []).unwrap(), Tensor::scalar(trains));
    }
}

#[test]
fn attached_updates_apply_once_each_and_in_order() {
    let (g, digits) = (Graph::new(), state("digits", &[0.0]));
    let x = g.input("x", F64, [1]);
    let layer = |x, digit: i32| Var::updating(x, &digits, g.state(&digits) * 10 + digit) * 2;
    let hidden = layer(layer(x, 1), 2);
    let y = layer(hidden, 2).sum(..);
    let [for_x, for_hidden] = y.grad([x, hidden]);
    let cases: [(&[Var], f64); 5] = [
        (&[y], 122.0),
        (&[for_x], 122.0),
        (&[y, for_x, for_hidden], 122.0),
        (&[hidden], 12.0),
        (&[x], 0.0),
    ];
    for (outputs, expected) in cases {
        digits.set(counting(&[1])).unwrap();
        program(&[x], outputs).run_all(&[counting(&[1]).view()]).unwrap();
        assert_eq!(held(&digits), [expected]);
    }
}

fn statistics() -> Statistics {
    let (mean, variance) = (state("mean", &[0.0; 2]), state("variance", &[1.0; 2]));
    Statistics { mean, variance, momentum: 0.1 }
}

#[test]
fn batch_norm_agrees_with_pytorch_in_both_modes() {
    let (g, statistics) = (Graph::new(), statistics());
    let (x, scale) = (g.input("x", F64, shape!["batch", 2, 2]), mixed(&g, &[2]));
    let y = x.batch_norm(scale, scale * 2, &statistics, 1e-5);
    let outputs = [y, y.square().sum(..).grad([scale])[0]];
    let mut training = g.compile([x], outputs).training(true).on(Interpreter).unwrap();
    let batch = mixed(&g, &[2, 2, 2]).eval().unwrap();

    let [trained, _] = training.run([&batch]).unwrap();
    #[rustfmt::skip]
    assert_near(&trained.cast_to_vec(), &[
        -4.70186213, -6.947820945, 3.651844899, 1.562914294,
        -1.894413611, -2.455903315, 3.651844899, 7.133395908,
    ]);
    training.run_all(&[counting(&[0, 2, 2]).view()]).unwrap();
    #[rustfmt::skip]
    assert_near(&run(&mut program(&[x], &[y]), [&batch]).unwrap().cast_to_vec(), &[
        -4.155292185, -9.12464209, 2.656500474, -1.586129606,
        2.056395197, 0.81405772, 2.656500474, 9.727550609,
    ]);
    assert_near(&held(&statistics.mean), &[-0.125, -0.05]);
    assert_near(&held(&statistics.variance), &[2.591666667, 2.0]);
}

#[test]
fn batch_norm_is_evaluated_inside_a_loop() {
    let (g, statistics) = (Graph::new(), statistics());
    let ones = g.full(F64, [2], 1);
    let (_, outputs) = g.scan(&[], &[g.constant(counting(&[2, 1, 2]))], |_, x| {
        (vec![], vec![x[0].batch_norm(ones, ones, &statistics, 0.0)])
    });
    assert_is(outputs[0], &[2, 1, 2], &[1, 2, 3, 4]);
}

#[test]
fn a_very_long_chain_needs_no_deep_stack() {
    let on_small_stack = || {
        let g = Graph::new();
        let x = g.input("x", F64, shape![]);
        let y = (0..100_000).fold(x, |sum, _| sum + x);
        program(&[x], &[y, y.grad([x])[0]]).run([&Tensor::scalar(2.0)]).unwrap()
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(on_small_stack);
    assert_eq!(thread.unwrap().join().unwrap(), [200_002.0, 100_001.0].map(Tensor::scalar));
}
