use std::collections::BTreeSet;

use seafan::nn::Streamed;
use seafan::prelude::*;
use seafan::{Error, ErrorKind};

use crate::{assert_fails, snapshot, wave};

/// Each example is its number with some noise in training, and that number. One may be unreadable.
struct Noisy(Option<usize>);

impl Source for Noisy {
    fn len(&self) -> usize {
        23
    }

    fn item(&self, index: usize, seed: Option<u64>) -> Result<Vec<Tensor>> {
        if self.0 == Some(index) {
            return Err(Error::new(ErrorKind::BadFile, "it is gone"));
        }
        let noise = seed.map_or(0.0, |seed| (seed % 1000 + 1) as f32 / 2000.0);
        Ok(vec![Tensor::new([1], [index as f32 + noise])?, Tensor::new([1], [index as f32])?])
    }
}

fn numbers(batches: impl Iterator<Item = Result<Vec<Tensor>>>) -> Vec<f64> {
    batches.flat_map(|batch| batch.unwrap()[0].cast_to_vec()).collect()
}

#[test]
fn a_source_is_shuffled_as_tensors_are_and_draws_only_in_training() -> Result<()> {
    let data = Dataset::stream(Noisy(None))?;
    assert_eq!(numbers(data.batches(4)?), Vec::from_iter((0..23).map(f64::from)));
    let held = data.load()?.streamed();
    let [noisy, plain] = [&data, &held].map(|own| numbers(own.shuffled(4).epoch(3, 1).unwrap()));
    assert!(noisy.iter().zip(&plain).all(|(own, plain)| own.floor() == *plain && own > plain));
    let noise = |epoch, size| {
        let mut all = numbers(data.shuffled(size).epoch(3, epoch).unwrap());
        all.sort_by(f64::total_cmp);
        all
    };
    assert!(noise(1, 4) == noise(1, 5) && noise(1, 4) != noise(2, 4));
    assert_eq!(
        numbers(data.hold_out(5, 1)?.1.batches(2)?),
        numbers(held.hold_out(5, 1)?.1.batches(2)?)
    );
    Ok(())
}

#[test]
fn a_run_that_met_a_bad_example_resumes_with_the_same_bits() -> Result<()> {
    let run = |weights: &Weights, source| {
        let g = Graph::new();
        let [x, y] = ["x", "y"].map(|name| g.input(name, F32, shape!["batch", 1]));
        let objective = Objective::new([x, y], mse(x * g.state(&weights.get("w")?), y));
        let fit = Fit::new(&Dataset::stream(source)?).batch_size(4).epochs(2).quiet();
        fit.run(&objective, &Adam::new(0.1), weights, &Cpu::default())
    };
    let [whole, broken] = [(); 2].map(|()| Weights::seeded(5));
    [&whole, &broken].into_iter().for_each(|own| _ = own.parameter("w", [], Init::Constant(0.0)));
    assert_fails(run(&broken, Noisy(Some(11))), &["it is gone"]);
    assert_eq!(run(&broken, Noisy(None))?, run(&whole, Noisy(None))?);
    assert_eq!(snapshot(&broken), snapshot(&whole));
    Ok(())
}

#[test]
fn rows_are_read_from_files_as_they_are_needed() -> Result<()> {
    let (folder, all) = (tempfile::tempdir()?, wave(F32, [10, 2, 3], 0));
    for name in ["x.npy", "x.safetensors", "x.npz"] {
        let path = folder.path().join(name);
        all.save(&path)?;
        let (data, held) = (Dataset::open(&path, None)?, Dataset::new([all.clone()])?.streamed());
        assert_eq!(numbers(data.shuffled(3).epoch(0, 0)?), numbers(held.shuffled(3).epoch(0, 0)?));
        assert_fails(Dataset::open(&path, Some("y")), &[name, "no tensor `y`"]);
        std::fs::File::options().write(true).open(&path)?.set_len(200)?;
        assert_eq!(data.load().is_ok(), name == "x.npz");
        assert_fails(Dataset::open(&path, None), &[name]);
    }
    Ok(())
}

/// The example `i` is `i` as often as its length says.
fn sentences(count: usize) -> Result<Dataset<Streamed>> {
    Dataset::sequences(
        (0..count).map(|own| Tensor::from_fn([own * 37 % 101], |_| own as i32).unwrap()),
        -1,
    )
}

#[test]
fn sequences_meet_their_like_with_padding_and_masks() -> Result<()> {
    let labels = Dataset::new([Tensor::from_fn([1003], |own| own as i32)?])?;
    let (mut seen, mut lengths, mut padding) = (BTreeSet::new(), Vec::new(), 0);
    for batch in sentences(1003)?.zip(&labels)?.shuffled(8).epoch(0, 0)? {
        let [tokens, mask, labels] = &batch?[..] else { panic!("there are three tensors") };
        let length = tokens.shape()[1];
        for (row, label) in labels.to_vec::<i32>()?.into_iter().enumerate() {
            let is_real = Vec::from_iter((0..length).map(|at| at < label as usize * 37 % 101));
            let wanted = Vec::from_iter(is_real.iter().map(|&own| if own { label } else { -1 }));
            assert_eq!(
                (mask.rows(&[row])?.to_vec::<bool>()?, tokens.rows(&[row])?.to_vec::<i32>()?),
                (is_real, wanted)
            );
            assert!(seen.insert(label));
            padding += length - label as usize * 37 % 101;
        }
        lengths.push(length);
    }
    // In batches at random, each would have some 40 of padding.
    assert!(seen.len() == 1003 && padding < 5 * 1003, "{padding}");
    assert!(lengths.iter().max() == Some(&100) && !lengths[..32].is_sorted());
    Ok(())
}

#[test]
fn sequences_resume_with_another_batch_size_and_lose_no_example() -> Result<()> {
    let (data, weights) = (
        Dataset::new([Tensor::from_fn([100], |own| own as u8)?])?.zip(&sentences(100)?)?,
        Weights::seeded(0),
    );
    let mut all = numbers(data.shuffled(8).epochs(1, &weights)?.flatten().take(5));
    all.extend(numbers(data.shuffled(3).epochs(1, &weights)?.flatten()));
    assert_eq!(all, numbers(data.shuffled(8).epoch(0, 0)?));
    let mixed = Dataset::sequences([wave(F32, [2, 3], 0), wave(F32, [2, 4], 0)], 0)?;
    assert_fails(mixed.load(), &["example 1 has f32[2, 4]"]);
    Ok(())
}
