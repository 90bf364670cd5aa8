//! Fourier transforms, windows and the mel scale.

use std::f64::consts::TAU;

use seafan_graph::primitives::Span;
use seafan_graph::{Check, Dim, Var, ensure, refuse};
use seafan_tensor::DType;

use super::slicing::fitted;
use crate::import::Node;
use crate::views::scalar;

/// A transform of up to this length is one matrix product, and a longer one is split into factors.
const LONGEST_DIRECT: usize = 512;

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

/// A complex tensor, which is real if it has no imaginary part.
#[derive(Clone, Copy)]
struct Complex<'g> {
    real: Var<'g>,
    imaginary: Option<Var<'g>>,
}

impl<'g> Complex<'g> {
    /// From a last axis of one or two parts.
    fn of(n: &Node<'_, 'g>, x: Var<'g>) -> Check<Self> {
        let count @ (1 | 2) = n.number(x.dim(-1))? else {
            refuse!("the last size must be 1, for real numbers, or 2, for complex ones")
        };
        let parts = x.widened()?.split(-1, vec![1; count as usize]);
        Ok(Complex {
            real: parts[0].squeeze(-1),
            imaginary: parts.get(1).map(|part| part.squeeze(-1)),
        })
    }

    fn stacked(self) -> Var<'g> {
        let parts: Vec<_> = [self.real].into_iter().chain(self.imaginary).collect();
        self.real.graph().stack(-1, &parts)
    }

    fn map(self, map: impl Fn(Var<'g>) -> Var<'g>) -> Self {
        Complex { real: map(self.real), imaginary: self.imaginary.map(map) }
    }

    /// The `product` with the matrix `exp(sign * 2πi * row * column / period)` of this shape.
    fn turned(
        self,
        shape: [&Dim; 2],
        period: &Dim,
        sign: f64,
        product: fn(Var<'g>, Var<'g>) -> Var<'g>,
    ) -> Self {
        let g = self.real.graph();
        let steps = g.arange(shape[0]).unsqueeze(1) * g.arange(shape[1]) % period.clone();
        let angles = steps.cast(DType::F64) * (sign * TAU) / period.clone();
        let [cos, sin] = [angles.cos(), angles.sin()].map(|part| part.cast(self.real.dtype()));
        let (real, imaginary) = (product(self.real, cos), product(self.real, sin));
        Complex {
            real: self.imaginary.map_or(real, |own| real - product(own, sin)),
            imaginary: Some(self.imaginary.map_or(imaginary, |own| imaginary + product(own, cos))),
        }
    }

    /// The first `bins` of the unscaled transform along the last axis, by Cooley and Tukey's method.
    fn transform(self, bins: &Dim, sign: f64) -> Self {
        let (len, shape) = (self.real.dim(-1), self.real.shape());
        let factor = len.size().filter(|&len| len > LONGEST_DIRECT).and_then(|len| {
            (2..=len.isqrt().min(LONGEST_DIRECT)).rev().find(|factor| len % factor == 0)
        });
        let Some(rows) = factor.map(Dim::from) else {
            return self.turned([&len, bins], &len, sign, Var::matmul);
        };
        let columns = &len / &rows;
        let folded = [&shape[..shape.len() - 1], &[rows.clone(), columns.clone()]].concat();
        self.map(|part| part.reshape(folded.clone()).t())
            .transform(&rows, sign)
            .turned([&columns, &rows], &len, sign, |a, b| a * b)
            .map(Var::t)
            .transform(&columns, sign)
            .map(|part| part.t().flatten(-2).slice_span(-1, Span::new(0, bins)))
    }

    fn spectrum(self, one_sided: bool) -> Check<Self> {
        ensure!(!one_sided || self.imaginary.is_none(), "a one-sided transform takes real numbers");
        let len = self.real.check()?.dim(-1);
        Ok(self.transform(&if one_sided { len / 2 + 1 } else { len }, -1.0))
    }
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
    let signal = Complex::of(n, x)?.map(|part| part.transpose(axis, -1));
    let given = x.dim(axis);
    let len =
        optional_size(n, 1)?.unwrap_or(if inverse && one_sided { (given - 1) * 2 } else { given });
    let back = |spectrum: Complex<'g>| spectrum.transform(&len, 1.0).map(|part| part / len.clone());
    let result = match (inverse, one_sided) {
        (false, _) => signal.map(|part| fitted(part, &len)).spectrum(one_sided)?,
        (true, false) => back(signal.map(|part| fitted(part, &len))),
        // The missing half is the conjugate of the given one, backwards.
        (true, true) => {
            let (bins, mirrored) = (n.g.arange(&len), n.g.size(&len) - n.g.arange(&len));
            let mut whole =
                signal.map(|part| fitted(part, &(&len / 2 + 1)).take(-1, bins.minimum(mirrored)));
            whole.imaginary = whole.imaginary.map(|part| mirrored.less(bins).select(-part, part));
            Complex { imaginary: None, ..back(whole) }
        }
    };
    Ok(result.map(|part| part.transpose(axis, -1)).stacked().retyped(x.dtype()))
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
    let frames = Complex::of(n, x)?
        .map(|part| part.take(1, starts.unsqueeze(1) + n.g.arange(&len)))
        .map(|part| window.map_or(part, |window| part * window));
    Ok(frames.spectrum(n.flag("onesided", true)?)?.stacked().retyped(x.dtype()))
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
