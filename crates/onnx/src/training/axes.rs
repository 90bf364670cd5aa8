//! The axes that each operator leaves alone: along them it does the same to every slice, and no
//! slice affects another. An operator that isn't listed here leaves none alone.

use seafan_graph::{Check, Var, refuse};

use crate::{Imported, operators, proto};

/// A node of the main graph, in a model that is built at fixed sizes.
pub struct Operation<'a, 'm, 'g> {
    pub node: &'m proto::Node,
    pub built: &'a Imported<'g>,
    pub opset: i64,
}

/// Operators of which each result depends only on the elements that broadcast to its place.
const ELEMENTWISE: &str = "Abs Acos Acosh Add And Asin Asinh Atan Atanh Bernoulli BitShift \
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Dropout Elu Equal \
    Erf Exp Expm1 Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN \
    LeakyRelu Less LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu \
    RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh \
    Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor";

/// Operators whose first input is `[batch, channels, ..]`. A batch norm in training mode does mix
/// its examples, but has the same meaning for any number of them.
const ON_IMAGES: &str = "AveragePool BatchNormalization Conv ConvTranspose DepthToSpace \
    GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LpPool \
    LRN MaxPool SpaceToDepth";

impl<'g> Operation<'_, '_, 'g> {
    fn is_among(&self, operators: &str) -> bool {
        operators.split(' ').any(|name| name == self.node.operator)
    }

    fn input(&self, slot: usize) -> Option<Var<'g>> {
        self.built.tensor(self.node.inputs.get(slot)?).check().ok()
    }

    fn int(&self, name: &str, default: i64) -> i64 {
        self.node.attribute(name).map_or(default, |attribute| attribute.int.unwrap_or(0))
    }

    /// A list that is an attribute in older opsets and an input in newer. One that is absent is
    /// empty, and one that can't be known is `None`.
    fn list(&self, name: &str, slot: usize) -> Option<Vec<i64>> {
        match (self.node.attribute(name), self.input(slot)) {
            (Some(attribute), _) => Some(attribute.ints.clone()),
            (None, Some(var)) => Some(var.as_constant().or_else(|| var.eval().ok())?.cast_to_vec()),
            (None, None) => Some(Vec::new()),
        }
    }

    fn axes(&self, slot: usize, rank: usize) -> Option<Vec<usize>> {
        Some(self.list("axes", slot)?.into_iter().map(|axis| from_start(axis, rank)).collect())
    }

    fn is_time_major(&self) -> bool {
        self.is_among("LSTM GRU RNN") && self.int("layout", 0) == 0
    }

    /// Whether an input of size 1 stretches to meet the others.
    pub fn broadcasts(&self) -> bool {
        self.is_among(ELEMENTWISE) || self.is_among("MatMul Gemm")
    }

    /// The input that lists the sizes of the result.
    pub fn slot_of_sizes(&self) -> Option<usize> {
        match &*self.node.operator {
            "Expand" => Some(1),
            "Resize" if self.node.attribute("axes").is_none() => {
                self.input(3).filter(|sizes| sizes.ty().count() != Some(0)).map(|_| 3)
            }
            _ => None,
        }
    }

    /// Where one of the outputs has the axis that [`Self::output_axis`] gave, if it has it.
    pub fn axis_in_output(&self, index: usize, axis: usize) -> Check<Option<usize>> {
        Ok(match (&*self.node.operator, index) {
            ("MaxPool", 1) => refuse!("gives positions that count across the examples"),
            ("BatchNormalization", 1..) => None,
            (_, 0) if self.is_time_major() => Some(axis + 1),
            _ => Some(axis),
        })
    }

    /// The axis of the result that runs along this axis of an input, if the operator leaves that
    /// alone. The caller must still check that it keeps its size.
    pub fn output_axis(&self, slot: usize, axis: usize) -> Option<usize> {
        operators::find(self.node)?;
        let rank = self.input(slot)?.rank();
        let output = self.node.outputs.iter().find(|name| !name.is_empty())?;
        let output_rank = self.built.tensor(output).rank();
        let broadcast = (axis + output_rank).checked_sub(rank);
        let own = |default| from_start(self.int("axis", default), rank);
        let kept_if = |holds: bool| holds.then_some(axis);
        let without = |removed: &[usize], keeps_them: bool| {
            let earlier = removed.iter().filter(|&&other| other < axis && !keeps_them).count();
            (!removed.is_empty() && !removed.contains(&axis)).then_some(axis - earlier)
        };
        match (&*self.node.operator, slot) {
            _ if self.is_among(ELEMENTWISE) => broadcast,
            ("Expand" | "CastLike", 0) | ("Gemm", 2) => broadcast,
            (_, 0) if self.is_among(ON_IMAGES) => kept_if(axis == 0),
            ("GridSample", _) | ("Attention", 0..=2 | 4 | 5) => kept_if(axis == 0),
            ("Attention", 3) => kept_if(axis == 0 && rank == 4),
            ("Gemm", 0) => (axis == usize::from(self.int("transA", 0) != 0)).then_some(0),
            ("Gemm", 1) => (axis == usize::from(self.int("transB", 0) == 0)).then_some(1),
            ("MatMul", 0) if self.input(1)?.rank() == 1 => kept_if(axis + 1 < rank),
            ("MatMul", _) if rank > 1 && self.input(0)?.rank() > 1 => {
                broadcast.filter(|_| axis + 1 + slot != rank)
            }
            ("Einsum", _) => self.einsum_axis(slot, axis),
            ("LSTM" | "GRU" | "RNN", 0 | 5 | 6) => {
                kept_if(axis == usize::from(self.is_time_major()))
            }
            ("LSTM" | "GRU" | "RNN", 4) => Some(self.is_time_major().into()),
            ("LayerNormalization" | "RMSNormalization", 0) => kept_if(axis < own(-1)),
            ("LayerNormalization" | "RMSNormalization", _) => broadcast,
            ("Softmax" | "LogSoftmax" | "Hardmax", 0) if self.opset < 13 => kept_if(axis < own(1)),
            ("Softmax" | "LogSoftmax" | "Hardmax" | "LpNormalization" | "TopK", 0) => {
                kept_if(axis != own(-1))
            }
            ("Split", 0) | ("Concat", _) | ("GatherElements", 0) => kept_if(axis != own(0)),
            ("GatherElements", 1) => Some(axis),
            ("Gather", 0) if axis > own(0) => broadcast,
            ("Gather", 0) => kept_if(axis < own(0)),
            ("Gather", 1) => Some(from_start(self.int("axis", 0), self.input(0)?.rank()) + axis),
            ("CumSum", 0) => kept_if(!self.axes(1, rank)?.contains(&axis)),
            ("Trilu", 0) => kept_if(axis + 2 < rank),
            ("Tile", 0) => Some(axis),
            ("Resize" | "Upsample", 0) => kept_if(axis == 0 && rank > 2),
            ("Pad", 0) => kept_if(self.list("pads", 1)?.iter().all(|&width| width >= 0)),
            ("Slice", 0) => {
                let (listed, steps) = (self.axes(3, rank)?, self.list("steps", 4)?);
                let own = listed.iter().position(|&own| own == axis).or(kept_if(listed.is_empty()));
                kept_if(own.and_then(|own| steps.get(own)).is_none_or(|&step| step == 1))
            }
            ("Transpose", 0) => match self.node.attribute("perm") {
                Some(order) => order.ints.iter().position(|&own| from_start(own, rank) == axis),
                None => Some(rank - 1 - axis),
            },
            ("Squeeze", 0) => without(&self.axes(1, rank)?, false),
            ("Unsqueeze", 0) => {
                let added = self.axes(1, output_rank)?;
                (0..output_rank).filter(|own| !added.contains(own)).nth(axis)
            }
            ("ArgMax" | "ArgMin", 0) => without(&[own(0)], output_rank == rank),
            (name, 0) if name.starts_with("Reduce") => {
                without(&self.axes(1, rank)?, output_rank == rank)
            }
            _ => None,
        }
    }

    /// For a gather from the first axes by constant indices: the number of slices that those axes
    /// hold, and which of them it takes.
    pub fn picked_slices(&self) -> Option<(usize, Vec<usize>)> {
        let (shape, indices) = (self.input(0)?.shape().sizes()?, self.input(1)?.eval().ok()?);
        let depth = if self.node.operator == "Gather" { 1 } else { *indices.shape().last()? };
        let is_plain = from_start(self.int("axis", 0), shape.len()) == 0
            && self.int("batch_dims", 0) == 0
            && self.node.outputs.len() == 1;
        let sizes = shape.get(..depth).filter(|_| is_plain && depth > 0)?;
        let position = |coordinates: &[i64]| {
            coordinates.iter().zip(sizes).try_fold(0, |position, (&index, &size)| {
                let is_inside = (-(size as i64)..size as i64).contains(&index);
                is_inside.then(|| position * size + from_start(index, size))
            })
        };
        let positions = indices.cast_to_vec().chunks(depth).map(position).collect::<Option<_>>()?;
        Some((sizes.iter().product(), positions))
    }

    fn einsum_axis(&self, slot: usize, axis: usize) -> Option<usize> {
        let equation = str::from_utf8(self.node.attribute("equation")?.string.as_deref()?).ok()?;
        let equation = equation.replace(' ', "");
        let (terms, result) = equation.split_once("->").filter(|_| !equation.contains('.'))?;
        let term = terms.split(',').nth(slot)?;
        let letter = term.chars().nth(axis).filter(|&own| term.matches(own).count() == 1)?;
        result.find(letter)
    }
}

fn from_start(axis: i64, rank: usize) -> usize {
    axis.rem_euclid(rank.max(1) as i64) as usize
}
