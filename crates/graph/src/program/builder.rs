//! Declaring a program.

use rustc_hash::FxHashSet;

use crate::{Device, Error, Function, Graph, Program, Result, State, Var};

/// The next values of some states. All are computed from the values that the step began with.
#[derive(Clone, Debug, Default)]
pub struct Updates<'g> {
    list: Vec<(State, Var<'g>)>,
    error: Option<Error>,
}

impl<'g> Updates<'g> {
    /// No updates.
    pub fn new() -> Self {
        Self::default()
    }

    /// Updates that could not be built. Compiling them returns the error.
    pub fn failed(error: Error) -> Self {
        Updates { list: Vec::new(), error: Some(error) }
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
        Updates { list: self.list, error: self.error.or(others.error) }
    }

    /// Each state with its next value, or the error in their place.
    pub fn into_list(self) -> Result<Vec<(State, Var<'g>)>> {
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
}

impl Graph {
    /// Declares a program from `inputs` to `outputs`. Any value may serve as an input.
    pub fn compile<'g>(
        &'g self,
        inputs: impl IntoIterator<Item = Var<'g>>,
        outputs: impl IntoIterator<Item = Var<'g>>,
    ) -> ProgramBuilder<'g> {
        let (inputs, outputs) = (inputs.into_iter().collect(), outputs.into_iter().collect());
        ProgramBuilder { graph: self, inputs, outputs, updates: Updates::new(), training: None }
    }
}

impl<'g> ProgramBuilder<'g> {
    /// Adds updates of state, which makes it a training program.
    pub fn with(self, updates: Updates<'g>) -> Self {
        ProgramBuilder { updates: self.updates.and(updates), ..self }
    }

    /// Sets the mode of dropout and batch norm, whether there are updates or not.
    pub fn training(self, training: bool) -> Self {
        ProgramBuilder { training: Some(training), ..self }
    }

    /// The function that it computes: simplified, in its mode, and with every update declared.
    pub fn function(self) -> Result<Function> {
        let updates = self.updates.into_list()?;
        let function = self.graph.function(&self.inputs, &self.outputs, &updates)?;
        let (mut names, mut states) = (FxHashSet::default(), FxHashSet::default());
        if let Some(input) = function.inputs().find(|input| !names.insert(&input.name)) {
            return Err(Error::Invalid(format!("two inputs are called `{}`", input.name)));
        }
        if let Some((state, _)) = updates.iter().find(|(state, _)| !states.insert(state)) {
            return Err(Error::Invalid(format!("`{}` is updated twice", state.name())));
        }
        updates.iter().try_for_each(|(state, next)| state.accepts(&next.ty()))?;
        let training = self.training.unwrap_or(!updates.is_empty());
        function.in_mode(training)?.declare_effects()?.raise_attention()
    }

    /// Compiles it for a device. This returns the first error made while building.
    pub fn on(mut self, device: impl Device) -> Result<Program> {
        let (g, mut names) = (self.graph, Vec::new());
        for (name, value) in g.watched.borrow().iter() {
            let var = Var::new(g, *value).check()?;
            // The list is the graph's, and its other programs may have other inputs.
            if g.function(&self.inputs, &[var], &[]).is_ok() {
                names.push(name.clone());
                self.outputs.push(var);
            }
        }
        Program::new(self.function()?, names, &device)
    }
}

impl<'g> Var<'g> {
    /// Puts this value on the graph's watch list, and returns it. Each program whose inputs decide
    /// it then keeps it for [`Program::watched`]. It is an error inside a loop, where it has many.
    #[track_caller]
    pub fn watch(self, name: &str) -> Var<'g> {
        let g = self.graph();
        let listed = self.try_call("watch", || {
            ensure!(
                g.iterations.borrow().is_empty(),
                "return it from the loop, and watch it there"
            );
            Ok(self)
        });
        g.watched.borrow_mut().push((name.into(), listed.value()));
        self
    }
}
