//! The checkpoint of a run, which knows what run it belongs to.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crc32fast::Hasher;
use seafan::model::{Format, Model};
use seafan::prelude::{State, Tensor, U32, U64, Weights};
use seafan::tensor::files::read_safetensors;

use super::{Data, Train};
use crate::terminal::say;

/// A checksum for each of [`PARTS`].
pub type Identity = [u32; 3];
const PARTS: [&str; 3] = ["another model", "other data", "other settings"];

/// Sums up all that decides a run's weights. The number of epochs is no part of it: a longer run
/// starts as a shorter one does.
pub fn identify<'a>(
    files: &[PathBuf],
    data: impl IntoIterator<Item = &'a Data>,
    settings: &str,
) -> Result<Identity> {
    let (mut of_model, mut of_data) = (Hasher::new(), Hasher::new());
    for path in files {
        hash_file(path, &mut of_model)
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    for data in data {
        data.fingerprint(&mut |bytes| of_data.update(bytes))?;
    }
    Ok([of_model.finalize(), of_data.finalize(), crc32fast::hash(settings.as_bytes())])
}

fn hash_file(path: &Path, hasher: &mut Hasher) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(path)?);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let len = bytes.len();
        hasher.update(bytes);
        reader.consume(len);
    }
    Ok(())
}

/// What a run's checkpoint shows of how it began, which the first release decided otherwise.
#[derive(Default)]
pub struct Beginning {
    weights: BTreeSet<String>,
    settings: Option<u32>,
}

impl Beginning {
    /// Whatever is wrong with the file is for [`Train::open_checkpoint`] to report.
    pub fn read(options: &Train) -> Beginning {
        let file = (!options.restart).then(|| read_safetensors(options.checkpoint()).ok());
        let tensors = file.flatten().unwrap_or_default().0;
        let identity = tensors.get("training/run/identity").map(Tensor::cast_to_vec::<u32>);
        let weights = tensors.into_keys().filter(|name| !name.starts_with("training/")).collect();
        Beginning { weights, settings: identity.and_then(|own| own.last().copied()) }
    }

    /// The model to train. That release trained a TFLite file as ONNX, which can have other weights.
    pub fn model(&self, source: &Model, path: &Path) -> Model {
        let fits = |model: &Model| {
            let floats = model.weights().iter().filter(|own| !model.is_quantized(own));
            self.weights == floats.map(|own| own.state.name().into()).collect()
        };
        let is_old = source.format() == Format::Tflite && self.settings.is_some() && !fits(source);
        let old = is_old.then(|| Model::through_onnx(path).ok()).flatten().filter(fits);
        old.unwrap_or_else(|| source.clone())
    }

    /// The file's batch size, if the run took that. That release could free fewer models of theirs.
    pub fn batch(
        &self,
        model: &Model,
        ranks: usize,
        settings: impl Fn(usize) -> String,
    ) -> Option<usize> {
        let sizes = model.inputs().iter().filter_map(|port| port.shape.as_ref()?.first()?.size());
        let size = sizes.max()?.saturating_mul(ranks);
        (self.settings? == crc32fast::hash(settings(size).as_bytes())).then_some(size)
    }
}

impl Train {
    pub(super) fn checkpoint(&self) -> PathBuf {
        let mut path = self.output.components().as_path().to_owned();
        path.as_mut_os_string().push(".checkpoint");
        path
    }

    /// Makes sure that the file beside the output, if there is one, can go on as this run. One that
    /// is damaged or belongs to another run is an error, and a restart removes it.
    pub(super) fn open_checkpoint(&self, weights: &Weights, identity: Identity) -> Result<()> {
        let (path, ranks) = (self.checkpoint(), weights.ranks());
        if ranks.is_first() {
            super::check_writable(&path)?;
            self.restart.then(|| self.remove_checkpoint()).transpose()?;
        }
        let own = weights.training_state("run/identity", U32, &[PARTS.len()], 0)?;
        if ranks.any("opens its checkpoint", !self.restart && path.exists())? {
            self.resume(weights, &own, identity)?;
        }
        Ok(own.set(Tensor::new([PARTS.len()], identity)?)?)
    }

    fn resume(&self, weights: &Weights, saved: &State, identity: Identity) -> Result<()> {
        let path = self.checkpoint().display().to_string();
        let advice = format!(
            "cannot resume from {path}. Choose another --output, or pass --restart to replace it"
        );
        weights.load(self.checkpoint()).context(advice.clone())?;
        let same = saved.get()?.cast_to_vec::<u32>().into_iter().zip(identity).map(|(a, b)| a == b);
        let differing: Vec<_> =
            PARTS.into_iter().zip(same).filter(|(_, same)| !same).map(|(part, _)| part).collect();
        ensure!(differing.is_empty(), "{advice}: it was made with {}", differing.join(" and "));

        let position =
            weights.training_state("position", U64, &[3], 0)?.get()?.cast_to_vec::<u64>();
        let (done, taken) = (position[0], position[1]);
        let epoch = done.saturating_add(1);
        ensure!(
            (done, taken) <= (self.epochs as u64, 0),
            "{path} is in epoch {epoch}, past --epochs: ask for more, or pass --restart to replace it"
        );
        say(&format!("Resuming from {path}, at example {taken} of epoch {epoch}"));
        Ok(())
    }

    /// Removes the file once the run is done, so that the next one starts afresh.
    pub(super) fn remove_checkpoint(&self) -> Result<()> {
        match fs::remove_file(self.checkpoint()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => {
                other.with_context(|| format!("cannot remove {}", self.checkpoint().display()))
            }
        }
    }
}
