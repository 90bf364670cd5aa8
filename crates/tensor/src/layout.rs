//! Where a tensor's elements lie in a buffer.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// A concrete shape. Up to rank 8 it lives on the stack.
pub type Sizes = SmallVec<[usize; 8]>;

/// One step in elements for each axis.
pub type Strides = SmallVec<[isize; 8]>;

/// The product of `shape`, unless its nonzero sizes overflow what a buffer could address.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    // With 32 bits that would refuse usual embeddings. The bytes of this many still fit a `usize`.
    let limit = (isize::MAX as usize / size_of::<u64>()).max(500_000_000);
    let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))?;
    (bound <= limit).then(|| shape.iter().product())
}

/// Element `i` lies at `offset + Σ i[axis] * strides[axis]`, counted in elements.
///
/// The methods expect axes and ranges that exist. A layout is checked when a view is made of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The size of each axis.
    pub shape: Sizes,
    /// Zero repeats an element, and a negative stride walks backwards.
    pub strides: Strides,
    /// Where the element with all-zero indices lies.
    pub offset: usize,
}

impl Layout {
    /// Row-major order.
    pub fn contiguous(shape: &[usize]) -> Layout {
        Layout::dense(shape, &(0..shape.len()).collect::<Sizes>())
    }

    /// A layout with no gaps, whose axes lie in `order`, outermost first.
    pub fn dense(shape: &[usize], order: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut stride = 1isize;
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride = stride.wrapping_mul(shape[axis].max(1) as isize);
        }
        Layout { shape: shape.into(), strides, offset: 0 }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The positions from the lowest element to the highest, unless they overflow or are negative.
    pub fn span(&self) -> Option<Range<usize>> {
        if self.is_empty() {
            return Some(0..0);
        }
        let (mut low, mut high) = (self.offset, self.offset);
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = (size - 1).checked_mul(stride.unsigned_abs())?;
            if stride < 0 {
                low = low.checked_sub(reach)?
            } else {
                high = high.checked_add(reach)?
            }
        }
        Some(low..high.checked_add(1)?)
    }

    /// Whether the elements lie in row-major order with no gaps, from `offset` on.
    pub fn is_contiguous(&self) -> bool {
        self.is_dense_in(&(0..self.shape.len()).collect::<Sizes>())
    }

    /// Whether the elements lie with no gaps, with the axes in `order`, from `offset` on.
    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        let dense = Layout::dense(&self.shape, order);
        let agrees =
            |&axis: &usize| self.shape[axis] == 1 || self.strides[axis] == dense.strides[axis];
        self.is_empty() || order.iter().all(agrees)
    }

    /// Axis `i` of the result is axis `axes[i]` of this layout.
    pub fn permuted(&self, axes: &[usize]) -> Layout {
        Layout {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Repeats axes of size 1, and adds leading axes, to fill `shape`.
    pub fn broadcast(&self, shape: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len() - self.shape.len()];
        strides.extend(
            self.shape.iter().zip(&self.strides).map(|(&n, &s)| if n == 1 { 0 } else { s }),
        );
        Layout { shape: shape.into(), strides, offset: self.offset }
    }

    /// Keeps `len` positions of `axis`, from `start` in steps of `step`.
    pub fn sliced(&self, axis: usize, start: usize, len: usize, step: isize) -> Layout {
        let mut sliced = self.clone();
        if len > 0 && !self.is_empty() {
            sliced.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        sliced.shape[axis] = len;
        sliced.strides[axis] *= if len > 1 { step } else { 1 };
        sliced
    }

    /// The same elements in the same row-major order under `shape`, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Layout> {
        if element_count(shape)? != element_count(&self.shape)? {
            return None;
        }
        if self.is_empty() {
            return Some(Layout::contiguous(shape));
        }
        // From the innermost axis out, each new axis takes its size from a run of old axes that
        // step as one.
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size > 1);
        let mut strides: Strides = smallvec![0; shape.len()];
        let (mut left, mut stride) = (1, 1);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while left % size != 0 {
                let (&next_size, &next_stride) = old.next()?;
                if left == 1 {
                    stride = next_stride;
                } else if next_stride != stride * left as isize {
                    return None;
                }
                left *= next_size;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride.wrapping_mul(size as isize));
        }
        Some(Layout { shape: shape.into(), strides, offset: self.offset })
    }

    /// Each element's position, in row-major order of the indices.
    pub fn positions(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        let mut index: Sizes = smallvec![0; self.shape.len()];
        let mut next = self.offset;
        (0..self.len()).map(move |_| {
            let position = next;
            for axis in (0..index.len()).rev() {
                if index[axis] + 1 < self.shape[axis] {
                    index[axis] += 1;
                    next = next.wrapping_add_signed(self.strides[axis]);
                    break;
                }
                next = next.wrapping_add_signed(-(index[axis] as isize) * self.strides[axis]);
                index[axis] = 0;
            }
            position
        })
    }
}
