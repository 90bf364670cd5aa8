//! Gets the function's outputs and its states' next values to where they belong, by writing them
//! there in the first place wherever that is safe.

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_graph::{Function, State};

use crate::{Home, Schedule, Step, View, Work};

/// `views` are those of the function's roots.
pub(crate) fn place(schedule: &mut Schedule, function: &Function, mut views: Vec<View>) {
    let origins: Vec<_> =
        function.roots().map(|root| &function.nodes()[root.node()].origin).collect();
    let outputs = function.outputs().len();
    for (index, view) in views[..outputs].iter().enumerate() {
        if is_movable(schedule, view) {
            schedule.buffers[view.buffer].home = Home::Output(index);
        } else {
            let output = schedule.allocate_like(Home::Output(index), view);
            schedule.copy(view, &output, origins[index]);
        }
    }

    // A next value that lies in a state's old one, as in a swap, is saved before any is written.
    let updated: FxHashSet<&State> = function.updates().iter().map(|(state, _)| state).collect();
    for (view, origin) in views.iter_mut().zip(&origins).skip(outputs) {
        if matches!(&schedule.buffers[view.buffer].home, Home::State(state) if updated.contains(state))
        {
            let saved = schedule.allocate_like(Home::Arena, view);
            schedule.copy(&std::mem::replace(view, saved.clone()), &saved, origin);
        }
    }

    let usage = Usage::of(schedule);
    let (mut renamed, mut late) = (FxHashMap::default(), Vec::new());
    for (((state, _), view), origin) in
        function.updates().iter().zip(&views[outputs..]).zip(&origins[outputs..])
    {
        let home = match usage.state_buffers.get(state) {
            Some(&buffer) => View { buffer, ..schedule.allocate_like(Home::Arena, view) },
            None => schedule.allocate_like(Home::State(state.clone()), view),
        };
        if is_movable(schedule, view)
            && !renamed.contains_key(&view.buffer)
            && usage.allows(schedule, view.buffer, home.buffer)
        {
            renamed.insert(view.buffer, home.buffer);
        } else {
            late.push((view, home, origin));
        }
    }
    late.into_iter().for_each(|(view, home, origin)| schedule.copy(view, &home, origin));
    schedule
        .steps
        .iter_mut()
        .for_each(|step| step.rename(&|buffer| *renamed.get(&buffer).unwrap_or(&buffer)));
    schedule
        .steps
        .retain(|step| !matches!(&step.work, Work::Copy(from, to) if from.buffer == to.buffer));
}

/// Whether a view is the whole of a buffer in the arena, in row-major order.
fn is_movable(schedule: &Schedule, view: &View) -> bool {
    let buffer = &schedule.buffers[view.buffer];
    buffer.home == Home::Arena
        && view.layout.is_contiguous()
        && view.layout.len() * view.dtype.size() == buffer.bytes
}

/// When each buffer is used.
#[derive(Default)]
struct Usage {
    first_write: FxHashMap<usize, usize>,
    last_read: FxHashMap<usize, usize>,
    last_fallible: Option<usize>,
    state_buffers: FxHashMap<State, usize>,
}

impl Usage {
    fn of(schedule: &Schedule) -> Usage {
        let mut usage = Usage::default();
        for (index, step) in schedule.steps.iter().enumerate() {
            usage.last_read.extend(step.reads().map(|view| (view.buffer, index)));
            for view in step.writes() {
                usage.first_write.entry(view.buffer).or_insert(index);
            }
            if matches!(&step.work, Work::Call(call) if call.fallible) {
                usage.last_fallible = Some(index);
            }
        }
        for (index, buffer) in schedule.buffers.iter().enumerate() {
            if let Home::State(state) = &buffer.home {
                usage.state_buffers.insert(state.clone(), index);
            }
        }
        usage
    }

    /// Whether `next` can be written straight into the buffer of a state's `old` value: nothing
    /// can fail from then on, and nothing reads what it has overwritten.
    fn allows(&self, schedule: &Schedule, next: usize, old: usize) -> bool {
        let Some(&first) = self.first_write.get(&next) else { return false };
        // A device that learns of a failure late can hold back its own kernels, but no library's.
        let own_result = match &schedule.steps[first].work {
            Work::Call(call) => call.results.iter().flatten().any(|view| view.buffer == next),
            Work::Group(_) | Work::Copy(..) => false,
        };
        self.last_fallible < Some(first)
            && !own_result
            && match self.last_read.get(&old) {
                Some(&last) if last == first => {
                    overwrites_safely(&schedule.steps[first], next, old)
                }
                last => last < Some(&first),
            }
    }
}

fn overwrites_safely(step: &Step, next: usize, old: usize) -> bool {
    // A scatter starts by copying its operand, and that copy then has nothing to do.
    if let Work::Copy(from, to) = &step.work {
        return from.same_places(to);
    }
    let store =
        step.group().and_then(|group| group.stores.iter().find(|store| store.view.buffer == next));
    store.is_some_and(|store| step.can_overwrite(old, store))
}
