//! Looks inside a function as it runs on the sample.

use seafan_graph::{Device, Function, Graph, Program, Result, Value};
use seafan_tensor::{DType, Tensor};

use crate::moments::Moments;
use crate::walk::{Rebuilt, inputs_like};

/// A program that gives some values of a function as `f32`, and then the products of the
/// channels of some others.
pub(crate) struct Probe(Program);

impl Probe {
    pub fn new(
        function: &Function,
        values: &[Value],
        correlated: &[Value],
        device: &dyn Device,
    ) -> Result<Probe> {
        let g = Graph::new();
        let inputs = inputs_like(&g, function);
        let built = Rebuilt::new(&g, function, &inputs, |_, _| Ok(None))?;
        let floats = |values| built.all(values).into_iter().map(|var| var.cast(DType::F32));
        let outputs = floats(values).chain(floats(correlated).map(Moments::products_of));
        Ok(Probe(g.compile(inputs, outputs).on(device)?))
    }

    pub fn run(&mut self, batch: &[Tensor]) -> Result<&[Tensor]> {
        self.0.run_all(&batch.iter().map(Tensor::view).collect::<Vec<_>>())
    }
}
