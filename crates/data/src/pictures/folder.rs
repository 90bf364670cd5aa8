//! Which files of a folder are pictures.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use image::ImageFormat;
use seafan_tensor::files::has_extension;
use seafan_tensor::{Error, Result};
use walkdir::WalkDir;

use super::Pictures;

/// What Windows, macOS, Linux and file servers leave in a folder, beside names that start with a dot.
const LITTER: [&str; 9] = [
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "system volume information",
    "__macosx",
    "icon\r",
    "lost+found",
    "@eadir",
];

/// Formats that can't be read count too, so that they are errors and aren't left out.
pub(super) fn has_picture_name(path: &Path) -> bool {
    ImageFormat::from_path(path).is_ok()
        || has_extension(path, &["jpe", "heic", "heif", "jxl", "dng"])
}

fn is_picture(path: &Path) -> io::Result<bool> {
    if has_picture_name(path) {
        return Ok(true);
    }
    let mut start = Vec::new();
    File::open(path)?.take(16).read_to_end(&mut start)?;
    // The marks of the other formats are short enough to start a text.
    let format = image::guess_format(&start);
    Ok(matches!(format, Ok(ImageFormat::Jpeg | ImageFormat::Png | ImageFormat::WebP)))
}

/// The name of the folder directly within `root` that has this file.
pub(super) fn first_within(root: &Path, file: &Path) -> Option<String> {
    Some(file.parent()?.strip_prefix(root).ok()?.iter().next()?.to_string_lossy().into())
}

pub(super) fn list(root: &Path) -> Result<Pictures> {
    let is_kept = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_litter =
            name.starts_with('.') || name.ends_with("zone.identifier") || LITTER.contains(&&*name);
        entry.depth() == 0 || !is_litter
    };
    let (files, others, folders) = Default::default();
    let mut all = Pictures { root: root.into(), files, others, folders };
    for entry in
        WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_kept)
    {
        let entry = entry.map_err(io::Error::from).map_err(Error::reading(root))?;
        let (path, kind) = (entry.path(), entry.file_type());
        if kind.is_dir() {
            all.folders
                .extend((entry.depth() == 1).then(|| entry.file_name().to_string_lossy().into()));
        } else if kind.is_file() && is_picture(path).map_err(Error::reading(path))? {
            all.files.push(path.into());
        } else {
            all.others.push(path.into());
        }
    }
    ensure!(!all.files.is_empty(), Input, "there is no picture in {}", root.display());
    Ok(all)
}
