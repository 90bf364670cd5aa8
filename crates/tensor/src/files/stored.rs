//! Tensors that stay in their file until they are needed.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::checks::too_many;
use crate::{DType, Error, Result, Sizes, Tensor, element_count};

/// An open file of little-endian tensors. It stays the same file if another takes its name.
pub struct TensorFile {
    path: PathBuf,
    file: Mutex<Box<dyn Seekable>>,
    len: u64,
}

trait Seekable: Read + Seek + Send {}
impl<T: Read + Seek + Send> Seekable for T {}

/// A tensor in a [`TensorFile`].
#[derive(Clone)]
pub struct InFile {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Sizes,
    file: Arc<TensorFile>,
    start: u64,
}

impl TensorFile {
    /// Takes the file that is open under this path, or its bytes in memory.
    pub fn new(
        path: &Path,
        mut file: impl Read + Seek + Send + 'static,
    ) -> Result<Arc<TensorFile>> {
        let len = file.seek(SeekFrom::End(0))?;
        Ok(Arc::new(TensorFile { path: path.into(), len, file: Mutex::new(Box::new(file)) }))
    }

    /// The tensor at `start`, unless the file ends before it does.
    pub fn tensor(self: &Arc<Self>, dtype: DType, shape: &[usize], start: u64) -> Result<InFile> {
        let count = element_count(shape).ok_or_else(|| error!(BadFile, "{}", too_many(shape)))?;
        let (end, len) = (start.saturating_add((count * dtype.size()) as u64), self.len);
        ensure!(end <= len, BadFile, "the file is truncated: it has {len} bytes, and needs {end}");
        Ok(InFile { dtype, shape: shape.into(), file: self.clone(), start })
    }
}

impl InFile {
    /// Reads it.
    pub fn read(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        self.fill(0, tensor.bytes_mut()).map(|()| tensor)
    }

    /// Reads these positions of its first axis, which it has.
    pub fn rows(&self, rows: &[usize]) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, [&[rows.len()], &self.shape[1..]].concat())?;
        let (width, mut rest) = (tensor.bytes().len() / rows.len().max(1), tensor.bytes_mut());
        for run in rows.chunk_by(|row, next| row + 1 == *next) {
            let bytes = rest.split_off_mut(..run.len() * width).expect("each row has its place");
            self.fill(run[0] as u64 * width as u64, bytes)?;
        }
        Ok(tensor)
    }

    fn fill(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut file = self.file.file.lock().unwrap_or_else(PoisonError::into_inner);
        let read =
            file.seek(SeekFrom::Start(self.start + offset)).and_then(|_| file.read_exact(bytes));
        if self.dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        read.map_err(Error::reading(&self.file.path))
    }
}
