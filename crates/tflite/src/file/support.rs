//! Which operators, and which of their versions and options, are understood.

use seafan_graph::Check;

use super::{Allowance, Table};
use crate::operators;
use crate::schema::{Code, operator, operator_code};

/// The name of an operator that is not understood, with the reason if others of its name are.
/// `entry` is the one for its `code`.
pub(super) fn objection(
    code: Code,
    entry: Table<'_>,
    table: Table<'_>,
    allowance: &mut Allowance,
) -> Check<Option<String>> {
    let name = match (code, code.name()) {
        (Code::CUSTOM, _) => format!("{} (custom)", entry.text(operator_code::CUSTOM_NAME)?),
        (_, Some(name)) => name.into(),
        (Code(number), None) => format!("the unknown operator {number}"),
    };
    if operators::find(code).is_none() {
        return Ok(Some(name));
    }
    let (version, newest) = (entry.get(operator_code::VERSION)?, newest_version(code));
    if version > newest {
        return Ok(Some(format!("{name} (version {version}, where {newest} is the newest known)")));
    }
    let is_own = table.get(operator::OPTIONS_TAG)? == code.options_tag();
    let options = table.table(operator::OPTIONS)?;
    let count = options.field_count()?;
    allowance.spend(count.into())?;
    for field in if is_own { known_options(code) } else { 0 }..count {
        if options.has_field(field)? {
            return Ok(Some(format!("{name} (with the unknown option {field})")));
        }
    }
    let has_others = table.get(operator::MORE_OPTIONS_TAG)? != 0
        || !table.extent::<u8>(operator::CUSTOM_OPTIONS)?.is_empty();
    Ok(has_others.then(|| format!("{name} (with unknown options)")))
}

/// The newest version that LiteRT 2.4.1 runs.
fn newest_version(code: Code) -> i32 {
    use Code as C;
    match code {
        C::FULLY_CONNECTED => 17,
        C::CAST | C::DEQUANTIZE => 10,
        C::TRANSPOSE => 9,
        C::CONV_2D | C::GATHER | C::MUL | C::SLICE | C::STRIDED_SLICE => 8,
        C::CONCATENATION | C::DEPTHWISE_CONV_2D => 7,
        C::ADD | C::EMBEDDING_LOOKUP | C::GATHER_ND | C::PAD | C::PADV2 | C::QUANTIZE => 6,
        C::UNPACK => 6,
        C::ABS | C::BATCH_MATMUL | C::BROADCAST_TO | C::EQUAL | C::FILL | C::PACK => 5,
        C::SPLIT | C::SUB | C::TRANSPOSE_CONV => 5,
        C::BATCH_TO_SPACE_ND | C::MAXIMUM | C::MINIMUM | C::NOT_EQUAL | C::RESIZE_BILINEAR => 4,
        C::RESIZE_NEAREST_NEIGHBOR | C::REVERSE_V2 | C::SELECT | C::SOFTMAX => 4,
        C::SPACE_TO_BATCH_ND | C::UNIDIRECTIONAL_SEQUENCE_LSTM => 4,
        C::ARG_MAX | C::ARG_MIN | C::AVERAGE_POOL_2D | C::FLOOR_DIV | C::GELU | C::GREATER => 3,
        C::GREATER_EQUAL | C::LESS | C::LOGISTIC | C::MAX_POOL_2D | C::MEAN => 3,
        C::MIRROR_PAD | C::REDUCE_MAX | C::REDUCE_MIN | C::RELU | C::RELU6 | C::RSQRT => 3,
        C::SPLIT_V | C::TANH | C::TILE | C::TOPK_V2 => 3,
        C::COS | C::DEPTH_TO_SPACE | C::DIV | C::EXP | C::FLOOR_MOD | C::L2_NORMALIZATION => 2,
        C::LEAKY_RELU | C::LESS_EQUAL | C::LOG | C::LOG_SOFTMAX | C::RANGE => 2,
        C::REDUCE_PROD | C::SELECT_V2 | C::SIGN | C::SIN | C::SPACE_TO_DEPTH | C::SQRT => 2,
        C::SQUARED_DIFFERENCE | C::SQUEEZE | C::SUM => 2,
        _ => 1,
    }
}

/// How many fields at the start of an operator's options are known. Each of those is read, or
/// repeats what its tensors say, or concerns 16-bit codes or the rounding of a hybrid layer.
fn known_options(code: Code) -> u16 {
    use Code as C;
    match code {
        C::CONV_3D => 8,
        C::CONV_2D | C::DEPTHWISE_CONV_2D => 7,
        C::AVERAGE_POOL_2D | C::MAX_POOL_2D | C::L2_POOL_2D => 6,
        C::STRIDED_SLICE | C::UNIDIRECTIONAL_SEQUENCE_LSTM => 6,
        C::FULLY_CONNECTED | C::TRANSPOSE_CONV => 5,
        C::LOCAL_RESPONSE_NORMALIZATION | C::RESIZE_BILINEAR => 4,
        C::BATCH_MATMUL => 3,
        C::ADD | C::SUB | C::CONCATENATION | C::GATHER | C::CAST | C::PACK | C::UNPACK => 2,
        C::CUMSUM | C::RESIZE_NEAREST_NEIGHBOR => 2,
        C::MUL | C::DIV | C::SOFTMAX | C::L2_NORMALIZATION | C::LEAKY_RELU | C::GELU => 1,
        C::MEAN | C::SUM | C::REDUCE_PROD | C::REDUCE_MAX | C::REDUCE_MIN => 1,
        C::REDUCE_ANY | C::REDUCE_ALL | C::ARG_MAX | C::ARG_MIN => 1,
        C::RESHAPE | C::SQUEEZE | C::SHAPE | C::SPACE_TO_DEPTH | C::DEPTH_TO_SPACE => 1,
        C::SPLIT | C::SPLIT_V | C::ONE_HOT | C::MIRROR_PAD => 1,
        _ => 0,
    }
}
