//! What is derived from weights alone, and kept until one of them changes.

use seafan_graph::{Function, LockedStates, Result, State};
use seafan_kernels::Threads;
use seafan_tensor::Tensor;

use crate::device::Machine;
use crate::tape::Tape;

pub(crate) struct Prologue {
    pub tape: Tape,
    pub results: Vec<Tensor>,
    /// The states that it reads, each with the version that the results come from.
    sources: Vec<(State, u64)>,
    computed: bool,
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
            sources: function.states().map(|state| (state.clone(), 0)).collect(),
            computed: false,
        })
    }

    /// Runs it, unless its results are up to date.
    pub fn refresh(
        &mut self,
        states: &mut LockedStates,
        arena: &mut [u8],
        threads: &Threads,
    ) -> Result<()> {
        for (state, version) in &mut self.sources {
            self.computed &= std::mem::replace(version, states.read(state).version()) == *version;
        }
        if !self.computed {
            self.tape.run(
                [].into_iter(),
                self.results.iter_mut().map(Tensor::bytes_mut),
                Some(states),
                arena,
                threads,
            )?;
            self.computed = true;
        }
        Ok(())
    }
}
