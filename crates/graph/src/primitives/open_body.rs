//! Building a body in the graph around it, and closing it into a function of what it captures.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Input, Read, Stream, Training};
use crate::{Function, Graph, Result, Type, Value, Var};

/// A body that is built, in the graph around it, but not yet closed.
pub(crate) struct OpenBody<'g> {
    /// The first node that was made for it.
    start: usize,
    parameters: Vec<Var<'g>>,
    pub outputs: Vec<Var<'g>>,
}

impl<'g> OpenBody<'g> {
    pub fn build(
        g: &'g Graph,
        parameters: &[Type],
        build: impl FnOnce(&[Var<'g>]) -> Vec<Var<'g>>,
    ) -> Self {
        let start = g.node_count();
        let parameters: Vec<_> =
            parameters.iter().map(|ty| g.input_of("a loop's variable", ty.clone())).collect();
        OpenBody { start, outputs: g.enclose(|| build(&parameters)), parameters }
    }

    /// Adds the outer values that it uses to `captured`. With `hoist`, those include whatever
    /// doesn't depend on its parameters, which is then computed once.
    fn capture(&self, g: &Graph, hoist: bool, captured: &mut Vec<Value>) {
        let mut inside: FxHashSet<usize> =
            self.parameters.iter().map(|var| var.value().node()).collect();
        for index in self.start..g.node_count() {
            let node = g.node(index);
            let outer = node.op.is::<Input>()
                || node.op.is::<Read>()
                || node.op.is::<Stream>()
                || node.op.is::<Training>();
            if !outer
                && (!hoist || node.operands.iter().any(|operand| inside.contains(&operand.node())))
            {
                inside.insert(index);
            }
        }
        let mut pending: Vec<Value> = self.outputs.iter().map(|var| var.value()).collect();
        let mut seen: FxHashSet<Value> = captured.iter().copied().collect();
        while let Some(value) = pending.pop() {
            match (seen.insert(value), inside.contains(&value.node())) {
                (true, true) => pending.extend(&g.node(value.node()).operands),
                (true, false) => captured.push(value),
                (false, _) => {}
            }
        }
    }
}

impl Graph {
    /// Each body as a function of its parameters and of the outer values that any of them uses.
    pub(crate) fn close<'g>(
        &'g self,
        bodies: &[OpenBody<'g>],
        hoist: bool,
    ) -> Result<(Vec<Arc<Function>>, Vec<Var<'g>>)> {
        bodies.iter().try_for_each(|body| self.check_all(&body.outputs))?;
        let mut captured = Vec::new();
        bodies.iter().for_each(|body| body.capture(self, hoist, &mut captured));
        let captured: Vec<_> = captured.into_iter().map(|value| Var::new(self, value)).collect();
        let close = |body: &OpenBody<'g>| {
            self.inner_function(&[&body.parameters[..], &captured].concat(), &body.outputs)
                .map(Arc::new)
        };
        Ok((bodies.iter().map(close).collect::<Result<_>>()?, captured))
    }
}
