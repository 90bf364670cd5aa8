//! The normal form of a symbolic size: a polynomial over names and opaque atoms.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::Dim;

/// The greatest value of a name. With it, `min(n, i64::MAX)` is seen to be `n`.
pub(super) const GREATEST_NAME: i64 = 1 << 48;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Atom {
    Name(Arc<str>),
    Apply(Operator, Dim, Dim),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Operator {
    Div,
    Min,
    Max,
    Broadcast,
    /// A product that is too large to multiply out.
    Mul,
}

/// A coefficient times a sorted product of atoms.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    pub atoms: Vec<Atom>,
    pub coefficient: i64,
}

/// A sorted sum of terms. Deep networks nest expressions that share parts, so the hash and the
/// bounds are kept: recomputing them would take exponential time.
#[derive(PartialEq, Eq)]
pub(super) struct Expression {
    hash: u64,
    pub terms: Vec<Term>,
    pub bounds: (i64, i64),
    /// How deep operators nest in it.
    pub depth: usize,
}

impl Expression {
    pub fn new(terms: Vec<Term>) -> Expression {
        let add =
            |sum: (i128, i128), (low, high): (i64, i64)| (sum.0 + widen(low), sum.1 + widen(high));
        let (low, high) = terms.iter().map(Term::bounds).fold((0, 0), add);
        let narrow = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Expression {
            hash: FxBuildHasher.hash_one(&terms),
            bounds: (narrow(low), narrow(high)),
            depth: terms.iter().flat_map(|term| &term.atoms).map(Atom::depth).max().unwrap_or(0),
            terms,
        }
    }

    /// Writes the expression, with an ellipsis for what nests deeper than `depth`.
    pub fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        // The constant sorts first, and reads best last.
        let (constant, others): (Vec<_>, Vec<_>) =
            self.terms.iter().partition(|term| term.atoms.is_empty());
        for (position, term) in others.into_iter().chain(constant).enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let mut separator = "";
            if term.coefficient.unsigned_abs() != 1 || term.atoms.is_empty() {
                write!(f, "{}", term.coefficient.unsigned_abs())?;
                separator = "*";
            }
            for atom in &term.atoms {
                f.write_str(std::mem::replace(&mut separator, "*"))?;
                atom.write(f, depth)?;
            }
        }
        Ok(())
    }
}

/// A saturated bound stands for infinity, which no finite term may cancel.
fn widen(bound: i64) -> i128 {
    if matches!(bound, i64::MIN | i64::MAX) { i128::from(bound) << 32 } else { bound.into() }
}

impl Hash for Expression {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl Ord for Expression {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_terms = || {
            if self.terms == other.terms { Ordering::Equal } else { self.terms.cmp(&other.terms) }
        };
        self.hash.cmp(&other.hash).then_with(by_terms)
    }
}

impl PartialOrd for Expression {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

// `Dim` itself has no order, since users would take it for that of the numbers.
impl Ord for Atom {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Atom::Name(own), Atom::Name(other)) => own.cmp(other),
            (Atom::Name(_), Atom::Apply(..)) => Ordering::Less,
            (Atom::Apply(..), Atom::Name(_)) => Ordering::Greater,
            (Atom::Apply(f, a, b), Atom::Apply(g, c, d)) => (f, &a.0, &b.0).cmp(&(g, &c.0, &d.0)),
        }
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn product_bounds(a: (i64, i64), b: (i64, i64)) -> (i64, i64) {
    let corners =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
    corners.into_iter().fold((i64::MAX, i64::MIN), |(low, high), x| (low.min(x), high.max(x)))
}

impl Term {
    fn bounds(&self) -> (i64, i64) {
        self.atoms
            .iter()
            .map(Atom::bounds)
            .fold((self.coefficient, self.coefficient), product_bounds)
    }

    /// The quotient, if `divisor` is a factor.
    pub fn divided_by(&self, divisor: &Term) -> Option<Term> {
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|own| own == atom)?);
        }
        let exact = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        exact.then(|| Term { atoms, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Atom {
    fn depth(&self) -> usize {
        match self {
            Atom::Name(_) => 0,
            Atom::Apply(_, a, b) => 1 + a.depth().max(b.depth()),
        }
    }

    fn bounds(&self) -> (i64, i64) {
        let Atom::Apply(operator, a, b) = self else { return (0, GREATEST_NAME) };
        let ((a_low, a_high), (b_low, b_high)) = (a.bounds(), b.bounds());
        match operator {
            Operator::Div if b_low > 0 && b_low == b_high => {
                let divide = |bound| {
                    if matches!(bound, i64::MIN | i64::MAX) {
                        bound
                    } else {
                        bound.div_euclid(b_low)
                    }
                };
                (divide(a_low), divide(a_high))
            }
            Operator::Div if b_low >= 0 => (a_low.min(0), a_high.max(0)),
            Operator::Div => (i64::MIN, i64::MAX),
            Operator::Mul => product_bounds((a_low, a_high), (b_low, b_high)),
            Operator::Min => (a_low.min(b_low), a_high.min(b_high)),
            Operator::Max => (a_low.max(b_low), a_high.max(b_high)),
            Operator::Broadcast => (a_low.min(b_low).max(0), a_high.max(b_high)),
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        match self {
            Atom::Name(name) => f.write_str(name),
            Atom::Apply(..) if depth == 0 => f.write_str("…"),
            Atom::Apply(operator, a, b) => {
                f.write_str(match operator {
                    Operator::Div => "div(",
                    Operator::Mul => "mul(",
                    Operator::Min => "min(",
                    Operator::Max => "max(",
                    Operator::Broadcast => "broadcast(",
                })?;
                a.write(f, depth - 1)?;
                f.write_str(", ")?;
                b.write(f, depth - 1)?;
                f.write_str(")")
            }
        }
    }
}
