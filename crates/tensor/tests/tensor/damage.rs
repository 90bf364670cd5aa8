//! Damaged files give an error or a tensor, and never a panic.

use seafan_tensor::DType;
use seafan_tensor::files::impostor;

use crate::support::*;

/// A small, sound file of each kind, with its name.
fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let tensors = named([("a", counting(DType::F32, &[2, 3])), ("b", counting(DType::Bool, &[2]))]);
    let digits = idx(0x0b, &[2, 3], b"twelve bytes");
    #[cfg(feature = "npy")]
    let columns = crate::numpy::npy("'>i2'", "True", "(2, 3)", b"twelve bytes");
    vec![
        ("a.safetensors", saved("a.safetensors", &tensors).unwrap()),
        ("a.idx.gz", gzip(&digits)),
        ("a.idx", digits),
        #[cfg(feature = "npy")]
        ("a.npz", saved("a.npz", &tensors).unwrap()),
        #[cfg(feature = "npy")]
        (
            "z.npz",
            crate::numpy::zipped(zip::CompressionMethod::Deflated, false, &[("a", &columns)]),
        ),
        #[cfg(feature = "npy")]
        ("a.npy", columns),
    ]
}

#[test]
fn every_truncation_is_called_one() {
    for (name, bytes) in samples() {
        load(name, &bytes).unwrap();
        for len in 1..bytes.len() {
            let message = load(name, &bytes[..len]).unwrap_err();
            assert!(message.starts_with("the file is truncated"), "{name} at {len}: {message}");
        }
    }
}

#[test]
fn changed_bytes_give_an_error_or_a_sound_tensor() {
    let mut random = fastrand::Rng::with_seed(4);
    for (name, sound) in samples() {
        let mut refused = 0;
        for _ in 0..1500 {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                let values = [bytes[at] ^ 1 << random.u8(..8), random.u8(b'0'..=b'9'), 0, 255];
                bytes[at] = random.choice(values).unwrap();
            }
            match load(name, &bytes) {
                Ok(tensors) => tensors.values().for_each(|t| assert!(t.bytes().len() <= 24)),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 500, "{name}: {refused}");
    }
}

#[test]
fn failed_downloads_are_recognised() {
    for (name, sound) in samples() {
        assert_eq!(impostor(&sound), None);
        for (text, words) in [
            ("", "the file is empty"),
            ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
            ("\n\n<!DOCTYPE html>\n<html lang=\"en\"></html>", "web page"),
            ("\u{feff}<html><body>Not found</body></html>", "web page"),
        ] {
            assert_fails(load(name, text.as_bytes()), words);
        }
    }
}
