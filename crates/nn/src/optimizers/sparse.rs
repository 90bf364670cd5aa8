//! Steps that touch only the rows of a table that were looked up.

use seafan_graph::primitives::{Combine, Elementwise, Gather, Scatter};
use seafan_graph::{Keep, Var};
use seafan_tensor::DType;

/// Finding the rows pays, where that changes nothing, if a table has so many for each lookup. Where
/// the number of lookups is open, it is taken to be [`USUAL_LOOKUPS`].
const ROWS_PER_LOOKUP: usize = 4;
const USUAL_LOOKUPS: usize = 1024;

/// The rows of a parameter that a step changes: those whose gradient isn't all zeros.
#[derive(Clone, Copy)]
pub(super) struct Rows<'g> {
    /// Their numbers, unless the gradient is dense. A number may repeat, and then its last place has
    /// all of the gradient.
    numbers: Option<Var<'g>>,
    is_touched: Var<'g>,
}

impl<'g> Rows<'g> {
    /// The rows, and the gradient for each. Unless they are `demanded`, there are none where
    /// they would save no time.
    pub fn of(gradient: Var<'g>, demanded: bool) -> Option<(Self, Var<'g>)> {
        let rows = gradient.shape().first()?.size()?;
        let is_few = |(numbers, _): &(Var<'g>, _)| {
            demanded || numbers.dim(0).size().unwrap_or(USUAL_LOOKUPS) <= rows / ROWS_PER_LOOKUP
        };
        let (numbers, gradient) = match lookups(gradient).filter(is_few).map(merged) {
            Some((numbers, sums)) => (Some(numbers), sums),
            None => demanded.then_some((None, gradient))?,
        };
        let within = Vec::from_iter(1..gradient.rank());
        let is_touched = gradient.abs().max(Keep(within)).not_equal(0);
        Some((Rows { numbers, is_touched }, gradient))
    }

    fn all_of(self, table: Var<'g>) -> Var<'g> {
        self.numbers.map_or(table, |numbers| taken(table, numbers))
    }

    /// These rows of a table. Places that the step doesn't touch are zeros, and so add to no norm.
    pub fn read(self, table: Var<'g>) -> Var<'g> {
        self.is_touched.select(self.all_of(table), 0)
    }

    /// The table with new values for these rows.
    pub fn write(self, table: Var<'g>, values: Var<'g>) -> Var<'g> {
        let values = self.is_touched.select(values, self.all_of(table));
        self.numbers.map_or(values, |numbers| scattered(None, table, numbers, values))
    }
}

/// The numbers of the rows that were looked up, and the gradient of each lookup, if that is all
/// there is to `gradient`.
fn lookups(gradient: Var<'_>) -> Option<(Var<'_>, Var<'_>)> {
    let (mut pending, mut numbers, mut values) = (vec![gradient], Vec::new(), Vec::new());
    while let Some(term) = pending.pop() {
        if let Some((Elementwise::Add, terms)) = term.producer() {
            pending.extend(terms.into_iter().rev());
            continue;
        }
        let (Scatter { axis: 0, combine: Some(Combine::Sum) }, operands) = term.producer()? else {
            return None;
        };
        let (count, own) = (operands[1].dim(0), operands[1].before_broadcast());
        let is_column = own.rank() == term.rank() && own.shape()[1..].iter().all(|size| size.is(1));
        (operands[0].is_all(0.0) && is_column && own.dim(0) == count).then_some(())?;
        numbers.push(own.reshape([count]));
        values.push(operands[2]);
    }
    Some((gradient.graph().concat(0, &numbers), gradient.graph().concat(0, &values)))
}

/// The numbers in order, with the sum for each at the last of its places.
fn merged<'g>((numbers, values): (Var<'g>, Var<'g>)) -> (Var<'g>, Var<'g>) {
    let (order, places) = (numbers.argsort(0), numbers.positions(0));
    let sorted = taken(numbers, order);
    let runs = sorted.not_equal(taken(sorted, (places - 1).maximum(0))).cast(DType::I64).cumsum(0);
    let lasts = taken(scattered(None, places, runs, places), runs);
    let slots = scattered(None, places, order, lasts);
    (sorted, scattered(Some(Combine::Sum), values.full_like(0), slots, values))
}

// The numbers were checked for the lookup. Another check would hold back every update until it had run.

fn taken<'g>(table: Var<'g>, numbers: Var<'g>) -> Var<'g> {
    let all = numbers.along(0, table.rank()).broadcast_to(table.shape().with(0, numbers.dim(0)));
    table.graph().apply(Gather(0), &[table, all]).get(0)
}

fn scattered<'g>(
    combine: Option<Combine>,
    table: Var<'g>,
    numbers: Var<'g>,
    values: Var<'g>,
) -> Var<'g> {
    let all = numbers.along(0, table.rank()).broadcast_to(values.shape());
    table.graph().apply(Scatter { axis: 0, combine }, &[table, all, values]).get(0)
}
