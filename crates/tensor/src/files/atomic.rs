//! Files that appear whole or not at all.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};

use super::FileError;

/// Has `write` fill a temporary file beside `path`, syncs it to disk, and renames it to `path`.
///
/// After an error, the old file is untouched and the temporary one is gone. A replaced file keeps
/// its permissions, and a symbolic link is written through. A device or a pipe can't be replaced,
/// so it is written directly. A process that is killed leaves its temporary file, for
/// [`remove_partial_writes`] to find.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), FileError> {
    let path = path.as_ref();
    replace(path, Box::new(write)).map_err(FileError::writing(path))
}

/// Removes the temporary files that killed processes left while they were writing `path`. One that
/// is still being written stays, and so does any that can't be removed or holds nothing.
///
/// It lists the whole folder, so call it for files that are large and often written.
pub fn remove_partial_writes(path: impl AsRef<Path>) {
    // A cycle of links fails here.
    let Ok(_) = fs::exists(&path) else { return };
    let Ok(place) = Place::of(path.as_ref()) else { return };
    for entry in fs::read_dir(place.folder()).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(&place.prefix)) {
            let _ = remove_if_abandoned(&entry);
        }
    }
}

/// A writer locks its file before the first byte, and the lock ends with its process.
fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    let metadata = entry.metadata()?;
    if metadata.is_file() && metadata.len() > 0 {
        File::open(entry.path())?.try_lock_shared()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

type Writer<'a> = Box<dyn FnOnce(&mut File) -> io::Result<()> + 'a>;

fn replace(path: &Path, write: Writer<'_>) -> io::Result<()> {
    let permissions = match fs::metadata(path) {
        Ok(old) if old.is_file() => Some(old.permissions()),
        Ok(_) => return write(&mut File::create(path)?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let place = Place::of(path)?;
    // `File::create_new` obeys the umask, where `tempfile` by itself would make a private file.
    let mut temporary = tempfile::Builder::new()
        .prefix(&place.prefix)
        .make_in(place.folder(), |path| File::create_new(path))?;
    // On a file system with no locks, nothing can be shown to be abandoned either.
    let _ = temporary.as_file().lock();
    if let Some(permissions) = permissions {
        temporary.as_file().set_permissions(permissions)?;
    }
    write(temporary.as_file_mut())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&place.target)?;
    // This makes the rename outlast a power cut. Some systems can't sync a folder, and the new
    // file is in place either way.
    let _ = File::open(place.folder()).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Where a file and its temporary files lie.
struct Place {
    target: PathBuf,
    /// How their names start. It holds a checksum of the target's name, which may be too long.
    prefix: String,
}

impl Place {
    /// Unlike `fs::canonicalize`, follows a link to a file that doesn't exist yet. The caller has
    /// ruled out a cycle of links.
    fn of(path: &Path) -> io::Result<Place> {
        let mut target = std::path::absolute(path)?;
        while target.is_symlink() {
            target = target.with_file_name(fs::read_link(&target)?);
        }
        let mut checksum = flate2::Crc::new();
        checksum.update(target.file_name().unwrap_or_default().as_encoded_bytes());
        Ok(Place { target, prefix: format!(".partial-{:08x}-", checksum.sum()) })
    }

    fn folder(&self) -> &Path {
        self.target.parent().unwrap_or(&self.target)
    }
}
