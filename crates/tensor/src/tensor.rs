//! The owned host tensor.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::checks::{NOT_A_BOOL, cast_error, expect_count, expect_type, too_many};
use crate::storage::Storage;
use crate::{DType, Element, Result, Scalar, Sizes};
use crate::{element_count, with_element};

/// A row-major array in host memory. Clones share their elements until one is written.
///
/// It prints as its type, its shape and its rows. A large tensor shows only the ends of each axis.
///
/// ```
/// # use seafan_tensor::Tensor;
/// let tensor = Tensor::new([2, 2], [1.0f32, -2.5, 30.0, 0.126])?;
/// assert_eq!(format!("{tensor:.2}"), "f32[2, 2]\n[[ 1.00 -2.50]\n [30.00  0.13]]");
/// # Ok::<(), seafan_tensor::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Sizes,
    storage: Arc<Storage>,
}

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        let count = match (dtype, shape) {
            // An arena is such a run of bytes, and may need much of a 32-bit memory.
            (DType::U8, &[len]) if isize::try_from(len).is_ok() => len,
            _ => element_count(shape).ok_or_else(|| too_many(shape))?,
        };
        let storage = Arc::new(Storage::zeroed(count * dtype.size())?);
        Ok(Tensor { dtype, shape: shape.into(), storage })
    }

    /// A copy of `elements`, which are in row-major order.
    pub fn new<T: Element>(
        shape: impl AsRef<[usize]>,
        elements: impl AsRef<[T]>,
    ) -> Result<Tensor> {
        Tensor::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements.as_ref()))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Tensor {
        let storage = Storage::copy_of(bytemuck::bytes_of(&value)).expect("one element fits");
        Tensor { dtype: T::DTYPE, shape: Sizes::new(), storage: Arc::new(storage) }
    }

    /// A tensor whose element at each row-major position is `element(position)`.
    pub fn from_fn<T: Element>(
        shape: impl AsRef<[usize]>,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(T::DTYPE, shape)?;
        for (position, slot) in tensor.as_mut_slice()?.iter_mut().enumerate() {
            *slot = element(position);
        }
        Ok(tensor)
    }

    /// Like [`Tensor::from_fn`], for a type chosen at run time. Each value is cast to `dtype`.
    pub fn from_scalars(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        mut element: impl FnMut(usize) -> Scalar,
    ) -> Result<Tensor> {
        Tensor::from_dyn_scalars(dtype, shape.as_ref(), &mut element)
    }

    /// Not generic, so that callers don't each compile it for every element type.
    fn from_dyn_scalars(
        dtype: DType,
        shape: &[usize],
        element: &mut dyn FnMut(usize) -> Scalar,
    ) -> Result<Tensor> {
        with_element!(dtype, T => Tensor::from_fn(shape, |at| T::from_scalar(element(at))))
    }

    /// A copy of row-major elements in this machine's byte order, at any alignment.
    pub fn from_bytes(dtype: DType, shape: impl AsRef<[usize]>, bytes: &[u8]) -> Result<Tensor> {
        let shape = shape.as_ref();
        let count = bytes.len() / dtype.size();
        let fits = element_count(shape).map(|count| count * dtype.size()) == Some(bytes.len());
        ensure!(fits, Argument, "shape {shape:?} does not hold {count} elements");
        let is_valid = dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        ensure!(is_valid, Argument, "{NOT_A_BOOL}");
        let mut tensor = Tensor::zeros(dtype, shape)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements' bytes, aligned to 64.
    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// Copies the elements if a clone shares them, so that writing them needs no more memory.
    pub fn unshare(&mut self) -> Result<&mut Tensor> {
        if Arc::strong_count(&self.storage) > 1 {
            self.storage = Arc::new(Storage::copy_of(self.bytes())?);
        }
        Ok(self)
    }

    /// The elements' bytes, to write. Copies them first if a clone shares them.
    ///
    /// # Panics
    /// If there is no memory for that copy. [`Tensor::unshare`] makes that an error.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let own = self.unshare().unwrap_or_else(|error| panic!("{error}"));
        Arc::get_mut(&mut own.storage).expect("no clone shares it").bytes_mut()
    }

    /// The elements, if they have type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        expect_type::<T>(self.dtype)?;
        bytemuck::checked::try_cast_slice(self.bytes()).map_err(cast_error)
    }

    /// The elements, to write, if they have type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        expect_type::<T>(self.dtype)?;
        let bytes = self.unshare()?.bytes_mut();
        bytemuck::checked::try_cast_slice_mut(bytes).map_err(cast_error)
    }

    /// The value of a tensor with one element of type `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        let elements = self.as_slice()?;
        expect_count(&self.shape, 1).map(|()| elements[0])
    }

    /// The element at a row-major position, whatever its type.
    pub fn get(&self, position: usize) -> Option<Scalar> {
        self.bytes()
            .chunks_exact(self.dtype.size())
            .nth(position)
            .map(|bytes| decode(self.dtype, bytes))
    }

    /// The elements in row-major order, whatever their type.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        self.bytes().chunks_exact(self.dtype.size()).map(|bytes| decode(self.dtype, bytes))
    }

    /// A copy of the elements, if they have type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.as_slice()?.to_vec())
    }

    /// The elements, each cast to `T`, which may round or wrap. See [`Element::from_scalar`].
    pub fn cast_to_vec<T: Element>(&self) -> Vec<T> {
        self.scalars().map(T::from_scalar).collect()
    }

    /// A tensor of another element type. See [`Element::from_scalar`] for the rules.
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let mut scalars = self.scalars();
        Tensor::from_scalars(dtype, &self.shape, |_| scalars.next().unwrap_or(Scalar::Int(0)))
    }

    /// The same elements, shared, under another shape.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        expect_count(shape, self.len())?;
        Ok(Tensor { shape: shape.into(), ..self.clone() })
    }

    /// A copy of the given positions of the first axis.
    pub fn rows(&self, rows: &[usize]) -> Result<Tensor> {
        let missing =
            |row| error!(Argument, "row {row} is out of range for shape {:?}", self.shape);
        let (&count, rest) = self.shape.split_first().ok_or_else(|| missing(0))?;
        if let Some(&row) = rows.iter().find(|&&row| row >= count) {
            return Err(missing(row));
        }
        let mut taken = Tensor::zeros(self.dtype, [&[rows.len()], rest].concat())?;
        let width = rest.iter().product::<usize>() * self.dtype.size();
        for (target, row) in taken.bytes_mut().chunks_exact_mut(width.max(1)).zip(rows) {
            target.copy_from_slice(&self.bytes()[row * width..][..width]);
        }
        Ok(taken)
    }
}

#[inline]
pub(crate) fn decode(dtype: DType, bytes: &[u8]) -> Scalar {
    with_element!(dtype, T => {
        // Only a boolean byte above 1 has no value of its type.
        bytemuck::checked::try_pod_read_unaligned::<T>(bytes).map_or(Scalar::Int(1), T::to_scalar)
    })
}

/// Tensors are equal if their types, shapes and bits are. So NaN equals NaN, and -0 is not 0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (Arc::ptr_eq(&self.storage, &other.storage) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}
