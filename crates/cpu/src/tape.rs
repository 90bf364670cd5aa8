//! A flat list of kernels, each with its place in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use seafan_compile::{Arena, Home, MemoryPlan, Schedule};
use seafan_graph::{Access, Function, LockedStates, Origin, Result, State, StepReport};
use seafan_kernels::{Operands, Threads};
use seafan_tensor::Tensor;

use crate::arena::{Footprint, Regions, Slot};
use crate::device::Machine;
use crate::kernels::{self, CpuTarget, Piece};

/// Buffers start on cache lines.
pub(crate) const ALIGNMENT: usize = 64;

/// Takes `len` bytes from the front of `rest`, which then starts on the next cache line.
pub(crate) fn take_aligned<'a>(rest: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    let padded = rest.split_off_mut(..len.next_multiple_of(ALIGNMENT));
    &mut padded.expect("each value has its place")[..len]
}

/// What a step does: run a kernel, the interpreter, or the tapes of a branch or a loop.
pub(crate) trait Action: Send {
    fn scratch_bytes(&self, threads: usize) -> usize;

    fn run(&mut self, operands: Operands<'_, '_>, threads: &Threads) -> Result<()>;

    /// The tapes of its bodies.
    fn bodies(&mut self) -> &mut [Tape] {
        &mut []
    }

    /// Its own line of the tape, and then those of its bodies.
    fn report(&self) -> Vec<StepReport>;
}

struct Step {
    action: Box<dyn Action>,
    footprint: Footprint,
    origin: Arc<Origin>,
    traffic: String,
    /// The time so far, while it is timed.
    time: Option<Duration>,
}

/// A compiled function. Its regions are the arena, the inputs, the outputs, and then its states
/// and constants.
pub(crate) struct Tape {
    steps: Vec<Step>,
    regions: Regions,
    /// Each state's region, and whether a step writes it.
    states: FxHashMap<State, (usize, bool)>,
    constants: Vec<(usize, Tensor)>,
    pub arena_bytes: usize,
}

impl Tape {
    /// Compiles a function that is bound, expanded and widened.
    pub fn compile(function: &Function, machine: &Machine) -> Result<Tape> {
        let schedule = Schedule::new(function, &CpuTarget)?;
        let actions = schedule
            .steps
            .iter()
            .map(|step| kernels::choose(step, machine))
            .collect::<Result<Vec<_>>>()?;
        // All steps share the start of the arena as scratch, which keeps it in the cache.
        let scratch =
            |chosen: &kernels::Chosen| chosen.action.scratch_bytes(machine.threads.count());
        let reserved = actions.iter().map(scratch).max().unwrap_or(0).next_multiple_of(ALIGNMENT);
        let memory =
            MemoryPlan::new(&schedule, Arena { alignment: ALIGNMENT, scratch: &[], linger: 0 })?;

        let (mut states, mut constants) = (FxHashMap::default(), Vec::new());
        let first_output = 1 + function.inputs().len();
        let first_other = first_output + function.outputs().len();
        let mut constant_regions = FxHashMap::default();
        let mut slot = |piece: &Piece, written: bool| {
            let (buffer, next) =
                (&schedule.buffers[piece.buffer], first_other + states.len() + constants.len());
            let (region, start) = match &buffer.home {
                Home::Arena | Home::Positions => (0, reserved + memory.offsets[piece.buffer]),
                Home::Input(index) => (1 + index, 0),
                Home::Output(index) => (first_output + index, 0),
                Home::State(state) => {
                    let (region, ever_written) =
                        states.entry(state.clone()).or_insert((next, false));
                    *ever_written |= written;
                    (*region, 0)
                }
                Home::Constant(tensor) => {
                    let region = *constant_regions.entry(piece.buffer).or_insert(next);
                    constants.extend((region == next).then(|| (next, tensor.clone())));
                    (region, 0)
                }
            };
            let bytes = piece.bytes.clone().unwrap_or(0..buffer.bytes);
            Slot { region, bytes: start + bytes.start..start + bytes.end }
        };

        let mut steps = Vec::new();
        for (step, chosen) in schedule.steps.iter().zip(actions) {
            let scratch = Slot { region: 0, bytes: 0..scratch(&chosen) };
            let reads = chosen.reads.iter().map(|piece| slot(piece, false)).collect();
            let writes = chosen.writes.iter().map(|piece| slot(piece, true)).collect();
            let footprint = Footprint::new(reads, writes, scratch);
            steps.push(Step {
                action: chosen.action,
                footprint,
                origin: step.origin.clone(),
                traffic: schedule.traffic(step),
                time: None,
            });
        }
        let regions = Regions::new(first_other + states.len() + constants.len());
        Ok(Tape { steps, regions, states, constants, arena_bytes: reserved + memory.bytes })
    }

    /// Runs the steps. A prologue, or the body of a branch or a loop, has no `states`.
    pub fn run<'i, 'o>(
        &mut self,
        inputs: impl Iterator<Item = &'i [u8]>,
        outputs: impl Iterator<Item = &'o mut [u8]>,
        states: Option<&mut LockedStates>,
        arena: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        if cfg!(debug_assertions) {
            // All ones is NaN, which shows up any kernel that reads what nothing wrote.
            arena[..self.arena_bytes].fill(0xFF);
        }
        let (mut frame, mut regions) = (self.regions.frame(), 1..);
        frame.bind_mut(0, arena);
        inputs.zip(&mut regions).for_each(|(bytes, region)| frame.bind(region, bytes));
        outputs.zip(&mut regions).for_each(|(bytes, region)| frame.bind_mut(region, bytes));
        self.constants.iter().for_each(|(region, tensor)| frame.bind(*region, tensor.bytes()));
        for (state, access) in states.into_iter().flat_map(LockedStates::each) {
            match (self.states.get(state), access) {
                (None, _) => {}
                (Some(&(region, true)), Access::Write(contents)) => {
                    frame.bind_mut(region, contents.host_bytes_mut()?)
                }
                (Some(&(region, _)), Access::Write(contents)) => {
                    frame.bind(region, contents.host()?.bytes())
                }
                (Some(&(region, _)), Access::Read(contents)) => {
                    frame.bind(region, contents.host()?.bytes())
                }
            }
        }
        self.steps.iter_mut().try_for_each(|step| {
            let start = step.time.map(|_| Instant::now());
            let result = frame.lend(&step.footprint, |operands| step.action.run(operands, threads));
            step.time = step.time.zip(start).map(|(time, start)| time + start.elapsed());
            result
        })
    }

    pub fn time_steps(&mut self, on: bool) {
        for step in &mut self.steps {
            let bodies = step.action.bodies();
            step.time = (on && bodies.is_empty()).then_some(Duration::ZERO);
            bodies.iter_mut().for_each(|body| body.time_steps(on));
        }
    }

    pub fn report(&self) -> Vec<StepReport> {
        let lines = |step: &Step| {
            let mut lines = step.action.report();
            lines[0].time = step.time.unwrap_or_default();
            lines[0].origin = step.origin.to_string();
            lines[0].description += &format!("  [{}]", step.traffic.trim_start());
            lines
        };
        self.steps.iter().flat_map(lines).collect()
    }
}
