//! One tensor of a data set, wherever it is.

use std::fmt;
use std::sync::Arc;

use seafan_graph::{Result, Type};
use seafan_tensor::{DType, Tensor};

/// Reads some rows of several tensors at once. The seed is the epoch's, in training.
pub(super) type Read = dyn Fn(&[usize], Option<u64>) -> Result<Vec<Tensor>> + Send + Sync;

type Convert = dyn Fn(&Tensor, Option<&[usize]>) -> Result<Tensor> + Send + Sync;

pub(super) struct Reader {
    pub read: Box<Read>,
    /// The length of each row, if they are sequences.
    pub lengths: Option<Vec<usize>>,
    /// What stands for all its rows, if it has a quicker way to that than reading them.
    pub checksum: Option<u32>,
}

#[derive(Clone)]
enum Origin {
    Memory(Tensor),
    /// One of the tensors that a reader gives, and what is then done to it.
    Read(Arc<Reader>, usize, Vec<Arc<Convert>>),
}

#[derive(Clone)]
pub(super) struct Column {
    origin: Origin,
    /// The rows there that are its examples, unless all are.
    chosen: Option<Arc<[usize]>>,
    /// Its first size means nothing.
    pub ty: Type,
}

impl Column {
    pub fn in_memory(tensor: &Tensor) -> Column {
        Column { origin: Origin::Memory(tensor.clone()), chosen: None, ty: Type::of(tensor) }
    }

    /// One for each tensor that the reader gives.
    pub fn all_of(reader: Reader, types: Vec<Type>) -> Arc<[Column]> {
        let reader = Arc::new(reader);
        let origin = |slot| Origin::Read(reader.clone(), slot, Vec::new());
        types
            .into_iter()
            .enumerate()
            .map(|(slot, ty)| Column { origin: origin(slot), chosen: None, ty })
            .collect()
    }

    pub fn row(&self, example: usize) -> usize {
        self.chosen.as_ref().map_or(example, |rows| rows[example])
    }

    pub fn only(&self, examples: &[usize]) -> Column {
        Column { chosen: Some(examples.iter().map(|&own| self.row(own)).collect()), ..self.clone() }
    }

    /// The tensor in memory that has its rows, and perhaps others.
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Origin::Memory(tensor) = &self.origin { Some(tensor) } else { None }
    }

    pub fn as_whole(&self) -> Option<Tensor> {
        self.tensor().filter(|_| self.chosen.is_none()).cloned()
    }

    fn reader(&self) -> Option<&Reader> {
        if let Origin::Read(reader, ..) = &self.origin { Some(reader) } else { None }
    }

    /// An example's length, if it is a sequence.
    pub fn length(&self, example: usize) -> Option<usize> {
        Some(self.reader()?.lengths.as_ref()?[self.row(example)])
    }

    /// Its reader's checksum, and the rows of so many examples.
    pub fn digest(&self, len: usize) -> Option<Vec<u8>> {
        let rows = (0..len).flat_map(|example| (self.row(example) as u64).to_le_bytes());
        Some(self.reader()?.checksum?.to_le_bytes().into_iter().chain(rows).collect())
    }

    pub fn converted(&self, dtype: DType, convert: Arc<Convert>) -> Result<Column> {
        let mut own = Column { ty: Type::new(dtype, &self.ty.shape), ..self.clone() };
        match &mut own.origin {
            Origin::Memory(tensor) => *tensor = convert(tensor, None)?,
            Origin::Read(_, _, conversions) => conversions.push(convert),
        }
        Ok(own)
    }
}

/// These examples of each column. A reader that serves several is called once.
pub(super) fn read(
    columns: &[Column],
    examples: &[usize],
    seed: Option<u64>,
) -> Result<Vec<Tensor>> {
    let (mut done, mut batch) = (Vec::<(_, _, Vec<Tensor>)>::new(), Vec::new());
    for column in columns {
        let rows = Vec::from_iter(examples.iter().map(|&example| column.row(example)));
        batch.push(match &column.origin {
            Origin::Memory(tensor) => tensor.rows(&rows)?,
            Origin::Read(reader, slot, conversions) => {
                let known = done.iter().position(|own| Arc::ptr_eq(own.0, reader) && own.1 == rows);
                if known.is_none() {
                    done.push((reader, rows.clone(), (reader.read)(&rows, seed)?));
                }
                let tensor = done[known.unwrap_or(done.len() - 1)].2[*slot].clone();
                conversions
                    .iter()
                    .try_fold(tensor, |tensor, convert| convert(&tensor, Some(&rows)))?
            }
        });
    }
    Ok(batch)
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ty)
    }
}
