//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::FileError;

/// Has `write` fill a temporary file beside `path`, syncs it to disk, and renames it to `path`.
///
/// After an error, the old file is untouched and the temporary one is gone. A replaced file keeps
/// its permissions, and a symbolic link is written through. A device or a pipe can't be replaced,
/// so it is written directly.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    replace(path, Box::new(write)).map_err(FileError::writing(path))
}

type Writer<'a> = Box<dyn FnOnce(&mut File) -> io::Result<()> + 'a>;

fn replace(path: &Path, write: Writer<'_>) -> io::Result<()> {
    let permissions = match fs::metadata(path) {
        Ok(old) if old.is_file() => Some(old.permissions()),
        Ok(_) => return write(&mut File::create(path)?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let target = follow_links(std::path::absolute(path)?)?;
    let folder = target.parent().unwrap_or(&target);
    // `File::create_new` obeys the umask, where `tempfile` by itself would make a private file.
    let mut temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Some(permissions) = permissions {
        temporary.as_file().set_permissions(permissions)?;
    }
    write(temporary.as_file_mut())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&target)?;
    // This makes the rename outlast a power cut. Some systems can't sync a folder, and the new
    // file is in place either way.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Unlike `fs::canonicalize`, follows a link to a file that doesn't exist yet. A cycle of links
/// has already failed in `fs::metadata`.
fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    while path.is_symlink() {
        path = path.with_file_name(fs::read_link(&path)?);
    }
    Ok(path)
}
