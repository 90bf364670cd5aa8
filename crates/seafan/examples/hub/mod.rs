//! Finds the files of a pretrained model.

use std::path::{Path, PathBuf};

use hf_hub::HFClientSync;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A file in a folder that is laid out as the model's repository is. Without a folder, it fetches
/// the file from Hugging Face, into the cache that other tools share.
pub fn file(folder: Option<&Path>, [owner, model]: [&str; 2], name: &str) -> Outcome<PathBuf> {
    match folder {
        Some(folder) => Ok(folder.join(name)),
        None => {
            Ok(HFClientSync::new()?.model(owner, model).download_file().filename(name).send()?)
        }
    }
}
