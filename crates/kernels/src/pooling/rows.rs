//! The vector loop of pooling: a few vectors of one pixel's channels, over all its links.

use std::ops::Range;

use fearless_simd::{Select, Simd, SimdBase, SimdFloat, SimdFloatElement};

use super::links::{Links, Run};
use crate::buffers::Buffers;
use crate::level::vectorize;
use crate::simd::lanes::{Bits, load_some, maximum, store_some};
use crate::{Buffer, Level};

/// What a result makes of its links.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Max,
    MaxWithTaps,
    Sum,
    /// Sums those whose tap is the one given for the result.
    Pick,
    /// Sums those whose tap is the one given for the source.
    Route,
}

impl Mode {
    /// The buffer of taps.
    pub fn taps(self) -> Option<Buffer> {
        match self {
            Mode::Max | Mode::Sum => None,
            Mode::MaxWithTaps => Some(Buffer::Write(1)),
            Mode::Pick | Mode::Route => Some(Buffer::Read(1)),
        }
    }
}

/// A float, with the unsigned integer of its size in which the loop holds taps.
pub(super) trait Float: SimdFloatElement<Bits: From<u32> + Into<u64>> + From<f32> {}

impl Float for f32 {}
impl Float for f64 {}

/// The rows of a result with three spatial axes.
pub(super) struct Rows {
    pub mode: Mode,
    pub links: [Links; 3],
    pub channels: usize,
    /// The elements in one image of the source.
    pub image: usize,
}

/// Some channels of one row.
#[derive(Clone, Copy)]
struct Strip<T> {
    /// The source's image and the result's row, from the first of these channels on.
    source: *const T,
    target: *mut T,
    /// The taps, from the same position as whichever of the two they belong to.
    taps: *mut u32,
    /// The row's links on the two outer axes.
    outer: [Run; 2],
}

impl Rows {
    /// Computes these rows.
    ///
    /// # Safety
    ///
    /// The buffers hold the whole source, result and taps, and no other thread has these rows.
    pub unsafe fn run<T: Float>(&self, level: Level, buffers: &Buffers<'_>, rows: Range<usize>) {
        macro_rules! for_modes {
            ($($mode:ident)*) => {
                match self.mode {
                    // SAFETY: the caller's.
                    $(Mode::$mode => vectorize!(level, simd => unsafe {
                        self.rows::<_, T>(simd, Mode::$mode, buffers, rows)
                    }),)*
                }
            };
        }
        for_modes!(Max MaxWithTaps Sum Pick Route)
    }

    /// `mode` is a constant wherever this is inlined.
    #[inline(always)]
    unsafe fn rows<S: Simd, T: Float>(
        &self,
        simd: S,
        mode: Mode,
        buffers: &Buffers<'_>,
        rows: Range<usize>,
    ) {
        let [depth, height, width] = self.links.each_ref().map(|links| &links.runs[..]);
        let lanes = T::Native::<S>::LEN;
        for row in rows {
            let plane = row / height.len();
            let outer = [depth[plane % depth.len()], height[row % height.len()]];
            let starts = [plane / depth.len() * self.image, row * width.len() * self.channels];
            let mut channel = 0;
            while channel < self.channels {
                let [source, target] = starts.map(|start| (start + channel) as isize);
                let taps = if mode == Mode::Route { source } else { target };
                let strip = Strip::<T> {
                    source: buffers.at(Buffer::Read(0), size_of::<T>(), source).cast(),
                    target: buffers.at(Buffer::Write(0), size_of::<T>(), target).cast(),
                    taps: mode
                        .taps()
                        .map_or(std::ptr::null_mut(), |b| buffers.at(b, 4, taps).cast()),
                    outer,
                };
                let left = self.channels - channel;
                // SAFETY: each strip ends at or before the last channel.
                channel += unsafe {
                    match left / lanes {
                        4.. => self.strip::<S, T, 4>(simd, mode, strip, lanes),
                        2.. => self.strip::<S, T, 2>(simd, mode, strip, lanes),
                        _ => self.strip::<S, T, 1>(simd, mode, strip, left.min(lanes)),
                    }
                };
            }
        }
    }

    /// Computes `N` vectors of each pixel in a row, and returns how many channels that is. A single
    /// vector has only `lanes` elements.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    unsafe fn strip<S: Simd, T: Float, const N: usize>(
        &self,
        simd: S,
        mode: Mode,
        strip: Strip<T>,
        lanes: usize,
    ) -> usize {
        let [depth, height, width] = &self.links;
        let ([planes, lines], channels) = (strip.outer, self.channels);
        let has_one_line = planes.count == 1 && lines.count == 1;
        let is_max = matches!(mode, Mode::Max | Mode::MaxWithTaps);
        let start =
            T::Native::<S>::splat(simd, if is_max { f32::NEG_INFINITY } else { 0.0 }.into());
        for (pixel, &points) in width.runs.iter().enumerate() {
            let target = pixel * channels;
            let is_empty = planes.count == 0 || lines.count == 0 || points.count == 0;
            let first = planes.tap.wrapping_add(lines.tap).wrapping_add(points.tap);
            let mut taps = [splat_tap::<S, T>(simd, if is_empty { 0 } else { first }); N];
            let mut totals = [start; N];
            // SAFETY: the pixel lies within the result, and each link within the source.
            unsafe {
                if mode == Mode::Pick {
                    for i in 0..N {
                        taps[i] =
                            load_taps::<S, T, N>(simd, strip.taps.add(target + i * lanes), lanes);
                    }
                }
                macro_rules! follow {
                    ($plane:ident, $line:ident, $point:ident) => {
                        let source = $plane.source + $line.source + $point.source;
                        let tap = $plane.tap.wrapping_add($line.tap).wrapping_add($point.tap);
                        let tap = splat_tap::<S, T>(simd, tap);
                        for i in 0..N {
                            let at = source + i * lanes;
                            let value = load_some::<S, _, N>(simd, strip.source.add(at), lanes);
                            if mode == Mode::Route {
                                taps[i] = load_taps::<S, T, N>(simd, strip.taps.add(at), lanes);
                            }
                            (totals[i], taps[i]) = add_link(mode, totals[i], taps[i], value, tap);
                        }
                    };
                }
                // The transpose of windows that don't overlap has one link, and needs no loops.
                if !is_max && has_one_line && points.count == 1 {
                    follow!(planes, lines, points);
                } else {
                    let mut plane = planes;
                    while plane.count > 0 {
                        let mut line = lines;
                        while line.count > 0 {
                            let mut point = points;
                            while point.count > 0 {
                                follow!(plane, line, point);
                                point = width.rest(point);
                            }
                            line = height.rest(line);
                        }
                        plane = depth.rest(plane);
                    }
                }
                for i in 0..N {
                    let at = target + i * lanes;
                    store_some::<S, _, N>(totals[i], strip.target.add(at), lanes);
                    if mode == Mode::MaxWithTaps {
                        store_taps::<S, T, N>(taps[i], strip.taps.add(at), lanes);
                    }
                }
            }
        }
        N * lanes
    }
}

/// The running total and its taps, after one more link.
#[inline(always)]
fn add_link<S: Simd, V: SimdFloat<S>>(
    mode: Mode,
    total: V,
    taps: V::Bits,
    value: V,
    tap: V::Bits,
) -> (V, V::Bits) {
    match mode {
        Mode::Max => (maximum(total, value), taps),
        Mode::MaxWithTaps => {
            let stays = value.simd_le(total) | total.simd_ne(total);
            (stays.select(total, value), select::<S, V::Bits>(stays, taps, tap))
        }
        Mode::Sum => (total + value, taps),
        Mode::Pick | Mode::Route => (taps.simd_eq(tap).select(total + value, total), taps),
    }
}

#[inline(always)]
fn select<S: Simd, V: SimdBase<S>>(mask: V::Mask, if_set: V, otherwise: V) -> V {
    mask.select(if_set, otherwise)
}

#[inline(always)]
fn splat_tap<S: Simd, T: Float>(simd: S, tap: u32) -> Bits<S, T> {
    Bits::<S, T>::splat(simd, tap.into())
}

#[inline(always)]
unsafe fn load_taps<S: Simd, T: Float, const N: usize>(
    simd: S,
    from: *const u32,
    lanes: usize,
) -> Bits<S, T> {
    if size_of::<T>() == size_of::<u32>() {
        // SAFETY: the caller has `lanes` taps there.
        return unsafe { load_some::<S, _, N>(simd, from.cast(), lanes) };
    }
    let mut taps = splat_tap::<S, T>(simd, 0);
    for (lane, tap) in taps.as_mut_slice().iter_mut().take(lanes).enumerate() {
        // SAFETY: as above.
        *tap = unsafe { *from.add(lane) }.into();
    }
    taps
}

#[inline(always)]
unsafe fn store_taps<S: Simd, T: Float, const N: usize>(
    taps: Bits<S, T>,
    to: *mut u32,
    lanes: usize,
) {
    if size_of::<T>() == size_of::<u32>() {
        // SAFETY: the caller has room for `lanes` taps there.
        return unsafe { store_some::<S, _, N>(taps, to.cast(), lanes) };
    }
    for (lane, &tap) in taps.as_slice().iter().take(lanes).enumerate() {
        // SAFETY: as above.
        unsafe { *to.add(lane) = tap.into() as u32 };
    }
}
