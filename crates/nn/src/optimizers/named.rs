//! The optimizers that the command and the packages offer by name.

use seafan_graph::{Result, ensure, refuse};

use super::{Adam, AdamW, Configured, Sgd};

impl Configured {
    /// `adam`, `adamw` or `sgd`. What is left out has the optimizer's own default.
    pub fn by_name(
        name: &str,
        rate: f64,
        momentum: Option<f64>,
        weight_decay: Option<f64>,
    ) -> Result<Configured> {
        let (inertia, decay) = (momentum.unwrap_or(0.0), weight_decay.unwrap_or(0.0));
        for (what, value) in [("learning rate", rate), ("weight decay", decay)] {
            let fits = (0.0..f64::INFINITY).contains(&value);
            ensure!(fits, Argument, "the {what} must be finite and at least 0, not {value}");
        }
        ensure!((0.0..1.0).contains(&inertia), Argument, "the momentum must be in [0, 1)");
        Ok(match name {
            "sgd" => Configured::new(Sgd::new(rate).momentum(inertia).weight_decay(decay)),
            _ if momentum.is_some() => refuse!(Argument, "momentum is for sgd"),
            "adam" => Configured::new(Adam::new(rate).weight_decay(decay)),
            "adamw" => Configured::new(
                weight_decay.into_iter().fold(AdamW::new(rate), AdamW::weight_decay),
            ),
            other => refuse!(Argument, "the optimizer must be adam, adamw or sgd, not {other:?}"),
        })
    }
}
