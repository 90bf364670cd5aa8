//! Keeps compiled kernels and tuned choices on disk, each under the hash of all that it depends on.

use std::io::Write;
use std::path::PathBuf;

use seafan_tensor::files::write_atomically;
use sha2::{Digest, Sha256};

/// `$SEAFAN_CACHE`, or else `seafan` in the user's cache folder.
fn folder() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let of_user = || {
        variable("XDG_CACHE_HOME")
            .or_else(|| variable("LOCALAPPDATA"))
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
    };
    Some(variable("SEAFAN_CACHE").or_else(|| Some(of_user()?.join("seafan")))?.join("cuda"))
}

/// What was stored under `key`, or else what `make` gives, which is then stored. An entry starts
/// with its own hash, so that a damaged one is made again. A cache that can't be written only
/// costs time.
pub(super) fn cached<E>(
    key: &str,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let Some(folder) = folder() else { return make() };
    let path = folder.join(format!("{:x}", Sha256::digest(key)));
    let stored = std::fs::read(&path).unwrap_or_default();
    if let Some((hash, value)) = stored.split_at_checked(Sha256::output_size())
        && *hash == Sha256::digest(value)[..]
    {
        return Ok(value.into());
    }
    let value = make()?;
    _ = std::fs::create_dir_all(folder);
    _ = write_atomically(&path, |file| {
        file.write_all(&[&Sha256::digest(&value)[..], &value].concat())
    });
    Ok(value)
}
