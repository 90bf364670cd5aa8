//! The CPU's kernels for matrices and Fourier transforms, held to the identities that define them.

use seafan::prelude::*;

fn noise<'g>(g: &'g Graph, dtype: DType, shape: &[usize]) -> Var<'g> {
    let source = Random::seeded("noise", g.node_count() as u64);
    let x = source.uniform(g, dtype, shape) * 2 - 1;
    let [x] = g.compile([], [x]).on(Cpu::default()).unwrap().run([]).unwrap();
    g.state(&State::new("x", x))
}

/// It is compiled, and has the same bits on any number of threads.
#[track_caller]
fn value(x: Var<'_>) -> Vec<f64> {
    let [[one], [three]] = [1, 3].map(|threads| {
        let mut program = x.graph().compile([], [x]).on(Cpu::default().threads(threads)).unwrap();
        assert_eq!(program.report().unwrap().interpreted_steps(), 0, "{program}");
        program.run([]).unwrap()
    });
    assert!(one == three);
    one.cast_to_vec()
}

#[track_caller]
fn assert_small(error: Var<'_>, last_bits: usize) {
    let epsilon = if error.dtype() == F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let worst = value(error.abs().max(..))[0];
    assert!(worst <= epsilon * last_bits as f64, "an error of {worst} in {}", error.ty());
}

#[test]
fn factors_multiply_back_at_any_shape_and_rank() {
    let shapes = [
        (1, 1, 1),
        (3, 3, 2),
        (4, 4, 4),
        (5, 2, 1),
        (2, 9, 2),
        (33, 33, 20),
        (300, 70, 70),
        (40, 290, 7),
        (270, 270, 270),
    ];
    for ((m, n, rank), dtype) in shapes.into_iter().flat_map(|own| [(own, F32), (own, F64)]) {
        let (g, count, k) = (Graph::new(), if m < 100 { 3 } else { 1 }, m.min(n));
        let a = noise(&g, dtype, &[count, m, rank]).matmul(noise(&g, dtype, &[count, rank, n]));
        let (a, bits) = (a / (rank as f64).sqrt(), 16 * (m + n));
        let ([order, l, upper], [q, r], [u, s, vt]) = (a.lu(), a.qr(), a.svd());
        assert_small(l.matmul(upper) - a.gather(1, order.unsqueeze(2)), bits);
        assert_small(q.matmul(r.triu(0)) - a, bits);
        assert_small((u * s.unsqueeze(1)).matmul(vt) - a, bits);
        assert_small(a.singular_values() - s.sort_descending(-1), bits);
        let square = a.matmul(a.t()) / n as f64 - g.eye(dtype, m);
        let [values, vectors] = square.eigh();
        assert_small((vectors * values.sort(-1).unsqueeze(1)).matmul(vectors.t()) - square, bits);
        [q, u, vt.t()]
            .into_iter()
            .for_each(|own| assert_small(own.t().matmul(own) - g.eye(dtype, k), bits));
        let definite = square + g.eye(dtype, m) * 2;
        assert_small(definite.cholesky().tril(0).matmul(definite.cholesky().t()) - definite, bits);
        for b in [a, a.slice(2, ..1)] {
            assert_small(definite.flip(1).matmul(definite.flip(1).solve(b)) - b, bits);
        }
    }
}

#[test]
fn columns_that_are_nearly_alike_stay_apart_in_a_tall_matrix() {
    let g = Graph::new();
    let a = noise(&g, F32, &[20_000, 1]) + noise(&g, F32, &[20_000, 3]) * 0.01;
    let ([q, r], [u, s, vt], x) = (a.qr(), a.svd(), noise(&g, F32, &[3]));
    assert_small(q.matmul(r) - a, 500);
    assert_small((u * s).matmul(vt) - a, 500);
    assert_small(a.least_squares(a.matmul(x)) - x, 20_000);
}

#[test]
fn a_singular_or_indefinite_matrix_gives_no_plausible_numbers() {
    let is_nan = |x: Var<'_>| value(x).iter().all(|own| own.is_nan());
    for (side, dtype) in [2, 3, 4, 5, 12, 80].into_iter().flat_map(|own| [(own, F32), (own, F64)]) {
        let g = Graph::new();
        let a =
            noise(&g, dtype, &[20, side, side - 1]).matmul(noise(&g, dtype, &[20, side - 1, side]));
        // These right sides have solutions, though not just one.
        let b = a.sum(Keep(2));
        assert!(is_nan(a.solve(b)) && is_nan(a.inverse()), "{}", a.ty());
        assert!(is_nan(g.concat(1, &[a, a]).least_squares(g.concat(1, &[b, b]))), "{}", a.ty());
        assert_eq!(value(a.log_determinant()[1]), [f64::NEG_INFINITY; 20]);
        let last = g.arange(side).equal(side as i64 - 1).cast(dtype);
        let eye = g.eye(dtype, side);
        assert!(
            is_nan((eye - last * eye * 2).cholesky()) && is_nan((eye - last * eye).solve_lower(b))
        );
        assert_eq!(value((a * last.flip(0).equal(0).cast(dtype)).determinant().abs()), [0.0; 20]);
        assert!(is_nan((eye / last).svd()[0]) && is_nan((eye / last).eigh()[0]));

        // Scales alone make no matrix singular.
        let scales = (noise(&g, dtype, &[side]) * 15).exp();
        let (fair, x) = (a / side as f64 + eye * 2, noise(&g, dtype, &[side, 1]));
        assert_small((fair * scales).solve(fair.matmul(x)) * scales.unsqueeze(1) - x, 100);
        assert_small((eye * scales).inverse() * scales - eye, 4);
    }
}

#[test]
fn long_transforms_find_a_tone_and_come_back() {
    for (len, dtype) in [(4096, F32), (10_007, F64), (44_100, F32)] {
        let g = Graph::new();
        let angles =
            (g.arange(len) * 5 % len as i64).cast(F64) * std::f64::consts::TAU / len as f64;
        let peak = g.arange(len / 2 + 1).equal(5).cast(dtype).unsqueeze(1).pad([(0, 0), (0, 1)], 0);
        assert_small(angles.cos().cast(dtype).rfft(0) * 2 / len as f64 - peak, 20);
        let x = noise(&g, dtype, &[len, 19]);
        assert_small(x.rfft([0, 1]).irfft([0, 1], 19) - x, 50);
    }
}
