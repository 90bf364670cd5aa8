//! Which taps meet which pixels.
//!
//! The pixels of a result are cut into blocks. Within a block, the pairs of a pixel and a tap that
//! reach the source are sorted into groups, in each of which every pixel meets every tap. A group
//! is then a plain matrix product that multiplies no padding. The phases of a strided gradient
//! come out as groups too. Blocks that differ only by position share one pattern of groups.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::WindowAxis;
use crate::split::{blocks, even};

/// What the pixels are, and how they are grouped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sorting {
    /// Window positions, whose source is the image. Each is in one group.
    Outputs,
    /// Window positions, whose source is the image. Each tap has one group.
    OutputsByTap,
    /// Pixels of the image, whose sources are window positions. Each is in one group.
    Inputs,
}

/// A pixel or a tap. The source pixel of a pair is the sum of its block's, pixel's and tap's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    /// The row-major number of a tap, or of a pixel from the start of its block.
    pub index: isize,
    pub source: isize,
}

/// Pixels that each meet all of these taps, of which there may be none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    pub pixels: Vec<Point>,
    pub taps: Vec<Point>,
}

/// Consecutive pixels.
pub(super) struct Patch {
    pub pixels: Range<usize>,
    pub source: isize,
    pub pattern: usize,
}

/// All the pixels of a result.
pub(super) struct Cover {
    pub patches: Vec<Patch>,
    pub patterns: Vec<Vec<Group>>,
}

impl Cover {
    /// Patches of at most `limit` pixels: whole inner axes, and an even share of one more.
    pub fn new(axes: &[WindowAxis], sorting: Sorting, limit: usize) -> Cover {
        let origin = vec![Point { index: 0, source: 0 }];
        let mut cover = Cover {
            patches: vec![Patch { pixels: 0..1, source: 0, pattern: 0 }],
            patterns: vec![vec![Group { pixels: origin.clone(), taps: origin }]],
        };
        let axes: Vec<_> = axes.iter().map(|&window| Axis { window, sorting }).collect();
        for (index, axis) in axes.iter().enumerate() {
            let inner: usize = axes[index + 1..].iter().map(|axis| axis.sizes().0).product();
            let span = even(axis.sizes().0, (limit / inner.max(1)).max(1));
            cover = cover.extended(axis, &axis.cover(span));
        }
        cover
    }

    /// This cover with one more axis inside it.
    fn extended(&self, axis: &Axis, inner: &Cover) -> Cover {
        let (pixels, sources) = axis.sizes();
        let points = |outer: &[Point], inner: &[Point], len: usize| {
            product(outer, inner, |outer, inner| Point {
                index: outer.index * len as isize + inner.index,
                source: outer.source * sources as isize + inner.source,
            })
        };
        let group = |outer: &Group, inner: &Group| Group {
            pixels: points(&outer.pixels, &inner.pixels, pixels),
            taps: points(&outer.taps, &inner.taps, axis.window.taps),
        };
        let patterns = inner.patterns.len();
        let patch = |outer: &Patch, inner: &Patch| Patch {
            pixels: outer.pixels.start * pixels + inner.pixels.start
                ..(outer.pixels.end - 1) * pixels + inner.pixels.end,
            source: outer.source * sources as isize + inner.source,
            pattern: outer.pattern * patterns + inner.pattern,
        };
        Cover {
            patches: product(&self.patches, &inner.patches, patch),
            patterns: product(&self.patterns, &inner.patterns, |a, b| product(a, b, group)),
        }
    }
}

/// Every pair, combined, in row-major order.
pub(super) fn product<T, U>(outer: &[T], inner: &[T], combine: impl Fn(&T, &T) -> U) -> Vec<U> {
    let mut pairs = Vec::with_capacity(outer.len() * inner.len());
    outer.iter().for_each(|outer| pairs.extend(inner.iter().map(|inner| combine(outer, inner))));
    pairs
}

struct Axis {
    window: WindowAxis,
    sorting: Sorting,
}

impl Axis {
    /// The numbers of pixels and of source pixels.
    fn sizes(&self) -> (usize, usize) {
        let WindowAxis { input, output, .. } = self.window;
        if self.sorting == Sorting::Inputs { (input, output) } else { (output, input) }
    }

    /// The taps by which `pixel` reaches the source, each with the source pixel that it reaches.
    fn taps(&self, pixel: usize) -> impl DoubleEndedIterator<Item = Point> + use<> {
        let WindowAxis { input, output, taps, stride, dilation, pad_before } = self.window;
        let backward = self.sorting == Sorting::Inputs;
        // A tap at `tap * dilation` must lie in `start..end`.
        let (start, end) = if backward {
            let end = pixel + pad_before + 1;
            (end.saturating_sub(output.saturating_mul(stride)), end)
        } else {
            let window = pixel * stride;
            (pad_before.saturating_sub(window), (input + pad_before).saturating_sub(window))
        };
        (start.div_ceil(dilation)..end.div_ceil(dilation).min(taps)).filter_map(move |tap| {
            let source = if backward {
                let distance = pixel + pad_before - tap * dilation;
                distance.is_multiple_of(stride).then_some(distance / stride)?
            } else {
                pixel * stride + tap * dilation - pad_before
            };
            Some(Point { index: tap as isize, source: source as isize })
        })
    }

    /// The cover of this axis alone, in patches of `span` pixels.
    fn cover(&self, span: usize) -> Cover {
        let (mut patterns, mut numbers) = (Vec::new(), BTreeMap::new());
        let patch = |pixels: Range<usize>| {
            let first = pixels.clone().find_map(|pixel| self.taps(pixel).next());
            let source = first.map_or(0, |tap| tap.source);
            let pattern =
                *numbers.entry(self.groups(&pixels, source)).or_insert_with_key(|groups| {
                    patterns.push(groups.clone());
                    patterns.len() - 1
                });
            Patch { pixels, source, pattern }
        };
        let patches = blocks(0..self.sizes().0, span).map(patch).collect();
        Cover { patches, patterns }
    }

    /// The groups of a patch whose source pixel is `origin`.
    fn groups(&self, pixels: &Range<usize>, origin: isize) -> Vec<Group> {
        // Taps are evenly spaced, so the first and the last tell a set of them.
        let mut groups = BTreeMap::new();
        for pixel in pixels.clone() {
            let mut join = |ends: Option<(Point, Point)>| {
                let source = ends.map_or(origin, |(first, _)| first.source);
                let key = ends.map(|(first, last)| first.index..=last.index);
                let taps =
                    self.taps(pixel).filter(|tap| key.iter().any(|k| k.contains(&tap.index)));
                let taps = taps.map(|tap| Point { source: tap.source - source, ..tap });
                let new = || Group { pixels: Vec::new(), taps: taps.collect() };
                let group =
                    groups.entry(key.clone().map(|key| key.into_inner())).or_insert_with(new);
                let index = (pixel - pixels.start) as isize;
                group.pixels.push(Point { index, source: source - origin });
            };
            match self.sorting {
                Sorting::OutputsByTap => self.taps(pixel).for_each(|tap| join(Some((tap, tap)))),
                _ => join(self.taps(pixel).next().zip(self.taps(pixel).next_back())),
            }
        }
        groups.into_values().collect()
    }
}
