//! Measures how far a rounded value is from the exact one.

use seafan_graph::Result;
use seafan_tensor::Tensor;

use crate::range::Range;

/// Sums over the batches, for one value.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    signal: f64,
    noise: f64,
    rows: usize,
    agreeing: usize,
    /// The relative error of each row that is not all zeros.
    row_errors: Vec<f64>,
}

impl Tally {
    /// Only differences within `useful` count, and infinities, as in a mask, are left out. If sizes
    /// that depend on data differ, what one tensor lacks counts as zeros.
    pub fn add(&mut self, exact: &Tensor, rounded: &Tensor, useful: Range) -> Result<()> {
        let (exact, rounded) = (exact.as_slice::<f32>()?, rounded.as_slice::<f32>()?);
        let (mut signal, mut noise) = (0.0, 0.0);
        for at in 0..exact.len().max(rounded.len()) {
            let of = |values: &[f32]| {
                f64::from(values.get(at).unwrap_or(&0.0).clamp(useful.low, useful.high))
            };
            let (exact, difference) = (of(exact), of(exact) - of(rounded));
            if exact.is_finite() {
                (signal, noise) = (signal + exact * exact, noise + difference * difference);
            }
        }
        (self.signal, self.noise) = (self.signal + signal, self.noise + noise);
        Ok(())
    }

    /// Counts the rows of a matrix of scores, and those whose greatest element stays the same.
    pub fn add_choices(&mut self, exact: &Tensor, rounded: &Tensor) -> Result<()> {
        let &[_, classes @ (2..)] = exact.shape() else { return Ok(()) };
        let choice = |row: &[f32]| (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]));
        for (a, b) in exact.as_slice()?.chunks(classes).zip(rounded.as_slice()?.chunks(classes)) {
            self.rows += 1;
            self.agreeing += usize::from(choice(a) == choice(b));
        }
        Ok(())
    }

    pub fn add_rows(&mut self, exact: &Tensor, rounded: &Tensor) -> Result<()> {
        let len = (exact.len() / exact.shape().first().map_or(1, |&rows| rows.max(1))).max(1);
        let length = |values: &mut dyn Iterator<Item = f32>| {
            values
                .filter(|own| own.is_finite())
                .map(|own| f64::from(own).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        for (a, b) in
            exact.as_slice::<f32>()?.chunks(len).zip(rounded.as_slice::<f32>()?.chunks(len))
        {
            let (signal, noise) =
                (length(&mut a.iter().copied()), length(&mut a.iter().zip(b).map(|(a, b)| a - b)));
            self.row_errors.extend((signal > 0.0).then(|| noise / signal));
        }
        Ok(())
    }

    /// A few very large rows would hide the others' errors in a sum.
    pub fn median_row_error(&self) -> f64 {
        let mut errors = self.row_errors.clone();
        errors.sort_by(f64::total_cmp);
        errors.get(errors.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
    }

    pub fn agreement(&self) -> Option<f64> {
        (self.rows > 0).then(|| self.agreeing as f64 / self.rows as f64)
    }

    pub fn error(&self) -> f64 {
        match self.noise {
            0.0 => 0.0,
            noise if noise.is_nan() => f64::INFINITY,
            noise => (noise / self.signal).sqrt(),
        }
    }
}
