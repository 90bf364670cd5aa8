//! Running totals, sorting, and bits.

use seafan_graph::Graph;
use seafan_tensor::DType::*;

use crate::finite_differences::{check, check_at};
use crate::support::*;

#[test]
fn running_totals() {
    let g = Graph::new();
    let x = g.constant(tensor(&[2, 3], &[1., 2., 3., 4., 0., 6.]));
    assert_is(x.cumsum(0), &[2, 3], &[1, 2, 3, 5, 2, 9]);
    assert_is(x.cumsum(-1), &[2, 3], &[1, 3, 6, 4, 4, 10]);
    assert_is(x.cumprod(1), &[2, 3], &[1, 2, 6, 4, 0, 0]);
    assert_is(vector(&g, &[200u8, 100]).cumsum(0), &[2], &[200, 44]);
    assert_is::<f64>(x.slice(1, ..0).cumprod(1), &[2, 0], &[]);
    for axis in 0..3 {
        check(&[&[2, 3, 2]], |x| x[0].cumsum(axis));
        check(&[&[2, 3, 2]], |x| x[0].cumprod(axis));
    }
    check_at(&[tensor(&[5], &[0.5, 0., -0.7, 0., 0.3])], &|x, _| x[0].cumprod(0));
}

#[test]
fn sorting_is_stable_and_puts_nan_last() {
    let g = Graph::new();
    let x = vector(&g, &[2., f64::NAN, -1., 2., f64::INFINITY]);
    assert_is(x.argsort(0), &[5], &[2, 0, 3, 4, 1]);
    let [greatest, positions] = x.top_k(0, 3);
    assert_is(greatest, &[3], &[f64::NAN, f64::INFINITY, 2.]);
    assert_is(positions, &[3], &[1, 4, 0]);
    assert_is(
        g.constant(tensor(&[2, 2], &[i64::MAX, 1, i64::MAX - 1, 2])).argsort(0),
        &[2, 2],
        &[1, 0, 0, 1],
    );
    assert_is(x.argsort_descending(0), &[5], &[1, 4, 0, 3, 2]);
    assert_is(x.sort(0), &[5], &[-1., 2., 2., f64::INFINITY, f64::NAN]);
    assert_is(x.sort_descending(-1), &[5], &[f64::NAN, f64::INFINITY, 2., 2., -1.]);
    check(&[&[3, 3]], |x| x[0].sort(0) * x[0].sort_descending(1));
    assert!(x.top_k(0, 6)[0].check().is_err());
    check(&[&[4, 3]], |x| x[0].top_k(0, 2)[0]);
}

#[test]
fn bitcast_keeps_the_bits() {
    let g = Graph::new();
    let x = vector(&g, &[1f32, -2.]);
    assert_is(x.bitcast(U32), &[2], &[0x3f80_0000u32, 0xc000_0000]);
    assert_is(x.bitcast(I32).bitcast(F32), &[2], &[1, -2]);
    assert_is((x.bitcast(I32).bitcast(F32) * x).sum(..).grad([x])[0], &[2], &[1, -2]);
    assert_says(x.bitcast(F64).check(), &["bitcast", "another size"]);
}
