//! Reading. Each count is checked against what is left of the file before anything is allocated for it.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use seafan_graph::{Error, Result, ensure, error, refuse};
use seafan_tensor::files::{Source, TensorFile, read_file};
use seafan_tensor::{DType, Tensor};

use crate::value::{LIST, NUMBERS, TEXT};
use crate::{ALIGNMENT, Metadata, Storage, Stored, Value};

/// How every file starts.
pub const MAGIC: [u8; 4] = *b"GGUF";

/// The most bytes before the tensors, and the most keys, tensors or texts in a list.
const LONGEST_HEADER: u64 = 1 << 28;
const MOST_ITEMS: u64 = 1 << 22;

const MOST_AXES: u32 = 4;

/// A GGUF file, whose tensors are read when they are needed.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    /// Its metadata.
    pub metadata: Metadata,
    /// Its tensors, by name.
    pub tensors: BTreeMap<String, Stored>,
    /// Its parts, which are several if it is split.
    pub paths: Vec<PathBuf>,
}

impl Gguf {
    /// Opens a whole file, or all the parts of a split one, given any of them.
    pub fn open(path: &Path) -> Result<Gguf> {
        let given = Gguf::part(path)?;
        let number = |own: &Gguf, key: &str| {
            own.metadata.get(key).and_then(Value::number).map(|own| own as usize)
        };
        let Some(count) = number(&given, "split.count").filter(|&count| count > 1) else {
            return Ok(given);
        };
        let ending = |at: usize| format!("-{:05}-of-{count:05}.gguf", at.saturating_add(1));
        let (own, name) = (ending(number(&given, "split.no").unwrap_or(0)), path.to_string_lossy());
        let unnamed =
            || error!(BadFile, "it is one of {count} parts, so its name must end in {own}");
        let stem = name.strip_suffix(&own).ok_or_else(unnamed).map_err(Error::reading(path))?;
        let mut whole = Gguf::part(format!("{stem}{}", ending(0)).as_ref())?;
        for at in 1..count {
            let Gguf { tensors, paths, .. } = Gguf::part(format!("{stem}{}", ending(at)).as_ref())?;
            whole.tensors.extend(tensors);
            whole.paths.extend(paths);
        }
        let (found, wanted) = (whole.tensors.len(), number(&whole, "split.tensors.count"));
        if let Some(wanted) = wanted.filter(|&wanted| wanted != found) {
            return Err(Error::reading(path)(error!(
                BadFile,
                "its parts have {found} tensors, and should have {wanted}"
            )));
        }
        whole.metadata.retain(|key, _| !key.starts_with("split."));
        Ok(whole)
    }

    /// Takes the bytes of a file that is not split.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Gguf> {
        let source = Source { left: bytes.len() as u64, reader: Cursor::new(bytes) };
        let own = Gguf::read(Path::new(""), source)?;
        let parts = own.metadata.get("split.count").and_then(Value::number).unwrap_or(1.0);
        ensure!(parts <= 1.0, Unsupported, "it is one of {parts} parts: merge them into one file");
        Ok(own)
    }

    fn part(path: &Path) -> Result<Gguf> {
        let own = read_file(path, |source| Gguf::read(path, source))?;
        Ok(Gguf { paths: vec![path.into()], ..own })
    }

    fn read(path: &Path, mut source: Source<impl Read + Seek + Send + 'static>) -> Result<Gguf> {
        source.left = source.left.min(LONGEST_HEADER);
        let mut header = Header(source);
        ensure!(header.0.array()? == MAGIC, BadFile, "this is not a GGUF file");
        let version = header.word()?;
        ensure!(version & 0xFFFF != 0, Unsupported, "big-endian GGUF is not supported");
        ensure!(
            matches!(version, 2 | 3),
            Unsupported,
            "version {version} of GGUF is not supported"
        );
        let (tensors, keys) = (header.count("tensors", 24)?, header.count("keys", 13)?);
        let mut own = Gguf::default();
        for _ in 0..keys {
            let key = header.text()?;
            let value = header.value().map_err(|error| error.about(format!("key {key:?}")))?;
            ensure!(
                own.metadata.insert(key.clone(), value).is_none(),
                BadFile,
                "it has the key {key:?} twice"
            );
        }
        let listed = (0..tensors).map(|_| header.tensor()).collect::<Result<Vec<_>>>()?;
        let alignment = own
            .metadata
            .get(ALIGNMENT.0)
            .map_or(ALIGNMENT.1, |own| own.number().unwrap_or(0.0) as u64);
        ensure!(alignment.is_power_of_two(), BadFile, "its alignment is no power of two");
        let start = header.0.reader.stream_position()?.next_multiple_of(alignment);
        let file = TensorFile::new(path, header.0.reader)?;
        for (name, shape, code, offset) in listed {
            let stored = || {
                let storage = Storage::of_code(code)?;
                let (dtype, held) = storage.holding(&shape)?;
                ensure!(offset % alignment == 0, BadFile, "it is not aligned");
                Ok(Stored::new(
                    &name,
                    storage,
                    shape,
                    file.tensor(dtype, &held, start.saturating_add(offset))?,
                ))
            };
            let stored =
                stored().map_err(|error: Error| error.about(format!("tensor {name:?}")))?;
            ensure!(
                own.tensors.insert(name.clone(), stored).is_none(),
                BadFile,
                "it has the tensor {name:?} twice"
            );
        }
        Ok(own)
    }
}

struct Header<R>(Source<R>);

impl<R: Read> Header<R> {
    fn word(&mut self) -> Result<u32> {
        self.0.array().map(u32::from_le_bytes)
    }

    fn long(&mut self) -> Result<u64> {
        self.0.array().map(u64::from_le_bytes)
    }

    /// The number of some things that each take at least so many bytes.
    fn count(&mut self, what: &str, least: u64) -> Result<usize> {
        let count = self.long()?;
        let fits = count <= MOST_ITEMS && count * least <= self.0.left;
        ensure!(
            fits,
            BadFile,
            "it claims {count} {what}, which it has no room for: it is truncated or damaged"
        );
        Ok(count as usize)
    }

    fn text(&mut self) -> Result<String> {
        let len = self.long()?;
        Ok(String::from_utf8_lossy(&self.0.header(len)?).into())
    }

    fn value(&mut self) -> Result<Value> {
        let (code, is_list) = match self.word()? {
            LIST => (self.word()?, true),
            code => (code, false),
        };
        let dtype = match (code, NUMBERS.iter().find(|own| own.0 == code)) {
            (TEXT, _) if is_list => {
                return (0..self.count("texts", 8)?)
                    .map(|_| self.text())
                    .collect::<Result<_>>()
                    .map(Value::Texts);
            }
            (TEXT, _) => return self.text().map(Value::Text),
            (_, Some(&(_, dtype))) => dtype,
            _ => refuse!(Unsupported, "values of type {code} are not supported here"),
        };
        let len = is_list.then(|| self.count("numbers", dtype.size() as u64)).transpose()?;
        let bytes = self.0.header((len.unwrap_or(1) * dtype.size()) as u64)?;
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
        Tensor::from_bytes(stored, len.as_slice(), &bytes)?.cast(dtype).map(Value::Numbers)
    }

    /// A name, a shape, the code of a type, and an offset.
    fn tensor(&mut self) -> Result<(String, Vec<usize>, u32, u64)> {
        let (name, rank) = (self.text()?, self.word()?);
        ensure!(rank <= MOST_AXES, BadFile, "tensor {name:?} claims {rank} axes");
        let size = |_| Ok(self.long()?.try_into().unwrap_or(usize::MAX));
        let mut shape = (0..rank).map(size).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        Ok((name, shape, self.word()?, self.long()?))
    }
}
