//! Computes free sizes in the file, from the shapes of the inputs.

use seafan_graph::primitives::SizeValues;
use seafan_graph::{Check, Dim, Formula, Shape, Type, refuse};
use seafan_tensor::DType::{I32, I64};
use seafan_tensor::Tensor;

use super::Listing;
use crate::export::operator::operator;
use crate::schema::{Code, shape, type_code};

impl Listing {
    /// An `i32` vector of these sizes.
    pub(super) fn vector(&mut self, sizes: &[Dim]) -> Check<usize> {
        if let Some(numbers) = sizes.iter().map(Dim::number).collect::<Option<Vec<_>>>() {
            let Ok(numbers) =
                Result::<Vec<_>, _>::from_iter(numbers.into_iter().map(i32::try_from))
            else {
                refuse!("a size must fit in 32 bits")
            };
            return Ok(self.constant(Tensor::new([numbers.len()], numbers)?));
        }
        let parts: Vec<usize> = sizes.iter().map(|size| self.size(size)).collect::<Check<_>>()?;
        Ok(match parts[..] {
            [only] => only,
            _ => self.step(operator(Code::CONCATENATION), parts, Type::new(I32, [sizes.len()])),
        })
    }

    pub(super) fn size_values(&mut self, sizes: &SizeValues) -> Check<usize> {
        let mut tensor = self.vector(&sizes.values)?;
        if sizes.ty.rank() != 1 {
            tensor = self.reshape(tensor, Type::new(I32, &sizes.ty.shape))?;
        }
        Ok(self.cast(tensor, sizes.ty.dtype))
    }

    /// The `i64` vector `0, 1, …, len - 1`.
    pub(super) fn range(&mut self, len: &Dim) -> Check<usize> {
        let end = self.size(len)?;
        let end = self.reshape(end, Type::new(I32, Shape::default()))?;
        let [start, step] = [0, 1].map(|number: i32| self.constant(Tensor::scalar(number)));
        let range = self.step(operator(Code::RANGE), vec![start, end, step], Type::new(I32, [len]));
        Ok(self.cast(range, I64))
    }

    /// Takes a scalar as the size of this name, and gives that scalar.
    pub(super) fn define_size(&mut self, name: &str, scalar: usize) -> Check<usize> {
        let narrow = self.cast(scalar, I32);
        let size = self.reshape(narrow, Type::new(I32, [1]))?;
        self.sizes.insert(name.into(), size);
        Ok(scalar)
    }

    fn size(&mut self, size: &Dim) -> Check<usize> {
        if let Some(&known) = self.sizes.get(size) {
            return Ok(known);
        }
        let holder = self.inputs.iter().find_map(|&input| {
            Some((input, self.tensors[input].ty.shape.iter().position(|own| own == size)?))
        });
        let (code, inputs) = match (size.formula(), holder) {
            (Formula::Number(_), _) => return self.vector(std::slice::from_ref(size)),
            (_, Some((input, axis))) => {
                let ty = Type::new(I32, [self.tensors[input].ty.rank()]);
                let shape = operator(Code::SHAPE).with(shape::OUTPUT_TYPE, type_code(I32));
                let shape = self.step(shape, vec![input], ty);
                (Code::SLICE, vec![shape, self.size(&axis.into())?, self.size(&1.into())?])
            }
            (Formula::Name(name), _) => refuse!("the size `{name}` is that of no input"),
            (Formula::Add(a, b), _) => (Code::ADD, self.pair(a, b)?),
            (Formula::Mul(a, b), _) => (Code::MUL, self.pair(a, b)?),
            (Formula::Div(a, b), _) => (Code::FLOOR_DIV, self.pair(a, b)?),
            (Formula::Min(a, b), _) => (Code::MINIMUM, self.pair(a, b)?),
            (Formula::Max(a, b), _) => (Code::MAXIMUM, self.pair(a, b)?),
            // The greater, unless the other is 0.
            (Formula::Broadcast(a, b), _) => {
                (Code::MUL, self.pair(a.greatest(&b), a.least(&b).least(1))?)
            }
        };
        let tensor = self.step(operator(code), inputs, Type::new(I32, [1]));
        self.sizes.insert(size.clone(), tensor);
        Ok(tensor)
    }

    fn pair(&mut self, a: Dim, b: Dim) -> Check<Vec<usize>> {
        Ok(vec![self.size(&a)?, self.size(&b)?])
    }
}
