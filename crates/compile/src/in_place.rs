//! Lets a group write its result over an operand that nothing reads afterwards, which halves what
//! it moves through the cache.

use crate::{Home, Schedule};

pub(crate) fn reuse_dead_operands(schedule: &mut Schedule) {
    let mut last_read = vec![0; schedule.buffers.len()];
    for (index, step) in schedule.steps.iter().enumerate() {
        step.reads().for_each(|view| last_read[view.buffer] = index);
    }
    // For each buffer, the one whose memory it takes over.
    let mut names: Vec<usize> = (0..schedule.buffers.len()).collect();
    for (index, step) in schedule.steps.iter_mut().enumerate() {
        if let Some(group) = step.group() {
            let buffers = &schedule.buffers;
            let mut dead: Vec<_> = group
                .loads()
                .filter(|load| {
                    last_read[load.buffer] == index && buffers[load.buffer].home == Home::Arena
                })
                .collect();
            // An epilogue's own product is the hottest.
            dead.sort_by_key(|load| step.own_views().1.all(|result| result.buffer != load.buffer));
            for store in
                group.stores.iter().filter(|store| buffers[store.view.buffer].home == Home::Arena)
            {
                let fits = |load: &&&crate::View| {
                    load.dtype == store.view.dtype
                        && buffers[load.buffer].bytes == buffers[store.view.buffer].bytes
                        && step.can_overwrite(load.buffer, store)
                };
                if let Some(old) = dead.iter().find(fits).map(|load| load.buffer) {
                    names[store.view.buffer] = names[old];
                    dead.retain(|load| load.buffer != old);
                }
            }
        }
        step.rename(&|buffer| names[buffer]);
    }
}
