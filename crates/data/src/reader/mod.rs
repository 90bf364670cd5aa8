//! A model's inputs and target, from files of tensors, pictures and tables.

mod columns;
#[cfg(feature = "pictures")]
mod pictures;
mod results;
mod tables;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use seafan_format::{Port, TARGET, Tensors};
use seafan_nn::{Dataset, Streamed};
use seafan_tensor::files::{self, InFile, has_extension};
use seafan_tensor::{DType, Result, Tensor};
use tables::{Need, Wanted};

use crate::{Normalize, Schema, TableOptions};

/// In training, an array of more bytes than this stays in its file.
const LARGEST_HELD: usize = 64 << 20;

/// A file of tensors, a table, a picture or a folder of pictures. Any path converts to one.
#[derive(Clone, Debug)]
pub struct DataFile {
    /// The input, or `target`, that the whole file is for. Otherwise tensors go by their names.
    pub name: Option<String>,
    /// Its name gives its format. That of a table ends in `.csv`, `.tsv` or `.txt`.
    pub path: PathBuf,
}

impl DataFile {
    /// Whether it is read as a table.
    pub fn is_table(&self) -> bool {
        has_extension(&self.path, &["csv", "tsv", "txt"])
    }

    /// Whether it is read as pictures, which needs the feature of that name.
    pub fn is_pictures(&self) -> bool {
        #[cfg(feature = "pictures")]
        return crate::Pictures::is_at(&self.path);
        #[cfg(not(feature = "pictures"))]
        self.path.is_dir()
    }
}

impl<P: AsRef<Path>> From<P> for DataFile {
    fn from(path: P) -> DataFile {
        DataFile { name: None, path: path.as_ref().into() }
    }
}

/// Which columns of a table are what. Errors spell these as the command does, such as `--target`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    /// The columns of the target, as in `a,b,first..last`. By default they are those of training,
    /// or `target`.
    pub target: Option<String>,
    /// Lists of the columns that fill the inputs, each after `INPUT=` if there are several. By
    /// default they are those of training, or those named after the input, or all that are left.
    pub columns: Vec<String>,
    /// The classes' names, in the order of the scores. By default they are those of training, or
    /// sorted.
    pub classes: Vec<String>,
    /// How the text is cut into cells.
    pub table: TableOptions,
    /// How pictures become an input.
    pub pictures: PictureOptions,
}

/// What a model's input doesn't say of its pictures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PictureOptions {
    /// The scale of the pixels. By default it is that of training, and there is no other default.
    pub normalize: Option<Normalize>,
    /// The height and the width, if the input leaves them free. By default they are those of training.
    pub size: Option<[usize; 2]>,
    /// The least share of a picture's area that training crops it to, if it does.
    pub random_crop: Option<f64>,
    /// Whether training mirrors half of them.
    pub random_flip: bool,
    /// The most that are taken from a folder, evenly spread.
    pub most: Option<usize>,
}

/// What a table's target holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The names or numbers of classes.
    Classes,
    /// Numbers for the output to come near.
    Values,
}

/// What some files hold.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// Under the model's names, and `target`.
    pub tensors: Tensors,
    /// The names of those that came from tables or pictures, and so have a row for each example.
    pub from_tables: BTreeSet<String>,
    /// Those that [`Reader::open`] has left to be read as they are needed.
    pub streams: BTreeMap<String, Dataset<Streamed>>,
    /// The file of each row, if they are pictures.
    pub pictures: Vec<PathBuf>,
}

impl Inputs {
    fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name) || self.streams.contains_key(name)
    }
}

/// Reads files for one model. Each table is read by the names of the columns and classes that an
/// earlier one had, or that the model's file records.
#[derive(Clone, Debug)]
pub struct Reader {
    inputs: Vec<Port>,
    options: ReadOptions,
    /// With the output that it is for. Without one, a target is only kept out of the inputs.
    target: Option<(Target, Port)>,
    /// The columns that have filled each input, and the target.
    known: Schema,
    /// The names of the classes, once they are known. It is empty if labels are numbers.
    classes: Option<Vec<String>>,
    is_in_line: bool,
    notes: Vec<String>,
}

impl Reader {
    /// One for a model with these inputs, whose file records the `known` names.
    pub fn new(inputs: &[Port], known: Schema, options: ReadOptions) -> Reader {
        let classes = [&options.classes, &known.classes].into_iter().find(|own| !own.is_empty());
        let (inputs, classes, notes) = (inputs.into(), classes.cloned(), Vec::new());
        Reader { inputs, options, target: None, known, classes, is_in_line: false, notes }
    }

    /// Has a table give the target too, in the form that `output` takes.
    #[must_use]
    pub fn with_target(self, target: Target, output: Port) -> Reader {
        // After training towards numbers, the outputs are no longer the classes' scores.
        let classes = self.classes.filter(|_| target == Target::Classes);
        Reader { target: Some((target, output)), classes, ..self }
    }

    /// For a model that will get a new last layer: it forgets what the old one scored.
    #[must_use]
    pub fn for_new_head(self) -> Reader {
        let target = self.target.map(|(target, _)| (target, Port::default()));
        let classes = Some(self.options.classes.clone()).filter(|own| !own.is_empty());
        Reader { target, classes, known: Schema { target: Vec::new(), ..self.known }, ..self }
    }

    /// For results that go with a table's rows by position: even a lone table may then have no
    /// line of empty cells among its rows.
    #[must_use]
    pub fn in_line(self) -> Reader {
        Reader { is_in_line: true, ..self }
    }

    /// What a model that is trained on the tables so far should record.
    pub fn schema(&self) -> Schema {
        Schema { classes: self.classes.clone().unwrap_or_default(), ..self.known.clone() }
    }

    /// Lines that say what it left out and which columns became what, since the last call.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Every tensor of the files, and each input in the model's element type. Tables come last, and
    /// give what the others don't. A lone `.npy` file goes to a model's only input.
    pub fn read(&mut self, files: impl IntoIterator<Item = impl Into<DataFile>>) -> Result<Inputs> {
        let mut all = self.read_files(files.into_iter().map(Into::into).collect(), false)?;
        for (name, data) in std::mem::take(&mut all.streams) {
            all.tensors.insert(name, data.load()?.tensors()[0].clone());
        }
        Ok(all)
    }

    /// Like [`Reader::read`], but leaves pictures to be read as they are needed. With a target, it
    /// does that with arrays of more than 64 MiB in `.npy` and `.safetensors` files too, and has
    /// checked the pictures.
    pub fn open(&mut self, files: impl IntoIterator<Item = impl Into<DataFile>>) -> Result<Inputs> {
        self.read_files(files.into_iter().map(Into::into).collect(), self.target.is_some())
    }

    /// The tensors of a file. With `streams`, the large ones go to `all` instead.
    fn read_tensors(
        &self,
        DataFile { name, path }: &DataFile,
        all: &mut Inputs,
        streams: bool,
    ) -> Result<Tensors> {
        let is_large =
            |own: &InFile| own.shape.iter().product::<usize>() * own.dtype.size() > LARGEST_HELD;
        let stored = if streams { files::open(path)? } else { None };
        let stored = match (stored.filter(|all| all.values().any(is_large)), name) {
            (None, Some(name)) => return Ok(Tensors::from([(name.clone(), Tensor::load(path)?)])),
            (None, None) => return files::load(path),
            (Some(stored), Some(name)) => [(name.clone(), files::pick(path, stored, None)?)].into(),
            (Some(stored), None) => stored,
        };
        let (large, small): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|(_, own)| is_large(own));
        for (name, tensor) in large {
            let name = self.input_name(&name);
            ensure!(!all.has(name), Input, "input `{name}` is given twice");
            all.streams.insert(name.into(), Dataset::in_file(tensor)?);
        }
        small.into_iter().map(|(name, own)| Ok((name, own.read()?))).collect()
    }

    #[cfg(not(feature = "pictures"))]
    fn read_pictures(&mut self, file: &DataFile, _: &mut Inputs, _: bool) -> Result<()> {
        refuse!(
            Unsupported,
            "{} is a folder, and pictures need the feature `pictures`",
            file.path.display()
        )
    }

    fn read_files(&mut self, mut files: Vec<DataFile>, streams: bool) -> Result<Inputs> {
        if let ([file], [port]) = (&mut files[..], &self.inputs[..])
            && has_extension(&file.path, &["npy"])
        {
            file.name.get_or_insert(port.name.clone());
        }
        files.sort_by_key(|file| (file.is_table(), file.is_pictures(), file.name.is_none()));
        let mut all = Inputs::default();
        for (file @ DataFile { name, path }, left) in files.iter().zip((0..files.len()).rev()) {
            let tensors = match file.is_table() {
                true => {
                    let wanted = self.wanted(name.as_deref(), &all, left == 0)?;
                    let tensors =
                        self.read_table(path, &wanted, self.is_in_line || files.len() > 1)?;
                    let path = path.display();
                    ensure!(!tensors.is_empty(), Input, "{path} gives the model nothing");
                    all.from_tables.extend(tensors.keys().cloned());
                    tensors
                }
                false if file.is_pictures() => {
                    let given =
                        name.as_deref().map(|own| self.input_name(own)).filter(|own| all.has(own));
                    given.map_or(Ok(()), |name| {
                        Err(error!(Input, "input `{name}` is given twice"))
                    })?;
                    let labelled = left == 0 && !all.has(TARGET);
                    self.read_pictures(file, &mut all, labelled)?;
                    continue;
                }
                false => self.read_tensors(file, &mut all, streams)?,
            };
            for (name, tensor) in tensors {
                let name = self.input_name(&name);
                // Integers for floats, or the reverse, are for whatever takes them to complain of.
                let is_float = Some(tensor.dtype().is_float());
                let port = Port::find(&self.inputs, name);
                let tensor = match port.filter(|port| port.dtype.map(DType::is_float) == is_float) {
                    Some(port) => port.convert(&tensor).map_err(|error| {
                        error.about(format!("cannot use {} with this model", path.display()))
                    })?,
                    None => tensor,
                };
                ensure!(!all.has(name), Input, "input `{name}` is given twice");
                all.tensors.insert(name.into(), tensor);
            }
        }
        let len =
            |name| all.streams.get(name).map_or_else(|| all.tensors[name].shape()[0], Dataset::len);
        let rows: BTreeSet<_> = all.from_tables.iter().map(len).collect();
        ensure!(rows.len() < 2, Input, "the tables need equally many rows, but they have {rows:?}");
        // Labels from a tensor are numbers, so those that come later must be too.
        self.classes.get_or_insert_default();
        Ok(all)
    }

    /// The name of the input that `given` is an alias of, or else `given`.
    fn input_name<'a>(&'a self, given: &'a str) -> &'a str {
        Port::find(&self.inputs, given).map_or(given, |port| &port.name)
    }

    /// What a table should give: the tensor that it is named for, or all that is still missing.
    fn wanted(&self, name: Option<&str>, given: &Inputs, is_last: bool) -> Result<Wanted> {
        let Some(name) = name else {
            let missing = self.inputs.iter().filter(|port| !given.has(&port.name));
            let target = if given.has(TARGET) { Need::No } else { Need::ByName };
            return Ok(Wanted { inputs: missing.cloned().collect(), target, is_last });
        };
        match Port::find(&self.inputs, name) {
            Some(port) => {
                Ok(Wanted { inputs: vec![port.clone()], target: Need::No, is_last: true })
            }
            None if name == TARGET => {
                Ok(Wanted { inputs: Vec::new(), target: Need::Whole, is_last })
            }
            None => refuse!(Input, "there is no input `{name}`"),
        }
    }
}
