//! Einstein summation, as transposes, sums and batched matrix products.

use crate::{Check, Graph, Shape, Var};

/// What names an axis. The order is that of an implicit result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted from their end: the last is -1.
    Elided(isize),
    Letter(char),
}

/// The labels of one term, in which `...` stands for `elided` axes.
fn labels(term: &str, elided: usize) -> Check<Vec<Label>> {
    let (before, after, elided) =
        term.split_once("...").map_or((term, "", 0), |(before, after)| (before, after, elided));
    ensure!(
        before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()),
        "`{term}` must consist of letters, and at most one `...`"
    );
    let elided = (-(elided as isize)..0).map(Label::Elided);
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(elided)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

/// A tensor whose axes have distinct labels.
struct Term<'g> {
    var: Var<'g>,
    labels: Vec<Label>,
}

impl<'g> Term<'g> {
    /// Takes the diagonal wherever a label repeats.
    fn new(var: Var<'g>, text: &str) -> Check<Self> {
        let letters = text.chars().filter(char::is_ascii_alphabetic).count();
        let mut term = Term { var, labels: labels(text, var.rank().saturating_sub(letters))? };
        ensure!(term.labels.len() == var.rank(), "`{text}` doesn't fit the shape {}", var.shape());
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|last| {
                Some([labels[..last].iter().position(|label| *label == labels[last])?, last])
            })
        };
        while let Some(pair) = repeat(&term.labels) {
            let shape = term.var.check()?.shape();
            let size = shape[pair[0]].unify(&shape[pair[1]], "the sizes of a repeated letter")?;
            let square = term.var.having_shape(shape.with(pair[0], &size).with(pair[1], &size));
            let diagonal = square.diagonal_with(0, pair.map(|axis| axis as isize));
            let others = (0..shape.len()).filter(|axis| !pair.contains(axis));
            let labels = others.chain([pair[0]]).map(|axis| term.labels[axis]).collect();
            term = Term { var: diagonal, labels };
        }
        Ok(term)
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Shape {
        self.var.dims(&self.axes(labels))
    }

    /// Its labels that are among `others`, and those that aren't.
    fn partition(&self, others: &[Label]) -> (Vec<Label>, Vec<Label>) {
        self.labels.iter().partition(|label| others.contains(label))
    }

    /// Sums over all the axes whose labels aren't `needed`.
    fn keeping(self, needed: &[Label]) -> Self {
        let (labels, summed) = self.partition(needed);
        let var = if summed.is_empty() { self.var } else { self.var.sum(self.axes(&summed)) };
        Term { var, labels }
    }

    /// The product, summed over the shared labels that aren't `needed`.
    fn times(&self, other: &Self, needed: &[Label]) -> Check<Self> {
        let ((shared, rows), (_, columns)) =
            (self.partition(&other.labels), other.partition(&self.labels));
        let (batch, inner): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let depth = self.sizes(&inner).broadcast(&other.sizes(&inner))?;
        let matrices = |term: &Self, outer: &[Label]| {
            let (own_batch, own_outer) = (term.sizes(&batch), term.sizes(outer));
            term.var
                .permute(term.axes(&[&batch, outer, &inner].concat()))
                .broadcast_to([&own_batch[..], &own_outer, &depth].concat())
                .reshape([&own_batch[..], &[own_outer.count(), depth.count()]].concat())
        };
        let (left, right) = (matrices(self, &rows), matrices(other, &columns).t());
        let product = if inner.is_empty() { left * right } else { left.matmul(right) }.check()?;
        let shape = [&product.shape()[..batch.len()], &self.sizes(&rows), &other.sizes(&columns)];
        Ok(Term { var: product.reshape(shape.concat()), labels: [batch, rows, columns].concat() })
    }
}

impl Graph {
    /// Einstein summation, as in NumPy: `g.einsum("bij,bjk->bik", &[a, b])`. A letter that repeats
    /// in one operand takes a diagonal, and `...` stands for axes that broadcast. With no `->`, the
    /// result has the letters that come once, in ASCII order. Products go from left to right.
    #[track_caller]
    pub fn einsum<'g>(&'g self, equation: &str, operands: &[Var<'g>]) -> Var<'g> {
        self.try_call("einsum", operands, || {
            let equation: String = equation.split_whitespace().collect();
            let (given, result) =
                equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
            let texts: Vec<&str> = given.split(',').collect();
            ensure!(texts.len() == operands.len(), "`{equation}` needs {} operands", texts.len());
            let terms = operands.iter().zip(texts).map(|(&var, text)| Term::new(var, text));
            let mut terms = terms.collect::<Check<Vec<_>>>()?;

            let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
            all.sort_unstable();
            all.dedup();
            let elided = all.iter().filter(|label| matches!(label, Label::Elided(_))).count();
            let once = ('A'..='z').filter(|&letter| given.matches(letter).count() == 1);
            let implicit = || {
                let once: Vec<Label> = once.map(Label::Letter).collect();
                let letters = all[elided..].iter().filter(|label| once.contains(label));
                all[..elided].iter().chain(letters).copied().collect()
            };
            let wanted = result.map_or_else(|| Ok(implicit()), |text| labels(text, elided))?;
            ensure!(
                all.iter().filter(|label| wanted.contains(label)).count() == wanted.len(),
                "each letter of the result must come once, and be one of the operands'"
            );

            terms.reverse();
            let mut product = terms.pop().expect("an equation has at least one term");
            while let Some(next) = terms.pop() {
                let later = terms.iter().flat_map(|term| &term.labels);
                let needed: Vec<Label> = later.chain(&wanted).copied().collect();
                let left = product.keeping(&[&needed[..], &next.labels].concat());
                let right = next.keeping(&[&needed[..], &left.labels].concat());
                product = left.times(&right, &needed)?;
            }
            let product = product.keeping(&wanted);
            Ok(product.var.permute(product.axes(&wanted)))
        })
    }
}
