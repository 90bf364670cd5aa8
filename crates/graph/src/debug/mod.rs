//! Looking inside a program.
//!
//! The watch and the trace are devices that wrap another. They add graph code to each function
//! before that device plans it, so they see what the user wrote however it is fused, work on every
//! device, and cost nothing where they aren't used.

mod dot;
mod nan;
mod trace;

use std::sync::Arc;

pub use dot::{Dot, printable};
pub use nan::NanWatch;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use seafan_tensor::{Tensor, TensorViewMut};
pub use trace::Trace;

use crate::primitives::{Control, Input, Read};
use crate::{Arguments, Compiler, Device, Error, Function, Origin, Plan, Precision};
use crate::{Report, Result, Value};

/// Looks at the steps of an instrumented function.
trait Reader: Send {
    /// Takes its last output, after a step that the device completed.
    fn read(&mut self, findings: &Tensor) -> Result<()>;

    /// Takes the error of a step that the device failed.
    fn read_failure(&mut self, _error: &Error, _probe: &mut Probe<'_>) {}
}

/// Runs a function with one output and no updates, on the inputs and state of the step that failed.
type Probe<'a> = dyn FnMut(&Function) -> Result<Tensor> + 'a;

/// A function with one more output, and what reads that.
type Instrumentation = Result<(Function, Box<dyn Reader>)>;

/// Has a device plan each function as `instrument` leaves it.
struct Instrumenting<F> {
    compiler: Arc<Mutex<Box<dyn Compiler>>>,
    instrument: F,
}

fn instrumenting(
    device: &dyn Device,
    instrument: impl FnMut(&Function) -> Instrumentation + Send + 'static,
) -> Result<Box<dyn Compiler>> {
    Ok(Box::new(Instrumenting { compiler: Arc::new(Mutex::new(device.compiler()?)), instrument }))
}

impl<F: FnMut(&Function) -> Instrumentation + Send> Compiler for Instrumenting<F> {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let (function, reader) = (self.instrument)(function)?;
        let (plan, findings) = (self.compiler.lock().plan(&function)?, last_output(&function)?);
        let reading = Mutex::new((findings, reader));
        Ok(Box::new(Instrumented { plan, reading, compiler: self.compiler.clone() }))
    }

    fn set_precision(&mut self, precision: Precision) {
        self.compiler.lock().set_precision(precision);
    }

    fn set_memory(&mut self, bytes: usize) {
        self.compiler.lock().set_memory(bytes);
    }
}

/// Room for the output that was added to a function.
fn last_output(function: &Function) -> Result<Tensor> {
    let ty = function.ty(*function.outputs().last().expect("one output was added"));
    Tensor::zeros(ty.dtype, ty.shape.sizes().expect("its size is a number"))
}

struct Instrumented {
    plan: Box<dyn Plan>,
    /// Its last output, and what reads that. Threads take turns.
    reading: Mutex<(Tensor, Box<dyn Reader>)>,
    compiler: Arc<Mutex<Box<dyn Compiler>>>,
}

impl Plan for Instrumented {
    fn run(&self, Arguments { inputs, outputs, states, cancel }: Arguments<'_, '_>) -> Result<()> {
        let (findings, reader) = &mut *self.reading.lock();
        let all = outputs.iter_mut().map(TensorViewMut::reborrow).chain([findings.view_mut()]);
        let ran =
            self.plan.run(Arguments { inputs, outputs: &mut Vec::from_iter(all), states, cancel });
        let Err(error) = ran else { return reader.read(findings) };
        reader.read_failure(&error, &mut |function| {
            let plan = self.compiler.lock().plan(function)?;
            let mut output = last_output(function)?;
            plan.run(Arguments { inputs, outputs: &mut [output.view_mut()], states, cancel })?;
            Ok(output)
        });
        Err(error)
    }

    fn time_steps(&self, on: bool) {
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
