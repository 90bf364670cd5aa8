//! Products, diagonals, triangles and the SVD. The literals are from PyTorch.

use seafan_graph::{Graph, Var, shape};
use seafan_tensor::DType::*;
use seafan_tensor::Tensor;

use crate::finite_differences::check;
use crate::support::*;

#[test]
fn outer_and_inner_products() {
    let g = Graph::new();
    let (x, v) = (g.constant(counting(&[2, 2])), vector(&g, &[1.0, -2.0]));
    assert_is(v.outer(v + 1), &[2, 2], &[2, -1, -4, 2]);
    assert_is(v.outer(x), &[2, 2, 2], &[0, 1, 2, 3, 0, -2, -4, -6]);
    assert_is(v.tensordot(x, [], []), &[2, 2, 2], &[0, 1, 2, 3, 0, -2, -4, -6]);
    let (a, b) = (mixed(&g, &[2, 3, 4]), mixed(&g, &[4, 2, 2]));
    assert_is(a.tensordot(b, [-1, 0], [0, 2]), &[3, 2], &[-17, 16, 2, 4, 20, 0]);
    assert_says(a.tensordot(b, [0, 2], [0, 2]).check(), &["tensordot", "[2, 4] and [4, 2]"]);
    assert_says(a.tensordot(b, [0, 0], [1, 2]).check(), &["tensordot", "repeat"]);
    check(&[&[2, 3], &[2]], |x| x[0].outer(x[1]));
    check(&[&[2, 3, 2], &[3, 2, 2]], |x| x[0].tensordot(x[1], [1, 0], [0, 2]));

    // Named sizes with the right product are not enough.
    let named = g.input("x", F64, shape!["n", "m"]);
    let mut dot = program(&[named], &[named.tensordot(named, [0, 1], [1, 0])]);
    assert_eq!(run(&mut dot, [&counting(&[2, 2])]).unwrap().item(), Ok(13.0));
    assert_says(run(&mut dot, [&counting(&[2, 3])]), &["tensordot", "differ"]);
}

#[test]
fn diagonals() {
    let g = Graph::new();
    let x = g.constant(counting(&[2, 3, 4]));
    assert_is(x.diagonal(), &[2, 3], &[0, 5, 10, 12, 17, 22]);
    assert_is(x.diagonal_with(1, [1, 2]), &[2, 3], &[1, 6, 11, 13, 18, 23]);
    assert_is(x.diagonal_with(-1, [2, 0]), &[3, 2], &[1, 14, 5, 18, 9, 22]);
    assert_is(x.diagonal_with(0, [0, 1]), &[4, 2], &[0, 16, 1, 17, 2, 18, 3, 19]);
    for far in [4, -3, isize::MAX, isize::MIN] {
        assert_is(x.diagonal_with(far, [1, 2]), &[2, 0], &[0; 0]);
    }
    assert_is(x.trace(), &[2], &[15, 51]);
    assert_says(x.diagonal_with(0, [1, -2]).check(), &["diagonal", "repeat"]);
    assert_says(x.flatten(0).trace().check(), &["trace", "matrices"]);

    let v = vector(&g, &[1.0, f64::INFINITY]);
    assert_is(v.embed_diagonal(0), &[2, 2], &[1.0, 0.0, 0.0, f64::INFINITY]);
    let v = vector(&g, &[1, 2]);
    assert_is(v.embed_diagonal(1), &[3, 3], &[0, 1, 0, 0, 0, 2, 0, 0, 0]);
    assert_is(v.embed_diagonal(-1), &[3, 3], &[0, 0, 0, 1, 0, 0, 0, 2, 0]);
    assert_is(g.eye(F32, 2), &[2, 2], &[1, 0, 0, 1]);
    check(&[&[3, 2, 3]], |x| x[0].diagonal_with(-1, [0, 2]).embed_diagonal(1) * x[0].t().trace());
}

#[test]
fn triangles() {
    let g = Graph::new();
    let x = g.constant(counting(&[2, 3])) + 1;
    assert_is(x.tril(0), &[2, 3], &[1, 0, 0, 4, 5, 0]);
    assert_is(x.tril(-1), &[2, 3], &[0, 0, 0, 4, 0, 0]);
    assert_is(x.triu(g.size(1)), &[2, 3], &[0, 2, 3, 0, 0, 6]);
    assert_is(g.full(Bool, [2, 2], true).triu(0), &[2, 2], &[1, 1, 0, 1]);
    check(&[&[2, 2, 3]], |x| x[0].tril(0) * 2 + x[0].triu(2));
}

/// PyTorch's signs were changed to make the largest element of each right vector positive.
#[test]
fn decompositions() {
    let g = Graph::new();
    let [u, s, vt] = mixed(&g, &[3, 2]).svd();
    let left = [0.422794934, -0.663545072, -0.490621624, 0.405033735, -0.761928386, -0.629011614];
    assert_is(u, &[3, 2], &left);
    assert_is(s, &[2], &[7.9624592661, 3.255647775]);
    assert_is(vt, &[2, 2], &[0.5400672595, 0.84162186, 0.84162186, -0.5400672595]);
    let [u, s, vt] = mixed(&g, &[2, 3]).svd();
    let right = [-0.535847221, 0.616952814, -0.576400018, 0.739054185, 0.672831746, 0.03311122];
    assert_is(u, &[2, 2], &[0.3788625791, 0.9254529411, 0.9254529411, -0.3788625791]);
    assert_is(s, &[2], &[9.3424526331, 1.310945765]);
    assert_is(vt, &[2, 3], &right);

    let pair = g.constant(tensor(&[2, 1, 2], &[f64::INFINITY, 0.0, 3.0, -4.0]));
    assert_is(pair.singular_values(), &[2, 1], &[f64::NAN, 5.0]);
    assert_is(pair.cast(BF16).singular_values(), &[2, 1], &[f64::NAN, 5.0]);
    assert_is(g.full(F32, [2, 3, 0], 0).svd()[0], &[2, 3, 0], &[0; 0]);
    assert_says(pair.cast(I32).svd()[2].check(), &["svd", "it takes floats"]);
    assert_says(pair.flatten(0).svd()[1].check(), &["svd", "matrices"]);
}

#[test]
fn factors_are_orthonormal_at_any_rank_and_scale() {
    let mut rng = fastrand::Rng::with_seed(3);
    for round in 0..200 {
        let g = Graph::new();
        let (m, n) = (rng.usize(1..12), rng.usize(1..12));
        let (k, rank) = (m.min(n), rng.usize(..=m.min(n)));
        // Small whole numbers give exact zeros and equal columns too.
        let mut draw = |shape| Tensor::from_fn(shape, |_| f64::from(rng.i32(-1..=1))).unwrap();
        let x = g.constant(draw([2, m, rank])).matmul(g.constant(draw([2, rank, n])));
        let scale = [1.0, 1e300, 1e-300][round % 3];
        let [u, s, vt] = (x * scale).svd();
        let assert_small = |error: Var<'_>| {
            let error = values(error.abs().max(..))[0];
            assert!(error < 1e-13, "an error of {error} for {:?}", x.eval());
        };
        assert_small((u * (s / scale).unsqueeze(-2)).matmul(vt) - x);
        assert_small(u.t().matmul(u) - g.eye(F64, k));
        assert_small(vt.matmul(vt.t()) - g.eye(F64, k));
        assert_eq!(values(s), values(s.abs().sort_descending(-1)));
    }
}

#[test]
fn decompositions_have_two_derivatives() {
    for shape in [&[3, 3][..], &[4, 2], &[2, 2, 3]] {
        for part in 0..3 {
            check(&[shape], |x| x[0].svd()[part]);
        }
        check(&[shape], |x| {
            let [u, s, vt] = x[0].svd();
            (u * s.exp().unsqueeze(-2)).matmul(vt)
        });
    }
}

#[test]
fn singular_values_have_a_gradient_where_they_repeat_or_vanish() {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["m", "n"]);
    // The sum of their squares is that of the elements.
    let mut gradient = program(&[x], &x.singular_values().square().sum(..).grad([x]));
    for elements in [[2., 0., 0., 2., 0., 0.], [1., 2., 2., 4., 3., 6.], [0.; 6]] {
        let actual = run(&mut gradient, [&tensor(&[3, 2], &elements)]).unwrap();
        assert_near(&actual.cast_to_vec(), &elements.map(|element| 2.0 * element));
    }
}

#[test]
fn named_sizes_do_not_change_the_gradient_of_the_vectors() {
    fn gradient(x: Var<'_>) -> Var<'_> {
        let [u, _, vt] = x.svd();
        (u.exp().sum(..) + vt.exp().sum(..)).grad([x])[0]
    }
    let g = Graph::new();
    let x = g.input("x", F64, shape!["m", "n"]);
    let mut named = program(&[x], &[gradient(x)]);
    for matrix in [counting(&[3, 2]), counting(&[2, 3]), tensor(&[2, 2], &[1., 0., 2., 0.])] {
        let expected = values(gradient(g.constant(matrix.clone())));
        assert!(expected.iter().all(|own| own.is_finite()));
        assert_near(&run(&mut named, [&matrix]).unwrap().cast_to_vec(), &expected);
    }
}
