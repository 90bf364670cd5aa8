//! From positions to masks, and from masks to positions. How many those are depends on the data.

use seafan_tensor::DType;

use crate::primitives::Span;
use crate::{Dim, Shape, Var};

impl<'g> Var<'g> {
    /// Adds a last axis of `classes`, with 1 at each of these labels and 0 elsewhere. A label out
    /// of range is an error at run time.
    #[track_caller]
    pub fn one_hot(self, classes: impl Into<Dim>, dtype: DType) -> Var<'g> {
        self.try_call("one_hot", || {
            let classes = classes.into();
            Ok(self.checked_below(&classes, "class label").one_hot_mask(-1, classes).cast(dtype))
        })
    }

    /// Booleans with an axis of `classes` at this place in the result, true at each of these
    /// labels. A label out of range has none that is true.
    #[track_caller]
    pub fn one_hot_mask(self, axis: isize, classes: impl Into<Dim>) -> Var<'g> {
        self.try_call("one_hot", || {
            ensure!(self.dtype().is_integer(), "it takes integers: cast the operand");
            let labels = self.cast(DType::I64).unsqueeze(axis).check()?;
            let spread = labels.broadcast_to(labels.shape().with(labels.axis(axis)?, classes));
            Ok(spread.equal(spread.positions(axis)))
        })
    }

    /// The row-major positions of the booleans that are true, as `i64[count]`.
    #[track_caller]
    pub fn true_positions(self) -> Var<'g> {
        self.try_call("true_positions", || {
            ensure!(self.dtype() == DType::Bool, "the mask must be boolean");
            // Each goes to its rank among those, and all the others to one spare place at the end.
            let (g, mask) = (self.graph(), self.flatten(0));
            let (ones, len) = (mask.cast(DType::I64), mask.dim(0));
            let places = mask.select(ones.cumsum(0) - 1, len.clone());
            let packed = g.full(DType::I64, [&len + 1], 0).scatter(0, places, g.arange(len));
            Ok(packed.slice_span(0, Span::new(0, ones.sum(0).to_size()?)))
        })
    }

    /// The coordinates of these row-major positions in `shape`, along a new last axis.
    #[track_caller]
    pub fn unravel(self, shape: impl Into<Shape>) -> Var<'g> {
        self.try_call("unravel", || {
            let (g, shape) = (self.graph(), shape.into());
            let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product());
            let positions = self.checked_below(shape.count(), "position").unsqueeze(-1);
            Ok(positions / g.sizes(&strides.collect::<Vec<_>>()) % g.sizes(&shape))
        })
    }

    /// The coordinates of the elements that aren't 0, as `i64[count, rank]`.
    #[track_caller]
    pub fn nonzero(self) -> Var<'g> {
        self.try_call("nonzero", || {
            Ok(self.cast(DType::Bool).true_positions().unravel(self.shape()))
        })
    }

    /// What `mask` is true for, as NumPy's `x[mask]`. The mask has the shape of the first axes,
    /// and in the result those are one.
    #[track_caller]
    pub fn filter(self, mask: Var<'g>) -> Var<'g> {
        self.graph().try_call("filter", &[self, mask], || {
            let shape = self.shape();
            let (masked, rest) = shape.split_at(mask.rank().min(shape.len()));
            let masked = Shape::from(masked);
            ensure!(
                masked.unify(&mask.shape()).is_ok(),
                "the mask must have the shape of the first axes"
            );
            let rows = self.reshape([&[masked.count()], rest].concat());
            Ok(rows.take(0, mask.having_shape(masked).true_positions()))
        })
    }
}
