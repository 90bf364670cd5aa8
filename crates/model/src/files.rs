//! Reading and writing a model's file. Only this module names the formats.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use seafan_format::{Opened, Sink};
#[cfg(any(feature = "onnx", feature = "tflite"))]
use seafan_graph::Graph;
use seafan_graph::{Error, ErrorKind, Result, error};
#[cfg(feature = "language")]
use seafan_language::LanguageModel;

use crate::{Format, Model};

impl Format {
    /// The one that a name's extension says: `.onnx`, `.gguf`, or else `.tflite`, `.lite` or `.tfl`.
    pub fn of(path: &Path) -> Option<Format> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "onnx" => Some(Format::Onnx),
            "tflite" | "lite" | "tfl" => Some(Format::Tflite),
            "gguf" => Some(Format::Language),
            _ => None,
        }
    }

    /// ONNX has no mark of its own.
    fn of_start(bytes: &[u8]) -> Format {
        let is_tflite = bytes.get(4..8) == Some(b"TFL3") || !cfg!(feature = "onnx");
        if is_tflite { Format::Tflite } else { Format::Onnx }
    }

    #[allow(unused_variables, reason = "both formats may be off")]
    fn open(self, bytes: Vec<u8>) -> Result<Opened> {
        match self {
            #[cfg(feature = "onnx")]
            Format::Onnx => seafan_onnx::open_bytes(bytes),
            #[cfg(feature = "tflite")]
            Format::Tflite => seafan_tflite::open_bytes(bytes, false),
            #[allow(unreachable_patterns)]
            _ => Err(self.is_off()),
        }
    }

    fn is_off(self) -> Error {
        error!(Unsupported, "it needs Seafan's feature `{}`", format!("{self:?}").to_lowercase())
    }
}

#[cfg(feature = "language")]
impl From<LanguageModel> for Model {
    fn from(model: LanguageModel) -> Model {
        Model::new(Format::Language, model.opened())
    }
}

impl Model {
    /// Reads a file, in the format that its [name](Format::of) says, or else its first bytes. Large
    /// weights of an ONNX model stay in the file, or in those beside it, until a program needs them.
    ///
    /// A model that uses anything unsupported is refused here, with a list of all such things.
    ///
    /// With the feature `language`, it also takes what `LanguageModel::load` does. Such a model gives
    /// `logits` for each position of its `input_ids`.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        let (path, mut start) = (path.as_ref(), [0; 8]);
        #[cfg(feature = "language")]
        if LanguageModel::is_at(path) {
            return LanguageModel::load(path).map(Model::from);
        }
        if Format::of(path).is_none() && path.is_file() {
            // Reading the whole file reports any error.
            let _ = File::open(path).and_then(|mut file| file.read_exact(&mut start));
        }
        let format = Format::of(path).unwrap_or(Format::of_start(&start));
        let opened = match format {
            #[cfg(feature = "onnx")]
            Format::Onnx => seafan_onnx::open(path),
            _ => fs::read(path).map_err(Error::from).and_then(|bytes| format.open(bytes)),
        };
        Ok(Model::new(format, opened.map_err(Error::reading(path))?))
    }

    /// Reads a model that is in memory, and has no external files.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Model> {
        #[cfg(feature = "language")]
        if LanguageModel::is_in(&bytes) {
            return LanguageModel::from_bytes(bytes).map(Model::from);
        }
        let format = Format::of_start(&bytes);
        let unreadable =
            |error: Error| error.blamed_on(ErrorKind::BadFile).about("cannot read the model");
        Ok(Model::new(format, format.open(bytes).map_err(unreadable)?))
    }

    /// Writes it in the format that the [name](Format::of) says, or else as ONNX, with its weights
    /// as they are now and with batch norm and dropout in inference mode. The file appears whole or
    /// not at all, and may replace the one that was loaded.
    ///
    /// In its own format, it is the file that was loaded, node for node, and weights keep their
    /// stored types. In another, it keeps its names, free sizes and metadata, and has no variables.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.write(Format::of(path).unwrap_or(Format::Onnx), &mut Sink::File(path))
    }

    /// Like [`Model::save`], with these keys and values among the file's metadata.
    pub fn save_with_metadata(
        &self,
        path: impl AsRef<Path>,
        metadata: &[(&str, &str)],
    ) -> Result<()> {
        let mut model = self.clone();
        model.metadata_mut().extend(metadata.iter().map(|&(key, text)| (key.into(), text.into())));
        model.save(path)
    }

    /// Like [`Model::save`], but gives the file's bytes, of which there may be 2 GB at most.
    pub fn to_bytes(&self, format: Format) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write(format, &mut Sink::Memory(&mut bytes))?;
        Ok(bytes)
    }

    /// Writes it anew as a TFLite file, whose inputs and outputs have the form that `options` say.
    #[cfg(feature = "tflite")]
    pub fn save_tflite(
        &self,
        path: impl AsRef<Path>,
        options: seafan_tflite::Options,
    ) -> Result<()> {
        Sink::File(path.as_ref()).put(self.as_tflite(options)?)
    }

    /// A TFLite file as the first release trained it, which was by way of ONNX.
    #[cfg(feature = "tflite")]
    #[doc(hidden)]
    pub fn through_onnx(path: &Path) -> Result<Model> {
        let old = Model::new(Format::Tflite, seafan_tflite::open_bytes(fs::read(path)?, true)?);
        let (source, new) = Format::Onnx.open(old.to_bytes(Format::Onnx)?)?;
        let mut outline = (*old.outline).clone();
        (outline.inputs, outline.outputs, outline.weights) = (new.inputs, new.outputs, new.weights);
        Ok(Model::new(Format::Onnx, (source, outline)))
    }

    fn write(&self, format: Format, sink: &mut Sink<'_>) -> Result<()> {
        if format == self.format && self.source.write(self.all_metadata(), sink)? {
            return Ok(());
        }
        match format {
            #[cfg(feature = "onnx")]
            Format::Onnx => {
                let g = Graph::new();
                let built = self.for_evaluation().stateless().build(&g);
                let keys = self.all_metadata().keys();
                let texts = keys.filter_map(|key| Some((&**key, self.metadata(key)?)));
                // TFLite's own notes are padded with zeros, and are no text.
                let texts = Vec::from_iter(texts.filter(|(_, text)| !text.contains('\0')));
                seafan_onnx::write_graph(built.inputs(), self.named(built.outputs()), &texts, sink)
            }
            #[cfg(feature = "tflite")]
            Format::Tflite => sink.put(self.as_tflite(Default::default())?),
            Format::Language => {
                Err(error!(Unsupported, "only a `LanguageModel` is written as GGUF"))
            }
            #[allow(unreachable_patterns)]
            _ => Err(format.is_off().about("cannot write the model")),
        }
    }

    #[cfg(feature = "tflite")]
    fn as_tflite(&self, options: seafan_tflite::Options) -> Result<Vec<u8>> {
        let g = Graph::new();
        let built = self.for_evaluation().stateless().build(&g);
        if built.needs_inputs() {
            let mut errors =
                built.inputs().into_iter().chain(built.outputs()).map(|own| own.check());
            let invalid = || error!("one of its branches is invalid at its sizes");
            let cause = errors.find_map(Result::err).unwrap_or_else(invalid);
            return Err(error!(Unsupported, "TFLite can't express this model: {cause}"));
        }
        let options = options.keeping(&self.outline);
        seafan_tflite::to_bytes(built.inputs(), self.named(built.outputs()), &options)
    }
}
