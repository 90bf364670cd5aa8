//! What is derived from weights alone, and kept until one of them changes.

use seafan_compile::Sources;
use seafan_graph::primitives::Read;
use seafan_graph::{Function, LockedStates, Result, State, Value};
use seafan_kernels::Threads;
use seafan_tensor::Tensor;

use crate::device::Machine;
use crate::tape::Tape;

pub(crate) struct Prologue {
    pub tape: Tape,
    pub results: Vec<Tensor>,
    sources: Sources,
    /// The tape's inputs. They are fetched for each run and then dropped, so that a weight that
    /// lies in a file has no copy in memory but the packed one.
    states: Vec<State>,
    fetched: Vec<Tensor>,
}

impl Prologue {
    /// Compiles a function of no inputs. It reads no state yet.
    pub fn compile(function: &Function, machine: &Machine) -> Result<Prologue> {
        let types = function.outputs().iter().map(|&output| function.ty(output));
        let is_read = |&node: &usize| function.nodes()[node].op.is::<Read>();
        let reads: Vec<Value> =
            (0..function.nodes().len()).filter(is_read).map(|node| Value::new(node, 0)).collect();
        Ok(Prologue {
            states: function.states().cloned().collect(),
            fetched: Vec::with_capacity(reads.len()),
            tape: Tape::compile(&function.cut(&reads, function.outputs(), Vec::new()), machine)?,
            results: types
                .map(|ty| Tensor::zeros(ty.dtype, ty.shape.sizes().unwrap_or_default()))
                .collect::<Result<_, _>>()?,
            sources: Sources::of(function),
        })
    }

    /// Runs it, unless its results are up to date.
    pub fn refresh(
        &mut self,
        states: &mut LockedStates,
        arena: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        self.sources.refresh(states, |states| {
            let mut fetch =
                |state| states.read(state).fetch().map(|value| self.fetched.push(value));
            let result = self.states.iter().try_for_each(&mut fetch).and_then(|()| {
                let (inputs, outputs) = (
                    self.fetched.iter().map(Tensor::bytes),
                    self.results.iter_mut().map(Tensor::bytes_mut),
                );
                self.tape.run(inputs, outputs, None, arena, threads)
            });
            self.fetched.clear();
            result
        })
    }
}
