//! Fourier transforms, windows and the mel scale.

use std::f64::consts::TAU;

use seafan_graph::primitives::Span;
use seafan_graph::{Check, Dim, Var, ensure, refuse};
use seafan_tensor::DType;

use super::slicing::fitted;
use crate::import::Node;
use crate::views::scalar;

operators! { |n|
    "DFT" ["axis", "inverse", "onesided"] => dft(n)?;
    "STFT" ["onesided"] => stft(n)?;
    "HannWindow" ["output_datatype", "periodic"] => cosine_window(n, [0.5, 0.5, 0.0])?;
    "HammingWindow" ["alpha", "beta", "output_datatype", "periodic"] => {
        let (alpha, beta) = if n.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
        cosine_window(n, [n.float_or("alpha", alpha)?, n.float_or("beta", beta)?, 0.0])?
    };
    "BlackmanWindow" ["output_datatype", "periodic"] => cosine_window(n, [0.42, 0.5, 0.08])?;
    "MelWeightMatrix" ["output_datatype"] => mel_weights(n)?;
}

/// The transform along the axis before the last, which holds one part of each number or two.
fn spectrum<'g>(n: &Node<'_, 'g>, x: Var<'g>, one_sided: bool) -> Check<Var<'g>> {
    if !one_sided {
        return Ok(complex(n, x)?.fft(-1));
    }
    ensure!(n.number(x.dim(-1))? == 1, "a one-sided transform takes real numbers");
    Ok(x.squeeze(-1).rfft(-1))
}

fn complex<'g>(n: &Node<'_, 'g>, x: Var<'g>) -> Check<Var<'g>> {
    let parts @ (1 | 2) = n.number(x.dim(-1))? else {
        refuse!("the last size must be 1, for real numbers, or 2, for complex ones")
    };
    Ok(fitted(x.reshape(x.shape().with(x.rank() - 1, parts)), &2.into()))
}

fn optional_size(n: &Node<'_, '_>, input: usize) -> Check<Option<Dim>> {
    n.optional(input)?.map(|var| n.size(var)).transpose()
}

fn dft<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (x, inverse, one_sided) =
        (n.input(0)?, n.flag("inverse", false)?, n.flag("onesided", false)?);
    let axis = x.axis(match n.optional(2)? {
        Some(axis) => n.value(axis.cast(DType::I64))?.item::<i64>()? as isize,
        None => n.axis("axis", if n.opset < 20 { 1 } else { -2 })?,
    })? as isize;
    ensure!(axis + 1 < x.rank() as isize, "the last axis holds the parts of complex numbers");
    let given = x.dim(axis);
    let len =
        optional_size(n, 1)?.unwrap_or(if inverse && one_sided { (given - 1) * 2 } else { given });
    let count = if inverse && one_sided { &len / 2 + 1 } else { len.clone() };
    let signal = fitted(x.widened()?.transpose(axis, -2).t(), &count).t();
    let result = match (inverse, one_sided) {
        (false, _) => spectrum(n, signal, one_sided)?,
        (true, false) => complex(n, signal)?.ifft(-1),
        (true, true) => complex(n, signal)?.irfft(-1, len).unsqueeze(-1),
    };
    Ok(result.transpose(axis, -2).retyped(x.dtype()))
}

fn stft<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (x, step, window) = (n.input(0)?, n.size(n.input(1)?)?, n.optional(2)?);
    // PyTorch leaves out the last axis of a real signal.
    let x = if x.rank() == 2 { x.unsqueeze(2) } else { x };
    ensure!(x.rank() == 3, "it takes [batch, samples, 1 or 2]");
    ensure!(step.bounds().1 > 0, "the step must be at least 1");
    let len = optional_size(n, 3)?.or(window.map(|window| window.dim(0))).unwrap_or(x.dim(1));
    let starts = n.g.arange((x.dim(1) - &len) / &step + 1) * step;
    let window = window.map(|window| window.reshape([&len]).widened()).transpose()?;
    let frames = x.widened()?.take(1, starts.unsqueeze(1) + n.g.arange(&len));
    let frames = window.map_or(frames, |window| frames * window.unsqueeze(1));
    Ok(spectrum(n, frames, n.flag("onesided", true)?)?.retyped(x.dtype()))
}

fn output_type(n: &Node<'_, '_>) -> Check<DType> {
    Ok(n.dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// `a - b cos(angle) + c cos(2 angle)`, over one turn.
fn cosine_window<'g>(n: &Node<'_, 'g>, [a, b, c]: [f64; 3]) -> Check<Var<'g>> {
    let len = n.size(n.input(0)?)?;
    let period = if n.flag("periodic", true)? { len.clone() } else { (&len - 1).greatest(1) };
    let angles = n.g.arange(len).cast(DType::F64) * TAU / period;
    Ok((a - angles.cos() * b + (angles * 2).cos() * c).retyped(output_type(n)?))
}

/// Triangles whose corners are evenly spaced in `log(1 + hertz / 700)`, and rounded down to bins.
fn mel_weights<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (bands, len) = (n.size(n.input(0)?)?, n.size(n.input(1)?)?);
    let [rate, lowest, highest] =
        [n.input(2)?, n.input(3)?, n.input(4)?].map(|var| scalar(var).cast(DType::F64));
    let [low, high] = [lowest, highest].map(|hertz| (hertz / 700).log1p());
    let mels = n.g.arange(&bands + 2).cast(DType::F64) * ((high - low) / (&bands + 2)) + low;
    let corners = (mels.expm1() * 700 * (&len + 1) / rate).floor();
    let [start, peak, end] = [0, 1, 2].map(|first| corners.slice_span(0, Span::new(first, &bands)));
    let bins = n.g.arange(len / 2 + 1).cast(DType::F64).unsqueeze(1);
    let slope =
        bins.less(peak).select((bins - start) / (peak - start), (end - bins) / (end - peak));
    Ok(bins.equal(peak).select(1, slope.maximum(0)).retyped(output_type(n)?))
}
