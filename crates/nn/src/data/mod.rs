//! Data sets.

mod batches;
mod column;
mod epochs;
mod loader;
mod sequences;
mod source;

use std::sync::{Arc, OnceLock};

use seafan_graph::{Ranks, Result, Type, ensure, error};
use seafan_tensor::{DType, Tensor};

pub use self::batches::Batches;
use self::column::Column;
pub use self::epochs::{Epochs, Shuffled};
pub use self::source::Source;
use crate::generator::Generator;

/// An array of tensors, or a `Vec` where their number is known only at run time.
pub trait Columns: AsRef<[Tensor]> + AsMut<[Tensor]> + Clone {}

impl<T: AsRef<[Tensor]> + AsMut<[Tensor]> + Clone> Columns for T {}

/// How a [`Dataset`] hands out its batches: as the [`Columns`] that it was made of, or [`Streamed`].
pub trait Form: Clone {
    /// One batch.
    type Batch;

    #[doc(hidden)]
    fn batch(&self, tensors: Result<&[Tensor]>) -> Self::Batch;
}

impl<T: Columns> Form for T {
    type Batch = T;

    fn batch(&self, tensors: Result<&[Tensor]>) -> T {
        let mut batch = self.clone();
        batch.as_mut().clone_from_slice(tensors.expect("copying rows into their room can't fail"));
        batch
    }
}

/// The [`Form`] of a data set whose examples are read as they are needed. Reading can fail, so each
/// batch is a `Result<Vec<Tensor>>`. Other threads read the next ones while a step runs.
#[derive(Clone, Copy, Debug)]
pub struct Streamed;

impl Form for Streamed {
    type Batch = Result<Vec<Tensor>>;

    fn batch(&self, tensors: Result<&[Tensor]>) -> Self::Batch {
        tensors.map(<[_]>::to_vec)
    }
}

/// Tensors whose first axis runs over the same examples, such as images and their labels. They are
/// in memory, or [`Streamed`]. Clones share the elements.
#[derive(Clone, Debug)]
pub struct Dataset<T> {
    form: T,
    columns: Arc<[Column]>,
    /// Its tensors with no other rows than its own, once those are asked for.
    gathered: Arc<OnceLock<T>>,
    len: usize,
}

impl<T: Columns> Dataset<T> {
    /// A data set of these tensors, which must agree on their first size.
    pub fn new(tensors: T) -> Result<Self> {
        let shapes: Vec<_> = tensors.as_ref().iter().map(Tensor::shape).collect();
        let problem = match shapes.first().and_then(|shape| shape.first()) {
            Some(&len) if shapes.iter().all(|shape| shape.first() == Some(&len)) => {
                if len == 0 || !tensors.as_ref().iter().all(Tensor::is_empty) {
                    let columns = tensors.as_ref().iter().map(Column::in_memory).collect();
                    return Ok(Dataset::of(tensors, columns, len));
                }
                "must hold some element for each example"
            }
            _ => "must share their first axis",
        };
        Err(error!(Argument, "a data set's tensors {problem}, but the shapes are {shapes:?}"))
    }

    /// The whole tensors. After [`Dataset::hold_out`] they are copied, on the first call.
    ///
    /// # Panics
    /// If there is no memory for that copy.
    pub fn tensors(&self) -> &T {
        self.gathered.get_or_init(|| {
            self.form.batch(Ok(&self.whole().unwrap_or_else(|error| panic!("{error}"))))
        })
    }
}

impl<T: Form> Dataset<T> {
    fn of(form: T, columns: Arc<[Column]>, len: usize) -> Self {
        Dataset { form, columns, gathered: Arc::default(), len }
    }

    /// The number of examples.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no examples.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The type and shape of each of its tensors. The length of sequences is a name.
    pub fn types(&self) -> Vec<Type> {
        self.columns
            .iter()
            .map(|own| Type::new(own.ty.dtype, own.ty.shape.with(0, self.len)))
            .collect()
    }

    /// The examples in their own order, `size` at a time. The last batch may be short.
    pub fn batches(&self, size: usize) -> Result<Batches<T>> {
        self.shares(size, &Ranks::default())
    }

    /// This rank's share of each of [`Dataset::batches`]. A share may be empty.
    pub fn shares(&self, size: usize, ranks: &Ranks) -> Result<Batches<T>> {
        let shapes = Vec::from_iter(self.types().iter().map(Type::to_string)).join(", ");
        ranks.agree(&format!("takes batches of {size} from the data {shapes}"))?;
        Batches::new(self, 0, size, ranks)
    }

    /// The examples in a new order for each epoch, `size` at a time. Sequences meet others of about
    /// their length.
    pub fn shuffled(&self, size: usize) -> Shuffled<T> {
        Shuffled { data: self.clone(), size }
    }

    /// Sets `count` examples apart, which the seed picks. Gives the others, and then those.
    /// Both share its elements.
    pub fn hold_out(&self, count: usize, seed: u64) -> Result<(Self, Self)> {
        let len = self.len;
        ensure!((1..len).contains(&count), Argument, "can't hold out {count} of {len} examples");
        let mut order: Vec<_> = (0..len).collect();
        // Training never reaches this epoch, so it has no part in the order of any other.
        generator(seed, usize::MAX).shuffle(&mut order);
        let (larger, smaller) = order.split_at(count.max(len - count));
        let (kept, held) =
            if larger.len() == count { (smaller, larger) } else { (larger, smaller) };
        let only = |examples: &[usize]| {
            let columns = self.columns.iter().map(|own| own.only(examples)).collect();
            Dataset::of(self.form.clone(), columns, examples.len())
        };
        Ok((only(kept), only(held)))
    }

    /// The same examples, in the one type that any data set can take.
    pub fn streamed(&self) -> Dataset<Streamed> {
        Dataset::of(Streamed, self.columns.clone(), self.len)
    }

    /// Its tensors, and then those that `other` has for the same examples.
    pub fn zip(&self, other: &Dataset<impl Form>) -> Result<Dataset<Streamed>> {
        let (own, others) = (self.len, other.len);
        ensure!(own == others, Argument, "one data set has {own} examples, and the other {others}");
        Ok(Dataset::of(Streamed, [&*self.columns, &other.columns].concat().into(), own))
    }

    /// Those of its tensors that have these numbers, in this order.
    pub fn select(&self, tensors: impl IntoIterator<Item = usize>) -> Result<Dataset<Streamed>> {
        let missing = |at| error!(Argument, "there is no tensor {at} among {}", self.columns.len());
        let column = |at: usize| self.columns.get(at).cloned().ok_or_else(|| missing(at));
        Ok(Dataset::of(Streamed, tensors.into_iter().map(column).collect::<Result<_>>()?, self.len))
    }

    /// All its examples, read into memory.
    pub fn load(&self) -> Result<Dataset<Vec<Tensor>>> {
        Dataset::new(self.whole()?)
    }

    fn whole(&self) -> Result<Vec<Tensor>> {
        let held: Option<Vec<Tensor>> = self.columns.iter().map(Column::as_whole).collect();
        held.map_or_else(|| column::read(&self.columns, &Vec::from_iter(0..self.len), None), Ok)
    }

    /// Whether nothing remains to be read.
    #[doc(hidden)]
    pub fn is_in_memory(&self) -> bool {
        self.columns.iter().all(|own| own.tensor().is_some())
    }

    /// The same with one of its tensors changed to `dtype`: now if it is in memory, and otherwise as
    /// it is read. `convert` is also told the rows that it has, unless it has all.
    #[doc(hidden)]
    pub fn converted(
        &self,
        tensor: usize,
        dtype: DType,
        convert: impl Fn(&Tensor, Option<&[usize]>) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Dataset<Streamed>> {
        let mut columns = self.columns.to_vec();
        columns[tensor] = columns[tensor].converted(dtype, Arc::new(convert))?;
        Ok(Dataset::of(Streamed, columns.into(), self.len))
    }

    /// Shows `see` all that tells it from other data, a tensor at a time. Checkpoints hold a
    /// checksum of this, so it must stay as it is.
    #[doc(hidden)]
    pub fn fingerprint(&self, see: &mut dyn FnMut(&[u8])) -> Result<()> {
        for (index, (column, ty)) in self.columns.iter().zip(self.types()).enumerate() {
            see(format!("{}{:?}", ty.dtype, &ty.shape.sizes().unwrap_or_default()[..]).as_bytes());
            if let Some(digest) = column.digest(self.len) {
                see(&digest);
                continue;
            }
            let width = Type::new(ty.dtype, &ty.shape[1..]).bytes().unwrap_or(usize::MAX);
            for batch in self.select([index])?.batches(((1 << 20) / width.max(1)).max(1))? {
                see(batch?[0].bytes());
            }
        }
        Ok(())
    }
}

fn generator(seed: u64, label: usize) -> Generator {
    Generator::new(seed, &(label as u64).to_le_bytes())
}
