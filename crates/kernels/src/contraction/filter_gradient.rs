//! A filter's gradient, as a product whose rows are input channels under taps and whose segments
//! are runs of pixels. Both images are read where they lie.
//!
//! The sum is long and the result small, so the pixels are cut into parts. Each part has its own
//! matrix `[inputs / groups × taps, outputs]`, and these are added in order and transposed.

use super::blocking::{CACHE_BYTES, nth_block, nth_share, sum_parts, worthwhile_tasks};
use super::buffers::Extent;
use super::convolution::Convolution;
use super::cover::{Cover, Group, Patch, Sorting};
use super::implicit::{Pass, Role};
use super::pack::{Matrix, TASK_ELEMENTS};
use super::tile::{Block, MAX_ROWS, Right, Row, Segment};
use crate::threads::Parts;
use crate::{Fault, Kernel, Operands, Threads};

pub(super) struct FilterGradient {
    description: String,
    flops: u64,
    role: Role,
    /// The rows of a part.
    rows: usize,
    a_step: isize,
    /// The columns of a block.
    width: usize,
    patches: Vec<Patch>,
    patterns: Vec<Vec<Pass>>,
    parts: usize,
    units: usize,
    tasks: usize,
    extents: [Extent; 3],
}

impl FilterGradient {
    /// `role` is that of the forward convolution.
    pub fn new(convolution: &Convolution, role: Role) -> FilterGradient {
        let Role { tiling, groups, depth, columns, channels, .. } = role;
        let (axes, taps) = (convolution.pixel_axes(), convolution.taps());
        let (rows, pixels) = (depth * taps, convolution.output_pixels());
        let wanted = worthwhile_tasks(&tiling, [rows, pixels, columns], groups);
        // With few rows, reading the images takes the time, and whole pixels are read fastest.
        let panels = columns.div_ceil(tiling.width).max(1);
        let width = tiling.width * if rows < 32 && pixels >= 192 { panels } else { 1 };
        let blocks = groups * columns.div_ceil(width);
        let parts = sum_parts(pixels, blocks, wanted);

        // A patch of both images stays in the cache while all rows pass over it.
        let sources = convolution.input_pixels().div_ceil(pixels.max(1));
        let pixel_bytes = sources * role.source_step() as usize + role.result_step() as usize;
        let limit = (*CACHE_BYTES / 2 / pixel_bytes.max(1)).clamp(64, 1024);
        // A tile takes its rows from one tap if that has channels enough, for the longest sums.
        let sorting = if depth >= MAX_ROWS { Sorting::OutputsByTap } else { Sorting::Outputs };
        let cover = Cover::new(&axes, sorting, limit.min(pixels / parts));
        let parts = parts.min(cover.patches.len()).max(1);

        let a_step = (axes[axes.len() - 1].stride as isize).wrapping_mul(role.source_step());
        let pass = |group: &Group| {
            let rows = group.taps.iter().flat_map(|tap| {
                (0..depth as isize).map(|channel| Row {
                    a: tap.source * role.source_step() + channel * tiling.size as isize,
                    c: (channel * taps as isize + tap.index) * role.result_step(),
                })
            });
            let segments = group.pixels.iter().map(|pixel| Segment {
                a: pixel.source * role.source_step(),
                b: pixel.index,
                len: 1,
            });
            let segments = Segment::joined(segments, a_step);
            Pass { rows: rows.collect(), segments, accumulate: true }
        };
        FilterGradient {
            description: convolution.describe("filter gradient"),
            flops: convolution.flops(),
            patterns: cover.patterns.iter().map(|all| all.iter().map(pass).collect()).collect(),
            patches: cover.patches,
            units: parts * blocks,
            tasks: if wanted == 1 { 1 } else { parts * blocks },
            extents: [
                Extent::dense(&[convolution.input_pixels(), channels], tiling.size),
                Extent::dense(&[pixels, groups, columns], tiling.size),
                Extent::dense(&[rows, groups, columns], tiling.size),
            ],
            role,
            rows,
            a_step,
            width,
            parts,
        }
    }

    fn part_bytes(&self) -> usize {
        (self.rows * self.role.result_step() as usize).next_multiple_of(64)
    }

    /// Computes some columns of one part.
    ///
    /// # Safety
    ///
    /// The buffers must have been checked, and no other thread may have the same `unit`.
    unsafe fn multiply(&self, unit: usize, reads: &[&[u8]], parts: &Parts<u8>) {
        let (role, size) = (self.role, self.role.tiling.size);
        let across = role.columns.div_ceil(self.width);
        let columns = nth_block(unit % across, self.width, role.columns);
        let (group, part) = (unit / across % role.groups, unit / across / role.groups);
        let first = (group * role.columns + columns.start) * size;
        let c = parts.as_ptr().wrapping_add(part * self.part_bytes() + first);
        for row in 0..self.rows as isize {
            // SAFETY: these columns of this part are this unit's.
            unsafe { c.offset(row * role.result_step()).write_bytes(0, columns.len() * size) }
        }
        for patch in &self.patches[nth_share(part, self.parts, self.patches.len())] {
            let a = patch.source * role.source_step() + role.source_offset(group, columns.start);
            let b = patch.pixels.start * role.result_step() as usize + first;
            for pass in &self.patterns[patch.pattern] {
                let block = Block {
                    a: reads[0].as_ptr().wrapping_offset(a),
                    a_step: self.a_step,
                    b: Right {
                        start: reads[1].as_ptr().wrapping_add(b),
                        column_step: size as isize,
                        row_step: Some(role.result_step()),
                    },
                    c,
                    c_step: size as isize,
                    columns: columns.len(),
                    segments: &pass.segments,
                    accumulate: pass.accumulate,
                };
                // SAFETY: a cover has only pairs that reach the source, and the result is as above.
                unsafe { role.tiling.multiply(&block, &pass.rows) }
            }
        }
    }
}

impl Kernel for FilterGradient {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn flops(&self) -> u64 {
        self.flops
    }

    fn scratch_bytes(&self, _threads: usize) -> usize {
        self.parts * self.part_bytes()
    }

    fn run(&self, operands: Operands<'_, '_>, threads: &Threads) -> Result<(), Fault> {
        let Operands { reads, writes, scratch } = operands;
        self.extents[0].read(reads[0]);
        self.extents[1].read(reads[1]);
        let result = self.extents[2].write(writes[0]);
        let parts = Extent::scratch(self.parts * self.part_bytes()).write(scratch);
        threads.run(self.tasks, &|task, _| {
            for unit in nth_share(task, self.tasks, self.units) {
                // SAFETY: the buffers are checked, and each unit belongs to one task.
                unsafe { self.multiply(unit, reads, &parts) }
            }
        });

        let (tiling, step) = (self.role.tiling, self.role.result_step());
        let (size, outputs) = (tiling.size, self.role.groups * self.role.columns);
        let band = TASK_ELEMENTS.div_ceil((self.parts * outputs).max(1)).next_multiple_of(16);
        threads.run(self.rows.div_ceil(band), &|task, _| {
            let rows = nth_block(task, band, self.rows);
            let (sum, len) = (parts.as_ptr().wrapping_add(rows.start * step as usize), rows.len());
            let to = result.as_ptr().wrapping_add(rows.start * size);
            let transposed =
                Matrix { rows: outputs, columns: len, row_step: size as isize, column_step: step };
            // SAFETY: these rows of every part, and these columns of the result, are this task's.
            unsafe {
                tiling.add_parts(sum, sum, (self.parts, self.part_bytes()), len * outputs);
                tiling.copy(sum, transposed, to, self.rows * size, len);
            }
        });
        Ok(())
    }
}
