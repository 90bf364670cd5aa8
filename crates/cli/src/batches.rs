//! A table's rows, in the batches of a model that fixes their size.

use anyhow::{Context, Result, ensure};
use seafan::Tensor;

use crate::inputs::{Inputs, Tensors};
use crate::model::Model;

pub struct Batches<'a> {
    inputs: &'a Inputs,
    rows: usize,
    pub size: usize,
}

impl<'a> Batches<'a> {
    /// There are none if the model takes the inputs as they are.
    pub fn of(inputs: &'a Inputs, model: &Model) -> Option<Batches<'a>> {
        let mut ports =
            model.inputs().iter().filter(|port| inputs.from_tables.contains(&port.name));
        let (port, size) =
            ports.find_map(|port| Some((port, port.shape.as_ref()?.first()?.size()?)))?;
        let rows = inputs.tensors[&port.name].shape()[0];
        (size > 0 && size != rows).then_some(Batches { inputs, rows, size })
    }

    /// The batch from the row `start` on. A short one is filled up with copies of its own rows.
    pub fn starting_at(&self, start: usize) -> Result<Tensors> {
        let (mut rows, size) = (Vec::new(), self.size);
        rows.try_reserve_exact(size)
            .with_context(|| format!("cannot allocate the model's batch of {size} rows"))?;
        rows.extend((start..self.rows).cycle().take(size));
        let mut batch = self.inputs.tensors.clone();
        for name in &self.inputs.from_tables {
            batch.insert(name.clone(), batch[name].rows(&rows)?);
        }
        Ok(batch)
    }

    /// Joins what `compute` gives for each batch, into tensors with a row for each of the table's.
    pub fn map(&self, mut compute: impl FnMut(&Tensors) -> Result<Tensors>) -> Result<Tensors> {
        let starts = (0..self.rows).step_by(self.size);
        let parts = starts.map(|start| compute(&self.starting_at(start)?));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let joined = |name: &String| {
            let own: Vec<_> = parts.iter().map(|part| &part[name]).collect();
            Ok((name.clone(), self.join(name, &own)?))
        };
        parts[0].keys().map(joined).collect()
    }

    fn join(&self, name: &str, parts: &[&Tensor]) -> Result<Tensor> {
        let (shape, size) = (parts[0].shape(), self.size);
        // All that a batch of one gives is that row's, even without an axis for it.
        let row = shape.strip_prefix(&[size]).or((size == 1).then_some(shape));
        ensure!(
            row.is_some() && parts.iter().all(|part| part.shape() == shape),
            "the model takes {size} rows at a time, and `{name}` {shape:?} has no row for each that \
             could be joined to the others. Give it a table of {size} rows, not {}",
            self.rows
        );
        let mut all =
            Tensor::zeros(parts[0].dtype(), [&[self.rows], row.unwrap_or(shape)].concat())?;
        let bytes = parts.iter().flat_map(|part| part.bytes());
        all.bytes_mut().iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
        Ok(all)
    }
}
