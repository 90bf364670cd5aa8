//! Fused groups of elementwise operations, with their trailing reductions.
//!
//! A [`Group`] is compiled once, and then runs one tile of rows and columns at a time, each small
//! enough for the first-level cache. Within a tile every value is a dense array: an operand that
//! lies that way in memory is used where it is, and any other is first copied into a slot. So short
//! rows, broadcasts and transposes all fill whole vectors. Rows that hold whole vectors anyway skip
//! that copy.
//!
//! Float arithmetic, comparisons and selects are a short program for a loop that keeps its running
//! value in eight vector registers. Everything else is a pass: a typed loop over the tile. What is
//! the same along the rows, the columns or both is computed at that smaller size, and only again
//! when it changes.

mod epilogue;
mod function;
mod lower;
mod overlap;
mod pass;
mod prefetch;
mod program;
pub(crate) mod reducer;
mod register;
mod schedule;
mod simple;
mod tiled;
mod worker;

pub(crate) use epilogue::BoundEpilogue;
pub use epilogue::Epilogue;
pub use function::Function;
use seafan_tensor::{DType, Layout, Scalar, Sizes};
pub(crate) use simple::Simple;
use smallvec::SmallVec;

use crate::buffers::Needs;
use crate::kernel::describe_shape;
use crate::{Buffer, Kernel, Level};

/// How an instruction gets its value. Operands are the numbers of earlier instructions.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// The elements of a buffer.
    Load(Buffer, Layout),
    /// One value everywhere.
    Constant(Scalar),
    /// Each element's position in the layout.
    Index(Layout),
    /// A function of earlier values.
    Apply(Function, SmallVec<[usize; 3]>),
    /// An earlier value, converted as [`Element::from_scalar`](seafan_tensor::Element) does.
    Cast(usize),
}

/// One value of a group.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// The type of the value. `F16` and `BF16` can be loaded, cast and stored, but not computed in.
    pub dtype: DType,
    /// Where it comes from.
    pub expr: Expr,
}

/// How a reduction or a scatter makes one value of two. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    /// Adds. For booleans, this is `or`.
    Sum,
    /// Multiplies. For booleans, this is `and`.
    Product,
    /// Takes the greater, or NaN if either is.
    Max,
    /// Takes the lesser, or NaN if either is.
    Min,
}

/// One result of a group.
#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    /// The instruction whose value is stored.
    pub value: usize,
    /// An index into `writes`.
    pub buffer: usize,
    /// Where the elements go. A reduction has stride 0 on the reduced axes.
    pub layout: Layout,
    /// Makes this a reduction. Over no elements, it stores the identity.
    pub combine: Option<Combine>,
}

/// A straight-line program over every element of one shape, which all its layouts have.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The shape of the iteration.
    pub shape: Sizes,
    /// The axes that every reducing store reduces.
    pub reduced: Vec<usize>,
    /// The values, each after its operands.
    pub instructions: Vec<Instruction>,
    /// The results.
    pub stores: Vec<Store>,
}

impl Group {
    /// Compiles the group.
    ///
    /// # Panics
    ///
    /// If a layout has another shape, or a function gets operands that it isn't defined for.
    pub fn kernel(&self, level: Level) -> Box<dyn Kernel> {
        tiled::kernel(self.clone(), level)
    }

    /// Compiles the group to run on each finished block of a contraction's result.
    ///
    /// # Panics
    ///
    /// As [`Group::kernel`], and unless the shape is `[rows, columns]` and no store reduces.
    pub fn epilogue(&self, level: Level) -> Epilogue {
        Epilogue::new(self, level)
    }

    /// Every load and store.
    fn accesses(&self) -> impl Iterator<Item = (Buffer, DType, &Layout)> {
        let loads = self.instructions.iter().filter_map(|instruction| match &instruction.expr {
            Expr::Load(buffer, layout) => Some((*buffer, instruction.dtype, layout)),
            _ => None,
        });
        loads.chain(self.stores.iter().map(|store| {
            (Buffer::Write(store.buffer), self.instructions[store.value].dtype, &store.layout)
        }))
    }

    fn needs(&self) -> Needs {
        // Such a store is a copy straight from the buffer, whose two sides must not overlap.
        for store in self.stores.iter().filter(|store| store.combine.is_none()) {
            let Instruction { dtype, expr } = &self.instructions[store.value];
            if let Expr::Load(buffer, from) = expr
                && *buffer == Buffer::Write(store.buffer)
            {
                let [from, to] = [from, &store.layout].map(|layout| (dtype.size(), layout));
                assert!(
                    overlap::are_same_or_apart(from, to),
                    "a group shifts a buffer onto itself"
                );
            }
        }
        self.accesses().fold(Needs::default(), |needs, (buffer, dtype, layout)| {
            assert_eq!(layout.shape, self.shape, "a layout differs from its group's shape");
            needs.with(buffer, dtype, layout)
        })
    }

    /// The names of the functions and the reductions, such as `sub exp sum`.
    fn summary(&self) -> String {
        const SHOWN: usize = 12;
        let applied = self.instructions.iter().filter_map(|instruction| match &instruction.expr {
            Expr::Apply(function, _) => Some(function.name().to_owned()),
            Expr::Cast(_) => Some(instruction.dtype.to_string()),
            _ => None,
        });
        let mut names: Vec<String> = applied.collect();
        if names.len() > SHOWN {
            names[SHOWN - 1] = format!("(and {} more)", names.len() - SHOWN + 1);
            names.truncate(SHOWN);
        }
        let combines = self.stores.iter().filter_map(|store| store.combine);
        names.extend(combines.map(|combine| format!("reduce-{combine:?}").to_lowercase()));
        if names.is_empty() { "copy".into() } else { names.join(" ") }
    }

    fn describe(&self) -> String {
        format!("fused {}: {}", describe_shape(&self.shape), self.summary())
    }
}
