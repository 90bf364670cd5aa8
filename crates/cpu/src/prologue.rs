//! What is derived from weights alone, and kept until one of them changes.

use seafan_compile::Sources;
use seafan_graph::{Function, LockedStates, Result};
use seafan_kernels::Threads;
use seafan_tensor::Tensor;

use crate::device::Machine;
use crate::tape::Tape;

pub(crate) struct Prologue {
    pub tape: Tape,
    pub results: Vec<Tensor>,
    sources: Sources,
}

impl Prologue {
    /// Compiles a function of no inputs. It reads no state yet.
    pub fn compile(function: &Function, machine: &Machine) -> Result<Prologue> {
        let types = function.outputs().iter().map(|&output| function.ty(output));
        Ok(Prologue {
            tape: Tape::compile(function, machine)?,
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
        let results = self.results.iter_mut().map(Tensor::bytes_mut);
        self.sources.refresh(states, |states| {
            self.tape.run([].into_iter(), results, Some(states), arena, threads)
        })
    }
}
