//! Kernels for a batch whose items have nothing to do with each other.

use smallvec::SmallVec;

use crate::buffers::Parts;
use crate::split::{share, worthwhile_tasks};
use crate::{Kernel, Operands, Threads};

type Few<T> = SmallVec<[T; 4]>;

impl Kernel {
    /// One that takes each buffer for `count` equal parts. It calls `work` with runs of those, their
    /// number, and so much scratch. Threads share the items, and a lone item may use them itself.
    pub fn for_runs(
        description: String,
        [count, flops_each, scratch_each]: [usize; 3],
        work: impl Fn(Operands<'_, '_>, usize, &Threads) + Send + Sync + 'static,
    ) -> Kernel {
        let (flops, scratch_each) =
            (count.saturating_mul(flops_each), scratch_each.next_multiple_of(64));
        let run = move |Operands { reads, writes, scratch }: Operands<'_, '_>,
                        threads: &Threads| {
            let writes = Few::from_iter(writes.iter_mut().map(|own| (own.len(), Parts::new(own))));
            let scratch = Parts::new(scratch);
            share(threads, count, worthwhile_tasks(flops), |items, thread| {
                let part = |len: usize| len / count * items.start..len / count * items.end;
                // SAFETY: no other task has these items.
                let written = writes.iter().map(|(len, all)| unsafe { all.get(part(*len)) });
                let operands = Operands {
                    reads: &Few::from_iter(reads.iter().map(|all| &all[part(all.len())])),
                    writes: &mut Few::from_iter(written),
                    // SAFETY: tasks that overlap in time have different thread numbers.
                    scratch: unsafe {
                        scratch.get(thread * scratch_each..(thread + 1) * scratch_each)
                    },
                };
                work(operands, items.len(), threads);
            });
        };
        let users = move |threads| if count == 1 { 1 } else { threads };
        Kernel::new(description, run)
            .with_flops(flops as u64)
            .with_scratch(move |threads| users(threads) * scratch_each)
    }

    /// Like [`Kernel::for_runs`], with a call for each item, of up to two operands and three results.
    pub fn for_each_item(
        description: String,
        sizes: [usize; 3],
        item: impl Fn(Operands<'_, '_>, &Threads) + Send + Sync + 'static,
    ) -> Kernel {
        Kernel::for_runs(
            description,
            sizes,
            move |Operands { reads, writes, scratch }, count, threads| {
                let read_lens = [0, 1].map(|at| reads.get(at).map_or(0, |own| own.len() / count));
                let write_lens =
                    [0, 1, 2].map(|at| writes.get(at).map_or(0, |own| own.len() / count));
                for index in 0..count {
                    let (mut read, mut written) = ([&[][..]; 2], <[&mut [u8]; 3]>::default());
                    for ((own, all), len) in read.iter_mut().zip(reads).zip(read_lens) {
                        *own = &all[index * len..][..len];
                    }
                    let used = writes.len();
                    for ((own, all), len) in written.iter_mut().zip(&mut *writes).zip(write_lens) {
                        *own = &mut all[index * len..][..len];
                    }
                    item(
                        Operands {
                            reads: &read[..reads.len()],
                            writes: &mut written[..used],
                            scratch,
                        },
                        threads,
                    );
                }
            },
        )
    }
}
