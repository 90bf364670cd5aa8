//! Text for a terminal. Names come from files, and must not be able to drive it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
pub use seafan::graph::printable;
use serde_json::Value;

/// [`printable`], but line breaks stay.
pub fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Prints lines on standard output. It is no error if the reader, such as `head`, has left.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", printable_lines(text)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

static SILENT: AtomicBool = AtomicBool::new(false);

/// Prints lines on standard error. The work goes on if nobody reads them.
pub fn say(text: &str) {
    if !SILENT.load(Ordering::Relaxed) {
        let _ = writeln!(io::stderr(), "{}", printable_lines(text));
    }
}

/// Has [`say`] print nothing, in a rank that another speaks for.
pub fn silence() {
    SILENT.store(true, Ordering::Relaxed);
}

/// Prints JSON on one line. It escapes more characters than JSON must, and means the same.
pub fn print_json(value: &Value) -> Result<()> {
    let escaped = |c: char| match c.to_string() {
        plain if printable(&plain) == plain => plain,
        _ => format!("\\u{:04x}", u32::from(c)),
    };
    print(&value.to_string().chars().map(escaped).collect::<String>())
}

/// Indented columns. `align` has `<` or `>` for each.
pub fn table<const N: usize>(align: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    // One long name sticks out, and doesn't push every other row off the screen.
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(align.chars()).map(|((cell, width), side)| {
            if side == '>' { format!("  {cell:>width$}") } else { format!("  {cell:width$}") }
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// An amount with a decimal prefix, such as `12.3 MB`.
pub fn amount(value: u64, unit: &str) -> String {
    let power = value.checked_ilog10().unwrap_or(0) as usize / 3;
    let prefix = ["", "k", "M", "G", "T", "P", "E"][power];
    let scaled = value as f64 / 1000f64.powi(power as i32);
    format!("{scaled:.*} {prefix}{unit}", power.min(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_take_the_nearest_prefix_below() {
        let shown = [0, 999, 1000, 12_340_000, u64::MAX].map(|value| amount(value, "B"));
        assert_eq!(shown, ["0 B", "999 B", "1.0 kB", "12.3 MB", "18.4 EB"]);
    }
}
