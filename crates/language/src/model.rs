//! A loaded language model.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use seafan_gguf::{Gguf, MAGIC, Metadata, Stored};
use seafan_graph::{Error, Result, ensure};
use seafan_tensor::files::has_extension;

use crate::config::Config;
use crate::decoder::Decoder;
use crate::files::{self, Settings};
#[cfg(feature = "hub")]
use crate::hub::fetch;
use crate::weights::{Naming, parts};
use crate::{Sampler, Tokenizer};

/// A decoder of text, with its tokenizer. Its weights stay in their files until a device needs them,
/// and its clones share them.
#[derive(Clone, Debug)]
pub struct LanguageModel {
    pub(crate) decoder: Arc<Decoder>,
    pub(crate) origin: Arc<Origin>,
}

/// What the decoder came with.
#[derive(Debug, Default)]
pub(crate) struct Origin {
    /// What the user called it, and the file or folder that this came to.
    pub name: String,
    pub path: PathBuf,
    /// That of a GGUF file.
    pub metadata: Option<Metadata>,
    pub files: Vec<PathBuf>,
    /// Whether it is the text model of one that also reads pictures.
    pub has_towers: bool,
    tokenizer: OnceLock<Result<Tokenizer>>,
}

impl LanguageModel {
    /// Reads a Hugging Face folder, or a GGUF file, which may be any part of a split one.
    ///
    /// With the feature `hub`, a name such as `HuggingFaceTB/SmolLM2-135M-Instruct` that is no path
    /// is fetched from Hugging Face, unless it is in the cache that other tools share.
    /// `OWNER/NAME/FILE.gguf` fetches one file of a repository.
    pub fn load(name: impl AsRef<Path>) -> Result<LanguageModel> {
        let (name, mut path) =
            (name.as_ref().to_string_lossy().into_owned(), name.as_ref().to_owned());
        if let Some((repository, file)) = on_hub(&path) {
            let missing =
                format!("there is no {name} here, and it can't be fetched from Hugging Face");
            path = fetch(repository, file).map_err(|error| error.about(missing))?;
        }
        if !path.is_dir() {
            let file = Gguf::open(&path)?;
            return LanguageModel::of_gguf(file, name, &path).map_err(Error::reading(&path));
        }
        let file = path.join("config.json");
        ensure!(
            file.exists(),
            BadFile,
            "cannot read {name}: it is a folder, and has no config.json"
        );
        let (config, is_tied) =
            Config::of_folder(&Settings::read(&file)?).map_err(Error::reading(&file))?;
        let (tensors, mut files) = files::tensors(&path)?;
        files.push(file);
        let origin = Origin { name, path: path.clone(), files, ..Origin::default() };
        LanguageModel::new(config, tensors, Naming::Folder { is_tied }, origin)
            .map_err(Error::reading(&path))
    }

    /// Reads a GGUF file that is in memory.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<LanguageModel> {
        const NAME: &str = "the model";
        let read = |file| LanguageModel::of_gguf(file, NAME.into(), NAME.as_ref());
        Gguf::from_bytes(bytes).and_then(read).map_err(Error::reading(NAME.as_ref()))
    }

    fn of_gguf(mut file: Gguf, name: String, path: &Path) -> Result<LanguageModel> {
        let (config, metadata) = (Config::of_gguf(&mut file)?, Some(file.metadata));
        let origin =
            Origin { name, path: path.into(), metadata, files: file.paths, ..Origin::default() };
        LanguageModel::new(config, file.tensors, Naming::Gguf, origin)
    }

    fn new(
        config: Config,
        tensors: BTreeMap<String, Stored>,
        naming: Naming,
        mut origin: Origin,
    ) -> Result<LanguageModel> {
        origin.has_towers = tensors.keys().any(|name| name.contains("language_model."));
        let decoder = Decoder { parts: parts(&config, tensors, naming)?, config, lora: None };
        Ok(LanguageModel { decoder: decoder.into(), origin: origin.into() })
    }

    /// Whether these bytes start as a GGUF file does.
    #[doc(hidden)]
    pub fn is_in(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC)
    }

    /// Whether [`LanguageModel::load`] is the way to read this: a folder, a GGUF file, or a name on
    /// the hub.
    pub fn is_at(name: impl AsRef<Path>) -> bool {
        let (path, mut start) = (name.as_ref(), [0; 4]);
        let mut is_gguf = || {
            path.is_file()
                && File::open(path).and_then(|mut own| own.read_exact(&mut start)).is_ok()
                && start == MAGIC
        };
        path.is_dir() || has_extension(path, &["gguf"]) || on_hub(path).is_some() || is_gguf()
    }

    /// Its family, such as `llama`.
    pub fn family(&self) -> &str {
        self.decoder.config.family.name
    }

    /// The most tokens that a text may have.
    pub fn context(&self) -> usize {
        self.decoder.config.context()
    }

    /// The number of logits for each position.
    pub fn vocabulary(&self) -> usize {
        self.decoder.config.vocabulary
    }

    /// The files that its weights and sizes came from.
    pub fn files(&self) -> &[PathBuf] {
        &self.origin.files
    }

    /// Its tokenizer, which is read when it is first needed.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        let Origin { path, metadata, tokenizer, .. } = &*self.origin;
        let read = || match metadata {
            Some(metadata) => Tokenizer::of_gguf(metadata).map_err(Error::reading(path)),
            None => Tokenizer::of_folder(path),
        };
        tokenizer.get_or_init(read).as_ref().map_err(Error::clone)
    }

    /// The way of choosing tokens that the model's own settings ask for. With none, it is the
    /// likeliest.
    pub fn sampler(&self) -> Result<Sampler> {
        let Origin { path, metadata, .. } = &*self.origin;
        let file = path.join("generation_config.json");
        match metadata {
            Some(metadata) => Ok(Sampler::of_gguf(metadata)),
            None => {
                Sampler::of_folder(&Settings::read_if_any(&file)?).map_err(Error::reading(&file))
            }
        }
    }
}

/// The repository and any file that a name stands for, if it is not a path, nor starts with a folder
/// here.
fn on_hub(name: &Path) -> Option<([&str; 2], Option<&str>)> {
    let is_word = |own: &str| {
        own.starts_with(|c: char| c.is_ascii_alphanumeric())
            && own.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let text = name.to_str().filter(|own| own.split('/').all(is_word))?;
    let (owner, rest) = text.split_once('/').filter(|(owner, _)| !Path::new(owner).exists())?;
    match rest.split_once('/') {
        Some((model, file)) => {
            has_extension(name, &["gguf"]).then_some(([owner, model], Some(file)))
        }
        None => (!has_extension(name, &["gguf", "onnx", "tflite", "lite", "tfl"]))
            .then_some(([owner, rest], None)),
    }
}

#[cfg(not(feature = "hub"))]
fn fetch(_: [&str; 2], _: Option<&str>) -> Result<PathBuf> {
    seafan_graph::refuse!(Unsupported, "this build lacks the feature `hub`")
}
