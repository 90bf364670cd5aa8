//! Programs that change state, over several steps.

use seafan_graph::{Convolution, Device, Graph, Keep, Random, State, Updates, Var, shape};
use seafan_tensor::{DType, Tensor};

use crate::Outcome;
use crate::compare::Tolerance;
use crate::reductions::statistics;
use crate::trial::Trial;
use crate::values::Values;

const SMALL: Values = Values::Whole(-3, 3);

/// A square matrix of small whole numbers from two others. A device that writes it over either of
/// them too early gets it wrong.
fn mixed<'g>(trial: &mut Trial<'g>, own: Var<'g>, other: Var<'g>, size: usize) -> Var<'g> {
    let (g, axis) = (trial.g, trial.axis(own));
    let mut indices = || trial.input(DType::I64, [size, size], Values::Whole(0, size as i64 - 1));
    let (places, more) = (indices(), indices());
    let next = match trial.rng.u8(..16) {
        0 => return other,
        1 => return other.t(),
        2 => return own.flip(axis),
        3 => return other.slice(axis, ..1).broadcast_to(own.shape()),
        4 => return g.concat(axis, &[own.slice(axis, 1..), other.slice(axis, ..1)]),
        5 => return own.slice(0, 1..).pad([(1, 0), (0, 0)], 1),
        6 => return own.scatter(axis, places, other),
        7 => return own.gather(axis, more),
        8 => return trial.operand(own.dtype(), own.shape(), SMALL),
        9 => own.matmul(other),
        10 => own + other.t(),
        11 => own - other.sum(Keep(axis)),
        12 => own.scatter_add(axis, places, other),
        13 => own + own.slice(axis, -1..),
        _ => own * 2 - other,
    };
    if trial.one_in(6) { next.maximum(-3).minimum(3) } else { next % 4 }
}

pub fn random_updates(trial: &mut Trial<'_>) -> Tolerance {
    let dtype = trial.pick(&[DType::F32, DType::F32, DType::F64, DType::I32]);
    let size = if trial.one_in(100) { 190 } else { trial.size(18).max(1) };
    let states: Vec<State> =
        (0..trial.rng.usize(1..5)).map(|_| trial.state(dtype, &[size, size], SMALL)).collect();
    let mut pool: Vec<_> = states.iter().map(|state| trial.g.state(state)).collect();
    for (index, state) in states.iter().enumerate() {
        let own = if trial.one_in(4) { trial.pick(&pool) } else { pool[index] };
        let other = trial.pick(&pool);
        let next = mixed(trial, own, other, size);
        pool.push(next);
        if !trial.one_in(6) {
            trial.update(state, next);
        }
    }
    let returned: Vec<_> = pool.iter().filter(|_| trial.one_in(4)).collect();
    trial.outputs.extend(returned);
    // Some steps fail, after all that the updates need is ready.
    if trial.one_in(3) {
        let row = trial.input(DType::I64, [0; 0], Values::Whole(0, 1 + size as i64 * 3 / 2));
        let last = pool[pool.len() - 1];
        trial.outputs.push(last.take(0, row + last.max(..).greater(9).cast(DType::I64)));
    }
    trial.steps = 4;
    Tolerance::Exact
}

/// What one program derives from a weight is stale once another, or `set`, has changed that.
pub fn programs_share_weights(device: &dyn Device) -> Outcome {
    let (g, identity) = (Graph::new(), Tensor::new([2, 2], [1f32, 0.0, 0.0, 1.0])?);
    let weight = State::new("weight", identity.clone());
    let (x, w) = (g.input("x", DType::F32, shape!["batch", 2]), g.state(&weight));
    let filtered = x.unsqueeze(2).conv(w.unsqueeze(2), &Convolution::new()).squeeze(2);
    let mut predict =
        g.compile([x], [x.matmul(w.t()), filtered, x.matmul(w.t() * 2) / 2]).on(device)?;
    let mut train = g.compile([], []).with(Updates::new().set(&weight, w + 1)).on(device)?;
    let mut expect = |row: [f32; 2]| -> Outcome {
        for batch in [1, 3, 1] {
            let x = Tensor::new([batch, 2], [1f32, 10.0].repeat(batch))?;
            for y in predict.run_all(&[x.view()])? {
                assert_eq!(y.cast_to_vec::<f32>(), row.repeat(batch));
            }
        }
        Ok(())
    };
    expect([1.0, 10.0])?;
    let before = weight.get()?;
    train.run_all(&[])?;
    expect([12.0, 21.0])?;
    train.run_all(&[])?;
    expect([23.0, 32.0])?;
    assert_eq!(before.cast_to_vec::<f32>(), [1.0, 0.0, 0.0, 1.0]);
    weight.set(identity)?;
    expect([1.0, 10.0])
}

/// Convolution, batch norm, pooling, dropout and cross-entropy, trained with momentum.
pub fn a_small_network_trains(trial: &mut Trial<'_>) -> Tolerance {
    let (g, dtype) = (trial.g, trial.in_turn(&[DType::F32, DType::F64]));
    let (batch, channels) = (trial.named_size() + 1, trial.size(18).max(1));
    let images = trial.input(dtype, shape![&batch, 2, 6, 6], Values::UNIT);
    let labels = trial.input(DType::I64, shape![&batch, 1], Values::Whole(0, 3));
    let shapes: [&[usize]; 4] =
        [&[channels, 2, 3, 3], &[channels], &[channels], &[4, channels * 4]];
    let weights = shapes.map(|shape| trial.state(dtype, shape, Values::Between(-0.5, 0.5)));
    let vars @ [filter, scale, bias, head] = weights.each_ref().map(|weight| g.state(weight));

    let features = images.conv(filter, &Convolution::new());
    let features = features.batch_norm(scale, bias, &statistics(trial, dtype, channels), 0.1);
    let features = features.gelu().average_pool(2).flatten(1);
    let logits = features.dropout(0.25, &Random::seeded("random", 1)).matmul(head.t());
    let loss = -logits.log_softmax(1).gather(1, labels).mean(..);
    for (weight, gradient) in weights.iter().zip(loss.grad(vars)) {
        let velocity = trial.state(dtype, weight.shape(), Values::Whole(0, 0));
        let next = g.state(&velocity) * 0.9 + gradient;
        trial.update(&velocity, next);
        trial.update(weight, g.state(weight) - next * 0.05);
    }
    trial.outputs.push(loss);
    Tolerance::Chained
}

/// A deep network with dropout, in less and less memory.
pub fn a_budget_changes_no_bit(device: &dyn Device) -> Outcome {
    let step = |budget: usize| -> seafan_graph::Result<_> {
        let (g, random) = (Graph::new(), seafan_graph::Random::seeded("random", 1));
        let wave = |shape: [usize; 2]| Tensor::from_fn(shape, |at| (at as f32 * 0.7).sin() / 4.0);
        let (first, given) = (wave([8, 8])?, wave([256, 8])?);
        let weights =
            Vec::from_iter((0..16).map(|layer| State::new(format!("w{layer}"), first.clone())));
        let (x, values) = (
            g.input("x", DType::F32, [256, 8]),
            Vec::from_iter(weights.iter().map(|own| g.state(own))),
        );
        let layer = |x, &weight| x + Var::matmul(x, weight).tanh().dropout(0.1, &random);
        let loss = values.iter().fold(x, layer).square().mean(..);
        let descents = weights.iter().zip(loss.grads(&values));
        let updates = descents
            .fold(Updates::new(), |all, (own, slope)| all.set(own, g.state(own) - slope * 0.01));
        let mut program = g.compile([x], [loss]).with(updates).memory(budget).on(device)?;
        let losses: [[Tensor; 1]; 2] = [program.run([&given])?, program.run([&given])?];
        Ok((program.report().unwrap_or_default().arena_bytes, losses, State::get_all(&weights)?))
    };
    let (full, losses, weights) = step(usize::MAX)?;
    // A device without an arena has nothing to limit.
    if full == 0 {
        return Ok(());
    }
    let refusal = step(1).expect_err("no step fits in one byte").to_string();
    let least: usize = refusal.rsplit(' ').nth(3).unwrap_or_default().parse()?;
    assert!(least < full * 6 / 10 && step(least - 1).is_err(), "{refusal}, of {full}");
    for budget in [least, (least + full) / 2] {
        let (used, own_losses, own_weights) = step(budget)?;
        assert!(used <= budget, "it takes {used} bytes of {budget}");
        assert_eq!((&own_losses, &own_weights), (&losses, &weights));
    }
    Ok(())
}
