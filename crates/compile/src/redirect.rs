//! Has a group store a value where a copy would put it: in a concatenation, or in a second output.

use rustc_hash::FxHashMap;

use crate::{Home, Schedule, Store, View, Work, layout};

pub(crate) fn absorb_copies(schedule: &mut Schedule) {
    let Schedule { buffers, steps } = schedule;
    // For each buffer, its readers, and the bytes that are copied to it if nothing else writes it.
    let (mut readers, mut copied) = (vec![0; buffers.len()], vec![Some(0); buffers.len()]);
    let mut stores: FxHashMap<View, (usize, usize)> = FxHashMap::default();
    for (index, step) in steps.iter().enumerate() {
        step.reads().for_each(|view| readers[view.buffer] += 1);
        for view in step.writes() {
            let bytes = copied[view.buffer].filter(|_| matches!(step.work, Work::Copy(..)));
            copied[view.buffer] = bytes.map(|bytes| bytes + view.layout.len() * view.dtype.size());
        }
        if let Work::Group(group) = &step.work {
            let plain = group.stores.iter().filter(|store| store.combine.is_none());
            stores.extend(plain.map(|store| (store.view.clone(), (index, store.value))));
        }
    }

    let mut absorbed = vec![false; steps.len()];
    for index in 0..steps.len() {
        let Work::Copy(from, to) = &steps[index].work else { continue };
        let is_fresh =
            |view: &View| matches!(buffers[view.buffer].home, Home::Arena | Home::Output(_));
        // Copies that write each byte once can run in any order.
        let is_tiled = copied[to.buffer] == Some(buffers[to.buffer].bytes);
        let is_alike = layout::order_of(&from.layout) == layout::order_of(&to.layout);
        let source =
            stores.get(from).filter(|_| is_fresh(from) && is_fresh(to) && is_tiled && is_alike);
        let Some(&(maker, value)) = source else { continue };
        let (old, view) = (from.buffer, to.clone());
        let Work::Group(group) = &mut steps[maker].work else { continue };
        group.stores.push(Store { value, view, combine: None });
        readers[old] -= 1;
        if readers[old] == 0 && buffers[old].home == Home::Arena {
            group.stores.retain(|store| store.view.buffer != old);
        }
        absorbed[index] = true;
    }
    let mut absorbed = absorbed.into_iter();
    steps.retain(|_| absorbed.next() == Some(false));
}
