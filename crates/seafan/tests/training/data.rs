use seafan::nn::Batches;
use seafan::prelude::*;

use crate::assert_fails;

/// Each example's number, and a row that holds twice that and the next.
fn numbers(count: usize) -> Result<Dataset<[Tensor; 2]>> {
    let rows = Tensor::from_fn([count, 2], |at| at as f32)?;
    Dataset::new([Tensor::from_fn([count], |at| at as u8)?, rows])
}

fn order(batches: Batches<[Tensor; 2]>) -> Vec<Vec<u8>> {
    let promised = batches.len();
    // All are held at once, so none may be overwritten by the next.
    let all: Vec<_> = batches.collect();
    assert_eq!(all.len(), promised);
    for [numbers, rows] in &all {
        let expected = numbers.cast_to_vec::<u8>().into_iter().flat_map(|at| [2 * at, 2 * at + 1]);
        assert_eq!(rows.cast_to_vec::<u8>(), expected.collect::<Vec<_>>());
    }
    all.iter().map(|[numbers, _]| numbers.cast_to_vec()).collect()
}

#[test]
fn plain_batches_keep_the_order_and_the_last_is_short() -> Result<()> {
    assert_eq!(order(numbers(5)?.batches(2)?), [&[0, 1][..], &[2, 3], &[4]]);
    assert_eq!(order(numbers(4)?.batches(2)?), [[0, 1], [2, 3]]);
    assert_eq!(order(numbers(2)?.batches(usize::MAX)?), [[0, 1]]);
    assert!(order(numbers(0)?.batches(2)?).is_empty());
    Ok(())
}

#[test]
fn the_order_is_a_pinned_function_of_the_seed_and_the_epoch() -> Result<()> {
    let shuffled = numbers(10)?.shuffled(4);
    let epochs: Vec<_> = shuffled.epochs(2, &Weights::seeded(7))?.map(order).collect();
    assert_eq!(epochs[1], [&[5, 0, 2, 8][..], &[4, 1, 9, 7], &[3, 6]]);
    assert_ne!(epochs[0], epochs[1]);
    assert_eq!(order(shuffled.epoch(7, 0)?), epochs[0]);
    assert_ne!(order(shuffled.epoch(8, 0)?), epochs[0]);
    Ok(())
}

#[test]
fn a_loop_goes_on_where_the_last_one_stopped() -> Result<()> {
    let data = numbers(10)?;
    let examples = |size, weights: &Weights| -> Result<Vec<u8>> {
        Ok(data.shuffled(size).epochs(2, weights)?.flat_map(order).flatten().collect())
    };
    let whole = examples(4, &Weights::seeded(1))?;
    for (batches, taken) in [0, 4, 8, 10, 14, 18, 20].into_iter().enumerate() {
        let weights = Weights::seeded(1);
        data.shuffled(4).epochs(2, &weights)?.flatten().take(batches).for_each(drop);
        assert_eq!(examples(3, &weights)?, whole[taken..]);
    }
    Ok(())
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(F32, shape).unwrap();
    assert_fails(Dataset::new([zeros(&[3, 2]), zeros(&[4])]), &["first axis", "[[3, 2], [4]]"]);
    assert_fails(Dataset::new([zeros(&[])]), &["first axis"]);
    assert_fails(Dataset::new(Vec::new()), &["first axis"]);
    assert_fails(Dataset::new([zeros(&[1 << 50, 0])]), &["some element"]);

    let weights = Weights::seeded(0);
    assert_fails(numbers(3)?.batches(0), &["batch size"]);
    assert_fails(numbers(3)?.shuffled(0).epochs(1, &weights), &["batch size"]);
    numbers(3)?.shuffled(2).epochs(1, &weights)?.flatten().for_each(drop);
    assert_fails(numbers(5)?.shuffled(2).epochs(1, &weights), &["this data set has 5"]);
    assert_eq!(numbers(5)?.shuffled(2).epochs(1, &weights.at("second"))?.len(), 1);
    Ok(())
}
