//! One file serves every value of the named sizes. Devices see only numbers, so the suite can't
//! show that.

use seafan_graph::primitives::Span;
use seafan_graph::{Bindings, Convolution, Dim, Graph, Keep, Padding, Pooling, Var, shape};
use seafan_tensor::DType::*;
use seafan_tensor::Tensor;

use crate::round_trip::Exported;

/// Holds the file to the graph, with its gradients, at these values of `n` and `m`.
#[track_caller]
fn agrees<'g>(inputs: &[Var<'g>], outputs: &[Var<'g>], sizes: &[[usize; 2]]) {
    let floats = outputs.iter().filter(|y| y.dtype().is_float());
    let gradients = floats.flat_map(|y| y.vjp(y.sin(), inputs)).filter(|own| own.check().is_ok());
    let all: Vec<_> = outputs.iter().copied().chain(gradients).collect();
    let mut exported = Exported::new(inputs, &all).unwrap();
    for &[n, m] in sizes {
        let mut bindings = Bindings::default();
        bindings.set("n", n);
        bindings.set("m", m);
        let input = |(index, input): (usize, &seafan_graph::primitives::Input)| {
            let shape = input.ty.shape.map(|size| bindings.apply(size)).sizes().unwrap();
            let element = |at: usize| ((at * 7 + index) as f64 * 1.3).sin().into();
            (input.name.clone(), Tensor::from_scalars(input.ty.dtype, shape, element).unwrap())
        };
        let given = exported.original.function().inputs().enumerate().map(input).collect();
        let actual = exported.run(&given).unwrap();
        let expected = exported.original.run_named(&given).unwrap();
        for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let mut pairs =
                actual.cast_to_vec::<f64>().into_iter().zip(expected.cast_to_vec::<f64>());
            let near = pairs.all(|(a, b)| (a - b).abs() <= 1e-4 * (1.0 + b.abs()));
            assert!(
                near && actual.shape() == expected.shape(),
                "at n = {n} and m = {m}, output {index} is {actual}, and should be {expected}"
            );
        }
    }
}

const SIZES: &[[usize; 2]] = &[[3, 5], [1, 1], [4, 1], [1, 6], [0, 2], [2, 0]];

#[test]
fn sizes_are_computed_from_shapes() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["n", "m"]);
    let (n, m) = (x.dim(0), x.dim(1));
    let sizes = [
        &n * &n * 3 - &m * &n + 2,
        (&n - 4) / 3,
        (&n + 5) / &m,
        (&n - 2) / (&m - 3),
        n.least(&m - 1).greatest(2),
    ];
    let outputs =
        [g.sizes(&sizes), g.size(&n).cast(I32), g.size(&n).less(m.clone()), g.arange(n + m)];
    agrees(&[x], &outputs, SIZES);
}

#[test]
fn free_sizes_broadcast_and_sum_back() {
    let g = Graph::new();
    let (a, b) = (g.input("a", F32, shape!["n", 2]), g.input("b", F32, shape!["m", 1]));
    agrees(&[a, b], &[a * b], &[[3, 3], [1, 4], [4, 1], [0, 1], [1, 0]]);
}

#[test]
fn parts_of_free_axes() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["n", "m", 4]);
    let (n, m) = (x.dim(0), x.dim(1));
    let outputs = [
        x.flip(1),
        x.slice_span(1, Span { start: 1.into(), len: &m / 2, step: 2 }),
        x.slice_span(0, Span { start: &n - 1, len: (&n + 2) / 3, step: -3 }),
        x.pad([(Dim::from(0), m.clone()), (n.clone(), 1.into()), (0.into(), 0.into())], 0.5),
        x.reshape([&n, &m, &2.into(), &2.into()]),
        x.reshape([m * 2, n * 2]),
        g.concat(1, &[x, x.cumsum(1)]),
        x.sum(0),
        x.softmax(1),
    ];
    agrees(&[x], &outputs, SIZES);
    let [top, _] = x.top_k(1, x.dim(1).least(2));
    agrees(&[x], &[top, x.argmax(0), x.max(Keep(1)), x.mean(1), x.cumprod(1)], &SIZES[..4]);
}

#[test]
fn windows_over_free_images() {
    let g = Graph::new();
    let (x, w) = (g.input("x", F32, shape![2, 2, "n", "m"]), g.input("w", F32, [2, 1, 3, 2]));
    let strided = Convolution::new().stride(2).groups(2);
    let pooling = Pooling::new(3).stride(2);
    let outputs = [
        x.conv(w, &strided.clone().padding(Padding::Same)),
        x.conv(w, &strided.clone().padding(1).dilation([1, 2]))
            + w.sum([1, 2, 3]).along_channels(x),
        x.conv_transpose(w, &strided.padding([1, 0]), 1),
        x.max_pool(pooling.clone().round_up()),
        x.max_pool(pooling.clone().padding(Padding::Same)),
        x.average_pool(pooling.clone().padding(1)),
        x.average_pool(pooling.padding(1).round_up()),
    ];
    agrees(&[x, w], &outputs, &[[3, 4], [6, 5]]);
}

#[test]
fn loops_and_branches_over_free_sizes() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["n", "m"]);
    let (last, all) = g.scan_reversed(&[x.sum(0)], &[x], |total, row| {
        let next = (total[0] * row[0] / x.dim(1)).tanh();
        (vec![next], vec![next.flip(0)])
    });
    let [chosen] = g.cond(x.sum(..).greater(0), || [x.flip(1)], || [x * x.dim(0)]);
    agrees(&[x], &[last[0], all[0], chosen], SIZES);
    let grown = g.while_loop(&[x.abs()], |own| own[0].sum(..).less(20), |own| vec![own[0] * 2 + 1]);
    agrees(&[x], &grown, &SIZES[..4]);
}

#[test]
fn sizes_that_depend_on_data() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["n", "m"]);
    let count = x.greater(0).cast(I64).sum(..).to_size().unwrap();
    let [positive, _] = x.flatten(0).top_k(0, &count);
    agrees(&[x], &[positive, g.full(F32, [count * 2], 1.5)], SIZES);
}
