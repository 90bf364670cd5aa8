//! Finds which commands must wait for which, so that a recording can overlap the others. A small
//! step's kernels each fill a fraction of the GPU, and a weight's gradient and update need not hold
//! up the rest of the backward pass.

use std::ops::Range;

use crate::backend::{Address, Command};

/// Commands overlap only within a window of this many, which keeps the search linear.
const WINDOW: usize = u128::BITS as usize;

fn overlap(these: &[Range<Address>], those: &[Range<Address>]) -> bool {
    these.iter().any(|a| those.iter().any(|b| a.start.max(b.start) < a.end.min(b.end)))
}

fn conflict(a: &Command, b: &Command) -> bool {
    overlap(&a.writes, &b.reads) || overlap(&a.reads, &b.writes) || overlap(&a.writes, &b.writes)
}

/// For each command, the earlier ones that it waits for, less any that those already imply. One
/// more list at the end has the commands that nothing waits for.
pub(crate) fn dependencies(commands: &[Command]) -> Vec<Vec<usize>> {
    let (mut all, mut leaves) = (Vec::with_capacity(commands.len() + 1), Vec::new());
    for (number, window) in commands.chunks(WINDOW).enumerate() {
        // Sets of places in the window, as bits.
        let (mut ancestors, mut awaited) = (Vec::<u128>::new(), 0);
        for (place, command) in window.iter().enumerate() {
            let (mut direct, mut implied) = (Vec::new(), 0);
            for earlier in (0..place).rev() {
                if implied >> earlier & 1 == 0 && conflict(&window[earlier], command) {
                    direct.push(number * WINDOW + earlier);
                    implied |= ancestors[earlier] | 1 << earlier;
                }
            }
            ancestors.push(implied);
            awaited |= implied;
            all.push(if direct.is_empty() { leaves.clone() } else { direct });
        }
        leaves = (0..window.len())
            .filter(|place| awaited >> place & 1 == 0)
            .map(|place| number * WINDOW + place)
            .collect();
    }
    all.push(leaves);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Action;

    fn copy(from: Address, to: Address) -> Command {
        Command::transfer(Action::Copy, Some(10 * from), Some(10 * to), 10)
    }

    #[test]
    fn readers_overlap_and_a_writer_waits_for_them_all() {
        let commands = [copy(0, 1), copy(1, 2), copy(1, 3), copy(4, 1), copy(5, 6)];
        assert_eq!(
            dependencies(&commands),
            [vec![], vec![0], vec![0], vec![2, 1], vec![], vec![3, 4]]
        );
    }

    #[test]
    fn a_window_waits_for_the_one_before() {
        let commands: Vec<_> = (0..=WINDOW as u64).map(|index| copy(0, 1 + index)).collect();
        assert_eq!(dependencies(&commands)[WINDOW], Vec::from_iter(0..WINDOW));
    }
}
