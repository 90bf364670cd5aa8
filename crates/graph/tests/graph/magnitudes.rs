//! Norms and spreads. The literals are from PyTorch's `vector_norm`, `normalize`, `var` and `std`.

use seafan_graph::{Graph, Keep};
use seafan_tensor::DType::*;

use crate::finite_differences::check;
use crate::support::*;

const INF: f64 = f64::INFINITY;

const NORMS: [(f64, [f64; 2]); 8] = [
    (1.0, [6.0, 15.0]),
    (2.0, [3.7416573868, 8.6602540378]),
    (3.0, [3.3019272489, 7.2112478515]),
    (0.5, [17.1915082255, 45.0]),
    (-1.5, [0.7479278216, 2.4037492838]),
    (0.0, [3.0, 3.0]),
    (INF, [3.0, 5.0]),
    (-INF, [1.0, 5.0]),
];

#[test]
fn norms_of_any_order() {
    let g = Graph::new();
    let x = mixed(&g, &[2, 3]);
    for (p, expected) in NORMS {
        assert_is(x.norm(p, 1), &[2], &expected);
        check(&[&[2, 3]], |x| x[0].norm(p, Keep(1)));
    }
    assert_is(x.norm(2, ..), &[], &[89f64.sqrt()]);
    assert_is(vector(&g, &[0.0, 2.0]).norm(-1, 0), &[], &[0]);
    assert_is(vector(&g, &[INF, 2.0]).norm(3, 0), &[], &[INF]);
    // The powers are too large for these types.
    assert_is(vector(&g, &[1024f32, 1.0]).norm(50, 0), &[], &[1024]);
    assert_is(vector(&g, &[300.0, 400.0]).cast(F16).norm(2, 0), &[], &[500]);
    assert_says(x.norm(f64::NAN, 0).check(), &["norm", "NaN"]);
    assert_says(x.cast(I32).norm(1, 0).check(), &["norm", "it takes floats"]);
}

#[test]
fn zeros_have_the_gradient_zero() {
    let g = Graph::new();
    let (zeros, x) = (vector(&g, &[0.0; 3]), vector(&g, &[0.0, -2.0]));
    for (p, _) in NORMS {
        assert_is(zeros.norm(p, 0), &[], &[0]);
        assert_is(zeros.norm(p, 0).grad([zeros])[0], &[3], &[0; 3]);
        if p > 0.0 {
            assert_is(x.norm(p, 0).grad([x])[0], &[2], &[0, -1]);
            assert_is(x.slice(0, ..0).norm(p, 0), &[], &[0]);
        }
    }
    assert_is((zeros + 1).std(0).grad([zeros])[0], &[3], &[0; 3]);
    assert_is(zeros.unit_norm(2, 0), &[3], &[0; 3]);
}

#[test]
fn unit_norms_and_norms_of_windows() {
    let g = Graph::new();
    let unit = [-0.267261242, 0.801783726, -0.534522484, -0.577350269, 0.577350269, -0.577350269];
    assert_is(mixed(&g, &[2, 3]).unit_norm(2, 1), &[2, 3], &unit);
    assert_is(mixed(&g, &[1, 1, 6]).norm_pool(3, 3), &[1, 1, 2], &NORMS[2].1);
    check(&[&[2, 3]], |x| x[0].unit_norm(2, -1) + x[0].unit_norm(1, 0));
    check(&[&[1, 1, 2, 4]], |x| x[0].norm_pool(3, 2));
}

#[test]
fn spreads_with_a_correction() {
    let g = Graph::new();
    let x = mixed(&g, &[2, 3]);
    assert_is(x.variance_with(1, 1), &[2], &[7.0, 33.3333333333]);
    assert_is(x.std(Keep(1)), &[2, 1], &[2.1602468995, 4.7140452079]);
    assert_is(x.std_with(.., 1), &[], &[4.1190613818]);
    assert_is(x.variance_with(1, 4), &[2], &[INF; 2]);
    check(&[&[2, 3]], |x| x[0].std(0) * x[0].std_with(Keep(1), 1) + x[0].variance_with(.., 2));
}
