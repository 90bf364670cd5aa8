//! A model's examples from tables, pictures and files, and what its file records of those.

use seafan_data::{Inputs, ReadOptions, Reader, Schema, Target};
use seafan_format::{Port, Tensors};
use seafan_graph::{ErrorKind, Graph, Result, ensure};
use seafan_nn::{Dataset, Streamed};
use seafan_tensor::Tensor;

use crate::{Model, Runner};

/// About so many pictures are read at a time.
const PICTURES: usize = 32;

impl Model {
    /// The columns and classes that it was trained on. A classical model with text for labels has
    /// those as its classes, and gives their numbers.
    pub fn schema(&self) -> Result<Schema> {
        let text = self.all_metadata().get(Schema::KEY).map(|own| String::from_utf8_lossy(own));
        Schema::parse(text.as_deref())
    }

    /// The same model, which records these columns and classes when it is saved.
    #[must_use]
    pub fn with_schema(&self, schema: &Schema) -> Model {
        let mut model = self.clone();
        model.metadata_mut().remove(Schema::KEY);
        model.metadata_mut().extend(schema.to_json().map(|text| (Schema::KEY.into(), text.into())));
        model
    }

    /// What reads its inputs from tables and files of tensors, and a `target` too if one is wanted.
    pub fn reader(&self, options: ReadOptions, target: Option<Target>) -> Result<Reader> {
        let (reader, g) = (Reader::new(self.inputs(), self.schema()?, options), Graph::new());
        let Some(target) = target else { return Ok(reader) };
        // A file need not declare its output's type.
        let output = self.build(&g).first_output().map(|own| Port::new("", own.ty()));
        Ok(reader.with_target(target, output.unwrap_or_default()))
    }

    /// What such a reader has read or opened, as [`Trainer::task_on`](crate::Trainer::task_on) takes it.
    pub fn examples(&self, inputs: &Inputs) -> Result<Dataset<Streamed>> {
        let data = crate::training::data::ordered(self, &inputs.tensors, &inputs.streams);
        data.map_err(|error| error.blamed_on(ErrorKind::Input))
    }
}

impl Runner {
    /// [`Runner::run_tables`] on what a reader has read or opened. Pictures are read a few at a time,
    /// with the same rows of the tensors that have as many.
    pub fn run_inputs(
        &self,
        Inputs { tensors, from_tables, streams, .. }: &Inputs,
    ) -> Result<Tensors> {
        let Some(len) = streams.values().map(Dataset::len).next() else {
            return self.run_tables(tensors, from_tables);
        };
        let fixed =
            self.model.inputs().iter().filter_map(|port| port.shape.as_ref()?.first()?.size());
        let size = PICTURES.next_multiple_of(fixed.fold(1, usize::max));
        let open =
            |(name, data): (&String, &Dataset<Streamed>)| Ok((name.clone(), data.batches(size)?));
        let (mut streams, mut all) =
            (streams.iter().map(open).collect::<Result<Vec<_>>>()?, Tensors::new());
        for start in (0..len).step_by(size) {
            let (rows, mut batch) = (Vec::from_iter(start..len.min(start + size)), tensors.clone());
            for tensor in batch.values_mut().filter(|own| own.shape().first() == Some(&len)) {
                *tensor = tensor.rows(&rows)?;
            }
            for (name, batches) in &mut streams {
                batch.extend(
                    batches
                        .next()
                        .transpose()?
                        .into_iter()
                        .flatten()
                        .map(|own| (name.clone(), own)),
                );
            }
            for (name, part) in self.run_tables(&batch, from_tables)? {
                // All that one picture gives is its own, even without an axis for it.
                let has_rows = part.shape().first() == Some(&rows.len());
                let shape = [&[len], &part.shape()[usize::from(has_rows)..]].concat();
                if start == 0 {
                    all.insert(name.clone(), Tensor::zeros(part.dtype(), &shape)?);
                }
                let whole = all
                    .get_mut(&name)
                    .filter(|own| own.shape() == shape && (has_rows || rows.len() == 1));
                ensure!(
                    whole.is_some(),
                    Input,
                    "`{name}` {:?} has no row of one shape for each picture",
                    part.shape()
                );
                let width = part.bytes().len() / rows.len();
                whole.into_iter().for_each(|own| {
                    own.bytes_mut()[start * width..][..part.bytes().len()]
                        .copy_from_slice(part.bytes())
                });
            }
        }
        Ok(all)
    }
}
