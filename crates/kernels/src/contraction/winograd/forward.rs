//! A convolution or its input gradient.
//!
//! The smaller operand is transformed first, for all tasks to share. A task then transforms its
//! own part of the larger, multiplies, and transforms the sums back, all within the cache.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::definition::Definition;
use super::finish::finish;
use super::squares::{Images, Squares};
use super::transform::{Filter, Grid, Square, Transform, Window};
use super::{POINTS, SIDE, SIZE, SPAN, TAPS, guard, norms, point_step, sizes};
use crate::buffers::{Extent, Parts};
use crate::contraction::blocking::CACHE_BYTES;
use crate::contraction::convolution::Convolution;
use crate::contraction::implicit::Role;
use crate::contraction::output::{Output, epilogue_bytes, with_epilogue};
use crate::contraction::tile::{Block, Row, Segment, WIDE_ROWS};
use crate::contraction::tiling::Tiling;
use crate::fused::Epilogue;
use crate::split::{blocks, nth_block, nth_share};
use crate::threads::HAS_THREADS;
use crate::{Kernel, Threads};

/// The elements in a cache line.
const LINE: usize = 64 / SIZE;

/// The operand that is transformed first.
#[derive(Clone, Copy, PartialEq)]
enum Shared {
    /// A task has a block of squares, and every panel.
    Filter,
    /// A task has a block of squares and one panel, which it transforms a chunk at a time.
    Windows,
}

pub(in crate::contraction) struct Winograd {
    tiling: Tiling,
    squares: Squares,
    shared: Shared,
    /// The blocks of squares.
    blocks: usize,
    /// The source channels in a chunk, and the number of chunks.
    depth: usize,
    chunks: usize,
    panels: usize,
    /// The squares of any one block.
    rows: Vec<Row>,
    /// The bytes at one point: of a block's windows and a panel's filter in one chunk, and of sums.
    window_step: usize,
    filter_step: usize,
    sum_step: usize,
    /// The bytes of the packed filter that hold its norms.
    norms: Range<usize>,
    epilogue_bytes: usize,
}

struct Buffers<'a> {
    source: &'a [u8],
    filter: &'a [u8],
    norms: &'a [f32],
    /// The size of each square's window.
    peaks: Parts<'a, f32>,
    result: Output<'a>,
}

impl Winograd {
    /// It reads the filter as it is packed for the direct method in this `role`.
    pub fn kernel(convolution: &Convolution, role: Role, epilogue: Option<Epilogue>) -> Kernel {
        let Role { tiling, depth: channels, columns, .. } = role;
        let squares = Squares::new(convolution, role.sorting);
        // In elements at each point.
        let cache = *CACHE_BYTES / (POINTS * SIZE);
        // Every block reads all of a shared filter, so that must at least stay in the last cache.
        let share_filter = squares.count >= columns && channels * columns <= 4 * cache;
        let (shared, depth, height) = if share_filter {
            let depth = tiling.padded(channels);
            (Shared::Filter, depth, cache / 2 / (depth + tiling.width))
        } else {
            let depth = (cache * 3 / 8 / tiling.width).clamp(2 * LINE, 8 * LINE) / LINE * LINE;
            (Shared::Windows, depth, cache / 2 / tiling.width)
        };
        let panels = columns.div_ceil(tiling.width);
        // An even number of tasks keeps a pair of threads busy to the end.
        let blocks = match squares.count.div_ceil(height.max(2 * WIDE_ROWS)) {
            blocks if !HAS_THREADS => blocks,
            1 if !share_filter && (panels.is_multiple_of(2) || squares.count < 2 * WIDE_ROWS) => 1,
            blocks => blocks.next_multiple_of(2),
        };
        let height = squares.count.div_ceil(blocks);
        let row =
            |row| Row { a: (row * depth * SIZE) as isize, c: (row * tiling.width * SIZE) as isize };
        let dense = |of: Images| {
            Extent::dense(&[convolution.batch, of.shape[0], of.shape[1], of.channels], SIZE)
        };
        let norms = norms::start(&role)..norms::start(&role) + columns;
        let name = if squares.flipped { "Winograd input gradient" } else { "Winograd convolution" };
        let extents =
            [dense(squares.source), Extent::dense(&[norms.end], SIZE), dense(squares.result)];
        let plan = Winograd {
            chunks: channels.div_ceil(depth),
            rows: (0..height).map(row).collect(),
            window_step: point_step(height, depth),
            filter_step: point_step(depth, tiling.width),
            sum_step: point_step(height, tiling.width),
            norms: norms.start * SIZE..norms.end * SIZE,
            epilogue_bytes: epilogue_bytes(&epilogue),
            tiling,
            squares,
            shared,
            blocks,
            depth,
            panels,
        };
        let (shared, own) = (plan.peak_bytes() + plan.operand_bytes()[0], plan.thread_bytes());
        with_epilogue(
            convolution.describe(name),
            extents,
            epilogue,
            move |reads, y, scratch, threads| plan.run(reads, y, scratch, threads),
        )
        .with_flops(convolution.flops())
        .with_scratch(move |threads| shared + threads * own)
    }

    /// The bytes that all tasks share, and those of the other operand that each has to itself.
    fn operand_bytes(&self) -> [usize; 2] {
        match self.shared {
            Shared::Filter => [self.panels * self.filter_step, self.window_step],
            Shared::Windows => [self.blocks * self.chunks * self.window_step, self.filter_step],
        }
        .map(|step| POINTS * step)
    }

    fn peak_bytes(&self) -> usize {
        (self.squares.count * SIZE).next_multiple_of(64)
    }

    fn thread_bytes(&self) -> usize {
        self.operand_bytes()[1] + POINTS * self.sum_step + self.epilogue_bytes
    }

    /// A thread's scratch, as its own operand, its sums, and what is left for the epilogue.
    fn divide<'a>(&self, scratch: &'a mut [u8]) -> (*mut u8, *mut u8, &'a mut [u8]) {
        let (own, scratch) = scratch.split_at_mut(self.operand_bytes()[1]);
        let (sums, scratch) = scratch.split_at_mut(POINTS * self.sum_step);
        (own.as_mut_ptr(), sums.as_mut_ptr(), scratch)
    }

    fn block(&self, block: usize) -> Range<usize> {
        nth_share(block, self.blocks, self.squares.count)
    }

    fn chunk(&self, chunk: usize) -> Range<usize> {
        nth_block(chunk, self.depth, self.squares.source.channels)
    }

    fn columns(&self, panel: usize) -> Range<usize> {
        nth_block(panel, self.tiling.width, self.squares.result.channels)
    }

    /// Whether a panel's weights leave all of it to the direct method.
    fn is_direct(&self, buffers: &Buffers, panel: usize) -> bool {
        buffers.norms[self.columns(panel)].contains(&f32::INFINITY)
    }

    /// The taps of a panel in the order of a window, from `channel` on, and the panel's width.
    fn taps(&self, filter: &[u8], panel: usize, channel: usize) -> (Grid, usize) {
        let (channels, columns) = (self.squares.source.channels, self.columns(panel));
        let width = self.tiling.padded(columns.len());
        let start = self.tiling.packed(filter.as_ptr(), TAPS * channels, columns.start).start;
        let step = (channels * width * SIZE) as isize;
        let taps = Grid::dense(start, 3, step).skip(channel * width);
        (if self.squares.flipped { Grid::dense(taps.at(2, 2), 3, -step) } else { taps }, width)
    }

    /// Transforms some source channels of a panel.
    ///
    /// # Safety
    ///
    /// The filter must have been checked, and `to` be writable for those rows at every point.
    unsafe fn transform_filter(
        &self,
        filter: &[u8],
        panel: usize,
        channels: Range<usize>,
        to: *mut u8,
    ) {
        let (taps, width) = self.taps(filter, panel, channels.start);
        let to = Grid::dense(to, SPAN, self.filter_step as isize)
            .skip(channels.start % self.depth * width);
        // SAFETY: the caller keeps the same contract.
        unsafe { Filter::apply(self.tiling.level, taps, to, channels.len() * width) };
    }

    /// Transforms one chunk of a block's windows. With the first, it measures them.
    ///
    /// # Safety
    ///
    /// The source must have been checked, `to` be writable for a chunk at every point, and no other
    /// thread may have this block and chunk.
    unsafe fn transform_windows(&self, buffers: &Buffers, block: usize, chunk: usize, to: *mut u8) {
        let (channels, to) = (self.chunk(chunk), Grid::dense(to, SPAN, self.window_step as isize));
        let (level, source) = (self.tiling.level, &self.squares.source);
        for (row, place) in self.squares.places(self.block(block)).enumerate() {
            let window = source.grid(buffers.source.as_ptr(), place);
            // SAFETY: a grid has only the cells that lie in the image.
            unsafe {
                let to = to.skip(row * self.depth);
                Window::apply(level, window.skip(channels.start), to, channels.len());
                if chunk == 0 {
                    buffers.peaks.get(self.block(block))[row] =
                        sizes::of_window(level, window, source.channels);
                }
            }
        }
    }

    /// Multiplies one chunk at every point, and meanwhile asks for the filter that is needed next.
    ///
    /// # Safety
    ///
    /// The operands must hold this chunk, and `sums` be writable for a block at every point.
    unsafe fn multiply(
        &self,
        buffers: &Buffers,
        [block, panel, chunk]: [usize; 3],
        [windows, filter, sums]: [*mut u8; 3],
    ) {
        let (rows, terms) = (&self.rows[..self.block(block).len()], self.chunk(chunk).len());
        let columns = self.columns(panel).len();
        let tiles = self.tiling.tiles(rows, columns.div_ceil(self.tiling.lanes));
        let next = panel * self.chunks + chunk + 1;
        let (taps, _) =
            self.taps(buffers.filter, next / self.chunks, next % self.chunks * self.depth);
        let share = POINTS / TAPS;
        // A filter that stays in the cache leaves the requests to the images: first for the next
        // block's source, and then for this block's result.
        let filter_stays = self.shared == Shared::Filter && self.operand_bytes()[0] <= *CACHE_BYTES;
        let half = [rows.len(), terms * POINTS / 2, columns];
        let images = [
            (&self.squares.source, buffers.source.as_ptr(), block + 1),
            (&self.squares.result, buffers.result.start().cast_const(), block),
        ]
        .map(|(images, start, block)| {
            self.tiling.ahead_over(self.squares.rows_of(images, start, self.block(block)), half)
        });
        for (tap, points) in blocks(0..POINTS, share).enumerate() {
            let ahead = &match self.shared {
                Shared::Filter => self
                    .tiling
                    .ahead(filter.wrapping_add((points.start + 1) * self.filter_step), rows.len()),
                Shared::Windows => self.tiling.ahead(taps.at(tap / 3, tap % 3), share * rows.len()),
            };
            for point in points {
                let block = Block {
                    a: windows.wrapping_add(point * self.window_step),
                    a_step: SIZE as isize,
                    b: self.tiling.packed(filter.wrapping_add(point * self.filter_step), terms, 0),
                    c: sums.wrapping_add(point * self.sum_step),
                    c_step: SIZE as isize,
                    columns,
                    segments: &[Segment { a: 0, b: 0, len: terms }],
                    accumulate: chunk > 0,
                    ahead: if filter_stays { &images[2 * point / POINTS] } else { ahead },
                };
                // SAFETY: the caller keeps the same contract.
                unsafe { tiles.multiply(&block, None) }
            }
        }
    }

    /// Transforms a block's sums for one panel into the result, computes the doubtful squares
    /// directly, and runs the epilogue.
    ///
    /// # Safety
    ///
    /// The buffers must have been checked, the block's windows measured, and no other thread may
    /// have this block and panel.
    unsafe fn emit(
        &self,
        buffers: &Buffers,
        [block, panel]: [usize; 2],
        sums: *const u8,
        scratch: &mut [u8],
    ) {
        let (columns, sums) =
            (self.columns(panel), Grid::dense(sums, SPAN, self.sum_step as isize));
        let (tiling, Squares { source, result, flipped, .. }) = (self.tiling, self.squares);
        let (level, channels, squares) = (tiling.level, source.channels, self.block(block));
        let filter = tiling.packed(buffers.filter.as_ptr(), TAPS * channels, columns.start);
        let (norms, is_direct) = (&buffers.norms[columns.clone()], self.is_direct(buffers, panel));
        let window = |place| source.grid(buffers.source.as_ptr(), place);
        let mut terms = Definition {
            tiling,
            window: window([0; 3]),
            channels,
            filter,
            flipped,
            columns: columns.len(),
        };
        for (row, place) in self.squares.places(squares.clone()).enumerate() {
            let square = result.grid(buffers.result.start(), place).skip(columns.start);
            terms.window = window(place);
            terms.prefetch();
            // SAFETY: a grid has only the cells that lie in the image, and these are the caller's.
            unsafe {
                let stands = !is_direct && {
                    Square::apply(level, sums.skip(row * tiling.width), square, columns.len());
                    let peak = *buffers.peaks.as_ptr().add(squares.start + row);
                    guard::trusts::<SIDE>(level, &square, (peak, norms), &terms)
                };
                if !stands {
                    terms.compute(square);
                }
                if let Some(steps) = buffers.result.in_tiles(square.start, columns.start * SIZE) {
                    finish(level, &steps, square, columns.len())
                }
            }
        }
        if matches!(buffers.result, Output::Plain(_)) || buffers.result.is_simple() {
            return;
        }
        // SAFETY: these are the pixels just written.
        self.squares.each_run(self.block(block), |pixels| unsafe {
            buffers.result.finish(pixels, columns.clone(), scratch)
        });
    }

    fn run(&self, reads: &[&[u8]], result: Output, scratch: &mut [u8], threads: &Threads) {
        let [source, filter] = [reads[0], reads[1]];
        let (peaks, scratch) = scratch.split_at_mut(self.peak_bytes());
        let (norms, peaks) = (cast_slice(&filter[self.norms.clone()]), cast_slice_mut(peaks));
        let buffers = &Buffers { source, filter, norms, peaks: Parts::new(peaks), result };
        let ([shared_bytes, _], bytes) = (self.operand_bytes(), self.thread_bytes());
        let (shared, scratch) = scratch.split_at_mut(shared_bytes);
        let shared = Extent::scratch(shared_bytes).write(shared);
        let nth = |index: usize, step: usize| shared.as_ptr().wrapping_add(index * POINTS * step);
        // SAFETY: the buffers are checked, and each task writes its own piece of the shared operand
        // in the first round, and its own squares and columns of the result in the second.
        unsafe {
            if self.shared == Shared::Filter {
                let channels = self.squares.source.channels;
                let bands = channels.div_ceil(LINE);
                threads.run(self.panels * bands, &|task, _| {
                    let (panel, band) = (task / bands, nth_block(task % bands, LINE, channels));
                    self.transform_filter(filter, panel, band, nth(panel, self.filter_step));
                });
                threads.run_with_scratch(self.blocks, scratch, bytes, |block, scratch| {
                    let (windows, sums, scratch) = self.divide(scratch);
                    self.transform_windows(buffers, block, 0, windows);
                    for panel in 0..self.panels {
                        if !self.is_direct(buffers, panel) {
                            let points = nth(panel, self.filter_step);
                            self.multiply(buffers, [block, panel, 0], [windows, points, sums]);
                        }
                        self.emit(buffers, [block, panel], sums, scratch);
                    }
                });
            } else {
                threads.run(self.blocks * self.chunks, &|task, _| {
                    let (block, chunk) = (task / self.chunks, task % self.chunks);
                    self.transform_windows(buffers, block, chunk, nth(task, self.window_step))
                });
                let tasks = self.blocks * self.panels;
                threads.run_with_scratch(tasks, scratch, bytes, |task, scratch| {
                    let (block, panel) = (task / self.panels, task % self.panels);
                    let (points, sums, scratch) = self.divide(scratch);
                    let chunks = if self.is_direct(buffers, panel) { 0 } else { self.chunks };
                    for chunk in 0..chunks {
                        let windows = nth(block * self.chunks + chunk, self.window_step);
                        self.transform_filter(filter, panel, self.chunk(chunk), points);
                        self.multiply(buffers, [block, panel, chunk], [windows, points, sums]);
                    }
                    self.emit(buffers, [block, panel], sums, scratch);
                });
            }
        }
    }
}
