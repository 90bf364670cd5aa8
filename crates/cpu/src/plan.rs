//! The plans of one program, and what they share.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seafan_compile::{Hoisted, hoist};
use seafan_graph::{
    Arguments, Compiler, Function, LockedStates, Op, Plan, Precision, Report, Result, State, Type,
};
use seafan_tensor::{DType, Tensor, TensorViewMut};

use crate::action::Run;
use crate::batch_norm::fold_into_filters;
use crate::codes::keep_codes;
use crate::contractions::{has_pairs, pack_weights};
use crate::kernels::keeps;
use crate::machine::Machine;
use crate::movement::join_checks;
use crate::narrow::{is_about_blocks, keep_narrow};
use crate::prologue::{Prologue, Recipe, Shelf, Store};
use crate::tape::{States, Tape};
use crate::tied::share_tables;
use crate::windows::pad_wide_windows;

#[derive(Clone)]
pub(crate) struct CpuCompiler {
    shared: Arc<Shared>,
    /// Whether products may round their operands to `bf16`.
    may_round: bool,
    /// The tables that are both looked up and multiplied by.
    tied: Arc<[State]>,
    budget: Option<usize>,
}

struct Shared {
    machine: Machine,
    /// One for each run that was ever under way at once.
    workspaces: Mutex<Vec<Workspace>>,
    store: Arc<Mutex<Store>>,
    /// The large prologues that have been planned since the last run.
    pending: Mutex<Vec<Weak<Prologue>>>,
}

/// A prologue that needs more than this gets an arena of its own, which doesn't stay.
const LARGE_PROLOGUE: usize = 4 << 20;

impl Shared {
    /// Runs the pending prologues, the largest first: it then has the room that the others' results
    /// will take.
    fn run_pending(&self, states: &mut LockedStates, run: Run<'_>) {
        let mut pending =
            Vec::from_iter(self.pending.lock().drain(..).filter_map(|own| own.upgrade()));
        pending.sort_by_key(|own| Reverse(own.recipe.tape.arena_bytes));
        let mut spare = None;
        // One that fails is tried again by the plan that needs it.
        pending.iter().for_each(|own| _ = own.refresh(states, (&mut [], &mut spare), run));
    }
}

/// What a run borrows.
#[derive(Default)]
struct Workspace {
    /// As large as the largest plan that has run in it needs.
    arena: Option<Tensor>,
    /// What is on the shelves, while a step runs.
    held: Vec<Tensor>,
}

impl CpuCompiler {
    pub fn new(machine: Machine, store: Arc<Mutex<Store>>) -> CpuCompiler {
        let shared = Arc::new(Shared {
            machine,
            workspaces: Mutex::default(),
            store,
            pending: Mutex::default(),
        });
        CpuCompiler { shared, may_round: false, tied: Arc::default(), budget: None }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.store.lock().forget_unused();
    }
}

impl Compiler for CpuCompiler {
    fn plan(&mut self, function: &Function) -> Result<Box<dyn Plan>> {
        let machine = &self.shared.machine;
        let pairs = has_pairs(machine.level, self.may_round);
        let open = |op: &Op, types: &[Type]| keeps(op, types) || is_about_blocks(op);
        let wide = keep_codes(fold_into_filters(function)?, &self.tied)?.expand(&open)?;
        let wide = share_tables(wide.widen_halves()?, &self.tied, machine.level, pairs)?;
        let narrow =
            keep_narrow(wide.decode_rows_taken()?.compute_parts_read()?, machine.level, pairs)?;
        let plain = join_checks(pad_wide_windows(narrow.expand(&keeps)?)?)?;
        let Hoisted { prologues, main } =
            hoist(&pack_weights(&plain, machine.level, self.may_round)?);
        let tape = Arc::new(Tape::compile(&main, machine, self.budget)?);
        let recipe = |function: &Function| {
            let recipe = self.shared.store.lock().recipe(function, machine)?;
            Ok((recipe, function.states().cloned().collect()))
        };
        let recipes = prologues.iter().map(recipe).collect::<Result<Vec<_>>>()?;
        CpuPlan::of(
            &self.shared,
            &tape,
            tape.states.clone(),
            recipes,
            self.budget.unwrap_or(usize::MAX),
        )
    }

    fn set_precision(&mut self, precision: Precision) {
        self.may_round = precision == Precision::Bf16;
    }

    fn set_memory(&mut self, bytes: usize) {
        self.budget = Some(bytes);
    }

    fn set_tied_tables(&mut self, tables: &[State]) {
        self.tied = tables.into();
    }

    fn plan_layers(&mut self, count: usize, plan: &(dyn Fn(usize, &mut dyn Compiler) + Sync)) {
        self.shared.machine.threads.run(count, &|kind, _| plan(kind, &mut self.clone()));
    }
}

struct CpuPlan {
    prologues: Vec<Arc<Prologue>>,
    shelves: Vec<Arc<Mutex<Shelf>>>,
    /// The shelf and the bytes of each result of the prologues.
    derived: Vec<(usize, Range<usize>)>,
    tape: Arc<Tape>,
    states: States,
    arena_bytes: usize,
    /// What the arena may grow to.
    budget: usize,
    /// It comes last, so that the prologues are gone when it is dropped.
    shared: Arc<Shared>,
}

impl CpuPlan {
    fn of(
        shared: &Arc<Shared>,
        tape: &Arc<Tape>,
        states: States,
        recipes: Vec<(Arc<Recipe>, Vec<State>)>,
        budget: usize,
    ) -> Result<Box<dyn Plan>> {
        let (mut prologues, mut shelves, mut derived) = (Vec::new(), Vec::new(), Vec::new());
        let mut arena_bytes = tape.arena_bytes;
        for (recipe, weights) in recipes {
            let prologue = shared.store.lock().prologue(&recipe, weights)?;
            let known = shelves.iter().position(|shelf| Arc::ptr_eq(shelf, &prologue.shelf));
            let shelf = known.unwrap_or(shelves.len());
            shelves.extend(known.is_none().then(|| prologue.shelf.clone()));
            derived.extend(prologue.results.iter().map(|bytes| (shelf, bytes.clone())));
            match recipe.tape.arena_bytes {
                bytes if bytes <= LARGE_PROLOGUE.min(budget) => {
                    arena_bytes = arena_bytes.max(bytes)
                }
                _ => shared.pending.lock().push(Arc::downgrade(&prologue)),
            }
            prologues.push(prologue);
        }
        let (tape, shared) = (tape.clone(), shared.clone());
        Ok(Box::new(CpuPlan {
            prologues,
            shelves,
            derived,
            tape,
            states,
            arena_bytes,
            budget,
            shared,
        }))
    }
}

impl Plan for CpuPlan {
    fn run(&self, Arguments { inputs, outputs, states, cancel }: Arguments<'_, '_>) -> Result<()> {
        let run = Run { threads: &self.shared.machine.threads, cancel };
        self.shared.run_pending(states, run);
        let mut workspace = self.shared.workspaces.lock().pop().unwrap_or_default();
        let Workspace { arena, held } = &mut workspace;
        // The old arena goes before a larger one comes, which has room for sizes that keep growing.
        let old = arena.take_if(|arena| arena.len() < self.arena_bytes).map_or(0, |old| old.len());
        let arena = match arena {
            Some(arena) => arena,
            none => none.insert(Tensor::zeros(
                DType::U8,
                [self.arena_bytes.max(old + old / 2).min(self.budget)],
            )?),
        };
        let mut step = || {
            for prologue in &self.prologues {
                prologue.refresh(states, (arena.bytes_mut(), &mut None), run)?;
            }
            held.extend(self.shelves.iter().filter_map(|shelf| shelf.lock().memory.clone()));
            let given = inputs.iter().map(|view| view.contiguous_bytes().expect("it is row-major"));
            let derived = self.derived.iter().map(|(at, bytes)| &held[*at].bytes()[bytes.clone()]);
            let outputs = outputs.iter_mut().map(TensorViewMut::bytes_mut);
            let states = Some((&self.states, &mut *states));
            self.tape.run(given.chain(derived), outputs, states, arena.bytes_mut(), run)
        };
        let result = step();
        held.clear();
        self.shared.workspaces.lock().push(workspace);
        result
    }

    fn with_weights(&self, own: &dyn Fn(&State) -> State) -> Result<Box<dyn Plan>> {
        let states = self.states.iter().map(|(state, region)| (own(state), *region)).collect();
        let recipes = self
            .prologues
            .iter()
            .map(|prologue| (prologue.recipe.clone(), prologue.weights.iter().map(own).collect()));
        CpuPlan::of(&self.shared, &self.tape, states, recipes.collect(), self.budget)
    }

    fn time_steps(&self, on: bool) {
        self.tape.time_steps(on);
    }

    fn report(&self) -> Report {
        let mut report = Report { arena_bytes: self.arena_bytes, ..Report::default() };
        for Prologue { recipe, weights, results, .. } in self.prologues.iter().map(Arc::as_ref) {
            // Many layers may share the recipe, so its steps go by the name of this one's weight.
            let mut steps = recipe.tape.report();
            if let Some(weight) = weights.first() {
                steps.iter_mut().for_each(|step| step.origin = weight.name().into());
            }
            report.add_prologue(steps, results.iter().map(Range::len).sum());
        }
        report.steps.extend(self.tape.report());
        report
    }
}
