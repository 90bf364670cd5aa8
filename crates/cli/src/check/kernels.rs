//! `seafan check --kernels`.

use anyhow::{Result, ensure};
use seafan::prelude::Device;
use seafan_suite::{CASES, Case};
use serde_json::json;

use crate::terminal;

/// The families of the device suite that are seeded random operators.
const FAMILIES: [&str; 8] = [
    "contractions",
    "neighbours",
    "quantized",
    "attention",
    "elementwise",
    "reductions",
    "movement",
    "derived",
];

/// Runs the cases whose names contain `pattern`. A failure shows its graph, its tape and its seed.
pub fn check(pattern: &str, device: &dyn Device, as_json: bool) -> Result<()> {
    let all = || CASES.iter().filter(|case| FAMILIES.contains(&case.family));
    let chosen: Vec<&Case> = all().filter(|case| case.name.contains(pattern)).collect();
    let names = || all().map(|case| case.name).collect::<Vec<_>>().join(", ");
    ensure!(!chosen.is_empty(), "no case has `{pattern}` in its name. There are: {}", names());
    // A device that can't start is an error, and not a failure of every case.
    device.compiler()?;

    let (mut results, mut failed) = (Vec::new(), Vec::new());
    for case in chosen {
        let failure =
            case.run(device).err().map(|own| format!("{own} seafan check --kernels {}", case.name));
        match &failure {
            _ if as_json => results.push(json!({ "case": case.name, "failure": failure })),
            None => terminal::print(&format!("passed  {}", case.name))?,
            Some(failure) => terminal::print(&format!("FAILED  {}{failure}", case.name))?,
        }
        failed.extend(failure.map(|_| case.name));
    }
    if as_json {
        terminal::print_json(&json!({ "passed": failed.is_empty(), "cases": results }))?;
    }
    ensure!(failed.is_empty(), "the kernels differ from the reference in {}", failed.join(", "));
    Ok(())
}
