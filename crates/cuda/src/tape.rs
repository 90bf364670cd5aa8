//! A function's launches, with their places in memory left relative.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use seafan_compile::{Arena, Home, MemoryPlan, Schedule, Work};
use seafan_graph::primitives::Control;
use seafan_graph::{Function, Node, Result, State, StepReport, Type};

use crate::backend::{ALIGNMENT, Action, Address, Allocation, Backend, Command, Routine};
use crate::choose::{Argument, Chosen, CudaTarget, Launch, choose};
use crate::control::{Emitter, Nested};
use crate::generate::{FAILURE, SCRATCH, Source};

/// The size of the record of a failure.
pub(crate) const FAILURE_BYTES: usize = 16;

/// For how many steps freed memory rests, so that reusing it doesn't chain unrelated steps.
const LINGER: usize = 12;

/// What a tape and the tapes of its bodies share while they are compiled.
pub(crate) struct Context<'a> {
    pub backend: &'a Arc<dyn Backend>,
    pub tf32: bool,
    /// The checks of indices so far, each with its operand's type.
    pub checks: Vec<(Node, Type)>,
    /// The printed tape so far.
    pub lines: Vec<StepReport>,
    /// How many times the tape being compiled runs in one step, and how deep it is nested.
    pub repeats: usize,
    pub depth: usize,
}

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

enum Job {
    Launch(Arc<dyn Routine>),
    /// Its slots are its operands, its results and its scratch space.
    Nested(Box<Nested>),
}

struct Entry {
    job: Job,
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

/// An entry whose kernel may still have to be compiled, and whose memory is not yet planned.
struct Draft {
    job: Result<Job, Source>,
    arguments: Vec<Argument>,
    step: usize,
    line: usize,
}

impl Tape {
    /// Compiles a function that is bound, expanded and widened.
    pub fn compile(function: &Function, context: &mut Context<'_>) -> Result<Tape> {
        let schedule = Schedule::new(function, &CudaTarget)?;
        let (drafts, scratch) = draft(&schedule, context)?;
        let sources: Vec<&Source> =
            drafts.iter().filter_map(|draft| draft.job.as_ref().err()).collect();
        let mut kernels = context.backend.kernels(&sources)?.into_iter();
        let memory = MemoryPlan::new(
            &schedule,
            Arena { alignment: ALIGNMENT, scratch: &scratch, linger: LINGER },
        )?;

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
        let entry = |Draft { job, arguments, step, line }| Entry {
            job: job
                .unwrap_or_else(|_| Job::Launch(kernels.next().expect("each source was compiled"))),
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
        let count = |entry: &Entry| match &entry.job {
            Job::Launch(_) => Some(1),
            Job::Nested(nested) => nested.command_count(),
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
        for Entry { job, slots, line } in &self.entries {
            let [reads, writes] = [false, true].map(|written| {
                slots.iter().filter(|slot| slot.written == written).map(locate).collect::<Vec<_>>()
            });
            match job {
                Job::Nested(nested) => nested.emit(&reads, &writes, places.failure, emitter)?,
                Job::Launch(routine) => {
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

/// The entries of each step, and the scratch bytes that each step needs.
fn draft(schedule: &Schedule, context: &mut Context<'_>) -> Result<(Vec<Draft>, Vec<usize>)> {
    let (mut drafts, mut scratch) = (Vec::new(), vec![0; schedule.steps.len()]);
    for (index, step) in schedule.steps.iter().enumerate() {
        let line = context.lines.len();
        context.lines.push(StepReport { origin: step.origin.to_string(), ..StepReport::default() });
        let mut add = |job, arguments, bytes: usize| {
            scratch[index] = scratch[index].max(bytes);
            drafts.push(Draft { job, arguments, step: index, line });
        };
        let description = if let Work::Call(call) = &step.work
            && let Some(control) = call.node.op.get::<Control>()
        {
            let nested = Nested::compile(control, call, context)?;
            let views = call
                .operands
                .iter()
                .map(|view| Argument::of(view, false))
                .chain(call.results.iter().flatten().map(|view| Argument::of(view, true)));
            let arguments =
                views.chain([Argument { buffer: SCRATCH, bytes: None, written: true }]).collect();
            let bytes = nested.scratch_bytes();
            add(Ok(Job::Nested(Box::new(nested))), arguments, bytes);
            call.node.op.name().to_owned()
        } else {
            let Chosen { launches, description, flops } = choose(step, schedule, context)?;
            context.lines[line].flops = flops.saturating_mul(context.repeats as u64);
            for launch in launches {
                match launch {
                    Launch::Library(routine, arguments) => {
                        add(Ok(Job::Launch(routine.clone())), arguments, routine.workspace_bytes())
                    }
                    Launch::Generated(mut kernel) => {
                        // The host hears of a bad index only when the step is over.
                        let is_state = |buffer: usize| {
                            schedule
                                .buffers
                                .get(buffer)
                                .is_some_and(|own| matches!(own.home, Home::State(_)))
                        };
                        if !context.checks.is_empty()
                            && kernel
                                .buffers
                                .iter()
                                .any(|&(buffer, written)| written && is_state(buffer))
                        {
                            kernel.skip_after_failure();
                        }
                        let arguments = kernel
                            .buffers
                            .iter()
                            .map(|&(buffer, written)| Argument { buffer, bytes: None, written })
                            .collect();
                        add(Err(kernel.source()), arguments, kernel.scratch_bytes);
                    }
                }
            }
            description
        };
        context.lines[line].description = format!(
            "{}{description}  [{}]",
            "| ".repeat(context.depth),
            schedule.traffic(step).trim_start()
        );
    }
    Ok((drafts, scratch))
}
