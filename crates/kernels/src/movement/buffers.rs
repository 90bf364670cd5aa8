//! Checked access to a run's buffers, from several threads.

use std::ops::Range;

use seafan_tensor::{DType, Layout};

use crate::Threads;
use crate::fused::Buffer;
use crate::threads::Parts;

/// What a kernel needs of each buffer: how many bytes, and their alignment.
#[derive(Default)]
pub(crate) struct Needs(Vec<(Buffer, usize, usize)>);

impl Needs {
    /// Adds that `buffer` must hold `layout`.
    pub fn with(mut self, buffer: Buffer, dtype: DType, layout: &Layout) -> Needs {
        assert_eq!(layout.shape.len(), layout.strides.len(), "a layout lacks strides");
        let bytes = layout.span().and_then(|span| span.end.checked_mul(dtype.size()));
        let bytes = bytes.expect("a layout lies outside any buffer");
        if bytes > 0 {
            self.0.push((buffer, bytes, dtype.size()));
        }
        self
    }

    /// Checks the buffers, and panics if one is missing, short or misaligned.
    #[inline]
    pub fn check<'a>(&self, reads: &'a [&[u8]], writes: &'a mut [&mut [u8]]) -> Buffers<'a> {
        for &(buffer, bytes, alignment) in &self.0 {
            let slice: &[u8] = match buffer {
                Buffer::Read(index) => reads[index],
                Buffer::Write(index) => writes[index],
            };
            assert!(slice.len() >= bytes, "a buffer is too short");
            assert!(slice.as_ptr().addr() & (alignment - 1) == 0, "a buffer is misaligned");
        }
        // SAFETY: a reference to a slice has the layout of a pointer to it, and `writes` stays
        // borrowed for as long as the pointers live.
        let writes = unsafe { std::slice::from_raw_parts(writes.as_ptr().cast(), writes.len()) };
        Buffers { reads, writes }
    }
}

/// Buffers that meet a kernel's [`Needs`].
pub(crate) struct Buffers<'a> {
    reads: &'a [&'a [u8]],
    writes: &'a [*mut [u8]],
}

// SAFETY: it only hands out pointers. Whoever writes through one answers for the other threads.
unsafe impl Sync for Buffers<'_> {}

impl Buffers<'_> {
    /// The address of the element of `size` bytes at `position`.
    #[inline(always)]
    pub fn at(&self, buffer: Buffer, size: usize, position: isize) -> *mut u8 {
        let start = match buffer {
            Buffer::Read(index) => self.reads[index].as_ptr().cast_mut(),
            Buffer::Write(index) => self.writes[index].cast(),
        };
        start.wrapping_offset(position * size as isize)
    }
}

/// Lets threads share scratch memory. Panics unless it has this many bytes, aligned for any element.
#[inline]
pub(crate) fn checked_scratch(scratch: &mut [u8], bytes: usize) -> Parts<'_, u8> {
    assert!(scratch.len() >= bytes, "the scratch memory is too short");
    assert!(scratch.as_ptr().cast::<u64>().is_aligned(), "the scratch memory is misaligned");
    Parts::new(scratch)
}

/// The most tasks that are worth making of this much work, counted in elements loaded, stored or
/// added. A task should last a few microseconds, to repay waking a thread and moving its data.
pub(crate) fn worthwhile_tasks(work: usize) -> usize {
    (work / (96 << 10)).max(1)
}

/// Calls `task(range, thread)` on at most `most` ranges that make up `0..units`.
#[inline]
pub(crate) fn share(
    threads: &Threads,
    units: usize,
    most: usize,
    task: impl Fn(Range<usize>, usize) + Sync,
) {
    let (count, most) = (threads.count(), most.min(units));
    if count == 1 || most == 1 {
        return task(0..units, 0);
    }
    // Each thread gets as many tasks as the others, and up to four in case one is held up.
    let tasks = if most < count { most } else { (most / count).min(4) * count };
    let start = |index: usize| index * (units / tasks) + index.min(units % tasks);
    threads.run(tasks, &|index, thread| task(start(index)..start(index + 1), thread));
}
