//! What is derived from weights alone, and kept until one of them changes.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seafan_compile::{Prologues, Sources};
use seafan_graph::primitives::Read;
use seafan_graph::{Function, LockedStates, Result, State, Value};
use seafan_tensor::{DType, Tensor};

use crate::action::{ALIGNMENT, Run, take_aligned};
use crate::machine::Machine;
use crate::tape::Tape;

/// The most bytes of a shelf that prologues share. One that is too large for memory then fails alone.
const SHELF_BYTES: usize = 256 << 20;

/// The prologues of all a device's programs.
#[derive(Default)]
pub(crate) struct Store {
    recipes: Prologues<Function, Recipe>,
    /// By the address of their recipe, and their weights.
    prologues: Prologues<(usize, Vec<State>), Prologue>,
    /// The latest shelf. It takes further results until it is first used.
    shelf: Weak<Mutex<Shelf>>,
}

/// How to derive some results from any weights of the right types, which are its inputs.
pub(crate) struct Recipe {
    pub tape: Tape,
    result_bytes: Vec<usize>,
}

/// The results of some prologues. As one piece of memory, they get huge pages however small each is.
#[derive(Default)]
pub(crate) struct Shelf {
    len: usize,
    pub memory: Option<Tensor>,
}

/// A recipe, applied to some weights.
pub(crate) struct Prologue {
    pub recipe: Arc<Recipe>,
    pub weights: Vec<State>,
    pub shelf: Arc<Mutex<Shelf>>,
    /// Where its results lie on the shelf.
    pub results: Vec<Range<usize>>,
    /// With room for the weights' values. They are fetched for each run and then dropped, so that a
    /// weight that lies in a file has no copy in memory but the packed one.
    sources: Mutex<(Sources, Vec<Tensor>)>,
}

impl Store {
    /// Drops what no plan has any more, which would keep a dropped model's weights alive.
    pub fn forget_unused(&mut self) {
        self.prologues.forget_unused();
        self.recipes.forget_unused();
    }

    /// The recipe of a function of no inputs, for its states in order.
    pub fn recipe(&mut self, function: &Function, machine: &Machine) -> Result<Arc<Recipe>> {
        let is_read = |&node: &usize| function.nodes()[node].op.is::<Read>();
        let reads: Vec<Value> =
            (0..function.nodes().len()).filter(is_read).map(|node| Value::new(node, 0)).collect();
        self.recipes.share(function.cut(&reads, function.outputs(), Vec::new()), |function| {
            let bytes = |&output: &Value| function.ty(output).bytes().unwrap_or(0);
            let result_bytes = function.outputs().iter().map(bytes).collect();
            Ok(Recipe { tape: Tape::compile(function, machine, None)?, result_bytes })
        })
    }

    /// The recipe on these weights. It reads none of them yet.
    pub fn prologue(&mut self, recipe: &Arc<Recipe>, weights: Vec<State>) -> Result<Arc<Prologue>> {
        self.prologues.share((Arc::as_ptr(recipe).addr(), weights), |(_, weights)| {
            let open = self.shelf.upgrade().map(|shelf| shelf.lock_arc());
            let end = |len| recipe.result_bytes.iter().copied().fold(len, usize::saturating_add);
            let open = open.filter(|own| own.memory.is_none() && end(own.len) <= SHELF_BYTES);
            let mut open = open.unwrap_or_else(|| Arc::<Mutex<Shelf>>::default().lock_arc());
            let place = |&bytes: &usize| {
                let place = open.len..open.len.saturating_add(bytes);
                open.len = place.end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
                place
            };
            let results = recipe.result_bytes.iter().map(place).collect();
            let shelf = parking_lot::ArcMutexGuard::into_arc(open);
            self.shelf = Arc::downgrade(&shelf);
            let sources = Mutex::new((Sources::of(weights), Vec::new()));
            let (recipe, weights) = (recipe.clone(), weights.clone());
            Ok(Prologue { recipe, weights, shelf, results, sources })
        })
    }
}

impl Prologue {
    /// Runs it, unless its results are up to date. If the arena is too small, it takes the spare one,
    /// which it replaces unless that is about right.
    pub fn refresh(
        &self,
        states: &mut LockedStates,
        (arena, spare): (&mut [u8], &mut Option<Tensor>),
        run: Run<'_>,
    ) -> Result<()> {
        let (sources, fetched) = &mut *self.sources.lock();
        let result = sources.refresh(states, |states| {
            let bytes = self.recipe.tape.arena_bytes;
            spare.take_if(|own| !(bytes..=2 * bytes).contains(&own.len()));
            let arena = match spare {
                _ if bytes <= arena.len() => arena,
                Some(own) => own.bytes_mut(),
                none => none.insert(Tensor::zeros(DType::U8, [bytes])?).bytes_mut(),
            };
            for weight in &self.weights {
                fetched.push(states.read(weight).fetch()?);
            }
            let Shelf { len, memory } = &mut *self.shelf.lock();
            let memory = match memory {
                Some(memory) => memory.unshare()?,
                none => none.insert(Tensor::zeros(DType::U8, [*len])?),
            };
            let first = self.results.first().map_or(0, |place| place.start);
            let mut rest = &mut memory.bytes_mut()[first..];
            let outputs = self.results.iter().map(|place| take_aligned(&mut rest, place.len()));
            self.recipe.tape.run(fetched.iter().map(Tensor::bytes), outputs, None, arena, run)
        });
        fetched.clear();
        result
    }
}
