//! Tensors as text.

use seafan_tensor::{DType, Tensor, TensorView, bf16, f16};

use crate::support::counting;

#[track_caller]
fn assert_prints(tensor: impl std::fmt::Display + std::fmt::Debug, lines: &[&str]) {
    assert_eq!(format!("{tensor}"), lines.join("\n"));
    assert_eq!(format!("{tensor:?}"), lines.join("\n"));
}

#[test]
fn what_fits_on_a_line_follows_the_type() {
    assert_prints(Tensor::scalar(u64::MAX), &["u64[] 18446744073709551615"]);
    assert_prints(counting(DType::F32, &[2, 0]), &["f32[2, 0] []"]);
    assert_prints(counting(DType::Bool, &[2]), &["bool[2] [false  true]"]);
}

#[test]
fn rows_nest_and_align() {
    assert_prints(
        counting(DType::I8, &[2, 2, 3]),
        &["i8[2, 2, 3]", "[[[ 0  1  2]", "  [ 3  4  5]]", "", " [[ 6  7  8]", "  [ 9 10 11]]]"],
    );
    assert_prints(
        Tensor::new([3, 2], [1.0, -22.5, 0.125, f32::NAN, 1e-9, f32::NEG_INFINITY]).unwrap(),
        &["f32[3, 2]", "[[   1.0    -22.5  ]", " [   0.125  NaN    ]", " [   1e-9  -inf    ]]"],
    );
}

#[test]
fn floats_have_the_digits_of_their_own_type() {
    assert_prints(Tensor::scalar(f16::from_f32(0.1)), &["f16[] 0.1"]);
    assert_prints(Tensor::scalar(bf16::PI), &["bf16[] 3.14"]);
    assert_prints(Tensor::scalar(-0.0f32), &["f32[] -0.0"]);
    assert_prints(Tensor::scalar(1.0f32 + f32::EPSILON), &["f32[] 1.0000001"]);
    assert_prints(Tensor::scalar(0.1 + 0.2), &["f64[] 0.30000000000000004"]);
}

#[test]
fn precision_applies_to_floats_alone() {
    let tensor = Tensor::new([2], [1.26, 100.0]).unwrap();
    assert_eq!(format!("{tensor:.1?}"), "f64[2] [  1.3 100.0]");
    assert_eq!(format!("{tensor:.0}"), "f64[2] [  1 100]");
    assert_eq!(format!("{:.1}", Tensor::scalar(1234)), "i32[] 1234");
}

#[test]
fn long_rows_wrap_and_lose_nothing() {
    let text = counting(DType::I32, &[1000]).to_string();
    assert!(text.lines().all(|line| line.len() <= 100));
    let numbers = text.split([' ', '\n', '[', ']']).filter_map(|word| word.parse::<i32>().ok());
    assert!(numbers.skip(1).eq(0..1000));
}

#[test]
fn large_tensors_show_their_ends() {
    assert_prints(
        counting(DType::I32, &[1001]),
        &["i32[1001] [   0    1    2 ...  998  999 1000]"],
    );
    assert_prints(
        counting(DType::I32, &[10, 1000]),
        &[
            "i32[10, 1000]",
            "[[   0    1    2 ...  997  998  999]",
            " [1000 1001 1002 ... 1997 1998 1999]",
            " [2000 2001 2002 ... 2997 2998 2999]",
            " ...",
            " [7000 7001 7002 ... 7997 7998 7999]",
            " [8000 8001 8002 ... 8997 8998 8999]",
            " [9000 9001 9002 ... 9997 9998 9999]]",
        ],
    );
}

#[test]
fn views_print_through_their_strides() {
    let view = TensorView::strided(&[2, 2], &[-1, 2], 1, &[1u8, 2, 3, 4]).unwrap();
    assert_prints(view, &["u8[2, 2]", "[[2 4]", " [1 3]]"]);
}

#[test]
fn no_shape_makes_printing_expensive() {
    for shape in [&[1 << 28][..], &[2; 28], &[7; 9], &[1; 100_000]] {
        let view = TensorView::strided(shape, &vec![0; shape.len()], 0, &[5u8]).unwrap();
        let text = view.to_string();
        let (_, rows) = text.split_once(']').unwrap();
        assert!((1..=1000).contains(&rows.matches('5').count()));
        assert_eq!(rows.matches('[').count(), rows.matches(']').count());
    }
}
