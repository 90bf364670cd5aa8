//! Fourier transforms.

use seafan_compile::{Call, Demands, Order};
use seafan_graph::composites::{Fourier, Signal};
use seafan_graph::{Node, Op, Type};
use seafan_kernels::Level;
use seafan_kernels::fourier::Transform;

use crate::family::{Chosen, Family, number};

pub(crate) const FAMILY: Family = Family { keeps, demands, choose };

fn keeps(op: &Op, _: &[Type]) -> bool {
    op.is::<Fourier>()
}

fn demands(node: &Node) -> Option<Demands> {
    node.op.is::<Fourier>().then(|| Demands::new(Order::RowMajor, Order::RowMajor))
}

fn choose(call: &Call, _: Level) -> Option<Chosen> {
    let &Fourier { ref signal, inverse, scaled } = call.node.op.get()?;
    let (x, count) = (&call.operands[0], |sizes: &[usize]| sizes.iter().product::<usize>());
    let shape = &x.layout.shape;
    let sizes = match signal {
        &Signal::Complex(axis) => {
            [count(&shape[..axis]), shape[axis], count(&shape[axis + 1..]) / 2]
        }
        Signal::Real(len) => {
            [count(&shape[..shape.len() - 1 - usize::from(inverse)]), number(len), 1]
        }
    };
    let transform = Transform { sizes, real: matches!(signal, Signal::Real(_)), inverse, scaled };
    Some(Chosen::dense(transform.kernel(x.dtype), call))
}
