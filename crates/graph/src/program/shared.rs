//! A program that many threads run at once.

use std::sync::Arc;

use parking_lot::Mutex;
use seafan_tensor::{Tensor, TensorView};

use crate::{AsView, Function, Program, Result};

/// A program that any number of threads may run at once, over one copy of its plans and weights.
/// Each run under way adds an arena.
///
/// Its runs leave all state as it is, so no caller sees what another did. What should be
/// remembered between runs, such as a cache, belongs to a [`stream`](Shared::stream). Only the step
/// of a source of random numbers advances, so that each run draws afresh.
#[derive(Debug)]
pub struct Shared {
    original: Program,
    /// The streams that earlier runs have borrowed.
    idle: Mutex<Vec<Program>>,
}

impl Program {
    /// Readies it to be run from many threads at once. All of them heed its cancel signal.
    pub fn shared(self) -> Shared {
        Shared { original: self, idle: Mutex::default() }
    }
}

impl Shared {
    /// What it computes, before sizes are bound.
    pub fn function(&self) -> &Function {
        self.original.function()
    }

    /// A program on the same plans and weights, with its own copy of the state that it updates.
    /// That takes its first values from the original's. Making one costs far less than compiling.
    pub fn stream(&self) -> Program {
        let Program { compiled, states, cancel, .. } = &self.original;
        let stream = Program::on(Arc::clone(compiled), states.with_copies(), cancel.clone());
        Program { is_stream: true, ..stream }
    }

    /// Runs once, like [`Program::run`].
    pub fn run<const I: usize, const O: usize>(
        &self,
        inputs: [&dyn AsView; I],
    ) -> Result<[Tensor; O]> {
        self.borrowing(|stream| stream.run(inputs))
    }

    /// Runs once on inputs given by name, in any order.
    pub fn run_named<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<Vec<Tensor>> {
        self.borrowing(|stream| Ok(stream.run_named(inputs)?.to_vec()))
    }

    fn borrowing<R>(&self, run: impl FnOnce(&mut Program) -> R) -> R {
        let idle = self.idle.lock().pop();
        let mut stream = idle.unwrap_or_else(|| self.stream());
        let result = run(&mut stream);
        if self.function().updates().is_empty() {
            self.idle.lock().push(stream);
        }
        result
    }
}
