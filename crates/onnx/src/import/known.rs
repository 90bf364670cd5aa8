//! Values that decide the graph's form, and so must be known while it is built.

use std::collections::{BTreeMap, BTreeSet};

use seafan_graph::{Check, Dim, Interpreter, Var, ensure, refuse};
use seafan_tensor::{DType, Tensor};

use super::Importer;
use crate::views::row;

/// An input with more elements is data, and never decides the graph's form.
const MOST_DECIDING_ELEMENTS: usize = 1024;

/// The most elements of a tensor that gives axes, sizes or a mode.
const LONGEST_LIST: usize = 1 << 16;

/// The most entries of a list of sizes that comes from the inputs.
const MOST_SIZES: usize = 64;

/// Sizes that come from data are clamped to this, which stands for "to the end" as well as any.
const GREATEST_SIZE: i64 = 1 << 47;

/// What an imported graph took for granted about its inputs.
#[derive(Default)]
pub(crate) struct Assumptions {
    names: Vec<String>,
    shapes: BTreeMap<String, Vec<usize>>,
    values: BTreeMap<String, Tensor>,
}

impl Assumptions {
    /// An input that has an initializer may be given or not, and the graph differs.
    pub(super) fn for_names_of(inputs: Option<&BTreeMap<String, Tensor>>) -> Assumptions {
        Assumptions {
            names: inputs.into_iter().flat_map(BTreeMap::keys).cloned().collect(),
            ..Assumptions::default()
        }
    }

    pub(super) fn assume_shape(&mut self, name: &str, value: &Tensor) {
        self.shapes.insert(name.into(), value.shape().into());
    }

    pub fn hold_for(&self, inputs: &BTreeMap<String, Tensor>) -> bool {
        self.names.iter().eq(inputs.keys())
            && self.shapes.iter().all(|(name, shape)| inputs[name].shape() == shape)
            && self.values.iter().all(|(name, value)| inputs[name] == *value)
    }
}

fn check_length(count: Option<usize>) -> Check<()> {
    let fits = count.is_none_or(|count| count <= LONGEST_LIST);
    ensure!(fits, "a list of axes or sizes may have at most {LONGEST_LIST} entries");
    Ok(())
}

impl<'g> Importer<'_, 'g> {
    fn input_vars(&self) -> Vec<Var<'g>> {
        self.inputs.iter().map(|(_, var)| *var).collect()
    }

    /// The inputs whose elements `var` depends on, unless it depends on a loop's variable too.
    fn sources(&self, var: Var<'g>) -> Option<Vec<&(String, Var<'g>)>> {
        let function = self.g.function(&self.input_vars(), &[var], &[]).ok()?;
        let used =
            function.nodes().iter().flat_map(|node| &node.operands).chain(function.outputs());
        let used: BTreeSet<usize> = used.map(|value| value.node()).collect();
        Some(used.into_iter().filter_map(|node| self.inputs.get(node)).collect())
    }

    pub(super) fn value(&self, var: Var<'g>) -> Check<Tensor> {
        check_length(var.ty().count())?;
        let value = self.evaluate(var)?;
        check_length(Some(value.len()))?;
        Ok(value)
    }

    fn evaluate(&self, var: Var<'g>) -> Check<Tensor> {
        if let Some(constant) = var.check()?.as_constant().or_else(|| var.eval().ok()) {
            return Ok(constant);
        }
        let what = format!("a tensor of {} decides an axis, a rank or a mode", var.ty());
        let Some(sources) = self.sources(var) else {
            refuse!("{what}, but is not known before the model runs")
        };
        let Some(known) = self.known else {
            refuse!(
                "{what}, and comes from the inputs: build the model for its inputs, or use a runner"
            )
        };
        let mut assumptions = self.assumptions.borrow_mut();
        for (name, _) in sources {
            ensure!(
                known[name].len() <= MOST_DECIDING_ELEMENTS,
                "{what}, but depends on the data in `{name}`"
            );
            assumptions.values.insert(name.clone(), known[name].clone());
        }
        known.iter().for_each(|(name, value)| assumptions.assume_shape(name, value));
        Ok(self.g.compile(self.input_vars(), [var]).on(Interpreter)?.run_named(known)?[0].clone())
    }

    pub(super) fn sizes(&self, var: Var<'g>) -> Check<Vec<Dim>> {
        ensure!(var.dtype().is_integer(), "sizes must be integers, not {}", var.dtype());
        check_length(var.ty().count())?;
        if let Some(sizes) = var.as_sizes() {
            return Ok(sizes);
        }
        // With numbers for an input such as a shape, more can be seen at compile time.
        let short_lists = |sources: Vec<&(String, Var<'g>)>| {
            !sources.is_empty()
                && sources.iter().all(|(_, input)| {
                    input.rank() <= 1 && input.ty().count().is_some_and(|count| count <= MOST_SIZES)
                })
        };
        let Some(sources) = self.sources(var) else {
            refuse!("a size changes from one round of a loop to the next")
        };
        let decided = self.known.is_some() && short_lists(sources);
        if let Ok(value) = if decided { self.value(var) } else { var.eval().map_err(Into::into) } {
            return Ok(value.cast_to_vec::<i64>().into_iter().map(Dim::from).collect());
        }

        let Some(count @ ..=MOST_SIZES) = var.ty().count() else {
            refuse!("the number of sizes in {} is not known, or too large", var.ty())
        };
        // A name is never negative, so each element is the difference of two.
        let element = |index: usize| {
            let value = row(var.cast(DType::I64).flatten(0), index);
            let value = value.maximum(-GREATEST_SIZE).minimum(GREATEST_SIZE);
            Ok(value.maximum(0).to_size()? - (-value).maximum(0).to_size()?)
        };
        (0..count).map(element).collect()
    }
}
