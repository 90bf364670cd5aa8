//! Free sizes, and sizes that come from data.

use seafan_graph::{Dim, Graph, shape};
use seafan_tensor::Tensor;

use crate::support::*;

#[test]
fn shape_arithmetic_folds_into_named_sizes() {
    let model = graph(
        "x:f32[batch,steps,6] -> y z",
        [
            constant("tail", ints(&[2, -1])),
            constant("copies", ints(&[0, -1])),
            node("head = Shape x").with("end", 2),
            node("target = Concat head tail").with("axis", 0),
            node("y = Reshape x target"),
            node("z = Reshape x copies"),
        ],
    )
    .model();
    let g = Graph::new();
    let shapes: Vec<_> = model.build(&g).outputs().iter().map(|output| output.shape()).collect();
    assert_eq!(shapes, [shape!["batch", "steps", 2, 3], shape!["batch", Dim::from("steps") * 6]]);
    let mut compiled = Compiled::new(&model).unwrap();
    for [batch, steps] in [[1, 1], [3, 2]] {
        let expected = [counting(&[batch, steps, 2, 3]), counting(&[batch, steps * 6])];
        compiled.gives(&[counting(&[batch, steps, 6])], &expected);
    }
}

#[test]
fn a_shape_may_be_data() {
    let mut compiled = Compiled::of(graph("x:f32[a,b] s:i64[2] -> y", [node("y = Reshape x s")]));
    for (target, shape) in [([3, 4], [3, 4]), ([-1, 3], [4, 3]), ([0, -1], [2, 6])] {
        compiled.gives(&[counting(&[2, 6]), ints(&target)], &[counting(&shape)]);
    }
    assert!(compiled.run(&[counting(&[2, 6]), ints(&[5, 2])]).is_err());
}

#[test]
fn slices_clamp_to_any_length() {
    let sliced = |[start, end, step]: [i64; 3]| {
        let bounds = [("start", start), ("end", end), ("step", step)];
        let nodes = bounds.map(|(name, value)| constant(name, ints(&[value])));
        let nodes = [&nodes[..], &[node("y = Slice x start end _ step")]].concat();
        Compiled::of(graph("x:f32[n] -> y", nodes))
    };
    let cases: [(_, [&[f32]; 3]); 4] = [
        ([1, i64::MAX, 2], [&[], &[1.], &[1., 3.]]),
        ([-3, -1, 1], [&[], &[0.], &[2., 3.]]),
        ([-1, i64::MIN, -2], [&[], &[1.], &[4., 2., 0.]]),
        ([3, 0, -1], [&[], &[1.], &[3., 2., 1.]]),
    ];
    for (bounds, results) in cases {
        let mut compiled = sliced(bounds);
        for (len, result) in [0, 2, 5].into_iter().zip(results) {
            compiled.gives(&[counting(&[len])], &[floats(result)]);
        }
    }
}

#[test]
fn expand_follows_another_tensor() {
    let nodes = [node("s = Shape like"), node("y = Expand x s")];
    let mut compiled = Compiled::of(graph("x:f32[rows,1] like:f32[columns] -> y", nodes));
    let expected = tensor(&[2, 3], &[0f32, 0., 0., 1., 1., 1.]);
    compiled.gives(&[counting(&[2, 1]), counting(&[3])], &[expected]);
    compiled.gives(&[counting(&[4, 1]), counting(&[1])], &[counting(&[4, 1])]);
}

#[test]
fn resize_serves_any_image() {
    let resized = |mode: &str, scale: f32| {
        let resize = node("y = Resize x _ scales").with("mode", mode);
        Compiled::of(graph(
            "x:f32[n,width] -> y",
            [constant("scales", floats(&[1., scale])), resize],
        ))
    };
    let row = |elements: &[f32]| [tensor(&[1, elements.len()], elements)];
    let (mut nearest, mut linear) = (resized("nearest", 2.0), resized("linear", 2.0));
    nearest.gives(&row(&[1., 5.]), &row(&[1., 1., 5., 5.]));
    nearest.gives(&row(&[7.]), &row(&[7., 7.]));
    linear.gives(&row(&[1., 5.]), &row(&[1., 2., 4., 5.]));
    linear.gives(&row(&[0., 4., 0.]), &row(&[0., 1., 3., 3., 1., 0.]));
    // In exact arithmetic, 10 times the float 0.7 is just below 7.
    resized("nearest", 0.7).gives(&[counting(&[1, 10])], &row(&[0., 2., 3., 4., 6., 7., 9.]));
}

#[test]
fn resize_takes_sizes_and_scales_that_are_data() {
    let linear = |text| node(text).with("mode", "linear");
    let (x, y) = (floats(&[1., 5.]), [floats(&[1., 2., 4., 5.])]);
    Compiled::of(graph("x:f32[n] s:i64[1] -> y", [linear("y = Resize x _ _ s")]))
        .gives(&[x.clone(), ints(&[4])], &y);
    Compiled::of(graph("x:f32[n] s:f32[1] -> y", [linear("y = Resize x _ s")]))
        .gives(&[x, floats(&[2.])], &y);
}

#[test]
fn a_size_may_count_elements() {
    let nodes = [node("places = NonZero x"), node("count = Size places")];
    let mut compiled = Compiled::of(graph("x:f32[n] -> places count", nodes));
    for (x, places) in [([0., 3., 4.], &[1i64, 2][..]), ([0.; 3], &[])] {
        let expected = [tensor(&[1, places.len()], places), Tensor::scalar(places.len() as i64)];
        compiled.gives(&[floats(&x)], &expected);
    }
}
