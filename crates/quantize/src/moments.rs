//! What the sample shows of each channel that a layer with weights reads.

use seafan_graph::{Result, Var};
use seafan_tensor::Tensor;

use crate::feedback::Feedback;
use crate::range::Range;

/// Sums over everything but axis 1.
#[derive(Default)]
pub(crate) struct Moments {
    pub ranges: Vec<Range>,
    sums: Vec<f64>,
    /// The sums of the products of each two channels, if they were asked for.
    products: Vec<f64>,
    count: usize,
}

impl Moments {
    /// What [`add_products`](Self::add_products) takes.
    pub fn products_of(x: Var<'_>) -> Var<'_> {
        let rows = x.transpose(0, 1).flatten(1);
        rows.matmul(rows.t())
    }

    pub fn add(&mut self, tensor: &Tensor) -> Result<()> {
        let shape = tensor.shape();
        let (channels, plane) = (shape[1], shape[2..].iter().product::<usize>());
        self.ranges.resize(channels, Range::ZERO);
        self.sums.resize(channels, 0.0);
        self.count += shape[0] * plane;
        for (values, own) in
            tensor.as_slice::<f32>()?.chunks(plane.max(1)).zip((0..channels).cycle())
        {
            let (Range { mut low, mut high }, mut sum) = (self.ranges[own], self.sums[own]);
            for &value in values {
                low = if value < low { value } else { low };
                high = if value > high { value } else { high };
                sum += f64::from(value);
            }
            (self.ranges[own], self.sums[own]) = (Range { low, high }, sum);
        }
        Ok(())
    }

    pub fn add_products(&mut self, products: &[f32]) {
        self.products.resize(products.len(), 0.0);
        self.products.iter_mut().zip(products).for_each(|(sum, &term)| *sum += f64::from(term));
    }

    pub fn mean(&self, channel: usize) -> f64 {
        self.sums[channel] / self.count.max(1) as f64
    }

    /// The way to round rows that have a weight for each channel, if the products are known.
    pub fn feedback(&self) -> Option<Feedback> {
        let len = self.products.first().map(|_| self.sums.len())?;
        Feedback::new(len, self.count, |a, b| {
            self.products[a * len + b] / self.count as f64 - self.mean(a) * self.mean(b)
        })
    }
}
