//! Movement by indices that are data.

use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use seafan_tensor::{DType, Layout};

use crate::Buffer::{self, Read, Write};
use crate::axes::{block_start, is_one_to_one, last_two, merge};
use crate::block::with_size;
use crate::buffers::{Buffers, Needs};
use crate::fused::Combine;
use crate::fused::reducer::Reducer;
use crate::kernel::describe_shape;
use crate::simd::lanes::prefetch;
use crate::split::{share, worthwhile_tasks};
use crate::{Kernel, Level, Operands, Threads};

/// The position of the row that comes `number`th in row-major order.
#[inline]
pub(super) fn row_start(layout: &Layout, number: usize) -> isize {
    let ([rows, _], [stride, _]) = (last_two(&layout.shape), last_two(&layout.strides));
    if number < rows {
        return layout.offset as isize + number as isize * stride;
    }
    block_start(layout, number / rows) + (number % rows) as isize * stride
}

/// Takes the element of `source` whose coordinate on `axis` is the index, for each index.
///
/// Reads `[source, i64 indices]` and writes `[result]`. `indices` and `result` have one shape, from
/// which `source` differs only on `axis`. A negative index counts from the end, and one out of
/// range is clamped.
pub fn gather(
    dtype: DType,
    axis: usize,
    source: &Layout,
    indices: &Layout,
    result: &Layout,
) -> Kernel {
    let Some(own) = Gathering::new(dtype, axis, [source, indices, result]) else {
        return Kernel::nothing();
    };
    Kernel::new(own.describe(), move |operands, threads| _ = own.run(operands, threads))
}

/// A [`gather`] that tells whether its indices were in range.
pub struct Gathering {
    pairs: Pairs,
    tasks: usize,
}

impl Gathering {
    /// Takes the layouts of the source, the indices and the result. There is none if one is empty.
    pub fn new(dtype: DType, axis: usize, layouts: [&Layout; 3]) -> Option<Gathering> {
        let pairs = Pairs::new(dtype, axis, layouts, [Read(0), Read(1), Write(0)])?;
        let tasks = if is_one_to_one(layouts[2]) { worthwhile_tasks(pairs.work()) } else { 1 };
        Some(Gathering { pairs, tasks })
    }

    /// Its line of a printed tape.
    pub fn describe(&self) -> String {
        self.pairs.describe("gather")
    }

    /// Whether all the indices were in range.
    pub fn run(&self, operands: Operands<'_, '_>, threads: &Threads) -> bool {
        let (pairs, is_sound) = (&self.pairs, AtomicBool::new(true));
        let buffers = pairs.needs.check(operands.reads, operands.writes);
        pairs.in_parts(threads, self.tasks, [true; 2], |part| {
            // SAFETY: the runs are in bounds, and there are several tasks only if no two write one
            // element.
            let own = unsafe {
                match pairs.whole_rows {
                    true => pairs.for_each(&buffers, part, |_, from, to, len| pairs.copy(from, to, len)),
                    false if pairs.is_along_rows() => {
                        with_size!(pairs.size, T => pairs.take_along_rows::<T>(&buffers, part))
                    }
                    false => with_size!(pairs.size, T => {
                        pairs.for_each(&buffers, part, |_, from, to, _| *to.cast::<T>() = *from.cast())
                    }),
                }
            };
            is_sound.fetch_and(own, Relaxed);
        });
        is_sound.into_inner()
    }
}

/// Combines each update into the element of `target` whose coordinate on `axis` is its index.
///
/// Reads `[i64 indices, updates]` and changes `[target]` in place. This is the transpose of
/// [`gather`]. Updates to one element apply in order, so without `combine` the last one stays.
pub fn scatter(
    level: Level,
    dtype: DType,
    axis: usize,
    combine: Option<Combine>,
    target: &Layout,
    indices: &Layout,
    updates: &Layout,
) -> Kernel {
    let buffers = [Write(0), Read(0), Read(1)];
    let Some(pairs) = Pairs::new(dtype, axis, [target, indices, updates], buffers) else {
        return Kernel::nothing();
    };
    let tasks = if is_one_to_one(target) { worthwhile_tasks(pairs.work()) } else { 1 };
    let reducer = combine.map(|combine| Reducer::new(level, dtype, combine));
    // Rows or columns can be shared out if they lead to different elements, whatever their indices.
    let table = &pairs.layouts[0];
    let (last, is_apart) =
        (table.shape.len() - 1, |at: usize| table.shape[at] == 1 || table.strides[at] != 0);
    let apart = [(0..last).all(is_apart), is_apart(last)];
    Kernel::new(pairs.describe("scatter"), move |operands, threads| {
        let buffers = pairs.needs.check(operands.reads, operands.writes);
        // SAFETY: the runs are in bounds, and no other task writes the same elements.
        let join = |to: *mut u8, from: *mut u8, len| unsafe {
            match &reducer {
                Some(reducer) => reducer.accumulate(to, from, len),
                None => pairs.copy(from, to, len),
            }
        };
        if pairs.whole_rows {
            // Every task reads all the indices, and applies the updates to its own part of the
            // target. That keeps their order, however many tasks there are.
            return share(threads, pairs.entries, tasks.min(threads.count()), |own, _| {
                pairs.for_each(&buffers, pairs.all(), |index, to, from, len| {
                    if own.contains(&index) {
                        join(to, from, len);
                    }
                });
            });
        }
        // SAFETY: as above.
        pairs.in_parts(threads, tasks, apart, |part| unsafe {
            match (combine, dtype) {
                (None, _) => with_size!(pairs.size, T => {
                    pairs.for_each(&buffers, part, |_, to, from, _| *to.cast::<T>() = *from.cast())
                }),
                (Some(Combine::Max), DType::F32) => {
                    pairs.for_each(&buffers, part, |_, to, from, _| {
                        let (old, new) = (*to.cast::<f32>(), *from.cast::<f32>());
                        *to.cast() = if old > new || old.is_nan() { old } else { new };
                    })
                }
                (Some(Combine::Sum), DType::F32) => {
                    pairs.for_each(&buffers, part, |_, to, from, _| {
                        *to.cast::<f32>() += *from.cast::<f32>()
                    })
                }
                _ => pairs.for_each(&buffers, part, |_, to, from, len| join(to, from, len)),
            };
        });
    })
}

/// Some rows of a list, and some of their columns.
type Part = [Range<usize>; 2];

/// Pairs each element of a list with the element of a table that its index names.
struct Pairs {
    size: usize,
    needs: Needs,
    /// The table without its indexed axis, the indices and the list.
    layouts: [Layout; 3],
    buffers: [Buffer; 3],
    /// The size and the stride of the table's indexed axis.
    entries: usize,
    entry_stride: isize,
    /// Whether each row has one index, and is dense in both the table and the list.
    whole_rows: bool,
}

impl Pairs {
    /// Takes the table, the indices and the list. Returns nothing if there are no pairs.
    fn new(dtype: DType, axis: usize, given: [&Layout; 3], buffers: [Buffer; 3]) -> Option<Pairs> {
        let [mut table, mut indices, mut list] = given.map(Layout::clone);
        if table.is_empty() || list.is_empty() {
            return None;
        }
        let needs = Needs::default().with(buffers[0], dtype, &table);
        let needs = needs.with(buffers[1], DType::I64, &indices).with(buffers[2], dtype, &list);
        let entries = std::mem::replace(&mut table.shape[axis], list.shape[axis]);
        let entry_stride = std::mem::take(&mut table.strides[axis]);
        merge(&mut [&mut list, &mut table, &mut indices], &[]);
        let layouts = [table, indices, list];
        let whole_rows = Pairs::steps(&layouts) == [1, 0, 1];
        let size = dtype.size();
        Some(Pairs { size, needs, layouts, buffers, entries, entry_stride, whole_rows })
    }

    fn steps(layouts: &[Layout; 3]) -> [isize; 3] {
        layouts.each_ref().map(|layout| last_two(&layout.strides)[1])
    }

    fn describe(&self, name: &str) -> String {
        format!("{name} {}", describe_shape(&self.layouts[2].shape))
    }

    fn work(&self) -> usize {
        self.layouts[2].len() * if self.whole_rows { 2 } else { 16 }
    }

    fn all(&self) -> Part {
        let [_, columns] = last_two(&self.layouts[2].shape);
        [0..self.layouts[2].len() / columns, 0..columns]
    }

    /// Shares out the rows, or else the columns, as far as `may_split` allows each.
    fn in_parts(
        &self,
        threads: &Threads,
        tasks: usize,
        may_split: [bool; 2],
        task: impl Fn(Part) + Sync,
    ) {
        let all = self.all();
        let axis = usize::from(!may_split[0] || all[0].len() < tasks.min(8) && may_split[1]);
        // Parts of rows are long, so that threads don't share cache lines.
        let most = [tasks, tasks.min(threads.count()).min(all[1].len() / 64).max(1)][axis];
        share(threads, all[axis].len(), if may_split[axis] { most } else { 1 }, |own, _| {
            let mut part = all.clone();
            part[axis] = own;
            task(part);
        });
    }

    /// Calls `visit(index, in the table, in the list, elements)` for each dense run of a part,
    /// in order. Both runs lie within the checked layouts. Tells whether all indices were in range.
    #[inline(always)]
    fn for_each(
        &self,
        buffers: &Buffers<'_>,
        [rows, columns]: Part,
        visit: impl Fn(usize, *mut u8, *mut u8, usize),
    ) -> bool {
        let (runs, len) = if self.whole_rows { (1, columns.len()) } else { (columns.len(), 1) };
        let (sizes, steps) =
            ([self.size, size_of::<i64>(), self.size], Pairs::steps(&self.layouts));
        let (entries, entry_bytes) = (self.entries, self.entry_stride * self.size as isize);
        let (step_bytes, mut is_sound) = ([0, 1, 2].map(|i| steps[i] * sizes[i] as isize), true);
        for row in rows {
            let start =
                |i: usize| row_start(&self.layouts[i], row) + columns.start as isize * steps[i];
            let mut at = [0, 1, 2].map(|i| buffers.at(self.buffers[i], sizes[i], start(i)));
            for _ in 0..runs {
                // SAFETY: the address is that of one of the checked indices.
                let given = unsafe { *at[1].cast::<i64>() };
                let mut index = unsigned(given);
                if index >= entries {
                    index = self.in_range(given, &mut is_sound);
                }
                visit(index, at[0].wrapping_offset(index as isize * entry_bytes), at[2], len);
                at = [0, 1, 2].map(|i| at[i].wrapping_offset(step_bytes[i]));
            }
        }
        is_sound
    }

    /// Whether each row of the list names elements of one row of the table, and all are dense.
    fn is_along_rows(&self) -> bool {
        self.entry_stride == 1 && Pairs::steps(&self.layouts) == [0, 1, 1]
    }

    /// A gather of that kind. Nothing foresees its reads, so it asks for the table's next row itself.
    unsafe fn take_along_rows<T: Copy>(
        &self,
        buffers: &Buffers<'_>,
        [rows, columns]: Part,
    ) -> bool {
        let mut is_sound = true;
        for row in rows {
            let at = |i: usize, size, row, column| {
                buffers.at(self.buffers[i], size, row_start(&self.layouts[i], row) + column)
            };
            let (first, len) = (columns.start as isize, columns.len());
            // SAFETY: the rows are dense and within the checked layouts, and the list's is this task's.
            let (table, indices, list): (&[T], &[i64], &mut [T]) = unsafe {
                (
                    slice::from_raw_parts(at(0, self.size, row, 0).cast(), self.entries),
                    slice::from_raw_parts(at(1, 8, row, first).cast(), len),
                    slice::from_raw_parts_mut(at(2, self.size, row, first).cast(), len),
                )
            };
            let (mut next, line) = (at(0, self.size, row + 1, 0), 64 / size_of::<T>());
            for (list, indices) in list.chunks_mut(line).zip(indices.chunks(line)) {
                prefetch(next);
                next = next.wrapping_add(64);
                for (to, &index) in list.iter_mut().zip(indices) {
                    *to = match table.get(unsigned(index)) {
                        Some(&own) => own,
                        None => table[self.in_range(index, &mut is_sound)],
                    };
                }
            }
        }
        is_sound
    }

    /// What stands for an index that is negative or too large.
    #[cold]
    fn in_range(&self, index: i64, is_sound: &mut bool) -> usize {
        let entries = self.entries as i64;
        let index = if index < 0 { index + entries } else { index };
        *is_sound &= (0..entries).contains(&index);
        index.clamp(0, entries - 1) as usize
    }

    /// Copies a run that `for_each` gave.
    #[inline(always)]
    unsafe fn copy(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the runs are in bounds, and in different buffers.
        unsafe {
            match len {
                1 => with_size!(self.size, T => *to.cast::<T>() = *from.cast()),
                _ => to.copy_from_nonoverlapping(from, len * self.size),
            }
        }
    }
}

/// An index that is negative, or has more bits than an address, comes out past any end.
#[inline(always)]
fn unsigned(index: i64) -> usize {
    usize::try_from(index as u64).unwrap_or(usize::MAX)
}
