//! Operators on floats. The values that are wanted are those of LiteRT's reference kernels.

use seafan_tensor::DType::{F32, I32};

use super::support::*;

fn of(op: Op<'_>, operands: &[Operand]) -> File {
    File::of(op, operands, empty(F32, &[]))
}

fn plain(code: i32, operands: &[Operand]) -> File {
    of(Op(code, 0, &[]), operands)
}

fn pairs(values: &[i32]) -> Operand {
    filled(I32, &[values.len() / 2, 2], values)
}

#[test]
fn slices() {
    let x = || counting(&[2, 3, 4]);
    let ranges = [x(), ints(&[-1, 0, 9]), ints(&[0, 0, 0]), ints(&[1, 2, -2])];
    of(Op(45, 32, &[0, 2, 0, 0, 1]), &ranges).gives(&[2, 2], &[15, 13, 23, 21]);
    let ranges = [x(), ints(&[0, 0, 3]), ints(&[0, 0, 4]), ints(&[1, 1, 1])];
    of(Op(45, 32, &[0, 0, 1, 2, 0]), &ranges).gives(&[2, 3, 1, 1], &[3, 7, 11, 15, 19, 23]);
    plain(65, &[x(), ints(&[1, 1, 2]), ints(&[1, -1, 2])]).gives(&[1, 2, 2], &[18, 19, 22, 23]);
    of(Op(100, 77, &[0]), &[counting(&[3]), pairs(&[2, 1])]).gives(&[6], &[2, 1, 0, 1, 2, 1]);
    of(Op(100, 77, &[1]), &[counting(&[3]), pairs(&[2, 1])]).gives(&[6], &[1, 0, 0, 1, 2, 2]);
    plain(69, &[counting(&[2, 2]), ints(&[1, 2])]).gives(&[2, 4], &[0, 1, 0, 1, 2, 3, 2, 3]);
}

#[test]
fn blocks() {
    of(Op(26, 19, &[2]), &[counting(&[1, 2, 4, 1])])
        .gives(&[1, 1, 2, 4], &[0, 1, 4, 5, 2, 3, 6, 7]);
    of(Op(5, 94, &[2]), &[counting(&[1, 1, 2, 4])]).gives(&[1, 2, 4, 1], &[0, 1, 4, 5, 2, 3, 6, 7]);
    let operands = |shape| [counting(shape), ints(&[2, 2]), pairs(&[0, 0, 1, 0])];
    plain(38, &operands(&[1, 2, 3, 1])).gives(&[4, 1, 2, 1], &[0, 1, 0, 2, 0, 4, 3, 5]);
    plain(37, &operands(&[4, 1, 2, 1])).gives(&[1, 2, 3, 1], &[2, 1, 3, 6, 5, 7]);
}

#[test]
fn indices() {
    let operands = [counting(&[2, 3]), pairs(&[1, 2, 0, 1])];
    of(Op(36, 23, &[1, 1]), &operands).gives(&[2, 2], &[1, 2, 3, 4]);
    plain(107, &operands).gives(&[2], &[5, 1]);
    let [on, off] = [7.0, 1.0].map(|value| filled(F32, &[], &[value]));
    of(Op(85, 61, &[0]), &[ints(&[2, 0]), filled(I32, &[], &[3]), on, off])
        .gives(&[3, 2], &[1, 7, 1, 1, 7, 1]);
}

#[test]
fn a_sparse_matrix_is_made_dense() {
    let matrix = |columns: [i32; 3]| {
        let sparse = Some([vec![0, 2, 3], columns.into()]);
        plain(124, &[Operand { shape: vec![2, 3], sparse, ..filled(F32, &[3], &[7, 8, 9]) }])
    };
    matrix([0, 2, 1]).gives(&[2, 3], &[7, 0, 8, 0, 9, 0]);
    assert!(matrix([0, 3, 1]).load().unwrap_err().to_string().contains("position 3"));
}

#[test]
fn sparse_data_of_four_bits_is_refused() {
    let sparse = Some([vec![0, 1, 2], vec![0, 1]]);
    let matrix = Operand { ty: 17, shape: vec![2, 2], sparse, data: vec![0x21, 0], ..ints(&[]) };
    assert!(plain(124, &[matrix]).load().unwrap_err().to_string().contains("sparse 4-bit"));
}

#[test]
fn division_rounds_down() {
    let operands = [ints(&[7, -7, 7, -6]), ints(&[2, 2, -2, 2])];
    File::of(Op(90, 0, &[]), &operands, empty(I32, &[])).gives(&[4], &[3, -4, -4, -3]);
    File::of(Op(95, 0, &[]), &operands, empty(I32, &[])).gives(&[4], &[1, 1, -1, 0]);
}

#[test]
fn a_spectrum_survives_reshaping() {
    let complex = || Operand { ty: 8, ..Operand::default() };
    let spectrum = File::of(Op(131, 0, &[]), &[counting(&[2, 3]), ints(&[2, 4])], complex());
    let spectrum = spectrum.then(Op(22, 0, &[]), &[ints(&[-1])], complex());
    spectrum.clone().then(Op(133, 0, &[]), &[], empty(F32, &[])).gives(&[6], &[0, -5, 0, 0, 3, 0]);
    spectrum
        .then(Op(135, 0, &[]), &[], empty(F32, &[]))
        .gives(&[6], &[15.0, 6.40312, 5.0, 9.0, 3.0, 3.0]);
}

#[test]
fn an_lstm_carries_its_state() {
    let [zero, one] = [0.0, 1.0].map(|value| filled(F32, &[1, 1], &[value]));
    let operands = [filled(F32, &[1, 2, 1], &[1.0, -0.5]), zero, one, filled(F32, &[1], &[0.0])];
    let mut file = of(Op(44, 71, &[4]), &operands);
    // All the weights are 1, and there are no peepholes and no projection.
    file.operators[0].inputs = [&[0][..], &[2; 8], &[-1; 3], &[3; 4], &[-1; 2], &[1; 2]].concat();
    let step = |(output, cell): (f64, f64), x: f64| {
        let gate = 1.0 / (1.0 + (-x - output).exp());
        let cell = gate * (cell + (x + output).tanh());
        (gate * cell.tanh(), cell)
    };
    let first = step((0.0, 0.0), 1.0);
    file.gives(&[1, 2, 1], &[first.0, step(first, -0.5).0]);
}
