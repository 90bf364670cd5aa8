//! Quantized types.

use seafan_graph::quantized::Encoding;
use seafan_graph::{Graph, Type, Var};
use seafan_tensor::DType::*;
use seafan_tensor::Quantization;

use crate::support::*;

fn along(axis: usize) -> Quantization {
    Quantization::per_axis(axis, vec![0.5, 2.0], vec![0, 1]).unwrap()
}

fn weights(g: &Graph) -> Var<'_> {
    g.constant(tensor(&[2, 3], &[2i8, 4, -6, 1, 2, 3])).quantized(along(0))
}

#[test]
fn movement_commutes_with_dequantizing() {
    let moves: [for<'g> fn(Var<'g>) -> Var<'g>; 7] = [
        |x| x.t(),
        |x| x.reshape([1, 2, 3, 1]),
        |x| x.slice(1, 1..).flip(1),
        |x| x.broadcast_to([2, 2, 3]),
        |x| x.graph().concat(1, &[x, x]),
        |x| x.take(1, vector(x.graph(), &[2, 0])),
        |x| x.graph().scan(&[], &[x.t()], |_, row| (vec![], row.to_vec())).1[0],
    ];
    let g = Graph::new();
    let x = weights(&g);
    assert_is(x.dequantize(), &[2, 3], &[1, 2, -3, 0, 2, 4]);
    assert_eq!(x.t().ty().quantization.as_deref(), Some(&along(1)));
    for moved in moves {
        assert_eq!(moved(x).dequantize().eval().unwrap(), moved(x.dequantize()).eval().unwrap());
    }
    let whole = x.codes().quantized(Quantization::per_tensor(0.5, 2).unwrap());
    assert_is(whole.flatten(0).slice(0, 1..3).dequantize(), &[2], &[1, -4]);
}

#[test]
fn codes_are_not_mistaken_for_numbers() {
    let g = Graph::new();
    let x = weights(&g);
    assert_says((x + x).check(), &["add", "quantized along axis 0", "dequantize"]);
    for split in [x.flatten(0), x.slice(0, 1..), x.flip(0), g.concat(0, &[x, x])] {
        assert_says(split.check(), &["holds the scales"]);
    }
    assert_says(g.concat(1, &[x, x.codes()]).check(), &["scales or zero points differ"]);
    assert_is(x.codes() + 1, &[2, 3], &[3, 5, -5, 2, 3, 4]);
}

#[test]
fn scales_must_fit_the_tensor() {
    let g = Graph::new();
    let codes = weights(&g).codes();
    assert_says(codes.quantized(along(1)).check(), &["number of scales"]);
    assert_says(codes.cast(F32).quantized(along(0)).check(), &["integers"]);
    let beyond = Quantization::per_tensor(1.0, 128).unwrap();
    assert_says(codes.quantized(beyond).check(), &["i8 can't hold the zero point 128"]);
    let ty = Type { quantization: Some(along(2).into()), ..codes.ty() };
    assert_says(g.input_of("x", ty).dequantize().check(), &["no axis 2"]);
}

#[test]
fn codes_may_be_of_any_integer_type() {
    let g = Graph::new();
    for dtype in [U8, I8, U16, I16, U32, I32, U64, I64] {
        let codes = vector(&g, &[-9f32, 0.9, 3.0]).quantize(Encoding::new(dtype, 0.5, 4).unwrap());
        assert_is(codes.codes(), &[3], &[if dtype.is_signed() { -14 } else { 0 }, 6, 10]);
    }
}
