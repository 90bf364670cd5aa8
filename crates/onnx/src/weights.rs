//! Which of a model's initializers are state, and which of those are weights.

use rustc_hash::FxHashMap;
use seafan_graph::{Check, Problem, State};
use seafan_tensor::Tensor;

use crate::file::Storage;
use crate::{proto, tensors};

/// What a model's state is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Training changes it by its gradient.
    Trainable,
}

/// An initializer that became state, under its own name.
#[derive(Clone, Debug)]
pub struct Weight {
    /// Its name and value.
    pub state: State,
    /// What it is for.
    pub role: Role,
}

/// What an initializer of the main graph became.
#[derive(Clone)]
pub(crate) enum Initializer {
    Constant(Tensor),
    State(State),
}

#[derive(Default)]
pub(crate) struct Initializers {
    pub by_name: FxHashMap<String, Initializer>,
    /// In the file's order.
    pub weights: Vec<Weight>,
}

impl Initializers {
    pub fn read(graph: &proto::Graph, storage: &Storage) -> Check<Initializers> {
        let mut all = Initializers::default();
        for tensor in &graph.initializers {
            let named =
                |problem: Problem| Problem(format!("initializer `{}`: {problem}", tensor.name));
            let initializer = Initializers::one(tensor, storage).map_err(named)?;
            if let Initializer::State(state) = &initializer {
                all.weights.push(Weight { state: state.clone(), role: Role::Trainable });
            }
            all.by_name.insert(tensor.name.clone(), initializer);
        }
        for sparse in &graph.sparse_initializers {
            let name = sparse.values.as_ref().map(|values| values.name.clone()).unwrap_or_default();
            all.by_name.insert(name, Initializer::Constant(storage.sparse_tensor(sparse)?));
        }
        Ok(all)
    }

    fn one(tensor: &proto::Tensor, storage: &Storage) -> Check<Initializer> {
        let (dtype, shape, _) = tensors::header(tensor)?;
        Ok(match storage.extent(tensor)? {
            _ if !dtype.is_float() || shape.is_empty() => {
                Initializer::Constant(storage.tensor(tensor)?)
            }
            Some(extent) => Initializer::State(State::remote(&tensor.name, dtype, &shape, extent)),
            None => Initializer::State(State::new(&tensor.name, tensors::decode(tensor)?)),
        })
    }
}
