//! The random numbers behind initial values and shuffling.
//!
//! A seed must mean the same in every release and on every machine. So this uses no library, and
//! only arithmetic that IEEE 754 defines to the last bit.

use std::f64::consts::{LN_2, SQRT_2};

/// SplitMix64.
#[derive(Clone)]
pub(crate) struct Generator {
    state: u64,
    /// The polar method yields normal draws in pairs.
    spare: Option<f64>,
}

impl Generator {
    /// The stream that `seed` gives to `label`.
    pub fn new(seed: u64, label: &[u8]) -> Generator {
        let mut generator = Generator { state: seed, spare: None };
        for &byte in label {
            generator.state = generator.bits() ^ u64::from(byte);
        }
        generator
    }

    pub fn bits(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let rounds = [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)];
        rounds.iter().fold(self.state, |z, &(shift, factor)| (z ^ z >> shift).wrapping_mul(factor))
    }

    /// Even in `[0, 1)`.
    pub fn uniform(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Standard normal, by Marsaglia's polar method.
    pub fn normal(&mut self) -> f64 {
        if let Some(spare) = self.spare.take() {
            return spare;
        }
        loop {
            let (x, y) = (2.0 * self.uniform() - 1.0, 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                let factor = (-2.0 * ln(square) / square).sqrt();
                self.spare = Some(y * factor);
                return x * factor;
            }
        }
    }

    /// The Fisher–Yates shuffle.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for count in (2..=items.len()).rev() {
            let chosen = (u128::from(self.bits()) * count as u128) >> 64;
            items.swap(count - 1, chosen as usize);
        }
    }
}

/// The logarithm of a positive normal number `m * 2^e`, from the series of `2 atanh((m-1)/(m+1))`.
fn ln(x: f64) -> f64 {
    let exponent = ((x * SQRT_2).to_bits() >> 52) as i64 - 1023;
    let mantissa = f64::from_bits(x.to_bits().wrapping_add_signed(-exponent << 52));
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let series = (0..11).rev().fold(0.0, |sum, k| sum * (z * z) + 1.0 / f64::from(2 * k + 1));
    exponent as f64 * LN_2 + 2.0 * z * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_those_of_the_reference_generator() {
        let mut generator = Generator::new(0, b"");
        assert_eq!(generator.bits(), 0xE220_A839_7B1D_CDAF);
        assert_eq!(generator.bits(), 0x6E78_9E6A_A1B9_65F4);
    }

    #[test]
    fn the_logarithm_is_accurate() {
        let mut generator = Generator::new(1, b"");
        for power in 0..10_000 {
            let x = generator.uniform() * 0.5f64.powi(power % 100);
            assert!((ln(x) / x.ln() - 1.0).abs() < 1e-15, "{x}");
        }
    }
}
