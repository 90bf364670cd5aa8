//! A model's parameters as values of a graph.

use seafan_graph::{Graph, Var};

use crate::{Role, Weights};

impl Weights {
    /// The trainable parameters under this path, in the order of their names. They are the sources
    /// for a [`GradientCheck`](seafan_graph::GradientCheck) of a whole model.
    #[track_caller]
    pub fn variables<'g>(&self, g: &'g Graph) -> Vec<Var<'g>> {
        let trainable = self.entries().into_iter().filter(|entry| entry.role == Role::Trainable);
        trainable.map(|entry| g.state(&entry.state)).collect()
    }
}
