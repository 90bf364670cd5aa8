//! Declaring a program.

use rustc_hash::FxHashSet;
use seafan_tensor::DType;

use crate::primitives::{Input, Read, Stream};
use crate::ranks::SumOverRanks;
use crate::{Device, Error, Function, Graph, Node, Program, Result, State, Var};

/// The next values of some states. All are computed from the values that the step began with.
#[derive(Clone, Debug, Default)]
pub struct Updates<'g> {
    list: Vec<(State, Var<'g>)>,
    error: Option<Error>,
    are_optimizers: bool,
}

impl<'g> Updates<'g> {
    /// No updates.
    pub fn new() -> Self {
        Self::default()
    }

    /// Updates that could not be built. Compiling them returns the error.
    #[doc(hidden)]
    pub fn failed(error: Error) -> Self {
        Updates { error: Some(error), ..Self::default() }
    }

    /// Adds one: each step sets `state` to `next`.
    #[must_use]
    pub fn set(mut self, state: &State, next: Var<'g>) -> Self {
        self.list.push((state.clone(), next));
        self
    }

    /// These and the others.
    #[must_use]
    pub fn and(mut self, others: Updates<'g>) -> Self {
        self.list.extend(others.list);
        self.are_optimizers |= others.are_optimizers;
        Updates { error: self.error.or(others.error), ..self }
    }

    /// Marks them as an optimizer's, so that a program with them trains. Updates that follow from
    /// a gradient in the same graph need no mark.
    #[must_use]
    #[doc(hidden)]
    pub fn of_optimizer(self) -> Self {
        Updates { are_optimizers: true, ..self }
    }

    /// Each state with its next value, or the error in their place.
    pub(crate) fn into_list(self) -> Result<Vec<(State, Var<'g>)>> {
        self.error.map_or(Ok(self.list), Err)
    }
}

/// A program that is declared, and not yet compiled.
#[must_use = "call `on` with a device to compile it"]
pub struct ProgramBuilder<'g> {
    graph: &'g Graph,
    inputs: Vec<Var<'g>>,
    outputs: Vec<Var<'g>>,
    updates: Updates<'g>,
    training: Option<bool>,
    memory: Option<usize>,
}

impl Graph {
    /// Declares a program from `inputs` to `outputs`. Any value may serve as an input.
    pub fn compile<'g>(
        &'g self,
        inputs: impl IntoIterator<Item = Var<'g>>,
        outputs: impl IntoIterator<Item = Var<'g>>,
    ) -> ProgramBuilder<'g> {
        let (inputs, outputs) = (inputs.into_iter().collect(), outputs.into_iter().collect());
        ProgramBuilder {
            graph: self,
            inputs,
            outputs,
            updates: Updates::new(),
            training: None,
            memory: None,
        }
    }
}

impl<'g> ProgramBuilder<'g> {
    /// Adds updates of state. Those of an optimizer make it a training program.
    pub fn with(self, updates: Updates<'g>) -> Self {
        ProgramBuilder { updates: self.updates.and(updates), ..self }
    }

    /// Sets the mode of dropout and batch norm, whatever the updates are.
    pub fn training(self, training: bool) -> Self {
        ProgramBuilder { training: Some(training), ..self }
    }

    /// Keeps its arena within so many bytes, as [`Device::memory`] does for all of a device's programs.
    pub fn memory(self, bytes: usize) -> Self {
        ProgramBuilder { memory: Some(bytes), ..self }
    }

    /// The function that it computes: simplified, in its mode, and with every update declared.
    pub fn function(self) -> Result<Function> {
        self.returning(&self.outputs)?.raise_attention()?.fill_buckets()
    }

    fn returning(&self, outputs: &[Var<'g>]) -> Result<Function> {
        let updates = self.updates.clone().into_list()?;
        let function = self.graph.function(&self.inputs, outputs, &updates)?;
        let (mut names, mut states) = (FxHashSet::default(), FxHashSet::default());
        if let Some(input) = function.inputs().find(|input| !names.insert(&input.name)) {
            refuse!("two inputs are called `{}`", input.name);
        }
        if let Some((state, _)) = updates.iter().find(|(state, _)| !states.insert(state)) {
            refuse!("`{}` is updated twice", state.name());
        }
        updates.iter().try_for_each(|(state, next)| state.accepts(&next.ty()))?;
        let training =
            self.training.unwrap_or_else(|| self.updates.are_optimizers || descends(&function));
        function.in_mode(training)?.declare_effects()?.widen_halves()
    }

    /// Compiles it for a device. This returns the first error made while building.
    pub fn on(self, device: impl Device) -> Result<Program> {
        let (function, watched) = self.with_watch_list(self.returning(&self.outputs)?)?;
        let is_drawn = |state: &&State| {
            let draws = |node: &Node| node.op.get().is_some_and(|Stream(own)| own == *state);
            state.dtype() == DType::U64
                && self.graph.nodes().iter().any(|own| own.any_within(&draws))
        };
        let draws =
            function.updates().iter().map(|(state, _)| state).filter(is_drawn).cloned().collect();
        let function = function.in_precision(device.chosen_precision())?;
        let limited = self.memory.map(|bytes| Device::memory(&device, bytes));
        let device = limited.as_ref().map_or(&device as &dyn Device, |own| own);
        Program::new(function.raise()?.fill_buckets()?, watched, draws, device)
    }

    /// The `plain` function with the watched values as further outputs, and their names. The list
    /// is the graph's, so it may have values that need other inputs, or ranks that aren't here.
    fn with_watch_list(&self, plain: Function) -> Result<(Function, Vec<String>)> {
        let (g, mut names, mut outputs) = (self.graph, Vec::new(), self.outputs.clone());
        let spans_ranks =
            |function: &Function| function.any_node(&|node| node.op.is::<SumOverRanks>());
        for (name, value) in g.watched.borrow().iter() {
            let var = Var::new(g, *value).check()?;
            if g.function(&self.inputs, &[var], &[])
                .is_ok_and(|own| !spans_ranks(&own) || spans_ranks(&plain))
            {
                names.push(name.clone());
                outputs.push(var);
            }
        }
        if names.is_empty() {
            return Ok((plain, names));
        }
        // Watching a layer's result must not make that layer's updates.
        let (all, changed): (_, FxHashSet<_>) =
            (self.returning(&outputs)?, plain.updates().iter().map(|(state, _)| state).collect());
        let updates = all.updates().iter().filter(|(state, _)| changed.contains(state));
        Ok((all.cut(&all.input_values(), all.outputs(), updates.cloned().collect()), names))
    }
}

/// Whether some update follows from a gradient, as in a descent that is written out by hand.
fn descends(function: &Function) -> bool {
    // A constant that a derivative made first may serve anything, so it says nothing.
    let (mut varies, mut follows) = (Vec::new(), Vec::new());
    for node in function.nodes() {
        let any = |all: &[bool]| node.operands.iter().any(|own| all[own.node()]);
        follows.push(any(&follows) || node.origin.backward && any(&varies));
        varies.push(any(&varies) || node.op.is::<Input>() || node.op.is::<Read>());
    }
    function.updates().iter().any(|(_, next)| follows[next.node()])
}

impl<'g> Var<'g> {
    /// Puts this value on the graph's watch list, and returns it. Each program whose inputs decide
    /// it then keeps it for [`Program::watched`]. It is an error inside a branch or a loop.
    #[track_caller]
    pub fn watch(self, name: &str) -> Var<'g> {
        let g = self.graph();
        let listed = self.try_call("watch", || {
            ensure!(
                g.open_bodies.get() == 0,
                "return it from the loop or the branch, and watch it there"
            );
            Ok(self)
        });
        g.watched.borrow_mut().push((name.into(), listed.value()));
        self
    }
}
