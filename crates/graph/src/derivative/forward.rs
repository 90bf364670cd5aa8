//! Forward mode, Jacobians and Hessians, all from the reverse rules.

use super::check_differentiable;
use crate::primitives::Span;
use crate::{Shape, Var};

/// The most passes of a Jacobian that run together. Each needs the memory of a gradient.
const PASSES_AT_ONCE: usize = 64;

impl<'g> Var<'g> {
    /// The Jacobian-vector product, or forward mode: this value's tangent, where each source moves
    /// along the tangent that it is paired with.
    #[track_caller]
    pub fn jvp(self, tangents: &[(Var<'g>, Var<'g>)]) -> Var<'g> {
        let (g, (sources, seeds)) = (self.graph(), split(tangents));
        g.try_call("jvp", &[&[self], &sources[..], &seeds].concat(), || {
            check_differentiable(self, &sources)?;
            tangents.iter().try_for_each(|(x, tangent)| x.ty().unify(&tangent.ty()).map(drop))?;
            // The pullback is linear in its seed, so its own pullback there is its transpose.
            // The first is then dead code, unless a rule asks where its seed is zero. This one
            // is next to nothing, but nowhere zero.
            let (zero, seeds) = (self.full_like(0), seeds.iter().copied().map(Some));
            let transposed = g.pullback_through(
                &[self.full_like(1e-20)],
                &[true],
                &seeds.collect::<Vec<_>>(),
                |seed| Var::or_zeros(g.pullback(&[(self, seed[0])], &sources), &sources),
            );
            Ok(transposed[0].unwrap_or(zero))
        })
    }

    /// The product of this scalar's Hessian with a vector, which has one part for each source.
    /// The Hessian is never formed.
    #[track_caller]
    pub fn hvp(self, vector: &[(Var<'g>, Var<'g>)]) -> Vec<Var<'g>> {
        let (g, (sources, parts)) = (self.graph(), split(vector));
        let checked = g.try_call("hvp", &[&[self], &sources[..], &parts].concat(), || {
            vector.iter().try_for_each(|(x, part)| x.ty().unify(&part.ty()).map(drop))?;
            Ok(self)
        });
        g.call("hvp", &[self], || {
            let roots: Vec<_> = checked.grads(&sources).into_iter().zip(parts).collect();
            Var::or_zeros(g.pullback(&roots, &sources), &sources)
        })
    }

    /// The derivative of each element by each element of `x`: this shape, followed by that of `x`.
    /// It maps a backward pass over this value's elements. Where each row of this value follows from
    /// its own row of the inputs, as the losses of a batch do, a pass covers only its row.
    #[track_caller]
    pub fn jacobian(self, x: Var<'g>) -> Var<'g> {
        self.graph().try_call("jacobian", &[self, x], || {
            check_differentiable(self, &[x])?;
            let passes = |y: Var<'g>, x| y.for_each_element(|unit| y.vjp(unit, &[x])[0]);
            let rows = self.for_each_row(x, passes).unwrap_or_else(|| passes(self, x));
            Ok(rows.reshape(joined(self, x)))
        })
    }

    /// [`Var::jacobian`] by one forward pass for each element of `x`, which is quicker if that has
    /// fewer elements than this.
    #[track_caller]
    pub fn forward_jacobian(self, x: Var<'g>) -> Var<'g> {
        self.graph().try_call("jacobian", &[self, x], || {
            check_differentiable(self, &[x])?;
            let columns = x.for_each_element(|unit| self.jvp(&[(x, unit)]));
            Ok(columns
                .reshape([x.shape().count(), self.shape().count()])
                .t()
                .reshape(joined(self, x)))
        })
    }

    /// The second derivatives of this scalar: the shape of `x`, twice.
    #[track_caller]
    pub fn hessian(self, x: Var<'g>) -> Var<'g> {
        self.graph().call("hessian", &[self, x], || self.grad([x])[0].jacobian(x))
    }

    /// Stacks `function` of each tensor like this one that has a single 1 among zeros.
    fn for_each_element(self, function: impl FnOnce(Var<'g>) -> Var<'g>) -> Var<'g> {
        let (g, count) = (self.graph(), self.shape().count());
        let positions = g.arange(&count).reshape(self.shape());
        let each = |at: &[Var<'g>]| vec![function(positions.equal(at[0]).cast(self.dtype()))];
        let rounds = (&count + (PASSES_AT_ONCE - 1)) / PASSES_AT_ONCE;
        if rounds.bounds().1 <= 1 {
            return g.vmap(&[g.arange(count)], each)[0];
        }
        let width = (&count + &rounds - 1) / &rounds;
        let all = g.arange(&rounds * &width).reshape([rounds, width]);
        let stacked = g.scan(&[], &[all], |_, own| (Vec::new(), g.vmap(own, each))).1[0];
        let shape = [&[all.shape().count()], stacked.shape().get(2..).unwrap_or_default()].concat();
        stacked.reshape(shape).slice_span(0, Span::new(0, count))
    }
}

fn split<'g>(pairs: &[(Var<'g>, Var<'g>)]) -> (Vec<Var<'g>>, Vec<Var<'g>>) {
    pairs.iter().copied().unzip()
}

fn joined(first: Var<'_>, second: Var<'_>) -> Shape {
    first.shape().iter().chain(second.shape().iter()).collect()
}
