//! How large and how spread out elements are: p-norms, variance and standard deviation.

use crate::primitives::{Pool, PoolRole};
use crate::{Axes, Check, Keep, Pooling, Var};

/// `function` of `x`, except that 0 gives 0 and has the gradient 0, whatever the slope is there.
fn keeping_zero<'g>(x: Var<'g>, function: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    let is_zero = x.equal(0);
    is_zero.select(0, function(is_zero.select(1, x)))
}

/// The `p`-th root of the `sum` of `|x|^p`.
fn root_of_powers<'g>(x: Var<'g>, p: f64, sum: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
    match p {
        1.0 => sum(x.abs()),
        2.0 => keeping_zero(sum(x.square()), Var::sqrt),
        _ => keeping_zero(sum(keeping_zero(x, |x| x.abs().pow(p))), |total| total.pow(1.0 / p)),
    }
}

/// The `p`-norm over `axes`, which are kept.
fn norm<'g>(x: Var<'g>, p: f64, axes: &[usize]) -> Check<Var<'g>> {
    ensure!(!p.is_nan(), "`p` is NaN");
    let axes = Keep(axes);
    let dominant = || if p > 0.0 { x.abs().max(axes).maximum(0) } else { x.abs().min(axes) };
    Ok(match p {
        0.0 => x.not_equal(0).cast(x.dtype()).sum(axes),
        1.0 | 2.0 => root_of_powers(x, p, |powers| powers.sum(axes)),
        _ if p.is_infinite() => dominant(),
        // High powers overflow early, so the dominant element is brought to 1. The norm is the
        // same for any such factor, which therefore needs no gradient.
        _ => {
            let dominant = dominant().stop_gradient();
            let decides = dominant.equal(0) | dominant.is_infinite();
            let scale = decides.select(1, dominant);
            decides.select(dominant, root_of_powers(x / scale, p, |own| own.sum(axes)) * scale)
        }
    })
}

/// The variance over `axes`, which are kept.
fn variance<'g>(x: Var<'g>, axes: &[usize], correction: usize) -> Var<'g> {
    let count = x.dims(axes).count();
    let freedom = if correction == 0 { count } else { (count - correction).greatest(0) };
    (x - x.mean(Keep(axes))).square().sum(Keep(axes)) / freedom
}

impl<'g> Var<'g> {
    /// The `p`-norm over `axes`: `sum(|x|^p)^(1/p)`. For ∞ that is the greatest magnitude, for -∞
    /// the least, and for 0 the number of elements that aren't 0. Its gradient at 0 is 0.
    #[track_caller]
    pub fn norm(self, p: impl Into<f64>, axes: impl Into<Axes>) -> Var<'g> {
        let p = p.into();
        self.reduction("norm", axes.into(), &|axes| {
            Ok(norm(self.widened()?, p, axes)?.retyped(self.dtype()))
        })
    }

    /// This, divided by its `p`-norm over `axes`. Where that is 0, it stays as it is.
    #[track_caller]
    pub fn unit_norm(self, p: impl Into<f64>, axes: impl Into<Axes>) -> Var<'g> {
        self.try_call("unit_norm", || {
            let wide = self.widened()?;
            let norm = wide.norm(p, Keep(axes));
            Ok((wide / norm.equal(0).select(1, norm)).retyped(self.dtype()))
        })
    }

    /// The `p`-norm of each window of `[batch, channels, spatial..]`.
    #[track_caller]
    pub fn norm_pool(self, p: impl Into<f64>, pooling: impl Into<Pooling>) -> Var<'g> {
        self.try_call("norm_pool", || {
            let p = p.into();
            ensure!(p > 0.0 && p.is_finite(), "`p` must be positive and finite, not {p}");
            let sum = Pool { role: PoolRole::Sum, axes: pooling.into().over(self)? };
            Ok(root_of_powers(self.widened()?, p, |powers| powers.apply(sum)).retyped(self.dtype()))
        })
    }

    /// The variance over `axes`: the mean of the squared distances from the mean.
    #[track_caller]
    pub fn variance(self, axes: impl Into<Axes>) -> Var<'g> {
        self.variance_with(axes, 0)
    }

    /// The variance, with the squares divided by their number less `correction`. A correction of 1
    /// gives the unbiased estimate from a sample, which is PyTorch's default.
    #[track_caller]
    pub fn variance_with(self, axes: impl Into<Axes>, correction: usize) -> Var<'g> {
        self.reduction("variance", axes.into(), &|axes| {
            Ok(variance(self.widened()?, axes, correction).retyped(self.dtype()))
        })
    }

    /// The standard deviation over `axes`: the root of [`Var::variance`]. Its gradient at 0 is 0.
    #[track_caller]
    pub fn std(self, axes: impl Into<Axes>) -> Var<'g> {
        self.std_with(axes, 0)
    }

    /// The root of [`Var::variance_with`].
    #[track_caller]
    pub fn std_with(self, axes: impl Into<Axes>, correction: usize) -> Var<'g> {
        self.reduction("std", axes.into(), &|axes| {
            let variance = variance(self.widened()?, axes, correction);
            Ok(keeping_zero(variance, Var::sqrt).retyped(self.dtype()))
        })
    }
}
