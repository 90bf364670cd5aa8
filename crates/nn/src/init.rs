//! Initial values.

use seafan_graph::{Check, ensure};
use seafan_tensor::{DType, Tensor};

use crate::generator::Generator;

/// How a parameter's first values are drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    /// Uniform, with variance `2 / (fan in + fan out)`. Also called Xavier.
    GlorotUniform,
    /// Normal, with variance `2 / (fan in + fan out)`.
    GlorotNormal,
    /// Uniform, with variance `2 / fan in`, which suits ReLU. Also called Kaiming.
    HeUniform,
    /// Normal, with variance `2 / fan in`.
    HeNormal,
    /// Normal.
    Normal {
        /// The mean.
        mean: f64,
        /// The standard deviation.
        deviation: f64,
    },
    /// Even between two bounds.
    Uniform {
        /// The lower bound.
        low: f64,
        /// The upper bound.
        high: f64,
    },
    /// One value throughout.
    Constant(f64),
}

/// How many connections a weight makes, which sets the scale of Glorot's and He's draws.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fans {
    /// The inputs that each output sums.
    pub inputs: f64,
    /// The outputs that each input reaches.
    pub outputs: f64,
}

impl Fans {
    /// The fans of a weight `[outputs, inputs / groups, taps..]`. A linear layer has one group
    /// and no taps. Strides are not counted.
    pub fn of(shape: &[usize], groups: usize) -> Fans {
        let size = |axis: usize| shape.get(axis).map_or(1.0, |&size| size as f64);
        let taps: f64 = (2..shape.len()).map(size).product();
        Fans { inputs: size(1) * taps, outputs: size(0) / groups as f64 * taps }
    }

    /// The fans of the same weight used backwards, as in a transposed convolution.
    pub fn transposed(self) -> Fans {
        Fans { inputs: self.outputs, outputs: self.inputs }
    }
}

impl Init {
    pub(crate) fn draw(
        self,
        dtype: DType,
        shape: &[usize],
        fans: Fans,
        mut generator: Generator,
    ) -> Check<Tensor> {
        let normal = |variance: f64| (0.0, variance.sqrt());
        let uniform = |variance: f64| (-(3.0 * variance).sqrt(), 2.0 * (3.0 * variance).sqrt());
        let (glorot, he) = (2.0 / (fans.inputs + fans.outputs), 2.0 / fans.inputs);
        let ((offset, scale), unit): (_, fn(&mut Generator) -> f64) = match self {
            Init::GlorotUniform => (uniform(glorot), Generator::uniform),
            Init::GlorotNormal => (normal(glorot), Generator::normal),
            Init::HeUniform => (uniform(he), Generator::uniform),
            Init::HeNormal => (normal(he), Generator::normal),
            Init::Normal { mean, deviation } => ((mean, deviation), Generator::normal),
            Init::Uniform { low, high } => ((low, high - low), Generator::uniform),
            Init::Constant(value) => ((value, 0.0), |_| 0.0),
        };
        ensure!(
            shape.contains(&0) || offset.is_finite() && (0.0..f64::INFINITY).contains(&scale),
            "{self:?} needs finite numbers, and a spread that is not negative"
        );
        Ok(Tensor::from_scalars(dtype, shape, |_| (offset + scale * unit(&mut generator)).into())?)
    }
}
