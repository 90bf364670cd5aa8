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
use crate::proto;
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
    /// How many nodes of functions and subgraphs have been built.
    built: Cell<usize>,
    /// How many nodes the graph had before.
    earlier: usize,
}

impl Importer<'_, '_> {
    fn check_limits(&self, depth: usize) -> Check<()> {
        support::check_limits(depth, self.built.get().max(self.g.node_count() - self.earlier))
    }
}

pub(crate) fn build<'g>(
    model: &Loaded,
    g: &'g Graph,
    replacements: &[(&str, Var<'g>)],
    known: Option<&BTreeMap<String, Tensor>>,
) -> Imported<'g> {
    build_adapted(model, g, replacements, known, None)
}

/// Builds it for training if there is an adaptation, and otherwise as the file says.
pub(crate) fn build_adapted<'g>(
    model: &Loaded,
    g: &'g Graph,
    replacements: &[(&str, Var<'g>)],
    known: Option<&BTreeMap<String, Tensor>>,
    adaptation: Option<&Adaptation>,
) -> Imported<'g> {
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

    let mut scope =
        Scope::root(&importer, proto::standard_opset(&model.proto.opsets).unwrap_or(0), replaced);
    for tensor in graph.initializers.iter().map(|tensor| &tensor.name).chain(
        graph.sparse_initializers.iter().filter_map(|sparse| Some(&sparse.values.as_ref()?.name)),
    ) {
        let var = match &model.initializers.by_name[tensor] {
            Initializer::Constant(value) => g.constant(value.clone()),
            Initializer::State(state) => g.state(state),
        };
        scope.define(tensor, var.into());
    }
    importer.inputs.iter().for_each(|(name, var)| scope.define(name, (*var).into()));
    graph.inputs.iter().for_each(|input| scope.define_if_replaced(&input.name));
    scope.run(&graph.nodes);

    let tensors = scope.into_tensors();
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
