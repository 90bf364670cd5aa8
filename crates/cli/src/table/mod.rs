//! A CSV table as a model's inputs and target, with a row for each example.

mod columns;
mod layout;
mod options;
mod target;

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use columns::{example_shape, example_size, listed, named_after};
pub use layout::Layout;
pub use options::TableOptions;
use seafan::onnx::{Port, TARGET};
use seafan::prelude::F32;
use seafan::tensor::Table;

use crate::inputs::Tensors;
use crate::loss::LossKind;
use crate::model::Model;
use crate::terminal::say;

/// Reads tables for one model. Each is read by the names of the columns and classes that an earlier
/// one had, or that the model's file records.
pub struct TableReader<'a> {
    model: &'a Model,
    options: &'a TableOptions,
    /// Without one, the target is only kept out of the inputs.
    loss: Option<LossKind>,
    /// The columns that have filled each input, and the target.
    known: Layout,
    /// The names of the classes, once they are known. It is empty if labels are numbers.
    pub classes: Option<Vec<String>>,
}

/// What one table is asked for.
pub struct Wanted<'a> {
    pub inputs: Vec<&'a Port>,
    pub target: Need,
    /// Whether no later table could give what this one lacks.
    pub is_last: bool,
}

/// Whether a table must have the target.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It comes from another file.
    No,
    /// It is there if the table has columns of its name.
    ByName,
    /// The user has said that this table is the target.
    Whole,
}

impl<'a> TableReader<'a> {
    pub fn new(
        model: &'a Model,
        options: &'a TableOptions,
        loss: Option<LossKind>,
    ) -> Result<Self> {
        let known = model.layout()?;
        let classes = [&options.classes, &known.classes].into_iter().find(|own| !own.is_empty());
        // After training towards numbers, the outputs are no longer the classes' scores.
        let classes = classes.filter(|_| !matches!(loss, Some(LossKind::Mse))).cloned();
        Ok(TableReader { model, options, loss, known, classes })
    }

    /// What a model that is trained on these tables should record.
    pub fn layout(&self) -> Layout {
        Layout { classes: self.classes.clone().unwrap_or_default(), ..self.known.clone() }
    }

    /// Says on standard error what it left out, and which columns became what. With `in_line`, the
    /// rows go with those of another file.
    pub fn read(&mut self, path: &Path, wanted: &Wanted<'_>, in_line: bool) -> Result<Tensors> {
        let table = self.load(path)?;
        say(&format!("Read {} rows from {}", table.len(), path.display()));
        if !table.has_header() && self.options.header().is_none() {
            say(
                "  no header: the first line is read as data. If it names the columns, pass --header yes",
            );
        }
        table.notes().iter().for_each(|note| say(&format!("  {note}")));
        let targets = self.target_columns(&table, wanted)?;
        let among_targets: HashSet<_> = targets.iter().collect();
        let mut left = table.names();
        left.retain(|name| !among_targets.contains(name));
        let mut tensors = Tensors::new();
        for (port, columns) in self.input_columns(&table, wanted, &mut left)? {
            let Some(shape) = example_shape(port, columns.len()) else {
                bail!(misfit(port, &columns, &table));
            };
            if let Some(both) = columns.iter().find(|name| among_targets.contains(name)) {
                bail!("`{both}` can't be both an input and the target");
            }
            say(&format!("  input `{}`: {}", port.name, Table::list(&columns)));
            let numbers = table.tensor(port.dtype.unwrap_or(F32), &columns)?;
            tensors
                .insert(port.name.clone(), numbers.reshape([vec![table.len()], shape].concat())?);
            if table.has_header() {
                self.known.inputs.insert(port.name.clone(), owned(&columns));
            }
        }
        match self.loss.filter(|_| wanted.target != Need::No && !targets.is_empty()) {
            Some(loss) => {
                say(&format!("  target: {}", Table::list(&targets)));
                let output = target::first_output(self.model);
                let target = match loss {
                    LossKind::CrossEntropy => {
                        target::labels(&table, &targets, &output, &mut self.classes)
                    }
                    LossKind::Mse => target::values(&table, &targets, &output),
                };
                tensors.insert(TARGET.into(), target?);
                if table.has_header() {
                    self.known.target = owned(&targets);
                }
            }
            None => left.extend(&targets),
        }
        if in_line {
            table.check_no_gap()?;
        }
        if !left.is_empty() {
            say(&format!("  not used: {}", Table::list(&left)));
        }
        Ok(tensors)
    }

    /// A line that has the names of training is the header, even if those are numbers.
    fn load(&self, path: &Path) -> Result<Table> {
        let (stated, names) = (self.options.header(), || self.known.inputs.values().flatten());
        let table = self.options.load(path, stated);
        if stated.is_some()
            || names().next().is_none()
            || table.as_ref().is_ok_and(Table::has_header)
        {
            return table;
        }
        let has_names = |table: &Table| names().all(|name| table.name(name).is_ok());
        self.options.load(path, Some(true)).ok().filter(has_names).map_or(table, Ok)
    }

    fn target_columns<'t>(&self, table: &'t Table, wanted: &Wanted<'_>) -> Result<Vec<&'t str>> {
        let must_have =
            wanted.target == Need::Whole || wanted.target == Need::ByName && wanted.is_last;
        let is_input = self.model.inputs().iter().any(|port| port.name == TARGET);
        // Unless it is needed, a column that the user lists may share the old target's name.
        let may_be_input = self.loss.is_none() && !self.options.columns.is_empty();
        let known = find_all(table, &self.known.target);
        let present =
            known.as_ref().ok().filter(|_| table.has_header()).cloned().unwrap_or_default();
        let columns = match &self.options.target {
            Some(list) if must_have => listed(table, list)?,
            Some(list) => listed(table, list).unwrap_or_default(),
            None if !may_be_input && !present.is_empty() => present,
            None if is_input => Vec::new(),
            None => named_after(&table.names(), |name| name.eq_ignore_ascii_case(TARGET)),
        };
        if columns.is_empty() && wanted.target == Need::Whole {
            return Ok(table.names());
        }
        if columns.is_empty() && must_have && self.loss.is_some() {
            known.context("the target of training is missing: name another with --target")?;
            bail!(
                "no column is called `{TARGET}`: name the target with --target. {}",
                table.summary()
            );
        }
        Ok(columns)
    }

    /// Takes each input's columns out of `left`.
    fn input_columns<'t, 'p>(
        &self,
        table: &'t Table,
        wanted: &Wanted<'p>,
        left: &mut Vec<&'t str>,
    ) -> Result<Vec<(&'p Port, Vec<&'t str>)>> {
        let (mut fed, mut unfed) = (Vec::new(), Vec::new());
        for &port in &wanted.inputs {
            let known = self.known.inputs.get(&port.name).filter(|_| table.has_header());
            let is_absent = |name: &String| table.name(name).is_err();
            let columns = match (self.stated(table, port)?, known) {
                (Some(stated), _) => stated,
                (None, Some(known)) if !wanted.is_last && known.iter().all(is_absent) => continue,
                (None, Some(known)) => find_all(table, known).with_context(|| {
                    format!(
                        "the input `{}` takes the columns of training, {}, unless --columns lists others",
                        port.name,
                        Table::list(known)
                    )
                })?,
                (None, None) => self.by_name(port, left, wanted.inputs.len() == 1),
            };
            let taken: HashSet<_> = columns.iter().collect();
            left.retain(|name| !taken.contains(name));
            if columns.is_empty() { unfed.push(port) } else { fed.push((port, columns)) }
        }
        match unfed[..] {
            [] => {}
            [port] if wanted.is_last || !left.is_empty() => {
                fed.push((port, rest(table, port, left)))
            }
            _ => ensure!(
                !wanted.is_last,
                "no columns are named after the inputs {}. Name them so, or choose them with \
                 --columns INPUT=NAMES. {}",
                Table::list(&Vec::from_iter(unfed.iter().map(|port| &port.name))),
                table.summary()
            ),
        }
        Ok(fed)
    }

    /// The columns that `--columns` gives an input.
    fn stated<'t>(&self, table: &'t Table, port: &Port) -> Result<Option<Vec<&'t str>>> {
        let mut columns = Vec::new();
        for text in &self.options.columns {
            let (input, list) = self.split(text)?;
            if input == port.name {
                columns.extend(listed(table, list)?);
            }
        }
        Ok(Some(columns).filter(|columns| !columns.is_empty()))
    }

    /// The input and the list in one `--columns`.
    fn split<'s>(&'s self, text: &'s str) -> Result<(&'s str, &'s str)> {
        let inputs: Vec<&str> = self.model.inputs().iter().map(|port| &*port.name).collect();
        let named = text.split_once('=').map(|(input, list)| (self.model.input_name(input), list));
        let only = if let [only] = inputs[..] { Some((only, text)) } else { None };
        named.filter(|(input, _)| inputs.contains(input)).or(only).with_context(|| {
            format!(
                "--columns {text} should start with INPUT=, for one of {}",
                Table::list(&inputs)
            )
        })
    }

    /// The columns named after an input. A model's only input is often `x`, as a column may be by
    /// chance, so there they must fill it.
    fn by_name<'t>(&self, port: &Port, left: &[&'t str], is_only: bool) -> Vec<&'t str> {
        let is_other =
            |name: &str| self.model.inputs().iter().any(|own| own != port && own.name == name);
        let names: Vec<_> = left.iter().copied().filter(|name| !is_other(name)).collect();
        let named = named_after(&names, |name| {
            self.model.input_name(name).eq_ignore_ascii_case(&port.name)
        });
        let fills = example_size(port).map_or(named.len() > 1, |size| size == named.len());
        if fills || !is_only { named } else { Vec::new() }
    }
}

/// The table's own spellings of these names.
fn find_all<'t>(table: &'t Table, names: &[String]) -> Result<Vec<&'t str>> {
    names.iter().map(|name| Ok(table.name(name)?)).collect()
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

/// Takes all the columns that are left, or those with numbers if just they fill the input.
fn rest<'t>(table: &Table, port: &Port, left: &mut Vec<&'t str>) -> Vec<&'t str> {
    if example_shape(port, left.len()).is_none() {
        let (text, numbers): (Vec<_>, Vec<_>) = left.iter().partition(|name| is_text(table, name));
        if example_shape(port, numbers.len()).is_some() {
            *left = text;
            return numbers;
        }
    }
    std::mem::take(left)
}

fn misfit(port: &Port, columns: &[&str], table: &Table) -> String {
    let given = match columns {
        [] => "no column is left".into(),
        [only] => format!("there is only the column `{only}`"),
        _ => format!("there are {} columns: {}", columns.len(), Table::list(columns)),
    };
    let takes = example_size(port).map_or("can't be filled".into(), |size| format!("takes {size}"));
    let mut message = format!("a row of the input {port} {takes}, and {given}.");
    let text: Vec<_> = columns.iter().filter(|name| is_text(table, name)).collect();
    if !text.is_empty() {
        message += &format!(" There is text, and not plain numbers, in {}.", Table::list(&text));
    }
    if !table.has_header() {
        message += " The table has no header.";
    }
    message + " Choose columns with --columns, or leave out a target with --target"
}

fn is_text(table: &Table, column: &str) -> bool {
    table.is_text(column).unwrap_or(false)
}
