//! Owned tensors, views and quantization parameters.

use seafan_tensor::{DType, Layout, Quantization, Tensor, TensorView, TensorViewMut};

use crate::support::{assert_fails, counting};

#[test]
fn storage_is_aligned_and_copied_on_write() {
    for len in [0, 1, 63, 64, 65, 200_000] {
        let original = Tensor::zeros(DType::U8, [len]).unwrap();
        let mut copy = original.clone();
        assert_eq!(copy.bytes().as_ptr(), original.bytes().as_ptr());
        copy.bytes_mut().fill(7);
        assert_eq!((original.bytes(), copy.bytes()), (&vec![0; len][..], &vec![7; len][..]));
        assert!([original, copy].iter().all(|tensor| tensor.bytes().as_ptr().addr() % 64 == 0));
    }
}

#[test]
fn impossible_tensors_are_errors() {
    assert_fails(Tensor::new([2, 2], [1, 2, 3]), "does not hold 3");
    assert_fails(Tensor::zeros(DType::F32, [usize::MAX, 2]), "too many elements");
    assert_fails(Tensor::zeros(DType::F32, [usize::MAX, usize::MAX, 0]), "too many elements");
    assert_fails(Tensor::zeros(DType::F64, [isize::MAX as usize / 8]), "cannot allocate");
    assert_fails(Tensor::from_bytes(DType::I16, [1], &[1, 2, 3]), "does not hold");
    assert_fails(Tensor::from_bytes(DType::Bool, [1], &[2]), "0 or 1");
}

#[test]
fn access_is_checked() {
    let tensor = counting(DType::I32, &[3, 2]);
    assert_fails(tensor.as_slice::<f32>(), "holds i32, not f32");
    assert_fails(tensor.item::<i32>(), "does not hold 1");
    assert_fails(tensor.reshape([4]), "does not hold 6");
    assert_fails(tensor.rows(&[3]), "row 3");
    assert_fails(Tensor::scalar(1).rows(&[0]), "out of range");
    assert_eq!([5, 6, usize::MAX].map(|at| tensor.get(at)), [Some(5.into()), None, None]);
    assert_eq!(tensor.rows(&[2, 0, 2]), Tensor::new([3, 2], [4, 5, 0, 1, 4, 5]));
    assert_eq!(counting(DType::I32, &[3, 0]).rows(&[1]), Tensor::zeros(DType::I32, [1, 0]));
    assert_eq!(Tensor::scalar(2.5).item(), Ok(2.5));
}

#[test]
fn equality_is_of_type_shape_and_bits() {
    assert_eq!(Tensor::scalar(f32::NAN), Tensor::scalar(f32::NAN));
    assert_ne!(Tensor::scalar(0.0), Tensor::scalar(-0.0));
    assert_ne!(Tensor::scalar(0i32), Tensor::scalar(0u32));
    assert_ne!(Tensor::scalar(0), Tensor::new([1], [0]).unwrap());
}

#[test]
fn strided_views_gather_every_type() {
    let turned = Layout::contiguous(&[2, 3]).permuted(&[1, 0]).sliced(0, 2, 3, -1);
    for dtype in DType::ALL {
        let expected = Tensor::new([3, 2], [2, 5, 1, 4, 0, 3]).unwrap().cast(dtype);
        assert_eq!(counting(dtype, &[6]).strided(turned.clone()).unwrap().to_tensor(), expected);
    }
}

#[test]
fn views_that_overrun_or_overflow_are_refused() {
    let view = |shape: &[usize], strides: &[isize], offset| {
        TensorView::strided(shape, strides, offset, &[0, 1, 2, 3, 4, 5])?.to_tensor()
    };
    for refused in [
        view(&[2, 3], &[3, 1], 1),
        view(&[2, 3], &[-3, 1], 2),
        view(&[2, 3], &[3], 0),
        view(&[], &[], 6),
        view(&[1], &[1], usize::MAX),
        view(&[2], &[isize::MIN], 5),
        view(&[5], &[1 << (usize::BITS - 2)], 0),
        view(&[2, 2, 2], &[isize::MAX, isize::MAX, 2], 0),
    ] {
        assert_fails(refused, "does not fit a buffer of 6");
    }
    assert_fails(view(&[usize::MAX, 2], &[0, 0], 0), "too many elements");
    // A stride that is never taken may be anything.
    assert_eq!(view(&[1, 2], &[isize::MIN, 2], 3), Tensor::new([1, 2], [3, 5]));
    assert_eq!(view(&[0, 9], &[isize::MAX; 2], 99), Tensor::zeros(DType::I32, [0, 9]));
}

#[test]
fn a_mutable_view_takes_only_what_fits() {
    let mut buffer = [9i16; 3];
    assert_fails(TensorViewMut::new([4], &mut buffer).map(drop), "does not hold 3");
    let mut view = TensorViewMut::new([3], &mut buffer).unwrap();
    assert_fails(view.copy_from(&counting(DType::U16, &[3]).view()), "u16, not i16");
    assert_fails(view.copy_from(&counting(DType::I16, &[4]).view()), "does not hold 4");
    view.copy_from(&counting(DType::I16, &[3]).view()).unwrap();
    assert_eq!(buffer, [0, 1, 2]);
}

#[test]
fn quantization_needs_positive_scales_and_a_zero_point_for_each() {
    for scale in [0.0, -1.0, f32::NAN, f32::INFINITY] {
        assert_fails(Quantization::per_tensor(scale, 0), "positive and finite");
    }
    assert_fails(Quantization::per_axis(0, vec![1.0, 2.0], vec![0]), "2 scales but 1");
}

#[test]
fn tensors_on_either_side_of_a_huge_page_are_zeroed_aligned_and_copied_whole() {
    for len in [(3 << 19) - 1, 3 << 19, (2 << 20) + 1, 5 << 20] {
        let mut tensor = Tensor::zeros(DType::U8, [len]).unwrap();
        assert!(tensor.bytes().iter().all(|&byte| byte == 0));
        tensor.bytes_mut()[len - 1] = 7;
        let mut copy = tensor.clone();
        copy.bytes_mut()[0] = 1;
        assert_eq!([copy.bytes().len(), copy.bytes().as_ptr().addr() % 64], [len, 0]);
        assert_eq!([tensor.bytes()[0], copy.bytes()[len - 1]], [0, 7]);
    }
}
