//! The choice of tiles for a result of a given width, and the covering of a block with them.

use std::ops::Range;

use super::finish::Finish;
use super::format::{self, Format};
use super::tile::{self, Ahead, Block, Form, Right, Row, Sweep};
use crate::Level;
use crate::level::vectorize;
use crate::simd::vector::{self, with_real};
use crate::split::even;

/// How the columns of a result are cut into panels, each as wide as a tile.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub level: Level,
    pub form: Form,
    /// The terms in an element of an operand, which are 2 if they are paired.
    pub terms: usize,
    /// Bytes in an element.
    pub size: usize,
    /// Elements in a vector.
    pub lanes: usize,
    /// Columns in a panel. The last may have fewer.
    pub width: usize,
}

/// The tiles for some rows, which many short products of one shape can share.
pub(super) struct Tiles<'a> {
    level: Level,
    parts: [Option<(Sweep, &'a [Row])>; 3],
}

impl Tiles<'_> {
    /// # Safety
    ///
    /// As for a [`Sweep`], and each panel of the block must be as wide as the tiles.
    #[inline]
    pub unsafe fn multiply(&self, block: &Block, finish: Option<&Finish>) {
        for (sweep, rows) in self.parts.iter().flatten() {
            // SAFETY: the caller keeps the same contract.
            unsafe { sweep(self.level, block, rows, finish) }
        }
    }
}

impl Tiling {
    /// Panics unless the level has such tiles.
    pub fn new(level: Level, format: Format, form: Form, columns: usize) -> Tiling {
        let has_form =
            format.tiles == format::Tiles::Floats || format.is_paired() && form == Form::Outer;
        assert!(format.runs_at(level) && has_form, "{level} has no {form:?} tiles for {format:?}");
        let (size, vector_bytes) = (format.sum().size(), level.vector_bytes());
        let (terms, lanes) = (1 + usize::from(format.is_paired()), vector_bytes / size);
        // Even panels, so that 5 vectors are 3 and 2, not 4 and a wasteful 1.
        let vectors = columns.div_ceil(lanes).max(1);
        let width = match form {
            Form::Outer => lanes * even(vectors, tile::max_vectors(vector_bytes)),
            Form::Lanewise => lanes * vectors.min(2),
            Form::Dot => 1,
        };
        Tiling { level, form, terms, size, lanes, width }
    }

    /// Whether [`Form::Dot`] is faster for a sum of `runs` that each have `len` contiguous terms.
    pub fn prefers_dot(&self, columns: usize, runs: usize, len: usize) -> bool {
        // In multiply-adds for each row. Adding up a vector's lanes costs about eight.
        let dot = columns.saturating_mul(runs * len.div_ceil(self.lanes) + 8);
        self.terms == 1 && 2 * columns <= self.lanes && dot < runs * len
    }

    /// `columns` with the padding that packed panels have.
    pub fn padded(&self, columns: usize) -> usize {
        if self.form == Form::Dot { columns } else { columns.next_multiple_of(self.lanes) }
    }

    /// A right operand of `depth` rows in packed panels, from `column` on.
    pub fn packed(&self, start: *const u8, depth: usize, column: usize) -> Right {
        let column_step = (depth * self.size) as isize;
        let start = start.wrapping_offset(column as isize * column_step);
        Right { start, column_step, row_step: None }
    }

    /// Asks for dense panels from `start` on, at the pace at which `rows` rows use up as many.
    pub fn ahead(&self, start: *const u8, rows: usize) -> Ahead {
        let step = (256 * tile::WIDE_ROWS).div_ceil(rows.max(1));
        Ahead { next: start.into(), step: step.min(64) }
    }

    /// Asks for all of `bytes` in the course of products of this shape.
    pub fn ahead_over(&self, bytes: Range<*const u8>, [rows, terms, columns]: [usize; 3]) -> Ahead {
        let height = tile::max_rows(self.lanes * self.size, self.width.div_ceil(self.lanes));
        let requests =
            (rows.div_ceil(height) * terms).saturating_mul(self.padded(columns) * self.size) / 256;
        let len = bytes.end.addr().saturating_sub(bytes.start.addr());
        Ahead { next: bytes.start.into(), step: len.div_ceil(requests.max(1)).min(64) }
    }

    /// Multiplies `rows` of a block whose first column begins a panel, and finishes each tile.
    ///
    /// # Safety
    ///
    /// All that the block and the rows address must be valid, the result held by the caller alone,
    /// and any `finish` be for this block.
    pub unsafe fn multiply(&self, block: &Block, rows: &[Row], finish: Option<&Finish>) {
        let whole = block.columns - block.columns % self.width;
        let mut edge = *block;
        // SAFETY: each part lies within the block, and a partial vector that can't be read whole
        // gets tiles of its own.
        unsafe {
            let vectors = self.width.div_ceil(self.lanes);
            self.sweep(&Block { columns: whole, ..*block }, rows, vectors, finish);
            if whole == block.columns {
                return;
            }
            self.skip(&mut edge, whole, block.b.column_step);
            let vectors = edge.columns.div_ceil(self.lanes);
            if self.form == Form::Outer && block.b.row_step.is_none() {
                return self.sweep(&edge, rows, vectors, finish);
            }
            edge.b.row_step.get_or_insert((vectors * self.lanes * self.size) as isize);
            let vectors = edge.columns / self.lanes;
            self.sweep(&Block { columns: vectors * self.lanes, ..edge }, rows, vectors, finish);
            self.skip(&mut edge, vectors * self.lanes, self.size as isize);
            self.sweep(&edge, rows, 1, finish);
        }
    }

    /// Drops a block's first columns.
    fn skip(&self, block: &mut Block, columns: usize, b_step: isize) {
        if self.form == Form::Lanewise {
            block.a = block.a.wrapping_add(columns * self.size);
        }
        block.b.start = block.b.start.wrapping_offset(columns as isize * b_step);
        block.c = block.c.wrapping_add(columns * self.size);
        block.columns -= columns;
    }

    /// # Safety
    ///
    /// As for a [`Sweep`].
    unsafe fn sweep(&self, block: &Block, rows: &[Row], vectors: usize, finish: Option<&Finish>) {
        if block.columns > 0 && !rows.is_empty() {
            // SAFETY: the caller keeps the same contract.
            unsafe { self.tiles(rows, vectors).multiply(block, finish) }
        }
    }

    /// Covers some rows with the fewest tiles. In `f32` their heights differ by at most one.
    #[inline]
    pub fn tiles<'a>(&self, rows: &'a [Row], vectors: usize) -> Tiles<'a> {
        let (len, tallest) = (rows.len(), tile::max_rows(self.lanes * self.size, vectors));
        // Each height, and where its rows end.
        let parts = if self.size == size_of::<f32>() {
            let tiles = len.div_ceil(tallest);
            let (height, taller) = (len / tiles, len % tiles);
            [(height + 1, taller * (height + 1)), (height, len), (1, len)]
        } else {
            [(tallest, len - len % tallest), (2, len - len % 2), (1, len)]
        };
        let mut start = 0;
        let parts = parts.map(|(height, end)| {
            let rows = &rows[std::mem::replace(&mut start, end)..end];
            (!rows.is_empty()).then(|| (self.microkernel(height, vectors), rows))
        });
        Tiles { level: self.level, parts }
    }

    #[inline]
    pub fn microkernel(&self, rows: usize, vectors: usize) -> Sweep {
        match self.terms {
            1 => with_real!(self.size, T => tile::sweep::<T>(self.form, rows, vectors)),
            _ => tile::paired_sweep(rows, vectors),
        }
    }

    /// Adds partial sums.
    ///
    /// # Safety
    ///
    /// As for [`vector::add_parts`].
    pub unsafe fn add_parts(&self, to: *mut u8, from: *const u8, parts: (usize, usize), n: usize) {
        // SAFETY: the caller keeps the same contract.
        with_real!(self.size, T => vectorize!(self.level, simd => unsafe {
            vector::add_parts::<T, _>(simd, to, from, parts, n)
        }))
    }
}
