//! How a token is chosen from its logits, and when a text ends.

use fastrand::Rng;
use rustc_hash::FxHashSet;
use seafan_gguf::{Metadata, Value};
use seafan_graph::{Result, ensure, error, setters};
use serde::Deserialize;
use serde_json::json;

use crate::files::Settings;

/// What GGUF's keys for these settings start with.
const PREFIX: &str = "general.sampling.";

/// How each token is chosen, and when a text ends. The steps apply in the order of their methods, as in
/// `transformers`. By default it takes the likeliest token, until the model stops or its context is full.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampler {
    repetition_penalty: f64,
    temperature: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    pub(super) seed: Option<u64>,
    pub(super) max_tokens: usize,
    pub(super) stops: Vec<String>,
}

/// What a user chose in place of a model's own settings. Each is the [`Sampler`] method of its name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[allow(missing_docs)]
pub struct Choices {
    pub max_tokens: Option<usize>,
    pub temperature: Option<f64>,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
    pub min_p: Option<f64>,
    pub repetition_penalty: Option<f64>,
    pub seed: Option<u64>,
    pub stop: Vec<String>,
}

impl Default for Sampler {
    fn default() -> Sampler {
        Sampler {
            repetition_penalty: 1.0,
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: None,
            max_tokens: usize::MAX,
            stops: Vec::new(),
        }
    }
}

impl Sampler {
    setters! {
        /// Divides the positive logits of the tokens that the text has, and multiplies the negative
        /// ones.
        fn repetition_penalty(self, penalty: f64) => self.repetition_penalty = penalty;
        /// Divides the logits. At 0 the likeliest token is taken.
        fn temperature(self, temperature: f64) => self.temperature = temperature;
        /// Keeps so many of the likeliest tokens, or with 0 all.
        fn top_k(self, count: usize) => self.top_k = count;
        /// Keeps the fewest of the likeliest tokens that have this share of the probability.
        fn top_p(self, share: f64) => self.top_p = share;
        /// Keeps the tokens that have at least this share of the likeliest one's probability.
        fn min_p(self, share: f64) => self.min_p = share;
        /// Makes the draws the same each time.
        fn seed(self, seed: u64) => self.seed = Some(seed);
        /// Ends the text after so many new tokens.
        fn max_tokens(self, count: usize) => self.max_tokens = count;
        /// Ends the text before this string. There may be several.
        fn stop(self, text: &str) => self.stops.push(text.into());
    }

    /// The same, but for what was chosen.
    #[must_use]
    pub fn with(mut self, chosen: Choices) -> Sampler {
        macro_rules! set {
            ($($name:ident)*) => { $(self = chosen.$name.into_iter().fold(self, Sampler::$name);)* };
        }
        set!(max_tokens temperature top_k top_p min_p repetition_penalty seed);
        self.stops.extend(chosen.stop);
        self
    }

    pub(crate) fn of_folder(own: &Settings) -> Result<Sampler> {
        own.expect(&json!({
            "num_beams": 1, "no_repeat_ngram_size": 0, "typical_p": 1, "epsilon_cutoff": 0,
            "eta_cutoff": 0, "penalty_alpha": 0, "top_h": null, "guidance_scale": 1,
            "bad_words_ids": [], "suppress_tokens": [], "begin_suppress_tokens": [],
            "sequence_bias": [], "min_new_tokens": 0, "min_length": 0,
            "forced_bos_token_id": null, "forced_eos_token_id": null,
            "exponential_decay_length_penalty": null, "watermarking_config": null,
        }))?;
        let number = |key, usual| own.number(key).map(|own| own.unwrap_or(usual));
        Ok(Sampler {
            repetition_penalty: number("repetition_penalty", 1.0)?,
            temperature: if own.flag("do_sample")? == Some(true) {
                number("temperature", 1.0)?
            } else {
                0.0
            },
            top_k: number("top_k", 50.0)? as usize,
            top_p: number("top_p", 1.0)?,
            min_p: number("min_p", 0.0)?,
            max_tokens: number("max_new_tokens", f64::INFINITY)? as usize,
            stops: own
                .list("stop_strings")
                .iter()
                .filter_map(|own| Some(own.as_str()?.into()))
                .collect(),
            ..Sampler::default()
        })
    }

    pub(crate) fn of_gguf(metadata: &Metadata) -> Sampler {
        let number = |key, usual| {
            metadata.get(&format!("{PREFIX}{key}")).and_then(Value::number).unwrap_or(usual)
        };
        let own = Sampler::default()
            .repetition_penalty(number("penalty_repeat", 1.0))
            .temperature(number("temp", 0.0));
        own.top_k(number("top_k", 0.0) as usize)
            .top_p(number("top_p", 1.0))
            .min_p(number("min_p", 0.0))
    }

    pub(crate) fn to_gguf(&self) -> Metadata {
        let shares = [("temp", self.temperature), ("top_p", self.top_p), ("min_p", self.min_p)]
            .map(|(key, own)| (key, Value::from(own as f32)));
        let draws = shares
            .into_iter()
            .chain([("top_k", seafan_tensor::Tensor::scalar(self.top_k as i32).into())])
            .filter(|_| self.temperature > 0.0);
        let penalty = (self.repetition_penalty != 1.0)
            .then(|| ("penalty_repeat", Value::from(self.repetition_penalty as f32)));
        draws.chain(penalty).map(|(key, value)| (format!("{PREFIX}{key}"), value)).collect()
    }

    pub(super) fn check(&self) -> Result<()> {
        let Sampler { repetition_penalty, temperature, top_p, min_p, .. } = *self;
        ensure!(
            repetition_penalty.is_finite() && repetition_penalty > 0.0,
            Argument,
            "the repetition penalty must be above 0"
        );
        ensure!(
            (0.0..f64::INFINITY).contains(&temperature),
            Argument,
            "the temperature must be finite and at least 0"
        );
        ensure!(
            [top_p, min_p].iter().all(|own| (0.0..=1.0).contains(own)),
            Argument,
            "top-p and min-p must be from 0 to 1"
        );
        ensure!(!self.stops.contains(&String::new()), Argument, "a stop string can't be empty");
        Ok(())
    }

    /// The token to follow a text that has those which are `seen`.
    pub(super) fn choose(
        &self,
        logits: &mut [f32],
        seen: &FxHashSet<u32>,
        rng: &mut Rng,
    ) -> Result<u32> {
        let penalty = self.repetition_penalty as f32;
        for &token in seen.iter().take_while(|_| penalty != 1.0) {
            let own = &mut logits[token as usize];
            *own = if *own > 0.0 { *own / penalty } else { *own * penalty };
        }
        let (greatest, is_sound) = (
            logits.iter().copied().fold(f32::MIN, f32::max),
            logits.iter().fold(true, |all, own| all & own.is_finite()),
        );
        let likeliest = logits.iter().position(|&own| own == greatest).filter(|_| is_sound);
        let likeliest = likeliest
            .ok_or_else(|| error!(Numerical, "the model's logits are infinite or NaN"))?
            as u32;
        if self.temperature == 0.0 {
            return Ok(likeliest);
        }
        // All that lie further below the likeliest have less than a rounding error together.
        let floor = greatest - (25.0 * self.temperature) as f32;
        let mut kept = Vec::from_iter(logits.iter().copied().zip(0..).filter(|own| own.0 >= floor));
        let order = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if (1..kept.len()).contains(&self.top_k) {
            kept.select_nth_unstable_by(self.top_k, order);
            kept.truncate(self.top_k);
        }
        if self.top_p < 1.0 || self.top_k > 0 {
            kept.sort_unstable_by(order);
        }
        let weights =
            Vec::from_iter(kept.iter().map(|&(own, token)| {
                ((f64::from(own - greatest) / self.temperature).exp(), token)
            }));
        let (mut left, mut sum) = (self.top_p * weights.iter().map(|own| own.0).sum::<f64>(), 0.0);
        let mut sums = Vec::new();
        for (weight, token) in weights.into_iter().filter(|own| own.0 >= self.min_p) {
            (sum, left) = (sum + weight, left - weight);
            sums.push((sum, token));
            if left <= 0.0 {
                break;
            }
        }
        let draw = rng.f64() * sum;
        Ok(sums.iter().find(|own| own.0 > draw).map_or(likeliest, |own| own.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token is drawn, where they have the probabilities 0.1, 0.2, 0.3 and 0.4.
    #[track_caller]
    fn check(sampler: Sampler, seen: &[u32], weights: [f64; 4]) {
        let (mut rng, mut counts, seen) =
            (Rng::with_seed(0), [0.0; 4], seen.iter().copied().collect());
        for _ in 0..20_000 {
            counts[sampler.choose(&mut [1f32, 2.0, 3.0, 4.0].map(f32::ln), &seen, &mut rng).unwrap()
                as usize] += 5e-5;
        }
        let wanted = weights.map(|own| own / weights.iter().sum::<f64>());
        assert!(
            counts
                .iter()
                .zip(wanted)
                .all(|(a, b)| (a - b).abs() < 0.012 && (*a == 0.0) == (b == 0.0)),
            "{counts:?}"
        );
    }

    #[test]
    fn draws_follow_each_setting() {
        let warm = || Sampler::default().temperature(1.0);
        check(Sampler::default(), &[], [0.0, 0.0, 0.0, 1.0]);
        check(warm(), &[], [1.0, 2.0, 3.0, 4.0]);
        check(warm().temperature(0.5), &[], [1.0, 4.0, 9.0, 16.0]);
        check(warm().top_k(3), &[], [0.0, 2.0, 3.0, 4.0]);
        check(warm().top_p(0.65), &[], [0.0, 0.0, 3.0, 4.0]);
        check(warm().top_p(0.75), &[], [0.0, 2.0, 3.0, 4.0]);
        check(warm().top_k(2).top_p(0.5), &[], [0.0, 0.0, 0.0, 1.0]);
        check(warm().top_p(0.0), &[], [0.0, 0.0, 0.0, 1.0]);
        check(warm().min_p(0.6), &[], [0.0, 0.0, 3.0, 4.0]);
        check(warm().repetition_penalty(2.0), &[3], [1.0, 2.0, 3.0, 2.0]);
    }

    #[test]
    fn nan_is_an_error() {
        assert!(
            Sampler::default()
                .choose(&mut [1.0, f32::NAN], &FxHashSet::default(), &mut Rng::with_seed(0))
                .is_err()
        );
    }
}
