//! Writes a model's file, and its weights beside it if it can't hold them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;
use seafan_graph::{Error, Result};
use seafan_tensor::files::write_atomically;

use crate::{file, proto};

/// The longest message that protobuf's readers take.
pub(crate) const MOST_BYTES: usize = i32::MAX as usize;

/// Smaller initializers stay in the model, where shape inference can read them.
const LEAST_EXTERNAL_BYTES: usize = 1024;

/// Offsets are multiples of a page, so that a runtime can map the file.
const ALIGNMENT: usize = 4096;

/// Writes a model, all of whose tensors hold their own elements, whole or not at all.
///
/// If it is longer than `most_bytes`, its large initializers go to `NAME.HASH.data` beside it.
/// That name follows from the contents, so no older model can come to point at new bytes. The
/// data file of the model that it replaces is removed last.
pub(crate) fn write(path: &Path, mut model: proto::Model, most_bytes: usize) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (mut parts, mut location) = (Vec::new(), None);
    if model.encoded_len() > most_bytes {
        (parts, location) = take_large_initializers(&mut model, &name);
    }
    let bytes = to_bytes(&model, most_bytes)?;
    let replaced = data_file_of(path, &name).filter(|old| Some(old) != location.as_ref());
    if let Some(location) = &location {
        write_atomically(path.with_file_name(location), |file| {
            parts.iter().try_for_each(|(offset, raw)| {
                file.seek(SeekFrom::Start(*offset as u64))?;
                file.write_all(raw)
            })
        })?;
    }
    write_atomically(path, |file| file.write_all(&bytes))?;
    if let Some(replaced) = replaced {
        // The new model is whole, whether this succeeds or not.
        let _ = std::fs::remove_file(path.with_file_name(replaced));
    }
    Ok(())
}

/// A model's bytes, unless there are too many.
pub(crate) fn to_bytes(model: &proto::Model, most_bytes: usize) -> Result<Vec<u8>> {
    match model.encoded_len() {
        len if len <= most_bytes => Ok(model.encode_to_vec()),
        len => Err(Error::Invalid(format!(
            "the model has {len} bytes, and one ONNX file holds at most {most_bytes}: \
             only a model that is saved to a path can keep its weights in a second file"
        ))),
    }
}

/// Points the large initializers at a data file. Gives their offsets and bytes, and its name.
fn take_large_initializers(
    model: &mut proto::Model,
    name: &str,
) -> (Vec<(usize, Bytes)>, Option<String>) {
    let (mut moved, mut parts, mut end) = (Vec::new(), Vec::new(), 0usize);
    for tensor in model.graph.iter_mut().flat_map(|graph| &mut graph.initializers) {
        if let Some(raw) = tensor.raw.take_if(|raw| raw.len() >= LEAST_EXTERNAL_BYTES) {
            let offset = end.next_multiple_of(ALIGNMENT);
            end = offset + raw.len();
            parts.push((offset, raw));
            moved.push(tensor);
        }
    }
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    let location = format!("{name}.{:016x}.data", hasher.finish());
    for (tensor, (offset, raw)) in moved.into_iter().zip(&parts) {
        let entries = [
            ("location", location.clone()),
            ("offset", offset.to_string()),
            ("length", raw.len().to_string()),
        ];
        tensor.external = entries.map(|(key, value)| proto::Entry::new(key, value)).into();
        tensor.location = proto::EXTERNAL;
    }
    let location = (!parts.is_empty()).then_some(location);
    (parts, location)
}

/// The data file that [`write`] made for the model that is now at `path`.
fn data_file_of(path: &Path, name: &str) -> Option<String> {
    let is_ours = |location: &str| {
        let hash = location.strip_prefix(name)?.strip_prefix('.')?.strip_suffix(".data")?;
        Some(hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let initializers = file::read(path).ok()?.0.graph?.initializers;
    let entries = initializers.into_iter().flat_map(|tensor| tensor.external);
    entries.map(|entry| entry.value).find(|location| is_ours(location) == Some(true))
}

#[cfg(test)]
mod tests {
    use seafan_tensor::Tensor;

    use super::*;
    use crate::tensors;

    fn weights(first: f32) -> [Tensor; 3] {
        [300, 2, 500].map(|len| Tensor::from_fn([len], |at| first + at as f32).unwrap())
    }

    fn model(first: f32) -> proto::Model {
        let named = |(name, tensor): (&str, Tensor)| tensors::encode(name, &tensor);
        let initializers = ["a", "b", "c"].into_iter().zip(weights(first)).map(named).collect();
        proto::Model {
            graph: Some(proto::Graph { initializers, ..Default::default() }),
            opsets: vec![proto::Opset { domain: String::new(), version: 20 }],
            ..Default::default()
        }
    }

    fn read(path: &Path) -> Vec<Tensor> {
        let (model, storage) = file::read(path).unwrap();
        let initializers = model.graph.unwrap().initializers;
        initializers.iter().map(|tensor| storage.tensor(tensor).unwrap()).collect()
    }

    #[test]
    fn a_long_model_keeps_its_weights_in_one_file_beside_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        for (first, most_bytes, files) in
            [(1.0, 1000, 2), (1.0, 1000, 2), (2.0, 1000, 2), (3.0, MOST_BYTES, 1)]
        {
            write(&path, model(first), most_bytes).unwrap();
            assert_eq!(read(&path), weights(first));
            assert_eq!(folder.path().read_dir().unwrap().count(), files);
        }
        assert!(write(&path, model(4.0), 10).unwrap_err().to_string().contains("at most 10"));
        assert_eq!(read(&path), weights(3.0));
    }

    #[test]
    fn an_older_model_keeps_its_own_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let [path, older] = ["model.onnx", "older.onnx"].map(|name| folder.path().join(name));
        write(&path, model(1.0), 1000).unwrap();
        std::fs::rename(&path, &older).unwrap();
        write(&path, model(2.0), 1000).unwrap();
        assert_eq!((read(&older), read(&path)), (weights(1.0).into(), weights(2.0).into()));
    }
}
