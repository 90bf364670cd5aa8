//! One pass over a data set.

use std::fmt;
use std::sync::Arc;

use seafan_graph::{Ranks, Result, ensure};
use seafan_tensor::Tensor;

use super::epochs::Position;
use super::loader::Loader;
use super::{Dataset, Form, column, generator, sequences};

/// One pass over a data set. In memory, a batch that has been dropped lends its room to the next.
#[derive(Clone)]
pub struct Batches<T> {
    data: Dataset<T>,
    order: Arc<[usize]>,
    ranks: Ranks,
    taken: usize,
    size: usize,
    /// Room for a full batch and for the last one, if the data is in memory.
    rooms: Option<[Vec<Tensor>; 2]>,
    ahead: Ahead,
    epoch: usize,
    /// What a source draws from, in a shuffled epoch.
    seed: Option<u64>,
    /// With the batch size that the order was made for.
    pub(super) position: Option<(Position, usize)>,
}

/// What is being read ahead. A clone starts its own.
struct Ahead(Option<parking_lot::Mutex<Loader>>);

impl Clone for Ahead {
    fn clone(&self) -> Ahead {
        Ahead(None)
    }
}

impl<T> Batches<T> {
    /// Which epoch this is, from 0.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// Whether it has only one example left, after larger batches.
    pub(crate) fn has_lone_example_left(&self) -> bool {
        self.size > 1 && self.taken > 0 && self.taken + 1 == self.data.len
    }
}

impl<T: Form> Batches<T> {
    /// Those that are left once `taken` examples have gone.
    pub(super) fn new(data: &Dataset<T>, taken: usize, size: usize, ranks: &Ranks) -> Result<Self> {
        ensure!(size != 0, Argument, "the batch size must be at least 1");
        let room = |rows: usize| -> Result<Vec<Tensor>> {
            let like = |own: &Tensor| {
                Tensor::zeros(own.dtype(), [&[ranks.share(rows).len()], &own.shape()[1..]].concat())
            };
            data.columns.iter().filter_map(|own| own.tensor()).map(like).collect()
        };
        let left = data.len - taken;
        let rooms = if data.is_in_memory() {
            Some([room(size.min(left))?, room(left % size)?])
        } else {
            None
        };
        let (data, order, ranks) = (data.clone(), (0..data.len).collect(), ranks.clone());
        Ok(Batches {
            data,
            order,
            ranks,
            taken,
            size,
            rooms,
            ahead: Ahead(None),
            epoch: 0,
            seed: None,
            position: None,
        })
    }

    /// In the order of this epoch. Sequences are grouped by length, for batches of `grouped`.
    pub(super) fn shuffled(self, seed: u64, epoch: usize, grouped: usize) -> Self {
        let (mut order, mut random) = (self.order.to_vec(), generator(seed, epoch));
        random.shuffle(&mut order);
        if self.data.has_sequences() {
            let length =
                |example| self.data.columns.iter().filter_map(|own| own.length(example)).sum();
            sequences::group(&mut order, grouped, length, &mut random);
        }
        Batches { order: order.into(), epoch, seed: Some(random.bits()), ..self }
    }

    fn loader(&self) -> Loader {
        let (columns, order, ranks) =
            (self.data.columns.clone(), self.order.clone(), self.ranks.clone());
        let Batches { taken, size, seed, .. } = *self;
        Loader::start(self.len(), move |number| {
            let rows = order[taken..].chunks(size).nth(number).expect("there are that many");
            column::read(&columns, &rows[ranks.share(rows.len())], seed)
        })
    }
}

impl<T: Form> Dataset<T> {
    pub(super) fn has_sequences(&self) -> bool {
        self.len > 0 && self.columns.iter().any(|own| own.length(0).is_some())
    }
}

impl<T: Form> Iterator for Batches<T> {
    type Item = T::Batch;

    fn next(&mut self) -> Option<T::Batch> {
        if self.rooms.is_none() && self.ahead.0.is_none() {
            self.ahead.0 = Some(self.loader().into());
        }
        let (rows, form) = (self.order[self.taken..].chunks(self.size).next()?, &self.data.form);
        self.taken += rows.len();
        let batch = match (&mut self.rooms, &mut self.ahead.0) {
            (Some(rooms), _) => {
                let (room, rows) = (
                    &mut rooms[usize::from(rows.len() < self.size)],
                    &rows[self.ranks.share(rows.len())],
                );
                for (target, column) in room.iter_mut().zip(&*self.data.columns) {
                    let width = target.bytes().len() / rows.len().max(1);
                    let source = column.tensor().expect("it is in memory").bytes();
                    for (slot, &example) in
                        target.bytes_mut().chunks_exact_mut(width.max(1)).zip(rows)
                    {
                        slot.copy_from_slice(&source[column.row(example) * width..][..width]);
                    }
                }
                form.batch(Ok(room))
            }
            (_, loader) => match loader.as_mut()?.get_mut().next() {
                Ok(tensors) => form.batch(Ok(&tensors)),
                // The position stays before it, so that a run which resumes tries it again.
                Err(error) => return Some(form.batch(Err(error))),
            },
        };
        if let Some((position, grouped)) = &self.position {
            position
                .record(self.epoch, self.taken, self.data.len, *grouped)
                .expect("its types were checked");
        }
        Some(batch)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = (self.data.len - self.taken).div_ceil(self.size);
        (left, Some(left))
    }
}

impl<T: Form> ExactSizeIterator for Batches<T> {}

impl<T> fmt::Debug for Batches<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches")
            .field("epoch", &self.epoch)
            .field("taken", &self.taken)
            .finish_non_exhaustive()
    }
}
