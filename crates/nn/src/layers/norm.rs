//! Normalization layers.

use seafan_graph::{Check, Statistics, Var, ensure};

use super::{Layer, filled_form, use_layer};
use crate::{Init, Parameter, Role, Weights};

/// What the norms share: a scale that starts at one, a bias that starts at zero, and an epsilon.
#[derive(Debug)]
struct Norm {
    place: Weights,
    weight: Parameter,
    bias: Parameter,
    epsilon: f64,
}

#[track_caller]
fn constant(place: &Weights, name: &str, shape: &[usize], value: f64, role: Role) -> Parameter {
    place.create("norm", name, filled_form(shape), Init::Constant(value), role)
}

impl Norm {
    #[track_caller]
    fn new(place: &Weights, shape: &[usize]) -> Norm {
        let weight = constant(place, "weight", shape, 1.0, Role::Trainable);
        let bias = constant(place, "bias", shape, 0.0, Role::Trainable);
        Norm { place: place.clone(), weight, bias, epsilon: 1e-5 }
    }

    /// Gives `build` the scale and the bias.
    #[track_caller]
    fn forward<'g>(
        &self,
        operation: &str,
        x: Var<'g>,
        build: impl FnOnce(Var<'g>, Var<'g>) -> Check<Var<'g>>,
    ) -> Var<'g> {
        let (scale, bias) = (self.weight.var(x.graph()), self.bias.var(x.graph()));
        use_layer(&self.place, operation, &[x, scale, bias], || {
            let epsilon = self.epsilon;
            ensure!(
                (0.0..f64::INFINITY).contains(&epsilon),
                "epsilon must be finite and at least 0, not {epsilon}"
            );
            build(scale, bias)
        })
    }
}

/// Normalizes each example over its last axes, then scales by `weight` and shifts by `bias`.
#[derive(Debug)]
pub struct LayerNorm(Norm);

impl LayerNorm {
    /// A norm over the last axis, whose size is `width`.
    #[track_caller]
    pub fn new(weights: &Weights, width: usize) -> LayerNorm {
        LayerNorm::over(weights, [width])
    }

    /// A norm over several last axes, which have this shape.
    #[track_caller]
    pub fn over(weights: &Weights, shape: impl AsRef<[usize]>) -> LayerNorm {
        LayerNorm(Norm::new(weights, shape.as_ref()))
    }

    /// What is added to the variance: 1e-5 by default.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> LayerNorm {
        LayerNorm(Norm { epsilon, ..self.0 })
    }
}

impl Layer for LayerNorm {
    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        self.0.forward("layer_norm", x, |scale, bias| Ok(x.layer_norm(scale, bias, self.0.epsilon)))
    }
}

/// Normalizes each channel of `[batch, channels, ..]`, then scales by `weight` and shifts by `bias`.
///
/// A training program uses the batch's statistics, and updates `running_mean` and `running_var`.
/// Any other program uses those.
#[derive(Debug)]
pub struct BatchNorm {
    norm: Norm,
    mean: Parameter,
    variance: Parameter,
    momentum: f64,
}

impl BatchNorm {
    /// A norm of so many channels.
    #[track_caller]
    pub fn new(weights: &Weights, channels: usize) -> BatchNorm {
        BatchNorm {
            norm: Norm::new(weights, &[channels]),
            mean: constant(weights, "running_mean", &[channels], 0.0, Role::Buffer),
            variance: constant(weights, "running_var", &[channels], 1.0, Role::Buffer),
            momentum: 0.1,
        }
    }

    /// What is added to the variance: 1e-5 by default.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> BatchNorm {
        BatchNorm { norm: Norm { epsilon, ..self.norm }, ..self }
    }

    /// The weight of each new batch in the running statistics: 0.1 by default.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> BatchNorm {
        BatchNorm { momentum, ..self }
    }
}

impl Layer for BatchNorm {
    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        self.norm.forward("batch_norm", x, |scale, bias| {
            let (mean, variance) = (self.mean.state()?.clone(), self.variance.state()?.clone());
            let statistics = Statistics { mean, variance, momentum: self.momentum };
            Ok(x.batch_norm(scale, bias, &statistics, self.norm.epsilon))
        })
    }
}
