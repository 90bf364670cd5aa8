//! The boxes of an object detector: decoding them, and dropping those that overlap a better one.

use seafan_tensor::{DType, Tensor};

use crate::{Check, Dim, Keep, Operand, Var};

/// A number, or a scalar of the graph.
#[derive(Clone, Copy, Debug)]
pub enum Setting<'g> {
    /// It is fixed.
    Number(f64),
    /// It may change from run to run.
    Computed(Var<'g>),
}

macro_rules! from_numbers {
    ($($T:ty),*) => {$(
        impl From<$T> for Setting<'_> {
            fn from(number: $T) -> Self {
                Setting::Number(number as f64)
            }
        }
    )*};
}
from_numbers!(i32, i64, usize, f32, f64);

impl<'g> From<Var<'g>> for Setting<'g> {
    fn from(scalar: Var<'g>) -> Self {
        Setting::Computed(scalar)
    }
}

impl<'g> Setting<'g> {
    /// The scalar, in the type of `neighbour`.
    fn beside(self, neighbour: Var<'g>) -> Var<'g> {
        match self {
            Setting::Number(number) => number.beside(neighbour),
            Setting::Computed(scalar) => scalar.reshape([0; 0]).cast(neighbour.dtype()),
        }
    }
}

/// The options of [`Var::non_max_suppression`]: `Suppression::new(0.5).scores_above(0.25)`.
#[derive(Clone, Copy, Debug)]
pub struct Suppression<'g> {
    overlap: Setting<'g>,
    threshold: Option<Setting<'g>>,
    limit: Option<Setting<'g>>,
    classes: Option<Var<'g>>,
}

impl<'g> Suppression<'g> {
    /// Drops a box if its intersection over union with a kept one is above `overlap`.
    pub fn new(overlap: impl Into<Setting<'g>>) -> Self {
        Suppression { overlap: overlap.into(), threshold: None, limit: None, classes: None }
    }

    /// Considers only the boxes whose scores are above `threshold`.
    pub fn scores_above(self, threshold: impl Into<Setting<'g>>) -> Self {
        Suppression { threshold: Some(threshold.into()), ..self }
    }

    /// Keeps at most so many boxes of each list.
    pub fn at_most(self, limit: impl Into<Setting<'g>>) -> Self {
        Suppression { limit: Some(limit.into()), ..self }
    }

    /// Lets a box drop only those of its own class. `classes` broadcasts to the scores' shape.
    pub fn within(self, classes: Var<'g>) -> Self {
        Suppression { classes: Some(classes), ..self }
    }

    /// The number of each list's pick in each round, or -1. A round picks the best remaining box
    /// of every list at once, and removes those that overlap it.
    fn picks(self, boxes: Var<'g>, scores: Var<'g>) -> Check<Var<'g>> {
        // One more box, which is never a candidate, keeps the axis from being empty.
        let last = scores.rank() - 1;
        let extended = |x: Var<'g>, fill: f64| {
            x.pad((0..x.rank()).map(|axis| (0, usize::from(axis == last))), fill)
        };
        let classes = self.classes.map(|own| extended(own.broadcast_to(scores.shape()), 0.0));
        let (g, corners, scores) =
            (boxes.graph(), extended(boxes, 0.0).split(-1, [2, 2]), extended(scores, f64::NAN));
        let (low, high) = (corners[0].minimum(corners[1]), corners[0].maximum(corners[1]));
        let area = |low: Var<'g>, high: Var<'g>| (high - low).maximum(0).product(-1);
        let (areas, overlap) = (area(low, high), self.overlap.beside(boxes));
        // Above -∞, which stands for a box that is gone.
        let least = if scores.dtype() == DType::F64 { f64::MIN } else { f32::MIN.into() };
        let (ranked, positions) = (scores.maximum(least), scores.positions(-1));

        let round = |all: &[Var<'g>]| {
            let (round, remaining, picks) = (all[0], all[1], all[2]);
            let best = remaining.select(ranked, f64::NEG_INFINITY).argmax(Keep(-1));
            let [best_low, best_high] = [low, high].map(|own| own.gather(-2, best.unsqueeze(-1)));
            let shared = area(low.maximum(best_low), high.minimum(best_high));
            let union = areas + areas.gather(-1, best) - shared;
            let near = shared.greater(0) & (shared / union).greater(overlap);
            let near = classes.map_or(near, |own| near & own.equal(own.gather(-1, best)));
            let picked = remaining.max(Keep(-1)) & positions.equal(round);
            vec![round + 1, remaining & !(near | positions.equal(best)), picked.select(best, picks)]
        };
        let goes_on = |all: &[Var<'g>]| {
            let (round, any) = (all[0].cast(DType::F64), all[1].max(..));
            self.limit.map_or(any, |limit| any & round.less(limit.beside(round)))
        };
        let candidates =
            self.threshold.map_or(!scores.is_nan(), |own| scores.greater(own.beside(scores)));
        let first = [g.size(0), candidates, positions.full_like(-1)];
        Ok(g.while_loop(&first, goes_on, round)[2].slice(-1, ..-1))
    }
}

impl<'g> Var<'g> {
    /// The positions of the boxes that overlap no better one that is kept, best first, as
    /// `i64[kept]`. The boxes are `[count, 4]`, each two opposite corners, and the scores `[count]`.
    ///
    /// Leading axes hold separate lists, such as images or classes, and those of the boxes
    /// broadcast to those of the scores. The positions are then row-major in the scores, list after
    /// list: see [`Var::unravel`].
    #[track_caller]
    pub fn non_max_suppression(self, scores: Var<'g>, options: Suppression<'g>) -> Var<'g> {
        self.graph().try_call("non_max_suppression", &[self, scores], || {
            let (shape, own) = (scores.shape(), self.shape());
            let ([.., count], [lists @ .., _, _]) = (&shape[..], &own[..]) else {
                refuse!("it takes boxes [.., count, 4] and scores [.., count]")
            };
            ensure!(lists.len() < shape.len(), "the boxes have more leading axes than the scores");
            let boxes = self.having_shape([lists, &[count.clone(), 4.into()]].concat().into());
            let boxes = (lists.len() + 1..shape.len()).fold(boxes, |own, _| own.unsqueeze(0));
            let picks = options.picks(boxes.widened()?, scores.widened()?)?.flatten(0);
            let places = picks.greater_equal(0).true_positions();
            Ok(places - places % count.clone() + picks.take(0, places))
        })
    }

    /// Turns boxes `[.., 4]` from a centre and a size into the least corner and the greatest. A
    /// negative size counts as 0.
    #[track_caller]
    pub fn centered_to_corners(self) -> Var<'g> {
        self.try_call("centered_to_corners", || {
            ensure!(self.dtype().is_float(), "it takes floats: cast the operand");
            let parts = self.split(-1, [2, 2]);
            let (center, half) = (parts[0], parts[1].relu() / 2);
            Ok(self.graph().concat(-1, &[center - half, center + half]))
        })
    }

    /// Decodes a YOLOv3 head, `[batch, anchors * (5 + classes), rows, columns]`. Each anchor is a
    /// width and a height in pixels, and `stride` is the side of a cell.
    ///
    /// Gives the boxes `[batch, count, 4]` as `x₁, y₁, x₂, y₂` in pixels, the probability
    /// `[batch, count]` that each holds an object, and that of each class `[batch, count, classes]`.
    /// They are in order of row, column and anchor.
    #[track_caller]
    pub fn yolo_boxes(self, anchors: &[[f64; 2]], stride: f64) -> [Var<'g>; 3] {
        let g = self.graph();
        let decoded = self.try_call("yolo_boxes", || {
            let [batch, channels, rows, columns] = &self.shape()[..] else {
                refuse!("it takes [batch, anchors * (5 + classes), rows, columns]")
            };
            let count = anchors.len();
            ensure!(count > 0 && stride > 0.0, "it needs an anchor, and a positive stride");
            let fields = channels / count;
            ensure!(
                (&fields * count).equals(channels) != Some(false) && fields.bounds().1 >= 5,
                "{channels} channels are not {count} anchors times 5 or more"
            );
            let cells = self.widened()?.permute([0, 2, 3, 1]);
            let cells = cells.reshape([batch, rows, columns, &count.into(), &fields]);
            let parts = cells.split(-1, [2.into(), 2.into(), &fields - 4]);
            let grid = g.full(DType::Bool, [rows, columns, &1.into()], true);
            let corners = g.stack(-1, &[grid.positions(1), grid.positions(0)]).cast(cells.dtype());
            let anchors = g.constant(Tensor::new([count, 2], anchors.as_flattened())?);
            let centers = (parts[0].sigmoid() + corners) * stride;
            let sizes = parts[1].exp() * anchors.cast(cells.dtype());
            let boxes = g.concat(-1, &[centers, sizes]).centered_to_corners();
            let all: Dim = rows * columns * count;
            Ok(g.concat(-1, &[boxes, parts[2].sigmoid()]).reshape([batch, &all, &fields]))
        });
        g.call("yolo_boxes", &[self], || {
            [decoded.slice(-1, ..4), decoded.slice(-1, 4..5).squeeze(-1), decoded.slice(-1, 5..)]
                .map(|part| part.retyped(self.dtype()))
        })
    }
}
