//! Reading an image between its pixels.

use seafan_graph::{Check, Shape, Var, ensure};
use seafan_tensor::DType;

/// How much a pixel counts, by its distance.
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Linear,
    /// Keys' cubic, with its coefficient.
    Cubic(f64),
}

/// One neighbour along one axis: its `i64` index, which may lie outside the image, and its weight.
#[derive(Clone, Copy)]
pub(super) struct Neighbour<'g> {
    pub index: Var<'g>,
    pub weight: Var<'g>,
}

impl Kernel {
    /// The distance from which a pixel no longer counts.
    pub fn radius(self) -> i64 {
        if matches!(self, Kernel::Linear) { 1 } else { 2 }
    }

    /// The weight at a distance `d` between `piece` and `piece + 1`.
    fn piece(self, piece: i64, d: Var<'_>) -> Var<'_> {
        match self {
            Kernel::Linear => 1 - d,
            Kernel::Cubic(a) if piece == 0 => (d * (a + 2.0) - (a + 3.0)) * d * d + 1,
            Kernel::Cubic(a) => (((d - 5) * d + 8) * d - 4) * a,
        }
    }

    /// The weight at any distance.
    pub fn weight(self, distance: Var<'_>) -> Var<'_> {
        (0..self.radius()).rev().fold(distance.full_like(0), |farther, piece| {
            distance.less(piece + 1).select(self.piece(piece, distance), farther)
        })
    }

    /// The pixels around each position. Each keeps to one piece of the kernel, so that the gradient
    /// at a whole position is that of the interval after it.
    pub fn neighbours(self, position: Var<'_>) -> Vec<Neighbour<'_>> {
        let (below, fraction) = (position.floor().cast(DType::I64), position - position.floor());
        let pair = |piece: i64| {
            [(-piece, fraction + piece), (piece + 1, (piece + 1) - fraction)]
                .map(|(step, d)| Neighbour { index: below + step, weight: self.piece(piece, d) })
        };
        (0..self.radius()).flat_map(pair).collect()
    }
}

/// The weighted pixels of `[batch, channels, spatial..]`, one tensor for each way to choose a
/// neighbour on every axis. The neighbours lie inside the image, and broadcast to `[batch, points..]`.
/// The results are `[batch, channels, points..]`.
pub(super) fn weighted_corners<'g>(
    image: Var<'g>,
    axes: &[Vec<Neighbour<'g>>],
) -> Check<Vec<Var<'g>>> {
    ensure!((1..=3).contains(&axes.len()), "it takes 1 to 3 spatial axes");
    let mut corners = axes[0].clone();
    for (neighbours, size) in axes[1..].iter().zip(&image.check()?.shape()[3..]) {
        let join = |outer: Neighbour<'g>| {
            neighbours.iter().map(move |inner| Neighbour {
                index: outer.index * size.clone() + inner.index,
                weight: outer.weight * inner.weight,
            })
        };
        corners = corners.into_iter().flat_map(join).collect();
    }
    let weighted = |Neighbour { index, weight }| {
        let index: Var<'g> = index.unsqueeze(1).check()?;
        let shape: Shape = index.shape().with(0, image.dim(0)).with(1, image.dim(1));
        Ok(image.flatten(2).gather(2, index.flatten(2)).reshape(shape) * weight.unsqueeze(1))
    };
    corners.into_iter().map(weighted).collect()
}

pub(super) fn total<'g>(terms: impl IntoIterator<Item = Var<'g>>) -> Var<'g> {
    terms.into_iter().reduce(|sum, term| sum + term).expect("a position has a neighbour")
}
