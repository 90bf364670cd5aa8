//! What a tape and the tapes of its bodies share while they are compiled.

use std::sync::Arc;

use seafan_compile::{Home, Schedule, View};
use seafan_graph::{Node, StepReport, Type};

use crate::backend::{ALIGNMENT, Backend};
use crate::product::Rounding;

/// What the user has chosen for a program.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub rounding: Rounding,
    /// The most bytes of an arena.
    pub budget: Option<usize>,
}

pub(crate) struct Context<'a> {
    pub backend: &'a Arc<dyn Backend>,
    pub options: Options,
    /// The checks of indices so far, each with its operand's type.
    pub checks: Vec<(Node, Type)>,
    /// The printed tape so far.
    pub lines: Vec<StepReport>,
    pub scope: Scope,
}

/// How the tape that is being compiled lies within others.
pub(crate) struct Scope {
    /// How many times it runs in one step.
    pub repeats: usize,
    pub depth: usize,
    /// For a body, the alignment of the operand that each input is, or is an element of.
    pub input_alignments: Vec<usize>,
}

impl Context<'_> {
    pub fn new(backend: &Arc<dyn Backend>, options: Options) -> Context<'_> {
        let scope = Scope { repeats: 1, depth: 0, input_alignments: Vec::new() };
        Context { backend, options, checks: Vec::new(), lines: Vec::new(), scope }
    }

    /// A power of two that divides the address of a view's first byte, in every run.
    pub fn alignment(&self, schedule: &Schedule, view: &View) -> usize {
        let buffer = &schedule.buffers[view.buffer];
        // A body's inputs and outputs may be elements of sequences, which lie their size apart.
        let start = match buffer.home {
            _ if self.scope.depth == 0 => ALIGNMENT,
            Home::Input(index) => {
                buffer.bytes | self.scope.input_alignments.get(index).unwrap_or(&ALIGNMENT)
            }
            Home::Output(_) => buffer.bytes,
            _ => ALIGNMENT,
        };
        1 << (ALIGNMENT | start | view.bytes().start).trailing_zeros()
    }
}
