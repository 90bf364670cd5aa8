//! Cuts a function where a size depends on data, and keeps each part's plans.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use seafan_tensor::{DType, Sizes, Tensor, TensorView, TensorViewMut};

use super::Few;
use crate::primitives::DefineSize;
use crate::{
    Bindings, Compiler, Error, Function, LockedStates, Origin, Plan, Problem, Report, Result, Type,
    Value,
};

/// How many plans a stage keeps. The one unused for longest goes first.
const KEPT_PLANS: usize = 64;

/// A part of a program whose sizes are all known when it starts. It takes the program's inputs
/// and the outputs of all earlier stages. Only the last updates state.
pub(super) struct Stage {
    function: Function,
    /// The sizes that its first outputs give.
    defines: Vec<(String, Arc<Origin>)>,
    /// The most recently used is last.
    plans: Vec<SizedPlan>,
}

pub(super) struct SizedPlan {
    key: Vec<usize>,
    plan: Box<dyn Plan>,
    outputs: Vec<(DType, Sizes)>,
}

impl Stage {
    fn new(function: Function, defines: Vec<(String, Arc<Origin>)>) -> Stage {
        Stage { function, defines, plans: Vec::new() }
    }

    pub fn split(function: &Function) -> Result<Vec<Stage>> {
        let (earliest, last) = earliest_stages(function)?;
        if last == 0 {
            return Ok(vec![Stage::new(function.clone(), Vec::new())]);
        }
        // Each node runs as late as it can: in the first stage that needs it for a size.
        let nodes = function.nodes();
        let mut stage_of = vec![last; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            if node.op.is::<DefineSize>() {
                stage_of[index] = earliest[index];
            }
            node.operands.iter().for_each(|operand| {
                stage_of[operand.node()] = stage_of[operand.node()].min(stage_of[index])
            });
        }
        // What follows from state and constants alone is not handed on: devices keep it anyway.
        let input_count = function.inputs().len();
        let mut varies = vec![true; input_count];
        for node in &nodes[input_count..] {
            varies.push(node.operands.iter().any(|operand| varies[operand.node()]));
        }

        let mut inputs = function.input_values();
        let mut stages = Vec::new();
        for stage in 0..last {
            let defining =
                |&index: &usize| stage_of[index] == stage && nodes[index].op.is::<DefineSize>();
            let definitions: Vec<usize> = (0..nodes.len()).filter(defining).collect();
            let later = nodes
                .iter()
                .zip(&stage_of)
                .filter(|(_, own)| **own > stage)
                .flat_map(|(node, _)| node.operands.iter().copied());
            let made_here = |value: &Value| {
                value.node() >= input_count
                    && stage_of[value.node()] == stage
                    && varies[value.node()]
            };
            let mut handed: Vec<Value> = later.chain(function.roots()).filter(made_here).collect();
            handed.sort_unstable();
            handed.dedup();

            let outputs: Vec<_> =
                definitions.iter().map(|&index| Value::new(index, 0)).chain(handed).collect();
            let named = |&index: &usize| {
                nodes[index]
                    .op
                    .get()
                    .map(|DefineSize(name)| (name.clone(), nodes[index].origin.clone()))
            };
            let defines = definitions.iter().filter_map(named).collect();
            stages.push(Stage::new(function.cut(&inputs, &outputs, Vec::new()), defines));
            inputs.extend(outputs);
        }
        let function = function.cut(&inputs, function.outputs(), function.updates().to_vec());
        stages.push(Stage::new(function, Vec::new()));
        Ok(stages)
    }

    /// The plan for the sizes in `key`, compiled now if it is new.
    pub fn plan_for(
        &mut self,
        key: &[usize],
        compiler: &mut dyn Compiler,
        bindings: impl FnOnce() -> Result<Bindings>,
    ) -> Result<&mut SizedPlan> {
        match self.plans.iter().rposition(|plan| plan.key == key) {
            Some(found) => self.plans[found..].rotate_left(1),
            None => {
                // Numbers may show that a reshape or a broadcast inside attention does nothing.
                let bound = self.function.bind(&mut bindings()?)?.raise_attention()?;
                bound
                    .updates()
                    .iter()
                    .try_for_each(|(state, next)| state.accepts(bound.ty(*next)))?;
                let concrete = |ty: &Type| {
                    Ok((ty.dtype, ty.sizes().map_err(|problem| Error::Invalid(problem.0))?))
                };
                let outputs = bound
                    .outputs()
                    .iter()
                    .map(|&output| concrete(bound.ty(output)))
                    .collect::<Result<_>>()?;
                let plan = SizedPlan { key: key.to_vec(), plan: compiler.plan(&bound)?, outputs };
                if self.plans.len() == KEPT_PLANS {
                    self.plans.remove(0);
                }
                self.plans.push(plan);
            }
        }
        Ok(self.plans.last_mut().expect("it was just put last"))
    }

    /// The sizes that it defines, read off its results.
    pub fn sizes_from<'a>(
        &'a self,
        results: &'a [Tensor],
    ) -> impl Iterator<Item = Result<(&'a str, usize)>> {
        self.defines.iter().zip(results).map(|((name, origin), result)| {
            let value = result.item::<i64>()?;
            let negative =
                |_| Problem(format!("a size can't be {value}")).at(origin, vec![Type::of(result)]);
            Ok((&**name, usize::try_from(value).map_err(negative)?))
        })
    }

    pub fn time_steps(&mut self, on: bool) {
        self.plans.iter_mut().for_each(|sized| sized.plan.time_steps(on));
    }

    pub fn report(&self) -> Option<Report> {
        self.plans.last().map(|latest| latest.plan.report())
    }
}

/// The first stage in which each node could run, and the last of those. A size is known in the
/// stage after the one that computes it.
fn earliest_stages(function: &Function) -> Result<(Vec<usize>, usize)> {
    let given =
        function.inputs().flat_map(|input| input.ty.shape.iter()).filter_map(|dim| dim.name());
    let mut known_from: FxHashMap<&str, usize> = given.map(|name| (name, 0)).collect();
    let (mut earliest, mut last) = (Vec::<usize>::new(), 0);
    let mut fixed = Bindings::default();
    known_from.keys().for_each(|name| fixed.set(name, 1));
    for node in function.nodes() {
        // Nodes that use only the inputs' sizes, which is nearly all, share one set of bindings.
        Function::visit_sizes(node, &mut fixed);
        let mut stage =
            node.operands.iter().map(|operand| earliest[operand.node()]).max().unwrap_or(0);
        for name in fixed.unbound() {
            let unknown = || {
                Problem(format!("no input gives the size `{name}`"))
                    .at(&node.origin, function.operand_types(node))
            };
            stage = stage.max(*known_from.get(name).ok_or_else(unknown)?);
        }
        if fixed.unbound().next().is_some() {
            fixed.forget_unbound();
        }
        if let Some(DefineSize(name)) = node.op.get() {
            known_from.insert(name, stage + 1);
            last = last.max(stage + 1);
        }
        earliest.push(stage);
    }
    Ok((earliest, last))
}

impl SizedPlan {
    /// Writes its first outputs into the caller's `buffers`, and the rest at their places in `own`,
    /// replacing the tensors there that have other shapes.
    pub fn run(
        &mut self,
        inputs: &[TensorView<'_>],
        buffers: &mut [TensorViewMut<'_>],
        own: &mut Vec<Tensor>,
        states: &mut LockedStates,
    ) -> Result<()> {
        for (index, (dtype, shape)) in self.outputs.iter().enumerate() {
            if own.len() == index {
                own.push(Tensor::zeros(*dtype, [0])?);
            }
            match buffers.get(index) {
                Some(buffer) if (buffer.dtype(), buffer.shape()) != (*dtype, shape) => {
                    let (ty, given) =
                        (Type::new(*dtype, &shape[..]), Type::new(buffer.dtype(), buffer.shape()));
                    return Err(Error::Invalid(format!(
                        "output {index} is {ty}, but its buffer is {given}"
                    )));
                }
                None if own[index].shape() != &shape[..] => {
                    own[index] = Tensor::zeros(*dtype, shape)?
                }
                None => _ = own[index].unshare()?,
                Some(_) => {}
            }
        }
        let rest = own[buffers.len()..].iter_mut().map(Tensor::view_mut);
        let mut outputs: Few<_> =
            buffers.iter_mut().map(TensorViewMut::reborrow).chain(rest).collect();
        self.plan.run(inputs, &mut outputs, states)
    }
}
