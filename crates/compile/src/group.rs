//! A fused group, as a straight-line program over one shape.

use std::fmt;

use seafan_graph::Operation;
use seafan_graph::primitives::{Combine, Elementwise};
use seafan_tensor::{DType, Layout, Scalar, Sizes};
use smallvec::SmallVec;

use crate::View;

/// Elementwise operations and trailing reductions over one shape, which all its layouts have.
/// If it loads from a buffer that it stores to, it does so at the same positions.
#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The shape of the loop.
    pub shape: Sizes,
    /// The axes that its reducing stores reduce.
    pub reduced: Vec<usize>,
    /// Each comes after its operands.
    pub instructions: Vec<Instruction>,
    /// Its results.
    pub stores: Vec<Store>,
}

/// One value of a group.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The value's type.
    pub dtype: DType,
    /// Where it comes from.
    pub expr: Expr,
}

/// How an instruction gets its value. Operands are the numbers of earlier instructions.
#[derive(Clone, Debug)]
pub enum Expr {
    /// From memory.
    Load(View),
    /// It is the same everywhere.
    Constant(Scalar),
    /// It is each element's position in this layout.
    Position(Layout),
    /// From a function.
    Apply(Elementwise, SmallVec<[usize; 3]>),
    /// From a value of another type.
    Cast(usize),
}

/// One result of a group.
#[derive(Clone, Debug)]
pub struct Store {
    /// The instruction whose value it is.
    pub value: usize,
    /// Where it goes. A reduction has stride 0 on the reduced axes.
    pub view: View,
    /// Makes it a reduction.
    pub combine: Option<Combine>,
}

impl Group {
    /// Fills `to` from a load, a constant or positions.
    pub fn filling(to: &View, expr: Expr) -> Group {
        Group {
            shape: to.layout.shape.clone(),
            reduced: Vec::new(),
            instructions: vec![Instruction { dtype: to.dtype, expr }],
            stores: vec![Store { value: 0, view: to.clone(), combine: None }],
        }
    }

    /// The views that it loads.
    pub(crate) fn loads(&self) -> impl Iterator<Item = &View> {
        self.instructions.iter().filter_map(|instruction| match &instruction.expr {
            Expr::Load(view) => Some(view),
            _ => None,
        })
    }

    /// Whether any store reduces.
    pub fn reduces(&self) -> bool {
        self.stores.iter().any(|store| store.combine.is_some())
    }

    pub(crate) fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let loads =
            self.instructions.iter_mut().filter_map(|instruction| match &mut instruction.expr {
                Expr::Load(view) => Some(view),
                _ => None,
            });
        loads.chain(self.stores.iter_mut().map(|store| &mut store.view))
    }

    /// The same group, which must not reduce, with its axes put in `order` and then reshaped, if
    /// all its layouts allow that.
    pub(crate) fn reshaped(&self, order: &[usize], shape: &[usize]) -> Option<Group> {
        let mut group = Group { shape: shape.into(), ..self.clone() };
        let positions =
            group.instructions.iter_mut().filter_map(|instruction| match &mut instruction.expr {
                Expr::Load(View { layout, .. }) | Expr::Position(layout) => Some(layout),
                _ => None,
            });
        for layout in positions.chain(group.stores.iter_mut().map(|store| &mut store.view.layout)) {
            *layout = layout.permuted(order).reshaped(shape)?;
        }
        Some(group)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fused {:?}", self.shape)?;
        for Instruction { dtype, expr } in &self.instructions {
            match expr {
                Expr::Apply(function, _) => write!(f, " {}", function.name())?,
                Expr::Cast(_) => write!(f, " {dtype}")?,
                Expr::Load(_) | Expr::Constant(_) | Expr::Position(_) => {}
            }
        }
        self.stores
            .iter()
            .filter_map(|store| store.combine)
            .try_for_each(|combine| write!(f, " {combine:?}"))
    }
}
