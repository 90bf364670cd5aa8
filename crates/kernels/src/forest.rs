//! Decision trees. Many walks advance together and without branches, so that none waits for its loads.

use std::ops::AddAssign;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::buffers::Parts;
use crate::simd::vector::with_real;
use crate::split::{blocks, share, worthwhile_tasks};
use crate::{Kernel, Operands, Threads};

/// The walks that advance together.
const WALKS: usize = 16;

/// The rows that go through a tree while it is in the cache.
const ROWS: usize = 128;

/// The sums over some trees, for rows of `f32` or `f64`.
#[derive(Clone, Copy, Debug)]
pub struct Forest {
    /// The size of a float.
    pub size: usize,
    /// The number of rows.
    pub rows: usize,
    /// The features in a row.
    pub features: usize,
    /// The number of trees.
    pub trees: usize,
    /// The most steps to a leaf.
    pub depth: usize,
    /// The values in a leaf.
    pub width: usize,
    /// The sums for a row.
    pub targets: usize,
}

impl Forest {
    /// Reads `[x, trees, links, bounds, leaves]`, all dense and as the graph's operation describes
    /// them, and writes `[sums]`. It panics if a table leads outside another.
    pub fn kernel(self) -> Kernel {
        if self.rows * self.targets == 0 {
            return Kernel::nothing();
        }
        Kernel::new(
            format!("forest {}×{}", self.rows, self.trees),
            move |operands, threads| with_real!(self.size, T => self.run::<T>(operands, threads)),
        )
    }

    fn run<T>(self, Operands { reads, writes, .. }: Operands<'_, '_>, threads: &Threads)
    where
        T: Pod + PartialOrd + AddAssign + Send + Sync,
    {
        let Forest { rows, features, depth, width, targets, .. } = self;
        let (x, leaves): (&[T], &[T]) = (cast_slice(reads[0]), cast_slice(reads[4]));
        let trees: &[[u32; 2]] = &cast_slice(reads[1])[..self.trees];
        let links: &[[u32; 4]] = cast_slice(reads[2]);
        let bounds: &[[T; 2]] = &cast_slice(reads[3])[..links.len()];
        let all = Parts::new(cast_slice_mut::<u8, T>(writes[0]));
        let tasks = worthwhile_tasks(rows.saturating_mul(32 * trees.len() * depth.min(8)));
        share(threads, rows, tasks, |own, _| {
            for block in blocks(own, ROWS) {
                // SAFETY: no other task has these rows.
                let sums = unsafe { all.get(block.start * targets..block.end * targets) };
                sums.fill(T::zeroed());
                let (x, mut next) = (&x[block.start * features..], (0, 0));
                for group in blocks(0..trees.len() * block.len(), WALKS) {
                    // Each walk's node, the start of its row, and the place of its sums.
                    let mut walks = [[0; 3]; WALKS];
                    let walks = &mut walks[..group.len()];
                    for walk in &mut *walks {
                        let ((tree, row), [root, column]) = (next, trees[next.0]);
                        *walk = [root as usize, row * features, row * targets + column as usize];
                        next = if row + 1 < block.len() { (tree, row + 1) } else { (tree + 1, 0) };
                    }
                    for _ in 0..depth {
                        let mut moved = 0;
                        for [node, start, _] in &mut *walks {
                            let (link, [least, most]) = (&links[*node], bounds[*node]);
                            let value = x[*start + link[2] as usize];
                            let next =
                                link[usize::from((least <= value) & (value <= most))] as usize;
                            (moved, *node) = (moved | (next ^ *node), next);
                        }
                        if moved == 0 {
                            break;
                        }
                    }
                    for &[node, _, place] in &*walks {
                        let values = &leaves[links[node][3] as usize * width..][..width];
                        sums[place..place + width]
                            .iter_mut()
                            .zip(values)
                            .for_each(|(sum, &own)| *sum += own);
                    }
                }
            }
        });
    }
}
