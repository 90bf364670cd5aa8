//! A checkpoint in format 1, which every later version must open. Never write that file again.

use super::*;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/training/format-1.safetensors");

/// Takes what is left of the first so many steps, from the file or from the beginning.
fn trained(steps: usize, from_file: bool) -> Result<Weights> {
    let (weights, g) =
        (Weights::seeded(if from_file { 0 } else { 7 }).with_dtype(F64), Graph::new());
    let model = Sequential::new(&weights)
        .layer(|w| Linear::new(w, 2, 3).without_bias())
        .layer(|w| BatchNorm::new(w, 3))
        .layer(|w| Dropout::new(w, 0.25));
    let x = g.input("x", F64, shape!["batch", 2]);
    let updates = Adam::new(0.1).minimize(model.forward(x).sin().mean(..), &weights);
    let mut step = g.compile([x], []).with(updates).on(Interpreter)?;
    if from_file {
        weights.load(PATH)?;
    }
    let data = Dataset::new([wave(F64, [12, 2], 0)])?;
    for [x] in data.shuffled(4).epochs(9, &weights)?.flatten().take(steps) {
        let [] = step.run([&x])?;
    }
    Ok(weights)
}

#[test]
fn a_stored_run_goes_on_as_an_unbroken_one() -> Result<()> {
    // The file is from after four steps.
    let (resumed, unbroken) = (snapshot(&trained(3, true)?), snapshot(&trained(7, false)?));
    assert_eq!(resumed.len(), unbroken.len());
    for ((name, value), (expected_name, expected)) in resumed.iter().zip(&unbroken) {
        assert_eq!(name, expected_name);
        assert_close(value, &expected.cast_to_vec(), 1e-10);
    }
    Ok(())
}
