//! What a built model remembers from one run to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use seafan_graph::{Result, State};
use seafan_tensor::Tensor;

use crate::file::Declared;

/// The variable tensors of one [`Imported`](crate::Imported) model, such as an LSTM's output and
/// cell. Each run of a program starts from what the last one left in them. Clones are the same
/// variables, and outlive the graph.
#[derive(Clone, Debug, Default)]
pub struct Variables(Arc<BTreeMap<usize, (State, Tensor)>>);

impl Variables {
    /// For these tensors, by their numbers.
    pub(super) fn new<'m>(tensors: impl Iterator<Item = (usize, &'m Declared)>) -> Result<Self> {
        let variable = |(number, tensor): (usize, &Declared)| {
            let first = tensor.first_value()?;
            Ok((number, (State::new(&tensor.name, first.clone()), first)))
        };
        Ok(Variables(Arc::new(tensors.map(variable).collect::<Result<_>>()?)))
    }

    pub(crate) fn get(&self, number: usize) -> Option<&State> {
        self.0.get(&number).map(|(state, _)| state)
    }

    /// Their states, under the tensors' names. Quantized ones are plain codes.
    pub fn states(&self) -> impl Iterator<Item = &State> {
        self.0.values().map(|(state, _)| state)
    }

    /// Starts a new stream: the next run is like the first.
    pub fn reset(&self) -> Result<()> {
        State::set_all(self.0.values().cloned())
    }
}
