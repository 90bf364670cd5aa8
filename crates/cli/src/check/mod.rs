//! `seafan check`.

mod difference;
mod kernels;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use anyhow::{Result, bail};
use clap::builder::ArgPredicate;
use clap::{Arg, Args};
use seafan::onnx::FileNode;
use seafan::prelude::{Device, Graph, Interpreter};
use serde_json::{Value, json};

pub use self::difference::agree;
use self::difference::{Difference, default_tolerance};
use crate::device::DeviceOptions;
use crate::inputs::Tensors;
use crate::model::{Imported, Model};
use crate::sample::Sample;
use crate::{parse, terminal};

/// Holds the compiled model against the reference interpreter
///
/// If an output differs, this names the first node that does, and the exit status is 1. Without
/// --inputs, they are random. The interpreter is slow, so keep the sizes small.
#[derive(Args)]
#[command(mut_arg("model", optional_with_kernels))]
pub struct Check {
    #[command(flatten)]
    sample: Sample,
    /// The relative error to allow in floats [default: 1e-3 for a model in f32]
    #[arg(long, value_name = "T", value_parser = parse::not_negative)]
    tolerance: Option<f64>,
    /// Check seeded random operators, float and quantized, in place of a model
    ///
    /// With a PATTERN, only the cases that have it in their names run. SEAFAN_SEEDS=A..B chooses
    /// the seeds, and SEAFAN_LEVEL the instruction set.
    #[arg(long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["model", "inputs", "rounding", "size", "seed", "tolerance"])]
    #[arg(conflicts_with = "TableOptions")]
    kernels: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: DeviceOptions,
}

/// The default only fills the field, which is then never read.
fn optional_with_kernels(model: Arg) -> Arg {
    let model = model.required(false).required_unless_present("kernels");
    model.default_value_if("kernels", ArgPredicate::IsPresent, "-")
}

impl Check {
    pub fn execute(self) -> Result<()> {
        if let Some(pattern) = &self.kernels {
            return kernels::check(pattern, &*self.device.open()?, self.json);
        }
        let model = self.sample.source.open()?;
        let inputs = self.sample.inputs(&model, None)?;
        let verdict = Verdict::reach(&model, &inputs, &*self.device.open()?, self.tolerance)?;
        if self.json {
            terminal::print_json(&verdict.json())?;
        } else {
            let row = |(name, difference): &(&str, Difference)| {
                [format!("`{name}`"), difference.to_string()]
            };
            terminal::print(&terminal::table("<<", verdict.outputs.iter().map(row)))?;
        }
        verdict.as_result()
    }
}

struct Verdict<'m> {
    tolerance: f64,
    outputs: Vec<(&'m str, Difference)>,
    /// The first node that differs, and the tensor in which it does.
    culprit: Option<(FileNode<'m>, &'m str, Difference)>,
}

impl<'m> Verdict<'m> {
    fn reach(
        model: &'m Model,
        inputs: &Tensors,
        device: &dyn Device,
        tolerance: Option<f64>,
    ) -> Result<Verdict<'m>> {
        let g = Graph::new();
        let imported = model.build_for(&g, inputs)?;
        let function = g.compile(imported.inputs(), imported.outputs()).function()?;
        let tolerance = tolerance.unwrap_or_else(|| default_tolerance(&function));
        let compare = |names: &[&str]| -> Result<Vec<Difference>> {
            let declare = || g.compile(imported.inputs(), names.iter().map(|n| imported.tensor(n)));
            let (mut tried, mut reference) = (declare().on(device)?, declare().on(Interpreter)?);
            let pairs = tried.run_named(inputs)?.iter().zip(reference.run_named(inputs)?);
            Ok(pairs.map(|(got, wanted)| Difference::between(got, wanted, tolerance)).collect())
        };

        let names: Vec<_> = model.outputs().iter().map(|port| &*port.name).collect();
        let outputs: Vec<_> = names.iter().copied().zip(compare(&names)?).collect();
        let differing = outputs.iter().filter(|(_, difference)| !difference.agrees());
        let suspects = leading_to(model, &imported, differing.map(|(name, _)| *name).collect());
        let mut culprit = None;
        if !suspects.is_empty() {
            let names: Vec<_> = suspects.iter().map(|(_, name)| *name).collect();
            let mut compared = suspects.into_iter().zip(compare(&names)?);
            culprit = compared.find(|(_, difference)| !difference.agrees());
        }
        let culprit = culprit.map(|((node, tensor), difference)| (node, tensor, difference));
        Ok(Verdict { tolerance, outputs, culprit })
    }

    fn agrees(&self) -> bool {
        self.outputs.iter().all(|(_, difference)| difference.agrees())
    }

    fn as_result(&self) -> Result<()> {
        match &self.culprit {
            _ if self.agrees() => Ok(()),
            Some((FileNode { name, operator, .. }, tensor, difference)) => {
                bail!(
                    "the first node that differs is `{name}` ({operator}): `{tensor}` {difference}"
                )
            }
            None => bail!(
                "an output differs, but no node does when every tensor is fetched. That keeps \
                 nodes from fusing and from sharing memory, so the fault is likely in one of those"
            ),
        }
    }

    fn json(&self) -> Value {
        let outputs = self.outputs.iter().map(|(name, difference)| difference.json(name));
        let culprit = self.culprit.as_ref().map(|(node, tensor, difference)| {
            json!({ "name": node.name, "operator": node.operator, "output": difference.json(tensor) })
        });
        json!({
            "agrees": self.agrees(),
            "tolerance": self.tolerance,
            "outputs": Value::from_iter(outputs),
            "first_node": culprit,
        })
    }
}

/// The `needed` tensors and all that they come from, each with its node, in the file's order.
fn leading_to<'m>(
    model: &'m Model,
    imported: &Imported<'_>,
    mut needed: HashSet<&'m str>,
) -> Vec<(FileNode<'m>, &'m str)> {
    let mut found = Vec::new();
    for node in model.nodes().into_iter().rev() {
        let used: Vec<_> =
            node.outputs.iter().rev().filter(|&name| needed.contains(name)).collect();
        if !used.is_empty() {
            needed.extend(&node.inputs);
        }
        // A sequence is no tensor, and can't be fetched.
        let tensors = used.into_iter().filter(|name| imported.tensor(name).check().is_ok());
        found.extend(tensors.map(|&name| (node.clone(), name)));
    }
    found.reverse();
    found
}
