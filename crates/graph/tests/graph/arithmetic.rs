//! Roots, logarithms, angles and remainders, against mathematics.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_3, FRAC_PI_4, PI};

use seafan_graph::Graph;
use seafan_tensor::DType::*;

use crate::finite_differences::check;
use crate::support::*;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn powers_of_the_base_have_exact_logarithms() {
    let g = Graph::new();
    let exponents = Vec::from_iter((-15..=15).map(f64::from));
    let powers = |base: f64| Vec::from_iter(exponents.iter().map(|&own| base.powf(own)));
    assert_eq!(values(vector(&g, &powers(2.0)).log2()), exponents);
    assert_eq!(values(vector(&g, &powers(10.0)).log10()), exponents);
    assert_is(vector(&g, &[0.0, -1.0]).log2(), &[2], &[-INF, NAN]);
}

#[test]
fn roots_and_reciprocals() {
    let g = Graph::new();
    assert_is(vector(&g, &[-8.0, 0.0, 0.125, -INF]).cbrt(), &[4], &[-2.0, 0.0, 0.5, -INF]);
    assert_is(vector(&g, &[-2, 3]).cube(), &[2], &[-8, 27]);
    assert_is(vector(&g, &[-2, 3]).square(), &[2], &[4, 9]);
    let x = vector(&g, &[4.0, 0.0, -0.5]);
    assert_is(x.rsqrt(), &[3], &[0.5, INF, NAN]);
    assert_is(x.reciprocal(), &[3], &[0.25, INF, -2.0]);
    assert_says(x.cast(I32).reciprocal().check(), &["reciprocal", "it takes floats"]);
    check(&[&[4]], |x| x[0].cube() + (x[0] + 1.5).rsqrt() * (x[0] - 1.5).reciprocal());
}

#[test]
fn angles_cover_all_quadrants() {
    let g = Graph::new();
    let y = vector(&g, &[3f64.sqrt(), 1.0, -1.0, -2.0, 0.0, -0.0, 0.0, INF]);
    let x = vector(&g, &[1.0, -1.0, -1.0, 0.0, -1.0, -1.0, 0.0, INF]);
    let angles = [FRAC_PI_3, 3. * FRAC_PI_4, -3. * FRAC_PI_4, -FRAC_PI_2, PI, -PI, 0., FRAC_PI_4];
    assert_is(y.atan2(x), &[8], &angles);

    // The squares of the first point vanish in `f32`.
    let tiny = 2f32.powi(-100);
    let (y, x) = (vector(&g, &[tiny, 0.0]), vector(&g, &[tiny, 0.0]));
    let [for_y, for_x] = y.atan2(x).sum(..).grad([y, x]);
    assert_is(for_y, &[2], &[2f64.powi(99), 0.0]);
    assert_is(for_x, &[2], &[-(2f64.powi(99)), 0.0]);
}

#[test]
fn modulo_has_the_sign_of_the_divisor() {
    let g = Graph::new();
    let (a, b) = (vector(&g, &[7, -7, 7, -7, -6]), vector(&g, &[3, 3, -3, -3, 3]));
    assert_is(a.modulo(b), &[5], &[1, 2, -2, -1, 0]);
    assert_is((a.cast(F64) / 2).modulo(b.cast(F64)), &[5], &[0.5, 2.5, -2.5, -0.5, 0.0]);
    assert_is(vector(&g, &[200u8]).modulo(7), &[1], &[4]);
    check(&[&[8], &[8]], |x| (x[0] * 3).modulo(x[1]));
}

#[test]
fn finite_and_infinite() {
    let g = Graph::new();
    let x = vector(&g, &[1e300, -INF, INF, NAN]);
    assert_is(x.is_finite(), &[4], &[1, 0, 0, 0]);
    assert_is(x.is_infinite(), &[4], &[0, 1, 1, 0]);
    assert_is(x.cast(I8).is_finite(), &[4], &[1; 4]);
}
