//! Lays all intermediate buffers out in one block, from their lifetimes.

use std::collections::{BTreeMap, BTreeSet};

use seafan_graph::{Error, Result};

use crate::{Home, Schedule};

/// Where each buffer lies in the arena.
#[derive(Debug)]
pub struct MemoryPlan {
    /// Each buffer's offset in bytes. It means nothing for one with another home.
    pub offsets: Vec<usize>,
    /// The size of the arena.
    pub bytes: usize,
}

impl MemoryPlan {
    /// Walks the steps, giving each buffer the tightest free gap when it is first written, and
    /// freeing that after its last use. Offsets are multiples of `alignment`.
    pub fn new(schedule: &Schedule, alignment: usize) -> Result<MemoryPlan> {
        let mut last_use = vec![0; schedule.buffers.len()];
        for (index, step) in schedule.steps.iter().enumerate() {
            step.reads().chain(step.writes()).for_each(|view| last_use[view.buffer] = index);
        }
        let size = |buffer: usize| schedule.buffers[buffer].bytes.next_multiple_of(alignment);
        let (mut offsets, mut live, mut gaps) =
            (vec![0; last_use.len()], vec![false; last_use.len()], Gaps::default());
        for (index, step) in schedule.steps.iter().enumerate() {
            for buffer in step.writes().map(|view| view.buffer) {
                if schedule.buffers[buffer].home == Home::Arena
                    && size(buffer) > 0
                    && !std::mem::replace(&mut live[buffer], true)
                {
                    offsets[buffer] = gaps.take(size(buffer)).ok_or_else(|| {
                        Error::Device("the program needs more memory than can be addressed".into())
                    })?;
                }
            }
            for buffer in step.reads().chain(step.writes()).map(|view| view.buffer) {
                if last_use[buffer] == index && std::mem::take(&mut live[buffer]) {
                    gaps.release(offsets[buffer], size(buffer));
                }
            }
        }
        Ok(MemoryPlan { offsets, bytes: gaps.end })
    }
}

/// The free parts of an arena that grows at its end.
#[derive(Default)]
struct Gaps {
    size_at: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn take(&mut self, size: usize) -> Option<usize> {
        let tightest = self.by_size.range((size, 0)..).next().map(|&(_, offset)| offset);
        let last = || {
            self.size_at
                .last_key_value()
                .filter(|(offset, size)| *offset + *size == self.end)
                .map(|(&offset, _)| offset)
        };
        let offset = tightest.or_else(last).unwrap_or(self.end);
        let left = self.remove(offset).saturating_sub(size);
        self.end =
            self.end.max(offset.checked_add(size).filter(|&end| end <= isize::MAX as usize / 2)?);
        self.insert(offset + size, left);
        Some(offset)
    }

    fn release(&mut self, offset: usize, size: usize) {
        let before = self
            .size_at
            .range(..offset)
            .next_back()
            .filter(|(start, size)| *start + *size == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        let merged = self.remove(start) + size + self.remove(offset + size);
        self.insert(start, merged);
    }

    fn insert(&mut self, offset: usize, size: usize) {
        if size > 0 {
            self.size_at.insert(offset, size);
            self.by_size.insert((size, offset));
        }
    }

    /// Removes the gap at `offset`, if there is one, and gives its size.
    fn remove(&mut self, offset: usize) -> usize {
        let size = self.size_at.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }
}
