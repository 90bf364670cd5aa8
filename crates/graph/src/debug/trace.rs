//! A line for each operation of each step.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use seafan_tensor::{DType, Tensor};

use super::{Instrumentation, Probe, Reader, instrumenting, printable, visible};
use crate::error::Blame;
use crate::primitives::{Constant, Input, Read};
use crate::{
    Cancel, Compiler, Device, Error, Function, Graph, Node, Origin, Precision, Result, State, Value,
};

/// A device that writes, after each step, a line for each value: the operation, the type, the least,
/// mean and greatest element, the layer and the source line. A loop counts as one operation.
///
/// If an operation fails the step, it computes the values before that one again, and writes those.
/// A program that spans ranks does not.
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
    fn chosen_precision(&self) -> Option<Precision> {
        self.device.chosen_precision()
    }

    fn chosen_cancel(&self) -> Option<&Cancel> {
        self.device.chosen_cancel()
    }

    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        let log = self.log.clone();
        instrumenting(&self.device, move |function| Tracer::instrument(function, log.clone()))
    }
}

/// Writes the steps of one function.
struct Tracer {
    function: Function,
    /// The values that get a line, in order, and the text before and after their figures.
    shown: Vec<Value>,
    labels: Vec<(String, String)>,
    log: Arc<Mutex<Log>>,
}

impl Tracer {
    fn instrument(function: &Function, log: Arc<Mutex<Log>>) -> Instrumentation {
        let is_shown = |value: &Value| {
            !function.nodes()[value.node()].op.is::<Constant>()
                && function.ty(*value).count() != Some(0)
        };
        let mut shown: Vec<Value> = visible(function).into_iter().filter(is_shown).collect();
        shown.sort_unstable();
        let traced = with_figures(function, &shown, function.outputs(), function.updates())?;
        let labels = shown.iter().map(|&value| describe(function, value)).collect();
        Ok((traced, Box::new(Tracer { function: function.clone(), shown, labels, log })))
    }

    /// The figures of the values before the call that `error` blames.
    fn figures_before(&self, error: &Error, probe: &mut Probe<'_>) -> Option<Tensor> {
        let Blame { origin, .. } = error.cause()?;
        // The other ranks would take no part in its exchanges.
        if self.function.ranks().is_some() {
            return None;
        }
        let is_blamed = |node: &Node| Arc::ptr_eq(&node.origin, origin);
        let failed = self.function.nodes().iter().position(|node| node.any_within(&is_blamed))?;
        let before = &self.shown[..self.shown.partition_point(|value| value.node() < failed)];
        probe(&with_figures(&self.function, before, &[], &[]).ok()?).ok()
    }

    /// Writes a step's heading, and a line for each three figures.
    fn write(&self, remark: &str, figures: &[f64]) -> io::Result<()> {
        let log = &mut *self.log.lock();
        log.steps += 1;
        let mut text = format!("step {}{remark}\n", log.steps);
        let width = self.labels.iter().map(|(what, _)| what.chars().count()).max().unwrap_or(0);
        for ((what, place), [least, mean, greatest]) in
            self.labels.iter().zip(figures.as_chunks().0)
        {
            text +=
                &format!("  {what:width$} {least:>11.3e} {mean:>11.3e} {greatest:>11.3e}{place}\n");
        }
        log.writer.write_all(text.as_bytes())?;
        log.writer.flush()
    }
}

impl Reader for Tracer {
    fn read(&mut self, figures: &Tensor) -> Result<()> {
        let lost = |error| error!(Io, "the step ran, but its trace is lost: {error}");
        self.write("", figures.as_slice()?).map_err(lost)
    }

    fn read_failure(&mut self, error: &Error, probe: &mut Probe<'_>) {
        let figures = self.figures_before(error, probe).map_or(Vec::new(), |own| own.cast_to_vec());
        // The step's own error is the one to return.
        let _ = self.write(" failed", &figures);
    }
}

/// The part of `function` that gives these outputs and updates, with one more output: the least,
/// mean and greatest element of each value that is `shown`.
fn with_figures(
    function: &Function,
    shown: &[Value],
    outputs: &[Value],
    updates: &[(State, Value)],
) -> Result<Function> {
    let g = Graph::new();
    let inputs = function.inputs_in(&g, function.input_types());
    let (states, next): (Vec<State>, Vec<Value>) = updates.iter().cloned().unzip();
    let mut values = function.returning(&[shown, outputs, &next].concat()).inline(&g, &inputs);
    let next = values.split_off(shown.len() + outputs.len());
    let mut outputs = values.split_off(shown.len());
    let figures = values
        .iter()
        .map(|var| var.codes().cast(DType::F64))
        .flat_map(|var| [var.min(..), var.mean(..), var.max(..)].map(|figure| figure.reshape([1])));
    outputs.push(g.concat(0, &figures.chain([g.full(DType::F64, [0], 0)]).collect::<Vec<_>>()));
    g.function(&inputs, &outputs, &states.into_iter().zip(next).collect::<Vec<_>>())
}

/// What a value is, and where it was made.
fn describe(function: &Function, value: Value) -> (String, String) {
    let (node, ty) = (&function.nodes()[value.node()], function.ty(value));
    let Origin { operation, scope, location, backward } = &*node.origin;
    let state = || node.op.get().map(|Read(state)| state.name());
    if let Some(name) = node.op.get().map(|Input { name, .. }| &**name).or_else(state) {
        return (printable(&format!("`{name}` {ty}")), String::new());
    }
    let what = format!("{}{operation} {ty}", if *backward { "gradient of " } else { "" });
    let layer = if scope.is_empty() { String::new() } else { format!("  in `{scope}`") };
    let line = location.map(|location| format!("  at {location}")).unwrap_or_default();
    (printable(&what), printable(&(layer + &line)))
}
