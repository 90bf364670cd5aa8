//! To and from `ndarray`, whose own indexing gives the expected values.

use ndarray::{Array, Array2, ArrayD, Axis, Ix0, Ix1, Ix2, Ix3, IxDyn, Slice, array, s};
use seafan_tensor::{DType, Layout, Tensor, TensorView, TensorViewMut};

use crate::support::{assert_fails, counting};

#[test]
fn arrays_of_any_strides_are_copied_and_those_without_gaps_are_borrowed() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let shape: Vec<_> = (0..rng.usize(..5)).map(|_| rng.usize(..5)).collect();
        let mut order: Vec<_> = (0..shape.len()).collect();
        rng.shuffle(&mut order);
        let whole = ArrayD::from_shape_simple_fn(shape, || rng.i32(..));
        let mut array = whole.view().permuted_axes(order);
        for axis in (0..array.ndim()).map(Axis) {
            array.slice_axis_inplace(
                axis,
                Slice::new(0, None, [1, 1, -1, -1, 2, -2][rng.usize(..6)]),
            );
        }
        let expected = Tensor::new(array.shape(), Vec::from_iter(array.iter().copied())).unwrap();
        assert_eq!(Tensor::from_array(&array).unwrap(), expected);
        assert_eq!(expected.to_array::<i32, IxDyn>().unwrap(), array);
        match TensorView::from_array(&array) {
            Ok(view) => {
                let back = view.as_array::<i32, IxDyn>().unwrap();
                assert!(back == array && (array.is_empty() || back.as_ptr() == array.as_ptr()));
                assert_eq!(view.to_tensor().unwrap(), expected);
            }
            Err(_) => assert!(array.len() < whole.len()),
        }
    }
}

#[test]
fn a_view_that_skips_reverses_or_repeats_becomes_an_array_in_place() {
    let tensor = counting(DType::U8, &[3, 4]);
    let layout = Layout::contiguous(&[3, 4]).sliced(0, 2, 2, -2).sliced(1, 1, 2, 2);
    let array =
        tensor.strided(layout.broadcast(&[2, 2, 2])).unwrap().as_array::<u8, Ix3>().unwrap();
    assert_eq!(array, array![[[9, 11], [1, 3]], [[9, 11], [1, 3]]]);
    assert_eq!(array.as_ptr(), &raw const tensor.bytes()[9]);
    assert_eq!(Tensor::from_array(&array).unwrap().bytes(), [9, 11, 1, 3, 9, 11, 1, 3]);
    assert!(Tensor::scalar(true).as_array::<bool, Ix0>().unwrap().into_scalar());
}

#[test]
fn writing_reaches_the_owner_and_no_clone() {
    let mut tensor = counting(DType::F32, &[2, 2]);
    let clone = tensor.clone();
    tensor.as_array_mut::<f32, Ix2>().unwrap().column_mut(1).fill(9.0);
    assert_eq!(tensor.cast_to_vec::<u8>(), [0, 9, 2, 9]);

    let mut array = Array2::<f32>::zeros((3, 2));
    let mut rows = array.slice_mut(s![1.., ..]);
    TensorViewMut::from_array(&mut rows).unwrap().copy_from(&clone.view()).unwrap();
    assert_eq!(array, array![[0., 0.], [0., 1.], [2., 3.]]);
}

#[test]
fn what_does_not_fit_is_an_error() {
    let (tensor, mut array) = (counting(DType::F32, &[2, 2]), Array::<f32, _>::eye(2));
    assert_fails(tensor.as_array::<f64, Ix2>(), "holds f32, not f64");
    assert_fails(tensor.as_array::<f32, Ix1>(), "rank 2, not 1");
    assert_fails(TensorView::from_array(&array.column(0)).map(drop), "in one block");
    let mut transposed = array.view_mut().reversed_axes();
    assert_fails(TensorViewMut::from_array(&mut transposed).map(drop), "row-major");
}
