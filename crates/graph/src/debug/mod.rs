//! Looking inside a program.
//!
//! The watch and the trace are devices that wrap another. They add graph code to each function
//! before that device plans it, so they see what the user wrote however it is fused, work on every
//! device, and cost nothing where they aren't used.

mod dot;
mod nan;
mod trace;

pub use dot::{Dot, printable};
pub use nan::NanWatch;
use rustc_hash::FxHashSet;
use seafan_tensor::{Tensor, TensorView, TensorViewMut};
pub use trace::Trace;

use crate::primitives::{Control, Input, Read};
use crate::{Compiler, Function, LockedStates, Origin, Plan, Report, Result, Value};

/// Looks at the last output of an instrumented function, after each step.
type Reader = Box<dyn FnMut(&Tensor) -> Result<()> + Send>;

/// Has a device plan each function with one more output, which `instrument` adds.
struct Instrumenting<F> {
    compiler: Box<dyn Compiler>,
    instrument: F,
}

impl<F: FnMut(&Function) -> Result<(Function, Reader)> + Send> Compiler for Instrumenting<F> {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let (function, read) = (self.instrument)(function)?;
        let ty = function.ty(*function.outputs().last().expect("one output was added"));
        let findings = Tensor::zeros(ty.dtype, ty.shape.sizes().expect("its size is a number"))?;
        Ok(Box::new(Instrumented { plan: self.compiler.plan(&function)?, findings, read }))
    }
}

struct Instrumented {
    plan: Box<dyn Plan>,
    findings: Tensor,
    read: Reader,
}

impl Plan for Instrumented {
    fn run(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
        states: &mut LockedStates,
    ) -> Result<()> {
        let outputs = outputs.iter_mut().map(TensorViewMut::reborrow);
        self.plan.run(
            inputs,
            &mut outputs.chain([self.findings.view_mut()]).collect::<Vec<_>>(),
            states,
        )?;
        (self.read)(&self.findings)
    }

    fn time_steps(&mut self, on: bool) {
        self.plan.time_steps(on);
    }

    fn report(&self) -> Report {
        self.plan.report()
    }
}

/// The values that a user could name: inputs, states, and what leaves the call that made it. What
/// stays inside a call is its own business, such as a quotient that it goes on to mask.
fn visible(function: &Function) -> FxHashSet<Value> {
    let nodes = function.nodes();
    let is_same_call = |a: &Origin, b: &Origin| {
        (a.location, a.backward, &a.operation, &a.scope)
            == (b.location, b.backward, &b.operation, &b.scope)
    };
    let crossing = nodes.iter().flat_map(|reader| {
        reader.operands.iter().copied().filter(move |operand| {
            let maker = &nodes[operand.node()];
            let is_leaf = maker.op.is::<Input>() || maker.op.is::<Read>();
            is_leaf || reader.op.is::<Control>() || !is_same_call(&maker.origin, &reader.origin)
        })
    });
    crossing.chain(function.roots()).collect()
}
