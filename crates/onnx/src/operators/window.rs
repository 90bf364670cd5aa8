//! The attributes that convolution, pooling and their relatives share.

use seafan_graph::{Check, Convolution, Dim, Padding, PerAxis, Pooling, Var, ensure};

use crate::import::Node;

/// The steps and the padding of a sliding window, with one entry for each spatial axis.
pub(super) struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// All the widths before, and then all those after. They are zero if `automatic` is set.
    pads: Vec<usize>,
    /// What `auto_pad` asks for.
    pub automatic: Option<Padding>,
}

/// The sizes of `[batch, channels, spatial..]` after the first two.
pub(super) fn spatial(image: Var<'_>) -> Check<Vec<Dim>> {
    ensure!(image.rank() >= 3, "it takes [batch, channels, spatial..], not {}", image.shape());
    Ok(image.shape()[2..].to_vec())
}

/// The list `name`, which has `len` entries. They are all `least` by default, and never below it.
pub(super) fn listed(n: &Node<'_, '_>, name: &str, len: usize, least: usize) -> Check<Vec<usize>> {
    let values = n.counts(name)?.filter(|values| !values.is_empty()).unwrap_or(vec![least; len]);
    ensure!(values.len() == len, "`{name}` must have {len} entries, not {values:?}");
    ensure!(values.iter().all(|&value| value >= least), "`{name}` must be at least {least}");
    Ok(values)
}

impl Window {
    pub fn of(n: &Node<'_, '_>, rank: usize) -> Check<Window> {
        let modes = ["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"];
        let automatic = match n.choice("auto_pad", &modes)? {
            "VALID" => Some(0.into()),
            "SAME_UPPER" => Some(Padding::Same),
            "SAME_LOWER" => Some(Padding::SameLower),
            _ => None,
        };
        let pads = listed(n, "pads", 2 * rank, 0)?;
        ensure!(
            automatic.is_none() || pads.iter().all(|&width| width == 0),
            "`pads` and `auto_pad` exclude each other"
        );
        let (strides, dilations) =
            (listed(n, "strides", rank, 1)?, listed(n, "dilations", rank, 1)?);
        Ok(Window { strides, dilations, pads, automatic })
    }

    /// The window of `filter`, which must agree with `kernel_shape`.
    pub fn of_filter(n: &Node<'_, '_>, filter: Var<'_>) -> Check<Window> {
        let taps = spatial(filter)?;
        if let Some(declared) = n.counts("kernel_shape")? {
            ensure!(
                seafan_graph::Shape::from(&taps[..]).unify(&declared[..].into()).is_ok(),
                "`kernel_shape` is {declared:?}, but the filter's is {taps:?}"
            );
        }
        Window::of(n, taps.len())
    }

    /// The widths before and after one axis.
    pub fn pads(&self, axis: usize) -> (usize, usize) {
        (self.pads[axis], self.pads[self.strides.len() + axis])
    }

    /// The distance from the first of so many taps to just past the last.
    pub fn reach(&self, axis: usize, taps: impl Into<Dim>) -> Dim {
        (taps.into() - 1) * self.dilations[axis] + 1
    }

    fn padding(&self) -> Padding {
        let (before, after) = self.pads.split_at(self.strides.len());
        let sides = Padding::Sides(PerAxis::Each(before.into()), PerAxis::Each(after.into()));
        self.automatic.clone().unwrap_or(sides)
    }

    pub fn convolution(&self, groups: usize) -> Convolution {
        Convolution::new()
            .stride(self.strides.clone())
            .dilation(self.dilations.clone())
            .padding(self.padding())
            .groups(groups)
    }

    pub fn pooling(&self, size: Vec<usize>) -> Pooling {
        Pooling::new(size)
            .stride(self.strides.clone())
            .dilation(self.dilations.clone())
            .padding(self.padding())
    }
}
