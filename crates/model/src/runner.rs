//! Runs a model on named tensors, whatever its inputs decide.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use seafan_format::{Port, Request, Tensors};
use seafan_graph::{Cancel, Device, Dim, Graph, Program, Result, Shared, State, Var};
use seafan_tensor::{Tensor, TensorView};

use crate::Model;

/// How many programs a runner keeps. The one unused for longest goes first.
const KEPT_PROGRAMS: usize = 16;

/// A model on a device, which any number of threads may run at once. They share its plans and
/// weights, and so do its clones.
///
/// Most models compile to one program. Where a value that comes from the inputs decides an axis or a
/// rank, there is one for each such value, and this finds the right one.
#[derive(Clone)]
pub struct Runner {
    pub(crate) model: Model,
    device: Arc<dyn Device>,
    /// The most recently used is last.
    programs: Arc<Mutex<Vec<Arc<Compiled>>>>,
    /// Held while compiling, so that threads which want the same program wait for one copy.
    compiling: Arc<Mutex<()>>,
    /// Those of the other signatures that streams have switched to.
    others: Arc<Mutex<BTreeMap<String, Runner>>>,
}

/// One caller's runs, each of which goes on from the variables that the last one left. See
/// [`Runner::stream`].
pub struct Stream {
    origin: Runner,
    /// That of the signature that it runs.
    pub(crate) runner: Runner,
    current: Option<(Arc<Compiled>, Program)>,
    /// The variables as earlier signatures left them, by name.
    carried: Tensors,
    cancel: Cancel,
}

/// A program, and what it took for granted about the inputs.
pub(crate) struct Compiled {
    /// Their names, in order. One that the file has a value for may be given or not.
    names: Vec<String>,
    /// The ranks that the file leaves open, by the inputs' places among the names.
    ranks: Vec<(usize, usize)>,
    /// The same for its free sizes.
    sizes: Vec<(Axis, Size)>,
    /// Tells whether some inputs give the values that decided the graph's form.
    probe: Option<Shared>,
    pub program: Shared,
    variables: Vec<State>,
}

/// An input's place, and one of its axes.
type Axis = (usize, usize);

enum Size {
    Is(usize),
    Like(Axis),
}

/// An input, which a caller owns or borrows.
pub(crate) trait Given: Sized {
    fn view(&self) -> TensorView<'_>;

    fn shape(&self) -> &[usize];

    /// The tensors to build a graph for.
    fn owned(all: &BTreeMap<String, Self>) -> Result<Cow<'_, Tensors>>;
}

impl Given for Tensor {
    fn view(&self) -> TensorView<'_> {
        self.into()
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn owned(all: &Tensors) -> Result<Cow<'_, Tensors>> {
        Ok(Cow::Borrowed(all))
    }
}

impl Given for TensorView<'_> {
    fn view(&self) -> TensorView<'_> {
        self.clone()
    }

    fn shape(&self) -> &[usize] {
        self.shape()
    }

    fn owned(all: &BTreeMap<String, Self>) -> Result<Cow<'_, Tensors>> {
        let copies = all.iter().map(|(name, view)| Ok((name.clone(), view.to_tensor()?)));
        copies.collect::<Result<_>>().map(Cow::Owned)
    }
}

impl Model {
    /// Readies it to run on `device`. The first run compiles it.
    pub fn on(&self, device: impl Device + 'static) -> Runner {
        Runner::new(self, Arc::new(device))
    }
}

impl Runner {
    pub(crate) fn new(model: &Model, device: Arc<dyn Device>) -> Runner {
        let (programs, compiling, others) = Default::default();
        Runner { model: model.clone(), device, programs, compiling, others }
    }

    /// Computes all the outputs, by name. A model's variables have their first values in each run.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        Ok(self.model.named(self.compiled_for(inputs)?.program.run_named(inputs)?).collect())
    }

    /// [`Runner::run`] on a caller's own buffers. It copies row-major ones only while it compiles.
    pub fn run_views(&self, inputs: &BTreeMap<String, TensorView<'_>>) -> Result<Tensors> {
        Ok(self.model.named(self.compiled_for(inputs)?.program.run_named(inputs)?).collect())
    }

    /// A handle with variables of its own, whose runs can be cancelled.
    pub fn stream(&self) -> Stream {
        let (current, carried) = Default::default();
        let cancel = self.device.chosen_cancel().cloned().unwrap_or_default();
        Stream { origin: self.clone(), runner: self.clone(), current, carried, cancel }
    }

    pub(crate) fn compiled_for<T: Given>(
        &self,
        inputs: &BTreeMap<String, T>,
    ) -> Result<Arc<Compiled>> {
        // A probe is a run, so it must not hold the lock.
        let find = || { self.programs.lock().clone() }.into_iter().rfind(|own| own.serves(inputs));
        let mut compiling = None;
        let found = find().or_else(|| {
            compiling = Some(self.compiling.lock());
            find()
        });
        let compiled = found.map_or_else(|| self.compile(&*T::owned(inputs)?).map(Arc::new), Ok)?;
        let mut programs = self.programs.lock();
        programs.retain(|own| !Arc::ptr_eq(own, &compiled));
        if programs.len() == KEPT_PROGRAMS {
            programs.remove(0);
        }
        programs.push(compiled.clone());
        Ok(compiled)
    }

    fn compile(&self, inputs: &Tensors) -> Result<Compiled> {
        let (g, model, device) = (Graph::new(), &self.model, &*self.device);
        model.check_names(inputs)?;
        let request =
            Request { known: Some(inputs), device, is_for_any_size: true, ..model.request() };
        let built = model.import(&g, request);
        let compile = |outputs: Vec<Var<'_>>| {
            g.compile(built.inputs(), outputs).on(device).map(Program::shared)
        };
        let mut own = Compiled {
            names: inputs.keys().cloned().collect(),
            ranks: Vec::new(),
            sizes: Vec::new(),
            program: compile(built.unchecked.clone())?,
            variables: built.variables().states().cloned().collect(),
            probe: built.parts.holds.map(|holds| compile(vec![holds])).transpose()?,
        };
        // What the file itself fixes is for the program to check, and no reason for another.
        let mut firsts: Vec<(&Dim, Axis)> = Vec::new();
        for input in own.program.function().inputs() {
            let place = own.names.partition_point(|name| *name < input.name);
            let declared = Port::find(model.inputs(), &input.name).and_then(Port::ty);
            own.ranks.extend(declared.is_none().then_some((place, input.ty.rank())));
            for (axis, size) in input.ty.shape.iter().enumerate() {
                let is_fixed = declared.as_ref().is_some_and(|ty| ty.shape[axis].size().is_some());
                match (size.size(), firsts.iter().find(|(own, _)| *own == size)) {
                    _ if is_fixed => {}
                    (Some(number), _) => own.sizes.push(((place, axis), Size::Is(number))),
                    (_, Some(&(_, first))) => own.sizes.push(((place, axis), Size::Like(first))),
                    _ => firsts.push((size, (place, axis))),
                }
            }
        }
        Ok(own)
    }
}

impl Compiled {
    fn serves(&self, inputs: &BTreeMap<String, impl Given>) -> bool {
        let shapes = Vec::from_iter(inputs.values().map(Given::shape));
        let size = |&(place, axis): &Axis| shapes[place].get(axis);
        let holds = |probe: &Shared| {
            let views = inputs.iter().map(|(name, own)| (name, own.view()));
            probe.run_named(views).is_ok_and(|all| all[0] == Tensor::scalar(true))
        };
        self.names.iter().eq(inputs.keys())
            && self.ranks.iter().all(|&(place, rank)| shapes[place].len() == rank)
            && self.sizes.iter().all(|(axis, wanted)| match wanted {
                Size::Is(number) => size(axis) == Some(number),
                Size::Like(other) => size(axis) == size(other),
            })
            && self.probe.as_ref().is_none_or(holds)
    }
}

impl Stream {
    /// Computes all the outputs, by name. A run that fails changes no variable.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        let outputs = self.program_for(inputs)?.run_named(inputs)?.to_vec();
        Ok(self.runner.model.named(outputs).collect())
    }

    /// Starts again: the next run is like the first.
    pub fn reset(&mut self) {
        (self.current, self.carried) = Default::default();
    }

    /// Has its next runs call the signature with this key, on the variables as they are.
    pub fn switch(&mut self, key: &str) -> Result<()> {
        let Runner { model, device, others, .. } = &self.origin;
        let runner = match others.lock().entry(key.into()) {
            _ if model.signature().is_some_and(|own| own.key == key) => self.origin.clone(),
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                new.insert(Runner::new(&model.with_signature(key)?, device.clone())).clone()
            }
        };
        if let Some((compiled, program)) = &self.current {
            for state in compiled.variables.iter().filter(|&state| program.own(state) != state) {
                self.carried.insert(state.name().into(), program.own(state).get()?);
            }
        }
        (self.runner, self.current) = (runner, None);
        Ok(())
    }

    /// Has its runs stop with an error once any thread has called [`Cancel::cancel`].
    pub fn cancel_on(&mut self, cancel: &Cancel) {
        self.current.iter_mut().for_each(|(_, program)| program.cancel_on(cancel));
        self.cancel = cancel.clone();
    }

    /// The program for these inputs, compiled now if it is new.
    pub fn program_for(&mut self, inputs: &Tensors) -> Result<&mut Program> {
        // Variables are in their program, so another would forget them.
        let stays = self.runner.model.has_variables() && !self.runner.model.mode.is_stateless;
        if !self.current.as_ref().is_some_and(|(own, _)| stays || own.serves(inputs)) {
            let compiled = self.runner.compiled_for(inputs)?;
            let mut program = compiled.program.stream();
            program.cancel_on(&self.cancel);
            // One that the program neither reads nor writes has no copy, and stays as it is carried.
            for state in compiled.variables.iter().filter(|&state| program.own(state) != state) {
                self.carried
                    .get(state.name())
                    .map(|value| program.own(state).set(value.clone()))
                    .transpose()?;
            }
            self.current = Some((compiled, program));
        }
        Ok(&mut self.current.as_mut().expect("it was just set").1)
    }
}
