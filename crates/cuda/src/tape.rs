//! A function's launches, with their places in memory left relative.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use seafan_compile::{Arena, Home, MemoryPlan, Schedule};
use seafan_graph::{Result, State};

use crate::backend::{ALIGNMENT, Action, Address, Allocation, Command, Routine};
use crate::choose::Argument;
use crate::context::Context;
use crate::control::Nested;
use crate::draft::{Draft, Pending, draft};
use crate::emitter::Emitter;
use crate::generate::FAILURE;

/// The size of the record of a failure.
pub(crate) const FAILURE_BYTES: usize = 16;

/// For how many steps freed memory rests, so that reusing it doesn't chain unrelated steps.
const LINGER: usize = 12;

/// Where each of a tape's regions lies in one run.
pub(crate) struct Places<'a> {
    pub arena: Address,
    pub failure: Address,
    pub inputs: &'a [Address],
    pub outputs: &'a [Address],
    /// In the order of [`Tape::states`].
    pub states: &'a [Address],
}

#[derive(Clone, Copy)]
enum Region {
    Arena,
    Failure,
    Constants,
    Input(usize),
    Output(usize),
    State(usize),
}

#[derive(Clone)]
struct Slot {
    region: Region,
    bytes: Range<usize>,
    written: bool,
}

enum Task {
    Launch(Arc<dyn Routine>),
    /// Its slots are its operands, its results and its scratch space.
    Nested(Box<Nested>),
}

struct Entry {
    task: Task,
    slots: Vec<Slot>,
    line: usize,
}

pub(crate) struct Tape {
    entries: Vec<Entry>,
    constants: Allocation,
    /// Each with whether a step writes it.
    pub states: Vec<(State, bool)>,
    pub arena_bytes: usize,
}

impl Tape {
    pub fn compile(schedule: &Schedule, context: &mut Context<'_>) -> Result<Tape> {
        let (drafts, scratch) = draft(schedule, context)?;
        let sources: Vec<_> = drafts.iter().filter_map(Draft::source).collect();
        let mut kernels = context.backend.kernels(&sources)?.into_iter();
        let linger = if context.options.budget.is_some() { 0 } else { LINGER };
        let memory =
            MemoryPlan::new(schedule, Arena { alignment: ALIGNMENT, scratch: &scratch, linger })?;

        let (mut states, mut state_numbers) = (Vec::<(State, bool)>::new(), FxHashMap::default());
        let (mut constants, mut constant_offsets) = (Vec::<u8>::new(), FxHashMap::default());
        let mut slot = |Argument { buffer, bytes, written }: Argument, step: usize| {
            let (region, start, len) = match schedule.buffers.get(buffer) {
                None if buffer == FAILURE => (Region::Failure, 0, FAILURE_BYTES),
                None => (Region::Arena, memory.scratch[step], scratch[step]),
                Some(own) => match &own.home {
                    Home::Arena | Home::Positions => {
                        (Region::Arena, memory.offsets[buffer], own.bytes)
                    }
                    Home::Input(index) => (Region::Input(*index), 0, own.bytes),
                    Home::Output(index) => (Region::Output(*index), 0, own.bytes),
                    Home::State(state) => {
                        let number = *state_numbers.entry(state.clone()).or_insert(states.len());
                        states.extend((number == states.len()).then(|| (state.clone(), false)));
                        states[number].1 |= written;
                        (Region::State(number), 0, own.bytes)
                    }
                    Home::Constant(tensor) => {
                        let offset = *constant_offsets.entry(buffer).or_insert_with(|| {
                            constants.resize(constants.len().next_multiple_of(ALIGNMENT), 0);
                            constants.extend(tensor.bytes());
                            constants.len() - own.bytes
                        });
                        (Region::Constants, offset, own.bytes)
                    }
                },
            };
            let bytes = bytes.unwrap_or(0..len);
            Slot { region, bytes: start + bytes.start..start + bytes.end, written }
        };
        let entry = |Draft { pending, arguments, step, line }| Entry {
            task: match pending {
                Pending::Kernel(_) => Task::Launch(kernels.next().expect("each was compiled")),
                Pending::Library(routine) => Task::Launch(routine),
                Pending::Nested(nested) => Task::Nested(nested),
            },
            slots: arguments.into_iter().map(|argument| slot(argument, step)).collect(),
            line,
        };
        let entries = drafts.into_iter().map(entry).collect();
        let allocation = Allocation::new(context.backend, constants.len())?;
        context.backend.upload(&constants, allocation.address)?;
        Ok(Tape { entries, constants: allocation, states, arena_bytes: memory.bytes })
    }

    /// The number of commands in a run, unless that depends on the data.
    pub fn command_count(&self) -> Option<usize> {
        let count = |entry: &Entry| match &entry.task {
            Task::Launch(_) => Some(1),
            Task::Nested(nested) => nested.command_count(),
        };
        self.entries.iter().map(count).try_fold(0usize, |total, count| total.checked_add(count?))
    }

    pub fn emit(&self, places: &Places<'_>, emitter: &mut Emitter<'_>) -> Result<()> {
        let locate = |slot: &Slot| {
            let base = match slot.region {
                Region::Arena => places.arena,
                Region::Failure => places.failure,
                Region::Constants => self.constants.address,
                Region::Input(index) => places.inputs[index],
                Region::Output(index) => places.outputs[index],
                Region::State(index) => places.states[index],
            };
            base + slot.bytes.start as u64..base + slot.bytes.end as u64
        };
        for Entry { task, slots, line } in &self.entries {
            let [reads, writes] = [false, true].map(|written| {
                slots.iter().filter(|slot| slot.written == written).map(locate).collect::<Vec<_>>()
            });
            match task {
                Task::Nested(nested) => nested.emit(&reads, &writes, places.failure, emitter)?,
                Task::Launch(routine) => {
                    let action = Action::Launch(
                        routine.clone(),
                        slots.iter().map(|slot| locate(slot).start).collect(),
                    );
                    emitter.push(Command { action, reads, writes, line: Some(*line) })?;
                }
            }
        }
        Ok(())
    }
}
