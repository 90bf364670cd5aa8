//! Linear quantization, in plain arithmetic. Sums of products of codes are exact in `f64`.

use seafan_graph::{Check, Var, ensure};
use seafan_tensor::DType;

use super::convolution::{biased, convolve};
use super::indexing::along;
use crate::import::Node;
use crate::tensors;

operators! { |n|
    // `saturate` concerns only the 8-bit floats, which are refused.
    "QuantizeLinear" ["axis", "block_size", "output_dtype", "precision", "saturate"] => quantize(n)?;
    "DequantizeLinear" ["axis", "block_size", "output_dtype"] => dequantize(n)?;
    "DynamicQuantizeLinear" => quantize_dynamically(n.input(0)?);
    "MatMulInteger" => wrapped(centred(n, 0, 2, Role::Rows)?.matmul(centred(n, 1, 3, Role::Columns)?));
    "ConvInteger" ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"] =>
        wrapped(convolve(n, centred(n, 0, 2, Role::Whole)?, centred(n, 1, 3, Role::Filters)?)?);
    "QLinearMatMul" => {
        let sums = centred(n, 0, 2, Role::Rows)?.matmul(centred(n, 3, 5, Role::Columns)?);
        requantize(n, sums, Role::Rows.spread(n.input(1)?, sums)? * Role::Columns.spread(n.input(4)?, sums)?)?
    };
    "QLinearConv" ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"] => {
        let sums = convolve(n, centred(n, 0, 2, Role::Whole)?, centred(n, 3, 5, Role::Filters)?)?.check()?;
        let scale = Role::Whole.spread(n.input(1)?, sums)? * Role::Channels.spread(n.input(4)?, sums)?;
        requantize(n, biased(sums, n.optional(8)?.map(|bias| bias.cast(DType::F64))), scale)?
    };
}

/// What each entry of a vector of scales or zero points belongs to.
#[derive(Clone, Copy)]
enum Role {
    Whole,
    Rows,
    Columns,
    Filters,
    Channels,
}

impl Role {
    /// `parameter`, shaped to broadcast against `x`.
    fn spread<'g>(self, parameter: Var<'g>, x: Var<'g>) -> Check<Var<'g>> {
        let axis = match self {
            _ if parameter.ty().count() == Some(1) => return Ok(parameter.reshape([0; 0])),
            Role::Whole => return Ok(parameter.reshape([0; 0])),
            Role::Rows | Role::Columns if parameter.rank() > 1 => return Ok(parameter),
            Role::Rows => -2,
            Role::Columns => -1,
            Role::Filters => 0,
            Role::Channels => 1,
        };
        per_axis(parameter, x, axis)
    }
}

fn per_axis<'g>(vector: Var<'g>, x: Var<'g>, axis: isize) -> Check<Var<'g>> {
    let axis = x.check()?.axis(axis)?;
    vector.shape().unify(&x.shape()[axis..=axis].into())?;
    Ok(along(vector, axis, x.rank()))
}

/// The input `codes` less the input `zero`, in `f64`.
fn centred<'g>(n: &Node<'_, 'g>, codes: usize, zero: usize, role: Role) -> Check<Var<'g>> {
    let x = n.input(codes)?;
    ensure!(x.dtype().is_integer() && x.dtype().size() == 1, "it takes 8-bit integers");
    let x = x.cast(DType::F64);
    n.optional(zero)?.map_or(Ok(x), |zero| Ok(x - role.spread(zero.cast(DType::F64), x)?))
}

fn wrapped(sums: Var<'_>) -> Var<'_> {
    sums.cast(DType::I64).cast(DType::I32)
}

/// Rounds, adds the zero point and saturates to its type.
fn to_codes<'g>(scaled: Var<'g>, zero: Var<'g>) -> Check<Var<'g>> {
    ensure!(zero.dtype().is_integer(), "codes must be integers");
    let rounded = scaled.widened()?.round();
    Ok((rounded + zero.cast(rounded.dtype())).cast(zero.dtype()))
}

fn requantize<'g>(n: &Node<'_, 'g>, sums: Var<'g>, scale: Var<'g>) -> Check<Var<'g>> {
    let multiplier = scale / Role::Whole.spread(n.input(6)?, sums)?;
    to_codes(sums * multiplier.cast(DType::F64), Role::Whole.spread(n.input(7)?, sums)?)
}

/// The scale or the zero point of each element of the first input.
fn for_each_element<'g>(n: &Node<'_, 'g>, parameter: Var<'g>) -> Check<Var<'g>> {
    let (x, axis) = (n.input(0)?, n.axis("axis", 1)?);
    match n.count("block_size")?.unwrap_or(0) {
        _ if parameter.ty().count() == Some(1) => Ok(parameter.reshape([0; 0])),
        0 => per_axis(parameter, x, axis),
        block => {
            let blocks = (x.dim(axis) + (block - 1)) / block;
            parameter.shape().unify(&x.shape().with(x.axis(axis)?, blocks))?;
            Ok(parameter.take(axis, n.g.arange(x.dim(axis)) / block as i64))
        }
    }
}

/// An element type that the attribute `name` gives, unless it is 0.
fn declared_type(n: &Node<'_, '_>, name: &str) -> Check<Option<DType>> {
    n.int(name)?.filter(|&element| element != 0).map(tensors::dtype).transpose()
}

fn quantize<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (scale, declared) = (for_each_element(n, n.input(1)?)?, declared_type(n, "output_dtype")?);
    let zero = n.optional(2)?.unwrap_or(n.g.scalar(declared.unwrap_or(DType::U8), 0));
    ensure!(
        declared.is_none_or(|dtype| dtype == zero.dtype()),
        "`output_dtype` differs from the zero point's type"
    );
    let natural = if scale.dtype().is_float() { scale.dtype() } else { DType::F64 };
    let precision = declared_type(n, "precision")?.unwrap_or(natural);
    to_codes(n.input(0)?.cast(precision) / scale.cast(precision), for_each_element(n, zero)?)
}

fn dequantize<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (x, scale) = (n.input(0)?, for_each_element(n, n.input(1)?)?);
    let zero = for_each_element(n, n.optional(2)?.unwrap_or(n.g.scalar(x.dtype(), 0)))?;
    let wide = scale.widened()?;
    let y = (x.cast(wide.dtype()) - zero.cast(wide.dtype())) * wide;
    Ok(y.cast(declared_type(n, "output_dtype")?.unwrap_or(scale.dtype())))
}

/// The codes, the scale and the zero point that spread the range of `x`, and 0, over a byte.
fn quantize_dynamically(x: Var<'_>) -> [Var<'_>; 3] {
    let (least, greatest) = (x.min(..).minimum(0), x.max(..).maximum(0));
    let scale = least.equal(greatest).select(1, (greatest - least) / 255);
    let zero = (-least / scale).round().cast(DType::U8);
    [x.try_call("quantize", || to_codes(x / scale, zero)), scale, zero]
}
