//! Whether a group's stores can meet, which decides whether threads may share it.

use seafan_tensor::Layout;

use super::Group;
use crate::Buffer;
use crate::axes::is_one_to_one;

/// A reducing store's layout, with one position on each reduced axis.
pub(super) fn collapsed(layout: &Layout, reduced: &[usize]) -> Layout {
    reduced.iter().fold(layout.clone(), |layout, &axis| layout.sliced(axis, 0, 1, 1))
}

/// Whether different cells plainly never touch the same written element.
pub(super) fn has_disjoint_stores(group: &Group) -> bool {
    group.stores.iter().all(|store| {
        let reduced = if store.combine.is_some() { &group.reduced[..] } else { &[] };
        let size = group.instructions[store.value].dtype.size();
        let mut others = group.accesses().filter(|access| access.0 == Buffer::Write(store.buffer));
        let is_apart = others.all(|(_, dtype, layout)| {
            are_same_or_apart((size, &store.layout), (dtype.size(), layout))
        });
        group.shape.contains(&0) || is_apart && is_one_to_one(&collapsed(&store.layout, reduced))
    })
}

/// Whether two layouts of one shape, each with the size of its elements, plainly have all their
/// elements in the same places, or none.
pub(super) fn are_same_or_apart(
    (size, a): (usize, &Layout),
    (other_size, b): (usize, &Layout),
) -> bool {
    let bytes = |size: usize, layout: &Layout| {
        layout.span().map_or(0..0, |span| span.start * size..span.end * size)
    };
    let (own, other) = (bytes(size, a), bytes(other_size, b));
    let mut axes = a.strides.iter().zip(&b.strides).zip(&a.shape);
    let is_parallel = size == other_size && axes.all(|((a, b), &n)| a == b || n == 1);
    (is_parallel && (own == other || interleave(a, b)))
        || own.end <= other.start
        || other.end <= own.start
}

/// Whether layouts of equal strides fall in each other's gaps, as the parts of a concatenation do.
fn interleave(a: &Layout, b: &Layout) -> bool {
    let mut both = a.clone();
    both.shape.push(2);
    both.strides.push(a.offset.abs_diff(b.offset) as isize);
    is_one_to_one(&both)
}
