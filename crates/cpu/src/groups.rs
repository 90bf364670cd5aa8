//! Restates a fused group in the kernels' terms.

use seafan_compile::{Expr, Group, View};
use seafan_graph::Operation;
use seafan_graph::primitives::Combine;
use seafan_kernels::Buffer;
use seafan_kernels::fused::{self, Function};

use crate::kernels::Piece;

/// Adds the group's buffers to `reads` and `writes`, which its loads and stores then index.
pub(crate) fn translate(
    group: &Group,
    reads: &mut Vec<Piece>,
    writes: &mut Vec<Piece>,
) -> fused::Group {
    let store = |store: &seafan_compile::Store| fused::Store {
        value: store.value,
        buffer: place(writes, &store.view),
        layout: store.view.layout.clone(),
        combine: store.combine.map(combine),
    };
    let stores = group.stores.iter().map(store).collect();
    let mut expr = |expr: &Expr| match expr {
        Expr::Load(view) => {
            let written = writes.iter().position(|piece| piece.buffer == view.buffer);
            fused::Expr::Load(
                written.map_or_else(|| Buffer::Read(place(reads, view)), Buffer::Write),
                view.layout.clone(),
            )
        }
        Expr::Constant(value) => fused::Expr::Constant(*value),
        Expr::Position(layout) => fused::Expr::Index(layout.clone()),
        Expr::Apply(function, operands) => fused::Expr::Apply(
            Function::named(function.name()).expect("only known functions fuse"),
            operands.clone(),
        ),
        Expr::Cast(operand) => fused::Expr::Cast(*operand),
    };
    let instructions = group
        .instructions
        .iter()
        .map(|own| fused::Instruction { dtype: own.dtype, expr: expr(&own.expr) })
        .collect();
    fused::Group {
        shape: group.shape.clone(),
        reduced: group.reduced.clone(),
        instructions,
        stores,
    }
}

fn place(pieces: &mut Vec<Piece>, view: &View) -> usize {
    pieces.iter().position(|piece| piece.buffer == view.buffer).unwrap_or_else(|| {
        pieces.push(Piece::whole(view));
        pieces.len() - 1
    })
}

pub(crate) fn combine(combine: Combine) -> fused::Combine {
    match combine {
        Combine::Sum => fused::Combine::Sum,
        Combine::Product => fused::Combine::Product,
        Combine::Max => fused::Combine::Max,
        Combine::Min => fused::Combine::Min,
    }
}
