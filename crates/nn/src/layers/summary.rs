//! A model's layers, as a table.

use std::fmt;

use seafan_graph::Type;

/// What [`Sequential::summary`](crate::Sequential::summary) finds. It prints as a table.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The layers and functions, in order.
    pub rows: Vec<SummaryRow>,
    /// How many of all their parameters' numbers are frozen.
    pub frozen: usize,
}

/// One layer or function of a [`Summary`].
#[derive(Clone, Debug)]
pub struct SummaryRow {
    /// Its path among the weights.
    pub name: String,
    /// A layer's [`kind`](crate::Layer::kind), or a function's last operation.
    pub kind: String,
    /// The type of its result.
    pub output: Type,
    /// How many numbers the parameters under its path hold.
    pub parameters: usize,
}

impl Summary {
    /// How many numbers all parameters hold, frozen or not.
    pub fn parameters(&self) -> usize {
        self.rows.iter().map(|row| row.parameters).sum()
    }
}

/// `1234567` as `1,234,567`.
fn grouped(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |SummaryRow { name, kind, output, parameters }: &SummaryRow| {
            [name.clone(), kind.clone(), output.to_string(), grouped(*parameters)]
        };
        let mut lines = vec![["Name", "Layer", "Output", "Parameters"].map(String::from)];
        lines.extend(self.rows.iter().map(cells));
        let [a, b, c, d] = std::array::from_fn(|column| {
            lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
        });
        for [name, kind, output, parameters] in &lines {
            writeln!(f, "{name:a$}  {kind:b$}  {output:c$}  {parameters:>d$}")?;
        }
        let total = self.parameters();
        let [total, trainable, frozen] =
            [total, total.saturating_sub(self.frozen), self.frozen].map(grouped);
        write!(f, "{total} parameters: {trainable} trainable, {frozen} frozen")
    }
}
