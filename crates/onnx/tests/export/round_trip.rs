//! A device that runs each function from an ONNX file.

use std::collections::BTreeMap;

use seafan_graph::composites::Uniform;
use seafan_graph::primitives::{Bitcast, Read};
use seafan_graph::{Compiler, Device, Function, Graph, Interpreter, LockedStates, Plan, Program};
use seafan_graph::{Report, Result, State, Value, Var};
use seafan_onnx::{Model, Runner};
use seafan_tensor::{Tensor, TensorView, TensorViewMut};

/// A graph beside its exported form.
pub struct Exported {
    pub original: Program,
    imported: Runner,
}

impl Exported {
    pub fn new<'g>(inputs: &[Var<'g>], outputs: &[Var<'g>]) -> Result<Exported> {
        let named = outputs.iter().enumerate().map(|(index, &var)| (format!("y{index:03}"), var));
        let bytes = seafan_onnx::to_bytes(inputs.to_vec(), named)?;
        Ok(Exported {
            original: outputs[0]
                .graph()
                .compile(inputs.to_vec(), outputs.to_vec())
                .on(Interpreter)?,
            imported: Model::from_bytes(bytes)?.on(Interpreter),
        })
    }

    /// The file's outputs. An index that is out of range is each runtime's own to refuse, so the
    /// original does that.
    pub fn run(&mut self, inputs: &BTreeMap<String, Tensor>) -> Result<Vec<Tensor>> {
        self.original.run_named(inputs)?;
        Ok(self.imported.run(inputs)?.into_values().collect())
    }
}

#[derive(Debug)]
pub struct RoundTrip;

/// The states that a function reads are further inputs, and their next values further outputs.
struct Stateless {
    exported: Exported,
    read: Vec<State>,
    updated: Vec<State>,
}

impl Device for RoundTrip {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        Ok(Box::new(RoundTrip))
    }
}

impl Compiler for RoundTrip {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let of_floats = |node: &seafan_graph::Node| {
            node.types[0].dtype.is_float() || function.ty(node.operands[0]).dtype.is_float()
        };
        let mut bitcasts = function.nodes().iter().filter(|node| node.op.is::<Bitcast>());
        if function.roots().next().is_none() || bitcasts.any(of_floats) {
            return Interpreter.plan(function);
        }
        // Spelled out, a draw gives the same numbers from the file.
        let function = function.expand(&|op, _| !op.is::<Uniform>())?;
        let nodes = function.nodes();
        let supplied =
            |&node: &usize| node < function.inputs().len() || nodes[node].op.is::<Read>();
        let leaves: Vec<_> =
            (0..nodes.len()).filter(supplied).map(|node| Value::new(node, 0)).collect();
        let pure = function.cut(&leaves, &function.roots().collect::<Vec<_>>(), Vec::new());

        let g = Graph::new();
        let inputs = pure.inputs().enumerate();
        let inputs: Vec<_> =
            inputs.map(|(at, own)| g.input_of(&at.to_string(), own.ty.clone())).collect();
        Ok(Box::new(Stateless {
            exported: Exported::new(&inputs, &pure.inline(&g, &inputs))?,
            read: function.states().cloned().collect(),
            updated: function.updates().iter().map(|(state, _)| state.clone()).collect(),
        }))
    }
}

impl Plan for Stateless {
    fn run(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
        states: &mut LockedStates,
    ) -> Result<()> {
        let given = inputs.iter().map(|input| Ok(input.to_tensor()?));
        let all = given.chain(self.read.iter().map(|state| states.read(state).fetch()));
        let named = all.enumerate().map(|(at, value)| Ok((at.to_string(), value?)));
        let results = self.exported.run(&named.collect::<Result<_>>()?)?;
        for (output, result) in outputs.iter_mut().zip(&results) {
            output.copy_from(&result.view())?;
        }
        for (state, next) in self.updated.iter().zip(&results[outputs.len()..]) {
            states.write(state).host_bytes_mut()?.copy_from_slice(next.bytes());
        }
        Ok(())
    }

    fn report(&self) -> Report {
        Report::default()
    }
}
