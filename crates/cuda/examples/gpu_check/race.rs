//! Sets the times of the training steps beside PyTorch's.

use std::io::{self, Write};

use seafan_workloads::WORKLOADS;

use crate::children::{Finished, Verdict};

/// The numbers on the line that starts with the workload's name.
fn times<const N: usize>(finished: &[Finished], part: &str, workload: &str) -> Option<[f64; N]> {
    let check = finished.iter().find(|own| own.name == format!("{part}/{workload}"));
    let output = &check.filter(|own| own.verdict == Verdict::Passed)?.output;
    let line = output.lines().rev().find_map(|line| line.strip_prefix(workload))?;
    Vec::from_iter(line.split(' ').filter_map(|word| word.parse().ok())).try_into().ok()
}

/// Writes a table of the workloads that both have run. Says whether those meet the targets: none is
/// slower, and the median of all six is 1.5 times as fast.
pub fn judge(finished: &[Finished], log: &mut dyn Write) -> io::Result<bool> {
    let mut speedups = Vec::new();
    for name in WORKLOADS.map(|own| own.name) {
        let both = times(finished, "alone", name).zip(times(finished, "pytorch", name));
        let Some(([own], [eager, compiled])) = both else { continue };
        if speedups.is_empty() {
            writeln!(log, "\n| Workload | Seafan | PyTorch, eager | `torch.compile` | Speed-up |")?;
            writeln!(log, "|---|---|---|---|---|")?;
        }
        let speedup = eager.min(compiled) / own;
        writeln!(
            log,
            "| `{name}` | {own:.3} ms | {eager:.3} ms | {compiled:.3} ms | {speedup:.2} |"
        )?;
        speedups.push(speedup);
    }
    speedups.sort_by(f64::total_cmp);
    let [worst, _, lower, upper, _, _] = speedups[..] else {
        return Ok(speedups.iter().all(|&own| own >= 1.0));
    };
    let median = (lower + upper) / 2.0;
    writeln!(
        log,
        "{median:.2} times as fast in the median, and {worst:.2} at worst. The targets are 1.5 and 1"
    )?;
    Ok(worst >= 1.0 && median >= 1.5)
}
