//! A model's outputs as a table.

use std::path::PathBuf;

use seafan_tensor::{DType, Result, Tensor};

use super::Reader;
use crate::Table;

impl Reader {
    /// A table of named outputs, in their order. If the classes have names, a last column has the
    /// likeliest for each row of the first output, or the one whose number that is.
    pub fn results<'a>(
        &self,
        outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<Table> {
        let (mut table, outputs) = (Table::new(), Vec::from_iter(outputs));
        outputs.iter().try_for_each(|(name, output)| table.push_tensor(name, output))?;
        let name = if table.names().contains(&"class") { "class_name" } else { "class" };
        self.classes_of(&outputs)?.into_iter().try_for_each(|own| table.push_text(name, own))?;
        Ok(table)
    }

    /// A table with a row for each picture: its file, its likeliest class, and the outputs. A class
    /// with no name has its number, if the first output is a row of scores for each.
    pub fn picture_results<'a>(
        &self,
        files: &[PathBuf],
        outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    ) -> Result<Table> {
        let (mut table, outputs) = (Table::new(), Vec::from_iter(outputs));
        let free = |name: &str| match outputs.iter().any(|own| own.0 == name) {
            true => format!("{name}_name"),
            false => name.into(),
        };
        table.push_text(&free("file"), files.iter().map(|own| own.to_string_lossy()))?;
        match (self.classes_of(&outputs)?, outputs.first().map(|own| (own.1, own.1.shape()))) {
            (Some(classes), _) => table.push_text(&free("class"), classes)?,
            (None, Some((scores, &[_, width]))) if width > 1 && self.known.target.is_empty() => {
                let numbers = Vec::from_iter((0..width).map(|own| own.to_string()));
                table.push_text(&free("class"), likeliest(scores, width, &numbers))?
            }
            _ => {}
        }
        outputs.iter().try_for_each(|(name, output)| table.push_tensor(name, output))?;
        Ok(table)
    }

    /// The class of each row of the first output, if they have names.
    fn classes_of(&self, outputs: &[(&str, &Tensor)]) -> Result<Option<Vec<&str>>> {
        let (Some((_, scores)), Some(classes @ [_, ..])) =
            (outputs.first(), self.classes.as_deref())
        else {
            return Ok(None);
        };
        let (count, is_given) = (classes.len(), !self.options.classes.is_empty());
        let width = scores.shape().iter().skip(1).product();
        if scores.dtype() == DType::I64 && width == 1 {
            let named = |label| classes.get(usize::try_from(label).ok()?).map(String::as_str);
            return Ok(Some(
                scores
                    .cast_to_vec::<i64>()
                    .into_iter()
                    .map(|own| named(own).unwrap_or(""))
                    .collect(),
            ));
        }
        // Training takes a table with fewer classes than the model scores.
        ensure!(
            width == count || width > count && !is_given,
            Argument,
            "{} has {count} names, but the first output is {:?}",
            if is_given { "--classes" } else { "the model's list of classes" },
            scores.shape()
        );
        Ok(Some(likeliest(scores, width, classes)))
    }
}

/// The name of the class with each row's greatest score, or none where a score is NaN.
fn likeliest<'c>(scores: &Tensor, width: usize, classes: &'c [String]) -> Vec<&'c str> {
    let count = classes.len();
    let best = |row: &[f64]| {
        let best = (0..count).reduce(|best, next| if row[next] > row[best] { next } else { best });
        best.filter(|_| !row.iter().any(|score| score.is_nan())).map_or("", |best| &classes[best])
    };
    scores.cast_to_vec::<f64>().chunks(width).map(best).collect()
}
