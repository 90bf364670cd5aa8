//! Data sets that read their examples from a user's own source, or from a file.

use std::path::Path;

use seafan_graph::{Dim, Result, Type, ensure};
use seafan_tensor::files::{self, InFile};
use seafan_tensor::{DType, Scalar, Tensor};

use super::column::{Column, Reader};
use super::sequences::{masks, padded_length};
use super::{Dataset, Streamed, generator};

/// Examples of your own, for [`Dataset::stream`]. Several threads read them at once.
#[allow(clippy::len_without_is_empty)]
pub trait Source: Send + Sync + 'static {
    /// The number of examples.
    fn len(&self) -> usize;

    /// The tensors of one example, without an axis for the batch. All examples have the same types.
    ///
    /// In a shuffled epoch there is a `seed`, which follows from the run's, the epoch and the index.
    /// Draw any augmentation from that alone, and a run resumes with the same bits.
    fn item(&self, index: usize, seed: Option<u64>) -> Result<Vec<Tensor>>;

    /// What pads an item's tensor of this number, if that is a sequence, whose first size varies.
    /// In a batch it is followed by its mask, which is `bool[batch, length]` and false for padding.
    fn padding(&self, _tensor: usize) -> Option<Scalar> {
        None
    }

    /// About how long an example's sequences are, so that it can meet others like it. A batch is
    /// padded to the greatest of all these at most, unless it has a longer sequence.
    fn length(&self, _index: usize) -> usize {
        0
    }

    /// What stands for all the examples, if they needn't be read for that.
    #[doc(hidden)]
    fn checksum(&self) -> Option<u32> {
        None
    }
}

/// The type of one of an item's tensors, and its padding if it is a sequence.
struct Kind(DType, Vec<usize>, Option<Scalar>);

impl Dataset<Streamed> {
    /// The examples of a source. It reads the first now, for their types.
    pub fn stream(source: impl Source) -> Result<Self> {
        let len = source.len();
        ensure!(len > 0, Argument, "the source has no examples");
        let (mut kinds, mut types) = (Vec::new(), Vec::new());
        for (slot, first) in source.item(0, None)?.iter().enumerate() {
            let (dtype, shape, padding) = (first.dtype(), first.shape(), source.padding(slot));
            let mut sizes = Vec::from_iter([len].iter().chain(shape).map(|&size| Dim::from(size)));
            if padding.is_some() {
                ensure!(!shape.is_empty(), Argument, "tensor {slot} has padding, but is a scalar");
                sizes[1] = format!("length{slot}").as_str().into();
            }
            types.push(Type::new(dtype, &sizes[..]));
            types.extend(padding.map(|_| Type::new(DType::Bool, &sizes[..2])));
            kinds.push(Kind(dtype, shape.into(), padding));
        }
        let has_sequences = kinds.iter().any(|kind| kind.2.is_some());
        let lengths =
            has_sequences.then(|| Vec::from_iter((0..len).map(|index| source.length(index))));
        let (longest, checksum) =
            (lengths.iter().flatten().copied().max().unwrap_or(0), source.checksum());
        let read = move |rows: &[usize], seed: Option<u64>| {
            let item = |&row: &usize| {
                let item = source.item(row, seed.map(|seed| generator(seed, row).bits()))?;
                check(&item, &kinds, row).map(|()| item)
            };
            joined(&rows.iter().map(item).collect::<Result<Vec<_>>>()?, &kinds, longest)
        };
        Ok(Dataset::of(
            Streamed,
            Column::all_of(Reader { read: Box::new(read), lengths, checksum }, types),
            len,
        ))
    }

    /// The rows of a tensor in a file: the one of this name, or with `None` its only one. Those of a
    /// `.npy` or `.safetensors` file are read as they are needed, unless they are column-major or big-endian.
    pub fn open(path: impl AsRef<Path>, name: Option<&str>) -> Result<Self> {
        let path = path.as_ref();
        match files::open(path)? {
            Some(all) => Dataset::in_file(files::pick(path, all, name)?),
            None => Ok(Dataset::new([files::pick(path, files::load(path)?, name)?])?.streamed()),
        }
    }

    /// The rows of a tensor that stays in its file.
    #[doc(hidden)]
    pub fn in_file(tensor: InFile) -> Result<Self> {
        let ty = Type::new(tensor.dtype, &tensor.shape[..]);
        ensure!(ty.rank() > 0, Argument, "a scalar has no rows for examples");
        let len = tensor.shape[0];
        let read = Box::new(move |rows: &[usize], _| Ok(vec![tensor.rows(rows)?]));
        Ok(Dataset::of(
            Streamed,
            Column::all_of(Reader { read, lengths: None, checksum: None }, vec![ty]),
            len,
        ))
    }
}

fn check(item: &[Tensor], kinds: &[Kind], row: usize) -> Result<()> {
    let (count, wanted) = (item.len(), kinds.len());
    ensure!(
        count == wanted,
        Input,
        "example {row} has {count} tensors, and the first has {wanted}"
    );
    for (tensor, Kind(dtype, shape, padding)) in item.iter().zip(kinds) {
        let (varying, first) = (usize::from(padding.is_some()), Type::new(*dtype, &shape[..]));
        let fits =
            tensor.dtype() == *dtype && tensor.shape().get(varying..) == Some(&shape[varying..]);
        ensure!(fits, Input, "example {row} has {}, where the first has {first}", Type::of(tensor));
    }
    Ok(())
}

/// The items as a batch.
fn joined(items: &[Vec<Tensor>], kinds: &[Kind], longest: usize) -> Result<Vec<Tensor>> {
    let mut batch = Vec::new();
    for (slot, Kind(dtype, shape, padding)) in kinds.iter().enumerate() {
        let mut shape = [&[items.len()], &shape[..]].concat();
        let lengths = || Vec::from_iter(items.iter().map(|item| item[slot].shape()[0]));
        let mut all = match *padding {
            Some(padding) => {
                shape[1] = padded_length(&lengths(), longest);
                Tensor::from_scalars(*dtype, &shape, |_| padding)?
            }
            None => Tensor::zeros(*dtype, &shape)?,
        };
        let width = (all.bytes().len() / items.len().max(1)).max(1);
        for (place, own) in
            all.bytes_mut().chunks_mut(width).zip(items.iter().map(|item| item[slot].bytes()))
        {
            place[..own.len()].copy_from_slice(own);
        }
        batch.push(all);
        batch.extend(padding.map(|_| masks(&lengths(), shape[1])).transpose()?);
    }
    Ok(batch)
}
