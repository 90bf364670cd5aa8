//! A stream of bytes with a known limit, from which every format reads its tensors.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use super::error::{impostor, truncated};
use crate::checks::too_many;
use crate::{DType, Error, ErrorKind, Layout, Result, Sizes, Tensor, element_count};

/// Deflate makes no more than this many bytes from one: 258 from a code of two bits.
pub(super) const DEFLATE_RATIO: u64 = 1032;

/// How many elements of a column-major tensor are put in place at a time.
const BLOCK: usize = 1 << 18;

/// Opens a file for `read`, and puts a failure into words.
pub fn read_file<T>(path: &Path, read: impl FnOnce(FileSource) -> Result<T>) -> Result<T> {
    let attempt = || {
        let file = File::open(path)?;
        let source =
            Source { left: file.metadata()?.len(), reader: BufReader::new(file.try_clone()?) };
        read(source).map_err(|error| explained(error, &file))
    };
    attempt().map_err(Error::reading(path))
}

fn explained(error: Error, mut file: &File) -> Error {
    let mut start = Vec::new();
    let reread = file.rewind().and_then(|()| file.take(1024).read_to_end(&mut start));
    match reread.ok().and_then(|_| impostor(&start)) {
        Some(impostor) => Error::new(ErrorKind::BadFile, impostor),
        None if error.cause().map(io::Error::kind) == Some(io::ErrorKind::UnexpectedEof) => {
            truncated(format!("the file is truncated ({error})"))
        }
        None => error,
    }
}

/// How a tensor's elements lie in a file.
pub(super) struct Encoding {
    pub dtype: DType,
    pub shape: Sizes,
    pub big_endian: bool,
    pub column_major: bool,
}

/// A reader, and its limit.
pub struct Source<R> {
    /// Where the bytes come from.
    pub reader: R,
    /// The most bytes that `reader` can still give. Nothing larger is allocated.
    pub left: u64,
}

/// A file that is being read.
pub type FileSource = Source<BufReader<File>>;

impl<R: Read> Source<R> {
    fn claim(&mut self, bytes: u64) -> Result<()> {
        let left = self.left;
        let missing = || truncated(format!("{bytes} bytes are needed, and at most {left} remain"));
        self.left = left.checked_sub(bytes).ok_or_else(missing)?;
        Ok(())
    }

    /// Reads so many bytes.
    pub fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN]> {
        self.claim(LEN as u64)?;
        let mut bytes = [0; LEN];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads a header of a length that the caller has found reasonable.
    pub fn header(&mut self, len: u64) -> Result<Vec<u8>> {
        self.claim(len)?;
        let mut bytes = vec![0; len as usize];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn tensor(&mut self, encoding: Encoding) -> Result<Tensor> {
        let Encoding { dtype, shape, big_endian, column_major } = encoding;
        let count = element_count(&shape).ok_or_else(|| error!(BadFile, "{}", too_many(&shape)))?;
        self.claim((count * dtype.size()) as u64)?;
        let mut tensor = Tensor::zeros(dtype, &shape)?;
        let transposed = (column_major && shape.len() > 1 && count > 1).then_some(&shape[..]);
        let fill = match dtype.size() {
            1 => fill::<1>,
            2 => fill::<2>,
            4 => fill::<4>,
            _ => fill::<8>,
        };
        fill(&mut self.reader, tensor.bytes_mut(), transposed, big_endian)?;
        if dtype == DType::Bool {
            // NumPy and PyTorch write whatever byte a boolean holds, and all but zero are true.
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
    }

    /// A tensor with which the stream must end.
    pub(super) fn last_tensor(mut self, encoding: Encoding) -> Result<Tensor> {
        let tensor = self.tensor(encoding)?;
        self.finish().map(|()| tensor)
    }

    /// Expects the end of the stream, which is also where a decompressor tests its checksum.
    pub fn finish(mut self) -> Result<()> {
        let is_done = self.reader.read(&mut [0])? == 0;
        ensure!(is_done, BadFile, "there is more data than the header describes");
        Ok(())
    }
}

fn fill<const SIZE: usize>(
    reader: &mut dyn Read,
    bytes: &mut [u8],
    column_major_shape: Option<&[usize]>,
    big_endian: bool,
) -> Result<()> {
    let elements = bytes.as_chunks_mut::<SIZE>().0;
    match column_major_shape {
        Some(shape) => read_columns(reader, elements, shape)?,
        None => reader.read_exact(elements.as_flattened_mut())?,
    }
    if big_endian {
        elements.iter_mut().for_each(|element| element.reverse());
    }
    Ok(())
}

/// Transposes while it reads. A column is all that shares one index on the last axis. A block
/// holds part of one column, or several whole ones, which then fill a run of each row.
fn read_columns<const SIZE: usize>(
    reader: &mut dyn Read,
    elements: &mut [[u8; SIZE]],
    shape: &[usize],
) -> Result<()> {
    let last = shape.len() - 1;
    let row_starts = Layout::contiguous(shape).permuted(&(0..last).rev().collect::<Sizes>());
    let (rows, columns) = (row_starts.len(), shape[last]);
    let widest = (BLOCK / rows).max(1);
    let mut block = vec![[0; SIZE]; BLOCK.min(elements.len())];
    for column in (0..columns).step_by(widest) {
        let width = widest.min(columns - column);
        let mut starts = row_starts.positions();
        while starts.len() > 0 {
            let height = BLOCK.min(starts.len());
            reader.read_exact(block[..width * height].as_flattened_mut())?;
            for (row, start) in starts.by_ref().take(height).enumerate() {
                for (i, element) in elements[start + column..][..width].iter_mut().enumerate() {
                    *element = block[i * height + row];
                }
            }
        }
    }
    Ok(())
}
