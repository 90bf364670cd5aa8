//! What a program takes as an input.

use seafan_tensor::{Tensor, TensorView};

use crate::Result;

/// A tensor or a view, as [`Program::run`](super::Program::run) takes it. With the feature
/// `ndarray`, any array of that crate is one too.
pub trait AsView {
    /// Borrows the elements. If they can't be borrowed where they lie, it copies them to `spare`.
    fn as_view<'a>(&'a self, spare: &'a mut Option<Tensor>) -> Result<TensorView<'a>>;
}

impl AsView for Tensor {
    fn as_view(&self, _: &mut Option<Tensor>) -> Result<TensorView<'_>> {
        Ok(self.view())
    }
}

impl AsView for TensorView<'_> {
    fn as_view(&self, _: &mut Option<Tensor>) -> Result<TensorView<'_>> {
        Ok(self.clone())
    }
}

#[cfg(feature = "ndarray")]
impl<S, D> AsView for ndarray::ArrayBase<S, D>
where
    S: ndarray::Data<Elem: seafan_tensor::Element>,
    D: ndarray::Dimension,
{
    fn as_view<'a>(&'a self, spare: &'a mut Option<Tensor>) -> Result<TensorView<'a>> {
        TensorView::from_array(self).or_else(|_| Ok(spare.insert(Tensor::from_array(self)?).view()))
    }
}
