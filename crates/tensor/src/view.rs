//! Tensors that borrow a caller's buffer.

use bytemuck::checked::{CheckedCastError, try_cast_slice, try_cast_slice_mut};

use crate::{DType, Element, Layout, Sizes, Tensor, TensorError, element_count};

/// A strided view of borrowed elements, checked against the buffer's length when it is made.
#[derive(Clone)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    pub(crate) bytes: &'a [u8],
}

fn expect_count(shape: &[usize], count: usize) -> Result<(), TensorError> {
    match element_count(shape) {
        Some(held) if held == count => Ok(()),
        _ => Err(TensorError::Count { shape: shape.to_vec(), count }),
    }
}

/// How many of `len` bytes are whole elements, if those fill `shape`.
fn whole_elements(dtype: DType, shape: &[usize], len: usize) -> Result<usize, TensorError> {
    expect_count(shape, len / dtype.size()).map(|()| len - len % dtype.size())
}

pub(crate) fn expect_type<T: Element>(actual: DType) -> Result<(), TensorError> {
    if actual == T::DTYPE { Ok(()) } else { Err(TensorError::DType { actual, wanted: T::DTYPE }) }
}

fn cast_error(error: CheckedCastError) -> TensorError {
    match error {
        CheckedCastError::InvalidBitPattern => TensorError::Bool,
        CheckedCastError::PodCastError(_) => TensorError::Scattered,
    }
}

impl<'a> TensorView<'a> {
    /// Views all of `elements`, in row-major order.
    pub fn new<T: Element>(
        shape: impl AsRef<[usize]>,
        elements: &'a [T],
    ) -> Result<Self, TensorError> {
        expect_count(shape.as_ref(), elements.len())?;
        let layout = Layout::contiguous(shape.as_ref());
        Ok(TensorView { dtype: T::DTYPE, layout, bytes: bytemuck::cast_slice(elements) })
    }

    /// Views row-major elements of a type that is known only at run time.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Self, TensorError> {
        let bytes = &bytes[..whole_elements(dtype, shape, bytes.len())?];
        Ok(TensorView { dtype, layout: Layout::contiguous(shape), bytes })
    }

    /// Views the elements at `offset + Σ index[axis] * strides[axis]`.
    pub fn strided<T: Element>(
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        elements: &'a [T],
    ) -> Result<Self, TensorError> {
        let layout = Layout { shape: shape.into(), strides: strides.into(), offset };
        TensorView::checked(T::DTYPE, layout, bytemuck::cast_slice(elements))
    }

    pub(crate) fn checked(
        dtype: DType,
        layout: Layout,
        bytes: &'a [u8],
    ) -> Result<Self, TensorError> {
        let len = bytes.len() / dtype.size();
        let Layout { shape, strides, offset } = &layout;
        element_count(shape).ok_or_else(|| TensorError::Overflow(shape.to_vec()))?;
        if shape.len() == strides.len() && layout.span().is_some_and(|span| span.end <= len) {
            return Ok(TensorView { dtype, layout, bytes });
        }
        Err(TensorError::View {
            shape: shape.to_vec(),
            strides: strides.to_vec(),
            offset: *offset,
            len,
        })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The elements' bytes, if they already lie in row-major order.
    pub fn contiguous_bytes(&self) -> Option<&'a [u8]> {
        let (size, span) = (self.dtype.size(), self.layout.span()?);
        self.layout.is_contiguous().then(|| &self.bytes[span.start * size..span.end * size])
    }

    /// The elements, if they have type `T` and lie in row-major order.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T], TensorError> {
        expect_type::<T>(self.dtype)?;
        let bytes = self.contiguous_bytes().ok_or(TensorError::Scattered)?;
        if bytes.is_empty() { Ok(&[]) } else { try_cast_slice(bytes).map_err(cast_error) }
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor, TensorError> {
        let mut tensor = Tensor::zeros(self.dtype, self.shape())?;
        tensor.view_mut().copy_from(self)?;
        Ok(tensor)
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&TensorView<'a>> for TensorView<'a> {
    fn from(view: &TensorView<'a>) -> Self {
        view.clone()
    }
}

/// A row-major view of a caller's buffer, to write into.
pub struct TensorViewMut<'a> {
    dtype: DType,
    shape: Sizes,
    bytes: &'a mut [u8],
}

impl<'a> TensorViewMut<'a> {
    /// Views all of `elements`. Booleans are written through a [`Tensor`] instead, since not
    /// every byte is a `bool`.
    pub fn new<T: Element + bytemuck::Pod>(
        shape: impl AsRef<[usize]>,
        elements: &'a mut [T],
    ) -> Result<Self, TensorError> {
        expect_count(shape.as_ref(), elements.len())?;
        Ok(Self::of_bytes(T::DTYPE, shape.as_ref().into(), bytemuck::cast_slice_mut(elements)))
    }

    /// Views row-major elements of a type that is known only at run time.
    pub fn from_bytes(
        dtype: DType,
        shape: &[usize],
        bytes: &'a mut [u8],
    ) -> Result<Self, TensorError> {
        let len = whole_elements(dtype, shape, bytes.len())?;
        Ok(Self::of_bytes(dtype, shape.into(), &mut bytes[..len]))
    }

    /// The same view, for a shorter time.
    pub fn reborrow(&mut self) -> TensorViewMut<'_> {
        TensorViewMut::of_bytes(self.dtype, self.shape.clone(), self.bytes)
    }

    /// The elements, if they have type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        expect_type::<T>(self.dtype)?;
        if self.bytes.is_empty() {
            Ok(&mut [])
        } else {
            try_cast_slice_mut(self.bytes).map_err(cast_error)
        }
    }

    pub(crate) fn of_bytes(dtype: DType, shape: Sizes, bytes: &'a mut [u8]) -> Self {
        TensorViewMut { dtype, shape, bytes }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// Copies a view of the same type and number of elements.
    pub fn copy_from(&mut self, source: &TensorView<'_>) -> Result<(), TensorError> {
        if source.dtype != self.dtype {
            return Err(TensorError::DType { actual: source.dtype, wanted: self.dtype });
        }
        expect_count(&self.shape, source.layout.len())?;
        match (source.contiguous_bytes(), self.dtype.size()) {
            (Some(bytes), _) => self.bytes.copy_from_slice(bytes),
            (None, 1) => gather::<1>(source, self.bytes),
            (None, 2) => gather::<2>(source, self.bytes),
            (None, 4) => gather::<4>(source, self.bytes),
            (None, _) => gather::<8>(source, self.bytes),
        }
        Ok(())
    }
}

fn gather<const SIZE: usize>(source: &TensorView<'_>, target: &mut [u8]) {
    let elements = source.bytes.as_chunks::<SIZE>().0;
    for (slot, position) in target.as_chunks_mut().0.iter_mut().zip(source.layout.positions()) {
        *slot = elements[position];
    }
}

impl<'a> From<&'a mut Tensor> for TensorViewMut<'a> {
    fn from(tensor: &'a mut Tensor) -> Self {
        tensor.view_mut()
    }
}
