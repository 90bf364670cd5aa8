//! The passes that devices share. They turn a function whose sizes are numbers into a [`Schedule`]
//! of steps over buffers, and lay those out in one arena. A device says what its kernels need,
//! through [`Target`], and then picks a kernel for each step.
#![forbid(unsafe_code)]

mod budget;
mod captures;
mod epilogue;
mod fuse;
mod hoist;
mod in_place;
mod layout;
mod lower;
mod memory;
mod nesting;
mod order;
mod prologue;
mod recompute;
mod redirect;
mod roots;
mod schedule;
mod sequel;
mod sets;
mod target;

pub use captures::{Stays, rewrite_bodies, sink};
pub use hoist::{Hoisted, hoist, hoist_from_scan};
pub use memory::{Arena, MemoryPlan};
pub use nesting::{Nesting, Repetition};
pub use prologue::{Prologues, Sources};
pub use schedule::{Buffer, Call, Home, Schedule, Step, Work};
pub use seafan_tensor::fused::{Expr, Group, Instruction, Store, View};
pub use target::{Demands, Order, Target};

use seafan_graph::{Function, Result};

impl Schedule {
    /// Runs the passes on a function that is bound, expanded and widened, and has a device `build`
    /// its tape. That also gives the bytes of its arena, and is called again while they are over
    /// any `budget`, each time with a schedule that computes more values twice.
    pub fn build<T>(
        function: &Function,
        target: &dyn Target,
        budget: Option<usize>,
        mut build: impl FnMut(&Schedule) -> Result<(T, usize)>,
    ) -> Result<T> {
        let demands = lower::demands(function, target);
        let mut units = order::order(function, fuse::fuse(function), &demands);
        recompute::repeat_cheap_nodes(function, &mut units);
        let (mut schedule, roots) = lower::lower(function, &units, &demands)?;
        epilogue::attach(&mut schedule, target);
        let draft = Draft { schedule, roots, function, target };
        match budget {
            Some(budget) => budget::fit(&draft, budget, build),
            None => Ok(build(&draft.finish())?.0),
        }
    }
}

/// A schedule in which no step yet overwrites anything.
struct Draft<'a> {
    schedule: Schedule,
    /// The views of the function's outputs and next states.
    roots: Vec<View>,
    function: &'a Function,
    target: &'a dyn Target,
}

impl Draft<'_> {
    fn with(&self, schedule: Schedule) -> Self {
        Draft { schedule, roots: self.roots.clone(), ..*self }
    }

    fn finish(self) -> Schedule {
        let Draft { mut schedule, roots, function, target } = self;
        roots::place(&mut schedule, function, roots);
        redirect::absorb_copies(&mut schedule);
        in_place::reuse_dead_operands(&mut schedule);
        sequel::attach(&mut schedule, target);
        schedule
    }
}
