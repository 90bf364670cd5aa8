use seafan::nn::Configured;
use seafan::prelude::*;

use crate::{assert_close, on_each_device, snapshot};

/// Trains a table that is looked up twice, in place or through a product that hides its rows.
fn train(
    optimizer: &dyn Optimizer,
    is_hidden: bool,
    device: &dyn Device,
) -> Result<(Weights, Program)> {
    let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
    let (layer, ids) = (Embedding::new(&weights, 5000, 3), g.input("ids", I64, ["count"]));
    let [first, second] = [ids, ids + 1].map(|ids| match is_hidden {
        true => ids.one_hot(5000, F64).matmul(layer.weight().var(&g)),
        false => layer.forward(ids),
    });
    let loss = (first.sin() * second).sum(..);
    let mut step = g.compile([ids], []).with(optimizer.minimize(loss, &weights)).on(device)?;
    for ids in [&[7i64, 4998, 7, 8, 0, 7][..], &[], &[8, 300], &[7]] {
        let [] = step.run([&Tensor::new([ids.len()], ids)?])?;
    }
    Ok((weights, step))
}

#[test]
fn looked_up_rows_give_what_the_whole_gradient_gives() -> Result<()> {
    let cases = [
        (Configured::new(Sgd::new(0.1)), true),
        (AdaGrad::new(0.1).clip_norm(0.5), true),
        (AdamW::new(0.1).sparse("weight").l2_penalty(0.1).clip_norm(0.5), true),
        (Sgd::new(0.1).l1_penalty(0.1), false),
        (Configured::new(Sgd::new(0.1).momentum(0.9)), false),
    ];
    for (optimizer, is_sparse) in cases {
        on_each_device(|device| {
            let ((found, step), (wanted, _)) =
                (train(&optimizer, false, device)?, train(&optimizer, true, device)?);
            for ((_, own), (_, other)) in snapshot(&found).into_iter().zip(snapshot(&wanted)) {
                assert_close(&own, &other.cast_to_vec(), 1e-9);
            }
            // Nothing like the whole table is computed.
            let arena = step.report().unwrap_or_default().arena_bytes;
            assert!(arena == 0 || (arena < 5000 * 8) == is_sparse, "{optimizer:?}\n{step}");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn sparse_adam_leaves_a_row_and_its_moments_alone_while_it_is_not_looked_up() -> Result<()> {
    let (weights, g) = (Weights::seeded(0).with_init(Init::Constant(0.0)), Graph::new());
    let (table, id) = (Embedding::new(&weights, 2, 1), g.input("id", I64, [1]));
    let updates = Adam::new(1.0)
        .betas(0.5, 0.75)
        .sparse("weight")
        .minimize(table.forward(id).sum(..), &weights);
    let mut step = g.compile([id], []).with(updates).on(Cpu::default())?;
    for id in [0i64, 1, 0] {
        let [] = step.run([&Tensor::new([1], [id])?])?;
    }
    // A row's moments follow its own steps, and their corrections follow all steps.
    let size = |own, all| {
        (1.0 - 0.5f64.powi(own)) / (1.0 - 0.5f64.powi(all))
            * ((1.0 - 0.75f64.powi(all)) / (1.0 - 0.75f64.powi(own))).sqrt()
    };
    assert_close(&weights.get("weight")?.get()?, &[-size(1, 1) - size(2, 3), -size(1, 2)], 1e-6);
    Ok(())
}
