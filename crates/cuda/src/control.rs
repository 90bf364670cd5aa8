//! Branches and loops.
//!
//! A scan's body is compiled once, and its launches are repeated with other addresses, so they can
//! be recorded with the rest. A branch or a `while` has to ask the GPU for its condition, so a
//! program that has one runs launch by launch.

use std::ops::Range;

use seafan_compile::{Call, Nesting, Repetition, Schedule};
use seafan_graph::Result;
use seafan_graph::primitives::Control;

use crate::backend::{ALIGNMENT, Address};
use crate::choose::CudaTarget;
use crate::context::{Context, Scope};
use crate::emitter::Emitter;
use crate::tape::{Places, Tape};

pub(crate) struct Nested {
    pub nesting: Nesting,
    tapes: Vec<Tape>,
}

fn starts(ranges: &[Range<Address>]) -> Vec<Address> {
    ranges.iter().map(|range| range.start).collect()
}

impl Nested {
    /// `call` is a step of `schedule`.
    pub fn compile(
        control: &Control,
        call: &Call,
        schedule: &Schedule,
        context: &mut Context<'_>,
    ) -> Result<Nested> {
        let (nesting, bodies) = Nesting::new(control, call, ALIGNMENT);
        // Carried values are copied to aligned places. The bodies read the others where they lie.
        let is_cond = nesting.repetition == Repetition::Cond;
        let in_place = call.operands[nesting.carried.len() + usize::from(is_cond)..].iter();
        let input_alignments = std::iter::repeat_n(ALIGNMENT, nesting.carried.len())
            .chain(in_place.map(|view| context.alignment(schedule, view)))
            .collect();
        let inner = Scope {
            repeats: context.scope.repeats.saturating_mul(nesting.rounds().unwrap_or(1)),
            depth: context.scope.depth + 1,
            input_alignments,
        };
        let outer = std::mem::replace(&mut context.scope, inner);
        let compile = |body| {
            Schedule::build(body, &CudaTarget, None, |own| Ok((Tape::compile(own, context)?, 0)))
        };
        let tapes: Result<_> = bodies.iter().map(compile).collect();
        context.scope = outer;
        Ok(Nested { nesting, tapes: tapes? })
    }

    pub fn scratch_bytes(&self) -> usize {
        let arenas = self.tapes.iter().map(|tape| tape.arena_bytes);
        self.nesting.arena_offset + arenas.max().unwrap_or(0)
    }

    pub fn command_count(&self) -> Option<usize> {
        let in_rounds = self.nesting.rounds()?.checked_mul(self.tapes[0].command_count()?)?;
        in_rounds.checked_add(self.nesting.carried.len() + self.nesting.kept.len())
    }

    /// `writes` are its results, and then its scratch space.
    pub fn emit(
        &self,
        reads: &[Range<Address>],
        writes: &[Range<Address>],
        failure: Address,
        emitter: &mut Emitter<'_>,
    ) -> Result<()> {
        let Nesting { repetition, own, carried, kept, set_bytes, arena_offset } = &self.nesting;
        let (scratch, results) = writes.split_last().expect("there is scratch space");
        let [mut current, mut next, flag, arena] =
            [0, *set_bytes, 2 * set_bytes, *arena_offset].map(|at| scratch.start + at as u64);
        let captured = starts(&reads[*own..]);
        let run =
            |body: &Tape, own: Vec<Address>, outputs: &[Address], emitter: &mut Emitter<'_>| {
                let inputs = &[&own[..], &captured].concat();
                body.emit(&Places { arena, failure, inputs, outputs, states: &[] }, emitter)
            };
        if *repetition == Repetition::Cond {
            let holds = emitter.is_set(reads[0].start, 1)?;
            return run(&self.tapes[usize::from(!holds)], Vec::new(), &starts(results), emitter);
        }

        let values = |set: Address| carried.iter().map(move |place| set + place.start as u64);
        let (last, stacked) = results.split_at(kept.len());
        let (body, condition) = self.tapes.split_last().expect("a loop has a body");
        for (first, place) in reads.iter().zip(carried) {
            emitter.copy(first.start, current + place.start as u64, place.len())?;
        }
        for round in 0..self.nesting.rounds().unwrap_or(usize::MAX) {
            if let [condition] = condition {
                run(condition, values(current).collect(), &[flag], emitter)?;
                // After a failure the values are nonsense, and the loop might never end.
                if !emitter.is_set(flag, 1)? || emitter.is_set(failure, 8)? {
                    break;
                }
            }
            let element = |all: &Range<Address>| {
                all.start + self.nesting.element(round, (all.end - all.start) as usize).start as u64
            };
            let inputs = values(current).chain(reads[carried.len()..*own].iter().map(element));
            let outputs: Vec<_> = values(next).chain(stacked.iter().map(element)).collect();
            run(body, inputs.collect(), &outputs, emitter)?;
            std::mem::swap(&mut current, &mut next);
        }
        for (place, result) in kept.iter().zip(last) {
            emitter.copy(current + place.start as u64, result.start, place.len())?;
        }
        Ok(())
    }
}
