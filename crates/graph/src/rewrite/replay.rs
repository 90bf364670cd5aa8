//! Building a function's nodes again, in another graph and through a rule.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::primitives::{Control, Flow, Marker};
use crate::{Function, Graph, Node, Op, Result, State, Type, Value, Var};

/// Given an operation and its new operands, gives the values that replace its results, or `None`
/// to keep it. It sees the nodes in the bodies of branches and loops too, in graphs of their own.
pub type Rule<'r> = dyn for<'g> FnMut(&'g Graph, &Op, &[Var<'g>]) -> Option<Vec<Var<'g>>> + 'r;

/// A graph that simplifies what is built in it.
pub(super) fn simplifying_graph() -> Graph {
    let g = Graph::new();
    g.simplifying.set(true);
    g
}

/// What became of a function's outputs and updates.
pub(super) struct Replayed<'g> {
    pub outputs: Vec<Var<'g>>,
    pub updates: Vec<(State, Var<'g>)>,
}

impl Function {
    /// Builds its nodes in `g`, with `arguments` for its inputs, and gives its outputs there.
    pub fn inline<'g>(&self, g: &'g Graph, arguments: &[Var<'g>]) -> Vec<Var<'g>> {
        if arguments.len() != self.inputs().len() {
            let refused = g.try_call("inline", arguments, || {
                refuse!("it takes {} arguments", self.inputs().len())
            });
            return vec![refused; self.outputs().len()];
        }
        self.replay(g, arguments, &mut |_, _, _| None).outputs
    }

    /// Like [`Function::inline`], with each value passed through `after` once it is built.
    pub(crate) fn inline_through<'g>(
        &self,
        g: &'g Graph,
        arguments: &[Var<'g>],
        after: &dyn Fn(Value, Var<'g>) -> Var<'g>,
    ) -> Vec<Var<'g>> {
        self.replay_through(g, arguments, &mut |_, _, _| None, after).outputs
    }

    /// The function with `rule` applied to each node, simplified.
    pub fn rewrite(&self, rule: &mut Rule<'_>) -> Result<Function> {
        self.rewrite_for(self.input_types(), rule)
    }

    /// [`Function::rewrite`], for inputs of other types.
    pub(super) fn rewrite_for(&self, types: Vec<Type>, rule: &mut Rule<'_>) -> Result<Function> {
        let g = simplifying_graph();
        g.reserve(self.nodes().len());
        let inputs = self.inputs_in(&g, types);
        let Replayed { outputs, updates } = self.replay(&g, &inputs, rule);
        g.function(&inputs, &outputs, &updates)
    }

    pub(crate) fn inputs_in<'g>(&self, g: &'g Graph, types: Vec<Type>) -> Vec<Var<'g>> {
        let declared = self.inputs().zip(self.nodes()).zip(types);
        declared
            .map(|((input, node), ty)| {
                g.with_origin(&node.origin, &[], || g.input_of(&input.name, ty))
            })
            .collect()
    }

    pub(super) fn replay<'g>(
        &self,
        g: &'g Graph,
        arguments: &[Var<'g>],
        rule: &mut Rule<'_>,
    ) -> Replayed<'g> {
        self.replay_through(g, arguments, rule, &|_, var| var)
    }

    pub(super) fn replay_through<'g>(
        &self,
        g: &'g Graph,
        arguments: &[Var<'g>],
        rule: &mut Rule<'_>,
        after: &dyn Fn(Value, Var<'g>) -> Var<'g>,
    ) -> Replayed<'g> {
        let mut results: Vec<SmallVec<[Var<'g>; 2]>> =
            arguments.iter().map(|&argument| [argument].into_iter().collect()).collect();
        let follow = |results: &[SmallVec<[Var<'g>; 2]>], value: Value| {
            results[value.node()][value.result()]
        };
        for node in &self.nodes()[arguments.len()..] {
            let operands: SmallVec<[_; 3]> =
                node.operands.iter().map(|&value| follow(&results, value)).collect();
            let count = node.types.len();
            let built = match operands.iter().find(|operand| operand.check().is_err()) {
                Some(&poisoned) => vec![poisoned; count],
                None => g.with_origin(&node.origin, &operands, || match node.op.get::<Control>() {
                    Some(control) => replay_control(g, control, &operands, count, rule)
                        .unwrap_or_else(|error| vec![g.poison(error); count]),
                    None if node.op.is::<Marker>() => operands.to_vec(),
                    None => rule(g, &node.op, &operands)
                        .unwrap_or_else(|| self.apply_again(g, node, &operands)),
                }),
            };
            // A rule that fails may not know how many results to poison.
            let index = results.len();
            results.push(
                (0..count)
                    .map(|result| {
                        after(Value::new(index, result), built[result.min(built.len() - 1)])
                    })
                    .collect(),
            );
        }
        Replayed {
            outputs: self.outputs().iter().map(|&value| follow(&results, value)).collect(),
            updates: self
                .updates()
                .iter()
                .map(|(state, value)| (state.clone(), follow(&results, *value)))
                .collect(),
        }
    }

    /// Builds one of its nodes on new operands. If those have the types of the old, the type rule
    /// need not run, which for a composite means building its body.
    fn apply_again<'g>(&self, g: &'g Graph, node: &Node, operands: &[Var<'g>]) -> Vec<Var<'g>> {
        let alike = |(new, &old): (&Var<'g>, &Value)| {
            std::ptr::eq(new.graph(), g) && new.peek_type(|ty| ty == self.ty(old))
        };
        let results = match operands.iter().zip(&node.operands).all(alike) {
            true => g.add_typed(&node.op, operands, &node.types),
            false => g.apply(node.op.clone(), operands),
        };
        results.take(node.types.len())
    }
}

/// A branch whose condition is known is inlined, and the other is never built: it may be invalid
/// at these sizes. Otherwise constants move into the bodies, and unused captures go.
fn replay_control<'g>(
    g: &'g Graph,
    control: &Control,
    operands: &[Var<'g>],
    count: usize,
    rule: &mut Rule<'_>,
) -> Result<Vec<Var<'g>>> {
    let (own, captured) = control.split(operands);
    if control.flow == Flow::Cond
        && let Some(condition) = own[0].as_uniform()
    {
        return Ok(control.bodies[usize::from(condition.to_i128() == 0)]
            .replay(g, captured, rule)
            .outputs);
    }

    let parameter_types = match Control::parameter_types(
        &control.flow,
        &own.iter().map(|var| var.ty()).collect::<Vec<_>>(),
    ) {
        Ok(types) => types,
        Err(problem) => return Ok(vec![g.refuse(problem)]),
    };
    let (parameters, mut bodies) = (parameter_types.len(), Vec::new());
    for body in &control.bodies {
        let inner = Graph::new();
        inner.simplifying.set(g.simplifying.get());
        let inputs = body.inputs_in(
            &inner,
            parameter_types.iter().cloned().chain(captured.iter().map(|var| var.ty())).collect(),
        );
        let mut arguments = inputs.clone();
        for (argument, outer) in
            arguments[parameters..].iter_mut().zip(captured).filter(|_| g.simplifying.get())
        {
            if let Some(value) = outer.as_uniform() {
                *argument = inner.full(outer.dtype(), outer.shape(), value);
            }
        }
        bodies.push(inner.inner_function(&inputs, &body.replay(&inner, &arguments, rule).outputs)?);
    }

    let mut used = vec![false; parameters + captured.len()];
    used[..parameters].fill(true);
    for body in &bodies {
        for value in body.nodes().iter().flat_map(|node| &node.operands).chain(body.outputs()) {
            if let Some(input) = used.get_mut(value.node()) {
                *input = true;
            }
        }
    }
    let inputs: Vec<_> =
        (0..used.len()).filter(|&input| used[input]).map(|input| Value::new(input, 0)).collect();
    let bodies =
        bodies.iter().map(|body| Arc::new(body.cut(&inputs, body.outputs(), Vec::new()))).collect();
    let kept = inputs[parameters..].iter().map(|input| captured[input.node() - parameters]);
    let operands: Vec<_> = own.iter().copied().chain(kept).collect();
    let op =
        Control { flow: control.flow.clone(), bodies, captured: inputs.len() - parameters }.into();
    Ok(rule(g, &op, &operands).unwrap_or_else(|| g.apply(op, &operands).take(count)))
}
