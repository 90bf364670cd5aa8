//! Values at the ends of their range: a 16-bit file computes in `f32`, and a query may see no key.

use seafan_cpu::Cpu;
use seafan_graph::{Device, Graph, Interpreter};
use seafan_nn::Weights;
use seafan_tensor::DType::F16;

use crate::proto;
use crate::support::*;

/// `middle` makes `h` from `a`, which is `x` in 16 bits. `y` is that in `f32`.
fn in_halves(element: i64, shape: &str, middle: Vec<proto::Node>) -> proto::Graph {
    let [first, last] = [node("a = Cast x").with("to", element), node("y = Cast h").with("to", 1)];
    graph(&format!("x:f32[{shape}] -> y"), [vec![first], middle, vec![last]].concat())
}

#[test]
fn values_inside_and_between_operators_are_f32() {
    let square = || node("s = Mul a a");
    let branch = |name: &str| graph(&format!("-> {name}"), [node(&format!("{name} = Mul s a"))]);
    let cases = [
        (vec![node("h = Gemm a a").with("transB", 1).with("alpha", 0.01f32)], vec![5242.88]),
        (vec![square(), node("h = Mean s s")], vec![262144.0; 2]),
        (vec![square(), node("h = ReduceLogSum s")], vec![524288f32.ln()]),
        (vec![square(), node("h = ReduceL2 s")], vec![262144.0 * 2f32.sqrt()]),
        (vec![square(), node("h = LayerNormalization s a s")], vec![262144.0; 2]),
        (
            vec![square(), node("m = ReduceMean s"), node("r = Sqrt m"), node("h = Div a r")],
            vec![1.0; 2],
        ),
        // A cast to the type that a value has does nothing.
        (vec![square(), node("h = CastLike s a")], vec![262144.0; 2]),
        (
            vec![
                square(),
                node("m = ReduceMax a"),
                node("c = Cast m").with("to", 9),
                node("h = If c").with("then_branch", branch("p")).with("else_branch", branch("q")),
            ],
            vec![134217728.0; 2],
        ),
    ];
    for (middle, expected) in cases {
        for element in [10, 16] {
            Compiled::of(in_halves(element, "1,2", middle.clone())).gives(
                &[tensor(&[1, 2], &[512f32; 2])],
                &[tensor(&[1, expected.len()], &expected)],
            );
        }
    }
}

#[test]
fn a_mask_that_overflows_its_cast_gives_no_nan() {
    let middle = vec![node("h = Softmax a")];
    Compiled::of(in_halves(10, "2,2", middle)).gives(
        &[tensor(&[2, 2], &[0.0, f32::MIN, f32::MIN, f32::MIN])],
        &[tensor(&[2, 2], &[1f32, 0.0, 0.5, 0.5])],
    );
}

#[test]
fn running_statistics_move_by_less_than_their_rounding() {
    let halves = |shape: &[usize], elements: &[f32]| tensor(shape, elements).cast(F16).unwrap();
    let norm = node("y = BatchNormalization x scale bias mean variance")
        .with("training_mode", 1)
        .with("momentum", 0.99f32);
    let stored = [("scale", 1.0), ("bias", 0.0), ("mean", 100.0), ("variance", 1.0)];
    let file = graph("x:f16[2,1] -> y", [norm]);
    let file = stored.iter().fold(file, |file, &(name, x)| file.weight(name, halves(&[1], &[x])));
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let built = file.model().trainer(&weights).unwrap().build(&g);
    let step = g.compile(built.inputs(), built.outputs()).training(true);
    let mut step = step.on(Interpreter).unwrap();
    for _ in 0..500 {
        let [_] = step.run([&halves(&[2, 1], &[100.0, 102.0])]).unwrap();
    }
    assert_eq!(weights.get("mean").unwrap().get().unwrap(), halves(&[1], &[101.0]));
}

#[test]
fn a_query_that_sees_no_key_gives_zeros_and_zero_gradients() {
    let never = f32::NEG_INFINITY;
    let hiding = [
        (node("y = Attention q k v m"), tensor(&[2, 1], &[false, true])),
        (node("y = Attention q k v m"), tensor(&[2, 1], &[never, 0.0])),
        // With one key for two queries, causality leaves the first none.
        (node("y = Attention q k v _ _ _ m").with("is_causal", 1), ints(&[1])),
    ];
    for (attention, mask) in hiding {
        let signature = "q:f32[1,1,2,1] k:f32[1,1,1,1] v:f32[1,1,1,1] -> y";
        let model =
            graph(signature, [constant("m", mask), attention]).load(24, Vec::new()).unwrap();
        for device in [&Interpreter as &dyn Device, &Cpu::default()] {
            let g = Graph::new();
            let built = model.build(&g);
            let (inputs, y) = (built.inputs(), built.outputs()[0]);
            let outputs = [vec![y], y.sum(..).grads(&inputs)].concat();
            let (q, v) = (counting(&[1, 1, 2, 1]), tensor(&[1; 4], &[7f32]));
            let results: [_; 4] =
                g.compile(inputs, outputs).on(device).unwrap().run([&q, &v, &v]).unwrap();
            let results = results.each_ref().map(|own| own.as_slice::<f32>().unwrap());
            assert_eq!(results, [&[0.0, 7.0][..], &[0.0, 0.0], &[0.0], &[1.0]]);
        }
    }
}
