//! Branches and loops. Each body is a tape of its own, planned once, whose arena lies in the
//! step's scratch space.

use std::ops::Range;

use seafan_compile::Call;
use seafan_graph::primitives::{Control, Flow};
use seafan_graph::{Result, StepReport};
use seafan_kernels::{Operands, Threads};

use crate::device::Machine;
use crate::kernels::number;
use crate::tape::{ALIGNMENT, Action, Tape, take_aligned};

pub(crate) struct Nested {
    flow: Flow,
    tapes: Vec<Tape>,
    /// The number of operands that are not captured.
    own: usize,
    /// A loop keeps two sets of its carried values, and goes from one to the other. These are the
    /// values' places in a set, each with whether the last one is wanted.
    carried: Vec<(Range<usize>, bool)>,
    set_bytes: usize,
}

impl Nested {
    pub fn compile(control: &Control, call: &Call, machine: &Machine) -> Result<Nested> {
        let own = control.split(&call.operands).0;
        let (carried, set_bytes) = call.carried_places(control, ALIGNMENT);
        let bodies = call.pruned_bodies(control);
        let tapes =
            bodies.iter().map(|body| Tape::compile(body, machine)).collect::<Result<_>>()?;
        Ok(Nested { flow: control.flow.clone(), tapes, own: own.len(), carried, set_bytes })
    }

    fn repeat(
        &mut self,
        Operands { reads, writes, scratch }: Operands<'_, '_>,
        threads: &Threads,
    ) -> Result<()> {
        let Nested { flow, tapes, own, carried, set_bytes } = self;
        let (mut current, rest) = scratch.split_at_mut(*set_bytes);
        let (mut next, rest) = rest.split_at_mut(*set_bytes);
        let (flag, arena) = rest.split_at_mut(ALIGNMENT);
        let (sequences, captured) = (&reads[carried.len()..*own], reads[*own..].iter().copied());
        let (last, stacked) =
            writes.split_at_mut(carried.iter().filter(|(_, wanted)| *wanted).count());
        carried
            .iter()
            .zip(reads)
            .for_each(|((place, _), first)| current[place.clone()].copy_from_slice(first));

        for round in 0.. {
            let values = carried.iter().map(|(place, _)| &current[place.clone()]);
            let (length, index) = match flow {
                Flow::Scan { length, .. } if round == number(length) => break,
                Flow::Scan { length, reverse, .. } => {
                    (number(length), if *reverse { number(length) - 1 - round } else { round })
                }
                Flow::While | Flow::Cond => {
                    tapes[0].run(
                        values.clone().chain(captured.clone()),
                        [&mut flag[..1]].into_iter(),
                        None,
                        arena,
                        threads,
                    )?;
                    if flag[0] == 0 { break } else { (1, 0) }
                }
            };
            let element = |bytes: usize| index * (bytes / length)..(index + 1) * (bytes / length);
            let inputs = values
                .chain(sequences.iter().map(|all| &all[element(all.len())]))
                .chain(captured.clone());
            let mut rest = &mut *next;
            let next_values = carried.iter().map(|(place, _)| take_aligned(&mut rest, place.len()));
            let elements = stacked.iter_mut().map(|all| {
                let range = element(all.len());
                &mut all[range]
            });
            tapes.last_mut().expect("a loop has a body").run(
                inputs,
                next_values.chain(elements),
                None,
                arena,
                threads,
            )?;
            std::mem::swap(&mut current, &mut next);
        }
        let wanted = carried.iter().filter(|(_, wanted)| *wanted);
        wanted
            .zip(last)
            .for_each(|((place, _), result)| result.copy_from_slice(&current[place.clone()]));
        Ok(())
    }
}

impl Action for Nested {
    fn scratch_bytes(&self, _: usize) -> usize {
        2 * self.set_bytes
            + ALIGNMENT
            + self.tapes.iter().map(|tape| tape.arena_bytes).max().unwrap_or(0)
    }

    fn run(&mut self, operands: Operands<'_, '_>, threads: &Threads) -> Result<()> {
        if self.flow != Flow::Cond {
            return self.repeat(operands, threads);
        }
        let Operands { reads, writes, scratch } = operands;
        let branch = &mut self.tapes[usize::from(reads[0][0] == 0)];
        branch.run(
            reads[1..].iter().copied(),
            writes.iter_mut().map(|bytes| &mut **bytes),
            None,
            scratch,
            threads,
        )
    }

    fn bodies(&mut self) -> &mut [Tape] {
        &mut self.tapes
    }

    fn report(&self) -> Vec<StepReport> {
        let description = match &self.flow {
            Flow::Cond => "cond".into(),
            Flow::Scan { length, .. } => format!("scan over {length}"),
            Flow::While => "while".into(),
        };
        let rounds = if let Flow::Scan { length, .. } = &self.flow { number(length) } else { 1 };
        let indented = |line: StepReport| StepReport {
            description: format!("| {}", line.description),
            flops: line.flops * rounds as u64,
            ..line
        };
        let bodies = self.tapes.iter().flat_map(Tape::report).map(indented);
        [StepReport { description, ..StepReport::default() }].into_iter().chain(bodies).collect()
    }
}
