//! The lookup table.

use seafan_graph::Var;

use super::{Layer, filled_form, use_layer};
use crate::{Init, Parameter, Role, Weights};

/// Replaces each integer with a learned vector, on a new last axis. An integer outside the table,
/// or a negative one, is an error at run time.
///
/// The `weight` is `[count, width]` and starts standard normal.
#[derive(Debug)]
pub struct Embedding {
    place: Weights,
    weight: Parameter,
}

impl Embedding {
    /// A table of `count` vectors, each of `width` numbers.
    #[track_caller]
    pub fn new(weights: &Weights, count: usize, width: usize) -> Embedding {
        let init = weights.init.unwrap_or(Init::Normal { mean: 0.0, deviation: 1.0 });
        let form = filled_form(&[count, width]);
        let weight = weights.create("Embedding::new", "weight", form, init, Role::Trainable);
        Embedding { place: weights.clone(), weight }
    }

    /// The table, for instance to tie an output layer to it.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }
}

impl Layer for Embedding {
    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        let table = self.weight.var(x.graph());
        use_layer(&self.place, "embedding", &[x, table], || {
            Ok(table.take(0, x.checked_below(table.dim(0), "embedding index")))
        })
    }
}
