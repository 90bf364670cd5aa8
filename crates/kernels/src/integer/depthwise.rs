//! A depthwise convolution.
//!
//! A line of the result is one run of lanes, through pixels and channels alike, so any number of
//! channels fills its vectors. A word holds neighbouring taps of one row of a window. For each strip
//! of four vectors, the words of every staged line are woven once, and serve all the windows that
//! cover them.

use std::array::from_fn;
use std::ops::Range;

use fearless_simd::{Bytes, Simd, SimdBase};

use super::pack::{Arrangement, Source, word};
use super::rescale::Finisher;
use super::stage::Stage;
use super::tasks::worthwhile_tasks;
use super::tile::{Panel, Segment};
use super::vector::{SLACK, Words, weave};
use super::{Convolution, Rescale};
use crate::level::vectorize;
use crate::simd::lanes::{load, store};
use crate::split::nth_block;
use crate::{Kernel, Level};

/// The most lines in a band.
const LINES: usize = 16;

/// A row of biases, and a row for each word. Rows go on past the last channel with the first ones
/// again, so that a strip may start at any channel.
#[derive(Clone, Copy, Hash)]
pub(super) struct Rows {
    words: Words,
    channels: usize,
    taps: [usize; 2],
    /// A weight less its zero point may not fit a byte. It is then the sum of this many that do.
    passes: usize,
}

impl Rows {
    /// The words that hold one row of a window.
    fn planes(&self) -> usize {
        self.taps[1].div_ceil(self.words.terms)
    }

    fn depth(&self) -> usize {
        self.taps[0] * self.planes() * self.passes
    }

    fn row_len(&self) -> usize {
        (self.channels + SLACK).next_multiple_of(self.words.lanes)
    }
}

impl Arrangement for Rows {
    fn len(&self) -> usize {
        (1 + self.depth()) * self.row_len()
    }

    fn write(&self, source: &Source<'_>, packed: &mut [i32]) {
        let (mut weights, limit) = (Vec::new(), 1 << (8 * self.words.size() - 1));
        for lane in 0..self.row_len() {
            source.weights(lane % self.channels, &mut weights);
            packed[lane] = source.bias(self.words, lane % self.channels, &weights);
            let mut places = packed[lane..].iter_mut().step_by(self.row_len()).skip(1);
            for terms in
                weights.chunks_mut(self.taps[1]).flat_map(|row| row.chunks_mut(self.words.terms))
            {
                for place in places.by_ref().take(self.passes) {
                    let parts = terms.iter_mut().map(|rest| {
                        let part = (*rest).clamp(-limit, limit - 1);
                        *rest -= part;
                        part
                    });
                    *place = word(parts, self.words.terms);
                }
            }
        }
    }
}

pub(super) struct Depthwise {
    of: Convolution,
    level: Level,
    packed: Rows,
    stage: Stage,
    finisher: Finisher,
    /// For each plane, where the bytes of its words lie in a staged line.
    taps: Vec<[usize; 4]>,
    segments: Vec<Segment>,
    /// Where each line of a band starts among the woven words.
    rows: Vec<usize>,
    /// The strips in a block.
    block: usize,
}

impl Depthwise {
    pub fn arrangement(of: &Convolution, level: Level) -> Rows {
        let (words, zero) = (Words::at(level), usize::from(of.filter.unsigned(of.filter.zero)));
        let passes =
            if words.size() == 1 { zero.div_ceil(128).max((255 - zero).div_ceil(127)) } else { 1 };
        Rows { words, channels: of.outputs, taps: of.axes.map(|axis| axis.taps), passes }
    }

    pub fn kernel(of: &Convolution, level: Level, rescale: Option<&Rescale>) -> Kernel {
        let (packed, [down, across]) = (Depthwise::arrangement(of, level), of.axes);
        let (stage, Words { lanes, terms }) =
            (Stage::new(of, level, 1, across.stride), packed.words);
        // Taps past the last repeat it, under a weight of 0.
        let tap = |plane: usize, at: usize| {
            stage.place((plane * terms + at).min(across.taps - 1) * across.dilation)
        };
        let place = |line: usize, plane: usize| (line * packed.planes() + plane) * 16 * lanes;
        let segment = |index: usize| {
            let word = index / packed.passes;
            Segment {
                start: place(word / packed.planes() * down.dilation, word % packed.planes()),
                words: 1,
            }
        };

        let strips = (across.output * of.outputs).div_ceil(4 * lanes);
        let wanted = worthwhile_tasks(
            (of.batch * down.output * 4 * strips).saturating_mul(packed.depth() + 12 * down.stride),
        );
        let mut bands = down.output.div_ceil(LINES * down.dilation.min(4));
        // Halves of the image are what the threads had in the layer before.
        if of.batch == 1 && wanted > 1 {
            bands = bands.next_multiple_of(2);
        }
        let band = down.output.div_ceil(bands);
        let count = of.batch * down.output.div_ceil(band);
        let block = strips.div_ceil(wanted.div_ceil(count).min(4));
        let units = count * strips.div_ceil(block);
        let tasks = if wanted == 1 { 1 } else { count.max(2).min(units) };
        let taps = (0..packed.planes()).map(|plane| from_fn(|at| tap(plane, at))).collect();
        let segments = (0..packed.depth()).map(segment).collect();
        let rows = (0..band).map(|line| place(line * down.stride, 0)).collect();
        let bytes = stage.bytes_for(band) + place(stage.lines_for(band), 0).next_multiple_of(SLACK);
        let finisher = Finisher::new(rescale, of.outputs);
        let (sizes, own) = ([packed.len(), finisher.size()], of.clone());
        let plan =
            Depthwise { of: own, level, packed, stage, finisher, taps, segments, rows, block };
        of.in_units(sizes, [units, tasks, bytes], (0, None), move |units, reads, y, scratch| {
            // SAFETY: the buffers are checked, and each unit belongs to one task.
            vectorize!(level, simd => unsafe { plan.convolve(simd, units, reads, y.start(), scratch) })
        })
    }

    /// Computes some units. Those that share a band have consecutive numbers.
    ///
    /// # Safety
    ///
    /// The buffers must have been checked, and no other thread may have these units.
    #[inline(always)]
    unsafe fn convolve<S: Simd>(
        &self,
        simd: S,
        units: Range<usize>,
        reads: &[&[u8]],
        y: *mut u8,
        scratch: &mut [u8],
    ) {
        let (of, [down, across], width) = (&self.of, self.of.axes, S::u8s::LEN);
        let (staged, woven) = scratch.split_at_mut(self.stage.bytes_for(self.rows.len()));
        let (len, bands) = (across.output * of.outputs, down.output.div_ceil(self.rows.len()));
        let (parts, size, mut ready) =
            (len.div_ceil(self.block * width), self.finisher.size(), usize::MAX);
        for unit in units {
            let (number, lanes) = (unit / parts, nth_block(unit % parts, self.block * width, len));
            let (image, lines) =
                (number / bands, nth_block(number % bands, self.rows.len(), down.output));
            if std::mem::replace(&mut ready, number) != number {
                self.stage.copy(&reads[0][image * of.image_lens()[0]..], lines.clone(), staged);
            }
            let (first, mut lane) = ((image * down.output + lines.start) * len, lanes.start);
            while lane < lanes.end {
                let channel = lane % of.outputs;
                let (bias, step) =
                    (reads[1].as_ptr().wrapping_add(4 * channel), 4 * self.packed.row_len());
                let woven = woven.as_mut_ptr();
                let panel = Panel {
                    x: woven,
                    rows: &self.rows[..lines.len()],
                    segments: &self.segments,
                    excess: &[],
                    weights: bias.wrapping_add(step),
                    weight_step: step,
                    bias,
                    finisher: &self.finisher,
                    channel,
                    len: width.min(len - lane),
                    y: y.wrapping_add((first + lane) * size),
                    y_step: len * size,
                    has_sdot: self.level.has_sdot,
                };
                // SAFETY: the scratch holds the staged lines with their slack, and their words.
                unsafe {
                    let staged_lines = self.stage.lines_for(lines.len());
                    self.weave_strip(simd, staged.as_ptr().add(lane), staged_lines, woven);
                    panel.lanewise(simd);
                }
                lane += width;
            }
        }
    }

    /// Writes the words of one strip of each staged line.
    #[inline(always)]
    unsafe fn weave_strip<S: Simd>(
        &self,
        simd: S,
        staged: *const u8,
        lines: usize,
        woven: *mut u8,
    ) {
        let (bytes, step, zeros) = (S::u8s::LEN, self.stage.line_bytes(), S::u8s::splat(simd, 0));
        // SAFETY: the caller vouches for the lines and for their words.
        unsafe {
            for (plane, &[a, b, c, d]) in self.taps.iter().enumerate() {
                for line in 0..lines {
                    let from = staged.add(line * step);
                    let (a, b) = (load(simd, from.add(a)), load(simd, from.add(b)));
                    let words = weave::<S>(match Words::of(simd, self.level.has_sdot).terms {
                        4 => [a, b, load(simd, from.add(c)), load(simd, from.add(d))],
                        _ => [a, zeros, b, zeros],
                    });
                    let to = woven.add((line * self.taps.len() + plane) * 4 * bytes);
                    for (vector, words) in words.into_iter().enumerate() {
                        store(words.bitcast::<S::u8s>(), to.add(vector * bytes));
                    }
                }
            }
        }
    }
}
