//! A filter's gradient, by the transposed method: at each point, a product that sums over squares.
//!
//! A task has a band of input channels, a panel of outputs and a part of the squares. The parts
//! are transformed back to taps, then added in order and transposed into the result.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::squares::Squares;
use super::transform::{FilterTransposed, Grid, SquareTransposed, Transform, Window};
use super::{POINTS, SIZE, SPAN, TAPS, point_step};
use crate::buffers::Extent;
use crate::contraction::blocking::CACHE_BYTES;
use crate::contraction::convolution::Convolution;
use crate::contraction::cover::Sorting;
use crate::contraction::pack::Matrix;
use crate::contraction::tile::{Block, Row, Segment};
use crate::contraction::tiling::Tiling;
use crate::split::{blocks, even, nth_block, nth_share};
use crate::{Fault, Kernel, Operands, Threads};

/// The squares that pay for a part's own transform back to taps.
const PART_SQUARES: usize = 96;

/// The sum is cut into no more parts just to give more tasks than this.
const ENOUGH_TASKS: usize = 16;

pub(in crate::contraction) struct WinogradGradient {
    description: String,
    /// What runs instead if a sum is not finite.
    direct: Box<dyn Kernel>,
    tiling: Tiling,
    squares: Squares,
    /// The input channels of a band.
    rows: Vec<Row>,
    /// The squares that are transformed together.
    depth: usize,
    /// The pairs of a band and a panel.
    blocks: usize,
    parts: usize,
    /// The bytes at one point, of windows, of squares and of sums.
    steps: [usize; 3],
    extents: [Extent; 3],
}

impl WinogradGradient {
    pub fn new(
        convolution: &Convolution,
        tiling: Tiling,
        direct: Box<dyn Kernel>,
    ) -> WinogradGradient {
        let Convolution { inputs, outputs, .. } = *convolution;
        let squares = Squares::new(convolution, Sorting::Outputs);
        // In elements at each point. The sums take most of it, and the two operands the rest.
        let cache = *CACHE_BYTES / (POINTS * SIZE);
        let vectors = (cache * 5 / 8 / tiling.width / tiling.lanes).max(1);
        let band = tiling.lanes * even(inputs.div_ceil(tiling.lanes), vectors);
        let depth = (cache / 2 / (band + tiling.width)).max(16);
        let blocks = inputs.div_ceil(band) * outputs.div_ceil(tiling.width);
        let parts = 1 << (squares.count / PART_SQUARES).min(ENOUGH_TASKS / blocks).max(1).ilog2();
        let row = |row| Row { a: (row * SIZE) as isize, c: (row * tiling.width * SIZE) as isize };
        WinogradGradient {
            description: convolution.describe("Winograd filter gradient"),
            rows: (0..band).map(row).collect(),
            steps: [
                point_step(depth, band),
                point_step(depth, tiling.width),
                point_step(band, tiling.width),
            ],
            extents: [
                Extent::dense(&[convolution.input_pixels(), inputs], SIZE),
                Extent::dense(&[convolution.output_pixels(), outputs], SIZE),
                Extent::dense(&[outputs, inputs, TAPS], SIZE),
            ],
            direct,
            tiling,
            squares,
            depth,
            blocks,
            parts,
        }
    }

    /// The bytes of one block of one part: a matrix `[band × taps, panel]`.
    fn block_bytes(&self) -> usize {
        (self.rows.len() * TAPS * self.tiling.width * SIZE).next_multiple_of(64)
    }

    fn shared_bytes(&self) -> usize {
        self.blocks * self.parts * self.block_bytes()
    }

    fn thread_bytes(&self) -> usize {
        POINTS * self.steps.iter().sum::<usize>()
    }

    /// A block's input and output channels.
    fn locate(&self, block: usize) -> [Range<usize>; 2] {
        let (inputs, outputs) = (self.squares.source.channels, self.squares.result.channels);
        let bands = inputs.div_ceil(self.rows.len());
        [
            nth_block(block % bands, self.rows.len(), inputs),
            nth_block(block / bands, self.tiling.width, outputs),
        ]
    }

    /// Computes one part of one block into `taps`, and returns whether all of it is finite.
    ///
    /// # Safety
    ///
    /// The images must have been checked, `taps` be writable for a block, and `scratch` be aligned
    /// and hold [`WinogradGradient::thread_bytes`].
    unsafe fn multiply(
        &self,
        [block, part]: [usize; 2],
        reads: &[&[u8]],
        taps: *mut u8,
        scratch: &mut [u8],
    ) -> bool {
        let (Tiling { level, width, .. }, [inputs, outputs]) = (self.tiling, self.locate(block));
        let (band, padded) = (self.rows.len(), self.tiling.padded(outputs.len()));
        let mut free = scratch.as_mut_ptr();
        let [windows, squares, sums] = self.steps.map(|step| {
            let grid = Grid::dense(free, SPAN, step as isize);
            free = free.wrapping_add(POINTS * step);
            grid
        });
        let share = nth_share(part, self.parts, self.squares.count);
        // SAFETY: an image's grid has only the cells that lie in it, and the steps leave room for
        // `depth` squares and a band at every point.
        unsafe {
            for terms in blocks(share.clone(), even(share.len(), self.depth)) {
                for (term, place) in self.squares.places(terms.clone()).enumerate() {
                    let x = self.squares.source.grid(reads[0].as_ptr(), place).skip(inputs.start);
                    let dy = self.squares.result.grid(reads[1].as_ptr(), place).skip(outputs.start);
                    Window::apply(level, x, windows.skip(term * band), inputs.len());
                    SquareTransposed::apply(level, dy, squares.skip(term * padded), outputs.len());
                }
                // Half of the points ask for the next squares of each image.
                let next = terms.end..terms.end + terms.len();
                let shape = [inputs.len(), terms.len() * POINTS / 2, outputs.len()];
                let ahead = [(&self.squares.source, reads[0]), (&self.squares.result, reads[1])]
                    .map(|(images, start)| {
                        let rows = self.squares.rows_of(images, start.as_ptr(), next.clone());
                        self.tiling.ahead_over(rows, shape)
                    });
                for point in 0..POINTS {
                    let [a, b, c] = [windows, squares, sums].map(|grid| grid.at(0, point));
                    let block = Block {
                        a,
                        a_step: (band * SIZE) as isize,
                        b: self.tiling.packed(b, terms.len(), 0),
                        c: c.cast_mut(),
                        c_step: SIZE as isize,
                        columns: outputs.len(),
                        segments: &[Segment { a: 0, b: 0, len: terms.len() }],
                        accumulate: terms.start > share.start,
                        ahead: &ahead[2 * point / POINTS],
                    };
                    self.tiling.multiply(&block, &self.rows[..inputs.len()]);
                }
            }
            let taps = Grid::dense(taps, 3, (width * SIZE) as isize);
            (0..inputs.len()).all(|row| {
                FilterTransposed::apply(
                    level,
                    sums.skip(row * width),
                    taps.skip(row * TAPS * width),
                    outputs.len(),
                )
            })
        }
    }

    /// Adds up a block's parts, which start at `taps`, and transposes them into the result.
    ///
    /// # Safety
    ///
    /// The result must have been checked, and the block be the caller's alone in it and the parts.
    unsafe fn emit(&self, block: usize, taps: *mut u8, result: *mut u8) {
        let ([inputs, outputs], width) = (self.locate(block), self.tiling.width);
        let (len, step) = (inputs.len() * TAPS, self.squares.source.channels * TAPS * SIZE);
        let turned = Matrix {
            rows: outputs.len(),
            columns: len,
            row_step: SIZE as isize,
            column_step: (width * SIZE) as isize,
        };
        let to = result.wrapping_add(outputs.start * step + inputs.start * TAPS * SIZE);
        // SAFETY: the caller keeps the same contract.
        unsafe {
            if self.parts > 1 {
                self.tiling.add_parts(taps, taps, (self.parts, self.block_bytes()), len * width);
            }
            self.tiling.copy(taps, turned, to, step, len)
        }
    }
}

impl Kernel for WinogradGradient {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn flops(&self) -> u64 {
        self.direct.flops()
    }

    fn scratch_bytes(&self, threads: usize) -> usize {
        (self.shared_bytes() + threads * self.thread_bytes())
            .max(self.direct.scratch_bytes(threads))
    }

    fn run(&self, operands: Operands<'_, '_>, threads: &Threads) -> Result<(), Fault> {
        let reads = operands.reads;
        self.extents[0].read(reads[0]);
        self.extents[1].read(reads[1]);
        let (parts, scratch) = operands.scratch.split_at_mut(self.shared_bytes());
        let parts = Extent::scratch(self.shared_bytes()).write(parts);
        let taps = |task: usize| parts.as_ptr().wrapping_add(task * self.block_bytes());
        let (tasks, finite) = (self.blocks * self.parts, AtomicBool::new(true));
        threads.run_with_scratch(tasks, scratch, self.thread_bytes(), |task, scratch| {
            // SAFETY: the buffers are checked, and each task has a block of its own.
            if !unsafe {
                self.multiply([task / self.parts, task % self.parts], reads, taps(task), scratch)
            } {
                finite.store(false, Relaxed);
            }
        });
        if !finite.into_inner() {
            return self.direct.run(operands, threads);
        }
        let result = self.extents[2].write(operands.writes[0]);
        // SAFETY: the result is checked, and each block belongs to one task.
        threads.run(self.blocks, &|block, _| unsafe {
            self.emit(block, taps(block * self.parts), result.as_ptr())
        });
        Ok(())
    }
}
