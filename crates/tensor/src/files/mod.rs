//! Tensor files. [`load`] and [`save`] choose the format from the file's name.
//!
//! | Name | Holds | |
//! |---|---|---|
//! | `*.safetensors` | Named tensors | |
//! | `*.npz` | Named tensors | Needs the feature `npy`. Has no `bf16` |
//! | `*.npy` | One tensor | Needs the feature `npy`. Has no `bf16` |
//! | `*.idx`, `*-idx3-ubyte` and the like, with or without `.gz` | One tensor | Read only |
//!
//! A size in a file is checked against the file's length before anything is allocated for it, and
//! elements are read straight into their tensor. A written file appears whole or not at all.

#[cfg(target_endian = "big")]
compile_error!("tensor files need a little-endian target");

mod atomic;
mod error;
mod idx;
mod lock;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
mod npz;
mod safetensors;
mod source;
mod stored;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::atomic::{PartialFile, abandon_writes, remove_partial_writes, write_atomically};
pub use self::error::impostor;
pub use self::idx::read_idx;
pub use self::lock::WriteLock;
#[doc(hidden)]
pub use self::safetensors::open_safetensors;
pub use self::safetensors::{read_safetensors, write_safetensors};
#[doc(hidden)]
pub use self::source::{Source, read_file};
#[doc(hidden)]
pub use self::stored::{InFile, TensorFile};

use crate::{Error, Result, Tensor, Tensors};

enum Format {
    Safetensors,
    #[cfg(feature = "npy")]
    Npz,
    #[cfg(feature = "npy")]
    Npy,
    Idx,
}

impl Format {
    fn of(path: &Path) -> Result<Format> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("safetensors") => Ok(Format::Safetensors),
            #[cfg(feature = "npy")]
            Some("npz") => Ok(Format::Npz),
            #[cfg(feature = "npy")]
            Some("npy") => Ok(Format::Npy),
            #[cfg(not(feature = "npy"))]
            Some("npz" | "npy") => {
                refuse!(Unsupported, "NumPy's files need the Cargo feature `npy`")
            }
            Some("csv") => refuse!(
                Unsupported,
                "a table doesn't say what its element types are: use `Table::load` and `Table::save`, with the Cargo feature `csv`"
            ),
            Some("xlsx" | "xls" | "ods") => {
                refuse!(Unsupported, "this is a workbook. A table should be saved as \"CSV UTF-8\"")
            }
            _ if idx::is_idx_name(&name) => Ok(Format::Idx),
            _ => refuse!(
                Unsupported,
                "a tensor file's name should end in .safetensors, .npz or .npy"
            ),
        }
    }
}

/// Reads every tensor in a file. Where the format has no names, the file's stem is the name.
pub fn load(path: impl AsRef<Path>) -> Result<Tensors> {
    let path = path.as_ref();
    match Format::of(path).map_err(Error::reading(path))? {
        Format::Safetensors => Ok(read_safetensors(path)?.0),
        #[cfg(feature = "npy")]
        Format::Npz => source::read_file(path, npz::read),
        #[cfg(feature = "npy")]
        Format::Npy => Ok(named_by_stem(path, source::read_file(path, npy::read)?)),
        Format::Idx => Ok(named_by_stem(path, read_idx(path)?)),
    }
}

/// Reads only where a file's tensors lie, if their rows can be read from there.
#[doc(hidden)]
pub fn open(path: &Path) -> Result<Option<BTreeMap<String, InFile>>> {
    match Format::of(path).map_err(Error::reading(path))? {
        Format::Safetensors => open_safetensors(path).map(Some),
        #[cfg(feature = "npy")]
        Format::Npy => Ok(npy::open(path)?.map(|own| named_by_stem(path, own))),
        _ => Ok(None),
    }
}

/// The one of a file's tensors that has this name, or with `None` its only one.
#[doc(hidden)]
pub fn pick<T: Clone>(path: &Path, all: BTreeMap<String, T>, name: Option<&str>) -> Result<T> {
    let missing =
        |name| error!(Argument, "it has no tensor `{name}`, but {:?}", Vec::from_iter(all.keys()));
    let found = name.map_or_else(|| only(&all), |name| all.get(name).ok_or_else(|| missing(name)));
    found.cloned().map_err(Error::reading(path))
}

/// Writes tensors to a file, atomically. A `.npy` file takes exactly one, and drops its name.
pub fn save(path: impl AsRef<Path>, tensors: &Tensors) -> Result<()> {
    let path = path.as_ref();
    match Format::of(path).map_err(Error::writing(path))? {
        Format::Safetensors => write_safetensors(path, tensors, &BTreeMap::new()),
        #[cfg(feature = "npy")]
        Format::Npz => write_atomically(path, |file| npz::write(file, tensors)),
        #[cfg(feature = "npy")]
        Format::Npy => write_atomically(path, |file| Ok(npy::write(file, only(tensors)?)?)),
        Format::Idx => Err(Error::writing(path)(error!(Unsupported, "IDX files can only be read"))),
    }
}

impl Tensor {
    /// Reads a file that holds one tensor, in any format of [`files`](crate::files).
    pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
        let path = path.as_ref();
        pick(path, load(path)?, None)
    }

    /// Writes this tensor alone, atomically. Where the format has names, it takes the file's stem.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save(&path, &named_by_stem(path.as_ref(), self.clone()))
    }
}

/// A file's text, which must be UTF-8, without any byte-order mark, and with each line ending as on
/// Unix.
#[doc(hidden)]
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(Error::reading(path))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Whether a name ends in one of these extensions, in any case.
#[doc(hidden)]
pub fn has_extension(path: &Path, choices: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| choices.iter().any(|choice| own.eq_ignore_ascii_case(choice)))
}

fn named_by_stem<T>(path: &Path, tensor: T) -> BTreeMap<String, T> {
    BTreeMap::from([(path.file_stem().unwrap_or_default().to_string_lossy().into(), tensor)])
}

fn only<T>(tensors: &BTreeMap<String, T>) -> Result<&T> {
    match (tensors.values().next(), tensors.len()) {
        (Some(tensor), 1) => Ok(tensor),
        (_, count) => refuse!(Argument, "expected one tensor, but there are {count}"),
    }
}
