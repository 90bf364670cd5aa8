//! Runs a tape: stages its inputs and outputs, finds its state, and records it once it can.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use seafan_compile::Schedule;
use seafan_graph::primitives::CheckIndex;
use seafan_graph::{Function, LockedStates, Node, Result, StepReport, Type};
use seafan_tensor::{TensorView, TensorViewMut};

use crate::backend::{ALIGNMENT, Action, Address, Allocation, Backend, Command, Queue, Recording};
use crate::choose::CudaTarget;
use crate::context::{Context, Options};
use crate::emitter::{Emitter, MOST_COMMANDS};
use crate::resident::Resident;
use crate::tape::{FAILURE_BYTES, Places, Tape};

/// What all the plans of a program run with.
pub(crate) struct Shared {
    backend: Arc<dyn Backend>,
    queue: Box<dyn Queue>,
    /// As large as the largest plan that has run needs.
    arena: Option<Allocation>,
}

impl Shared {
    pub fn new(backend: &Arc<dyn Backend>) -> Result<Shared> {
        Ok(Shared { queue: backend.queue()?, backend: backend.clone(), arena: None })
    }
}

pub(crate) fn bytes(ty: &Type) -> usize {
    ty.bytes().unwrap_or(0)
}

/// A tape, with its way to and from the host.
///
/// The arena starts with the inputs, the record of failure and the outputs, and the staging memory
/// mirrors those. So one copy brings the inputs and clears the record, and one takes both back.
pub(crate) struct Job {
    /// With the `addresses` that it was made for. It is dropped before the kernels that it launches.
    recording: Option<(Vec<Address>, Recording)>,
    tape: Tape,
    inputs: Vec<Range<usize>>,
    failure: usize,
    outputs: Vec<Range<usize>>,
    staged_bytes: usize,
    residents: Vec<Resident>,
    checks: Vec<(Node, Type)>,
    lines: Vec<StepReport>,
    times: Option<Vec<Duration>>,
    /// All that a recording depends on: the addresses of the states, and then of all else.
    addresses: Vec<Address>,
    has_run: bool,
}

impl Job {
    /// So many of the first inputs and outputs are the host's.
    pub fn compile(
        function: &Function,
        inputs: usize,
        outputs: usize,
        backend: &Arc<dyn Backend>,
        options: Options,
    ) -> Result<Job> {
        Schedule::build(function, &CudaTarget, options.budget, |schedule| {
            let mut context = Context::new(backend, options);
            let tape = Tape::compile(schedule, &mut context)?;
            let job = Job::new(tape, context, function, [inputs, outputs]);
            let bytes = job.arena_bytes();
            Ok((job, bytes))
        })
    }

    fn new(
        tape: Tape,
        context: Context<'_>,
        function: &Function,
        [inputs, outputs]: [usize; 2],
    ) -> Job {
        let mut end = 0usize;
        let mut stage = |len: usize| {
            let start = end;
            end = start.saturating_add(len.next_multiple_of(ALIGNMENT));
            start..start.saturating_add(len)
        };
        let inputs = function.inputs().take(inputs).map(|input| stage(bytes(&input.ty))).collect();
        let failure = stage(FAILURE_BYTES).start;
        let outputs = function.outputs()[..outputs]
            .iter()
            .map(|&output| stage(bytes(function.ty(output))))
            .collect();
        let (residents, Context { checks, lines, .. }) =
            (tape.states.iter().map(Resident::new).collect(), context);
        Job {
            tape,
            inputs,
            failure,
            outputs,
            staged_bytes: end,
            residents,
            checks,
            lines,
            times: None,
            addresses: Vec::new(),
            recording: None,
            has_run: false,
        }
    }

    pub fn arena_bytes(&self) -> usize {
        self.staged_bytes.saturating_add(self.tape.arena_bytes)
    }

    pub fn time_steps(&mut self, on: bool) {
        self.times = on.then(|| vec![Duration::ZERO; self.lines.len()]);
    }

    pub fn report(&self) -> Vec<StepReport> {
        let mut lines = self.lines.clone();
        for (line, &time) in lines.iter_mut().zip(self.times.iter().flatten()) {
            line.time = time;
        }
        lines
    }

    /// `derived` are its further inputs and `results` its further outputs, which stay on the GPU.
    pub fn run(
        &mut self,
        (inputs, derived): (&[TensorView<'_>], &[Address]),
        (outputs, results): (&mut [TensorViewMut<'_>], &[Allocation]),
        states: &mut LockedStates,
        Shared { backend, queue, arena }: &mut Shared,
    ) -> Result<()> {
        arena.take_if(|arena| arena.bytes < self.arena_bytes());
        let &mut Allocation { address: arena, bytes: arena_bytes, .. } = match arena {
            Some(arena) => arena,
            none => none.insert(Allocation::new(backend, self.arena_bytes())?),
        };
        let staging = queue.staging(self.staged_bytes)?;
        for (place, input) in self.inputs.iter().zip(inputs) {
            staging[place.clone()]
                .copy_from_slice(input.contiguous_bytes().expect("a plan's inputs are row-major"));
        }
        staging[self.failure..][..FAILURE_BYTES].fill(0);
        self.addresses.clear();
        for resident in &mut self.residents {
            self.addresses.push(resident.locate(states, backend)?);
        }
        self.addresses.extend(derived);
        // Memory that has grown is another allocation, even at the same address, so its end counts.
        let staged = staging.as_ptr_range();
        self.addresses.extend([arena, arena + arena_bytes as u64]);
        self.addresses.extend([staged.start, staged.end].map(|end| end.addr() as Address));
        self.residents.iter().for_each(|resident| resident.begin_step(states));

        match &self.recording {
            Some((addresses, recording))
                if *addresses == self.addresses && self.times.is_none() =>
            {
                queue.replay(recording)?
            }
            _ => self.launch(arena, derived, results, &**backend, &mut **queue)?,
        }
        let staging = queue.staging(self.staged_bytes)?;
        self.check(&staging[self.failure..])?;
        self.outputs.iter().zip(outputs).for_each(|(place, output)| {
            output.bytes_mut().copy_from_slice(&staging[place.clone()])
        });
        Ok(())
    }

    /// Runs it without a recording. From the second run on it makes one, if it can: by then the
    /// libraries have set themselves up, which they may not do while it records.
    fn launch(
        &mut self,
        arena: Address,
        derived: &[Address],
        results: &[Allocation],
        backend: &dyn Backend,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let staged = |places: &[Range<usize>]| {
            places.iter().map(|place| arena + place.start as u64).collect::<Vec<_>>()
        };
        let inputs = [&staged(&self.inputs), derived].concat();
        let outputs =
            [staged(&self.outputs), results.iter().map(|result| result.address).collect()].concat();
        let (failure, states) =
            (arena + self.failure as u64, &self.addresses[..self.residents.len()]);
        let places = Places {
            arena: arena + self.staged_bytes as u64,
            failure,
            inputs: &inputs,
            outputs: &outputs,
            states,
        };

        let recordable = self.times.is_none()
            && self.tape.command_count().is_some_and(|count| count <= MOST_COMMANDS);
        let mut emitter =
            Emitter { commands: Vec::new(), backend, queue, times: self.times.as_deref_mut() };
        let (sent, taken) = (self.failure + FAILURE_BYTES, self.staged_bytes - self.failure);
        emitter.push(Command::transfer(Action::Upload(0), None, Some(arena), sent))?;
        self.tape.emit(&places, &mut emitter)?;
        emitter.push(Command::transfer(
            Action::Download(self.failure),
            Some(failure),
            None,
            taken,
        ))?;
        if !(std::mem::replace(&mut self.has_run, true) && recordable) {
            return emitter.flush();
        }
        self.recording = None;
        let recording = emitter.queue.record(&emitter.commands)?;
        queue.replay(&self.recording.insert((self.addresses.clone(), recording)).1)
    }

    /// The error that a record of failure stands for.
    fn check(&self, record: &[u8]) -> Result<()> {
        let words = record.as_chunks().0;
        let Some((node, indices)) =
            (u64::from_le_bytes(words[0]) as usize).checked_sub(1).map(|check| &self.checks[check])
        else {
            return Ok(());
        };
        let value = if indices.dtype.is_signed() {
            i64::from_le_bytes(words[1]).into()
        } else {
            u64::from_le_bytes(words[1]).into()
        };
        let check: &CheckIndex = node.op.get().expect("only checks of indices are listed");
        Err(node.origin.blame(check.problem(value), vec![indices.clone()]))
    }
}
