//! The microkernel: a tile of sums, held in registers until they are codes.

use fearless_simd::{Simd, SimdBase};

use super::rescale::{Finisher, Method, Small};
use super::vector::{IS_ARM, dot, dot_across, load_words};
use crate::Level;
use crate::level::{IS_SIMD128, vectorize};
use crate::simd::each_row;

/// Consecutive words of each row, from this many bytes after its start.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub start: usize,
    pub words: usize,
}

/// Some rows of one panel of the result. Steps are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub x: *const u8,
    /// Where each row's words start in `x`.
    pub rows: &'a [usize],
    pub segments: &'a [Segment],
    /// What to subtract from the sums of each row, unless it is empty.
    pub excess: &'a [i32],
    /// A vector of weights for each word and each vector of the panel.
    pub weights: *const u8,
    pub weight_step: usize,
    pub bias: *const u8,
    pub finisher: &'a Finisher,
    /// The first channel, and the number of columns.
    pub channel: usize,
    pub len: usize,
    pub y: *mut u8,
    pub y_step: usize,
    /// Whether words are multiplied by ARM's `sdot`, which the processor then has.
    pub has_sdot: bool,
}

/// The most vectors across a dense panel, whose 6 rows then fill the registers.
pub(super) const fn max_vectors(lanes: usize) -> usize {
    if lanes == 16 || IS_ARM { 4 } else { 2 }
}

impl Panel<'_> {
    /// Computes a panel in which every column multiplies the same word of a row.
    ///
    /// # Safety
    ///
    /// All that the panel addresses must be valid, and its result held by the caller alone.
    pub unsafe fn dense(&self, level: Level, vectors: usize) {
        macro_rules! widths {
            ($($rows:tt by $vectors:literal),*) => {
                match vectors {
                    $($vectors => vectorize!(level, simd => self.cover::<_, $rows, $vectors, false>(simd)),)*
                    _ => unreachable!("a panel has at most 4 vectors"),
                }
            };
        }
        // WebAssembly's engines keep some registers, and load a word of every row before they multiply.
        const NARROW: usize = if IS_SIMD128 { 6 } else { 8 };
        const WIDER: usize = if IS_SIMD128 { 4 } else { 6 };
        // SAFETY: the caller keeps the same contract.
        unsafe { widths!(NARROW by 1, WIDER by 2, 6 by 3, 6 by 4) }
    }

    /// Computes a panel four vectors wide, in which each column has words of its own.
    ///
    /// # Safety
    ///
    /// As for [`Panel::dense`].
    #[inline(always)]
    pub unsafe fn lanewise<S: Simd>(&self, simd: S) {
        // SAFETY: the caller keeps the same contract.
        unsafe {
            match const { max_vectors(S::i32s::LEN) } {
                // NEON's products of 16-bit terms need registers of their own.
                4 if !IS_ARM || self.has_sdot => self.cover::<S, 4, 4, true>(simd),
                _ => self.cover::<S, 2, 4, true>(simd),
            }
        }
    }

    #[inline(always)]
    unsafe fn cover<S: Simd, const R: usize, const V: usize, const LANEWISE: bool>(&self, simd: S) {
        // A constant condition keeps shapes that don't fit the registers from being compiled.
        if const { !LANEWISE && V > max_vectors(S::i32s::LEN) } {
            unreachable!("a panel of {V} vectors doesn't fit the registers");
        }
        let (panel, mut first) = (*self, 0);
        // SAFETY: each tile's rows are the panel's.
        unsafe {
            while first + R <= panel.rows.len() {
                panel.tile::<S, R, V, LANEWISE>(simd, first);
                first += R;
            }
            while const { R > 2 } && first + 2 <= panel.rows.len() {
                panel.tile::<S, 2, V, LANEWISE>(simd, first);
                first += 2;
            }
            if first < panel.rows.len() {
                panel.tile::<S, 1, V, LANEWISE>(simd, first);
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<S: Simd, const R: usize, const V: usize, const LANEWISE: bool>(
        &self,
        simd: S,
        first: usize,
    ) {
        let (lanes, zero) = (S::i32s::LEN, S::i32s::splat(simd, 0));
        let mut sums = [[zero; V]; R];
        // SAFETY: the caller vouches for these rows of the panel.
        unsafe {
            each_row!(vector < V => {
                let bias = load_words(simd, self.bias.add(4 * vector * lanes));
                each_row!(row < R => { sums[row][vector] = bias });
            });
            if !LANEWISE && !self.excess.is_empty() {
                each_row!(row < R => {
                    let excess = *self.excess.get_unchecked(first + row);
                    each_row!(vector < V => { sums[row][vector] -= excess });
                });
            }
            self.sum::<S, R, V, LANEWISE>(simd, &mut sums, first);

            let y = self.y.add(first * self.y_step);
            if let Method::Small(factors) = &self.finisher.method {
                match factors.is_rectified {
                    true => self.scale::<S, R, V, true>(simd, &mut sums, factors),
                    false => self.scale::<S, R, V, false>(simd, &mut sums, factors),
                }
                self.store_halves(simd, &sums, y);
            } else {
                let mut rows = [[zero; 4]; R];
                each_row!(row < R => { rows[row] = four(sums[row]) });
                self.finish(simd, &mut rows, y);
            }
        }
    }

    #[inline(always)]
    unsafe fn scale<S: Simd, const R: usize, const V: usize, const RECTIFIED: bool>(
        &self,
        simd: S,
        sums: &mut [[S::i32s; V]; R],
        factors: &Small,
    ) {
        each_row!(vector < V => {
            // SAFETY: the caller vouches for the panel's channels.
            let factors = unsafe { factors.at(simd, self.channel + vector * S::i32s::LEN) };
            each_row!(row < R => {
                sums[row][vector] = Small::halves::<S, RECTIFIED>(simd, sums[row][vector], factors);
            });
        });
    }

    /// Narrow rows that follow one another in memory are stored several at a time.
    #[inline(always)]
    unsafe fn store_halves<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        sums: &[[S::i32s; V]; R],
        y: *mut u8,
    ) {
        let (narrowing, lanes) = (self.finisher.narrowing, S::i32s::LEN);
        // SAFETY: the caller vouches for these rows of the result.
        unsafe {
            if const { V <= 2 } && self.len == V * lanes && self.y_step == self.len {
                let all = sums.as_flattened();
                each_row!(group < R => {
                    if 4 * group < R * V {
                        let at = |index: usize| all[(4 * group + index) % (R * V)];
                        let (halves, to) = ([at(0), at(1), at(2), at(3)], y.add(4 * group * lanes));
                        narrowing.store::<S, 1>(simd, halves, to, (R * V - 4 * group) * lanes);
                    }
                });
            } else {
                each_row!(row < R => {
                    narrowing.store::<S, 1>(simd, four(sums[row]), y.add(row * self.y_step), self.len);
                });
            }
        }
    }

    /// Adds all words of `R` rows.
    #[inline(always)]
    unsafe fn sum<S: Simd, const R: usize, const V: usize, const LANEWISE: bool>(
        &self,
        simd: S,
        sums: &mut [[S::i32s; V]; R],
        first: usize,
    ) {
        // ARM's two levels differ only in this loop, so they share all the code around it.
        // SAFETY: the caller keeps the same contract.
        unsafe {
            if const { IS_ARM } && self.has_sdot {
                self.sum_by::<S, R, V, LANEWISE, IS_ARM>(simd, sums, first)
            } else {
                self.sum_by::<S, R, V, LANEWISE, false>(simd, sums, first)
            }
        }
    }

    #[inline(always)]
    unsafe fn sum_by<
        S: Simd,
        const R: usize,
        const V: usize,
        const LANEWISE: bool,
        const SDOT: bool,
    >(
        &self,
        simd: S,
        sums: &mut [[S::i32s; V]; R],
        first: usize,
    ) {
        let bytes = S::u8s::LEN;
        // SAFETY: the caller vouches for these rows, and for the weights of all their words.
        unsafe {
            let (rows, mut weights) =
                (*self.rows.as_ptr().add(first).cast::<[usize; R]>(), self.weights);
            for segment in self.segments {
                let mut x = self.x.add(segment.start);
                for _ in 0..if LANEWISE { 1 } else { segment.words } {
                    let mut right = [S::i32s::splat(simd, 0); V];
                    each_row!(vector < V => { right[vector] = load_words(simd, weights.add(vector * bytes)) });
                    each_row!(row < R => {
                        let x = x.add(rows[row]);
                        let word = if LANEWISE { 0 } else { x.cast::<i32>().read_unaligned() };
                        each_row!(vector < V => {
                            let (sum, right) = (sums[row][vector], right[vector]);
                            sums[row][vector] = match LANEWISE {
                                true => dot::<S, SDOT>(simd, sum, load_words(simd, x.add(vector * bytes)), right),
                                false => dot_across::<S, SDOT>(simd, sum, word, right),
                            };
                        });
                    });
                    (x, weights) = (x.wrapping_add(4), weights.wrapping_add(self.weight_step));
                }
            }
        }
    }

    /// The rarer ways to finish are compiled once, and not for each shape of tile.
    #[inline(never)]
    unsafe fn finish<S: Simd>(&self, simd: S, sums: &mut [[S::i32s; 4]], y: *mut u8) {
        // SAFETY: the caller vouches for these rows of the result.
        vectorize!(@with simd => unsafe {
            self.finisher.store_rows(simd, sums, self.channel, (y, self.y_step), self.len)
        })
    }

    /// Writes each row's sum with the first column of the weights, and with no bias.
    ///
    /// # Safety
    ///
    /// The words and the weights must be readable.
    pub unsafe fn first_column(&self, level: Level, totals: &mut [i32]) {
        const ROWS: usize = 6;
        assert_eq!(totals.len(), self.rows.len());
        // SAFETY: each tile's rows are the panel's.
        vectorize!(level, simd => unsafe {
            let (tiles, rest) = totals.as_chunks_mut::<ROWS>();
            for (tile, totals) in tiles.iter_mut().enumerate() {
                self.first_sums(simd, tile * ROWS, totals);
            }
            for (row, total) in (tiles.len() * ROWS..).zip(rest) {
                self.first_sums(simd, row, std::array::from_mut(total));
            }
        })
    }

    #[inline(always)]
    unsafe fn first_sums<S: Simd, const R: usize>(
        &self,
        simd: S,
        first: usize,
        totals: &mut [i32; R],
    ) {
        let mut sums = [[S::i32s::splat(simd, 0)]; R];
        // SAFETY: the caller vouches for these rows.
        unsafe { self.sum::<S, R, 1, false>(simd, &mut sums, first) };
        each_row!(row < R => { totals[row] = sums[row][0][0] });
    }
}

/// Fills a row up to four vectors, with lanes that are never stored.
#[inline(always)]
fn four<T: Copy, const V: usize>(row: [T; V]) -> [T; 4] {
    [row[0], row[1 % V], row[2 % V], row[3 % V]]
}
