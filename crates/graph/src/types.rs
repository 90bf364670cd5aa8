//! The type of a value in a graph.

use std::fmt;
use std::sync::Arc;

use seafan_tensor::fused::View;
use seafan_tensor::{DType, Quantization, Scalar, Sizes, Tensor, element_count};

use crate::{Check, Dim, Shape};

/// Four times NumPy's limit, since an operation may split each axis of its operand.
const MOST_AXES: usize = 256;

/// An element type and a shape, and for a quantized tensor what its codes stand for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Shape,
    /// The scale and zero point, if the elements are quantized codes.
    pub quantization: Option<Arc<Quantization>>,
}

impl Type {
    /// A type that is not quantized.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Type {
        Type { dtype, shape: shape.into(), quantization: None }
    }

    /// The type of a host tensor.
    pub fn of(tensor: &Tensor) -> Type {
        Type::new(tensor.dtype(), tensor.shape())
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The sizes, which must all be numbers, as they are in whatever a device sees.
    pub fn sizes(&self) -> Check<Sizes> {
        self.shape.sizes().ok_or_else(|| error!("no input gives the sizes of {self}"))
    }

    /// The number of elements, if it is known.
    pub fn count(&self) -> Option<usize> {
        element_count(&self.shape.sizes()?)
    }

    /// The bytes of a dense tensor of this type, if they are known.
    pub fn bytes(&self) -> Option<usize> {
        self.count()?.checked_mul(self.dtype.size())
    }

    /// This type with each size mapped.
    pub fn map_sizes(&self, map: impl FnMut(&Dim) -> Dim) -> Type {
        Type { shape: self.shape.map(map), ..self.clone() }
    }

    /// The simpler form of two types that must be equal.
    pub fn unify(&self, other: &Type) -> Check<Type> {
        let dtype = Type::common_dtype(&[self, other])?;
        ensure!(self.quantization == other.quantization, "the scales or zero points differ");
        Ok(Type { dtype, shape: self.shape.unify(&other.shape)?, ..self.clone() })
    }

    /// The element type that all these share.
    pub(crate) fn common_dtype(types: &[&Type]) -> Check<DType> {
        let Some(first) = types.first().map(|ty| ty.dtype) else {
            refuse!("there are no operands")
        };
        match types.iter().find(|ty| ty.dtype != first) {
            Some(other) => refuse!("element types {first} and {} don't mix: cast one", other.dtype),
            None => Ok(first),
        }
    }

    /// The type of the same elements rearranged into `shape`. Scales that vary along an axis go
    /// to the axis that `follow` gives.
    pub(crate) fn moved(
        &self,
        shape: Shape,
        follow: impl Fn(usize) -> Option<usize>,
    ) -> Check<Type> {
        self.moved_by(shape, &follow)
    }

    fn moved_by(&self, shape: Shape, follow: &dyn Fn(usize) -> Option<usize>) -> Check<Type> {
        let mut quantization = self.quantization.clone();
        if let Some(own) = &self.quantization
            && let Some(axis) = own.axis()
        {
            let Some(moved) = follow(axis) else {
                refuse!("axis {axis} holds the scales, and must stay whole")
            };
            let (scales, zero_points) = (own.scales().to_vec(), own.zero_points().to_vec());
            quantization = Some(Arc::new(Quantization::per_axis(moved, scales, zero_points)?));
        }
        Ok(Type { dtype: self.dtype, shape, quantization })
    }

    /// Refuses shapes past the limits, negative sizes, more elements than could be addressed, and
    /// scales that don't fit.
    pub(crate) fn validate(&self) -> Check<()> {
        let shape = &self.shape;
        ensure!(shape.len() <= MOST_AXES, "a tensor may have at most {MOST_AXES} axes");
        let is_shallow = shape.iter().all(|dim| dim.depth() <= Dim::MOST_DEPTH);
        ensure!(is_shallow, "a size's formula may nest at most {} deep", Dim::MOST_DEPTH);
        ensure!(shape.iter().all(|dim| dim.bounds().1 >= 0), "shape {shape} has a negative size");
        let numbers = shape.iter().filter_map(Dim::number);
        let numbers: Sizes = numbers.map(|size| size.try_into().unwrap_or(usize::MAX)).collect();
        ensure!(element_count(&numbers).is_some(), "the size of shape {shape} overflows");
        let Some(quantization) = &self.quantization else { return Ok(()) };
        ensure!(self.dtype.is_integer(), "codes must be integers");
        for &zero in quantization.zero_points() {
            let held = Scalar::from(zero).cast(self.dtype);
            ensure!(held == zero.into(), "{} can't hold the zero point {zero}", self.dtype);
        }
        if let Some(axis) = quantization.axis() {
            let Some(size) = shape.get(axis) else {
                refuse!("there is no axis {axis} for the scales")
            };
            size.unify(&quantization.scales().len().into(), "the axis and the number of scales")?;
        }
        Ok(())
    }
}

impl From<&View> for Type {
    fn from(view: &View) -> Type {
        Type::new(view.dtype, &view.layout.shape[..])
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)?;
        match self.quantization.as_deref().map(|own| (own.axis(), own.scales(), own.zero_points()))
        {
            None => Ok(()),
            Some((Some(axis), ..)) => write!(f, " quantized along axis {axis}"),
            Some((None, scales, zeros)) => {
                write!(f, " with scale {} and zero {}", scales[0], zeros[0])
            }
        }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}
