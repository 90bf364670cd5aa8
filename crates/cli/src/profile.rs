//! Where a program's time goes: by step of its tape, and by kind of step.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use seafan::graph::{Report, StepReport};
use serde_json::{Value, json};

use crate::terminal::{milliseconds, table};

pub struct Profile {
    /// In the tape's order, each with its number there.
    steps: Vec<(usize, StepReport)>,
    /// The slowest first.
    kinds: Vec<(String, Cost)>,
    total: Cost,
}

/// What some steps take in one run.
#[derive(Clone, Copy, Default)]
struct Cost {
    steps: usize,
    time: Duration,
    flops: u64,
}

impl Cost {
    fn of(step: &StepReport) -> Cost {
        Cost::default().with(step)
    }

    fn with(self, step: &StepReport) -> Cost {
        let flops = self.flops.saturating_add(step.flops);
        Cost { steps: self.steps + 1, time: self.time + step.time, flops }
    }

    /// Milliseconds, the share of `total`, and GFLOP/s. A device that can't time steps gives zeros.
    fn figures(self, total: Cost) -> [f64; 3] {
        let per_nanosecond = |amount: f64, time: Duration| match time.as_nanos() {
            0 => 0.0,
            nanoseconds => amount / nanoseconds as f64,
        };
        let share = per_nanosecond(self.time.as_nanos() as f64, total.time);
        [milliseconds(self.time), share, per_nanosecond(self.flops as f64, self.time)]
    }
}

/// The words before the first size: `matmul 8×4…` is a `matmul`.
fn kind(step: &StepReport) -> String {
    let words = step.description.trim_start_matches(['|', ' ']).split(' ');
    let is_word = |word: &&str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c))
    };
    words.take_while(is_word).collect::<Vec<_>>().join(" ")
}

impl Profile {
    pub fn of(report: Report) -> Profile {
        let steps = report.steps.into_iter().enumerate();
        let steps: Vec<_> = steps.filter(|(_, step)| !step.once).collect();
        let (mut kinds, mut total) = (BTreeMap::<_, Cost>::new(), Cost::default());
        for (_, step) in &steps {
            let cost = kinds.entry(kind(step)).or_default();
            (*cost, total) = (cost.with(step), total.with(step));
        }
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_by_key(|(_, cost)| Reverse(cost.time));
        Profile { steps, kinds, total }
    }

    pub fn json(&self) -> Value {
        let with_cost = |mut entry: Value, cost: Cost| {
            for (key, figure) in ["ms", "share", "gflops"].iter().zip(cost.figures(self.total)) {
                entry[key] = figure.into();
            }
            entry["flops"] = cost.flops.into();
            entry
        };
        let steps = self.steps.iter().map(|(number, step)| {
            let entry = json!({
                "step": number,
                "name": step.origin,
                "kind": kind(step),
                "description": step.description,
            });
            with_cost(entry, Cost::of(step))
        });
        let kinds = (self.kinds.iter())
            .map(|(kind, cost)| with_cost(json!({ "kind": kind, "steps": cost.steps }), *cost));
        json!({
            "steps": Value::from_iter(steps),
            "kinds": Value::from_iter(kinds),
            "total": with_cost(json!({ "steps": self.total.steps }), self.total),
        })
    }

    fn row(&self, number: usize, cost: Cost, name: &str, description: &str) -> [String; 6] {
        let [ms, share, rate] = cost.figures(self.total);
        let rate = if rate > 0.0 { format!("{rate:.1}") } else { String::new() };
        let (ms, share) = (format!("{ms:.4}"), format!("{:.1}%", 100.0 * share));
        [number.to_string(), ms, share, rate, name.into(), description.into()]
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading =
            |first, name, last| [[first, "ms", "share", "GFLOP/s", name, last].map(String::from)];
        let steps = (self.steps.iter()).map(|(number, step)| {
            self.row(*number, Cost::of(step), &step.origin, &step.description)
        });
        let kinds = self.kinds.iter().map(|(kind, cost)| (&**kind, *cost));
        let kinds = (kinds.chain([("total", self.total)]))
            .map(|(kind, cost)| self.row(cost.steps, cost, kind, ""));
        let steps = table(">>>><<", heading("step", "node", "does").into_iter().chain(steps));
        let kinds = table(">>>><<", heading("steps", "kind", "").into_iter().chain(kinds));
        write!(f, "{steps}\n\n{kinds}")
    }
}
