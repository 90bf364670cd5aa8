//! Batches of square matrices so small that a call into the library, or a pass of the graph over
//! them, would cost more than their arithmetic. They are row-major, and are computed in `f64`.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use seafan_kernels::Operands;

use crate::{Float, Matrices, Method};

/// The greatest side that is done here.
pub const SMALL: usize = 4;

type Square<const N: usize> = [[f64; N]; N];

/// Does `count` matrices. The columns of `shape` are those of any right sides.
pub(crate) fn run<T: Float, const N: usize>(
    method: Method,
    shape: Matrices,
    operands: Operands<'_, '_>,
    count: usize,
) {
    let (given, width) = (cast_slice::<_, T>(operands.reads[0]), shape.columns);
    let sides = cast_slice::<_, T>(operands.reads[operands.reads.len() - 1]);
    let (first, [mut second, mut third]) = shape.results(operands.writes);
    let first = cast_slice_mut::<_, T>(first);
    let put = |all: &mut [T], index: usize, matrix: Square<N>| {
        let places = all[index * N * N..][..N * N].iter_mut();
        places.zip(matrix.as_flattened()).for_each(|(place, &own)| *place = T::of(own));
    };
    let epsilon = T::epsilon_impl().into();
    for (index, elements) in given.chunks_exact(N * N).take(count).enumerate() {
        let a: Square<N> = from_fn(|i| from_fn(|j| elements[i * N + j].into()));
        let mut each_side = |solve: &dyn Fn([f64; N]) -> [f64; N]| {
            for start in (0..width).map(|column| index * N * width + column) {
                let x = solve(from_fn(|row| sides[start + row * width].into()));
                (0..N).for_each(|row| first[start + row * width] = T::of(x[row]));
            }
        };
        match method {
            Method::Substitute { lower, unit, by_rows } => {
                let a = if by_rows { a } else { transposed(&a) };
                each_side(&|b| substitute(&a, lower, unit, b));
            }
            Method::Solve { transposed } => {
                let factors = Factors::new(a);
                let is_singular = factors.is_singular(&a, epsilon);
                each_side(&|b| {
                    if is_singular { [f64::NAN; N] } else { factors.solve(b, transposed) }
                });
            }
            Method::Determinant => first[index] = T::of(Factors::new(a).determinant()),
            Method::LogDeterminant => {
                let factors = Factors::new(a);
                let (kept, pivots) =
                    (f64::from(!factors.is_singular(&a, epsilon)), factors.pivots());
                first[index] =
                    T::of(pivots.iter().fold(factors.sign * kept, |sign, own| sign * own.signum()));
                let logarithm = match factors.determinant().abs() {
                    whole if whole.is_normal() => (whole * kept).ln(),
                    _ => pivots.iter().map(|own| own.abs().ln()).sum::<f64>() + kept.ln(),
                };
                second.iter_mut().for_each(|all| cast_slice_mut(all)[index] = T::of(logarithm));
            }
            Method::Lu => {
                let Factors { triangles, order, sign } = Factors::new(a);
                put(first, index, triangles);
                second
                    .iter_mut()
                    .for_each(|all| cast_slice_mut(all)[index * N..][..N].copy_from_slice(&order));
                third.iter_mut().for_each(|all| cast_slice_mut(all)[index] = T::of(sign));
            }
            Method::Cholesky => put(first, index, cholesky(&a)),
            Method::Qr => {
                let [r, q] = qr(a);
                put(first, index, r);
                second.iter_mut().for_each(|all| put(cast_slice_mut(all), index, q));
            }
            Method::Svd | Method::Eigh => unreachable!("the library does these at any size"),
        }
    }
}

fn transposed<const N: usize>(a: &Square<N>) -> Square<N> {
    from_fn(|i| from_fn(|j| a[j][i]))
}

#[inline(always)]
fn substitute<const N: usize>(a: &Square<N>, lower: bool, unit: bool, mut x: [f64; N]) -> [f64; N] {
    for step in 0..N {
        let (row, known) = if lower { (step, 0..step) } else { (N - 1 - step, N - step..N) };
        let rest = known.fold(x[row], |rest, other| rest - a[row][other] * x[other]);
        x[row] = if unit { rest } else { rest / a[row][row] };
    }
    x
}

struct Factors<const N: usize> {
    triangles: Square<N>,
    order: [i64; N],
    sign: f64,
}

impl<const N: usize> Factors<N> {
    #[inline(always)]
    fn new(mut a: Square<N>) -> Self {
        let (mut order, mut sign) = (from_fn(|row| row as i64), 1.0);
        for k in 0..N {
            let best = (k..N)
                .fold(k, |best, row| if a[row][k].abs() > a[best][k].abs() { row } else { best });
            a.swap(k, best);
            order.swap(k, best);
            sign = if best == k { sign } else { -sign };
            let top = a[k];
            for row in a[k + 1..].iter_mut().filter(|_| top[k] != 0.0) {
                row[k] /= top[k];
                (k + 1..N).for_each(|column| row[column] -= row[k] * top[column]);
            }
        }
        Factors { triangles: a, order, sign }
    }

    fn pivots(&self) -> [f64; N] {
        from_fn(|k| self.triangles[k][k])
    }

    fn determinant(&self) -> f64 {
        self.pivots().iter().product::<f64>() * self.sign
    }

    #[inline(always)]
    fn solve(&self, b: [f64; N], is_transposed: bool) -> [f64; N] {
        let Factors { triangles, order, .. } = self;
        if !is_transposed {
            let b = order.map(|row| b[row as usize]);
            return substitute(triangles, false, false, substitute(triangles, true, true, b));
        }
        let (turned, mut x) = (transposed(triangles), [0.0; N]);
        let shuffled = substitute(&turned, false, true, substitute(&turned, true, false, b));
        order.iter().zip(shuffled).for_each(|(&row, own)| x[row as usize] = own);
        x
    }

    /// The estimate of the condition that the graph's solve makes.
    #[inline(always)]
    fn is_singular(&self, a: &Square<N>, epsilon: f64) -> bool {
        const COSINES: [f64; SMALL] = [0.540302306, -0.416146837, -0.989992497, -0.653643621];
        let x = self.solve(from_fn(|row| COSINES[row]), false);
        let y = self.solve(x.map(f64::signum), true);
        let reach = |row: &[f64; N]| row.iter().zip(x).map(|(a, x)| (a * x).abs()).sum::<f64>();
        let error = a.iter().zip(y).map(|(row, y)| y.abs() * reach(row)).sum::<f64>() * epsilon;
        let excess = error - x.iter().map(|own| own.abs()).sum::<f64>();
        excess > 0.0 || excess.is_nan()
    }
}

fn cholesky<const N: usize>(a: &Square<N>) -> Square<N> {
    let mut l = [[0.0; N]; N];
    for i in 0..N {
        for j in 0..=i {
            let rest =
                (0..j).fold(a[i][j] * 0.5 + a[j][i] * 0.5, |rest, k| rest - l[i][k] * l[j][k]);
            l[i][j] = if i == j { rest.sqrt() } else { rest / l[j][j] };
        }
    }
    if (0..N).all(|k| l[k][k] > 0.0 && l[k][k].is_finite()) { l } else { [[f64::NAN; N]; N] }
}

/// `r` and `q`, by Givens rotations of pairs of rows.
fn qr<const N: usize>(a: Square<N>) -> [Square<N>; 2] {
    let mut both = [a, from_fn(|i| from_fn(|j| f64::from(i == j)))];
    for k in 0..N {
        for row in k + 1..N {
            let (top, own) = (both[0][k][k], both[0][row][k]);
            let length =
                Some((top * top + own * own).sqrt()).filter(|own| (1e-150..1e150).contains(own));
            let length = length.unwrap_or_else(|| top.hypot(own));
            let (cos, sin) = if own == 0.0 { (1.0, 0.0) } else { (top / length, own / length) };
            for m in &mut both {
                (m[k], m[row]) = (
                    from_fn(|j| cos * m[k][j] + sin * m[row][j]),
                    from_fn(|j| cos * m[row][j] - sin * m[k][j]),
                );
            }
            both[0][row][k] = 0.0;
        }
        let sign = if both[0][k][k] < 0.0 { -1.0 } else { 1.0 };
        both.iter_mut().for_each(|m| m[k] = m[k].map(|own| own * sign));
    }
    [both[0], transposed(&both[1])]
}
