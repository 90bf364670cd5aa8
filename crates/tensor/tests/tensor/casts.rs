//! Conversion between element types.

use seafan_tensor::{DType, Element, Scalar, Tensor, bf16, f16};

use crate::support::counting;

fn cast<A: Element, B: Element>(values: &[A]) -> Vec<B> {
    let tensor = Tensor::new([values.len()], values).unwrap();
    tensor.cast(B::DTYPE).unwrap().as_slice().unwrap().to_vec()
}

/// The least and greatest values of an integer type, from its width.
fn range(dtype: DType) -> (i128, i128) {
    let values = 1i128 << (8 * dtype.size());
    if dtype.is_signed() { (-values / 2, values / 2 - 1) } else { (0, values - 1) }
}

fn integers() -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(|dtype| dtype.is_integer())
}

#[test]
fn small_numbers_and_shapes_survive_every_cast() {
    for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
        for shape in [&[][..], &[0, 3], &[2, 64]] {
            let result = counting(from, shape).cast(to).unwrap();
            assert_eq!((result.dtype(), result.shape()), (to, shape));
            let most = if [from, to].contains(&DType::Bool) { 1 } else { usize::MAX };
            let expected = (0..result.len()).map(|value| value.min(most) as f64);
            assert!(result.scalars().map(Scalar::to_f64).eq(expected), "{from} to {to}");
        }
    }
}

#[test]
fn floats_truncate_and_saturate_into_integers() {
    let values = Tensor::new([5], [2.75, -2.75, f64::NAN, 1e30, -1e30]).unwrap();
    for from in DType::ALL.into_iter().filter(|dtype| dtype.is_float()) {
        for to in integers() {
            let (least, most) = range(to);
            let result = values.cast(from).unwrap().cast(to).unwrap();
            let expected = [2, least.max(-2), 0, most, least].map(Scalar::Int);
            assert!(result.scalars().eq(expected), "{from} to {to}: {result}");
            assert_eq!((to.lowest(), to.highest()), (Scalar::Int(least), Scalar::Int(most)));
        }
    }
}

#[test]
fn integers_wrap() {
    let mut random = fastrand::Rng::with_seed(1);
    for from in integers() {
        let (least, most) = range(from);
        let values = Tensor::from_scalars(from, [50], |_| Scalar::Int(random.i128(least..=most)));
        let values = values.unwrap();
        for to in integers() {
            let (least, most) = range(to);
            let wrap = |x: Scalar| (x.to_i128() - least).rem_euclid(most - least + 1) + least;
            let expected = values.scalars().map(wrap).map(Scalar::Int);
            assert!(values.cast(to).unwrap().scalars().eq(expected), "{from} to {to}");
        }
    }
}

#[test]
fn all_but_zero_is_true() {
    assert_eq!(cast::<f32, bool>(&[0.0, -0.0, 1e-40, f32::NAN]), [false, false, true, true]);
    assert_eq!(cast::<i32, bool>(&[0, 256, -1]), [false, true, true]);
    assert_eq!((DType::Bool.lowest(), DType::Bool.highest()), (false.into(), true.into()));
}

#[test]
fn floats_round_to_nearest_with_ties_to_even() {
    let expected = [2048.0, 2052.0, 65504.0, f32::INFINITY].map(f16::from_f32);
    assert_eq!(cast::<i32, f16>(&[2049, 2051, 65519, 65520]), expected);
    assert_eq!(cast::<f32, bf16>(&[257.0, 259.0]), [256.0, 260.0].map(bf16::from_f32));
    // Just above a tie, by less than `f64` could hold on the way.
    let above_tie = (1 << 60) + (1 << 36) + 1;
    assert_eq!(cast::<i64, f32>(&[above_tie]), [2f32.powi(60) + 2f32.powi(37)]);
}

#[test]
fn elements_are_cast_only_by_a_call_that_says_so() {
    let odd = Tensor::new([1], [16_777_217i64]).unwrap();
    assert_eq!(odd.to_vec::<i64>().unwrap(), [16_777_217]);
    assert_eq!(odd.to_vec::<f32>().unwrap_err().to_string(), "the tensor holds i64, not f32");
    assert_eq!(odd.cast_to_vec::<f32>(), [16_777_216.0]);
}
