//! Operators on 8-bit codes. Where no reason is given, the codes that are wanted are those of
//! LiteRT's reference kernels on the same file.

use seafan_graph::quantized::Rounding;
use seafan_tensor::DType::{self, Bool, F32, I8, I16, I32, U8};

use super::support::*;

fn image(dtype: DType, shape: &[usize]) -> Operand {
    scattered(dtype, shape).scaled(0.03, if dtype == U8 { 120 } else { -8 })
}

fn bias(values: &[i32], scale: f32) -> Operand {
    ints(values).scaled(scale, 0)
}

fn unit(shape: &[usize], values: &[i32]) -> Operand {
    filled(I8, shape, values).scaled(1.0, 0)
}

#[test]
fn padding_is_the_zero_point() {
    let x = filled(I8, &[1, 3, 3, 1], &[-128]).scaled(1.0, -128);
    let operands = [x, unit(&[1, 3, 3, 1], &[1]), bias(&[5], 1.0)];
    File::of(CONV, &operands, codes(I8, 1.0, 0)).gives(&[1, 3, 3, 1], &[5; 9]);
}

#[test]
fn an_even_filter_pads_one_before_and_two_after() {
    let operands = [unit(&[1, 1, 4, 1], &[1, 2, 4, 8]), unit(&[1, 1, 4, 1], &[1]), bias(&[0], 1.0)];
    File::of(CONV, &operands, codes(I8, 1.0, 0)).gives(&[1, 1, 4, 1], &[7, 15, 14, 12]);
}

#[test]
fn a_fused_relu_stops_at_a_zero_point_of_zero() {
    let operands = [unit(&[3, 1], &[-9, 0, 9]), unit(&[1, 1], &[2])];
    File::of(Op(9, 8, &[1]), &operands, codes(I8, 1.0, 0)).gives(&[3, 1], &[0, 0, 18]);
}

#[test]
fn products_of_extreme_codes_do_not_saturate() {
    let operands = [filled(U8, &[1, 64], &[255]), filled(U8, &[1, 64], &[0])];
    let operands = [operands[0].clone().scaled(1.0, 0), operands[1].clone().scaled(1.0, 255)];
    // The sum is -64 * 255 * 255, which is -127.002 steps.
    File::of(FULLY_CONNECTED, &operands, codes(U8, 32768.0, 200)).gives(&[1, 1], &[73]);
}

#[test]
fn micro_rounds_a_fully_connected_layer_twice() {
    // 5 / 4 is 1.25. Halving it twice, and rounding each time, gives 3 and then 2.
    let file =
        File::of(FULLY_CONNECTED, &[unit(&[1, 1], &[5]), unit(&[1, 1], &[1])], codes(I8, 4.0, 0));
    let results = [Rounding::LiteRt, Rounding::Micro]
        .map(|own| file.result(own).unwrap().cast_to_vec::<i8>());
    assert_eq!(results, [[1], [2]]);
}

#[test]
fn micro_s_fixed_point_curves_are_within_a_code_of_the_tables() {
    let x = [filled(I8, &[256], &Vec::from_iter(-128..128)).scaled(0.15, 3)];
    for (code, result) in [(14, codes(I8, 1.0 / 256.0, -128)), (28, codes(I8, 1.0 / 128.0, 0))] {
        let file = File::of(Op(code, 0, &[]), &x, result);
        let [a, b] = [Rounding::LiteRt, Rounding::Micro]
            .map(|own| file.result(own).unwrap().cast_to_vec::<i32>());
        assert!(a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= 1), "{a:?} {b:?}");
    }
}

#[test]
fn long_rows_get_their_rounded_probabilities() {
    for (len, code) in [(4, 64), (500, 1), (1000, 0), (10_000, 0)] {
        let x = filled(U8, &[1, len], &[7]).scaled(0.1, 0);
        File::of(SOFTMAX, &[x], codes(U8, 1.0 / 256.0, 0)).gives(&[1, len], &vec![code; len]);
    }
    // One logit is 1,000 times as likely as each of 1,000 others.
    let x =
        filled(U8, &[1001], &[vec![100], vec![0; 1000]].concat()).scaled(1000f32.ln() / 100.0, 0);
    let wanted = [vec![128], vec![0; 1000]].concat();
    File::of(SOFTMAX, &[x], codes(U8, 1.0 / 256.0, 0)).gives(&[1001], &wanted);
}

#[test]
fn contractions() {
    let by_channel = |own: Operand, axis, scales: [f32; 2]| Operand {
        scales: scales.into(),
        zeros: vec![0; 2],
        axis,
        ..own
    };
    let sums = by_channel(ints(&[900, -700]), 0, [3e-4, 6e-4]);
    let filter = by_channel(scattered(I8, &[1, 2, 2, 2]), 3, [0.01, 0.02]);
    let operands = [image(I8, &[1, 3, 3, 1]), filter, sums];
    File::of(Op(4, 2, &[0, 2, 2, 2]), &operands, codes(I8, 0.11, 4))
        .gives(&[1, 2, 2, 2], &[8, -14, 11, 19, 35, 1, -11, 9]);
    let filter = scattered(U8, &[1, 3, 3, 2]).scaled(0.01, 131);
    let operands = [ints(&[1, 2, 4, 1]), filter, image(U8, &[1, 1, 2, 2])];
    File::of(Op(67, 49, &[0, 2, 2]), &operands, codes(U8, 0.07, 100))
        .gives(&[1, 2, 4, 1], &[154, 81, 27, 160, 75, 141, 127, 25]);
    let operands = [image(I8, &[2, 2, 3]), image(I8, &[2, 3])];
    File::of(Op(126, 101, &[0, 1]), &operands, codes(I8, 0.2, -3))
        .gives(&[2, 2, 2], &[39, 27, 27, 28, 11, -17, -24, -31]);
}

#[test]
fn curves() {
    let curve = |op: Op<'_>, result| File::of(op, &[image(I8, &[8])], result);
    curve(Op(14, 0, &[]), codes(I8, 1.0 / 256.0, -128))
        .gives(&[8], &[-108, 52, -70, -65, 70, -94, -112, -77]);
    curve(Op(28, 0, &[]), codes(I8, 1.0 / 128.0, 0))
        .gives(&[8], &[-126, 90, -108, -103, 108, -122, -127, -113]);
    curve(Op(117, 0, &[]), codes(I8, 0.017, -100))
        .gives(&[8], &[-113, -67, -121, -121, -49, -121, -107, -122]);
    curve(Op(98, 75, &[bits(0.2)]), codes(I8, 0.02, -70))
        .gives(&[8], &[-95, -26, -83, -81, -8, -89, -98, -84]);
    curve(Op(98, 75, &[bits(-0.5)]), codes(I8, 0.03, 0))
        .gives(&[8], &[41, 29, 20, 18, 41, 31, 45, 23]);
    curve(Op(20, 0, &[]), codes(I8, 0.012, 5)).gives(&[8], &[-78, 77, -78, -78, 88, -78, -78, -78]);
    curve(Op(150, 116, &[1]), codes(I8, 0.02, -90))
        .gives(&[8], &[-91, -55, -97, -97, -35, -93, -90, -96]);
    curve(Op(101, 0, &[]), codes(I8, 0.021, -128))
        .gives(&[8], &[-11, -87, -69, -75, -69, -39, 2, -62]);
    curve(Op(114, 0, &[]), codes(U8, 0.06, 128))
        .gives(&[8], &[87, 143, 108, 110, 149, 97, 83, 105]);
    let root = |code| {
        File::of(
            Op(code, 0, &[]),
            &[scattered(I8, &[8]).scaled(0.03, -128)],
            codes(I8, 0.015, -128),
        )
    };
    root(75).gives(&[8], &[-57, 12, -26, -23, 18, -41, -66, -29]);
    root(76).gives(&[8], &[-66, -96, -85, -86, -98, -77, -57, -83]);
}

#[test]
fn pairs() {
    let operands = [image(I8, &[2, 4]), filled(I8, &[4], &[-90, 7, 33, 120]).scaled(0.017, 2)];
    let pair = |code, result| File::of(Op(code, 0, &[]), &operands, result);
    pair(0, codes(I8, 0.04, 1)).gives(&[2, 4], &[-100, 25, -17, 23, -7, -43, -54, 17]);
    pair(18, codes(I8, 0.05, 1)).gives(&[2, 4], &[78, 2, -12, -44, -37, -2, -28, -54]);
    pair(42, codes(I8, 0.1, 1)).gives(&[2, 4], &[17, 103, -22, -5, -7, -128, -51, -6]);
    pair(54, codes(I8, 0.03, 1)).gives(&[2, 4], &[127, 30, -21, -73, 42, -4, -47, -91]);
    pair(99, codes(I8, 0.1, -128)).gives(&[2, 4], &[-120, -122, -97, -31, -50, -90, -22, -13]);
    pair(58, empty(Bool, &[])).gives(&[2, 4], &[1, 0, 1, 1, 0, 1, 1, 1]);
}

#[test]
fn rows() {
    let x = [image(I8, &[2, 4])];
    File::of(SOFTMAX, &x, codes(I8, 1.0 / 256.0, -128))
        .gives(&[2, 4], &[-121, 69, -104, -101, 97, -118, -124, -111]);
    File::of(Op(50, 0, &[]), &x, codes(I8, 1.0 / 16.0, 127))
        .gives(&[2, 4], &[70, 123, 89, 91, 125, 75, 62, 83]);
    File::of(Op(11, 0, &[]), &x, codes(I8, 1.0 / 128.0, 0))
        .gives(&[2, 4], &[-102, 36, -51, -46, 42, -63, -92, -47]);
    let x = [image(U8, &[3, 4]), ints(&[0, -2])];
    File::of(Op(40, 27, &[1]), &x, codes(U8, 0.02, 99)).gives(&[1, 4], &[51, 24, 109, 176]);
    File::of(Op(74, 27, &[0]), &x, codes(U8, 0.07, 99)).gives(&[4], &[58, 34, 107, 165]);
}

#[test]
fn resizing() {
    let resize = |op, dtype| {
        let x = image(dtype, &[1, 2, 3, 1]);
        let result = codes(dtype, x.scales[0], x.zeros[0]);
        File::of(op, &[x, ints(&[3, 4])], result)
    };
    resize(Op(23, 15, &[0, 0, 0, 1]), I8)
        .gives(&[1, 3, 4, 1], &[-90, -21, -5, -49, -68, -8, -5, -60, -45, 4, -6, -70]);
    resize(Op(23, 15, &[0, 0, 1, 0]), I8)
        .gives(&[1, 3, 4, 1], &[-90, -16, -2, -49, -68, -4, -2, -60, -45, 7, -1, -70]);
    resize(Op(23, 15, &[0, 0, 0, 1]), U8)
        .gives(&[1, 3, 4, 1], &[166, 75, 91, 207, 189, 88, 91, 197, 211, 100, 90, 186]);
    resize(Op(97, 74, &[1, 0]), U8)
        .gives(&[1, 3, 4, 1], &[166, 21, 21, 207, 211, 33, 33, 186, 211, 33, 33, 186]);
}

#[test]
fn joining_and_padding() {
    let parts = [image(U8, &[4]), scattered(U8, &[4]).scaled(0.011, 30)];
    File::of(Op(2, 10, &[0]), &parts, codes(U8, 0.03, 120))
        .gives(&[8], &[166, 21, 207, 211, 170, 117, 185, 186]);
    let operands = [filled(I8, &[1], &[5]).scaled(1.0, -7), filled(I32, &[1, 2], &[1, 2])];
    File::of(Op(34, 0, &[]), &operands, codes(I8, 1.0, -7)).gives(&[4], &[-7, 5, -7, -7]);
}

#[test]
fn an_lstm_in_fixed_point() {
    let [matrix, other] = [[3, 2], [3, 3]].map(|shape| scattered(I8, &shape).scaled(0.004, 0));
    let state = |dtype, scale, zero| Operand {
        is_variable: true,
        ..empty(dtype, &[1, 3]).scaled(scale, zero)
    };
    let operands = [
        image(I8, &[1, 4, 2]),
        matrix,
        other,
        bias(&[5000, -900, 0], 1.2e-4),
        state(I8, 0.003, 9),
        state(I16, 1.0 / 2048.0, 0),
    ];
    let mut file = File::of(Op(44, 71, &[4]), &operands, codes(I8, 0.003, 9));
    file.inputs.clear();
    file.operators[0].inputs =
        [&[0][..], &[1; 4], &[2; 4], &[-1; 3], &[3; 4], &[-1, -1, 4, 5]].concat();
    file.operators[0].intermediates = vec![6; 5];
    file.gives(&[1, 4, 3], &[127, 31, -13, 127, 53, -8, 73, 24, 55, 127, 93, 25]);
}

#[test]
fn hybrid_weights_become_floats() {
    let signed = filled(I8, &[1, 2], &[-3, 4]).scaled(0.5, 0);
    let (as_unsigned, four_bits) = (
        Operand { ty: 3, ..signed.clone() },
        Operand { ty: 17, data: vec![0x4d], ..signed.clone() },
    );
    for weights in [signed, as_unsigned, four_bits] {
        let operands = [filled(F32, &[1, 2], &[0.1, 1.0]), weights];
        File::of(FULLY_CONNECTED, &operands, empty(F32, &[])).gives(&[1, 1], &[1.85]);
    }
}
