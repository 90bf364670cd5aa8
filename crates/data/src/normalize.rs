//! The scale of a picture's numbers.

use std::fmt;
use std::str::FromStr;

use seafan_tensor::{Error, Result};

/// How a model wants its pixels: each goes from 0 to 1, loses the mean, and is divided by the deviation.
///
/// It parses from a name, or from numbers: a mean and a deviation, or three of each, as in
/// `0.485,0.456,0.406/0.229,0.224,0.225`.
///
/// | Name | Gives |
/// |---|---|
/// | `imagenet` | Those numbers, which most of PyTorch's models take |
/// | `clip` | Those of OpenAI's CLIP |
/// | `unit` | 0 to 1 |
/// | `signed` | -1 to 1 |
/// | `raw` | 0 to 255 |
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalize {
    /// For red, green and blue.
    pub mean: [f64; 3],
    /// For red, green and blue.
    pub deviation: [f64; 3],
}

const NAMED: [(&str, [f64; 3], [f64; 3]); 5] = [
    ("imagenet", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ("clip", [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),
    ("unit", [0.0; 3], [1.0; 3]),
    ("signed", [0.5; 3], [0.5; 3]),
    ("raw", [0.0; 3], [1.0 / 255.0; 3]),
];

impl Normalize {
    pub(crate) const FORMS: &str = "imagenet, clip, unit (0 to 1), signed (-1 to 1) or raw (0 to 255), \
        or numbers as MEAN/DEVIATION, with one or three of each";
}

impl FromStr for Normalize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Normalize> {
        if let Some(&(_, mean, deviation)) =
            NAMED.iter().find(|own| own.0.eq_ignore_ascii_case(text.trim()))
        {
            return Ok(Normalize { mean, deviation });
        }
        let three = |list: &str| match list
            .split(',')
            .map(|own| own.trim().parse().ok())
            .collect::<Option<Vec<f64>>>()?[..]
        {
            [all] => Some([all; 3]),
            ref each => each.try_into().ok(),
        };
        let Some((mean, deviation)) =
            text.split_once('/').and_then(|(a, b)| three(a).zip(three(b)))
        else {
            refuse!(Argument, "it should be {}", Normalize::FORMS)
        };
        let is_scaled = mean.iter().chain(&deviation).all(|own| (0.0..=1.0).contains(own));
        ensure!(
            is_scaled,
            Argument,
            "the numbers are for pixels from 0 to 1: divide those for 0 to 255 by 255"
        );
        ensure!(!deviation.contains(&0.0), Argument, "a deviation can't be 0");
        Ok(Normalize { mean, deviation })
    }
}

impl fmt::Display for Normalize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [mean, deviation] =
            [self.mean, self.deviation].map(|all| all.map(|own| own.to_string()).join(","));
        write!(f, "{mean}/{deviation}")
    }
}
