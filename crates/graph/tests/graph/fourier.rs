//! Fourier transforms, on the reference.

use std::f64::consts::TAU;

use seafan_graph::Graph;
use seafan_tensor::DType::F64;

use crate::finite_differences::check;
use crate::support::*;
use crate::vmap::{self, assert_same, smooth};

#[test]
fn a_transform_is_the_sum_that_defines_it() {
    for len in [1, 2, 7, 12, 600] {
        let g = Graph::new();
        let x = smooth(&g, &[len, 2]);
        let given = values(x);
        let bin = |k: usize| {
            given.chunks(2).enumerate().fold([0.0; 2], |[re, im], (t, own)| {
                let (sin, cos) = (-TAU * (k * t) as f64 / len as f64).sin_cos();
                [re + own[0] * cos - own[1] * sin, im + own[0] * sin + own[1] * cos]
            })
        };
        assert_is(x.fft(0), &[len, 2], &Vec::from_iter((0..len).flat_map(bin)));
        assert_same(x.fft(-1).ifft(-1), x);
    }
}

#[test]
fn real_signals_give_half_of_the_spectrum_on_the_last_of_the_axes() {
    let g = Graph::new();
    for len in [4, 5] {
        let x = smooth(&g, &[3, len, 2]);
        let whole = g.stack(-1, &[x, x.full_like(0)]).fft([0, 1]);
        assert_same(x.rfft([0, 1]), whole.slice(1, ..3));
        assert_same(x.rfft([0, 1]).irfft([0, 1], len), x);
    }
    assert_says(smooth(&g, &[4, 3]).fft(0).check(), &["fft", "complex"]);
    assert_says(smooth(&g, &[4, 2]).irfft(0, 4).check(), &["irfft", "bins"]);
}

#[test]
fn frames_are_centred_and_the_signal_is_mirrored() {
    let g = Graph::new();
    // Its frames are 3 2 1 2, then 1 2 3 4, and 3 4 5 4.
    let spectra = vector(&g, &[1., 2., 3., 4., 5.]).stft(g.full(F64, [4], 1), 2);
    assert_is(spectra, &[3, 3, 2], &[8, 0, 2, 0, 0, 0, 10, 0, -2, 2, -2, 0, 16, 0, -2, 0, 0, 0]);
    assert_is(g.hann_window(F64, 4), &[4], &[0., 0.5, 1., 0.5]);
    for (len, hop, samples) in [(8, 2, 21), (7, 3, 20)] {
        let (x, window) = (smooth(&g, &[2, samples]), g.hann_window(F64, len));
        assert_same(x.stft(window, hop).istft(window, hop, samples), x);
    }
    assert_says(smooth(&g, &[4]).stft(g.hann_window(F64, 8), 2).eval(), &["half the window"]);
    assert!(values(spectra.istft(g.full(F64, [4], 1), 2, 7))[6].is_nan());
}

#[test]
fn they_have_two_derivatives_and_can_be_mapped() {
    check(&[&[2, 3, 2]], |x| x[0].fft([0, 1]).sin().ifft(1));
    for len in [4, 5] {
        check(&[&[len, 2]], |x| x[0].rfft(0).sin().irfft(0, len));
    }
    check(&[&[9], &[4]], |x| x[0].stft(x[1], 2).sin().istft(x[1] + 2, 2, 9));
    vmap::check(&[&[2, 5]], |x| x[0].rfft([0, 1]).sin().ifft(0).irfft(1, 4));
}
