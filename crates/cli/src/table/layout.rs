//! What a trained model's file records of its table.

use std::collections::BTreeMap;

use serde_json::{Value, from_value, json};

/// The names of the columns and classes that a model was trained on. Any may be unknown.
#[derive(Clone, Default, PartialEq)]
pub struct Layout {
    /// The columns that fill each input, in order.
    pub inputs: BTreeMap<String, Vec<String>>,
    pub target: Vec<String>,
    /// In the order of the scores.
    pub classes: Vec<String>,
}

impl Layout {
    /// Its name among a file's metadata.
    pub const KEY: &str = "seafan.table";

    pub fn from_json(text: &str) -> serde_json::Result<Layout> {
        let mut fields: BTreeMap<String, Value> = serde_json::from_str(text)?;
        let mut take = |name, empty| fields.remove(name).unwrap_or(empty);
        Ok(Layout {
            inputs: from_value(take("inputs", json!({})))?,
            target: from_value(take("target", json!([])))?,
            classes: from_value(take("classes", json!([])))?,
        })
    }

    /// Nothing, if nothing is known.
    pub fn to_json(&self) -> Option<String> {
        let Layout { inputs, target, classes } = self;
        let json = json!({ "inputs": inputs, "target": target, "classes": classes });
        (*self != Layout::default()).then(|| json.to_string())
    }
}
