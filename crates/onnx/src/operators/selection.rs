//! Picking elements by their values. How many there are may depend on the data.

use seafan_graph::primitives::{ArgSort, Span};
use seafan_graph::{Check, Dim, Shape, Var, ensure};
use seafan_tensor::DType;

use crate::import::Node;

operators! { |n|
    // The result is always sorted, which `sorted = 0` allows.
    "TopK" ["axis", "k", "largest", "sorted"] => top_k(n)?;
    "NonZero" => coordinates(n.input(0)?)?;
    "Compress" ["axis"] => {
        let (x, kept) = (n.input(0)?, true_positions(n.input(1)?)?);
        if n.attribute("axis").is_some() { x.take(n.axis("axis", 0)?, kept) } else { x.flatten(0).take(0, kept) }
    };
    "Unique" ["axis", "sorted"] => unique(n)?;
}

fn top_k<'g>(n: &Node<'_, 'g>) -> Check<[Var<'g>; 2]> {
    let (x, axis) = (n.input(0)?, n.axis("axis", -1)?);
    let k = match n.optional(1)? {
        Some(k) => n.sizes(k.reshape([0; 0]).check()?)?.remove(0),
        None => n.required("k", Node::int)?.into(),
    };
    let order = x.apply(ArgSort { axis: x.axis(axis)?, descending: n.flag("largest", true)? });
    let positions = order.slice_span(axis, Span::new(0, k));
    Ok([x.gather(axis, positions), positions])
}

/// The positions at which a boolean vector is true. Each goes to its rank among those, and all the
/// others to one spare place at the end.
pub(super) fn true_positions(mask: Var<'_>) -> Check<Var<'_>> {
    ensure!(
        mask.rank() == 1 && mask.dtype() == DType::Bool,
        "the condition must be a boolean vector"
    );
    let (g, ones, len) = (mask.graph(), mask.cast(DType::I64), mask.dim(0));
    let places = mask.select(ones.cumsum(0) - 1, len.clone());
    let packed = g.full(DType::I64, [&len + 1], 0).scatter(0, places, g.arange(len));
    Ok(packed.slice_span(0, Span::new(0, ones.sum(0).to_size()?)))
}

/// The coordinates of the elements that aren't zero, as `[rank, count]`.
pub(super) fn coordinates(x: Var<'_>) -> Check<Var<'_>> {
    let (shape, positions) = (x.shape(), true_positions(x.cast(DType::Bool).flatten(0))?);
    let coordinate =
        |axis: usize| positions / shape[axis + 1..].iter().product::<Dim>() % shape[axis].clone();
    Ok(match x.rank() {
        0 => x.graph().full(DType::I64, [0.into(), positions.dim(0)], 0),
        rank => x.graph().stack(0, &(0..rank).map(coordinate).collect::<Vec<_>>()),
    })
}

/// The distinct slices, where each first stands, which each slice is, and how often each comes.
fn unique<'g>(n: &Node<'_, 'g>) -> Check<[Var<'g>; 4]> {
    let (g, axis) = (n.g, n.axis("axis", 0)?);
    let x = if n.attribute("axis").is_some() { n.input(0)? } else { n.input(0)?.flatten(0) };
    let (own, shape) = (x.axis(axis)?, x.shape());
    let others = (0..shape.len()).filter(|&other| other != own);
    let (len, width) = (shape[own].clone(), shape.with(own, 1).count());
    let rows = x
        .permute([own].into_iter().chain(others).collect::<Vec<_>>())
        .reshape(Shape::from([&len, &width]));

    // Stable sorts by each column, from the last to the first, order the rows as a dictionary does.
    let (order, _) = g.scan_reversed(&[g.arange(&len)], &[rows.t()], |order, column| {
        (vec![order[0].take(0, column[0].take(0, order[0]).argsort(0))], vec![])
    });
    let (order, ranks) = (order[0], g.arange(&len));
    let sorted = rows.take(0, order);
    let starts = sorted.not_equal(sorted.shifted(0, 0)).max(1) | ranks.equal(0);
    let mut firsts = order.take(0, true_positions(starts)?);
    let mut inverse = ranks.scatter(0, order, starts.cast(DType::I64).cumsum(0) - 1);
    if !n.flag("sorted", true)? {
        let by_appearance = firsts.argsort(0);
        (firsts, inverse) =
            (firsts.take(0, by_appearance), by_appearance.argsort(0).take(0, inverse));
    }
    let counts = firsts.full_like(0).scatter_add(0, inverse, inverse.full_like(1));
    Ok([x.take(axis, firsts), firsts, inverse, counts])
}
