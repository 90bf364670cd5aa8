//! A line for each operation of each step.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use seafan_tensor::{DType, Tensor};

use super::{Instrumenting, Reader, printable, visible};
use crate::primitives::{Constant, Input, Read};
use crate::{Compiler, Device, Error, Function, Graph, Origin, Result, Value};

/// A device that writes, after each step that succeeds, a line for each value: the operation, the type, the
/// least, mean and greatest element, the layer and the source line. A loop counts as one operation.
#[derive(Clone)]
pub struct Trace<D> {
    device: D,
    log: Arc<Mutex<Log>>,
}

struct Log {
    writer: Box<dyn Write + Send>,
    steps: u64,
}

impl<D: Device> Trace<D> {
    /// Traces programs that run on `device`, to standard error.
    pub fn new(device: D) -> Self {
        Trace::to(io::stderr(), device)
    }

    /// Traces to `writer`.
    pub fn to(writer: impl Write + Send + 'static, device: D) -> Self {
        Trace { device, log: Arc::new(Mutex::new(Log { writer: Box::new(writer), steps: 0 })) }
    }
}

impl<D: Device> Device for Trace<D> {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        let log = self.log.clone();
        let instrument = move |function: &Function| traced(function, log.clone());
        Ok(Box::new(Instrumenting { compiler: self.device.compiler()?, instrument }))
    }
}

/// The function with three numbers for each visible value, as one more output.
fn traced(function: &Function, log: Arc<Mutex<Log>>) -> Result<(Function, Reader)> {
    let is_shown = |value: &Value| {
        !function.nodes()[value.node()].op.is::<Constant>()
            && function.ty(*value).count() != Some(0)
    };
    let mut shown: Vec<Value> = visible(function).into_iter().filter(is_shown).collect();
    shown.sort_unstable();

    let g = Graph::new();
    let inputs = function.inputs_in(&g, function.input_types());
    let sources: Vec<Value> = (0..inputs.len()).map(|input| Value::new(input, 0)).collect();
    let wanted: Vec<Value> = shown.iter().copied().chain(function.roots()).collect();
    let mut values = function.cut(&sources, &wanted, Vec::new()).inline(&g, &inputs);
    let next = values.split_off(shown.len() + function.outputs().len());
    let mut outputs = values.split_off(shown.len());
    let figures = values
        .iter()
        .map(|var| var.codes().cast(DType::F64))
        .flat_map(|var| [var.min(..), var.mean(..), var.max(..)].map(|figure| figure.reshape([1])));
    outputs.push(g.concat(0, &figures.chain([g.full(DType::F64, [0], 0)]).collect::<Vec<_>>()));
    let states = function.updates().iter().map(|(state, _)| state.clone());
    let instrumented = g.function(&inputs, &outputs, &states.zip(next).collect::<Vec<_>>())?;

    let labels: Vec<_> = shown.iter().map(|&value| describe(function, value)).collect();
    let width = labels.iter().map(|(what, _)| what.chars().count()).max().unwrap_or(0);
    let read = move |figures: &Tensor| {
        let log = &mut *log.lock();
        log.steps += 1;
        let mut text = format!("step {}\n", log.steps);
        for ((what, place), figures) in labels.iter().zip(figures.as_slice::<f64>()?.chunks(3)) {
            let [least, mean, greatest] = [0, 1, 2].map(|index| figures[index]);
            let line =
                format!("{what:width$} {least:>11.3e} {mean:>11.3e} {greatest:>11.3e}{place}");
            writeln!(text, "  {line}").expect("a string takes any text");
        }
        let written = log.writer.write_all(text.as_bytes()).and_then(|()| log.writer.flush());
        written
            .map_err(|error| Error::Device(format!("the step ran, but its trace is lost: {error}")))
    };
    Ok((instrumented, Box::new(read)))
}

/// What a value is, and where it was made.
fn describe(function: &Function, value: Value) -> (String, String) {
    let (node, ty) = (&function.nodes()[value.node()], function.ty(value));
    let Origin { operation, scope, location, backward } = &*node.origin;
    let what = match (node.op.get::<Input>(), node.op.get()) {
        (Some(Input { name, .. }), _) => {
            return (printable(&format!("`{name}` {ty}")), String::new());
        }
        (_, Some(Read(state))) => {
            return (printable(&format!("`{}` {ty}", state.name())), String::new());
        }
        _ if *backward => format!("gradient of {operation} {ty}"),
        _ => format!("{operation} {ty}"),
    };
    let layer = if scope.is_empty() { String::new() } else { format!("  in `{scope}`") };
    let line = location.map(|location| format!("  at {location}")).unwrap_or_default();
    (printable(&what), printable(&(layer + &line)))
}
