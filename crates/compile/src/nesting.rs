//! What a device needs to run the bodies of a branch or a loop, each as a tape of its own.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use seafan_graph::Function;
use seafan_graph::primitives::{Control, Flow};

use crate::Call;

/// A [`Flow`] whose sizes are numbers. It prints as its line of a tape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repetition {
    /// The first body runs if the first operand holds, and otherwise the second.
    Cond,
    /// The body runs once for each element of the sequences.
    Scan {
        /// Their length.
        rounds: usize,
        /// Whether it starts with their last element.
        reverse: bool,
    },
    /// The second body runs for as long as the first gives true.
    While,
}

/// The layout of a branch or a loop.
///
/// A loop goes to and fro between two *sets* of its carried values. Its scratch space holds those,
/// then the condition of a `while` in one unit of alignment, and then the arena of the bodies.
#[derive(Debug)]
pub struct Nesting {
    /// Which bodies run, and how often.
    pub repetition: Repetition,
    /// The number of operands that are not captured: a condition, or carried values and sequences.
    pub own: usize,
    /// Where each carried value lies in a set.
    pub carried: Vec<Range<usize>>,
    /// The places of those whose last values are read. They are the call's first results.
    pub kept: Vec<Range<usize>>,
    /// The size of one set.
    pub set_bytes: usize,
    /// Where the arena of the bodies starts in the scratch space.
    pub arena_offset: usize,
}

impl Nesting {
    /// The layout for a call of `control`, and its bodies. Each returns only what is read: the
    /// carried values, and the results that the call has.
    pub fn new(control: &Control, call: &Call, alignment: usize) -> (Nesting, Vec<Function>) {
        let repetition = match &control.flow {
            Flow::Cond => Repetition::Cond,
            Flow::Scan { length, reverse, .. } => Repetition::Scan {
                rounds: length.size().expect("sizes are bound before a device sees them"),
                reverse: *reverse,
            },
            Flow::While => Repetition::While,
        };
        let (mut carried, mut kept, mut set_bytes) = (Vec::new(), Vec::new(), 0);
        let first_values = &call.operands[..control.carried(call.operands.len())];
        for (first, last) in first_values.iter().zip(&call.results) {
            let place = set_bytes..set_bytes + first.bytes().len();
            set_bytes = place.end.next_multiple_of(alignment);
            kept.extend(last.is_some().then(|| place.clone()));
            carried.push(place);
        }

        let is_read = |output: usize| {
            output < carried.len() || call.results.get(output).is_none_or(Option::is_some)
        };
        let pruned = |body: &Arc<Function>| {
            let outputs = body.outputs().iter().enumerate().filter(|(index, _)| is_read(*index));
            body.returning(&outputs.map(|(_, &output)| output).collect::<Vec<_>>())
        };
        let bodies = control.bodies.iter().map(pruned).collect();
        let (own, arena_offset) =
            (control.split(&call.operands).0.len(), 2 * set_bytes + alignment);
        (Nesting { repetition, own, carried, kept, set_bytes, arena_offset }, bodies)
    }

    /// The number of rounds, unless that depends on data.
    pub fn rounds(&self) -> Option<usize> {
        match self.repetition {
            Repetition::Scan { rounds, .. } => Some(rounds),
            Repetition::Cond | Repetition::While => None,
        }
    }

    /// The part that belongs to one round, of a sequence or a stacked result of so many bytes.
    pub fn element(&self, round: usize, bytes: usize) -> Range<usize> {
        let Repetition::Scan { rounds, reverse } = self.repetition else { return 0..bytes };
        let (index, size) = (if reverse { rounds - 1 - round } else { round }, bytes / rounds);
        index * size..(index + 1) * size
    }
}

impl fmt::Display for Repetition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Repetition::Cond => f.write_str("cond"),
            Repetition::Scan { rounds, .. } => write!(f, "scan over {rounds}"),
            Repetition::While => f.write_str("while"),
        }
    }
}
