//! Runs a model on named tensors, whatever its inputs decide.

use std::collections::BTreeMap;

use seafan_graph::{Device, Graph, Program, Result};
use seafan_tensor::Tensor;

use crate::Model;
use crate::import::Assumptions;

/// How many programs a runner keeps. The one unused for longest goes first.
const KEPT_PROGRAMS: usize = 16;

/// A model on a device.
///
/// Most models compile to one [`Program`]. Where an input's value decides an axis or a rank, there
/// is one for each such value, and this finds the right one.
pub struct Runner {
    model: Model,
    device: Box<dyn Device>,
    /// The most recently used is last.
    programs: Vec<(Assumptions, Program)>,
}

impl Model {
    /// Readies it to run on `device`. The first run compiles it.
    pub fn on(&self, device: impl Device + 'static) -> Runner {
        Runner { model: self.clone(), device: Box::new(device), programs: Vec::new() }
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
        match self.programs.iter().rposition(|(assumptions, _)| assumptions.hold_for(inputs)) {
            Some(found) => self.programs[found..].rotate_left(1),
            None => {
                let g = Graph::new();
                let imported = self.model.build_for(&g, inputs)?;
                let program = g.compile(imported.inputs(), imported.outputs()).on(&*self.device)?;
                if self.programs.len() == KEPT_PROGRAMS {
                    self.programs.remove(0);
                }
                self.programs.push((imported.assumptions, program));
            }
        }
        Ok(&mut self.programs.last_mut().expect("it was just put last").1)
    }
}
