//! Block sizes and the split into tasks. They depend on shapes and on the cache, and never on the
//! number of threads.
//!
//! A wide tile uses each vector that it loads six times, which is little enough for the
//! second-level cache to supply. So that is the only cache to block for: it holds a block of the
//! right operand while the rows of the left pass by, and sums stay in registers for long.

use std::sync::LazyLock;

use super::tile::Ahead;
use super::tiling::Tiling;
use crate::split::even;
use crate::threads::HAS_THREADS;

/// The vector multiply-adds that pay for handing a task to another thread: a few microseconds.
const TASK_WORK: usize = 1 << 13;

/// Blocks are made no smaller just to give more tasks than this.
const ENOUGH_TASKS: usize = if HAS_THREADS { 32 } else { 1 };

/// Fewer rows than this make poor use of a block of the right operand.
const MIN_ROWS: usize = 48;

/// The bytes of second-level cache that one thread can count on.
pub(super) static CACHE_BYTES: LazyLock<usize> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    if let Some(mut caches) = raw_cpuid::CpuId::new().get_cache_parameters()
        && let Some(cache) = caches.find(|cache| cache.level() == 2)
    {
        let bytes = cache.sets() * cache.associativity() * cache.coherency_line_size();
        return bytes.clamp(256 << 10, 2 << 20);
    }
    1 << 20
});

/// The size of the blocks of a product.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub rows: usize,
    /// Terms of the sum in one pass over a block.
    pub depth: usize,
    /// A whole number of panels.
    pub columns: usize,
}

impl Blocking {
    /// Blocks for `repeats` products of this shape. If each task `repacks` the right operand for
    /// itself, blocks are taller to pay for it.
    pub fn new(tiling: &Tiling, shape: [usize; 3], repeats: usize, repacks: bool) -> Blocking {
        let [m, k, n] = shape.map(|size| size.max(1));
        let (width, cache) = (tiling.width, *CACHE_BYTES / tiling.size);
        // Panels that were packed beforehand share the cache with those being prefetched.
        let (budget, least_columns) = if repacks { (cache / 2, 128) } else { (cache / 4, 64) };
        let depth = even(k, budget / tiling.padded(n).min(least_columns));
        let panels = n.div_ceil(width);
        let mut columns = width * even(panels, (budget / depth / width).max(1));
        // A finished block is still in the cache for its epilogue.
        let tallest = if repacks && depth < k { 512 } else { (cache / 8 / columns).min(1024) };
        // A short sum's right operand is small, so few rows at a time lose nothing.
        let mut rows = even(m, tallest.max(if k <= 32 { MIN_ROWS / 4 } else { MIN_ROWS }));
        let wanted = worthwhile_tasks(tiling, [m, k, n], repeats);
        while repeats * m.div_ceil(rows) * n.div_ceil(columns) < wanted {
            let can_shorten = rows >= 2 * MIN_ROWS && !(repacks && depth < k && rows <= 256);
            if columns > width && (!can_shorten || (n > m && columns > rows)) {
                columns = width * even(panels, (columns / width).div_ceil(2));
            } else if can_shorten {
                rows = rows.div_ceil(2);
            } else {
                break;
            }
        }
        Blocking { rows, depth, columns }
    }

    /// Blocks of so many `rows` that are as wide as they can be, for a left operand that each task
    /// converts for itself.
    pub fn wide(
        tiling: &Tiling,
        shape @ [m, k, n]: [usize; 3],
        repeats: usize,
        rows: usize,
    ) -> Blocking {
        const FEW_TASKS: usize = 4;
        let (budget, panels) = (*CACHE_BYTES / tiling.size / 2, n.div_ceil(tiling.width).max(1));
        let depth = even(k, budget / tiling.padded(n).clamp(1, 256));
        let wanted = worthwhile_tasks(tiling, shape, repeats).min(FEW_TASKS);
        let across = wanted.div_ceil((repeats * m.div_ceil(rows)).max(1));
        let most = (budget / depth / tiling.width).clamp(1, panels.div_ceil(across));
        // A block of the right operand that is packed anew for each pass needs more rows to pay.
        let rows = if depth < k { 4 * rows } else { rows };
        Blocking { rows, depth, columns: tiling.width * even(panels, most) }
    }

    /// What to prefetch while multiplying from `row` on by the dense panels at `panels`: this
    /// block's share of the panels that follow, in a product of `m` rows and `k` terms.
    pub fn ahead(
        &self,
        tiling: &Tiling,
        panels: *const u8,
        row: usize,
        [m, k]: [usize; 2],
    ) -> Ahead {
        // A single pass down a single panel needs its own next terms first.
        let single = self.columns == tiling.width && self.rows >= m;
        let bytes = if single { self.depth } else { k } * self.columns * tiling.size;
        tiling.ahead(panels.wrapping_add(bytes + bytes / m * row), m)
    }
}

/// The number of tasks that `repeats` products of this shape should be cut into.
pub(super) fn worthwhile_tasks(tiling: &Tiling, [m, k, n]: [usize; 3], repeats: usize) -> usize {
    // With few rows or few terms, moving the data takes longer than multiplying it.
    let factors = [m + 4, k + 4, tiling.padded(n), repeats];
    let work = factors.into_iter().fold(1, usize::saturating_mul) / tiling.lanes;
    1 << (work / TASK_WORK).clamp(1, ENOUGH_TASKS).ilog2()
}

/// Into how many parts to cut a sum of `depth` terms, when the result gives only `tasks` of those
/// `wanted`. Each part costs a pass over the result, so their number grows slowly.
pub(super) fn sum_parts(depth: usize, tasks: usize, wanted: usize) -> usize {
    let tasks = tasks.max(1);
    1 << (wanted / tasks).min((depth / 48 / tasks).isqrt()).max(1).ilog2()
}
