//! Folders of pictures, as data sets.

mod decode;
mod folder;
mod preparation;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use seafan_nn::{Dataset, Source, Streamed};
use seafan_tensor::{Result, Tensor};

pub use self::preparation::Preparation;
use crate::Table;

/// Pictures that were decoded to be checked stay in memory, at the model's size, up to so many bytes.
const KEPT_BYTES: usize = 128 << 20;

/// The files of some pictures, in the order of their paths.
///
/// A file's contents decide its format: JPEG, PNG, WebP, GIF, BMP, TIFF or PNM. It is turned as its
/// EXIF says. Alpha and colour profiles are dropped, as Pillow's `convert("RGB")` does.
#[derive(Clone, Debug)]
pub struct Pictures {
    root: PathBuf,
    files: Vec<PathBuf>,
    others: Vec<PathBuf>,
    folders: Vec<String>,
}

impl Pictures {
    /// All pictures in a folder and below it, or one file. Hidden files and the system's own are
    /// passed over. It is an error if there is none.
    pub fn open(path: impl AsRef<Path>) -> Result<Pictures> {
        folder::list(path.as_ref())
    }

    /// Whether a path is a folder, or is named like a picture.
    pub fn is_at(path: &Path) -> bool {
        path.is_dir() || folder::has_picture_name(path)
    }

    /// Their paths.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The files among them that are no pictures, by name or by contents, and were left out.
    pub fn others(&self) -> &[PathBuf] {
        &self.others
    }

    /// The names of the folders directly within its own, sorted by Unicode code point.
    pub fn classes(&self) -> &[String] {
        &self.folders
    }

    /// The same with at most so many, evenly spread.
    #[must_use]
    pub fn at_most(mut self, count: usize) -> Pictures {
        let (len, count) = (self.files.len(), count.clamp(1, self.files.len()));
        self.files = (0..count).map(|own| self.files[own * len / count].clone()).collect();
        self
    }

    /// The place among `classes` of the folder that each is in, as `i64`. A picture in none of
    /// them is an error, and so is a folder with no picture.
    pub fn labels(&self, classes: &[String]) -> Result<Tensor> {
        let (root, mut labels) = (self.root.display(), Vec::new());
        let class_of = |file: &Path| folder::first_within(&self.root, file);
        for group in self.files.chunk_by(|a, b| class_of(a) == class_of(b)) {
            let Some(class) = class_of(&group[0]) else {
                refuse!(
                    Input,
                    "{} is in no class: {root} should have a folder for each",
                    group[0].display()
                )
            };
            let Some(label) = classes.iter().position(|own| *own == class) else {
                refuse!(
                    Input,
                    "the folder `{class}` in {root} is none of the classes {}",
                    Table::list(classes)
                )
            };
            labels.extend(std::iter::repeat_n(label as i64, group.len()));
        }
        for class in &self.folders {
            let folder = self.root.join(class);
            let first = self.files.get(self.files.partition_point(|file| *file < folder));
            let has_some = first.is_some_and(|file| class_of(file).as_ref() == Some(class));
            ensure!(has_some, Input, "{} has no pictures: fill it or remove it", folder.display());
        }
        Tensor::new([labels.len()], labels)
    }

    /// The pictures, each decoded when its batch is read.
    pub fn dataset(&self, preparation: &Preparation) -> Result<Dataset<Streamed>> {
        Dataset::stream(Prepared {
            files: self.files.clone(),
            preparation: preparation.clone(),
            kept: Vec::new(),
            checksum: None,
        })
    }

    /// The pictures and the [labels](Pictures::labels) of their [classes](Pictures::classes), to train
    /// on. It decodes each picture now, so that one error names all that are damaged.
    pub fn labelled(&self, preparation: &Preparation) -> Result<Dataset<Streamed>> {
        let labels = Dataset::new([self.labels(&self.folders)?])?;
        self.checked(preparation)?.zip(&labels)
    }

    /// Like [`Pictures::dataset`], once each picture has been decoded, on all cores.
    pub(crate) fn checked(&self, preparation: &Preparation) -> Result<Dataset<Streamed>> {
        let (next, room) = (AtomicUsize::new(0), preparation.kept_within(KEPT_BYTES));
        let check = |index: usize| {
            let (picture, checksum) = decode::open(&self.files[index])?;
            Ok(((index < room).then(|| preparation.fitted(&picture, None)).transpose()?, checksum))
        };
        let work = || {
            let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            Vec::from_iter(
                claimed.take_while(|&own| own < self.files.len()).map(|own| (own, check(own))),
            )
        };
        let mut all: Vec<(usize, Result<_>)> = std::thread::scope(|scope| {
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            let others = Vec::from_iter((1..cores).map(|_| scope.spawn(work)));
            let others =
                others.into_iter().flat_map(|own| own.join().expect("decoding doesn't panic"));
            work().into_iter().chain(others).collect()
        });
        all.sort_by_key(|(index, _)| *index);
        let damaged = Vec::from_iter(all.iter().filter_map(|(_, own)| own.as_ref().err()));
        if let [first, others @ ..] = &damaged[..] {
            let listed = others.iter().take(20).map(|own| format!("\n{own}")).collect::<String>();
            let rest = others
                .len()
                .checked_sub(20)
                .filter(|&own| own > 0)
                .map(|own| format!("\nand {own} more"));
            return Err(seafan_tensor::Error::new(
                first.kind(),
                format!("{first}{listed}{}", rest.unwrap_or_default()),
            ));
        }
        let (kept, checksums): (Vec<_>, Vec<u32>) =
            all.into_iter().flat_map(|(_, own)| own).unzip();
        let bytes = checksums
            .iter()
            .flat_map(|own| own.to_le_bytes())
            .chain(preparation.identity().into_bytes());
        let (checksum, kept) =
            (Some(crc32fast::hash(&Vec::from_iter(bytes))), kept.into_iter().flatten().collect());
        Dataset::stream(Prepared {
            files: self.files.clone(),
            preparation: preparation.clone(),
            kept,
            checksum,
        })
    }
}

struct Prepared {
    files: Vec<PathBuf>,
    preparation: Preparation,
    /// The pixels of the first, at the model's size.
    kept: Vec<Vec<u8>>,
    checksum: Option<u32>,
}

impl Source for Prepared {
    fn len(&self) -> usize {
        self.files.len()
    }

    fn item(&self, index: usize, seed: Option<u64>) -> Result<Vec<Tensor>> {
        Ok(vec![match self.kept.get(index) {
            Some(pixels) => self.preparation.tensor(pixels, seed)?,
            None => self.preparation.load_with(&self.files[index], seed)?,
        }])
    }

    fn checksum(&self) -> Option<u32> {
        self.checksum
    }
}
