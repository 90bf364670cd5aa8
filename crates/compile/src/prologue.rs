//! Keeps what was derived from weights until one of them changes.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use seafan_graph::{Function, LockedStates, Result, State};

/// A device's compiled prologues. Each lives as long as some plan needs it.
pub struct Prologues<P>(FxHashMap<Function, Weak<Mutex<P>>>);

impl<P> Default for Prologues<P> {
    fn default() -> Self {
        Prologues(FxHashMap::default())
    }
}

impl<P> Prologues<P> {
    /// Drops the functions whose prologues no plan has any more.
    pub fn forget_unused(&mut self) {
        self.0.retain(|_, prologue| prologue.strong_count() > 0);
    }

    /// The prologue for each function. Those that no plan has yet are compiled.
    pub fn share(
        &mut self,
        functions: Vec<Function>,
        mut compile: impl FnMut(&Function) -> Result<P>,
    ) -> Result<Vec<Arc<Mutex<P>>>> {
        self.forget_unused();
        let shared = |function: Function| {
            if let Some(existing) = self.0.get(&function).and_then(Weak::upgrade) {
                return Ok(existing);
            }
            let prologue = Arc::new(Mutex::new(compile(&function)?));
            self.0.insert(function, Arc::downgrade(&prologue));
            Ok(prologue)
        };
        functions.into_iter().map(shared).collect()
    }
}

/// The states that a prologue reads, each with the version that its results come from.
pub struct Sources {
    versions: Vec<(State, u64)>,
    computed: bool,
}

impl Sources {
    /// Those of a prologue that has not run yet.
    pub fn of(function: &Function) -> Sources {
        Sources {
            versions: function.states().map(|state| (state.clone(), 0)).collect(),
            computed: false,
        }
    }

    /// Calls `compute`, unless the results are up to date.
    pub fn refresh(
        &mut self,
        states: &mut LockedStates,
        compute: impl FnOnce(&mut LockedStates) -> Result<()>,
    ) -> Result<()> {
        for (state, version) in &mut self.versions {
            let current = states.read(state).version();
            self.computed &= current == *version;
            *version = current;
        }
        if !self.computed {
            compute(states)?;
            self.computed = true;
        }
        Ok(())
    }
}
