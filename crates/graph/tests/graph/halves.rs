//! 16-bit floats are computed in `f32`, and rounded only by casts and where they are stored.

use seafan_graph::{Graph, Var};
use seafan_tensor::DType::*;

use crate::support::*;

fn halves<'g>(g: &'g Graph, elements: &[f64]) -> Var<'g> {
    g.constant(tensor(&[elements.len()], elements).cast(F16).unwrap())
}

#[test]
fn nothing_overflows_between_operations() {
    let g = Graph::new();
    let x = halves(&g, &[1500.0, -1500.0]);
    assert_is(x / (x * x).mean(0).sqrt(), &[2], &[1, -1]);
    assert_is((x * x).reshape([2, 1]).flip(0).sum(..) / 4500, &[], &[1000]);
    assert_is(x.matmul(x).sqrt().square() / x.variance(0), &[], &[2]);
    // A result that is stored has its type's range.
    assert_is(x * x, &[2], &[f64::INFINITY; 2]);
    assert_eq!((x * x).eval().unwrap().dtype(), F16);
}

#[test]
fn numbers_and_sizes_beside_them_are_not_rounded() {
    let g = Graph::new();
    let x = halves(&g, &[2.0]);
    assert_is(x * 1e-10 * 1e10, &[1], &[2]);
    let ones = g.full(F16, [100_000], 1);
    assert_is(ones.sum(0) / ones.dim(0), &[], &[1]);
}

#[test]
fn a_cast_rounds_but_arithmetic_is_spared_its_overflow() {
    let g = Graph::new();
    let x = vector(&g, &[2049f32, f32::MIN]);
    assert_is(x.cast(F16).cast(F32), &[2], &[2048.0, f64::NEG_INFINITY]);
    assert_is(x.cast(F16).is_infinite(), &[2], &[0, 1]);
    assert_is(x.cast(F16) - 2048, &[2], &[0.0, f64::NEG_INFINITY]);
    for dtype in [F16, BF16] {
        let mask = g.scalar(F32, f32::MIN).cast(dtype);
        assert_is(mask * g.full(dtype, [2], 0), &[2], &[0, 0]);
        assert_is((g.full(dtype, [2], 1) + mask).softmax(0), &[2], &[0.5, 0.5]);
    }
}

#[test]
fn branches_and_loops_carry_f32() {
    let g = Graph::new();
    let (x, flag) = (halves(&g, &[1024.0]), g.input("flag", Bool, [0; 0]));
    let square = x * x;
    let [chosen] = g.cond(flag, || [square * x], || [square]);
    let (last, _) = g.scan(&[x], &[g.arange(4096)], |sum, _| (vec![sum[0] + 0.25], vec![]));
    let grown = g.while_loop(&[x], |own| own[0].sum(0).less(1e9), |own| vec![own[0] * x]);
    let mut step = program(&[flag], &[chosen / square, last[0], grown[0] / square]);
    for (flag, expected) in [(true, 1024.0), (false, 1.0)] {
        let results: [_; 3] = step.run([&tensor(&[], &[flag])]).unwrap();
        assert_eq!(results.map(|own| own.get(0).unwrap().to_f64()), [expected, 2048.0, 1024.0]);
    }
}

#[test]
fn gradients_are_not_rounded() {
    let g = Graph::new();
    let (w, x) = (halves(&g, &[1.0]), halves(&g, &[1024.0]));
    let [large] = (w * x * x).sum(0).grad([w]);
    let [small] = (w.cast(F32) / (1 << 30)).sum(0).grad([w]);
    assert_is(large.cast(F32), &[1], &[1 << 20]);
    assert_is(small.cast(F32) * (1 << 30), &[1], &[1]);
    // Nor is one that passes through a cast, or round a loop.
    let wide = vector(&g, &[1f32]);
    let (last, _) = g.scan(&[wide.cast(F16)], &[g.arange(3)], |y, _| (vec![y[0] * x], vec![]));
    assert_is(last[0].sum(0).grad([wide])[0], &[1], &[1 << 30]);
}

#[test]
fn a_lookup_widens_only_its_rows() {
    let g = Graph::new();
    let (table, rows) = (g.input("table", F16, [1000, 4]), g.input("rows", I64, [2]));
    let function = g.compile([table, rows], [table.take(0, rows).exp()]).function().unwrap();
    let wide = function.nodes().iter().flat_map(|node| &node.types).filter(|ty| ty.dtype == F32);
    assert_eq!(wide.filter_map(|ty| ty.count()).max(), Some(8));
}
