//! A flat list of kernels, each with its place in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use seafan_compile::{Arena, Home, MemoryPlan, Schedule, View};
use seafan_graph::{Access, Function, LockedStates, Origin, Result, State, StepReport};
use seafan_tensor::Tensor;

use crate::action::{ALIGNMENT, Action, Run};
use crate::arena::{Footprint, Regions, Slot};
use crate::family::{Chosen, Piece};
use crate::kernels::{self, CpuTarget};
use crate::machine::Machine;

struct Step {
    action: Box<dyn Action>,
    footprint: Footprint,
    origin: Arc<Origin>,
    traffic: String,
    is_timed: AtomicBool,
    /// The time that it has taken while it was timed.
    nanoseconds: AtomicU64,
}

/// Each state's region, and whether a step writes it.
pub(crate) type States = BTreeMap<State, (usize, bool)>;

/// A compiled function. Its regions are the arena, the inputs, the outputs, and then its states
/// and constants.
pub(crate) struct Tape {
    steps: Vec<Step>,
    /// How many come before the first that writes state. A run can stop until then.
    harmless: usize,
    region_count: usize,
    /// One for each run that was ever under way at once.
    regions: Mutex<Vec<Regions>>,
    pub states: States,
    constants: Vec<(usize, Tensor)>,
    pub arena_bytes: usize,
}

impl Tape {
    /// Compiles a function that is bound, expanded and widened, for an arena within any `budget`.
    pub fn compile(function: &Function, machine: &Machine, budget: Option<usize>) -> Result<Tape> {
        Schedule::build(function, &CpuTarget(machine.level), budget, |schedule| {
            let tape = Tape::of(schedule, function, machine)?;
            let bytes = tape.arena_bytes;
            Ok((tape, bytes))
        })
    }

    fn of(schedule: &Schedule, function: &Function, machine: &Machine) -> Result<Tape> {
        let choose = |step| kernels::choose(step, machine);
        let actions = schedule.steps.iter().map(choose).collect::<Result<Vec<_>>>()?;
        // All steps share the start of the arena as scratch, which keeps it in the cache.
        let scratch = |chosen: &Chosen| chosen.action.scratch_bytes(machine.threads.count());
        let reserved = actions.iter().map(scratch).max().unwrap_or(0).next_multiple_of(ALIGNMENT);
        let memory =
            MemoryPlan::new(schedule, Arena { alignment: ALIGNMENT, scratch: &[], linger: 0 })?;

        let (mut states, mut constants) = (States::new(), Vec::new());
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
                is_timed: false.into(),
                nanoseconds: 0.into(),
            });
        }
        let is_state = |view: &View| matches!(schedule.buffers[view.buffer].home, Home::State(_));
        Ok(Tape {
            harmless: schedule.steps.iter().take_while(|own| !own.writes().any(is_state)).count(),
            steps,
            region_count: first_other + states.len() + constants.len(),
            regions: Mutex::default(),
            states,
            constants,
            arena_bytes: reserved + memory.bytes,
        })
    }

    /// Runs the steps. A prologue, or the body of a branch or a loop, has no `states`.
    pub fn run<'i, 'o, 's>(
        &self,
        inputs: impl Iterator<Item = &'i [u8]>,
        outputs: impl Iterator<Item = &'o mut [u8]>,
        states: Option<(&'s States, &'s mut LockedStates)>,
        arena: &mut [u8],
        run: Run<'_>,
    ) -> Result<()> {
        if cfg!(debug_assertions) {
            // All ones is NaN, which shows up any kernel that reads what nothing wrote.
            arena[..self.arena_bytes].fill(0xFF);
        }
        let mut room = self.regions.lock().pop().unwrap_or_default();
        let (mut frame, mut regions) = (room.frame(self.region_count), 1..);
        frame.bind_mut(0, arena);
        inputs.zip(&mut regions).for_each(|(bytes, region)| frame.bind(region, bytes));
        outputs.zip(&mut regions).for_each(|(bytes, region)| frame.bind_mut(region, bytes));
        self.constants.iter().for_each(|(region, tensor)| frame.bind(*region, tensor.bytes()));
        for state in states.into_iter().flat_map(|(regions, locked)| locked.each(regions)) {
            match state {
                (&(region, true), Access::Write(own)) => {
                    frame.bind_mut(region, own.host_bytes_mut()?)
                }
                (&(region, _), Access::Write(own)) => frame.bind(region, own.host()?.bytes()),
                (&(region, _), Access::Read(own)) => frame.bind(region, own.host()?.bytes()),
            }
        }
        let result = self.steps.iter().enumerate().try_for_each(|(index, step)| {
            if index <= self.harmless {
                run.cancel.check()?;
            }
            let start = step.is_timed.load(Relaxed).then(Instant::now);
            let result = frame.lend(&step.footprint, |operands| step.action.run(operands, run));
            if let Some(start) = start {
                step.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            }
            result
        });
        self.regions.lock().push(room);
        result
    }

    pub fn time_steps(&self, on: bool) {
        for step in &self.steps {
            step.nanoseconds.store(0, Relaxed);
            step.is_timed.store(!step.action.time_bodies(on) && on, Relaxed);
        }
    }

    pub fn report(&self) -> Vec<StepReport> {
        let lines = |step: &Step| {
            let mut lines = step.action.report();
            lines[0].time = Duration::from_nanos(step.nanoseconds.load(Relaxed));
            lines[0].origin = step.origin.to_string();
            lines[0].description += &format!("  [{}]", step.traffic.trim_start());
            lines
        };
        self.steps.iter().flat_map(lines).collect()
    }
}
