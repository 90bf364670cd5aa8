//! A convolution as a product, whose rows are pixels and whose segments are runs of taps.
//!
//! A task stages a band of lines, and multiplies it by some panels of the filter. Weights less
//! their zero point may need nine bits, so where terms are bytes the two stay apart: the zero point
//! is one more column, whose sums are taken from all the others.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::pack::{Arrangement, Source, word};
use super::rescale::Finisher;
use super::stage::Stage;
use super::tasks::worthwhile_tasks;
use super::tile::{Panel, Segment, max_vectors};
use super::vector::{SLACK, Words};
use super::{Codes, Convolution, Rescale, scaled};
use crate::contraction::output::Output;
use crate::fused::Epilogue;
use crate::split::{blocks, even, nth_block};
use crate::{Kernel, Level, WindowAxis};

/// What a band's staged lines should take of the cache.
const BAND_BYTES: usize = 24 << 10;

/// The rows that make good use of a panel.
const ENOUGH_ROWS: usize = 48;

/// A column for the zero point if it needs one, and then each group's panels. A panel is a row of
/// biases, and a row for each word.
#[derive(Clone, Copy, Hash)]
pub(super) struct Panels {
    words: Words,
    groups: usize,
    /// The columns of a group, and of a panel. The last panel may have fewer.
    columns: usize,
    width: usize,
    /// The segments of a sum, and the terms in each.
    segments: usize,
    terms: usize,
    /// What is added to each weight to make it fit a term.
    excess: i32,
    /// If two neighbouring pixels share a row, the terms by which the second's window is further on.
    pairing: Option<usize>,
}

impl Panels {
    fn segment_words(&self) -> usize {
        self.terms.div_ceil(self.words.terms)
    }

    fn depth(&self) -> usize {
        self.segments * self.segment_words()
    }

    /// The first word of the panel that starts at this column of a group.
    fn start(&self, group: usize, column: usize) -> usize {
        let before = if self.excess == 0 { 0 } else { self.words.lanes };
        (before + group * self.columns.next_multiple_of(self.words.lanes) + column)
            * (1 + self.depth())
    }

    /// Fetches a column's weights, and gives the output that it computes.
    fn weights(&self, source: &Source<'_>, column: usize, weights: &mut Vec<i32>) -> usize {
        let Some(shift) = self.pairing else {
            source.weights(column, weights);
            return column;
        };
        let (outputs, mut own) = (self.columns / 2, Vec::new());
        source.weights(column % outputs, &mut own);
        weights.fill(0);
        for (segment, run) in weights.chunks_mut(self.terms).zip(own.chunks(self.terms - shift)) {
            segment[column / outputs * shift..][..run.len()].copy_from_slice(run);
        }
        column % outputs
    }

    /// Writes one column's words, which lie `step` apart.
    fn write_column(&self, weights: &[i32], packed: &mut [i32], step: usize) {
        let words = weights.chunks(self.terms).flat_map(|segment| segment.chunks(self.words.terms));
        for (terms, place) in words.zip(packed.iter_mut().step_by(step)) {
            *place = word(terms.iter().map(|weight| weight + self.excess), self.words.terms);
        }
    }
}

impl Arrangement for Panels {
    fn len(&self) -> usize {
        self.start(self.groups, 0)
    }

    fn write(&self, source: &Source<'_>, packed: &mut [i32]) {
        let mut weights = vec![0; self.segments * self.terms];
        if self.excess != 0 {
            self.write_column(&weights, packed, self.words.lanes);
        }
        for group in 0..self.groups {
            for columns in blocks(0..self.columns, self.width) {
                let start = self.start(group, columns.start);
                let step = columns.len().next_multiple_of(self.words.lanes);
                for (place, column) in (start..).zip(columns) {
                    let output = self.weights(source, group * self.columns + column, &mut weights);
                    packed[place] = source.bias(self.words, output, &weights);
                    self.write_column(&weights, &mut packed[place + step..], step);
                }
                self.words.arrange(&mut packed[start + step..][..step * self.depth()]);
            }
        }
    }
}

pub(super) struct Dense {
    of: Convolution,
    level: Level,
    panels: Panels,
    stage: Stage,
    finisher: Finisher,
    segments: Vec<Segment>,
    /// Where each pixel of a band starts in its staged lines.
    rows: Vec<usize>,
    /// The lines in a band, and the panels in a block, counted through all groups.
    band: usize,
    block: usize,
}

impl Dense {
    pub fn arrangement(given: &Convolution, level: Level) -> Panels {
        let (words, pair) = (Words::at(level), paired(given, level));
        let pairing = pair.as_ref().map(|_| given.axes[1].stride * given.inputs);
        let of = pair.as_ref().unwrap_or(given);
        let [down, across] = of.axes;
        let (columns, depth) = (of.outputs / of.groups, of.inputs / of.groups);
        let width = words.lanes * even(columns.div_ceil(words.lanes), max_vectors(words.lanes));
        // The taps of a row are one run if nothing lies between them.
        let joined = if of.groups == 1 && across.dilation == 1 { across.taps } else { 1 };
        let excess =
            if words.size() == 1 { i32::from(of.filter.unsigned(of.filter.zero)) - 128 } else { 0 };
        let (segments, terms) = (down.taps * across.taps / joined, joined * depth);
        Panels { words, groups: of.groups, columns, width, segments, terms, excess, pairing }
    }

    pub fn kernel(
        given: &Convolution,
        level: Level,
        rescale: Option<&Rescale>,
        extras: (usize, Option<Epilogue>),
    ) -> Kernel {
        let of = flattened(&paired(given, level).unwrap_or(given.clone()));
        let panels = Dense::arrangement(given, level);
        let ([down, across], stage) = (of.axes, Stage::new(&of, level, panels.words.size(), 1));
        let place = |line: usize, pixel: usize| line * stage.line_bytes() + stage.place(pixel);
        let per_row = panels.segments / down.taps;
        let segment = |index: usize| Segment {
            start: place(index / per_row * down.dilation, index % per_row * across.dilation),
            words: panels.segment_words(),
        };

        let count = of.groups * panels.columns.div_ceil(panels.width);
        let across_groups = of.groups * panels.columns.div_ceil(panels.words.lanes);
        let vectors = of.batch * down.output * across.output * across_groups;
        // A single row waits for its weights, and any vector takes some cycles to become codes.
        let wanted = worthwhile_tasks(
            (vectors + 2 * count * panels.width / panels.words.lanes)
                .saturating_mul(panels.depth() + 6),
        );
        let fitting = BAND_BYTES / (down.stride * stage.line_bytes());
        let least =
            ENOUGH_ROWS.div_ceil(across.output).max(2 * (stage.lines_for(1) - 1) / down.stride);
        let (mut bands, mut parts) = (down.output.div_ceil(fitting.max(least)), 1);
        while of.batch * bands * parts < wanted {
            // Each thread should keep to its own part of the larger operand.
            let is_wide =
                count * panels.width > parts * 2 * down.output.div_ceil(bands) * across.output;
            match (2 * parts <= count, 2 * bands <= down.output) {
                (true, can_shorten) if is_wide || !can_shorten => parts *= 2,
                (_, true) => bands *= 2,
                _ => break,
            }
        }
        let (band, block) = (down.output.div_ceil(bands), count.div_ceil(parts));
        let tile = if band > 96 { 24 } else { 6 };
        let band =
            band.next_multiple_of(if across.output == 1 { tile } else { 1 }).min(down.output);
        let units = of.batch * down.output.div_ceil(band) * count.div_ceil(block);
        let row = |pixel: usize| {
            place(pixel / across.output * down.stride, pixel % across.output * across.stride)
        };
        let segments = (0..panels.segments).map(segment).collect();
        let rows: Vec<_> = (0..band * across.output).map(row).collect();
        let bytes = stage.bytes_for(band) + (4 * rows.len()).next_multiple_of(SLACK);
        let tasks = if wanted == 1 { 1 } else { units.min(4 * wanted) };
        let finisher = Finisher::new(rescale, given.outputs);
        let sizes = [panels.len(), finisher.size()];
        let plan = Dense { of, level, panels, stage, finisher, segments, rows, band, block };
        given.in_units(sizes, [units, tasks, bytes], extras, move |units, reads, y, scratch| {
            // SAFETY: the buffers are checked, and each unit belongs to one task.
            unsafe { plan.multiply(units, reads, y, scratch) }
        })
    }

    /// Computes some units. Those that share a band have consecutive numbers.
    ///
    /// # Safety
    ///
    /// The buffers must have been checked, and no other thread may have these units.
    unsafe fn multiply(
        &self,
        units: Range<usize>,
        reads: &[&[u8]],
        y: &Output,
        scratch: &mut [u8],
    ) {
        let (of, panels, [down, across]) = (&self.of, &self.panels, self.of.axes);
        let (staged, scratch) = scratch.split_at_mut(self.stage.bytes_for(self.band));
        let (excess, scratch) = scratch.split_at_mut((4 * self.rows.len()).next_multiple_of(SLACK));
        let (per_group, bands) =
            (panels.columns.div_ceil(panels.width), down.output.div_ceil(self.band));
        let parts = (of.groups * per_group).div_ceil(self.block);
        let (packed, size) = (reads[1].as_ptr(), self.finisher.size());
        let mut ready = (usize::MAX, usize::MAX);
        for unit in units {
            let (number, part) = (unit / parts, unit % parts);
            let (image, lines) =
                (number / bands, nth_block(number % bands, self.band, down.output));
            if ready.0 != number {
                self.stage.copy(&reads[0][image * of.image_lens()[0]..], lines.clone(), staged);
            }
            let rows = &self.rows[..lines.len() * across.output];
            let excess = &mut bytemuck::cast_slice_mut(excess)
                [..if panels.excess == 0 { 0 } else { rows.len() }];
            let first = (image * down.output + lines.start) * across.output * of.outputs;
            for index in nth_block(part, self.block, of.groups * per_group) {
                let (group, columns) =
                    (index / per_group, nth_block(index % per_group, panels.width, panels.columns));
                let vectors = columns.len().div_ceil(panels.words.lanes);
                let channel = group * panels.columns + columns.start;
                let bias = packed.wrapping_add(4 * panels.start(group, columns.start));
                let step = 4 * vectors * panels.words.lanes;
                let mut shifted = MaybeUninit::<[i32; 64]>::uninit();
                let own_bias = reads.get(2).map_or(bias, |zero| {
                    // What is packed takes away a zero point that is staged as 1.
                    let zero =
                        if of.image.signed { i32::from(zero[0] as i8) } else { zero[0].into() };
                    let (_, times) = panels.words.staging(Codes { zero, ..of.image });
                    let packed: &[i32] = bytemuck::cast_slice(reads[1]);
                    let (row, shifted) = (
                        &packed[panels.start(group, columns.start)..][..step / 4],
                        shifted.write([0; 64]),
                    );
                    shifted.iter_mut().zip(row).for_each(|(to, own)| *to = own.wrapping_mul(times));
                    shifted.as_ptr().cast()
                });
                let group_start = group * (of.inputs / of.groups) * panels.words.size();
                let panel = Panel {
                    x: staged.as_ptr().wrapping_add(group_start),
                    rows,
                    segments: &self.segments,
                    excess: &[],
                    weights: bias.wrapping_add(step),
                    weight_step: step,
                    bias: own_bias,
                    finisher: &self.finisher,
                    channel,
                    len: columns.len(),
                    y: y.start().wrapping_add((first + channel) * size),
                    y_step: of.outputs * size,
                    has_sdot: self.level.has_sdot,
                };
                // SAFETY: the staged lines hold every row's words, and these results are the unit's.
                unsafe {
                    if panels.excess != 0 && ready != (number, group) {
                        Panel { weights: packed, weight_step: 4 * panels.words.lanes, ..panel }
                            .first_column(self.level, excess);
                    }
                    Panel { excess, ..panel }.dense(self.level, vectors);
                    if let [_, _, _, one, all] = *reads {
                        scaled::scale(
                            self.level,
                            y,
                            [one, all],
                            [lines.clone(), columns],
                            of.outputs,
                        );
                    }
                }
                ready = (number, group);
            }
            let columns = nth_block(part, self.block * panels.width, of.outputs);
            // SAFETY: only a fully connected layer has an epilogue, and this is the block just written.
            (reads.len() < 5 || !y.is_simple())
                .then(|| unsafe { y.finish(lines, columns, scratch) });
        }
    }
}

/// Outputs that fill only half a vector are computed for two pixels at once, by a wider window.
fn paired(of: &Convolution, level: Level) -> Option<Convolution> {
    let [down, across @ WindowAxis { output, taps, stride, .. }] = of.axes;
    let pays = 2 * of.outputs <= Words::at(level).lanes && stride <= taps;
    (pays && of.groups == 1 && across.dilation == 1 && output.is_multiple_of(2)).then(|| {
        let across =
            WindowAxis { output: output / 2, taps: taps + stride, stride: 2 * stride, ..across };
        Convolution { outputs: 2 * of.outputs, axes: [down, across], ..*of }
    })
}

/// With no real window, all pixels are one tall image, which can be cut anywhere.
fn flattened(of: &Convolution) -> Convolution {
    let plain = WindowAxis::plain;
    match of.axes.iter().all(|axis| *axis == plain(axis.input)) {
        true => Convolution {
            batch: 1,
            axes: [plain(of.batch * of.axes[0].input * of.axes[1].input), plain(1)],
            ..*of
        },
        false => of.clone(),
    }
}
