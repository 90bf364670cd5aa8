//! The options that name a model and the files of its inputs.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use seafan::data::{DataFile, Inputs, PictureOptions, ReadOptions, Reader, Target};
use seafan::graph::quantized::Rounding;
use seafan::model::{Format, Model};

use crate::language::Adapter;
use crate::loss::LossKind;
use crate::parse::{Choices, one_of};
use crate::table::TableOptions;
use crate::terminal::say;

#[derive(Args)]
pub struct ModelAndInputs {
    /// An ONNX or TFLite file, or a language model as `generate` takes it
    pub model: PathBuf,
    /// A .npz, .safetensors or .npy file of inputs, a .csv table, or a picture or folder of them. May be repeated
    ///
    /// Tensors keep the names that they have in the file. NAME=FILE gives the only tensor of a
    /// file to the input NAME. A lone .npy file goes to a model's only input.
    #[arg(short, long, value_name = "[NAME=]FILE", value_parser = data_file)]
    pub inputs: Vec<DataFile>,
    /// The signature to call, if a TFLite file has several. `inspect` lists them
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Whose 8-bit results a TFLite file gives, bit for bit [default: litert]
    #[arg(long, value_name = "RUNTIME", value_parser = one_of(RUNTIMES))]
    rounding: Option<Rounding>,
    #[command(flatten)]
    pub adapter: Adapter,
    #[command(flatten)]
    pub tables: TableOptions,
}

const RUNTIMES: Choices<Rounding> = &[
    ("litert", Some("LiteRT's reference kernels"), Rounding::LiteRt),
    ("micro", Some("TFLite Micro's"), Rounding::Micro),
];

impl ModelAndInputs {
    /// Batches are different examples, and not the parts of one stream.
    pub fn open(&self) -> Result<Model> {
        self.open_with_variables().map(Model::stateless)
    }

    pub fn open_with_variables(&self) -> Result<Model> {
        let model = self.adapter.model(&self.model)?;
        let model =
            self.signature.as_ref().map_or(Ok(model.clone()), |key| model.with_signature(key))?;
        let is_tflite = model.format() == Format::Tflite;
        ensure!(is_tflite || self.rounding.is_none(), "--rounding is for .tflite files");
        Ok(model.rounding(self.rounding.unwrap_or_default()))
    }

    /// With a loss, a table gives its target too.
    pub fn reader(&self, model: &Model, loss: Option<LossKind>) -> Result<Reader> {
        reader(model, self.tables.parsed(), loss, &self.inputs)
    }

    /// The files that the command line names for reading.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(|file| &*file.path).chain([&*self.model])
    }
}

/// Parses `[NAME=]FILE`. A path that exists is taken whole, even if it has an `=`.
pub fn data_file(text: &str) -> Result<DataFile> {
    let (name, path) = match text.split_once('=').filter(|_| !Path::new(text).exists()) {
        Some((name, path)) => (Some(name.to_owned()), path),
        None => (None, text),
    };
    ensure!(!path.is_empty(), "the file's name is missing");
    Ok(DataFile { name, path: path.into() })
}

/// `files` are all that it will read. Options that none of them could obey are an error.
pub fn reader<'f>(
    model: &Model,
    options: ReadOptions,
    loss: Option<LossKind>,
    files: impl IntoIterator<Item = &'f DataFile>,
) -> Result<Reader> {
    let files = Vec::from_iter(files);
    let has_table = files.iter().any(|own| own.is_table());
    let has_pictures = files.iter().any(|own| own.is_pictures());
    let is_plain = options.target.is_none()
        && options.columns.is_empty()
        && options.table == Default::default();
    ensure!(has_table || is_plain, "the options for tables need a .csv file");
    let is_plain =
        options.pictures == PictureOptions { most: options.pictures.most, ..Default::default() };
    ensure!(
        has_pictures || is_plain,
        "the options for pictures need a picture, or a folder of them"
    );
    ensure!(
        options.classes.is_empty()
            || loss.is_none_or(|loss| (has_table || has_pictures) && loss.is_for_classes()),
        "--classes is for cross-entropy, on a .csv file or on pictures"
    );
    let target =
        loss.map(|own| if own.is_for_classes() { Target::Classes } else { Target::Values });
    Ok(model.reader(options, target)?)
}

/// Says on standard error what it left out, and which columns became what.
pub fn read(reader: &mut Reader, files: &[DataFile]) -> Result<Inputs> {
    let inputs = reader.read(files.to_vec());
    noted(reader, inputs)
}

/// Like [`read`], but leaves pictures and large arrays in their files.
pub fn open(reader: &mut Reader, files: &[DataFile]) -> Result<Inputs> {
    let inputs = reader.open(files.to_vec());
    noted(reader, inputs)
}

fn noted(reader: &mut Reader, inputs: seafan::Result<Inputs>) -> Result<Inputs> {
    reader.take_notes().iter().for_each(|note| say(note));
    Ok(inputs?)
}
