//! Sequences of unequal length.

use seafan_graph::Result;
use seafan_tensor::{Scalar, Tensor};

use super::{Dataset, Source, Streamed};
use crate::generator::Generator;

/// So many batches' worth of shuffled examples are sorted by length together.
const POOLED_BATCHES: usize = 32;

struct Sequences(Vec<Tensor>, Scalar);

impl Source for Sequences {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn item(&self, index: usize, _: Option<u64>) -> Result<Vec<Tensor>> {
        Ok(vec![self.0[index].clone()])
    }

    fn padding(&self, _: usize) -> Option<Scalar> {
        Some(self.1)
    }

    fn length(&self, index: usize) -> usize {
        self.0[index].shape().first().copied().unwrap_or(0)
    }
}

impl Dataset<Streamed> {
    /// Sequences whose first sizes differ. A batch has them as `[batch, length, ..]`, filled up with
    /// `padding`, and then their mask, `bool[batch, length]`, which is false there.
    pub fn sequences(
        all: impl IntoIterator<Item = Tensor>,
        padding: impl Into<Scalar>,
    ) -> Result<Self> {
        Dataset::stream(Sequences(all.into_iter().collect(), padding.into()))
    }
}

/// The length of a batch. Each new one needs a plan, so it is rounded up to four significant bits,
/// though not past the `longest` of the data, which may be all that a model takes.
pub(super) fn padded_length(lengths: &[usize], longest: usize) -> usize {
    let needed = lengths.iter().copied().fold(1, usize::max);
    needed.next_multiple_of(1 << needed.ilog2().saturating_sub(3)).min(longest.max(needed))
}

pub(super) fn masks(lengths: &[usize], padded: usize) -> Result<Tensor> {
    Tensor::from_fn([lengths.len(), padded], |at| at % padded < lengths[at / padded])
}

/// Rearranges shuffled examples so that each batch has similar lengths, and the batches are in no order.
pub(super) fn group(
    order: &mut [usize],
    size: usize,
    length: impl Fn(usize) -> usize,
    random: &mut Generator,
) {
    // The short batch stays last, and must not always get the longest.
    let (full, _) = order.split_at_mut(order.len() / size * size);
    for pool in full.chunks_mut(size.saturating_mul(POOLED_BATCHES)) {
        pool.sort_by_cached_key(|&example| length(example));
    }
    let mut batches = Vec::from_iter(full.chunks(size));
    random.shuffle(&mut batches);
    let shuffled = batches.concat();
    full.copy_from_slice(&shuffled);
}
