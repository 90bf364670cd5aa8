//! Round trips, safetensors and IDX.

use std::collections::BTreeMap;

use seafan_tensor::files::{self, read_safetensors, write_safetensors};
use seafan_tensor::{DType, Tensor, bf16};

use crate::support::*;

#[test]
fn every_type_and_shape_round_trips() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut tensors = BTreeMap::new();
    for dtype in DType::ALL {
        for shape in [&[][..], &[0], &[3], &[2, 0, 3], &[3, 1, 5]] {
            let mut tensor = Tensor::zeros(dtype, shape).unwrap();
            let most = if dtype == DType::Bool { 1 } else { u8::MAX };
            tensor.bytes_mut().fill_with(|| random.u8(..=most));
            tensors.insert(format!("{dtype}{shape:?}"), tensor);
        }
    }
    for name in ["/a/b:0", "../c", "d/", "e\\f", "x", "x.npy", "größe 重み", "\"\n", ""] {
        tensors.insert(name.to_owned(), Tensor::scalar(tensors.len() as u8));
    }
    let round_trip = |name, tensors: &_| load(name, &saved(name, tensors).unwrap()).unwrap();
    assert_eq!(round_trip("a.safetensors", &tensors), tensors);
    assert_eq!(round_trip("a.safetensors", &named([])), named([]));
    if cfg!(feature = "npy") {
        tensors.retain(|_, tensor| tensor.dtype() != DType::BF16);
        assert_eq!(round_trip("a.npz", &tensors), tensors);
        assert_eq!(round_trip("a.npz", &named([])), named([]));
        for one in tensors.into_values().map(|tensor| named([("a", tensor)])) {
            assert_eq!(round_trip("a.npy", &one), one);
        }
    } else {
        assert_fails(saved("a.npz", &tensors), "feature `npy`");
    }
}

#[test]
fn one_tensor_is_named_by_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bias.v2.safetensors");
    let tensor = counting(DType::F32, &[3]);
    assert_fails(Tensor::load(&path), "bias.v2.safetensors: ");
    tensor.save(&path).unwrap();
    assert_eq!(Tensor::load(&path).unwrap(), tensor);
    assert_eq!(files::load(&path).unwrap(), named([("bias.v2", tensor.clone())]));
    files::save(&path, &named([("a", tensor.clone()), ("b", tensor.clone())])).unwrap();
    assert_fails(Tensor::load(&path), "expected one tensor, but there are 2");
    assert_fails(tensor.save(folder.path().join("bias.pt")), "should end in .safetensors");
    assert_fails(tensor.save(folder.path().join("bias.idx")), "only be read");
}

#[test]
fn safetensors_are_written_aligned_and_in_one_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let tensors = named([("a", Tensor::scalar(true)), ("b", Tensor::scalar(bf16::ONE))]);
    let metadata = BTreeMap::from([("v".into(), "1".into()), ("step".into(), "7".into())]);
    write_safetensors(&path, &tensors, &metadata).unwrap();
    let header = concat!(
        r#"{"__metadata__":{"step":"7","v":"1"},"#,
        r#""a":{"data_offsets":[2,3],"dtype":"BOOL","shape":[]},"#,
        r#""b":{"data_offsets":[0,2],"dtype":"BF16","shape":[]}}"#,
    );
    let expected = safetensors(&format!("{header:144}"), &[0x80, 0x3f, 1]);
    assert_eq!(std::fs::read(&path).unwrap(), expected);
    assert_eq!(read_safetensors(&path).unwrap(), (tensors, metadata));
    assert_fails(saved("a.safetensors", &named([("__metadata__", Tensor::scalar(1))])), "reserves");
}

#[test]
fn safetensors_headers_are_checked() {
    let read = |dtype: &str, shape: &str, end: u64, data: &[u8]| {
        let entry = format!(r#"{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,{end}]}}"#);
        load("a.safetensors", &safetensors(&format!(r#"{{"w":{entry}}}"#), data))
    };
    assert_eq!(read("I16", "[]", 2, &[1, 2]), Ok(named([("w", Tensor::scalar(0x201i16))])));
    assert_fails(read("F8_E4M3", "[1]", 1, &[0]), "\"w\": type F8_E4M3 is not supported");
    assert_fails(read("U8", "[2]", 1, &[0]), "bad safetensors header");
    assert_fails(read("U8", "[1]", 1, &[0, 0]), "more data");
    assert_fails(read("U8", "[1000000000000000]", 10u64.pow(15), &[0]), "truncated");
    assert_fails(read("U8", "[0,4294967296,4294967296]", 0, &[]), "too many elements");
    assert_fails(load("a.safetensors", b"some other format"), "not a safetensors file");
}

#[test]
fn idx_has_six_big_endian_types() {
    let cases: [(u8, &[u8], Tensor); 6] = [
        (0x08, &[0xfe], Tensor::scalar(254u8)),
        (0x09, &[0xfe], Tensor::scalar(-2i8)),
        (0x0b, &[0xff, 0xfe], Tensor::scalar(-2i16)),
        (0x0c, &[0, 0, 1, 2], Tensor::scalar(258i32)),
        (0x0d, &[0x3f, 0xc0, 0, 0], Tensor::scalar(1.5f32)),
        (0x0e, &[0xc0, 0, 0, 0, 0, 0, 0, 0], Tensor::scalar(-2.0f64)),
    ];
    for (code, data, expected) in cases {
        assert_eq!(load_one("a.idx", &idx(code, &[], data)), expected);
    }
    assert_fails(load("a.idx", &idx(0x0a, &[], &[0])), "no element type 0x0a");
}

#[test]
fn idx_is_gzipped_as_its_name_says() {
    let plain = idx(0x08, &[2, 3], &[0, 1, 2, 3, 4, 5]);
    let expected = counting(DType::U8, &[2, 3]);
    assert_eq!(load_one("train-images.idx3-ubyte", &plain), expected);
    assert_eq!(load_one("train-images-idx3-ubyte.gz", &gzip(&plain)), expected);
    assert_fails(load("a.idx", &gzip(&plain)), "end its name in .gz");
    assert_fails(load("a.idx.gz", &gzip(&idx(0x08, &[u32::MAX, 99], &[0]))), "bytes are needed");
    // Zeros come closest to deflate's limit, which sizes are checked against.
    let zeros = gzip(&idx(0x08, &[1 << 23], &vec![0; 1 << 23]));
    assert_eq!(load_one("a.idx.gz", &zeros), Tensor::zeros(DType::U8, [1 << 23]).unwrap());
}
