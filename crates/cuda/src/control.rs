//! Branches and loops.
//!
//! A scan's body is compiled once, and its launches are repeated with other addresses, so they can
//! be recorded with the rest. A branch or a `while` has to ask the GPU for its condition, so a
//! program that has one runs launch by launch.

use std::ops::Range;
use std::time::Duration;

use seafan_compile::Call;
use seafan_graph::Result;
use seafan_graph::primitives::{Control, Flow};

use crate::backend::{ALIGNMENT, Action, Address, Backend, Command, Queue};
use crate::tape::{Context, Places, Tape};

/// The most commands that are recorded, or held back.
pub(crate) const MOST_COMMANDS: usize = 1 << 15;

/// Collects commands, and runs those so far when it must.
pub(crate) struct Emitter<'a> {
    pub commands: Vec<Command>,
    pub backend: &'a dyn Backend,
    pub queue: &'a mut dyn Queue,
    /// The time so far of each line of the tape, while steps are timed.
    pub times: Option<&'a mut [Duration]>,
}

impl Emitter<'_> {
    pub fn push(&mut self, command: Command) -> Result<()> {
        if command.reads.iter().chain(&command.writes).any(|range| !range.is_empty()) {
            self.commands.push(command);
        }
        if self.commands.len() > 2 * MOST_COMMANDS { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let commands = std::mem::take(&mut self.commands);
        let Some(times) = &mut self.times else { return self.queue.run(&commands) };
        for (command, time) in commands.iter().zip(self.queue.time(&commands)?) {
            command.line.into_iter().for_each(|line| times[line] += time);
        }
        Ok(())
    }

    /// Whether any of so many bytes is set, once all commands so far have run.
    fn is_set(&mut self, address: Address, len: usize) -> Result<bool> {
        self.flush()?;
        let mut bytes = [0; 8];
        self.backend.download(address, &mut bytes[..len])?;
        Ok(bytes != [0; 8])
    }

    fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<()> {
        self.push(Command::transfer(Action::Copy, Some(from), Some(to), bytes))
    }
}

pub(crate) struct Nested {
    flow: Flow,
    tapes: Vec<Tape>,
    /// The number of operands that are not captured.
    own: usize,
    /// A loop goes to and fro between two sets of its carried values. These are the values' places
    /// in a set, each with whether the last one is wanted.
    carried: Vec<(Range<usize>, bool)>,
    set_bytes: usize,
}

impl Nested {
    pub fn compile(control: &Control, call: &Call, context: &mut Context<'_>) -> Result<Nested> {
        let (carried, set_bytes) = call.carried_places(control, ALIGNMENT);
        let mut nested = Nested {
            flow: control.flow.clone(),
            tapes: Vec::new(),
            own: control.split(&call.operands).0.len(),
            carried,
            set_bytes,
        };
        let outer = (context.repeats, context.depth);
        (context.repeats, context.depth) =
            (outer.0.saturating_mul(nested.rounds().unwrap_or(1)), outer.1 + 1);
        nested.tapes = call
            .pruned_bodies(control)
            .iter()
            .map(|body| Tape::compile(body, context))
            .collect::<Result<_>>()?;
        (context.repeats, context.depth) = outer;
        Ok(nested)
    }

    fn rounds(&self) -> Option<usize> {
        if let Flow::Scan { length, .. } = &self.flow { length.size() } else { None }
    }

    /// The two sets, the condition of a `while`, and the bodies' arena.
    pub fn scratch_bytes(&self) -> usize {
        2 * self.set_bytes
            + ALIGNMENT
            + self.tapes.iter().map(|tape| tape.arena_bytes).max().unwrap_or(0)
    }

    pub fn command_count(&self) -> Option<usize> {
        self.rounds()?
            .checked_mul(self.tapes[0].command_count()?)?
            .checked_add(2 * self.carried.len())
    }

    /// `writes` are its results, and then its scratch space.
    pub fn emit(
        &self,
        reads: &[Range<Address>],
        writes: &[Range<Address>],
        failure: Address,
        emitter: &mut Emitter<'_>,
    ) -> Result<()> {
        let (scratch, results) = writes.split_last().expect("there is scratch space");
        let (mut current, mut next) = (scratch.start, scratch.start + self.set_bytes as u64);
        let flag = next + self.set_bytes as u64;
        let starts =
            |ranges: &[Range<Address>]| ranges.iter().map(|range| range.start).collect::<Vec<_>>();
        let run =
            |body: usize, own: Vec<Address>, outputs: &[Address], emitter: &mut Emitter<'_>| {
                let inputs = [own, starts(&reads[self.own..])].concat();
                self.tapes[body].emit(
                    &Places {
                        arena: flag + ALIGNMENT as u64,
                        failure,
                        inputs: &inputs,
                        outputs,
                        states: &[],
                    },
                    emitter,
                )
            };
        if self.flow == Flow::Cond {
            return run(
                usize::from(!emitter.is_set(reads[0].start, 1)?),
                Vec::new(),
                &starts(results),
                emitter,
            );
        }

        let values =
            |set: Address| self.carried.iter().map(move |(place, _)| set + place.start as u64);
        let (last, stacked) =
            results.split_at(self.carried.iter().filter(|(_, wanted)| *wanted).count());
        for (first, to) in reads.iter().zip(values(current)) {
            emitter.copy(first.start, to, (first.end - first.start) as usize)?;
        }
        for round in 0..self.rounds().map_or(u64::MAX, |rounds| rounds as u64) {
            let (rounds, index) = match (&self.flow, self.rounds()) {
                (Flow::Scan { reverse: true, .. }, Some(rounds)) => {
                    (rounds as u64, rounds as u64 - 1 - round)
                }
                (_, Some(rounds)) => (rounds as u64, round),
                (_, None) => {
                    run(0, values(current).collect(), &[flag], emitter)?;
                    // After a failure the values are nonsense, and the loop might never end.
                    if !emitter.is_set(flag, 1)? || emitter.is_set(failure, 8)? {
                        break;
                    } else {
                        (1, 0)
                    }
                }
            };
            let element = |all: &Range<Address>| all.start + (all.end - all.start) / rounds * index;
            let inputs = values(current)
                .chain(reads[self.carried.len()..self.own].iter().map(element))
                .collect();
            run(
                self.tapes.len() - 1,
                inputs,
                &values(next).chain(stacked.iter().map(element)).collect::<Vec<_>>(),
                emitter,
            )?;
            std::mem::swap(&mut current, &mut next);
        }
        let wanted = values(current).zip(&self.carried).filter(|(_, (_, wanted))| *wanted);
        wanted
            .zip(last)
            .try_for_each(|((from, (place, _)), to)| emitter.copy(from, to.start, place.len()))
    }
}
