//! Solves and decompositions, on the reference.

use seafan_graph::{Graph, Var, shape};
use seafan_tensor::DType::{F16, F32, F64, I32};

use crate::finite_differences::check;
use crate::support::*;
use crate::vmap;

fn matrix<'g>(g: &'g Graph, columns: usize, elements: &[f64]) -> Var<'g> {
    g.constant(tensor(&[elements.len() / columns, columns], elements))
}

fn definite(x: Var<'_>) -> Var<'_> {
    x + x.graph().eye(x.dtype(), x.dim(-1)) * 4
}

#[test]
fn small_cases_give_what_was_worked_out_by_hand() {
    let g = Graph::new();
    let (a, b) = (matrix(&g, 2, &[1., 2., 4., 6.]), vector(&g, &[5., 16.]));
    assert_is(a.solve(b), &[2], &[1, 2]);
    assert_is(a.solve_lower(b), &[2], &[5., -4. / 6.]);
    assert_is(a.solve_upper(b), &[2], &[5. - 32. / 6., 16. / 6.]);
    assert_is(a.inverse(), &[2, 2], &[-3., 1., 2., -0.5]);
    assert_is(a.determinant(), &[], &[-2]);
    assert_is(g.stack(0, &a.log_determinant()), &[2], &[-1., 2f64.ln()]);
    let [order, l, u] = a.lu();
    assert_is(order, &[2], &[1, 0]);
    assert_is(g.stack(0, &[l, u]), &[2, 2, 2], &[1., 0., 0.25, 1., 4., 6., 0., 0.5]);
    assert_is(matrix(&g, 2, &[4., 1., 3., 10.]).cholesky(), &[2, 2], &[2, 0, 1, 3]);
    let [q, r] = matrix(&g, 2, &[3., 7., 4., 1.]).qr();
    assert_is(g.stack(0, &[q, r]), &[2, 2, 2], &[0.6, 0.8, 0.8, -0.6, 5., 5., 0., 5.]);
    let [values, vectors] = matrix(&g, 2, &[-7., 24., 24., 7.]).eigh();
    assert_is(values, &[2], &[-25, 25]);
    assert_is(vectors, &[2, 2], &[0.8, 0.6, -0.6, 0.8]);
    // The line that is nearest to three points, and the shortest solution of one equation.
    let times = matrix(&g, 2, &[1., 0., 1., 1., 1., 2.]);
    assert_is(times.least_squares(vector(&g, &[6., 0., 0.])), &[2], &[5, -3]);
    assert_is(matrix(&g, 2, &[3., 4.]).least_squares(vector(&g, &[25.])), &[2], &[3, 4]);
    assert_is(a.cast(F16).inverse(), &[2, 2], &[-3., 1., 2., -0.5]);
}

#[test]
fn batches_broadcast_and_sizes_may_be_names() {
    let g = Graph::new();
    let (a, b) = (definite(mixed(&g, &[2, 1, 3, 3])), mixed(&g, &[4, 3, 2]));
    vmap::assert_same(a.matmul(a.solve(b)), b.broadcast_to([2, 4, 3, 2]));
    let one = definite(mixed(&g, &[3, 3]));
    vmap::assert_same(one.matmul(one.solve(b)), b);

    fn total(x: Var<'_>) -> Var<'_> {
        let parts = [x.least_squares(x.sum(1).sin()), x.lu()[1], x.lu()[2], x.qr()[0], x.qr()[1]];
        let total = parts.map(|own| own.sin().sum(..)).into_iter().reduce(|a, b| a + b).unwrap();
        total.grad([x])[0] + total
    }
    let x = g.input("x", F64, shape!["m", "n"]);
    let mut named = program(&[x], &[total(x)]);
    for shape in [[4, 2], [2, 4], [3, 3]] {
        let given = vmap::smooth(&g, &shape);
        assert_near(
            &run(&mut named, [&given.eval().unwrap()]).unwrap().cast_to_vec(),
            &values(total(given)),
        );
    }
}

#[test]
fn each_has_two_derivatives() {
    check(&[&[2, 3, 3], &[3, 2]], |x| definite(x[0]).solve(x[1]));
    check(&[&[3, 3], &[3]], |x| {
        definite(x[0]).solve_lower(x[1]) + definite(x[0]).solve_upper(x[1])
    });
    check(&[&[3, 3]], |x| definite(x[0]).inverse() + definite(x[0]).cholesky());
    check(&[&[2, 3, 3]], |x| x[0].determinant() + definite(x[0]).log_determinant()[1]);
    check(&[&[3, 3]], |x| x[0].eigh()[0] + x[0].eigh()[1]);
    for shape in [&[3, 3][..], &[4, 2], &[2, 2, 3]] {
        (1..3).for_each(|part| check(&[shape], |x| x[0].lu()[part]));
        (0..2).for_each(|part| check(&[shape], |x| x[0].qr()[part]));
        check(&[shape, &[shape[shape.len() - 2], 2]], |x| x[0].least_squares(x[1]));
    }
}

#[test]
fn each_can_be_mapped() {
    vmap::check(&[&[3, 3], &[3, 2]], |x| {
        definite(x[0]).solve(x[1]) + definite(x[0]).solve_upper(x[1])
    });
    vmap::check(&[&[4, 2], &[4]], |x| x[0].least_squares(x[1]));
    vmap::check(&[&[3, 3]], |x| definite(x[0]).cholesky() + x[0].inverse() + x[0].determinant());
    vmap::check(&[&[3, 3]], |x| {
        x[0].lu()[2] + x[0].qr()[0] + x[0].eigh()[1] + x[0].log_determinant()[1]
    });
}

#[test]
fn a_singular_matrix_has_cofactors() {
    let g = Graph::new();
    let gradient = |elements: &[f64]| {
        let a = matrix(&g, elements.len().isqrt(), elements);
        values(a.determinant().grad([a])[0])
    };
    assert_near(&gradient(&[1., 2., 2., 4.]), &[4, -2, -2, 1]);
    assert_near(&gradient(&[0., 1., 0., 2.]), &[2, 0, -1, 0]);
    assert_near(
        &gradient(&[1., 2., 3., 4., 5., 6., 7., 8., 9.]),
        &[-3, 6, -3, 6, -12, 6, -3, 6, -3],
    );
    assert_near(&gradient(&[0.; 9]), &[0; 9]);
    assert_near(&gradient(&[0.]), &[1]);
}

#[test]
fn equal_values_leave_a_gradient_finite_only_where_it_is_known() {
    let g = Graph::new();
    let (eye, weights) =
        (g.constant(g.eye(F64, 2).eval().unwrap()), matrix(&g, 2, &[1., 5., 3., 2.]));
    let gradient = |y: Var<'_>| values((y * weights).sum(..).grad([eye])[0]);
    let [u, s, vt] = eye.svd();
    // The nearest rotation follows the part that isn't symmetric.
    assert_near(&gradient(u.matmul(vt)), &[0, 1, -1, 0]);
    assert!(gradient((u * s).matmul(vt)).iter().any(|own| !own.is_finite()));
    assert!(values((u * s).matmul(vt).jvp(&[(eye, weights)])).iter().any(|own| !own.is_finite()));

    // Only the first vectors count, so the two values of zero don't matter.
    let x = matrix(&g, 3, &[2., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0.]);
    let first = x.svd()[0].slice(1, ..1).sum(..);
    assert_is(first.grad([x])[0], &[4, 3], &[0., 0., 0., 0.5, 0., 0., 0.5, 0., 0., 0.5, 0., 0.]);
    let square = x.slice(0, ..3);
    let last = square.eigh()[1].slice(1, 2..).sum(..);
    assert_is(last.grad([square])[0], &[3, 3], &[0., 0.25, 0.25, 0.25, 0., 0., 0.25, 0., 0.]);
    // The squares of these values are out of the range of `f32`.
    let tiny = (weights * 1e-25).cast(F32);
    assert!(values(tiny.svd()[0].sum(..).grad([tiny])[0]).iter().all(|own| own.is_finite()));
}

#[test]
fn mistakes_are_named() {
    let g = Graph::new();
    let (square, wide) = (mixed(&g, &[2, 2]), mixed(&g, &[2, 3]));
    assert_says(wide.cholesky().check(), &["cholesky", "square"]);
    assert_says(wide.eigh()[1].check(), &["eigh", "square"]);
    assert_says(square.solve(wide.t()).check(), &["solve", "right side"]);
    assert_says(square.solve(square.cast(F32)).check(), &["solve", "f32"]);
    assert_says(square.cast(I32).inverse().check(), &["inverse", "floats"]);
    assert_is(g.full(F64, [2, 0, 0], 0).determinant(), &[2], &[1, 1]);
}
