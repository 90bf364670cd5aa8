//! Kernels for a batch whose items have nothing to do with each other.

use smallvec::SmallVec;

use crate::buffers::Parts;
use crate::split::{share, worthwhile_tasks};
use crate::{Kernel, Operands, Threads};

impl Kernel {
    /// One that cuts each buffer into `count` equal parts, and calls `item` for each set of those,
    /// with so much scratch. Threads share the items, and a lone item may use them itself.
    pub fn for_each_item(
        description: String,
        [count, flops_each, scratch_each]: [usize; 3],
        item: impl Fn(Operands<'_, '_>, &Threads) + Send + Sync + 'static,
    ) -> Kernel {
        let (flops, scratch_each) =
            (count.saturating_mul(flops_each), scratch_each.next_multiple_of(64));
        let run = move |Operands { reads, writes, scratch }: Operands<'_, '_>,
                        threads: &Threads| {
            let (scratch, each) = (Parts::new(scratch), |bytes: &[u8]| bytes.len() / count);
            let reads = SmallVec::<[_; 4]>::from_iter(reads.iter().map(|own| (own, each(own))));
            let writes = writes.iter_mut().map(|own| (each(own), Parts::new(own)));
            let writes = SmallVec::<[_; 4]>::from_iter(writes);
            share(threads, count, worthwhile_tasks(flops), |range, thread| {
                for index in range {
                    let nth = |index: usize, len: usize| index * len..(index + 1) * len;
                    let read = reads.iter().map(|(all, len)| &all[nth(index, *len)]);
                    // SAFETY: no other task has this item.
                    let written =
                        writes.iter().map(|(len, all)| unsafe { all.get(nth(index, *len)) });
                    let operands = Operands {
                        reads: &SmallVec::<[_; 4]>::from_iter(read),
                        writes: &mut SmallVec::<[_; 4]>::from_iter(written),
                        // SAFETY: tasks that overlap in time have different thread numbers.
                        scratch: unsafe { scratch.get(nth(thread, scratch_each)) },
                    };
                    item(operands, threads);
                }
            });
        };
        let users = move |threads| if count == 1 { 1 } else { threads };
        Kernel::new(description, run)
            .with_flops(flops as u64)
            .with_scratch(move |threads| users(threads) * scratch_each)
    }
}
