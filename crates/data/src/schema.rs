//! What a trained model's file records of its data.

use std::collections::BTreeMap;

use seafan_tensor::Result;
use serde_json::{Value, from_value, json};

use crate::Normalize;

/// The names of the columns and classes that a model was trained on. Any may be unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    /// The columns that fill each input, in order.
    pub inputs: BTreeMap<String, Vec<String>>,
    /// The columns of the target.
    pub target: Vec<String>,
    /// The classes, in the order of the scores.
    pub classes: Vec<String>,
    /// How its pictures were scaled.
    pub normalize: Option<Normalize>,
    /// Their height and width.
    pub picture_size: Option<[usize; 2]>,
}

impl Schema {
    /// Its name among a file's metadata.
    pub const KEY: &str = seafan_format::SCHEMA;

    /// Reads what a model's metadata has under that name, if anything.
    pub fn parse(text: Option<&str>) -> Result<Schema> {
        let damaged =
            |error| error!(BadFile, "the model's metadata `{}` is damaged: {error}", Schema::KEY);
        Schema::from_json(text.unwrap_or("{}")).map_err(damaged)
    }

    fn from_json(text: &str) -> Result<Schema, Box<dyn std::error::Error>> {
        let mut fields: BTreeMap<String, Value> = serde_json::from_str(text)?;
        let mut take = |name, empty| fields.remove(name).unwrap_or(empty);
        Ok(Schema {
            inputs: from_value(take("inputs", json!({})))?,
            target: from_value(take("target", json!([])))?,
            classes: from_value(take("classes", json!([])))?,
            normalize: from_value::<Option<String>>(take("normalize", Value::Null))?
                .map(|own| own.parse())
                .transpose()?,
            picture_size: from_value(take("picture_size", Value::Null))?,
        })
    }

    /// The text for the metadata, unless nothing is known.
    pub fn to_json(&self) -> Option<String> {
        let Schema { inputs, target, classes, normalize, picture_size } = self;
        let mut json = json!({ "inputs": inputs, "target": target, "classes": classes });
        if picture_size.is_some() || normalize.is_some() {
            json["normalize"] = normalize.map(|own| own.to_string()).into();
            json["picture_size"] = json!(picture_size);
        }
        (*self != Schema::default()).then(|| json.to_string())
    }
}
