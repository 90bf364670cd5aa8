//! Decoding the boxes of an object detector.

use seafan_tensor::{DType, Tensor};

use crate::{Dim, Var};

impl<'g> Var<'g> {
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
