//! Tensors as text: the type and shape, then nested rows with their decimal points aligned.

use std::fmt;

use crate::tensor::decode;
use crate::{DType, Layout, Scalar, Sizes, Tensor, TensorView};

/// No more elements than this are shown.
const MOST_SHOWN: usize = 1000;
/// How many positions an elided axis shows at each end.
const EDGE: usize = 3;
/// Rows wrap to stay within this many columns.
const LINE_WIDTH: usize = 100;

/// Which positions of an axis are shown: `shown` of `size`, split between its two ends.
#[derive(Clone, Copy)]
struct Excerpt {
    size: usize,
    shown: usize,
}

impl Excerpt {
    /// Inner axes come first, so at high rank the outer ones show fewer positions.
    fn of_each_axis(layout: &Layout) -> Vec<Excerpt> {
        let longest = if layout.len() > MOST_SHOWN { 2 * EDGE } else { MOST_SHOWN };
        let mut room = MOST_SHOWN;
        let excerpt = |&size: &usize| {
            let shown = size.min(longest).min(room);
            room /= shown;
            Excerpt { size, shown }
        };
        let mut excerpts: Vec<_> = layout.shape.iter().rev().map(excerpt).collect();
        excerpts.reverse();
        excerpts
    }

    /// How many shown positions come before the gap, if there is a gap.
    fn gap(self) -> Option<usize> {
        (self.shown < self.size).then(|| self.shown.div_ceil(2))
    }

    /// The index of the `nth` position shown.
    fn index(self, nth: usize) -> usize {
        if self.gap().is_some_and(|gap| nth >= gap) { self.size - self.shown + nth } else { nth }
    }
}

/// The shown elements in row-major order, as texts of one width.
fn cells(view: &TensorView<'_>, excerpts: &[Excerpt], precision: Option<usize>) -> Vec<String> {
    let text = |mut cell: usize| {
        let mut position = view.layout.offset;
        for (excerpt, stride) in excerpts.iter().zip(&view.layout.strides).rev() {
            let index = excerpt.index(cell % excerpt.shown);
            position = position.wrapping_add_signed(index as isize * stride);
            cell /= excerpt.shown;
        }
        let size = view.dtype.size();
        spell(decode(view.dtype, &view.bytes[position * size..][..size]), view.dtype, precision)
    };
    let count = excerpts.iter().map(|excerpt| excerpt.shown).product();
    let texts: Vec<String> = (0..count).map(text).collect();
    let parts = texts.iter().map(|text| {
        let point = if view.dtype.is_float() { text.find(['.', 'e']) } else { None };
        text.split_at(point.unwrap_or(text.len()))
    });
    let (left, right) = parts.clone().fold((0, 0), |(left, right), (whole, fraction)| {
        (whole.len().max(left), fraction.len().max(right))
    });
    let padded = |(whole, fraction): (&str, &str)| {
        [&" ".repeat(left - whole.len()), whole, fraction, &" ".repeat(right - fraction.len())]
            .concat()
    };
    parts.map(padded).collect()
}

/// Unless a precision is asked for, a float has the fewest digits that identify it in its type.
fn spell(value: Scalar, dtype: DType, precision: Option<usize>) -> String {
    match (value, precision) {
        (Scalar::Int(value), _) if dtype == DType::Bool => (value != 0).to_string(),
        (Scalar::Int(value), _) => value.to_string(),
        (Scalar::Float(value), Some(precision)) => format!("{value:.precision$}"),
        (Scalar::Float(exact), None) => {
            let rounded = (0..9).filter_map(|digits| format!("{exact:.digits$e}").parse().ok());
            let shortest = rounded.map(Scalar::Float).find(|short| short.cast(dtype) == value);
            shortest.unwrap_or(value).to_string()
        }
    }
}

/// Puts brackets, gaps and line breaks between the cells. It counts like an odometer, since a
/// file may give a tensor any rank and recursion could overflow the stack.
fn nested(cells: &[String], excerpts: &[Excerpt]) -> String {
    let rank = excerpts.len();
    let mut text = "[".repeat(rank);
    let mut passed = Sizes::from_elem(0, rank);
    let separate = |text: &mut String, axis: usize, next_width: usize| {
        let column = text.len() - text.rfind('\n').map_or(0, |newline| newline + 1);
        let breaks = match rank - 1 - axis {
            0 if column + 1 + next_width + rank <= LINE_WIDTH => return text.push(' '),
            0 | 1 => "\n",
            _ => "\n\n",
        };
        text.extend([breaks, &" ".repeat(axis + 1)]);
    };
    for cell in cells {
        text.push_str(cell);
        for (axis, excerpt) in excerpts.iter().enumerate().rev() {
            passed[axis] += 1;
            if excerpt.gap() == Some(passed[axis]) {
                separate(&mut text, axis, "...".len());
                text.push_str("...");
            }
            if passed[axis] < excerpt.shown {
                separate(&mut text, axis, cell.len());
                text.push_str(&"[".repeat(rank - 1 - axis));
                break;
            }
            passed[axis] = 0;
            text.push(']');
        }
    }
    text
}

impl fmt::Display for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = if self.layout.is_empty() {
            "[]".to_owned()
        } else {
            let excerpts = Excerpt::of_each_axis(&self.layout);
            nested(&cells(self, &excerpts, f.precision()), &excerpts)
        };
        let separator = if rows.contains('\n') { '\n' } else { ' ' };
        write!(f, "{}{:?}{separator}{rows}", self.dtype, self.shape())
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.view(), f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
