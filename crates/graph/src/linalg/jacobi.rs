//! The spectral decompositions of one matrix, by one-sided Jacobi rotations.
//!
//! Rotating pairs of columns until all are orthogonal leaves `u diag(s)`, and the same rotations
//! turn the identity into `v`.

/// Convergence is quadratic, and seldom takes more than 15.
const MOST_SWEEPS: usize = 100;

/// The squared length below which a column has no direction, in a matrix whose largest element is
/// near 1.
const NEGLIGIBLE: f64 = 1e-280;

type Vectors = Vec<Vec<f64>>;

/// The row-major `s`, `u` and `v` of a row-major matrix that has elements.
pub(super) fn singular(matrix: &[f64], rows: usize, columns: usize) -> [Vec<f64>; 3] {
    let count = rows.min(columns);
    if !matrix.iter().all(|element| element.is_finite()) {
        return [1, rows, columns].map(|len| vec![f64::NAN; len * count]);
    }
    // A power of two scales exactly, and keeps the squares in range.
    let exponent = libm::frexp(largest(matrix)).1;
    let at = |row: usize, column: usize| libm::ldexp(matrix[row * columns + column], -exponent);
    let (u, values, v) = if rows >= columns {
        factor((0..columns).map(|j| (0..rows).map(|i| at(i, j)).collect()).collect())
    } else {
        let transposed = (0..rows).map(|i| (0..columns).map(|j| at(i, j)).collect());
        let (v, values, u) = factor(transposed.collect());
        (u, values, v)
    };
    let joined =
        |all: &Vectors, len| (0..len * count).map(|at| all[at % count][at / count]).collect();
    let values = values.into_iter().map(|value| libm::ldexp(value, exponent)).collect();
    [values, joined(&u, rows), joined(&v, columns)]
}

/// The rising values and the vectors of a symmetric matrix. Taken from a large enough multiple of
/// the identity it is positive definite, and then its singular vectors are those.
pub(super) fn eigen(matrix: &[f64], side: usize) -> [Vec<f64>; 2] {
    let shift = 2.0 * side as f64 * largest(matrix).abs();
    let on_diagonal = |at: usize| if at.is_multiple_of(side + 1) { shift } else { 0.0 };
    let shifted = Vec::from_iter(matrix.iter().enumerate().map(|(at, own)| on_diagonal(at) - own));
    let [values, _, vectors] = singular(&shifted, side, side);
    [values.into_iter().map(|value| shift - value).collect(), vectors]
}

/// The left vectors, the values and the right vectors of a tall matrix, in falling order.
fn factor(mut columns: Vectors) -> (Vectors, Vec<f64>, Vectors) {
    let (len, count) = (columns[0].len(), columns.len());
    let mut right: Vectors = (0..count).map(|index| unit(count, index)).collect();
    let tolerance = f64::EPSILON * (len as f64).sqrt();
    for _ in 0..MOST_SWEEPS {
        let mut settled = true;
        for pair in (0..count).flat_map(|i| (i + 1..count).map(move |j| [i, j])) {
            if let Some(tangent) = rotation(&columns[pair[0]], &columns[pair[1]], tolerance) {
                rotate(&mut columns, pair, tangent);
                rotate(&mut right, pair, tangent);
                settled = false;
            }
        }
        if settled {
            break;
        }
    }

    let lengths = columns.iter().map(|column| dot(column, column).sqrt());
    let mut order: Vec<(usize, f64)> = lengths.enumerate().collect();
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut left = Vectors::new();
    for &(index, length) in &order {
        let has_direction = length * length > NEGLIGIBLE;
        let column = if has_direction { columns[index].clone() } else { complement(&left, len) };
        let length = dot(&column, &column).sqrt();
        left.push(column.into_iter().map(|element| element / length).collect());
    }
    let (right, values) = order.iter().map(|&(index, value)| (right[index].clone(), value)).unzip();
    (left, values, right)
}

/// The tangent of the least angle that makes two columns orthogonal, unless they are already.
fn rotation(a: &[f64], b: &[f64], tolerance: f64) -> Option<f64> {
    let (aa, bb, ab) = (dot(a, a), dot(b, b), dot(a, b));
    (aa.min(bb) > NEGLIGIBLE && ab.abs() > tolerance * aa.sqrt() * bb.sqrt()).then(|| {
        let cotangent_of_double = (bb - aa) / (2.0 * ab);
        cotangent_of_double.signum() / (cotangent_of_double.abs() + cotangent_of_double.hypot(1.0))
    })
}

fn rotate(vectors: &mut Vectors, pair: [usize; 2], tangent: f64) {
    let cosine = 1.0 / tangent.hypot(1.0);
    let [first, second] = vectors.get_disjoint_mut(pair).expect("they are two of them");
    for (a, b) in first.iter_mut().zip(second) {
        (*a, *b) = (cosine * (*a - tangent * *b), cosine * (*b + tangent * *a));
    }
}

/// A vector at right angles to fewer than `len` orthonormal ones: what they leave of the axis that
/// they cover least. The second pass removes the rounding of the first.
fn complement(basis: &Vectors, len: usize) -> Vec<f64> {
    let covered = |axis: usize| basis.iter().map(|own| own[axis] * own[axis]).sum::<f64>();
    let axis = (0..len).min_by(|&a, &b| covered(a).total_cmp(&covered(b)));
    let mut vector = unit(len, axis.expect("the matrix has elements"));
    for other in basis.iter().chain(basis) {
        let along = dot(&vector, other);
        vector.iter_mut().zip(other).for_each(|(own, other)| *own -= along * other);
    }
    vector
}

fn unit(len: usize, axis: usize) -> Vec<f64> {
    (0..len).map(|index| f64::from(index == axis)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The first element of the greatest magnitude.
fn largest(elements: &[f64]) -> f64 {
    elements.iter().fold(0.0, |best, &own| if own.abs() > f64::abs(best) { own } else { best })
}
