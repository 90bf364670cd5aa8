//! Turns the updates that layers attach to their values into declared updates.

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_tensor::Tensor;

use super::replay::{Replayed, simplifying_graph};
use crate::primitives::{Effect, Stream};
use crate::{Error, Function, Problem, Result, State, Value, Var};

impl Function {
    /// The function with its attached updates declared, and its random sources advanced.
    pub(crate) fn declare_effects(&self) -> Result<Function> {
        let g = simplifying_graph();
        let inputs = self.inputs_in(&g, self.inputs().map(|input| input.ty.clone()).collect());
        let one_step = Tensor::new([2], [0u64, 1])?;
        let mut attached: Vec<(usize, State, Value)> = Vec::new();
        let Replayed { outputs, mut updates } =
            self.replay(&g, &inputs, &mut |own, op, operands| {
                if let Some(Stream(state)) = op.get() {
                    let next = own.state(state) + own.constant(one_step.clone());
                    attached.push((0, state.clone(), next.value()));
                    return Some(vec![own.state(state)]);
                }
                let Effect { state, order } = op.get()?;
                if !std::ptr::eq(own, &g) {
                    return Some(vec![own.refuse(Problem(format!(
                        "`{}` can't be updated inside a loop or a branch",
                        state.name()
                    )))]);
                }
                attached.push((*order, state.clone(), operands[1].value()));
                Some(vec![operands[0]])
            });

        let mut seen = FxHashSet::default();
        attached.sort_by_key(|(order, ..)| *order);
        attached.retain(|(order, state, next)| {
            *next != g.state(state).value() && seen.insert((*order, state.clone()))
        });
        let declared = updates.len();
        let mut places: FxHashMap<State, usize> =
            updates.iter().map(|(state, _)| state.clone()).zip(0..).collect();
        for (_, state, next) in attached {
            let next = Var::new(&g, next);
            match places.get(&state) {
                None => {
                    places.insert(state.clone(), updates.len());
                    updates.push((state, next));
                }
                Some(&place) if place < declared => {
                    return Err(Error::Invalid(format!(
                        "`{}` is updated both by a layer and by the program",
                        state.name()
                    )));
                }
                // A layer that is used twice updates twice: the second starts from the first.
                Some(&place) => {
                    let step =
                        g.function(&[&inputs[..], &[g.state(&state)]].concat(), &[next], &[])?;
                    updates[place].1 =
                        step.inline(&g, &[&inputs[..], &[updates[place].1]].concat())[0];
                }
            }
        }
        g.function(&inputs, &outputs, &updates)
    }
}
