//! Changes to a TFLite file that leave its offsets as they are.

use fastrand::Rng;

use crate::{float, number};

/// Replaces a few words. Sizes, indices and options are small, so those are preferred.
pub fn mutate(bytes: &mut [u8], rng: &mut Rng) {
    let words = bytes.as_chunks_mut::<4>().0;
    if words.is_empty() {
        return;
    }
    for _ in 0..rng.usize(1..=3) {
        let is_likely = |&at: &usize| {
            let word = i32::from_le_bytes(words[at]);
            word.unsigned_abs() < 4 || (word.unsigned_abs() < 256 && word % 4 != 0)
        };
        let mut tries = (0..rng.usize(..16)).map(|_| rng.usize(..words.len()));
        let at = tries.find(is_likely).unwrap_or_else(|| rng.usize(..words.len()));
        words[at] = match rng.u8(..8) {
            0 => float(rng).to_le_bytes(),
            1 => rng.i32(0..210).to_le_bytes(),
            _ => (number(rng, i32::from_le_bytes(words[at]).into()) as i32).to_le_bytes(),
        };
    }
}
