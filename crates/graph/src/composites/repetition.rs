//! Repeating a tensor, its elements, or along chosen axes. Each is a broadcast between reshapes.

use crate::{Axes, Check, Dim, PerAxis, Shape, Var};

/// What has so many copies along an axis.
#[derive(Clone, Copy, PartialEq)]
enum Copied {
    Whole,
    EachElement,
}

/// `counts` are for the last axes.
fn copies<'g>(x: Var<'g>, counts: &[Dim], copied: Copied) -> Check<Var<'g>> {
    let shape = x.shape();
    let Some(first) = shape.len().checked_sub(counts.len()) else {
        refuse!("{} counts were given for {} axes", counts.len(), shape.len())
    };
    let [mut single, mut spread, mut merged] = [(); 3].map(|()| shape[..first].to_vec());
    for (size, count) in shape[first..].iter().zip(counts) {
        ensure!(count.bounds().1 >= 0, "the count {count} is negative");
        single.push(size.clone());
        spread.push(size.clone());
        merged.push(size * count);
        if !count.is(1) {
            let place = single.len() - usize::from(copied == Copied::Whole);
            single.insert(place, 1.into());
            spread.insert(place, count.clone());
        }
    }
    Ok(x.reshape(single).broadcast_to(spread).reshape(merged))
}

impl<'g> Var<'g> {
    /// Each element `count` times in a row along `axis`: `[a, b]` becomes `[a, a, b, b]`.
    #[track_caller]
    pub fn repeat(self, axis: isize, count: impl Into<Dim>) -> Var<'g> {
        self.try_call("repeat", || {
            let counts = self.shape().map(|_| 1.into()).with(self.axis(axis)?, count);
            copies(self, &counts, Copied::EachElement)
        })
    }

    /// The whole tensor so many times along each axis: `[a, b]` becomes `[a, b, a, b]`. As in
    /// NumPy, the counts line up with the last axes, and any extra ones add leading axes.
    #[track_caller]
    pub fn tile(self, counts: impl Into<Shape>) -> Var<'g> {
        self.try_call("tile", || {
            let counts = counts.into();
            let x = (self.rank()..counts.len()).fold(self, |x, _| x.unsqueeze(0));
            copies(x, &counts, Copied::Whole)
        })
    }

    /// Enlarges `[batch, channels, spatial..]` by whole factors, repeating each pixel.
    #[track_caller]
    pub fn upsample(self, factor: impl Into<PerAxis>) -> Var<'g> {
        self.try_call("upsample", || {
            ensure!(self.rank() >= 3, "it takes [batch, channels, spatial..]");
            let factors = factor.into().resolve(self.rank() - 2, "factor", 1)?;
            copies(self, &Shape::from(factors), Copied::EachElement)
        })
    }

    /// Adds axes of size 1, at these places in the result. Operators then broadcast along them.
    #[track_caller]
    pub fn unsqueeze_each(self, axes: impl AsRef<[isize]>) -> Var<'g> {
        self.try_call("unsqueeze", || {
            let (axes, mut shape) = (axes.as_ref(), self.shape().to_vec());
            for axis in Axes::from(axes).resolve(shape.len() + axes.len())? {
                shape.insert(axis, 1.into());
            }
            Ok(self.reshape(shape))
        })
    }

    /// Repeats this along just these `axes` of `shape`. It either lacks them all, or has them with
    /// size 1. Its other sizes must be those of `shape`, so nothing broadcasts by accident.
    #[track_caller]
    pub fn broadcast_along(self, axes: impl Into<Axes>, shape: impl Into<Shape>) -> Var<'g> {
        self.try_call("broadcast_along", || {
            let shape = shape.into();
            let axes = axes.into().resolve(shape.len())?;
            let narrow = axes.iter().fold(shape.clone(), |shape, &axis| shape.with(axis, 1));
            let is_own = |axis: &usize| self.rank() == shape.len() || !axes.contains(axis);
            let own: Shape = (0..shape.len()).filter(is_own).map(|axis| &narrow[axis]).collect();
            ensure!(
                own.unify(&self.shape()).is_ok(),
                "to fill {shape} along axes {axes:?}, its shape must be {own}"
            );
            Ok(self.having_shape(own).reshape(narrow).broadcast_to(shape))
        })
    }
}
