//! The short-time Fourier transform.

use std::f64::consts::TAU;

use seafan_tensor::DType;

use crate::primitives::Span;
use crate::{Check, Dim, Graph, Var};

/// The position of each sample of each frame, counted from the start of the first.
fn positions<'g>(frames: Dim, window: Var<'g>, hop: usize) -> Check<Var<'g>> {
    ensure!(window.rank() == 1, "the window must be a vector");
    ensure!(hop > 0, "the hop must be at least 1");
    let g = window.graph();
    Ok(g.arange(frames).unsqueeze(1) * hop as i64 + g.arange(window.dim(0)))
}

impl Graph {
    /// The periodic Hann window, which is the usual one for [`Var::stft`].
    #[track_caller]
    pub fn hann_window(&self, dtype: DType, len: impl Into<Dim>) -> Var<'_> {
        let len = len.into();
        self.call("hann_window", &[], || {
            (0.5 - (self.arange(&len).cast(DType::F64) * TAU / len.clone()).cos() * 0.5).cast(dtype)
        })
    }
}

impl<'g> Var<'g> {
    /// The spectra of real signals `[.., samples]`, as `[.., frames, bins, 2]`. Each frame is as long
    /// as the window, by which it is multiplied, and is centred `hop` samples after the one before.
    /// The first is centred on the first sample, and the signal is mirrored at both ends.
    #[track_caller]
    pub fn stft(self, window: Var<'g>, hop: usize) -> Var<'g> {
        self.graph().try_call("stft", &[self, window], || {
            let (samples, len) = (self.dim(self.axis(-1)? as isize), window.dim(0));
            let frames = (&samples - (&len - &len / 2 * 2)) / hop.max(1) + 1;
            let ahead = (positions(frames, window, hop)? - &len / 2).abs();
            let mirrored = ahead.minimum(-ahead + (&samples - 1) * 2);
            let is_long = self.graph().size(&len / 2).less(samples);
            let signal = self.requiring(is_long, "the signal must be longer than half the window");
            Ok((signal.take(-1, mirrored) * window).rfft(-1))
        })
    }

    /// The inverse of [`Var::stft`], with so many `samples`. One that no window covers is NaN.
    #[track_caller]
    pub fn istft(self, window: Var<'g>, hop: usize, samples: impl Into<Dim>) -> Var<'g> {
        self.graph().try_call("istft", &[self, window], || {
            let [.., frames, _, _] = &self.shape()[..] else {
                refuse!("it takes [.., frames, bins, 2]")
            };
            let (places, len) = (positions(frames.clone(), window, hop)?, window.dim(0));
            let kept = Span::new(&len / 2, samples);
            let end = (frames * hop + &len).greatest(&kept.start + &kept.len);
            let overlapped = |parts: Var<'g>| {
                let parts = parts.flatten(-2);
                let (last, dtype) = (parts.rank() - 1, parts.dtype());
                let zeros = self.graph().full(dtype, parts.shape().with(last, &end), 0);
                let sums = zeros.scatter_add(-1, places.along(last, last + 1), parts);
                sums.slice_span(-1, kept.clone())
            };
            let weights = overlapped(window.square().broadcast_to(places.shape()));
            Ok(overlapped(self.irfft(-1, len) * window) / weights)
        })
    }
}
