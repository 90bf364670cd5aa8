//! Chooses what runs each step.

use seafan_compile::{Call, Demands, Order, Step, Target, Work};
use seafan_graph::primitives::Control;
use seafan_graph::{Node, Op, Result, Type};
use seafan_kernels::{Level, fused};

use crate::control::Nested;
use crate::fallible::{interpreted, routine};
use crate::family::{Chosen, Family, Piece, on_pieces};
use crate::machine::Machine;
use crate::windows::check_room_for_lines;
use crate::{
    attention, contractions, extremes, forest, movement, narrow, norm, ordered, pooling, quantized,
    resample, staging, tied,
};

const FAMILIES: &[Family] = &[
    contractions::FAMILY,
    attention::FAMILY,
    extremes::FAMILY,
    narrow::FAMILY,
    norm::FAMILY,
    ordered::FAMILY,
    quantized::FAMILY,
    staging::FAMILY,
    movement::FAMILY,
    pooling::FAMILY,
    tied::FAMILY,
    forest::FAMILY,
    resample::FAMILY,
    #[cfg(feature = "fft")]
    crate::fourier::FAMILY,
    #[cfg(feature = "linalg")]
    crate::linalg::FAMILY,
];

/// Whether a composite has a kernel, for operands of these types.
pub(crate) fn keeps(op: &Op, operands: &[Type]) -> bool {
    FAMILIES.iter().any(|family| (family.keeps)(op, operands))
}

pub(crate) struct CpuTarget(pub Level);

impl Target for CpuTarget {
    fn demands(&self, node: &Node) -> Demands {
        let own = FAMILIES.iter().find_map(|family| (family.demands)(node));
        own.unwrap_or_else(|| Demands::new(Order::RowMajor, Order::RowMajor).fallible())
    }

    fn epilogue_columns(&self, call: &Call) -> Option<usize> {
        contractions::epilogue_columns(call)
    }

    fn flops(&self, call: &Call) -> u64 {
        let chosen = FAMILIES.iter().find_map(|family| (family.choose)(call, self.0));
        chosen.map_or(0, |own| own.action.report()[0].flops)
    }

    fn takes_sequel(&self, before: Option<&Call>, call: &Call) -> bool {
        staging::can_follow(before, call)
    }
}

pub(crate) fn choose(step: &Step, machine: &Machine) -> Result<Chosen> {
    let level = machine.level;
    if let Some(sequel) = &step.sequel {
        return Ok(staging::after(&step.work, sequel, level).expect("it was seen to follow"));
    }
    let call = match &step.work {
        Work::Call(call) => check_room_for_lines(call).map(|()| call)?,
        Work::Group(group) => {
            let (mut reads, mut writes) = (Vec::new(), Vec::new());
            let kernel = fused::kernel(on_pieces(group, &mut reads, &mut writes), level);
            return Ok(Chosen::kernel(kernel, reads, writes));
        }
        Work::Copy(from, to) => {
            let kernel =
                seafan_kernels::movement::copy(level, from.dtype, &from.layout, &to.layout);
            return Ok(Chosen::kernel(kernel, vec![Piece::whole(from)], vec![Piece::whole(to)]));
        }
    };
    Ok(if let Some(chosen) = FAMILIES.iter().find_map(|family| (family.choose)(call, level)) {
        chosen
    } else if let Some(control) = call.node.op.get::<Control>() {
        Chosen::dense(Nested::compile(control, call, machine)?, call)
    } else if let Some(own) = routine(call) {
        Chosen::dense(own, call)
    } else {
        Chosen::dense(interpreted(call), call)
    })
}
