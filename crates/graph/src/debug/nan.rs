//! The watch for NaN and infinity.
//!
//! One integer runs through the function, branches and loops included, and takes the number of the
//! first value at fault. Each update keeps its old value unless that is still 0.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use seafan_tensor::Tensor;

use super::{Instrumentation, Reader, instrumenting, visible};
use crate::primitives::{Constant, Control, Flow, Input, Read};
use crate::{
    Cancel, Compiler, Device, Error, Function, Graph, Node, Precision, Result, Value, Var,
};

/// A device whose steps fail at the first NaN or infinity, forward or backward, and then change no
/// state. The error names the operation, its layer and its source line.
///
/// An infinite constant is taken to be a mask, and so is the infinity of an operation whose operand
/// holds one. A NaN always counts. In a batch of no examples, only the updates are checked.
#[derive(Clone, Debug)]
pub struct NanWatch<D> {
    device: D,
    infinity: bool,
}

impl<D: Device> NanWatch<D> {
    /// Watches programs that run on `device`.
    pub fn new(device: D) -> Self {
        NanWatch { device, infinity: true }
    }

    /// Stops only at NaN, for a program whose inputs or weights hold infinities on purpose.
    #[must_use]
    pub fn allow_infinity(self) -> Self {
        NanWatch { infinity: false, ..self }
    }
}

impl<D: Device> Device for NanWatch<D> {
    fn chosen_precision(&self) -> Option<Precision> {
        self.device.chosen_precision()
    }

    fn chosen_cancel(&self) -> Option<&Cancel> {
        self.device.chosen_cancel()
    }

    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        let infinity = self.infinity;
        instrumenting(&self.device, move |function| {
            Watch { infinity, errors: Vec::new() }.instrument(function)
        })
    }
}

struct Watch {
    infinity: bool,
    /// What each fault means, from fault 1 on.
    errors: Vec<Error>,
}

/// A value, and whether it holds an infinity. For one inside a call, whether the call was given one.
#[derive(Clone, Copy)]
struct Watched<'g> {
    var: Var<'g>,
    infinite: Option<Var<'g>>,
}

impl Reader for Watch {
    fn read(&mut self, fault: &Tensor) -> Result<()> {
        match (fault.item::<i64>()? as usize).checked_sub(1) {
            Some(index) => Err(self.errors[index].clone()),
            None => Ok(()),
        }
    }
}

impl Watch {
    fn instrument(mut self, function: &Function) -> Instrumentation {
        let g = Graph::new();
        let inputs = function.inputs_in(&g, function.input_types());
        let mut checked = visible(function);
        // The mean of no examples is NaN, and one rank's share of a batch may be empty.
        let batch = function.inputs().next().and_then(|first| first.ty.shape.first());
        if batch.is_some_and(|rows| rows.is(0)) {
            checked = function.updates().iter().map(|(_, next)| *next).collect();
        }
        let (mut roots, fault) = self.replay(function, &inputs, g.size(0), &checked)?;
        let next = roots.split_off(function.outputs().len());
        let guarded = function
            .updates()
            .iter()
            .zip(next)
            .map(|((state, _), next)| (state.clone(), fault.equal(0).select(next, state)));
        roots.push(fault);
        let watched = g.function(&inputs, &roots, &guarded.collect::<Vec<_>>())?;
        Ok((watched, Box::new(self)))
    }

    /// Builds a function's nodes with their checks, and gives its roots and the fault after them.
    fn replay<'g>(
        &mut self,
        function: &Function,
        arguments: &[Var<'g>],
        mut fault: Var<'g>,
        checked: &FxHashSet<Value>,
    ) -> Result<(Vec<Var<'g>>, Var<'g>)> {
        let (g, mut values) = (fault.graph(), Vec::<Vec<Watched<'g>>>::new());
        for (index, node) in function.nodes().iter().enumerate() {
            let given =
                || node.operands.iter().map(|operand| values[operand.node()][operand.result()]);
            let operands: Vec<_> = given().map(|operand| operand.var).collect();
            let excuse = given().filter_map(|operand| operand.infinite).reduce(|a, b| a | b);
            let results = g.with_origin(&node.origin, &operands, || {
                match (arguments.get(index), node.op.get::<Control>()) {
                    (Some(&argument), _) => Ok(vec![argument]),
                    (_, Some(control)) => self.control(control, &operands, &mut fault),
                    _ => Ok(g.apply(node.op.clone(), &operands).take(node.types.len())),
                }
            })?;
            let watch = |(result, var): (usize, Var<'g>)| {
                let value = Value::new(index, result);
                let is_checked = checked.contains(&value);
                if !var.dtype().is_float()
                    || !(is_checked || may_be_infinite(node) || index < arguments.len())
                {
                    return Watched { var, infinite: excuse.filter(|_| var.dtype().is_float()) };
                }
                // The greatest is NaN if any element is.
                let peak = var.abs().max(..);
                let infinite = peak.equal(f64::INFINITY);
                let overflow = (self.infinity && !may_be_infinite(node))
                    .then(|| (excuse.map_or(infinite, |excuse| infinite & !excuse), "infinity"));
                let tests = [(peak.is_nan(), "NaN")].into_iter().chain(overflow);
                for (found, what) in tests.filter(|_| is_checked) {
                    self.errors.push(blame(function, node, value, what));
                    fault = (found & fault.equal(0)).select(self.errors.len() as i64, fault);
                }
                Watched { var, infinite: Some(infinite) }
            };
            values.push(results.into_iter().enumerate().map(watch).collect());
        }
        Ok((function.roots().map(|root| values[root.node()][root.result()].var).collect(), fault))
    }

    /// [`Watch::replay`] for the body of a branch or a loop.
    fn body<'g>(
        &mut self,
        body: &Function,
        arguments: &[Var<'g>],
        fault: Var<'g>,
    ) -> Result<(Vec<Var<'g>>, Var<'g>)> {
        let mut checked = visible(body);
        checked.retain(|value| value.node() >= arguments.len());
        self.replay(body, arguments, fault, &checked)
    }

    /// A branch or a loop whose bodies take the fault as their first input, and pass it on.
    fn control<'g>(
        &mut self,
        control: &Control,
        operands: &[Var<'g>],
        fault: &mut Var<'g>,
    ) -> Result<Vec<Var<'g>>> {
        let mut bodies = Vec::new();
        for (index, body) in control.bodies.iter().enumerate() {
            let g = Graph::new();
            let (before, inputs) =
                (g.input_of("fault", fault.ty()), body.inputs_in(&g, body.input_types()));
            let outputs = if control.flow == Flow::While && index == 0 {
                // A loop that waits for a NaN to become small would never end.
                vec![body.inline(&g, &inputs)[0] & before.equal(0)]
            } else {
                // A condition can pass nothing on, so it is checked in the body and after the loop.
                let tested = if control.flow == Flow::While {
                    self.body(&control.bodies[0], &inputs, before)?.1
                } else {
                    before
                };
                let (outputs, after) = self.body(body, &inputs, tested)?;
                [vec![after], outputs].concat()
            };
            bodies.push(Arc::new(g.inner_function(&[vec![before], inputs].concat(), &outputs)?));
        }
        let captured = control.split(operands).1;
        let (mut watched, mut operands) =
            (Control { bodies, ..control.clone() }, operands.to_vec());
        operands.insert(usize::from(control.flow == Flow::Cond), *fault);
        match &mut watched.flow {
            Flow::Cond => watched.captured += 1,
            Flow::Scan { carried, .. } => *carried += 1,
            Flow::While => {}
        }
        let mut results = fault.graph().apply(watched, &operands).all();
        *fault = results.remove(0).check()?;
        if control.flow == Flow::While {
            *fault = self.body(&control.bodies[0], &[&results, captured].concat(), *fault)?.1;
        }
        Ok(results)
    }
}

/// Whether a node's infinities are meant, or were judged where they arose: those of a constant, of
/// a branch or a loop, and of a value that an earlier program made.
fn may_be_infinite(node: &Node) -> bool {
    node.op.is::<Constant>()
        || node.op.is::<Control>()
        || node.op.get().is_some_and(Input::is_inner)
}

fn blame(function: &Function, node: &Node, value: Value, what: &str) -> Error {
    let updated = || function.updates().iter().find(|(_, next)| *next == value);
    let input = node.op.get::<Input>().filter(|input| !input.is_inner());
    let problem = match (input, node.op.get(), updated()) {
        (Some(Input { name, .. }), ..) => return error!(Numerical, "input `{name}` holds {what}"),
        (_, Some(Read(state)), _) => return error!(Numerical, "`{}` holds {what}", state.name()),
        (.., Some((state, _))) => error!(Numerical, "it gave {what} for `{}`", state.name()),
        (.., None) => error!(Numerical, "it gave {what}"),
    };
    node.origin.blame(problem, function.operand_types(node))
}
