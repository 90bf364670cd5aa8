//! The order of the loops over layouts of one shape.

use std::cmp::Reverse;

use seafan_tensor::{Layout, Sizes, Strides};

/// Rewrites layouts of one nonempty shape to as few axes as possible, and at least two. The last
/// two are called rows and columns.
///
/// The axes take the order in which the largest layout (the first, among equals) lies in memory.
/// Neighbours that step as one in every layout are merged, unless only one of them is `marked`.
/// Returns the new numbers of the marked axes.
pub(crate) fn merge(layouts: &mut [&mut Layout], marked: &[usize]) -> Vec<usize> {
    let shape = layouts[0].shape.clone();
    assert!(layouts.iter().all(|layout| layout.shape == shape), "layouts of different shapes");
    let distinct = |layout: &Layout| -> usize {
        shape.iter().zip(&layout.strides).filter(|axis| *axis.1 != 0).map(|axis| axis.0).product()
    };
    let lead = layouts.iter().min_by_key(|layout| Reverse(distinct(layout))).expect("a layout");
    let mut order: Sizes = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
    // A stride of 0 wraps round, and goes outermost.
    order.sort_by_key(|&axis| Reverse(lead.strides[axis].unsigned_abs().wrapping_sub(1)));

    // Each merged axis has a size, and the strides of its innermost member.
    let mut merged: Vec<(usize, usize)> = Vec::new();
    for axis in order {
        let continues = |outer: usize| {
            let step = |strides: &Strides| strides[axis].wrapping_mul(shape[axis] as isize);
            marked.contains(&outer) == marked.contains(&axis)
                && layouts.iter().all(|layout| layout.strides[outer] == step(&layout.strides))
        };
        match merged.last_mut() {
            Some(last) if continues(last.1) => *last = (last.0 * shape[axis], axis),
            _ => merged.push((shape[axis], axis)),
        }
    }

    let added = 2usize.saturating_sub(merged.len());
    for layout in layouts {
        let strides = merged.iter().map(|&(_, axis)| layout.strides[axis]);
        layout.strides = std::iter::repeat_n(0, added).chain(strides).collect();
        layout.shape = std::iter::repeat_n(1, added).chain(merged.iter().map(|m| m.0)).collect();
    }
    (0..merged.len()).filter(|&at| marked.contains(&merged[at].1)).map(|at| at + added).collect()
}

/// Moves the axis that makes the best blocks with the columns into the place of the rows, and
/// renumbers `marked`. Returns whether some layout is then transposed: dense down a column, and not
/// along a row.
pub(crate) fn choose_rows(layouts: &mut [&mut Layout], marked: &mut [usize]) -> bool {
    /// Blocks smaller than this cost more to set up than to work on.
    const SMALL_BLOCK: usize = 100;

    let shape = layouts[0].shape.clone();
    let (rows, columns) = (shape.len() - 2, shape.len() - 1);
    let mut scattered = layouts.iter().filter(|layout| layout.strides[columns].unsigned_abs() > 1);
    let dense = scattered.find_map(|layout| layout.strides.iter().position(|&stride| stride == 1));
    // A batch of tiny matrices is quicker along the batch.
    let has_long_axis = shape[..columns].iter().any(|&size| size >= SMALL_BLOCK);
    let dense =
        dense.filter(|&axis| shape[axis] * shape[columns] >= SMALL_BLOCK / 2 || !has_long_axis);
    let chosen = match dense {
        Some(axis) => axis,
        None if shape[rows] * shape[columns] >= SMALL_BLOCK => rows,
        None => (0..columns).max_by_key(|&axis| shape[axis]).unwrap_or(rows),
    };
    let mut order: Sizes = (0..shape.len()).collect();
    order[chosen..columns].rotate_left(1);
    for layout in layouts {
        **layout = layout.permuted(&order);
    }
    for axis in marked {
        *axis = order.iter().position(|old| old == axis).expect("a permutation");
    }
    dense.is_some()
}

/// The last two of a layout's sizes or strides: those of its rows and its columns.
#[inline]
pub(crate) fn last_two<T: Copy>(values: &[T]) -> [T; 2] {
    *values.last_chunk().expect("at least two axes")
}

/// The position of the block of rows and columns that comes `number`th in row-major order.
#[inline]
pub(crate) fn block_start(layout: &Layout, mut number: usize) -> isize {
    let mut position = layout.offset as isize;
    for (&size, &stride) in layout.shape.iter().zip(&layout.strides).rev().skip(2) {
        position += (number % size) as isize * stride;
        number /= size;
    }
    position
}

/// Whether it is plain that no two elements share a position, so that threads can write them.
pub(crate) fn is_one_to_one(layout: &Layout) -> bool {
    let strides = layout.strides.iter().map(|stride| stride.unsigned_abs());
    let mut axes: Vec<_> = strides.zip(&layout.shape).filter(|axis| *axis.1 > 1).collect();
    axes.sort_unstable();
    let reach = |reach, &(stride, size): &(usize, &usize)| {
        (stride > reach).then(|| reach + stride * (size - 1))
    };
    axes.iter().try_fold(0, reach).is_some()
}
