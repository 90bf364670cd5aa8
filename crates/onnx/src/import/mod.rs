//! Builds a model's nodes in a graph.

mod known;
mod node;
mod scope;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use seafan_graph::{Check, Error, Graph, Type, Var};
use seafan_tensor::Tensor;

pub(crate) use known::Assumptions;
pub(crate) use node::Node;
use scope::Scope;
pub(crate) use scope::{Item, Outputs};

use crate::model::{Loaded, Port};
use crate::support::{self, Functions};
use crate::training::Adaptation;
use crate::weights::Initializer;

/// A model that is built in a graph. Its tensors are ordinary values there, which can be
/// differentiated, given a new head, or made the inputs and outputs of a program.
pub struct Imported<'g> {
    graph: &'g Graph,
    inputs: Vec<Var<'g>>,
    outputs: Vec<Var<'g>>,
    tensors: FxHashMap<String, Var<'g>>,
    pub(crate) assumptions: Assumptions,
}

impl<'g> Imported<'g> {
    /// The inputs that it made, in the file's order.
    pub fn inputs(&self) -> Vec<Var<'g>> {
        self.inputs.clone()
    }

    /// The outputs, in the file's order.
    pub fn outputs(&self) -> Vec<Var<'g>> {
        self.outputs.clone()
    }

    /// Any tensor of the main graph, by the file's name for it.
    pub fn tensor(&self, name: &str) -> Var<'g> {
        let missing =
            || self.graph.poison(Error::Invalid(format!("the model has no tensor `{name}`")));
        self.tensors.get(name).copied().unwrap_or_else(missing)
    }
}

/// What all the nodes of one import share.
pub(crate) struct Importer<'m, 'g> {
    g: &'g Graph,
    model: &'m Loaded,
    functions: Functions<'m>,
    inputs: Vec<(String, Var<'g>)>,
    /// The values that the inputs will have, if the caller knows them.
    known: Option<&'m BTreeMap<String, Tensor>>,
    assumptions: RefCell<Assumptions>,
    adaptation: Option<&'m Adaptation>,
    /// How many nodes of functions and subgraphs have been built, with the cost of sequences.
    built: Cell<usize>,
    /// How many nodes the graph had before.
    earlier: usize,
}

impl Importer<'_, '_> {
    fn check_limits(&self, depth: usize) -> Check<()> {
        support::check_limits(depth, self.built.get().max(self.g.node_count() - self.earlier))
    }
}

/// How a build departs from the file.
#[derive(Default)]
pub(crate) struct Request<'a, 'g> {
    /// Values to use in place of the tensors with these names.
    pub replacements: &'a [(&'a str, Var<'g>)],
    /// The values that the inputs will have.
    pub known: Option<&'a BTreeMap<String, Tensor>>,
    /// What training changes.
    pub adaptation: Option<&'a Adaptation>,
}

pub(crate) fn build<'g>(model: &Loaded, g: &'g Graph, request: Request<'_, 'g>) -> Imported<'g> {
    let Request { replacements, known, adaptation } = request;
    let (graph, mut assumptions) = (model.graph(), Assumptions::for_names_of(known));
    let replaced: FxHashMap<&str, Var<'g>> = replacements.iter().copied().collect();
    let mut inputs = Vec::new();
    for port in graph.inputs.iter().map(Port::of).filter(|port| !replaced.contains_key(&*port.name))
    {
        let given = known.and_then(|known| known.get(&port.name));
        if given.is_some() || !model.initializers.by_name.contains_key(&port.name) {
            let var = input(g, &port, given, &mut assumptions);
            inputs.push((port.name, var));
        }
    }
    let importer = Importer {
        g,
        model,
        functions: Functions::of(&model.proto),
        inputs,
        known,
        assumptions: assumptions.into(),
        adaptation,
        built: 0.into(),
        earlier: g.node_count(),
    };

    let mut scope = Scope::root(&importer, model.opset(), replaced);
    let sparse = graph.sparse_initializers.iter().filter_map(|sparse| sparse.values.as_ref());
    for tensor in graph.initializers.iter().chain(sparse) {
        let var = match &model.initializers.by_name[&tensor.name] {
            Initializer::Constant(value) => g.constant(value.clone()),
            Initializer::State(state) => g.state(state),
        };
        scope.define(&tensor.name, var.into());
    }
    importer.inputs.iter().for_each(|(name, var)| scope.define(name, (*var).into()));
    graph.inputs.iter().for_each(|input| scope.define_if_replaced(&input.name));
    scope.run(&graph.nodes);

    let tensors = scope.into_tensors();
    // A replacement that names no tensor poisons every output.
    let unknown =
        replacements.iter().map(|(name, _)| *name).find(|name| !tensors.contains_key(*name));
    let inputs = importer.inputs.iter().map(|(_, var)| *var).collect();
    let mut imported = Imported {
        graph: g,
        inputs,
        outputs: Vec::new(),
        tensors,
        assumptions: importer.assumptions.take(),
    };
    imported.outputs = graph
        .outputs
        .iter()
        .map(|output| imported.tensor(unknown.unwrap_or(&output.name)))
        .collect();
    imported
}

fn input<'g>(
    g: &'g Graph,
    port: &Port,
    given: Option<&Tensor>,
    assumptions: &mut Assumptions,
) -> Var<'g> {
    match (port.dtype, &port.shape, given) {
        (Some(dtype), Some(shape), _) => g.input(&port.name, dtype, shape),
        (dtype, _, Some(given)) => {
            assumptions.assume_shape(&port.name, given);
            g.input_of(&port.name, Type::new(dtype.unwrap_or(given.dtype()), given.shape()))
        }
        (.., None) => g.poison(Error::Invalid(format!(
            "the file doesn't give the type or rank of input `{}`: build the model for its inputs",
            port.name
        ))),
    }
}
