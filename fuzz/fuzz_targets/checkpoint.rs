//! Loads a checkpoint into a small model, and trains on from it.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use seafan::prelude::*;
use seafan::tensor::files::{read_safetensors, write_safetensors};

fuzz_target!(|bytes: &[u8]| {
    let path = seafan_fuzz::file("run.safetensors", bytes);
    let _ = train(|weights| weights.load(&path));
});

fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    if rng.bool() {
        return fuzzer_mutate(bytes, size, most);
    }
    let changed = change_a_tensor(&bytes[..size], &mut rng);
    seafan_fuzz::replace(bytes, &changed, most).unwrap_or_else(|| fuzzer_mutate(bytes, size, most))
});

/// Changes one tensor, and drops the checksum that would give that away. What is no safetensors
/// file becomes a sound checkpoint, so the corpus needs no seed.
fn change_a_tensor(bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let path = seafan_fuzz::file("changed.safetensors", bytes);
    if let Ok((mut tensors, mut metadata)) = read_safetensors(&path) {
        let chosen = rng.usize(..tensors.len().max(1));
        if let Some(tensor) = tensors.values_mut().nth(chosen) {
            let dtype =
                if rng.u8(..8) == 0 { rng.choice(DType::ALL).unwrap() } else { tensor.dtype() };
            let shape = if rng.u8(..8) == 0 { &[rng.usize(..3)] } else { tensor.shape() };
            let element = |_| match dtype.is_float() {
                true => seafan_fuzz::float(rng).into(),
                false => seafan_fuzz::number(rng, 1).into(),
            };
            *tensor = Tensor::from_scalars(dtype, shape, element).unwrap();
        }
        metadata.remove("seafan.crc32");
        write_safetensors(&path, &tensors, &metadata).unwrap();
    } else {
        train(|_| Ok(())).and_then(|weights| weights.save(&path)).unwrap();
    }
    std::fs::read(path).unwrap()
}

fn train(resume: impl Fn(&Weights) -> Result<()>) -> Result<Weights> {
    let weights = Weights::seeded(1);
    let linear = Linear::new(&weights.at("linear"), 2, 2);
    let (norm, dropout) = (BatchNorm::new(&weights.at("norm"), 2), Dropout::new(&weights, 0.5));
    resume(&weights)?;
    let g = Graph::new();
    let x = g.input("x", F32, shape!["n", 2]);
    let loss = mse(dropout.forward(norm.forward(linear.forward(x))), x);
    let updates = Adam::new(0.01).minimize(loss, &weights);
    let mut step = g.compile([x], []).with(updates).on(Cpu::default().threads(1))?;
    let data = Dataset::new([Tensor::from_fn([6, 2], |at| at as f32)?])?;
    for [x] in data.shuffled(2).epochs(3, &weights)?.flatten().take(2) {
        let [] = step.run([&x])?;
    }
    Ok(weights)
}
