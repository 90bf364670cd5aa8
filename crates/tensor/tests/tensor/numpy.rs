//! `.npy` and `.npz`, as NumPy writes them.

use std::io::{Cursor, Write};

use seafan_tensor::{DType, Layout, Tensor, f16};
use zip::CompressionMethod::{self, Deflated, Stored};

use crate::support::*;

fn with_header(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let len = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], len, header.as_bytes(), data].concat()
}

pub fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}");
    with_header(1, &format!("{header:117}\n"), data)
}

pub fn zipped(method: CompressionMethod, zip64: bool, entries: &[(&str, &[u8])]) -> Vec<u8> {
    let options = zip::write::SimpleFileOptions::default().compression_method(method);
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive.start_file(name, options.large_file(zip64)).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn we_write_the_bytes_that_numpy_does() {
    let written = |tensor| saved("a.npy", &named([("a", tensor)])).unwrap();
    assert_eq!(written(Tensor::scalar(f16::ONE)), npy("'<f2'", "False", "()", &[0, 0x3c]));
    assert_eq!(written(counting(DType::Bool, &[2])), npy("'|b1'", "False", "(2,)", &[0, 1]));
    assert_eq!(written(counting(DType::U64, &[0, 3])), npy("'<u8'", "False", "(0, 3)", &[]));
}

#[test]
fn every_version_and_spelling_of_the_header_is_read() {
    for version in 1..=3 {
        for header in [
            "{'descr': '>i2', 'fortran_order': False, 'shape': (1, 2), }  \n",
            "{'descr': '>i2', 'fortran_order': False, 'shape': (1L, 2L), }\n",
            r#"{"shape":(1,2,),"descr":">i2","fortran_order":True}"#,
        ] {
            let tensor = load_one("a.npy", &with_header(version, header, &[0, 0, 0, 1]));
            assert_eq!(tensor, counting(DType::I16, &[1, 2]));
        }
    }
    assert_fails(load("a.npy", &with_header(4, "{}", &[])), "version 4.0");
}

#[test]
fn fortran_order_is_transposed() {
    // The last two take several blocks: of many columns, and of part of one.
    for shape in [&[2, 3][..], &[3, 0], &[1, 1], &[4, 1, 3, 2], &[30, 20, 500], &[600, 500, 2]] {
        let expected = counting(DType::I32, shape);
        let reversed = Vec::from_iter((0..shape.len()).rev());
        let columns = Layout::contiguous(shape).permuted(&reversed);
        let data: Vec<_> = columns.positions().flat_map(|at| (at as i32).to_be_bytes()).collect();
        let shape = format!("{shape:?}").replace('[', "(").replace(']', ")");
        assert_eq!(load_one("a.npy", &npy("'>i4'", "True", &shape, &data)), expected);
    }
}

#[test]
fn any_nonzero_boolean_is_true() {
    let tensor = load_one("a.npy", &npy("'|b1'", "False", "(3,)", &[0, 1, 255]));
    assert_eq!(tensor.as_slice(), Ok(&[false, true, true][..]));
}

#[test]
fn what_has_no_tensor_is_refused_by_name() {
    for (descr, words) in [
        ("'|O'", "Python objects"),
        ("'<U3'", "strings"),
        ("'|S3'", "strings"),
        ("'<c8'", "complex numbers"),
        ("'<M8[ns]'", "dates"),
        ("'<f16'", "\"f16\""),
        ("[('x', '<f4'), ('y', '<i2', (2,))]", "structured arrays"),
    ] {
        assert_fails(load("a.npy", &npy(descr, "False", "(1,)", &[0; 16])), words);
    }
    let one = |name, dtype, shape: &[usize]| named([(name, counting(dtype, shape))]);
    assert_fails(saved("a.npy", &one("w", DType::BF16, &[])), "NumPy has no bf16");
    assert_fails(saved("a.npz", &one("w", DType::BF16, &[])), "\"w\": NumPy has no bf16");
    assert_fails(saved("a.npy", &one("w", DType::U8, &[1; 65])), "more than 64 axes");
    assert_fails(saved("a.npz", &one("w\0", DType::U8, &[])), "can't hold a tensor named");
    assert_fails(saved("a.npy", &named([])), "expected one tensor");
}

#[test]
fn sizes_are_checked_before_allocation() {
    let read = |shape| load("a.npy", &npy("'<f8'", "False", shape, &[0; 8]));
    assert_fails(read("(1000000000000000,)"), "truncated");
    assert_fails(read("(4294967296, 4294967296)"), "too many elements");
    assert_fails(read("(-1,)"), "no valid 'shape'");
    assert_fails(read("(0,)"), "more data");
    assert_fails(load("a.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff"), "too long");
}

#[test]
fn archives_may_be_compressed_or_zip64() {
    let entry = npy("'|u1'", "False", "(3,)", &[0, 1, 2]);
    let tensor = counting(DType::U8, &[3]);
    for (method, zip64) in [(Stored, false), (Stored, true), (Deflated, false), (Deflated, true)] {
        let bytes = zipped(method, zip64, &[("a/b:0.npy", &entry), ("é.npy.npy", &entry)]);
        let expected = named([("a/b:0", tensor.clone()), ("é.npy", tensor.clone())]);
        assert_eq!(load("a.npz", &bytes), Ok(expected));
    }
    let read = |entries: &[(&str, &[u8])]| load("a.npz", &zipped(Stored, false, entries));
    assert_fails(read(&[("a", &entry), ("a.npy", &entry)]), "two tensors are named \"a\"");
    assert_fails(read(&[("data.pkl", b"a pickle")]), "\"data.pkl\": this is not a .npy file");
    assert_fails(load("a.npz", &entry), "not a .npz file");
}

#[test]
fn a_lying_archive_allocates_nothing() {
    let entry = npy("'|u1'", "False", "(4000000000,)", &[0; 8]);
    for method in [Stored, Deflated] {
        let mut bytes = zipped(method, false, &[("a.npy", &entry)]);
        // An entry's plain size follows its compressed one, in its own header and in the index.
        let index = bytes.windows(4).position(|magic| magic == b"PK\x01\x02").unwrap();
        for at in [22, index + 24] {
            bytes[at..at + 4].copy_from_slice(&4_000_000_128u32.to_le_bytes());
        }
        assert_fails(load("a.npz", &bytes), "4000000000 bytes are needed");
    }
}

#[test]
fn an_archive_s_checksums_are_tested() {
    let mut bytes = zipped(Stored, true, &[("a.npy", &npy("'|u1'", "False", "(4,)", b"data"))]);
    let at = bytes.windows(4).position(|data| data == b"data").unwrap();
    bytes[at] ^= 1;
    assert_fails(load("a.npz", &bytes), "checksum");
}
