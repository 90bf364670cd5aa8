//! The plans of one program, and what they share.

use std::sync::Arc;

use parking_lot::Mutex;
use seafan_compile::{Hoisted, Prologues, hoist, widen_halves};
use seafan_graph::{Compiler, Function, LockedStates, Plan, Report, Result};
use seafan_tensor::{DType, Tensor, TensorView, TensorViewMut};

use crate::batch_norm::fold_into_filters;
use crate::contractions::pack_weights;
use crate::device::Machine;
use crate::prologue::Prologue;
use crate::tape::Tape;

pub(crate) struct CpuCompiler {
    machine: Machine,
    /// As large as the largest plan that has run needs.
    arena: Arc<Mutex<Option<Tensor>>>,
    prologues: Prologues<Prologue>,
}

impl CpuCompiler {
    pub fn new(machine: Machine) -> CpuCompiler {
        CpuCompiler { machine, arena: Arc::default(), prologues: Prologues::default() }
    }
}

impl Compiler for CpuCompiler {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let plain = widen_halves(&fold_into_filters(function)?.expand(&|_, _| false)?)?;
        let Hoisted { prologues, main } = hoist(&pack_weights(&plain, self.machine.level)?);
        let prologues = self
            .prologues
            .share(prologues, |function| Prologue::compile(function, &self.machine))?;
        let tape = Tape::compile(&main, &self.machine)?;
        Ok(Box::new(CpuPlan {
            arena_bytes: prologues
                .iter()
                .map(|prologue| prologue.lock().tape.arena_bytes)
                .fold(tape.arena_bytes, usize::max),
            state_bytes: function.state_bytes(),
            machine: self.machine.clone(),
            arena: self.arena.clone(),
            held: Vec::with_capacity(prologues.len()),
            prologues,
            tape,
        }))
    }
}

struct CpuPlan {
    machine: Machine,
    arena: Arc<Mutex<Option<Tensor>>>,
    prologues: Vec<Arc<Mutex<Prologue>>>,
    /// The prologues' results, while a step runs.
    held: Vec<Tensor>,
    tape: Tape,
    arena_bytes: usize,
    state_bytes: usize,
}

impl Plan for CpuPlan {
    fn run(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
        states: &mut LockedStates,
    ) -> Result<()> {
        let (threads, mut arena) = (&self.machine.threads, self.arena.lock());
        // The old arena goes before a larger one comes.
        arena.take_if(|arena| arena.len() < self.arena_bytes);
        let arena = match &mut *arena {
            Some(arena) => arena,
            none => none.insert(Tensor::zeros(DType::U8, [self.arena_bytes])?),
        };
        let mut step = || {
            for prologue in &self.prologues {
                let mut prologue = prologue.lock();
                prologue.refresh(states, arena.bytes_mut(), threads)?;
                self.held.extend_from_slice(&prologue.results);
            }
            let given = inputs
                .iter()
                .map(|view| view.contiguous_bytes().expect("a plan's inputs are row-major"));
            let inputs = given.chain(self.held.iter().map(Tensor::bytes));
            self.tape.run(
                inputs,
                outputs.iter_mut().map(TensorViewMut::bytes_mut),
                Some(states),
                arena.bytes_mut(),
                threads,
            )
        };
        let result = step();
        self.held.clear();
        result
    }

    fn time_steps(&mut self, on: bool) {
        self.tape.time_steps(on);
    }

    fn report(&self) -> Report {
        let mut report = Report {
            arena_bytes: self.arena_bytes,
            state_bytes: self.state_bytes,
            ..Report::default()
        };
        for prologue in &self.prologues {
            let prologue = prologue.lock();
            let derived = prologue.results.iter().map(|result| result.bytes().len()).sum();
            report.add_prologue(prologue.tape.report(), prologue.tape.arena_bytes, derived);
        }
        report.steps.extend(self.tape.report());
        report
    }
}
