//! Discrete Fourier transforms. A last axis of 2 holds the parts of a complex number.

use std::f64::consts::TAU;

use seafan_tensor::DType;

use crate::operation::exactly;
use crate::primitives::Span;
use crate::{Axes, Axis, Backward, Check, Dim, Op, Operation, Passage, Type, Var};

/// In a body, a transform of up to this length is one matrix product. A longer one is split.
const LONGEST_DIRECT: usize = 512;

/// A transform along one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fourier {
    /// What it goes from, or back to.
    pub signal: Signal,
    /// Whether it goes back, and so turns the other way.
    pub inverse: bool,
    /// Whether it divides by the signal's length.
    pub scaled: bool,
}

/// The signal of a [`Fourier`] transform.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    /// Complex numbers along this axis.
    Complex(usize),
    /// So many real numbers along the last axis. Their spectrum is its first half.
    Real(Dim),
}

impl Operation for Fourier {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [x] = exactly(operands)?;
        ensure!(x.dtype.is_float(), "it takes floats: cast the operand");
        let shape = match (&self.signal, &x.shape[..]) {
            (Signal::Real(len), [batch @ .., _]) if !self.inverse => {
                [batch, &[len / 2 + 1, 2.into()]].concat()
            }
            (Signal::Real(len), [batch @ .., bins, parts]) if parts.is(2) => {
                bins.unify(&(len / 2 + 1), "the bins that there are and those of that length")?;
                [batch, std::slice::from_ref(len)].concat()
            }
            (Signal::Complex(axis), [.., parts]) if parts.is(2) && axis + 1 < x.rank() => {
                x.shape.to_vec()
            }
            _ => refuse!("it takes complex numbers, whose two parts are a last axis"),
        };
        let len = match &self.signal {
            Signal::Complex(axis) => &x.shape[*axis],
            Signal::Real(len) => len,
        };
        ensure!(len.bounds().1 > 0, "a signal needs at least one sample");
        Ok(vec![Type::new(x.dtype, shape)])
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let (x, sign) = (*operands.first()?, if self.inverse { 1.0 } else { -1.0 });
        let (result, len) = match &self.signal {
            &Signal::Complex(axis) => {
                let (len, turned) =
                    (x.dim(axis as isize), |x: Var<'g>| x.transpose(axis as isize, -1));
                (Complex::of(x).map(turned).transform(&len, sign).map(turned).stacked(), len)
            }
            Signal::Real(len) if self.inverse => {
                let half = Complex::of(x * repeats(x, len));
                let filled = half.map(|part| {
                    part.place(
                        Span::whole(&part.shape()),
                        part.shape().with(part.rank() - 1, len),
                        0,
                    )
                });
                (filled.transform(len, sign).real, len.clone())
            }
            Signal::Real(len) => {
                let signal = Complex { real: x, imaginary: None };
                (signal.transform(&(len / 2 + 1), sign).stacked(), len.clone())
            }
        };
        Some(vec![if self.scaled { result / len } else { result }])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (d, back) = (at.gradient(0), Fourier { inverse: !self.inverse, ..self.clone() });
        Ok(vec![Some(match &self.signal {
            Signal::Complex(_) => d.apply(back),
            Signal::Real(len) if self.inverse => d.apply(back) * repeats(d, len),
            Signal::Real(len) => (d * (1 / repeats(d, len))).apply(back),
        })])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        let signal = match &self.signal {
            &Signal::Complex(own) if axis.position != Some(axis.result.len() - 1) => {
                Signal::Complex(axis.beside(own)?)
            }
            Signal::Real(len) => {
                let batch = axis.result.len() - if self.inverse { 1 } else { 2 };
                axis.position.is_none_or(|own| own < batch).then(|| Signal::Real(len.clone()))?
            }
            Signal::Complex(_) => return None,
        };
        axis.through(Fourier { signal, ..*self })
    }

    fn map_sizes(&self, map: &mut dyn FnMut(&Dim) -> Dim) -> Option<Op> {
        let Signal::Real(len) = &self.signal else { return None };
        Some(Fourier { signal: Signal::Real(map(len)), ..*self }.into())
    }
}

/// How often each part of a half spectrum stands in the whole one, in the type of `like`.
fn repeats<'g>(like: Var<'g>, len: &Dim) -> Var<'g> {
    let bins = like.graph().arange(len / 2 + 1);
    let has_mirror = bins.greater(0) & (bins * 2).less(len.clone());
    (has_mirror.cast(like.dtype()) + 1).unsqueeze(1).broadcast_to([len / 2 + 1, 2.into()])
}

/// A complex tensor, which is real if it has no imaginary part.
#[derive(Clone, Copy)]
struct Complex<'g> {
    real: Var<'g>,
    imaginary: Option<Var<'g>>,
}

impl<'g> Complex<'g> {
    fn of(x: Var<'g>) -> Self {
        Complex {
            real: x.slice(-1, ..1).squeeze(-1),
            imaginary: Some(x.slice(-1, 1..).squeeze(-1)),
        }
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
}

impl<'g> Var<'g> {
    operations! { -> Var<'g>;
        /// The Fourier transform along these axes, of any length. The last axis holds the real and
        /// the imaginary part, and doesn't count: -1 is the one before it.
        fn fft(self, axes: impl Into<Axes>) => self.try_call("fft", || {
            Ok(self.transformed(&axes.into().resolve(self.rank().saturating_sub(1))?, false))
        });
        /// The inverse of [`Var::fft`], which divides by the lengths.
        fn ifft(self, axes: impl Into<Axes>) => self.try_call("ifft", || {
            Ok(self.transformed(&axes.into().resolve(self.rank().saturating_sub(1))?, true))
        });
        /// [`Var::fft`] of real numbers, which adds the axis of the parts. Of the last of the axes,
        /// which has `n` samples, it gives the first `n / 2 + 1` bins. The others mirror those.
        fn rfft(self, axes: impl Into<Axes>) => self.try_call("rfft", || {
            let (mut axes, end) = (axes.into().resolve(self.rank())?, self.rank().saturating_sub(1));
            let Some(last) = axes.pop() else { refuse!("it needs an axis") };
            let signal = Signal::Real(self.dim(last as isize));
            let half = self.move_axis(last, end).apply(Fourier { signal, inverse: false, scaled: false });
            Ok(half.move_axis(end, last).transformed(&axes, false))
        });
        /// The inverse of [`Var::rfft`], with `len` samples on the last of the axes. It ignores the
        /// imaginary parts that a real signal can't have.
        fn irfft(self, axes: impl Into<Axes>, len: impl Into<Dim>) => self.try_call("irfft", || {
            let (mut axes, end) = (axes.into().resolve(self.rank().saturating_sub(1))?, self.rank().saturating_sub(2));
            let Some(last) = axes.pop() else { refuse!("it needs an axis") };
            let back = Fourier { signal: Signal::Real(len.into()), inverse: true, scaled: true };
            Ok(self.transformed(&axes, true).move_axis(last, end).apply(back).move_axis(end, last))
        });
    }

    fn transformed(self, axes: &[usize], inverse: bool) -> Var<'g> {
        let along = |axis| Fourier { signal: Signal::Complex(axis), inverse, scaled: inverse };
        axes.iter().rfold(self, |x, &axis| x.apply(along(axis)))
    }
}
