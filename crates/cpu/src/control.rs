//! Branches and loops. Each body is a tape of its own, planned once, whose arena lies in the
//! step's scratch space.

use seafan_compile::{Call, Nesting, Repetition};
use seafan_graph::primitives::Control;
use seafan_graph::{Result, StepReport};
use seafan_kernels::Operands;

use crate::action::{ALIGNMENT, Action, Run, take_aligned};
use crate::machine::Machine;
use crate::tape::Tape;

pub(crate) struct Nested {
    nesting: Nesting,
    tapes: Vec<Tape>,
}

impl Nested {
    pub fn compile(control: &Control, call: &Call, machine: &Machine) -> Result<Nested> {
        let (nesting, bodies) = Nesting::new(control, call, ALIGNMENT);
        let tapes = bodies.iter().map(|body| Tape::compile(body, machine, None));
        Ok(Nested { nesting, tapes: tapes.collect::<Result<_>>()? })
    }

    fn branch(&self, operands: Operands<'_, '_>, run: Run<'_>) -> Result<()> {
        let Operands { reads, writes, scratch } = operands;
        let (holds, captured) = (reads[0][0] != 0, reads[1..].iter().copied());
        let results = writes.iter_mut().map(|bytes| &mut **bytes);
        self.tapes[usize::from(!holds)].run(captured, results, None, scratch, run)
    }

    fn repeat(&self, operands: Operands<'_, '_>, run: Run<'_>) -> Result<()> {
        let (Nested { nesting, tapes }, Operands { reads, writes, scratch }) = (self, operands);
        let Nesting { own, carried, kept, set_bytes, arena_offset, .. } = nesting;
        let (sets, arena) = scratch.split_at_mut(*arena_offset);
        let (mut current, rest) = sets.split_at_mut(*set_bytes);
        let (mut next, flag) = rest.split_at_mut(*set_bytes);
        let (sequences, captured) = (&reads[carried.len()..*own], reads[*own..].iter().copied());
        let (last, stacked) = writes.split_at_mut(kept.len());
        let (body, condition) = tapes.split_last().expect("a loop has a body");

        for (place, first) in carried.iter().zip(reads) {
            current[place.clone()].copy_from_slice(first);
        }
        for round in 0..nesting.rounds().unwrap_or(usize::MAX) {
            // A body may have no step.
            run.cancel.check()?;
            let values = carried.iter().map(|place| &current[place.clone()]);
            if let [condition] = condition {
                let inputs = values.clone().chain(captured.clone());
                condition.run(inputs, [&mut flag[..1]].into_iter(), None, arena, run)?;
                if flag[0] == 0 {
                    break;
                }
            }
            let elements = sequences.iter().map(|all| &all[nesting.element(round, all.len())]);
            let inputs = values.chain(elements).chain(captured.clone());
            let mut rest = &mut *next;
            let next_values = carried.iter().map(|place| take_aligned(&mut rest, place.len()));
            let elements = stacked.iter_mut().map(|all| {
                let element = nesting.element(round, all.len());
                &mut all[element]
            });
            body.run(inputs, next_values.chain(elements), None, arena, run)?;
            std::mem::swap(&mut current, &mut next);
        }
        for (place, result) in kept.iter().zip(last) {
            result.copy_from_slice(&current[place.clone()]);
        }
        Ok(())
    }
}

impl Action for Nested {
    fn scratch_bytes(&self, _: usize) -> usize {
        let arenas = self.tapes.iter().map(|tape| tape.arena_bytes);
        self.nesting.arena_offset + arenas.max().unwrap_or(0)
    }

    fn run(&self, operands: Operands<'_, '_>, run: Run<'_>) -> Result<()> {
        match self.nesting.repetition {
            Repetition::Cond => self.branch(operands, run),
            Repetition::Scan { .. } | Repetition::While => self.repeat(operands, run),
        }
    }

    fn time_bodies(&self, on: bool) -> bool {
        self.tapes.iter().for_each(|body| body.time_steps(on));
        true
    }

    fn report(&self) -> Vec<StepReport> {
        let description = self.nesting.repetition.to_string();
        let rounds = self.nesting.rounds().unwrap_or(1) as u64;
        let indented = |line: StepReport| StepReport {
            description: format!("| {}", line.description),
            flops: line.flops.saturating_mul(rounds),
            ..line
        };
        let bodies = self.tapes.iter().flat_map(Tape::report).map(indented);
        [StepReport { description, ..StepReport::default() }].into_iter().chain(bodies).collect()
    }
}
