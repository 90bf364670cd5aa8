//! Compiled programs, and how they are called.

mod argument;
mod builder;
mod chain;
mod control;
mod cuts;
mod inputs;
mod layers;
mod plans;
mod shared;
mod stages;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use seafan_tensor::{Sizes, Tensor, TensorView, TensorViewMut};
use smallvec::SmallVec;

pub use argument::AsView;
pub use builder::{ProgramBuilder, Updates};
use inputs::{Copies, check_dtypes};
use plans::Step;
pub use shared::Shared;
use stages::Stages;

use crate::{Bindings, Cancel, Compiler, Device, Error, Function, LockedStates, Ranks, Report};
use crate::{Result, State, Type};

/// Views of a step's inputs or outputs. Up to this many need no allocation.
type Few<T> = SmallVec<[T; 8]>;

/// A function compiled for a device. It outlives its graph, and can move between threads. A step
/// may write state, so it has one caller at a time: [`Program::shared`] serves many.
///
/// It reads named sizes off its inputs, and keeps a plan for each of the last sizes that it met.
/// A step at sizes that it has met allocates nothing. A step that fails changes no state.
/// Printing it shows its latest tape, and the memory which that needs.
pub struct Program {
    compiled: Arc<Compiled>,
    states: LockedStates,
    copies: Copies,
    /// The last outputs. Once the caller has dropped its clones, the next step reuses them.
    outputs: Vec<Tensor>,
    cancel: Cancel,
    /// Whether the ranks have yet to share its state.
    is_new: bool,
    is_stream: bool,
}

/// What all the streams of a program share.
struct Compiled {
    function: Function,
    /// Each input's position, by name.
    places: FxHashMap<String, usize>,
    stages: Stages,
    compiler: Mutex<Box<dyn Compiler>>,
    /// The names of the function's last outputs, which are watched and not returned.
    watched: Vec<String>,
    /// The states of its sources of random numbers.
    draws: Vec<State>,
    /// The ranks that it spans.
    ranks: Option<Ranks>,
}

impl Program {
    /// Compiles a function that has its mode and all its updates.
    pub(crate) fn new(
        function: Function,
        watched: Vec<String>,
        draws: Vec<State>,
        device: &dyn Device,
    ) -> Result<Program> {
        let written = function.updates().iter().map(|(state, _)| state.clone());
        let stages = Stages::outermost(function.clone())?;
        let chains = stages.all().into_iter().flat_map(|stage| &stage.chain);
        let read = function.states().chain(chains.flat_map(|chain| chain.weights()));
        let states = LockedStates::new(read.cloned(), written);
        let compiled = Compiled {
            places: function.inputs().map(|input| input.name.clone()).zip(0..).collect(),
            stages,
            compiler: device.compiler()?.into(),
            watched,
            draws,
            ranks: function.ranks(),
            function,
        };
        let cancel = device.chosen_cancel().cloned().unwrap_or_default();
        let mut program = Program::on(compiled.into(), states, cancel);
        let fixed: Option<Vec<Sizes>> = program.inputs().map(|(_, ty)| ty.shape.sizes()).collect();
        if let Some(shapes) = fixed {
            program.prepare(&shapes.iter().map(|shape| &shape[..]).collect::<Vec<_>>())?;
        }
        Ok(program)
    }

    fn on(compiled: Arc<Compiled>, states: LockedStates, cancel: Cancel) -> Program {
        let (copies, outputs) = (Copies::new(compiled.function.inputs().len()), Vec::new());
        Program { compiled, states, copies, outputs, cancel, is_new: true, is_stream: false }
    }

    /// Has its steps stop, with an error, once any thread has cancelled this signal.
    pub fn cancel_on(&mut self, cancel: &Cancel) {
        self.cancel = cancel.clone();
    }

    /// The state that its steps write for `state`: a [stream](Shared::stream)'s own copy, and
    /// otherwise that state itself.
    pub fn own<'a>(&'a self, state: &'a State) -> &'a State {
        self.states.written_for(state).unwrap_or(state)
    }

    /// The name and type of each input.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.compiled.function.inputs().map(|input| (&*input.name, &input.ty))
    }

    /// The type of each output.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Type> {
        let Compiled { function, watched, .. } = &*self.compiled;
        let all = function.outputs();
        all[..all.len() - watched.len()].iter().map(|&output| function.ty(output))
    }

    /// The values of the watch list in the latest step, even if a [`NanWatch`](crate::NanWatch)
    /// failed it. See [`Var::watch`](crate::Var::watch).
    pub fn watched(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let names = self.compiled.watched.iter().map(String::as_str);
        names.zip(self.outputs.iter().skip(self.outputs().len()))
    }

    /// What it computes, before sizes are bound.
    pub fn function(&self) -> &Function {
        &self.compiled.function
    }

    /// Runs one step: `let [loss] = step.run([&images, &labels])?`.
    pub fn run<const I: usize, const O: usize>(
        &mut self,
        inputs: [&dyn AsView; I],
    ) -> Result<[Tensor; O]> {
        self.expect_outputs(O)?;
        let mut spares = [const { None }; I];
        let views = inputs.iter().zip(&mut spares).map(|(input, spare)| input.as_view(spare));
        self.step(&views.collect::<Result<Few<_>>>()?, &mut [])?;
        Ok(std::array::from_fn(|index| self.outputs[index].clone()))
    }

    /// [`Program::run`] on an array of tensors, such as a batch of a data set.
    pub fn run_batch<const I: usize, const O: usize>(
        &mut self,
        batch: &[Tensor; I],
    ) -> Result<[Tensor; O]> {
        self.run(batch.each_ref().map(|tensor| tensor as &dyn AsView))
    }

    /// [`Program::run`] for any number of inputs and outputs.
    pub fn run_all(&mut self, inputs: &[TensorView<'_>]) -> Result<&[Tensor]> {
        self.step(inputs, &mut [])?;
        Ok(&self.outputs[..self.outputs().len()])
    }

    /// Runs one step on inputs given by name, in any order.
    pub fn run_named<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<TensorView<'a>>)>,
    ) -> Result<&[Tensor]> {
        let mut ordered: Few<Option<TensorView<'a>>> = self.inputs().map(|_| None).collect();
        for (name, view) in inputs {
            let name = name.as_ref();
            let unknown = || self.misuse(format!("there is no input `{name}`"));
            let place = *self.compiled.places.get(name).ok_or_else(unknown)?;
            if ordered[place].replace(view.into()).is_some() {
                return Err(self.misuse(format!("input `{name}` was given twice")));
            }
        }
        if let Some(((name, _), _)) = self.inputs().zip(&ordered).find(|(_, view)| view.is_none()) {
            return Err(self.misuse(format!("input `{name}` is missing")));
        }
        self.run_all(&ordered.into_iter().flatten().collect::<Few<_>>())
    }

    /// Runs one step, and writes the outputs into the caller's buffers, which must have their
    /// types and shapes.
    pub fn run_into(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        self.expect_outputs(outputs.len())?;
        self.step(inputs, outputs)
    }

    /// Plans for inputs of these shapes without running. Where a size depends on data, it plans
    /// as far as that.
    pub fn prepare(&mut self, shapes: &[&[usize]]) -> Result<()> {
        self.expect_inputs(shapes.len())?;
        self.compiled.stages.prepare(shapes, &self.compiled.compiler)
    }

    /// Whether some size depends on data, so that only a run can plan all of it.
    pub fn has_sizes_from_data(&self) -> bool {
        self.compiled.stages.count() > 1
    }

    /// The tape and memory of the latest step, or of the sizes last prepared.
    pub fn report(&self) -> Option<Report> {
        let reports =
            self.compiled.stages.all().into_iter().filter_map(|stage| stage.plans.report());
        Some(Report { state_bytes: self.function().state_bytes(), ..reports.reduce(Report::then)? })
    }

    /// The tape, with each step's mean time over `runs` runs, after one to warm up. These are
    /// ordinary runs, which make the program's updates.
    pub fn profile(&mut self, inputs: &[TensorView<'_>], runs: u32) -> Result<Report> {
        self.run_all(inputs)?;
        let compiled = self.compiled.clone();
        let time_steps = |on| compiled.stages.all().iter().for_each(|own| own.plans.time_steps(on));
        time_steps(true);
        let ran = (0..runs).try_for_each(|_| self.run_all(inputs).map(drop));
        let mut report = self.report().unwrap_or_default();
        time_steps(false);
        report.steps.iter_mut().for_each(|step| step.time /= runs.max(1));
        ran.map(|()| report)
    }

    /// The first outputs go into `buffers`, and the rest into its own tensors.
    fn step(&mut self, inputs: &[TensorView<'_>], buffers: &mut [TensorViewMut<'_>]) -> Result<()> {
        if let Some(ranks) = self.compiled.ranks.as_ref().filter(|_| self.is_new) {
            ranks.start_together(self.function())?;
        }
        self.is_new = false;
        // The other ranks would wait for this one, or go on a step ahead of it.
        self.run_stages(inputs, buffers).inspect_err(|error| {
            self.compiled.ranks.iter().for_each(|ranks| ranks.fail(&error.to_string()))
        })
    }

    fn run_stages(
        &mut self,
        inputs: &[TensorView<'_>],
        buffers: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        self.expect_inputs(inputs.len())?;
        check_dtypes(&self.compiled.function, inputs)?;
        // No two streams draw alike, and none holds the source while it runs.
        for source in self.compiled.draws.iter().filter(|_| self.is_stream) {
            self.own(source).set(source.take_step()?)?;
        }
        let Program { compiled, states, copies, outputs, cancel, .. } = self;
        copies.copy_strided(inputs)?;
        states.hold(|states| {
            let step = &mut Step { compiler: &compiled.compiler, states, cancel };
            let (inputs, outer) = (copies.arguments(inputs), Bindings::default());
            compiled.stages.run(&inputs, &outer, buffers, outputs, step)
        })
    }

    fn expect_inputs(&self, count: usize) -> Result<()> {
        let problem = || self.misuse(format!("{count} inputs were given"));
        (count == self.inputs().len()).then_some(()).ok_or_else(problem)
    }

    fn expect_outputs(&self, count: usize) -> Result<()> {
        let own = self.outputs().len();
        ensure!(own == count, Input, "the program has {own} outputs, not {count}");
        Ok(())
    }

    fn misuse(&self, problem: String) -> Error {
        let inputs: Vec<_> = self.inputs().map(|(name, ty)| format!("`{name}`: {ty}")).collect();
        let wanted = if inputs.is_empty() { "none".into() } else { inputs.join(", ") };
        error!(Input, "{problem}. The inputs are {wanted}")
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.report() {
            Some(report) => report.fmt(f),
            None => f.write_str("no tape yet: run it, or prepare it for some sizes"),
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (inputs, outputs): (Vec<_>, Vec<_>) =
            (self.inputs().collect(), self.outputs().collect());
        f.debug_struct("Program")
            .field("inputs", &inputs)
            .field("outputs", &outputs)
            .finish_non_exhaustive()
    }
}
