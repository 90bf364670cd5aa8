//! Kernels for triangular solves and for decompositions of matrices, on `faer`.
//!
//! Threads share a batch, or else strips of one matrix's columns. The strips follow from the shape
//! alone, so any number of threads gives the same bits.
#![deny(unsafe_code)]

mod elimination;
mod reflection;
mod small;
mod spectral;

use bytemuck::{Pod, cast_slice_mut};
use faer::MatMut;
use faer::dyn_stack::MemStack;
use faer::traits::RealField;
use parking_lot::Mutex;
use seafan_kernels::{Kernel, Operands, Threads};
use seafan_tensor::DType;

pub use self::small::SMALL;

/// The most columns that one task takes.
const WIDEST_STRIP: usize = 256;

/// What a kernel does to each matrix. Its buffers are those of the graph's operation of that name.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the graph's operations describe them")]
pub enum Method {
    /// The right sides are row-major, and with `by_rows` so is the triangle.
    Substitute {
        lower: bool,
        unit: bool,
        by_rows: bool,
    },
    Cholesky,
    Lu,
    Qr,
    Svd,
    Eigh,
    /// This and the next two are only for [small](Matrices::small) matrices.
    Solve {
        transposed: bool,
    },
    Determinant,
    LogDeterminant,
}

/// A batch of column-major matrices, or of right sides.
#[derive(Clone, Copy)]
pub struct Matrices {
    /// How many there are.
    pub count: usize,
    /// The rows of each.
    pub rows: usize,
    /// The columns of each.
    pub columns: usize,
    /// Whether there are buffers for a second result and for a third.
    pub wanted: [bool; 2],
}

/// `f32` or `f64`.
trait Float: RealField + Pod + Into<f64> + 'static {
    fn of(value: f64) -> Self {
        Self::from_f64_impl(value)
    }
}

impl Float for f32 {}
impl Float for f64 {}

impl Matrices {
    /// The kernel for `f32` or `f64`.
    pub fn kernel(self, method: Method, dtype: DType) -> Kernel {
        if dtype == DType::F64 { self.of::<f64>(method) } else { self.of::<f32>(method) }
    }

    /// The same for row-major squares of up to [`SMALL`] rows, by any method but the spectral ones.
    pub fn small(self, method: Method, dtype: DType) -> Kernel {
        fn run<T: Float>(side: usize) -> fn(Method, Matrices, Operands<'_, '_>, usize) {
            [small::run::<T, 1>, small::run::<T, 2>, small::run::<T, 3>, small::run::<T, SMALL>]
                [side - 1]
        }
        let run = if dtype == DType::F64 { run::<f64>(self.rows) } else { run::<f32>(self.rows) };
        let sizes = [self.count, 32 * self.rows * self.columns, 0];
        Kernel::for_runs(self.describe(method), sizes, move |operands, count, _| {
            run(method, self, operands, count)
        })
    }

    fn describe(&self, method: Method) -> String {
        let name = String::from_iter(format!("{method:?}").chars().take_while(|&own| own != ' '));
        format!("{name} of {}×{}×{}", self.count, self.rows, self.columns)
    }

    fn of<T: Float>(self, method: Method) -> Kernel {
        let Matrices { count, rows, columns, .. } = self;
        let least = rows.min(columns);
        // A rough count of the work for each element, and the scratch.
        let (work, scratch) = match method {
            Method::Substitute { .. } => (rows, 0),
            Method::Cholesky => (least / 3, elimination::cholesky_scratch::<T>(rows)),
            Method::Lu => (least * 2 / 3, rows * size_of::<usize>()),
            Method::Qr => (least * 3, reflection::scratch::<T>(rows, columns)),
            Method::Svd => (least * 20, spectral::singular_scratch::<T>(self)),
            Method::Eigh => (least * 9, spectral::eigen_scratch::<T>(self)),
            _ => panic!("{method:?} is only for small matrices"),
        };
        // A call into the library costs as much as this many operations.
        let flops = (rows * columns).saturating_mul(work).saturating_add(500);
        Kernel::for_each_item(
            self.describe(method),
            [count, flops, scratch],
            move |operands, threads| match method {
                Method::Substitute { lower, unit, by_rows } => {
                    elimination::substitute::<T>(self, [lower, unit, by_rows], operands, threads)
                }
                Method::Cholesky => elimination::cholesky::<T>(rows, operands, threads),
                Method::Lu => elimination::lu::<T>(self, operands, threads),
                Method::Qr => reflection::qr::<T>(self, operands, threads),
                Method::Svd => spectral::singular::<T>(self, operands, threads),
                _ => spectral::eigen::<T>(self, operands),
            },
        )
    }

    /// The three results' buffers, of which the first is always there.
    fn results<'a>(
        &self,
        writes: &'a mut [&mut [u8]],
    ) -> (&'a mut [u8], [Option<&'a mut [u8]>; 2]) {
        let mut each = writes.iter_mut().map(|own| &mut **own);
        let first = each.next().expect("there is a first result");
        (first, self.wanted.map(|wanted| wanted.then(|| each.next()).flatten()))
    }
}

fn matrix<T: Float>(bytes: &mut [u8], rows: usize, columns: usize) -> MatMut<'_, T> {
    MatMut::from_column_major_slice_mut(cast_slice_mut(bytes), rows, columns)
}

/// Takes a matrix from the front of the scratch.
fn take<'a, T: Float>(scratch: &mut &'a mut [u8], rows: usize, columns: usize) -> MatMut<'a, T> {
    let bytes = scratch.split_off_mut(..rows * columns * size_of::<T>());
    matrix(bytes.expect("the scratch has room"), rows, columns)
}

/// Working memory in the library's form.
#[allow(unsafe_code)]
fn stack(scratch: &mut [u8]) -> &mut MemStack {
    // SAFETY: it stores only numbers there, and so leaves no byte uninitialized.
    MemStack::new(unsafe {
        std::slice::from_raw_parts_mut(scratch.as_mut_ptr().cast(), scratch.len())
    })
}

/// Copies the operand into the first result, to be worked on there.
fn copy_operand(operands: &mut Operands<'_, '_>) {
    operands.writes[0].copy_from_slice(operands.reads[operands.reads.len() - 1]);
}

/// Calls `work` with strips of the columns, each after the number of its first. There are several
/// if each element takes so much `effort` that threads pay.
fn in_strips<T: Float>(
    all: MatMut<'_, T>,
    effort: usize,
    threads: &Threads,
    work: impl Fn(usize, MatMut<'_, T>) + Sync,
) {
    let columns = all.ncols();
    if columns < 32 || columns <= WIDEST_STRIP && all.nrows() * columns * effort < 1 << 19 {
        return work(0, all);
    }
    let width =
        columns.div_ceil(columns.div_ceil(WIDEST_STRIP).next_multiple_of(2)).next_multiple_of(16);
    let rest = Mutex::new(Some(all));
    threads.run(columns.div_ceil(width), &|_, _| {
        let mut lock = rest.lock();
        let all = lock.take().expect("it is always put back");
        let left = all.ncols();
        let (strip, others) = all.split_at_col_mut(width.min(left));
        *lock = Some(others);
        drop(lock);
        work(columns - left, strip);
    });
}
