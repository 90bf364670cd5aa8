//! The seeds of the random cases, which `SEAFAN_SEEDS` chooses as it does for the device suite.

use fastrand::Rng;

/// A generator for each of the first `count` seeds, or for those of the variable.
pub fn seeds(count: u64) -> impl Iterator<Item = Rng> {
    let chosen = std::env::var("SEAFAN_SEEDS").map(|text| {
        let ends: Result<Vec<u64>, _> = text.split("..").map(str::parse).collect();
        let Ok(&[first, end]) = ends.as_deref() else { panic!("`{text}` is no range of seeds") };
        first..end
    });
    chosen.unwrap_or(0..count).map(Rng::with_seed)
}
