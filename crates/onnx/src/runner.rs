//! Runs a model on named tensors, whatever its inputs decide.

use std::collections::BTreeMap;

use seafan_graph::{Device, Graph, Program, Result};
use seafan_tensor::Tensor;

use crate::import::{self, Assumptions, Request};
use crate::{Imported, Model};

/// How many programs a runner keeps. The one unused for longest goes first.
const KEPT_PROGRAMS: usize = 16;

/// A model on a device.
///
/// Most models compile to one [`Program`]. Where a value that comes from the inputs decides an axis
/// or a rank, there is one for each such value, and this finds the right one.
pub struct Runner {
    model: Model,
    device: Box<dyn Device>,
    /// The most recently used is last.
    programs: Vec<Compiled>,
}

struct Compiled {
    assumptions: Assumptions,
    /// Tells whether some inputs give the values that decided the graph's form.
    probe: Option<Program>,
    program: Program,
}

impl Compiled {
    fn serves(&mut self, inputs: &BTreeMap<String, Tensor>) -> bool {
        let holds = |probe: &mut Program| {
            probe.run_named(inputs).is_ok_and(|all| all[0] == Tensor::scalar(true))
        };
        self.assumptions.hold_for(inputs) && self.probe.as_mut().is_none_or(holds)
    }
}

impl Model {
    /// Readies it to run on `device`. The first run compiles it.
    pub fn on(&self, device: impl Device + 'static) -> Runner {
        Runner { model: self.clone(), device: Box::new(device), programs: Vec::new() }
    }

    /// Like [`Model::build_for`], which uses the interpreter, where the value that decides a rank
    /// takes real work to compute.
    pub fn build_on<'g>(
        &self,
        g: &'g Graph,
        inputs: &BTreeMap<String, Tensor>,
        device: &dyn Device,
    ) -> Result<Imported<'g>> {
        self.check_names(inputs)?;
        Ok(import::build_on(
            &self.0,
            g,
            Request { known: Some(inputs), ..Request::default() },
            device,
        ))
    }
}

impl Runner {
    /// Computes all the outputs, by name.
    pub fn run(&mut self, inputs: &BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Tensor>> {
        let names: Vec<String> =
            self.model.outputs().iter().map(|port| port.name.clone()).collect();
        let outputs = self.program_for(inputs)?.run_named(inputs)?;
        Ok(names.into_iter().zip(outputs.iter().cloned()).collect())
    }

    /// The program for these inputs, compiled now if it is new.
    pub fn program_for(&mut self, inputs: &BTreeMap<String, Tensor>) -> Result<&mut Program> {
        match self.programs.iter_mut().rposition(|own| own.serves(inputs)) {
            Some(found) => self.programs[found..].rotate_left(1),
            None => {
                let g = Graph::new();
                let imported = self.model.build_on(&g, inputs, &*self.device)?;
                let compile = |outputs| g.compile(imported.inputs(), outputs).on(&*self.device);
                let program = compile(imported.unchecked_outputs())?;
                let probe = imported.holds.map(|holds| compile(vec![holds])).transpose()?;
                if self.programs.len() == KEPT_PROGRAMS {
                    self.programs.remove(0);
                }
                self.programs.push(Compiled { assumptions: imported.assumptions, probe, program });
            }
        }
        Ok(&mut self.programs.last_mut().expect("it was just put last").program)
    }
}
