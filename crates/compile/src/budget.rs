//! Keeps a schedule within a budget of memory, by computing values a second time.
//!
//! Each buffer has a last step up to which it is kept. If a later one reads it, the steps that wrote
//! it run again first, and so do those of their operands that are gone. A greedy search moves those
//! limits, each time where the most memory is saved for the least work. It never looks at the budget,
//! which only says when to stop. So there is a least budget that it meets, and it meets any greater.

use std::collections::BinaryHeap;

use seafan_graph::{Result, refuse};

use crate::{Arena, Draft, Home, MemoryPlan, Schedule, Step, Target, Work};

/// Moving a byte takes as long as so many floating-point operations.
const FLOPS_PER_BYTE: f64 = 12.0;

/// A schedule is laid out each time that its peak has fallen to this share of the last one's.
const WORTH_TRYING: f64 = 0.985;

/// All moves are weighed afresh when the peak has fallen to this share.
const WORTH_WEIGHING: f64 = 0.8;

/// What `build` makes of the quickest schedule for which the bytes that it gives are in the budget.
pub(crate) fn fit<T>(
    draft: &Draft<'_>,
    budget: usize,
    mut build: impl FnMut(&Schedule) -> Result<(T, usize)>,
) -> Result<T> {
    let uses = Uses::of(draft);
    let laid_out = |limits: &[usize]| {
        let schedule = draft.with(uses.rewritten(&draft.schedule, limits)).finish();
        let arena = Arena { alignment: 1, scratch: &[], linger: 0 };
        MemoryPlan::new(&schedule, arena).map(|plan| (plan.bytes, schedule))
    };
    let (mut search, mut tried) = (Search::new(&uses), Vec::new());
    loop {
        // A device adds its scratch space to this, so most need never be built.
        let (at_least, schedule) = laid_out(&search.limits)?;
        if at_least <= budget
            && let (built, bytes) = build(&schedule)?
            && bytes <= budget
        {
            return Ok(built);
        }
        tried.push((at_least, search.limits.clone()));
        if !search.advance() {
            break;
        }
    }
    tried.sort_by_key(|(at_least, _)| *at_least);
    let mut least = usize::MAX;
    for (at_least, limits) in tried {
        if at_least < least {
            least = least.min(build(&laid_out(&limits)?.1)?.1.max(at_least));
        }
    }
    refuse!(
        Memory,
        "a memory budget of {budget} bytes is too small at these sizes. The least that will do is \
         {least} bytes ({} MB)",
        least.div_ceil(1_000_000)
    )
}

/// Which steps use which buffers of the arena.
struct Uses {
    /// For each step, the buffers that it reads and doesn't write, those that it writes, and its cost.
    reads: Vec<Vec<usize>>,
    writes: Vec<Vec<usize>>,
    costs: Vec<f64>,
    /// For each buffer, the steps that write it, all that use it, and its size.
    writers: Vec<Vec<usize>>,
    users: Vec<Vec<usize>>,
    bytes: Vec<f64>,
    /// Whether it must be kept, since its steps can't run twice.
    is_kept: Vec<bool>,
}

/// A step to run, and whether it starts new copies of what it writes.
type Turn = (usize, bool);

/// What some limits come to.
#[derive(Clone, Copy)]
struct Outcome {
    cost: f64,
    peak: f64,
    /// A smooth stand-in for the peak, which also falls where one of several peaks does.
    pressure: f64,
}

impl Uses {
    fn of(Draft { schedule, roots, target, .. }: &Draft<'_>) -> Uses {
        let count = schedule.buffers.len();
        let mut uses = Uses {
            reads: Vec::new(),
            writes: Vec::new(),
            costs: schedule.steps.iter().map(|step| cost(step, schedule, *target)).collect(),
            writers: vec![Vec::new(); count],
            users: vec![Vec::new(); count],
            bytes: schedule.buffers.iter().map(|buffer| buffer.bytes as f64).collect(),
            is_kept: schedule.buffers.iter().map(|buffer| buffer.home != Home::Arena).collect(),
        };
        for (index, step) in schedule.steps.iter().enumerate() {
            let [mut reads, mut writes] = [Vec::from_iter(step.reads()), step.writes().collect()]
                .map(|views| Vec::from_iter(views.iter().map(|view| view.buffer)));
            writes.sort_unstable();
            writes.dedup();
            reads
                .retain(|&own| schedule.buffers[own].home == Home::Arena && !writes.contains(&own));
            reads.iter().chain(&writes).for_each(|&buffer| uses.users[buffer].push(index));
            writes.iter().for_each(|&buffer| uses.writers[buffer].push(index));
            uses.reads.push(reads);
            uses.writes.push(writes);
        }
        for (step, writes) in schedule.steps.iter().zip(&uses.writes) {
            let is_tangled =
                writes.len() > 1 && writes.iter().any(|&own| uses.writers[own].len() > 1);
            let can_fail = matches!(&step.work, Work::Call(call) if call.fallible);
            writes.iter().for_each(|&buffer| uses.is_kept[buffer] |= is_tangled || can_fail);
        }
        // Outputs and next states are mostly written where they belong.
        for root in roots {
            (uses.is_kept[root.buffer], uses.bytes[root.buffer]) = (true, 0.0);
        }
        uses
    }

    /// The steps in order, with those that must run again under these limits.
    fn turns(&self, limits: &[usize]) -> Vec<Turn> {
        let (mut limits, mut turns) = (limits.to_vec(), Vec::with_capacity(2 * self.reads.len()));
        let mut pending: Vec<usize> = Vec::new();
        for (now, reads) in self.reads.iter().enumerate() {
            pending.extend(reads.iter().filter(|&&buffer| limits[buffer] < now));
            while let Some(&buffer) = pending.last() {
                let writers = if limits[buffer] < now { &self.writers[buffer][..] } else { &[] };
                let mut operands = writers.iter().flat_map(|&step| &self.reads[step]);
                if let Some(gone) = operands.find(|&&operand| limits[operand] < now) {
                    pending.push(*gone);
                    continue;
                }
                for (place, &step) in writers.iter().enumerate() {
                    turns.push((step, place == 0));
                    self.writes[step].iter().for_each(|&written| limits[written] = usize::MAX);
                }
                pending.pop();
            }
            turns.push((now, false));
        }
        turns
    }

    fn outcome(&self, limits: &[usize]) -> Outcome {
        let turns = self.turns(limits);
        // Backwards, a buffer comes to life at its last use, and ends where it is first written.
        let mut is_live = vec![false; self.bytes.len()];
        let (mut held, mut outcome) = (0.0, Outcome { cost: 0.0, peak: 0.0, pressure: 0.0 });
        for &(step, _) in turns.iter().rev() {
            for &buffer in self.reads[step].iter().chain(&self.writes[step]) {
                held += if std::mem::replace(&mut is_live[buffer], true) {
                    0.0
                } else {
                    self.bytes[buffer]
                };
            }
            outcome.cost += self.costs[step];
            outcome.peak = outcome.peak.max(held);
            outcome.pressure += f64::powi(held, 6);
            for &buffer in self.writes[step].iter().filter(|&&own| self.writers[own][0] == step) {
                (is_live[buffer], held) = (false, held - self.bytes[buffer]);
            }
        }
        Outcome { pressure: outcome.pressure.powf(1.0 / 6.0), ..outcome }
    }

    fn rewritten(&self, schedule: &Schedule, limits: &[usize]) -> Schedule {
        let (mut buffers, mut steps) = (schedule.buffers.clone(), Vec::new());
        let mut names = Vec::from_iter(0..buffers.len());
        for (index, is_new) in self.turns(limits) {
            for &buffer in self.writes[index].iter().filter(|_| is_new) {
                names[buffer] = buffers.len();
                buffers.push(buffers[buffer].clone());
            }
            let mut step = schedule.steps[index].clone();
            step.rename(&|buffer| names[buffer]);
            steps.push(step);
        }
        Schedule { buffers, steps }
    }
}

fn cost(step: &Step, schedule: &Schedule, target: &dyn Target) -> f64 {
    let views = step.reads().chain(step.writes());
    let moved: usize =
        views.map(|view| view.bytes().len().min(schedule.buffers[view.buffer].bytes)).sum();
    let flops = if let Work::Call(call) = &step.work { target.flops(call) } else { 0 };
    flops as f64 + FLOPS_PER_BYTE * moved as f64
}

struct Search<'a> {
    uses: &'a Uses,
    /// For each buffer, the last step up to which it is kept.
    limits: Vec<usize>,
    now: Outcome,
    /// Each move is a buffer and its new limit, after the bits of its worth when it was last weighed.
    moves: BinaryHeap<(u64, usize, usize)>,
    weighed_at: f64,
}

impl<'a> Search<'a> {
    fn new(uses: &'a Uses) -> Self {
        let last =
            |(users, &is_kept): (&Vec<usize>, &bool)| users.last().copied().filter(|_| !is_kept);
        let limits = uses.users.iter().zip(&uses.is_kept).map(last);
        let limits = Vec::from_iter(limits.map(|own| own.unwrap_or(usize::MAX)));
        Search {
            uses,
            now: uses.outcome(&limits),
            limits,
            moves: BinaryHeap::new(),
            weighed_at: 0.0,
        }
    }

    /// The memory that a move saves for each unit of work, if it saves any, and what it leads to.
    fn weigh(&mut self, buffer: usize, limit: usize) -> Option<(u64, Outcome)> {
        let old = std::mem::replace(&mut self.limits[buffer], limit);
        let next = self.uses.outcome(&self.limits);
        self.limits[buffer] = old;
        let saved = self.now.pressure - next.pressure;
        let worth = saved / (next.cost - self.now.cost).max(1.0);
        (saved > 1e-5 * self.now.pressure).then_some((worth.to_bits(), next))
    }

    /// A buffer can go at the start of its longest rest. One that is made again can stay instead.
    fn weigh_all(&mut self) {
        let (uses, mut moves) = (self.uses, Vec::new());
        for (step, _) in uses.turns(&self.limits).into_iter().filter(|(_, is_new)| *is_new) {
            moves.extend(uses.writes[step].iter().map(|&buffer| (buffer, usize::MAX)));
        }
        for (buffer, users) in uses.users.iter().enumerate().filter(|own| !uses.is_kept[own.0]) {
            let written = uses.writers[buffer].last().copied().unwrap_or(usize::MAX);
            let rests = users.windows(2).filter(|pair| pair[0] >= written && pair[1] > pair[0] + 1);
            moves.extend(rests.max_by_key(|pair| pair[1] - pair[0]).map(|pair| (buffer, pair[0])));
        }
        moves.retain(|&(buffer, limit)| {
            limit != self.limits[buffer] && uses.bytes[buffer] > 1e-5 * self.now.peak
        });
        let weighed = |(buffer, limit)| Some((self.weigh(buffer, limit)?.0, buffer, limit));
        (self.moves, self.weighed_at) =
            (moves.into_iter().filter_map(weighed).collect(), self.now.peak);
    }

    /// Makes moves until the peak is noticeably lower. It gives whether it could make any.
    fn advance(&mut self) -> bool {
        let (goal, mut moved) = (self.now.peak * WORTH_TRYING, false);
        while !moved || self.now.peak > goal {
            if self.moves.is_empty() || self.now.peak < self.weighed_at * WORTH_WEIGHING {
                self.weigh_all();
            }
            let Some((_, buffer, limit)) = self.moves.pop() else { break };
            // Other moves may have changed its worth.
            let Some((worth, next)) = self.weigh(buffer, limit) else { continue };
            if self.moves.peek().is_some_and(|&(other, ..)| other > worth) {
                self.moves.push((worth, buffer, limit));
            } else {
                (self.limits[buffer], self.now, moved) = (limit, next, true);
            }
        }
        moved
    }
}
