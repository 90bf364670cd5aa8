//! The options that name a model and the files of its inputs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use seafan::Tensor;
use seafan::graph::quantized::Rounding;
use seafan::tensor::files;

use crate::model::Model;

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

#[derive(Args)]
pub struct ModelAndInputs {
    /// An ONNX or TFLite file
    pub model: PathBuf,
    /// A .npz, .safetensors or .npy file of inputs. May be repeated
    ///
    /// Tensors keep the names that they have in the file. NAME=FILE gives the only tensor of a
    /// file to the input NAME. A lone .npy file goes to a model's only input.
    #[arg(short, long, value_name = "[NAME=]FILE", value_parser = InputFile::parse)]
    pub inputs: Vec<InputFile>,
    /// Whose 8-bit results a TFLite file gives, bit for bit [default: litert]
    #[arg(long, value_name = "RUNTIME", value_enum)]
    rounding: Option<Runtime>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Runtime {
    /// LiteRT's reference kernels
    Litert,
    /// TFLite Micro's
    Micro,
}

impl ModelAndInputs {
    pub fn open(&self) -> Result<Model> {
        let rounding = self.rounding.map(|runtime| match runtime {
            Runtime::Litert => Rounding::LiteRt,
            Runtime::Micro => Rounding::Micro,
        });
        Model::load_with(&self.model, rounding)
    }

    pub fn load(&self) -> Result<(Model, Tensors)> {
        let model = self.open()?;
        let inputs = read(&self.inputs, &model)?;
        Ok((model, inputs))
    }

    /// The files that the command line names for reading.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().map(|file| &*file.path).chain([&*self.model])
    }
}

/// A file of tensors, and the name for its only one if the user gave that.
#[derive(Clone)]
pub struct InputFile {
    name: Option<String>,
    pub path: PathBuf,
}

impl InputFile {
    /// A path that exists is taken whole, even if it has an `=`.
    pub fn parse(text: &str) -> Result<InputFile> {
        let (name, path) = match text.split_once('=').filter(|_| !Path::new(text).exists()) {
            Some((name, path)) => (Some(name.to_owned()), path),
            None => (None, text),
        };
        ensure!(!path.is_empty(), "the file's name is missing");
        Ok(InputFile { name, path: path.into() })
    }
}

/// Every tensor of the files, by name.
pub fn read(files: &[InputFile], model: &Model) -> Result<Tensors> {
    let only_input = match (files, model.inputs()) {
        ([file], [port]) if has_extension(&file.path, "npy") => Some(&port.name),
        _ => None,
    };
    let mut all = Tensors::new();
    for InputFile { name, path } in files {
        let tensors = match name.as_ref().or(only_input) {
            Some(name) => Tensors::from([(name.clone(), Tensor::load(path)?)]),
            None => files::load(path)?,
        };
        for (name, tensor) in tensors {
            let name = model.input_name(&name);
            ensure!(all.insert(name.into(), tensor).is_none(), "input `{name}` is given twice");
        }
    }
    Ok(all)
}

pub fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
