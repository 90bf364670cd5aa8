//! NumPy's `.npy`: a magic string, a version, a header and the elements. The header is a Python
//! dictionary such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
//!
//! Its three values are picked out here. A general parser of Python literals would bring a C build
//! step with it.

use std::io::{Read, Seek, Write};
use std::path::Path;

use super::source::{Encoding, Source, read_file};
use super::{InFile, TensorFile};
use crate::{DType, Result, Sizes, Tensor};

const MAGIC: [u8; 6] = *b"\x93NUMPY";
/// Far more than an array of numbers needs.
const LONGEST_HEADER: u64 = 1 << 20;
/// NumPy's own limit.
const HIGHEST_RANK: usize = 64;

pub(super) fn read(mut source: Source<impl Read>) -> Result<Tensor> {
    let encoding = header(&mut source)?;
    source.last_tensor(encoding)
}

/// The place of its tensor, unless the elements must be rearranged as they are read.
pub(super) fn open(path: &Path) -> Result<Option<InFile>> {
    read_file(path, |mut source| {
        let Encoding { dtype, shape, big_endian: false, column_major: false } =
            header(&mut source)?
        else {
            return Ok(None);
        };
        let (start, left) = (source.reader.stream_position()?, source.left);
        let tensor =
            TensorFile::new(path, source.reader.into_inner())?.tensor(dtype, &shape, start)?;
        let is_all = shape.iter().product::<usize>() as u64 * dtype.size() as u64 == left;
        ensure!(is_all, BadFile, "there is more data than the header describes");
        Ok(Some(tensor))
    })
}

fn header(source: &mut Source<impl Read>) -> Result<Encoding> {
    ensure!(source.array()? == MAGIC, BadFile, "this is not a .npy file");
    let len = match source.array()? {
        [1, 0] => u16::from_le_bytes(source.array()?).into(),
        [2 | 3, 0] => u32::from_le_bytes(source.array()?).into(),
        [major, minor] => refuse!(Unsupported, "unknown .npy version {major}.{minor}"),
    };
    ensure!(len <= LONGEST_HEADER, BadFile, "a .npy header of {len} bytes is too long");
    parse_header(&String::from_utf8_lossy(&source.header(len)?))
}

pub(super) fn write(file: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let code = type_code(tensor.dtype()).ok_or_else(|| {
        error!(Unsupported, "NumPy has no bf16; cast to f32, or save as .safetensors")
    })?;
    let rank = tensor.shape().len();
    ensure!(
        rank <= HIGHEST_RANK,
        Unsupported,
        "NumPy has no arrays of more than {HIGHEST_RANK} axes"
    );
    let order = if tensor.dtype().size() == 1 { '|' } else { '<' };
    let sizes: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
    let shape = sizes.join(", ") + if rank == 1 { "," } else { "" };
    let header =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // Spaces and a newline pad the header, so that the elements start at a multiple of 64.
    let before = MAGIC.len() + 4;
    let len = (before + header.len() + 1).next_multiple_of(64) - before;
    let header = format!("{header:width$}\n", width = len - 1);
    file.write_all(
        &[&MAGIC[..], &[1, 0], &(len as u16).to_le_bytes(), header.as_bytes()].concat(),
    )?;
    Ok(file.write_all(tensor.bytes())?)
}

fn parse_header(header: &str) -> Result<Encoding> {
    let header = header.replace('"', "'").replace(char::is_whitespace, "");
    let bad = |key: &str| error!(BadFile, "the .npy header has no valid '{key}'");
    let value = |key: &str, open: &str, close: &[char]| {
        let (_, rest) = header.split_once(&format!("'{key}':{open}")).ok_or_else(|| bad(key))?;
        rest.split_once(close).map(|(value, _)| value).ok_or_else(|| bad(key))
    };
    if header.contains("'descr':[") {
        refuse!(Unsupported, "structured arrays are not supported; save each field by itself");
    }
    let descr = value("descr", "'", &['\''])?;
    let column_major = match value("fortran_order", "", &[',', '}'])? {
        "True" => true,
        "False" => false,
        _ => return Err(bad("fortran_order")),
    };
    // Python 2 wrote long integers with an L.
    let sizes = value("shape", "(", &[')'])?.split_terminator(',');
    let shape: Result<Sizes, _> = sizes.map(|size| size.trim_end_matches('L').parse()).collect();
    Ok(Encoding {
        dtype: parse_type(descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr))?,
        shape: shape.map_err(|_| bad("shape"))?,
        big_endian: descr.starts_with('>'),
        column_major,
    })
}

fn parse_type(code: &str) -> Result<DType> {
    let known = DType::ALL.into_iter().find(|&dtype| type_code(dtype).as_deref() == Some(code));
    known.ok_or_else(|| {
        let kind = match code.chars().next() {
            Some('O') => "Python objects",
            Some('S' | 'U') => "strings",
            Some('c') => "complex numbers",
            Some('M' | 'm') => "dates or durations",
            Some('V') => "raw records",
            _ => "this type",
        };
        error!(Unsupported, "arrays of {kind} are not supported (NumPy's type code is {code:?})")
    })
}

/// NumPy's letter for the kind, then the size in bytes.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}
