//! The primitives, by family. Each one's type rule, reference evaluation and derivative stand
//! together, beside the methods that build it.

mod contraction;
mod control;
pub(crate) mod convolution;
mod elementwise;
mod failure;
mod index;
mod leaf;
mod marker;
mod movement;
mod open_body;
mod open_sizes;
mod ordered;
pub(crate) mod pooling;
mod reduce;
mod resizing_gradient;
mod scan;
mod scan_gradient;
mod slicing;
mod unfold;
pub(crate) mod window;

pub use contraction::MatMul;
pub use control::{Control, Flow};
pub use convolution::{Conv, ConvRole};
pub use elementwise::{Bitcast, Cast};
pub use index::{CheckIndex, Gather, Scatter};
pub use leaf::{Constant, Input, Iota, Read, SizeValues};
pub(crate) use leaf::{Stream, Training};
pub use marker::{Annotate, DefineSize};
pub(crate) use marker::{Effect, Marker, StopGradient};
pub use movement::{Broadcast, Reshape, Transpose};
pub(crate) use open_body::{Hoists, OpenBody};
pub use open_sizes::OpenSize;
pub use ordered::{ArgSort, Cumulative};
pub use pooling::{AveragePool, Pool, PoolRole};
pub use reduce::Reduce;
use reduce::check_combinable;
pub use seafan_tensor::fused::{Combine, Elementwise};
pub use slicing::{Concat, Place, Slice, Span};
pub use unfold::Windows;
pub use window::WindowAxis;

use seafan_tensor::{Scalar, Tensor};

use crate::{Check, Type};

/// The only result of an evaluation, from its element at each row-major position.
pub(crate) fn tabulate(ty: &Type, mut element: impl FnMut(usize) -> Scalar) -> Check<Vec<Tensor>> {
    tabulate_by(ty, &mut element)
}

fn tabulate_by(ty: &Type, element: &mut dyn FnMut(usize) -> Scalar) -> Check<Vec<Tensor>> {
    Ok(vec![Tensor::from_scalars(ty.dtype, ty.sizes()?, element)?])
}

/// An empty list with room for `len` items, which a file may put beyond what memory holds.
fn with_room<T>(len: usize) -> Check<Vec<T>> {
    let mut list = Vec::new();
    ensure!(list.try_reserve_exact(len).is_ok(), Memory, "cannot allocate {len} elements");
    Ok(list)
}

/// Like `collect`, but a lack of memory is an error.
fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Check<Vec<T>> {
    let mut list = with_room(items.len())?;
    list.extend(items);
    Ok(list)
}

/// `len` copies of `value`.
fn repeated<T: Clone>(value: T, len: usize) -> Check<Vec<T>> {
    collected(std::iter::repeat_n(value, len))
}

/// Copies single elements between two tensors of one type, bit for bit.
fn copy_elements(
    target: &mut Tensor,
    source: &Tensor,
    to_and_from: impl Iterator<Item = (usize, usize)>,
) {
    let (size, target, source) = (source.dtype().size(), target.bytes_mut(), source.bytes());
    for (to, from) in to_and_from {
        target[to * size..][..size].copy_from_slice(&source[from * size..][..size]);
    }
}
