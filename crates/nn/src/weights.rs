//! The named state of a model and of its training.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use seafan_graph::{Check, Error, Graph, Origin, Random, Ranks, Result, State, Type, Var};
use seafan_graph::{ensure, error, refuse};
use seafan_tensor::{DType, Scalar, Tensor};

use crate::Init;
use crate::checks::invalid;

/// Starts the name of all state that belongs to training, and not to the model.
pub(crate) const TRAINING: &str = "training/";

/// All the state of a model, by name: its parameters and running statistics, and whatever its
/// training needs in order to resume. It stands outside any graph, and programs share it.
///
/// This is a handle to one path in that store. Clones, and the handles that [`Weights::at`]
/// gives, all share the store.
#[derive(Clone)]
pub struct Weights {
    store: Arc<Mutex<Store>>,
    random: Random,
    ranks: Ranks,
    path: String,
    pub(crate) seed: u64,
    pub(crate) dtype: DType,
    pub(crate) init: Option<Init>,
}

pub(crate) struct Store {
    pub entries: BTreeMap<String, Entry>,
    /// The first layer or parameter that could not be made.
    pub error: Option<Error>,
}

/// One tensor among some [`Weights`].
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its whole path, such as `encoder.0.weight`.
    pub name: String,
    /// Its value.
    pub state: State,
    /// What it is for.
    pub role: Role,
    /// What training state starts from. It has none while only a checkpoint has asked for it.
    pub(crate) initial: Option<Scalar>,
}

/// What a tensor among some [`Weights`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A parameter that optimizers change.
    Trainable,
    /// A parameter that optimizers leave alone.
    Frozen,
    /// A part of the model that has no gradient, such as a running mean.
    Buffer,
    /// No part of the model: an optimizer's state, the place in the data or the random source.
    Training,
}

impl Entry {
    pub(crate) fn new(name: &str, state: State, role: Role) -> Entry {
        Entry { name: name.into(), state, role, initial: None }
    }

    pub(crate) fn is_parameter(&self) -> bool {
        matches!(self.role, Role::Trainable | Role::Frozen)
    }
}

impl Weights {
    /// An empty store of `f32` parameters. The seed decides their initial values, the masks of
    /// dropout and the order of shuffled data.
    pub fn seeded(seed: u64) -> Weights {
        Weights::across(&Ranks::default(), seed)
    }

    /// [`Weights::seeded`] for a model that several ranks train together. They start from the
    /// values of rank 0. Gradients are then means over all of them, each takes its share of a
    /// shuffled batch and draws its own random numbers, and only rank 0 saves.
    pub fn across(ranks: &Ranks, seed: u64) -> Weights {
        let random = Random::seeded(&format!("{TRAINING}random"), seed).on_each(ranks);
        let entry = Entry::new(random.state().name(), random.state().clone(), Role::Training);
        let store = Store { entries: [(entry.name.clone(), entry)].into(), error: None };
        let (store, ranks) = (Arc::new(Mutex::new(store)), ranks.clone());
        Weights { store, random, ranks, path: String::new(), seed, dtype: DType::F32, init: None }
    }

    /// The part of the store under `name`: `weights.at("blocks").at(0)` has the path `blocks.0`.
    #[must_use]
    pub fn at(&self, name: impl fmt::Display) -> Weights {
        Weights { path: self.name_of(&name.to_string()), ..self.clone() }
    }

    /// A handle through which new parameters get this float type.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Weights {
        Weights { dtype, ..self.clone() }
    }

    /// A handle through which new layers draw their weights by `init`. Biases and norms start as
    /// they always do.
    #[must_use]
    pub fn with_init(&self, init: Init) -> Weights {
        Weights { init: Some(init), ..self.clone() }
    }

    /// The dotted path of this handle. That of the whole store is empty.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The source of dropout's masks, and of any other draws that should resume with a run.
    pub fn random(&self) -> &Random {
        &self.random
    }

    /// The ranks that train these weights.
    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// Everything under this path, in order of name. Training state is under the empty path.
    pub fn entries(&self) -> Vec<Entry> {
        self.lock().entries.values().filter(|entry| self.covers(entry)).cloned().collect()
    }

    /// The state called `name` under this path.
    pub fn get(&self, name: &str) -> Result<State> {
        let name = self.name_of(name);
        let found = self.lock().entries.get(&name).map(|entry| entry.state.clone());
        found.ok_or_else(|| error!(Argument, "the weights hold no `{name}`"))
    }

    /// How many numbers the parameters under this path hold, frozen or not.
    pub fn parameter_count(&self) -> usize {
        self.count(Role::Trainable) + self.count(Role::Frozen)
    }

    /// How many numbers the tensors of one role hold under this path.
    pub(crate) fn count(&self, role: Role) -> usize {
        let chosen = self.entries().into_iter().filter(|entry| entry.role == role);
        chosen.map(|entry| entry.state.shape().iter().product::<usize>()).sum()
    }

    /// Freezes or thaws the parameters under this path, for updates that are built from now on.
    /// A frozen batch norm still updates its running statistics.
    pub fn set_trainable(&self, trainable: bool) -> Result<()> {
        let mut store = self.lock();
        let chosen = |entry: &&mut Entry| entry.is_parameter() && self.covers(entry);
        let mut parameters = store.entries.values_mut().filter(chosen).peekable();
        let path = &self.path;
        ensure!(parameters.peek().is_some(), Argument, "there is no parameter under `{path}`");
        let role = if trainable { Role::Trainable } else { Role::Frozen };
        parameters.for_each(|entry| entry.role = role);
        Ok(())
    }

    /// Takes in a state that was made elsewhere, such as a weight of an imported model.
    pub fn adopt(&self, name: &str, state: &State, role: Role) -> Result<()> {
        let name = self.name_of(name);
        let is_elsewhere = |other: &&Entry| other.state == *state && other.name != name;
        if let Some(Entry { name: other, .. }) = self.lock().entries.values().find(is_elsewhere) {
            refuse!(Argument, "`{name}` is already among the weights, as `{other}`");
        }
        self.insert(Entry::new(&name, state.clone(), role)).map_err(invalid)
    }

    /// State that training needs and the model doesn't, filled with `initial`. If it exists
    /// already, from an earlier call or from a checkpoint, this returns it as it stands.
    ///
    /// Its whole name is `training/`, this path, `/` and `name`.
    pub fn training_state(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        initial: impl Into<Scalar>,
    ) -> Result<State> {
        let (name, initial) = (self.training_name(name), initial.into());
        let mut store = self.lock();
        let entry = match store.entries.entry(name.clone()) {
            Occupied(found) => found.into_mut(),
            Vacant(place) => {
                let value = match initial {
                    Scalar::Int(0) => Tensor::zeros(dtype, shape),
                    _ => Tensor::from_scalars(dtype, shape, |_| initial),
                };
                let state = State::new(&name, value?);
                place.insert(Entry::new(&name, state, Role::Training))
            }
        };
        let (held, wanted) = (entry.state.ty(), Type::new(dtype, shape));
        match entry.initial {
            _ if held != wanted => Err(error!(Argument, "`{name}` is {held}, not {wanted}")),
            Some(first) if first != initial => {
                Err(error!(Argument, "`{name}` already started as {first}, not {initial}"))
            }
            _ => {
                entry.initial = Some(initial);
                Ok(entry.state.clone())
            }
        }
    }

    /// The trainable parameters under this path, in the order of their names. They are the sources
    /// for a [`GradientCheck`](seafan_graph::GradientCheck) of a whole model.
    #[track_caller]
    pub fn variables<'g>(&self, g: &'g Graph) -> Vec<Var<'g>> {
        self.trainable().iter().map(|state| g.state(state)).collect()
    }

    fn trainable(&self) -> Vec<State> {
        let trainable = self.entries().into_iter().filter(|entry| entry.role == Role::Trainable);
        trainable.map(|entry| entry.state).collect()
    }

    /// The gradient of `loss` for each trainable parameter under this path that it depends on.
    /// Change them, and hand them to [`Optimizer::apply`](crate::Optimizer::apply).
    #[track_caller]
    pub fn gradients<'g>(&self, loss: Var<'g>) -> Result<Vec<(State, Var<'g>)>> {
        self.gradients_of_mean(loss, None)
    }

    /// The same for a loss that is a mean of `count` things, by which ranks are weighted.
    #[track_caller]
    pub(crate) fn gradients_of_mean<'g>(
        &self,
        loss: Var<'g>,
        count: Option<Var<'g>>,
    ) -> Result<Vec<(State, Var<'g>)>> {
        self.check()?;
        let states = self.trainable();
        let values: Vec<_> = states.iter().map(|state| loss.graph().state(state)).collect();
        let gradients = states.into_iter().zip(self.ranks.gradients(loss.check()?, count, &values));
        gradients
            .filter_map(|(state, gradient)| Some(gradient?.check().map(|var| (state, var))))
            .collect()
    }

    /// The error of the first layer or parameter that could not be made, anywhere in the store.
    pub fn check(&self) -> Result<()> {
        self.lock().error.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    pub(crate) fn name_of(&self, name: &str) -> String {
        let separator = if self.path.is_empty() || name.is_empty() { "" } else { "." };
        format!("{}{separator}{name}", self.path)
    }

    pub(crate) fn training_name(&self, name: &str) -> String {
        let separator = if self.path.is_empty() { "" } else { "/" };
        format!("{TRAINING}{}{separator}{name}", self.path)
    }

    fn covers(&self, entry: &Entry) -> bool {
        let rest = entry.name.strip_prefix(&self.path);
        self.path.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub(crate) fn insert(&self, entry: Entry) -> Check<()> {
        let Entry { name, state, role, .. } = &entry;
        ensure!(!name.is_empty(), "a name can't be empty");
        ensure!(
            !name.starts_with(TRAINING) && *role != Role::Training,
            "`{name}`: names in `{TRAINING}`, and that role, come from `training_state` alone"
        );
        ensure!(
            !entry.is_parameter() || state.dtype().is_float(),
            "the parameter `{name}` must hold floats, not {}",
            state.dtype()
        );
        let mut store = self.lock();
        ensure!(
            !store.entries.contains_key(name),
            "the name `{name}` is taken: give each layer a path of its own, with `at`"
        );
        store.entries.insert(name.clone(), entry);
        Ok(())
    }

    /// The caller's line, in the layer at this path.
    #[track_caller]
    pub(crate) fn origin(&self, operation: &str) -> Arc<Origin> {
        let (operation, scope) = (operation.to_owned(), self.path.clone());
        Arc::new(Origin { operation, scope, location: Some(Location::caller()), backward: false })
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights").field("path", &self.path).finish_non_exhaustive()
    }
}
