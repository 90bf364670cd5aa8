//! Splitting a data set.

use seafan_graph::{Error, Result};

use crate::{Dataset, Tensors};

impl<T: Tensors> Dataset<T> {
    /// Sets `count` examples apart, which the seed picks. Gives the others, and then those.
    pub fn hold_out(&self, count: usize, seed: u64) -> Result<(Self, Self)> {
        let len = self.len();
        if !(1..len).contains(&count) {
            return Err(Error::Invalid(format!("can't hold out {count} of {len} examples")));
        }
        let shuffled = self.shuffled(count.max(len - count));
        // Training never reaches this epoch, so it has no part in the order of any other.
        let mut parts: Vec<_> = shuffled.epoch(seed, usize::MAX)?.collect();
        parts.sort_by_key(|part| part.as_ref()[0].shape()[0] != count);
        Ok((Dataset::new(parts.remove(1))?, Dataset::new(parts.remove(0))?))
    }
}
