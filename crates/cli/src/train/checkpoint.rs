//! The checkpoint of a run, which knows what run it belongs to.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use crc32fast::Hasher;
use seafan::onnx::{Model, Score, Task};
use seafan::prelude::{F64, State, Tensor, U32, Weights};

/// A checksum for each of [`PARTS`].
pub type Identity = [u32; 3];
const PARTS: [&str; 3] = ["another model", "other data", "other settings"];

/// Sums up all that decides a run's weights. The number of epochs is no part of it: a longer run
/// starts as a shorter one does.
pub fn identify<'a>(
    path: &Path,
    model: &Model,
    tasks: impl IntoIterator<Item = &'a Task>,
    settings: &str,
) -> Result<Identity> {
    let (mut of_model, mut of_data) = (Hasher::new(), Hasher::new());
    let mut files = model.external_files();
    files.sort();
    for path in files.iter().map(PathBuf::as_path).chain([path]) {
        hash_file(path, &mut of_model)
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    for column in tasks.into_iter().flat_map(|task| task.data().tensors()) {
        of_data.update(format!("{}{:?}", column.dtype(), column.shape()).as_bytes());
        of_data.update(column.bytes());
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

pub struct Checkpoint {
    pub path: PathBuf,
    /// Whether the file holds a state of this run.
    pub exists: bool,
    weights: Weights,
    /// The total and the count of the losses so far in this epoch.
    score: State,
}

impl Checkpoint {
    /// Sets `weights` to the checkpoint for `output`, if there is one. One that is damaged or
    /// belongs to another run is an error, unless this is a restart.
    pub fn open(
        output: &Path,
        weights: &Weights,
        identity: Identity,
        restart: bool,
    ) -> Result<Self> {
        let mut path = output.to_owned();
        path.as_mut_os_string().push(".checkpoint");
        super::check_writable(&path)?;
        let exists = !restart && path.exists();
        let advice = format!(
            "cannot resume from {}. Choose another --output, or pass --restart to replace it",
            path.display()
        );
        let own = weights.training_state("run/identity", U32, &[PARTS.len()], 0)?;
        if exists {
            weights.load(&path).context(advice.clone())?;
            let same = own.get()?.to_vec::<u32>().into_iter().zip(identity).map(|(a, b)| a == b);
            let differing: Vec<_> = PARTS
                .into_iter()
                .zip(same)
                .filter(|(_, same)| !same)
                .map(|(part, _)| part)
                .collect();
            ensure!(differing.is_empty(), "{advice}: it was made with {}", differing.join(" and "));
        }
        own.set(Tensor::new([PARTS.len()], identity)?)?;
        let score = weights.training_state("run/score", F64, &[2], 0)?;
        Ok(Checkpoint { path, exists, weights: weights.clone(), score })
    }

    /// The score of the epoch that it was saved in, so far.
    pub fn score(&self) -> Result<Score> {
        let numbers = self.score.get()?.to_vec::<f64>();
        Ok(Score { total: numbers[0], count: numbers[1] as u64, correct: None })
    }

    pub fn save(&mut self, score: Score) -> Result<()> {
        self.score.set(Tensor::new([2], [score.total, score.count as f64])?)?;
        self.weights.save(&self.path)?;
        self.exists = true;
        Ok(())
    }

    /// Removes the file once the run is done, so that the next one starts afresh.
    pub fn remove(self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.with_context(|| format!("cannot remove {}", self.path.display())),
        }
    }
}
