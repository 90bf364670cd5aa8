//! The suite that every device must pass, on each instruction set and on one and two threads.

use seafan_cpu::{Cpu, Level};

fn devices() -> impl Iterator<Item = Cpu> {
    let on = |level| [1, 2].map(|threads| Cpu::default().level(level).threads(threads));
    Level::available().into_iter().flat_map(on)
}

seafan_suite::tests!(devices());
