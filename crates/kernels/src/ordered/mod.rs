//! Running totals and sorting, along one axis of a dense row-major tensor.

mod cumulative;
mod sort;

pub use cumulative::cumulative;
pub use sort::argsort;

use seafan_tensor::{DType, Layout};

use crate::Buffer::{Read, Write};
use crate::buffers::Needs;
use crate::kernel::describe_shape;

/// A tensor seen as `[outer, len, inner]`, whose lines run along the middle axis.
struct Lines {
    outer: usize,
    len: usize,
    inner: usize,
    /// One operand, and one result of its shape.
    needs: Needs,
}

impl Lines {
    /// Returns nothing if there are no elements.
    fn new(shape: &[usize], axis: usize, [from, to]: [DType; 2]) -> Option<Lines> {
        let all = Layout::contiguous(shape);
        (!all.is_empty()).then(|| Lines {
            outer: shape[..axis].iter().product(),
            len: shape[axis],
            inner: shape[axis + 1..].iter().product(),
            needs: Needs::default().with(Read(0), from, &all).with(Write(0), to, &all),
        })
    }

    fn elements(&self) -> usize {
        self.outer * self.len * self.inner
    }

    /// The position of one element.
    #[inline(always)]
    fn position(&self, outer: usize, index: usize, inner: usize) -> isize {
        ((outer * self.len + index) * self.inner + inner) as isize
    }

    fn describe(&self, name: &str) -> String {
        format!("{name} {}", describe_shape(&[self.outer, self.len, self.inner]))
    }
}
