//! Looks a sample over for what would give it misleading ranges.

use std::collections::HashSet;

use seafan_graph::Result;
use seafan_tensor::{DType, Tensor};

/// Fewer different examples than this say little about ranges.
const FEWEST: usize = 8;

/// A row is wild if it reaches so many times further than 19 rows in 20 do.
const WILD: f32 = 16.0;

/// The rows that hold a wild value, as a marker for a missing one is.
pub(crate) fn wild_rows(tensor: &Tensor) -> Result<Vec<usize>> {
    let rows = tensor.shape().first().copied().unwrap_or(1);
    if !tensor.dtype().is_float() || tensor.is_empty() {
        return Ok(Vec::new());
    }
    let peak = |row: &[f32]| row.iter().fold(0f32, |peak, value| peak.max(value.abs()));
    let peaks: Vec<_> =
        tensor.cast(DType::F32)?.as_slice()?.chunks(tensor.len() / rows).map(peak).collect();
    let mut sorted = peaks.clone();
    sorted.sort_by(f32::total_cmp);
    let limit = WILD * sorted[rows - 1 - rows / 20];
    Ok((0..rows)
        .filter(|&row| limit > 0.0 && peaks[row].is_finite() && peaks[row] > limit)
        .collect())
}

/// A warning if an input is empty, or one number throughout. Wider integers and booleans may be masks.
pub(crate) fn if_constant(name: &str, tensor: &Tensor) -> Option<String> {
    let (dtype, first) = (tensor.dtype(), tensor.get(0));
    if tensor.is_empty() {
        return Some(format!("the sample's `{name}` is empty, so the ranges leave it out"));
    }
    let is_signal = dtype.is_float() || matches!(dtype, DType::I8 | DType::U8);
    (is_signal && tensor.len() > 1 && tensor.scalars().all(|own| Some(own) == first)).then(|| {
        format!(
            "the sample's `{name}` is one number throughout, so the ranges won't suit real data"
        )
    })
}

/// A warning if none of these inputs has enough different rows.
pub(crate) fn if_too_few<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Option<String> {
    let different = |tensor: &Tensor| {
        let (bytes, rows) = (tensor.bytes(), tensor.shape().first().copied().unwrap_or(1));
        bytes.chunks((bytes.len() / rows).max(1)).collect::<HashSet<_>>().len()
    };
    let count = tensors.map(different).max().filter(|&count| count < FEWEST)?;
    Some(format!(
        "the sample has too few different examples ({count}), so the errors on other data will be larger"
    ))
}
